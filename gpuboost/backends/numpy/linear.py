"""Coordinate descent, and the margins of a linear model. Twin: kernels/linear.cu."""

import numpy as np

from gpuboost.backends.columns import Descent, Sweep
from gpuboost.backends.entries import ranges
from gpuboost.backends.numpy.threads import for_each, spans
from gpuboost.backends.protocol import Backend
from gpuboost.backends.state import Scratch
from gpuboost.collective import Collective

_BLOCK_CELLS = 1 << 16
_LEAST_EXPONENT = -960  # Keeps a scale finite.


class _Wave:
    """The entries of some columns, side by side."""

    def __init__(self, descent: Descent, chosen: np.ndarray) -> None:
        columns = descent.columns
        starts = columns.offsets.take(chosen)
        self.sizes = columns.offsets.take(chosen + 1) - starts
        self.is_single = len(chosen) == 1
        at = slice(starts[0], starts[0] + self.sizes[0])
        entries = at if self.is_single else ranges(starts, self.sizes)
        self.values = columns.values[entries].astype(np.float64, copy=False)
        self.rows: np.ndarray | slice = slice(None)
        self.pairs = descent.pairs
        if not self.is_single or self.sizes[0] < descent.pairs.shape[2]:
            self.rows = columns.rows[entries].astype(np.intp)
            self.pairs = descent.pairs.take(self.rows, axis=2)
        self._filled = np.flatnonzero(self.sizes)
        self._heads = (self.sizes.cumsum() - self.sizes).take(self._filled)

    def reduce(self, how: np.ufunc, terms: np.ndarray) -> np.ndarray:
        """Return (..., columns) from (..., entries); 0 for a column with none."""
        results = np.zeros((*terms.shape[:-1], len(self.sizes)), terms.dtype)
        results[..., self._filled] = how.reduceat(terms, self._heads, axis=-1)
        return results

    def spread(self, by_column: np.ndarray) -> np.ndarray:
        return by_column if self.is_single else by_column.repeat(self.sizes, axis=-1)


def _sums(terms: np.ndarray, wave: _Wave, bits: int, collective: Collective) -> np.ndarray:
    """Sum by column, whatever the order of the terms. Overwrites them."""
    peaks = np.abs(np.maximum(wave.reduce(np.maximum, terms), -wave.reduce(np.minimum, terms)))
    collective.max(peaks.view(np.int64))  # Non-negative floats order like their bits; NaN is last.
    is_finite = np.isfinite(peaks)
    exponents = np.maximum(np.frexp(np.where(is_finite, peaks, 0))[1], _LEAST_EXPONENT)
    scales = np.ldexp(1.0, bits - exponents)
    terms *= wave.spread(scales)
    totals = wave.reduce(np.add, terms.astype(np.int64))
    collective.sum(totals)
    return np.where(is_finite, totals / scales, np.nan)


def _steps(descent: Descent, chosen: np.ndarray, sums: np.ndarray) -> np.ndarray:
    """Return the Newton step of each weight, stopping at 0 rather than crossing it."""
    weights, is_bias = descent.weights[:, chosen], chosen == descent.weights.shape[1] - 1
    l2, l1 = np.where(is_bias, 0, descent.reg_lambda), np.where(is_bias, 0, descent.reg_alpha)
    g, h = sums[:, 0] + l2 * weights, sums[:, 1] + l2
    rising, falling = np.maximum(-(g + l1) / h, -weights), np.minimum(-(g - l1) / h, -weights)
    steps = np.where(weights - g / h >= 0, rising, falling)
    return np.where(np.isnan(g + h), np.nan, np.where(h > 0, steps, 0))


def descend(
    cpu: Backend,
    descent: Descent,
    sweep: Sweep,
    scratch: Scratch,
    collective: Collective,
    moves: bool = True,
) -> np.ndarray:
    """Return (n_outputs, n_visits): each visit's full step. If `moves`, take `rate` of each.

    The columns of a wave that moves must share no row.
    """
    steps = scratch("steps", (len(descent.weights), len(sweep.order)), np.float64)
    with np.errstate(all="ignore"):  # The learner reports weights that are not finite.
        for visits in sweep.waves:
            chosen = sweep.order[visits]
            wave = _Wave(descent, chosen)
            terms = wave.pairs * wave.values
            slopes = terms[:, 1].copy()
            terms[:, 1] *= wave.values
            sums = _sums(terms, wave, descent.term_bits, collective)
            steps[:, visits] = _steps(descent, chosen, sums)
            taken = descent.rate * steps[:, visits]
            if moves and taken.any():
                descent.weights[:, chosen] += taken
                slopes *= wave.spread(taken)
                wave.pairs[:, 0] += slopes
                if wave.pairs is not descent.pairs:
                    descent.pairs[:, 0, wave.rows] = wave.pairs[:, 0]
    return steps


def _products(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """A missing value adds nothing, and nor does an infinite one of weight 0."""
    with np.errstate(all="ignore"):
        terms = np.multiply(values, weights, order="C")
    np.copyto(terms, 0, where=terms != terms)
    return terms


def add_dense(cpu: Backend, weights: np.ndarray, values: np.ndarray, margin: np.ndarray) -> None:
    """Add to (n_outputs, n_rows) the products, summed from the first feature on, plus the bias."""

    def add(rows: slice) -> None:
        columns = np.ascontiguousarray(values[rows].T, np.float64)
        for own, out in zip(weights, margin, strict=True):
            terms = _products(columns, own[:-1, None])
            # NumPy would sum a single row's terms pairwise.
            total = terms.cumsum()[-1] if terms.shape[1] == 1 else np.add.reduce(terms, axis=0)
            out[rows] += total + own[-1]

    for_each(add, spans(len(values), max(_BLOCK_CELLS // values.shape[1], 16)))


def add_sparse(
    cpu: Backend,
    weights: np.ndarray,
    indptr: np.ndarray,
    indices: np.ndarray,
    data: np.ndarray,
    margin: np.ndarray,
) -> None:
    """The same for CSR arrays."""

    def add(rows: slice) -> None:
        sizes = np.diff(indptr[rows.start : rows.stop + 1])
        entries = slice(indptr[rows.start], indptr[rows.stop])
        owners = np.arange(len(sizes)).repeat(sizes)
        for own, out in zip(weights, margin, strict=True):
            terms = _products(data[entries], own.take(indices[entries]))
            out[rows] += np.bincount(owners, terms, len(sizes)) + own[-1]

    n_rows = len(indptr) - 1
    for_each(add, spans(n_rows, _BLOCK_CELLS * n_rows // max(len(data), 1)))
