"""Draws the rows and features of each tree from (seed, round, tree)."""

import numpy as np

from gpuboost.backends.numpy.choose_features import count_kept
from gpuboost.backends.state import Array, Trees
from gpuboost.objectives.targets import Targets
from gpuboost.params import Params


def _count_rows(targets: Targets) -> float:
    """Count the rows that have weight."""
    if targets.weight is None:
        return sum(targets.row_counts)
    return targets.backend.to_host(targets.sum((targets.weight > 0).astype(np.float64)[None]))[0]


class Sampler:
    """Fills a batch of trees with their gradients, features and keys. It only calls stages."""

    def __init__(
        self, params: Params, members: list[Targets], n_features: int, weights: np.ndarray | None
    ) -> None:
        """`weights` are the features'."""
        self.params, self.members, self.backend = params, members, members[0].backend
        shares = params.colsample_bytree, params.colsample_bylevel, params.colsample_bynode
        if weights is not None and not (min(shares) < 1 and weights.any()):
            raise ValueError(
                "feature_weights needs a positive weight, and a colsample_* parameter below 1."
            )
        self.needs_keys = min(*shares, params.subsample) < 1
        self.changes_gradients = params.subsample < 1 or params.min_child_samples > 1
        pool = n_features if weights is None else np.count_nonzero(weights)
        n_kept = int(count_kept(pool, params.colsample_bytree))
        self.n_features = n_kept if n_kept < n_features else None  # As for `Splitter.begin`.
        self._feature_weights = None if weights is None else self.backend.to_device(weights)
        self._row_weights = None
        if params.min_child_samples > 1 and members[0].weight is not None:
            self._row_weights = self.backend.xp.stack([member.weight for member in members])
        self._wanted = None  # Rows for each model, where they are drawn by their gradients.
        if params.sampling_method == "gradient_based" and params.subsample < 1:
            wanted = np.floor([_count_rows(member) * params.subsample for member in members])
            self._wanted = self.backend.to_device(np.maximum(wanted, 1))

    def draw_features(self, trees: Trees, places: Array) -> None:
        """`places` is as for `Backend.start_trees`."""
        params = self.params
        if self.needs_keys:
            share = params.colsample_bytree
            self.backend.start_trees(trees, params.seed, places, share, self._feature_weights)

    def draw_rows(self, trees: Trees, gradients: Array, sources: Array) -> None:
        backend, targets, limits = self.backend, self.members[0], None
        if self._wanted is not None:
            limits = backend.find_limits(
                trees, gradients, sources, self._wanted, targets.collective
            )
        first_row, rate = targets.first_row, self.params.subsample
        backend.sample_rows(trees, gradients, sources, first_row, rate, limits, self._row_weights)
