"""Sets rows aside for early stopping."""

from dataclasses import replace

import numpy as np

from gpuboost.backends import CPU, home_of
from gpuboost.collective import Collective
from gpuboost.data.matrix import DMatrix


def choose_held_out(
    count: int, fraction: float, seed: int, strata: np.ndarray | None = None
) -> np.ndarray:
    """Return the sorted indices of about `fraction` of `count` items, at random.

    `strata` holds each item's class index. Every class keeps an item, and gives one if it has two.
    """
    if isinstance(fraction, bool | str) or not 0 < fraction < 1:
        raise ValueError(f"validation_fraction must be a number in (0, 1), not {fraction!r}.")
    rng = np.random.default_rng(seed % 2**64)
    if strata is None:
        order, sizes = None, [count]
    else:
        strata = strata.astype(np.uint16, copy=False)  # NumPy sorts these by radix.
        order, sizes = strata.argsort(kind="stable"), np.bincount(strata).tolist()
    chosen, start = [np.empty(0, np.int64)], 0
    for size in sizes:
        if size > 1:
            # One draw from each of `share` equal stretches, which needs no shuffle of all items.
            share = min(max(round(size * fraction), 1), size - 1)
            bounds = start + np.arange(share + 1) * size // share
            chosen.append(rng.integers(bounds[:-1], bounds[1:]))
        start += size
    held = np.concatenate(chosen)
    return held if order is None else np.sort(order[held])


def _choose_own(
    workers: Collective, count: int, fraction: float, seed: int, strata: np.ndarray | None
) -> np.ndarray:
    """Choose among the items of all workers, so that their number does not change the choice."""
    counts, parts = zip(*workers.gather((count, strata)), strict=True)
    known = [part for part in parts if part is not None]
    held = choose_held_out(sum(counts), fraction, seed, np.concatenate(known) if known else None)
    if not len(held):
        raise ValueError(
            "Holding rows out for validation needs two queries, or two rows of one class."
        )
    own = held - sum(counts[: workers.rank])
    return own[(own >= 0) & (own < count)]


def hold_out(
    data: DMatrix, fraction: float, seed: int, *, stratify: bool = False, by_weight: bool = False
) -> tuple[DMatrix, DMatrix]:
    """Return (training, validation). Queries stay whole; `stratify` needs class indices as labels.

    With `by_weight`, the training matrix shares all of `data`'s rows, and the held ones weigh 0.
    That saves a copy of the features, and is right only for a pointwise objective.
    """
    info = data.info
    if info.query_offsets is not None:
        sizes = np.diff(info.query_offsets)
        is_held = np.zeros(len(sizes), bool)
        is_held[_choose_own(data.collective, len(sizes), fraction, seed, None)] = True
        held = np.flatnonzero(is_held.repeat(sizes))
    else:
        has_classes = stratify and info.label is not None and info.label.shape[1] == 1
        strata = CPU.to_host(info.label)[:, 0].astype(np.uint16) if has_classes else None
        held = _choose_own(data.collective, info.n_rows, fraction, seed, strata)
    validation = _take(data, held)
    if not by_weight or info.query_offsets is not None:
        return _take(data, np.delete(np.arange(info.n_rows), held)), validation
    home = data.table.home if info.weight is None else home_of(info.weight)
    with home.activate():
        weight = (
            home.xp.ones(info.n_rows, np.float32) if info.weight is None else info.weight.copy()
        )
        weight[home.to_device(held)] = 0
    masked = replace(info, weight=weight)
    return DMatrix.assemble(data.table, data.schema, masked, data.collective), validation


def _take(data: DMatrix, rows: np.ndarray) -> DMatrix:
    part = data.slice(rows, allow_groups=True)
    part.collective = data.collective
    return part
