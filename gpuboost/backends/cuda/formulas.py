"""Runs a row formula as one kernel. Twin: numpy/formulas.py."""

import hashlib
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from gpuboost.backends.cuda.launcher import THREADS, Launcher
from gpuboost.backends.cuda.source import C_TYPES
from gpuboost.backends.cuda.tracing import Input, trace
from gpuboost.backends.state import Array

_FLOAT = Input()
_INPUTS: dict[tuple[np.dtype, bool], Input] = {
    (np.dtype(dtype), per_output): Input(name, per_output)
    for name, dtype in C_TYPES.items()
    for per_output in (False, True)
}


@cache
def _traced(
    formula: Callable[..., Any], kinds: tuple[Any, ...], pairs: bool
) -> tuple[str, str, bool]:
    source, per_output = trace(formula, kinds, pairs)
    return f"{hashlib.sha256(source.encode()).hexdigest()}.apply", source, per_output


def _apply(gpu: Launcher, formula: Callable[..., Any], args: tuple[Any, ...], out: Array) -> Array:
    kinds: list[Any] = []
    values: list[Any] = []
    n_outputs, n_rows = 1, 1
    for arg in args:
        if isinstance(arg, float):
            kinds.append(_FLOAT)
            values.append(arg)
        elif isinstance(arg, gpu.xp.ndarray):
            outputs, rows = (1, *arg.shape)[-2:]
            kinds.append(_INPUTS[arg.dtype, outputs > 1])
            row_step = 0 if rows == 1 else arg.strides[-1] // arg.itemsize
            values += arg.data, row_step, arg.strides[0] // arg.itemsize
            if outputs != 1 != n_outputs != outputs or rows != 1 != n_rows != rows:
                raise ValueError(
                    f"Shape {arg.shape} does not broadcast with {(n_outputs, n_rows)}."
                )
            n_outputs, n_rows = max(n_outputs, outputs), n_rows if rows == 1 else rows
        else:
            kinds.append(arg)
    kernel, source, per_output = _traced(formula, tuple(kinds), out is not None)
    if out is None:
        out = gpu.xp.empty((n_outputs if per_output else 1, n_rows))
    else:
        n_outputs = len(out)
    grid = (gpu.blocks_for(n_rows),)
    gpu.launch(kernel, grid, THREADS, out, n_rows, n_outputs, *values, source=source)
    return out


def map_rows(gpu: Launcher, formula: Callable[..., Any], *args: Any) -> Array:
    return _apply(gpu, formula, args, None)


def map_gradients(gpu: Launcher, formula: Callable[..., Any], *args: Any, out: Array) -> None:
    _apply(gpu, formula, args, out)
