"""What kind of problem the labels pose, and so which objective to train."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from gpuboost.backends import CPU
from gpuboost.cli.arguments import TASKS, UsageError
from gpuboost.cli.settings import CommandOptions
from gpuboost.data.labels import find_classes, read_labels
from gpuboost.data.matrix import DMatrix
from gpuboost.objectives import DEFAULT_OBJECTIVES, make_objective, objective_class
from gpuboost.objectives.targets import Targets
from gpuboost.params import Params
from gpuboost.plan import FitPlan
from gpuboost.util.wording import listing

MAX_CLASSES = 1000
MOST_GUESSED_CLASSES = 30
_ROWS_A_GUESSED_CLASS = 5
_SAMPLE_ROWS = 10_000


@dataclass(frozen=True)
class InferredTask:
    name: str
    reason: str
    plan: FitPlan  # With the user's parameters, the objective and any classes.

    @property
    def classes(self) -> np.ndarray | None:
        return self.plan.classes

    def __str__(self) -> str:
        classes = "" if self.classes is None else f"; classes {listing(self.classes.tolist())}"
        return f"{self.name} ({self.plan.params['objective']}), since {self.reason}{classes}"


def _is_whole(values: np.ndarray) -> bool:
    return values.dtype.kind in "biu" or bool(
        (np.abs(values) < 2**53).all() and not (values % 1).any()
    )


def _guess(roles: dict[str, np.ndarray]) -> tuple[str, str]:
    if "qid" in roles:
        return "ranking", "the rows have queries"
    if "label_lower_bound" in roles:
        return "survival", "the labels are bounds"
    target = roles["target"]
    if target.ndim > 1:
        is_flags = target.dtype.kind in "biuf" and np.isin(target, (0, 1)).all()
        return (
            ("binary", "each target is 0 or 1")
            if is_flags
            else ("regression", "there are several targets")
        )
    if target.dtype.kind == "O":
        count = len(set(target.tolist()))
        return "binary" if count <= 2 else "multiclass", f"the target is text with {count:,} values"
    if len(np.unique(target[:_SAMPLE_ROWS])) <= MOST_GUESSED_CLASSES and _is_whole(target):
        values = find_classes(target)
        if len(values) <= 2:
            return "binary", "the target has 2 values"
        is_run = values[0] in (-1, 0, 1) and values[-1] - values[0] == len(values) - 1
        if is_run and len(values) <= min(MOST_GUESSED_CLASSES, len(target) / _ROWS_A_GUESSED_CLASS):
            reason = f"the target has {len(values)} whole values in a row"
            return "multiclass", reason + " (for counts or ratings, set --task regression)"
    return "regression", "the target is a number with many values"


def _find_classes(name: str, target: np.ndarray) -> np.ndarray | None:
    if name not in ("binary", "multiclass") or target.ndim > 1:
        if target.dtype.kind == "O":
            raise ValueError(
                f"The target holds text such as {target.flat[0]!r}, but {name} needs numbers."
            )
        return None
    if target.dtype.kind == "f" and not _is_whole(target):
        if name == "binary":  # The labels are probabilities.
            return None
        raise ValueError("The target has fractions, so it has no classes; set --task regression.")
    classes = find_classes(read_labels(target), "The target")
    classes = classes.astype(np.int64) if classes.dtype.kind in "iuf" else classes
    if len(classes) > MAX_CLASSES:
        raise ValueError(
            f"The target has {len(classes):,} classes, and the limit is {MAX_CLASSES:,}. "
            "Is it the right column?"
        )
    if len(classes) < 2:
        raise ValueError(f"The target is {classes.tolist()[0]!r} in every row: nothing to learn.")
    if name == "binary" and len(classes) > 2:
        raise ValueError(f"The target has {len(classes)} classes, too many for a binary objective.")
    return classes


def infer_task(roles: dict[str, np.ndarray], settings: CommandOptions) -> InferredTask:
    params = dict(settings.params)
    target = roles.get("target")
    if settings.task not in (None, *TASKS):
        raise UsageError(f"--task must be one of {', '.join(TASKS)}, not {settings.task!r}.")
    if target is not None and target.dtype.kind not in "biufO":
        raise ValueError(f"The target holds {target.dtype}, not numbers or classes.")
    name: Any
    if "objective" in params:
        name, reason = objective_class(params["objective"]).task, "the objective was given"
        if settings.task not in (None, name):
            raise UsageError(f"Objective {params['objective']} is not for --task {settings.task}.")
    else:
        name, reason = (settings.task, "it was asked for") if settings.task else _guess(roles)
        params["objective"] = DEFAULT_OBJECTIVES[name]
    if name == "ranking" and "qid" not in roles:
        raise UsageError("Ranking needs each row's query: set --qid.")
    plan = FitPlan(params)
    if target is not None and (classes := _find_classes(name, target)) is not None:
        plan = plan.with_classes(classes, name="The target")
    return InferredTask(name, reason, plan)


def check_labels(data: DMatrix, params: Params) -> None:
    """Raise for labels that the objective cannot take, while rows are still in the file's order."""
    objective = make_objective(params)
    with CPU.activate(params.nthread):
        targets = Targets(CPU, data._collective, data._info)
        objective.check(targets, objective.count_outputs(targets))
