"""`cv`."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from importlib.util import find_spec
from typing import Any, NamedTuple

import numpy as np

from gpuboost.backends import home_of
from gpuboost.backends.state import Array
from gpuboost.booster import Booster
from gpuboost.boosting.evaluation import CustomMetric, Reading, Scores, fetch
from gpuboost.boosting.loop import run_rounds, standard_callbacks
from gpuboost.boosting.trainer import CustomObjective, Trainer
from gpuboost.callback import EvalsLog, TrainingCallback
from gpuboost.config import config_context
from gpuboost.data.info import RowInfo
from gpuboost.data.matrix import DMatrix
from gpuboost.folds import Split, make_splits
from gpuboost.metrics import make_metrics
from gpuboost.metrics.base import MeanLoss
from gpuboost.objectives.targets import Targets
from gpuboost.params import Given
from gpuboost.training import BoosterRounds


class CVResult(NamedTuple):
    history: Any  # What `cv` returns by default.
    predictions: Array  # Each row's from the folds that held it out; NaN if none did.
    models: list[Booster]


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

    def __init__(self, model: Folds, data: DMatrix) -> None:
        self.model, self.data, self.lead = model, data, model.folds[0].bst
        self.infos = [_weighing_only(data.info, fold.split[0]) for fold in model.folds]
        self._start([])
        self.backend = self.trainer.backend
        self.tests = [
            Targets(self.backend, data.collective, _weighing_only(data.info, fold.split[1]))
            for fold in model.folds
        ]
        self.can_run_ahead = self.backend.is_gpu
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

    def _measure(self, trainer: Trainer) -> list[list[Reading]]:
        margins = trainer.margins(trainer.train)
        sides = {"train": trainer.train.targets, "test": self.tests}
        readings: list[list[Reading]] = [[] for _ in margins]
        for metric in trainer.metrics:
            is_checked = metric in self.tests[0].cache
            if is_checked and isinstance(metric, MeanLoss) and len(margins[0]) == 1:
                # A small table's round is bound by the number of launches.
                stacked = metric.totals_of_models(trainer.train.margin, self.tests[0], self.weights)
                totals = [list(side[:, None]) for side in stacked]
            else:
                totals = [list(map(metric.measure, margins, side)) for side in sides.values()]
            for (name, side), by_fold in zip(sides.items(), totals, strict=True):
                for own, targets, total in zip(readings, side, by_fold, strict=True):
                    own.append(
                        Reading(name, metric.name, total, partial(metric.finish, targets=targets))
                    )
        return readings

    @cached_property
    def weights(self) -> list[Array]:
        sides = self.trainer.train.targets, self.tests
        return [self.backend.xp.stack([targets.weight for targets in side]) for side in sides]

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
        self, model: Folds, objective: CustomObjective | None, metric: CustomMetric | None
    ):
        self.fits = [
            BoosterRounds(
                f.bst, f.dtrain, [(f.dtrain, "train"), (f.dtest, "test")], objective, metric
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
        booster.params.tree_method == "hist"
        and not booster.rewrites_rounds
        and data.info.query_offsets is None
        and data.suits_bins
        and booster.objective.is_pointwise
        and all(metric.is_pointwise for metric in make_metrics(booster.objective))
    )


def _out_of_fold(data: DMatrix, folds: list[Fold]) -> Array:
    home, totals, counts = data.table.home, None, np.zeros(data.num_row())
    with home.activate():
        for fold in folds:
            rows, values = fold.split[1], home.to_device(fold.bst.predict(fold.dtest))
            if totals is None:
                totals = home.xp.zeros((data.num_row(), *values.shape[1:]))
            totals[home.to_device(rows)] += values
            counts[rows] += 1
        assert totals is not None
        return home.to_device((totals.T / home.to_device(np.where(counts, counts, np.nan))).T)


def cv(
    params: Given,
    dtrain: DMatrix,
    num_boost_round: int = 10,
    nfold: int = 3,
    stratified: bool = False,
    folds: Any = None,
    metrics: str | Sequence[str] = (),
    obj: CustomObjective | None = None,
    *,
    maximize: bool | None = None,
    early_stopping_rounds: int | None = None,
    fpreproc: Callable[[DMatrix, DMatrix, Any], tuple[DMatrix, DMatrix, Given]] | None = None,
    as_pandas: bool = True,
    verbose_eval: bool | int | None = None,
    show_stdv: bool = True,
    seed: int = 0,
    callbacks: Sequence[TrainingCallback] | None = None,
    shuffle: bool = True,
    custom_metric: CustomMetric | None = None,
    full_output: bool = False,
) -> Any:
    """Return each round's mean and deviation of the scores, as a frame if pandas is installed.

    Early stopping cuts the history at the best round. With `full_output` the result is a
    `CVResult`, which adds out-of-fold predictions and the folds' models.
    """
    if not isinstance(dtrain, DMatrix):
        raise TypeError(f"dtrain must be a DMatrix, not {type(dtrain).__name__}.")
    chosen = standard_callbacks(callbacks, verbose_eval, early_stopping_rounds, maximize, show_stdv)
    lead = Booster(params)
    splits = make_splits(dtrain, nfold, stratified, folds, shuffle, seed)
    model = Folds([Fold(lead.copy(), dtrain, split) for split in splits])
    for fold in model.folds if fpreproc else ():
        own = dict(params) if isinstance(params, Mapping) else list(params)
        fold.dtrain, fold.dtest, own = fpreproc(fold.dtrain, fold.dtest, own)  # type: ignore[misc,assignment]
        fold.bst = Booster(own)
    model.set_param("eval_metric", metrics or None)

    log: EvalsLog = {}
    with config_context(verbosity=lead.params.verbosity):
        rounds: _Together | _Apart
        if not (obj or custom_metric or fpreproc) and _can_grow_together(
            model.folds[0].bst, dtrain
        ):
            rounds = _Together(model, dtrain)
        else:
            rounds = _Apart(model, obj, custom_metric)
        try:
            model = run_rounds(model, rounds, num_boost_round, chosen, log)
        finally:
            rounds.close()

    length = None if model.attr("best_iteration") is None else model.best_iteration + 1
    history: Any = {
        f"{data}-{metric}-{statistic}": [pair[index] for pair in pairs[:length]]
        for data, by_metric in log.items()
        for metric, pairs in by_metric.items()
        for index, statistic in enumerate(("mean", "std"))
    }
    if as_pandas and find_spec("pandas"):
        import pandas

        history = pandas.DataFrame(history)
    if not full_output:
        return history
    return CVResult(history, _out_of_fold(dtrain, model.folds), [fold.bst for fold in model.folds])
