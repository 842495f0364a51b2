"""LambdaMART: a logistic loss on pairs of a query's rows, weighed by what a swap would change."""

from dataclasses import replace
from typing import Any

import numpy as np

from gpuboost.backends.hashing import Stream, derive
from gpuboost.backends.queries import RECIPROCAL_UNIT, Pairing, Swap
from gpuboost.backends.state import Array
from gpuboost.objectives import queries as facts
from gpuboost.objectives.base import Objective
from gpuboost.objectives.targets import ZERO_OR_ONE, Targets
from gpuboost.params import Params

WHOLE_LIST = 2**31 - 1  # A depth that no query reaches.
_DRAWN_POSITIONS = 32  # Those that get a bias when partners are drawn.
_LARGEST_GAP_FACTOR = 128  # Bounds 1 / (gap + 0.01), and a pair's cost.
_LARGEST_MAP_CHANGE = 32  # Bounds the sum of 1/rank over a query.


def _query_factor(xp: Any, pull: Array, unit: Array, weight: Array, is_damped: bool) -> Array:
    if not is_damped:
        return unit * weight
    strength = 2 * pull * unit
    return unit * weight * xp.where(strength > 0, xp.log1p(strength) / (strength * np.log(2)), 1.0)


def _scaled(xp: Any, gradient: Array, hessian: Array, factor: Array) -> tuple[Array, Array]:
    return gradient * factor, hessian * factor


def _reciprocal_rank(xp: Any, rank: Array, relevance: Array) -> Array:
    return xp.where(relevance > 0, xp.floor(1 / RECIPROCAL_UNIT / (rank + 1)), 0.0)


class RankPairwise(Objective):
    task = "ranking"
    parameters = (
        "lambdarank_pair_method",
        "lambdarank_num_pair_per_sample",
        "lambdarank_normalization",
        "lambdarank_score_normalization",
        "lambdarank_unbiased",
        "lambdarank_bias_norm",
        "ndcg_exp_gain",
    )
    file_section = "lambdarank_param"
    is_pointwise = False
    swap = Swap.NONE
    metric_family = "ndcg"

    def __init__(self, params: Params) -> None:
        super().__init__(params)
        self.draws = params.lambdarank_pair_method == "mean"
        self.n_partners = params.lambdarank_num_pair_per_sample or (1 if self.draws else 32)
        self.is_replayable = not (self.draws or params.lambdarank_unbiased)  # Those read the round.
        self.default_metric = self.metric_family + ("" if self.draws else f"@{self.n_partners}")

    def count_outputs(self, targets: Targets) -> int:
        return 1

    def check(self, targets: Targets, n_outputs: int) -> None:
        super().check(targets, n_outputs)
        targets.derive(facts.query_weights)

    def estimate_intercept(self, targets: Targets) -> np.ndarray:
        return np.zeros(1)  # Only differences matter.

    def swap_terms(self, targets: Targets) -> tuple[Array, Array | float, Array | float]:
        """Return the rows' gains and, by query, a bound on a swap's change and its divisor."""
        return targets.label[0], 1.0, 1.0

    def _plan(self, targets: Targets) -> tuple[Pairing, Array, Array]:
        """Return the pairing and, by query, the worth of an integer and the weight."""
        xp = targets.backend.xp
        queries = targets.derive(facts.read_queries)
        gain, largest_change, divisor = self.swap_terms(targets)
        sizes = xp.diff(queries.offsets).astype(np.float64)
        n_pairs = sizes * (self.n_partners if self.draws else xp.minimum(sizes, self.n_partners))
        exponents = xp.frexp(n_pairs * largest_change * _LARGEST_GAP_FACTOR)[1]
        units = xp.ldexp(xp.ones(queries.count), xp.minimum(62 - exponents, 1000))
        by_gain = equals = None
        if self.draws:
            by_gain, grades = targets.derive(facts.ideal_order), targets.derive(facts.ideal_grades)
            equals = xp.stack([xp.searchsorted(grades, grades, side=s) for s in ("left", "right")])
        pairing = Pairing(
            self.swap,
            self.n_partners,
            self.params.lambdarank_score_normalization,
            targets.first_row,
            gain,
            targets.derive(facts.discounts),
            units,
            by_gain,
            equals,
        )
        weight, total_weight, n_queries = targets.derive(facts.query_weights)
        shares = self.n_partners if self.draws and self.params.lambdarank_normalization else 1
        worth = 1 / (units * (divisor + (divisor == 0)))  # A query without gains has no pairs.
        return pairing, worth, weight * (n_queries / total_weight / shares)

    def gradients(self, margin: Array, targets: Targets, round_index: int, out: Array) -> None:
        backend = targets.backend
        queries = targets.derive(facts.read_queries)
        pairing, worth, weight = targets.derive(self._plan)
        order = facts.order_queries(targets, margin[0])
        hits = None
        reciprocals = None
        if self.swap == Swap.MAP:
            relevance = backend.take(pairing.gain, order)
            hits = facts.count_hits(targets, relevance)
            terms = backend.map_rows(_reciprocal_rank, queries.rank, relevance)
            reciprocals = backend.sum_through(terms[0])
        if self.params.lambdarank_unbiased:
            bias = self._bias(targets, round_index)
            # A power of two as large as any division by ratios keeps the sums from overflowing.
            least = np.where(bias > 0, bias, 1).min(axis=1, initial=1).prod()
            headroom = float(np.ldexp(1.0, np.frexp(1 / least)[1]))
            costs = backend.xp.zeros((2, targets.n_rows), np.int64)
            units = pairing.units / headroom
            pairing = replace(pairing, units=units, bias=backend.to_device(bias), costs=costs)
            worth = worth * headroom
        key = derive(self.params.seed, round_index, Stream.PAIRS)[0]
        sums, pulls = backend.sum_pairs(queries, pairing, margin[0], order, hits, reciprocals, key)
        is_damped = self.params.lambdarank_normalization and not self.draws
        factors = backend.map_rows(_query_factor, pulls, worth, weight, is_damped)
        backend.map_gradients(_scaled, *sums, backend.take(factors, queries.query), out=out)
        if pairing.costs is not None:
            self._estimate_bias(targets, round_index, pairing.costs * worth.take(queries.query))

    def _bias(self, targets: Targets, round_index: int) -> np.ndarray:
        """Return host (2, n_positions), which is 1 where no round has estimated it."""
        longest = targets.derive(facts.longest_query)
        bias = np.ones((2, min(longest, _DRAWN_POSITIONS) if self.draws else self.n_partners))
        known = targets.loss_states.get(round_index, np.zeros(0)).reshape(2, -1)
        bias[:, : known.shape[1]] = known[:, : bias.shape[1]]
        return bias

    def _estimate_bias(self, targets: Targets, round_index: int, costs: Array) -> None:
        """Set each ratio by its position's share of the costs. Waits for the device."""
        backend = targets.backend
        bias = self._bias(targets, round_index)
        count = bias.shape[1]
        position = backend.xp.minimum(targets.derive(facts.read_queries).rank, count - 1)
        for ratios, by_row in zip(bias, costs, strict=True):
            totals = backend.to_host(
                backend.sum_groups(by_row, position, count, targets.collective)
            )
            if totals[0] > 0:
                ratios[:] = (totals / totals[0]) ** (1 / (1 + self.params.lambdarank_bias_norm))
        targets.loss_states[round_index + 1] = bias.ravel()


class RankNdcg(RankPairwise):
    swap = Swap.NDCG

    def __init__(self, params: Params) -> None:
        super().__init__(params)
        self.domain = facts.relevance_domain(params.ndcg_exp_gain)

    def swap_terms(self, targets: Targets) -> tuple[Array, Array, Array]:
        is_exponential = self.params.ndcg_exp_gain
        depth = WHOLE_LIST if self.draws else self.n_partners
        return (
            targets.derive(facts.gains, is_exponential),
            targets.derive(facts.ideal_dcg, is_exponential, 1),
            targets.derive(facts.ideal_dcg, is_exponential, depth),
        )


class RankMap(RankPairwise):
    swap = Swap.MAP
    metric_family = "map"
    domain = ZERO_OR_ONE

    def swap_terms(self, targets: Targets) -> tuple[Array, float, Array]:
        return targets.label[0], _LARGEST_MAP_CHANGE, targets.derive(facts.relevant_rows)
