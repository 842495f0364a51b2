"""What ranking losses and metrics derive from queries and labels, once: see `Targets.derive`."""

from typing import Any

import numpy as np

from gpuboost.backends.queries import Queries
from gpuboost.backends.state import Array
from gpuboost.collective import SOLO
from gpuboost.objectives.targets import NON_NEGATIVE, Domain, Targets, whole_numbers_below

_GRADES = whole_numbers_below(32, " (or any number ≥ 0 with ndcg_exp_gain=False)")


def relevance_domain(exponential_gain: bool) -> Domain:
    return _GRADES if exponential_gain else NON_NEGATIVE


def read_queries(targets: Targets) -> Queries:
    backend = targets.backend
    offsets = targets.query_offsets
    if targets.collective.size > 1 and targets.info.query_offsets is None:
        raise ValueError("Ranking on several workers needs qid: a query cannot span workers.")
    on_device = backend.to_device(offsets.astype(np.int64))
    query = targets.query_of_row
    rank = (backend.xp.arange(targets.n_rows) - on_device.take(query)).astype(np.int32)
    return Queries(on_device, query, rank, int(np.diff(offsets).max(initial=0)))


def longest_query(targets: Targets) -> int:
    """Of all workers."""
    return max(targets.collective.gather(targets.derive(read_queries).longest))


def query_weights(targets: Targets) -> tuple[Array, float, int]:
    """Return this worker's weights (n_queries), and the total and number of all workers'."""
    backend = targets.backend
    queries = targets.derive(read_queries)
    if targets.weight is None:
        weight = backend.xp.ones(queries.count)
    else:
        weight = targets.weight.take(queries.offsets[:-1])
        is_shared = targets.weight == weight.take(queries.query)
        targets.require("In ranking, weight", targets.weight, is_shared, "one number a query")
    total = float(backend.to_host(targets.sum(weight[None]))[0])
    return weight, total, sum(targets.collective.gather(queries.count))


def order_queries(targets: Targets, scores: Array) -> Array:
    """Return the row at each place: by falling score within each query, ties in their order."""
    backend = targets.backend
    return backend.order_rows(scores, targets.derive(read_queries))


def sum_queries(targets: Targets, values: Array) -> Array:
    """Sum float64 (n_rows) into (n_queries)."""
    backend = targets.backend
    queries = targets.derive(read_queries)
    return backend.sum_groups(values, queries.query, queries.count, SOLO)


def ideal_order(targets: Targets) -> Array:
    return order_queries(targets, targets.label[0])


def ideal_grades(targets: Targets) -> Array:
    """Number the runs of equal labels in the ideal order, on through the queries: (n_rows)."""
    by_place = targets.label[0].take(targets.derive(ideal_order))
    is_first = targets.derive(read_queries).rank == 0
    is_first[1:] |= by_place[1:] != by_place[:-1]
    return targets.backend.xp.cumsum(is_first, dtype=np.int64)


def _exponential_gain(xp: Any, label: Array) -> Array:
    return xp.floor(xp.power(2.0, label) - 0.5)  # Exact, however the power is rounded.


def gains(targets: Targets, is_exponential: bool) -> Array:
    """float64 (n_rows)"""
    label = targets.label
    return (targets.backend.map_rows(_exponential_gain, label) if is_exponential else label)[0]


def discounts(targets: Targets) -> Array:
    """float64 (longest query), by rank. From the host, whose logarithm all backends then share."""
    return targets.backend.to_device(
        1 / np.log2(np.arange(targets.derive(read_queries).longest) + 2)
    )


def place_discounts(targets: Targets, depth: int) -> Array:
    """float64 (n_rows), by place: 0 from rank `depth` on."""
    rank = targets.derive(read_queries).rank
    return targets.derive(discounts).take(rank) * (rank < depth)


def ideal_dcg(targets: Targets, is_exponential: bool, depth: int) -> Array:
    gain = targets.derive(gains, is_exponential).take(targets.derive(ideal_order))
    return sum_queries(targets, gain * place_discounts(targets, depth))


def relevant_rows(targets: Targets) -> Array:
    """float64 (n_queries), for labels of 0 and 1."""
    return sum_queries(targets, targets.label[0])


def _relevant_before(targets: Targets) -> Array:
    counts = targets.derive(relevant_rows)
    return (targets.backend.xp.cumsum(counts) - counts).take(targets.query_of_row)


def _less(xp: Any, values: Array, others: Array) -> Array:
    return values - others


def count_hits(targets: Targets, relevance: Array) -> Array:
    """Given labels of 0 and 1 by place, return how many of its query's are 1 through each."""
    backend = targets.backend
    return backend.map_rows(
        _less, backend.sum_through(relevance), targets.derive(_relevant_before)
    )[0]
