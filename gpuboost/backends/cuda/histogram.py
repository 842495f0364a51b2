"""Launches kernels/histogram.cu."""

from dataclasses import dataclass

import numpy as np

from gpuboost.backends.cuda.binning import Bins
from gpuboost.backends.cuda.launcher import THREADS, Launcher, trees_struct
from gpuboost.backends.cuda.layout import TILE, stride_for
from gpuboost.backends.cuda.route import RowLists
from gpuboost.backends.cuda.source import Struct
from gpuboost.backends.state import Array, Histograms, Page, Trees

_THREADS_A_MULTIPROCESSOR = 1024
_NARROW_COUNTERS = 256 * 2 * TILE
_SEGMENT_WORK = 1024  # As in kernels/state.cuh.
_LEAST_SHARE = 1024


@dataclass(frozen=True)
class ChosenLanes:
    """The narrow lanes that the trees build."""

    lanes: Array  # int32 (n_trees or 1, tiles, TILE, LANE's fields)
    stride: int  # Of the codes; below the page's if each tree has a compact copy.


def select_columns(
    gpu: Launcher, trees: Trees, bins: Bins, n_chosen: int | None, one_page: bool
) -> ChosenLanes:
    n_narrow = len(bins.layout.narrow)
    if n_chosen is None or not n_narrow:
        return ChosenLanes(bins.tiles[None], bins.stride)
    stride = stride_for(min(n_chosen, n_narrow))
    # Gathering costs about one level's reads, and may at most double the codes' memory.
    if not (one_page and stride * trees.n_trees <= bins.stride and stride <= 0.8 * bins.stride):
        stride = bins.stride
    n_tiles = -(-stride // TILE)
    lanes = trees.scratch("lanes", (trees.n_trees, n_tiles, *bins.tiles.shape[1:]), np.int32)
    args = bins.tiles, n_narrow, stride < bins.stride, min(stride, TILE), n_tiles * TILE, lanes
    gpu.launch("histogram.select_lanes", (trees.n_trees,), 32, trees_struct(trees), *args)
    return ChosenLanes(lanes, stride)


def _narrow_codes(
    gpu: Launcher, trees: Trees, bins: Bins, page: Page, columns: ChosenLanes, is_root: bool
) -> tuple[Array, int]:
    """Return the codes to read, and the bytes from one tree's to the next's."""
    stride = columns.stride
    if stride == bins.stride:
        return page.arrays[0], 0
    compact = trees.scratch("compact codes", (trees.n_trees, page.n_rows, stride), np.uint8)
    if is_root:
        blocks = gpu.blocks_for(4 * page.n_rows, trees.n_trees * stride // 16)
        args = bins.codes(page), columns.lanes, columns.lanes.shape[1] * TILE, stride, compact
        gpu.launch("histogram.gather_lanes", (blocks, stride // 16, trees.n_trees), THREADS, *args)
    return compact, page.n_rows * stride


def build_histograms(
    gpu: Launcher,
    trees: Trees,
    bins: Bins,
    page: Page,
    rows: RowLists,
    columns: ChosenLanes,
    histograms: Histograms,
) -> None:
    device = gpu.device
    built, is_root = histograms.built, not histograms.level.depth
    is_clear = histograms.adds or rows.cleared is built
    if not is_clear and built.nbytes <= rows.most_cleared_bytes:
        gpu.clear(built)
        is_clear = True
    common = trees_struct(trees), bins.codes(page), rows.listing
    n_segments = len(built) * trees.n_trees
    pass_work = trees.rules.n_channels * (trees.n_trees * page.n_rows + n_segments * _SEGMENT_WORK)

    def launch(kernel: str, lanes: Array, n_counters: int, is_first: bool, *args: object) -> None:
        n_groups = lanes.shape[1]
        # Each block more is one more to add up, but two overlap their waits between segments.
        each = 1 + (
            n_groups * n_segments >= device.n_multiprocessors
            and 8 * n_counters < device.shared_bytes
        )
        n_blocks = min(each * device.n_multiprocessors, -(-n_groups * pass_work // _LEAST_SHARE))
        shape = (n_blocks,), _THREADS_A_MULTIPROCESSOR // each
        most_blocks = device.n_multiprocessors * (1 + (8 * n_counters < device.shared_bytes))
        job = Struct(
            "histogram",
            "Job",
            lanes=lanes,
            built=built,
            carries=trees.scratch("carries", (most_blocks, n_counters), np.int32),
            tree_lanes=n_groups * TILE * (len(lanes) > 1),
            n_groups=n_groups,
            n_counters=n_counters,
            n_cells=bins.n_sums,
            first_slot=histograms.first,
            n_slots=len(built),
            is_root=is_root,
            adds=histograms.adds,
            sums_squares=is_first and trees.rules.discounts_noise,
            least_share=_LEAST_SHARE,
        )
        if not is_clear:
            gpu.launch("histogram.clear_shared", *shape, *common, job)
        gpu.launch(kernel, *shape, *common, job, *args, shared=4 * n_counters)

    if columns.stride:
        kernel = "histogram.build_narrow" + "_half" * (columns.stride < TILE)
        codes = _narrow_codes(gpu, trees, bins, page, columns, is_root)
        launch(kernel, columns.lanes, _NARROW_COUNTERS, True, *codes, columns.stride)
    if bins.n_wide:
        launch(
            "histogram.build_wide", bins.windows[None], 2 * bins.window_cells, not columns.stride
        )
