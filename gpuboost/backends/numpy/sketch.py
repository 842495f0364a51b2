"""Moves cuts to where a tree's hessians put them. Twin: kernels/sketch.cu."""

from typing import Any

import numpy as np

from gpuboost.backends.crowded import CAP_ROUNDS, MASS_BITS, Crowded
from gpuboost.backends.entries import Entries
from gpuboost.backends.state import BIN, FEATURE, Array, Cuts, Level, Trees
from gpuboost.backends.thresholds import midpoints
from gpuboost.util.threads import chunk_slices


def running_masses(xp: Any, entries: Entries, masses: Array) -> Array:
    """Return (n_entries + 1): the mass of the entries before each."""
    running = xp.zeros(len(entries.rows) + 1, np.int64)
    for part in chunk_slices(len(entries.rows), 1 << 18 if xp is np else len(running)):
        terms = masses.take(entries.rows[part])
        terms[:1] += running[part.start]
        xp.cumsum(terms, out=running[part.start + 1 : part.stop + 1])
    return running


def _steps(totals: np.ndarray, eps: float) -> np.ndarray:
    return np.maximum(np.ceil(totals * eps), 1).astype(np.int64)


def _capped_masses(hessians: np.ndarray, eps: float) -> np.ndarray:
    """A row counts for at most one step, so that a heavy one leaves the lines to the rest.

    A capped row still reaches a line, and the steps only shrink, so the bound on rank holds.
    """
    scale = np.ldexp(1.0, MASS_BITS - np.frexp(hessians.max())[1])
    masses = np.ceil(hessians * scale).astype(np.int64)
    for _ in range(CAP_ROUNDS):
        masses = np.minimum(masses, _steps(masses.sum(), eps))
    return masses


def find_places(crowded: Crowded, hessians: np.ndarray) -> np.ndarray:
    """Return int32 (n_crowded, n_lines, 2): the places around each value that reaches a line."""
    entries, eps = crowded.entries, crowded.proposal.eps
    masses = _capped_masses(hessians, eps)
    running = running_masses(np, entries, masses)
    start, first, before_rest, stop = running[crowded.marks.T[..., None]]
    rest = (masses.sum() - (stop - start)) * (crowded.rest[:, None] >= 0)
    total = stop - first + rest
    lines = _steps(total, eps) * np.arange(1, crowded.proposal.n_lines + 1)
    lines = first + np.minimum(lines, total)
    past = lines > before_rest
    reaching = running.searchsorted(lines - rest * past) - 1
    cells = entries.cells[np.maximum(reaching, 0)]
    cells = np.where(past & (lines <= before_rest + rest), crowded.rest[:, None], cells)
    places = crowded.values.searchsorted(cells)[..., None] + np.arange(-1, 1)
    return places.clip(*crowded.limits.T[..., None, None]).astype(np.int32)


def write_cuts(
    entries: Entries,
    values: np.ndarray,
    places: np.ndarray,
    bins: np.ndarray,
    lower_bounds: np.ndarray,
    firsts: np.ndarray,
) -> None:
    """Give each of `bins` a lower bound just after its place, and its first cell of the entries.

    Both are flat int32, and a place below the one before it is raised to that.
    """
    for part in chunk_slices(len(bins), 1 << 20):
        before = np.maximum(np.arange(part.start, part.stop) - 1, 0)
        own = np.maximum(places[part], places[before])
        below, above = values[own], values[own + 1]
        lower_bounds[bins[part]] = midpoints(
            entries.lower_bounds[below], entries.lower_bounds[above]
        )
        firsts[bins[part]] = above


def note_thresholds(trees: Trees, bins: Cuts, level: Level) -> None:
    """Store the thresholds of a level's best splits, before the bins move on. For one tree."""
    nodes = trees.nodes[0, level.first : level.stop]
    feature = nodes[:, FEATURE].clip(0, bins.n_features - 1)
    lower_bounds = bins.lower_bounds.take(bins.offsets[feature] + nodes[:, BIN] + 1, mode="clip")
    lower_bounds[nodes[:, BIN] + 1 == bins.n_codes[feature]] = np.nan
    is_numeric = (nodes[:, FEATURE] >= 0) & ~bins.categorical[feature]
    trees.threshold[0, level.first : level.stop] = np.where(is_numeric, lower_bounds, 0)
