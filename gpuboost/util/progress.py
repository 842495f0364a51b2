"""Shows how far a long fit has come: a bar on a terminal or notebook, plain lines in a log."""

import sys
import time
from collections.abc import Mapping, Sequence
from typing import Any

from gpuboost.config import get_config

QUIET_SECONDS = 2.0  # A shorter fit shows nothing.
LINE_SECONDS = 10.0

Log = Mapping[str, Mapping[str, Sequence[Any]]]


def describe_scores(log: Log, separator: str, show_stdv: bool = False) -> str:
    """Return the latest scores as XGBoost prints them; cross-validation logs (mean, deviation)."""

    def describe(score: Any) -> str:
        if not isinstance(score, tuple):
            return f"{score:.5f}"
        return f"{score[0]:.5f}+{score[1]:.5f}" if show_stdv else f"{score[0]:.5f}"

    return separator.join(
        f"{data}-{metric}:{describe(scores[-1])}"
        for data, metrics in log.items()
        for metric, scores in metrics.items()
    )


def print_line(line: str) -> None:
    """Print to standard output, above any progress bar."""
    if "tqdm" in sys.modules:
        sys.modules["tqdm"].tqdm.write(line)
    else:
        print(line, flush=True)


class Progress:
    """Writes to standard error, unless verbosity is 0."""

    def __init__(self, n_rounds: int) -> None:
        self.n_rounds, self.started = n_rounds, time.monotonic()
        self.due = self.started + QUIET_SECONDS if get_config()["verbosity"] else float("inf")
        self.bar: Any = None

    def __enter__(self) -> "Progress":
        return self

    def __exit__(self, *error: object) -> None:
        if self.bar is not None:
            self.bar.close()

    def show(self, done: int, log: Log) -> None:
        now = time.monotonic()
        if now < self.due or not done:
            return
        scores = describe_scores(log, " ")
        if self.bar is None and (sys.stderr.isatty() or "ipykernel" in sys.modules):
            from tqdm.auto import tqdm

            self.bar = tqdm(total=self.n_rounds, initial=done, unit="round", leave=False)
        if self.bar is not None:
            self.bar.set_postfix_str(scores, refresh=False)
            self.bar.update(done - self.bar.n)
            return
        left = (now - self.started) * (self.n_rounds - done) / done
        line = f"round {done} of {self.n_rounds}, about {left:.0f} s left {scores}"
        print(line.rstrip(), file=sys.stderr, flush=True)
        self.due = now + LINE_SECONDS
