"""Values to codes and back. Twin: kernels/binning.cu.

A page is one array of codes, (n_features, n_rows), in the narrowest type that holds them.
"""

import numpy as np

from gpuboost.backends.numpy.threads import for_each, spans
from gpuboost.backends.packing import as_thresholds
from gpuboost.backends.state import Cuts, Page

_BLOCK_ROWS = 1 << 14


def make_bins(cuts: Cuts) -> Cuts:
    return cuts


def new_page(bins: Cuts, first_row: int, n_rows: int, lean: bool = False) -> Page:
    dtype = np.uint8 if bins.n_codes.max() <= 256 else np.uint16
    return Page(first_row, n_rows, (np.empty((bins.n_features, n_rows), dtype),))


def _count_reached(floors: np.ndarray, column: np.ndarray) -> np.ndarray:
    """Count the sorted floors that each value reaches; NaN reaches none."""
    if len(column) < 1024:
        return np.where(np.isnan(column), 0, floors.searchsorted(column, "right"))
    # One bisection step for all values at a time mispredicts no branch.
    n_steps = len(floors).bit_length()
    padded = np.full(1 << n_steps, np.nan, floors.dtype)
    padded[: len(floors)] = floors
    counts = (column >= padded[(1 << n_steps - 1) - 1]).astype(np.intp)
    for step in reversed(range(n_steps - 1)):
        reached = column >= padded[(1 << step) - 1 :: 2 << step].take(counts)
        counts += counts
        counts += reached
    return counts


def bin_rows(bins: Cuts, values: np.ndarray, page: Page, at: int) -> None:
    codes = page.arrays[0][:, at : at + len(values)]
    floors = as_thresholds(bins.floors, values.dtype)

    def bin_block(rows: slice) -> None:
        for feature in range(bins.n_features):
            column = np.ascontiguousarray(values[rows, feature])
            start, stop = bins.offsets[feature : feature + 2]
            if bins.categorical[feature]:
                unknown = stop - start - 1
                known = (column >= 0) & (column < unknown - 1)
                codes[feature, rows] = np.where(known, column + 1, unknown * ~np.isnan(column))
            else:
                codes[feature, rows] = _count_reached(floors[start + 1 : stop], column)

    for_each(bin_block, spans(len(values), _BLOCK_ROWS))


def decode_rows(bins: Cuts, page: Page, start: int, stop: int) -> np.ndarray:
    floors = bins.floors.astype(np.float32) if bins.fits_float32 else bins.floors
    return floors.take(np.add(page.arrays[0][:, start:stop].T, bins.offsets[:-1], order="C"))


def flag_strays(values: np.ndarray, known: np.ndarray, counts: np.ndarray) -> np.ndarray:
    flags = np.zeros(len(counts), np.uint8)

    def check(feature: int) -> None:
        found = np.unique(values[:, feature])
        flags[feature] = not np.isin(
            found[~np.isnan(found)], known[feature, : counts[feature]]
        ).all()

    for_each(check, np.flatnonzero(counts >= 0).tolist())
    return flags
