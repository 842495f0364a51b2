"""The tree booster: one round's trees, in as few batches as memory allows."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gpuboost.backends.replay import Repeated
from gpuboost.backends.state import Array, Records
from gpuboost.boosting.dropout import choose_dropped, drops_trees, reweigh
from gpuboost.boosting.learner import EvalState
from gpuboost.boosting.prediction import predict_margin
from gpuboost.data.binning.binned import Binned
from gpuboost.growth.constraints import make_feature_rules, make_rules
from gpuboost.growth.grower import Grower, new_trees
from gpuboost.growth.grown import Grown
from gpuboost.growth.methods import make_splitter
from gpuboost.growth.sampling import Sampler
from gpuboost.model.forest import Forest
from gpuboost.model.model import Model
from gpuboost.objectives import make_objective
from gpuboost.objectives.targets import Targets
from gpuboost.params import Params
from gpuboost.util.threads import chunk_slices

_PENDING_BYTES = 8 << 20  # Finished trees wait on the device until there are this many.
# Sums have 52 bits. This leaves a row of typical weight 10 of them.
_WIDEST_WEIGHT_RANGE = 2.0**42


def _log_weight(xp: Any, weight: Array, which: Array) -> Array:
    return xp.where(weight > 0, xp.where(which == 0, xp.log(weight), 1.0), 0.0)


def _mean_weight(targets: Targets) -> float:
    """Return the mean of the positive weights, after checking that they can be summed exactly."""
    if targets.weight is None:
        return 1.0
    backend = targets.backend
    terms = backend.map_rows(
        _log_weight, targets.weight, backend.to_device(np.arange(2.0)[:, None])
    )
    log_sum, count = backend.to_host(targets.sum(terms))
    typical = np.exp(log_sum / count)
    if targets.total_weight > _WIDEST_WEIGHT_RANGE * typical:
        raise ValueError(
            f"weight spans too wide a range to sum exactly: the total is {targets.total_weight:.3g}"
            f" and a typical row weighs {typical:.3g}. Keep the ratio under "
            f"{_WIDEST_WEIGHT_RANGE:.0e} by capping the largest weights or zeroing the smallest."
        )
    return targets.total_weight / count


@dataclass
class _TreeBatch:
    """Trees of a round that grow together."""

    sources: Array  # As for `Backend.sample_rows`.
    places: Array  # As for `Backend.start_trees`.
    draw: Repeated[None]
    grow: Repeated[Records]


class TreeLearner:
    """Implements `Learner`. A round's trees are ordered by model, output and parallel index."""

    def __init__(self, params: Params, models: list[Model], train: EvalState, gradients: Array):
        self.params, self.models, self.train = params, models, train
        self.backend = backend = train.targets[0].backend
        schema, n_outputs, data = models[0].schema, models[0].n_outputs, train.data
        mean_weight = _mean_weight(train.targets[0])
        if make_objective(params).task == "ranking":  # These losses divide weights by their mean.
            mean_weight = 1.0
        rules = make_rules(backend, params, schema, n_outputs, mean_weight)
        self.sampler = Sampler(params, train.targets, schema.n_features, data._info.feature_weights)
        self.splitter = make_splitter(backend, params, rules, data)

        outputs = np.arange(0, len(gradients), rules.leaf_size).repeat(params.num_parallel_tree)
        self.sources = np.stack([outputs, outputs // n_outputs], axis=1).astype(np.int32)
        self.trees_a_round = len(outputs) // len(models)
        most = min(self.splitter.most_trees(), len(outputs))
        size = max(size for size in range(1, most + 1) if len(outputs) % size == 0)
        self.copies = self.sampler.changes_gradients or size * rules.leaf_size != len(gradients)
        self.copies |= params.num_parallel_tree > 1
        shape = size, rules.n_channels, data.num_row(), 2
        own = backend.xp.empty(shape, np.float32) if self.copies else gradients.reshape(shape)
        self.trees = new_trees(
            backend, rules, schema.categorical, own, params.subsample < 1 or len(models) > 1
        )
        self.grower = Grower(
            backend,
            data._collective,
            self.trees,
            self.splitter,
            make_feature_rules(backend, params, schema, data._info.feature_weights),
            params.max_depth,
            sum(train.targets[0].row_counts),
        )
        self.batches = [self._make_batch(batch) for batch in chunk_slices(len(outputs), size)]
        self.grown = Grown(backend, schema.categorical, rules.leaf_size)
        self.followers: list[EvalState] = []
        self.dropped: np.ndarray | None = None
        self._followed: list[EvalState] = []  # Those that the batches add their leaves to.
        self._rate: float | None = None

    def _make_batch(self, trees: slice) -> _TreeBatch:
        backend, places = self.backend, None
        if self.sampler.needs_keys:
            numbers = np.arange(trees.start, trees.stop, dtype=np.int32) % self.trees_a_round
            rounds = np.full_like(numbers, self.models[0].n_rounds)
            places = backend.to_device(np.column_stack([rounds, numbers]))
        draw: Repeated[None] = Repeated(backend, self.train.data._collective.size == 1)
        sources = backend.to_device(self.sources[trees])
        return _TreeBatch(sources, places, draw, Repeated(backend, self.grower.is_replayable))

    def watch(self, watched: EvalState) -> None:
        is_binned = isinstance(watched.data._table, Binned)
        if is_binned and not self.splitter.fixed_cuts:
            raise ValueError(
                f"With tree_method={self.params.tree_method!r} an evaluation set needs its values: "
                "use a DMatrix, not a QuantileDMatrix."
            )
        drops = drops_trees(self.params)
        if self.splitter.fixed_cuts and (is_binned or not drops):  # Also checks a matrix's cuts.
            binned = watched.data._binned(self.backend, self.params, self.splitter.cuts)
            watched.binned = None if drops else binned
        self.followers.append(watched)

    def training_margin(self, round_index: int) -> Array | None:
        if not drops_trees(self.params):
            return None
        self.flush()
        (model,), data = self.models, self.train.data
        self.dropped = choose_dropped(self.params, round_index, model.forest.tree_weights)
        if not self.dropped.any():
            return None
        rest = replace(model, forest=model.forest.take_trees(np.flatnonzero(~self.dropped)))
        return predict_margin(self.backend, rest, data._table, data._info.base_margin)

    def boost(self, gradients: Array, round_index: int, learning_rate: float) -> None:
        if learning_rate != self._rate:
            self._rate = learning_rate
            self.trees.rate.fill(learning_rate / self.params.num_parallel_tree)
        followers = [w for w in self.followers if w.binned and w.n_rounds == round_index]
        if followers != self._followed:
            self._followed = followers
            are_resident = all(w.binned and w.binned.resident for w in followers)
            for batch in self.batches:
                batch.grow = Repeated(self.backend, self.grower.is_replayable and are_resident)
        for batch in self.batches:
            if self.copies or self.sampler.needs_keys:
                batch.draw(self._draw, batch, gradients)
            if self.splitter.proposes:
                self.splitter.propose(self.trees)
            self.grown.add(batch.grow(self._grow, batch), self.splitter.cuts)
        for watched in (self.train, *followers):
            watched.n_rounds = round_index + 1 if watched.n_rounds == round_index else None
        if self.dropped is not None and self.dropped.any():
            self._share_weight(self.dropped, learning_rate)
        elif self.grown.nbytes > _PENDING_BYTES:
            self.flush()
        self.dropped = None

    def _draw(self, batch: _TreeBatch, gradients: Array) -> None:
        self.sampler.draw_features(self.trees, batch.places)
        if self.copies:
            self.sampler.draw_rows(self.trees, gradients, batch.sources)

    def _grow(self, batch: _TreeBatch) -> Records:
        backend, trees, sources = self.backend, self.trees, batch.sources
        n_nodes = self.grower.grow(self.sampler.n_features)
        records = backend.finalize_leaves(trees, n_nodes)
        self.splitter.add_leaves(trees, n_nodes, sources, self.train.margin)
        for watched in self._followed:
            assert watched.binned
            for page in watched.binned.pages:
                bins = watched.binned.bins
                backend.add_leaves(trees, bins, page, None, n_nodes, sources, watched.margin)
        return records

    def _share_weight(self, dropped: np.ndarray, rate: float) -> None:
        self.flush()
        (model,) = self.models
        weights = reweigh(self.params, model.forest.tree_weights, dropped, rate)
        model.forest = replace(model.forest, tree_weights=weights)
        for watched in (self.train, *self.followers):
            watched.n_rounds = None

    def wait(self) -> None:
        if self.backend.to_host(self.trees.faults)[0]:
            raise ValueError(
                "A gradient or hessian is NaN or beyond 3e38, so training cannot go on. "
                "Rescale the labels or weights, or lower learning_rate."
            )

    def flush(self) -> None:
        if not self.grown:
            return
        self.wait()
        new = self.grown.to_forest()
        n_rounds = new.n_trees // len(self.sources)
        by_model = np.arange(new.n_trees).reshape(n_rounds, len(self.models), -1)
        for index, model in enumerate(self.models):
            own = new if len(self.models) == 1 else new.take_trees(by_model[:, index].reshape(-1))
            own = replace(
                own,
                round_offsets=np.arange(n_rounds + 1) * self.trees_a_round,
                tree_outputs=np.tile(self.sources[: self.trees_a_round, 0], n_rounds),
            )
            model.forest = Forest.join([model.forest, own])
