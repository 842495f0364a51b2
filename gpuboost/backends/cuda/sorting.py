"""Launches kernels/sorting.cu."""

import numpy as np

from gpuboost.backends.cuda.launcher import THREADS, Launcher
from gpuboost.backends.cuda.source import Struct
from gpuboost.backends.state import Array

TAGGED_BYTES = 16
_EACH = 9  # As in the kernels.
_BLOCK_BYTES = 4096  # Of one item for each thread. A tile is then 36 KB of shared memory.


def sort_columns(
    gpu: Launcher,
    values: Array,
    item_bytes: int,
    masses: Array | None = None,
    groups: Array | None = None,
    falls: bool = False,
) -> tuple[Array, Array]:
    """Return the items (m, n, bytes) of floats (n, m) with contiguous rows, and a spare as large.

    Items are as large as the floats, or else tagged: with their masses, or else with their rows.
    """
    length, n_series = values.shape
    items, spare = gpu.xp.empty((2, n_series, length, item_bytes), np.uint8)
    unsorted = Struct(
        "sorting",
        "Unsorted",
        values=values.data,
        masses=masses,
        groups=groups,
        length=length,
        stride=values.strides[0] // values.itemsize,
        n_series=n_series,
        is_double=values.itemsize == 8,
        falls=falls,
    )

    def launch(kernel: str, block: int, *args: object) -> None:
        grid, shared = (n_series * -(-length // (block * _EACH)),), (block * _EACH + 1) * item_bytes
        gpu.launch(f"sorting.{kernel}_{item_bytes}", grid, block, *args, shared=shared)

    block = min(1 << max(length // _EACH, 31).bit_length(), _BLOCK_BYTES // item_bytes)
    launch("sort_tiles", block, unsorted, items)
    n_tiles, run_tiles = -(-length // (THREADS * _EACH)), max(block // THREADS, 1)
    while run_tiles < n_tiles:
        launch("merge_runs", THREADS, items, length, n_tiles, run_tiles, spare)
        items, spare = spare, items
        run_tiles *= 2
    return items, spare
