"""Launches kernels/scan.cu and kernels/categories.cu."""

from dataclasses import dataclass

import numpy as np

from gpuboost.backends.cuda.binning import Bins, upload_lanes
from gpuboost.backends.cuda.launcher import THREADS, Launcher, level_struct, trees_struct
from gpuboost.backends.cuda.layout import NARROW_CODES, PANEL
from gpuboost.backends.cuda.source import Struct
from gpuboost.backends.state import Array, Histograms, Trees

_FEW_CATEGORIES = 128  # Features of more have a launch of their own, with larger blocks.
_MOST_STAGED_CATEGORIES = 4096


@dataclass(frozen=True)
class _Group:
    """Categorical features that share a launch."""

    lanes: Array
    first_offer: int
    threads: int
    n_staged: int  # The categories that shared memory holds.


class _Plan:
    """The launches of a level's search, and their buffers."""

    def __init__(self, gpu: Launcher, trees: Trees, bins: Bins, n_nodes: int) -> None:
        self.n_nodes, self.n_panels = n_nodes, len(bins.layout.panels)
        lanes, n_tasks, n_channels = (
            bins.layout.categories.copy(),
            n_nodes * trees.n_trees,
            trees.rules.n_channels,
        )
        self.has_wide_panels = bins.layout.panels["n_codes"].max(initial=0) > NARROW_CODES
        self.is_plain = trees.rules.is_plain and n_channels == 1
        self.has_plain_rule = self.is_plain and trees.rules.discounts_noise
        self.groups: list[_Group] = []
        self.n_offers, self.n_spilt, n_words = self.n_panels, 0, 0
        if len(lanes):
            words = -(-lanes["n_codes"] // 32)
            spilt = lanes["n_codes"] * (lanes["n_codes"] > _MOST_STAGED_CATEGORIES)
            lanes["column"], lanes["counter"] = words.cumsum() - words, spilt.cumsum() - spilt
            self.n_spilt, n_words = int(spilt.sum()), int(words.sum())
            is_few = lanes["n_codes"] <= _FEW_CATEGORIES
            for own in filter(len, (lanes[is_few], lanes[~is_few])):
                most = int(own["n_codes"].max())
                threads = min(-(-(most - 1) // 32) * 32, 1024 if self.has_plain_rule else 512)
                n_staged = min(most, _MOST_STAGED_CATEGORIES)
                self.groups.append(_Group(upload_lanes(gpu, own), self.n_offers, threads, n_staged))
                self.n_offers += len(own)
        empty = gpu.xp.empty
        self.carries = empty(
            (n_tasks * self.n_panels * (not self.is_plain), n_channels, PANEL, 2), np.int64
        )
        self.spill = empty(n_tasks * self.n_spilt), empty(n_tasks * self.n_spilt, np.uint16)
        self.fields = {
            "offers": empty((n_tasks, self.n_offers, 8), np.int32),
            "left_sums": empty((n_tasks, self.n_offers, n_channels, 2), np.int64),
            "sets": empty((n_tasks, n_words), np.uint32),
            "arrivals": gpu.xp.zeros(n_tasks, np.int32),
            "n_cells": bins.n_sums,
            "n_offers": self.n_offers,
            "n_words": n_words,
        }


def scan(
    gpu: Launcher, trees: Trees, bins: Bins, histograms: Histograms, allowed: Array | None
) -> None:
    level, rules, n_trees = histograms.level, trees.rules, trees.n_trees
    n_nodes = len(histograms.built) << level.subtracts
    plan = trees.cache.get("scan")
    if plan is None or plan.n_nodes < n_nodes:
        plan = trees.cache["scan"] = _Plan(gpu, trees, bins, max(n_nodes, trees.widest_level))
    job = Struct(
        "scan",
        "Scan",
        built=histograms.built,
        derived=histograms.derived,
        parents=histograms.parents,
        allowed=allowed,
        first_slot=histograms.first,
        **plan.fields,
    )
    levels = level_struct(level), level_struct(histograms.parent_level or level)
    args = trees_struct(trees), job, *levels
    for group in plan.groups:
        categories = Struct(
            "categories",
            "Categories",
            lanes=group.lanes,
            spill_keys=plan.spill[0],
            spill_codes=plan.spill[1],
            n_lanes=len(group.lanes),
            first_offer=group.first_offer,
            n_spilt=plan.n_spilt,
            n_staged=group.n_staged,
        )
        kernel = "scan_plain_categories" if plan.has_plain_rule else "scan_categories"
        grid = n_nodes * len(group.lanes), n_trees
        shared = 16 * rules.n_channels + (2 if rules.discounts_noise else 10) * group.n_staged
        # Large blocks finish soonest while each has a multiprocessor to itself.
        threads = min(
            group.threads,
            max(1024 * gpu.device.n_multiprocessors // (grid[0] * n_trees) & -32, 128),
        )
        gpu.launch(f"categories.{kernel}", grid, threads, *args, categories, shared=shared)
    if not plan.n_panels:
        return
    shape, panels = ((n_nodes * plan.n_panels, n_trees), THREADS), (bins.panels, plan.n_panels)
    if plan.is_plain:
        kind = "_wide" if plan.has_wide_panels else "_alpha" if rules.reg_alpha else ""
        gpu.launch(f"scan.scan_plain{kind}", *shape, *args, *panels)
    else:
        kernel = "scan_counted" if rules.is_plain else "scan_thresholds"
        gpu.launch(f"scan.{kernel}", *shape, *args, *panels, plan.carries)
