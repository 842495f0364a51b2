"""Chooses the thresholds between bins. The result does not depend on how rows are divided up."""

from collections.abc import Iterator
from functools import lru_cache
from itertools import pairwise

import numpy as np

from gpuboost.backends import CPU
from gpuboost.backends.hashing import Stream, derive, mix
from gpuboost.backends.protocol import Backend
from gpuboost.backends.state import Array, Cuts
from gpuboost.backends.thresholds import midpoints
from gpuboost.collective import SOLO, Collective
from gpuboost.data.schema import MAX_CATEGORIES, Schema
from gpuboost.data.table import DenseTable, Table, read_whole
from gpuboost.util.threads import chunk_slices

_SAMPLE_ROWS = 1 << 17
_BYTES_A_CELL = 16  # Of `batch_bytes`, for each value of the columns that are read together.
_CELLS_A_BIN = 4  # The same budget bounds the summaries that wait on the device.
_WEIGHT_BITS = 30


def count_bins(max_bin: int) -> int:
    """Return the most bins for a feature's numbers. One byte also has to hold the missing code."""
    return 255 if max_bin == 256 else max_bin


def cuts_from_thresholds(thresholds: list[np.ndarray], categorical: np.ndarray) -> Cuts:
    """Lay out each feature's thresholds; a categorical one lists 0, 1, ..., its category count."""
    sizes = np.array([len(each) for each in thresholds]) + 2 - categorical
    offsets = np.append(0, sizes.cumsum()).astype(np.int32)
    lower_bounds = np.zeros(offsets[-1])
    lower_bounds[offsets[:-1]], lower_bounds[offsets[:-1][~categorical] + 1] = np.nan, -np.inf
    lower_bounds[lower_bounds == 0] = np.concatenate(thresholds)
    return Cuts(offsets, lower_bounds, categorical)


def find_cuts(
    backend: Backend,
    table: Table,
    schema: Schema,
    weight: Array | None,
    max_bin: int,
    collective: Collective = SOLO,
) -> Cuts:
    """Take weighted quantiles of a sample; give each value of a feature with few its own bin."""
    n_bins = count_bins(max_bin)
    categorical = schema.categorical
    counts = collective.gather(table.shape[0])
    first_row = sum(counts[: collective.rank])
    rows = _sample_rows(sum(counts), max(_SAMPLE_ROWS, 64 * n_bins))
    n_sampled = len(rows)
    is_sampled = n_sampled < sum(counts)
    rows = rows[(rows >= first_row) & (rows < first_row + table.shape[0])] - first_row
    if any(collective.gather(weight is not None)):
        weight = backend.xp.ones(table.shape[0]) if weight is None else backend.to_device(weight)
    sample = table if isinstance(table, DenseTable) and not is_sampled else table.take(rows)
    masses = None if weight is None else sample_masses(backend, weight, rows, collective)

    thresholds: dict[int, np.ndarray] = {}
    few_values: dict[int, np.ndarray] = {}
    numeric = np.flatnonzero(~categorical)
    lists = _summarise(backend, sample, n_sampled, numeric, masses, n_bins, collective)
    for feature in numeric.tolist():
        distinct, thresholds[feature] = next(lists), next(lists)
        if len(distinct) or not len(thresholds[feature]):
            few_values[feature] = distinct
    if is_sampled and few_values:
        completed = _add_unsampled(backend, table, weight, few_values, n_bins, collective)
        thresholds |= {f: midpoints(values[:-1], values[1:]) for f, values in completed.items()}
    whole = table if is_sampled else sample  # The same rows, but perhaps quicker to read.
    for feature, count in count_categories(backend, whole, schema, collective).items():
        thresholds[feature] = np.arange(count + 1.0)
    return cuts_from_thresholds([thresholds[f] for f in range(schema.n_features)], categorical)


@lru_cache(maxsize=1)
def _draws(size: int) -> np.ndarray:
    return (derive(0, Stream.CUTS, np.arange(size)) >> np.uint64(1)).astype(np.int64)


def _sample_rows(n_rows: int, size: int) -> np.ndarray:
    """Return all rows of a small table, or one at a hashed place in each of `size` stretches."""
    if n_rows <= 2 * size:
        return np.arange(n_rows)
    borders = np.arange(size + 1) * n_rows // size
    return borders[:-1] + _draws(size) % np.diff(borders)


def _pooled(backend: Backend, array: Array, collective: Collective) -> Array:
    if collective.size == 1:
        return array
    return backend.to_device(np.concatenate(collective.gather(backend.to_host(array))))


def sample_masses(
    backend: Backend, weight: Array, rows: np.ndarray, collective: Collective
) -> Array:
    """Return the sample's weights as integers; only a weight of 0 becomes 0."""
    sampled = _pooled(backend, weight[backend.to_device(rows)], collective).astype(np.float64)
    peak = float(backend.to_host(sampled.max())) if len(sampled) else 0.0
    scale = 2.0 ** (_WEIGHT_BITS - max(int(np.frexp(peak)[1]), -900))
    return backend.xp.ceil(sampled * scale).astype(np.int64)


def _summarise(
    backend: Backend,
    sample: Table,
    n_sampled: int,
    features: np.ndarray,
    masses: Array | None,
    n_bins: int,
    collective: Collective,
) -> Iterator[np.ndarray]:
    """Yield for each feature its distinct values, if they are few, and then its thresholds."""

    def summarise(columns: np.ndarray) -> Array:
        values = read_whole(sample, backend, None if len(columns) == sample.shape[1] else columns)
        return backend.summarise_columns(_pooled(backend, values, collective), masses, n_bins)

    # Workers must pool the same columns, whatever their devices.
    n_cells = min(collective.gather(backend.batch_bytes)) // _BYTES_A_CELL
    most_fetched = n_cells // (_CELLS_A_BIN * n_bins)
    size = max(min(n_cells // max(n_sampled, 1), most_fetched), 1)
    blocks = chunk_slices(len(features), size)
    for fetched in chunk_slices(len(blocks), most_fetched // size if backend.queues_work else 1):
        parts = [summarise(features[block]) for block in blocks[fetched]]
        summary = backend.to_host(backend.xp.concatenate(parts) if len(parts) > 1 else parts[0])
        is_new = summary == summary
        is_new[..., 1:] &= summary[..., 1:] != summary[..., :-1]
        joined, borders = summary[is_new], [0, *is_new.sum(axis=2).cumsum().tolist()]
        yield from (joined[start:stop] for start, stop in pairwise(borders))


def _add_unsampled(
    backend: Backend,
    table: Table,
    weight: Array | None,
    few_values: dict[int, np.ndarray],
    n_bins: int,
    collective: Collective,
) -> dict[int, np.ndarray]:
    """Return the features of which the sample missed values, each with all that it now has.

    If those are too many, those with the lowest hashes are taken.
    """

    def fitting(feature: int, parts: list[np.ndarray]) -> np.ndarray:
        new = np.setdiff1d(np.concatenate(parts), few_values[feature])
        hashes = mix(np.uint64(0), new.view(np.uint64))
        return new[hashes.argsort()[: n_bins - len(few_values[feature])]]

    counts = np.full(table.shape[1], -1, np.int32)
    known = np.zeros((table.shape[1], max(1, *map(len, few_values.values()))))
    for feature, values in few_values.items():
        counts[feature], known[feature, : len(values)] = len(values), values
    on_device = backend.to_device(known), backend.to_device(counts)
    unsampled: dict[int, np.ndarray] = {}
    at = 0
    for batch in table.batches(backend):
        flags = backend.to_host(backend.flag_unsampled(batch, *on_device))
        for feature in np.flatnonzero(flags).tolist():
            column = backend.comparable(batch[None, :, feature])[0]
            counted = column == column
            if weight is not None:
                counted &= weight[at : at + len(batch)] > 0
            found = backend.to_host(backend.xp.unique(column[counted])).astype(np.float64) + 0.0
            unsampled[feature] = fitting(feature, [found, unsampled.get(feature, found[:0])])
        at += len(batch)
    everyones = collective.gather(unsampled)
    completed = {}
    for feature in set().union(*everyones):
        new = fitting(feature, [part[feature] for part in everyones if feature in part])
        completed[feature] = np.union1d(few_values[feature], new)
    return completed


def count_categories(
    backend: Backend, table: Table, schema: Schema, collective: Collective = SOLO
) -> dict[int, int]:
    """Return each categorical feature's largest code plus 1, after checking the codes."""
    features = np.flatnonzero(schema.categorical)
    xp, counts, at = backend.xp, np.zeros(len(features)), 0
    for batch in table.batches(backend, features) if len(features) else ():
        codes = xp.where(batch == batch, batch, -1)
        is_bad = (batch < 0) | (codes != xp.floor(codes)) | (codes >= MAX_CATEGORIES)
        if backend.to_host(is_bad.any()):
            row, column = np.argwhere(CPU.to_host(is_bad))[0]
            raise ValueError(
                f"Categorical column {schema.name_of(int(features[column]))!r} "
                "must hold whole numbers "
                f"from 0 to {MAX_CATEGORIES - 1:,}, but row {at + row} has "
                f"{backend.to_host(batch[int(row), int(column)])}."
            )
        if len(batch):
            counts = np.maximum(counts, backend.to_host(codes.max(axis=0)) + 1)
        at += len(batch)
    most = np.max(collective.gather(counts), axis=0).astype(int)
    return dict(zip(features.tolist(), most.tolist(), strict=True))
