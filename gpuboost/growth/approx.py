"""Global proposals on dense data: each tree bins the rows under its own cuts."""

import numpy as np

from gpuboost.backends.protocol import Backend
from gpuboost.backends.state import Level, Rules, Trees
from gpuboost.collective import SOLO
from gpuboost.data.binned import Binned
from gpuboost.data.table import Table, read_whole
from gpuboost.growth.histogram import HistogramSplitter
from gpuboost.growth.sketch import Sketch


class RebinningSplitter(HistogramSplitter):
    """The cuts keep their shape and the codes their address, so a recorded tree can be replayed."""

    fixed_cuts = False
    proposes = True

    def __init__(self, backend: Backend, table: Table, sketch: Sketch, rules: Rules) -> None:
        self.sketch, self.values = sketch, read_whole(table, backend)
        bins, n_rows = backend.make_bins(sketch.cuts), table.shape[0]
        self.page = backend.new_page(bins, 0, n_rows)
        codes = Binned(backend, sketch.cuts, bins, [self.page], n_rows, table.home)
        super().__init__(codes, rules, SOLO)

    def most_trees(self) -> int:
        return 1

    def propose(self, trees: Trees) -> None:
        if self.sketch.follow(trees):
            self.cuts = self.sketch.cuts
            self.backend.bin_rows(self.backend.make_bins(self.cuts), self.values, self.page, 0)
