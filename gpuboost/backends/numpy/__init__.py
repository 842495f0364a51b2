"""The CPU backend: the NumPy twin of every kernel."""

import os
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np

from gpuboost.backends.numpy import (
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
    partial_sums,
    predict,
    quantiles,
    ranking,
    route,
    sample_rows,
    scan,
    sketch,
)
from gpuboost.backends.protocol import Backend, Explainer, Footprint
from gpuboost.backends.shap_forest import ShapForest
from gpuboost.backends.state import Array, Page
from gpuboost.util.threads import thread_limit


class NumpyBackend:
    """Implements `Backend`."""

    name = "cpu"
    description = "CPU"
    is_gpu = False
    queues_work = False
    keeps_codes = True
    footprint = Footprint(row_in_tree=8, row_in_channel=16)
    xp: Any = np
    histogram_dtype: Any = np.float64
    histogram_budget = 256 << 20
    batch_bytes = 32 << 20

    def activate(self, n_threads: int = 0) -> AbstractContextManager[Backend]:
        return thread_limit(n_threads, self)

    def to_device(self, array: Array) -> np.ndarray:
        return np.asarray(self.to_host(array), order="C")

    def to_host(self, array: Array) -> np.ndarray:
        # Under cudf.pandas a NumPy array also has the interface of a GPU's.
        is_on_gpu = hasattr(array, "__cuda_array_interface__") and not isinstance(array, np.ndarray)
        return array.get() if is_on_gpu else np.asarray(array)

    def calling_out(self) -> AbstractContextManager[None]:
        return nullcontext()

    unrecorded = calling_out

    def wait(self) -> None:
        """NumPy's work is done when its calls return."""

    def clear(self, array: np.ndarray) -> None:
        array.fill(0)

    def free_bytes(self, wanted: int = 0, held: int = 0) -> int:
        if not hasattr(os, "sysconf"):  # Windows itself refuses an allocation that it cannot back.
            return 2**63
        return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")

    def copy_into(self, target: np.ndarray, at: int, source: np.ndarray) -> None:
        target[at : at + source.size] = source.reshape(-1)

    def hardware(self) -> dict[str, str | None]:
        return {"gpu": None, "driver": None}

    def reserved_bytes(self) -> int | None:
        return None

    def release(self) -> None:
        """NumPy keeps no pool."""

    def record(self, work: Callable[[], object]) -> Callable[[], object]:
        work()
        return work

    def row_ids(self, indptr: np.ndarray, n_entries: int) -> np.ndarray:
        return np.repeat(np.arange(len(indptr) - 1), np.diff(indptr))

    def can_pin(self, n_bytes: int) -> bool:
        return False

    def pin_page(self, page: Page) -> Page:
        return page

    def hold_pages(self, pages: list[Page], is_pinned: bool) -> list[Page]:
        return []  # The operating system keeps what it has room for.

    def stream_pages(self, held: list[Page], stored: list[Page], is_pinned: bool) -> Iterator[Page]:
        return iter(stored)

    def make_explainer(self, forest: ShapForest) -> Explainer:
        from gpuboost.backends.numpy import shap  # It needs SciPy, which is slow to import.

        return shap.Explainer(self, forest)

    comparable = staticmethod(quantiles.comparable)
    summarise_columns = quantiles.summarise_columns
    find_places = staticmethod(sketch.find_places)
    write_cuts = staticmethod(sketch.write_cuts)
    note_thresholds = staticmethod(sketch.note_thresholds)
    take = staticmethod(ordering.take)
    join = staticmethod(ordering.join)
    sum_ties = staticmethod(ordering.sum_ties)
    order_rows = staticmethod(ordering.order_rows)
    sort_outputs = staticmethod(ordering.sort_outputs)
    curve_steps = staticmethod(ordering.curve_steps)
    sum_groups = staticmethod(partial_sums.sum_groups)
    sum_through = staticmethod(partial_sums.sum_through)
    running_sum = staticmethod(partial_sums.running_sum)
    sum_pairs = staticmethod(ranking.sum_pairs)
    descend = staticmethod(linear.descend)
    add_dense = staticmethod(linear.add_dense)
    add_sparse = staticmethod(linear.add_sparse)
    route_entries = staticmethod(entry_route.route)
    add_placed_leaves = staticmethod(entry_route.add_leaves)
    group_entries = staticmethod(entry_scan.Grouped)
    sum_categories = staticmethod(entry_scan.sum_categories)
    scan_entries = staticmethod(entry_scan.scan)
    code_bytes = staticmethod(binning.code_bytes)
    map_rows = staticmethod(formulas.map_rows)
    map_gradients = staticmethod(formulas.map_gradients)
    make_bins = staticmethod(binning.make_bins)
    new_page = staticmethod(binning.new_page)
    bin_rows = staticmethod(binning.bin_rows)
    decode_rows = staticmethod(binning.decode_rows)
    flag_unsampled = staticmethod(binning.flag_unsampled)
    track_rows = staticmethod(route.track_rows)
    add_leaves = staticmethod(route.add_leaves)
    select_columns = staticmethod(histogram.select_columns)
    build_histograms = staticmethod(histogram.build_histograms)
    finalize_leaves = staticmethod(apply_splits.finalize_leaves)
    make_predictor = staticmethod(predict.Predictor)
    exact_sum = staticmethod(exact_sum.exact_sum)
    find_limits = staticmethod(sample_rows.find_limits)
    sample_rows = staticmethod(sample_rows.sample_rows)
    open_root = staticmethod(init_root.open_root)
    sum_root = staticmethod(init_root.sum_root)
    start_trees = staticmethod(choose_features.start_trees)
    init_root = staticmethod(init_root.init_root)
    choose_features = staticmethod(choose_features.choose_features)
    route = staticmethod(route.route)
    scan = staticmethod(scan.scan)
    apply_splits = staticmethod(apply_splits.apply_splits)
