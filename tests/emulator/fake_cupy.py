"""The part of CuPy's interface that gpuboost may use. A test holds its names against CuPy's."""

from contextlib import contextmanager
from types import SimpleNamespace

import numpy as np

from tests.emulator import arrays, memory
from tests.emulator.arrays import ndarray, on_device
from tests.emulator.kernels import RawModule  # noqa: F401
from tests.emulator.state import state

FUNCTIONS = """
    abs add all amax amin any arange argmax argmin argsort ascontiguousarray bitwise_and
    bitwise_or broadcast_to ceil clip concatenate copyto count_nonzero cumsum diff divide dot
    empty_like equal exp expm1 flip floor fmax fmin frexp full full_like isfinite isinf isnan
    ldexp left_shift lexsort log log1p log2 logical_and logical_not logical_or matmul max
    maximum min minimum moveaxis multiply negative nextafter ones ones_like packbits power
    put_along_axis right_shift rint searchsorted sign sort sqrt stack subtract sum take
    take_along_axis tanh tile unpackbits where zeros_like
""".split()
WAITING_FUNCTIONS = """
    argwhere array_equal bincount flatnonzero isin nonzero repeat unique
""".split()
for _name in FUNCTIONS + WAITING_FUNCTIONS:
    globals()[_name] = on_device(getattr(np, _name), _name in WAITING_FUNCTIONS)
for _name in ("add", "maximum", "minimum"):
    globals()[_name].at = on_device(getattr(np, _name).at)


def empty(shape, dtype=float):
    return ndarray(memory.allocate(shape, dtype))


def zeros(shape, dtype=float):
    return ndarray(memory.allocate(shape, dtype, poison=False))


def asarray(a, dtype=None, order=None):
    if isinstance(a, ndarray):
        return on_device(np.asarray)(a, dtype, order)
    if hasattr(a, "__cuda_array_interface__"):
        interface = SimpleNamespace(__array_interface__=a.__cuda_array_interface__, owner=a)
        return ndarray(np.asarray(interface))
    host = np.asarray(a, dtype)
    if host.dtype.kind not in "biufc" or not host.dtype.isnative:
        raise ValueError(f"Unsupported dtype {host.dtype}")
    array = empty(host.shape, host.dtype)
    array.set(host)
    return array


def from_dlpack(array):
    """Emulated producers hand over their device array as the capsule."""
    return array.__dlpack__()


class Event:
    def synchronize(self):
        state.wait()


class Graph:
    def __init__(self, steps):
        self._steps = steps

    def launch(self):
        state.launches["(graph)"] += 1
        for step in self._steps:
            step()


class Stream:
    """Work runs at once, so there is nothing to order."""

    def __init__(self, non_blocking=False):
        self.ptr = 0

    def synchronize(self):
        state.wait()

    def record(self):
        return Event()

    def wait_event(self, event):
        assert isinstance(event, Event)

    def begin_capture(self):
        state.recording = []

    def end_capture(self):
        steps, state.recording = state.recording, None
        if state.breaks_captures:
            raise CUDARuntimeError("cudaErrorStreamCaptureInvalidated")
        return Graph(steps)


class CUDARuntimeError(RuntimeError):
    pass


def _count_devices():
    if not state.n_devices:
        raise CUDARuntimeError("cudaErrorNoDevice: no CUDA-capable device is detected")
    return state.n_devices


def _properties(index):
    return {
        "name": b"Emulated GPU",
        "uuid": bytes([index + 1, 0] * 8).partition(b"\0")[0],  # As CuPy cuts it.
        "l2CacheSize": 16 << 10,
        "sharedMemPerBlockOptin": 64 << 10,
        "major": 7,
        "minor": 5,
        "multiProcessorCount": 1,
        "totalGlobalMem": state.total_bytes,
    }


class MemoryPool:
    """Emulated arrays are freed at once, so a pool holds nothing."""

    def malloc(self, size):
        return empty(size, np.uint8).data

    def free_all_blocks(self):
        state.peak_bytes = state.used_bytes if state.peak_is_pooled else state.peak_bytes

    def free_bytes(self):
        return state.peak_bytes - state.used_bytes if state.peak_is_pooled else 0

    def used_bytes(self):
        return state.used_bytes

    def total_bytes(self):
        return self.used_bytes() + self.free_bytes()

    def get_limit(self):
        return state.pool_limit


_default_pool = MemoryPool()


def get_default_memory_pool():
    return _default_pool


@contextmanager
def _using_allocator(allocator):
    before, state.thread.allocator = state.thread.allocator, allocator
    try:
        yield
    finally:
        state.thread.allocator = before


cuda = SimpleNamespace(
    Device=arrays.Device,
    Stream=Stream,
    get_current_stream=Stream,
    MemoryPool=MemoryPool,
    get_allocator=lambda: state.thread.allocator or _default_pool.malloc,
    using_allocator=_using_allocator,
    PinnedMemory=bytearray,
    PinnedMemoryPointer=lambda memory, offset: memory,
    memory=SimpleNamespace(OutOfMemoryError=memory.OutOfMemoryError),
    driver=SimpleNamespace(
        CUDADriverError=CUDARuntimeError, ctxGetCurrent=lambda: state.thread.device is not None
    ),
    runtime=SimpleNamespace(
        CUDARuntimeError=CUDARuntimeError,
        getDeviceCount=_count_devices,
        driverGetVersion=lambda: 13000,
        getDevice=lambda: state.thread.device or 0,
        setDevice=state.set_device,
        deviceSynchronize=state.wait,
        deviceGetPCIBusId=lambda index: f"0000:{index + 0x1A:02x}:00.0",
        getDeviceProperties=_properties,
        memGetInfo=lambda: (state.total_bytes - state.used_bytes, state.total_bytes),
    ),
)
