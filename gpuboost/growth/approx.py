"""Global proposals on dense data: each tree bins the rows under its own cuts."""

from gpuboost.backends.protocol import Backend
from gpuboost.backends.replay import Repeated
from gpuboost.backends.state import Array, Level, Rules, Trees
from gpuboost.collective import SOLO
from gpuboost.data.binning.binned import Binned
from gpuboost.data.table import Table, read_whole
from gpuboost.growth.histogram import HistogramSplitter
from gpuboost.growth.sketch import Sketch


class RebinningSplitter(HistogramSplitter):
    """The cuts keep their shape and the codes their address, so a recorded tree can be replayed."""

    fixed_cuts = False
    proposes = True

    def __init__(self, backend: Backend, table: Table, sketch: Sketch, rules: Rules) -> None:
        self.sketch, self.values = sketch, read_whole(table, backend)
        cuts, n_rows = sketch.cuts, table.shape[0]
        bins = backend.make_bins(cuts)
        sketch.lower_bounds = bins.lower_bounds  # It moves those that the rows are binned by.
        self.page = backend.new_page(bins, 0, n_rows)
        super().__init__(Binned(backend, cuts, bins, [self.page], n_rows, table.home), rules, SOLO)
        self.cuts = None
        self._rebin = Repeated[None](backend, True)

    def most_trees(self) -> int:
        return 1

    def propose(self, trees: Trees) -> None:
        if self.sketch.follow(trees):
            self._rebin(self.backend.bin_rows, self.data.bins, self.values, self.page, 0, True)

    def search(self, trees: Trees, level: Level, allowed: Array | None, is_last: bool) -> None:
        super().search(trees, level, allowed, is_last)
        self.backend.note_thresholds(trees, self.data.bins, level)
