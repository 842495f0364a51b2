"""Trees as flat host arrays."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any

import numpy as np

from gpuboost.backends.packing import PackedForest
from gpuboost.backends.protocol import Backend, Predictor

_PER_NODE = ("left", "feature", "threshold", "missing_left", "value", "gain", "cover")
_GROWING = 4  # A forest this many times the size of what joins it is given room for more.


def offsets_of(sizes: Any) -> np.ndarray:
    """Return int64 0 and the running totals of `sizes`."""
    return np.concatenate([[0], np.cumsum(sizes)]).astype(np.int64)


def _members(offsets: np.ndarray, groups: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the members of the chosen groups, and the groups' offsets among them."""
    sizes = offsets[groups + 1] - offsets[groups]
    packed = offsets_of(sizes)
    return np.arange(packed[-1]) + np.repeat(offsets[groups] - packed[:-1], sizes), packed


@dataclass(frozen=True, eq=False)
class Forest:
    """Never changed once made. A row goes left when its value is below the threshold.

    A categorical split sends the codes in its set right, and every other number left.
    """

    round_offsets: np.ndarray  # int64 (n_rounds + 1), into trees.
    tree_offsets: np.ndarray  # int64 (n_trees + 1), into nodes; a tree's first node is its root.
    tree_outputs: np.ndarray  # int32 (n_trees): the first output that a tree adds to.
    tree_weights: np.ndarray  # float64 (n_trees): 1 unless trees were dropped.
    left: np.ndarray  # int32, counted within the tree; the right child is next; -1 at leaves.
    feature: np.ndarray  # int32; 0 at leaves.
    threshold: np.ndarray  # float64; 0 at leaves and categorical splits.
    missing_left: np.ndarray  # bool
    value: np.ndarray  # float64 (n_nodes, leaf_size): the weight times the learning rate.
    gain: np.ndarray  # float64; 0 at leaves.
    cover: np.ndarray  # float64: the hessian sum.
    set_offsets: np.ndarray  # int64 (n_nodes + 1), into words; only categorical splits have any.
    set_words: np.ndarray  # uint32: category c is bit c % 32 of a node's word c // 32.

    @staticmethod
    def empty() -> Forest:
        start, ints, floats = np.zeros(1, np.int64), np.zeros(0, np.int32), np.zeros(0)
        return Forest(
            start, start, ints, floats, ints, ints, floats, np.zeros(0, bool), floats[:, None],
            floats, floats, start, np.zeros(0, np.uint32),
        )  # fmt: skip

    @staticmethod
    def join(forests: Sequence[Forest]) -> Forest:
        """Return the rounds of all the forests, in order."""
        parts = [forest for forest in forests if forest.n_rounds]
        if len(parts) < 2:
            return parts[0] if parts else Forest.empty()
        leaf_size = max(part.leaf_size for part in parts)
        first, *rest = (part._with_leaf_size(leaf_size) for part in parts)
        # A forest that grows round by round is a view of longer arrays, which one heir may fill.
        stores = first._kept.pop("stores", {})
        grows = len(first.left) > _GROWING * sum(len(part.left) for part in rest)
        joined = {}
        for name in (entry.name for entry in fields(Forest)):
            head = getattr(first, name)
            tails = [getattr(part, name) for part in rest]
            if name.endswith("_offsets"):
                tails = [head[-1] + offsets_of(np.concatenate([np.diff(t) for t in tails]))[1:]]
            size = len(head) + sum(map(len, tails))
            if len(stores.get(name, ())) < size or name not in stores:
                shape = size + grows * size // 2, *head.shape[1:]
                stores[name] = np.empty(shape, np.result_type(head, *tails))
                stores[name][: len(head)] = head
            np.concatenate(tails, out=stores[name][len(head) : size])
            joined[name] = stores[name][:size]
        forest = Forest(**joined)
        forest._kept["stores"] = stores
        return forest

    def _with_leaf_size(self, leaf_size: int) -> Forest:
        """Turn scalar leaves into vectors that add 0 to the other outputs."""
        if leaf_size == self.leaf_size:
            return self
        value = np.zeros((len(self.left), leaf_size))
        value[np.arange(len(value)), self.tree_outputs[self.tree_of_node]] = self.value[:, 0]
        return replace(self, value=value, tree_outputs=np.zeros_like(self.tree_outputs))

    @property
    def n_rounds(self) -> int:
        return len(self.round_offsets) - 1

    @property
    def n_trees(self) -> int:
        return len(self.tree_outputs)

    @property
    def leaf_size(self) -> int:
        return self.value.shape[1]

    @cached_property
    def tree_of_node(self) -> np.ndarray:
        return np.repeat(np.arange(self.n_trees), np.diff(self.tree_offsets))

    @property
    def lefts(self) -> np.ndarray:
        """Each split's left child, counted across all trees."""
        return self.tree_offsets[self.tree_of_node] + self.left

    @property
    def by_set(self) -> np.ndarray:
        """Whether each node is a categorical split."""
        return np.diff(self.set_offsets) > 0

    def split_levels(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield each depth's splits and their left children, from the roots down."""
        lefts, nodes = self.lefts, self.tree_offsets[:-1]
        while len(nodes := nodes[self.left[nodes] >= 0]):
            yield nodes, lefts[nodes]
            nodes = np.concatenate([lefts[nodes], lefts[nodes] + 1])

    def categories_of(self, node: int) -> np.ndarray:
        """Return the codes that go right at a node, which is counted across all trees."""
        words = self.set_words[self.set_offsets[node] : self.set_offsets[node + 1]]
        return np.flatnonzero(np.unpackbits(words.view(np.uint8), bitorder="little"))

    def set_nodes(self, feature: int) -> np.ndarray:
        """Return the categorical splits on a feature."""
        nodes = np.flatnonzero(self.by_set)
        return nodes[self.feature[nodes] == feature]

    def lists(self, nodes: np.ndarray, code: int) -> np.ndarray:
        """Return whether each of these nodes is a categorical split that sends a code right."""
        word = self.set_offsets[nodes] + code // 32
        is_listed = word < self.set_offsets[nodes + 1]
        is_listed[is_listed] = self.set_words[word[is_listed]] >> np.uint32(code % 32) & 1
        return is_listed

    def with_codes(self, nodes: np.ndarray, codes: range) -> Forest:
        """Return a forest in which these categorical splits also send `codes` right."""
        if not len(nodes):
            return self
        bits = np.zeros(-(-codes.stop // 32) * 32, bool)
        bits[codes.start : codes.stop] = True
        mask = np.packbits(bits, bitorder="little").view(np.uint32)
        old_sizes = np.diff(self.set_offsets)
        sizes = old_sizes.copy()
        sizes[nodes] = np.maximum(sizes[nodes], len(mask))
        offsets = offsets_of(sizes)
        words = np.zeros(offsets[-1], np.uint32)
        shifts = (offsets - self.set_offsets)[:-1].repeat(old_sizes)
        words[np.arange(len(shifts)) + shifts] = self.set_words
        words[offsets[nodes, None] + np.arange(len(mask))] |= mask
        return replace(self, set_offsets=offsets, set_words=words)

    def with_leaves(self, is_leaf: np.ndarray) -> Forest:
        """Return the forest cut back to these leaves. All nodes below them are marked too."""
        roots = self.tree_offsets[:-1]
        lefts = self.lefts
        is_kept = np.zeros(len(lefts), bool)
        is_kept[np.concatenate([roots, lefts[~is_leaf], lefts[~is_leaf] + 1])] = True
        number = offsets_of(is_kept)
        set_sizes = np.diff(self.set_offsets)
        cut = replace(
            self,
            left=np.where(is_leaf, -1, number[lefts] - number[roots][self.tree_of_node]).astype(
                np.int32
            ),
            feature=self.feature * ~is_leaf,
            threshold=np.where(is_leaf, 0, self.threshold),
            missing_left=self.missing_left & ~is_leaf,
            gain=np.where(is_leaf, 0, self.gain),
        )
        return replace(
            self,
            tree_offsets=number[self.tree_offsets],
            set_offsets=offsets_of((set_sizes * ~is_leaf)[is_kept]),
            set_words=self.set_words[(~is_leaf).repeat(set_sizes)],
            **{name: getattr(cut, name)[is_kept] for name in _PER_NODE},
        )

    def take_rounds(self, rounds: range) -> Forest:
        if rounds == range(self.n_rounds):
            return self
        kept = self._kept.get("part")  # One entry, so that threads never see half of it.
        if kept is None or kept[0] != rounds:
            self._kept["part"] = kept = rounds, self.select_rounds(np.array(rounds, np.intp))
        return kept[1]

    def select_rounds(self, rounds: np.ndarray) -> Forest:
        return self.take_trees(*_members(self.round_offsets, rounds))

    def take_trees(self, trees: np.ndarray, round_offsets: np.ndarray | None = None) -> Forest:
        """Return the given trees, as one round unless told otherwise."""
        nodes, tree_offsets = _members(self.tree_offsets, trees)
        words, set_offsets = _members(self.set_offsets, nodes)
        return replace(
            self,
            round_offsets=offsets_of([len(trees)]) if round_offsets is None else round_offsets,
            tree_offsets=tree_offsets,
            tree_outputs=self.tree_outputs[trees],
            tree_weights=self.tree_weights[trees],
            set_offsets=set_offsets,
            set_words=self.set_words[words],
            **{name: getattr(self, name)[nodes] for name in _PER_NODE},
        )

    @cached_property
    def packed(self) -> PackedForest:
        tree = self.tree_of_node
        is_split = self.left >= 0
        depths = np.zeros(self.n_trees, np.int32)
        for splits, _ in self.split_levels():
            depths[tree[splits]] += 1  # A repeated index is incremented once.
        return PackedForest(
            roots=self.tree_offsets[:-1].astype(np.intp),
            depths=depths,
            outputs=self.tree_outputs,
            left=np.where(is_split, self.lefts, np.arange(len(tree))),
            feature=np.where(is_split, self.feature, 0).astype(np.intp),
            threshold=np.where(is_split & ~self.by_set, self.threshold, np.nan),
            missing_left=self.missing_left | ~is_split,
            value=self.value * self.tree_weights[tree, None],
            set_offsets=self.set_offsets,
            set_words=self.set_words,
        )

    @cached_property
    def narrowed(self) -> tuple[Forest, np.ndarray]:
        """This forest for a table of only the columns that it uses, and those columns."""
        columns, feature = np.unique(self.feature, return_inverse=True)
        return replace(self, feature=feature.astype(np.int32)), columns

    def predictor(self, backend: Backend) -> Predictor:
        if backend not in self._kept:
            self._kept[backend] = backend.make_predictor(self.packed)
        return self._kept[backend]

    @cached_property
    def _kept(self) -> dict[Any, Any]:
        """Predictors, the rounds last asked for, and the arrays that this forest begins."""
        return {}

    def __reduce__(self) -> tuple[Any, ...]:
        """Leave out what is cached, some of which lives on a device."""
        return Forest, tuple(getattr(self, entry.name) for entry in fields(self))
