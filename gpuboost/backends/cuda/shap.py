"""Launches kernels/shap.cu."""

import numpy as np

from gpuboost.backends.cuda.launcher import Launcher
from gpuboost.backends.cuda.source import Struct
from gpuboost.backends.packing import as_thresholds
from gpuboost.backends.shap_forest import ShapForest, quadrature
from gpuboost.backends.state import Array

_BLOCK, _POINTS = 64, 4
_SHARED_BYTES = 32 << 10  # A larger stack would leave room for too few blocks, so it is spilled.
_SPILL_BYTES = 256 << 20
_SPILLING_BLOCKS_A_MULTIPROCESSOR = 16
# No total exceeds twice the sum of the trees' largest leaves, and that sum is 2^59 units at most.
_FIXED_POINT_BITS = 59
_SPLIT = np.dtype(
    {
        "names": ["left", "column", "flags", "previous", "threshold", "share", "reach"],
        "formats": [np.int32] * 4 + [np.float32] * 3,
        "itemsize": 32,
    }
)


def _pack_splits(forest: ShapForest) -> np.ndarray:
    trees, edge = forest.trees, forest.previous
    left = trees.left
    is_leaf = left == np.arange(len(left))
    ends_in_leaves = is_leaf[left] & is_leaf[left + ~is_leaf]
    by_set = np.diff(trees.set_offsets) > 0
    above = forest.parent[edge]
    splits = np.zeros(len(left), _SPLIT)
    splits["left"] = np.where(is_leaf, -1, left)
    splits["column"] = trees.feature
    splits["flags"] = ends_in_leaves << 2 | by_set << 1 | ~trees.missing_left
    splits["previous"] = np.where(edge < 0, -1, forest.depth[above] << 2 | 1 + edge - left[above])
    splits["threshold"] = as_thresholds(trees.threshold, np.dtype(np.float32))
    splits["share"] = forest.share[left]
    splits["reach"] = forest.reach
    return splits.view(np.uint8)


class Explainer:
    """Methods take (n_rows, columns) and return float64 (n_outputs, slots, n_rows)."""

    def __init__(self, gpu: Launcher, forest: ShapForest) -> None:
        self.gpu, self.shap = gpu, forest
        trees, leaf_size = forest.trees, forest.mean.shape[1]
        outputs = trees.outputs[:, None] + np.arange(leaf_size)  # (n_trees, leaf_size)
        bound = np.zeros(len(forest.expected))
        np.add.at(bound, outputs, np.maximum.reduceat(np.abs(forest.mean), trees.roots))
        exponents = np.maximum(np.frexp(bound)[1] - _FIXED_POINT_BITS, np.finfo(float).minexp)
        units = np.ldexp(1.0, exponents)
        sizes = np.diff(trees.roots, append=len(trees.left))
        means = forest.mean / np.repeat(units[outputs], sizes, axis=0)

        # Each tree takes the smallest rule that is exact for it, four points a pass. Rules of
        # 1, 2, ... passes follow one another. All first passes come first, to serve as the jobs
        # of `approximate`.
        passes = -(-forest.n_distinct // (2 * _POINTS))
        rules = [quadrature(_POINTS * count) for count in range(1, passes.max() + 1)]
        rule = np.concatenate(rules, axis=1).reshape(2, -1, _POINTS).transpose(1, 0, 2)
        needed = np.arange(passes.max())[:, None] < passes
        turn, tree, offset = np.nonzero(needed[:, :, None].repeat(leaf_size, axis=2))
        first_pass = passes * (passes - 1) // 2
        jobs = np.stack(
            [trees.roots[tree], outputs[tree, offset], offset, first_pass[tree] + turn], 1
        )
        self._n_jobs, self._n_first_passes = len(jobs), int((turn == 0).sum())
        self._units = gpu.to_device(units[:, None, None])
        self._n_frames = int(trees.depths.max()) - 1
        self._forest = Struct(
            "shap",
            "Forest",
            splits=gpu.to_device(_pack_splits(forest)),
            thresholds=gpu.to_device(trees.threshold),
            means=gpu.to_device(np.ascontiguousarray(means.T, np.float32)),
            jobs=gpu.to_device(jobs.astype(np.int32)),
            rule=gpu.to_device(np.ascontiguousarray(rule, np.float32)),
            set_offsets=gpu.to_device(trees.set_offsets) if len(trees.set_words) else None,
            set_words=gpu.to_device(trees.set_words),
            n_nodes=len(trees.left),
            n_frames=self._n_frames,
        )

    def _launch(self, kernel: str, values: Array, n_slots: int, n_jobs: int, stack: int) -> Array:
        """Run a kernel whose blocks need `stack` bytes each."""
        gpu, xp, spill = self.gpu, self.gpu.xp, None
        n_blocks = min(-(-len(values) // _BLOCK) * n_jobs, 2**31 - 1)
        if stack > _SHARED_BYTES:
            filling = gpu.device.n_multiprocessors * _SPILLING_BLOCKS_A_MULTIPROCESSOR
            n_blocks = min(n_blocks, filling, max(_SPILL_BYTES // stack, 1))
            spill, stack = xp.empty(n_blocks * stack, np.uint8), 0
        totals = xp.zeros((len(self._units), n_slots, len(values)), np.int64)
        rows = Struct(
            "shap",
            "Rows",
            values=xp.ascontiguousarray(values.T),
            totals=totals,
            spill=spill,
            n_rows=len(values),
            n_slots=n_slots,
            n_jobs=n_jobs,
            is_double=values.itemsize == 8,
        )
        gpu.launch(f"shap.{kernel}", (n_blocks,), _BLOCK, self._forest, rows, shared=stack)
        return totals * self._units

    def exact(self, values: Array, interactions: bool) -> Array:
        frame_bytes = _BLOCK * ((2 + interactions) * 4 * _POINTS + 8)
        return self._launch(
            "shap_interactions" if interactions else "shap_values",
            values,
            self.shap.count_slots(interactions),
            self._n_jobs,
            self._n_frames * frame_bytes,
        )

    def approximate(self, values: Array) -> Array:
        n_slots = self.shap.count_slots(False)
        return self._launch("shap_approximate", values, n_slots, self._n_first_passes, 0)
