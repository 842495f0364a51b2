"""A forest as XGBoost's `trees`, with all trees' nodes converted and checked together."""

from collections.abc import Callable
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np

from gpuboost.model.file.section import INT32_MAX, Section
from gpuboost.model.forest import Forest, offsets_of

_CATEGORY_LIMIT = 2**24  # float32 cannot tell larger codes apart.
_NO_CATEGORY = 65_535  # Training takes fewer.
# A set costs a bit for each code below its largest, however few the file lists.
_SET_WORDS_FREE = 2**24
_SET_WORDS_PER_ENTRY = 256


def write_trees(forest: Forest, n_features: int) -> list[dict[str, Any]]:
    """Describe a forest whose numbers are float32."""
    is_split = forest.left >= 0
    is_vector = forest.leaf_size > 1
    by_set = forest.by_set
    nodes = forest.tree_offsets
    root: np.ndarray = nodes[:-1].repeat(np.diff(nodes))
    splits = np.flatnonzero(is_split)
    parents = np.full(len(root), -1 if is_vector else INT32_MAX, np.int32)
    left = root[splits] + forest.left[splits]
    parents[left] = parents[left + 1] = splits - root[splits]

    right = forest.left + is_split
    columns: dict[str, tuple[Any, Any]] = {}  # Name: (values, where each tree's start).
    if is_vector:
        leaves_before = offsets_of(~is_split)
        leaf_rows = leaves_before[:-1] - leaves_before[root]
        right[~is_split] = leaf_rows[~is_split]
        leaf_starts = leaves_before[nodes] * forest.leaf_size
        columns["leaf_weights"] = forest.value[~is_split].ravel(), leaf_starts

    set_nodes = np.flatnonzero(by_set)
    codes, set_starts = list_categories(forest, set_nodes)
    sets = set_nodes.searchsorted(nodes)
    tree_starts = set_starts[sets[:-1]].repeat(np.diff(sets))
    set_numbers = set_nodes - root[set_nodes]
    segments = set_starts[:-1] - tree_starts
    conditions = np.where(is_split, forest.threshold, forest.value[:, 0])
    columns |= {
        "base_weights": (forest.value.ravel(), nodes * forest.leaf_size),
        "categories": (codes.astype(np.int32), set_starts[sets]),
        "categories_nodes": (set_numbers.astype(np.int32), sets),
        "categories_segments": (segments, sets),
        "categories_sizes": (np.diff(set_starts), sets),
        "default_left": (forest.missing_left.view(np.uint8), nodes),
        "left_children": (forest.left, nodes),
        "loss_changes": (forest.gain, nodes),
        "parents": (parents, nodes),
        "right_children": (right, nodes),
        "split_conditions": (conditions, nodes),
        "split_indices": (forest.feature, nodes),
        "split_type": (by_set.view(np.uint8), nodes),
        "sum_hessian": (forest.cover, nodes),
    }
    shared = {
        "num_deleted": "0",
        "num_feature": str(n_features),
        "size_leaf_vector": str(forest.leaf_size),
    }
    trees: list[dict[str, Any]] = [
        {"id": index, "tree_param": shared | {"num_nodes": str(size)}}
        for index, size in enumerate(np.diff(nodes).tolist())
    ]
    for name, (values, starts) in columns.items():
        values = np.ascontiguousarray(values)
        for tree, (start, stop) in zip(trees, pairwise(starts.tolist()), strict=True):
            tree[name] = values[start:stop]
    return trees


def list_categories(forest: Forest, set_nodes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the codes of all categorical splits in order, and each split's offset among them.

    Other programs load no empty set, so one lists a code that no category has.
    """
    words = np.flatnonzero(forest.set_words)
    bits = np.flatnonzero(np.unpackbits(forest.set_words[words].view(np.uint8), bitorder="little"))
    positions = 32 * words[bits >> 5] + (bits & 31)
    first_bits = 32 * forest.set_offsets[set_nodes]
    starts = np.append(positions.searchsorted(first_bits), len(positions))
    sizes = np.diff(starts)
    codes = np.insert(positions - first_bits.repeat(sizes), starts[:-1][sizes == 0], _NO_CATEGORY)
    return codes, offsets_of(np.maximum(sizes, 1))


class _Nodes:
    """The nodes of all trees, in the file's order."""

    def __init__(self, trees: list[Section]) -> None:
        self.trees = trees
        self.params = [tree.section("tree_param") for tree in trees]
        self.sizes = [params.count("num_nodes") for params in self.params]
        if 0 in self.sizes:
            raise ValueError(f"tree {self.sizes.index(0)} has no nodes")
        # Read first, which proves the declared sizes before anything is allocated by them.
        self.left = self.integers("left_children")
        self.right = self.integers("right_children")
        self.is_split = self.left != -1
        self.offsets = offsets_of(self.sizes)
        self.root = self.offsets[:-1].repeat(self.sizes)

    def integers(self, name: str) -> np.ndarray:
        parts = [tree.integers(name, n) for tree, n in zip(self.trees, self.sizes, strict=True)]
        return np.concatenate(parts, dtype=np.int64)

    def reals(self, name: str, width: int = 1) -> np.ndarray:
        sizes = zip(self.trees, self.sizes, strict=True)
        return np.concatenate([tree.reals(name, n * width) for tree, n in sizes], dtype=np.float32)

    def statistic(self, name: str, is_optional: bool) -> np.ndarray:
        if is_optional and name not in self.trees[0]:
            return np.zeros(len(self.left), np.float32)
        values = self.reals(name)
        self.refuse(np.isnan(values), lambda node: f"has NaN in {name}")
        return values

    def refuse(self, is_bad: np.ndarray, problem: Callable[[int], str]) -> None:
        if is_bad.any():
            node = int(is_bad.argmax())
            tree = self.offsets.searchsorted(node, "right") - 1
            raise ValueError(f"node {node - self.root[node]} of tree {tree} {problem(node)}")


def leaf_size(tree: Section) -> int:
    return max(tree.section("tree_param").count("size_leaf_vector"), 1)


def read_trees(trees: list[Section], n_features: int, n_runs: int, is_own: bool) -> Forest:
    """Return one of a file's runs of trees of one leaf size, checked, as a round of output 0."""
    nodes = _Nodes(trees)
    is_split = nodes.is_split
    feature = nodes.integers("split_indices")
    is_pruned = ~is_split & (feature == INT32_MAX)
    is_in_order = _check_links(nodes, is_pruned)
    nodes.refuse(
        is_split & ((feature < 0) | (feature >= n_features)),
        lambda node: f"splits on feature {feature[node]}, but the model has {n_features}",
    )
    default_left, kind = nodes.integers("default_left"), nodes.integers("split_type")
    nodes.refuse(
        is_split & ((default_left | kind) >> 1 != 0),
        lambda node: "has a default_left or split_type other than 0 or 1",
    )
    by_set = is_split & (kind == 1)
    conditions = nodes.reals("split_conditions")
    threshold = np.where(is_split & ~by_set, conditions, 0)
    nodes.refuse(np.isnan(threshold), lambda node: "has a threshold of NaN")
    value = _read_values(nodes, conditions)
    nodes.refuse(~np.isfinite(value).all(axis=1), lambda node: "has a weight of NaN or infinity")
    is_vector = value.shape[1] > 1  # Older releases keep no statistics for these.
    set_offsets, set_words = _read_sets(nodes, by_set, _SET_WORDS_FREE // n_runs, is_own)
    forest = Forest(
        round_offsets=offsets_of([len(trees)]),
        tree_offsets=nodes.offsets,
        tree_outputs=np.zeros(len(trees), np.int32),
        tree_weights=np.ones(len(trees)),
        left=nodes.left.astype(np.int32),
        feature=(feature * is_split).astype(np.int32),
        threshold=threshold,
        missing_left=is_split & (default_left == 1),
        value=value,
        gain=np.where(is_split, nodes.statistic("loss_changes", is_vector), 0),
        cover=nodes.statistic("sum_hessian", is_vector),
        set_offsets=set_offsets,
        set_words=set_words,
    )
    return forest if is_in_order else _renumber(forest, nodes, is_pruned)


def _check_links(nodes: _Nodes, is_pruned: np.ndarray) -> bool:
    """Give every node but roots and pruned ones one parent. Return whether Forest's order holds.

    That order rules out cycles; `_renumber` looks for them otherwise.
    """
    left = nodes.left
    right = nodes.right
    is_split = nodes.is_split
    root = nodes.root
    sizes = np.repeat(nodes.sizes, nodes.sizes)
    lower = np.minimum(left, right)
    higher = np.maximum(left, right)
    nodes.refuse(
        is_split & ((lower < 0) | (higher >= sizes)),
        lambda node: (
            f"has a child out of range: {left[node]} and {right[node]} "
            f"in a tree of {sizes[node]} nodes"
        ),
    )
    nodes.refuse(is_split & (lower == 0), lambda node: "leads back to the root, in a cycle")
    splits = np.flatnonzero(is_split)
    lefts = (root + left)[splits]
    rights = (root + right)[splits]
    n_parents = np.bincount(np.concatenate([lefts, rights]), minlength=len(left))
    nodes.refuse(n_parents > 1, lambda node: "is a child twice: it is shared, or in a cycle")
    n_parents[nodes.offsets[:-1]] = 1
    nodes.refuse((n_parents == 0) & ~is_pruned, lambda node: "has no parent")
    nodes.refuse((n_parents == 1) & is_pruned, lambda node: "is marked as pruned, but is in use")
    return bool(((rights == lefts + 1) & (lefts > splits)).all()) and not is_pruned.any()


def _renumber(forest: Forest, nodes: _Nodes, is_pruned: np.ndarray) -> Forest:
    """Return the trees without their pruned nodes, numbered level by level."""
    from scipy.sparse import csr_matrix
    from scipy.sparse.csgraph import breadth_first_order

    roots, top = nodes.offsets[:-1], len(nodes.left)  # `top` is one more node, above the roots.
    children = np.stack([nodes.left, nodes.right], axis=1) + nodes.root[:, None]
    edges = np.append(children[nodes.is_split], roots)
    starts = offsets_of(np.append(2 * nodes.is_split, len(roots)))
    graph = csr_matrix((np.ones(len(edges)), edges, starts), (top + 1, top + 1))
    reached = breadth_first_order(graph, top, return_predecessors=False)[1:]
    is_cut_off = ~is_pruned
    is_cut_off[reached] = False
    nodes.refuse(is_cut_off, lambda node: "is cut off from the root by a cycle")

    splits = reached[nodes.is_split[reached]]
    splits = splits[np.argsort(nodes.root[splits], kind="stable")]
    splits_before = nodes.root[splits].searchsorted(nodes.offsets)
    order = np.insert(children[splits].ravel(), 2 * splits_before[:-1], roots)
    left = forest.left.copy()
    left[splits] = (
        2 * (np.arange(len(splits)) - splits_before[:-1].repeat(np.diff(splits_before))) + 1
    )
    # With each node as a tree of its own, taking trees puts every per-node array in a new order.
    singles = replace(
        forest,
        left=left,
        tree_offsets=np.arange(top + 1),
        tree_outputs=np.zeros(top, np.int32),
        tree_weights=np.ones(top),
    )
    return replace(
        singles.take_trees(order),
        round_offsets=forest.round_offsets,
        tree_offsets=2 * splits_before + np.arange(len(roots) + 1),
        tree_outputs=forest.tree_outputs,
        tree_weights=forest.tree_weights,
    )


def _read_values(nodes: _Nodes, conditions: np.ndarray) -> np.ndarray:
    width = leaf_size(nodes.trees[0])
    value = nodes.reals("base_weights", width).reshape(-1, width)
    if width == 1:
        return np.where(nodes.is_split, value[:, 0], conditions)[:, None]
    if "leaf_weights" in nodes.trees[0]:  # Older releases keep leaves in base_weights alone.
        is_leaf = ~nodes.is_split
        row = nodes.right
        starts = offsets_of(is_leaf)[nodes.offsets]
        counts = np.diff(starts)
        nodes.refuse(
            is_leaf & ((row < 0) | (row >= counts.repeat(nodes.sizes))),
            lambda node: f"has row {row[node]} of leaf_weights, which is out of range",
        )
        sizes = zip(nodes.trees, counts.tolist(), strict=True)
        rows = np.concatenate([tree.reals("leaf_weights", n * width) for tree, n in sizes])
        value[is_leaf] = rows.reshape(-1, width)[(row + starts[:-1].repeat(nodes.sizes))[is_leaf]]
    return value


def _read_sets(
    nodes: _Nodes, by_set: np.ndarray, free_words: int, is_own: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Return Forest's set_offsets and set_words."""
    set_nodes = np.flatnonzero(by_set)
    sets = set_nodes.searchsorted(nodes.offsets)
    counts = np.diff(sets)
    listed, segments, sizes = (
        np.concatenate(
            [tree.integers(name, n) for tree, n in zip(nodes.trees, counts.tolist(), strict=True)],
            dtype=np.int64,
        )
        for name in ("categories_nodes", "categories_segments", "categories_sizes")
    )
    set_offsets = np.zeros(len(by_set) + 1, np.int64)
    if not len(set_nodes):
        return set_offsets, np.zeros(0, np.uint32)

    def refuse(is_bad_set: np.ndarray, problem: str) -> None:
        is_bad = np.zeros(len(by_set), bool)
        is_bad[set_nodes] = is_bad_set
        nodes.refuse(is_bad, lambda node: problem)

    parts = [tree.integers("categories") for tree in nodes.trees]
    codes = np.concatenate(parts, dtype=np.int64)
    tree_starts = offsets_of([len(p) for p in parts])
    refuse(listed + nodes.root[set_nodes] != set_nodes, "is absent from categories_nodes")
    refuse((sizes < 1) | (sizes > len(codes)), "has a categories_sizes entry out of range")
    starts = offsets_of(sizes)
    refuse(
        (segments + tree_starts[:-1].repeat(counts) != starts[:-1])
        | (starts[sets] != tree_starts)[1:].repeat(counts),
        "has categories_segments and categories_sizes that do not tile its tree's categories",
    )
    codes = codes[: starts[-1]]
    lowest = np.minimum.reduceat(codes, starts[:-1])
    highest = np.maximum.reduceat(codes, starts[:-1])
    refuse(
        (lowest < 0) | (highest >= _CATEGORY_LIMIT),
        f"has a category outside 0 to {_CATEGORY_LIMIT - 1}",
    )
    is_empty = (lowest == _NO_CATEGORY) & is_own
    set_offsets[set_nodes + 1] = np.where(is_empty, 0, highest >> 5) + 1
    n_words = set_offsets.cumsum(out=set_offsets)[-1]
    if n_words > free_words + _SET_WORDS_PER_ENTRY * (len(by_set) + len(codes)):
        raise ValueError(
            f"its {len(codes)} category codes reach {highest.max()}, so that their sets would "
            f"take {4 * n_words:,} bytes"
        )
    words = np.zeros(n_words, np.uint32)
    is_real = ~is_empty.repeat(sizes)
    bits = (1 << (codes & 31)).astype(np.uint32)[is_real]
    np.bitwise_or.at(words, (set_offsets[set_nodes].repeat(sizes) + (codes >> 5))[is_real], bits)
    return set_offsets, words
