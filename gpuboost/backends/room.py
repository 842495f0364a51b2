"""How much memory a request may ask of a device."""

from gpuboost.backends.protocol import Backend


def most_bytes(backend: Backend) -> int:
    return backend.free_bytes()
