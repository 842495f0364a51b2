"""SHAP values, a level of many trees at a time. Twin: kernels/shap.cu.

backends/shap_forest.py has the formula. Arrays here are (points, splits, rows).
"""

from functools import cached_property

import numpy as np
from scipy.sparse import csr_array

from gpuboost.backends.numpy.predict import Predictor
from gpuboost.backends.protocol import Backend
from gpuboost.backends.shap_forest import ShapForest, pair_slot, quadrature
from gpuboost.util.threads import chunk_slices, count_threads, for_each

_BLOCK_CELLS = 1 << 18  # Points times splits times rows that go through the levels together.
_TASK_ROWS = 1 << 10
_FEW_ROWS = 16  # Fewer rows than this take more trees at once.


class Explainer(Predictor):
    """Methods take (n_rows, columns) and return float64 (n_outputs, slots, n_rows)."""

    def __init__(self, backend: Backend, forest: ShapForest) -> None:
        super().__init__(forest.trees)
        self.shap = forest
        self._groves: dict[int, list[_Grove]] = {}

    def _groves_for(self, n_rows: int) -> list["_Grove"]:
        """Divide each output's trees into groups of about the size that fills a block."""
        n_nodes = _BLOCK_CELLS // (8 if n_rows < _FEW_ROWS else 128)
        if n_nodes not in self._groves:
            sizes = np.diff(self.forest.roots, append=len(self.forest.left))
            groves = []
            for output, trees in self.trees_by_output:
                trees = trees[sizes[trees] > 1]
                starts = np.flatnonzero(np.diff(sizes[trees].cumsum() // n_nodes)) + 1
                groves += [_Grove(self.shap, t, output) for t in np.split(trees, starts) if len(t)]
            self._groves[n_nodes] = groves
        return self._groves[n_nodes]

    def _new_totals(self, n_rows: int, interactions: bool) -> np.ndarray:
        return np.zeros((len(self.shap.expected), self.shap.count_slots(interactions), n_rows))

    def exact(self, values: np.ndarray, interactions: bool) -> np.ndarray:
        totals, groves = self._new_totals(len(values), interactions), self._groves_for(len(values))

        def add_task(task: slice) -> None:
            own_values, own_totals = values[task], totals[:, :, task]
            for grove in groves:
                step = _BLOCK_CELLS // (len(grove.points) * len(grove.splits))
                for rows in chunk_slices(len(own_values), step):
                    reached = self._walk(own_values[rows], grove.splits, 1)
                    grove.add(reached == grove.left, own_totals[:, :, rows], interactions)

        shared_out = max(-(-len(values) // count_threads()), _FEW_ROWS)
        for_each(add_task, chunk_slices(len(values), min(shared_out, _TASK_ROWS)))
        return totals

    def approximate(self, values: np.ndarray) -> np.ndarray:
        """Credit each step of a row's path with the change in the average leaf below."""
        shap, forest, totals = self.shap, self.forest, self._new_totals(len(values), False)
        steps, columns = self._steps

        def add_task(rows: slice) -> None:
            block = values[rows]
            for output, trees in self.trees_by_output:
                sums = np.zeros((len(steps), totals.shape[1] * len(block)))
                for group in chunk_slices(len(trees), _BLOCK_CELLS // 8 // len(block)):
                    depth = forest.depths[trees[group]].max()
                    at = self._walk(block, forest.roots[trees[group]], depth)
                    for _ in range(depth):
                        cells = (columns.take(at) * len(block) + np.arange(len(block))).ravel()
                        for total, step in zip(sums, steps, strict=True):
                            np.add.at(total, cells, step.take(at).ravel())
                        at = shap.parent.take(at)
                totals[output : output + len(sums), :, rows] = sums.reshape(
                    len(sums), -1, len(block)
                )

        for_each(add_task, chunk_slices(len(values), _TASK_ROWS))
        return totals

    @cached_property
    def _steps(self) -> tuple[np.ndarray, np.ndarray]:
        """What entering a node adds, (leaf_size, n_nodes), and to which column."""
        mean, parent = self.shap.mean, self.shap.parent
        return np.ascontiguousarray((mean - mean[parent]).T), self.forest.feature[parent]


class _Level:
    """The splits at one depth. Their children are numbered with all the left ones first."""

    def __init__(self, forest: ShapForest, splits: np.ndarray, start: int) -> None:
        left = forest.trees.left
        self.splits, self.span = splits, slice(start, start + len(splits))
        self.children = np.concatenate([left[splits], left[splits] + 1])
        self.inner = np.flatnonzero(left[self.children] != self.children)
        self.leaves = forest.mean[self.children].T[:, None, :, None]


class _Sums:
    """Adds rows of terms to their slots."""

    def __init__(self, slots: np.ndarray) -> None:
        self.slots, which = np.unique(slots, return_inverse=True)
        self.matrix = csr_array((np.ones(len(slots)), (which, np.arange(len(slots)))))

    def add(self, terms: np.ndarray, totals: np.ndarray) -> None:
        totals[self.slots] += self.matrix @ terms


class _Grove:
    """Trees of one output. Edges are numbered level by level, like the levels' children."""

    def __init__(self, forest: ShapForest, trees: np.ndarray, output: int) -> None:
        self.forest, self.output, self.levels = forest, output, []
        level, start = forest.trees.roots[trees], 0
        while len(level):
            self.levels.append(last := _Level(forest, level, start))
            level, start = last.children[last.inner], last.span.stop
        self.splits = np.concatenate([level.splits for level in self.levels])
        self.edges = np.concatenate([level.children for level in self.levels])
        self._edge_order = np.argsort(self.edges)
        self.left = forest.trees.left[self.splits, None]
        self.share = forest.share[self.left]
        previous = forest.previous[self.splits]
        self.previous = np.where(previous < 0, -1, self._number(previous))

        points, weights = quadrature(-(-int(forest.n_distinct[trees].max()) // 2))
        self.points, self.weights = points[:, None], weights[:, None]
        reach = forest.reach[self.splits]
        f = self.points + reach * (1 - self.points)
        self.known, self.slope = (self.points / f)[:, :, None], self.weights * reach / f**2
        self.columns = forest.trees.feature[self.splits]
        self.sums = _Sums(self.columns)

    def _number(self, nodes: np.ndarray) -> np.ndarray:
        """Return the numbers of the edges that lead to the nodes."""
        return self._edge_order[np.searchsorted(self.edges, nodes, sorter=self._edge_order)]

    def _follow(self, goes_left: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the splits' pull, and which edges the rows take; none at an idle split."""
        taken = np.ones((len(self.edges) + 1, goes_left.shape[1]), bool)
        is_live = np.empty_like(goes_left)
        for level in self.levels:
            span = level.span
            live = is_live[span] = taken.take(self.previous[span], axis=0)
            left, right = taken[2 * span.start : 2 * span.stop].reshape(2, *live.shape)
            np.logical_xor(live, np.logical_and(live, goes_left[span], out=left), out=right)
        pull = goes_left.astype(np.float64)
        pull -= self.share
        pull *= is_live
        return pull, taken[:-1]

    def add(self, goes_left: np.ndarray, totals: np.ndarray, interactions: bool) -> None:
        pull, taken = self._follow(goes_left)
        n_points, n_rows = len(self.points), pull.shape[1]
        arrivals, lefts = [], []  # By level: the probabilities of reaching a split, and its left.
        arriving = np.ones((n_points, len(self.levels[0].splits), n_rows))
        for level in self.levels:
            left = self.known[:, level.span] * pull[level.span]
            left += self.share[level.span]
            arrivals.append(arriving)
            lefts.append(left)
            if len(level.inner):
                both = np.empty((n_points, 2, len(level.splits), n_rows))
                np.multiply(arriving, left, out=both[:, 0])
                np.subtract(arriving, both[:, 0], out=both[:, 1])
                arriving = both.reshape(n_points, -1, n_rows).take(level.inner, axis=1)

        rates = self._pairs.rates(taken) if interactions else None
        terms = np.empty_like(pull)
        for offset in range(self.forest.mean.shape[1]):
            own, average = totals[self.output + offset], None
            for depth, level in reversed(list(enumerate(self.levels))):
                span, size, below = level.span, len(level.splits), level.leaves[offset]
                if average is not None:
                    below = np.empty((n_points, 2 * size, n_rows))
                    below[...] = level.leaves[offset]
                    below[:, level.inner] = average
                gap = below[:, :size] - below[:, size:]
                average = lefts[depth] * gap
                average += below[:, size:]
                lever = arrivals[depth] * gap
                np.einsum("psr,ps->sr", lever, self.slope[:, span], out=terms[span])
                if rates is not None and depth:
                    lever *= self.slope[:, span, None] * pull[span]
                    self._pairs.add(depth, lever, rates, own)
            terms *= pull
            (self._pairs.diagonal if interactions else self.sums).add(terms, own)

    @cached_property
    def _pairs(self) -> "_Pairs":
        return _Pairs(self)


class _Pairs:
    """Pairs each split of a grove with the edges above it."""

    def __init__(self, grove: _Grove) -> None:
        forest, t = grove.forest, grove.points
        self.diagonal = _Sums(pair_slot(grove.columns, grove.columns))
        self.above: dict[int, tuple[np.ndarray, np.ndarray, _Sums]] = {}
        for depth, level in enumerate(grove.levels[1:], 1):
            path = [level.splits]
            while len(path) < depth:
                path.append(forest.parent[path[-1]])
            own, theirs = grove.columns[level.span], forest.trees.feature[forest.parent[path]]
            differs = (own != theirs).reshape(-1)
            if differs.any():
                slots = pair_slot(own, theirs).reshape(-1)[differs]
                self.above[depth] = grove._number(np.array(path)), differs, _Sums(slots)

        # Half the derivative by t of the logarithm of an edge's probability.
        share, reach = forest.share[grove.edges], forest.reach[forest.parent[grove.edges]]
        f = t + reach * (1 - t)
        self.if_taken = (reach * (1 - share) / (2 * f * (t + reach * share * (1 - t))))[:, :, None]
        self.if_left_out = (-1 / (2 * f * (1 - t)))[:, :, None]
        left = forest.trees.left[forest.parent[grove.edges]]
        self.sibling = grove._number(2 * left + 1 - grove.edges)

    def rates(self, taken: np.ndarray) -> np.ndarray:
        rates = self.if_taken * taken.astype(np.float64)
        rates += self.if_left_out * taken.take(self.sibling, axis=0).astype(np.float64)
        return rates

    def add(self, depth: int, lever: np.ndarray, rates: np.ndarray, totals: np.ndarray) -> None:
        if depth in self.above:
            edges, differs, sums = self.above[depth]
            terms = np.empty((depth, *lever.shape[1:]))
            for out, above in zip(terms, edges, strict=True):
                np.einsum("psr,psr->sr", lever, rates.take(above, axis=1), out=out)
            sums.add(terms.reshape(len(differs), -1).compress(differs, axis=0), totals)
