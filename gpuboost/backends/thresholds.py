"""Between which values thresholds go, and where."""

import numpy as np

from gpuboost.backends.protocol import Backend
from gpuboost.backends.state import Array
from gpuboost.util.float32 import snap_thresholds

ROW_MASS = 1 << 8  # Of a row without a weight.
_CAP_ROUNDS = 5  # Each divides a heavy value's excess by the number of bins.


def midpoints(below: np.ndarray, above: np.ndarray) -> np.ndarray:
    """Return float64 thresholds in (below, above], in float32 where both neighbours are.

    The others move to where a reader that rounds its input to float32 takes the same branch.
    """
    below, above = below.astype(np.float64), above.astype(np.float64)
    with np.errstate(over="ignore", invalid="ignore"):
        middle = below / 2 + above / 2
        single = (below.astype(np.float32) == below) & (above.astype(np.float32) == above)
        middle = np.where(single, middle.astype(np.float32), middle)
    return snap_thresholds(below, np.where(middle > below, middle, above), above)


def quantile_places(
    backend: Backend, mass: Array, borders: np.ndarray, wanted: np.ndarray, n_bins: int
) -> np.ndarray:
    """Return (wanted columns, n_bins - 1): after which distinct values to cut.

    A value counts for at most one bin's share, so a heavy one leaves the other bins to the rest.
    """
    xp = backend.xp
    column = None
    for attempt in range(_CAP_ROUNDS + 1):
        running = xp.cumsum(mass)
        lasts = backend.to_device(np.maximum(borders - 1, 0))
        ends = backend.to_host(running[lasts]) * (borders > 0)
        totals = np.diff(ends)
        caps = np.where(wanted, -(-totals // n_bins), 1)
        is_even = backend.to_host(mass.max()) <= caps[wanted].min()
        if is_even or attempt == _CAP_ROUNDS:
            break
        if column is None:
            column = xp.searchsorted(backend.to_device(borders[1:]), xp.arange(len(mass)), "right")
        mass = xp.minimum(mass, backend.to_device(caps)[column])
    shares = np.arange(1, n_bins) / n_bins
    targets = ends[:-1, None] + np.ceil(totals[:, None] * shares).astype(np.int64)
    places = backend.to_host(
        xp.searchsorted(running, backend.to_device(targets[wanted].reshape(-1)))
    )
    return np.minimum(places.reshape(-1, n_bins - 1), borders[1:][wanted, None] - 2)
