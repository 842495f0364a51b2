"""Launches kernels/route.cu."""

import numpy as np

from gpuboost.backends.cuda.binning import Bins
from gpuboost.backends.cuda.launcher import THREADS, Launcher, level_struct, trees_struct
from gpuboost.backends.cuda.source import Struct
from gpuboost.backends.state import Array, Level, Page, Scratch, Trees

_BLOCK_THREADS, _BLOCK_ROWS = 512, 4096
_WIDEST_STAGED = 2048


class Rows:
    """A page's node ids, and its listing for the level that was last routed."""

    def __init__(self, gpu: Launcher, trees: Trees, page: Page, max_nodes: int, alone: bool):
        dtype = np.uint16 if max_nodes <= 1 << 16 else np.int32
        self.ids = gpu.xp.empty((trees.n_trees, page.n_rows), dtype)
        self.scratch = Scratch(gpu.xp)
        self._lists = self.scratch if alone else trees.scratch
        self.has_ids = False

    def listing(self, trees: Trees, level: Level) -> Struct:
        shape, n_slots = self.ids.shape if level.depth else (0, 0), level.n_built
        has_pairs = trees.rules.n_planes == 1
        return Struct(
            "route",
            "Listing",
            rows=self._lists("listed rows", shape, np.uint32),
            pairs=self._lists("listed pairs", (*shape, 2), np.float32) if has_pairs else None,
            starts=self.scratch("starts", (trees.n_trees, n_slots), np.int32),
            ends=self.scratch("ends", (trees.n_trees, n_slots + 1), np.int32),
            capacity=shape[1],
            n_slots=n_slots,
        )

    def spans(self, trees: Trees, level: Level) -> Array:
        return self.scratch(f"spans {level.depth % 2}", (trees.n_trees, level.width, 2), np.int32)


def track_rows(gpu: Launcher, trees: Trees, page: Page, max_nodes: int, alone: bool) -> Rows:
    return Rows(gpu, trees, page, max_nodes, alone)


def route(
    gpu: Launcher, trees: Trees, bins: Bins, page: Page, rows: Rows, parents: Level, level: Level
) -> None:
    moves = Struct(
        "route",
        "Moves",
        ids=rows.ids,
        spans=rows.spans(trees, parents),
        listed=rows.scratch("listed", (trees.n_trees, level.width), np.int32),
        wide_ids=rows.ids.itemsize == 4,
        skips_zeros=trees.is_sampled and trees.rules.n_planes == 1,
    )
    levels = level_struct(parents), level_struct(level)
    args = trees_struct(trees), bins.codes(page), rows.listing(trees, level), moves, *levels
    if max(parents.width, level.width) <= _WIDEST_STAGED:
        grid = -(-page.n_rows // _BLOCK_ROWS), trees.n_trees
        shared = 8 * (parents.width + level.width) + 4 * _BLOCK_ROWS
        is_plain = rows.ids.itemsize == 2 and trees.rules.n_planes == 1 and page.arrays[1].size > 0
        is_plain &= not (bins.n_wide or bins.cuts.set_words)
        gpu.launch(
            "route.route_rows" + "_plain" * is_plain, grid, _BLOCK_THREADS, *args, shared=shared
        )
    else:
        grid = gpu.blocks_for(page.n_rows, trees.n_trees), trees.n_trees
        gpu.launch("route.route_rows_singly", grid, THREADS, *args)
    block = 32 if level.width <= 32 else THREADS
    gpu.launch("route.close_spans", (trees.n_trees,), block, *args, rows.spans(trees, level))
    rows.has_ids = True


def add_leaves(
    gpu: Launcher,
    trees: Trees,
    bins: Bins,
    page: Page,
    rows: Rows | None,
    records: Array,
    sources: Array,
    margin: Array,
) -> None:
    ids = rows.ids if rows is not None and rows.has_ids else None
    gpu.launch(
        "route.add_leaves",
        (-(-page.n_rows // THREADS), trees.n_trees),
        THREADS,
        *(trees_struct(trees), bins.codes(page), ids, ids is not None and ids.itemsize == 4),
        *(records, records.shape[1], sources, margin, margin.shape[1]),
    )
