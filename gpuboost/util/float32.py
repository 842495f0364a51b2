"""Between float64 models and readers that round every input to float32 first."""

import numpy as np

LARGEST = float(np.finfo(np.float32).max)


def narrow(values: np.ndarray) -> np.ndarray:
    """Return the nearest finite float32."""
    return values.clip(-LARGEST, LARGEST).astype(np.float32)


def narrow_thresholds(thresholds: np.ndarray) -> np.ndarray:
    """Return finite float32 thresholds that divide float32 values as the given ones do."""
    within = thresholds.clip(-LARGEST, LARGEST)
    nearest = within.astype(np.float32)
    return np.nextafter(nearest, np.float32(LARGEST), out=nearest, where=nearest < within)


def widen_thresholds(thresholds: np.ndarray) -> np.ndarray:
    """Return the least float64 that rounds to at least each float32 threshold."""
    with np.errstate(over="ignore"):
        below = np.nextafter(thresholds, np.float32(-np.inf))
        # Rounding treats an infinity as the next power of two.
        low, high = (
            each.astype(np.float64).clip(-(2.0**128), 2.0**128) for each in (below, thresholds)
        )
        border = (low + high) / 2
        np.nextafter(border, np.inf, out=border, where=border.astype(np.float32) < thresholds)
    return np.where(thresholds == -np.inf, -np.inf, border)


def snap_thresholds(below: np.ndarray, thresholds: np.ndarray, above: np.ndarray) -> np.ndarray:
    """Move float64 thresholds to where rounding a value to float32 cannot change its side.

    Each stays in (below, above]. One that is a float32 value stays where it is, and so does one
    between neighbours that float32 cannot tell apart.
    """
    with np.errstate(over="ignore"):
        low, nearest, high = (each.astype(np.float32) for each in (below, thresholds, above))
    first_right = np.where(nearest > low, nearest, high)
    moves = (low < high) & (first_right != thresholds)
    return np.where(moves, widen_thresholds(first_right), thresholds)


def needs_float64(thresholds: np.ndarray) -> np.ndarray:
    """Return which thresholds are neither float32 values nor where rounding to float32 changes."""
    narrowed = narrow_thresholds(thresholds)
    is_finer = (narrowed != thresholds) & (thresholds != -np.inf)
    is_finer[is_finer] = widen_thresholds(narrowed[is_finer]) != thresholds[is_finer]
    return is_finer
