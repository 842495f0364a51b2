"""Where a GPU's arrays come from, and what happens to their memory afterwards."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

# CuPy cuts an array from any larger cached block, and cannot free the block while the array lives.
_SMALL_BYTES = 8 << 20
# Of the device's memory: so much may stay cached, which spares the next fit its allocations.
_KEPT_SHARE = 1 / 32


class Pools:
    """CuPy's default pool, and one of our own for small arrays. Used with the device current.

    A program that has chosen another allocator, such as RMM, gets all its memory from that.
    """

    def __init__(self, cupy: Any, total_bytes: int) -> None:
        self._cupy, self._kept_bytes = cupy, int(total_bytes * _KEPT_SHARE)
        self._large, self._small = cupy.get_default_memory_pool(), cupy.cuda.MemoryPool()

    def allocator(self) -> Callable[[int], Any]:
        """Return what to allocate with in place of the current allocator."""
        current = self._cupy.cuda.get_allocator()
        # A limit holds for one pool, so under a limit everything comes from that one.
        return self._allocate if self._is_ours(current) and not self._large.get_limit() else current

    def _is_ours(self, allocator: Callable[[int], Any]) -> bool:
        owner = getattr(allocator, "__self__", None)
        return owner is self or owner is self._large

    def _allocate(self, size: int) -> Any:
        pool = self._small if size <= _SMALL_BYTES else self._large
        try:
            return pool.malloc(size)
        except MemoryError:  # A pool has only freed its own blocks.
            self._free_cached()
            return pool.malloc(size)

    def _cached_bytes(self) -> int:
        return self._large.free_bytes() + self._small.free_bytes()

    def _free_cached(self) -> None:
        self._large.free_all_blocks()
        self._small.free_all_blocks()

    def total_bytes(self) -> int:
        return self._large.total_bytes() + self._small.total_bytes()

    def trim(self) -> None:
        if self._cached_bytes() > self._kept_bytes:
            self._free_cached()

    def free_bytes(self, wanted: int) -> int:
        free = self._cupy.cuda.runtime.memGetInfo()[0]
        allocator = self._cupy.cuda.get_allocator()
        if self._is_ours(allocator):
            limit = self._large.get_limit()
            free += self._cached_bytes()
            return min(free, limit - self._large.used_bytes()) if limit else free
        if free < wanted:  # Only asking shows what another library's pool has in store.
            with suppress(MemoryError):
                allocator(wanted)
                return wanted
        return free
