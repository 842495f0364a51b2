"""Launches kernels/histogram.cu."""

import numpy as np

from gpuboost.backends.cuda.binning import TILE, Bins, stride_for
from gpuboost.backends.cuda.launcher import THREADS, Launcher, trees_struct
from gpuboost.backends.cuda.route import Rows
from gpuboost.backends.cuda.source import Struct
from gpuboost.backends.state import Array, Histograms, Page, Trees

_BLOCK_THREADS, _SHARED_BYTES = 512, 64 << 10
_BLOCKS_A_MULTIPROCESSOR = 2
_LEAST_SHARE = 2048
_WAVES = 4  # Of blocks, when tiles or trees differ in their work; a single one needs only one wave.


def select_columns(
    gpu: Launcher, trees: Trees, bins: Bins, features: np.ndarray | None, one_page: bool
) -> Array:
    """Return int32 (n_trees, stride): each lane's feature, or -1. Sampled lanes may close ranks."""
    chosen, stride = np.ones((trees.n_trees, len(bins.narrow)), bool), bins.stride
    if features is not None:
        chosen = features[:, bins.narrow] > 0
        # Every draw keeps the same number of features, so the table never changes its shape.
        compact = stride_for(min(int(features[0].sum()), len(bins.narrow)))
        # Gathering costs about one level's reads, and may at most double the codes' memory.
        if one_page and compact * trees.n_trees <= stride and compact <= 0.8 * stride:
            stride = compact
    lanes = np.full((trees.n_trees, stride), -1, np.int32)
    tree, lane = np.nonzero(chosen)
    place = lane if stride == bins.stride else chosen.cumsum(axis=1)[tree, lane] - 1
    lanes[tree, place] = bins.narrow[lane]
    table = trees.scratch("lane features", lanes.shape, np.int32)
    table[...] = gpu.to_device(lanes)
    return table


def build_histograms(
    gpu: Launcher,
    trees: Trees,
    bins: Bins,
    page: Page,
    rows: Rows,
    columns: Array,
    histograms: Histograms,
) -> None:
    level, n_planes = histograms.level, trees.n_trees * trees.rules.n_planes
    job = Struct(
        "histogram",
        "Job",
        offsets=bins.offsets,
        built=histograms.built,
        n_cells=bins.cuts.n_cells,
        first_slot=histograms.first,
        n_slots=len(histograms.built),
        is_root=not level.depth,
        least_share=_LEAST_SHARE,
    )
    codes = bins.codes(page)
    common = trees_struct(trees), codes, rows.listing(trees, level), job

    def launch(kernel: str, n_groups: int, *args: object) -> None:
        resident = gpu.device.n_multiprocessors * _BLOCKS_A_MULTIPROCESSOR
        parts = resident if n_groups * n_planes == 1 else resident * _WAVES // (n_groups * n_planes)
        grid = n_groups, min(max(parts, 1), -(-page.n_rows // _LEAST_SHARE)), n_planes
        gpu.launch(kernel, grid, _BLOCK_THREADS, *common, *args, shared=_SHARED_BYTES)

    if stride := columns.shape[1]:
        narrow, tree_bytes = page.arrays[0], 0
        if stride < bins.stride:
            narrow = trees.scratch("compact codes", (trees.n_trees, page.n_rows, stride), np.uint8)
            tree_bytes = page.n_rows * stride
            if not level.depth:
                grid = gpu.blocks_for(tree_bytes // 4, trees.n_trees), trees.n_trees
                gpu.launch("histogram.gather_lanes", grid, THREADS, codes, columns, stride, narrow)
        launch("histogram.build_narrow", -(-stride // TILE), narrow, tree_bytes, stride, columns)
    if bins.n_wide:
        groups, window_starts = bins.windows
        launch("histogram.build_wide", len(groups) - 1, bins.wide_features, groups, window_starts)
