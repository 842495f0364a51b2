"""Sums over parts of the rows that are the same on every device. Twin: kernels/partial_sums.cu."""

import numpy as np

from gpuboost.backends.numpy.exact_sum import _LEAST_EXPONENT, _LIMB_BITS
from gpuboost.collective import Collective

CHUNK = 64


def sum_groups(
    values: np.ndarray, group: np.ndarray, n_groups: int, collective: Collective
) -> np.ndarray:
    """Return the `exact_sum` of each group's values, given float64 and int32 (n_rows)."""
    peaks, limbs = np.zeros(n_groups), np.zeros((2, n_groups), np.int64)
    np.maximum.at(peaks.view(np.int64), group, np.abs(values).view(np.int64))
    collective.max(peaks.view(np.int64))
    finite = np.isfinite(peaks)
    exponents = np.maximum(np.frexp(np.where(finite, peaks, 0))[1], _LEAST_EXPONENT)
    scales = np.ldexp(1.0, _LIMB_BITS - exponents)
    with np.errstate(invalid="ignore", over="ignore"):
        scaled = values * scales.take(group)
        high = np.rint(scaled)
        np.add.at(limbs[0], group, high.astype(np.int64))
        np.add.at(limbs[1], group, np.rint((scaled - high) * 2.0**_LIMB_BITS).astype(np.int64))
        collective.sum(limbs)
        return np.where(finite, (limbs[0] + limbs[1] * 2.0**-_LIMB_BITS) / scales, peaks)


def sum_through(values: np.ndarray) -> np.ndarray:
    """Return the int64 cumulative sums, which may wrap, of whole numbers in float64 (n)."""
    return values.astype(np.int64).cumsum()


def running_sum(values: np.ndarray) -> np.ndarray:
    """Return the cumulative sums of float64 (m, n) along n, added in one fixed order."""
    m, n = values.shape
    padded = np.zeros((m, -(-n // CHUNK) * CHUNK))
    padded[:, :n] = values
    sums = padded.reshape(m, -1, CHUNK).cumsum(axis=2)
    if n > CHUNK:
        sums[:, 1:] += running_sum(sums[:, :, -1])[:, :-1, None]
    return sums.reshape(m, -1)[:, :n]
