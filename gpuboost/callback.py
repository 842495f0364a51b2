"""Callbacks for `train`, `cv` and the estimators, in XGBoost's protocol."""

import math
import os
import pickle
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from gpuboost.files import write_atomically
from gpuboost.metrics import is_maximized
from gpuboost.progress import describe_scores, print_line

# By data set and metric: each round's score, or in cross-validation its (mean, deviation).
EvalsLog = dict[str, dict[str, list[Any]]]

# What the names of custom metrics say about their direction; scikit-learn's follow these.
_BETTER_HIGHER = """
    accuracy auc corr dcg explained_variance f1 fbeta gini jaccard kappa precision r2 recall
""".split()
_BETTER_LOWER = ("brier", "loss", "err", "deviance", "mse", "msle", "mae", "mape", "mspe", "nll")


class TrainingCallback:
    """Any object with these four methods is a callback. Returning True stops training."""

    EvalsLog = EvalsLog
    # Set in a class whose `after_iteration` reads only the log, and so may run a few rounds late.
    can_lag = False

    def before_training(self, model: Any) -> Any:
        return model

    def before_iteration(self, model: Any, epoch: int, evals_log: Any) -> bool:
        return False

    def after_iteration(self, model: Any, epoch: int, evals_log: Any) -> bool:
        return False

    def after_training(self, model: Any) -> Any:
        return model


def guess_direction(metric_name: str) -> bool:
    """Return whether a higher score is better, or raise if the name does not tell."""
    known, name = is_maximized(metric_name), metric_name.lower()
    if known is not None:
        return known
    if name.startswith(("neg_", "d2_")):
        return True
    if any(part in name for part in _BETTER_LOWER):
        return False
    if any(part in name for part in _BETTER_HIGHER):
        return True
    raise ValueError(
        f"Early stopping cannot tell whether a higher {metric_name!r} is better; "
        "pass maximize=True or maximize=False."
    )


class EarlyStopping(TrainingCallback):
    """Stop after `rounds` rounds that improve the watched score by no more than `min_delta`.

    Watches the last metric of the last evaluation set unless told otherwise. The returned model
    ends at the best round, or keeps the later ones with `save_best=False`.
    """

    can_lag = True

    def __init__(
        self,
        rounds: int,
        metric_name: str | None = None,
        data_name: str | None = None,
        maximize: bool | None = None,
        save_best: bool = True,
        min_delta: float = 0.0,
    ) -> None:
        if rounds < 1 or not min_delta >= 0:
            raise ValueError(f"rounds must be ≥ 1 and min_delta ≥ 0, not {rounds} and {min_delta}.")
        self.rounds, self.metric_name, self.data_name = rounds, metric_name, data_name
        self.maximize, self.save_best, self.min_delta = maximize, save_best, min_delta

    def before_training(self, model: Any) -> Any:
        self._first_round = model.num_boosted_rounds()
        self._best: tuple[int, float] | None = None  # The epoch and its score.
        self._best_model = None
        return model

    def _watched(self, evals_log: EvalsLog) -> tuple[str, Any]:
        if not evals_log:
            raise ValueError("Early stopping needs an evaluation set with a metric.")
        data_name = self.data_name or list(evals_log)[-1]
        if data_name not in evals_log:
            raise ValueError(f"data_name {data_name!r} is not one of {list(evals_log)}.")
        metrics = evals_log[data_name]
        metric_name = self.metric_name or list(metrics)[-1]
        if metric_name not in metrics:
            raise ValueError(f"metric_name {metric_name!r} is not one of {list(metrics)}.")
        return metric_name, metrics[metric_name][-1]

    def after_iteration(self, model: Any, epoch: int, evals_log: Any) -> bool:
        metric_name, score = self._watched(evals_log)
        score = score[0] if isinstance(score, tuple) else score
        if math.isnan(score):
            raise ValueError(
                f"Early stopping cannot use {metric_name}, which is NaN in round {epoch}. "
                "Does the evaluation set hold only one class?"
            )
        maximize = guess_direction(metric_name) if self.maximize is None else self.maximize
        if self._best is None or (score - self._best[1]) * (1 if maximize else -1) > self.min_delta:
            self._best = epoch, score
            if self.save_best and model.rewrites_rounds:
                self._best_model = model.copy()
        return epoch - self._best[0] >= self.rounds

    def after_training(self, model: Any) -> Any:
        if self._best is None:
            return model
        best_round = self._first_round + self._best[0]
        if self.save_best:
            model = model[: best_round + 1] if self._best_model is None else self._best_model
            self._best_model = None
        model.set_attr(best_iteration=best_round, best_score=self._best[1])
        return model


class EvaluationMonitor(TrainingCallback):
    """Print the scores every `period` rounds, and those of the last round."""

    can_lag = True

    def __init__(
        self,
        rank: int = 0,
        period: int = 1,
        show_stdv: bool = False,
        logger: Callable[[str], None] = print_line,
    ) -> None:
        if period < 1:
            raise ValueError(f"period must be ≥ 1, not {period}.")
        self.rank, self.period, self.show_stdv, self.logger = rank, period, show_stdv, logger
        self._unprinted = ""

    def after_iteration(self, model: Any, epoch: int, evals_log: Any) -> bool:
        if evals_log and model.worker_rank == self.rank:
            self._unprinted = f"[{epoch}]\t" + describe_scores(evals_log, "\t", self.show_stdv)
            if epoch % self.period == 0:
                self._print()
        return False

    def after_training(self, model: Any) -> Any:
        self._print()
        return model

    def _print(self) -> None:
        if self._unprinted:
            self.logger(self._unprinted)
        self._unprinted = ""


class LearningRateScheduler(TrainingCallback):
    """As in XGBoost, rate number i takes effect after round i; round 0 uses `learning_rate`."""

    can_lag = True

    def __init__(self, learning_rates: Callable[[int], float] | Sequence[float]) -> None:
        self.learning_rates = learning_rates

    def before_iteration(self, model: Any, epoch: int, evals_log: Any) -> bool:
        rates = self.learning_rates
        if not callable(rates) and epoch > len(rates):
            raise ValueError(f"learning_rates has {len(rates)} entries, too few for round {epoch}.")
        if epoch:
            model.set_param(
                "learning_rate", rates(epoch - 1) if callable(rates) else rates[epoch - 1]
            )
        return False


class TrainingCheckPoint(TrainingCallback):
    """Save `directory/name_N.ubj`, or `.pkl`, every `interval` rounds; N is the round's index."""

    default_format = "ubj"

    def __init__(
        self,
        directory: str | os.PathLike[str],
        name: str = "model",
        as_pickle: bool = False,
        interval: int = 100,
    ) -> None:
        if interval < 1:
            raise ValueError(f"interval must be ≥ 1, not {interval}.")
        self.directory, self.name = Path(directory), name
        self.as_pickle, self.interval = as_pickle, interval

    def before_training(self, model: Any) -> Any:
        self._first_round = model.num_boosted_rounds()
        return model

    def after_iteration(self, model: Any, epoch: int, evals_log: Any) -> bool:
        if epoch and epoch % self.interval == 0 and model.worker_rank == 0:
            self.directory.mkdir(parents=True, exist_ok=True)
            stem = f"{self.name}_{self._first_round + epoch}"
            if self.as_pickle:
                write_atomically(self.directory / f"{stem}.pkl", pickle.dumps(model))
            else:
                model.save_model(self.directory / f"{stem}.{self.default_format}")
        return False
