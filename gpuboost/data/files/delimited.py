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

from gpuboost.data.files.layout import find_layout, is_blank
from gpuboost.data.files.options import ReadOptions
from gpuboost.data.files.rows import Span
from gpuboost.data.files.sources import open_text
from gpuboost.data.schema import Schema
from gpuboost.data.text import is_zero_padded

CHUNK_CHARACTERS = 16 << 20
_MOST_SAMPLED_CLASSES = 100
_TOTALS = ("total", "totals", "grand total", "sum")

Cells = list[pa.Array]  # One array for each field.


class DelimitedFile:
    is_typed = False
    index = ()  # pandas writes its index without a name, or else as any other column.

    def __init__(
        self, path: Path, options: ReadOptions, like: Schema | None, keeps_empty_rows: bool
    ) -> None:
        self.path = path
        self.layout = layout = find_layout(path, options, like, keeps_empty_rows)
        self.names = layout.names
        self.has_header = layout.has_header
        self.parser = layout.parser
        self._keeps_empty_rows = keeps_empty_rows
        self._n_empty = 0
        self.totals_place = ""  # Set once it is read, if the last row says "Total" or the like.

    def looks_numeric(self, position: int) -> bool:
        return position in self.layout.numeric

    def may_hold_classes(self, position: int) -> bool:
        """Whether a column of labels is worth reading as text, to keep their spelling."""
        sample = self.layout.samples[position]
        return len(sample) <= _MOST_SAMPLED_CLASSES or any(map(is_zero_padded, sample))

    def batches(
        self, positions: Sequence[int], as_numbers: Sequence[bool]
    ) -> Iterator[tuple[Cells, Span]]:
        """Yield the fields as text, or as floats where that is asked for and they are plain."""
        wanted = list(zip(positions, as_numbers, strict=True))
        numeric = {at for at, as_number in wanted if as_number}
        numeric -= {at for at, as_number in wanted if not as_number}
        self._n_empty = 0
        for cells, span in self._chunks(numeric):
            is_total = any(str(each[-1]).strip().lower() in _TOTALS for each in cells[:3])
            self.totals_place = span.locate(-1) if is_total else ""
            yield (
                [self._as_floats(cells[at]) if is_plain else cells[at] for at, is_plain in wanted],
                span,
            )
        if self._n_empty:
            fate = "read as missing values" if self._keeps_empty_rows else "skipped"
            self.parser.notes.append(
                f"{self.path}: {self._n_empty:,} rows of empty fields are {fate}."
            )
        if self.totals_place:
            self.parser.notes.append(
                f"{self.totals_place} looks like a row of totals, but is read as data."
            )

    def _chunks(self, numeric: set[int]) -> Iterator[tuple[Cells, Span]]:
        with open_text(self.path, self.layout.encoding) as text:
            line = 1 + sum(1 for _ in itertools.islice(text, self.layout.n_skipped))
            while chunk := _read_chunk(text):
                cells = self._parse_quickly(chunk, numeric)
                if cells is None and numeric:
                    cells = self._parse_quickly(chunk, set())
                if cells is None:
                    cells, lines, n_lines = self._parse_carefully(chunk, text, line)
                    span = Span(self.path, lines)
                else:
                    n_lines = len(cells[0])
                    span = Span(self.path, range(line, line + n_lines))
                line += n_lines
                if len(span.lines):
                    yield cells, span

    def _plain_numbers(self) -> tuple[pa.DataType, str]:
        """Return the type and decimal mark of the numbers that can be read only one way."""
        mark = self.parser.seen.decimal
        is_certain = mark or self.parser.mark_for(".") == "."
        return pa.float64() if is_certain else pa.int64(), mark or "."

    def _as_floats(self, cells: pa.Array) -> pa.Array:
        """Return text as it is if it needs the slower rules, which know every way to write it."""
        numbers = cells
        if pa.types.is_string(cells.type):
            kind, mark = self._plain_numbers()
            text = pc.ascii_trim_whitespace(cells)
            text = pc.if_else(pc.is_in(text, pa.array(self.parser.missing)), None, text)
            if mark == ",":  # A point must make the cast fail.
                text = pc.replace_substring(pc.replace_substring(text, ".", "!"), ",", ".")
            try:
                text[:64].cast(kind)  # Arrow is slow to refuse many values.
                numbers = text.cast(kind)
            except pa.ArrowInvalid:
                return cells
        return numbers.cast(pa.float64(), safe=False)

    def _parse_quickly(self, chunk: str, numeric: set[int]) -> Cells | None:
        layout = self.layout
        content = chunk.encode()
        has_quotes = b'"' in content
        if has_quotes:
            last_line = content[content.rfind(b"\n", 0, -1) + 1 :]
            if last_line.count(b'"') % 2 or f'{layout.delimiter} "'.encode() in content:
                return None
        number, mark = self._plain_numbers()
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
                    null_values=list(self.parser.missing),
                    decimal_point=mark,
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
    ) -> tuple[Cells, np.ndarray, int]:
        """Return the cells, each row's line, and the number of lines read."""
        width = len(self.names)
        n_lines = chunk.count("\n")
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
                is_row = self._is_empty_row(row)
                self._n_empty += is_row
                if not (is_row and self._keeps_empty_rows):
                    continue
                row = [""] * width
            if len(row) != width:
                if (len(row) < width and any(self.names[len(row) :])) or not is_blank(row[width:]):
                    raise self._ragged(line, row)
                row = (row + [""] * width)[:width]
            rows.append(row)
            lines.append(line)
        cells = [pa.array(field, pa.string()) for field in zip(*rows, strict=True)]
        return cells, np.array(lines, np.int64), reader.line_num

    def _is_empty_row(self, row: list[str]) -> bool:
        """Whether a blank line stands for a row. In one column it has no separators to show it."""
        if len(self.names) > 1:
            return len(row) > 1
        return not self.layout.is_double_spaced and not "".join(row).strip()

    def _ragged(self, line: int, row: list[str]) -> ValueError:
        width = len(self.names)
        if len(row) < width:
            detail = f"it ends before column {next(filter(None, self.names[len(row) :]))!r}"
        else:
            detail = f"text that holds {self.layout.delimiter!r} needs quotes around it"
        return ValueError(
            f"{self.path}, line {line} has {len(row)} fields, but the table has {width}; {detail}."
        )


def _read_chunk(text: IO[str]) -> str:
    """Return whole lines of which the last is not blank; those that end a file are no rows."""
    chunk = text.read(CHUNK_CHARACTERS) + text.readline()
    more = [chunk[-2:]]
    while more[-1] in ("\n", "\n\n"):
        more.append(text.readline())
    chunk = (chunk + "".join(more[1:])).removeprefix("\ufeff").rstrip("\n")
    return chunk and chunk + "\n"


def _may_have_blank_row(cells: Cells) -> bool:
    is_empty = None
    for field in cells:
        is_text = pa.types.is_string(field.type)
        empty = pc.equal(pc.utf8_trim_whitespace(field), "") if is_text else field.is_null()
        is_empty = empty if is_empty is None else pc.and_(is_empty, empty)
        if not is_empty.true_count:
            return False
    return True
