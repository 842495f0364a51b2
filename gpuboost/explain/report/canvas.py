"""The look of the report's figures, which pyplot and the user's settings do not touch."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from gpuboost.explain.drawing import load

MOST_POINTS = 4000  # In a scatter plot.
MOST_CLASSES = 30  # Side by side.
DOTS = {"s": 9, "alpha": 0.55, "linewidths": 0, "rasterized": True}

_STYLE = {
    "axes.axisbelow": True,
    "axes.edgecolor": "#aab1ba",
    "axes.formatter.useoffset": False,
    "axes.grid": True,
    "axes.spines.right": False,
    "axes.spines.top": False,
    "font.size": 9,
    "grid.color": "#edf0f4",
    "legend.frameon": False,
    "svg.fonttype": "none",  # The reader's browser draws the letters, in any script.
    "svg.hashsalt": "gpuboost",
    "text.parse_math": False,
    "xtick.color": "#566170",
    "ytick.color": "#566170",
    "ytick.labelcolor": "#1d2733",
    "xtick.labelcolor": "#1d2733",
}


@contextmanager
def report_style() -> Iterator[None]:
    with load("matplotlib.style").context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from|Matplotlib currently does not")
        yield


def canvas(width: float = 5.6, height: float = 3.3, **grid: Any) -> tuple[Any, Any]:
    figure = load("matplotlib.figure").Figure((width, height), layout="constrained")
    return figure, figure.subplots(**grid)


def commonest(group: np.ndarray, count: int) -> np.ndarray:
    """Return up to `count` of the most frequent indices, ascending."""
    sizes = np.bincount(group)
    return np.sort(np.argsort(-sizes, kind="stable")[: min(count, np.count_nonzero(sizes))])


def bin_edges(values: np.ndarray) -> np.ndarray:
    """Return histogram edges that far outliers do not stretch, and that suit whole numbers."""
    low, high = values.min(), values.max()
    inner_low, inner_high = np.quantile(values, [0.005, 0.995], method="nearest")
    if 0 < 2 * (inner_high - inner_low) < high - low:
        low, high = inner_low, inner_high
    if (values == np.rint(values)).all() and max(-low, high) < 2**40:
        step = np.ceil((high - low + 1) / 40)
        return np.arange(low - 0.5, high + step, step)
    if high - low <= 1e-9 * abs(high):
        return low + np.array([-0.5, 0.5]) * (abs(low) or 1)
    return np.linspace(low, high, 41)
