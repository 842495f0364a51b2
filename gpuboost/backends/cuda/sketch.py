"""Launches kernels/sketch.cu."""

import numpy as np

from gpuboost.backends.crowded import CAP_ROUNDS, Crowded
from gpuboost.backends.cuda.binning import Bins
from gpuboost.backends.cuda.launcher import THREADS, Launcher, level_struct, trees_struct
from gpuboost.backends.cuda.partial_sums import sum_through
from gpuboost.backends.cuda.source import Struct
from gpuboost.backends.entries import Entries
from gpuboost.backends.state import Array, Level, Trees

_STRETCH = 16  # As in the kernels.
_ROWS_A_THREAD = 4  # At least; each block ends with an atomic on the same word.
_LINES_A_BLOCK = 64  # The search is a long chain of loads, so it spreads over many multiprocessors.


def find_places(gpu: Launcher, crowded: Crowded, hessians: Array) -> Array:
    xp, entries, proposal, n_rows = gpu.xp, crowded.entries, crowded.proposal, len(hessians)
    words, masses = gpu.zeros(CAP_ROUNDS + 2), xp.empty(n_rows, np.uint32)
    peak, totals = words[:1], words[1:]
    grid = (gpu.blocks_for(-(-n_rows // _ROWS_A_THREAD)),)
    gpu.launch("exact_sum.find_peaks", grid, THREADS, hessians, 1, n_rows, peak)
    for attempt in range(CAP_ROUNDS + 1):
        args = hessians, n_rows, peak, proposal.eps, attempt, totals, masses
        gpu.launch("sketch.cap_masses", grid, THREADS, *args)

    n_entries = len(entries.rows)
    stretches = xp.empty(-(-n_entries // _STRETCH))
    grid = (gpu.blocks_for(4 * len(stretches)),)
    gpu.launch("sketch.sum_stretches", grid, THREADS, entries.rows, n_entries, masses, stretches)
    sketch = Struct(
        "sketch",
        "Sketch",
        rows=entries.rows,
        cells=entries.cells,
        masses=masses,
        through=sum_through(gpu, stretches),
        total=totals[CAP_ROUNDS:],
        values=crowded.values,
        marks=crowded.marks,
        rest=crowded.rest,
        limits=crowded.limits,
        eps=proposal.eps,
        n_lines=proposal.n_lines,
        n_entries=n_entries,
    )
    places = xp.empty((len(crowded.rest), proposal.n_lines, 2), np.int32)
    lines = len(places), min(-(-proposal.n_lines // _LINES_A_BLOCK), 65535)
    gpu.launch("sketch.find_places", lines, _LINES_A_BLOCK, sketch, places)
    return places


def write_cuts(
    gpu: Launcher,
    entries: Entries,
    values: Array,
    places: Array,
    bins: Array,
    lower_bounds: Array,
    firsts: Array,
) -> None:
    args = entries.lower_bounds, values, places, bins, len(bins), lower_bounds, firsts
    gpu.launch("sketch.write_cuts", (gpu.blocks_for(len(bins)),), THREADS, *args)


def note_thresholds(gpu: Launcher, trees: Trees, bins: Bins, level: Level) -> None:
    args = trees_struct(trees), level_struct(level), bins.offsets, bins.lower_bounds
    gpu.launch("sketch.note_thresholds", (gpu.blocks_for(level.width),), THREADS, *args)
