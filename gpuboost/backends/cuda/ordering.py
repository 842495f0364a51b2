"""Launches kernels/ordering.cu."""

import math

import numpy as np

from gpuboost.backends.cuda.launcher import THREADS, Launcher
from gpuboost.backends.cuda.partial_sums import sum_through
from gpuboost.backends.cuda.sorting import TAGGED_BYTES, sort_columns
from gpuboost.backends.queries import Queries
from gpuboost.backends.state import Array

# Counting takes a query's length in steps for each row; a sort takes a fixed number of passes.
_LONGEST_COUNTED = 2048


def _for_rows(gpu: Launcher, kernel: str, n_rows: int, *args: Array) -> None:
    gpu.launch(f"ordering.{kernel}", (gpu.blocks_for(n_rows),), THREADS, *args)


def take(gpu: Launcher, values: Array, index: Array) -> Array:
    taken = gpu.xp.empty((*values.shape[:-1], len(index)))
    args = values, math.prod(values.shape[:-1]), values.shape[-1], index, index.itemsize == 8
    _for_rows(gpu, "take", len(index), *args, len(index), taken)
    return taken


def join(gpu: Launcher, arrays: list[Array]) -> Array:
    if len(arrays) == 1:
        return arrays[0]
    joined, at = gpu.xp.empty(sum(map(len, arrays))), 0
    for array in arrays:
        _for_rows(gpu, "take", len(array), array, 1, 0, None, False, len(array), joined[at:])
        at += len(array)
    return joined


def order_rows(gpu: Launcher, scores: Array, queries: Queries | None) -> Array:
    n_rows, scores = len(scores), gpu.to_device(scores)
    order = gpu.xp.empty(n_rows, np.int64)
    if queries is not None and queries.longest <= _LONGEST_COUNTED:
        grid, shared = (-(-n_rows // THREADS),), 8 * (THREADS + 2 * queries.longest)
        args = scores, queries.offsets, queries.query, n_rows, order
        gpu.launch("ordering.order_by_counting", grid, THREADS, *args, shared=shared)
    else:
        groups = None if queries is None else queries.query
        items, _ = sort_columns(gpu, scores[:, None], TAGGED_BYTES, groups=groups, falls=True)
        _for_rows(gpu, "read_tags", n_rows, items, n_rows, order)
    return order


def sort_outputs(gpu: Launcher, values: Array) -> Array:
    (n_outputs, n_rows), ordered = values.shape, gpu.xp.empty(values.shape)
    _for_rows(gpu, "sort_outputs", n_rows, gpu.to_device(values), n_outputs, n_rows, ordered)
    return ordered


def curve_steps(gpu: Launcher, scores: Array, masses: Array, queries: Queries | None) -> Array:
    n_rows, rank = len(scores), None if queries is None else queries.rank
    sums, steps = sum_through(gpu, masses.reshape(-1)), gpu.xp.empty((4, n_rows))
    _for_rows(gpu, "curve_steps", n_rows, scores, sums, rank, n_rows, steps)
    return steps


def sum_ties(gpu: Launcher, scores: Array, values: Array, queries: Queries) -> Array:
    n_rows, sums = len(scores), sum_through(gpu, values)
    ties = gpu.xp.empty((4, n_rows))
    _for_rows(gpu, "sum_ties", n_rows, scores, sums, queries.offsets, queries.query, n_rows, ties)
    return ties
