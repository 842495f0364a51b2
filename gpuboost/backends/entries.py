"""A table as lists of entries by feature. kernels/entries.cuh describes the same layout."""

from dataclasses import dataclass

import numpy as np

from gpuboost.backends.state import Array


@dataclass(frozen=True, eq=False)
class Entries:
    """Each feature's rows by rising cell. A cell is one of a feature's distinct values, or bins.

    A feature's first cell is for missing values. The rows of its `rest` cell, which is that one or
    zero's, have no entries, so sums over them are found by subtraction.
    """

    n_rows: int
    rows: Array  # int32 (n_entries)
    cells: Array  # int32 (n_entries), sorted.
    offsets: Array  # int32 (n_features + 1): feature f owns cells offsets[f]:offsets[f + 1].
    rest: Array  # int32 (n_features)
    # float64 (n_cells + 1): a cell's least value; NaN for missing, and at the end.
    lower_bounds: Array
    # Thresholds are lower bounds, and not midpoints between a node's values.
    are_bins: bool = False


@dataclass(frozen=True)
class Proposal:
    """Which boundaries between neighbouring values are candidates.

    Lines are drawn at each multiple of `eps` in hessian rank, and a value that reaches a line gets
    a candidate on both sides. So what lies between two candidates is one value, or lies between
    two lines.
    """

    eps: float

    @property
    def n_lines(self) -> int:
        return int(min(1.000000001 / self.eps, 2**29))  # 1 / 0.1 must not round down to 9.

    @property
    def most_bins(self) -> int:
        """A feature with no more values than this has a candidate between every two."""
        return 2 * self.n_lines + 1


def ranges(starts: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Return range(start, start + size) for each pair, one after another."""
    return np.arange(sizes.sum()) + np.repeat(starts - (sizes.cumsum() - sizes), sizes)
