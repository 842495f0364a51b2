"""Thresholds from a sample's columns. Twin: kernels/quantiles.cu."""

import numpy as np

from gpuboost.backends.protocol import Backend
from gpuboost.backends.thresholds import ROW_MASS, midpoints, quantile_places


def comparable(cpu: Backend, values: np.ndarray) -> np.ndarray:
    """Return floats (m, n) as a contiguous array that `xp` sorts and compares exactly."""
    return np.ascontiguousarray(values)


def summarise_columns(
    cpu: Backend, values: np.ndarray, masses: np.ndarray | None, n_bins: int
) -> np.ndarray:
    """Return the distinct values and the thresholds of each column of contiguous floats (n, m).

    The result is float64 (m, 2, min(n_bins, n)), padded with NaN. A column of more than `n_bins`
    values lists none, and its thresholds are quantiles, which may repeat. `masses` is int64 (n), at
    most 2^30; a row of mass 0 counts as missing.
    """
    ordered = np.array(values.T, order="C")
    if masses is None:
        ordered.sort(axis=1)
    else:
        ordered[:, masses == 0] = np.nan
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

    summary = np.full((len(counts), 2, min(n_bins, len(values))), np.nan)
    n_listed = np.where(is_crowded, 0, counts)
    columns, slots = np.nonzero(np.arange(n_listed.max()) < n_listed[:, None])
    places = borders[columns] + slots
    summary[columns, 0, slots] = distinct[places]
    has_next = slots + 1 < counts[columns]
    places = places[has_next]
    if len(places):
        between = midpoints(distinct[places], distinct[places + 1])
        summary[columns[has_next], 1, slots[has_next]] = between
    if is_crowded.any():
        running = np.cumsum(present if masses is None else present * masses[order])
        mass = running[lasts] * (ROW_MASS if masses is None else 1)
        mass[1:] = mass[1:] - mass[:-1]
        places = quantile_places(cpu, mass, borders, is_crowded, n_bins)
        summary[is_crowded, 1, :-1] = midpoints(distinct[places], distinct[places + 1])
    return summary
