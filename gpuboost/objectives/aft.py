"""The accelerated failure time model: ln(time) is the margin plus scaled noise."""

import math
from typing import Any

import numpy as np

from gpuboost.backends.state import Array
from gpuboost.objectives.base import LEAST_HESSIAN, LogLinked
from gpuboost.objectives.links import sigmoid
from gpuboost.objectives.targets import Targets
from gpuboost.params import Params

# These three are in units of the noise.
_STEEPEST = 15.0
_OVERSHOOT = 2.0  # Newton's method converges from this far, under each distribution.
_WIDEST_ENTRY = 6.0  # How far a step may go into a censored row's interval.
_LEAST_LIKELIHOOD = 1e-12
_FARTHEST = 700.0  # Stands in for infinite noise; its exponential is finite.
_LEAST_MASS = 1e-290  # A smaller probability has lost its digits.


# A distribution has `shape`, which returns the density f and the first derivative and negated
# second derivative of ln f; and `tail`, the mass below z if `side` is 1 and above it if −1.


class _Normal:
    @staticmethod
    def shape(xp: Any, z: Array) -> tuple[Array, Array, Array]:
        return xp.exp(z * z * -0.5) * (2 * math.pi) ** -0.5, -z, 1.0

    @staticmethod
    def tail(xp: Any, z: Array, side: Array) -> Array:
        return xp.erfc(z * side * -(0.5**0.5)) * 0.5


class _Logistic:
    @staticmethod
    def shape(xp: Any, z: Array) -> tuple[Array, Array, Array]:
        odds = xp.exp(-xp.abs(z))
        density = odds / (1 + odds) ** 2
        return density, xp.tanh(z * -0.5), 2 * density

    @staticmethod
    def tail(xp: Any, z: Array, side: Array) -> Array:
        return sigmoid(xp, z * side)


class _Extreme:
    @staticmethod
    def shape(xp: Any, z: Array) -> tuple[Array, Array, Array]:
        hazard = xp.exp(z)
        return xp.exp(z - hazard), 1 - hazard, hazard

    @staticmethod
    def tail(xp: Any, z: Array, side: Array) -> Array:
        exponent = -xp.exp(z)
        return xp.where(side > 0, -xp.expm1(exponent), xp.exp(exponent))


_DISTRIBUTIONS = {"normal": _Normal, "logistic": _Logistic, "extreme": _Extreme}


def _interval(
    xp: Any, margin: Array, log_lower: Array, log_upper: Array, noise: Any, scale: float
) -> tuple[Array, Array, Array]:
    """Return the bounds of the noise, and its probability of lying between them."""
    low, high = (
        xp.minimum(xp.maximum((bound - margin) / scale, -_FARTHEST), _FARTHEST)
        for bound in (log_lower, log_upper)
    )
    side = xp.where(low > 0, -1.0, 1.0)  # The smaller tails do not cancel.
    return low, high, side * (noise.tail(xp, high, side) - noise.tail(xp, low, side))


def aft_loss(
    xp: Any, margin: Array, log_lower: Array, log_upper: Array, noise: Any, scale: float
) -> Array:
    low, _, mass = _interval(xp, margin, log_lower, log_upper, noise, scale)
    is_known = log_lower == log_upper
    likelihood = xp.where(is_known, noise.shape(xp, low)[0] / scale, mass)
    # The floor is on the density of the log time, which is the same in any unit.
    return xp.where(is_known, log_lower, 0.0) - xp.log(xp.maximum(likelihood, _LEAST_LIKELIHOOD))


def _aft(
    xp: Any, margin: Array, log_lower: Array, log_upper: Array, noise: Any, scale: float
) -> tuple[Array, Array]:
    low, high, mass = _interval(xp, margin, log_lower, log_upper, noise, scale)
    low_density, low_slope, low_curvature = noise.shape(xp, low)
    high_density, high_slope, high_curvature = noise.shape(xp, high)
    slope = (high_density - low_density) / mass
    curvature = slope * slope - (high_density * high_slope - low_density * low_slope) / mass
    # A time that is known has no mass. An interval far in a tail acts as its nearer bound does.
    is_point = mass < _LEAST_MASS
    is_above = low > 0
    slope = xp.where(is_point, xp.where(is_above, low_slope, high_slope), slope)
    curvature = xp.where(is_point, xp.where(is_above, low_curvature, high_curvature), curvature)
    # In a tail the loss is nearly straight, and its own curvature would throw a row far past its
    # time. The floor ends a row's step near its bounds; a slope that is cut off leads to them.
    distance = xp.maximum(low, 0.0) + xp.maximum(-high, 0.0)
    steepness = xp.minimum(xp.abs(slope), _STEEPEST)
    longest_step = distance + xp.minimum(high - low, _WIDEST_ENTRY) + _OVERSHOOT
    floored = xp.maximum(xp.minimum(curvature, _STEEPEST), steepness / longest_step)
    curvature = xp.where(steepness < _STEEPEST, floored, _STEEPEST / xp.maximum(distance, 1.0))
    gradient = xp.where(slope < 0, -steepness, steepness) / scale
    return gradient, xp.maximum(curvature / (scale * scale), LEAST_HESSIAN)


def _typical_log_time(xp: Any, log_lower: Array, log_upper: Array, which: Array) -> Array:
    """Output 0 is the mean of the bounds that are known, and output 1 whether any is."""
    n_known = (
        2.0 - xp.where(xp.isinf(log_lower), 1.0, 0.0) - xp.where(xp.isinf(log_upper), 1.0, 0.0)
    )
    total = xp.where(xp.isinf(log_lower), 0.0, log_lower) + xp.where(
        xp.isinf(log_upper), 0.0, log_upper
    )
    return xp.where(which == 0, total / xp.maximum(n_known, 1.0), xp.minimum(n_known, 1.0))


def _log_time(xp: Any, time: Array) -> Array:
    return xp.log(xp.maximum(time, 0.0))


def read_bounds(targets: Targets) -> tuple[Array, Array]:
    """Check the bounds of the times and return their logarithms, each (1, n_rows)."""
    info = targets.info
    if info.label_lower_bound is None or info.label_upper_bound is None:
        raise ValueError(
            "survival:aft and its metrics need label_lower_bound and label_upper_bound; "
            "pass both when building the matrix."
        )
    lower, upper = targets.upload(info.label_lower_bound), targets.upload(info.label_upper_bound)
    is_time = ((lower >= 0) & (lower < np.inf)) | (lower == -np.inf)
    targets.require("label_lower_bound", lower, is_time, "a finite time ≥ 0")
    is_later = (upper > 0) & (upper >= lower)
    targets.require("label_upper_bound", upper, is_later, "> 0 and ≥ label_lower_bound")
    return targets.backend.map_rows(_log_time, lower), targets.backend.map_rows(_log_time, upper)


def aft_operands(params: Params, targets: Targets) -> tuple[Any, ...]:
    noise = _DISTRIBUTIONS[params.aft_loss_distribution]
    return *targets.derive(read_bounds), noise, params.aft_loss_distribution_scale


class AcceleratedFailureTime(LogLinked):
    task = "survival"
    default_metric = "aft-nloglik"
    parameters = ("aft_loss_distribution", "aft_loss_distribution_scale")
    file_section = "aft_loss_param"
    derivatives = staticmethod(_aft)

    def count_outputs(self, targets: Targets) -> int:
        return 1

    def check(self, targets: Targets, n_outputs: int) -> None:
        targets.derive(read_bounds)

    def estimate_intercept(self, targets: Targets) -> np.ndarray:
        args = *targets.derive(read_bounds), targets.per_output((0.0, 1.0))
        total, share = targets.mean(targets.backend.map_rows(_typical_log_time, *args))
        return np.array([total / (share or 1)])

    def operands(self, margin: Array, targets: Targets) -> tuple[Any, ...]:
        return aft_operands(self.params, targets)
