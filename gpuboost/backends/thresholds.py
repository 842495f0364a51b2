"""Where a threshold goes between two values."""

import numpy as np

from gpuboost.model.float32 import snap_thresholds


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
