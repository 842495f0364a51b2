"""What the ordering and ranking stages know about queries. Arrays are on the device.

A *place* is an index into an order of the rows that keeps each query within its own range.
"""

from dataclasses import dataclass
from enum import IntEnum

from gpuboost.backends.state import Array


@dataclass(frozen=True, eq=False)
class Queries:
    offsets: Array  # int64 (n_queries + 1)
    query: Array  # int32 (n_rows): of a row, and so of a place.
    rank: Array  # int32 (n_rows): a place's distance from the first of its query.
    longest: int

    @property
    def count(self) -> int:
        return len(self.offsets) - 1


class Swap(IntEnum):
    """The metric whose change, if its two rows swapped places, weighs a pair."""

    NONE = 0
    NDCG = 1
    MAP = 2


@dataclass(frozen=True, eq=False)
class Pairing:
    """How rows are paired and pairs weighed. It depends on the labels and parameters alone."""

    swap: Swap
    n_partners: int  # The first places of a query, or with `by_gain` the draws of a row.
    divides_by_gap: bool
    first_row: int
    gain: Array  # float64 (n_rows): rises with the label.
    discount: Array  # float64 (longest), by rank.
    units: Array  # float64 (n_queries): the power of two that makes a query's terms integers.
    by_gain: Array | None  # int64 (n_rows): the row at each place, by falling gain.
    equals: Array | None  # int64 (2, n_rows): the range of such places that share a place's gain.


# Sums of 1/rank are integers in this unit. A query's is under 2^57; across queries they may wrap.
RECIPROCAL_UNIT = 2.0**-52
