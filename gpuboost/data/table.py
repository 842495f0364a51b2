"""Feature values, read in batches on any device."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from gpuboost.backends import home_of
from gpuboost.backends.numpy.threads import for_each, spans
from gpuboost.backends.protocol import Backend
from gpuboost.backends.state import Array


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

    def batches(self, backend: Backend, columns: np.ndarray | None = None) -> Iterator[Array]:
        exact = np.promote_types(self.values.dtype, np.float32)
        dtype = np.dtype(np.float32 if exact.itemsize == 4 else np.float64)
        width = self.shape[1] if columns is None else max(len(columns), 1)
        for rows in spans(self.shape[0], backend.batch_bytes // (width * dtype.itemsize)):
            batch = self.values[rows]
            if columns is not None:
                batch = batch.take(self.home.to_device(columns), axis=1)
            if not batch.dtype.isnative or batch.dtype.itemsize > 8:
                batch = batch.astype(dtype)
            batch = backend.to_device(batch).astype(dtype, copy=False)
            if self.missing == self.missing:
                batch = backend.xp.where(batch == self.missing, dtype.type(np.nan), batch)
            yield batch

    def take(self, rows: np.ndarray) -> "DenseTable":
        return replace(self, values=self.values[self.home.to_device(rows)])

    def snapshot(self) -> "DenseTable":
        if self.home.is_gpu:
            return replace(self, values=self.values.copy())
        copy = np.empty(self.shape, self.values.dtype)
        blocks = spans(self.shape[0], (1 << 20) // max(self.shape[1], 1))
        for_each(lambda rows: np.copyto(copy[rows], self.values[rows]), blocks)
        return replace(self, values=copy)


def read_whole(table: Table, backend: Backend, columns: np.ndarray | None = None) -> Array:
    """Return all batches as one array."""
    batches = list(table.batches(backend, columns))
    if not batches:
        return backend.xp.empty(
            (0, table.shape[1] if columns is None else len(columns)), np.float32
        )
    return batches[0] if len(batches) == 1 else backend.xp.concatenate(batches)
