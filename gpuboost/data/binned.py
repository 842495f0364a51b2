"""A table as pages of codes."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpuboost.backends.numpy.threads import spans
from gpuboost.backends.protocol import Backend
from gpuboost.backends.state import Array, Cuts, Page
from gpuboost.data.table import DenseTable, Table

PAGE_ROWS = 1 << 27  # Bounds the lists of rows that histograms are built from.


@dataclass(frozen=True, eq=False)
class Binned:
    """Also a Table: each value reads as the least one with the same code."""

    backend: Backend
    cuts: Cuts
    bins: Any  # The backend's form of the cuts.
    pages: Iterable[Page]  # Can be walked again and again; a page lasts until the next is taken.
    n_rows: int
    home: Backend
    resident: bool = True  # Pages stay at fixed addresses on the device.

    @property
    def shape(self) -> tuple[int, int]:
        return self.n_rows, self.cuts.n_features

    def _decoded(self) -> Iterator[tuple[int, Array]]:
        step = self.backend.batch_bytes // (8 * self.cuts.n_features)
        for page in self.pages:
            for rows in spans(page.n_rows, step):
                values = self.backend.decode_rows(self.bins, page, rows.start, rows.stop)
                yield page.first_row + rows.start, values

    def batches(self, backend: Backend, columns: np.ndarray | None = None) -> Iterator[Array]:
        for _, values in self._decoded():
            yield from DenseTable(values).batches(backend, columns)

    def take(self, rows: np.ndarray) -> DenseTable:
        dtype = np.float32 if self.cuts.fits_float32 else np.float64
        taken = self.home.xp.empty((len(rows), self.cuts.n_features), dtype)
        for first, values in self._decoded():
            here = np.flatnonzero((rows >= first) & (rows < first + len(values)))
            picked = values[self.backend.to_device(rows[here] - first)]
            taken[self.home.to_device(here)] = self.home.to_device(picked)
        return DenseTable(taken)

    def snapshot(self) -> "Binned":
        return self


def bin_table(backend: Backend, table: Table, cuts: Cuts, page_rows: int = 0) -> Binned:
    """Bin a table batch by batch, so that its floats are never all on the device."""
    n_rows, bins = table.shape[0], backend.make_bins(cuts)
    layout = spans(n_rows, page_rows or PAGE_ROWS)
    lean = len(layout) > 2
    pages = [backend.new_page(bins, rows.start, rows.stop - rows.start, lean) for rows in layout]
    at = 0
    for batch in table.batches(backend):
        while len(batch):
            page = pages[at // pages[0].n_rows]
            room = page.first_row + page.n_rows - at
            backend.bin_rows(bins, batch[:room], page, at - page.first_row)
            at += min(room, len(batch))
            batch = batch[room:]
    return Binned(backend, cuts, bins, pages, n_rows, table.home)
