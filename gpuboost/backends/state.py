"""The data that stages pass to each other. kernels/state.cuh describes the same layouts."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np

Array: TypeAlias = Any  # A NumPy or CuPy array, as the backend's `xp` makes them.

# Columns of Trees.nodes.
FEATURE = 0  # Of the best split; -1 if there is none.
BIN = 1  # Codes above it go right. In a split of ordered categories: 1 if the higher go left.
MISSING_LEFT = 2  # A search leaves NONE_MISSING if no row is; then the heavier child gets them.
LEFT = 3  # The left child, with the right one next to it; -1 until the node is split.
PARENT = 4
RANK = 5  # Place among the tree's splits; -1 for a leaf, and for a split that lost its place.
ROLE = 6
KEY = 7  # Hash of the path from the root, which names the node when features are drawn.
NODE_FIELDS = 8

# Values of ROLE. The lighter of two siblings is built from rows and the other by subtraction.
UNUSED, BUILT, DERIVED = 0, 1, 2
NONE_MISSING = 2

# A finished node is a float64 record: FEATURE, BIN, MISSING_LEFT, and then these.
RECORD_SPLITS = 3  # Of its whole tree.
RECORD_RANK, RECORD_GAIN, RECORD_COVER, RECORD_THRESHOLD, RECORD_VALUE = 4, 5, 6, 7, 8


@dataclass(frozen=True, eq=False)
class Cuts:
    """How values become codes, and where each code's cell lies in a histogram. Host arrays.

    Code 0 means missing. A number's code is 1 plus the count of its feature's thresholds that it
    reaches. Category c has code c + 1, and the feature's last code is for unknown categories.
    """

    offsets: np.ndarray  # int32 (n_features + 1): feature f owns cells offsets[f]:offsets[f + 1].
    # float64 (n_cells): the least value with each code. NaN for code 0; -inf for a number's code 1.
    lower_bounds: np.ndarray
    categorical: np.ndarray  # bool (n_features)

    @property
    def n_features(self) -> int:
        return len(self.categorical)

    @property
    def n_cells(self) -> int:
        return len(self.lower_bounds)

    @cached_property
    def n_sums(self) -> int:
        """A NumPy histogram's cells. With categories, one more at the end is for (Σg², rows)."""
        return self.n_cells + bool(self.categorical.any())

    @cached_property
    def n_codes(self) -> np.ndarray:
        return np.diff(self.offsets)

    @cached_property
    def set_words(self) -> int:
        """The uint32 words in a bit set of any feature's categories."""
        return -(-int(self.n_codes[self.categorical].max(initial=0)) // 32)

    @cached_property
    def fits_float32(self) -> bool:
        with np.errstate(over="ignore"):
            return np.array_equal(
                self.lower_bounds.astype(np.float32), self.lower_bounds, equal_nan=True
            )

    def same_as(self, other: Cuts) -> bool:
        return self is other or (
            np.array_equal(self.offsets, other.offsets)
            and np.array_equal(self.lower_bounds, other.lower_bounds, equal_nan=True)
        )


@dataclass(frozen=True)
class Page:
    """The codes of consecutive rows. The arrays' layout is the backend's own."""

    first_row: int
    n_rows: int
    arrays: tuple[Array, ...]


@dataclass(frozen=True)
class Rules:
    """What decides a split and a leaf."""

    reg_lambda: float
    reg_alpha: float
    gamma: float
    min_child_weight: float
    min_child_samples: int
    max_delta_step: float
    max_leaves: int
    best_first: bool
    max_cat_to_onehot: int
    max_cat_threshold: int
    discounts_noise: bool  # There are categories, split by the default rule and not by those two.
    leaf_size: int  # Outputs of one tree.
    monotone: Array | None  # int8 (n_features)

    @property
    def n_channels(self) -> int:
        """Gradient pairs a row has in one tree: one an output, then (1, 0) if rows are counted."""
        return self.leaf_size + (self.min_child_samples > 1)

    @property
    def is_plain(self) -> bool:
        """Whether a leaf's score is simply T² / (H + λ)."""
        return self.leaf_size == 1 and self.monotone is None and not self.max_delta_step


@dataclass(frozen=True)
class FeatureRules:
    """What narrows a tree's features down to a node's."""

    by_level: float
    by_node: float
    weights: Array | None  # float64 (n_features)
    groups: Array | None  # uint8 (n_groups, n_features): who may share a path.


@dataclass(frozen=True)
class Level:
    """Nodes first:first + width of every tree. Siblings are adjacent, and used nodes come first."""

    depth: int
    first: int
    width: int
    subtracts: bool = False  # Only the lighter siblings' histograms are built from rows.

    @property
    def stop(self) -> int:
        return self.first + self.width

    @property
    def n_built(self) -> int:
        return self.width // 2 if self.subtracts else self.width


@dataclass(frozen=True)
class Histograms:
    """Slots first:first + len(built) of a level; arrays are (slots, trees, channels, cells, 2).

    In a level that subtracts, slot s belongs to nodes 2s and 2s + 1, and a complete level is
    stored as all its built histograms followed by all its derived ones. Otherwise slot s is node s.
    """

    level: Level
    first: int
    built: Array
    derived: Array | None = None  # Where the scan leaves its subtractions for the next level.
    parent_level: Level | None = None
    parents: Array | None = None
    adds: bool = False  # `built` holds the sums of earlier pages, and not leftovers.


@dataclass(frozen=True)
class Records:
    """Finished trees, each with its nodes in XGBoost's order and then leftovers."""

    nodes: Array  # float64 (n_trees, n_records, RECORD_VALUE + leaf_size)
    sets: Array  # uint32 (n_trees, n_records // 2, set_words), by the splits' ranks


class Scratch:
    """Named buffers that only grow, so a repeated pass allocates nothing. New ones are zero."""

    def __init__(self, xp: Any) -> None:
        self._xp = xp
        self._buffers: dict[str, Array] = {}

    def __call__(self, name: str, shape: tuple[int, ...], dtype: Any) -> Array:
        size = math.prod(shape)
        if name not in self._buffers or self._buffers[name].size < size:
            self._buffers.pop(name, None)  # Free the old one first.
            self._buffers[name] = self._xp.zeros(size, dtype)
        return self._buffers[name][:size].reshape(shape)


@dataclass(eq=False)
class Trees:
    """Trees that grow together, on the device. Node arrays are (n_trees, capacity, ...)."""

    rules: Rules
    categorical: Array  # uint8 (n_features)
    gradients: Array  # float32 (n_trees, n_channels, n_rows, 2); zero for rows left out.
    keys: Array  # uint64 (n_trees): what each tree's draws derive from.
    features: Array  # uint8 (n_trees, n_features): 1 where the tree may split.
    fixed_point_scale: Array  # float64 (n_trees, n_channels, 2): what an integer 1 stands for.
    square_scale: Array  # float64 (n_trees, n_channels): the same for sums of g².
    rate: Array  # float64 (1): what leaves are multiplied by.
    min_gain: Array  # float64 (n_trees)
    tally: Array  # int32 (n_trees, 2): ranked splits, and splits made at the last level.
    faults: Array  # int32 (1): set once a gradient is not finite.
    scratch: Scratch
    is_sampled: bool  # Many gradients are zero, so it pays to skip them.
    widest_level: int = 1  # If it is known beforehand; buffers then need not grow.
    fixed_point: Array = None  # The gradients in units, where a backend keeps them so.
    nodes: Array = None  # int32 (..., NODE_FIELDS)
    sums: Array = None  # int64 (..., n_channels, 2), in fixed point.
    left_sums: Array = None  # The same for the left side of the best split.
    gain: Array = None  # float64: a search leaves the children's score, and apply_splits the gain.
    # float64; only searches without bins fill it. NaN sends every present value left.
    threshold: Array = None
    weights: Array = None  # float64 (..., leaf_size)
    values: Array = None  # The same shape: what a finished tree adds to the rows that end there.
    ranked: Array = None  # int32: the splits by rank, where a backend keeps them so.
    bounds: Array = None  # float64 (..., leaf_size, 2): the weights' monotone limits.
    sets: Array = None  # uint32 (..., set_words): bit c is set if category c goes right.
    cache: dict[str, Any] = field(default_factory=dict)  # The backend's; cleared when arrays move.

    @property
    def n_trees(self) -> int:
        return len(self.keys)

    @property
    def capacity(self) -> int:
        return 0 if self.nodes is None else self.nodes.shape[1]

    def new_records(self, xp: Any, n_nodes: int) -> Records:
        shape = self.n_trees, min(n_nodes, 2 * (self.rules.max_leaves or n_nodes) - 1)
        nodes = xp.empty((*shape, RECORD_VALUE + self.rules.leaf_size))
        sets = xp.empty((self.n_trees, shape[1] // 2, self.sets.shape[2]), np.uint32)
        return Records(nodes, sets)

    def reserve(self, xp: Any, capacity: int, set_words: int) -> None:
        """Make room for `capacity` nodes a tree, keeping those that exist."""
        if capacity <= self.capacity:
            return
        kept, channels, outputs = self.capacity, self.rules.n_channels, self.rules.leaf_size
        for name, tail, dtype in (
            ("nodes", (NODE_FIELDS,), np.int32),
            ("sums", (channels, 2), np.int64),
            ("left_sums", (channels, 2), np.int64),
            ("gain", (), np.float64),
            ("threshold", (), np.float64),
            ("weights", (outputs,), np.float64),
            ("values", (outputs,), np.float64),
            ("ranked", (), np.int32),
            ("bounds", (outputs, 2), np.float64),
            ("sets", (set_words,), np.uint32),
        ):
            larger = xp.zeros((self.n_trees, max(capacity, 2 * kept), *tail), dtype)
            if kept:
                larger[:, :kept] = getattr(self, name)
            setattr(self, name, larger)
        self.cache.clear()
