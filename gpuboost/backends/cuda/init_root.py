"""Launches kernels/init_root.cu."""

import numpy as np

from gpuboost.backends.cuda.binning import Bins
from gpuboost.backends.cuda.launcher import Launcher, trees_struct
from gpuboost.backends.state import Array, Trees
from gpuboost.collective import Collective

_BLOCK_THREADS, _BLOCK_ROWS = 512, 2048


def _over_rows(gpu: Launcher, kernel: str, trees: Trees, out: Array) -> None:
    n_trees, n_channels, n_rows, _ = trees.gradients.shape
    resident = -(-4 * gpu.device.n_multiprocessors // (n_trees * n_channels))
    grid = min(-(-n_rows // _BLOCK_ROWS), resident), n_channels, n_trees
    gpu.launch(kernel, grid, _BLOCK_THREADS, trees_struct(trees), out)


def init_root(gpu: Launcher, trees: Trees, collective: Collective) -> None:
    counts = trees.scratch("exponents", (trees.n_trees, trees.rules.n_channels, 2, 256), np.int64)
    _over_rows(gpu, "init_root.count_exponents", trees, counts)
    collective.sum(counts)
    gpu.launch("init_root.choose_scales", (trees.n_trees,), 64, trees_struct(trees), counts)


def _open(gpu: Launcher, trees: Trees, built: Array, n_cells: int, lanes: Array | None) -> None:
    grid, n_lanes = (1, trees.rules.n_channels, trees.n_trees), 0 if lanes is None else len(lanes)
    gpu.launch("init_root.open_root", grid, 32, trees_struct(trees), built, n_cells, lanes, n_lanes)


def open_root(gpu: Launcher, trees: Trees, bins: Bins, built: Array) -> None:
    _open(gpu, trees, built, bins.n_sums, bins.lanes)


def sum_root(gpu: Launcher, trees: Trees) -> None:
    totals = gpu.zeros(2 * trees.n_trees * trees.rules.n_channels)
    _over_rows(gpu, "init_root.sum_gradients", trees, totals)
    _open(gpu, trees, totals, 1, None)
