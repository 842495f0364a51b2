"""Chooses the thresholds between bins. The result does not depend on how rows are divided up."""

from collections.abc import Iterator
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from gpuboost.backends import CPU
from gpuboost.backends.hashing import Stream, derive, mix
from gpuboost.backends.numpy.threads import spans
from gpuboost.backends.protocol import Backend
from gpuboost.backends.state import Array, Cuts
from gpuboost.backends.thresholds import midpoints
from gpuboost.collective import SOLO, Collective
from gpuboost.data.schema import Schema
from gpuboost.data.table import DenseTable, Table, read_whole

MAX_CATEGORIES = 65_000
_SAMPLE_ROWS = 1 << 17
_SORT_CELLS = 1 << 21  # Sampled values that are sorted at a time; each takes about 50 bytes.
_WEIGHT_BITS = 30
_CAP_ROUNDS = 5  # Each divides a heavy value's excess by the number of bins.


def _same(xp: Any, values: Array) -> Array:
    return values


def comparable(backend: Backend, values: Array) -> Array:
    """Return contiguous (m, n) to sort and compare. CuPy reads subnormal float32 values as zero."""
    return backend.map_rows(_same, values) if backend.is_gpu else np.ascontiguousarray(values)


def cuts_from_thresholds(thresholds: list[np.ndarray], categorical: np.ndarray) -> Cuts:
    """Lay out each feature's thresholds; a categorical one lists 0, 1, ..., its category count."""
    sizes = np.array([len(each) for each in thresholds]) + 2 - categorical
    offsets = np.append(0, sizes.cumsum()).astype(np.int32)
    floors = np.zeros(offsets[-1])
    floors[offsets[:-1]], floors[offsets[:-1][~categorical] + 1] = np.nan, -np.inf
    floors[floors == 0] = np.concatenate(thresholds)
    return Cuts(offsets, floors, categorical)


def find_cuts(
    backend: Backend,
    table: Table,
    schema: Schema,
    weight: Array | None,
    max_bin: int,
    collective: Collective = SOLO,
) -> Cuts:
    """Take weighted quantiles of a sample; give each value of a feature with few its own bin."""
    n_bins = 255 if max_bin == 256 else max_bin  # One byte also has to hold the missing code.
    categorical = schema.categorical
    counts = collective.gather(table.shape[0])
    first_row = sum(counts[: collective.rank])
    rows = _sample_rows(sum(counts), max(_SAMPLE_ROWS, 64 * n_bins))
    is_sampled, columns_at_once = len(rows) < sum(counts), _SORT_CELLS // max(len(rows), 1)
    rows = rows[(rows >= first_row) & (rows < first_row + table.shape[0])] - first_row
    if any(collective.gather(weight is not None)):
        weight = backend.xp.ones(table.shape[0]) if weight is None else backend.to_device(weight)
    sample = table if isinstance(table, DenseTable) and not is_sampled else table.take(rows)
    masses = None if weight is None else sample_masses(backend, weight, rows, collective)

    neighbours: dict[int, tuple[np.ndarray, np.ndarray]] = {}
    few_values: dict[int, np.ndarray] = {}
    numeric = np.flatnonzero(~categorical)
    for block in spans(len(numeric), columns_at_once):
        columns = None if block.stop - block.start == schema.n_features else numeric[block]
        values = _pooled(backend, read_whole(sample, backend, columns), collective)
        summaries = _summarise(backend, values, masses, n_bins)
        for feature, (below, above) in zip(numeric[block].tolist(), summaries, strict=True):
            if above is None:
                few_values[feature] = below
            else:
                neighbours[feature] = below, above
    if is_sampled and few_values:
        _add_strays(backend, table, weight, few_values, n_bins, collective)
    neighbours |= {feature: (values[:-1], values[1:]) for feature, values in few_values.items()}
    thresholds: dict[int, np.ndarray] = {}
    if neighbours:
        belows, aboves = zip(*neighbours.values(), strict=True)
        joined = midpoints(np.concatenate(belows), np.concatenate(aboves))
        borders = pairwise(accumulate(map(len, belows), initial=0))
        thresholds.update(zip(neighbours, (joined[a:b] for a, b in borders), strict=True))
    whole = table if is_sampled else sample  # The same rows, but perhaps quicker to read.
    for feature, count in count_categories(backend, whole, schema, collective).items():
        thresholds[feature] = np.arange(count + 1.0)
    return cuts_from_thresholds([thresholds[f] for f in range(schema.n_features)], categorical)


def _sample_rows(n_rows: int, size: int) -> np.ndarray:
    """Return all rows of a small table, or one at a hashed place in each of `size` stretches."""
    if n_rows <= 2 * size:
        return np.arange(n_rows)
    borders = np.arange(size + 1) * n_rows // size
    draws = derive(0, Stream.CUTS, np.arange(size)) >> np.uint64(1)
    return borders[:-1] + draws.astype(np.int64) % np.diff(borders)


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
    backend: Backend, values: Array, masses: Array | None, n_bins: int
) -> Iterator[tuple[np.ndarray, np.ndarray | None]]:
    """Yield for each column its distinct values and None, or the neighbours around each cut."""
    xp = backend.xp
    ordered = comparable(backend, values.T)
    if masses is None:
        ordered = xp.sort(ordered, axis=1)
    else:
        ordered = xp.where(masses > 0, ordered, np.nan)
        order = xp.argsort(ordered, axis=1)
        ordered = xp.take_along_axis(ordered, order, axis=1)
    present = ordered == ordered  # NaN sorts last.
    ends_run = present.copy()
    ends_run[:, :-1] &= ordered[:, :-1] != ordered[:, 1:]
    places = xp.flatnonzero(ends_run)
    distinct = ordered.reshape(-1)[places] + 0.0  # Turns -0 into 0.
    counts = backend.to_host(ends_run.sum(axis=1))
    borders = np.append(0, counts.cumsum())

    picks = np.flatnonzero(np.repeat(counts <= n_bins, counts))
    cut_after = np.empty((0, n_bins - 1), np.intp)
    if (counts > n_bins).any():
        running = xp.cumsum((present if masses is None else present * masses[order]).reshape(-1))
        mass = running[places] * (1 if masses is not None else 1 << 8)
        mass[1:] = mass[1:] - mass[:-1]
        cut_after = quantile_places(backend, mass, borders, counts > n_bins, n_bins)
    wanted = np.concatenate([cut_after.reshape(-1), cut_after.reshape(-1) + 1, picks])
    fetched = backend.to_host(distinct[backend.to_device(wanted)]).astype(np.float64)
    neighbours = iter(fetched[: 2 * cut_after.size].reshape(2, -1, n_bins - 1).transpose(1, 0, 2))
    at = 2 * cut_after.size
    for count in counts.tolist():
        if count <= n_bins:
            yield fetched[at : at + count], None
            at += count
        else:
            below, above = next(neighbours)
            is_new = np.append(True, below[1:] > below[:-1])
            yield below[is_new], above[is_new]


def quantile_places(
    backend: Backend, mass: Array, borders: np.ndarray, wanted: np.ndarray, n_bins: int
) -> np.ndarray:
    """Return (wanted columns, n_bins - 1): after which distinct values to cut.

    A value counts for at most one bin's share, so a heavy one leaves the other bins to the rest.
    """
    xp = backend.xp
    column = None
    for attempt in range(_CAP_ROUNDS + 1):
        running = xp.cumsum(mass)
        ends = backend.to_host(running[backend.to_device(np.maximum(borders - 1, 0))]) * (
            borders > 0
        )
        totals = np.diff(ends)
        caps = np.where(wanted, -(-totals // n_bins), 1)
        is_even = backend.to_host(mass.max()) <= caps[wanted].min()
        if is_even or attempt == _CAP_ROUNDS:
            break
        if column is None:
            column = xp.searchsorted(backend.to_device(borders[1:]), xp.arange(len(mass)), "right")
        mass = xp.minimum(mass, backend.to_device(caps)[column])
    shares = np.arange(1, n_bins) / n_bins
    targets = ends[:-1, None] + np.ceil(totals[:, None] * shares).astype(np.int64)
    places = backend.to_host(
        xp.searchsorted(running, backend.to_device(targets[wanted].reshape(-1)))
    )
    return np.minimum(places.reshape(-1, n_bins - 1), borders[1:][wanted, None] - 2)


def _add_strays(
    backend: Backend,
    table: Table,
    weight: Array | None,
    few_values: dict[int, np.ndarray],
    n_bins: int,
    collective: Collective,
) -> None:
    """Add the values that the sample missed; if too many, those with the lowest hashes."""

    def fitting(feature: int, parts: list[np.ndarray]) -> np.ndarray:
        new = np.setdiff1d(np.concatenate(parts), few_values[feature])
        hashes = mix(np.uint64(0), new.view(np.uint64))
        return new[hashes.argsort()[: n_bins - len(few_values[feature])]]

    counts = np.full(table.shape[1], -1, np.int32)
    known = np.zeros((table.shape[1], max(1, *map(len, few_values.values()))))
    for feature, values in few_values.items():
        counts[feature], known[feature, : len(values)] = len(values), values
    on_device = backend.to_device(known), backend.to_device(counts)
    strays: dict[int, np.ndarray] = {}
    at = 0
    for batch in table.batches(backend):
        flags = backend.to_host(backend.flag_strays(batch, *on_device))
        for feature in np.flatnonzero(flags).tolist():
            column = comparable(backend, batch[None, :, feature])[0]
            counted = column == column
            if weight is not None:
                counted &= weight[at : at + len(batch)] > 0
            found = backend.to_host(backend.xp.unique(column[counted])).astype(np.float64) + 0.0
            strays[feature] = fitting(feature, [found, strays.get(feature, found[:0])])
        at += len(batch)
    everyones = collective.gather(strays)
    for feature in set().union(*everyones):
        new = fitting(feature, [part[feature] for part in everyones if feature in part])
        few_values[feature] = np.union1d(few_values[feature], new)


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
