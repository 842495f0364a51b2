"""Draws the rows and features of each tree from (seed, round, tree)."""

from typing import Any

import numpy as np

from gpuboost.backends.hashing import Stream, derive
from gpuboost.backends.numpy.choose_features import draw_features
from gpuboost.backends.state import Array, Trees
from gpuboost.objectives.targets import Targets
from gpuboost.params import Params

_LIMIT_STEPS = 8  # Any limit gives unbiased sums; these bring the sample's size within 1%.


def _importance(xp: Any, g: Array, h: Array) -> Array:
    return xp.sqrt(xp.sum_outputs(g * g + 0.1 * h * h))


def _tail_terms(xp: Any, importance: Array, limit: Array, which: Array) -> Array:
    """Return two rows: the importance of rows under the limit, and 1 for the others."""
    under = importance < limit
    return xp.where(which == 0, xp.where(under, importance, 0.0), xp.where(under, 0.0, 1.0))


class Sampler:
    """Fills a batch of trees with their gradients, features and keys."""

    def __init__(
        self, params: Params, members: list[Targets], feature_weights: np.ndarray | None
    ) -> None:
        self.params, self.members, self.backend = params, members, members[0].backend
        shares = params.colsample_bytree, params.colsample_bylevel, params.colsample_bynode
        self.draws_features = min(shares) < 1
        if feature_weights is not None and not (self.draws_features and feature_weights.any()):
            raise ValueError(
                "feature_weights needs a positive weight, and a colsample_* parameter below 1."
            )
        self.feature_weights = feature_weights
        self.weights = None
        if params.min_child_samples > 1 and members[0].weight is not None:
            self.weights = self.backend.xp.stack([member.weight for member in members])
        self.which = self.backend.to_device(np.arange(2.0)[:, None])

    @property
    def changes_gradients(self) -> bool:
        return self.params.subsample < 1 or self.params.min_child_samples > 1

    def draw_features(
        self, trees: Trees, round_index: int, tree_ids: np.ndarray
    ) -> np.ndarray | None:
        """Set the trees' keys and features. Return the features, or None if all are in."""
        if not self.draws_features and self.params.subsample == 1:
            return None
        keys = derive(self.params.seed, round_index, tree_ids)
        trees.keys[...] = self.backend.to_device(keys)
        weights = self.feature_weights
        if self.params.colsample_bytree == 1 and (weights is None or weights.all()):
            return None
        pool = np.broadcast_to(True if weights is None else weights > 0, trees.features.shape)
        keys = derive(keys, Stream.TREE_FEATURES)
        features = draw_features(pool, keys, self.params.colsample_bytree, weights).astype(np.uint8)
        trees.features[...] = self.backend.to_device(features)
        return features

    def draw_rows(
        self, trees: Trees, gradients: Array, sources: np.ndarray, device_sources: Array
    ) -> None:
        limits = None
        if self.params.sampling_method == "gradient_based" and self.params.subsample < 1:
            size = trees.rules.leaf_size
            by_output = {
                output: self._limit(gradients[output : output + size], self.members[member])
                for output, member in dict(sources.tolist()).items()
            }
            limits = self.backend.xp.concatenate([by_output[output] for output in sources[:, 0]])
        first_row, rate = self.members[0].first_row, self.params.subsample
        self.backend.sample_rows(
            trees, gradients, device_sources, first_row, rate, limits, self.weights
        )

    def _limit(self, pairs: Array, targets: Targets) -> Array:
        """Solve Σ min(1, importance / limit) = subsample × rows by Newton's method."""
        backend, xp = self.backend, self.backend.xp
        if "weighted_rows" not in targets.cache:
            count = sum(targets.row_counts)
            if targets.weight is not None:
                positive = (targets.weight > 0).astype(np.float64)[None]
                count = backend.to_host(targets.sum(positive))[0]
            targets.cache["weighted_rows"] = count
        wanted = float(max(int(targets.cache["weighted_rows"] * self.params.subsample), 1))
        importance = backend.map_rows(_importance, pairs[..., 0], pairs[..., 1])
        limit = targets.sum(importance) / wanted
        for _ in range(_LIMIT_STEPS):
            totals = targets.sum(backend.map_rows(_tail_terms, importance, limit, self.which))
            limit = totals[:1] / xp.maximum(wanted - totals[1:], 1)
        return limit
