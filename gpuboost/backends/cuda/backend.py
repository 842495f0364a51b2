"""The stages' launch code, gathered behind the backend's interface."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import TYPE_CHECKING, Any

import numpy as np

from gpuboost.backends import CPU
from gpuboost.backends.cuda import (
    binning,
    choose_features,
    commit,
    exact_sum,
    formulas,
    histogram,
    plant,
    predict,
    route,
    sample_rows,
    scan,
)
from gpuboost.backends.cuda.launcher import Launcher
from gpuboost.backends.packing import PackedForest
from gpuboost.backends.state import Array

if TYPE_CHECKING:
    from gpuboost.backends.cuda.runtime import Device


class CudaBackend(Launcher):
    """Implements `Backend`."""

    is_gpu = True
    histogram_dtype: Any = np.int64
    # The same on every GPU, since workers must divide a level into the same batches.
    histogram_budget = 1 << 30
    batch_bytes = 256 << 20

    def __init__(self, device: Device, xp: Any) -> None:
        super().__init__(device, xp)
        self.name = f"cuda:{device.index}"

    @contextmanager
    def activate(self, n_threads: int = 0) -> Iterator[None]:
        with CPU.activate(n_threads), self.device.activate():
            yield

    def to_host(self, array: Array) -> np.ndarray:
        return CPU.to_host(array)

    def clear(self, array: Array) -> None:
        self.device.clear(array)

    def release(self) -> None:
        self.device.release()

    def record(self, work: Callable[[], object]) -> Callable[[], object]:
        return self.device.capture(work)

    def stage(self, name: str) -> Any:
        return import_module(f"{__package__}.{name}")

    def make_predictor(self, forest: PackedForest) -> predict.Predictor:
        return predict.Predictor(self, forest)

    map_rows = formulas.map_rows
    map_gradients = formulas.map_gradients
    make_bins = binning.make_bins
    new_page = binning.new_page
    bin_rows = binning.bin_rows
    decode_rows = binning.decode_rows
    flag_strays = binning.flag_strays
    track_rows = route.track_rows
    add_leaves = route.add_leaves
    select_columns = histogram.select_columns
    build_histograms = histogram.build_histograms
    settle = commit.settle
    exact_sum = exact_sum.exact_sum
    sample_rows = sample_rows.sample_rows
    plant = plant.plant
    choose_features = choose_features.choose_features
    route = route.route
    scan = scan.scan
    commit = commit.commit
