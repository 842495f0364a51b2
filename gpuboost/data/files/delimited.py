"""Reads CSV and its relatives chunk by chunk.

Arrow parses a chunk in which each line is one full row. Any other chunk goes through the standard
library's parser, which is slower but knows the line of every row and of every fault.
"""

import csv
import io
import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from gpuboost.data.files.cells import Column, Kind
from gpuboost.data.files.layout import find_layout, is_blank
from gpuboost.data.files.options import Options
from gpuboost.data.files.rows import Rows, Span
from gpuboost.data.files.sources import open_text

CHUNK_CHARACTERS = 16 << 20
_TOTALS = ("total", "totals", "grand total", "sum")

Cells = list[pa.Array]  # One array for each field.


class DelimitedFile:
    def __init__(self, path: Path, options: Options, notes: list[str]) -> None:
        self.path, self.notes, self.layout = path, notes, find_layout(path, options)
        self.names, self.has_header = self.layout.names, self.layout.has_header
        notes += self.layout.notes

    def batches(self, columns: Sequence[Column], fields: Sequence[int]) -> Iterator[Rows]:
        layout, n_blank, last_row = self.layout, 0, ""
        with open_text(self.path, layout.encoding) as text:
            line = 1 + sum(1 for _ in itertools.islice(text, layout.n_skipped))
            while chunk := text.read(CHUNK_CHARACTERS) + text.readline():
                chunk = chunk.removeprefix("\ufeff") + "\n" * (chunk[-1] != "\n")
                numeric = {
                    field
                    for column, field in zip(columns, fields, strict=True)
                    if column.kind is Kind.NUMBER
                    or (column.kind in (Kind.ANY, Kind.ORDERED) and field in layout.numeric)
                }
                body = chunk.rstrip("\n") + "\n"  # Without blank lines at its end.
                cells = self._parse_quickly(body, numeric)
                if cells is None and numeric:
                    cells = self._parse_quickly(body, set())
                if cells is None:
                    cells, lines, n_lines, n_dropped = self._parse_carefully(chunk, text, line)
                    span, n_blank = Span(self.path, lines), n_blank + n_dropped
                else:
                    span = Span(self.path, range(line, line + len(cells[0])))
                    n_lines = len(cells[0]) + len(chunk) - len(body)
                line += n_lines
                if not len(span.lines):
                    continue
                is_total = any(str(each[-1]).strip().lower() in _TOTALS for each in cells[:3])
                last_row = span.locate(-1) if is_total else ""
                arrays = [
                    column.convert(cells[field], layout.spelling, span.locate)
                    for column, field in zip(columns, fields, strict=True)
                ]
                yield Rows(pa.table(arrays, [column.name for column in columns]), [span])
        if n_blank:
            self.notes.append(f"{self.path}: {n_blank:,} rows of empty fields are skipped.")
        if last_row:
            self.notes.append(f"{last_row} looks like a row of totals, but is read as data.")

    def _parse_quickly(self, chunk: str, numeric: set[int]) -> Cells | None:
        layout, content = self.layout, chunk.encode()
        has_quotes = b'"' in content
        if has_quotes:
            last_line = content[content.rfind(b"\n", 0, -1) + 1 :]
            if last_line.count(b'"') % 2 or f'{layout.delimiter} "'.encode() in content:
                return None
        mark = layout.spelling.usual_mark
        # With no sign of the decimal mark yet, only whole numbers are certain.
        number = pa.int64() if mark is None and layout.spelling.points_may_group else pa.float64()
        types = {str(i): number if i in numeric else pa.string() for i in range(len(self.names))}
        try:
            table = pyarrow.csv.read_csv(
                pa.BufferReader(content),
                pyarrow.csv.ReadOptions(
                    column_names=list(types), block_size=max(1 << 20, 1024 * len(types))
                ),
                pyarrow.csv.ParseOptions(delimiter=layout.delimiter, ignore_empty_lines=False),
                pyarrow.csv.ConvertOptions(
                    check_utf8=False,
                    column_types=types,
                    null_values=layout.spelling.missing_numbers,
                    decimal_point=mark or ".",
                ),
            )
        except pa.ArrowInvalid:
            return None
        if has_quotes and table.num_rows != content.count(b"\n"):
            return None
        cells = [column.combine_chunks() for column in table.columns]
        return None if _may_have_blank_row(cells) else cells

    def _parse_carefully(
        self, chunk: str, rest: IO[str], first_line: int
    ) -> tuple[Cells, np.ndarray, int, int]:
        """Return the cells, each row's line, the lines read and the rows of empty fields."""
        width, n_lines, n_dropped = len(self.names), chunk.count("\n"), 0
        source = itertools.chain(io.StringIO(chunk), iter(rest.readline, ""))
        reader = csv.reader(
            source, delimiter=self.layout.delimiter, skipinitialspace=True, strict=True
        )
        rows, lines = [], []
        while reader.line_num < n_lines:  # A quoted field may run on into the next chunk.
            line = first_line + reader.line_num
            try:
                row = next(reader)
            except csv.Error:
                raise ValueError(
                    f"{self.path}, line {line}: a field opens with a quote that does not close "
                    'at its end. A quote inside a quoted field is written twice ("").'
                ) from None
            # In a file of one column, "" is how a missing value is written.
            if is_blank(row) and (width > 1 or row != [""]):
                n_dropped += len(row) > 1
                continue
            if len(row) != width:
                if (len(row) < width and any(self.names[len(row) :])) or not is_blank(row[width:]):
                    raise self._ragged(line, row)
                row = (row + [""] * width)[:width]
            rows.append(row)
            lines.append(line)
        cells = [pa.array(field, pa.string()) for field in zip(*rows, strict=True)]
        return cells, np.array(lines, np.int64), reader.line_num, n_dropped

    def _ragged(self, line: int, row: list[str]) -> ValueError:
        width = len(self.names)
        if len(row) < width:
            detail = f"it ends before column {next(filter(None, self.names[len(row) :]))!r}"
        else:
            detail = f"text that holds {self.layout.delimiter!r} needs quotes around it"
        return ValueError(
            f"{self.path}, line {line} has {len(row)} fields, but the table has {width}; {detail}."
        )


def _may_have_blank_row(cells: Cells) -> bool:
    is_empty = None
    for field in cells:
        is_text = pa.types.is_string(field.type)
        empty = pc.equal(pc.utf8_trim_whitespace(field), "") if is_text else field.is_null()
        is_empty = empty if is_empty is None else pc.and_(is_empty, empty)
        if not is_empty.true_count:
            return False
    return True
