"""Squared error, its logarithmic form, and the Poisson, gamma and Tweedie deviances."""

from types import MappingProxyType
from typing import Any

import numpy as np

from gpuboost.backends.state import Array
from gpuboost.objectives.base import LogLinked, Objective
from gpuboost.objectives.classification import Rebalanced
from gpuboost.objectives.targets import (
    ABOVE_MINUS_ONE,
    NON_NEGATIVE,
    POSITIVE,
    ZERO_OR_ONE,
    Targets,
)
from gpuboost.params import Params, warn_ignored

_LEVEL_OF_WEIGHT_ONE = 16.0  # The squared log error weighs larger predictions more.


def _squared(xp: Any, margin: Array, label: Array) -> tuple[Array, float]:
    return margin - label, 1.0


class SquaredError(Rebalanced):
    default_metric = "rmse"
    extra_metrics = ("mae",)
    loss = staticmethod(_squared)

    def positive_weight(self, targets: Targets) -> float:
        """Among real-valued labels, those that happen to be 1 are no positive class."""
        weight = self.params.scale_pos_weight
        if weight == 1 or targets.derive(_has_two_classes, self.params.verbosity):
            return weight
        return 1.0


def _has_two_classes(targets: Targets, verbosity: int | None) -> bool:
    own = bool(targets.backend.to_host(ZERO_OR_ONE.holds(targets.label).all()))
    if all(targets.collective.gather(own)):
        return True
    warn_ignored(["scale_pos_weight (it needs labels of 0 and 1)"], verbosity)
    return False


def _squared_log(xp: Any, margin: Array, log_label: Array, scale: Array) -> tuple[Array, Array]:
    # The loss has a pole at −1. Near it and beyond, the slope is held and the step leads back.
    level = xp.maximum(1 + margin, 0.1 * xp.exp(xp.minimum(log_label, 0.0)))
    error = xp.log(level) - log_label
    # The true curvature, 1 − error, vanishes and turns negative as the prediction grows. With
    # this floor a row's own step goes at most half of the way to the pole.
    curvature = xp.maximum(1 - error, 2 * error)
    # Hessians fall with the square of the prediction, and soon span more than fixed-point sums
    # hold. A weight that depends on the prediction alone leaves each row's best one where it is.
    weight = scale * xp.maximum(level / _LEVEL_OF_WEIGHT_ONE, 1.0)
    return weight * error / level, weight * curvature / (level * (2 * level - (1 + margin)))


def _log1p(xp: Any, values: Array) -> Array:
    return xp.log1p(values)


def _flatness(xp: Any, label: Array) -> Array:
    """About 1 / hessian of a row that is predicted well."""
    return label * label / xp.maximum((1 + label) / _LEVEL_OF_WEIGHT_ONE, 1.0)


def _log_labels(targets: Targets) -> tuple[Array, Array]:
    """Return ln(1 + label), and the factor that keeps hessians near 1 however large labels are."""
    backend = targets.backend
    scale = np.maximum(targets.mean(backend.map_rows(_flatness, targets.label)), 1)
    return backend.map_rows(_log1p, targets.label), backend.to_device(scale[:, None])


class SquaredLogError(Objective):
    default_metric = "rmsle"
    file_section = "reg_loss_param"  # Older releases of XGBoost ask for it, even empty.
    domain = ABOVE_MINUS_ONE
    derivatives = staticmethod(_squared_log)

    def operands(self, margin: Array, targets: Targets) -> tuple[Any, ...]:
        return targets.derive(_log_labels)

    def estimate_intercept(self, targets: Targets) -> np.ndarray:
        return np.expm1(targets.mean(targets.derive(_log_labels)[0]))


def _poisson(xp: Any, margin: Array, label: Array, damping: float) -> tuple[Array, Array]:
    rate = xp.exp(margin)
    return rate - label, rate * damping


class Poisson(LogLinked):
    default_metric = "poisson-nloglik"
    parameters = ("max_delta_step",)
    defaults = MappingProxyType({"max_delta_step": 0.7})
    file_section = "poisson_regression_param"
    domain = NON_NEGATIVE
    derivatives = staticmethod(_poisson)

    def operands(self, margin: Array, targets: Targets) -> tuple[Any, ...]:
        return targets.label, float(np.exp(self.params.max_delta_step))


def _gamma(xp: Any, margin: Array, label: Array) -> tuple[Array, Array]:
    ratio = label * xp.exp(-margin)
    return 1 - ratio, ratio


class Gamma(LogLinked):
    default_metric = "gamma-deviance"
    file_section = "reg_loss_param"
    domain = POSITIVE
    derivatives = staticmethod(_gamma)


def _tweedie(xp: Any, margin: Array, label: Array, power: float) -> tuple[Array, Array]:
    observed = label * xp.exp((1 - power) * margin)
    expected = xp.exp((2 - power) * margin)
    return expected - observed, (power - 1) * observed + (2 - power) * expected


class Tweedie(LogLinked):
    parameters = ("tweedie_variance_power",)
    file_section = "tweedie_regression_param"
    domain = NON_NEGATIVE
    derivatives = staticmethod(_tweedie)

    def __init__(self, params: Params) -> None:
        super().__init__(params)
        self.default_metric = f"tweedie-nloglik@{params.tweedie_variance_power:g}"

    def operands(self, margin: Array, targets: Targets) -> tuple[Any, ...]:
        return targets.label, self.params.tweedie_variance_power
