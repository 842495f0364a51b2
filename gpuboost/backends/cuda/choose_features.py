"""Launches kernels/choose_features.cu."""

from typing import Any

import numpy as np

from gpuboost.backends.cuda.launcher import Launcher, level_struct, trees_struct
from gpuboost.backends.state import Array, FeatureRules, Level, Trees

_MOST_STAGED_FEATURES = 8192


def _launch(gpu: Launcher, kernel: str, trees: Trees, grid: tuple[int, int], *args: Any) -> None:
    n_features, spill = len(trees.categorical), None
    if n_features > _MOST_STAGED_FEATURES:
        spill = trees.scratch("waits", (*grid, n_features), np.uint32)
    shared = 4 * n_features * (spill is None)
    gpu.launch(kernel, grid, 32, trees_struct(trees), *args, spill, shared=shared)


def start_trees(
    gpu: Launcher, trees: Trees, seed: int, places: Array, share: float, weights: Array | None
) -> None:
    args = seed % 2**64, places, share, weights
    _launch(gpu, "choose_features.start_trees", trees, (trees.n_trees, 1), *args)


def choose_features(gpu: Launcher, trees: Trees, level: Level, rules: FeatureRules) -> Array:
    shape = trees.n_trees, max(level.width, trees.widest_level), len(trees.categorical)
    allowed = trees.scratch("allowed", shape, np.uint8)
    shape = trees.n_trees, level.width, len(trees.categorical)
    allowed = allowed.reshape(-1)[: np.prod(shape)].reshape(shape)
    _launch(
        gpu,
        "choose_features.choose_features",
        trees,
        (level.width, trees.n_trees),
        *(level_struct(level), rules.by_level, rules.by_node, rules.weights, rules.groups),
        *(0 if rules.groups is None else len(rules.groups), allowed),
    )
    return allowed
