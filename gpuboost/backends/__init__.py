"""The devices, and which one to use."""

from typing import Any

import numpy as np

from gpuboost.backends.numpy import NumpyBackend
from gpuboost.backends.protocol import Backend
from gpuboost.backends.state import Array
from gpuboost.config import inform
from gpuboost.errors import XGBoostError

CPU: Backend = NumpyBackend()
_DLPACK_CUDA = (2, 13)  # Device memory and managed memory.
# Rows times trees below which the CPU answers before an upload, a launch and a download would.
_WORTH_A_GPU = 20_000


class DeviceError(XGBoostError, RuntimeError):
    """A GPU was asked for and cannot be had. The message has the remedy."""


def is_on_gpu(data: Any) -> bool:
    """Whether `data` is an array in GPU memory, from any library."""
    if isinstance(data, np.ndarray):
        return False
    if hasattr(data, "__dlpack_device__") and hasattr(data, "shape"):
        return data.__dlpack_device__()[0] in _DLPACK_CUDA
    return hasattr(data, "__cuda_array_interface__")


def adopt(data: Any) -> Array:
    """Return a GPU array of any library as a CuPy view, once its producer has written it."""
    from gpuboost.backends import cuda

    return cuda.load_runtime().adopt(data)


def home_of(array: Array) -> Backend:
    """Return the backend that holds a NumPy or CuPy array."""
    if not is_on_gpu(array):
        return CPU
    from gpuboost.backends import cuda

    return cuda.open_backend(array.device.id)


def choose_backend(device: str, home: Backend = CPU) -> tuple[Backend, str]:
    """Return the backend that `device` names, and why. Data on a GPU, its `home`, stays there."""
    if device == "cpu":
        return CPU, "it was asked for"
    index = device.partition(":")[2]
    if home.is_gpu and not index:
        return home, "the data is there"
    from gpuboost.backends import cuda

    try:
        backend = cuda.open_backend(int(index) if index else None)
    except DeviceError as error:
        if not device.startswith("auto"):
            raise DeviceError(f"device={device!r} cannot be used: {error}") from None
        return CPU, str(error)
    return backend, "it was asked for" if index else "it is the GPU with most free memory"


def select_backend(device: str, home: Backend = CPU, quiet: bool = False) -> Backend:
    """Like `choose_backend`, logging what "auto" chose."""
    backend, reason = choose_backend(device, home)
    if device.startswith("auto") and not quiet:
        inform(f"device='auto' chose {backend.name}: {reason}")
    return backend


def worker_backend(device: str, home: Backend = CPU) -> Backend:
    """Return a worker's device. dask-cuda lists each worker's own GPU first."""
    if device == "cpu" or home.is_gpu:
        return select_backend(device, home, quiet=True)
    try:
        return select_backend("cuda:0")
    except DeviceError:
        if device != "auto":
            raise
        return CPU


def prediction_backend(device: str, home: Backend, n_paths: int) -> Backend:
    """Return the device for walking `n_paths` rows times trees, of data that is on `home`."""
    if device.startswith("auto") and not home.is_gpu and n_paths < _WORTH_A_GPU:
        return CPU
    return select_backend(device, home, quiet=True)


def backend_class(device: str) -> Any:
    """Return what describes a kind of device's layouts, whether or not there is one here."""
    from gpuboost.backends.cuda.backend import CudaBackend

    return NumpyBackend if device == "cpu" else CudaBackend


def capabilities() -> dict[str, Any]:
    """Return the entries of `build_info` that depend on the machine."""
    from gpuboost.backends import cuda

    backend, reason = choose_backend("auto")
    return {
        "DEVICE": backend.name,
        "DEVICE_REASON": reason,
        "USE_CUDA": backend.is_gpu,
        "USE_NCCL": backend.is_gpu and cuda.load_runtime().has_nccl(),
    }
