"""The level loop."""

import numpy as np

from gpuboost.backends.protocol import Backend
from gpuboost.backends.replay import Repeated
from gpuboost.backends.state import Array, FeatureRules, Level, Rules, Scratch, Trees
from gpuboost.collective import Collective
from gpuboost.growth.splitter import Splitter

# To this depth a GPU makes room for every possible node and never waits. Deeper trees are mostly
# empty, so it asks how many nodes each level has.
_PLANNED_DEPTH = 12
# With at most so many leaves every level is narrow, so it asks only whether a stretch ended them.
_PLANNED_LEAVES = 1024
_STRETCH = 3
_RESERVED_DEPTH = 24


def new_trees(
    backend: Backend, rules: Rules, categorical: np.ndarray, gradients: Array, is_sampled: bool
) -> Trees:
    """`gradients` is float32 (n_trees, n_channels, n_rows, 2)."""
    xp, n_trees = backend.xp, len(gradients)
    return Trees(
        rules=rules,
        categorical=backend.to_device(categorical.astype(np.uint8)),
        gradients=gradients,
        keys=xp.zeros(n_trees, np.uint64),
        features=xp.ones((n_trees, len(categorical)), np.uint8),
        fixed_point_scale=xp.ones((n_trees, rules.n_channels, 2)),
        square_scale=xp.ones((n_trees, rules.n_channels)),
        rate=xp.empty(1),
        min_gain=xp.zeros(n_trees),
        tally=xp.zeros((n_trees, 2), np.int32),
        faults=xp.zeros(1, np.int32),
        scratch=Scratch(xp),
        is_sampled=is_sampled,
    )


class Grower:
    """Grows the same `Trees` again and again, from whatever gradients they hold."""

    def __init__(
        self,
        backend: Backend,
        collective: Collective,
        trees: Trees,
        splitter: Splitter,
        feature_rules: FeatureRules | None,
        max_depth: int,
        n_rows: int,
    ) -> None:
        self.backend, self.collective = backend, collective
        self.trees, self.splitter, self.feature_rules = trees, splitter, feature_rules
        self.max_depth = max_depth
        self._most_splits = max(min(trees.rules.max_leaves or n_rows, n_rows) - 1, 1)
        is_shallow = 0 < max_depth <= _PLANNED_DEPTH
        can_plan = backend.queues_work and splitter.replayable
        self.is_replayable = can_plan and is_shallow
        is_narrow = can_plan and 0 < trees.rules.max_leaves <= _PLANNED_LEAVES
        self._stretches: list[Repeated[Level]] | None = [] if is_narrow and not is_shallow else None
        self._n_stretches = 1  # That the last trees took.

        levels = None  # Those of a tree with every possible node.
        if is_shallow or is_narrow:
            levels = [Level(0, 0, 1)]
            while len(levels) < min(max_depth or _RESERVED_DEPTH, _RESERVED_DEPTH):
                levels.append(self._below(levels[-1]))
        capacity = 3
        if levels and can_plan:
            trees.widest_level, capacity = levels[-1].width, self._below(levels[-1]).stop
        trees.reserve(backend.xp, capacity, splitter.set_words)
        splitter.plan(trees, levels, levels[-1].stop if levels and is_shallow else 2**31 - 1)

    def _below(self, level: Level) -> Level:
        return Level(level.depth + 1, level.stop, 2 * min(level.width, self._most_splits))

    def _is_open(self, level: Level) -> bool:
        return level.width > 0 and (level.depth < self.max_depth or not self.max_depth)

    def _count_splits(self) -> int:
        """Wait for the most that any tree made at the last level."""
        return int(self.backend.to_host(self.trees.tally)[:, 1].max())

    def grow(self, n_features: int | None) -> int:
        """Return how many nodes a tree may now have. `n_features` is as for `Splitter.begin`."""
        if self._stretches is not None:
            return self._grow_in_stretches(self._stretches, n_features).stop
        level = self._init_root(n_features)
        while self._is_open(level):
            level = self._split(level)
            if not self.is_replayable:
                level = Level(level.depth, level.first, 2 * self._count_splits())
        return level.stop

    def _init_root(self, n_features: int | None) -> Level:
        self.backend.init_root(self.trees, self.collective)
        self.splitter.begin(self.trees, n_features)
        return Level(0, 0, 1)

    def _split(self, level: Level) -> Level:
        """Return the next level, as wide as it could be."""
        backend, trees, children = self.backend, self.trees, self._below(level)
        trees.reserve(backend.xp, children.stop, self.splitter.set_words)
        allowed = self.feature_rules and backend.choose_features(trees, level, self.feature_rules)
        self.splitter.search(trees, level, allowed, children.depth == self.max_depth)
        backend.apply_splits(trees, level, children)
        return children

    def _stretch(self, level: Level | None, n_features: int | None) -> Level:
        level = level or self._init_root(n_features)
        for _ in range(_STRETCH):
            level = self._split(level) if self._is_open(level) else level
        return level

    def _grow_in_stretches(self, stretches: list[Repeated[Level]], n_features: int | None) -> Level:
        """Queue nearly as many stretches as the last trees took before first asking."""
        capacity, level, done = self.trees.capacity, None, 0
        while level is None or self._is_open(level):
            if done == len(stretches):
                stretches.append(Repeated(self.backend, True))
            level = stretches[done](self._stretch, level, n_features)
            done += 1
            if done >= self._n_stretches - 1 and not self._count_splits():
                break
        self._n_stretches = done
        if self.trees.capacity != capacity:  # The recordings refer to the old arrays.
            stretches.clear()
        return level
