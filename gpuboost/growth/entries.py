"""Finds splits in sorted entries: exact, local proposals, and sparse data that is never dense."""

import numpy as np

from gpuboost.backends.entries import Entries, Proposal
from gpuboost.backends.protocol import Backend
from gpuboost.backends.state import Array, Cuts, Histograms, Level, Trees
from gpuboost.growth.histogram import CELL_BYTES
from gpuboost.growth.sketch import Sketch
from gpuboost.util.threads import chunk_slices

# A recorded tree makes room for every possible node, and feature sampling for nodes × features.
_WIDEST_REPLAYED = 1 << 14


def _category_cuts(n_features: int, categories: dict[int, int]) -> Cuts:
    """A numeric feature gets one empty cell, in which the histogram scan finds no split."""
    n_codes = np.ones(n_features, np.int32)
    n_codes[list(categories)] = np.array(list(categories.values())) + 2
    offsets = np.append(0, n_codes.cumsum()).astype(np.int32)
    return Cuts(offsets, np.full(offsets[-1], np.nan), n_codes > 1)


class EntrySplitter:
    """Implements `Splitter`. Each level groups the entries by node and sweeps each feature's.

    Categorical features are summed into histograms for the backend's scan, whose split a threshold
    then has to beat. With a `sketch`, each tree searches the entries under its own bins.
    """

    cuts: Cuts | None = None
    fixed_cuts = False

    def __init__(
        self,
        backend: Backend,
        entries: Entries,
        categories: dict[int, int],
        local: Proposal | None = None,
        sketch: Sketch | None = None,
    ) -> None:
        self.backend, self.entries, self.local, self.sketch = backend, entries, local, sketch
        self.replayable = sketch is None and len(entries.rest) <= _WIDEST_REPLAYED
        self.proposes, self.set_words = sketch is not None, 0
        if categories:
            cuts = _category_cuts(len(entries.rest), categories)
            self.set_words, self._category_bins = cuts.set_words, backend.make_bins(cuts)
        self._places = backend.xp.zeros(entries.n_rows, np.int32)  # Each row's node.

    def most_trees(self) -> int:
        return 1

    def plan(self, trees: Trees, levels: list[Level] | None, max_nodes: int) -> None:
        """Buffers grow as they are needed."""

    def propose(self, trees: Trees) -> None:
        assert self.sketch is not None
        if self.sketch.follow(trees):
            self.entries = self.sketch.binned()

    def begin(self, trees: Trees, n_features: int | None) -> None:
        self.backend.clear(self._places)
        self.backend.sum_root(trees)

    def search(self, trees: Trees, level: Level, allowed: Array | None, is_last: bool) -> None:
        backend = self.backend
        if level.depth:
            backend.route_entries(trees, self.entries, self._places)
        grouped = backend.group_entries(trees, self.entries, self._places, level)
        if self.set_words:
            shape = 1, trees.rules.n_channels, self._category_bins.n_sums, 2
            slots = backend.histogram_budget // (shape[1] * shape[2] * CELL_BYTES)
            for batch in chunk_slices(level.width, slots):
                size = batch.stop - batch.start
                built = trees.scratch("categories", (size, *shape), backend.histogram_dtype)
                backend.clear(built)
                histograms = Histograms(level, batch.start, built)
                backend.sum_categories(grouped, self._category_bins, histograms)
                backend.scan(trees, self._category_bins, histograms, allowed)
        backend.scan_entries(grouped, allowed, self.local)

    def add_leaves(self, trees: Trees, n_nodes: int, sources: Array, margin: Array) -> None:
        self.backend.route_entries(trees, self.entries, self._places)
        self.backend.add_placed_leaves(trees, self._places, sources, margin)
