"""Keeps pages of codes off the device, and brings them back one at a time."""

import mmap
import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from gpuboost.backends import CPU
from gpuboost.backends.room import most_bytes
from gpuboost.backends.state import Array, Page

# Large enough that a copy's start costs nothing, and small enough that the first one does not.
PAGE_BYTES = 128 << 20
_ALIGNMENT = 64


@dataclass(frozen=True)
class Paging:
    """How a fit whose bins do not all fit its device divides them."""

    held_share: float = 0.0  # Of the pages: those that stay on the device until the fit ends.
    page_bytes: int = PAGE_BYTES


@dataclass(frozen=True)
class Cache:
    """Where pages wait. `prefix` and `on_host` are DataIter's."""

    prefix: str | os.PathLike[str] | None = None
    on_host: bool = True

    @property
    def folder(self) -> Path:
        if self.prefix is None:
            return Path(tempfile.gettempdir())
        path = Path(self.prefix).expanduser()
        return path if path.is_dir() else path.parent

    def store(self, backend: Any, pages: Iterable[Page], n_bytes: int) -> "StoredPages":
        """Move pages off the device as they come. Pinned memory cannot be swapped out."""
        if backend.is_gpu and self.on_host and n_bytes <= most_bytes(CPU) // 2:
            return StoredPages(backend, [_pin(backend, page) for page in pages], is_pinned=True)
        return StoredPages(backend, self._write(backend, pages, n_bytes), is_pinned=False)

    def _write(self, backend: Any, pages: Iterable[Page], n_bytes: int) -> list[Page]:
        """Return the pages as views of a file with no name, which goes when they do.

        Storing through a mapping would turn a full disk into SIGBUS, so it is only read that way.
        """
        folder = self.folder
        if not folder.is_dir():
            raise FileNotFoundError(f"The folder of cache_prefix, {folder}, does not exist.")

        def no_room(reason: str) -> OSError:
            return OSError(
                f"Cannot write {n_bytes:,} bytes of paged bins in {folder}, which has "
                f"{shutil.disk_usage(folder).free:,} free: {reason}. Make room there, or name "
                "another disk with the iterator's cache_prefix or with TMPDIR."
            )

        if n_bytes > shutil.disk_usage(folder).free:
            raise no_room("the disk is too full")
        written = []
        with tempfile.TemporaryFile(buffering=0, prefix="gpuboost-", dir=folder) as file:
            for page in pages:
                places = []
                for array in map(backend.to_host, page.arrays):
                    offset = file.seek(-file.tell() % _ALIGNMENT, os.SEEK_CUR)
                    places.append((array.shape, array.dtype, offset if array.size else 0))
                    left = array.reshape(-1).view(np.uint8)
                    try:
                        while len(left):
                            left = left[file.write(left.data) :]
                    except OSError as error:
                        raise no_room(str(error.strerror)) from None
                written.append((replace(page, arrays=()), places))
            if not written:
                return []
            mapped = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        return [
            replace(page, arrays=tuple(np.ndarray(s, t, mapped, at) for s, t, at in places))
            for page, places in written
        ]


def _pin(backend: Any, page: Page) -> Page:
    copies = tuple(backend.device.pinned(array.shape, array.dtype) for array in page.arrays)
    for copy, array in zip(copies, page.arrays, strict=True):
        copy[...] = backend.to_host(array)
    return replace(page, arrays=copies)


@dataclass(frozen=True, eq=False)
class StoredPages:
    """Pages in host memory or a file. A GPU works on one while the next is copied to it."""

    backend: Any
    stored: list[Page]  # Of host arrays. None is larger than the first.
    is_pinned: bool
    held: tuple[Page, ...] = ()  # Copies of the first ones, on the device.

    def fits(self, paging: Paging) -> bool:
        """Whether the pages are small enough for a fit."""
        size = sum(array.nbytes for page in self.stored[:1] for array in page.arrays)
        return size <= paging.page_bytes or not self.backend.is_gpu

    def holding(self, share: float) -> "StoredPages":
        """Return the same pages, with a share of them on the device while the result lives."""
        if not self.backend.is_gpu:
            return self  # The operating system keeps what it has room for.
        mark, first = self.backend.device.mark, self.stored[: int(share * len(self.stored))]
        return replace(self, held=tuple(self._copy(p, self._new_slot(p), mark()) for p in first))

    def __iter__(self) -> Iterator[Page]:
        if not self.backend.is_gpu:
            yield from self.stored
            return
        device, waiting = self.backend.device, self.stored[len(self.held) :]
        # Each pass has its own slots, so that fits in several threads can share the pages.
        slots = [self._new_slot(page) for page in waiting[:2]]
        is_free = [device.mark()] * 2
        yield from self.held
        for index, page in enumerate(waiting):
            yield self._copy(page, slots[index % 2], is_free[index % 2])
            is_free[index % 2] = device.mark()

    def _new_slot(self, page: Page) -> list[Array]:
        return [self.backend.xp.empty(array.size, array.dtype) for array in page.arrays]

    def _copy(self, page: Page, slot: list[Array], is_free: Any) -> Page:
        arrays = []
        for room, source in zip(slot, page.arrays, strict=True):
            arrays.append(room[: source.size].reshape(source.shape))
            self.backend.device.copy_in(arrays[-1], source, is_free, self.is_pinned)
        return replace(page, arrays=tuple(arrays))
