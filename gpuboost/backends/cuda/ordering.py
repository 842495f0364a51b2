"""Launches kernels/ordering.cu."""

import numpy as np

from gpuboost.backends.cuda.launcher import THREADS, Launcher
from gpuboost.backends.queries import Queries
from gpuboost.backends.state import Array

# Counting takes a query's length in steps for each row; two sorts take a fixed number of passes.
_LONGEST_COUNTED = 2048


def _for_rows(gpu: Launcher, kernel: str, n_rows: int, *args: Array) -> None:
    gpu.launch(f"ordering.{kernel}", (gpu.blocks_for(n_rows),), THREADS, *args)


def order_rows(gpu: Launcher, scores: Array, queries: Queries | None) -> Array:
    xp, n_rows = gpu.xp, len(scores)
    keys = xp.empty(n_rows, np.int64)
    _for_rows(gpu, "make_keys", n_rows, gpu.to_device(scores), n_rows, keys)
    if queries is not None and queries.longest <= _LONGEST_COUNTED:
        order = xp.empty(n_rows, np.int64)
        args = keys, queries.offsets, queries.query, n_rows, order
        _for_rows(gpu, "order_by_counting", n_rows, *args)
        return order
    order = xp.argsort(keys, kind="stable")
    if queries is None or queries.count == 1:
        return order
    return order.take(xp.argsort(queries.query.take(order), kind="stable"))


def sort_outputs(gpu: Launcher, values: Array) -> Array:
    (n_outputs, n_rows), ordered = values.shape, gpu.xp.empty(values.shape)
    _for_rows(gpu, "sort_outputs", n_rows, gpu.to_device(values), n_outputs, n_rows, ordered)
    return ordered


def curve_steps(gpu: Launcher, scores: Array, masses: Array, queries: Queries | None) -> Array:
    n_rows, rank = len(scores), None if queries is None else queries.rank
    sums, steps = gpu.xp.cumsum(masses.reshape(-1)), gpu.xp.empty((4, n_rows))
    _for_rows(gpu, "curve_steps", n_rows, scores, sums, rank, n_rows, steps)
    return steps
