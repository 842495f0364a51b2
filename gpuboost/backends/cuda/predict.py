"""Launches kernels/predict.cu."""

from functools import cached_property

import numpy as np

from gpuboost.backends.cuda.launcher import Launcher
from gpuboost.backends.cuda.source import Struct
from gpuboost.backends.packing import PackedForest, as_thresholds
from gpuboost.backends.state import Array

_STAGING_BYTES = 48 << 10
_SLIM_LIMIT = 1 << 15
_SLIM = np.dtype([("threshold", np.float32), ("packed", np.uint32)])
_FULL = np.dtype([("threshold", np.float64), ("packed", np.uint32), ("distance", np.int32)])


class Predictor:
    def __init__(self, gpu: Launcher, forest: PackedForest) -> None:
        self.gpu, self.forest = gpu, forest
        by_set = np.diff(forest.set_offsets) > 0
        self._packed = forest.feature << 2 | by_set << 1 | ~forest.missing_left
        self._distance = forest.left - np.arange(len(forest.left))
        self._fits_slim = self._distance.min() >= 0 and (
            max(self._distance.max(), forest.feature.max()) < _SLIM_LIMIT
        )
        order = np.argsort(forest.outputs, kind="stable")
        trees = np.stack(
            [forest.roots[order], forest.depths[order], forest.outputs[order], order], 1
        )
        self._shared_fields = {
            "trees": gpu.to_device(trees.astype(np.int32)),
            "values": gpu.to_device(forest.value),
            "set_offsets": gpu.to_device(forest.set_offsets) if by_set.any() else None,
            "set_words": gpu.to_device(forest.set_words),
            "n_trees": len(trees),
            "leaf_size": forest.value.shape[1],
        }

    def _with_nodes(self, dtype: np.dtype, *columns: np.ndarray) -> Struct:
        nodes = np.rec.fromarrays(list(columns), dtype=dtype).view(np.uint8, np.ndarray)
        return Struct("predict", "Forest", nodes=self.gpu.to_device(nodes), **self._shared_fields)

    @cached_property
    def _slim(self) -> Struct:
        thresholds = as_thresholds(self.forest.threshold, np.dtype(np.float32))
        return self._with_nodes(_SLIM, thresholds, self._packed | self._distance << 17)

    @cached_property
    def _full(self) -> Struct:
        return self._with_nodes(_FULL, self.forest.threshold, self._packed, self._distance)

    def _launch(self, values: Array, margin: Array | None, leaves: Array | None) -> None:
        if values.itemsize == 4 and self._fits_slim:
            forest, kernel = self._slim, "slim_sets" if len(self.forest.set_words) else "slim"
        else:
            forest, kernel = self._full, "floats" if values.itemsize == 4 else "doubles"
        row_bytes = values.shape[1] * values.itemsize
        block = next((size for size in (256, 128, 64) if size * row_bytes <= _STAGING_BYTES), 256)
        staged = block * row_bytes <= _STAGING_BYTES
        rows = Struct(
            "predict",
            "Rows",
            values=values,
            margin=None if margin is None else margin.data,
            leaves=leaves,
            margin_stride=0 if margin is None else margin.strides[0] // margin.itemsize,
            n_rows=len(values),
            n_features=values.shape[1],
            staged=staged,
        )
        grid, shared = (-(-len(values) // block),), staged * block * row_bytes
        self.gpu.launch(f"predict.predict_{kernel}", grid, block, forest, rows, shared=shared)

    def add_margins(self, values: Array, margin: Array) -> None:
        self._launch(values, margin, None)

    def leaves(self, values: Array) -> Array:
        leaves = self.gpu.xp.empty((len(values), len(self.forest.roots)), np.int32)
        self._launch(values, None, leaves)
        return leaves
