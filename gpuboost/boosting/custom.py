"""A user's objective: what it is given, and how its answer is checked."""

from collections.abc import Callable
from typing import Any

import numpy as np

from gpuboost.backends.protocol import Backend
from gpuboost.backends.state import Array
from gpuboost.data.arrays import as_numbers, require
from gpuboost.data.matrix import DMatrix
from gpuboost.output import by_row, to_output

CustomObjective = Callable[[Array, DMatrix], tuple[Any, Any]]


def as_user_array(values: Array, data: DMatrix) -> Array:
    """Return a copy of (m, n_rows) as a custom function gets it."""
    return to_output(by_row(values).copy(), data._table.home)


def custom_gradients(
    backend: Backend, custom: CustomObjective, margin: Array, data: DMatrix, out: Array
) -> None:
    """Like `Objective.gradients`."""
    shown = as_user_array(margin, data)
    with backend.calling_out():
        pair = custom(shown, data)
    n_outputs, n_rows = out.shape[:2]
    for component, (name, given) in enumerate(zip(("grad", "hess"), pair, strict=True)):
        values = as_numbers(given, name)
        if values.shape not in ((n_rows, n_outputs), (n_rows * n_outputs,)):
            raise ValueError(f"{name} has shape {values.shape}, not {(n_rows, n_outputs)}.")
        values = backend.to_device(values).reshape(n_rows, n_outputs)
        fits = backend.xp.abs(values) <= float(np.finfo(np.float32).max)
        require(f"The custom objective's {name}", values, fits, "finite in float32")
        out[..., component] = values.T
