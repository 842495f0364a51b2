"""Callbacks for Optuna and MLflow. They work in `train`, `cv` and the estimators."""

import re
import time
from typing import Any, Self

from gpuboost.callback import EvalsLog, TrainingCallback
from gpuboost.metrics import is_maximized

_SEND_SECONDS = 1.0  # A round can take less time than a call to a tracking store.


class OptunaPruningCallback(TrainingCallback):
    """Report a score to `trial` every `interval` rounds, and raise `TrialPruned` when told to.

    `observation_key` is "set-metric", such as "validation_0-auc" or, in `cv`, "test-rmse". By
    default it is the last metric of the last evaluation set.
    """

    can_lag = True

    def __init__(self, trial: Any, observation_key: str | None = None, interval: int = 1) -> None:
        if interval < 1:
            raise ValueError(f"interval must be ≥ 1, not {interval}.")
        self.trial, self.observation_key, self.interval = trial, observation_key, interval

    def __sklearn_clone__(self) -> Self:
        """A copy would report to a copy of the study."""
        return self

    def after_iteration(self, model: Any, epoch: int, evals_log: Any) -> bool:
        if epoch % self.interval:
            return False
        metric, score = self._observe(evals_log)
        if epoch == 0:
            self._check_direction(metric)
        self.trial.report(score[0] if isinstance(score, tuple) else score, epoch)
        if self.trial.should_prune():
            from optuna import TrialPruned

            raise TrialPruned(f"Pruned in round {epoch}.")
        return False

    def _observe(self, evals_log: EvalsLog) -> tuple[str, Any]:
        latest = {
            f"{data}-{metric}": (metric, scores[-1])
            for data, by_metric in evals_log.items()
            for metric, scores in by_metric.items()
        }
        if not latest:
            raise ValueError("Pruning needs an evaluation set, or validation_fraction.")
        key = self.observation_key or list(latest)[-1]
        if key not in latest:
            raise ValueError(f"observation_key {key!r} is not one of {list(latest)}.")
        return latest[key]

    def _check_direction(self, metric: str) -> None:
        """Optuna would otherwise prune the best trials."""
        study = getattr(self.trial, "study", None)  # A FixedTrial has none.
        higher_is_better = is_maximized(metric)
        if study is None or higher_is_better is None:
            return
        if higher_is_better != (study.direction.name == "MAXIMIZE"):
            raise ValueError(
                f"The study's direction is {study.direction.name.lower()}, but a "
                f"{'higher' if higher_is_better else 'lower'} {metric} is better. "
                "Change the direction, eval_metric or observation_key."
            )


XGBoostPruningCallback = OptunaPruningCallback


class MLflowCallback(TrainingCallback):
    """Log the parameters and every round's scores to the active MLflow run, or to `run_id`.

    `prefix` goes before each name, to keep several fits in one run apart.
    """

    can_lag = True

    def __init__(self, run_id: str | None = None, prefix: str = "") -> None:
        self.run_id, self.prefix = run_id, prefix

    def before_training(self, model: Any) -> Any:
        self._unsent: list[tuple[str, float, int, int]] = []  # Name, score, milliseconds, round.
        self._first_round, self._sent_at = model.num_boosted_rounds(), time.monotonic()
        if model.worker_rank == 0:
            import mlflow
            from mlflow.entities import Param

            active = mlflow.active_run()
            self._run_id = self.run_id or (active and active.info.run_id)
            if not self._run_id:
                raise ValueError("Train inside `with mlflow.start_run():`, or pass run_id.")
            params = (model.cvfolds[0].bst if hasattr(model, "cvfolds") else model)._params
            given = [Param(self.prefix + n, str(getattr(params, n))) for n in sorted(params.given)]
            mlflow.MlflowClient().log_batch(self._run_id, params=given)
        return model

    def after_iteration(self, model: Any, epoch: int, evals_log: Any) -> bool:
        if model.worker_rank != 0:
            return False
        when = int(time.time() * 1000), self._first_round + epoch
        for data, by_metric in evals_log.items():
            for metric, scores in by_metric.items():
                # MLflow allows few signs in a name.
                name = re.sub(
                    r"[^\w./ -]", "_", f"{self.prefix}{data}-{metric}".replace("@", "_at_")
                )
                if isinstance(scores[-1], tuple):
                    mean, deviation = scores[-1]
                    self._unsent += [(name, mean, *when), (f"{name}-std", deviation, *when)]
                else:
                    self._unsent.append((name, scores[-1], *when))
        if time.monotonic() - self._sent_at > _SEND_SECONDS:
            self._send()
        return False

    def after_training(self, model: Any) -> Any:
        self._send()
        return model

    def _send(self) -> None:
        if self._unsent:
            from mlflow import MlflowClient
            from mlflow.entities import Metric

            MlflowClient().log_batch(self._run_id, [Metric(*entry) for entry in self._unsent])
        self._unsent, self._sent_at = [], time.monotonic()
