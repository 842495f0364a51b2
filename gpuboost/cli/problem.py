"""The data and task of a fit, read and described in the same way for train and cv."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from gpuboost.backends import choose_backend
from gpuboost.backends.protocol import Backend
from gpuboost.cli.arguments import UsageError
from gpuboost.cli.console import say
from gpuboost.cli.settings import CommandOptions
from gpuboost.cli.tables import ColumnRoles, LabelledTable, read_training
from gpuboost.cli.task import InferredTask, check_labels, infer_task
from gpuboost.data.files.sources import Files
from gpuboost.data.matrix import DMatrix
from gpuboost.data.schema import Schema
from gpuboost.data.splits import SplitKeys
from gpuboost.util.wording import listing


@dataclass(frozen=True)
class Problem:
    data: DMatrix
    n_rows: int
    task: InferredTask
    column_roles: ColumnRoles
    order: np.ndarray | None = None  # Each row's position in the files, if they were rearranged.


def open_device(settings: CommandOptions) -> tuple[Backend, dict[str, str]]:
    """Fails before any file is read if the device cannot be had."""
    backend, reason = choose_backend(settings.params.get("device", "auto"))
    say("device", f"{backend.name}: {reason}")
    return backend, {"name": backend.name, "reason": reason}


def count_rounds(settings: CommandOptions, stops_early: bool) -> int:
    if settings.early_stopping_rounds < 0 or (settings.rounds is not None and settings.rounds < 1):
        raise UsageError("--rounds must be at least 1, and --early-stopping-rounds at least 0.")
    return settings.rounds or (1000 if stops_early else 100)


def pose(table: LabelledTable, column_roles: ColumnRoles, settings: CommandOptions) -> Problem:
    task = infer_task(table.roles, settings)
    task = replace(task, plan=replace(task.plan, keys=SplitKeys.read(None, **table.split_keys)))
    data = table.to_matrix(task.classes)
    with table.locating():
        check_labels(data, task.plan.resolved)
    return Problem(data, data.num_row(), task, column_roles, table.order)


def read_problem(paths: Files, settings: CommandOptions) -> Problem:
    problem = pose(*read_training(paths, settings), settings)
    pa.default_memory_pool().release_unused()
    return problem


def split(problem: Problem, fraction: float) -> tuple[DMatrix, DMatrix | None]:
    """Return the matrix to train on, and the rows held out of it."""
    return replace(problem.task.plan, validation_fraction=fraction or None).hold_out(problem.data)


def _columns_by_type(schema: Schema) -> dict[str, list[str]]:
    found: dict[str, list[str]] = {}
    for feature, name in enumerate(schema.feature_names or ()):
        kind = "categories" if schema.categorical[feature] else "numbers"
        kind = "left_out" if feature in schema.left_out else kind
        found.setdefault("dates" if feature in schema.times else kind, []).append(name)
    return found


def describe(problem: Problem, paths: Sequence[Path]) -> dict[str, Any]:
    """Print what was inferred, and return it."""
    data, task = problem.data, problem.task
    say("data", f"{problem.n_rows:,} rows, {data.num_col():,} features from {listing(paths, 3)}")
    columns = _columns_by_type(data._schema)
    sizes = {data._schema.name_of(f): len(values) for f, values in data._schema.categories.items()}
    for kind, names in columns.items():
        say(kind, listing([f"{n} ({sizes[n]:,})" if n in sizes else n for n in names], 20))
    for role, names in problem.column_roles.roles.items():
        say(role, listing(names))
    say("task", str(task))
    return {
        "rows": problem.n_rows,
        "features": data.num_col(),
        "columns": columns | problem.column_roles.roles,
        "task": task.name,
        "objective": task.plan.params["objective"],
        "classes": None if task.classes is None else task.classes.tolist(),
    }
