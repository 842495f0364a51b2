"""Launches kernels/entry_scan.cu."""

from dataclasses import dataclass

import numpy as np

from gpuboost.backends.cuda.binning import Bins
from gpuboost.backends.cuda.entry_route import entries_struct
from gpuboost.backends.cuda.launcher import THREADS, Launcher, level_struct, trees_struct
from gpuboost.backends.cuda.source import Struct
from gpuboost.backends.entries import Entries, Proposal
from gpuboost.backends.state import Array, Histograms, Level, Trees


@dataclass(frozen=True)
class Grouped:
    """A level's runs, as the first arguments of every kernel."""

    structs: tuple[Struct, Struct, Struct]
    level: Level
    n_blocks: int


def group(gpu: Launcher, trees: Trees, entries: Entries, places: Array, level: Level) -> Grouped:
    n_entries, n_channels, scratch = len(entries.rows), trees.rules.n_channels, trees.scratch
    n_blocks = max(gpu.blocks_for(n_entries), 1)
    n_chunks, n_segments = n_blocks * THREADS // 32, min(n_entries, level.width * len(entries.rest))
    tops = scratch("tops", (level.width, 2), np.uint64)
    gpu.clear(tops)
    runs = Struct(
        "entry_scan",
        "Runs",
        places=places,
        source=scratch(f"entries {1 - level.depth % 2}", (n_entries, 2), np.int32),
        list=scratch(f"entries {level.depth % 2}", (n_entries, 2), np.int32),
        lengths=scratch("list lengths", (4,), np.int32),
        sides=scratch("chunk sides", (n_chunks, 2), np.int32),
        heads=scratch("chunk heads", (n_chunks, 2), np.int32),
        chunk_sums=scratch("chunk sums", (n_channels, n_chunks, 2), np.int64),
        runs=scratch("runs", (n_entries, 2), np.int32),
        before=scratch("before runs", (n_channels, n_entries + 1, 2), np.int64),
        firsts=scratch("first runs", (n_segments + 1,), np.int32),
        owners=scratch("segment owners", (n_segments, 2), np.int32),
        scores=scratch("run scores", (n_entries,), np.float64),
        tops=tops,
    )
    structs = trees_struct(trees), entries_struct(entries), runs
    for kernel, channels in (
        ("count_sides", 1),
        ("part_sides", 1),
        ("count_runs", n_channels),
        ("write_runs", n_channels),
    ):
        grid = n_blocks, channels
        gpu.launch(f"entry_scan.{kernel}", grid, THREADS, *structs, level_struct(level))
    return Grouped(structs, level, n_blocks)


def sum_categories(gpu: Launcher, grouped: Grouped, bins: Bins, histograms: Histograms) -> None:
    nodes = grouped.level.first + histograms.first, len(histograms.built)
    cells, (trees, _, runs) = (histograms.built, bins.n_sums, *nodes), grouped.structs
    shape = (grouped.n_blocks,), THREADS
    gpu.launch("entry_scan.sum_categories", *shape, *grouped.structs, bins.first_cells, *cells)
    if trees.fields["discounts_noise"]:
        gpu.launch("entry_scan.sum_squares", *shape, trees, runs, *cells)


def scan(gpu: Launcher, grouped: Grouped, allowed: Array | None, proposal: Proposal | None) -> None:
    eps, most_bins = (proposal.eps, proposal.most_bins) if proposal else (0, 2**31 - 1)
    search = Struct("entry_scan", "Search", allowed=allowed, eps=eps, most_bins=most_bins)
    args = *grouped.structs, level_struct(grouped.level)
    gpu.launch("entry_scan.score_runs", (grouped.n_blocks,), THREADS, *args, search)
    gpu.launch("entry_scan.break_ties", (grouped.n_blocks,), THREADS, *args, search)
    gpu.launch("entry_scan.pick_thresholds", (gpu.blocks_for(grouped.level.width),), THREADS, *args)
