"""Launches kernels/entry_route.cu."""

from gpuboost.backends.cuda.launcher import THREADS, Launcher, trees_struct
from gpuboost.backends.cuda.source import Struct
from gpuboost.backends.entries import Entries
from gpuboost.backends.state import Array, Trees


def entries_struct(entries: Entries) -> Struct:
    sizes = {"n_entries": len(entries.rows), "n_features": len(entries.rest)}
    return Struct("entry_route", "Entries", **vars(entries), **sizes)


def route(gpu: Launcher, trees: Trees, entries: Entries, places: Array) -> None:
    args = trees_struct(trees), entries_struct(entries), places
    gpu.launch("entry_route.route_rest", (gpu.blocks_for(len(places)),), THREADS, *args)
    gpu.launch("entry_route.route_entries", (gpu.blocks_for(len(entries.rows)),), THREADS, *args)


def add_leaves(gpu: Launcher, trees: Trees, places: Array, sources: Array, margin: Array) -> None:
    args = trees_struct(trees), places, sources, margin
    gpu.launch("entry_route.add_placed_leaves", (gpu.blocks_for(len(places)),), THREADS, *args)
