"""The level loop."""

from collections.abc import Callable

import numpy as np

from gpuboost.backends.protocol import Backend
from gpuboost.backends.state import Array, FeatureRules, Level, Rules, Scratch, Trees
from gpuboost.collective import Collective
from gpuboost.growth.splitter import Splitter

# To this depth a GPU makes room for every possible node and never waits. Deeper trees are mostly
# empty, so it asks how many nodes each level has.
_PLANNED_DEPTH = 12


def new_trees(
    backend: Backend, rules: Rules, categorical: np.ndarray, gradients: Array, is_sampled: bool
) -> Trees:
    """`gradients` is float32 (n_trees, n_planes, n_rows, 2)."""
    xp, n_trees = backend.xp, len(gradients)
    return Trees(
        rules=rules,
        categorical=backend.to_device(categorical.astype(np.uint8)),
        gradients=gradients,
        keys=xp.zeros(n_trees, np.uint64),
        features=xp.ones((n_trees, len(categorical)), np.uint8),
        units=xp.ones((n_trees, rules.n_planes, 2)),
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
        self._widest: list[Level] | None = None  # The levels of a tree with every possible node.
        if 0 < max_depth <= _PLANNED_DEPTH:
            self._widest = [Level(0, 0, 1)]
            while len(self._widest) < max_depth:
                self._widest.append(self._below(self._widest[-1]))
        self._planned = self._widest if backend.queues_work and splitter.replayable else None
        self._n_nodes = 0
        self._replay: Callable[[], object] | None = None
        capacity = self._below(self._planned[-1]).stop if self._planned else 3
        trees.reserve(backend.xp, capacity, splitter.set_words)

    def _below(self, level: Level) -> Level:
        return Level(level.depth + 1, level.stop, 2 * min(level.width, self._most_splits))

    def grow(self, features: np.ndarray | None, rate: float) -> Array:
        """Return the settled records of the new trees."""
        self.splitter.begin(self.trees, features, self._widest)
        if self._planned and self._replay is None:
            self._replay = self.backend.record(self._grow_levels)
        else:
            (self._replay or self._grow_levels)()
        return self.backend.settle(self.trees, self._n_nodes, rate)

    def _grow_levels(self) -> None:
        backend, trees = self.backend, self.trees
        backend.plant(trees, self.collective)
        level = Level(0, 0, 1)
        while level.width and (level.depth < self.max_depth or not self.max_depth):
            children = self._below(level)
            trees.reserve(backend.xp, children.stop, self.splitter.set_words)
            allowed = self.feature_rules and backend.choose_features(
                trees, level, self.feature_rules
            )
            self.splitter.search(trees, level, allowed, children.depth == self.max_depth)
            backend.commit(trees, level, children)
            if not self._planned:
                n_splits = int(backend.to_host(trees.tally)[:, 1].max())
                children = Level(children.depth, children.first, 2 * n_splits)
            level = children
        self._n_nodes = level.stop
