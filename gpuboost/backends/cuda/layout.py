"""Where each feature's codes lie in a page, and its cells in a histogram."""

import numpy as np

from gpuboost.backends.entries import ranges
from gpuboost.backends.state import Cuts

TILE = 32  # Lanes whose histograms one block builds at a time.
PANEL = 8  # Features whose thresholds one block searches.
NARROW_CODES = 256
# As in kernels/state.cuh.
LANE = np.dtype(
    [
        (name, np.int32)
        for name in "cell step n_codes feature first_code column counter group_size".split()
    ]
)


def stride_for(n_lanes: int) -> int:
    return 16 if 0 < n_lanes <= 16 else -(-n_lanes // TILE) * TILE


def _in_groups(lanes: np.ndarray, group: np.ndarray, place: np.ndarray, size: int) -> np.ndarray:
    """Return (groups, size), padded with lanes that have no codes."""
    table = np.zeros((group[-1] + 1 if len(group) else 0, size), LANE)
    table[group, place] = lanes
    return table


class BinLayout:
    """Host tables of `LANE`.

    Features are ordered by kind and by falling number of codes, so that neighbours are alike. The
    cells of a panel's numeric features are interleaved, code by code. A categorical feature's are
    side by side, after all panels; one more cell at the end is for squares.
    """

    def __init__(self, cuts: Cuts) -> None:
        order = np.lexsort((-cuts.n_codes, cuts.categorical, cuts.n_codes > NARROW_CODES))
        lanes = np.zeros(len(order), LANE)
        lanes["feature"], lanes["n_codes"] = order, cuts.n_codes[order]
        n_narrow = int(np.count_nonzero(cuts.n_codes <= NARROW_CODES))
        lanes["column"] = ranges(np.zeros(2, int), np.array([n_narrow, len(order) - n_narrow]))
        is_categorical = cuts.categorical[order]

        # A feature with a single cell is one that entries are searched for, and needs no panel.
        numeric = np.flatnonzero(~is_categorical & (lanes["n_codes"] > 1))
        n_codes = lanes["n_codes"][numeric]
        kind = np.where(n_codes > NARROW_CODES, np.frexp(n_codes - 2)[1] + 1, n_codes > TILE)
        at = np.arange(len(numeric))
        place = (at - np.maximum.accumulate(at * (np.diff(kind, prepend=-1) != 0))) % PANEL
        panel = np.cumsum(place == 0) - 1
        widths = np.bincount(panel)
        sizes = -(-widths * n_codes[place == 0] // PANEL) * PANEL  # Whole cache lines.
        lanes["cell"][numeric] = (sizes.cumsum() - sizes)[panel] + place
        lanes["step"] = 1
        lanes["step"][numeric] = widths[panel]
        self.panels = _in_groups(lanes[numeric], panel, place, PANEL)

        counts = lanes["n_codes"][is_categorical]
        lanes["cell"][is_categorical] = sizes.sum() + counts.cumsum() - counts
        self.n_cells = -(-int(sizes.sum() + counts.sum() + bool(len(counts))) // PANEL) * PANEL
        self.categories = lanes[is_categorical]
        self.lanes, self.narrow, self.wide = lanes, lanes[:n_narrow], lanes[n_narrow:]

    def places(self) -> np.ndarray:
        """Return by feature a narrow one's column, and ~column of a wide one."""
        places = np.empty(len(self.lanes), np.int32)
        places[self.narrow["feature"]] = self.narrow["column"]
        places[self.wide["feature"]] = ~self.wide["column"]
        return places

    def tiles(self) -> np.ndarray:
        table = _in_groups(self.narrow, *np.divmod(self.narrow["column"], TILE), TILE)
        table["group_size"] = min(stride_for(len(self.narrow)), TILE)
        return table

    def windows(self, n_cells: int) -> np.ndarray:
        """Return the wide lanes in groups of at most `n_cells`; a larger feature is cut up."""
        n_pieces = -(-self.wide["n_codes"] // n_cells)
        lanes = self.wide.repeat(n_pieces)
        lanes["first_code"] = ranges(np.zeros_like(n_pieces), n_pieces) * n_cells
        lanes["cell"] += lanes["first_code"] * lanes["step"]
        lanes["n_codes"] = np.minimum(lanes["n_codes"] - lanes["first_code"], n_cells)
        slots, group, place, used = [], -1, 0, n_cells
        for n_codes in lanes["n_codes"].tolist():
            if used + n_codes > n_cells or place == TILE:
                group, place, used = group + 1, 0, 0
            slots.append((group, place, used))
            place, used = place + 1, used + n_codes
        groups, places, lanes["counter"] = np.array(slots).T
        lanes["group_size"] = np.bincount(groups)[groups]
        return _in_groups(lanes, groups, places, TILE)
