"""Scores that are computed with each round and fetched later, many in one transfer."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from gpuboost.backends.protocol import Backend
from gpuboost.backends.replay import DeviceLog, Repeated
from gpuboost.backends.state import Array
from gpuboost.boosting.custom import as_user_array
from gpuboost.boosting.learner import EvalState
from gpuboost.boosting.start import naming_set
from gpuboost.boosting.trainer import Trainer
from gpuboost.data.matrix import DMatrix
from gpuboost.metrics.base import Metric

CustomMetric = Callable[[Array, DMatrix], Any]  # Returns (name, score), or a list of them.
Scores = list[tuple[str, str, Any]]  # (data set, metric, score)


@dataclass(frozen=True)
class Scorer:
    """One metric on one data set."""

    data_name: str
    measure: Callable[[], list[Array]]  # Queues flat float64 totals, of the same sizes each time.
    finish: Callable[[list[np.ndarray]], list[tuple[str, Any]]]  # Turns them into named scores.
    is_replayable: bool


def metric_scorer(metric: Metric, watched: EvalState, name: str) -> Scorer:
    (targets,) = watched.targets

    def measure() -> list[Array]:
        with naming_set(name):
            return [metric.measure(watched.margin, targets)]

    def finish(totals: list[np.ndarray]) -> list[tuple[str, Any]]:
        return [(metric.name, metric.finish(totals[0], targets))]

    return Scorer(name, measure, finish, metric.is_replayable and targets.collective.size == 1)


def named_scores(results: Any) -> list[tuple[str, Any]]:
    """Return what a custom metric gave, one (name, score) or a list of them, as a list."""
    listed = results if isinstance(results, list) else [results]
    return [(name, float(score)) for name, score in listed]


def call_metric(
    custom: CustomMetric, backend: Backend, predictions: Array, data: DMatrix
) -> list[tuple[str, Any]]:
    shown = as_user_array(predictions, data)
    with backend.calling_out():
        return named_scores(custom(shown, data))


def make_scorers(
    trainer: Trainer,
    evals: Sequence[tuple[DMatrix, str]],
    custom: CustomMetric | None,
    custom_takes_margin: bool,
) -> list[Scorer]:
    """A custom metric is called as scores are fetched, which must then be done every round."""

    def custom_scorer(custom: CustomMetric, watched: EvalState, data: DMatrix, name: str) -> Scorer:
        def finish(totals: list[np.ndarray]) -> list[tuple[str, Any]]:
            backend, values = trainer.backend, watched.margin
            if not custom_takes_margin:
                values = trainer.objective.transform(backend, values)
            return call_metric(custom, backend, values, data)

        return Scorer(name, list, finish, False)

    scorers = []
    for data, name in evals:
        watched = trainer.watch(data, name)
        scorers += [metric_scorer(metric, watched, name) for metric in trainer.metrics]
        if custom is not None:
            scorers.append(custom_scorer(custom, watched, data, name))
    return scorers


class Scoreboard:
    """The totals of the rounds that have been queued."""

    def __init__(self, backend: Backend, scorers: list[Scorer]) -> None:
        self._scorers = scorers
        self._measures = [Repeated[list[Array]](backend, each.is_replayable) for each in scorers]
        self._log = DeviceLog(backend, np.float64)
        self._totals: list[list[Array]] = []  # The last round's, by scorer.
        self._n_rounds = 0

    def measure(self) -> None:
        """Queue a round's scores. The margins must be current."""
        pairs = zip(self._measures, self._scorers, strict=True)
        self._totals = [repeated(scorer.measure) for repeated, scorer in pairs]
        for totals in self._totals:
            for array in totals:
                self._log.append(array)
        self._n_rounds += 1

    def fetch(self) -> list[Scores]:
        """Wait for the queued rounds' scores."""
        n_rounds, self._n_rounds = self._n_rounds, 0
        borders = accumulate((len(a) for totals in self._totals for a in totals), initial=0)
        parts = (slice(*pair) for pair in pairwise(borders))
        by_scorer = [[next(parts) for _ in totals] for totals in self._totals]
        return [
            [
                (scorer.data_name, name, score)
                for scorer, own in zip(self._scorers, by_scorer, strict=True)
                for name, score in scorer.finish([row[part] for part in own])
            ]
            for row in (self._log.take().reshape(n_rounds, -1) if n_rounds else ())
        ]
