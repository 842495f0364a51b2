"""Launches kernels/linear.cu."""

import numpy as np

from gpuboost.backends.columns import Descent, Sweep
from gpuboost.backends.cuda.launcher import THREADS, Launcher
from gpuboost.backends.cuda.source import Struct
from gpuboost.backends.state import Array, Scratch
from gpuboost.collective import Collective

_TERMS_A_THREAD = 8  # At least; each warp ends with atomics on the same two words.
_MOST_GRID_ROWS = 65535


def descend(
    gpu: Launcher,
    descent: Descent,
    sweep: Sweep,
    scratch: Scratch,
    collective: Collective,
    moves: bool = True,
) -> Array:
    columns, (n_outputs, n_columns) = descent.columns, descent.weights.shape
    n_visits = len(sweep.order)
    peaks, totals = sums = scratch("sums", (2, n_visits, n_outputs, 2), np.int64)
    gpu.clear(sums)
    steps = scratch("steps", (n_outputs, n_visits), np.float64)
    job = Struct(
        "linear",
        "Descent",
        **{name: value for name, value in vars(descent).items() if name != "columns"},
        offsets=columns.offsets,
        rows=columns.rows,
        values=columns.values,
        is_double=columns.values.itemsize == 8,
        order=sweep.order,
        peaks=peaks,
        totals=totals,
        found=scratch("found", steps.shape, np.float64),
        steps=steps,
        n_rows=descent.pairs.shape[2],
        n_columns=n_columns,
        n_outputs=n_outputs,
        n_visits=n_visits,
    )
    sizes = columns.host_offsets[sweep.host_order + 1] - columns.host_offsets[sweep.host_order]
    for visits in sweep.waves:
        width, n_threads = visits.stop - visits.start, int(sizes[visits].max()) // _TERMS_A_THREAD
        parts = max(gpu.blocks_for(n_threads, width * n_outputs), 1)
        shape = (width, parts, min(n_outputs, _MOST_GRID_ROWS)), THREADS if n_threads > 32 else 32
        gpu.launch("linear.find_term_peaks", *shape, job, visits.start)
        collective.max(peaks[visits])
        gpu.launch("linear.add_terms", *shape, job, visits.start)
        collective.sum(totals[visits])
        gpu.launch("linear.take_steps", *shape, job, visits.start, moves)
    return steps


def add_sparse(
    gpu: Launcher, weights: Array, indptr: Array, indices: Array, data: Array, margin: Array
) -> None:
    n_outputs, n_rows = margin.shape
    gpu.launch(
        "linear.add_products",
        (gpu.blocks_for(n_rows, n_outputs), min(n_outputs, _MOST_GRID_ROWS)),
        THREADS,
        *(weights, weights.shape[1] - 1, n_outputs, indptr, indices, data, data.itemsize == 8),
        *(n_rows, margin.data, margin.strides[0] // 8),
    )


def add_dense(gpu: Launcher, weights: Array, values: Array, margin: Array) -> None:
    add_sparse(gpu, weights, None, None, values, margin)
