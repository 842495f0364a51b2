"""Brings grown trees from the device into a Forest."""

import math
from dataclasses import dataclass
from itertools import groupby

import numpy as np

from gpuboost.backends.protocol import Backend
from gpuboost.backends.state import (
    BIN,
    FEATURE,
    LEFT,
    MISSING_LEFT,
    RECORD_COVER,
    RECORD_GAIN,
    RECORD_RANK,
    RECORD_THRESHOLD,
    RECORD_VALUE,
    Array,
    Cuts,
)
from gpuboost.model.forest import Forest, offsets_of


@dataclass(frozen=True)
class Grown:
    """One batch of finished trees, still on the device."""

    records: Array  # As `Backend.settle` returns them.
    sets: Array | None  # uint32 (n_trees, n_nodes, set_words)
    cuts: Cuts | None

    @property
    def nbytes(self) -> int:
        return self.records.nbytes + (0 if self.sets is None else self.sets.nbytes)


def _fetch(backend: Backend, arrays: list[Array]) -> np.ndarray:
    """Return (trees, nodes, m) arrays as one host (all nodes, m), with one transfer."""
    return backend.to_host(backend.xp.concatenate([a.reshape(-1, a.shape[2]) for a in arrays]))


def _thresholds(splits: np.ndarray, cuts: Cuts) -> np.ndarray:
    """Return the floor of each split's first bin on the right; NaN, the next cell, if none is."""
    cells = cuts.offsets[splits[:, FEATURE].astype(int)] + splits[:, BIN].astype(int) + 1
    return cuts.floors.take(cells, mode="wrap")


def harvest(backend: Backend, batches: list[Grown], categorical: np.ndarray) -> Forest:
    """Return the trees as one round of output 0, numbered in the order XGBoost would split them."""
    records = _fetch(backend, [batch.records for batch in batches])
    shapes = np.array([batch.records.shape[:2] for batch in batches])
    capacities = np.repeat(shapes[:, 1], shapes[:, 0])
    roots = offsets_of(capacities)[:-1]

    splits = np.flatnonzero(records[:, RECORD_RANK] >= 0)
    tree = roots.searchsorted(splits, "right") - 1
    start = 0
    for cuts, group in groupby(batches, lambda batch: batch.cuts):
        stop = start + sum(math.prod(batch.records.shape[:2]) for batch in group)
        span = slice(*splits.searchsorted([start, stop]))
        if cuts is not None:
            records[splits[span], RECORD_THRESHOLD] = _thresholds(records[splits[span]], cuts)
        start = stop
    # No threshold keeps +inf on the left, so a split of all present values from the missing ones
    # is mirrored: missing goes left, and everything reaches -inf.
    is_mirrored = np.isnan(records[splits, RECORD_THRESHOLD])
    records[splits[is_mirrored], RECORD_THRESHOLD] = -np.inf
    records[splits[is_mirrored], MISSING_LEFT] = 1

    tree_offsets = offsets_of(2 * np.bincount(tree, minlength=len(roots)) + 1)
    source = np.empty(tree_offsets[-1], np.intp)
    source[tree_offsets[:-1]] = roots
    left = tree_offsets[tree] + 2 * records[splits, RECORD_RANK].astype(np.intp) + 1
    source[left] = roots[tree] + records[splits, LEFT] + is_mirrored
    source[left + 1] = roots[tree] + records[splits, LEFT] + ~is_mirrored

    nodes = records[source]
    is_split = nodes[:, RECORD_RANK] >= 0
    feature = (nodes[:, FEATURE] * is_split).astype(np.int32)
    by_set = is_split & categorical[feature]

    set_sizes, set_words = np.zeros(len(nodes), np.int64), np.zeros(0, np.uint32)
    if by_set.any():
        words = _fetch(backend, [batch.sets for batch in batches])[source[by_set]]
        positions = np.arange(words.shape[1])
        set_sizes[by_set] = ((words != 0) * positions).max(axis=1) + 1
        set_words = words[positions < set_sizes[by_set, None]]

    return Forest(
        round_offsets=offsets_of([len(roots)]),
        tree_offsets=tree_offsets,
        tree_outputs=np.zeros(len(roots), np.int32),
        tree_weights=np.ones(len(roots)),
        left=np.where(is_split, 2 * nodes[:, RECORD_RANK] + 1, -1).astype(np.int32),
        feature=feature,
        threshold=np.where(is_split & ~by_set, nodes[:, RECORD_THRESHOLD], 0),
        missing_left=is_split & (nodes[:, MISSING_LEFT] > 0),
        value=nodes[:, RECORD_VALUE:].copy(),
        gain=np.where(is_split, nodes[:, RECORD_GAIN], 0),
        cover=nodes[:, RECORD_COVER].copy(),
        set_offsets=offsets_of(set_sizes),
        set_words=set_words,
    )
