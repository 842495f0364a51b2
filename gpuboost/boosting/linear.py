"""The linear booster: a round is one sweep of coordinate descent on the loss's expansion."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from gpuboost.backends.columns import Columns, Descent, Sweep
from gpuboost.backends.hashing import Stream, derive, uniform
from gpuboost.backends.protocol import Backend
from gpuboost.backends.state import Array, Scratch
from gpuboost.boosting.learner import EvalState
from gpuboost.boosting.prediction import (
    RawRows,
    add_products,
    pack_weights,
    read_rows,
    start_margin,
)
from gpuboost.boosting.sweeps import all_features, in_turn, in_waves
from gpuboost.data.matrix import DMatrix
from gpuboost.data.schema import Schema
from gpuboost.data.sparse import SparseTable
from gpuboost.data.table import Table
from gpuboost.errors import ParameterWarning, warn
from gpuboost.model.model import Linear, Model
from gpuboost.params import Params
from gpuboost.util.threads import chunk_slices


def _columns(backend: Backend, table: Table, source: RawRows, schema: Schema) -> Columns:
    xp, (n_rows, n_features) = backend.xp, table.shape
    parts = []  # Sizes of columns, and their rows and values.

    def counts(values: Array) -> Array:
        return xp.abs(backend.comparable(values)) > 0

    if isinstance(table, SparseTable) and len(table.data):
        kept = xp.flatnonzero(counts(source[2][None]))
        keys = source[1][kept].astype(np.int64) << 32 | kept
        keys.sort()
        sizes = xp.diff(xp.searchsorted(keys, xp.arange(n_features + 1) << 32))
        keys &= 0xFFFFFFFF
        rows = backend.row_ids(source[0], len(table.data)).astype(np.int32)
        parts.append((sizes, rows[keys], source[2][keys]))
    elif isinstance(table, SparseTable):
        parts.append((xp.zeros(n_features, np.int64), source[1], source[2]))
    else:
        each_row = xp.arange(n_rows, dtype=np.int32)
        for block in chunk_slices(n_features, backend.batch_bytes // (8 * max(n_rows, 1))):
            values = xp.ascontiguousarray(source[0][:, block].T)
            kept = counts(values)
            parts.append(
                (kept.sum(axis=1), xp.broadcast_to(each_row, kept.shape)[kept], values[kept])
            )
    ones = xp.ones(n_rows, source[-1].dtype)
    parts.append((xp.full(1, n_rows, np.int64), xp.arange(n_rows, dtype=np.int32), ones))
    sizes, rows, values = (xp.concatenate(arrays) for arrays in zip(*parts, strict=True))
    offsets = np.append(0, backend.to_host(sizes).cumsum())
    for entry in backend.to_host(xp.flatnonzero(xp.isinf(values))[:1]).tolist():
        name = schema.name_of(int(offsets.searchsorted(entry, "right")) - 1)
        raise ValueError(
            f"gblinear needs finite or missing values, but column {name!r} is infinite in row "
            f"{backend.to_host(rows[entry])}."
        )
    return Columns(n_rows, offsets, backend.to_device(offsets), rows, values)


def _check_columns(data: DMatrix) -> None:
    if data._info.feature_weights is not None:
        warn("feature_weights has no effect under gblinear.", ParameterWarning)
    for feature in np.flatnonzero(data._schema.categorical)[:1].tolist():
        raise ValueError(
            f"gblinear takes numbers only, but column {data._schema.name_of(feature)!r} is "
            "categorical. One-hot encode it, or use a tree booster."
        )


def _usable(xp: Any, value: Array, h: Array) -> Array:
    """A row of negative curvature is left out."""
    return xp.where(h < 0, 0.0, value)


class LinearLearner:
    """Implements `Learner`. Margins are computed afresh each round, as a prediction would be."""

    def __init__(self, params: Params, model: Model, train: EvalState) -> None:
        data, targets = train.data, train.targets[0]
        _check_columns(data)
        self.params, self.model, self.collective = params, model, data._collective
        self.backend = backend = targets.backend
        self.scratch = Scratch(backend.xp)
        self.n_features, n_outputs = data.num_col(), model.n_outputs
        self.followers: list[tuple[EvalState, Iterable[RawRows], Array]] = []
        self.watch(train)
        (source,) = self.followers[0][1]
        start = model.linear or Linear(
            np.zeros((self.n_features, n_outputs)), np.zeros(n_outputs), 0
        )
        model.linear, self.n_rounds = start, start.n_rounds
        self.descent = Descent(
            _columns(backend, data._table, source, model.schema),
            pairs=backend.xp.empty((n_outputs, 2, data.num_row())),
            weights=pack_weights(backend, start),
            rate=backend.xp.empty(1),
            reg_lambda=params.reg_lambda * targets.total_weight,
            reg_alpha=params.reg_alpha * targets.total_weight,
            term_bits=62 - sum(targets.row_counts).bit_length(),
        )
        self._bias = in_turn(backend, np.array([self.n_features]))
        self._cycle: Sweep | None = None
        self._features: Sweep | None = None
        self._replay: Callable[[], object] | None = None

    def watch(self, watched: EvalState) -> None:
        backend, data = self.backend, watched.data
        start = start_margin(backend, self.model, data.num_row(), data._info.base_margin)
        self.followers.append((watched, read_rows(backend, data._table, whole=True), start))

    def training_margin(self, round_index: int) -> None:
        return None

    def boost(self, gradients: Array, round_index: int, learning_rate: float) -> None:
        backend, descent, selector = self.backend, self.descent, self.params.feature_selector
        for component in range(2):
            usable = backend.map_rows(_usable, gradients[..., component], gradients[..., 1])
            descent.pairs[:, component] = usable
        descent.rate.fill(learning_rate)
        if selector == "cyclic":
            self._repeat_cycle()
        else:
            self._descend(descent, self._bias)
            if selector in ("shuffle", "random"):
                self._descend(descent, self._arrange(self._draw_order(round_index)))
            else:
                self._descend_by_size()
        self.n_rounds = round_index + 1
        for watched, source, start in self.followers:
            watched.margin[...] = start
            add_products(backend, descent.weights, source, watched.margin)
            watched.n_rounds = self.n_rounds

    def _descend(self, descent: Descent, sweep: Sweep, moves: bool = True) -> Array:
        return self.backend.descend(descent, sweep, self.scratch, self.collective, moves)

    def _arrange(self, order: np.ndarray) -> Sweep:
        if self.collective.size > 1:  # Each worker would find other waves.
            return in_turn(self.backend, order)
        return in_waves(self.backend, self.descent.columns, order)

    def _repeat_cycle(self) -> None:
        def work() -> None:
            assert self._cycle
            self._descend(self.descent, self._bias)
            self._descend(self.descent, self._cycle)

        if self._cycle is None:
            self._cycle = self._arrange(np.arange(self.n_features))
        if self._replay is None and self.collective.size == 1:
            self._replay = self.backend.record(work)
        else:
            (self._replay or work)()

    def _draw_order(self, round_index: int) -> np.ndarray:
        key = derive(self.params.seed, round_index, Stream.COORDINATES)
        draws = uniform(key, np.arange(self.n_features, dtype=np.uint64))
        if self.params.feature_selector == "shuffle":
            return draws.argsort(kind="stable")
        return (draws * self.n_features).astype(np.intp)

    def _descend_by_size(self) -> None:
        """Take the largest steps first: ranked again after each if greedy, once if thrifty."""
        backend, whole = self.backend, self.descent
        n_visits = min(self.params.top_k or self.n_features, self.n_features)
        if self._features is None:
            self._features = all_features(backend, whole.columns, self.collective.size == 1)
        for output in chunk_slices(len(whole.weights), 1):
            descent = replace(whole, pairs=whole.pairs[output], weights=whole.weights[output])
            is_greedy = self.params.feature_selector == "greedy"
            for _ in range(n_visits if is_greedy else 1):
                sizes = np.abs(backend.to_host(self._descend(descent, self._features, False))[0])
                if not sizes.any():
                    break
                order = sizes.argmax()[None] if is_greedy else (-sizes).argsort(kind="stable")
                self._descend(descent, self._arrange(order[:n_visits]))

    def wait(self) -> None:
        if not self.backend.to_host(self.backend.xp.isfinite(self.descent.weights).all()):
            raise ValueError(
                "A gradient or weight is NaN or too large, so training cannot go on. "
                "Rescale the features or labels, or lower learning_rate."
            )

    def flush(self) -> None:
        if self.model.n_rounds == self.n_rounds:
            return
        self.wait()
        weights = self.backend.to_host(self.descent.weights)
        self.model.linear = Linear(weights[:, :-1].T.copy(), weights[:, -1].copy(), self.n_rounds)
