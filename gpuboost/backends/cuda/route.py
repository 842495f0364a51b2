"""Launches kernels/route.cu."""

import numpy as np

from gpuboost.backends.cuda.binning import Bins
from gpuboost.backends.cuda.launcher import THREADS, Launcher, level_struct, trees_struct
from gpuboost.backends.cuda.layout import TILE
from gpuboost.backends.cuda.source import Struct
from gpuboost.backends.state import Array, Histograms, Level, Page, Scratch, Trees

_BLOCK_THREADS = 512
_BLOCKS_A_MULTIPROCESSOR = 3
_WIDEST_PLAIN = 128  # As in kernels/route.cu.
_WIDEST_STAGED = 2048
_MOST_STAGED_NODES = 512  # RowLists that reach them have 8-bit ids.


class RowLists:
    """A page's node ids, and its listing for the level that was last routed."""

    def __init__(
        self, gpu: Launcher, trees: Trees, bins: Bins, page: Page, max_nodes: int, alone: bool
    ):
        dtype = np.uint8 if max_nodes <= 1 << 8 else np.uint16 if max_nodes <= 1 << 16 else np.int32
        self.ids = gpu.xp.empty((trees.n_trees, page.n_rows), dtype)
        self.has_ids = False
        self._xp, self._lists = gpu.xp, Scratch(gpu.xp) if alone else trees.scratch
        # A copy beside the list only pays where each tile would fetch the gradients from memory.
        is_cached = trees.gradients.nbytes <= gpu.device.cache_bytes // 2
        self._lists_pairs = (
            trees.rules.n_channels == 1 and bins.stride + bins.n_wide > TILE and not is_cached
        )
        # Up to this size, zeroing all of a level's histograms beats finding the cells that need it.
        self.most_cleared_bytes = gpu.device.cache_bytes // 8
        self.cleared: Array | None = None  # What the last routing zeroed.
        self.spans: list[Array | None] = [None, None]  # By the parity of the depth.
        self.width = 0
        self.widen(trees, trees.widest_level)

    def widen(self, trees: Trees, width: int) -> None:
        """Make room for a level, keeping the spans of the one above."""
        if width <= self.width:
            return
        self.width, shape = width, self.ids.shape
        count = trees.n_trees * (width + width % 2)
        words = self._xp.zeros(9 * count + 4, np.int32)
        self.span_buffers = words[: 2 * count], words[2 * count : 4 * count]
        self.listed, self.arrivals = words[8 * count : 9 * count], words[9 * count :]
        pairs = self._lists("listed pairs", (*shape, 2), np.float32) if self._lists_pairs else None
        self.listing = Struct(
            "route",
            "Listing",
            rows=self._lists("listed rows", shape, np.uint32),
            pairs=pairs,
            segments=words[4 * count : 8 * count],
            capacity=shape[1],
        )

    def is_plain(self, bins: Bins) -> bool:
        return self.ids.itemsize == 1 and bins.has_plain_rules


def _resident_grid(gpu: Launcher, trees: Trees, page: Page, block_rows: int) -> tuple[int, int]:
    """Blocks that all run at once and take turns over the rows, so each reads the rules once."""
    resident = max(_BLOCKS_A_MULTIPROCESSOR * gpu.device.n_multiprocessors // trees.n_trees, 1)
    return min(-(-page.n_rows // block_rows), resident), trees.n_trees


def track_rows(
    gpu: Launcher, trees: Trees, bins: Bins, page: Page, max_nodes: int, alone: bool
) -> RowLists:
    return RowLists(gpu, trees, bins, page, max_nodes, alone)


def route(
    gpu: Launcher,
    trees: Trees,
    bins: Bins,
    page: Page,
    rows: RowLists,
    parents: Level,
    histograms: Histograms,
) -> None:
    level, built = histograms.level, histograms.built
    rows.widen(trees, level.width)
    rows.spans[level.depth % 2] = rows.span_buffers[level.depth % 2]
    clears = not histograms.adds and built.nbytes <= rows.most_cleared_bytes
    rows.cleared, rows.has_ids = built if clears else None, True
    moves = Struct(
        "route",
        "Moves",
        ids=rows.ids,
        spans=rows.spans[parents.depth % 2],
        new_spans=rows.spans[level.depth % 2],
        listed=rows.listed,
        arrivals=rows.arrivals,
        cleared=built,
        n_cleared=clears * built.size // 2,
        id_bytes=rows.ids.itemsize,
        skips_zeros=trees.is_sampled and trees.rules.n_channels == 1,
    )
    levels = level_struct(parents), level_struct(level)
    args = trees_struct(trees), bins.codes(page), rows.listing, moves, *levels
    widest = max(parents.width, level.width)
    if widest > _WIDEST_STAGED:
        grid = gpu.blocks_for(page.n_rows, trees.n_trees), trees.n_trees
        gpu.launch("route.route_rows_singly", grid, THREADS, *args)
        return
    kernel, block_rows = "route.route_rows", 4 * _BLOCK_THREADS
    if rows.is_plain(bins):
        widest = _WIDEST_PLAIN
        is_few = rows.ids.size <= 4 * _BLOCK_THREADS * gpu.device.n_multiprocessors
        kernel = "route.route_few_rows" if is_few else "route.route_many_rows"
        block_rows = (2 if is_few else 8) * _BLOCK_THREADS
    grid = _resident_grid(gpu, trees, page, block_rows)
    shared = 8 + 24 * widest + 4 * block_rows
    gpu.launch(kernel, grid, _BLOCK_THREADS, *args, shared=shared)


def add_leaves(
    gpu: Launcher,
    trees: Trees,
    bins: Bins,
    page: Page,
    rows: RowLists | None,
    n_nodes: int,
    sources: Array,
    margin: Array,
) -> None:
    ids = rows.ids if rows is not None and rows.has_ids else None
    id_bytes = 1 if ids is None else ids.itemsize
    leaves = Struct(
        "route",
        "Leaves",
        ids=ids,
        sources=sources,
        margin=margin,
        margin_rows=margin.shape[1],
        id_bytes=id_bytes,
        n_nodes=n_nodes,
    )
    args = trees_struct(trees), bins.codes(page), leaves
    is_small = n_nodes <= _MOST_STAGED_NODES and id_bytes == 1 and trees.rules.leaf_size == 1
    if is_small and bins.has_plain_rules:
        grid = _resident_grid(gpu, trees, page, 4 * _BLOCK_THREADS)
        gpu.launch("route.add_plain_leaves", grid, _BLOCK_THREADS, *args, shared=16 * n_nodes)
    else:
        gpu.launch("route.add_leaves", (-(-page.n_rows // THREADS), trees.n_trees), THREADS, *args)
