"""Cuts from sorted entries: the weighted quantile sketch, and the bins of very wide sparse data."""

from typing import Any

import numpy as np

from gpuboost.backends.crowded import Crowded
from gpuboost.backends.entries import Entries, Proposal, ranges
from gpuboost.backends.numpy.sketch import running_masses
from gpuboost.backends.protocol import Backend
from gpuboost.backends.replay import Repeated
from gpuboost.backends.state import Array, Cuts, Trees
from gpuboost.backends.thresholds import ROW_MASS, quantile_places
from gpuboost.collective import SOLO
from gpuboost.data.binning.cuts import count_bins, sample_masses


def _cell_masses(xp: Any, entries: Entries, masses: Array) -> Array:
    starts = xp.searchsorted(entries.cells, xp.arange(len(entries.lower_bounds), dtype=np.int32))
    before = running_masses(xp, entries, masses)[starts]
    of_cells = xp.diff(before)
    of_cells[entries.rest] = masses.sum() - xp.diff(before[entries.offsets])
    return of_cells


def _row_masses(backend: Backend, n_rows: int, weight: Array | None) -> Array:
    """Return sample weights as the integers that the cuts of dense data are taken with."""
    if weight is None:
        return backend.xp.full(n_rows, ROW_MASS, np.int64)
    return sample_masses(backend, backend.to_device(weight), np.arange(n_rows), SOLO)


class _MovingCuts:
    """Cuts of a fixed shape. Only the thresholds of crowded features, which may repeat, can move.

    `Crowded` explains places.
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
        counted = entries.lower_bounds[:-1] == entries.lower_bounds[:-1]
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
        self._categorical = categorical
        self._offsets = offsets = np.append(0, np.cumsum(n_cuts + 2)).astype(np.int32)
        lower_bounds, firsts = np.full(offsets[-1], np.nan), np.empty(offsets[-1], np.int32)
        lower_bounds[offsets[:-1] + 1] = -np.inf
        firsts[offsets[:-1]], firsts[offsets[:-1] + 1] = own_offsets[:-1], own_offsets[:-1] + 1
        for feature, count in categories.items():
            start, stop = own_offsets[feature : feature + 2].tolist()
            own, codes = slice(offsets[feature] + 1, offsets[feature + 1]), np.arange(count + 1.0)
            seen = backend.to_host(entries.lower_bounds[start + 1 : stop])
            lower_bounds[own], firsts[own] = codes, start + 1 + seen.searchsorted(codes)
        self.lower_bounds = backend.to_device(lower_bounds)  # As in `Cuts`.
        self._firsts = backend.to_device(firsts)  # Each bin's first cell of the entries.
        self._moving = self._upload(ranges(offsets[self.crowded] + 2, n_cuts[self.crowded]))
        few = np.flatnonzero(~categorical & (n_values <= most_bins))
        bins, places = ranges(offsets[few] + 2, n_cuts[few]), ranges(self.borders[few], n_cuts[few])
        self._cut(self._upload(bins), self._upload(places))

    def _upload(self, indices: np.ndarray) -> Array:
        return self.backend.to_device(indices.astype(np.int32))

    def _cut(self, bins: Array, places: Array) -> None:
        self.backend.write_cuts(
            self.entries, self.values, places, bins, self.lower_bounds, self._firsts
        )

    def move_cuts(self, places: Array) -> None:
        """Make new cuts from int32 places, most_bins - 1 for each crowded feature."""
        self._cut(self._moving, places.reshape(-1))

    @property
    def cuts(self) -> Cuts:
        """Waits for the device."""
        return Cuts(self._offsets, self.backend.to_host(self.lower_bounds), self._categorical)

    def binned(self) -> Entries:
        """Return the entries with the current bins as their cells."""
        backend, xp, entries = self.backend, self.backend.xp, self.entries
        lower_bounds = xp.concatenate([self.lower_bounds, xp.full(1, np.nan)])
        offsets = backend.to_device(self._offsets)

        def bins_of(cells: Array) -> Array:
            bins = xp.searchsorted(self._firsts, cells, "right").astype(np.int32)
            # A value that only rows without weight have may lie past the next threshold.
            return bins - 1 + (entries.lower_bounds[cells] >= lower_bounds[bins])

        cells, rest = bins_of(entries.cells), bins_of(entries.rest)
        is_listed = xp.ones(len(self.lower_bounds), bool)
        is_listed[rest] = False
        listed = is_listed[cells]
        return Entries(
            entries.n_rows, entries.rows[listed], cells[listed], offsets, rest, lower_bounds, True
        )


def bin_entries(
    backend: Backend,
    entries: Entries,
    categories: dict[int, int],
    weight: Array | None,
    max_bin: int,
) -> Entries:
    """Merge cells into the bins that `find_cuts` would take from all rows of the dense table."""
    xp, n_bins = backend.xp, count_bins(max_bin)
    layout = _MovingCuts(backend, entries, categories, weight, n_bins)
    if len(layout.crowded):
        starts, sizes = layout.borders[layout.crowded], np.diff(layout.borders)[layout.crowded]
        cells = layout.values[backend.to_device(ranges(starts, sizes))]
        masses = _cell_masses(xp, entries, _row_masses(backend, entries.n_rows, weight))[cells]
        borders = np.append(0, sizes.cumsum())
        places = quantile_places(backend, masses, borders, np.ones(len(sizes), bool), n_bins)
        places += (starts - borders[:-1])[:, None]
        layout.move_cuts(backend.to_device(places.astype(np.int32)))
    return layout.binned()


def _row_hessian(xp: Any, h: Array) -> Array:
    return xp.sum_outputs(xp.where((h > 0) & (h < np.inf), h, 0.0))


class Sketch(_MovingCuts):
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
        xp, crowded = backend.xp, backend.to_device(self.crowded)
        missing, rest = entries.offsets[crowded], entries.rest[crowded]
        cells = xp.stack([missing, missing + 1, rest, entries.offsets[crowded + 1]], axis=1)
        marks = xp.searchsorted(entries.cells, cells).astype(np.int32)
        limits = np.column_stack([self.borders[self.crowded], self.borders[self.crowded + 1] - 2])
        rest = xp.where(rest == missing, -1, rest).astype(np.int32)
        self._features = Crowded(entries, proposal, self.values, marks, rest, self._upload(limits))
        self._sketch = Repeated[None](backend, True)
        self._last: Array | None = None  # The last tree's hessians, while they are compared.
        self._compares = True

    def follow(self, trees: Trees) -> bool:
        """Take the cuts for a new tree's hessians. Return False if the last tree's still hold."""
        if self._last is not None and not len(self.crowded):
            return False
        if self._compares and self._is_unchanged(trees):
            return False
        if len(self.crowded):
            self._sketch(self._follow, trees)
        return True

    def _is_unchanged(self, trees: Trees) -> bool:
        """Comparing waits for the device, so there it ends with the first hessians that change."""
        previous, self._last = self._last, self._hessians(trees)
        if previous is None:
            return False
        is_same = bool(self.backend.to_host((self._last == previous).all()))
        if not is_same and self.backend.queues_work:
            self._compares, self._last = False, None
        return is_same

    def _hessians(self, trees: Trees) -> Array:
        channels = trees.gradients[0, : trees.rules.leaf_size, :, 1]
        return self.backend.map_rows(_row_hessian, channels)[0]

    def _follow(self, trees: Trees) -> None:
        self.move_cuts(self.backend.find_places(self._features, self._hessians(trees)))
