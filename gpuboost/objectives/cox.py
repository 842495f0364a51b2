"""Cox's partial likelihood, with Breslow's treatment of tied times."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from gpuboost.backends.state import Array
from gpuboost.objectives.base import LogLinked
from gpuboost.objectives.targets import Targets, weighted


@dataclass(frozen=True, eq=False)
class Periods:
    """The stretches from one event time up to the next. Period 0 comes before any event."""

    of_row: Array  # int32 (n_rows)
    from_last: Array  # The same, counted back from the last period.
    events: Array  # float64 (1, n_periods): the weight of the events that begin each.
    event_weight: float


def _event_weight(xp: Any, label: Array, weight: Array | None) -> Array:
    return weighted(xp, xp.where(label > 0, 1.0, 0.0), weight)


def find_periods(targets: Targets) -> Periods:
    backend = targets.backend
    label = targets.label[0]
    xp = backend.xp
    weight = backend.map_rows(_event_weight, label, targets.weight)
    event_weight = float(backend.to_host(targets.sum(weight))[0])
    if not event_weight:
        raise ValueError(
            "For survival:cox, label needs an event, which is a positive time of positive weight; "
            "every row from row 0 on is censored."
        )
    times = xp.unique(targets.gather_rows(xp.where(weight > 0, label, 0.0))[0])
    times = times[times > 0]
    of_row = xp.searchsorted(times, xp.abs(label), side="right").astype(np.int32)
    events = backend.sum_groups(weight[0], of_row, len(times) + 1, targets.collective)
    return Periods(of_row, len(times) - of_row, events[None], event_weight)


def _risk(xp: Any, margin: Array, weight: Array | None) -> Array:
    return weighted(xp, xp.exp(margin), weight)


def total_risks(margin: Array, targets: Targets) -> Array:
    """Return the risk of the rows that are still observed as each period begins, (1, n_periods)."""
    backend = targets.backend
    periods = targets.derive(find_periods)
    risks = backend.map_rows(_risk, margin, targets.weight)
    n_periods = periods.events.shape[1]
    leaving = backend.sum_groups(risks[0], periods.from_last, n_periods, targets.collective)
    return backend.running_sum(leaving[None])[:, ::-1]


def _hazards(xp: Any, events: Array, total_risk: Array, power: Array) -> Array:
    hazard = events / total_risk
    return xp.where(power == 1, hazard, hazard / total_risk)


def _cox(
    xp: Any, margin: Array, label: Array, weight: Array | None, hazard: Array, square: Array
) -> tuple[Array, Array]:
    risk = xp.exp(margin)
    expected = risk * hazard
    hessian = expected - weighted(xp, risk * risk * square, weight)
    return expected - (label > 0), xp.maximum(hessian, 0.0)


class Cox(LogLinked):
    """A label is a time, negative if the row was censored then."""

    task = "survival"
    default_metric = "cox-nloglik"
    derivatives = staticmethod(_cox)

    def count_outputs(self, targets: Targets) -> int:
        return 1

    def check(self, targets: Targets, n_outputs: int) -> None:
        super().check(targets, n_outputs)
        targets.derive(find_periods)

    def estimate_intercept(self, targets: Targets) -> np.ndarray:
        return np.zeros(1)  # A constant cancels from the likelihood.

    def operands(self, margin: Array, targets: Targets) -> tuple[Any, ...]:
        backend = targets.backend
        periods = targets.derive(find_periods)
        risks = total_risks(margin, targets)
        powers = targets.per_output((1.0, 2.0))
        steps = backend.map_rows(_hazards, periods.events, risks, powers)
        hazards = backend.running_sum(steps)
        return targets.label, targets.weight, *backend.take(hazards, periods.of_row)
