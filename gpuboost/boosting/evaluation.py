"""Scores that are computed at once and fetched later, many in one transfer."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from gpuboost.backends.protocol import Backend
from gpuboost.backends.state import Array
from gpuboost.boosting.trainer import Trainer, as_user_array
from gpuboost.data.matrix import DMatrix

CustomMetric = Callable[[Array, DMatrix], Any]  # Returns (name, score), or a list of them.
Scores = list[tuple[str, str, Any]]  # (data set, metric, score)


@dataclass(frozen=True)
class Reading:
    """One metric on one data set. `totals` is on the device, or None with nothing to fetch."""

    data_name: str
    metric_name: str
    totals: Array | None
    finish: Callable[[np.ndarray], float]


def measure(
    trainer: Trainer,
    evals: Sequence[tuple[DMatrix, str]],
    custom: CustomMetric | None,
    custom_takes_margin: bool,
) -> list[Reading]:
    readings = []
    for data, name in evals:
        watched = trainer.watch(data, name)
        (margin,) = trainer.margins(watched)
        (targets,) = watched.targets
        for metric in trainer.metrics:
            try:
                totals = metric.measure(margin, targets)
            except ValueError as error:
                raise ValueError(f"Evaluation set {name!r}: {error}") from None
            readings.append(
                Reading(name, metric.name, totals, partial(metric.finish, targets=targets))
            )
        if custom is not None:
            if not custom_takes_margin:
                margin = trainer.objective.transform(trainer.backend, margin)
            shown = as_user_array(margin, data)
            with trainer.backend.calling_out():
                results = custom(shown, data)
            for metric_name, score in results if isinstance(results, list) else [results]:
                readings.append(Reading(name, metric_name, None, partial(_known, float(score))))
    return readings


def _known(score: float, totals: np.ndarray) -> float:
    return score


def fetch(backend: Backend, groups: Sequence[Sequence[Reading]]) -> list[Scores]:
    """Return the scores of each group of readings, with one wait for the device."""
    arrays = [each.totals for group in groups for each in group if each.totals is not None]
    totals = backend.to_host(backend.xp.concatenate(arrays)) if arrays else np.empty(0)
    at = 0

    def score(reading: Reading) -> float:
        nonlocal at
        start, at = at, at + (0 if reading.totals is None else len(reading.totals))
        return reading.finish(totals[start:at])

    return [[(each.data_name, each.metric_name, score(each)) for each in group] for group in groups]
