"""Turns best splits into children, and a tree into records. Twin: kernels/apply_splits.cu."""

import heapq

import numpy as np

from gpuboost.backends.gain import child_weights, node_score, sum_channels
from gpuboost.backends.hashing import derive
from gpuboost.backends.state import (
    BIN,
    BUILT,
    DERIVED,
    FEATURE,
    KEY,
    LEFT,
    MISSING_LEFT,
    NONE_MISSING,
    PARENT,
    RANK,
    RECORD_COVER,
    RECORD_GAIN,
    RECORD_RANK,
    RECORD_SPLITS,
    RECORD_THRESHOLD,
    RECORD_VALUE,
    ROLE,
    UNUSED,
    Level,
    Records,
    Trees,
)

_ROUNDING = 2.0**-44  # A gain below this share of the parent's score is rounding error.
_SIDES = np.arange(2)


def _real(trees: Trees, tree: np.ndarray, sums: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return (g, h), each (leaf_size, nodes), from integer (nodes, n_channels, 2)."""
    g, h = (sums * trees.fixed_point_scale[tree]).T[:, : trees.rules.leaf_size]
    return g, h


def _drop_weak_splits(trees: Trees, level: Level) -> None:
    rules = trees.rules
    tree, node = np.nonzero(trees.nodes[:, level.first : level.stop, FEATURE] >= 0)
    node = node + level.first
    g, h = _real(trees, tree, trees.sums[tree, node])
    own = node_score(np, rules, g, h, trees.weights[tree, node].T)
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


def _directions(trees: Trees, splits: np.ndarray) -> np.ndarray:
    assert trees.rules.monotone is not None
    is_swapped = (trees.categorical[splits[:, FEATURE]] > 0) & (splits[:, BIN] > 0)
    return trees.rules.monotone[splits[:, FEATURE]] * np.where(is_swapped, -1, 1)


def apply_splits(trees: Trees, level: Level, children: Level) -> None:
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
    direction = 0 if rules.monotone is None else _directions(trees, nodes[tree, node])
    *weights, _ = child_weights(np, rules, lefts, rights, (lower, upper), direction)
    lead = sum_channels(lefts[1]) - sum_channels(rights[1])
    unseen = np.flatnonzero(nodes[tree, node, MISSING_LEFT] == NONE_MISSING)
    nodes[tree[unseen], node[unseen], MISSING_LEFT] = lead[unseen] >= 0

    both = tree[:, None], left[:, None] + _SIDES
    nodes[*both, PARENT] = node[:, None]
    nodes[*both, ROLE] = np.where((lead[:, None] > 0) == _SIDES, BUILT, DERIVED)
    path_keys = nodes[tree, node, KEY, None].astype(np.uint32).astype(np.uint64)
    nodes[*both, KEY] = derive(path_keys, _SIDES).astype(np.int32)
    for side, sums in enumerate((left_sums, right_sums)):
        trees.sums[tree, left + side] = sums
        trees.weights[tree, left + side] = weights[side].T
        if rules.monotone is not None:
            middle, rise = (weights[0] + weights[1]) / 2, direction * (2 * side - 1)
            limits = np.where(rise > 0, middle, lower), np.where(rise < 0, middle, upper)
            trees.bounds[tree, left + side] = np.array(limits).T


def finalize_leaves(trees: Trees, n_nodes: int) -> Records:
    outputs, nodes = trees.rules.leaf_size, trees.nodes[:, :n_nodes]
    each = np.arange(trees.n_trees)[:, None]
    leaf = np.tile(np.arange(n_nodes), (trees.n_trees, 1))
    while trees.rules.max_leaves:
        parent = nodes[each, leaf, PARENT]
        cut_off = (parent >= 0) & (nodes[each, parent, RANK] < 0)
        if not cut_off.any():
            break
        leaf = np.where(cut_off, parent, leaf)
    trees.values[:, :n_nodes] = trees.rate * trees.weights[each, leaf]

    tree, node = at = np.nonzero((leaf == np.arange(n_nodes)) & (nodes[..., ROLE] != UNUSED))
    kept = nodes[at]
    parents = nodes[tree, kept[:, PARENT]]
    number = np.where(node > 0, 2 * parents[:, RANK] + 1 + node - parents[:, LEFT], 0)
    fields = np.empty((len(node), RECORD_VALUE + outputs))
    fields[:, :RECORD_SPLITS] = kept[:, :RECORD_SPLITS]
    fields[:, RECORD_SPLITS] = trees.tally[tree, 0]
    fields[:, RECORD_RANK] = kept[:, RANK]
    fields[:, RECORD_GAIN] = trees.gain[at]
    fields[:, RECORD_COVER] = sum_channels(_real(trees, tree, trees.sums[at])[1])
    fields[:, RECORD_THRESHOLD] = trees.threshold[at]
    fields[:, RECORD_VALUE:] = trees.values[at]
    records = trees.new_records(np, n_nodes)
    records.nodes[tree, number] = fields
    if records.sets.size:
        splits = kept[:, RANK] >= 0
        records.sets[tree[splits], kept[splits, RANK]] = trees.sets[tree[splits], node[splits]]
    return records
