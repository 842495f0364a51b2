"""Orders rows by their scores. Twin: kernels/ordering.cu."""

import numpy as np

from gpuboost.backends.numpy.partial_sums import sum_through
from gpuboost.backends.queries import Queries


def take(values: np.ndarray, index: np.ndarray) -> np.ndarray:
    """Return contiguous float64 (..., n) at int32 or int64 (m) along its last axis."""
    return values.take(index, axis=-1)


def join(arrays: list[np.ndarray]) -> np.ndarray:
    """Return flat float64 arrays end to end."""
    return np.concatenate(arrays)


def order_rows(scores: np.ndarray, queries: Queries | None) -> np.ndarray:
    """Return the int64 row at each place, by falling score.

    Within queries, equal scores keep their order. Without, their order is the backend's choice.
    """
    if queries is None:
        return np.argsort(-scores)
    keys = np.empty(len(scores), np.complex128)  # They order by real part, then by imaginary.
    keys.real, keys.imag = queries.query, -scores
    return np.argsort(keys, kind="stable")


def sort_outputs(values: np.ndarray) -> np.ndarray:
    """Return (n_outputs, n_rows) with each row's outputs in rising order."""
    ordered = values.copy()
    crossed = np.flatnonzero((values[1:] < values[:-1]).any(axis=0))
    if len(crossed):
        ordered[:, crossed] = np.sort(values[:, crossed], axis=0)
    return ordered


def curve_steps(scores: np.ndarray, masses: np.ndarray, queries: Queries | None) -> np.ndarray:
    """Return what lowering a threshold past each run of equal scores adds to two sums.

    `scores` and `masses` (2, n_rows) are by place; the masses are whole and add up to under 2^53.
    A run's last place has its query's sums before the run, then those through it: (4, n_rows).
    Other places have zeros.
    """
    is_last = np.ones(len(scores), bool)
    is_last[:-1] = scores[1:] != scores[:-1]
    steps = np.zeros((4, len(scores)))
    through = np.cumsum(masses, axis=1, out=steps[2:])
    if queries is not None:
        is_last[queries.offsets[1:] - 1] = True
        starts = queries.offsets[:-1]
        through -= (through[:, starts] - masses[:, starts]).take(queries.query, axis=1)
    lasts = np.flatnonzero(is_last)
    for channel in range(2):
        steps[channel, lasts[1:]] = through[channel].take(lasts[:-1])
    if queries is not None:
        steps[:2, lasts[lasts.searchsorted(starts)]] = 0
    through *= is_last
    return steps


def sum_ties(scores: np.ndarray, values: np.ndarray, queries: Queries) -> np.ndarray:
    """Describe each place's run of equal scores in its query. Arrays are float64, by place.

    The values are whole, and a query's add up to under 2^63. Returns (4, n_rows): the run's sum of
    them and its length, the query's sum before the run, and the run's places before this one.
    """
    is_first = queries.rank == 0
    is_first[1:] |= scores[1:] != scores[:-1]
    starts, run = np.append(np.flatnonzero(is_first), len(scores)), is_first.cumsum()
    first, stop, places = starts.take(run - 1), starts.take(run), np.arange(len(scores))
    before = np.append(0, sum_through(values))
    at_first = before.take(first)
    ties = np.empty((4, len(scores)))
    ties[0], ties[1] = before.take(stop) - at_first, stop - first
    ties[2], ties[3] = at_first - before.take(places - queries.rank), places - first
    return ties
