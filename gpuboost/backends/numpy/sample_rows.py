"""Draws each tree's rows. Twin: kernels/sample_rows.cu."""

import numpy as np

from gpuboost.backends.gain import sum_planes
from gpuboost.backends.hashing import Stream, derive, uniform
from gpuboost.backends.numpy.threads import for_each, spans
from gpuboost.backends.state import Trees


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
            g, h = np.moveaxis(pairs.astype(np.float64), -1, 0)
            with np.errstate(divide="ignore", invalid="ignore"):
                chance = np.fmin(np.sqrt(sum_planes(g * g + 0.1 * h * h)) / limits[tree], 1)
                pairs = (pairs / chance[:, None]).astype(np.float32)
        index = np.arange(first_row + rows.start, first_row + rows.stop, dtype=np.uint64)
        kept = uniform(keys[tree], index) < chance
        # A pair is moved as one 64-bit word.
        out = trees.gradients[tree, :, rows]
        np.multiply(pairs.view(np.int64), kept[:, None], out=out[:outputs].view(np.int64))
        if len(out) > outputs:
            out[outputs, :, 0] = kept if weights is None else kept & (weights[member, rows] > 0)
            out[outputs, :, 1] = 0

    blocks = spans(gradients.shape[1], 1 << 15)
    for_each(draw, [(tree, rows) for tree in range(trees.n_trees) for rows in blocks])
