"""One table, held in one or several CSV or Parquet files."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from gpuboost.data.files.cells import Column, Kind, find_respelling
from gpuboost.data.files.delimited import DelimitedFile
from gpuboost.data.files.options import Options
from gpuboost.data.files.parquet import ParquetFile
from gpuboost.data.files.rows import Rows, find_columns
from gpuboost.data.files.sources import Files, find_format


class TableFiles:
    """The first file gives the columns; the others are matched to it by name.

    `notes` collects, for the user, whatever was skipped or assumed.
    """

    def __init__(self, paths: Files, options: Options) -> None:
        self.paths, self.options = paths, options
        self.notes: list[str] = []
        self.first = self._open(paths[0])
        self.has_header = self.first.has_header

    @property
    def names(self) -> list[str]:
        return [name for name in self.first.names if name]

    def name_columns(self, names: Sequence[str]) -> None:
        """Give names to the columns of files without a header."""
        self.first.names = list(names)

    def _open(self, path: Path) -> DelimitedFile | ParquetFile:
        if (self.options.format or find_format(path)) == "parquet":
            return ParquetFile(path, self.options, self.paths.partitions.get(path, {}))
        return DelimitedFile(path, self.options, self.notes)

    def _parts(self, columns: Sequence[Column]) -> Iterator[Rows]:
        is_empty = True
        for position, path in enumerate(self.paths):
            file = self._open(path) if position else self.first
            if not file.has_header and len(file.names) == len(self.first.names):
                file.names = self.first.names
            fields = find_columns([column.name for column in columns], file.names, path)
            for rows in file.batches(columns, fields):
                is_empty = False
                yield rows
        if is_empty:
            raise ValueError(f"{self.paths[0]} has no rows of data.")

    def batches(self, columns: Sequence[Column]) -> Iterator[Rows]:
        """Yield the given columns in file order, a bounded number of rows at a time."""
        for rows in self._parts(columns):
            arrays = [_whole(array) for array in rows.data.columns]
            yield Rows(pa.table(arrays, rows.data.column_names), rows.spans)

    def read(self, columns: Sequence[Column]) -> Rows:
        parts = list(self._parts(columns))
        places, arrays = Rows(None, [rows.spans[0] for rows in parts]), []
        for index, column in enumerate(columns):
            array = _whole(_join([rows.data[index] for rows in parts], parts, column))
            is_text = isinstance(array, pa.DictionaryArray) and column.kind is Kind.TEXT
            if is_text and column.is_inferred:
                array = column.settle(array, places.locate)
            if is_text and column.kind is Kind.TEXT:
                self._note_respelling(column.name, array, places)
            arrays.append(array)
        return Rows(pa.table(arrays, [column.name for column in columns]), places.spans)

    def _note_respelling(self, name: str, array: pa.DictionaryArray, places: Rows) -> None:
        pair = find_respelling(array.dictionary) or ()
        rows = sorted(pc.index(array.indices, code).as_py() for code in pair)
        if rows:
            self.notes.append(
                f"{places.locate(rows[1])}, column {name!r}: {array[rows[1]].as_py()!r} and "
                f"{array[rows[0]].as_py()!r} are read as two categories."
            )


def _join(pieces: list[pa.ChunkedArray], parts: list[Rows], column: Column) -> pa.ChunkedArray:
    if len({piece.type for piece in pieces} - {pa.null()}) > 1:  # The files' types differ.
        pieces = [
            piece.cast(piece.type.value_type) if pa.types.is_dictionary(piece.type) else piece
            for piece in pieces
        ]
    tables = [pa.table([piece], ["values"]) for piece in pieces]
    try:
        return pa.concat_tables(tables, promote_options="permissive")[0]
    except pa.ArrowException:
        found = {
            str(piece.type): rows.spans[0].path for piece, rows in zip(pieces, parts, strict=True)
        }
        types = " and ".join(f"{kind} in {path}" for kind, path in found.items())
        raise ValueError(f"Column {column.name!r} holds {types}.") from None


def _whole(array: pa.ChunkedArray) -> pa.Array | pa.ChunkedArray:
    """Give an empty column a type, and text its categories in sorted order."""
    if pa.types.is_null(array.type):
        return array.cast(pa.float64())
    if not pa.types.is_dictionary(array.type) or not pa.types.is_string(array.type.value_type):
        return array
    if array.type.ordered:
        return array
    encoded = array.unify_dictionaries().combine_chunks()
    ordered = encoded.dictionary.sort()
    codes = pc.index_in(encoded.dictionary, ordered).take(encoded.indices)
    return pa.DictionaryArray.from_arrays(codes, ordered)
