"""Launches kernels/apply_splits.cu."""

import numpy as np

from gpuboost.backends.cuda.launcher import THREADS, Launcher, level_struct, trees_struct
from gpuboost.backends.state import Level, Records, Trees

_CLAIM_BYTES = 24
_MOST_STAGED_BYTES = 48 << 10


def apply_splits(gpu: Launcher, trees: Trees, level: Level, children: Level) -> None:
    block, shared, spill = min(-(-level.width // 32) * 32, 512), 0, None
    if trees.rules.max_leaves:
        block = 512
        shared = _CLAIM_BYTES * (min(trees.rules.max_leaves, level.first) + level.width)
    if shared > _MOST_STAGED_BYTES:
        shape = trees.n_trees, trees.capacity, _CLAIM_BYTES
        shared, spill = 0, trees.scratch("claims", shape, np.uint8)
    args = trees_struct(trees), level_struct(level), level_struct(children), spill
    gpu.launch("apply_splits.apply_splits", (trees.n_trees,), block, *args, shared=shared)


def finalize_leaves(gpu: Launcher, trees: Trees, n_nodes: int) -> Records:
    records = trees.new_records(gpu.xp, n_nodes)
    grid = gpu.blocks_for(n_nodes * max(records.sets.shape[2], 1), trees.n_trees), trees.n_trees
    args = trees_struct(trees), n_nodes, records.nodes.shape[1], records.nodes, records.sets
    gpu.launch("apply_splits.finalize_leaves", grid, THREADS, *args)
    return records
