"""Sorts each feature of a table once, for the methods that search entries."""

from collections.abc import Iterator

import numpy as np

from gpuboost.backends.entries import Entries
from gpuboost.backends.protocol import Backend
from gpuboost.backends.state import Array
from gpuboost.data.sparse import SparseTable
from gpuboost.data.table import Table, read_whole
from gpuboost.util.threads import chunk_slices

# Entries of whole features, by feature and then by value with NaN first: their features (counted
# within the block), values and rows; and for each feature, whether zeros are its rest.
_Block = tuple[Array, Array, Array, Array]


def _blocks(backend: Backend, table: Table) -> Iterator[_Block]:
    if isinstance(table, SparseTable):
        yield _sparse_block(backend, table)
        return
    xp, (n_rows, n_features) = backend.xp, table.shape
    whole = read_whole(table, backend)
    for block in chunk_slices(n_features, backend.batch_bytes // (16 * n_rows)):
        values = backend.comparable(whole[:, block].T)
        zero_rests = (values == 0).sum(axis=1) > xp.maximum(
            (values != values).sum(axis=1), n_rows // 4
        )
        rows = xp.argsort(-values, axis=1)[:, ::-1]
        features = xp.broadcast_to(xp.arange(len(values), dtype=np.int32)[:, None], values.shape)
        values = xp.take_along_axis(values, rows, axis=1)
        yield features.reshape(-1), values.reshape(-1), rows.reshape(-1), zero_rests


def _sparse_block(backend: Backend, table: SparseTable) -> _Block:
    xp, (n_rows, n_features) = backend.xp, table.shape
    indptr, features, values = map(backend.to_device, (table.indptr, table.indices, table.data))
    rows = backend.row_ids(indptr, len(values)).astype(np.int32)
    values = backend.comparable(values[None])[0] if len(values) else values
    if table.absent == 0:
        # One more entry stands for a feature's absent zeros, so that they get a cell.
        counts = xp.bincount(features, minlength=n_features) if len(rows) else xp.zeros(n_features)
        gaps = xp.flatnonzero(counts < n_rows).astype(features.dtype)
        features = xp.concatenate([features, gaps])
        values = xp.concatenate([values, xp.zeros(len(gaps), values.dtype)])
        rows = xp.concatenate([rows, xp.zeros(len(gaps), np.int32)])
    order = xp.argsort(-values)[::-1]
    keys = features[order].astype(np.int64) << 32
    keys |= xp.arange(len(keys))
    keys.sort()
    order = order[keys & 0xFFFFFFFF]
    return features[order], values[order], rows[order], xp.full(n_features, table.absent == 0)


def _number_cells(backend: Backend, block: _Block, first: int) -> tuple[Array, ...]:
    """Return the block's rows, cells, offsets, rest and lower bounds; cells count from `first`."""
    xp, (features, values, rows, zero_rests) = backend.xp, block
    present = values == values
    is_new = present.copy()
    is_new[1:] &= (values[1:] != values[:-1]) | (features[1:] != features[:-1])
    n_seen = xp.concatenate([xp.zeros(1, np.int32), xp.cumsum(is_new, dtype=np.int32)])
    each = xp.arange(len(zero_rests) + 1, dtype=np.int32)
    offsets = n_seen[xp.searchsorted(features, each.astype(features.dtype))] + each
    cells = n_seen[1:] + features.astype(np.int32, copy=False)
    lower_bounds = xp.empty(int(backend.to_host(offsets[-1])))
    lower_bounds[cells] = values + 0.0  # Turns -0 into 0.
    lower_bounds[offsets[:-1]] = np.nan
    is_rest = xp.where(zero_rests[features], values == 0, ~present)
    rest, zeros = offsets[:-1].copy(), xp.flatnonzero(is_rest & is_new)
    rest[features[zeros]] = cells[zeros]
    listed = xp.flatnonzero(~is_rest)
    rows = rows[listed].astype(np.int32, copy=False)
    return rows, cells[listed] + first, offsets[:-1] + first, rest + first, lower_bounds


def sort_entries(backend: Backend, table: Table) -> Entries:
    """Give each distinct value of each feature a cell."""
    xp, parts, n_cells = backend.xp, [], 0
    for block in _blocks(backend, table):
        parts.append(_number_cells(backend, block, n_cells))
        n_cells += len(parts[-1][-1])
    none = xp.zeros(0, np.int32)
    parts.append((none, none, xp.full(1, n_cells, np.int32), none, xp.full(1, np.nan)))
    return Entries(table.shape[0], *(xp.concatenate(arrays) for arrays in zip(*parts, strict=True)))
