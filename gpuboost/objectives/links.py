"""Row formulas that turn margins into predictions."""

from collections.abc import Callable
from typing import Any

import numpy as np

from gpuboost.backends.state import Array

Formula = Callable[..., Any]  # See `Backend.map_rows`.


def identity(xp: Any, margin: Array) -> Array:
    return margin


def exponential(xp: Any, margin: Array) -> Array:
    return xp.exp(margin)


def sigmoid(xp: Any, margin: Array) -> Array:
    return 1 / (1 + xp.exp(-margin))


def step(xp: Any, margin: Array) -> Array:
    return xp.where(margin > 0, 1.0, 0.0)


def softmax(xp: Any, margin: Array) -> Array:
    odds = xp.exp(margin - xp.max_outputs(margin))
    return odds / xp.sum_outputs(odds)


def best_class(xp: Any, margin: Array) -> Array:
    """The first of the largest margins."""
    is_best = margin == xp.max_outputs(margin)
    return xp.abs(xp.max_outputs(xp.where(is_best, -xp.output_index(margin), -np.inf)))
