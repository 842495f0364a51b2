"""What lets a round be queued with almost no Python: repeated work, and results fetched later."""

from collections.abc import Callable
from typing import Generic, TypeVar

import numpy as np

from gpuboost.backends.protocol import Backend
from gpuboost.backends.state import Array

Result = TypeVar("Result")


class Repeated(Generic[Result]):
    """Work that is the same on every call. Where that pays, only the first call runs its Python.

    `is_replayable` vouches that the work meets the terms of `Backend.record`.
    """

    def __init__(self, backend: Backend, is_replayable: bool) -> None:
        self._backend, self._records = backend, is_replayable and backend.queues_work
        self._replay: Callable[[], object] | None = None
        self._results: list[Result] = []

    def __call__(self, work: Callable[..., Result], *args: object) -> Result:
        if not self._records:
            return work(*args)
        if self._replay is None:
            self._replay = self._backend.record(lambda: self._results.append(work(*args)))
        else:
            self._replay()
        return self._results[-1]


class DeviceLog:
    """Copies of arrays, end to end on the device."""

    def __init__(self, backend: Backend, dtype: type) -> None:
        self._backend, self._dtype = backend, dtype
        self._items: Array = ()
        self.size = 0

    def append(self, array: Array) -> None:
        size = self.size + array.size
        if size > len(self._items):
            larger = self._backend.xp.empty(4 * size, self._dtype)
            if self.size:
                self._backend.copy_into(larger, 0, self._items[: self.size])
            self._items = larger
        self._backend.copy_into(self._items, self.size, array)
        self.size = size

    def take(self) -> np.ndarray:
        """Empty the log, and return what it held, flat. That lasts until the next `append`."""
        size, self.size = self.size, 0
        return self._backend.to_host(self._items[:size]) if size else np.empty(0, self._dtype)
