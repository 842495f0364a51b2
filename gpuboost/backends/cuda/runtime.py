"""The CUDA runtime: the only module that imports CuPy.

Work goes on the caller's current stream, so it is ordered with the caller's own CuPy code. It is
all done before control goes back to the caller, who may then use any stream and free any argument.
"""

import os
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache, partial
from importlib import import_module
from typing import Any

import cupy

from gpuboost.backends import DeviceError
from gpuboost.backends.cuda.pools import Pools
from gpuboost.backends.cuda.source import COMPILE_OPTIONS
from gpuboost.backends.cuda.uploads import Uploader
from gpuboost.backends.state import Array

xp = cupy
Step = Callable[..., object]  # A launch or a clear with all its arguments but `stream`.

_CUDA_ERRORS = cupy.cuda.runtime.CUDARuntimeError, cupy.cuda.driver.CUDADriverError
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
        if not cupy.cuda.runtime.driverGetVersion():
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


def bus_id(index: int) -> str:
    """Return the device's place on the PCI bus. CuPy cuts its UUID short at a zero byte."""
    return cupy.cuda.runtime.deviceGetPCIBusId(index)


@contextmanager
def selected(index: int) -> Iterator[None]:
    """Make a device current. Going back to one that was never in use would open a context on it."""
    runtime = cupy.cuda.runtime
    before = runtime.getDevice() if cupy.cuda.driver.ctxGetCurrent() else None
    if before != index:
        runtime.setDevice(index)
    try:
        yield
    finally:
        if before not in (None, index):
            runtime.setDevice(before)


def adopt(data: Any) -> Array:
    _refuse_forked_child()
    _started_in[:] = [os.getpid()]
    if isinstance(data, cupy.ndarray):
        array = data
    elif hasattr(data, "__dlpack__"):
        with selected(data.__dlpack_device__()[1]):
            # PyTorch exports no graph.
            array = cupy.from_dlpack(data.detach() if hasattr(data, "detach") else data)
    else:
        array = cupy.asarray(data)
    # The exchange protocols name only the producer's current stream, not the one that wrote.
    with _capture_lock, selected(array.device.id):
        cupy.cuda.runtime.deviceSynchronize()
    return array


class _ThreadState(threading.local):
    is_active = False
    callers_allocator: Any = None


class Device:
    """One GPU. Everything but `activate` is called inside `activate`."""

    def __init__(self, index: int) -> None:
        found = properties(index)
        if (found["major"], found["minor"]) < (7, 5):
            raise DeviceError(
                f"GPU {index} has compute capability {found['major']}.{found['minor']}, "
                "and the kernels need 7.5 or newer."
            )
        self.index, self.bus_id = index, bus_id(index)
        self.model_name: str = found["name"].decode()
        self.n_multiprocessors: int = found["multiProcessorCount"]
        self.cache_bytes: int = found["l2CacheSize"]
        self.shared_bytes: int = found["sharedMemPerBlockOptin"]
        self.pools, self.uploader = Pools(cupy, found["totalGlobalMem"]), Uploader(cupy, index)
        self._thread = _ThreadState()
        self._is_capturing = False

    @contextmanager
    def activate(self) -> Iterator[None]:
        _refuse_forked_child()
        thread = self._thread
        with selected(self.index):
            if thread.is_active:
                yield
                return
            thread.is_active, thread.callers_allocator = True, cupy.cuda.get_allocator()
            try:
                with cupy.cuda.using_allocator(self.pools.allocator()):
                    yield
            except BaseException as error:
                with suppress(*_CUDA_ERRORS):  # The first error is the one to report.
                    self.wait()
                if isinstance(error, cupy.cuda.memory.OutOfMemoryError):
                    raise MemoryError(
                        f"GPU {self.index} has {self.pools.free_bytes(0):,} bytes free. {error} "
                        "Set memory_limit so that bins are paged, lower max_depth or max_bin, "
                        "or use device='cpu'."
                    ) from None
                raise
            finally:
                thread.is_active = False
            self.wait()

    @contextmanager
    def calling_out(self) -> Iterator[None]:
        self.wait()
        thread = self._thread
        was_active, allocator = thread.is_active, thread.callers_allocator
        thread.is_active = False
        try:
            with cupy.cuda.using_allocator(allocator if was_active else cupy.cuda.get_allocator()):
                yield
        finally:
            thread.is_active, thread.callers_allocator = was_active, allocator

    def wait(self) -> None:
        cupy.cuda.get_current_stream(self.index).synchronize()

    def release(self) -> None:
        with _capture_lock:
            if not self._is_capturing:  # The garbage collector may call from inside a capture.
                self.pools.trim()

    def load(self, source: str, name: str) -> Step:
        """Compile a kernel, or take it from the cache."""
        kernel = _module(source, self.index).get_function(name)
        # The limit belongs to the kernel, not to a launch, so it is set once for all threads.
        kernel.max_dynamic_shared_size_bytes = self.shared_bytes - kernel.shared_size_bytes
        return kernel

    def capture(self, steps: Sequence[Step]) -> Callable[[], object]:
        """Return a function that queues all the steps: as one graph, if they can be captured."""
        stream = cupy.cuda.Stream(non_blocking=True)  # The default stream cannot be captured.
        with _capture_lock, suppress(*_CUDA_ERRORS):  # Another library's thread may break it.
            self._is_capturing = True
            try:
                stream.begin_capture()
                _queue(steps, stream)
            finally:
                self._is_capturing = False
                graph = stream.end_capture()
            return graph.launch
        return partial(_queue, steps)


def _queue(steps: Sequence[Step], stream: Any = None) -> None:
    stream = stream or cupy.cuda.get_current_stream()
    for step in steps:
        step(stream=stream)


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
