"""Error rates and log-losses."""

from typing import Any

import numpy as np

from gpuboost.backends.state import Array
from gpuboost.metrics.base import MeanLoss, Metric
from gpuboost.objectives.classification import class_labels
from gpuboost.objectives.links import Formula, best_class, identity
from gpuboost.objectives.targets import UNIT_INTERVAL, ZERO_OR_ONE, Domain, Targets, weighted

LEAST_PROBABILITY = 1e-16
_ANY_NUMBER = Domain("a threshold", lambda number: True)


def _log_loss(xp: Any, probability: Array, label: Array) -> Array:
    if_positive = xp.log(xp.maximum(probability, LEAST_PROBABILITY))
    if_negative = xp.log(xp.maximum(1 - probability, LEAST_PROBABILITY))
    return (label - 1) * if_negative - label * if_positive


class LogLoss(MeanLoss):
    domain = UNIT_INTERVAL
    loss = staticmethod(_log_loss)

    def configure(self, suffix: str) -> None:
        super().configure(suffix)
        self.link = self.objective.probability_link or self.link
        if self.objective.task in ("ranking", "survival"):
            raise ValueError(
                f"eval_metric logloss needs probabilities, which {self.params.objective} does not "
                f"predict; its own metric is {self.objective.default_metric}."
            )


def _error(xp: Any, prediction: Array, label: Array, threshold: float) -> Array:
    return xp.abs((prediction > threshold) - label)


class ErrorRate(MeanLoss):
    domain = UNIT_INTERVAL
    loss = staticmethod(_error)

    def configure(self, suffix: str) -> None:
        self.threshold = self.read_number(suffix, _ANY_NUMBER) if suffix else 0.5

    def operands(self, targets: Targets) -> tuple[Any, ...]:
        return targets.label, self.threshold


class _ClassLoss(MeanLoss):
    """Its formula takes the margins."""

    def configure(self, suffix: str) -> None:
        super().configure(suffix)
        if not self.is_multiclass:
            raise ValueError(
                f"eval_metric {self.name} needs a multi:* objective with num_class; "
                f"for {self.params.objective} the like of it is {self.name[1:]}."
            )
        self.link = identity

    def check(self, targets: Targets, n_outputs: int) -> None:
        targets.check_labels(self.name, 1, class_labels(n_outputs))


def _class_log_loss(xp: Any, margin: Array, label: Array) -> Array:
    shifted = margin - xp.max_outputs(margin)
    own = xp.sum_outputs(shifted * (xp.output_index(margin) == label))
    loss = xp.log(xp.sum_outputs(xp.exp(shifted))) - own
    return xp.minimum(loss, -float(np.log(LEAST_PROBABILITY)))


class ClassLogLoss(_ClassLoss):
    loss = staticmethod(_class_log_loss)


def _class_error(xp: Any, margin: Array, label: Array) -> Array:
    return best_class(xp, margin) != label


class ClassErrorRate(_ClassLoss):
    loss = staticmethod(_class_error)


def _f1_terms(
    xp: Any,
    margin: Array,
    label: Array,
    weight: Array | None,
    link: Formula,
    threshold: float | None,
    counts_both: bool,
) -> Array:
    """By output: the rows both predicted and labelled positive, or each of those kinds added."""
    if threshold is None:
        predicted = xp.where(xp.output_index(margin) == best_class(xp, margin), 1.0, 0.0)
        label = xp.where(xp.output_index(margin) == label, 1.0, 0.0)
    else:
        predicted = xp.where(link(xp, margin) > threshold, 1.0, 0.0)
    return weighted(xp, predicted * label if counts_both else predicted + label, weight)


class F1(Metric):
    """Of the positive class; of several classes or label columns, the mean of theirs."""

    maximize = True
    calls_only_stages = True
    domain = ZERO_OR_ONE

    def configure(self, suffix: str) -> None:
        self.threshold: float | None = None
        if self.is_multiclass:
            super().configure(suffix)
        else:
            self.link = self.objective.probability_link or self.link
            self.threshold = self.read_number(suffix, _ANY_NUMBER) if suffix else 0.5

    def check(self, targets: Targets, n_outputs: int) -> None:
        if self.is_multiclass:
            targets.check_labels(self.name, 1, class_labels(n_outputs))
        else:
            super().check(targets, n_outputs)

    def total(self, margin: Array, targets: Targets) -> Array:
        backend = targets.backend
        args = margin, targets.label, targets.weight, self.link, self.threshold
        sums = [targets.sum(backend.map_rows(_f1_terms, *args, both)) for both in (True, False)]
        return backend.join(sums)

    def finish(self, totals: np.ndarray, targets: Targets) -> float:
        hits, counts = totals.reshape(2, -1)
        scores = 2 * hits / np.where(counts > 0, counts, 1)
        return float(scores[counts > 0].mean() if self.is_multiclass else scores.mean())
