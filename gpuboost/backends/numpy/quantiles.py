"""Thresholds from a sample's columns. Twin: kernels/quantiles.cu."""

import numpy as np

from gpuboost.backends.entries import ranges
from gpuboost.backends.protocol import Backend
from gpuboost.backends.thresholds import ROW_MASS, midpoints, quantile_places


def comparable(values: np.ndarray) -> np.ndarray:
    """Return floats (m, n) as a contiguous array that `xp` sorts and compares exactly."""
    return np.ascontiguousarray(values)


def summarise_columns(
    cpu: Backend, values: np.ndarray, masses: np.ndarray | None, n_bins: int
) -> np.ndarray:
    """Return the distinct values and the thresholds of each column of contiguous floats (n, m).

    The result is float64 (m, 2, width), padded with NaN; where work is queued, the width is
    min(n_bins, n). A column of more than `n_bins` values lists none, and its thresholds are
    quantiles, which may repeat. `masses` is int64 (n), at most 2^30; a row of mass 0 is missing.
    """
    ordered = np.array(values.T, order="C")
    if masses is None:
        ordered.sort(axis=1)
    else:
        np.copyto(ordered, np.nan, where=masses == 0)
        order = ordered.argsort(axis=1)
        ordered = np.take_along_axis(ordered, order, axis=1)
    present = ordered == ordered  # NaN sorts last.
    ends_run = present.copy()
    ends_run[:, :-1] &= ordered[:, :-1] != ordered[:, 1:]
    lasts = np.flatnonzero(ends_run)
    distinct = ordered.take(lasts) + 0.0  # Turns -0 into 0.
    counts = ends_run.sum(axis=1)
    borders = np.append(0, counts.cumsum())
    is_crowded = counts > n_bins

    width = min(n_bins, counts.max())
    summary = np.full((len(counts), 2, width), np.nan)
    few, starts = np.flatnonzero(~is_crowded), 2 * width * np.arange(len(counts))
    summary.put(ranges(starts[few], counts[few]), distinct.take(ranges(borders[few], counts[few])))
    n_cuts = np.maximum(np.minimum(counts, n_bins) - 1, 0)
    places = ranges(borders[:-1], n_cuts)  # The values to cut after.
    if len(few) < len(counts):
        running = np.cumsum(present if masses is None else present * masses[order])
        mass = running[lasts] * (ROW_MASS if masses is None else 1)
        mass[1:] = mass[1:] - mass[:-1]
        quantiles = quantile_places(cpu, mass, borders, is_crowded, n_bins)
        places[is_crowded.repeat(n_cuts)] = quantiles.reshape(-1)
    summary.put(ranges(starts + width, n_cuts), midpoints(distinct[places], distinct[places + 1]))
    return summary
