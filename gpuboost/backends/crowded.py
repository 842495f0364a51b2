"""What the weighted quantile sketch keeps from tree to tree. kernels/sketch.cu has the same."""

from dataclasses import dataclass

from gpuboost.backends.entries import Entries, Proposal
from gpuboost.backends.state import Array

MASS_BITS = 31  # Fewer than 2^31 entries then add up within an int64.
CAP_ROUNDS = 5  # Each multiplies a heavy row's excess by ε.


@dataclass(frozen=True, eq=False)
class Crowded:
    """The features that have more values than bins. Arrays are int32, on the device.

    A place is an index into `values`, and a cut after it falls between that value and the next.
    """

    entries: Entries
    proposal: Proposal
    values: Array  # The cells that cuts separate, of all features.
    # (n, 4): where a feature's entries start, its present values start, its rest would be, and
    # its entries end.
    marks: Array
    rest: Array  # (n): its rest cell, or -1 if that is the one for missing values.
    limits: Array  # (n, 2): the first and last place that it can be cut after.
