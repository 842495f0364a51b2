"""`train`."""

import os
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from importlib import import_module
from typing import TYPE_CHECKING, Any

from gpuboost.booster import Booster
from gpuboost.boosting.custom import CustomObjective
from gpuboost.boosting.evaluation import CustomMetric, Scoreboard, Scores, make_scorers
from gpuboost.boosting.learner import EvalState
from gpuboost.boosting.loop import first_lookahead, run_rounds, standard_callbacks
from gpuboost.boosting.trainer import Trainer
from gpuboost.callback import TrainingCallback
from gpuboost.config import config_context
from gpuboost.data.matrix import DMatrix
from gpuboost.errors import XGBoostError as XGBoostError
from gpuboost.params import DEFAULT_ROUNDS, Given, check_round_count

if TYPE_CHECKING:
    from gpuboost.cross_validation import cv as cv
else:

    def __getattr__(name: str) -> Any:
        """XGBoost has `cv` in this module. Ours builds on it, so it is imported when asked for."""
        if name != "cv":
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return import_module("gpuboost.cross_validation").cv


@dataclass
class _RoundsByUpdate:
    """Implements `Rounds` through a booster's own methods, which can also revise old trees."""

    booster: Booster
    dtrain: DMatrix
    evals: Sequence[tuple[DMatrix, str]]
    objective: CustomObjective | None
    metric: CustomMetric | None
    lookahead = 0

    def run(self, n_rounds: int) -> list[Scores]:
        scores = []
        for _ in range(n_rounds):
            self.booster.update(self.dtrain, 0, self.objective)
            scores.append(self.booster._eval_scores(self.evals, self.metric, bool(self.objective)))
        return scores

    def take_back(self, n_rounds: int) -> None:
        self.booster._drop_last_rounds(n_rounds)

    def close(self) -> None:
        """Free the device's memory, even if a traceback holds on to us."""
        booster = self.booster
        vars(self).clear()
        booster.reset()


@dataclass
class BoosterRounds(_RoundsByUpdate):
    """Rounds that grow new trees, and whose scores stay on the device until a batch is done."""

    def __post_init__(self) -> None:
        is_custom, matrices = self.objective is not None, [data for data, _ in self.evals]
        with self.booster._training_on(self.dtrain, is_custom, matrices) as trainer:
            self._board = self._scoreboard(trainer)
            if not is_custom and self.metric is None and not self.booster._rewrites_rounds:
                self.lookahead = first_lookahead(trainer.backend, self.dtrain)

    def _scoreboard(self, trainer: Trainer) -> Scoreboard:
        self._watched: list[EvalState] = [trainer.watch(data, name) for data, name in self.evals]
        scorers = make_scorers(trainer, self.evals, self.metric, self.objective is not None)
        return Scoreboard(trainer.backend, scorers)

    def run(self, n_rounds: int) -> list[Scores]:
        with self.booster._training_on(self.dtrain, self.objective is not None) as trainer:
            # A callback may have changed the parameters, or a matrix's labels.
            if self._watched != [trainer.watch(data, name) for data, name in self.evals]:
                self._board = self._scoreboard(trainer)
            rate = self.booster._params.learning_rate
            for _ in range(n_rounds):
                trainer.step(rate, self.objective)
                for watched in self._watched:
                    trainer.catch_up(watched)
                self._board.measure()
            trainer.learner.wait()
            return self._board.fetch()


def train(
    params: Given,
    dtrain: DMatrix,
    num_boost_round: int = DEFAULT_ROUNDS,
    evals: Sequence[tuple[DMatrix, str]] | None = None,
    obj: CustomObjective | None = None,
    *,
    maximize: bool | None = None,
    early_stopping_rounds: int | None = None,
    evals_result: dict[str, Any] | None = None,
    verbose_eval: bool | int | None = True,
    xgb_model: Booster | str | os.PathLike[str] | bytes | bytearray | None = None,
    callbacks: Sequence[TrainingCallback] | None = None,
    custom_metric: CustomMetric | None = None,
) -> Booster:
    """Boost `num_boost_round` rounds, on top of `xgb_model` if given, which stays unchanged.

    `evals` pairs matrices with names; their scores fill `evals_result`. With early stopping the
    returned model ends at the best round. `obj(margin, dtrain)` returns gradients and hessians;
    `custom_metric(predictions, data)` returns (name, score), and gets margins if `obj` is set.
    """
    check_round_count(params, num_boost_round)
    evals = list(evals or [])
    names = [name for _, name in evals]
    if len(set(names)) < len(names) or not all(isinstance(name, str) for name in names):
        raise ValueError(f"evals must pair each DMatrix with its own name, but has {names}.")
    chosen = standard_callbacks(callbacks, verbose_eval, early_stopping_rounds, maximize)
    booster = Booster(params, model_file=xgb_model)
    kind = _RoundsByUpdate if booster._params.process_type == "update" else BoosterRounds
    with (
        config_context(verbosity=booster._params.verbosity),
        closing(kind(booster, dtrain, evals, obj, custom_metric)) as rounds,
    ):
        trained, log = run_rounds(booster, rounds, num_boost_round, chosen)
    if evals_result is not None:
        evals_result.clear()
        evals_result.update(log)
    return trained
