"""Estimates a fit's memory before it starts, and decides what to page."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gpuboost.backends import backend_class
from gpuboost.backends.protocol import Backend
from gpuboost.config import inform
from gpuboost.data.binning.binned import PAGE_ROWS, is_lean
from gpuboost.data.binning.cuts import count_bins
from gpuboost.data.binning.paging import PAGE_BYTES, Paging
from gpuboost.data.matrix import DMatrix
from gpuboost.growth.histogram import CELL_BYTES, ROWS_AT_ONCE
from gpuboost.objectives.targets import Targets
from gpuboost.params import Given, Params, read_params, resolve_params

_USABLE_SHARE = 0.95  # Of free memory; the rest is for kernels' code and gaps in the pool.
_MOST_PAGES = 1024  # With more, a pass is mostly launches.


@dataclass(frozen=True)
class Estimate:
    """A fit's bytes on its device, without the data as the user holds it."""

    rows: int  # Labels, weights, margins, gradients and places in the trees.
    bins: int
    histograms: int
    tables: int = 0  # Of cuts and of nodes.
    lists: int = 0  # Of the rows of one page.
    reading: int = 0  # Batches of values, which are gone before the histograms come.

    @property
    def total(self) -> int:
        return self.rows + self.bins + self.tables + max(self.histograms + self.lists, self.reading)


@dataclass(frozen=True)
class _Shape:
    n_codes: np.ndarray  # By feature.
    n_rows: int
    eval_rows: Sequence[int]
    n_labels: int  # Columns of labels and weights, for one model.
    n_outputs: int
    n_models: int = 1


def _estimate(backend: Any, params: Params, shape: _Shape) -> Estimate:
    footprint, n_rows = backend.footprint, shape.n_rows
    n_margins = shape.n_outputs * shape.n_models
    leaf_size = shape.n_outputs if params.multi_strategy == "multi_output_tree" else 1
    n_channels = leaf_size + (params.min_child_samples > 1)
    node_bytes = n_channels * int(shape.n_codes.sum()) * CELL_BYTES
    n_trees = n_margins // leaf_size * params.num_parallel_tree
    most = ROWS_AT_ONCE // max(n_rows * n_channels, 1), backend.histogram_budget // node_bytes // 32
    sizes = range(1, min(*most, n_trees, 1024) + 1)
    at_once = max((size for size in sizes if n_trees % size == 0), default=1)
    width = min(2 ** (min(params.max_depth or 32, 32) - 1), 2 * (params.max_leaves or n_rows))
    histograms = min(max(width, 2) * at_once * node_bytes, 2 * backend.histogram_budget)

    # Labels and margins, and one more array of a margin's size while a sum over rows is taken.
    watched = 8 * (shape.n_labels * shape.n_models + n_margins + shape.n_outputs)
    growing = 8 * n_margins + at_once * (
        footprint.row_in_tree + footprint.row_in_channel * n_channels
    )
    if params.subsample < 1 or (at_once * n_channels, n_trees) != (n_margins, at_once):
        growing += 8 * at_once * n_channels
    all_rows = [n_rows, *shape.eval_rows]
    batch = min(backend.batch_bytes, 8 * max(all_rows) * len(shape.n_codes))
    return Estimate(
        rows=watched * sum(all_rows) + growing * n_rows,
        bins=sum(n * backend.code_bytes(shape.n_codes, is_lean(n)) for n in all_rows),
        histograms=histograms,
        tables=footprint.fixed + len(all_rows) * footprint.feature * len(shape.n_codes),
        lists=footprint.listed_row * at_once * min(n_rows, PAGE_ROWS),
        reading=2 * batch,
    )


def _most_codes(n_features: int, params: Params) -> np.ndarray:
    return np.full(n_features, count_bins(params.max_bin) + 1)


def estimate_fit(
    n_rows: int,
    n_features: int,
    params: Given | None = None,
    *,
    eval_rows: int = 0,
    weighted: bool = False,
) -> Estimate:
    """Estimate a `hist` fit on numeric features, on a GPU unless `params` names the CPU."""
    known = resolve_params(read_params(params))
    n_codes = _most_codes(n_features, known)
    n_labels = max(known.num_target, 1)
    n_outputs = max(n_labels, known.num_class, len(known.quantile_alpha + known.expectile_alpha))
    shape = _Shape(n_codes, n_rows, [eval_rows] * bool(eval_rows), n_labels + weighted, n_outputs)
    return _estimate(backend_class(known.device), known, shape)


def _within(estimate: Estimate, available: int) -> Estimate:
    """A limit too low for the usual batches is read as one on what a fit holds between them."""
    return replace(estimate, reading=min(estimate.reading, available // 4))


def _free_bytes(backend: Backend, estimate: Estimate, held: int = 0) -> int:
    """Count as free the `held` bytes, which the fit already has on the device."""
    return backend.free_bytes(int(estimate.total / _USABLE_SHARE) + 2, held)


def _count_labels(data: DMatrix) -> int:
    info = data._info
    columns = info.row_weight, info.label_lower_bound, info.label_upper_bound
    return sum(each is not None for each in columns) + (
        0 if info.label is None else info.label.shape[1]
    )


def plan_bins(
    backend: Backend, params: Params, data: DMatrix, n_codes: np.ndarray
) -> Paging | None:
    """Return how to page a matrix that is binned before its fit is known, or None if it fits."""
    shape = _Shape(n_codes, data.num_row(), (), _count_labels(data), 1)
    estimate = _estimate(backend, replace(params, max_depth=1), shape)
    available = min(
        int(_free_bytes(backend, estimate) * _USABLE_SHARE), params.memory_limit or 2**63
    )
    if _within(estimate, available).total <= available:
        return None
    return Paging(page_bytes=min(PAGE_BYTES, max(available // 16, estimate.bins // _MOST_PAGES)))


def plan_fit(
    backend: Backend,
    params: Params,
    data: DMatrix,
    evals: Sequence[DMatrix],
    n_outputs: int,
    n_models: int = 1,
    members: Sequence[Targets] = (),
) -> Params:
    """Return `params` with the paging that the fit needs. Raise MemoryError if none will do.

    What the matrices and the models' `members` already have on the device counts as free.
    """
    others = [each for each in evals if isinstance(each, DMatrix) and each._info is not data._info]
    n_codes, eval_rows = _most_codes(data.num_col(), params), [each.num_row() for each in others]
    shape = _Shape(n_codes, data.num_row(), eval_rows, _count_labels(data), n_outputs, n_models)
    estimate = _estimate(backend, params, shape)
    held = sum(each._binned_bytes(backend) for each in (data, *others))
    cached = [vars(each).get(name) for each in members for name in ("label", "weight")]
    held += sum(array.nbytes for array in cached if array is not None)
    free = _free_bytes(backend, estimate, held)
    available = min(int(free * _USABLE_SHARE), params.memory_limit or 2**63)
    is_limited = available == params.memory_limit
    has_bins = params.booster != "gblinear" and params.tree_method == "hist" and data._suits_bins
    if not has_bins:  # Other methods count their own copies of the values, and cannot page them.
        estimate = Estimate(estimate.rows, 0, 0)
    elif estimate.rows < available:  # Otherwise the fit is refused without reading the data.
        n_codes = data._cuts(backend, params).n_codes
        estimate = _estimate(backend, params, replace(shape, n_codes=n_codes))
    if _within(estimate, available).total <= available:
        return params

    # A page is there twice, for the copy that runs ahead, and has its list of rows.
    row_bytes = backend.code_bytes(n_codes)
    bins = row_bytes * (shape.n_rows + sum(eval_rows)) * has_bins
    page_cost = 2 + estimate.lists / max(min(shape.n_rows, PAGE_ROWS) * row_bytes, 1)
    least_page = min(max(bins // _MOST_PAGES, row_bytes), PAGE_BYTES) * has_bins
    least = estimate.rows + estimate.tables + int(page_cost * least_page) + 1
    needed = least + max(estimate.histograms, min(estimate.reading, least // 3 + 1))
    # Deep trees seldom have every node, so a device's own memory is given the benefit of the doubt.
    if (needed if is_limited else least) > available:
        raise MemoryError(_describe_shortage(backend, params, estimate, needed, free, is_limited))
    spare = available - _within(replace(estimate, bins=0, lists=0), available).total
    page_bytes = min(max(int(spare / (4 * page_cost)), least_page), PAGE_BYTES)
    share = min(max((spare - page_cost * page_bytes) / max(bins, 1), 0), 1)
    inform(
        f"the fit would take {estimate.total:,} bytes, and has {available:,} on {backend.name}, "
        f"so {1 - share:.0%} of its bins are paged"
    )
    return replace(params, paging=Paging(share, page_bytes))


def _describe_shortage(
    backend: Backend, params: Params, estimate: Estimate, needed: int, free: int, is_limited: bool
) -> str:
    remedies = ["train on fewer rows", "spread them over workers with gpuboost.dask"]
    if estimate.histograms > estimate.rows:
        remedies = ["lower max_depth or max_bin", "use fewer columns"]
    if is_limited:
        has = f"memory_limit is {params.memory_limit:,}, of {free:,} free on {backend.name}"
        remedies.insert(0, "raise memory_limit")
    else:
        has = f"{backend.name} has {free:,} free"
        remedies += filter(None, [backend.footprint.way_out])
    paged = " even with its bins paged" if estimate.bins else ""
    advice = ", ".join(remedies[:-1]).capitalize()
    return (
        f"This fit needs {needed:,} bytes{paged} ({estimate.rows:,} for rows and "
        f"{estimate.histograms:,} for histograms), but {has}. {advice} or {remedies[-1]}."
    )
