"""Reads batches as one table, without ever holding the values of all of them."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gpuboost.backends import CPU, home_of
from gpuboost.backends.protocol import Backend
from gpuboost.backends.state import Array
from gpuboost.collective import SOLO, Collective
from gpuboost.data.arrays import as_column, as_numbers
from gpuboost.data.binary import is_binary, read_binary
from gpuboost.data.info import PER_ROW, RowInfo
from gpuboost.data.matching import conform
from gpuboost.data.merging import merge_schemas
from gpuboost.data.reading import read_like, read_table
from gpuboost.data.schema import Categories, Schema
from gpuboost.data.sparse import SparseTable
from gpuboost.data.stream import Batch, DataIter, each_batch
from gpuboost.data.table import DenseTable, Table, float_type, read_whole

_BY_ROW = (*PER_ROW, "qid")
_BY_TABLE = ("data", "feature_names", "feature_types", "feature_weights")
_CHECKSUM_WIDTH = 4099  # A prime, so that no table's columns line up with it.


@dataclass(frozen=True)
class Reader:
    """How values are read: with DMatrix's options, or else `like` another table."""

    missing: float | None = None
    feature_names: Sequence[str] | None = None
    feature_types: Sequence[str] | None = None
    enable_categorical: bool = True
    like: Schema | None = None

    def read(self, batch: Batch) -> tuple[Table, Schema]:
        if self.like is not None:
            return read_like(batch["data"], self.like, self.missing), self.like
        names = batch.get("feature_names", self.feature_names)
        types = batch.get("feature_types", self.feature_types)
        if isinstance(types, Categories) and not types.empty():  # Those of a model or a matrix.
            like = types.schema.relabelled(names, None) if names else types.schema
            return read_like(batch["data"], like, self.missing), like
        return read_table(batch["data"], self.missing, names, types, self.enable_categorical)


@dataclass(frozen=True, eq=False)
class ChainedTable:
    """Tables one below the other. `parts` makes a pass over them."""

    parts: Callable[[], Iterable[Table]]
    shape: tuple[int, int]
    home: Backend

    def _parts(self, backend: Backend) -> Iterator[Table]:
        parts = iter(self.parts())
        while True:
            with backend.calling_out():  # The next part may come from the user's iterator.
                part = next(parts, None)
            if part is None:
                return
            yield part

    def batches(self, backend: Backend, columns: np.ndarray | None = None) -> Iterator[Array]:
        for part in self._parts(backend):
            yield from part.batches(backend, columns)

    def take(self, rows: np.ndarray) -> DenseTable:
        home = self.home
        order = rows.argsort(kind="stable")
        ascending = rows[order]
        at = 0
        taken = [home.xp.empty((0, self.shape[1]), np.float32)]
        for part in self._parts(home):
            start, stop = ascending.searchsorted([at, at + part.shape[0]])
            if stop > start:
                taken.append(read_whole(part.take(ascending[start:stop] - at), home))
            at += part.shape[0]
        values = DenseTable(home.xp.concatenate(taken))
        return values if np.array_equal(rows, ascending) else values.take(order.argsort())

    def snapshot(self) -> "ChainedTable":
        return self


class _FirstPass:
    """What a first pass learns. Batches without rows are passed over: their types mean little."""

    def __init__(self) -> None:
        self.schemas: list[Schema] = []  # One for all the batches so far, once there is one.
        self.fields: list[dict[str, np.ndarray]] = []
        self.n_rows = 0
        self.home = CPU
        self.feature_weights = None
        self.is_sparse = True
        self.is_wide = False

    def add(self, batch: Batch, table: Table, schema: Schema, fields: dict[str, Any]) -> None:
        if schema not in self.schemas:
            self.schemas = [merge_schemas([*self.schemas, schema]) if self.schemas else schema]
        self.fields.append(fields)
        self.n_rows = self.n_rows + table.shape[0]
        self.home = table.home
        self.feature_weights = batch.get("feature_weights", self.feature_weights)
        self.is_sparse &= isinstance(table, SparseTable)
        self.is_wide |= isinstance(table, SparseTable) and table.too_wide_for_bins

    def finish(
        self, parts: Callable[[Schema], Iterable[Table]], collective: Collective
    ) -> tuple[Table, Schema, RowInfo]:
        """Agree with the other workers on columns and fields, which one without rows lacks."""
        blanks = [{name: values[:0] for name, values in each.items()} for each in self.fields]
        everyones = collective.gather((self.schemas, blanks))
        schemas = [schema for own, _ in everyones for schema in own]
        blanks = [blank for _, own in everyones for blank in own]
        if not schemas:
            raise ValueError("The data has no rows; it needs at least one.")
        shapes = [{name: values.shape[1:] for name, values in each.items()} for each in blanks]
        for index, form in enumerate(shapes):
            if form != shapes[0]:
                name = min(set(form.items()) ^ set(shapes[0].items()))[0]
                raise ValueError(
                    f"All parts of the data need {name} in the same form, or none of them, but "
                    f"parts 0 and {index} differ."
                )
        schema = schemas[0] if len(set(schemas)) == 1 else merge_schemas(schemas)
        own = self.fields or blanks[:1]
        joined: dict[str, Any] = {
            name: np.concatenate([each.pop(name) for each in own]) for name in shapes[0]
        }
        info = RowInfo(self.n_rows, schema.n_features)
        info = info.updated(**joined, feature_weights=self.feature_weights)
        shape = self.n_rows, schema.n_features
        if self.is_sparse and self.is_wide:
            return _stack_sparse(parts(schema), shape), schema, info
        return ChainedTable(lambda: parts(schema), shape, self.home), schema, info


def _stack_sparse(parts: Iterable[Any], shape: tuple[int, int]) -> SparseTable:
    """Join tables that are too wide for bins, and so are trained on from their entries."""
    tables = [part.snapshot() for part in parts]
    with tables[0].home.activate() as home:
        xp = home.xp
        sizes = xp.concatenate([xp.zeros(1, np.int64), *(xp.diff(t.indptr) for t in tables)])
        return replace(
            tables[0],
            indptr=xp.cumsum(sizes),
            indices=xp.concatenate([table.indices for table in tables]),
            data=xp.concatenate([table.data for table in tables]),
            shape=shape,
            too_wide_for_bins=True,
        )


def _read_fields(batch: Batch, n_rows: int) -> dict[str, np.ndarray]:
    """Return host copies of what a batch has beside its values. RowInfo checks them once joined."""
    fields = {}
    for name in batch.keys() - set(_BY_TABLE):
        if name == "qid":
            values = as_column(batch[name], name).as_values().copy()
        elif name in (*_BY_ROW, "group"):
            values = CPU.to_host(as_numbers(batch[name], name))
            values = np.array(values, float_type(values.dtype), order="C", ndmin=1)
        else:
            raise TypeError(f"{name!r} is not one of {', '.join((*_BY_TABLE, *_BY_ROW, 'group'))}.")
        if name == "base_margin" and values.size and values.size % n_rows == 0:
            values = values.reshape(n_rows, -1) if values.ndim == 1 else values
        is_by_query = name == "weight" and not batch.keys().isdisjoint({"group", "qid"})
        length = int(values.sum()) if name == "group" else len(values)
        if length != n_rows and not is_by_query:
            raise ValueError(f"{name} covers {length} rows, but data has {n_rows}.")
        fields[name] = values[:, 0] if values.shape[1:] == (1,) else values
    return fields


def _read_each(
    batches: Iterable[Batch], reader: Reader
) -> Iterator[tuple[Batch, Table, Schema, dict[str, np.ndarray]]]:
    for index, batch in enumerate(batches):
        if getattr(batch["data"], "shape", (1,))[0] == 0:
            continue
        try:
            table, schema = reader.read(batch)
            fields = _read_fields(batch, table.shape[0])
        except (TypeError, ValueError) as error:
            kind = TypeError if isinstance(error, TypeError) else ValueError
            raise kind(f"Batch {index}: {error}") from None
        yield batch, table, schema, fields


def read_parts(
    batches: Iterable[Batch], reader: Reader, collective: Collective = SOLO
) -> tuple[Table, Schema, RowInfo]:
    """Read batches that stay in memory. The table shares their values."""
    first_pass = _FirstPass()
    tables = []
    for batch, table, own, fields in _read_each(batches, reader):
        first_pass.add(batch, table, own, fields)
        tables.append((table, own))
    return first_pass.finish(lambda schema: (conform(*each, schema) for each in tables), collective)


def _checksum(array: Array) -> int:
    """Hash the sums of the array's words along both sides of a grid, so that their order counts."""
    home = home_of(array)
    words = home.to_device(array).reshape(-1).view(np.uint32)
    whole = len(words) // _CHECKSUM_WIDTH * _CHECKSUM_WIDTH
    grid = words[:whole].reshape(-1, _CHECKSUM_WIDTH)
    sums = [grid.sum(axis=axis, dtype=np.uint32) for axis in (0, 1) if whole]
    return hash(home.to_host(home.xp.concatenate([*sums, words[whole:]])).tobytes())


def _marked_pieces(
    table: Table, own: Schema, fields: dict[str, Any]
) -> Iterator[tuple[Table, int]]:
    """Yield a batch's rows as floats, in pieces, each with a hash of it and of the fields."""
    categories = [hash(tuple(values.tolist())) for values in own.categories.values()]
    sums = [_checksum(fields[name]) for name in sorted(fields) if name != "qid"]
    shared = table.shape, tuple(own.feature_names or ()), *categories, *sums
    if isinstance(table, SparseTable):
        yield table, hash((shared, *map(_checksum, (table.indptr, table.indices, table.data))))
    else:
        for values in table.batches(table.home):
            yield DenseTable(values), hash((shared, _checksum(values)))


def _next_copy(pieces: Iterator[tuple[Table, int]], home: Backend) -> tuple[Table, int] | None:
    """An iterator may refill its buffer while the piece is still in use."""
    with home.activate():
        piece, mark = next(pieces, (None, 0))
        copy = None if piece is None else (piece.snapshot(), mark)
        home.wait()
    return copy


def read_stream(source: DataIter, reader: Reader) -> tuple[Table, Schema, RowInfo]:
    """Make a first pass. The table makes another whenever it is read, and holds it to the first."""
    first_pass = _FirstPass()
    marks = []
    for batch, table, own, fields in _read_each(each_batch(source), reader):
        first_pass.add(batch, table, own, fields)
        with table.home.activate():
            marks += [mark for _, mark in _marked_pieces(table, own, fields)]
            table.home.wait()

    def changed(row: int) -> ValueError:
        return ValueError(
            f"{type(source).__name__} gave different data on a later pass, in the batch with row "
            f"{row:,}. It must give the same batches in the same order after every reset(): "
            "do not shuffle or sample, and do not change the files while they are read."
        )

    def parts(schema: Schema) -> Iterator[Table]:
        expected = iter(marks)
        row = 0
        for _, table, own, fields in _read_each(each_batch(source), reader):
            pieces = _marked_pieces(table, own, fields)
            while marked := _next_copy(pieces, table.home):
                piece, mark = marked
                if mark != next(expected, None):
                    raise changed(row)
                yield piece if own is schema else conform(piece, own, schema)
                row += piece.shape[0]
        if next(expected, None) is not None:
            raise changed(row)

    return first_pass.finish(parts, SOLO)


def _as_asked(
    table: Table, own: Schema, info: RowInfo, reader: Reader
) -> tuple[Table, Schema, RowInfo]:
    """Apply a reader's options to a matrix that was saved with its own."""
    if reader.like is not None:
        return conform(table, own, reader.like), reader.like, info
    if reader.missing is not None and reader.missing == reader.missing != own.missing:
        raise ValueError("missing cannot be given for a saved matrix, which has its own.")
    return table, own.relabelled(reader.feature_names, reader.feature_types), info


def read_data(data: Any, reader: Reader) -> tuple[Table, Schema, RowInfo]:
    """Read an iterator, a file, or data in memory, whose values the table may then share."""
    if isinstance(data, DataIter):
        return read_stream(data, reader)
    if not (isinstance(data, str) or hasattr(data, "__fspath__")):
        if hasattr(data, "reset") and hasattr(data, "next") and hasattr(data, "cache_prefix"):
            raise TypeError(f"{type(data).__name__} must derive from gpuboost.DataIter.")
        table, schema = reader.read({"data": data})
        return table, schema, RowInfo(*table.shape)
    if is_binary(data):
        return _as_asked(*read_binary(data), reader)
    from gpuboost.data.files import read_matrix_file

    content = read_matrix_file(data, reader.like)
    table, schema = reader.read({"data": content.features})
    schema = reader.like or replace(schema, notation=content.notation)
    return table, schema, RowInfo(*table.shape).updated(**content.info)
