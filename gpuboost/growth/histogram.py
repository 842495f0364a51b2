"""Finds splits in histograms of binned rows."""

import math
from dataclasses import replace
from typing import Any

from gpuboost.backends.state import Array, Cuts, Histograms, Level, Rules, Trees
from gpuboost.collective import Collective
from gpuboost.data.binning.binned import Binned
from gpuboost.util.threads import chunk_slices

CELL_BYTES = 16
ROWS_AT_ONCE = 1 << 26  # Rows times channels over all trees; more would fill no more of a GPU.


class HistogramSplitter:
    """Implements `Splitter`. Histograms add up over pages, then over workers.

    A level whose histograms fit the budget is kept, so that the next builds only the lighter
    sibling. A wider one is worked through in batches and forgotten.
    """

    fixed_cuts = True
    proposes = False

    def __init__(self, data: Binned, rules: Rules, collective: Collective) -> None:
        self.data, self.backend, self.collective = data, data.backend, collective
        self.cuts: Cuts | None = data.cuts
        self.set_words = data.cuts.set_words
        self.replayable = data.resident and collective.size == 1
        self.budget = self.backend.histogram_budget
        self._node_shape = rules.n_channels, data.bins.n_sums, 2
        self._rows: dict[int, Any] = {}  # By a page's first row.
        self._columns: Any = None
        self._above: Level | None = None
        self._kept: Array | None = None
        self._max_nodes, self._is_batched = 0, False

    def _count_slots(self, n_trees: int) -> int:
        """How many nodes of every tree the budget holds histograms for."""
        return max(self.budget // (n_trees * math.prod(self._node_shape[:2]) * CELL_BYTES), 1)

    def most_trees(self) -> int:
        most_rows = max(1, *self.collective.gather(self.data.n_rows))
        by_rows = ROWS_AT_ONCE // (most_rows * self._node_shape[0])
        return max(min(by_rows, self._count_slots(1) // 32, 1024), 1)

    def plan(self, trees: Trees, levels: list[Level] | None, max_nodes: int) -> None:
        self._max_nodes = max_nodes
        self._is_batched = not levels or levels[-1].width > self._count_slots(trees.n_trees)
        if levels and not self._is_batched:  # A recording would keep each outgrown buffer.
            for level in levels[-2:]:
                is_last = level.depth and level.stop == max_nodes
                self._buffer(trees, level, level.width // 2 if is_last else level.width)

    def propose(self, trees: Trees) -> None:
        """The cuts are fixed."""

    def begin(self, trees: Trees, n_features: int | None) -> None:
        if n_features is not None or self._columns is None:
            pages = self.data.pages
            one_page = isinstance(pages, list) and len(pages) == 1
            self._columns = self.backend.select_columns(trees, self.data.bins, n_features, one_page)

    def _buffer(self, trees: Trees, level: Level, n_slots: int) -> Array:
        shape = n_slots, trees.n_trees, *self._node_shape
        return trees.scratch(f"histograms {level.depth % 2}", shape, self.backend.histogram_dtype)

    def search(self, trees: Trees, level: Level, allowed: Array | None, is_last: bool) -> None:
        backend, bins = self.backend, self.data.bins
        above, parents = (self._above, self._kept) if level.depth else (None, None)
        level = replace(level, subtracts=parents is not None)
        slots = self._count_slots(trees.n_trees)
        keeps = level.width <= slots and not is_last
        buffer = self._buffer(trees, level, level.width if keeps else min(slots, level.n_built))

        for batch in chunk_slices(level.n_built, slots):
            histograms = Histograms(
                level,
                batch.start,
                buffer[: batch.stop - batch.start],
                buffer[level.n_built :] if keeps and level.subtracts else None,
                above if level.subtracts else None,
                parents,
            )
            self._build(trees, histograms, None if batch.start else above)
            if not level.depth:
                backend.open_root(trees, bins, histograms.built)
            backend.scan(trees, bins, histograms, allowed)
        self._above, self._kept = level, buffer if keeps else None

    def _build(self, trees: Trees, histograms: Histograms, routed_from: Level | None) -> None:
        backend, bins = self.backend, self.data.bins
        if not self.data.n_rows:
            backend.clear(histograms.built)
        for page in self.data.pages:
            if page.first_row not in self._rows:
                self._rows[page.first_row] = backend.track_rows(
                    trees, bins, page, self._max_nodes, self._is_batched
                )
            rows = self._rows[page.first_row]
            if page.first_row:
                histograms = replace(histograms, adds=True)
            if routed_from:
                backend.route(trees, bins, page, rows, routed_from, histograms)
            backend.build_histograms(trees, bins, page, rows, self._columns, histograms)
        self.collective.sum(histograms.built)

    def add_leaves(self, trees: Trees, n_nodes: int, sources: Array, margin: Array) -> None:
        for page in self.data.pages:
            rows = self._rows[page.first_row]
            self.backend.add_leaves(trees, self.data.bins, page, rows, n_nodes, sources, margin)
