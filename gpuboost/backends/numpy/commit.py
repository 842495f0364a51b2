"""Turns a level's best splits into children, and a tree into records. Twin: kernels/commit.cu."""

import heapq

import numpy as np

from gpuboost.backends.gain import child_weights, plain_score, score_at, sum_planes
from gpuboost.backends.hashing import derive
from gpuboost.backends.state import (
    BUILT,
    DERIVED,
    FEATURE,
    KEY,
    LEFT,
    PARENT,
    RANK,
    RECORD_COVER,
    RECORD_GAIN,
    RECORD_RANK,
    RECORD_THRESHOLD,
    RECORD_VALUE,
    ROLE,
    UNUSED,
    Level,
    Trees,
)

_ROUNDING = 2.0**-44  # A gain below this share of the parent's score is rounding error.
_SIDES = np.arange(2)


def _real(trees: Trees, tree: np.ndarray, sums: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return (g, h), each (leaf_size, nodes), from integer (nodes, n_planes, 2)."""
    g, h = (sums * trees.units[tree]).T[:, : trees.rules.leaf_size]
    return g, h


def _drop_weak_splits(trees: Trees, level: Level) -> None:
    rules = trees.rules
    tree, node = np.nonzero(trees.nodes[:, level.first : level.stop, FEATURE] >= 0)
    node = node + level.first
    g, h = _real(trees, tree, trees.sums[tree, node])
    if rules.is_plain:
        own = plain_score(np, rules, g, h)[0]
    else:
        own = sum_planes(score_at(np, rules, g, h, trees.weights[tree, node].T))
    trees.gain[tree, node] = gain = trees.gain[tree, node] - own
    weak = (gain <= np.maximum(trees.min_gain[tree], own * _ROUNDING)) | (gain < rules.gamma)
    trees.nodes[tree[weak], node[weak], FEATURE] = -1


def _rank_within_budget(trees: Trees, tree: int, level: Level) -> None:
    """Replay one-split-at-a-time growth over the nodes known so far.

    A new node can only push others back, so a split that misses the budget now is never needed.
    """
    nodes = trees.nodes[tree, : level.stop]
    features, lefts = nodes[:, FEATURE].tolist(), nodes[:, LEFT].tolist()
    losses = np.where(trees.rules.best_first, -trees.gain[tree, : level.stop], 0).tolist()
    order: list[int] = []
    waiting = [(losses[0], 0, 0)] if features[0] >= 0 else []
    while waiting and len(order) < trees.rules.max_leaves - 1:
        node = heapq.heappop(waiting)[2]
        order.append(node)
        for side in range(2 if lefts[node] >= 0 else 0):
            child = lefts[node] + side
            if features[child] >= 0:
                heapq.heappush(waiting, (losses[child], 2 * len(order) + side, child))
    nodes[:, RANK] = -1
    nodes[order, RANK] = np.arange(len(order))
    nodes[level.first :, FEATURE][nodes[level.first :, RANK] < 0] = -1
    trees.tally[tree, 0] = len(order)


def commit(trees: Trees, level: Level, children: Level) -> None:
    rules, nodes = trees.rules, trees.nodes
    _drop_weak_splits(trees, level)
    for index in range(trees.n_trees if rules.max_leaves else 0):
        _rank_within_budget(trees, index, level)

    splits = nodes[:, level.first : level.stop, FEATURE] >= 0
    tree, position = np.nonzero(splits)
    node, pair = level.first + position, splits.cumsum(axis=1)[tree, position] - 1
    trees.tally[:, 1] = splits.sum(axis=1)
    if not rules.max_leaves:
        nodes[tree, node, RANK] = trees.tally[tree, 0] + pair
        trees.tally[:, 0] += trees.tally[:, 1]
    nodes[tree, node, LEFT] = left = children.first + 2 * pair
    nodes[:, children.first : children.stop] = -1, 0, 0, -1, -1, -1, UNUSED, 0

    left_sums = trees.left_sums[tree, node]
    right_sums = trees.sums[tree, node] - left_sums
    lefts, rights = _real(trees, tree, left_sums), _real(trees, tree, right_sums)
    lower, upper = trees.bounds[tree, node].T
    direction = 0 if rules.monotone is None else rules.monotone[nodes[tree, node, FEATURE]]
    *weights, _ = child_weights(np, rules, lefts, rights, (lower, upper), direction)
    right_is_lighter = sum_planes(rights[1]) < sum_planes(lefts[1])

    both = tree[:, None], left[:, None] + _SIDES
    nodes[*both, PARENT] = node[:, None]
    nodes[*both, ROLE] = np.where(right_is_lighter[:, None] == _SIDES, BUILT, DERIVED)
    path_keys = nodes[tree, node, KEY, None].astype(np.uint32).astype(np.uint64)
    nodes[*both, KEY] = derive(path_keys, _SIDES).astype(np.int32)
    for side, sums in enumerate((left_sums, right_sums)):
        trees.sums[tree, left + side] = sums
        trees.weights[tree, left + side] = weights[side].T
        if rules.monotone is not None:
            middle, rise = (weights[0] + weights[1]) / 2, direction * (2 * side - 1)
            limits = np.where(rise > 0, middle, lower), np.where(rise < 0, middle, upper)
            trees.bounds[tree, left + side] = np.array(limits).T


def settle(trees: Trees, n_nodes: int, rate: float) -> np.ndarray:
    outputs, nodes = trees.rules.leaf_size, trees.nodes[:, :n_nodes]
    tree = np.arange(trees.n_trees)[:, None]
    leaf = np.tile(np.arange(n_nodes), (trees.n_trees, 1))
    while trees.rules.max_leaves:
        parent = nodes[tree, leaf, PARENT]
        cut_off = (parent >= 0) & (nodes[tree, parent, RANK] < 0)
        if not cut_off.any():
            break
        leaf = np.where(cut_off, parent, leaf)
    hessians = trees.sums[:, :n_nodes, :outputs, 1] * trees.units[:, None, :outputs, 1]
    records = np.empty((trees.n_trees, n_nodes, RECORD_VALUE + outputs))
    records[..., :RECORD_RANK] = nodes[..., :RECORD_RANK]
    records[..., RECORD_RANK] = nodes[..., RANK]
    records[..., RECORD_GAIN] = trees.gain[:, :n_nodes]
    records[..., RECORD_COVER] = sum_planes(hessians.transpose(2, 0, 1))
    records[..., RECORD_THRESHOLD] = trees.threshold[:, :n_nodes]
    records[..., RECORD_VALUE:] = rate * trees.weights[tree, leaf]
    return records
