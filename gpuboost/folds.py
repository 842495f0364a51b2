"""The folds of a cross-validation, and how their rounds are run: together, or one by one."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from gpuboost.backends import home_of
from gpuboost.backends.state import Array
from gpuboost.booster import Booster
from gpuboost.boosting.evaluation import CustomMetric, Reading, Scores, fetch
from gpuboost.boosting.loop import run_rounds, standard_callbacks
from gpuboost.boosting.trainer import CustomObjective, Trainer, as_user_array
from gpuboost.callback import EvalsLog
from gpuboost.config import config_context
from gpuboost.data.info import RowInfo
from gpuboost.data.matrix import DMatrix
from gpuboost.data.splits import Split
from gpuboost.metrics import make_metrics
from gpuboost.metrics.base import MeanLoss
from gpuboost.objectives.targets import Targets
from gpuboost.params import Given
from gpuboost.plan import FitPlan, weight_removes_rows
from gpuboost.training import BoosterRounds


@dataclass
class Fold:
    """With the attributes that XGBoost's callbacks know."""

    bst: Booster
    data: DMatrix
    split: Split

    @cached_property
    def dtrain(self) -> DMatrix:
        return self.data.slice(self.split[0], allow_groups=True)

    @cached_property
    def dtest(self) -> DMatrix:
        return self.data.slice(self.split[1], allow_groups=True)

    def side(self, name: str) -> DMatrix:
        return self.dtrain if name == "train" else self.dtest

    def with_booster(self, booster: Booster) -> Fold:
        fold = replace(self, bst=booster)
        vars(fold).update(vars(self) | {"bst": booster})  # Keeps matrices that fpreproc made.
        return fold


class Folds:
    """The model that callbacks see in cross-validation."""

    worker_rank = 0

    def __init__(self, folds: list[Fold]) -> None:
        self.folds = folds
        self.flush: Callable[[], None] = lambda: None  # Completes models that grow together.

    @property
    def cvfolds(self) -> list[Fold]:
        self.flush()
        return self.folds

    @property
    def rewrites_rounds(self) -> bool:
        return self.folds[0].bst.rewrites_rounds

    @property
    def best_iteration(self) -> int:
        return self.folds[0].bst.best_iteration

    @property
    def best_score(self) -> float:
        return self.folds[0].bst.best_score

    def num_boosted_rounds(self) -> int:
        return self.cvfolds[0].bst.num_boosted_rounds()

    def attr(self, key: str) -> str | None:
        return self.folds[0].bst.attr(key)

    def set_attr(self, **attributes: Any) -> None:
        for fold in self.folds:
            fold.bst.set_attr(**attributes)

    def set_param(self, params: Given | str, value: Any = None) -> None:
        for fold in self.folds:
            fold.bst.set_param(params, value)

    def copy(self) -> Folds:
        return Folds([fold.with_booster(fold.bst.copy()) for fold in self.cvfolds])

    def __getitem__(self, rounds: slice) -> Folds:
        return Folds([fold.with_booster(fold.bst[rounds]) for fold in self.cvfolds])


def _summarise(by_fold: Sequence[Scores]) -> Scores:
    """Return each score's mean and deviation over the folds."""
    table = np.array([[score for _, _, score in scores] for scores in by_fold])
    pairs = zip(table.mean(axis=0).tolist(), table.std(axis=0).tolist(), strict=True)
    return [(data, name, pair) for (data, name, _), pair in zip(by_fold[0], pairs, strict=True)]


def _weighing_only(info: RowInfo, rows: np.ndarray) -> RowInfo:
    weight = np.bincount(rows, minlength=info.n_rows).astype(np.float32)
    if info.row_weight is not None:
        weight = home_of(info.row_weight).to_device(weight) * info.row_weight
    return replace(info, weight=weight)


class _Together:
    """Implements `Rounds`. All folds share one set of bins and grow in the same launches, each
    giving weight 0 to the rows it holds out; those rows' margins then come for free."""

    def __init__(self, model: Folds, sides: Sequence[str], custom: CustomMetric | None) -> None:
        self.model, self.sides, self.custom = model, sides, custom
        self.lead = model.folds[0].bst
        self.data = data = model.folds[0].data
        self.infos = [_weighing_only(data.info, fold.split[0]) for fold in model.folds]
        self._start([])
        self.backend = self.trainer.backend
        self.tests = [
            Targets(self.backend, data.collective, _weighing_only(data.info, fold.split[1]))
            for fold in model.folds
        ]
        self.can_run_ahead = self.backend.queues_work and custom is None
        model.flush = self._flush

    def _start(self, models: list[Any]) -> None:
        self.trainer = Trainer(self.lead.params, self.data, models, folds=self.infos)
        for fold, model in zip(self.model.folds, self.trainer.models, strict=True):
            fold.bst.model = model

    def _flush(self) -> None:
        with self.backend.activate():
            self.trainer.learner.flush()

    def advance(self) -> list[list[Reading]]:
        params = self.lead.params
        if not self.trainer.serves(self.data, params):  # A callback changed the parameters.
            self._flush()
            self._start(self.trainer.models)
        trainer = self.trainer
        with self.backend.activate(params.nthread):
            trainer.step(params.learning_rate)
            return self._measure(trainer)

    def _targets(self, side: str) -> list[Targets]:
        return self.trainer.train.targets if side == "train" else self.tests

    def _measure(self, trainer: Trainer) -> list[list[Reading]]:
        """Return each fold's readings, by side and then by metric."""
        margins, sides = trainer.margins(trainer.train), list(map(self._targets, self.sides))
        readings: list[list[list[Reading]]] = [[[] for _ in sides] for _ in margins]
        for metric in trainer.metrics:
            is_checked = metric in self.tests[0].cache
            if is_checked and isinstance(metric, MeanLoss) and len(margins[0]) == 1:
                # A small table's round is bound by the number of launches.
                stacked = metric.totals_of_models(trainer.train.margin, self.tests[0], self.weights)
                totals = [list(side[:, None]) for side in stacked]
            else:
                totals = [list(map(metric.measure, margins, side)) for side in sides]
            for at, (name, side, by_fold) in enumerate(zip(self.sides, sides, totals, strict=True)):
                for own, targets, total in zip(readings, side, by_fold, strict=True):
                    finish = partial(metric.finish, targets=targets)
                    own[at].append(Reading(name, metric.name, total, finish))
        for own, fold, margin in zip(readings, self.model.folds, margins, strict=True):
            for at, name in enumerate(self.sides if self.custom else ()):
                own[at] += self._custom_readings(fold, name, margin)
        return [[reading for side in own for reading in side] for own in readings]

    def _custom_readings(self, fold: Fold, side: str, margin: Array) -> list[Reading]:
        assert self.custom is not None
        rows, data = self.backend.to_device(fold.split[side == "test"]), fold.side(side)
        own = self.backend.xp.ascontiguousarray(margin[:, rows])
        predictions = as_user_array(self.trainer.objective.transform(self.backend, own), data)
        results = self.custom(predictions, data)
        return [
            Reading(side, name, None, lambda totals, score=float(score): score)  # type: ignore[misc]
            for name, score in (results if isinstance(results, list) else [results])
        ]

    @cached_property
    def weights(self) -> list[Array]:
        stack = self.backend.xp.stack
        return [stack([targets.weight for targets in self._targets(side)]) for side in self.sides]

    def collect(self, queued: list[list[list[Reading]]]) -> list[Scores]:
        with self.backend.activate():
            self.trainer.learner.wait()
            scores = iter(fetch(self.backend, [fold for folds in queued for fold in folds]))
        return [_summarise([next(scores) for _ in folds]) for folds in queued]

    def take_back(self, n_rounds: int) -> None:
        for fold in self.model.cvfolds:
            fold.bst.drop_last_rounds(n_rounds)

    def close(self) -> None:
        self.model.flush = lambda: None
        backend, trainer = self.backend, self.trainer
        vars(self).clear()  # The held-out weights go before the pool is emptied.
        with backend.activate():
            trainer.close()


class _Apart:
    """Implements `Rounds` with an ordinary fit for each fold."""

    def __init__(
        self,
        model: Folds,
        sides: Sequence[str],
        objective: CustomObjective | None,
        metric: CustomMetric | None,
    ) -> None:
        self.fits = [
            BoosterRounds(
                f.bst, f.dtrain, [(f.side(name), name) for name in sides], objective, metric
            )
            for f in model.folds
        ]
        self.can_run_ahead = all(fit.can_run_ahead for fit in self.fits)

    def advance(self) -> list[list[Reading]]:
        return [fit.advance() for fit in self.fits]

    def collect(self, queued: list[list[list[Reading]]]) -> list[Scores]:
        by_fold = [fit.collect([folds[i] for folds in queued]) for i, fit in enumerate(self.fits)]
        return [_summarise(scores) for scores in zip(*by_fold, strict=True)]

    def take_back(self, n_rounds: int) -> None:
        for fit in self.fits:
            fit.take_back(n_rounds)

    def close(self) -> None:
        for fit in self.fits:
            fit.booster.reset()


def _can_grow_together(booster: Booster, data: DMatrix) -> bool:
    return (
        weight_removes_rows(booster.params)
        and not booster.rewrites_rounds
        and data.info.query_offsets is None
        and data.suits_bins
        and all(metric.is_pointwise for metric in make_metrics(booster.objective))
    )


def run_folds(
    plan: FitPlan,
    model: Folds,
    *,
    may_share: bool = True,
    scores_training: bool = True,
    show_stdv: bool = True,
) -> tuple[Folds, EvalsLog]:
    """Train the folds by the plan's rounds, functions and callbacks. Return them and their scores.

    `may_share` says that each fold is still a split of one matrix, under the same parameters.
    """
    callbacks = standard_callbacks(
        plan.callbacks, plan.verbose, plan.early_stopping_rounds, plan.maximize, show_stdv
    )
    first, sides = model.folds[0], ("train", "test") if scores_training else ("test",)
    log: EvalsLog = {}
    with config_context(verbosity=first.bst.params.verbosity):
        rounds: _Together | _Apart
        if may_share and plan.objective is None and _can_grow_together(first.bst, first.data):
            rounds = _Together(model, sides, plan.metric)
        else:
            rounds = _Apart(model, sides, plan.objective, plan.metric)
        try:
            return run_rounds(model, rounds, plan.n_rounds, callbacks, log), log
        finally:
            rounds.close()
