"""Runs rounds and their callbacks, for `train` and `cv` alike."""

import time
from collections.abc import Sequence
from typing import Any, Protocol

from gpuboost.backends.protocol import Backend
from gpuboost.boosting.evaluation import Scores
from gpuboost.callback import (
    CallbackContainer,
    EarlyStopping,
    EvalsLog,
    EvaluationMonitor,
    TrainingCallback,
)
from gpuboost.data.matrix import DMatrix
from gpuboost.util.progress import Progress

_BATCH_SECONDS = 0.02  # Rounds are queued this far ahead, which also bounds the wait on Ctrl-C.
_LONGEST_BATCH = 32
_FIRST_CELLS = 1 << 31  # The first batch has no timing to go by, and covers so many values.


class Rounds(Protocol):
    """A fit as the loop sees it."""

    # How many rounds to queue at first. 0 unless they run on a device and can be taken back.
    lookahead: int

    def run(self, n_rounds: int) -> list[Scores]:
        """Add rounds, wait for them, and return their scores."""
        ...

    def take_back(self, n_rounds: int) -> None: ...


def first_lookahead(backend: Backend, data: DMatrix) -> int:
    """Workers would each judge by their own clock how far ahead to run, so they do not."""
    if not backend.queues_work or data._collective.size > 1:
        return 0
    return max(min(_FIRST_CELLS // max(data.num_row() * data.num_col(), 1), 8), 1)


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


def run_rounds(
    model: Any, rounds: Rounds, n_rounds: int, callbacks: list[TrainingCallback]
) -> tuple[Any, EvalsLog]:
    """Return the model that the callbacks hand back, and the scores."""
    if isinstance(n_rounds, bool) or int(n_rounds) != n_rounds or n_rounds < 0:
        raise ValueError(f"num_boost_round must be an integer ≥ 0, not {n_rounds!r}.")
    # A subclass may look at the model, so only the class's own word counts.
    may_lag = rounds.lookahead and all(vars(type(each)).get("can_lag") for each in callbacks)
    container = CallbackContainer(callbacks)
    model = container.before_training(model)
    for callback in callbacks:
        # Optuna's takes whatever is not XGBoost's own Booster for cross-validation.
        if getattr(callback, "_is_cv", False):
            vars(callback)["_is_cv"] = hasattr(model, "cvfolds")

    done, batch_size, stopped = 0, rounds.lookahead if may_lag else 1, False
    with Progress(int(n_rounds)) as progress:
        while done < n_rounds and not stopped:
            started, end = time.perf_counter(), min(done + batch_size, int(n_rounds))
            for epoch in range(done, end) if callbacks else ():
                if stopped := container.before_iteration(model, epoch, None, None):
                    end = epoch
                    break
            for scores in rounds.run(end - done):
                done += 1
                if container._record(model, done - 1, scores):
                    rounds.take_back(end - done)
                    stopped = True
                    break
            progress.show(done, container.history)
            if may_lag:
                fitting = batch_size * _BATCH_SECONDS / max(time.perf_counter() - started, 1e-6)
                batch_size = max(min(int(fitting), 4 * batch_size, _LONGEST_BATCH), 1)
    return container.after_training(model), container.history
