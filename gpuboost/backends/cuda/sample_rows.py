"""Launches kernels/sample_rows.cu."""

from gpuboost.backends.cuda.launcher import THREADS, Launcher, trees_struct
from gpuboost.backends.state import Array, Trees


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
