"""A table as pages of codes."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gpuboost.backends.protocol import Backend
from gpuboost.backends.state import Array, Cuts, Page
from gpuboost.data.binning.paging import Cache, Paging, StoredPages
from gpuboost.data.table import DenseTable, Table
from gpuboost.util.threads import chunk_slices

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

    @property
    def device_bytes(self) -> int:
        pages = self.pages.held if isinstance(self.pages, StoredPages) else self.pages
        return sum(array.nbytes for page in pages for array in page.arrays)

    def holding(self, share: float) -> "Binned":
        """Return stored codes with a share of them on the device, while the result lives."""
        assert isinstance(self.pages, StoredPages)
        pages = self.pages.holding(share)
        if len(pages.held) == len(pages.stored):
            return replace(self, pages=list(pages.held), resident=True)
        return replace(self, pages=pages)

    def _decoded(self) -> Iterator[tuple[int, Array]]:
        step = self.backend.batch_bytes // (8 * self.cuts.n_features)
        for page in self.pages:
            for rows in chunk_slices(page.n_rows, step):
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


def is_lean(n_rows: int, page_rows: int = PAGE_ROWS) -> bool:
    """Whether a table is so long that its codes go without the copies that only add speed."""
    return n_rows > 2 * page_rows


def _fill_pages(
    backend: Backend, table: Table, bins: Any, page_rows: int, lean: bool
) -> Iterator[Page]:
    """Yield each page once it is full, so that a table's floats are never all on the device."""
    at = 0
    for batch in table.batches(backend):
        while len(batch):
            if not at % page_rows:
                page = backend.new_page(bins, at, min(page_rows, table.shape[0] - at), lean)
            remaining = page.first_row + page.n_rows - at
            backend.bin_rows(bins, batch[:remaining], page, at - page.first_row)
            at += min(remaining, len(batch))
            if len(batch) >= remaining:
                yield page
                del page
            batch = batch[remaining:]


def bin_table(backend: Backend, table: Table, cuts: Cuts, page_rows: int = 0) -> Binned:
    """Bin a table into the device's memory."""
    n_rows, bins, page_rows = table.shape[0], backend.make_bins(cuts), page_rows or PAGE_ROWS
    pages = list(_fill_pages(backend, table, bins, page_rows, is_lean(n_rows, page_rows)))
    return Binned(backend, cuts, bins, pages, n_rows, table.home)


def store_table(backend: Backend, table: Table, cuts: Cuts, paging: Paging, cache: Cache) -> Binned:
    """Bin a table into pages that wait off the device."""
    n_rows, bins = table.shape[0], backend.make_bins(cuts)
    row_bytes = backend.code_bytes(cuts.n_codes)
    page_rows = min(max(paging.page_bytes // row_bytes, 1), PAGE_ROWS)
    pages = _fill_pages(backend, table, bins, page_rows, lean=True)
    stored = cache.store(backend, pages, n_rows * row_bytes)
    return Binned(backend, cuts, bins, stored, n_rows, table.home, resident=False)
