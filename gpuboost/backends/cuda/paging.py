"""Pages of codes that wait on the host. The GPU works on one while the next is copied to it."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from gpuboost.backends import CPU
from gpuboost.backends.cuda.launcher import Launcher
from gpuboost.backends.state import Array, Page


def can_pin(gpu: Launcher, n_bytes: int) -> bool:
    return n_bytes <= CPU.free_bytes() // 2  # Pinned memory cannot be swapped out.


def pin_page(gpu: Launcher, page: Page) -> Page:
    copies = tuple(gpu.device.uploader.pinned(array.shape, array.dtype) for array in page.arrays)
    for copy, array in zip(copies, page.arrays, strict=True):
        np.copyto(copy, CPU.to_host(array))
    return replace(page, arrays=copies)


def _new_slot(gpu: Launcher, page: Page) -> list[Array]:
    return [gpu.xp.empty(array.size, array.dtype) for array in page.arrays]


def _copy(gpu: Launcher, page: Page, slot: list[Array], is_free: Any, is_pinned: bool) -> Page:
    arrays = []
    for buffer, source in zip(slot, page.arrays, strict=True):
        arrays.append(buffer[: source.size].reshape(source.shape))
        gpu.device.uploader.copy_in(arrays[-1], source, is_free, is_pinned)
    return replace(page, arrays=tuple(arrays))


def hold_pages(gpu: Launcher, pages: list[Page], is_pinned: bool) -> list[Page]:
    mark = gpu.device.uploader.mark
    return [_copy(gpu, page, _new_slot(gpu, page), mark(), is_pinned) for page in pages]


def stream_pages(
    gpu: Launcher, held: list[Page], stored: list[Page], is_pinned: bool
) -> Iterator[Page]:
    # Each pass has its own slots, so that fits in several threads can share the pages.
    slots, mark = [_new_slot(gpu, page) for page in stored[:2]], gpu.device.uploader.mark
    is_free = [mark()] * 2
    yield from held
    for index, page in enumerate(stored):
        yield _copy(gpu, page, slots[index % 2], is_free[index % 2], is_pinned)
        is_free[index % 2] = mark()
