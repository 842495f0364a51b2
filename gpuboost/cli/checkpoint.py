"""Saves a fit's whole state in one file, so that a killed run ends as an unbroken one would.

The state is the model so far, every round's scores and, where later rounds rewrite earlier ones,
the best model. Early stopping is restored by showing it the scores again.
"""

import json
import time
import zipfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from gpuboost.booster import Booster
from gpuboost.callback import EarlyStopping, EvalsLog, TrainingCallback
from gpuboost.cli.console import note
from gpuboost.util.files import replacing


@dataclass
class State:
    identity: dict[str, Any]  # All that the model depends on.
    n_rounds: int = 0
    log: EvalsLog = field(default_factory=dict)
    model: Booster | None = None
    best: Booster | None = None

    def save(self, path: Path) -> None:
        facts = {"identity": self.identity, "n_rounds": self.n_rounds, "log": self.log}
        with replacing(path) as temporary, zipfile.ZipFile(temporary, "w") as archive:
            archive.writestr("state.json", json.dumps(facts))
            for name, booster in (("model.ubj", self.model), ("best.ubj", self.best)):
                if booster is not None:
                    archive.writestr(name, bytes(booster.save_raw()))

    @staticmethod
    def load(path: Path, identity: dict[str, Any], params: dict[str, Any]) -> "State":
        try:
            with zipfile.ZipFile(path) as archive:
                state = State(**json.loads(archive.read("state.json")))
                state.model = Booster(params, model_file=archive.read("model.ubj"))
                if "best.ubj" in archive.namelist():
                    state.best = Booster(params, model_file=archive.read("best.ubj"))
        except (zipfile.BadZipFile, KeyError, TypeError, ValueError):
            raise ValueError(f"{path} is not a checkpoint, or is damaged.") from None
        identity = json.loads(json.dumps(identity))
        for name in sorted((identity.keys() | state.identity.keys()) - {"version"}):
            if identity.get(name) != state.identity.get(name):
                raise ValueError(
                    f"{path} is from a run that differs in {name}. Repeat that run's command, or "
                    "remove the file to start again."
                )
        if identity["version"] != state.identity.get("version"):
            note(f"{path} is from another release, so the model may differ from an unbroken run's.")
        return state


class Stopping(EarlyStopping):
    """Early stopping that has seen the rounds of `state`, and counts on from them."""

    can_lag = True

    def __init__(self, patience: int, state: State) -> None:
        super().__init__(rounds=patience)
        self.n_earlier, self.has_stopped = state.n_rounds, False
        super().before_training(Booster())
        for epoch in range(state.n_rounds):
            scores = {
                data: {metric: [values[epoch]] for metric, values in by_metric.items()}
                for data, by_metric in state.log.items()
            }
            self.has_stopped = super().after_iteration(state.best or state.model, epoch, scores)

    @property
    def best_model(self) -> Booster | None:
        return self._best_model

    def before_training(self, model: Any) -> Any:
        return model

    def after_iteration(self, model: Any, epoch: int, evals_log: Any) -> bool:
        return super().after_iteration(model, self.n_earlier + epoch, evals_log)


class Keeper(TrainingCallback):
    """Brings `state` up to date after each round, and saves it every `seconds` if given a path."""

    can_lag = True

    def __init__(
        self, state: State, stopping: Stopping | None, path: Path | None, seconds: float
    ) -> None:
        self.state, self.stopping, self.path, self.seconds = state, stopping, path, seconds
        self.due = time.monotonic() + seconds

    def after_iteration(self, model: Any, epoch: int, evals_log: Any) -> bool:
        state = self.state
        state.n_rounds += 1
        for data, by_metric in evals_log.items():
            for metric, scores in by_metric.items():
                state.log.setdefault(data, {}).setdefault(metric, []).append(scores[-1])
        if self.path and time.monotonic() >= self.due:
            # A GPU may be some rounds ahead of the scores.
            state.model = model.copy() if model._rewrites_rounds else model[: state.n_rounds]
            state.best = self.stopping.best_model if self.stopping else None
            state.save(self.path)
            self.due = time.monotonic() + self.seconds
        return False
