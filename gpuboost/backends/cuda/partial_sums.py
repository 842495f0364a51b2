"""Launches kernels/partial_sums.cu."""

import numpy as np

from gpuboost.backends.cuda.launcher import THREADS, Launcher
from gpuboost.backends.numpy.partial_sums import CHUNK
from gpuboost.backends.state import Array
from gpuboost.collective import Collective

_TERMS_A_THREAD = 2  # At least.
_CHUNKS_A_BLOCK = 32  # As in the kernels.


def sum_groups(
    gpu: Launcher, values: Array, group: Array, n_groups: int, collective: Collective
) -> Array:
    words, totals = gpu.zeros(3 * n_groups), gpu.xp.empty(n_groups)
    peaks, limbs = words[:n_groups], words[n_groups:]
    grid, rows = (gpu.blocks_for(len(values)),), (values, group, len(values))
    gpu.launch("partial_sums.find_group_peaks", grid, THREADS, *rows, peaks)
    collective.max(peaks)
    gpu.launch("partial_sums.add_group_limbs", grid, THREADS, *rows, peaks, limbs)
    collective.sum(limbs)
    grid = (gpu.blocks_for(n_groups),)
    gpu.launch("partial_sums.join_limbs", grid, THREADS, n_groups, peaks, limbs, totals)
    return totals


def sum_through(gpu: Launcher, values: Array) -> Array:
    n_blocks = gpu.blocks_for(-(-len(values) // _TERMS_A_THREAD))
    totals, sums = gpu.xp.empty(n_blocks, np.int64), gpu.xp.empty(len(values), np.int64)
    args = values, len(values), totals
    if n_blocks > 1:
        gpu.launch("partial_sums.sum_ranges", (n_blocks,), THREADS, *args)
    gpu.launch("partial_sums.scan_ranges", (n_blocks,), THREADS, *args, sums)
    return sums


def running_sum(gpu: Launcher, values: Array) -> Array:
    (m, n), values = values.shape, gpu.to_device(values)
    n_chunks = -(-n // CHUNK)
    sums, totals = gpu.xp.empty((m, n)), gpu.xp.empty((m, n_chunks))
    grid = -(-n_chunks // _CHUNKS_A_BLOCK), m
    gpu.launch("partial_sums.sum_chunks", grid, THREADS, values, n, n_chunks, sums, totals)
    if n_chunks > 1:
        carries, grid = running_sum(gpu, totals), (gpu.blocks_for(n, m), m)
        gpu.launch("partial_sums.add_carries", grid, THREADS, carries, n, n_chunks, sums)
    return sums
