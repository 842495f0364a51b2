"""Launches kernels/plant.cu."""

import numpy as np

from gpuboost.backends.cuda.launcher import THREADS, Launcher, trees_struct
from gpuboost.backends.state import Trees
from gpuboost.collective import Collective

_ROWS_A_THREAD = 8  # At least; each block ends with atomics on the same few words.


def plant(gpu: Launcher, trees: Trees, collective: Collective) -> None:
    n_trees, n_planes, n_rows, _ = trees.gradients.shape
    counts = trees.scratch("exponents", (n_trees, n_planes, 2, 256), np.int64)
    totals = trees.scratch("totals", (n_trees, n_planes, 2), np.int64)
    struct = trees_struct(trees)
    grid = gpu.blocks_for(-(-n_rows // _ROWS_A_THREAD), n_trees * n_planes), n_planes, n_trees
    gpu.clear(counts)
    gpu.launch("plant.count_exponents", grid, THREADS, struct, counts)
    collective.sum(counts)
    gpu.launch("plant.choose_units", (n_trees,), 64, struct, counts, totals)
    gpu.launch("plant.sum_gradients", grid, THREADS, struct, totals)
    collective.sum(totals)
    gpu.launch("plant.open_root", (n_trees,), 32, struct, totals)
