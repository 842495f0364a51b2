"""Moves rows down a growing tree by their entries. Twin: kernels/entry_route.cu."""

import numpy as np

from gpuboost.backends.entries import Entries
from gpuboost.backends.state import FEATURE, LEFT, MISSING_LEFT, Trees


def _children(trees: Trees, feature: int, nodes: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Return where values go from nodes that split on `feature`. None reaches a NaN threshold."""
    missing = np.isnan(values)
    if trees.categorical[feature]:
        category = np.where(missing, 0, values).astype(np.intp)
        right = trees.sets[0, nodes, category >> 5] >> (category & 31) & 1
    else:
        right = values >= trees.threshold[0].take(nodes)
    if missing.any():
        right = np.where(missing, 1 - trees.nodes[0, nodes, MISSING_LEFT], right)
    return trees.nodes[0, :, LEFT].take(nodes) + right


def route(trees: Trees, entries: Entries, places: np.ndarray) -> None:
    """Move each row whose node, in `places`, is split to its child."""
    nodes = trees.nodes[0]
    is_split = (np.bincount(places, minlength=len(nodes)) > 0) & (nodes[:, LEFT] >= 0)
    splits_on = np.where(is_split, nodes[:, FEATURE], -1)
    of_rows = splits_on.take(places)
    without_entry, moves = np.arange(len(nodes)), []
    for feature in np.unique(splits_on[is_split]).tolist():
        own = np.flatnonzero(splits_on == feature)
        rest = np.full(len(own), entries.lower_bounds[entries.rest[feature]])
        without_entry[own] = _children(trees, feature, own, rest)
        span = slice(*entries.cells.searchsorted(entries.offsets[feature : feature + 2]))
        moving = np.flatnonzero(of_rows.take(entries.rows[span]) == feature)
        rows, cells = entries.rows[span].take(moving), entries.cells[span].take(moving)
        moves.append(
            (rows, _children(trees, feature, places.take(rows), entries.lower_bounds.take(cells)))
        )
    places[:] = without_entry.take(places)
    for rows, children in moves:
        places[rows] = children


def add_leaves(trees: Trees, places: np.ndarray, sources: np.ndarray, margin: np.ndarray) -> None:
    values, output = trees.values[0].T, sources[0, 0]
    margin[output : output + len(values)] += values.take(places, axis=1)
