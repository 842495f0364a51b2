"""Works out from its first lines how a delimited file is laid out."""

import csv
import re
import unicodedata
from collections import Counter
from dataclasses import dataclass, replace
from itertools import pairwise, zip_longest
from pathlib import Path

from gpuboost.data.files.options import ReadOptions
from gpuboost.data.files.rows import match_names
from gpuboost.data.files.sources import find_encoding, open_text
from gpuboost.data.notation import Notation
from gpuboost.data.schema import Schema
from gpuboost.data.text import NUMBER_LIKE, TextParser, find_decimal_mark

MAX_COLUMNS = 100_000
_SAMPLE_LINES = 500
_SAMPLE_CHARACTERS = 1 << 20
_MOST_TITLE_ROWS = 30
# In order of preference, since a decimal comma divides every line of a file just as evenly.
_DELIMITERS = "\t;|,"

csv.field_size_limit(max(csv.field_size_limit(), 1 << 26))


@dataclass(frozen=True)
class Layout:
    encoding: str
    delimiter: str
    n_skipped: int  # Lines above the first row of data.
    names: list[str]  # One for each field; empty where the header gives none.
    has_header: bool
    samples: list[set[str]]  # Each field's values in the first lines.
    numeric: frozenset[int]  # The fields that hold mostly numbers there.
    is_double_spaced: bool
    parser: TextParser  # With the decimal mark that the first lines show, and notes on them.


@dataclass(frozen=True)
class _Row:
    line: int
    last_line: int  # A quoted field may hold line ends.
    cells: list[str]


def is_blank(cells: list[str]) -> bool:
    """Whether a row has only spaces, a code fence or the end-of-file mark of DOS."""
    return not any(cell.strip(" \t\n\xa0\ufeff\x1a`") for cell in cells)


def _split(lines: list[str], delimiter: str, n_skipped: int) -> list[_Row]:
    reader = csv.reader(lines[n_skipped:], delimiter=delimiter, skipinitialspace=True)
    rows = []
    last = n_skipped
    for cells in reader:
        first, last = last + 1, n_skipped + reader.line_num
        if not is_blank(cells):
            rows.append(_Row(first, last, list(map(str.strip, cells))))
    return rows


def _usual_width(rows: list[_Row]) -> tuple[int, int]:
    """Return the commonest number of fields, and how many rows have it."""
    counts = Counter(len(row.cells) for row in rows)
    return max(counts.items(), key=lambda pair: (pair[1], pair[0]), default=(1, 0))


def _choose_delimiter(lines: list[str], n_skipped: int) -> str:
    fits = {}
    for delimiter in filter("".join(lines).__contains__, _DELIMITERS):
        rows = _split(lines, delimiter, n_skipped)
        width, count = _usual_width(rows)
        if width > 1:
            fits[delimiter] = count / len(rows)
    if fits:
        return max(fits, key=lambda delimiter: fits[delimiter])
    words = lines[-1].split()
    return " " if len(words) > 1 and all(map(NUMBER_LIKE.fullmatch, words)) else ","


def _by_field(rows: list[_Row]) -> list[tuple[str, ...]]:
    return list(zip_longest(*(row.cells for row in rows), fillvalue=""))


def _numeric_fields(rows: list[_Row], missing: frozenset[str]) -> frozenset[int]:
    def is_numeric(cells: tuple[str, ...]) -> bool:
        numbers = set(filter(NUMBER_LIKE.fullmatch, set(cells) - missing))
        return bool(numbers) and (
            sum(1 if cell in numbers else -(cell not in missing) for cell in cells) > 0
        )

    return frozenset(at for at, cells in enumerate(_by_field(rows)) if is_numeric(cells))


def _is_header(
    row: _Row, below: list[_Row], numeric: frozenset[int], missing: frozenset[str]
) -> bool | None:
    """Whether a row names the columns, or None if it could as well be data."""
    cells = dict(enumerate(row.cells))
    above_numbers = [cells[i] for i in sorted(numeric & cells.keys())]
    above_numbers = [cell for cell in above_numbers if cell not in missing]
    numbers = [cell for cell in above_numbers if NUMBER_LIKE.fullmatch(cell)]
    # Years and positions are names as often as they are values.
    counts_up = all(cell.isascii() and cell.isdigit() for cell in numbers) and (
        list(map(int, numbers)) == sorted(set(map(int, numbers)))
    )
    if len(numbers) < len(above_numbers):
        return True if counts_up else None
    if numbers:
        whole = list(map(int, numbers)) if counts_up else []
        is_run = len(whole) > 3 and whole[-1] - whole[0] == len(whole) - 1
        return None if is_run else False
    if not below and any(map(NUMBER_LIKE.fullmatch, row.cells)):
        return False
    pairs = zip(row.cells, _by_field(below), strict=False)
    n_seen = sum(cell in values for cell, values in pairs if cell)
    return 2 * n_seen < sum(map(bool, row.cells))


def _find_start(
    rows: list[_Row], width: int, numeric: frozenset[int], missing: frozenset[str]
) -> int:
    """Return the index of the header or of the first data row, below any titles."""
    used = {at for at, cells in enumerate(_by_field(rows[len(rows) // 2 :])) if any(cells)}

    def is_header(index: int) -> bool | None:
        return _is_header(rows[index], rows[index + 1 :], numeric, missing)

    def n_filled(row: _Row) -> int:  # An index column has no name.
        return 1 + sum(map(bool, row.cells[1:]))

    top = rows[:_MOST_TITLE_ROWS]
    fullest = min(max(map(n_filled, top)), len(used | {0}), width)
    first_full = next(index for index, row in enumerate(top) if n_filled(row) >= fullest)
    if is_header(first_full) is not False:
        return first_full
    # The fullest row is data: the table starts at a header with gaps, or at sparser data.
    for index in range(first_full - 1, -1, -1):
        is_title = n_filled(rows[index]) == 1 and len(rows[index].cells) < width
        if is_title:
            return index + 1
        if is_header(index) is not False:
            return index if n_filled(rows[index]) > 1 or width <= 2 else index + 1
    return 0


def _header_names(path: Path, row: _Row, width: int) -> list[str]:
    names = [unicodedata.normalize("NFC", " ".join(cell.split())) for cell in row.cells]
    names[0] = names[0].removeprefix("# ")
    for name, count in Counter(filter(None, names)).items():
        if count > 1:
            raise ValueError(
                f"{path}, line {row.line}: {count} columns are named {name!r}. Rename them, or "
                "set --skip-rows if the names are on a later line."
            )
    return names[:width] if not any(names[width:]) else names


def _first_lines(path: Path, encoding: str, n_skipped: int) -> list[str]:
    lines = []
    size = 0
    with open_text(path, encoding) as text:
        for line in text:
            lines.append(line.removeprefix("\ufeff"))
            size += len(line)
            n_lines = len(lines) - n_skipped
            if n_lines >= _SAMPLE_LINES or (size > _SAMPLE_CHARACTERS and n_lines > 8):
                break
    return lines


def _first_rows(
    path: Path, lines: list[str], options: ReadOptions, like: Schema | None
) -> tuple[str, list[_Row]]:
    """Return the delimiter, and the rows of the first lines."""
    n_skipped = options.skip_rows or 0
    if is_blank(lines[n_skipped:]):
        raise ValueError(f"{path} is empty.")
    stated = re.fullmatch(r'"?sep=(.)"?\W*', lines[0], re.IGNORECASE)
    n_skipped = max(n_skipped, 1) if stated else n_skipped
    delimiter = options.delimiter or (stated[1] if stated else _choose_delimiter(lines, n_skipped))
    is_one_column = like and like.feature_names == [lines[n_skipped:][0].strip('"\n')]
    if like and is_one_column and like.notation.decimal == "," and not options.delimiter:
        delimiter = ";"  # Its commas are decimal marks.
    rows = _split(lines, delimiter, n_skipped)
    if not rows:
        raise ValueError(f"{path} is empty.")
    if (width := _usual_width(rows)[0]) > MAX_COLUMNS:
        raise ValueError(
            f"{path} has {width:,} columns; the limit is {MAX_COLUMNS:,}. LIBSVM has none."
        )
    return delimiter, rows


def _find_header(
    path: Path,
    rows: list[_Row],
    numeric: frozenset[int],
    parser: TextParser,
    options: ReadOptions,
    like: Schema | None,
) -> tuple[int, bool]:
    """Return the index of the table's first row, and whether that names the columns."""
    if like and like.feature_names and options.header is not False:
        wanted = [name for at, name in enumerate(like.feature_names) if at not in like.left_out]
        for index, row in enumerate(rows[: _MOST_TITLE_ROWS if options.skip_rows is None else 1]):
            if len(row.cells) >= len(wanted) and None not in match_names(wanted, row.cells):
                is_title = len(row.cells) == 1 < _usual_width(rows)[0]
                if not (is_title or all(map(NUMBER_LIKE.fullmatch, wanted))):
                    return index, True
    start = 0
    has_header = options.header
    if options.skip_rows is None:
        start = _find_start(rows, _usual_width(rows)[0], numeric, parser.missing)
    if has_header is None:
        has_header = _is_header(rows[start], rows[start + 1 :], numeric, parser.missing)
    if has_header is None:
        shown = str(parser.given.delimiter).join(rows[start].cells)[:60]
        raise ValueError(
            f"{path}, line {rows[start].line}: {shown!r} could be column names or data; set "
            "--header or --no-header."
        )
    return start, has_header


def _below_dashes(path: Path, row: _Row, keeps_empty_rows: bool, notes: list[str]) -> int | None:
    """Return the lines to skip for a first row of dashes, or None if it is a missing value."""
    if not keeps_empty_rows:
        notes.append(f"{path}: line {row.last_line} has only dashes, and is skipped.")
        return row.last_line
    if len(row.cells) > 1:
        raise ValueError(
            f"{path}, line {row.line} has only dashes, which could be units or missing values. "
            "Delete the line, or empty its fields."
        )
    return None


def find_layout(
    path: Path, options: ReadOptions, like: Schema | None, keeps_empty_rows: bool
) -> Layout:
    model = like.notation if like else Notation()
    encoding = options.encoding or find_encoding(path, model.encoding)
    lines = _first_lines(path, encoding, options.skip_rows or 0)
    delimiter, rows = _first_rows(path, lines, options, like)
    parser = TextParser(replace(options.notation, delimiter=delimiter), model)
    notes = parser.notes
    width = _usual_width(rows)[0]
    numeric = _numeric_fields(rows[len(rows) // 2 :] if len(rows) > 1 else [], parser.missing)
    start, has_header = _find_header(path, rows, numeric, parser, options, like)
    first, data = rows[start], rows[start + has_header :]
    names = _header_names(path, first, width) if has_header else [f"f{i}" for i in range(width)]
    samples = [set(cells) - {""} for cells in _by_field(data)]
    samples += [set()] * (len(names) - len(samples))
    if start:
        notes.append(f"{path}: the table starts on line {first.line}; the text above is skipped.")
    if not has_header and options.header is None and (like or options.format != "csv"):
        notes.append(f"{path}: line {first.line} is read as data, since it has no column names.")
    notes += [
        f"{path}: column {at + 1} has no name, and is left out."
        for at, name in enumerate(names)
        if not name and samples[at]
    ]
    shown = find_decimal_mark(set().union(*(samples[at] for at in numeric if at < len(samples))))
    parser.seen = Notation(decimal=options.decimal or shown)
    n_skipped = first.last_line if has_header else first.line - 1
    if has_header and data and not "".join(data[0].cells).strip("-–="):
        n_skipped = _below_dashes(path, data[0], keeps_empty_rows, notes) or n_skipped
    elif keeps_empty_rows and not has_header and not start:
        is_empty = [delimiter in line and not line.strip(delimiter + "\n") for line in lines]
        while n_skipped > (options.skip_rows or 0) and is_empty[n_skipped - 1]:
            n_skipped -= 1
    is_double_spaced = len(rows) > 2 and all(b.line > a.last_line + 1 for a, b in pairwise(rows))
    return Layout(
        encoding,
        delimiter,
        n_skipped,
        names,
        has_header,
        samples,
        numeric,
        is_double_spaced,
        parser,
    )
