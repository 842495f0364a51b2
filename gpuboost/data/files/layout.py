"""Works out from its first lines how a delimited file is laid out."""

import csv
import re
import unicodedata
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

from gpuboost.data.files.cells import NUMBER_LIKE, Spelling, find_decimal_mark
from gpuboost.data.files.options import Options
from gpuboost.data.files.sources import find_encoding, open_text

MAX_COLUMNS = 100_000
_SAMPLE_LINES = 500
_SAMPLE_CHARACTERS = 1 << 20
_MOST_TITLE_ROWS = 30
# In order of preference, since a decimal comma divides every line of a file just as evenly.
_DELIMITERS = "\t;|,"
_NUMBER = re.compile(NUMBER_LIKE)

csv.field_size_limit(max(csv.field_size_limit(), 1 << 26))


@dataclass(frozen=True)
class Layout:
    encoding: str
    delimiter: str
    n_skipped: int  # Lines above the first row of data.
    names: list[str]  # One for each field; empty where the header gives none.
    has_header: bool
    numeric: frozenset[int]  # The fields that hold mostly numbers in the first lines.
    spelling: Spelling
    notes: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class _Row:
    line: int
    last_line: int  # A quoted field may hold line ends.
    cells: list[str]


def is_blank(cells: list[str]) -> bool:
    """Whether a row has only spaces, a code fence or the end-of-file mark of DOS."""
    return not any(cell.strip(" \t\xa0\ufeff\x1a`") for cell in cells)


def _split(lines: list[str], delimiter: str, n_skipped: int) -> list[_Row]:
    reader = csv.reader(lines[n_skipped:], delimiter=delimiter, skipinitialspace=True)
    rows, last = [], n_skipped
    for cells in reader:
        first, last = last + 1, n_skipped + reader.line_num
        if not is_blank(cells):
            rows.append(_Row(first, last, [cell.strip() for cell in cells]))
    return rows


def _usual_width(rows: list[_Row]) -> tuple[int, int]:
    """Return the commonest number of fields, and how many rows have it."""
    counts = Counter(len(row.cells) for row in rows)
    return max(counts.items(), key=lambda pair: (pair[1], pair[0]), default=(1, 0))


def _choose_delimiter(lines: list[str], n_skipped: int) -> str:
    fits = {}
    for delimiter in _DELIMITERS:
        rows = _split(lines, delimiter, n_skipped)
        width, count = _usual_width(rows)
        if width > 1:
            fits[delimiter] = count / len(rows)
    if fits:
        return max(fits, key=lambda delimiter: fits[delimiter])
    words = lines[-1].split()
    return " " if len(words) > 1 and all(map(_NUMBER.fullmatch, words)) else ","


def _numeric_fields(rows: list[_Row], width: int, spelling: Spelling) -> frozenset[int]:
    votes = [0] * width
    for row in rows:
        for index, cell in enumerate(row.cells[:width]):
            if cell not in spelling.missing_numbers:
                votes[index] += 1 if _NUMBER.fullmatch(cell) else -1
    return frozenset(index for index, vote in enumerate(votes) if vote > 0)


def _is_header(
    row: _Row, below: list[_Row], numeric: frozenset[int], spelling: Spelling
) -> bool | None:
    """Whether a row names the columns, or None if it could as well be data."""
    cells = dict(enumerate(row.cells))
    above_numbers = [cells[i] for i in sorted(numeric & cells.keys())]
    above_numbers = [cell for cell in above_numbers if cell not in spelling.missing_numbers]
    numbers = [cell for cell in above_numbers if _NUMBER.fullmatch(cell)]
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
    if not below and any(map(_NUMBER.fullmatch, row.cells)):
        return False
    seen = {pair for each in below for pair in enumerate(each.cells)}
    named = [pair for pair in cells.items() if pair[1]]
    return 2 * sum(pair in seen for pair in named) < len(named)


def _find_start(rows: list[_Row], width: int, numeric: frozenset[int], spelling: Spelling) -> int:
    """Return the index of the header or of the first data row, below any titles."""
    used = {i for row in rows[len(rows) // 2 :] for i, cell in enumerate(row.cells) if cell}

    def is_header(index: int) -> bool | None:
        return _is_header(rows[index], rows[index + 1 :], numeric, spelling)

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


def find_layout(path: Path, options: Options) -> Layout:
    encoding = options.encoding or find_encoding(path)
    n_skipped, lines, size = options.skip_rows or 0, [], 0
    with open_text(path, encoding) as text:
        for line in text:
            lines.append(line.removeprefix("\ufeff"))
            size += len(line)
            n_lines = len(lines) - n_skipped
            if n_lines >= _SAMPLE_LINES or (size > _SAMPLE_CHARACTERS and n_lines > 8):
                break
    if not _split(lines, ",", n_skipped):
        raise ValueError(f"{path} is empty.")
    stated = re.fullmatch(r'"?sep=(.)"?\W*', lines[0], re.IGNORECASE)
    n_skipped = max(n_skipped, 1) if stated else n_skipped
    delimiter = options.delimiter or (stated[1] if stated else _choose_delimiter(lines, n_skipped))
    rows = _split(lines, delimiter, n_skipped)
    if not rows:
        raise ValueError(f"{path} is empty.")
    width, _ = _usual_width(rows)
    if width > MAX_COLUMNS:
        raise ValueError(
            f"{path} has {width:,} columns; the limit is {MAX_COLUMNS:,}. LIBSVM has none."
        )
    spelling = Spelling.of(options)
    lower = rows[len(rows) // 2 :] if len(rows) > 1 else []
    numeric = _numeric_fields(lower, width, spelling)
    start = 0 if options.skip_rows is not None else _find_start(rows, width, numeric, spelling)
    first, below = rows[start], rows[start + 1 :]
    has_header = options.header
    if has_header is None:
        has_header = _is_header(first, below, numeric, spelling)
    if has_header is None:
        raise ValueError(
            f"{path}, line {first.line}: {delimiter.join(first.cells)[:60]!r} could be column "
            "names or data; set --header or --no-header."
        )
    names = _header_names(path, first, width) if has_header else [f"f{i}" for i in range(width)]
    notes = []
    if start:
        notes.append(f"{path}: the table starts on line {first.line}; the text above is skipped.")
    if not has_header and options.header is None:
        notes.append(f"{path}: line {first.line} is read as data, since it has no column names.")
    filled = {index for row in below for index, cell in enumerate(row.cells) if cell}
    notes += [
        f"{path}: column {index + 1} has no name, and is left out."
        for index, name in enumerate(names)
        if not name and index in filled
    ]
    data = below if has_header else rows[start:]
    numbers = {row.cells[i] for row in data for i in numeric if i < len(row.cells)}
    mark = options.decimal or find_decimal_mark(numbers) or ("." if delimiter == "," else None)
    spelling = Spelling.of(options, mark, points_may_group=delimiter == ";")
    n_skipped = first.last_line if has_header else first.line - 1
    if has_header and below and not "".join(below[0].cells).strip("-–="):
        n_skipped = below[0].last_line
        notes.append(f"{path}: line {n_skipped} has only dashes, and is skipped.")
    return Layout(encoding, delimiter, n_skipped, names, has_header, numeric, spelling, notes)
