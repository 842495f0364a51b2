"""Losses for binary, multi-label and multiclass targets."""

from typing import Any

import numpy as np

from gpuboost.backends.state import Array
from gpuboost.objectives.base import LEAST_HESSIAN, Objective, Task, newton_step
from gpuboost.objectives.links import Formula, best_class, identity, sigmoid, softmax, step
from gpuboost.objectives.targets import (
    UNIT_INTERVAL,
    ZERO_OR_ONE,
    Domain,
    Targets,
    whole_numbers_below,
)
from gpuboost.params import Params

_LEAST_SHARE = 1e-6  # Keeps the starting margin of an absent class finite.


def _scale_positives(
    xp: Any, margin: Array, label: Array, loss: Formula, factor: float | None
) -> tuple[Array, Array]:
    gradient, hessian = loss(xp, margin, label)
    if factor is None:
        return gradient, hessian
    scale = xp.where(label == 1, factor, 1.0)
    return gradient * scale, hessian * scale


class Rebalanced(Objective):
    """A loss under which `scale_pos_weight` multiplies the weight of labels that are 1."""

    parameters = ("scale_pos_weight",)
    file_section = "reg_loss_param"
    loss: Formula  # (xp, margin, label) -> (g, h)
    derivatives = staticmethod(_scale_positives)

    def positive_weight(self, targets: Targets) -> float:
        return self.params.scale_pos_weight

    def operands(self, margin: Array, targets: Targets) -> tuple[Any, ...]:
        factor = self.positive_weight(targets)
        return targets.label, self.loss, None if factor == 1 else factor

    def estimate_intercept(self, targets: Targets) -> np.ndarray:
        if self.positive_weight(targets) == 1:
            return self.margin_of_mean(targets.mean(targets.label))
        start = np.zeros(len(targets.label))
        return newton_step(self.derivatives, start, targets, *self.operands(start, targets))

    def margin_of_mean(self, mean: np.ndarray) -> np.ndarray:
        return mean


def _logistic(xp: Any, margin: Array, label: Array) -> tuple[Array, Array]:
    probability = sigmoid(xp, margin)
    return probability - label, xp.maximum(probability * (1 - probability), LEAST_HESSIAN)


class LogitRaw(Rebalanced):
    """The logistic loss, with predictions and `base_score` in log-odds."""

    task: Task = "binary"
    default_metric = "logloss"
    extra_metrics: tuple[str, ...] = ("auc",)
    probability_link = staticmethod(sigmoid)
    threshold = 0.0
    is_centred = True
    domain = UNIT_INTERVAL
    link = staticmethod(identity)
    loss = staticmethod(_logistic)

    def margin_of_mean(self, mean: np.ndarray) -> np.ndarray:
        probability = mean.clip(_LEAST_SHARE, 1 - _LEAST_SHARE)
        return np.log(probability / (1 - probability))


class Logistic(LogitRaw):
    extra_metrics: tuple[str, ...] = ("error", "auc")
    threshold = 0.5
    link = staticmethod(sigmoid)

    def score_to_margin(self, base_score: np.ndarray) -> np.ndarray:
        for score in base_score[~UNIT_INTERVAL.holds(base_score)]:
            raise ValueError(
                f"base_score must be in [0, 1] for {self.params.objective}, not {score}."
            )
        return self.margin_of_mean(base_score)

    def margin_to_score(self, intercept: np.ndarray) -> np.ndarray:
        return sigmoid(np, intercept)


class LogisticRegression(Logistic):
    task = "regression"
    default_metric = "rmse"
    extra_metrics = ()


def _hinge(xp: Any, margin: Array, label: Array) -> tuple[Array, Array]:
    side = 2 * label - 1
    is_inside = xp.where(side * margin < 1, 1.0, 0.0)
    return -side * is_inside, is_inside


class Hinge(Objective):
    task = "binary"
    default_metric = "error"
    is_centred = True
    domain = ZERO_OR_ONE
    link = staticmethod(step)
    derivatives = staticmethod(_hinge)

    def estimate_intercept(self, targets: Targets) -> np.ndarray:
        return (targets.mean(targets.label) > 0.5).astype(np.float64)


def class_labels(n_classes: int) -> Domain:
    return whole_numbers_below(n_classes, f" (num_class is {n_classes})")


def _cross_entropy(xp: Any, margin: Array, label: Array) -> tuple[Array, Array]:
    probability = softmax(xp, margin)
    hessian = xp.maximum(2 * probability * (1 - probability), LEAST_HESSIAN)
    return probability - (xp.output_index(margin) == label), hessian


def _one_hot(xp: Any, label: Array, classes: Array) -> Array:
    return xp.where(label == classes, 1.0, 0.0)


class Softprob(Objective):
    task = "multiclass"
    default_metric = "mlogloss"
    extra_metrics = ("merror",)
    parameters = ("num_class",)
    file_section = "softmax_multiclass_param"
    is_multiclass = True
    probability_link = staticmethod(softmax)
    link = staticmethod(softmax)
    derivatives = staticmethod(_cross_entropy)

    def __init__(self, params: Params) -> None:
        super().__init__(params)
        if params.num_class < 2:
            raise ValueError(
                f"{params.objective} needs num_class, the number of classes, to be at least 2; "
                f"it is {params.num_class or 'not set'}."
            )

    def check(self, targets: Targets, n_outputs: int) -> None:
        targets.check_labels(self.params.objective, 1, class_labels(n_outputs))

    def estimate_intercept(self, targets: Targets) -> np.ndarray:
        classes = targets.per_output(tuple(map(float, range(self.params.num_class))))
        shares = targets.mean(targets.backend.map_rows(_one_hot, targets.label, classes))
        logs = np.log(shares + _LEAST_SHARE)
        return logs - logs.mean()


class Softmax(Softprob):
    link = staticmethod(best_class)
    threshold = np.nan  # Its predictions are classes already.
