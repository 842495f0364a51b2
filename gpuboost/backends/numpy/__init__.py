"""The CPU backend: the NumPy twin of every kernel."""

from collections.abc import Callable
from importlib import import_module
from typing import Any

import numpy as np

from gpuboost.backends.numpy import (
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
    threads,
)
from gpuboost.backends.state import Array


class NumpyBackend:
    """Implements `Backend`."""

    name = "cpu"
    is_gpu = False
    xp: Any = np
    histogram_dtype: Any = np.float64
    histogram_budget = 256 << 20
    batch_bytes = 32 << 20

    def to_device(self, array: Array) -> np.ndarray:
        return np.asarray(self.to_host(array), order="C")

    def to_host(self, array: Array) -> np.ndarray:
        return array.get() if hasattr(array, "__cuda_array_interface__") else np.asarray(array)

    def clear(self, array: np.ndarray) -> None:
        array.fill(0)

    def release(self) -> None:
        """NumPy keeps no pool."""

    def record(self, work: Callable[[], object]) -> Callable[[], object]:
        return work

    def stage(self, name: str) -> Any:
        return import_module(f"{__name__}.{name}")

    activate = staticmethod(threads.thread_limit)
    map_rows = staticmethod(formulas.map_rows)
    map_gradients = staticmethod(formulas.map_gradients)
    make_bins = staticmethod(binning.make_bins)
    new_page = staticmethod(binning.new_page)
    bin_rows = staticmethod(binning.bin_rows)
    decode_rows = staticmethod(binning.decode_rows)
    flag_strays = staticmethod(binning.flag_strays)
    track_rows = staticmethod(route.track_rows)
    add_leaves = staticmethod(route.add_leaves)
    select_columns = staticmethod(histogram.select_columns)
    build_histograms = staticmethod(histogram.build_histograms)
    settle = staticmethod(commit.settle)
    make_predictor = staticmethod(predict.Predictor)
    exact_sum = staticmethod(exact_sum.exact_sum)
    sample_rows = staticmethod(sample_rows.sample_rows)
    plant = staticmethod(plant.plant)
    choose_features = staticmethod(choose_features.choose_features)
    route = staticmethod(route.route)
    scan = staticmethod(scan.scan)
    commit = staticmethod(commit.commit)
