"""Scores of censored times. They read the margin as a log hazard ratio or a log time."""

from typing import Any

import numpy as np

from gpuboost.backends.state import Array
from gpuboost.collective import SOLO
from gpuboost.metrics.base import MeanLoss, Metric
from gpuboost.objectives.aft import AcceleratedFailureTime, aft_loss, aft_operands, read_bounds
from gpuboost.objectives.cox import find_periods, total_risks
from gpuboost.objectives.links import exponential, identity
from gpuboost.objectives.targets import Targets, weighted


class _OfLogMargin(Metric):
    needs_one_output = True

    def configure(self, suffix: str) -> None:
        super().configure(suffix)
        if self.link not in (identity, exponential):  # A custom objective has the identity.
            raise ValueError(
                f"eval_metric {self.name} needs a survival:* objective, "
                f"not {self.params.objective}."
            )
        self.link = identity


def _log_risk(xp: Any, total_risk: Array, events: Array) -> Array:
    return weighted(xp, xp.log(total_risk), events)


def _event_margin(xp: Any, margin: Array, label: Array, weight: Array | None) -> Array:
    return weighted(xp, xp.where(label > 0, margin, 0.0), weight)


class CoxLikelihood(_OfLogMargin):
    calls_only_stages = True

    def check(self, targets: Targets, n_outputs: int) -> None:
        targets.check_labels(self.name, 1)

    def total(self, margin: Array, targets: Targets) -> Array:
        backend = targets.backend
        events = targets.derive(find_periods).events
        by_period = backend.map_rows(_log_risk, total_risks(margin, targets), events)
        by_row = backend.map_rows(_event_margin, margin, targets.label, targets.weight)
        # All workers have the periods.
        return backend.join([backend.exact_sum(by_period, SOLO), targets.sum(by_row)])

    def finish(self, totals: np.ndarray, targets: Targets) -> float:
        return float(totals[0] - totals[1]) / targets.derive(find_periods).event_weight


class _OfBounds(_OfLogMargin, MeanLoss):
    def check(self, targets: Targets, n_outputs: int) -> None:
        targets.derive(read_bounds)


class AftLikelihood(_OfBounds):
    parameters = AcceleratedFailureTime.parameters
    loss = staticmethod(aft_loss)

    def operands(self, targets: Targets) -> tuple[Any, ...]:
        return aft_operands(self.params, targets)


def _is_within(xp: Any, margin: Array, log_lower: Array, log_upper: Array) -> Array:
    return (margin >= log_lower) & (margin <= log_upper)


class IntervalAccuracy(_OfBounds):
    maximize = True
    loss = staticmethod(_is_within)

    def operands(self, targets: Targets) -> tuple[Any, ...]:
        return targets.derive(read_bounds)
