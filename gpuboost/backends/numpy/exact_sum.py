"""A sum that does not depend on the order of its terms. Twin: kernels/exact_sum.cu."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from gpuboost.util.threads import chunk_slices

if TYPE_CHECKING:
    from gpuboost.collective import Collective

_LIMB_BITS = 30  # Two limbs a term; 2^32 of them fit an int64.
_LEAST_EXPONENT = -960  # Keeps the scale finite.


def exact_sum(values: np.ndarray, collective: Collective) -> np.ndarray:
    peaks = np.abs(np.maximum(values.max(axis=1, initial=0), -values.min(axis=1, initial=0)))
    collective.max(peaks.view(np.int64))  # Non-negative floats order like their bits; NaN is last.
    finite = np.isfinite(peaks)
    exponents = np.maximum(np.frexp(np.where(finite, peaks, 0))[1], _LEAST_EXPONENT)
    scales = np.ldexp(1.0, _LIMB_BITS - exponents)[:, None]
    limbs = np.zeros((len(values), 2), np.int64)
    with np.errstate(invalid="ignore", over="ignore"):
        # A block's limbs add up to less than 2^53, so its float sums are exact.
        for block in chunk_slices(values.shape[1], max((1 << 16) // max(len(values), 1), 256)):
            scaled = values[:, block] * scales
            high = np.rint(scaled)
            low = np.rint((scaled - high) * 2.0**_LIMB_BITS)
            limbs[:, 0] += high.sum(axis=1).astype(np.int64)
            limbs[:, 1] += low.sum(axis=1).astype(np.int64)
        collective.sum(limbs)
        totals = (limbs[:, 0] + limbs[:, 1] * 2.0**-_LIMB_BITS) / scales[:, 0]
    return np.where(finite, totals, peaks)
