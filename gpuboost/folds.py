"""The folds of a cross-validation, and how their rounds are run: together, or one by one."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from gpuboost.backends import home_of
from gpuboost.backends.state import Array
from gpuboost.booster import Booster
from gpuboost.boosting.evaluation import CustomMetric, Scoreboard, Scorer, Scores, call_metric
from gpuboost.boosting.loop import first_lookahead, run_rounds, standard_callbacks
from gpuboost.boosting.trainer import Trainer
from gpuboost.callback import EvalsLog
from gpuboost.config import config_context
from gpuboost.data.info import RowInfo
from gpuboost.data.matrix import DMatrix
from gpuboost.data.splits import Split
from gpuboost.metrics import make_metrics, mean_and_deviation, over_folds
from gpuboost.metrics.base import MeanLoss, Metric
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
    def _rewrites_rounds(self) -> bool:
        return self.folds[0].bst._rewrites_rounds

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


def _scorer_of_folds(metric: Metric, trainer: Trainer, members: list[Targets], side: str) -> Scorer:
    margins, stacked = trainer.margins(trainer.train), trainer.train.margin

    def measure() -> list[Array]:
        return list(map(metric.measure, margins, members))

    def finish(totals: Iterable[np.ndarray]) -> list[tuple[str, Any]]:
        return [(metric.name, mean_and_deviation(list(map(metric.finish, totals, members))))]

    if not isinstance(metric, MeanLoss) or len(margins[0]) > 1:
        return Scorer(side, measure, finish, metric.is_replayable)
    # A small table's round is bound by the number of launches, so all folds share them.
    measure()  # Checks the labels.
    weights = [trainer.backend.xp.stack([targets.weight for targets in members])]
    together = partial(metric.totals_of_models, stacked, members[0], weights)
    return Scorer(side, together, lambda totals: finish(totals[0][:, None]), metric.is_replayable)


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
        self.infos = [_weighing_only(data._info, fold.split[0]) for fold in model.folds]
        self.trainer = self._start([])
        self.backend = self.trainer.backend
        self.tests = [
            Targets(self.backend, data._collective, _weighing_only(data._info, fold.split[1]))
            for fold in model.folds
        ]
        self.board: Scoreboard | None = None
        self.lookahead = first_lookahead(self.backend, data) if custom is None else 0
        model.flush = self._flush

    def _start(self, models: list[Any]) -> Trainer:
        trainer = Trainer(self.lead._params, self.data, models, folds=self.infos)
        for fold, model in zip(self.model.folds, trainer.models, strict=True):
            fold.bst._model = model
        return trainer

    def _flush(self) -> None:
        with self.backend.activate():
            self.trainer.learner.flush()

    def run(self, n_rounds: int) -> list[Scores]:
        params = self.lead._params
        if not self.trainer.serves(self.data, params):  # A callback changed the parameters.
            self._flush()
            self.trainer, self.board = self._start(self.trainer.models), None
        with self.backend.activate(params.nthread):
            self.board = self.board or Scoreboard(self.backend, list(self._scorers()))
            for _ in range(n_rounds):
                self.trainer.step(params.learning_rate)
                self.board.measure()
            self.trainer.learner.wait()
            return self.board.fetch()

    def _scorers(self) -> Iterator[Scorer]:
        for side in self.sides:
            members = self.trainer.train.targets if side == "train" else self.tests
            for metric in self.trainer.metrics:
                yield _scorer_of_folds(metric, self.trainer, members, side)
            if self.custom is not None:
                yield Scorer(side, list, partial(self._custom_scores, self.custom, side), False)

    def _custom_scores(
        self, custom: CustomMetric, side: str, totals: list[np.ndarray]
    ) -> list[tuple[str, Any]]:
        backend, trainer, by_fold = self.backend, self.trainer, []
        for fold, margin in zip(self.model.folds, trainer.margins(trainer.train), strict=True):
            rows = backend.to_device(fold.split[side == "test"])
            own = trainer.objective.transform(
                backend, backend.xp.ascontiguousarray(margin[:, rows])
            )
            by_fold.append(call_metric(custom, backend, own, fold.side(side)))
        return over_folds(by_fold)

    def take_back(self, n_rounds: int) -> None:
        for fold in self.model.cvfolds:
            fold.bst._drop_last_rounds(n_rounds)

    def close(self) -> None:
        self.model.flush = lambda: None
        backend, trainer = self.backend, self.trainer
        vars(self).clear()  # The held-out weights go before the pool is emptied.
        with backend.activate():
            trainer.close()


class _Apart:
    """Implements `Rounds` with an ordinary fit for each fold."""

    def __init__(self, model: Folds, sides: Sequence[str], plan: FitPlan) -> None:
        functions = plan.objective, plan.metric
        self.fits = [
            BoosterRounds(f.bst, f.dtrain, [(f.side(name), name) for name in sides], *functions)
            for f in model.folds
        ]
        self.lookahead = min(fit.lookahead for fit in self.fits)

    def run(self, n_rounds: int) -> list[Scores]:
        by_fold = [fit.run(n_rounds) for fit in self.fits]
        return [over_folds(scores) for scores in zip(*by_fold, strict=True)]

    def take_back(self, n_rounds: int) -> None:
        for fit in self.fits:
            fit.take_back(n_rounds)

    def close(self) -> None:
        for fit in self.fits:
            fit.close()


def _can_grow_together(booster: Booster, data: DMatrix) -> bool:
    return (
        weight_removes_rows(booster._params)
        and not booster._rewrites_rounds
        and data._info.query_offsets is None
        and data._suits_bins
        and all(metric.is_pointwise for metric in make_metrics(booster._objective))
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
    with config_context(verbosity=first.bst._params.verbosity):
        rounds: _Together | _Apart
        if may_share and plan.objective is None and _can_grow_together(first.bst, first.data):
            rounds = _Together(model, sides, plan.metric)
        else:
            rounds = _Apart(model, sides, plan)
        with closing(rounds):
            return run_rounds(model, rounds, plan.n_rounds, callbacks)
