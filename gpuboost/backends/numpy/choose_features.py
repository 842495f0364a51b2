"""Draws each tree's features, and each node's. Twin: kernels/choose_features.cu."""

from typing import Any

import numpy as np

from gpuboost.backends.hashing import Stream, derive, uniform
from gpuboost.backends.state import FEATURE, KEY, PARENT, ROLE, UNUSED, FeatureRules, Level, Trees


def count_kept(size: Any, share: float) -> np.ndarray:
    """The margin keeps 0.29 × 100 from rounding down to 28."""
    return np.maximum(np.asarray(share * size + 1e-9).astype(np.intp), 1)


def draw_features(
    pool: np.ndarray, keys: np.ndarray, share: float, weights: np.ndarray | None
) -> np.ndarray:
    """Keep max(1, ⌊share × size⌋) of each row of bool (len(keys), n_features).

    Taking the shortest exponential waits draws by weight without replacement.
    """
    if share == 1:
        return pool
    waits = uniform(keys[:, None], np.arange(pool.shape[1], dtype=np.uint64))
    if weights is not None:
        with np.errstate(divide="ignore"):
            waits = -np.log(waits) / weights
    with np.errstate(over="ignore"):
        waits = np.where(pool, waits, np.inf).astype(np.float32)
    n_kept = count_kept(pool.sum(axis=1), share)
    longest = np.sort(waits, axis=1)[np.arange(len(pool)), n_kept - 1]
    kept = pool & (waits <= longest[:, None])
    return kept & (kept.cumsum(axis=1) <= n_kept[:, None])  # Equal waits could keep too many.


def start_trees(
    trees: Trees, seed: int, places: np.ndarray, share: float, weights: np.ndarray | None
) -> None:
    trees.keys[...] = derive(seed, *places.T)
    places[:, 0] += 1
    if share < 1 or weights is not None:
        pool = np.broadcast_to(True if weights is None else weights > 0, trees.features.shape)
        keys = derive(trees.keys, Stream.TREE_FEATURES)
        trees.features[...] = draw_features(pool, keys, share, weights)


def choose_features(trees: Trees, level: Level, rules: FeatureRules) -> np.ndarray:
    keys = derive(trees.keys, Stream.LEVEL_FEATURES, level.depth)
    of_level = draw_features(trees.features.astype(bool), keys, rules.by_level, rules.weights)

    tree, position = np.nonzero(trees.nodes[:, level.first : level.stop, ROLE] != UNUSED)
    node = level.first + position
    path_keys = trees.nodes[tree, node, KEY].astype(np.uint32)
    keys = derive(trees.keys[tree], Stream.NODE_FEATURES, path_keys)
    chosen = draw_features(of_level[tree], keys, rules.by_node, rules.weights)

    if rules.groups is not None and level.depth:
        on_path = np.zeros_like(chosen)
        holds_path = np.ones((len(node), len(rules.groups)), bool)
        for _ in range(level.depth):
            node = trees.nodes[tree, node, PARENT]
            feature = trees.nodes[tree, node, FEATURE]
            on_path[np.arange(len(node)), feature] = True
            holds_path &= rules.groups[:, feature].T > 0
        chosen &= on_path | (holds_path @ (rules.groups > 0))

    allowed = np.zeros((trees.n_trees, level.width, chosen.shape[1]), np.uint8)
    allowed[tree, position] = chosen
    return allowed
