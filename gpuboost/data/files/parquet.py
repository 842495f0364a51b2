"""Reads Parquet, whose columns already have types."""

import io
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from gpuboost.data.files.cells import Column, Kind, mark_missing
from gpuboost.data.files.options import Options
from gpuboost.data.files.rows import Rows, Span
from gpuboost.data.files.sources import open_bytes

BATCH_CELLS = 1 << 22


class ParquetFile:
    has_header = True

    def __init__(self, path: Path, options: Options, partition: dict[str, Any]) -> None:
        self.path, self.markers = path, options.na_values or ()
        with self._open() as file:
            schema = file.schema_arrow
        index = (schema.pandas_metadata or {}).get("index_columns", [])
        # pandas stores an index without a name under one of its own.
        self.names = [
            "" if name in index and name.startswith("__index_level_") else name
            for name in schema.names
        ]
        self.partition = {key: value for key, value in partition.items() if key not in self.names}
        self.names += self.partition

    @contextmanager
    def _open(self) -> Iterator[pq.ParquetFile]:
        try:
            with open_bytes(self.path) as stream:
                is_plain = isinstance(getattr(stream, "raw", None), io.FileIO)
                source = pa.OSFile(str(self.path)) if is_plain else pa.BufferReader(stream.read())
                with source, pq.ParquetFile(source, buffer_size=1 << 20, pre_buffer=False) as file:
                    yield file
        except pa.ArrowException as error:
            raise ValueError(f"{self.path} cannot be read as Parquet: {error}") from None

    def batches(self, columns: Sequence[Column], fields: Sequence[int]) -> Iterator[Rows]:
        names, row = [self.names[field] for field in fields], 1
        with self._open() as file:
            stored = [name for name in dict.fromkeys(names) if name not in self.partition]
            for batch in file.iter_batches(max(BATCH_CELLS // len(names), 1024), columns=stored):
                cells = {key: pa.repeat(value, len(batch)) for key, value in self.partition.items()}
                cells |= {name: batch[name] for name in stored}
                arrays = [
                    _convert(mark_missing(cells[name], self.markers), column)
                    for name, column in zip(names, columns, strict=True)
                ]
                span = Span(self.path, range(row, row + batch.num_rows), "row")
                row += batch.num_rows
                yield Rows(pa.table(arrays, [column.name for column in columns]), [span])


def _convert(array: pa.Array, column: Column) -> pa.Array:
    """Categories are text wherever they come from, so that a model reads either format."""
    is_category = column.kind is Kind.TEXT
    return array.cast(pa.string()).dictionary_encode() if is_category else array
