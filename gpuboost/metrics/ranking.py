"""Weighted means over queries of how good their first rows are."""

from typing import Any

import numpy as np

from gpuboost.backends.state import Array
from gpuboost.collective import SOLO
from gpuboost.metrics.base import Metric
from gpuboost.objectives import queries as facts
from gpuboost.objectives.ranking import WHOLE_LIST
from gpuboost.objectives.targets import ZERO_OR_ONE, Domain, Targets

_DEPTHS = Domain("a whole number ≥ 1", lambda depth: depth >= 1 and depth % 1 == 0)


def _product(xp: Any, merit: Array, worth: Array) -> Array:
    return merit * worth


class _Ties:
    """The rows by falling score. Arrays are by place, and describe its run of equal scores."""

    def __init__(self, targets: Targets, scores: Array) -> None:
        self.backend = targets.backend
        self.order = facts.order_queries(targets, scores)
        self.run = facts.number_runs(targets, scores.take(self.order))
        self.first = self.backend.xp.searchsorted(self.run, self.run, side="left")
        self.size = self.backend.xp.searchsorted(self.run, self.run, side="right") - self.first

    def total(self, by_row: Array) -> Array:
        values = by_row.take(self.order)
        return self.backend.sum_groups(values, self.run, len(values), SOLO).take(self.run)


class _QueryMean(Metric):
    """A sum over places of the merit of the row there, times what the place is worth.

    A place's merit is its mean over all orders of the rows that tie.
    """

    maximize = True
    is_pointwise = False
    needs_one_output = True
    domain: Domain | None = ZERO_OR_ONE
    default_depth = WHOLE_LIST

    def configure(self, suffix: str) -> None:
        self.empty_score = 0.0 if suffix.endswith("-") else 1.0  # Of a query with nothing to find.
        suffix = suffix.removesuffix("-")
        depth = self.read_number(suffix, _DEPTHS) if suffix else self.default_depth
        self.depth = min(int(depth), WHOLE_LIST)

    def merits(self, targets: Targets, ties: _Ties) -> Array:
        """float64 (n_rows), by place."""
        return ties.total(targets.label[0]) / ties.size

    def discounts(self, targets: Targets, rank: Array) -> Array:
        return rank < self.depth

    def divisors(self, targets: Targets) -> Array:
        """float64 (n_queries); 0 for a query with nothing to find."""
        raise NotImplementedError

    def _plan(self, targets: Targets) -> tuple[Array, float]:
        """Return each place's worth, and the part of the score that no order changes."""
        backend, queries = targets.backend, targets.derive(facts.read_queries)
        weight = targets.derive(facts.query_weights)[0]
        divisor = self.divisors(targets)
        is_empty = divisor == 0
        empty_weight = float(backend.to_host(targets.sum((weight * is_empty)[None]))[0])
        worth = (weight / (divisor + is_empty)).take(queries.query)
        return worth * self.discounts(targets, queries.rank), empty_weight * self.empty_score

    def total(self, margin: Array, targets: Targets) -> Array:
        scores = self.predictions(targets.backend, margin)[0]
        merits = self.merits(targets, _Ties(targets, scores))
        worth, _ = targets.derive(self._plan)
        return targets.sum(targets.backend.map_rows(_product, merits, worth))

    def finish(self, totals: np.ndarray, targets: Targets) -> float:
        total = float(totals[0]) + targets.derive(self._plan)[1]
        return min(total / targets.derive(facts.query_weights)[1], 1.0)


class Ndcg(_QueryMean):
    def configure(self, suffix: str) -> None:
        super().configure(suffix)
        self.domain = facts.relevance_domain(self.params.ndcg_exp_gain)

    def merits(self, targets: Targets, ties: _Ties) -> Array:
        return ties.total(targets.derive(facts.gains, self.params.ndcg_exp_gain)) / ties.size

    def discounts(self, targets: Targets, rank: Array) -> Array:
        return facts.place_discounts(targets, self.depth)

    def divisors(self, targets: Targets) -> Array:
        return targets.derive(facts.ideal_dcg, self.params.ndcg_exp_gain, self.depth)


def _expected_hits(xp: Any, relevant: Array, size: Array, before: Array, ahead: Array) -> Array:
    """The chance that a place is relevant, times the relevant rows through it if it is."""
    return relevant / size * (before + 1 + ahead * (relevant - 1) / xp.maximum(size - 1, 1.0))


class AveragePrecision(_QueryMean):
    def merits(self, targets: Targets, ties: _Ties) -> Array:
        relevance = targets.label[0].take(ties.order)
        before = (facts.count_hits(targets, relevance) - relevance).take(ties.first)
        ahead = targets.backend.xp.arange(targets.n_rows) - ties.first
        args = ties.total(targets.label[0]), ties.size, before, ahead
        return targets.backend.map_rows(_expected_hits, *args)[0]

    def discounts(self, targets: Targets, rank: Array) -> Array:
        return (rank < self.depth) / (rank.astype(np.float64) + 1)

    def divisors(self, targets: Targets) -> Array:
        return targets.backend.xp.minimum(targets.derive(facts.relevant_rows), self.depth)


class Precision(_QueryMean):
    default_depth = 32  # Over a whole list, no order is more precise than another.

    def divisors(self, targets: Targets) -> Array:
        xp = targets.backend.xp
        sizes = xp.diff(targets.derive(facts.read_queries).offsets)
        return xp.minimum(sizes, self.depth).astype(np.float64)
