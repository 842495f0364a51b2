"""LambdaMART's sums over pairs of rows. Twin: kernels/ranking.cu."""

from collections.abc import Iterator

import numpy as np

from gpuboost.backends.hashing import mix, uniform
from gpuboost.backends.queries import LARGEST_COST, RECIPROCAL_UNIT, Pairing, Queries, Swap
from gpuboost.util.threads import chunk_slices

_BLOCK_PAIRS = 1 << 15  # Their arrays stay in the CPU's cache.

Pairs = Iterator[tuple[np.ndarray, np.ndarray]]  # Blocks of upper and lower places.


def _pairs_with_top(queries: Queries, n_top: int, gain: np.ndarray) -> Pairs:
    for block in chunk_slices(len(gain), _BLOCK_PAIRS // min(n_top, max(queries.longest, 1))):
        places, rank = np.arange(block.start, block.stop), queries.rank[block]
        counts = np.minimum(rank, n_top)
        upper = (places - rank - (counts.cumsum() - counts)).repeat(counts)
        upper += np.arange(len(upper))
        differs = np.flatnonzero(gain.take(upper) != gain[block].repeat(counts))
        yield upper.take(differs), places.repeat(counts).take(differs)


def _pairs_at_random(
    queries: Queries, pairing: Pairing, order: np.ndarray, key: np.uint64
) -> Pairs:
    assert pairing.by_gain is not None and pairing.equals is not None
    places = np.empty_like(order)
    places[order] = np.arange(len(order))
    places = places.take(pairing.by_gain)
    n_equal = pairing.equals[1] - pairing.equals[0]
    n_others = np.diff(queries.offsets).take(queries.query) - n_equal
    drawing, draws = np.flatnonzero(n_others), np.arange(pairing.n_partners, dtype=np.uint64)
    for block in chunk_slices(len(drawing), _BLOCK_PAIRS // pairing.n_partners):
        own = drawing[block, None]
        row_keys = mix(key, (pairing.first_row + pairing.by_gain[own]).astype(np.uint64))
        drawn = own - queries.rank[own] + (uniform(row_keys, draws) * n_others[own]).astype(int)
        other = places[drawn + n_equal[own] * (drawn >= pairing.equals[0][own])]
        yield np.minimum(places[own], other).ravel(), np.maximum(places[own], other).ravel()


def _note_costs(
    queries: Queries, pairing: Pairing, rows: np.ndarray, cost: np.ndarray
) -> np.ndarray:
    """Given each pair's better and worse row, add up `pairing.costs` and return its divisor."""
    assert pairing.bias is not None and pairing.costs is not None
    positions = queries.rank.take(rows)
    pairs = np.flatnonzero((positions < pairing.bias.shape[1]).all(axis=0))
    ratios = np.take_along_axis(pairing.bias, positions[:, pairs], axis=1)
    for side, other in enumerate(ratios[::-1]):
        share = cost[pairs] / np.where(other > 0, other, np.inf)
        np.add.at(pairing.costs[side], rows[side, pairs], np.rint(share).astype(np.int64))
    divisor = np.ones(len(cost))
    divisor[pairs] = np.where(ratios.all(axis=0), ratios[0] * ratios[1], 1)
    return divisor


def sum_pairs(
    queries: Queries,
    pairing: Pairing,
    margin: np.ndarray,
    order: np.ndarray,
    hits: np.ndarray | None,
    reciprocals: np.ndarray | None,
    key: np.uint64,
) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's gradient and hessian, int64 (2, n_rows), and each query's pull.

    Both are in the query's units, and not yet divided by its ideal DCG or its relevant rows. The
    pull is the sum of the pairs' absolute gradients, or 0 if partners are drawn, from `key`.
    Only MAP has `hits` and `reciprocals`: by place, the query's relevant rows through it, and the
    running sum of their 1/rank.
    """
    margin, gain = margin.take(order), pairing.gain.take(order)
    all_tie = margin[queries.offsets[:-1]] == margin[queries.offsets[1:] - 1]
    least_gap = np.where(all_tie, 1, 0.01).take(queries.query)  # Where all gaps are 0, divide by 1.
    units = pairing.units.take(queries.query)
    discount = pairing.discount.take(queries.rank)
    gradients, hessians, pulls = np.zeros((3, len(order)), np.int64)  # By place.
    is_top = pairing.by_gain is None
    for upper, lower in (
        _pairs_with_top(queries, pairing.n_partners, gain)
        if is_top
        else _pairs_at_random(queries, pairing, order, key)
    ):
        lead = gain.take(upper) - gain.take(lower)
        change: float | np.ndarray = 1.0
        if pairing.swap == Swap.NDCG:
            change = np.abs(lead * (discount.take(upper) - discount.take(lower)))
        elif pairing.swap == Swap.MAP:
            assert hits is not None and reciprocals is not None
            between = reciprocals.take(lower - 1) - reciprocals.take(upper)
            ends = (hits.take(upper) + gain.take(lower)) / (queries.rank.take(upper) + 1)
            ends -= hits.take(lower) / (queries.rank.take(lower) + 1)
            change = np.abs(ends + between * RECIPROCAL_UNIT)
        gap = margin.take(upper) - margin.take(lower)
        if pairing.divides_by_gap:
            change = change / (gap + least_gap.take(lower))
        odds = np.exp(-gap)
        stays = 1 / (1 + odds)
        flips = odds * stays
        change = change * units.take(lower)
        if pairing.bias is not None:
            rows = order.take(np.where(lead > 0, [upper, lower], [lower, upper]))
            cost = np.minimum(np.log1p(odds) + np.where(lead > 0, gap, 0), LARGEST_COST) * change
            change = change / _note_costs(queries, pairing, rows, cost)
        gradient = np.rint(np.where(lead > 0, -flips, stays) * change).astype(np.int64)
        hessian = np.rint(2 * flips * stays * change).astype(np.int64)
        np.add.at(gradients, upper, gradient)
        np.subtract.at(gradients, lower, gradient)
        np.add.at(hessians, upper, hessian)
        np.add.at(hessians, lower, hessian)
        if is_top:
            np.add.at(pulls, upper, np.abs(gradient))
    sums = np.empty((2, len(order)), np.int64)
    sums[0, order], sums[1, order] = gradients, hessians
    return sums, np.add.reduceat(pulls, queries.offsets[:-1])
