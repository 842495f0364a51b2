"""The GPU backend. Importing this package neither imports CuPy nor starts CUDA."""

from __future__ import annotations

from functools import cache
from importlib import import_module
from typing import TYPE_CHECKING, Any

from gpuboost.backends import DeviceError

if TYPE_CHECKING:
    from gpuboost.backends.protocol import Backend


@cache
def _import_runtime() -> Any:
    """Return the module, or why it cannot be had; a failing import is too slow to repeat."""
    try:
        return import_module(f"{__name__}.runtime")
    except ImportError as error:
        cause = "is not installed" if error.name == "cupy" else f"does not load ({error})"
        return (
            f"CuPy {cause}. Install gpuboost with its cuda13 extra for NVIDIA driver 580 or newer, "
            "or else with cuda12."
        )


def load_runtime() -> Any:
    runtime = _import_runtime()
    if isinstance(runtime, str):
        raise DeviceError(runtime)
    return runtime


def open_backend(index: int | None) -> Backend:
    """Return the backend of a visible GPU, by default the one with most free memory."""
    count = load_runtime().count_devices()
    if (index or 0) >= count:
        raise DeviceError(
            f"{count} GPUs are visible, numbered from 0. Check nvidia-smi and CUDA_VISIBLE_DEVICES."
        )
    return _backend(_freest(count) if index is None else index)


@cache
def _freest(count: int) -> int:
    """Chosen once a process, or a matrix's own bins would drive its training to another GPU."""
    if count == 1:
        return 0
    from gpuboost.backends.cuda.nvml import freest_device

    return freest_device([load_runtime().bus_id(index) for index in range(count)])


@cache
def _backend(index: int) -> Backend:
    from gpuboost.backends.cuda.backend import CudaBackend

    runtime = load_runtime()
    return CudaBackend(runtime.Device(index), runtime.xp)
