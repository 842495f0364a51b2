"""Cuts from sorted entries: the weighted quantile sketch, and the bins of very wide sparse data."""

from dataclasses import replace
from typing import Any

import numpy as np

from gpuboost.backends.entries import Entries, Proposal, ranges
from gpuboost.backends.numpy.threads import spans
from gpuboost.backends.protocol import Backend
from gpuboost.backends.state import Array, Cuts, Trees
from gpuboost.backends.thresholds import ROW_MASS, midpoints, quantile_places
from gpuboost.collective import SOLO
from gpuboost.data.cuts import sample_masses

_MASS_BITS = 31  # Fewer than 2^31 entries then add up within an int64.
_CAP_ROUNDS = 5  # Each multiplies a heavy row's excess by ε.
_CUTS_AT_ONCE = 1 << 20


def _running(xp: Any, entries: Entries, masses: Array) -> Array:
    """Return (n_entries + 1): the mass of the entries before each."""
    running = xp.zeros(len(entries.rows) + 1, np.int64)
    for part in spans(len(entries.rows), 1 << 18 if xp is np else len(running)):
        terms = masses.take(entries.rows[part])
        terms[:1] += running[part.start]
        xp.cumsum(terms, out=running[part.start + 1 : part.stop + 1])
    return running


def _cell_masses(xp: Any, entries: Entries, masses: Array) -> Array:
    starts = xp.searchsorted(entries.cells, xp.arange(len(entries.floors), dtype=np.int32))
    before = _running(xp, entries, masses)[starts]
    of_cells = xp.diff(before)
    of_cells[entries.rest] = masses.sum() - xp.diff(before[entries.offsets])
    return of_cells


def _row_masses(backend: Backend, n_rows: int, weight: Array | None) -> Array:
    """Return sample weights as the integers that the cuts of dense data are taken with."""
    if weight is None:
        return backend.xp.full(n_rows, ROW_MASS, np.int64)
    return sample_masses(backend, backend.to_device(weight), np.arange(n_rows), SOLO)


class _Layout:
    """Cuts of a fixed shape. Only the thresholds of crowded features, which may repeat, can move.

    A place is an index into `values`, and a cut after it falls between that value and the next.
    """

    def __init__(
        self,
        backend: Backend,
        entries: Entries,
        categories: dict[int, int],
        weight: Array | None,
        most_bins: int,
    ) -> None:
        self.backend, self.entries, xp = backend, entries, backend.xp
        own_offsets = backend.to_host(entries.offsets)
        counted = entries.floors[:-1] == entries.floors[:-1]
        if weight is not None:
            counted &= _cell_masses(xp, entries, _row_masses(backend, entries.n_rows, weight)) > 0
        self.values = xp.flatnonzero(counted).astype(np.int32)  # The cells that cuts separate.
        self.borders = backend.to_host(xp.searchsorted(self.values, entries.offsets))
        categorical = np.zeros(len(entries.rest), bool)
        categorical[list(categories)] = True
        n_values = np.diff(self.borders)
        self.crowded = np.flatnonzero(~categorical & (n_values > most_bins))
        n_cuts = n_values.clip(1, most_bins) - 1
        n_cuts[list(categories)] = list(categories.values())
        offsets = np.append(0, np.cumsum(n_cuts + 2))
        self.cuts = Cuts(offsets.astype(np.int32), np.full(offsets[-1], np.nan), categorical)
        self.cuts.floors[offsets[:-1] + 1] = -np.inf
        self.firsts = np.empty(offsets[-1], np.int32)  # Each bin's first cell of the entries.
        self.firsts[offsets[:-1]] = own_offsets[:-1]
        self.firsts[offsets[:-1] + 1] = own_offsets[:-1] + 1
        for feature, count in categories.items():
            start, stop = own_offsets[feature : feature + 2].tolist()
            own, codes = slice(offsets[feature] + 1, offsets[feature + 1]), np.arange(count + 1.0)
            seen = backend.to_host(entries.floors[start + 1 : stop])
            self.cuts.floors[own], self.firsts[own] = codes, start + 1 + seen.searchsorted(codes)
        self._moving = ranges(offsets[self.crowded] + 2, n_cuts[self.crowded])
        few = np.flatnonzero(~categorical & (n_values <= most_bins))
        bins, places = ranges(offsets[few] + 2, n_cuts[few]), ranges(self.borders[few], n_cuts[few])
        for part in spans(len(bins), _CUTS_AT_ONCE):
            self._cut(bins[part], backend.to_device(places[part]))

    def _cut(self, bins: np.ndarray, places: Array) -> None:
        xp = self.backend.xp
        cells = self.values[xp.stack([places, places + 1])]
        fetched = xp.concatenate([self.entries.floors[cells], cells[1:].astype(np.float64)])
        below, above, self.firsts[bins] = self.backend.to_host(fetched)
        self.cuts.floors[bins] = midpoints(below, above)

    def move_cuts(self, places: Array) -> None:
        """Make new cuts from sorted (crowded features, most_bins - 1)."""
        self.cuts = replace(self.cuts, floors=self.cuts.floors.copy())
        self._cut(self._moving, places.reshape(-1))

    def binned(self) -> Entries:
        """Return the entries with the current bins as their cells."""
        backend, xp, entries = self.backend, self.backend.xp, self.entries
        floors = backend.to_device(np.append(self.cuts.floors, np.nan))
        offsets = backend.to_device(self.cuts.offsets)

        def bins_of(cells: Array) -> Array:
            bins = xp.searchsorted(backend.to_device(self.firsts), cells, "right").astype(np.int32)
            # A value that only rows without weight have may lie past the next threshold.
            return bins - 1 + (entries.floors[cells] >= floors[bins])

        cells, rest = bins_of(entries.cells), bins_of(entries.rest)
        is_listed = xp.ones(self.cuts.n_cells, bool)
        is_listed[rest] = False
        listed = is_listed[cells]
        return Entries(
            entries.n_rows, entries.rows[listed], cells[listed], offsets, rest, floors, True
        )


def bin_entries(
    backend: Backend,
    entries: Entries,
    categories: dict[int, int],
    weight: Array | None,
    max_bin: int,
) -> Entries:
    """Merge cells into the bins that `find_cuts` would take from all rows of the dense table."""
    xp, n_bins = backend.xp, 255 if max_bin == 256 else max_bin
    layout = _Layout(backend, entries, categories, weight, n_bins)
    if len(layout.crowded):
        starts, sizes = layout.borders[layout.crowded], np.diff(layout.borders)[layout.crowded]
        cells = layout.values[backend.to_device(ranges(starts, sizes))]
        masses = _cell_masses(xp, entries, _row_masses(backend, entries.n_rows, weight))[cells]
        borders = np.append(0, sizes.cumsum())
        places = quantile_places(backend, masses, borders, np.ones(len(sizes), bool), n_bins)
        layout.move_cuts(backend.to_device(places + (starts - borders[:-1])[:, None]))
    return layout.binned()


def _row_hessian(xp: Any, h: Array) -> Array:
    return xp.sum_outputs(xp.where((h > 0) & (h < np.inf), h, 0.0))


class Sketch(_Layout):
    """Global proposals: the candidates of `Proposal` over all of a tree's rows, as `cuts`."""

    def __init__(
        self,
        backend: Backend,
        entries: Entries,
        categories: dict[int, int],
        weight: Array | None,
        proposal: Proposal,
    ) -> None:
        super().__init__(backend, entries, categories, weight, proposal.most_bins)
        self.proposal, self._hessians = proposal, None
        crowded = backend.to_device(self.crowded[:, None])
        missing, self._rest = entries.offsets[crowded], entries.rest[crowded]
        self._rest_is_present = self._rest != missing
        # Where a feature's entries start, its present values start, its rest would be, and its end.
        marks = backend.xp.stack([missing, missing + 1, self._rest, entries.offsets[crowded + 1]])
        self._marks = backend.xp.searchsorted(entries.cells, marks)
        limits = [self.borders[self.crowded], self.borders[self.crowded + 1] - 2]
        self._limits = backend.to_device(np.array(limits)[..., None])

    def follow(self, trees: Trees) -> bool:
        """Take the cuts for a new tree's hessians. Return False if the last tree's still hold."""
        backend, previous = self.backend, self._hessians
        if previous is not None and not len(self.crowded):
            return False
        planes = trees.gradients[0, : trees.rules.leaf_size, :, 1]
        self._hessians = hessians = backend.map_rows(_row_hessian, planes)[0]
        if previous is not None and backend.to_host((hessians == previous).all()):
            return False
        if len(self.crowded):
            self.move_cuts(self._places(self._capped_masses(hessians)))
        return True

    def _steps(self, totals: Array) -> Array:
        xp = self.backend.xp
        return xp.maximum(xp.ceil(totals * self.proposal.eps), 1).astype(np.int64)

    def _capped_masses(self, hessians: Array) -> Array:
        """A row counts for at most one step, so that a heavy one leaves the lines to the rest.

        A capped row still reaches a line, and the steps only shrink, so the bound on rank holds.
        """
        xp = self.backend.xp
        scale = xp.ldexp(xp.ones(1), _MASS_BITS - xp.frexp(hessians.max())[1])
        masses = xp.ceil(hessians * scale).astype(np.int64)
        for _ in range(_CAP_ROUNDS):
            masses = xp.minimum(masses, self._steps(masses.sum()))
        return masses

    def _places(self, masses: Array) -> Array:
        xp, entries = self.backend.xp, self.entries
        running = _running(xp, entries, masses)
        start, first, before_rest, stop = running[self._marks]
        rest = (masses.sum() - (stop - start)) * self._rest_is_present
        total = stop - first + rest
        lines = self._steps(total) * xp.arange(1, self.proposal.n_lines + 1)
        lines = first + xp.minimum(lines, total)
        past = lines > before_rest
        reaching = xp.searchsorted(running, lines - rest * past) - 1
        cells = entries.cells[xp.maximum(reaching, 0)]
        cells = xp.where(past & (lines <= before_rest + rest), self._rest, cells)
        places = xp.searchsorted(self.values, cells)
        places = xp.sort(xp.concatenate([places - 1, places], axis=1), axis=1)
        return xp.minimum(xp.maximum(places, self._limits[0]), self._limits[1])
