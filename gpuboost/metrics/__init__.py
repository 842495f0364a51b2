"""Each metric once, as array code."""

from typing import Any, Protocol

import numpy as np

from gpuboost.backends.state import Array
from gpuboost.objectives.base import Objective
from gpuboost.objectives.targets import Targets


class Metric(Protocol):
    name: str  # As it appears in logs.
    maximize: bool

    def measure(self, margin: Array, targets: Targets) -> Array:
        """Return a few float64 totals, 1-D on the device, without waiting for it."""
        ...

    def finish(self, totals: np.ndarray, targets: Targets) -> float:
        """Turn the fetched totals into the score."""
        ...


def _squared(xp: Any, prediction: Array, label: Array, weight: Array) -> Array:
    return (prediction - label) * (prediction - label) * weight


class RootMeanSquare:
    name, maximize = "rmse", False

    def __init__(self, objective: Objective) -> None:
        self.objective = objective

    def measure(self, margin: Array, targets: Targets) -> Array:
        weight = 1.0 if targets.weight is None else targets.weight
        prediction = self.objective.transform(targets.backend, margin)
        return targets.sum(targets.backend.map_rows(_squared, prediction, targets.label, weight))

    def finish(self, totals: np.ndarray, targets: Targets) -> float:
        return float(np.sqrt(totals.mean() / targets.total_weight))


def make_metrics(objective: Objective) -> list[Metric]:
    """Return the metrics that the objective's parameters ask for, or its default."""
    return [RootMeanSquare(objective)]


def is_maximized(name: str) -> bool | None:
    """Whether a higher score of a built-in metric is better; None for any other name."""
    return False if name == "rmse" else None
