"""Finds each node's best threshold in sorted entries. Twin: kernels/entry_scan.cu.

A segment is one feature in one node, and a group is a segment's rows of one cell. Sums are complex
g + hi in real units, with channels on the first axis; they are whole multiples of a unit, so exact.
"""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from gpuboost.backends.entries import Entries, Proposal
from gpuboost.backends.gain import least_hessian, split_scores, sum_channels
from gpuboost.backends.numpy.histogram import add_squares
from gpuboost.backends.state import (
    FEATURE,
    NONE_MISSING,
    ROLE,
    UNUSED,
    Cuts,
    Histograms,
    Level,
    Trees,
)
from gpuboost.backends.thresholds import midpoints
from gpuboost.util.threads import for_each

_BLOCK_ENTRIES = 1 << 16  # Features with fewer entries are searched together.
_LONG_GROUP = 6  # From this mean size on, it pays to sum each group before the running sum.


@dataclass(frozen=True)
class _Segments:
    """A block of features, by node and then by feature."""

    slot: np.ndarray  # The node's place in the level.
    feature: np.ndarray
    borders: np.ndarray  # Segment s has groups borders[s]:borders[s + 1].
    cells: np.ndarray  # Of each group.
    running: np.ndarray  # Each group's sums with those before it in its segment, missing first.


class Grouped:
    """A level's rows. Entries are grouped a block at a time, while they are in the cache."""

    def __init__(self, trees: Trees, entries: Entries, places: np.ndarray, level: Level) -> None:
        self.trees, self.entries, self.level = trees, entries, level
        nodes, rules = slice(level.first, level.stop), trees.rules
        sums = trees.sums[0, nodes] * trees.fixed_point_scale[0]
        self.totals = np.ascontiguousarray(sums.view(np.complex128)[..., 0].T)
        self.pairs = trees.fixed_point[0]
        # A little under twice, since the children's hessians are summed with their own rounding.
        heavy = self.totals.imag[: rules.leaf_size].sum(axis=0) >= 1.999 * least_hessian(rules)
        heavy &= trees.nodes[0, nodes, ROLE] != UNUSED
        # Slot `width` takes the rows that play no part. NumPy sorts 8 and 16 bits by radix.
        slots = np.full(level.stop, level.width, np.min_scalar_type(level.width))
        slots[nodes][heavy] = np.flatnonzero(heavy)
        self.slots = slots.take(places)
        self.slots[~self.pairs.any(axis=0)] = level.width
        self.is_one_node = not self.slots.any()
        self.starts = entries.cells.searchsorted(entries.offsets)

    def blocks(self, wanted: np.ndarray) -> list[slice]:
        """Cut the features into stretches of few entries, each with a wanted feature."""
        firsts = np.flatnonzero(np.diff(self.starts[:-1] // _BLOCK_ENTRIES, prepend=-1))
        stretches = (slice(*pair) for pair in pairwise([*firsts.tolist(), len(wanted)]))
        return [block for block in stretches if wanted[block].any()]

    def _by_node(
        self, block: slice, wanted: np.ndarray, allowed: np.ndarray | None
    ) -> list[np.ndarray]:
        """Return the slots, features, rows and cells of the entries that take part."""
        starts, width = self.starts[block.start : block.stop + 1], self.level.width
        rows, cells = (a[starts[0] : starts[-1]] for a in (self.entries.rows, self.entries.cells))
        feature = np.arange(block.start, block.stop, dtype=np.int32).repeat(np.diff(starts))
        if self.is_one_node and allowed is None and wanted[block].all():
            return [np.zeros(len(rows), self.slots.dtype), feature, rows, cells]
        slot = self.slots.take(rows)
        if allowed is not None:
            slot[allowed[0, np.minimum(slot, width - 1), feature] == 0] = width
        if not wanted[block].all():
            slot[~wanted.take(feature)] = width
        order = slot.argsort(kind="stable")[: np.count_nonzero(slot < width)]
        return [array.take(order) for array in (slot, feature, rows, cells)]

    def segments(self, block: slice, wanted: np.ndarray, allowed: np.ndarray | None) -> _Segments:
        slot, feature, rows, cells = self._by_node(block, wanted, allowed)
        pairs, is_head = self.pairs.take(rows, axis=1), _changes(slot, cells)
        n_groups = np.count_nonzero(is_head) - 1
        if _LONG_GROUP * n_groups < len(cells):
            heads = np.flatnonzero(is_head)[:-1]
            slot, feature, cells = (array.take(heads) for array in (slot, feature, cells))
            pairs = np.add.reduceat(pairs, heads, axis=1)
        has_repeats, borders = n_groups < len(cells), np.flatnonzero(_changes(slot, feature))
        slot, feature = slot.take(borders[:-1]), feature.take(borders[:-1])
        totals = self.totals.take(slot, axis=1)
        rest = totals - np.add.reduceat(pairs, borders[:-1], axis=1)
        if rest.any():
            rest_cells = self.entries.rest.take(feature)
            pairs, cells, borders = _with_rest(pairs, cells, borders, rest, rest_cells)
        # A segment adds up to its node's total, so taking that away restarts the running sum.
        for channel, total in zip(pairs, totals, strict=True):
            channel[borders[1:-1]] -= total[:-1]
        running = np.cumsum(pairs, axis=1, out=pairs)
        if has_repeats:
            is_head = _changes(cells)
            is_head[borders] = True
            lasts = np.flatnonzero(is_head[1:])
            running, cells = running.take(lasts, axis=1), cells.take(lasts)
            borders = lasts.searchsorted(borders)
        return _Segments(slot, feature, borders, cells, running)


def _changes(*keys: np.ndarray) -> np.ndarray:
    """Return bool (n + 1): true at both ends, and where a key differs from the one before."""
    changes = np.zeros(len(keys[0]) + 1, bool)
    changes[0] = changes[-1] = True
    for key in keys:
        changes[1:-1] |= key[1:] != key[:-1]
    return changes


def _with_rest(
    pairs: np.ndarray,
    cells: np.ndarray,
    borders: np.ndarray,
    rest: np.ndarray,
    rest_cells: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Insert one entry for each segment's rows that have none."""
    has_rest, at = rest.any(axis=0), borders[:-1]
    if (cells.take(at) < rest_cells).any():
        at = at + np.add.reduceat(cells < rest_cells.repeat(np.diff(borders)), at, dtype=np.intp)
    shifts = np.append(0, has_rest.cumsum())
    is_old = np.ones(len(cells) + shifts[-1], bool)
    is_old[(at + shifts[:-1])[has_rest]] = False
    old, new, which = np.flatnonzero(is_old), np.flatnonzero(~is_old), np.flatnonzero(has_rest)
    all_cells = np.empty(len(is_old), cells.dtype)
    all_cells[old], all_cells[new] = cells, rest_cells.take(which)
    all_pairs = np.empty((len(pairs), len(is_old)), pairs.dtype)
    for channel, own, others in zip(all_pairs, pairs, rest, strict=True):
        channel[old], channel[new] = own, others.take(which)
    return all_pairs, all_cells, borders + shifts


def sum_categories(grouped: Grouped, bins: Cuts, histograms: Histograms) -> None:
    """Fill the categorical features' cells of cleared histograms."""
    built = histograms.built.view(np.complex128)[:, 0, ..., 0]
    wanted = (grouped.trees.features[0] > 0) & bins.categorical

    def fill(block: slice) -> None:
        segments = grouped.segments(block, wanted, None)
        sizes, heads = np.diff(segments.borders), segments.borders[:-1]
        sums = np.diff(segments.running, axis=1, prepend=0)
        sums[:, heads] = segments.running[:, heads]
        codes = np.nan_to_num(grouped.entries.lower_bounds.take(segments.cells) + 1).astype(np.intp)
        cells = bins.offsets.take(segments.feature).repeat(sizes) + codes
        slots = (segments.slot.astype(np.intp) - histograms.first).repeat(sizes)
        here = (slots >= 0) & (slots < len(built))
        built[slots[here], :, cells[here]] = sums[:, here].T

    for_each(fill, grouped.blocks(wanted))
    if grouped.trees.rules.discounts_noise:
        slots = grouped.slots.astype(np.intp) - histograms.first
        here = (slots >= 0) & (slots < len(built))
        add_squares(grouped.trees, 0, built, slots[here], grouped.pairs[:, here])


def _proposed(
    segments: _Segments, present: np.ndarray, has_missing: np.ndarray, proposal: Proposal
) -> np.ndarray:
    """Return the groups after which a local proposal has a candidate, from running hessians."""
    sizes, heads = np.diff(segments.borders), segments.borders[:-1]
    mass, lasts = sum_channels(present), segments.borders[1:] - 1
    with np.errstate(divide="ignore", invalid="ignore"):
        lines = np.floor(mass / (mass.take(lasts) * proposal.eps).repeat(sizes))
    before = np.append(0, lines[:-1])
    before[heads] = 0
    chosen = before != np.append(lines[1:], 0)
    chosen |= (sizes - has_missing <= proposal.most_bins).repeat(sizes)
    chosen[lasts] = chosen[heads[has_missing]] = True
    return np.flatnonzero(chosen)


def _top_scores(
    grouped: Grouped, segments: _Segments, sums: np.ndarray, groups: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray]:
    """Score the splits after the given groups, or all. Return those that are a node's best."""
    trees, level = grouped.trees, grouped.level
    is_first = _changes(segments.slot)[:-1]
    slots, starts = segments.slot[is_first], segments.borders[:-1][is_first]
    if groups is not None:
        sums, starts = sums.take(groups, axis=1), groups.searchsorted(starts)
    sizes = np.concatenate([starts[1:], sums.shape[1:]]) - starts
    slots, starts, sizes = (array[sizes > 0] for array in (slots, starts, sizes))

    def spread(by_slot: np.ndarray) -> np.ndarray:
        return by_slot[..., slots] if len(slots) == 1 else by_slot[..., slots].repeat(sizes, -1)

    bounds = direction = None
    if trees.rules.monotone is not None:
        bounds = spread(trees.bounds[0, level.first : level.stop].T)
        direction = trees.rules.monotone.take(segments.feature).repeat(np.diff(segments.borders))
        direction = direction if groups is None else direction.take(groups)
    left = np.ascontiguousarray(sums.real), np.ascontiguousarray(sums.imag)
    total = spread(grouped.totals.real), spread(grouped.totals.imag)
    scores = split_scores(np, trees.rules, left, total, bounds, direction)  # type: ignore[arg-type]
    tops = np.maximum.reduceat(scores, starts)
    best = np.flatnonzero(scores == np.where(tops > -np.inf, tops, np.nan).repeat(sizes))
    return best if groups is None else groups.take(best), scores.take(best)


def _thresholds(
    entries: Entries, low: np.ndarray, high: np.ndarray, left: np.ndarray
) -> np.ndarray:
    """Return the thresholds between cells; NaN if every present value goes left."""
    if entries.are_bins:
        return entries.lower_bounds[np.where(left, high, low + 1)]
    below, above = entries.lower_bounds[low], entries.lower_bounds[high]
    return np.where(np.isnan(below), -np.inf, midpoints(below, above))


def _first_of_each(slots: np.ndarray, *keys: np.ndarray) -> np.ndarray:
    """Return for each slot the index that comes first by the keys."""
    order = np.lexsort([*reversed(keys), slots])
    return order[_changes(slots[order])[:-1]]


def _best_splits(
    grouped: Grouped, segments: _Segments, proposal: Proposal | None
) -> tuple[np.ndarray, ...]:
    """Return each node's slot, score, feature, missing_left, cells on each side and left sums."""
    sizes, heads = np.diff(segments.borders), segments.borders[:-1]
    has_missing = segments.cells.take(heads) == grouped.entries.offsets.take(segments.feature)
    running = present = segments.running
    if has_missing.any():
        present = running - (running.take(heads, axis=1) * has_missing).repeat(sizes, axis=1)
    groups = None
    if proposal:
        hessians = present.imag[: grouped.trees.rules.leaf_size]
        groups = _proposed(segments, hessians, has_missing, proposal)
    after, score = _top_scores(grouped, segments, present, groups)
    left = np.zeros(len(after), bool)
    if has_missing.any():
        misses = has_missing.repeat(sizes)
        groups = np.flatnonzero(misses) if groups is None else groups[misses.take(groups)]
        more, scores = _top_scores(
            grouped, segments, running, None if len(groups) == len(misses) else groups
        )
        after, score = np.append(after, more), np.append(score, scores)
        left = np.append(left, np.ones(len(more), bool))
    segment = segments.borders.searchsorted(after, "right") - 1
    won = _first_of_each(
        segments.slot[segment], -score, segment, left, np.where(left, -after, after)
    )
    segment, after, left = segment[won], after[won], left[won]
    feature, is_last = segments.feature[segment], after + 1 == segments.borders[segment + 1]
    low, high = segments.cells[after], segments.cells[after + ~is_last]
    # The cell past a feature's last has a lower bound of NaN.
    high = np.where(is_last, grouped.entries.offsets[feature + 1], high)
    sums = np.where(left, running[:, after], present[:, after]).T
    missing_left = np.where(has_missing[segment], left, NONE_MISSING)
    return segments.slot[segment], score[won], feature, missing_left, low, high, sums


def scan(grouped: Grouped, allowed: np.ndarray | None, proposal: Proposal | None) -> None:
    """Store each node's best threshold, unless it has a categorical split that comes first."""
    trees, found = grouped.trees, []
    wanted = trees.features[0] > trees.categorical
    # An earlier tree's NaN would mirror a categorical split.
    trees.threshold[0, grouped.level.first : grouped.level.stop] = 0

    def search(block: slice) -> None:
        segments = grouped.segments(block, wanted, allowed)
        if len(segments.slot):
            found.append(_best_splits(grouped, segments, proposal))

    for_each(search, grouped.blocks(wanted))
    if not found:
        return
    slot, score, feature, left, low, high, sums = map(np.concatenate, zip(*found, strict=True))
    node = grouped.level.first + slot.astype(np.intp)
    won = _first_of_each(slot, -score, feature)
    rival, rival_score = trees.nodes[0, node[won], FEATURE], trees.gain[0, node[won]]
    ties = (score[won] == rival_score) & (feature[won] < rival)
    won = won[(rival < 0) | (score[won] > rival_score) | ties]
    node = node[won]
    trees.nodes[0, node, :3] = np.column_stack([feature[won], np.zeros_like(won), left[won]])
    trees.gain[0, node] = score[won]
    trees.threshold[0, node] = _thresholds(grouped.entries, low[won], high[won], left[won] == 1)
    pairs = np.stack([sums[won].real, sums[won].imag], axis=2)
    trees.left_sums[0, node] = pairs / trees.fixed_point_scale[0]
