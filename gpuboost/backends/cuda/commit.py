"""Launches kernels/commit.cu."""

import numpy as np

from gpuboost.backends.cuda.launcher import THREADS, Launcher, level_struct, trees_struct
from gpuboost.backends.state import RECORD_VALUE, Array, Level, Trees


def commit(gpu: Launcher, trees: Trees, level: Level, children: Level) -> None:
    claims = None
    if trees.rules.max_leaves:
        claims = trees.scratch("claims", (trees.n_trees, trees.capacity, 2), np.float64)
    block = 32 if level.width <= 32 and claims is None else THREADS
    args = trees_struct(trees), level_struct(level), level_struct(children), claims
    gpu.launch("commit.commit_splits", (trees.n_trees,), block, *args)


def settle(gpu: Launcher, trees: Trees, n_nodes: int, rate: float) -> Array:
    records = gpu.xp.empty((trees.n_trees, n_nodes, RECORD_VALUE + trees.rules.leaf_size))
    grid = gpu.blocks_for(n_nodes, trees.n_trees), trees.n_trees
    gpu.launch("commit.settle_trees", grid, THREADS, trees_struct(trees), n_nodes, rate, records)
    return records
