"""The GPU backend."""

from gpuboost.backends import DeviceError
from gpuboost.backends.protocol import Backend


def open_backend(index: int | None) -> Backend:
    raise DeviceError("no GPU was found.")
