"""Launches kernels/predict.cu."""

from functools import cached_property

import numpy as np

from gpuboost.backends.cuda.launcher import THREADS, Launcher
from gpuboost.backends.cuda.source import Struct
from gpuboost.backends.packing import PackedForest, as_thresholds
from gpuboost.backends.state import Array

_STAGING_BYTES = 32 << 10  # A block's rows take more only if they are a single warp's.
_WARP = 32
_TOGETHER = 4  # As in the kernels.
_HANDED_BYTES = 4 * _TOGETHER
_SLIM_FEATURES, _SLIM_DISTANCE = 1 << 14, 1 << 15
_SLIM = np.dtype([("threshold", np.float32), ("packed", np.uint32)])
_FULL = np.dtype([("threshold", np.float64), ("packed", np.uint32), ("distance", np.int32)])


class Predictor:
    def __init__(self, gpu: Launcher, forest: PackedForest) -> None:
        self.gpu, self.forest = gpu, forest
        set_sizes = np.diff(forest.set_offsets)
        self._by_mask, by_set = set_sizes == 1, set_sizes > 1
        self._flags = self._by_mask << 2 | by_set << 1 | ~forest.missing_left
        self._distance = distance = forest.left - np.arange(len(forest.left))
        is_near = distance.min() >= 0 and distance.max() < _SLIM_DISTANCE
        self._fits_slim = is_near and forest.feature.max() < _SLIM_FEATURES
        order = np.argsort(forest.outputs, kind="stable")
        order = np.append(order, order[-1:].repeat(-len(order) % _TOGETHER))
        trees = np.stack(
            [forest.roots[order], forest.depths[order], forest.outputs[order], order], 1
        )
        self._shared_fields = {
            "trees": gpu.to_device(trees.astype(np.int32)),
            "values": gpu.to_device(forest.value),
            "set_offsets": gpu.to_device(forest.set_offsets) if by_set.any() else None,
            "set_words": gpu.to_device(forest.set_words),
            "n_trees": len(forest.roots),
            "leaf_size": forest.value.shape[1],
        }

    def _with_nodes(self, dtype: np.dtype, *fields: np.ndarray) -> Struct:
        forest = self.forest
        thresholds = as_thresholds(forest.threshold, dtype["threshold"])
        masks = forest.set_words[forest.set_offsets[:-1][self._by_mask]]
        thresholds.view(f"u{thresholds.itemsize}")[self._by_mask] = masks
        nodes = np.rec.fromarrays([thresholds, *fields], dtype=dtype).view(np.uint8, np.ndarray)
        return Struct("predict", "Forest", nodes=self.gpu.to_device(nodes), **self._shared_fields)

    @cached_property
    def _slim(self) -> Struct:
        packed = self._distance << 17 | self._flags << 14 | self.forest.feature
        return self._with_nodes(_SLIM, packed)

    @cached_property
    def _full(self) -> Struct:
        return self._with_nodes(_FULL, self.forest.feature << 3 | self._flags, self._distance)

    def _shape(self, n_rows: int, row_bytes: int) -> tuple[int, bool]:
        """Return a block's rows, and whether it stages them."""
        device, height = self.gpu.device, THREADS
        staged = _WARP * row_bytes + THREADS * _HANDED_BYTES <= device.shared_bytes
        most = n_rows // (2 * device.n_multiprocessors)
        while height > _WARP and (height > most or staged * height * row_bytes > _STAGING_BYTES):
            height //= 2
        return height, staged

    def _launch(self, values: Array, margin: Array | None, leaves: Array | None) -> None:
        if values.itemsize == 4 and self._fits_slim:
            forest, kernel = self._slim, "slim_sets" if len(self.forest.set_words) else "slim"
        else:
            forest, kernel = self._full, "floats" if values.itemsize == 4 else "doubles"
        row_bytes = values.shape[1] * values.itemsize
        height, staged = self._shape(len(values), row_bytes)
        rows = Struct(
            "predict",
            "Rows",
            values=values,
            margin=None if margin is None else margin.data,
            leaves=leaves,
            margin_stride=0 if margin is None else margin.strides[0] // margin.itemsize,
            n_rows=len(values),
            n_features=values.shape[1],
            height=height,
            staged=staged,
        )
        grid = (-(-len(values) // height),)
        shared = (THREADS - height) * _HANDED_BYTES + staged * height * row_bytes
        self.gpu.launch(f"predict.predict_{kernel}", grid, THREADS, forest, rows, shared=shared)

    def add_margins(self, values: Array, margin: Array) -> None:
        self._launch(values, margin, None)

    def leaves(self, values: Array) -> Array:
        leaves = self.gpu.xp.empty((len(values), len(self.forest.roots)), np.int32)
        self._launch(values, None, leaves)
        return leaves
