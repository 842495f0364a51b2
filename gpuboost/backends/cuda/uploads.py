"""Copies from host memory to a GPU."""

import math
import threading
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Any

import numpy as np

from gpuboost.backends.state import Array

# A prototype on an H100 uploaded 39 GB/s this way, and 2 to 8 GB/s with cupy.asarray.
_THREADS = 8
_STAGING_BYTES = 4 << 20


def _pieces(array: np.ndarray, offset: int) -> Iterator[tuple[np.ndarray, int]]:
    """Yield parts that fit a staging buffer, each with its byte offset in C order."""
    row_bytes = array.nbytes // len(array)
    step = _STAGING_BYTES // row_bytes
    for row in range(0, len(array), max(step, 1)):
        if step:
            yield array[row : row + step], offset + row * row_bytes
        else:
            yield from _pieces(array[row], offset + row * row_bytes)


class Uploader:
    """One GPU's staging buffers and copy streams. Used with the device current."""

    def __init__(self, cupy: Any, index: int) -> None:
        self._cupy, self._index = cupy, index
        self._staging: list[tuple[Any, np.ndarray]] = []
        self._lock = threading.Lock()
        self._threads = ThreadPoolExecutor(_THREADS, "gpuboost-upload")
        self._copies: list[Future[None]] = []
        self._page_stream: Any = None

    def upload(self, array: np.ndarray) -> Array:
        """Return a C-contiguous copy of an array with any strides, which may change at once."""
        cupy = self._cupy
        if array.nbytes < _STAGING_BYTES:
            # CuPy would read a pinned array in place, and later.
            return cupy.asarray(np.array(array, order="C"))
        if (
            array.ndim == 2
            and abs(array.strides[0]) < abs(array.strides[1])
            and min(array.shape) > 1
        ):
            return cupy.ascontiguousarray(self.upload(array.T).T)  # The GPU transposes faster.
        target = cupy.empty(array.shape, array.dtype)
        self.copy_in(target, array, self.mark())  # Queued work may still use the target's memory.
        return target

    def mark(self) -> Any:
        """Return an event that passes once the work queued so far is done."""
        return self._cupy.cuda.get_current_stream().record()

    def copy_in(
        self, target: Array, source: np.ndarray, is_free: Any, is_pinned: bool = False
    ) -> None:
        """Copy from the host once the event `is_free` has passed, beside the work queued since.

        Later work sees the copy. A pinned source is contiguous, and the host does not wait for it.
        """
        if not source.size:
            return
        if not is_pinned:
            self._copy_through_staging(target, source, is_free)
            return
        if self._page_stream is None:
            self._page_stream = self._cupy.cuda.Stream(non_blocking=True)
        stream = self._page_stream
        stream.wait_event(is_free)
        target.data.copy_from_host_async(source.ctypes.data, source.nbytes, stream)
        self._cupy.cuda.get_current_stream().wait_event(stream.record())

    def _copy_through_staging(self, target: Array, array: np.ndarray, is_free: Any) -> None:
        pieces = iter(list(_pieces(array, 0)))

        def copy_pieces(stream: Any, buffer: np.ndarray) -> None:
            self._cupy.cuda.runtime.setDevice(self._index)  # For good: the thread is this GPU's.
            stream.wait_event(is_free)
            for piece, offset in pieces:
                np.copyto(buffer[: piece.nbytes].view(piece.dtype).reshape(piece.shape), piece)
                (target.data + offset).copy_from_host_async(
                    buffer.ctypes.data, piece.nbytes, stream
                )
                stream.synchronize()

        with self._lock:
            wait(self._copies)  # A second Ctrl-C can cut short the wait below.
            self._copies = []
            while len(self._staging) < _THREADS:
                stream = self._cupy.cuda.Stream(non_blocking=True)
                self._staging.append((stream, self.pinned((_STAGING_BYTES,), np.uint8)))
            try:
                for staging in self._staging:
                    self._copies.append(self._threads.submit(copy_pieces, *staging))
                for copy in self._copies:
                    copy.result()
            finally:
                list(pieces)  # After an error or Ctrl-C the threads find nothing left to take.
                wait(self._copies)

    def pinned(self, shape: tuple[int, ...], dtype: Any) -> np.ndarray:
        """Return page-locked host memory of exactly this size, which is freed with the array."""
        cuda, count = self._cupy.cuda, math.prod(shape)
        memory = cuda.PinnedMemory(max(count * np.dtype(dtype).itemsize, 1))
        return np.frombuffer(cuda.PinnedMemoryPointer(memory, 0), dtype, count).reshape(shape)
