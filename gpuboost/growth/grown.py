"""Brings grown trees from the device into a Forest."""

from itertools import groupby

import numpy as np

from gpuboost.backends.entries import ranges
from gpuboost.backends.protocol import Backend
from gpuboost.backends.replay import DeviceLog
from gpuboost.backends.state import (
    BIN,
    FEATURE,
    MISSING_LEFT,
    RECORD_COVER,
    RECORD_GAIN,
    RECORD_RANK,
    RECORD_SPLITS,
    RECORD_THRESHOLD,
    RECORD_VALUE,
    Cuts,
    Records,
)
from gpuboost.model.forest import Forest, offsets_of


class Grown:
    """Finished trees that are still on the device."""

    def __init__(self, backend: Backend, categorical: np.ndarray, leaf_size: int) -> None:
        self._categorical, self._n_fields = categorical, RECORD_VALUE + leaf_size
        self._nodes, self._sets = DeviceLog(backend, np.float64), DeviceLog(backend, np.uint32)
        self._shapes: list[tuple[int, ...]] = []  # Of each batch's records.
        self._cuts: list[Cuts | None] = []

    def __len__(self) -> int:
        return len(self._shapes)

    @property
    def nbytes(self) -> int:
        return 8 * self._nodes.size + 4 * self._sets.size

    def add(self, records: Records, cuts: Cuts | None) -> None:
        """Copy a batch. `cuts` is what its BIN fields refer to, if it has no thresholds."""
        self._nodes.append(records.nodes)
        if records.sets.size:
            self._sets.append(records.sets)
        self._shapes.append(records.nodes.shape)
        self._cuts.append(cuts)

    def to_forest(self) -> Forest:
        """Hand over the trees, as one round of output 0."""
        records = self._nodes.take().reshape(-1, self._n_fields)
        (n_trees, n_records, _), cuts = np.array(self._shapes).T, self._cuts
        self._shapes, self._cuts = [], []
        n_records = n_records.repeat(n_trees)
        roots, first_sets = offsets_of(n_records)[:-1], offsets_of(n_records // 2)
        sets = self._sets.take().reshape(max(first_sets[-1], 1), -1)
        sizes = 2 * records[roots, RECORD_SPLITS].astype(np.intp) + 1
        tree_offsets, nodes = offsets_of(sizes), records.take(ranges(roots, sizes), axis=0)
        splits = np.flatnonzero(nodes[:, RECORD_RANK] >= 0)
        _find_thresholds(nodes, splits, tree_offsets[offsets_of(n_trees)], cuts)

        # No threshold keeps +inf on the left, so a split of all present values from the missing
        # ones is mirrored: missing goes left, and everything reaches -inf.
        mirrored = splits[np.isnan(nodes[splits, RECORD_THRESHOLD])]
        if len(mirrored):
            nodes[mirrored, RECORD_THRESHOLD], nodes[mirrored, MISSING_LEFT] = -np.inf, 1
            left = tree_offsets[tree_offsets.searchsorted(mirrored, "right") - 1]
            left += 2 * nodes[mirrored, RECORD_RANK].astype(np.intp) + 1
            nodes[left], nodes[left + 1] = nodes[left + 1], nodes[left]
        return _as_forest(nodes, tree_offsets, self._categorical, sets, first_sets)


def _find_thresholds(
    nodes: np.ndarray, splits: np.ndarray, batch_offsets: np.ndarray, by_batch: list[Cuts | None]
) -> None:
    """Take the lower bound of each split's first bin on the right; past the last, that is NaN."""
    borders, batch = splits.searchsorted(batch_offsets), 0
    for cuts, group in groupby(by_batch):
        first, batch = batch, batch + len(list(group))
        if cuts is not None:
            own = splits[borders[first] : borders[batch]]
            cells = cuts.offsets[nodes[own, FEATURE].astype(int)] + nodes[own, BIN].astype(int) + 1
            nodes[own, RECORD_THRESHOLD] = cuts.lower_bounds.take(cells, mode="wrap")


def _as_forest(
    nodes: np.ndarray,
    tree_offsets: np.ndarray,
    categorical: np.ndarray,
    sets: np.ndarray,
    first_sets: np.ndarray,
) -> Forest:
    n_trees, is_split = len(tree_offsets) - 1, nodes[:, RECORD_RANK] >= 0
    feature = (nodes[:, FEATURE] * is_split).astype(np.int32)
    by_set = is_split & categorical[feature]
    set_sizes, set_words = np.zeros(len(nodes), np.int64), np.zeros(0, np.uint32)
    if by_set.any():
        first = first_sets[:-1].repeat(np.diff(tree_offsets))[by_set]
        words = sets[first + nodes[by_set, RECORD_RANK].astype(np.intp)]
        positions = np.arange(words.shape[1])
        set_sizes[by_set] = ((words != 0) * positions).max(axis=1) + 1
        set_words = words[positions < set_sizes[by_set, None]]
    return Forest(
        round_offsets=offsets_of([n_trees]),
        tree_offsets=tree_offsets,
        tree_outputs=np.zeros(n_trees, np.int32),
        tree_weights=np.ones(n_trees),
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
