"""One table, held in one or several CSV or Parquet files."""

from collections.abc import Iterator, Sequence
from functools import reduce
from operator import or_
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from gpuboost.data.columns import Column
from gpuboost.data.files.cells import Field, ReadAs, convert, is_text
from gpuboost.data.files.delimited import DelimitedFile
from gpuboost.data.files.options import ReadOptions
from gpuboost.data.files.parquet import ParquetFile
from gpuboost.data.files.rows import Lines, Span, find_columns
from gpuboost.data.files.sources import Files, find_format
from gpuboost.data.notation import Notation
from gpuboost.data.schema import Schema
from gpuboost.data.text import TextKind, TextParser

TableFile = DelimitedFile | ParquetFile


class Block(NamedTuple):
    """Rows of a table: a `Column` for each field, or an Arrow array for one read verbatim."""

    columns: list[Any]
    lines: Lines


class _Piece(NamedTuple):
    """The cells of one column in one batch."""

    cells: Any
    file: TableFile
    span: Span


class TableFiles:
    """The first file gives the columns; the others are matched to it by name.

    Files are read as those of the model with schema `like` were, unless they show otherwise. With
    `keeps_empty_rows`, a row of bare separators is a row of missing values.
    """

    def __init__(
        self,
        paths: Files,
        options: ReadOptions,
        like: Schema | None = None,
        keeps_empty_rows: bool = False,
        batch_rows: int | None = None,
    ) -> None:
        self.paths = paths
        self.options = options
        self._like = like
        self._keeps_empty_rows = keeps_empty_rows
        self._batch_rows = batch_rows
        self._parsers: dict[Path, TextParser] = {}
        self.first = self.open(paths[0])

    @property
    def names(self) -> list[str]:
        return [name for name in self.first.names if name]

    @property
    def notes(self) -> list[str]:
        """Whatever has been skipped or assumed so far, for the user."""
        return list(dict.fromkeys(note for each in self._parsers.values() for note in each.notes))

    @property
    def notation(self) -> Notation:
        """How the files that have been read are written. Where they differ, the first counts."""
        return reduce(or_, [parser.notation for parser in reversed(self._parsers.values())])

    def features(self, apart: Sequence[str]) -> list[str]:
        """Return the columns that are neither set `apart` nor the index of a pandas frame."""
        index = [name for name in self.names if name in self.first.index and name not in apart]
        self.first.parser.notes += [
            f"Column {name!r} is a pandas index, and is left out." for name in index
        ]
        skipped = {*apart, *index}
        return [name for name in self.names if name not in skipped]

    def find(self, given: str) -> str:
        """Return the column that a user means by a name, or by a position from 0 or from -1."""
        names = self.first.names
        if given not in names and given.removeprefix("-").isdecimal():
            if not -len(names) <= int(given) < len(names) or not names[int(given)]:
                raise ValueError(f"{self.paths[0]} has no column at position {given}.")
            return names[int(given)]
        return names[find_columns([given], names, self.paths[0])[0]]

    def open(self, path: Path) -> TableFile:
        file: TableFile
        if (self.options.format or find_format(path)) == "parquet":
            parser = TextParser(self.options.notation, self._like.notation if self._like else None)
            file = ParquetFile(path, parser, self.paths.partitions.get(path, {}), self._batch_rows)
        else:
            file = DelimitedFile(path, self.options, self._like, self._keeps_empty_rows)
        self._parsers[path] = file.parser
        return file

    def _pieces(self, fields: Sequence[Field]) -> Iterator[list[_Piece]]:
        names = [field.name for field in fields]
        is_empty = True
        as_numbers = [
            field.read_as is ReadAs.NUMBER
            or (field.read_as is ReadAs.ANY and self.first.looks_numeric(position))
            for field, position in zip(
                fields, find_columns(names, self.first.names, self.paths[0]), strict=True
            )
        ]
        for index, path in enumerate(self.paths):
            file = self.open(path) if index else self.first
            if not file.has_header and len(file.names) == len(self.first.names):
                file.names = self.first.names
            for cells, span in file.batches(find_columns(names, file.names, path), as_numbers):
                is_empty = False
                yield [_Piece(each, file, span) for each in cells]
        if is_empty:
            raise ValueError(f"{self.paths[0]} has no rows of data.")

    def batches(self, fields: Sequence[Field]) -> Iterator[Block]:
        """Yield the fields in file order, a bounded number of rows at a time."""
        for pieces in self._pieces(fields):
            yield _block(fields, [[piece] for piece in pieces])

    def read(self, fields: Sequence[Field]) -> Block:
        """Return the fields whole, so that every row has a say in a column's type."""
        block = _block(fields, [list(each) for each in zip(*self._pieces(fields), strict=True)])
        if self.first.totals_place and not self._keeps_empty_rows:
            n_rows = sum(len(s.lines) for s in block.lines.spans if s.path == self.first.path)
            if any(_ends_in_its_sum(column, n_rows) for column in block.columns):
                raise ValueError(f"{self.first.totals_place} is a row of totals; delete it.")
        return block


def _ends_in_its_sum(column: Any, n_rows: int) -> bool:
    if not isinstance(column, Column) or column.categories is not None or n_rows < 3:
        return False
    above, last = column.values[: n_rows - 1], column.values[n_rows - 1]
    return bool(last and np.isclose(np.nansum(above), last, rtol=1e-3, atol=0))


def _block(fields: Sequence[Field], by_field: list[list[_Piece]]) -> Block:
    lines = Lines([piece.span for piece in by_field[0]])
    by_field.reverse()  # Popping frees each column's cells once they are converted.
    return Block([_join(by_field.pop(), field, lines) for field in fields], lines)


def _join(pieces: list[_Piece], field: Field, lines: Lines) -> Any:
    arrays = [piece.cells for piece in pieces]
    file = pieces[0].file
    types = {array.type for array in arrays if array.null_count < len(array)} or {arrays[0].type}
    if len(types) > 1 and field.read_as is not ReadAs.VERBATIM:
        typed = [array.type for array in arrays if array.type in types and not is_text(array)]
        if typed and field.read_as not in (ReadAs.CATEGORY, ReadAs.KNOWN):
            read_as = ReadAs.DATE if pa.types.is_temporal(typed[0]) else ReadAs.NUMBER
            return _join_numbers(pieces, Field(field.name, read_as))
    kind = types.pop() if len(types) == 1 else pa.string()
    arrays = [
        array.cast(kind) if array.null_count < len(array) else pa.nulls(len(array), kind)
        for array in arrays
    ]
    cells = arrays[0] if len(arrays) == 1 else pa.chunked_array(arrays)
    if field.read_as is ReadAs.VERBATIM:
        return cells
    if is_text(cells) and not file.is_typed and any(piece.file is not file for piece in pieces):
        # Each file has its own decimal mark.
        texts = cells.unique().drop_null().cast(pa.string()).to_pylist()
        is_number = field.read_as is ReadAs.ANY and file.parser.classify(texts) is TextKind.NUMBER
        if is_number or field.read_as is ReadAs.NUMBER:
            return _join_numbers(pieces, Field(field.name, ReadAs.NUMBER))
    return convert(cells, field, file.parser, lines.locate, file.is_typed)


def _join_numbers(pieces: list[_Piece], field: Field) -> Column:
    columns = [
        convert(cells, field, file.parser, span.locate, file.is_typed)
        for cells, file, span in pieces
    ]
    filled = {
        column.time_kind: piece
        for column, piece in zip(columns, pieces, strict=True)
        if piece.cells.null_count < len(piece.cells)
    }
    if len(filled) > 1:
        types = " and ".join(f"{each.cells.type} in {each.span.path}" for each in filled.values())
        raise ValueError(f"Column {field.name!r} holds {types}.")
    values = np.concatenate([column.as_numbers().values for column in columns])
    return Column(values, "float", time_kind=next(iter(filled), None))
