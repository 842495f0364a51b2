"""Coordinate descent, and the margins of a linear model. Twin: kernels/linear.cu."""

import math
from itertools import product

import numpy as np

from gpuboost.backends.columns import Descent, Sweep
from gpuboost.backends.entries import ranges
from gpuboost.backends.state import Scratch
from gpuboost.collective import Collective
from gpuboost.util.threads import chunk_slices, for_each

_BLOCK_CELLS = 1 << 16
_FEW_WEIGHTS = 4  # So many are quicker one at a time than as a wave.
_LEAST_EXPONENT = -960  # Keeps a scale finite.


class _Wave:
    """The entries of some columns, side by side, and those columns' penalties."""

    def __init__(self, descent: Descent, chosen: np.ndarray) -> None:
        columns, self.chosen = descent.columns, chosen.astype(np.intp)
        starts = columns.offsets.take(chosen)
        self.sizes = columns.offsets.take(chosen + 1) - starts
        self.is_single = len(chosen) == 1
        at = slice(starts[0], starts[0] + self.sizes[0])
        entries = at if self.is_single else ranges(starts, self.sizes)
        self.values = columns.values[entries]
        has_all_rows = self.is_single and self.sizes[0] == columns.n_rows
        self.rows = None if has_all_rows else columns.rows[entries]
        self._filled = None if self.sizes.all() else np.flatnonzero(self.sizes)
        self._heads = (self.sizes.cumsum() - self.sizes)[self.sizes > 0]
        is_weight = chosen < descent.weights.shape[1] - 1
        self.l2, self.l1 = descent.reg_lambda * is_weight, descent.reg_alpha * is_weight

    def reduce(self, how: np.ufunc, terms: np.ndarray) -> np.ndarray:
        """Return (..., columns) from (..., entries); 0 for a column with none."""
        found = how.reduceat(terms, self._heads, axis=-1)
        if self._filled is None:
            return found
        results = np.zeros((*terms.shape[:-1], len(self.sizes)), terms.dtype)
        results[..., self._filled] = found
        return results

    def spread(self, by_column: np.ndarray) -> np.ndarray:
        return by_column if self.is_single else by_column.repeat(self.sizes, axis=-1)


def _sums(terms: np.ndarray, wave: _Wave, bits: int, collective: Collective) -> np.ndarray:
    """Sum by column, whatever the order of the terms. NaN unless all are finite."""
    # Non-negative floats order like their bits; NaN is last.
    whole = np.abs(terms).view(np.int64)
    peaks = wave.reduce(np.maximum, whole)
    collective.max(peaks)
    peaks = peaks.view(np.float64)
    scales = np.ldexp(1.0, bits - np.maximum(np.frexp(peaks)[1], _LEAST_EXPONENT))
    np.multiply(terms, wave.spread(scales), out=whole, casting="unsafe")
    totals = wave.reduce(np.add, whole)
    collective.sum(totals)
    return totals / scales + 0 * peaks


def _steps(wave: _Wave, weights: np.ndarray, sums: np.ndarray) -> np.ndarray:
    """Return the Newton step of each weight, stopping at 0 rather than crossing it."""
    g, h, to_zero = sums[:, 0] + wave.l2 * weights, sums[:, 1] + wave.l2, -weights
    rising, falling = (
        np.maximum((g + wave.l1) / -h, to_zero),
        np.minimum((g - wave.l1) / -h, to_zero),
    )
    return np.where(h <= 0, 0 * g, np.where(weights >= g / h, rising, falling))


def _visit_wave(descent: Descent, wave: _Wave, collective: Collective, moves: bool) -> np.ndarray:
    values, pairs = wave.values.astype(np.float64, copy=False), descent.pairs
    if wave.rows is not None:
        rows = wave.rows.astype(np.intp)
        pairs = pairs.take(rows, axis=2)
    terms = pairs * values
    slopes = terms[:, 1].copy()
    terms[:, 1] *= values
    weights = descent.weights.take(wave.chosen, axis=1)
    steps = _steps(wave, weights, _sums(terms, wave, descent.term_bits, collective))
    if moves and np.count_nonzero(taken := descent.rate * steps):
        descent.weights[:, wave.chosen] = weights + taken
        slopes *= wave.spread(taken)
        pairs[:, 0] += slopes
        for output in range(0 if wave.rows is None else len(pairs)):
            descent.pairs[output, 0][rows] = pairs[output, 0]
    return steps


def _sum_column(terms: np.ndarray, bits: int) -> float:
    magnitudes = np.abs(terms)
    peak = magnitudes.item(magnitudes.argmax()) if len(terms) else 0.0
    scale = math.ldexp(1.0, bits - max(math.frexp(peak)[1], _LEAST_EXPONENT))
    terms *= scale
    return int(np.add.reduce(terms.astype(np.int64))) / scale + 0 * peak


def _visit_column(descent: Descent, column: int, output: int) -> float:
    """`_visit_wave` for one weight, in Python floats, which cost far less than tiny arrays."""
    columns, all_g, all_h = descent.columns, descent.pairs[output, 0], descent.pairs[output, 1]
    entries = slice(columns.offsets.item(column), columns.offsets.item(column + 1))
    values = columns.values[entries].astype(np.float64, copy=False)
    rows = slice(None) if len(values) == columns.n_rows else columns.rows[entries].astype(np.intp)
    gradients, slopes = all_g[rows], all_h[rows] * values
    weight, is_weight = descent.weights.item(output, column), column < descent.weights.shape[1] - 1
    l2, l1 = descent.reg_lambda * is_weight, descent.reg_alpha * is_weight
    g = _sum_column(gradients * values, descent.term_bits) + l2 * weight
    h = _sum_column(slopes * values, descent.term_bits) + l2
    if h <= 0:
        step = 0 * g
    else:
        step = max((g + l1) / -h, -weight) if weight >= g / h else min((g - l1) / -h, -weight)
    if taken := descent.rate.item() * step:
        descent.weights[output, column] = weight + taken
        slopes *= taken
        slopes += gradients
        all_g[rows] = slopes
    return step


def descend(
    descent: Descent,
    sweep: Sweep,
    scratch: Scratch,
    collective: Collective,
    moves: bool = True,
) -> np.ndarray:
    """Return (n_outputs, n_visits): each visit's full step. If `moves`, take `rate` of each.

    The columns of a wave that moves must share no row.
    """
    n_outputs = len(descent.weights)
    steps = scratch("steps", (n_outputs, len(sweep.order)), np.float64)
    with np.errstate(all="ignore"):  # The learner reports weights that are not finite.
        for visits in sweep.waves:
            chosen = sweep.order[visits]
            if moves and collective.size == 1 and len(chosen) * n_outputs <= _FEW_WEIGHTS:
                for (visit, column), output in product(
                    enumerate(chosen.tolist(), visits.start), range(n_outputs)
                ):
                    steps[output, visit] = _visit_column(descent, column, output)
                continue
            if visits.start not in sweep.cache:
                sweep.cache[visits.start] = _Wave(descent, chosen)
            steps[:, visits] = _visit_wave(descent, sweep.cache[visits.start], collective, moves)
    return steps


def _products(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """A missing value adds nothing, and nor does an infinite one of weight 0."""
    with np.errstate(all="ignore"):
        terms = np.multiply(values, weights, order="C")
    np.copyto(terms, 0, where=terms != terms)
    return terms


def add_dense(weights: np.ndarray, values: np.ndarray, margin: np.ndarray) -> None:
    """Add to (n_outputs, n_rows) the products, summed from the first feature on, plus the bias."""

    def add(rows: slice) -> None:
        columns = np.ascontiguousarray(values[rows].T, np.float64)
        for own, out in zip(weights, margin, strict=True):
            terms = _products(columns, own[:-1, None])
            # NumPy would sum a single row's terms pairwise.
            total = terms.cumsum()[-1] if terms.shape[1] == 1 else np.add.reduce(terms, axis=0)
            out[rows] += total + own[-1]

    for_each(add, chunk_slices(len(values), max(_BLOCK_CELLS // values.shape[1], 16)))


def add_sparse(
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
    for_each(add, chunk_slices(n_rows, _BLOCK_CELLS * n_rows // max(len(data), 1)))
