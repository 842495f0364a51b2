"""What turns margins into predictions: row formulas, and arrangements of a row's outputs."""

from collections.abc import Callable
from itertools import pairwise
from typing import Any

import numpy as np

from gpuboost.backends.protocol import Backend
from gpuboost.backends.state import Array

Formula = Callable[..., Any]  # See `Backend.map_rows`.
Arrangement = Callable[[Backend, Array], Array]

LEAST_RISE = 1e-6  # Between neighbouring expectiles.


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


def sort_outputs(backend: Backend, margin: Array) -> Array:
    return backend.sort_outputs(margin)


def _rises(xp: Any, margin: Array) -> Array:
    softplus = xp.maximum(margin, 0.0) + xp.log1p(xp.exp(-xp.abs(margin)))
    return xp.where(xp.output_index(margin) == 0, margin, LEAST_RISE + softplus)


def accumulate(values: Array) -> Array:
    """Replace each output by the sum through it, in place and in one order on any device."""
    for previous, current in pairwise(values):
        current += previous
    return values


def add_up_rises(backend: Backend, margin: Array) -> Array:
    """Each output after the first is a positive rise above the one before."""
    return accumulate(backend.map_rows(_rises, margin))
