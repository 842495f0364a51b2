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
    """How rows are paired and pairs weighed. Without `bias` it is the same in every round."""

    swap: Swap
    n_partners: int  # The first places of a query, or with `by_gain` the draws of a row.
    divides_by_gap: bool
    first_row: int
    gain: Array  # float64 (n_rows): rises with the label.
    discount: Array  # float64 (longest), by rank.
    units: Array  # float64 (n_queries): the power of two that makes a query's terms integers.
    by_gain: Array | None  # int64 (n_rows): the row at each place, by falling gain.
    equals: Array | None  # int64 (2, n_rows): the range of such places that share a place's gain.
    # A row's position is its distance from the first row of its query. A pair whose rows both have
    # a ratio is divided by the better row's first and the worse row's second, unless one is 0.
    bias: Array | None = None  # float64 (2, n_positions)
    # With `bias`, int64 (2, n_rows) of zeros. Gains each such pair's cost, in the query's units:
    # at the better row over the worse one's ratio, then at the worse row over the better one's.
    costs: Array | None = None


LARGEST_COST = 100.0  # Of a pair, before it is weighed.
# Sums of 1/rank are integers in this unit. A query's is under 2^57; across queries they may wrap.
RECIPROCAL_UNIT = 2.0**-52
