"""Arranges the linear booster's visits to columns into waves that can be taken at once."""

from itertools import pairwise

import numpy as np

from gpuboost.backends.columns import Columns, Sweep
from gpuboost.backends.entries import ranges
from gpuboost.backends.protocol import Backend

# Longer columns are worth a wave each, and seldom miss each other's rows.
_SHORT_COLUMN = 1 << 10
_FEW_VISITS = 64
_MEASURED_AT_ONCE = 1 << 16  # Entries, on the CPU.


def _sweep(backend: Backend, order: np.ndarray, borders: np.ndarray) -> Sweep:
    order = order.astype(np.int32)
    waves = [slice(*pair) for pair in pairwise(borders.tolist())]
    return Sweep(order, backend.to_device(order), waves)


def in_turn(backend: Backend, order: np.ndarray) -> Sweep:
    """One column a wave."""
    return _sweep(backend, order, np.arange(len(order) + 1))


def all_features(backend: Backend, columns: Columns, is_alone: bool) -> Sweep:
    """Every feature once, for measuring only. Workers must agree on the waves."""
    starts = columns.host_offsets[:-2]
    firsts = np.flatnonzero(np.diff(starts // _MEASURED_AT_ONCE, prepend=-1))
    firsts = firsts if is_alone and not backend.queues_work else firsts[:1]
    return _sweep(backend, np.arange(len(starts)), np.append(firsts, len(starts)))


def in_waves(backend: Backend, columns: Columns, order: np.ndarray) -> Sweep:
    """Return a sweep with the result of `in_turn`, in few waves if the columns are short.

    Steps in columns that share no row commute. So a visit is due as soon as every earlier one that
    shares a row with it is done.
    """
    starts = columns.host_offsets[order]
    sizes = columns.host_offsets[order + 1] - starts
    if len(order) <= _FEW_VISITS or sizes.mean() > min(_SHORT_COLUMN, columns.n_rows / 8):
        return in_turn(backend, order)
    # A column with no entries stands on a row of its own, so that two visits to it stay in turn.
    rows = backend.to_host(columns.rows).take(ranges(starts, np.maximum(sizes, 1)))
    is_empty, sizes = sizes == 0, np.maximum(sizes, 1)
    rows[sizes.cumsum()[is_empty] - 1] = ~order[is_empty]
    keys = rows.astype(np.int64) << 32
    keys |= np.arange(len(keys))
    keys.sort()
    entries, same_row = keys & 0xFFFFFFFF, np.flatnonzero(keys[1:] >> 32 == keys[:-1] >> 32)
    # For each entry, the next visit that has its row; the count of visits if there is none.
    follower = np.full(len(keys), len(order), np.int32)
    follower[entries[same_row]] = np.arange(len(order)).repeat(sizes)[entries[same_row + 1]]
    waiting = np.bincount(follower, minlength=len(order) + 1)
    waiting[-1] += 1
    heads, waves = sizes.cumsum() - sizes, [np.flatnonzero(waiting == 0)]
    while len(due := waves[-1]):
        freed = follower.take(ranges(heads.take(due), sizes.take(due)))
        np.subtract.at(waiting, freed, 1)
        waves.append(np.unique(freed[waiting.take(freed) == 0]))
    borders = np.cumsum([0, *map(len, waves[:-1])])
    return _sweep(backend, order[np.concatenate(waves)], borders)
