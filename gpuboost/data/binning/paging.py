"""Keeps pages of codes off the device, and brings them back one at a time."""

import mmap
import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from gpuboost.backends.protocol import Backend
from gpuboost.backends.state import Page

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

    def store(self, backend: Backend, pages: Iterable[Page], n_bytes: int) -> "StoredPages":
        """Move pages off the device as they come."""
        if self.on_host and backend.can_pin(n_bytes):
            return StoredPages(backend, list(map(backend.pin_page, pages)), is_pinned=True)
        return StoredPages(backend, self._write(backend, pages, n_bytes), is_pinned=False)

    def _write(self, backend: Backend, pages: Iterable[Page], n_bytes: int) -> list[Page]:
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


@dataclass(frozen=True, eq=False)
class StoredPages:
    """Pages in host memory or a file."""

    backend: Backend
    stored: list[Page]  # Of host arrays. None is larger than the first.
    is_pinned: bool
    held: list[Page] = field(default_factory=list)  # Copies of the first ones, on the device.

    def fits(self, paging: Paging) -> bool:
        """Whether the pages are small enough for a fit."""
        size = sum(array.nbytes for page in self.stored[:1] for array in page.arrays)
        return size <= paging.page_bytes or not self.backend.footprint.copies_pages

    def holding(self, share: float) -> "StoredPages":
        """Return the same pages, with a share of them on the device while the result lives."""
        first = self.stored[: int(share * len(self.stored))]
        return replace(self, held=self.backend.hold_pages(first, self.is_pinned))

    def __iter__(self) -> Iterator[Page]:
        return self.backend.stream_pages(self.held, self.stored[len(self.held) :], self.is_pinned)
