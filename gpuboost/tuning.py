"""Tries a few settings over folds, and keeps the mean of the best one's fold models."""

import math
import sys
import time
from collections.abc import Mapping, Sequence, Sized
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

import numpy as np

from gpuboost.booster import Booster
from gpuboost.callback import EvalsLog, TrainingCallback, guess_direction
from gpuboost.config import get_config
from gpuboost.cross_validation import average, make_models, out_of_fold, train_folds
from gpuboost.data.matrix import DMatrix
from gpuboost.data.splits import looks_forward
from gpuboost.folds import Folds
from gpuboost.intervals import calibrate, suits_intervals
from gpuboost.objectives import objective_class
from gpuboost.params import read_params
from gpuboost.plan import FitPlan
from gpuboost.util.progress import QUIET_SECONDS

N_FOLDS = 5
MOST_ROUNDS = 2000
PATIENCE = 30
_LEARNING_RATE = 0.06
# The all-rounder is first: it sets the bar for the others, and a time limit may leave only it. Its
# low min_child_weight lets a classifier go on learning where it is already sure.
_TREE_SETTINGS: tuple[dict[str, float], ...] = (
    {
        "max_depth": 5,
        "subsample": 0.5,
        "colsample_bynode": 0.6,
        "reg_lambda": 3,
        "min_child_weight": 0.05,
    },
    {"max_depth": 6, "colsample_bynode": 0.3, "min_child_weight": 0.05},  # Sees every rare value.
    {"max_depth": 8, "subsample": 0.8, "colsample_bynode": 0.8, "min_child_weight": 3},
    {"max_depth": 3, "subsample": 0.8, "colsample_bynode": 0.5, "reg_lambda": 3},
)
_LINEAR_SETTINGS = tuple({"reg_lambda": penalty} for penalty in (0.001, 0.03, 1.0))
_LEAST_ROWS_TO_SAMPLE = 100  # Fewer are all used, so that a weight counts exactly as repeated rows.
# In rounds times learning rate: from here on, each doubling of the rounds gains less than the last.
_PAST_THE_STEEPEST = 3.0

Grid = Mapping[str, Sequence[Any]] | Sequence[Mapping[str, Sequence[Any]]]


@dataclass(frozen=True)
class Trial:
    """One setting, at its best round."""

    params: dict[str, Any]
    status: str  # "finished", "dropped" or "out of time".
    n_rounds: int = 0
    score: float = math.nan  # The mean over the folds.
    deviation: float = math.nan
    seconds: float = 0.0


@dataclass(frozen=True)
class Tuned:
    booster: Booster
    trials: list[Trial]
    best: int  # Among the trials.
    metric: str
    maximize: bool
    log: EvalsLog  # The best trial's.
    margins: np.ndarray  # Out of fold; NaN for rows that no fold held out.
    predictions: np.ndarray
    n_models: int  # That the booster is the mean of.


def _expand(grid: Grid) -> list[dict[str, Any]]:
    settings = []
    tables = list(grid) if isinstance(grid, list | tuple) else [grid]
    for table in tables:
        if not isinstance(table, Mapping):
            raise ValueError(f"param_grid must be a dict of lists, or a list of them: {grid!r}.")
        for name, values in table.items():
            if isinstance(values, str | Mapping) or not (isinstance(values, Sized) and len(values)):
                raise ValueError(f"param_grid needs a list of values for {name}, not {values!r}.")
        settings += [dict(zip(table, values, strict=True)) for values in product(*table.values())]
    if not settings:
        raise ValueError("param_grid is empty.")
    return settings


def _settings(plan: FitPlan, grid: Grid | None, n_rows: int) -> list[dict[str, Any]]:
    """A user's grid overrides the fixed parameters, and those override the built-in settings."""
    is_linear = plan.params.get("booster") == "gblinear"
    # The softmax loss doubles its hessian, which halves each step.
    is_multiclass = objective_class(plan.resolved.objective).is_multiclass
    rate = {"learning_rate": _LEARNING_RATE * (2 if is_multiclass else 1)}
    if is_linear or "learning_rate" in plan.params:
        rate = {}
    if grid is not None:
        return [own if own.keys() & {"eta"} else rate | own for own in _expand(grid)]
    fixed = plan.params.keys() | ({"subsample"} if n_rows < _LEAST_ROWS_TO_SAMPLE else set())
    settings: list[dict[str, Any]] = []
    for each in _LINEAR_SETTINGS if is_linear else _TREE_SETTINGS:
        own = rate | {name: value for name, value in each.items() if name not in fixed}
        settings += [own] * (own not in settings)
    return settings


def _plan_for(plan: FitPlan, setting: dict[str, Any]) -> FitPlan:
    values = dict(setting)
    n_rounds = values.pop("n_estimators", plan.n_rounds)
    if n_rounds < 1:
        raise ValueError(f"Tuning needs at least one round, not {n_rounds}.")
    values = read_params(values)
    for name in values.keys() & {"objective", "eval_metric"} if not plan.metric else ():
        if name == "eval_metric" or "eval_metric" not in plan.params:
            raise ValueError(
                f"Settings that differ in {name} cannot be compared: fix one eval_metric for all."
            )
    return replace(plan, params=plan.params | values, n_rounds=n_rounds)


def _watched(log: EvalsLog) -> tuple[str, list[tuple[float, float]]]:
    if "test" not in log:
        raise ValueError("Tuning needs a metric; set eval_metric.")
    return next(reversed(log["test"].items()))


def _most_left(losses: list[float], n_rounds: int) -> float:
    """Return a generous guess at how much further a falling curve gets by its last round.

    The gain from each doubling of the rounds is taken to shrink half as fast as it last did.
    """
    done = len(losses)
    earlier, last = -np.diff([losses[done // 4], losses[done // 2], losses[-1]])
    doublings = math.log2(n_rounds / done)
    if not 0 < last < earlier:
        return last * doublings
    decay = math.sqrt(last / earlier)
    return last * decay * (1 - decay**doublings) / (1 - decay)


class _Referee(TrainingCallback):
    """Ends a setting when time is up, or when it can no longer catch up with the best so far."""

    can_lag = True

    def __init__(self, plan: FitPlan, best_score: float | None, deadline: float) -> None:
        self.plan, self.best_score, self.deadline = plan, best_score, deadline
        self.first_round = max(_PAST_THE_STEEPEST / max(plan.resolved.learning_rate, 1e-9), 4)
        self.status = "finished"
        self.least_losses: list[float] = []

    def after_iteration(self, model: Any, epoch: int, evals_log: Any) -> bool:
        metric, scores = _watched(evals_log)
        self.maximize = (
            guess_direction(metric) if self.plan.maximize is None else self.plan.maximize
        )
        sign, least = -1 if self.maximize else 1, self.least_losses
        least.append(min([sign * scores[-1][0], *least[-1:]]))
        if epoch + 1 == self.plan.n_rounds:
            return False
        if time.monotonic() > self.deadline:
            self.status = "out of time"
        elif (
            self.best_score is not None
            and epoch >= self.first_round
            and least[-1] - _most_left(least, self.plan.n_rounds) > sign * self.best_score
        ):
            self.status = "dropped"
        return self.status != "finished"


class _Search:
    """Runs the settings one after another, and holds on to only the best one's models."""

    def __init__(self, plan: FitPlan, data: DMatrix, folds: Any, time_limit: float | None) -> None:
        self.started = time.monotonic()
        self.deadline = self.started + (math.inf if time_limit is None else time_limit)
        self.plan, self.data, self.splits = plan, data, plan.folds(data, folds)
        self.trials: list[Trial] = []
        self.best = 0
        self.model: Folds
        self.log: EvalsLog
        self.maximize = False

    def run(self, setting: dict[str, Any], plan: FitPlan) -> Trial:
        started = time.monotonic()
        if self.trials and started > self.deadline:
            return Trial(setting, "out of time")
        best_score = self.trials[self.best].score if self.trials else None
        referee = _Referee(plan, best_score, self.deadline)
        model, log = train_folds(
            replace(plan, callbacks=[*plan.callbacks, referee], verbose=False),
            make_models(plan.params, self.data, self.splits),
            scores_training=False,
        )
        scores, n_rounds = _watched(log)[1], model.num_boosted_rounds()
        score, deviation = scores[n_rounds - 1]
        self.maximize = referee.maximize
        if best_score is None or (score > best_score if self.maximize else score < best_score):
            self.best, self.model, self.log = len(self.trials), model, log
        return Trial(
            setting, referee.status, n_rounds, score, deviation, time.monotonic() - started
        )

    def show(self, n_settings: int) -> None:
        verbose, verbosity = self.plan.verbose, self.plan.params.get("verbosity")
        if verbose is None:
            is_slow = time.monotonic() - self.started > QUIET_SECONDS
            verbose = is_slow and (get_config()["verbosity"] if verbosity is None else verbosity)
        if verbose:
            trial = self.trials[-1]
            setting = ", ".join(f"{name}={value}" for name, value in trial.params.items())
            score = f"{_watched(self.log)[0]} {trial.score:.5g} at {trial.n_rounds} rounds, "
            line = f"setting {len(self.trials)} of {n_settings} ({setting}): "
            print(line + score * bool(trial.n_rounds) + trial.status, file=sys.stderr, flush=True)

    def finish(self) -> Tuned:
        folds, trial = self.model.folds, self.trials[self.best]
        if looks_forward(self.splits):  # No fold has seen the latest rows, which matter most.
            plan = _plan_for(self.plan, trial.params)
            plan = replace(plan, n_rounds=trial.n_rounds, early_stopping_rounds=None, callbacks=())
            boosters = [replace(plan, maximize=None).train(self.data).booster]
        else:
            boosters = [fold.bst for fold in folds]
        booster, margins = average(boosters), out_of_fold(folds, output_margin=True)
        predictions = booster._objective.predictions(margins)
        if self.plan.classes is None and suits_intervals(booster, self.data):
            calibrate(booster, self.data, predictions)
        return Tuned(
            booster=booster,
            trials=self.trials,
            best=self.best,
            metric=_watched(self.log)[0],
            maximize=self.maximize,
            log=self.log,
            margins=margins,
            predictions=predictions,
            n_models=len(boosters),
        )


def tune(
    plan: FitPlan,
    data: DMatrix,
    folds: Any = N_FOLDS,
    grid: Grid | None = None,
    time_limit: float | None = None,
) -> Tuned:
    """Search `grid`, or the built-in settings. A `verbose` of None shows only a slow search."""
    if time_limit is not None and not time_limit > 0:
        raise ValueError(f"time_limit must be a number of seconds > 0, not {time_limit!r}.")
    data.set_info(feature_weights=plan.feature_weights)
    (data,) = plan.weigh([data._for_training()])
    settings = _settings(plan, grid, data.num_row())
    plans = [_plan_for(plan, setting) for setting in settings]  # Bad values fail before any work.
    search = _Search(plan, data, folds, time_limit)
    with data._for_training()._kept.holding():
        for setting, own in zip(settings, plans, strict=True):
            search.trials.append(search.run(setting, own))
            search.show(len(settings))
        return search.finish()
