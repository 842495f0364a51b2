"""Launches kernels/sample_rows.cu."""

import numpy as np

from gpuboost.backends.cuda.launcher import THREADS, Launcher, trees_struct
from gpuboost.backends.numpy.sample_rows import BUCKETS
from gpuboost.backends.state import Array, Trees
from gpuboost.collective import Collective


def find_limits(
    gpu: Launcher,
    trees: Trees,
    gradients: Array,
    sources: Array,
    wanted: Array,
    collective: Collective,
) -> Array:
    n_rows, n_trees = gradients.shape[1], trees.n_trees
    buckets = trees.scratch("importance", (n_trees, BUCKETS, 2), np.int64)
    limits = trees.scratch("limits", (n_trees,), np.float64)
    grid = max(gpu.blocks_for(-(-n_rows // 4), n_trees), -(-n_rows >> 23)), n_trees
    args = trees_struct(trees), gradients, sources, buckets
    gpu.launch("sample_rows.count_importance", grid, THREADS, *args)
    collective.sum(buckets)
    gpu.launch("sample_rows.find_limits", (n_trees,), THREADS, buckets, sources, wanted, limits)
    return limits


def sample_rows(
    gpu: Launcher,
    trees: Trees,
    gradients: Array,
    sources: Array,
    first_row: int,
    rate: float,
    limits: Array | None,
    weights: Array | None,
) -> None:
    grid = gpu.blocks_for(gradients.shape[1], trees.n_trees), trees.n_trees
    args = trees_struct(trees), gradients, sources, first_row, rate, limits, weights
    gpu.launch("sample_rows.sample_rows", grid, THREADS, *args)
