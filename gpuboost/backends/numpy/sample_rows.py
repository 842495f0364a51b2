"""Draws each tree's rows. Twin: kernels/sample_rows.cu."""

import numpy as np

from gpuboost.backends.gain import sum_channels
from gpuboost.backends.hashing import Stream, derive, uniform
from gpuboost.backends.state import Trees
from gpuboost.collective import Collective
from gpuboost.util.threads import chunk_slices, for_each

BUCKETS = 2048  # By the exponent and first 3 bits of a row's importance as a float32.


def _importance(pairs: np.ndarray) -> np.ndarray:
    g, h = np.moveaxis(pairs.astype(np.float64), -1, 0)
    return np.sqrt(sum_channels(g * g + 0.1 * h * h))


def find_limits(
    trees: Trees,
    gradients: np.ndarray,
    sources: np.ndarray,
    wanted: np.ndarray,
    collective: Collective,
) -> np.ndarray:
    """Whichever rows are taken as certain, the rest give an upper bound on the limit.

    The least of those bounds is the limit. Any limit gives unbiased sums, so 11 bits are plenty.
    """
    buckets = np.zeros((trees.n_trees, BUCKETS, 2), np.int64)
    for own, output in zip(buckets, sources[:, 0], strict=True):
        for rows in chunk_slices(gradients.shape[1], 1 << 16):
            with np.errstate(over="ignore", invalid="ignore"):
                sizes = _importance(gradients[output : output + trees.rules.leaf_size, rows])
                bits = sizes.astype(np.float32).view(np.int32) & 0x7FFFFFFF
            bits = bits[bits > 0]
            own[:, 0] += np.bincount(bits >> 20, minlength=BUCKETS)
            own[:, 1] += np.bincount(bits >> 20, bits >> 12 & 255, BUCKETS).astype(np.int64)
    collective.sum(buckets)
    exponent, leading = np.divmod(np.arange(BUCKETS), 8)
    counts = buckets[..., 0]
    masses = np.ldexp(counts * (2048.0 + 256 * leading) + buckets[..., 1], exponent - 127 - 11)
    unit = np.ldexp(1.0, np.frexp(masses.max(axis=1, keepdims=True))[1] - 50)
    light = np.ceil(masses / unit).astype(np.int64).cumsum(axis=1) * unit
    remaining = wanted[sources[:, 1], None] - (
        counts.sum(axis=1, keepdims=True) - counts.cumsum(axis=1)
    )
    return np.divide(
        light, remaining, out=np.full(remaining.shape, np.inf), where=remaining > 0
    ).min(axis=1)


def sample_rows(
    trees: Trees,
    gradients: np.ndarray,
    sources: np.ndarray,
    first_row: int,
    rate: float,
    limits: np.ndarray | None,
    weights: np.ndarray | None,
) -> None:
    outputs, keys = trees.rules.leaf_size, derive(trees.keys, Stream.ROWS)

    def draw(task: tuple[int, slice]) -> None:
        tree, rows = task
        first_output, member = sources[tree]
        pairs = gradients[first_output : first_output + outputs, rows]
        chance: float | np.ndarray = rate
        if limits is not None:
            with np.errstate(divide="ignore", invalid="ignore"):
                chance = np.fmin(_importance(pairs) / limits[tree], 1)
                pairs = (pairs / chance[:, None]).astype(np.float32)
        index = np.arange(first_row + rows.start, first_row + rows.stop, dtype=np.uint64)
        kept = uniform(keys[tree], index) < chance
        # A pair is moved as one 64-bit word.
        out = trees.gradients[tree, :, rows]
        np.multiply(pairs.view(np.int64), kept[:, None], out=out[:outputs].view(np.int64))
        if len(out) > outputs:
            out[outputs, :, 0] = kept if weights is None else kept & (weights[member, rows] > 0)
            out[outputs, :, 1] = 0

    blocks = chunk_slices(gradients.shape[1], 1 << 15)
    for_each(draw, [(tree, rows) for tree in range(trees.n_trees) for rows in blocks])
