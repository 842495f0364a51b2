"""`train`."""

import os
from collections.abc import Sequence
from typing import Any

from gpuboost.booster import Booster
from gpuboost.boosting.evaluation import CustomMetric, Reading, Scores, fetch, measure
from gpuboost.boosting.loop import run_rounds, standard_callbacks
from gpuboost.boosting.trainer import CustomObjective
from gpuboost.callback import EvalsLog, TrainingCallback
from gpuboost.config import config_context
from gpuboost.data.matrix import DMatrix
from gpuboost.params import Given


class BoosterRounds:
    """Implements `Rounds` for one booster."""

    def __init__(
        self,
        booster: Booster,
        dtrain: DMatrix,
        evals: Sequence[tuple[DMatrix, str]],
        objective: CustomObjective | None,
        metric: CustomMetric | None,
    ) -> None:
        self.booster, self.dtrain, self.evals = booster, dtrain, evals
        self.objective, self.metric = objective, metric
        with booster.training_on(
            dtrain, objective is not None, [data for data, _ in evals]
        ) as trainer:
            self.backend = trainer.backend
            for data, name in evals:
                trainer.watch(data, name)
        # Workers would each judge by their own clock how far ahead to run.
        is_alone = dtrain.collective.size == 1
        is_built_in = objective is None and metric is None
        self.can_run_ahead = (
            self.backend.queues_work and is_alone and is_built_in and not booster.rewrites_rounds
        )

    def advance(self) -> list[Reading]:
        is_custom = self.objective is not None
        with self.booster.training_on(self.dtrain, is_custom) as trainer:
            trainer.step(self.booster.params.learning_rate, self.objective)
            return measure(trainer, self.evals, self.metric, is_custom)

    def collect(self, queued: list[list[Reading]]) -> list[Scores]:
        with self.booster.training_on(self.dtrain, self.objective is not None) as trainer:
            trainer.learner.wait()
            return fetch(self.backend, queued)

    def take_back(self, n_rounds: int) -> None:
        self.booster.drop_last_rounds(n_rounds)


def train(
    params: Given,
    dtrain: DMatrix,
    num_boost_round: int = 10,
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
    evals = list(evals or [])
    names = [name for _, name in evals]
    if len(set(names)) < len(names) or not all(isinstance(name, str) for name in names):
        raise ValueError(f"evals must pair each DMatrix with its own name, but has {names}.")
    chosen = standard_callbacks(callbacks, verbose_eval, early_stopping_rounds, maximize)
    booster = Booster(params, model_file=xgb_model)
    log: EvalsLog = {}
    try:
        with config_context(verbosity=booster.params.verbosity):
            rounds = BoosterRounds(booster, dtrain, evals, obj, custom_metric)
            trained = run_rounds(booster, rounds, num_boost_round, chosen, log)
    finally:
        booster.reset()
    if evals_result is not None:
        evals_result.clear()
        evals_result.update(log)
    return trained
