"""Launches kernels/quantiles.cu."""

from gpuboost.backends.cuda.formulas import map_rows
from gpuboost.backends.cuda.launcher import Launcher
from gpuboost.backends.cuda.sorting import TAGGED_BYTES, sort_columns
from gpuboost.backends.state import Array
from gpuboost.util.threads import chunk_slices

_SORT_BYTES = 128 << 20  # Of the items that are sorted at a time, and their spare.
_ITEMS_A_THREAD = 8  # At least.


def _same(xp: object, values: Array) -> Array:
    return values


def comparable(gpu: Launcher, values: Array) -> Array:
    return map_rows(gpu, _same, values)  # CuPy reads subnormal float32 values as zero.


def summarise_columns(gpu: Launcher, values: Array, masses: Array | None, n_bins: int) -> Array:
    length, n_columns = values.shape
    width = min(n_bins, length)
    summary = gpu.xp.empty((n_columns, 2, width))
    item_bytes = values.itemsize if masses is None else TAGGED_BYTES
    block = 32 * min(-(-length // (32 * _ITEMS_A_THREAD)), 32)
    for part in chunk_slices(n_columns, _SORT_BYTES // (2 * item_bytes * length)) if length else ():
        items = sort_columns(gpu, values[:, part], item_bytes, masses)
        args = item_bytes, length, n_bins, width, summary[part]
        gpu.launch("quantiles.summarise_columns", (part.stop - part.start,), block, *items, *args)
        del items  # The next part takes their memory.
    return summary
