"""A forest arranged for SHAP values, and the formula that both backends evaluate.

Let each feature be known with probability t. A split on a known feature follows the row, and one
on an unknown feature divides by cover. A feature's Shapley value is the derivative of the tree's
expected value by that feature's t, integrated over 0 ≤ t ≤ 1; half the mixed second derivative
gives an interaction. With D distinct features on a path the integrand has degree D − 1, so
Gauss–Legendre quadrature on D / 2 points is exact.

A split may repeat a feature of splits above it. If the path has left the row's way at one of those,
the feature must be unknown, and the split is idle. Otherwise, with z the product of their shares,
the feature is known with probability t / f, where f = t + z (1 − t). So

    pull  = [the row goes left] − share of the left child, or 0 if idle
    left  = share of the left child + pull · t / f        the probability of going left
    slope = pull · z / f²                                 its derivative by t

One pass down multiplies the probabilities, and one pass up averages the leaves. Each split adds
P(reaching it) · slope · (left average − right average) to its feature. Only weighted averages
and products of probabilities occur, so depth costs no precision.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np

from gpuboost.backends.packing import PackedForest


@dataclass(frozen=True, eq=False)
class ShapForest:
    """Host arrays over all nodes. Tables are read in the columns `features` only."""

    features: np.ndarray  # The features that have a split, ascending.
    trees: PackedForest  # Its `feature` counts within `features`.
    parent: np.ndarray  # A root is its own.
    depth: np.ndarray
    share: np.ndarray  # Of the parent's cover.
    # At a split: the child, on its path, of the nearest split above on the same feature; or -1.
    previous: np.ndarray
    reach: np.ndarray  # At a split: z.
    n_distinct: np.ndarray  # (n_trees): the most features on one path.
    mean: np.ndarray  # (n_nodes, leaf_size): the average leaf below, less the whole tree's.
    expected: np.ndarray  # (n_outputs): the sum of the trees' average leaves.

    @staticmethod
    def of(packed: PackedForest, cover: np.ndarray, n_outputs: int) -> ShapForest:
        left, nodes = packed.left, np.arange(len(packed.left))
        is_split = left != nodes
        splits = nodes[is_split]
        features, columns = np.unique(packed.feature[splits], return_inverse=True)
        column = np.zeros_like(packed.feature)
        column[splits] = columns

        parent, share = nodes.copy(), np.ones(len(nodes))
        children = left[splits] + np.arange(2)[:, None]
        parent[children] = splits
        covers = np.maximum(cover[children], 0)
        covers[:, ~covers.any(axis=0)] = 1
        share[children] = covers / covers.sum(axis=0)
        previous = _find_previous(splits, parent, column)

        depth, distinct = np.zeros((2, len(nodes)), np.intp)
        reach, levels, level = np.ones(len(nodes)), [], packed.roots
        while len(level := level[is_split[level]]):
            edge, below = previous[level], left[level] + np.arange(2)[:, None]
            reach[level] = np.where(edge < 0, 1, reach[parent[edge]] * share[edge])
            levels.append(level)
            depth[below], distinct[below] = len(levels), distinct[level] + (edge < 0)
            level = below.reshape(-1)

        mean = packed.value.copy()
        for level in reversed(levels):
            first = left[level]
            mean[level] = mean[first + 1] + share[first, None] * (mean[first] - mean[first + 1])
        of_trees, expected = mean[packed.roots], np.zeros(n_outputs)
        np.add.at(expected, packed.outputs[:, None] + np.arange(mean.shape[1]), of_trees)
        mean -= np.repeat(of_trees, np.diff(packed.roots, append=len(nodes)), axis=0)
        n_distinct = np.maximum.reduceat(distinct, packed.roots)
        trees = replace(packed, feature=column)
        return ShapForest(
            features, trees, parent, depth, share, previous, reach, n_distinct, mean, expected
        )

    def count_slots(self, interactions: bool) -> int:
        """Return the number of sums for a row and output. The last is spare, and stays 0."""
        n_columns = len(self.features)
        return 1 + (pair_slot(n_columns, 0) if interactions else n_columns)


def _find_previous(splits: np.ndarray, parent: np.ndarray, column: np.ndarray) -> np.ndarray:
    previous, edge = np.full(len(parent), -1), splits
    while len(splits):
        above = parent[edge]
        has_parent = above != edge
        found = has_parent & (column[above] == column[splits])
        previous[splits[found]] = edge[found]
        searching = has_parent & ~found
        splits, edge = splits[searching], above[searching]
    return previous


def pair_slot(first: Any, second: Any) -> Any:
    """Return where two columns' interaction is summed; (i, i) has the whole SHAP value of i."""
    high = np.maximum(first, second)
    return high * (high + 1) // 2 + np.minimum(first, second)


@cache
def quadrature(n_points: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the Gauss–Legendre points and weights on [0, 1]."""
    points, weights = np.polynomial.legendre.leggauss(n_points)
    return (points + 1) / 2, weights / 2
