"""Mean errors and likelihoods of real-valued predictions."""

from typing import Any

import numpy as np

from gpuboost.backends.state import Array
from gpuboost.metrics.base import MeanLoss, Metric
from gpuboost.objectives.links import Formula
from gpuboost.objectives.robust import asymmetric_square, read_levels
from gpuboost.objectives.targets import ABOVE_MINUS_ONE, NON_NEGATIVE, Domain, Targets, weighted

_SMALL = 1e-6  # Keeps a logarithm's argument positive.
_LEAST_RATE = 1e-16
_MEAN_ROUNDING = 2.0**-50  # Constant labels may differ from their mean by this share.
_TWEEDIE_POWERS = Domain("a power in [1, 2)", lambda power: 1 <= power < 2)


def _squared(xp: Any, prediction: Array, label: Array) -> Array:
    return (prediction - label) ** 2


class RootMeanSquare(MeanLoss):
    loss = staticmethod(_squared)

    def finish(self, totals: np.ndarray, targets: Targets) -> float:
        return super().finish(totals, targets) ** 0.5


def _weighted_square(
    xp: Any, link: Formula, margin: Array, label: Array, weight: Array | None
) -> Array:
    return weighted(xp, _squared(xp, link(xp, margin), label), weight)


def _label_variances(targets: Targets) -> np.ndarray:
    backend = targets.backend
    means = targets.mean(targets.label)
    squares = backend.map_rows(_squared, backend.to_device(means[:, None]), targets.label)
    variances = targets.mean(squares)
    return np.where(variances > (_MEAN_ROUNDING * means) ** 2, variances, 0)


class Determination(Metric):
    """R², as the mean over outputs. Constant labels score 1 if predicted exactly, and else 0."""

    maximize = True
    calls_only_stages = True

    def check(self, targets: Targets, n_outputs: int) -> None:
        super().check(targets, n_outputs)
        targets.derive(_label_variances)

    def total(self, margin: Array, targets: Targets) -> Array:
        args = self.link, margin, targets.label, targets.weight
        return targets.sum(targets.backend.map_rows(_weighted_square, *args))

    def finish(self, totals: np.ndarray, targets: Targets) -> float:
        errors = totals / targets.total_weight
        variances = targets.derive(_label_variances)
        unexplained = np.divide(errors, variances, out=np.sign(errors), where=variances > 0)
        return float(1 - unexplained.mean())


def _squared_log(xp: Any, prediction: Array, label: Array) -> Array:
    return (xp.log1p(xp.maximum(prediction, _SMALL - 1)) - xp.log1p(label)) ** 2


class RootMeanSquareLog(RootMeanSquare):
    domain = ABOVE_MINUS_ONE
    loss = staticmethod(_squared_log)


def _absolute(xp: Any, prediction: Array, label: Array) -> Array:
    return xp.abs(prediction - label)


class MeanAbsolute(MeanLoss):
    loss = staticmethod(_absolute)


def _relative(xp: Any, prediction: Array, label: Array) -> Array:
    return xp.abs((prediction - label) / label)


class MeanRelative(MeanLoss):
    domain = Domain("other than 0", lambda label: label != 0)
    loss = staticmethod(_relative)


def _pseudo_huber(xp: Any, prediction: Array, label: Array, slope: float) -> Array:
    squared = (prediction - label) ** 2
    return squared / (xp.sqrt(1 + squared / (slope * slope)) + 1)  # δ²(√q − 1), not cancelling.


class MeanPseudoHuber(MeanLoss):
    parameters = ("huber_slope",)
    loss = staticmethod(_pseudo_huber)

    def operands(self, targets: Targets) -> tuple[Any, ...]:
        return targets.label, self.params.huber_slope


class _AtLevels(MeanLoss):
    """A loss with an alpha for each output, or one for all."""

    def configure(self, suffix: str) -> None:
        super().configure(suffix)
        self.levels = read_levels(self.params, self.parameters[0], f"eval_metric {self.name}")

    def check(self, targets: Targets, n_outputs: int) -> None:
        if len(self.levels) == 1:
            super().check(targets, n_outputs)
        elif len(self.levels) != n_outputs or self.is_multiclass:
            raise ValueError(
                f"{self.name}_alpha has {len(self.levels)} values for {n_outputs} output(s)."
            )
        else:
            targets.check_labels(f"{self.name} with several alphas", 1)

    def operands(self, targets: Targets) -> tuple[Any, ...]:
        return targets.label, targets.per_output(self.levels)


def _pinball(xp: Any, prediction: Array, label: Array, level: Array) -> Array:
    residual = prediction - label
    return residual * ((residual >= 0) - level)


class Pinball(_AtLevels):
    parameters = ("quantile_alpha",)
    loss = staticmethod(_pinball)


def _asymmetric_square(xp: Any, prediction: Array, label: Array, level: Array) -> Array:
    return asymmetric_square(xp, prediction, label, level)[0] * (prediction - label)


class AsymmetricSquare(_AtLevels):
    parameters = ("expectile_alpha",)
    loss = staticmethod(_asymmetric_square)


def _log_factorial(xp: Any, label: Array) -> Array:
    return xp.lgamma(label + 1)


def _log_factorials(targets: Targets) -> Array:
    return targets.backend.map_rows(_log_factorial, targets.label)


def _poisson(xp: Any, prediction: Array, label: Array, log_factorial: Array) -> Array:
    rate = xp.maximum(prediction, _LEAST_RATE)
    return log_factorial + rate - label * xp.log(rate)


class PoissonLikelihood(MeanLoss):
    domain = NON_NEGATIVE
    loss = staticmethod(_poisson)

    def operands(self, targets: Targets) -> tuple[Any, ...]:
        return targets.label, targets.derive(_log_factorials)


def _poisson_deviance(xp: Any, prediction: Array, label: Array) -> Array:
    rate = xp.maximum(prediction, _LEAST_RATE)
    return 2 * (xp.where(label > 0, label * xp.log(label / rate), 0.0) - label + rate)


class PoissonDeviance(MeanLoss):
    domain = NON_NEGATIVE
    loss = staticmethod(_poisson_deviance)


def _gamma(xp: Any, prediction: Array, label: Array) -> Array:
    mean = xp.maximum(prediction, _LEAST_RATE)
    return label / mean + xp.log(mean)


class GammaLikelihood(MeanLoss):
    domain = NON_NEGATIVE
    loss = staticmethod(_gamma)


def _gamma_deviance(xp: Any, prediction: Array, label: Array) -> Array:
    ratio = (label + _SMALL) / (xp.maximum(prediction, 0.0) + _SMALL)
    return 2 * (ratio - 1 - xp.log(ratio))


class GammaDeviance(MeanLoss):
    domain = NON_NEGATIVE
    loss = staticmethod(_gamma_deviance)


def _tweedie(xp: Any, prediction: Array, label: Array, power: float) -> Array:
    mean = xp.maximum(prediction, _LEAST_RATE)
    return xp.power(mean, 1 - power) * (mean / (2 - power) - label / (1 - power))


class TweedieLikelihood(MeanLoss):
    parameters = ("tweedie_variance_power",)
    domain = NON_NEGATIVE

    def configure(self, suffix: str) -> None:
        power = self.params.tweedie_variance_power
        self.power = self.read_number(suffix, _TWEEDIE_POWERS) if suffix else power
        # At 1 the general form divides by 0; less a term of the labels, its limit is Poisson's.
        self.loss, self.last = (_poisson, 0.0) if self.power == 1 else (_tweedie, self.power)

    def operands(self, targets: Targets) -> tuple[Any, ...]:
        return targets.label, self.last
