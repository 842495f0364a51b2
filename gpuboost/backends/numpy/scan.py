"""Finds each node's best split in its histogram. Twin: kernels/scan.cu."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from gpuboost.backends.gain import least_hessian, node_score, split_scores, sum_channels
from gpuboost.backends.numpy import categories
from gpuboost.backends.state import (
    BIN,
    DERIVED,
    FEATURE,
    MISSING_LEFT,
    NONE_MISSING,
    PARENT,
    ROLE,
    UNUSED,
    Array,
    Cuts,
    Histograms,
    Level,
    Trees,
)
from gpuboost.util.threads import chunk_slices, for_each

_BLOCK_CELLS = 1 << 16


@dataclass(frozen=True)
class _NumericCells:
    """The cells of a tree's numeric features, side by side."""

    cells: np.ndarray | None  # Their places in a histogram; None if they are all of it.
    starts: np.ndarray  # Each feature's first cell, which holds its missing values.
    sizes: np.ndarray
    feature: np.ndarray  # Of each cell.
    code: np.ndarray
    descending: np.ndarray  # The cells by rising feature and falling code.


@lru_cache(maxsize=4)
def _numeric_cells(bins: Cuts, chosen: bytes) -> _NumericCells:
    features = np.flatnonzero(np.frombuffer(chosen, bool) & ~bins.categorical)
    sizes = bins.n_codes[features]
    starts = sizes.cumsum() - sizes
    feature, owner_start = np.repeat(features, sizes), np.repeat(starts, sizes)
    code = np.arange(len(feature)) - owner_start
    cells = None if len(features) == bins.n_features else bins.offsets[feature] + code
    descending = owner_start + np.repeat(sizes - 1, sizes) - code
    return _NumericCells(cells, starts, sizes, feature, code, descending)


class _Search:
    """The best split so far of some nodes. Sums are complex g + hi, (n_channels, nodes, ...)."""

    def __init__(
        self, trees: Trees, tree: np.ndarray, node: np.ndarray, allowed: np.ndarray | None
    ):
        self.trees, self.tree, self.node, self.allowed = trees, tree, node, allowed
        self.each = np.arange(len(node))
        real = trees.sums[tree, node] * trees.fixed_point_scale[tree]
        self.total = real.view(np.complex128).transpose(1, 0, 2)
        self.bounds = tuple(trees.bounds[tree, node].T[..., None])
        self.score = np.full(len(node), -np.inf)
        self.split = np.full((3, len(node)), -1)  # Feature, bin, missing left.
        self.left = np.zeros(self.total.shape[:2], np.complex128)

    def _take_best(self, scores: np.ndarray, feature: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """`scores` lists candidates in tie order. Return the nodes that took one, and which."""
        if self.allowed is not None:
            np.copyto(scores, -np.inf, where=self.allowed.take(feature, axis=1) == 0)
        best = scores.argmax(axis=1)
        top = scores[self.each, best]
        won = np.flatnonzero(
            (top > self.score) | ((top == self.score) & (feature[best] < self.split[FEATURE]))
        )
        best = best[won]
        self.score[won], self.split[FEATURE, won] = top[won], feature[best]
        return won, best

    def _offer(
        self,
        left: np.ndarray,
        feature: np.ndarray,
        code: np.ndarray,
        barred: np.ndarray | None = None,
    ) -> tuple[np.ndarray, np.ndarray]:
        rules = self.trees.rules
        direction = None if rules.monotone is None else rules.monotone[feature]
        sums = np.ascontiguousarray(left.real), np.ascontiguousarray(left.imag)
        total = self.total.real, self.total.imag
        scores = split_scores(np, rules, sums, total, self.bounds, direction)
        if barred is not None:
            scores[:, barred] = -np.inf
        won, best = self._take_best(scores, feature)
        self.left[:, won], self.split[BIN, won] = left[:, won, best], code[best]
        return won, best

    def try_thresholds(self, cells: np.ndarray, numeric: _NumericCells) -> None:
        """Overwrites `cells`."""
        if numeric.cells is not None:
            cells = cells.take(numeric.cells, axis=2)
        missing = cells[..., numeric.starts]
        # Each feature's cells add up to the node's total, so taking away the previous feature's
        # present values restarts the running sum.
        cells[..., 0] = 0
        cells[..., numeric.starts[1:]] = missing[..., :-1] - self.total
        present = np.cumsum(cells, axis=2, out=cells)
        won, best = self._offer(present, numeric.feature, numeric.code, numeric.starts)
        self.split[MISSING_LEFT, won] = NONE_MISSING
        if not missing.any():
            return
        misses: Array = missing.any(axis=0)
        self.split[MISSING_LEFT, won[misses[won, numeric.starts.searchsorted(best) - 1]]] = 0
        has_missing = misses.any(axis=0)
        # Where one node misses nothing, these tie with the splits above and lose.
        order = numeric.descending[np.repeat(has_missing, numeric.sizes)]
        left = present.take(order, axis=2)
        left += np.repeat(missing[..., has_missing], numeric.sizes[has_missing], axis=2)
        won, _ = self._offer(left, numeric.feature[order], numeric.code[order])
        self.split[MISSING_LEFT, won] = 1

    def try_categories(self, cells: np.ndarray, groups: list[categories.Group]) -> None:
        trees, rules, at = self.trees, self.trees.rules, (self.tree, self.node)
        weights, total = trees.weights[at].T, self.total[: rules.leaf_size, :, 0]
        nodes = categories.Nodes(
            rules,
            total=self.total[..., None],
            squares=cells[..., -1:, None],
            weights=weights[..., None, None],
            bounds=(self.bounds[0][..., None], self.bounds[1][..., None]),
            own_score=node_score(np, rules, total.real, total.imag, weights)[:, None],
        )
        for group in groups:
            own = cells.take(group.cells, axis=2)
            if group.is_padding is not None:
                own[:, :, group.is_padding] = 0
            if group.is_ordered:
                assert rules.monotone is not None
                found = categories.split_in_order(nodes, own, rules.monotone[group.features])
            elif rules.discounts_noise:
                found = categories.split_less_noise(nodes, own)
            else:
                found = categories.split_as_xgboost(nodes, own)
            self._take_set(group, own, *found)

    def _take_set(
        self, group: categories.Group, cells: np.ndarray, scores: np.ndarray, right: np.ndarray
    ) -> None:
        trees, rules = self.trees, self.trees.rules
        won, best = self._take_best(scores, group.features)
        cells, right, total = cells[:, won, best], right[won, best], self.total[:, won, 0]
        has_rows: Array = cells.any(axis=0)
        if rules.discounts_noise or group.is_ordered:
            # The heavier side goes left, where the categories go that are not listed.
            lead = (total - 2 * (cells * right).sum(axis=2)).imag[: rules.leaf_size]
            swaps = sum_channels(lead) < 0
            right[swaps, :-1] ^= True
            right &= has_rows | group.is_ordered
            self.split[BIN, won] = swaps & group.is_ordered
        else:
            self.split[BIN, won] = 0
        self.left[:, won] = total - (cells * right).sum(axis=2)
        self.split[MISSING_LEFT, won] = np.where(has_rows[:, 0], ~right[:, 0], NONE_MISSING)
        bits = np.zeros((len(won), 32 * trees.sets.shape[2]), bool)
        bits[:, : right.shape[1] - 1] = right[:, 1:]
        words = np.packbits(bits, axis=1, bitorder="little").view(np.uint32)
        trees.sets[self.tree[won], self.node[won]] = words

    def store(self) -> None:
        trees, at = self.trees, (self.tree, self.node)
        trees.nodes[*at, :3] = np.maximum(self.split.T, (-1, 0, 0))
        trees.gain[at] = self.score
        trees.left_sums[at] = (
            self.left.T[..., None].view(np.float64) / trees.fixed_point_scale[self.tree]
        )


def _slot(trees: Trees, level: Level, tree: np.ndarray, node: np.ndarray) -> np.ndarray:
    if not level.subtracts:
        return node - level.first
    return (node - level.first) // 2 + (trees.nodes[tree, node, ROLE] == DERIVED) * level.n_built


def _node_blocks(
    trees: Trees, histograms: Histograms, by_tree: bool
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield (tree, node) arrays of the nodes heavy enough to split."""
    level, rules = histograms.level, trees.rules
    first = level.first + (histograms.first << level.subtracts)
    nodes = slice(first, first + (len(histograms.built) << level.subtracts))
    hessians = (
        trees.sums[:, nodes, : rules.leaf_size, 1]
        * trees.fixed_point_scale[:, None, : rules.leaf_size, 1]
    )
    # A little under twice, since the children's hessians are summed with their own rounding.
    heavy = hessians.sum(axis=2) >= 1.999 * least_hessian(rules)
    tree, position = np.nonzero(heavy & (trees.nodes[:, nodes, ROLE] != UNUSED))
    borders = np.flatnonzero(np.diff(tree) * by_tree) + 1
    step = 2 * _BLOCK_CELLS // histograms.built[0, 0].size
    for trees_of, positions in zip(
        np.split(tree, borders), np.split(position, borders), strict=True
    ):
        for block in chunk_slices(len(positions), step):
            yield trees_of[block], first + positions[block]


def scan(trees: Trees, bins: Cuts, histograms: Histograms, allowed: np.ndarray | None) -> None:
    level = histograms.level
    built = histograms.built.view(np.complex128)[..., 0]

    def cells_of(tree: np.ndarray, node: np.ndarray) -> np.ndarray:
        slot = ((node - level.first) >> level.subtracts) - histograms.first
        cells = built[slot, tree]
        if histograms.parent_level is not None and histograms.parents is not None:
            derived = np.flatnonzero(trees.nodes[tree, node, ROLE] == DERIVED)
            tree, parent = tree[derived], trees.nodes[tree[derived], node[derived], PARENT]
            parents = histograms.parents.view(np.complex128)[..., 0]
            rest = parents[_slot(trees, histograms.parent_level, tree, parent), tree]
            rest -= cells[derived]
            cells[derived] = rest
            if histograms.derived is not None:
                histograms.derived.view(np.complex128)[slot[derived], tree, ..., 0] = rest
        return cells.transpose(1, 0, 2)

    def search_block(block: tuple[np.ndarray, np.ndarray]) -> None:
        tree, node = block
        cells, features = cells_of(tree, node), trees.features[tree[0]]
        own = None
        if allowed is not None:
            own = allowed[tree, node - level.first]
        search = _Search(trees, tree, node, own)
        if bins.set_words:
            rules = trees.rules
            directions = b"" if rules.monotone is None else rules.monotone.tobytes()
            search.try_categories(
                cells,
                categories.groups_of(bins, features.tobytes(), directions, rules.discounts_noise),
            )
        numeric = _numeric_cells(bins, features.tobytes())
        if len(numeric.starts):
            search.try_thresholds(cells, numeric)
        search.store()

    for_each(search_block, list(_node_blocks(trees, histograms, not trees.features.all())))
