"""SciPy and CuPy sparse matrices."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gpuboost.backends import CPU, adopt, home_of, is_on_gpu
from gpuboost.backends.protocol import Backend
from gpuboost.backends.state import Array
from gpuboost.data.schema import check_width
from gpuboost.data.table import blank, float_type
from gpuboost.util.threads import chunk_slices

# Bins take a byte for every cell. They are given up only where entries are rare, and there are
# too many columns for a histogram of each, or too many cells.
_CELLS_AN_ENTRY = 32
_MOST_BINNED_COLUMNS = 4096
_MOST_BINNED_CELLS = 1 << 31
_WORK_BYTES_AN_ENTRY = 32


@dataclass(frozen=True, eq=False)
class SparseTable:
    """Canonical CSR in NumPy or CuPy arrays: a row's indices ascend and do not repeat."""

    indptr: Array  # int32 or int64 (n_rows + 1)
    indices: Array  # int32 or int64 (n_entries)
    data: Array  # float32 or float64 (n_entries), with NaN for missing.
    shape: tuple[int, int]
    absent: float = 0.0  # What an entry that is left out reads as: 0 or NaN.
    too_wide_for_bins: bool = False

    @property
    def home(self) -> Backend:
        return home_of(self.data)

    def columns_with_nan(self) -> tuple[int, ...]:
        """Return the columns that store a missing value."""
        with self.home.activate() as home:
            indices = self.indices[home.xp.isnan(self.data)]
            return tuple(home.to_host(home.xp.unique(indices)).tolist()) if len(indices) else ()

    def count_stored(self) -> int:
        """Count the entries that are not missing."""
        with self.home.activate():
            return int(self.home.to_host((self.data == self.data).sum()))

    def with_width(self, width: int) -> "SparseTable":
        if width < self.shape[1]:
            return self.with_columns(np.arange(width))
        return replace(self, shape=(self.shape[0], width))

    def with_missing(self, missing: float) -> "SparseTable":
        """Return the table with this number read as missing, whether it is stored or not."""
        if missing != missing:
            return self
        with self.home.activate():
            data = blank(self.home, self.data, missing)
        return replace(self, data=data, absent=np.nan if missing == 0 else self.absent)

    def with_columns(self, columns: np.ndarray) -> "SparseTable":
        """Return the given distinct columns, in their order."""
        home = self.home
        (distinct, firsts) = np.unique(columns, return_index=True)
        with home.activate():
            slots = self._slot_finder(home, distinct)(self.indices)
            kept = home.xp.flatnonzero(slots >= 0)
            indices = home.to_device(firsts.astype(self.indices.dtype))[slots[kept]]
            rows = home.row_ids(self.indptr, len(self.data))[kept]
            order = home.xp.argsort(rows * len(columns) + indices)
            return replace(
                self,
                indptr=home.xp.searchsorted(rows, home.xp.arange(self.shape[0] + 1)),
                indices=indices[order],
                data=self.data[kept[order]],
                shape=(self.shape[0], len(columns)),
            )

    def batches(self, backend: Backend, columns: np.ndarray | None = None) -> Iterator[Array]:
        xp, (n_rows, width) = backend.xp, self.shape
        if columns is not None:
            distinct, order = np.unique(columns, return_inverse=True)
            width = len(distinct)
            find_slots = self._slot_finder(backend, distinct)
        work_bytes = _WORK_BYTES_AN_ENTRY * len(self.data) // max(n_rows, 1)
        blocks = chunk_slices(
            n_rows, backend.batch_bytes // max(width * self.data.itemsize, work_bytes, 1)
        )
        edges = self.home.to_device(np.array([*(rows.start for rows in blocks), n_rows]))
        borders = self.home.to_host(self.indptr[edges]).tolist()
        for rows, start, stop in zip(blocks, borders, borders[1:], strict=False):
            height = rows.stop - rows.start
            ends = backend.to_device(self.indptr[rows.start : rows.stop + 1]) - start
            slots = backend.to_device(self.indices[start:stop])
            cells = backend.row_ids(ends, stop - start) * width
            if columns is None:
                cells += slots
            else:  # Entries of other columns all land in one spare cell.
                slots = find_slots(slots)
                cells = xp.where(slots < 0, height * width, cells + slots)
            flat = xp.full(height * width + 1, self.absent, self.data.dtype)
            flat[cells] = backend.to_device(self.data[start:stop])
            batch = flat[:-1].reshape(height, width)
            if columns is not None and not np.array_equal(distinct, columns):
                batch = batch.take(backend.to_device(order), axis=1)
            yield batch

    def _slot_finder(self, backend: Backend, distinct: np.ndarray) -> Any:
        """Return a function from column indices to their places in sorted `distinct`, or -1."""
        if self.shape[1] <= len(self.data):
            slots = np.full(self.shape[1], -1, np.int32)
            slots[distinct] = np.arange(len(distinct))
            return backend.to_device(slots).take
        wanted = backend.to_device(np.append(distinct, [self.shape[1]]).astype(self.indices.dtype))

        def search(indices: Array) -> Array:
            places = backend.xp.searchsorted(wanted, indices)
            return backend.xp.where(wanted[places] == indices, places, -1)

        return search

    def take(self, rows: np.ndarray) -> "SparseTable":
        home = self.home
        picked = home.to_device(np.asarray(rows, np.int64))
        starts = self.indptr[picked]
        indptr = home.xp.zeros(len(rows) + 1, np.int64)
        indptr[1:] = home.xp.cumsum(self.indptr[picked + 1] - starts)
        count = int(home.to_host(indptr[-1]))
        shifts = (starts - indptr[:-1])[home.row_ids(indptr, count)]
        entries = home.xp.arange(count) + shifts
        return replace(
            self,
            indptr=indptr,
            indices=self.indices[entries],
            data=self.data[entries],
            shape=(len(rows), self.shape[1]),
        )

    def snapshot(self) -> "SparseTable":
        with self.home.activate():
            return replace(
                self, indptr=self.indptr.copy(), indices=self.indices.copy(), data=self.data.copy()
            )


def is_sparse(data: Any) -> bool:
    return hasattr(type(data), "tocsr")


def read_sparse(matrix: Any, missing: float) -> SparseTable:
    """Read a matrix of any format. It is never changed, and canonical CSR is not copied."""
    if len(matrix.shape) != 2:
        raise ValueError(f"data must be 2-D, but has shape {matrix.shape}.")
    n_rows, n_columns = map(int, matrix.shape)
    check_width(n_columns, least=0)
    if matrix.dtype.kind not in "biuf":
        raise TypeError(f"data must hold real numbers, not {matrix.dtype}.")
    stored = getattr(matrix, "data", None)
    is_scipy = not is_on_gpu(stored)
    with (CPU if is_scipy else home_of(adopt(stored))).activate():
        csr = _checked_csr(matrix) if is_scipy else matrix.tocsr()
        if not csr.has_canonical_format:
            csr = csr.copy()
            csr.sum_duplicates()
        data = csr.data.astype(float_type(csr.data.dtype), copy=False)
    cells = n_rows * n_columns
    too_wide = cells > _CELLS_AN_ENTRY * len(data) and (
        n_columns > _MOST_BINNED_COLUMNS or cells > _MOST_BINNED_CELLS
    )
    table = SparseTable(csr.indptr, csr.indices, data, (n_rows, n_columns), 0.0, too_wide)
    return table.with_missing(missing)


def join_sparse_columns(arrays: list[Any], absent: float) -> SparseTable:
    """Read pandas SparseArrays that all have `absent` as their fill value."""
    from scipy.sparse import csc_array

    rows = [array.sp_index.to_int_index().indices for array in arrays]
    data = np.concatenate([array.sp_values for array in arrays])
    parts = data, np.concatenate(rows), np.cumsum([0, *map(len, rows)])
    matrix = csc_array(parts, (len(arrays[0]), len(arrays)))
    return replace(read_sparse(matrix, np.nan), absent=absent)


def _checked_csr(matrix: Any) -> Any:
    """Return a new SciPy matrix over the same arrays, so that no cached flag is trusted or set."""
    from scipy.sparse import csr_array

    def checked(compressed: Any, shape: tuple[int, int]) -> Any:
        try:
            fresh = csr_array((compressed.data, compressed.indices, compressed.indptr), shape)
            fresh.check_format(full_check=True)
        except ValueError as error:
            raise ValueError(f"data is not a valid sparse matrix: {error}.") from None
        return fresh

    if matrix.format == "csc":  # SciPy's conversion does not check the indices that it follows.
        checked(matrix, matrix.shape[::-1])
    return checked(matrix.tocsr(), matrix.shape)
