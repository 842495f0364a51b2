"""Runs rounds and their callbacks, for `train` and `cv` alike."""

import time
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import Any, Protocol

from gpuboost.backends.protocol import Backend
from gpuboost.boosting.evaluation import Scores
from gpuboost.callback import EarlyStopping, EvalsLog, EvaluationMonitor, TrainingCallback
from gpuboost.progress import Progress

_BATCH_SECONDS = 0.02  # Rounds are queued this far ahead, which also bounds the wait on Ctrl-C.
_LONGEST_BATCH = 16


class Rounds(Protocol):
    """A fit as the loop sees it."""

    backend: Backend
    can_run_ahead: bool  # Rounds are queued on a device, and surplus ones can be taken back.

    def advance(self) -> Any:
        """Queue a round and its metrics. Return what `collect` needs."""
        ...

    def collect(self, queued: list[Any]) -> list[Scores]:
        """Wait for the queued rounds and return their scores."""
        ...

    def take_back(self, n_rounds: int) -> None: ...


def standard_callbacks(
    callbacks: Sequence[TrainingCallback] | None,
    verbose_eval: bool | int | None,
    early_stopping_rounds: int | None,
    maximize: bool | None,
    show_stdv: bool = False,
) -> list[TrainingCallback]:
    """Return the user's callbacks and those that the shorthand arguments stand for."""
    chosen = list(callbacks or [])
    if verbose_eval:
        chosen.append(EvaluationMonitor(period=int(verbose_eval), show_stdv=show_stdv))
    if early_stopping_rounds:
        chosen.append(EarlyStopping(rounds=early_stopping_rounds, maximize=maximize))
    return chosen


def _any_stops(calls: list[Callable[..., bool]], *args: Any) -> bool:
    """Every callback sees the round, even after one has asked to stop."""
    return sum(bool(call(*args)) for call in calls) > 0


def run_rounds(
    model: Any, rounds: Rounds, n_rounds: int, callbacks: list[TrainingCallback], log: EvalsLog
) -> Any:
    """Return the model that the callbacks hand back."""
    if isinstance(n_rounds, bool) or int(n_rounds) != n_rounds or n_rounds < 0:
        raise ValueError(f"num_boost_round must be an integer ≥ 0, not {n_rounds!r}.")
    # A subclass may look at the model, so only the class's own word counts.
    may_lag = rounds.can_run_ahead and all(vars(type(each)).get("can_lag") for each in callbacks)
    before = [callback.before_iteration for callback in callbacks]
    after = [callback.after_iteration for callback in callbacks]
    for callback in callbacks:
        # Optuna's hook only takes whatever is not XGBoost's Booster class for cross-validation.
        if not type(callback).__module__.startswith("optuna") or hasattr(model, "cvfolds"):
            model = callback.before_training(model)
    done, batch_size, stopped = 0, 1, False
    with Progress(int(n_rounds)) as progress:
        while done < n_rounds and not stopped:
            started, queued = time.perf_counter(), []
            with (
                rounds.backend.activate()
                if may_lag and hasattr(rounds, "backend")
                else nullcontext()
            ):
                for epoch in range(done, min(done + batch_size, int(n_rounds))):
                    if stopped := _any_stops(before, model, epoch, log):
                        break
                    queued.append(rounds.advance())
            for position, scores in enumerate(rounds.collect(queued)):
                for data_name, metric_name, score in scores:
                    log.setdefault(data_name, {}).setdefault(metric_name, []).append(score)
                done += 1
                if _any_stops(after, model, done - 1, log):
                    rounds.take_back(len(queued) - position - 1)
                    stopped = True
                    break
            progress.show(done, log)
            if may_lag:
                fitting = batch_size * _BATCH_SECONDS / max(time.perf_counter() - started, 1e-6)
                batch_size = max(min(int(fitting), 4 * batch_size, _LONGEST_BATCH), 1)
    for callback in callbacks:
        model = callback.after_training(model)
    return model
