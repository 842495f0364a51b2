"""Losses for a location other than the mean: pseudo-Huber, absolute, quantile and expectile."""

from typing import Any

import numpy as np

from gpuboost.backends import CPU
from gpuboost.backends.state import Array
from gpuboost.objectives.base import Objective, newton_step, one_derivative
from gpuboost.objectives.links import LEAST_RISE, accumulate, add_up_rises, sigmoid, sort_outputs
from gpuboost.objectives.targets import Targets, weighted
from gpuboost.params import Params

_QUANTILE_WIDTH = 0.04  # Of the rounded corner of the pinball loss, in typical residuals.
_LEAST_QUANTILE_CURVATURE = 3e-4


def _weighted_size(
    xp: Any, margin: Array, label: Array, weight: Array | None, takes_root: bool
) -> Array:
    size = xp.abs(margin - label)
    return weighted(xp, xp.sqrt(size) if takes_root else size, weight)


def _residual_sums(margin: Array, targets: Targets, takes_root: bool) -> tuple[Array, float]:
    """Return the weighted sums of |r| or √|r|, (n_outputs, 1), and the total weight."""
    args = margin, targets.label, targets.weight, takes_root
    sums = targets.sum(targets.backend.map_rows(_weighted_size, *args))
    return sums[:, None], targets.total_weight


def _label_quantiles(targets: Targets, label: Array, levels: tuple[float, ...]) -> np.ndarray:
    """Return the quantiles of one label column, (n_rows), over all workers."""
    backend = targets.backend
    alphas = np.array(levels)
    label = targets.gather_rows(label[None])[0]
    order = backend.order_rows(-label, None)
    weight, unit = targets.whole_weight
    if isinstance(weight, float):
        weight = backend.xp.full((1, len(label)), unit)
    masses = backend.xp.cumsum(weight[0].take(order))
    total = float(backend.to_host(masses[-1]))

    def reaching(wanted: np.ndarray) -> np.ndarray:
        places = backend.xp.searchsorted(masses, backend.to_device(wanted.clip(1, total)))
        return backend.to_host(label.take(order.take(places)))

    if not backend.to_host(((weight == 0) | (weight == unit)).all()):
        return reaching(alphas * total)
    # Weights of 0 and 1 only choose rows, so these interpolate as unweighted rows do.
    share, below = np.modf(alphas * (total / unit + 1))
    low, high = reaching(below * unit), reaching((below + 1) * unit)
    return low + share * (high - low)


def _medians(targets: Targets) -> np.ndarray:
    return np.concatenate([_label_quantiles(targets, label, (0.5,)) for label in targets.label])


def _pseudo_huber(
    xp: Any, margin: Array, label: Array, slope: float, size_sum: Array, total_weight: float
) -> tuple[Array, Array]:
    residual = margin - label
    flatness = 1 / (1 + (residual / slope) ** 2)
    # Where residuals dwarf δ, the loss is scaled up so that hessians still count as rows.
    secant = xp.sqrt(flatness) * xp.maximum(size_sum / (total_weight * slope), 1.0)
    # The true hessian, secant × flatness, holds for |r| ≤ δ. Beyond, it would overshoot without
    # bound, so it tends to the secant: the curvature of a parabola that lies above the loss.
    return residual * secant, secant * xp.maximum(flatness, 1 - flatness)


class PseudoHuber(Objective):
    default_metric = "mphe"
    parameters = ("huber_slope",)
    file_section = "pseudo_huber_param"
    derivatives = staticmethod(_pseudo_huber)

    def operands(self, margin: Array, targets: Targets) -> tuple[Any, ...]:
        return targets.label, self.params.huber_slope, *_residual_sums(margin, targets, False)

    def estimate_intercept(self, targets: Targets) -> np.ndarray:
        return _step_from(self, _medians(targets), targets)


def _step_from(objective: Objective, start: np.ndarray, targets: Targets) -> np.ndarray:
    operands = objective.operands(targets.backend.to_device(start[:, None]), targets)
    return newton_step(objective.derivatives, start, targets, *operands)


def _absolute(
    xp: Any, margin: Array, label: Array, root_sum: Array, total_weight: float
) -> tuple[Array, Array]:
    residual = margin - label
    typical = (root_sum / total_weight) ** 2
    secant = 1 / xp.sqrt(1 + (residual / xp.where(typical > 0, typical, 1.0)) ** 2)
    return residual * secant, secant


class AbsoluteError(Objective):
    """|r|, rounded off over the width of a typical residual, which is measured each round."""

    default_metric = "mae"
    derivatives = staticmethod(_absolute)

    def operands(self, margin: Array, targets: Targets) -> tuple[Any, ...]:
        return targets.label, *_residual_sums(margin, targets, True)

    def estimate_intercept(self, targets: Targets) -> np.ndarray:
        return _step_from(self, targets.mean(targets.label), targets)


def read_levels(params: Params, name: str, user: str) -> tuple[float, ...]:
    if not getattr(params, name):
        raise ValueError(f"{user} needs {name}: a number in [0, 1], or an ascending list of them.")
    return getattr(params, name)


class _AtLevels(Objective):
    """A loss with an output for each alpha, or with one alpha for each label column."""

    def __init__(self, params: Params) -> None:
        super().__init__(params)
        self.levels = read_levels(params, self.parameters[0], params.objective)
        self.has_several = len(self.levels) > 1

    def check(self, targets: Targets, n_outputs: int) -> None:
        if self.has_several:
            targets.check_labels(f"{self.params.objective} with several alphas", 1)
        else:
            super().check(targets, n_outputs)


def _quantile(
    xp: Any, margin: Array, label: Array, level: Array, root_sum: Array, total_weight: float
) -> tuple[Array, Array]:
    typical = (root_sum / total_weight) ** 2
    distance = (margin - label) / xp.where(typical > 0, _QUANTILE_WIDTH * typical, 1.0)
    side = xp.tanh(distance)
    secant = xp.maximum(xp.where(distance == 0, 1.0, side / distance), _LEAST_QUANTILE_CURVATURE)
    peak = xp.where(typical > 0, 0.5 / _QUANTILE_WIDTH, 0.0)
    return typical / 2 * (side + (1 - 2 * level)), peak * secant


class QuantileError(_AtLevels):
    default_metric = "quantile"
    parameters = ("quantile_alpha",)
    file_section = "quantile_loss_param"
    derivatives = staticmethod(_quantile)

    def __init__(self, params: Params) -> None:
        super().__init__(params)
        self.arrangement = sort_outputs if self.has_several else None  # Quantiles may cross.

    def operands(self, margin: Array, targets: Targets) -> tuple[Any, ...]:
        levels = targets.per_output(self.levels)
        return targets.label, levels, *_residual_sums(margin, targets, True)

    def estimate_intercept(self, targets: Targets) -> np.ndarray:
        return np.concatenate([_label_quantiles(targets, y, self.levels) for y in targets.label])


def asymmetric_square(xp: Any, prediction: Array, label: Array, level: Array) -> tuple[Any, Any]:
    residual = prediction - label
    share = xp.where(residual >= 0, 1 - level, level)
    return share * residual, share


def _through_rises(xp: Any, margin: Array, gradient: Array, hessian: Array) -> tuple[Any, Any]:
    slope = xp.where(xp.output_index(margin) == 0, 1.0, sigmoid(xp, margin))
    return slope * gradient, slope * slope * hessian


class ExpectileError(_AtLevels):
    """Of several expectiles, each after the first is a positive rise above the one before."""

    default_metric = "expectile"
    parameters = ("expectile_alpha",)
    file_section = "expectile_loss_param"

    def __init__(self, params: Params) -> None:
        super().__init__(params)
        self.derivatives = _through_rises if self.has_several else asymmetric_square
        self.arrangement = add_up_rises if self.has_several else None
        self.is_replayable = not self.has_several

    def operands(self, margin: Array, targets: Targets) -> tuple[Any, ...]:
        backend = targets.backend
        own = (targets.label, targets.per_output(self.levels))
        if not self.has_several:
            return own
        args = self.arrange(backend, margin), *own
        pair = [backend.map_rows(one_derivative, asymmetric_square, i, *args) for i in range(2)]
        for values in pair:  # A rise moves its own expectile and all later ones.
            accumulate(values[::-1])
        return tuple(pair)

    def estimate_intercept(self, targets: Targets) -> np.ndarray:
        start = np.resize(targets.mean(targets.label), self.count_outputs(targets))
        levels = targets.per_output(self.levels)
        return self.score_to_margin(
            newton_step(asymmetric_square, start, targets, targets.label, levels)
        )

    def score_to_margin(self, base_score: np.ndarray) -> np.ndarray:
        if not self.has_several:
            return base_score
        rises = np.maximum(np.diff(base_score) - LEAST_RISE, LEAST_RISE)
        return np.append(base_score[0], rises + np.log(-np.expm1(-rises)))

    def margin_to_score(self, intercept: np.ndarray) -> np.ndarray:
        return self.arrange(CPU, intercept[:, None])[:, 0]
