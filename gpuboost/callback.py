"""Callbacks for `train`, `cv` and the estimators, in XGBoost's protocol."""

import math
import os
import pickle
import re
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, TypeAlias

from gpuboost.metrics import is_maximized, over_folds
from gpuboost.util.files import write_atomically
from gpuboost.util.progress import describe_scores, print_line

# By data set and metric: each round's score, or in cross-validation its (mean, deviation).
EvalsLog = dict[str, dict[str, list[Any]]]

# What the words in a custom metric's name say about its direction; scikit-learn's follow these.
_WORD = re.compile(r"[A-Z]+(?![a-z])\d*|[A-Z]?[a-z]+\d*")
_BETTER_HIGHER = re.compile(
    r"acc|accuracy|(roc|pr)?auc(pr|roc)?|auroc|auprc|corr|corrcoef|correlation|n?dcg|explained|f1"
    r"|f2|fbeta|fscore|gini|jaccard|kappa|mcc|pearsonr?|precision|qwk|r2|recall|spearmanr?"
)
_BETTER_LOWER = re.compile(
    r"brier|deviance|(eval|m)?err(or)?s?|m?(log)?loss|nll|nloglik"
    r"|[nrsw]{0,2}(mse|msle|mae|mape|mspe)"
)


class TrainingCallback:
    """Base class of callbacks, whose four methods do nothing. Any object that has them is one.

    `model` is the Booster, or in `cv` the folds. `epoch` counts this call's rounds from 0.
    `evals_log[data name][metric name]` lists the scores so far.
    """

    EvalsLog: TypeAlias = EvalsLog
    # Set in a class whose `after_iteration` reads only the log, and so may run a few rounds late.
    can_lag = False
    # Set in a class that decides alike on every worker, which then need not confer.
    is_deterministic = False

    def before_training(self, model: Any) -> Any:
        """Run once before the first round, and return the model."""
        return model

    def before_iteration(self, model: Any, epoch: int, evals_log: Any) -> bool:
        """Run before each round. Return True to stop training."""
        return False

    def after_iteration(self, model: Any, epoch: int, evals_log: Any) -> bool:
        """Run after each round, whose scores are in the log. Return True to stop training."""
        return False

    def after_training(self, model: Any) -> Any:
        """Run once after the last round, and return the model that training should give."""
        return model


class CallbackContainer:
    """Runs callbacks around a hand-written loop of `Booster.update`, and keeps their `history`.

    `metric` is a custom metric, which gets margins if `output_margin`. With `is_cv`, the model is
    one whose `cvfolds` each have a booster `bst` and a `watchlist`.
    """

    def __init__(
        self,
        callbacks: Sequence[TrainingCallback],
        metric: Callable[..., Any] | None = None,
        output_margin: bool = True,
        is_cv: bool = False,
    ) -> None:
        if metric is not None and not callable(metric):
            raise TypeError("metric must be a function; name a built-in one in eval_metric.")
        self.callbacks = list({id(each): each for each in callbacks}.values())
        self.metric = metric
        self.output_margin = output_margin
        self.is_cv = is_cv
        self.history: EvalsLog = {}

    def before_training(self, model: Any) -> Any:
        """Pass the model through each callback's `before_training`."""
        for callback in self.callbacks:
            model = callback.before_training(model)
        return model

    def before_iteration(self, model: Any, epoch: int, dtrain: Any, evals: Any) -> bool:
        """Return whether any callback asks to stop before this round."""
        return any([each.before_iteration(model, epoch, self.history) for each in self.callbacks])

    def after_iteration(self, model: Any, epoch: int, dtrain: Any, evals: Any) -> bool:
        """Score the (matrix, name) pairs of `evals`, and return whether a callback asks to stop."""
        fits = [(f.bst, f.watchlist) for f in model.cvfolds] if self.is_cv else [(model, evals)]
        found = [
            fit._eval_scores(sets or (), self.metric, self.output_margin) for fit, sets in fits
        ]
        return self._record(model, epoch, over_folds(found) if self.is_cv else found[0])

    def _record(self, model: Any, epoch: int, scores: Iterable[tuple[str, str, Any]]) -> bool:
        """Log a round's scores. Every callback sees them, even after one has asked to stop."""
        for data_name, metric_name, score in scores:
            self.history.setdefault(data_name, {}).setdefault(metric_name, []).append(score)
        return any([each.after_iteration(model, epoch, self.history) for each in self.callbacks])

    def after_training(self, model: Any) -> Any:
        """Pass the model through each callback's `after_training`."""
        for callback in self.callbacks:
            model = callback.after_training(model)
        return model


def _first_round(model: Any) -> int:
    """Return the index of the round that training starts with. Revising starts over."""
    params = getattr(model, "_params", None)  # Folds have none.
    return 0 if getattr(params, "process_type", None) == "update" else model.num_boosted_rounds()


def guess_direction(metric_name: str) -> bool:
    """Return whether a higher score is better, or raise if the name's words do not tell."""
    if (known := is_maximized(metric_name)) is not None:
        return known
    words = [word.lower() for word in _WORD.findall(metric_name)]
    words += [word.rstrip("0123456789") for word in words]  # As in "ndcg10".
    says_higher = any(map(_BETTER_HIGHER.fullmatch, words))
    says_lower = any(map(_BETTER_LOWER.fullmatch, words))
    if words[:1] in (["neg"], ["d2"]) and not says_higher:  # scikit-learn's scores of a loss.
        return True
    is_reversed = {"minus", "neg", "negative"}.intersection(words) or metric_name.startswith("1-")
    if says_higher != says_lower and not is_reversed:
        return says_higher
    raise ValueError(
        f"Early stopping cannot tell whether a higher {metric_name!r} is better; "
        "pass maximize=True or maximize=False."
    )


class EarlyStopping(TrainingCallback):
    """Stop after `rounds` rounds that improve the watched score by no more than `min_delta`.

    Watches `metric_name` on the set `data_name`, by default the last of each. `maximize` says
    whether higher is better, and is otherwise read from the name. The returned model ends at the
    best round, or keeps the later ones with `save_best=False`.
    """

    can_lag = True
    is_deterministic = True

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
        self.rounds = rounds
        self.metric_name = metric_name
        self.data_name = data_name
        self.maximize = maximize
        self.save_best = save_best
        self.min_delta = min_delta

    def before_training(self, model: Any) -> Any:
        self._first_round = _first_round(model)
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
            if self.save_best and model._rewrites_rounds:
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
    """Print the scores every `period` rounds, and those of the last round.

    Only the worker `rank` prints, by calling `logger` with each line. `show_stdv` adds the folds'
    standard deviation in `cv`.
    """

    can_lag = True
    is_deterministic = True

    def __init__(
        self,
        rank: int = 0,
        period: int = 1,
        show_stdv: bool = False,
        logger: Callable[[str], None] = print_line,
    ) -> None:
        if period < 1:
            raise ValueError(f"period must be ≥ 1, not {period}.")
        self.rank = rank
        self.period = period
        self.show_stdv = show_stdv
        self.logger = logger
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
    """Set each round's learning rate from a list, or from a function of the round.

    As in XGBoost, rate number i takes effect after round i; round 0 uses `learning_rate`.
    """

    can_lag = True
    is_deterministic = True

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
    is_deterministic = True

    def __init__(
        self,
        directory: str | os.PathLike[str],
        name: str = "model",
        as_pickle: bool = False,
        interval: int = 100,
    ) -> None:
        if interval < 1:
            raise ValueError(f"interval must be ≥ 1, not {interval}.")
        self.directory = Path(directory)
        self.name = name
        self.as_pickle = as_pickle
        self.interval = interval

    def before_training(self, model: Any) -> Any:
        self._first_round = _first_round(model)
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
