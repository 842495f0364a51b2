"""Chooses each tree's fixed-point scales and sets up its root. Twin: kernels/init_root.cu."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from gpuboost.backends.gain import leaf_weight
from gpuboost.backends.state import BUILT, Cuts, Trees
from gpuboost.util.threads import chunk_slices, for_each

if TYPE_CHECKING:
    from gpuboost.collective import Collective

_TYPICAL_BITS = 24  # Of the largest value that is not an outlier.
_SUM_BITS = 51  # Of the bound on Σ|value|; rounding each row up cannot double it.
_SQUARE_BITS = 49  # The same for Σg², whose terms rounding may have made four times as large.
_CEILINGS = np.ldexp(1.0, np.arange(256) - 126)  # Above every float32 of each biased exponent.


def _count_exponents(gradients: np.ndarray) -> np.ndarray:
    """Return int64 (n_trees, n_channels, 2, 256): the nonzero values with each exponent."""
    channels = gradients.view(np.uint32).reshape(np.prod(gradients.shape[:2]), -1, 2)
    counts = np.zeros((len(channels), 2, 256), np.int64)

    def count_channel(task: tuple[int, int]) -> None:
        for rows in chunk_slices(channels.shape[1], 1 << 16):
            magnitudes = channels[task[0], rows, task[1]] << 1
            counts[task] += np.bincount(magnitudes >> 24, minlength=256)
            counts[task][0] -= len(magnitudes) - np.count_nonzero(magnitudes)

    tasks = [(channel, component) for channel in range(len(channels)) for component in range(2)]
    for_each(count_channel, tasks, is_small=channels.shape[1] < 1 << 16)
    return counts.reshape(*gradients.shape[:2], 2, 256)


def _bits_of_sum(terms: np.ndarray) -> np.ndarray:
    """Add in the kernel's order, eight to a lane and then lanes pairwise; return the exponent."""
    total = terms.reshape(*terms.shape[:-1], 32, 8).cumsum(axis=-1)[..., -1]
    for half in (16, 8, 4, 2, 1):
        total = total[..., :half] + total[..., half:]
    return np.frexp(total[..., 0])[1]


def _choose_scales(trees: Trees, counts: np.ndarray) -> None:
    at_least = counts[..., ::-1].cumsum(axis=-1)[..., ::-1]
    nonzero = at_least[..., :1]
    outliers = np.minimum(np.maximum(64, nonzero // 1024), nonzero // 2)
    typical = np.maximum((at_least > outliers).sum(axis=-1) - 1, 0) - 126
    bound = _bits_of_sum(counts * _CEILINGS)
    if trees.rules.discounts_noise:
        square_bound = _bits_of_sum(counts[..., 0, :] * _CEILINGS**2)
        trees.square_scale[...] = np.ldexp(1.0, square_bound - _SQUARE_BITS)
    exponents = np.maximum(typical - _TYPICAL_BITS, bound - _SUM_BITS).clip(-126, 126)
    trees.fixed_point_scale[...] = np.ldexp(1.0, exponents)
    # XGBoost's least gain of 1e-6 suits gradients near 1. Once g²/h is under 2^-10, it follows.
    typical = typical[:, : trees.rules.leaf_size]
    scale = (2 * typical[..., 0] - typical[..., 1] + 10).max(axis=1)
    trees.min_gain[...] = np.ldexp(1e-6, np.minimum(scale, 0))
    trees.faults |= counts[..., 255].any()


def quantise(pairs: np.ndarray, scales: np.ndarray) -> np.ndarray:
    """Return float32 (..., n_rows, 2) as float64 whole numbers of `scales`, which is (..., 2)."""
    whole = np.empty(pairs.shape)
    for component in range(2):
        np.multiply(
            pairs[..., component], 1 / scales[..., component, None], out=whole[..., component]
        )
    np.rint(whole, out=whole)
    np.copyto(whole[..., 1], 1, where=(whole[..., 1] == 0) & (pairs[..., 1] > 0))
    return whole


def init_root(trees: Trees, collective: Collective) -> None:
    counts = _count_exponents(trees.gradients)
    collective.sum(counts)
    _choose_scales(trees, counts)
    if trees.faults[0]:
        trees.gradients[...] = 0  # The fit is about to fail; NaN would only add warnings.

    # (g, h) as one complex number in real units: one call adds both, and sums stay exact.
    if trees.fixed_point is None:
        trees.fixed_point = np.empty(trees.gradients.shape[:3], np.complex128)
    fixed = trees.fixed_point
    blocks = chunk_slices(fixed.shape[2], max((1 << 15) // (fixed.shape[0] * fixed.shape[1]), 1024))

    def fix(rows: slice) -> None:
        whole = quantise(trees.gradients[:, :, rows], trees.fixed_point_scale)
        np.multiply(whole[..., 0], trees.fixed_point_scale[..., :1], out=fixed.real[..., rows])
        np.multiply(whole[..., 1], trees.fixed_point_scale[..., 1:], out=fixed.imag[..., rows])

    for_each(fix, blocks)
    trees.nodes[:, 0] = -1, 0, 0, -1, -1, -1, BUILT, 0
    trees.tally[...] = 0


def _open(trees: Trees, sums: np.ndarray) -> None:
    """`sums` is (n_trees, n_channels, 2) in real units."""
    trees.sums[:, 0] = sums / trees.fixed_point_scale
    g, h = np.moveaxis(
        (trees.sums[:, 0] * trees.fixed_point_scale)[:, : trees.rules.leaf_size], -1, 0
    )
    trees.weights[:, 0] = leaf_weight(np, trees.rules, g, h)
    trees.bounds[:, 0] = -np.inf, np.inf


def open_root(trees: Trees, bins: Cuts, built: np.ndarray) -> None:
    features = trees.features.argmax(axis=1).tolist()  # Any of a tree's features has every row.
    cells = (slice(*bins.offsets[feature : feature + 2]) for feature in features)
    _open(
        trees, np.array([own[:, at].sum(axis=1) for own, at in zip(built[0], cells, strict=True)])
    )


def sum_root(trees: Trees) -> None:
    _open(trees, trees.fixed_point.sum(axis=2)[..., None].view(np.float64))
