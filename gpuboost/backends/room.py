"""How much memory a request may ask of a device."""

import os

from gpuboost.backends.protocol import Backend


def most_bytes(backend: Backend) -> int:
    """Return a GPU's free memory, inside `activate`, or all of the host's."""
    if backend.is_gpu:
        return backend.device.free_bytes()  # type: ignore[attr-defined]
    if not hasattr(os, "sysconf"):  # Windows itself refuses an allocation that it cannot back.
        return 2**63
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
