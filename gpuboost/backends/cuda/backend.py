"""The stages' launch code, gathered behind the backend's interface."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import TYPE_CHECKING, Any

import numpy as np

from gpuboost.backends import CPU, DeviceError
from gpuboost.backends.cuda import (
    apply_splits,
    binning,
    choose_features,
    entry_route,
    entry_scan,
    exact_sum,
    formulas,
    histogram,
    init_root,
    linear,
    ordering,
    paging,
    partial_sums,
    predict,
    quantiles,
    ranking,
    route,
    sample_rows,
    scan,
    shap,
    sketch,
)
from gpuboost.backends.cuda.launcher import Launcher
from gpuboost.backends.packing import PackedForest
from gpuboost.backends.shap_forest import ShapForest
from gpuboost.backends.state import Array

if TYPE_CHECKING:
    from gpuboost.backends.cuda.runtime import Device


class CudaBackend(Launcher):
    """Implements `Backend`."""

    is_gpu = True
    queues_work = True
    keeps_codes = False
    footprint = binning.FOOTPRINT
    histogram_dtype: Any = np.int64
    # The same on every GPU, since workers must divide a level into the same batches.
    histogram_budget = 1 << 30
    batch_bytes = 256 << 20

    def __init__(self, device: Device, xp: Any) -> None:
        super().__init__(device, xp)
        self.name = f"cuda:{device.index}"
        self.description = device.model_name

    @contextmanager
    def activate(self, n_threads: int = 0) -> Iterator[Any]:
        with CPU.activate(n_threads), self.device.activate():
            yield self

    def calling_out(self) -> AbstractContextManager[None]:
        return self.device.calling_out()

    @contextmanager
    def unrecorded(self) -> Iterator[None]:
        steps, self._recording.steps = self._recording.steps, None
        try:
            yield
        finally:
            self._recording.steps = steps

    def wait(self) -> None:
        self.device.wait()

    def to_host(self, array: Array) -> np.ndarray:
        return CPU.to_host(array)

    def hardware(self) -> dict[str, str | None]:
        from gpuboost.backends.cuda import nvml

        with suppress(DeviceError):
            return {"gpu": self.description, "driver": nvml.survey().driver}
        return {"gpu": self.description, "driver": None}

    def free_bytes(self, wanted: int = 0, held: int = 0) -> int:
        return held + self.device.pools.free_bytes(wanted - held)

    def reserved_bytes(self) -> int | None:
        with self.activate():
            return self.device.pools.total_bytes()

    def release(self) -> None:
        self.device.release()

    def row_ids(self, indptr: Array, n_entries: int) -> Array:
        # CuPy's repeat takes its counts from the host.
        return self.xp.searchsorted(indptr[1:], self.xp.arange(n_entries), side="right")

    def make_explainer(self, forest: ShapForest) -> shap.Explainer:
        return shap.Explainer(self, forest)

    def make_predictor(self, forest: PackedForest) -> predict.Predictor:
        return predict.Predictor(self, forest)

    comparable = quantiles.comparable
    summarise_columns = quantiles.summarise_columns
    find_places = sketch.find_places
    write_cuts = sketch.write_cuts
    note_thresholds = sketch.note_thresholds
    take = ordering.take
    join = ordering.join
    sum_ties = ordering.sum_ties
    order_rows = ordering.order_rows
    sort_outputs = ordering.sort_outputs
    curve_steps = ordering.curve_steps
    sum_groups = partial_sums.sum_groups
    sum_through = partial_sums.sum_through
    running_sum = partial_sums.running_sum
    sum_pairs = ranking.sum_pairs
    descend = linear.descend
    add_dense = linear.add_dense
    add_sparse = linear.add_sparse
    route_entries = entry_route.route
    add_placed_leaves = entry_route.add_leaves
    group_entries = entry_scan.group
    sum_categories = entry_scan.sum_categories
    scan_entries = entry_scan.scan
    can_pin = paging.can_pin
    pin_page = paging.pin_page
    hold_pages = paging.hold_pages
    stream_pages = paging.stream_pages
    code_bytes = staticmethod(binning.code_bytes)
    map_rows = formulas.map_rows
    map_gradients = formulas.map_gradients
    make_bins = binning.make_bins
    new_page = binning.new_page
    bin_rows = binning.bin_rows
    decode_rows = binning.decode_rows
    flag_unsampled = binning.flag_unsampled
    track_rows = route.track_rows
    add_leaves = route.add_leaves
    select_columns = histogram.select_columns
    build_histograms = histogram.build_histograms
    finalize_leaves = apply_splits.finalize_leaves
    exact_sum = exact_sum.exact_sum
    find_limits = sample_rows.find_limits
    sample_rows = sample_rows.sample_rows
    open_root = init_root.open_root
    sum_root = init_root.sum_root
    start_trees = choose_features.start_trees
    init_root = init_root.init_root
    choose_features = choose_features.choose_features
    route = route.route
    scan = scan.scan
    apply_splits = apply_splits.apply_splits
