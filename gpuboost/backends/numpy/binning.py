"""Values to codes and back. Twin: kernels/binning.cu.

A page is one array of codes, (n_features, n_rows), in the narrowest type that holds them.
"""

import numpy as np

from gpuboost.backends.packing import as_thresholds
from gpuboost.backends.state import Cuts, Page
from gpuboost.util.threads import chunk_slices, for_each

_BLOCK_ROWS, _BLOCK_CELLS = 1 << 12, 1 << 15


def make_bins(cuts: Cuts) -> Cuts:
    return cuts


def code_bytes(n_codes: np.ndarray, lean: bool = True) -> int:
    return len(n_codes) * (2 if n_codes.max(initial=0) > 256 else 1)


def new_page(bins: Cuts, first_row: int, n_rows: int, lean: bool = False) -> Page:
    dtype = np.uint8 if bins.n_codes.max() <= 256 else np.uint16
    return Page(first_row, n_rows, (np.empty((bins.n_features, n_rows), dtype),))


def _bin_group(bins: Cuts, features: np.ndarray, values: np.ndarray, codes: np.ndarray) -> None:
    """Count the lower_bounds that each value reaches, for features whose counts have as many bits.

    One bisection step for a whole block at a time mispredicts no branch. NaN reaches no bound.
    """
    last_codes = bins.n_codes[features, None] - 1
    n_steps = int(last_codes.max()).bit_length()
    places = np.arange(1, (1 << n_steps) + 1)
    lower_bounds = bins.lower_bounds.take(bins.offsets[features, None] + places, mode="clip")
    table = as_thresholds(np.where(places <= last_codes, lower_bounds, np.nan), values.dtype)
    steps = [table[:, (1 << bit) - 1 :: 2 << bit].copy() for bit in reversed(range(n_steps))]

    def bin_block(task: tuple[slice, slice]) -> None:
        rows, part = task
        block = values[rows].T[features[part]]
        found = np.arange(len(block))[:, None] * 2 + (block >= steps[0][part])
        for step in steps[1:]:
            reached = block >= step[part].take(found)
            found += found
            found += reached
        found &= (1 << n_steps) - 1
        if bins.categorical[features[part]].any():  # A negative category is an unknown one.
            found = np.where((found == 0) & (block < 0), last_codes[part], found)
        codes[features[part], rows] = found

    height = min(len(values), _BLOCK_ROWS)
    parts = chunk_slices(len(features), _BLOCK_CELLS // max(height, 1))
    for_each(
        bin_block, [(rows, part) for rows in chunk_slices(len(values), height) for part in parts]
    )


def bin_rows(
    bins: Cuts, values: np.ndarray, page: Page, at: int, lower_bounds_moved: bool = False
) -> None:
    codes, bits = page.arrays[0][:, at : at + len(values)], np.frexp(bins.n_codes - 1)[1]
    for count in np.unique(bits):
        _bin_group(bins, np.flatnonzero(bits == count), values, codes)


def decode_rows(bins: Cuts, page: Page, start: int, stop: int) -> np.ndarray:
    lower_bounds = bins.lower_bounds.astype(np.float32) if bins.fits_float32 else bins.lower_bounds
    return lower_bounds.take(np.add(page.arrays[0][:, start:stop].T, bins.offsets[:-1], order="C"))


def flag_unsampled(values: np.ndarray, known: np.ndarray, counts: np.ndarray) -> np.ndarray:
    flags = np.zeros(len(counts), np.uint8)

    def check(feature: int) -> None:
        found = np.unique(values[:, feature])
        flags[feature] = not np.isin(
            found[~np.isnan(found)], known[feature, : counts[feature]]
        ).all()

    for_each(check, np.flatnonzero(counts >= 0).tolist())
    return flags
