"""Walks raw values through a forest. Twin: kernels/predict.cu."""

import numpy as np

from gpuboost.backends.packing import PackedForest, as_thresholds
from gpuboost.util.threads import chunk_slices, for_each

_BLOCK_CELLS = 1 << 15  # Rows times trees that step together.
_BLOCK_ROWS = 1 << 10


class Predictor:
    def __init__(self, forest: PackedForest) -> None:
        self.forest = forest
        self.thresholds = {
            dtype: as_thresholds(forest.threshold, dtype) for dtype in map(np.dtype, "fd")
        }
        # Beside each value stands a copy with NaN as +inf, for the splits that send missing right.
        self.paired_feature = 2 * forest.feature + ~forest.missing_left
        self.set_bits = 32 * np.diff(forest.set_offsets)
        self.by_set = self.set_bits > 0
        self.depth = int(forest.depths.max(initial=0))
        self.values = np.ascontiguousarray(forest.value.T)
        self.trees_by_output = [
            (int(output), np.flatnonzero(forest.outputs == output))
            for output in np.unique(forest.outputs)
        ]

    def _walk(self, values: np.ndarray, roots: np.ndarray, depth: int) -> np.ndarray:
        """Return the leaves (trees, rows) that a block of rows reaches."""
        forest, thresholds, feature = (
            self.forest,
            self.thresholds[values.dtype],
            self.forest.feature,
        )
        n_rows, flat, missing = len(values), values.reshape(-1), np.isnan(values)
        if missing.any():
            flat = np.stack([values, np.where(missing, np.inf, values)], axis=2).reshape(-1)
            feature = self.paired_feature
        row_starts = np.arange(0, len(flat), len(flat) // n_rows)
        at = roots[:, None].repeat(n_rows, axis=1)
        for _ in range(depth):
            cells = feature.take(at)
            if n_rows > 1:
                cells += row_starts
            right = flat.take(cells) >= thresholds.take(at)
            if len(forest.set_words):
                self._test_sets(values, at, right)
            at = forest.left.take(at)
            at += right
        return at

    def _test_sets(self, values: np.ndarray, at: np.ndarray, right: np.ndarray) -> None:
        forest = self.forest
        where = np.flatnonzero(self.by_set.take(at))
        node = at.take(where)
        value = values.take(where % len(values) * values.shape[1] + forest.feature.take(node))
        listed = (value >= 0) & (value < self.set_bits.take(node))
        category = np.where(listed, value, 0).astype(np.intp)
        word = forest.set_words.take(forest.set_offsets.take(node) + (category >> 5))
        in_set = listed & (word >> (category & 31) & 1).astype(bool)
        right.put(where, np.where(np.isnan(value), ~forest.missing_left.take(node), in_set))

    def add_margins(self, values: np.ndarray, margin: np.ndarray) -> None:
        if len(values) == 1:
            return self._add_one_row(values, margin)
        forest = self.forest

        def add_block(rows: slice) -> None:
            block = values[rows]
            for output, trees in self.trees_by_output:
                for group in chunk_slices(len(trees), _BLOCK_CELLS // len(block)):
                    chosen = trees[group]
                    leaves = self._walk(block, forest.roots[chosen], forest.depths[chosen].max())
                    for offset, leaf_values in enumerate(self.values):
                        _add_in_order(leaf_values.take(leaves), margin[output + offset, rows])

        for_each(add_block, chunk_slices(len(values), _BLOCK_ROWS))

    def _add_one_row(self, values: np.ndarray, margin: np.ndarray) -> None:
        """All outputs' trees step together, since calls cost more than cells here."""
        leaves = self._walk(values, self.forest.roots, self.depth)
        for offset, leaf_values in enumerate(self.values):
            terms = leaf_values.take(leaves)
            for output, trees in self.trees_by_output:
                _add_in_order(terms.take(trees, axis=0), margin[output + offset])

    def leaves(self, values: np.ndarray) -> np.ndarray:
        roots = self.forest.roots
        out = np.empty((len(values), len(roots)), np.int32)

        def fill(rows: slice) -> None:
            out[rows] = self._walk(values[rows], roots, self.depth).T - roots

        for_each(fill, chunk_slices(len(values), _BLOCK_CELLS // max(len(roots), 1)))
        return out


def _add_in_order(terms: np.ndarray, total: np.ndarray) -> None:
    """Add (trees, rows) to `total` first to last, as training did. Overwrites `terms`."""
    terms[0] += total
    if terms.shape[1] == 1:  # NumPy would sum a single column pairwise.
        total[0] = terms.cumsum()[-1]
    else:
        np.add.reduce(terms, axis=0, out=total)
