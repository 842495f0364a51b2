"""Each loss once, as array code."""

from typing import Any

import numpy as np

from gpuboost.backends.protocol import Backend
from gpuboost.backends.state import Array
from gpuboost.data.arrays import require
from gpuboost.objectives.base import Objective
from gpuboost.objectives.targets import Targets
from gpuboost.params import Params


def _squared(xp: Any, margin: Array, label: Array, weight: Array) -> tuple[Array, Array]:
    return (margin - label) * weight, weight


def _sigmoid(xp: Any, margin: Array) -> Array:
    return 1 / (1 + xp.exp(-margin))


def _logistic(xp: Any, margin: Array, label: Array, weight: Array) -> tuple[Array, Array]:
    p = _sigmoid(xp, margin)
    return (p - label) * weight, xp.maximum(p * (1 - p), 1e-16) * weight


def _softmax(xp: Any, margin: Array) -> Array:
    odds = xp.exp(margin - xp.max_outputs(margin))
    return odds / xp.sum_outputs(odds)


def _cross_entropy(xp: Any, margin: Array, label: Array, weight: Array) -> tuple[Array, Array]:
    p = _softmax(xp, margin)
    hit = xp.where(xp.output_index(margin) == label, 1.0, 0.0)
    return (p - hit) * weight, xp.maximum(2 * p * (1 - p), 1e-16) * weight


def _one_hot(xp: Any, label: Array, classes: Array) -> Array:
    return xp.where(label == classes, 1.0, 0.0)


class SquaredError(Objective):
    default_metric = "rmse"
    formula = staticmethod(_squared)

    def gradients(self, margin: Array, targets: Targets, round_index: int, out: Array) -> None:
        weight = 1.0 if targets.weight is None else targets.weight
        targets.backend.map_gradients(self.formula, margin, targets.label, weight, out=out)


class Logistic(SquaredError):
    default_metric = "logloss"
    formula = staticmethod(_logistic)

    def check(self, targets: Targets, n_outputs: int) -> None:
        label = targets.label.T
        require("label", label, (label >= 0) & (label <= 1), "in [0, 1]", targets.first_row)

    def score_to_margin(self, base_score: np.ndarray) -> np.ndarray:
        p = base_score.clip(1e-6, 1 - 1e-6)
        return np.log(p / (1 - p))

    def margin_to_score(self, intercept: np.ndarray) -> np.ndarray:
        return _sigmoid(np, intercept)

    def transform(self, backend: Backend, margin: Array) -> Array:
        return backend.map_rows(_sigmoid, margin)


class Softmax(SquaredError):
    default_metric = "mlogloss"
    formula = staticmethod(_cross_entropy)

    def count_outputs(self, targets: Targets) -> int:
        return self.params.num_class

    def estimate_intercept(self, targets: Targets) -> np.ndarray:
        classes = targets.backend.to_device(np.arange(float(self.params.num_class))[:, None])
        logs = np.log(
            targets.mean(targets.backend.map_rows(_one_hot, targets.label, classes)) + 1e-6
        )
        return logs - logs.mean()

    def transform(self, backend: Backend, margin: Array) -> Array:
        return backend.map_rows(_softmax, margin)


def make_objective(params: Params) -> Objective:
    kinds = {
        "reg:squarederror": SquaredError,
        "binary:logistic": Logistic,
        "multi:softprob": Softmax,
    }
    return kinds[params.objective](params)
