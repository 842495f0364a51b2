"""Reads Parquet, whose columns already have types."""

import io
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from gpuboost.data.files.rows import Span
from gpuboost.data.files.sources import open_bytes
from gpuboost.data.text import TextParser

BATCH_CELLS = 1 << 23


class ParquetFile:
    """`partition` holds the columns that the names of its folders give."""

    has_header = is_typed = True
    totals_place = ""

    def __init__(
        self, path: Path, parser: TextParser, partition: dict[str, Any], batch_rows: int | None
    ) -> None:
        self.path = path
        self.parser = parser
        self.batch_rows = batch_rows
        with self._open() as file:
            schema = file.schema_arrow
        # pandas stores its index as columns, and one without a name under a name of its own.
        index = (schema.pandas_metadata or {}).get("index_columns", [])
        self.index = [name for name in schema.names if name in index]
        self.partition = {key: value for key, value in partition.items() if key not in schema.names}
        self.names = [
            "" if name in self.index and name.startswith("__index_level_") else name
            for name in (*schema.names, *self.partition)
        ]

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

    def looks_numeric(self, position: int) -> bool:
        return False

    def may_hold_classes(self, position: int) -> bool:
        return False

    def batches(
        self, positions: Sequence[int], as_numbers: Sequence[bool]
    ) -> Iterator[tuple[list[pa.Array], Span]]:
        names = [self.names[position] for position in positions]
        row = 1
        stored = [name for name in dict.fromkeys(names) if name not in self.partition]
        n_rows = self.batch_rows or max(BATCH_CELLS // len(names), 1024)
        with self._open() as file:
            for batch in file.iter_batches(n_rows, columns=stored):
                cells = {key: pa.repeat(value, len(batch)) for key, value in self.partition.items()}
                cells |= {name: batch[name] for name in stored}
                span = Span(self.path, range(row, row + len(batch)), "row")
                row += len(batch)
                yield [cells[name] for name in names], span
