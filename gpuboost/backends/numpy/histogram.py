"""Sums fixed-point gradients by node, feature and code. Twin: kernels/histogram.cu.

Cells are float64 in real units. They are whole multiples of a unit below 2^52, so sums are exact.
"""

import copy
from dataclasses import dataclass

import numpy as np

from gpuboost.backends.state import BUILT, ROLE, Cuts, Histograms, Page, Trees
from gpuboost.util.threads import chunk_slices, for_each

_BLOCK_CELLS = 1 << 16
_LONGEST_STRETCH = 1 << 19
_FEW_ROWS = 10_000


def select_columns(trees: Trees, bins: Cuts, n_chosen: int | None, one_page: bool) -> None:
    """Nothing to prepare: columns are stored apart, and `trees.features` says which to read."""


def _slots_of_nodes(trees: Trees, histograms: Histograms) -> np.ndarray:
    """Return (nodes, n_trees), flat: the slot in `built` that a node's rows add to, or -1."""
    level = histograms.level
    slot = (np.arange(level.width)[:, None] >> level.subtracts) - histograms.first
    wanted = (slot >= 0) & (slot < len(histograms.built))
    if level.subtracts:
        wanted = wanted & (trees.nodes[:, level.first : level.stop, ROLE].T == BUILT)
    slots = np.full((level.stop, trees.n_trees), -1, np.int32)
    slots[level.first :] = np.where(wanted, slot, -1)
    return slots.reshape(-1)


@dataclass(frozen=True)
class _Listing:
    """The rows of one tree that add to a histogram."""

    rows: np.ndarray | None  # None if they are all of them.
    slots: np.ndarray  # int32
    pairs: np.ndarray  # complex (n_channels, rows)


def _list_rows(slots: np.ndarray, at: np.ndarray, fixed: np.ndarray, is_sampled: bool) -> _Listing:
    parts: dict[int, tuple[np.ndarray, ...]] = {}

    def list_block(block: slice) -> None:
        own = slots.take(at[block])
        wanted = own >= 0
        if is_sampled and len(fixed) == 1:
            wanted &= fixed[0, block] != 0
        found = np.flatnonzero(wanted)
        parts[block.start] = found + block.start, own.take(found), fixed[:, block].take(found, 1)

    for_each(list_block, chunk_slices(len(at), _BLOCK_CELLS))
    columns = zip(*(parts[start] for start in sorted(parts)), strict=True)
    return _Listing(*(np.concatenate(column, axis=-1) for column in columns))


def build_histograms(
    trees: Trees, bins: Cuts, page: Page, rows: np.ndarray, columns: None, histograms: Histograms
) -> None:
    codes, built = page.arrays[0], histograms.built.view(np.complex128)[..., 0]
    if not histograms.adds:
        built.fill(0)
    fixed = trees.fixed_point[..., page.first_row : page.first_row + page.n_rows]
    slots = _slots_of_nodes(trees, histograms)
    for tree in range(trees.n_trees):
        if histograms.level.depth or trees.is_sampled:
            listing = _list_rows(slots, rows[tree], fixed[tree], trees.is_sampled)
        else:
            listing = _Listing(None, np.zeros(page.n_rows, np.int32), fixed[tree])
        is_few = len(listing.slots) < _FEW_ROWS + 64 * len(built)
        if len(listing.slots):
            add = _add_few_rows if is_few else _add_many_rows
            add(built, tree, bins, codes, np.flatnonzero(trees.features[tree]), listing)
            if trees.rules.discounts_noise:
                add_squares(trees, tree, built[:, tree], listing.slots, listing.pairs)


def add_squares(
    trees: Trees, tree: int, built: np.ndarray, slots: np.ndarray, pairs: np.ndarray
) -> None:
    """Add (g², 1) of each row that counts to the last cell of complex (slots, channels, cells)."""
    for channel, own in enumerate(pairs[: trees.rules.leaf_size]):
        unit = trees.square_scale[tree, channel]
        squares = np.bincount(slots, np.ceil(own.real * own.real / unit), len(built)) * unit
        built[:, channel, -1] += squares + 1j * np.bincount(slots, own != 0, len(built))


def _add_few_rows(
    built: np.ndarray,
    tree: int,
    bins: Cuts,
    codes: np.ndarray,
    features: np.ndarray,
    listing: _Listing,
) -> None:
    """Calls cost more than cells here, so each takes several features."""
    cells, n_channels = built.reshape(-1), built.shape[2]
    starts = (listing.slots.astype(np.intp) * built.shape[1] + tree) * (n_channels * bins.n_sums)
    groups = chunk_slices(len(features), _BLOCK_CELLS // len(starts))
    repeated = np.tile(listing.pairs, groups[0].stop)
    for group in groups:
        chosen = features[group, None]
        index = starts + bins.offsets[chosen]
        if listing.rows is None:
            index += codes[features[group]]
        else:
            index += codes.take(chosen * codes.shape[1] + listing.rows)
        for channel, values in enumerate(repeated):
            np.add.at(cells[channel * bins.n_sums :], index.reshape(-1), values[: index.size])


def _add_many_rows(
    built: np.ndarray,
    tree: int,
    bins: Cuts,
    codes: np.ndarray,
    features: np.ndarray,
    listing: _Listing,
) -> None:
    """A sparse row's duplicates are summed as it is made dense: faster than np.add.at or two
    bincounts, and without the GIL."""
    from scipy.sparse import csr_array

    n_slots, widths = len(built), 1 << np.frexp(bins.n_codes[features] - 1)[1]

    def add_feature(task: tuple[int, slice, list[csr_array]]) -> None:
        feature, block, templates = task
        start, stop = bins.offsets[feature : feature + 2].tolist()
        column = codes[feature]
        own = column[block] if listing.rows is None else column.take(listing.rows[block])
        index = templates[0].indices + own
        for channel, template in enumerate(templates):
            row = copy.copy(template)  # The constructor's checks are slow, and hold the GIL.
            row.indices = index
            built[:, tree, channel, start:stop] += row.toarray().reshape(n_slots, -1)[
                :, : stop - start
            ]

    for block in chunk_slices(len(listing.slots), _LONGEST_STRETCH):
        for width in np.unique(widths).tolist():
            starts = listing.slots[block] * width
            ends, shape = np.array([0, len(starts)], np.int32), (1, n_slots * width)
            templates = [csr_array((pairs[block], starts, ends), shape) for pairs in listing.pairs]
            for_each(
                add_feature, [(f, block, templates) for f in features[widths == width].tolist()]
            )
