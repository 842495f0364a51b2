"""Launches kernels/scan.cu."""

import numpy as np

from gpuboost.backends.cuda.binning import Bins
from gpuboost.backends.cuda.launcher import THREADS, Launcher, level_struct, trees_struct
from gpuboost.backends.cuda.source import Struct
from gpuboost.backends.state import Array, Histograms, Trees

_WARPS = 4


def _partitioned(gpu: Launcher, trees: Trees, bins: Bins) -> tuple[Array, Array, int]:
    """Return the features that split by partition, and their offsets and size in an order."""
    if "partitioned" not in trees.cache:
        n_categories = (bins.cuts.n_codes - 2) * bins.cuts.categorical
        sizes = n_categories * (n_categories >= trees.rules.max_cat_to_onehot)
        features, offsets = np.flatnonzero(sizes), np.append(0, sizes.cumsum())
        arrays = (gpu.to_device(array.astype(np.int32)) for array in (features, offsets))
        trees.cache["partitioned"] = *arrays, int(offsets[-1])
    return trees.cache["partitioned"]


def scan(
    gpu: Launcher, trees: Trees, bins: Bins, histograms: Histograms, allowed: Array | None
) -> None:
    level, rules, n_features = histograms.level, trees.rules, bins.cuts.n_features
    n_nodes, n_trees = len(histograms.built) << level.subtracts, trees.n_trees
    partitioned, order_offsets, n_ordered = _partitioned(gpu, trees, bins)
    job = Struct(
        "scan",
        "Scan",
        built=histograms.built,
        derived=histograms.derived,
        parents=histograms.parents,
        offsets=bins.offsets,
        allowed=allowed,
        order_offsets=order_offsets,
        order=trees.scratch("order", (n_nodes, n_trees, n_ordered), np.uint16),
        scores=trees.scratch("scores", (n_nodes, n_trees, n_features), np.float64),
        keys=trees.scratch("keys", (n_nodes, n_trees, n_features), np.int32),
        n_cells=bins.cuts.n_cells,
        n_ordered=n_ordered,
        first_slot=histograms.first,
    )
    levels = level_struct(level), level_struct(histograms.parent_level or level)
    args = trees_struct(trees), job, *levels
    if n_ordered:
        spill = trees.scratch("order weights", (n_nodes, n_trees, n_ordered), np.float64)
        grid = n_nodes * len(partitioned), n_trees
        gpu.launch(
            "scan.order_categories", grid, THREADS, *args, partitioned, len(partitioned), spill
        )
    grid = n_nodes * -(-n_features // _WARPS), n_trees
    if rules.is_plain and rules.n_planes == 1:
        gpu.launch("scan.scan_features_plain", grid, 32 * _WARPS, *args)
    else:
        gpu.launch(
            "scan.scan_features", grid, 32 * _WARPS, *args, shared=16 * _WARPS * rules.n_planes
        )
    gpu.launch("scan.pick_splits", (n_nodes, n_trees), 32, *args)
