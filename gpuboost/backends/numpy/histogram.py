"""Sums fixed-point gradients by node, feature and code. Twin: kernels/histogram.cu.

Cells are float64 in real units. They are whole multiples of a unit below 2^52, so sums are exact.
"""

import numpy as np

from gpuboost.backends.numpy.threads import for_each, spans
from gpuboost.backends.state import BUILT, ROLE, Cuts, Histograms, Page, Trees

_BLOCK_CELLS = 1 << 16  # Few rows are added for several features in one call.


def select_columns(trees: Trees, bins: Cuts, features: np.ndarray | None, one_page: bool) -> None:
    """Nothing to prepare: columns are stored apart, and `trees.features` says which to read."""


def _slots_of_nodes(trees: Trees, histograms: Histograms) -> np.ndarray:
    """Return (nodes, n_trees), flat: the slot in `built` that a node's rows add to, or -1."""
    level = histograms.level
    slot = (np.arange(level.width)[:, None] >> level.subtracts) - histograms.first
    wanted = (slot >= 0) & (slot < len(histograms.built))
    if level.subtracts:
        wanted = wanted & (trees.nodes[:, level.first : level.stop, ROLE].T == BUILT)
    slots = np.full((level.stop, trees.n_trees), -1)
    slots[level.first :] = np.where(wanted, slot, -1)
    return slots.reshape(-1)


def build_histograms(
    trees: Trees, bins: Cuts, page: Page, rows: np.ndarray, columns: None, histograms: Histograms
) -> None:
    codes, n_planes = page.arrays[0], trees.rules.n_planes
    cells = histograms.built.view(np.complex128).reshape(-1)
    fixed = trees.scratch("fixed", trees.gradients.shape[:3], np.complex128)
    fixed = fixed[..., page.first_row : page.first_row + page.n_rows]
    slots = _slots_of_nodes(trees, histograms)
    is_wanted = slots >= 0
    starts = (slots * trees.n_trees + np.arange(len(slots)) % trees.n_trees) * n_planes
    starts *= bins.n_cells

    for tree in range(trees.n_trees):
        wanted = is_wanted.take(rows[tree])
        if n_planes == 1 and trees.is_sampled:
            wanted &= fixed[tree, 0] != 0
        listed = None if wanted.all() else np.flatnonzero(wanted)
        at = rows[tree] if listed is None else rows[tree].take(listed)
        if len(at):
            pairs = fixed[tree] if listed is None else fixed[tree].take(listed, axis=1)
            features = np.flatnonzero(trees.features[tree])
            _add_rows(cells, bins, codes, features, listed, starts.take(at), pairs)


def _add_rows(
    cells: np.ndarray,
    bins: Cuts,
    codes: np.ndarray,
    features: np.ndarray,
    listed: np.ndarray | None,
    starts: np.ndarray,
    pairs: np.ndarray,
) -> None:
    """Add (n_planes, rows) pairs to the histograms that begin at cells[starts]."""
    groups = spans(len(features), _BLOCK_CELLS // max(len(starts), codes.shape[1] // 8))
    if groups[0].stop > 1:
        repeated = np.tile(pairs, groups[0].stop)
        for group in groups:
            chosen = codes[features[group]]
            index = starts + bins.offsets[features[group], None]
            index += chosen if listed is None else chosen.take(listed, axis=1)
            for plane, values in enumerate(repeated):
                np.add.at(cells[plane * bins.n_cells :], index.reshape(-1), values[: index.size])
        return

    def add_feature(feature: int) -> None:
        column = codes[feature]
        for block in spans(len(starts), _BLOCK_CELLS):
            index = starts[block] + (
                column[block] if listed is None else column.take(listed[block])
            )
            for plane, values in enumerate(pairs):
                first_cell = plane * bins.n_cells + int(bins.offsets[feature])
                np.add.at(cells[first_cell:], index, values[block])

    for_each(add_feature, features.tolist())
