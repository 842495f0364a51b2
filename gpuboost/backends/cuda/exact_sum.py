"""Launches kernels/exact_sum.cu."""

from gpuboost.backends.cuda.launcher import THREADS, Launcher
from gpuboost.backends.state import Array
from gpuboost.collective import Collective

_TERMS_A_THREAD = 8  # At least; each warp ends with atomics on the same two words.


def exact_sum(gpu: Launcher, values: Array, collective: Collective) -> Array:
    (m, n), values = values.shape, gpu.to_device(values)
    words, totals = gpu.zeros(3 * m), gpu.xp.empty(m)
    peaks, limbs = words[:m], words[m:]
    grid = gpu.blocks_for(-(-n // _TERMS_A_THREAD), m), min(m, 65535)
    gpu.launch("exact_sum.find_peaks", grid, THREADS, values, m, n, peaks)
    collective.max(peaks)
    gpu.launch("exact_sum.add_limbs", grid, THREADS, values, m, n, peaks, limbs)
    collective.sum(limbs)
    gpu.launch("exact_sum.join_limbs", (gpu.blocks_for(m),), THREADS, m, peaks, limbs, totals)
    return totals
