"""Weighted means over queries of how good their first rows are."""

from typing import Any

import numpy as np

from gpuboost.backends.state import Array
from gpuboost.metrics.base import Metric
from gpuboost.objectives import queries as facts
from gpuboost.objectives.links import Formula
from gpuboost.objectives.ranking import WHOLE_LIST
from gpuboost.objectives.targets import ZERO_OR_ONE, Domain, Targets

_DEPTHS = Domain("a whole number ≥ 1", lambda depth: depth >= 1 and depth % 1 == 0)


def _whole_gains(targets: Targets, is_exponential: bool) -> tuple[Array, float]:
    """Return the gains as whole numbers, whose sums are exact, and their unit."""
    backend = targets.backend
    gains = targets.derive(facts.gains, is_exponential)
    largest = float(backend.to_host(gains.max())) if len(gains) else 0.0
    bound = max(targets.collective.gather(largest)) * targets.derive(facts.longest_query)
    unit = float(np.ldexp(1.0, np.frexp(bound)[1] - 62))
    return backend.xp.rint(gains / unit), unit


def _mean_gain(xp: Any, gain: Array, size: Array, before: Array, ahead: Array) -> Array:
    return gain / size


def _placed_merit(
    xp: Any,
    merit: Formula,
    worth: Array,
    unit: float,
    gain: Array,
    size: Array,
    before: Array,
    ahead: Array,
) -> Array:
    return merit(xp, gain * unit, size, before * unit, ahead) * worth


class _QueryMean(Metric):
    """A sum over places of the merit of the row there, times what the place is worth.

    A place's merit is its mean over all orders of the rows that tie.
    """

    maximize = True
    is_pointwise = False
    needs_one_output = True
    domain: Domain | None = ZERO_OR_ONE
    calls_only_stages = True
    default_depth = WHOLE_LIST
    has_exponential_gain = False
    merit: Formula = staticmethod(_mean_gain)  # Of what `sum_ties` says of the gains.

    def configure(self, suffix: str) -> None:
        self.empty_score = 0.0 if suffix.endswith("-") else 1.0  # Of a query with nothing to find.
        suffix = suffix.removesuffix("-")
        depth = self.read_number(suffix, _DEPTHS) if suffix else self.default_depth
        self.depth = min(int(depth), WHOLE_LIST)

    def discounts(self, targets: Targets, rank: Array) -> Array:
        return rank < self.depth

    def divisors(self, targets: Targets) -> Array:
        """float64 (n_queries); 0 for a query with nothing to find."""
        raise NotImplementedError

    def _plan(self, targets: Targets) -> tuple[Array, float]:
        """Return each place's worth, and the part of the score that no order changes."""
        backend = targets.backend
        queries = targets.derive(facts.read_queries)
        weight = targets.derive(facts.query_weights)[0]
        divisor = self.divisors(targets)
        is_empty = divisor == 0
        empty_weight = float(backend.to_host(targets.sum((weight * is_empty)[None]))[0])
        worth = (weight / (divisor + is_empty)).take(queries.query)
        return worth * self.discounts(targets, queries.rank), empty_weight * self.empty_score

    def total(self, margin: Array, targets: Targets) -> Array:
        backend = targets.backend
        scores = self.predictions(backend, margin)[0]
        gains, unit = targets.derive(_whole_gains, self.has_exponential_gain)
        order = facts.order_queries(targets, scores)
        by_place = backend.take(scores, order), backend.take(gains, order)
        ties = backend.sum_ties(*by_place, targets.derive(facts.read_queries))
        worth, _ = targets.derive(self._plan)
        return targets.sum(backend.map_rows(_placed_merit, self.merit, worth, unit, *ties))

    def finish(self, totals: np.ndarray, targets: Targets) -> float:
        total = float(totals[0]) + targets.derive(self._plan)[1]
        return min(total / targets.derive(facts.query_weights)[1], 1.0)


class Ndcg(_QueryMean):
    def configure(self, suffix: str) -> None:
        super().configure(suffix)
        self.domain = facts.relevance_domain(self.params.ndcg_exp_gain)
        self.has_exponential_gain = self.params.ndcg_exp_gain

    def discounts(self, targets: Targets, rank: Array) -> Array:
        return facts.place_discounts(targets, self.depth)

    def divisors(self, targets: Targets) -> Array:
        return targets.derive(facts.ideal_dcg, self.params.ndcg_exp_gain, self.depth)


def _expected_hits(xp: Any, relevant: Array, size: Array, before: Array, ahead: Array) -> Array:
    """The chance that a place is relevant, times the relevant rows through it if it is."""
    return relevant / size * (before + 1 + ahead * (relevant - 1) / xp.maximum(size - 1, 1.0))


class MeanAveragePrecision(_QueryMean):
    merit = staticmethod(_expected_hits)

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
