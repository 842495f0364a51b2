"""Device memory: poisoned, and between zones that cannot be read."""

import ctypes
import mmap
import weakref

import numpy as np

from tests.emulator.state import state

POISON, GUARD, ALIGNMENT = 0xA5, 1 << 16, 16
MOST_FENCED = 4000  # Each takes three of the 65,530 mappings that Linux allows a process.
_fenced = weakref.WeakSet()
_libc = ctypes.CDLL(None)


class OutOfMemoryError(MemoryError):
    pass


def _refund(size):
    state.used_bytes -= size


def account(owner, size):
    """Count `size` bytes as used for as long as `owner` lives."""
    if state.used_bytes + size > state.total_bytes:
        raise OutOfMemoryError(f"Out of memory allocating {size:,} bytes.")
    state.used_bytes += size
    state.peak_bytes = max(state.peak_bytes, state.used_bytes)
    weakref.finalize(owner, _refund, size).atexit = False


def fenced(size):
    """Return bytes that touch the upper zone, or the lower one when threads run in reverse."""
    room = -(-size // mmap.PAGESIZE) * mmap.PAGESIZE
    if len(_fenced) >= MOST_FENCED:
        return np.zeros(size + 1, np.uint8)[:size]
    mapping = mmap.mmap(-1, room + 2 * GUARD, mmap.MAP_PRIVATE)
    _fenced.add(mapping)
    memory = np.frombuffer(mapping, np.uint8)
    for zone in (0, GUARD + room):
        if _libc.mprotect(ctypes.c_void_p(memory.ctypes.data + zone), ctypes.c_size_t(GUARD), 0):
            raise MemoryError("mprotect failed")
    start = GUARD if state.reverse else GUARD + (room - size) // ALIGNMENT * ALIGNMENT
    return memory[start : start + size]


def allocate(shape, dtype, poison=True):
    state.refuse_in_capture("Allocation")
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    memory = fenced(size)
    account(memory.base, size)
    if poison:
        memory[...] = POISON
    return memory.view(dtype).reshape(shape)
