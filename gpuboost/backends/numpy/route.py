"""Moves binned rows down the growing trees. Twin: kernels/route.cu."""

import numpy as np

from gpuboost.backends.state import (
    BIN,
    FEATURE,
    LEFT,
    MISSING_LEFT,
    Cuts,
    Histograms,
    Level,
    Page,
    Trees,
)
from gpuboost.util.threads import chunk_slices, for_each

_BLOCK_CELLS = 1 << 16


def track_rows(trees: Trees, bins: Cuts, page: Page, max_nodes: int, alone: bool) -> np.ndarray:
    """Return (n_trees, n_rows): each row's node times n_trees, plus its tree."""
    return np.tile(np.arange(trees.n_trees)[:, None], page.n_rows)


class _Stepper:
    """One step down for nodes 0:n_nodes, numbered as in `track_rows`. Unsplit nodes keep rows."""

    def __init__(self, trees: Trees, bins: Cuts, page: Page, n_nodes: int) -> None:
        self.codes = page.arrays[0].reshape(-1)
        self.n_trees = trees.n_trees
        nodes = trees.nodes[:, :n_nodes].transpose(2, 1, 0).reshape(trees.nodes.shape[2], -1)
        own = np.arange(nodes.shape[1])
        self.is_split = nodes[LEFT] >= 0
        feature = np.maximum(nodes[FEATURE], 0).astype(np.intp)
        self.column_start = feature * page.n_rows
        self.left = np.where(self.is_split, nodes[LEFT] * self.n_trees + own % self.n_trees, own)
        # Subtracting 1 wraps code 0 round to the top, which sends missing values right.
        self.shift = (1 - nodes[MISSING_LEFT]).astype(self.codes.dtype)
        self.last_left = np.where(self.is_split, nodes[BIN] - self.shift, -1).astype(
            self.codes.dtype
        )
        self.by_set = self.is_split & bins.categorical[feature]
        self.has_sets = self.by_set.any()
        self.sets = trees.sets

    def step(self, at: np.ndarray, rows: np.ndarray) -> np.ndarray:
        cells = self.column_start.take(at)
        cells += rows
        codes = self.codes.take(cells)
        shift = self.shift.take(at)
        right = codes - shift > self.last_left.take(at)
        if self.has_sets:
            where = np.flatnonzero(self.by_set.take(at))
            node, tree = np.divmod(at.take(where), self.n_trees)
            category = codes.take(where).astype(np.intp) - 1
            in_set = self.sets[tree, node, category >> 5] >> (category & 31) & 1
            right.put(where, np.where(category < 0, shift.take(where), in_set))
        moved = self.left.take(at)
        moved += right if self.n_trees == 1 else right * self.n_trees
        return moved


def _row_blocks(trees: Trees, page: Page) -> list[slice]:
    return chunk_slices(page.n_rows, max(_BLOCK_CELLS // trees.n_trees, 256))


def route(
    trees: Trees, bins: Cuts, page: Page, rows: np.ndarray, parents: Level, histograms: Histograms
) -> None:
    stepper = _Stepper(trees, bins, page, histograms.level.first)

    def move(block: slice) -> None:
        rows[:, block] = stepper.step(rows[:, block], np.arange(block.start, block.stop))

    for_each(move, _row_blocks(trees, page))


def add_leaves(
    trees: Trees,
    bins: Cuts,
    page: Page,
    rows: np.ndarray | None,
    n_nodes: int,
    sources: np.ndarray,
    margin: np.ndarray,
) -> None:
    stepper = _Stepper(trees, bins, page, n_nodes)
    values = trees.values[:, :n_nodes].transpose(2, 1, 0).reshape(trees.rules.leaf_size, -1)
    roots = np.arange(trees.n_trees)[:, None]
    margin = margin[:, page.first_row : page.first_row + page.n_rows]

    def add(block: slice) -> None:
        index = np.arange(block.start, block.stop)
        at = np.tile(roots, len(index)) if rows is None else rows[:, block]
        while stepper.is_split.take(at).any():
            at = stepper.step(at, index)
        for leaves, output in zip(at, sources[:, 0], strict=True):
            margin[output : output + len(values), block] += values.take(leaves, axis=1)
        if rows is not None:
            rows[:, block] = roots  # Ready for the next trees.

    for_each(add, _row_blocks(trees, page))
