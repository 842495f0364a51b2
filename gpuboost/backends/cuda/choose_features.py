"""Launches kernels/choose_features.cu."""

import numpy as np

from gpuboost.backends.cuda.launcher import Launcher, level_struct, trees_struct
from gpuboost.backends.state import Array, FeatureRules, Level, Trees


def choose_features(gpu: Launcher, trees: Trees, level: Level, rules: FeatureRules) -> Array:
    shape = trees.n_trees, level.width, len(trees.categorical)
    waits, allowed = (
        trees.scratch("waits", shape, np.uint32),
        trees.scratch("allowed", shape, np.uint8),
    )
    gpu.launch(
        "choose_features.choose_features",
        (level.width, trees.n_trees),
        32,
        *(trees_struct(trees), level_struct(level), rules.by_level, rules.by_node, rules.weights),
        *(rules.groups, 0 if rules.groups is None else len(rules.groups), waits, allowed),
    )
    return allowed
