"""The CUDA runtime: the only module that imports CuPy.

Work goes on the caller's current stream, so it is ordered with the caller's own CuPy code.
"""

import math
import os
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from importlib import import_module
from typing import Any

import cupy
import numpy as np

from gpuboost.backends import DeviceError
from gpuboost.backends.cuda.source import COMPILE_OPTIONS
from gpuboost.backends.state import Array

xp = cupy

_DEFAULT_SHARED_BYTES = 48 << 10
# A prototype on an H100 uploaded 39 GB/s this way, and 2 to 8 GB/s with cupy.asarray.
_UPLOAD_THREADS = 8
_STAGING_BYTES = 4 << 20
# Waiting for the whole device, or freeing memory, breaks a capture in any thread.
_capture_lock = threading.RLock()
_started_in: list[int] = []  # The process in which CUDA was first used.


def _refuse_forked_child() -> None:
    if _started_in and _started_in[0] != os.getpid():
        raise DeviceError(
            "CUDA was started before this process was forked. Start workers with "
            "multiprocessing.get_context('spawn'), or use device='cpu'."
        )


def count_devices() -> int:
    _refuse_forked_child()
    try:
        count = cupy.cuda.runtime.getDeviceCount()
    except cupy.cuda.runtime.CUDARuntimeError as error:
        if "InsufficientDriver" in str(error) and not cupy.cuda.runtime.driverGetVersion():
            raise DeviceError(
                "CUDA does not start: there is no NVIDIA driver. Check nvidia-smi."
            ) from None
        raise DeviceError(
            f"CUDA does not start ({error}). Check nvidia-smi and CUDA_VISIBLE_DEVICES; "
            "the cuda13 extra needs driver 580 or newer, and cuda12 needs 525."
        ) from None
    _started_in[:] = [os.getpid()]
    return count


def properties(index: int) -> dict[str, Any]:
    """Return cudaDeviceProp as a dict. This creates no context on the device."""
    return cupy.cuda.runtime.getDeviceProperties(index)


def adopt(data: Any) -> Array:
    _refuse_forked_child()
    _started_in[:] = [os.getpid()]
    if isinstance(data, cupy.ndarray):
        array = data
    else:
        data = data.detach() if hasattr(data, "detach") else data  # PyTorch exports no graph.
        array = cupy.from_dlpack(data) if hasattr(data, "__dlpack__") else cupy.asarray(data)
    # The exchange protocols name only the producer's current stream, not the one that wrote.
    with _capture_lock:
        array.device.synchronize()
    return array


def _pieces(array: np.ndarray, offset: int) -> Iterator[tuple[np.ndarray, int]]:
    """Yield parts that fit a staging buffer, each with its byte offset in C order."""
    row_bytes = array.nbytes // len(array)
    step = _STAGING_BYTES // row_bytes
    for row in range(0, len(array), max(step, 1)):
        if step:
            yield array[row : row + step], offset + row * row_bytes
        else:
            yield from _pieces(array[row], offset + row * row_bytes)


class Device:
    """One GPU. Everything but `activate` is called inside `activate`."""

    def __init__(self, index: int) -> None:
        found = properties(index)
        if (found["major"], found["minor"]) < (7, 5):
            raise DeviceError(
                f"GPU {index} has compute capability {found['major']}.{found['minor']}, "
                "and the kernels need 7.5 or newer."
            )
        self.index = index
        self.n_multiprocessors: int = found["multiProcessorCount"]
        self._staging: list[tuple[Any, np.ndarray]] = []
        self._upload_lock = threading.Lock()
        self._upload_threads = ThreadPoolExecutor(_UPLOAD_THREADS, "gpuboost-upload")
        self._copy_stream: Any = None
        self._is_capturing = False

    @contextmanager
    def activate(self) -> Iterator[None]:
        _refuse_forked_child()
        with cupy.cuda.Device(self.index):
            try:
                yield
            except cupy.cuda.memory.OutOfMemoryError as error:
                raise MemoryError(
                    f"GPU {self.index} has {self.free_bytes():,} bytes free. {error} "
                    "Set memory_limit so that bins are paged, lower max_depth or max_bin, "
                    "or use device='cpu'."
                ) from None

    def free_bytes(self) -> int:
        """What arrays could still take: the device's free memory and the pool's."""
        return cupy.cuda.runtime.memGetInfo()[0] + cupy.get_default_memory_pool().free_bytes()

    def release(self) -> None:
        with _capture_lock:
            if not self._is_capturing:  # The garbage collector may call from inside a capture.
                cupy.get_default_memory_pool().free_all_blocks()

    def synchronize(self) -> None:
        cupy.cuda.get_current_stream().synchronize()

    def load(self, source: str, name: str) -> Callable[..., None]:
        """Compile a kernel, or take it from the cache. Return launch(grid, block, args, shared)."""
        kernel = _module(source, self.index).get_function(name)
        allowed = _DEFAULT_SHARED_BYTES // 2  # Static shared memory counts against the default too.

        def launch(grid: tuple[int, ...], block: int, args: tuple[Any, ...], shared: int) -> None:
            nonlocal allowed
            if shared > allowed:
                kernel.max_dynamic_shared_size_bytes = allowed = shared
            kernel(grid, (block,), args, shared_mem=shared)

        return launch

    def clear(self, array: Array) -> None:
        if array.size:
            array.data.memset_async(0, array.nbytes, cupy.cuda.get_current_stream())

    def capture(self, work: Callable[[], object]) -> Callable[[], object]:
        """Record the launches of `work` as a graph, without running them."""
        stream = cupy.cuda.Stream(non_blocking=True)  # The default stream cannot be captured.
        with _capture_lock, stream:
            self._is_capturing = True
            try:
                stream.begin_capture()
                work()
            finally:
                self._is_capturing = False
                graph = stream.end_capture()
        return graph.launch

    def upload(self, array: np.ndarray) -> Array:
        """Return a C-contiguous copy of a host array with any strides."""
        if array.nbytes < _STAGING_BYTES:
            return cupy.asarray(array, order="C")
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
        return cupy.cuda.get_current_stream().record()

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
        if self._copy_stream is None:
            self._copy_stream = cupy.cuda.Stream(non_blocking=True)
        stream = self._copy_stream
        stream.wait_event(is_free)
        target.data.copy_from_host_async(source.ctypes.data, source.nbytes, stream)
        cupy.cuda.get_current_stream().wait_event(stream.record())

    def _copy_through_staging(self, target: Array, array: np.ndarray, is_free: Any) -> None:
        pieces = iter(list(_pieces(array, 0)))

        def copy_pieces(staging: tuple[Any, np.ndarray]) -> None:
            stream, buffer = staging
            with cupy.cuda.Device(self.index):
                stream.wait_event(is_free)
                for piece, offset in pieces:
                    np.copyto(buffer[: piece.nbytes].view(piece.dtype).reshape(piece.shape), piece)
                    (target.data + offset).copy_from_host_async(
                        buffer.ctypes.data, piece.nbytes, stream
                    )
                    stream.synchronize()

        with self._upload_lock:
            while len(self._staging) < _UPLOAD_THREADS:
                stream = cupy.cuda.Stream(non_blocking=True)
                self._staging.append((stream, self.pinned((_STAGING_BYTES,), np.uint8)))
            list(self._upload_threads.map(copy_pieces, self._staging))

    def pinned(self, shape: tuple[int, ...], dtype: Any) -> np.ndarray:
        """Return page-locked host memory of exactly this size, which is freed with the array."""
        count = math.prod(shape)
        memory = cupy.cuda.PinnedMemory(max(count * np.dtype(dtype).itemsize, 1))
        return np.frombuffer(cupy.cuda.PinnedMemoryPointer(memory, 0), dtype, count).reshape(shape)


def new_nccl_id() -> Any:
    """Return the picklable name of a new group of GPUs."""
    return _nccl().get_unique_id()


def _nccl() -> Any:
    return import_module(f"{cupy.__name__}.cuda.nccl")


def has_nccl() -> bool:
    try:
        return bool(_nccl().available)
    except ImportError:
        return False


class Nccl:
    """Reduces int64 arrays in place across GPUs, on the current stream. All join with one ID."""

    def __init__(self, unique_id: Any, rank: int, size: int) -> None:
        self._size, self._communicator = size, _nccl().NcclCommunicator(size, unique_id, rank)

    def reduce(self, array: Array, operation: str, check: Callable[[], None]) -> None:
        """Take the "sum" or "max". While waiting, call `check`, which raises to give up."""
        nccl, stream, pointer = _nccl(), cupy.cuda.get_current_stream(), array.data.ptr
        code = {"sum": nccl.NCCL_SUM, "max": nccl.NCCL_MAX}[operation]
        self._communicator.allReduce(
            pointer, pointer, array.size, nccl.NCCL_INT64, code, stream.ptr
        )
        # The kernel waits for a lost peer forever, and so would the next copy to the host.
        try:
            while self._size > 1 and not stream.done:
                check()
                self._communicator.check_async_error()
                time.sleep(0)
        except BaseException:
            self.close()  # Ends the kernel, before the failing fit waits for the device.
            raise

    def close(self) -> None:
        communicator, self._communicator = self._communicator, None
        if communicator is not None:
            communicator.abort()  # Unlike `destroy`, this waits for no other GPU.


@cache
def _module(source: str, device: int) -> Any:
    return cupy.RawModule(code=source, options=COMPILE_OPTIONS)
