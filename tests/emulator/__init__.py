"""A stand-in for CuPy that runs the real kernels and the real launch code on the CPU.

It is stricter than a GPU where it can be: memory is poisoned and fenced, host and device arrays do
not mix, a graph replays with frozen arguments, and shared memory ends at a T4's 64 KB. It says
nothing about speed and little about races.
"""

import sys

from tests.emulator import fake_cupy
from tests.emulator.state import state

__all__ = ["fake_cupy", "install", "state"]


def install():
    """Make the CUDA runtime module, and no other, import the stand-in."""
    real = sys.modules.get("cupy")
    sys.modules["cupy"] = fake_cupy
    try:
        import gpuboost.backends.cuda.runtime  # noqa: F401
    finally:
        del sys.modules["cupy"]
        if real is not None:
            sys.modules["cupy"] = real
