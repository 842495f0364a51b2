"""Feature values, read in batches on any device."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Protocol

import numpy as np

from gpuboost.backends import CPU, home_of, is_on_gpu
from gpuboost.backends.protocol import Backend
from gpuboost.backends.state import Array
from gpuboost.util.threads import chunk_slices, for_each

_BLOCK_ROWS = 1 << 13  # Of a frame, turned from columns into rows while they are in the cache.


class Table(Protocol):
    """Rows of numbers. Categories are their codes."""

    @property
    def shape(self) -> tuple[int, int]: ...

    @property
    def home(self) -> Backend:
        """Where the user's data came from, and so where predictions go."""
        ...

    def batches(self, backend: Backend, columns: np.ndarray | None = None) -> Iterator[Array]:
        """Yield all rows in order, of all or some columns, on the backend's device.

        A batch is C-contiguous float32 or float64 with NaN for missing, and must not be changed.
        """
        ...

    def take(self, rows: np.ndarray) -> "Table":
        """Return the given rows, in memory."""
        ...

    def snapshot(self) -> "Table":
        """Return a table that later changes to the user's data do not reach."""
        ...


@cache
def float_type(*dtypes: np.dtype) -> np.dtype:
    """Return float32 if it holds every value of these types, and otherwise float64."""
    is_single = all(np.promote_types(dtype, np.float32).itemsize == 4 for dtype in dtypes)
    return np.dtype(np.float32 if is_single else np.float64)


def blank(backend: Backend, values: Array, missing: float) -> Array:
    """Return floats with NaN for the marker, which is compared at their precision."""
    if missing != missing:
        return values
    with np.errstate(over="ignore"):
        marker = values.dtype.type(missing)
    if np.isinf(marker) != np.isinf(missing) or (marker == 0) != (missing == 0):
        return values  # The type has no such number.
    # Zero goes by its bits, since CuPy would take subnormal float32 values for it too.
    is_marked = values.view(f"u{values.itemsize}") << 1 == 0 if marker == 0 else values == marker
    return backend.xp.where(is_marked, values.dtype.type(np.nan), values)


@dataclass(frozen=True)
class DenseTable:
    """A 2-D NumPy or CuPy array of any real type, byte order and strides."""

    values: Array
    missing: float = np.nan

    @property
    def shape(self) -> tuple[int, int]:
        return self.values.shape

    @property
    def home(self) -> Backend:
        return home_of(self.values)

    def with_missing(self, missing: float) -> "DenseTable":
        return DenseTable(self.values, missing)

    def batches(self, backend: Backend, columns: np.ndarray | None = None) -> Iterator[Array]:
        values = self.values
        dtype = float_type(self.values.dtype)
        width = values.shape[1] if columns is None else len(columns)
        step = backend.batch_bytes // (width * dtype.itemsize or 1) or 1
        for start in range(0, len(values), step):
            batch = values[start : start + step]
            if columns is not None:  # `take` would first copy all of a strided batch.
                is_plain = batch.flags.c_contiguous
                picks = self.home.to_device(columns)
                batch = batch.take(picks, axis=1) if is_plain else batch[:, picks]
            if not batch.dtype.isnative or batch.dtype.itemsize > 8:
                batch = batch.astype(dtype)
            yield blank(backend, backend.to_device(batch).astype(dtype, copy=False), self.missing)

    def take(self, rows: np.ndarray) -> "DenseTable":
        return replace(self, values=self.values[self.home.to_device(rows)])

    def head(self, n_rows: int) -> "DenseTable":
        return DenseTable(self.values[:n_rows], self.missing)

    def snapshot(self) -> "DenseTable":
        if self.home.queues_work:
            with self.home.activate():
                return replace(self, values=self.values.copy())
        copy = np.empty(self.shape, self.values.dtype)
        blocks = chunk_slices(self.shape[0], (1 << 20) // max(self.shape[1], 1))
        for_each(lambda rows: np.copyto(copy[rows], self.values[rows]), blocks)
        return replace(self, values=copy)


@dataclass(frozen=True, eq=False)
class FrameTable:
    """Columns that are 1-D NumPy or CuPy arrays, each of its own real type."""

    columns: list[Array]
    markers: list[float]  # The number that means missing in each: -1 among codes.

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.columns[0]), len(self.columns)

    @cached_property
    def home(self) -> Backend:
        return next((home_of(values) for values in self.columns if is_on_gpu(values)), CPU)

    def batches(self, backend: Backend, columns: np.ndarray | None = None) -> Iterator[Array]:
        features = range(self.shape[1]) if columns is None else columns.tolist()
        dtype = float_type(*{self.columns[feature].dtype for feature in features})
        row_bytes = max(len(features), 1) * dtype.itemsize
        for rows in chunk_slices(self.shape[0], backend.batch_bytes // row_bytes):
            yield self._assemble(backend, features, rows, dtype)

    def _assemble(
        self, backend: Backend, features: Sequence[int], rows: slice, dtype: np.dtype
    ) -> Array:
        batch = backend.xp.empty((rows.stop - rows.start, len(features)), dtype)
        is_queued = backend.queues_work or self.home.queues_work

        def fill(block: slice) -> None:
            source = slice(rows.start + block.start, rows.start + block.stop)
            staged = backend.xp.empty((len(features), block.stop - block.start), dtype)
            for slot, feature in enumerate(features):
                values, marker = self.columns[feature][source], self.markers[feature]
                if is_queued:
                    values = backend.to_device(values)
                if marker == marker:
                    values = blank(backend, values.astype(float_type(values.dtype)), marker)
                staged[slot] = values
            batch[block] = staged.T

        if is_queued:
            fill(slice(0, len(batch)))
        else:
            for_each(fill, chunk_slices(len(batch), _BLOCK_ROWS))
        return batch

    def take(self, rows: np.ndarray) -> "FrameTable":
        on_device = self.home.to_device(rows)
        taken = [values[on_device if is_on_gpu(values) else rows] for values in self.columns]
        return replace(self, columns=taken)

    def head(self, n_rows: int) -> "FrameTable":
        return FrameTable([values[:n_rows] for values in self.columns], self.markers)

    def snapshot(self) -> "FrameTable":
        copies = list(self.columns)

        def copy(feature: int) -> None:
            copies[feature] = copies[feature].copy()

        if self.home.queues_work or self.shape[0] < _BLOCK_ROWS:
            with self.home.activate():
                return replace(self, columns=[values.copy() for values in copies])
        for_each(copy, range(len(copies)))
        return replace(self, columns=copies)


def count_present(table: Table) -> int:
    with table.home.activate() as home:
        return sum(int(home.to_host((batch == batch).sum())) for batch in table.batches(home))


def read_whole(table: Table, backend: Backend, columns: np.ndarray | None = None) -> Array:
    """Return all batches as one array."""
    batches = list(table.batches(backend, columns))
    if not batches:
        return backend.xp.empty(
            (0, table.shape[1] if columns is None else len(columns)), np.float32
        )
    return batches[0] if len(batches) == 1 else backend.xp.concatenate(batches)
