"""Turns a column's text into numbers, booleans, dates or categories."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from enum import Enum
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gpuboost.data.files.options import Options

Locate = Callable[[int], str]  # Names the file and line of a row.

_MISSING = ("", "?", "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NULL", "null", "\\N")
# These are often real categories, but never numbers.
_MISSING_NUMBERS = ("None", "none", "na", "NaT", "-", "--", ".")
# What a reader would call a number, whether or not it can be converted.
NUMBER_LIKE = (
    r"[-+−(]?[$€£¥]? ?[-+−]?(?:[0-9][0-9.,' \xa0]*|[.,][0-9]+)(?:[eE][-+]?[0-9]+)?"
    r" ?[-%$€£¥)]?|[-+]?(?:inf|Inf|Infinity)"
).replace("\\xa0", "\xa0\u202f")
_MONTH = "(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_DATE_LIKE = (
    rf"(?:[0-9]{{1,4}}(?:/[0-9]{{1,2}}/|-[0-9]{{1,2}}-|\.[0-9]{{1,2}}\.|[- ]{_MONTH}[- ])"
    rf"|{_MONTH} [0-9]{{1,2}},? )[0-9]{{2,4}}(?:[ T].*)?"
)
_WITH_UNIT = r"[-+]?[0-9][0-9.,]* [\pL°/]{1,4}"
_GROUPING = {".": ",' \xa0\u202f", ",": ".' \xa0\u202f"}  # By decimal mark.
_NUMERALS = {
    mark: rf"[-+]?(?:[1-9][0-9]{{0,2}}(?:[{grouping}][0-9]{{3}})+|[0-9]*)(?:[{mark}][0-9]*)?"
    r"(?:[eE][-+]?[0-9]+)?|[-+]?(?i:inf|infinity|nan)"
    for mark, grouping in _GROUPING.items()
}


class Kind(Enum):
    """What a column holds. The first two narrow to one of the others at its first values."""

    ANY = "value"
    ORDERED = "number, boolean or date"
    NUMBER = "number"
    INTEGER = "integer"  # Read exactly, where a float would round.
    BOOLEAN = "boolean"
    DATE = "date"
    TEXT = "category"
    VERBATIM = "text"  # Kept exactly as written.


@dataclass(frozen=True)
class Spelling:
    """How one file writes its values."""

    missing_text: tuple[str, ...]
    missing_numbers: tuple[str, ...]
    marks: tuple[str, ...]  # The decimal marks that a column may use.
    usual_mark: str | None  # Decides where both fit, as in 1,234.
    points_may_group: bool
    date_format: str | None

    @staticmethod
    def of(options: Options, mark: str | None = None, points_may_group: bool = False) -> Spelling:
        text = _MISSING if options.na_values is None else ("", *options.na_values)
        numbers = (*text, *_MISSING, *_MISSING_NUMBERS)
        marks = (options.decimal,) if options.decimal else (".", ",")
        return Spelling(text, numbers, marks, mark, points_may_group, options.date_format)


def find_decimal_mark(numbers: Iterable[str]) -> str | None:
    """Return the mark that some of the numbers need, unless others need the other."""
    point, comma = (re.compile(_NUMERALS[mark]).fullmatch for mark in ".,")
    fits = {(bool(point(number)), bool(comma(number))) for number in numbers}
    needs_point, needs_comma = (True, False) in fits, (False, True) in fits
    return None if needs_point == needs_comma else "." if needs_point else ","


def _matches(values: pa.Array, pattern: str) -> np.ndarray:
    found = pc.match_substring_regex(values, f"^(?:{pattern})$")
    return found.fill_null(False).to_numpy(zero_copy_only=False)


def _present(values: pa.Array) -> np.ndarray:
    return values.is_valid().to_numpy(zero_copy_only=False)


def _without(values: pa.Array, markers: Iterable[Any]) -> pa.Array:
    is_marker = pc.is_in(values, pa.array(markers, values.type))
    return pc.if_else(is_marker, pa.scalar(None, values.type), values)


def mark_missing(values: pa.Array, markers: Sequence[str]) -> pa.Array:
    """Make the marked values of a typed column null. A marker -999 also stands for -999.0."""
    if markers and pa.types.is_dictionary(values.type):
        return mark_missing(values.dictionary, markers).dictionary_encode().take(values.indices)
    if markers and values.type in (pa.string(), pa.large_string()):
        return _without(values, markers)
    numbers = []
    for text in markers:
        with suppress(ValueError):
            numbers.append(float(text))
    numbers = [number for number in numbers if number == number]
    if not numbers or not (pa.types.is_floating(values.type) or pa.types.is_integer(values.type)):
        return values
    is_marker = pc.is_in(values.cast(pa.float64(), safe=False), pa.array(numbers))
    return pc.if_else(is_marker, pa.scalar(None, values.type), values)


def tidy(values: pa.Array) -> pa.Array:
    """Drop the spaces around text, and give each accent one spelling."""
    values = pc.utf8_trim(values, " \t\n\xa0\0")
    if pc.all(pc.string_is_ascii(values)).as_py() is not False:
        return values
    composed = [text and unicodedata.normalize("NFC", text) for text in values.to_pylist()]
    return pa.array(composed, pa.string())


def first_misfit(values: pa.Array, convert: Callable[[pa.Array], Any]) -> int:
    """Return the index of the first value that `convert` refuses, by bisection."""
    start, stop = 0, len(values)
    while stop - start > 1:
        middle = (start + stop) // 2
        try:
            convert(values[start:middle])
            start = middle
        except pa.ArrowInvalid:
            stop = middle
    return start


class _Misfit(Exception):
    """The distinct value at `index` is not of the kind that was tried."""

    def __init__(self, index: int, is_ambiguous: bool = False) -> None:
        self.index, self.is_ambiguous = index, is_ambiguous


def _converted(values: pa.Array, convert: Callable[[pa.Array], pa.Array]) -> pa.Array:
    try:
        convert(values[:64])  # Arrow is slow to refuse many values.
        return convert(values)
    except pa.ArrowInvalid:
        raise _Misfit(first_misfit(values, convert)) from None


def _numbers(values: pa.Array, spelling: Spelling) -> pa.Array:
    values = pc.replace_substring(values, "−", "-")
    misfits = {
        mark: np.flatnonzero(_present(values) & ~_matches(values, _NUMERALS[mark]))
        for mark in spelling.marks
    }
    marks = [mark for mark in spelling.marks if not len(misfits[mark])]
    if not marks:
        raise _Misfit(int(min(misfits.values(), key=len)[0]))
    mark = spelling.usual_mark if spelling.usual_mark in marks else marks[0]
    if len(marks) > 1 and spelling.usual_mark is None:
        doubtful = _matches(values, ".*[.,].*" if spelling.points_may_group else ".*,.*")
        if doubtful.any():
            raise _Misfit(int(doubtful.argmax()), is_ambiguous=True)
    digits = pc.replace_substring_regex(values, f"[{_GROUPING[mark]}]", "")
    return _converted(pc.replace_substring(digits, ",", "."), lambda part: part.cast(pa.float64()))


def _booleans(values: pa.Array, spelling: Spelling) -> pa.Array:
    misfits = _present(values) & ~_matches(values, "(?i:true|false)")
    if misfits.any():
        raise _Misfit(int(misfits.argmax()))
    return pc.equal(pc.ascii_lower(values), "true")


def _dates(values: pa.Array, spelling: Spelling) -> pa.Array:
    if spelling.date_format:
        dates = pc.strptime(values, spelling.date_format, "us", error_is_null=True)
        if dates.null_count < len(dates):
            dates = _converted(values, lambda part: pc.strptime(part, spelling.date_format, "us"))
            return dates.cast(pa.timestamp("us"))
    zone = "UTC" if _matches(values, r".*:[0-9.]+ ?(?:Z|[-+][0-9:]+)").any() else None
    values = pc.replace_substring_regex(values, r"^([0-9]{4})/([0-9]{2})/", r"\1-\2-")
    to_microseconds = pc.replace_substring_regex(values, r"(\.[0-9]{6})[0-9]+", r"\1")
    dates = _converted(to_microseconds, lambda part: part.cast(pa.timestamp("us", zone)))
    return dates.cast(pa.timestamp("us"))


def _integers(values: pa.Array, spelling: Spelling) -> pa.Array:
    return _converted(values, lambda part: part.cast(pa.int64()))


_INFERRED = {Kind.NUMBER: _numbers, Kind.BOOLEAN: _booleans, Kind.DATE: _dates}
_PARSERS = _INFERRED | {Kind.INTEGER: _integers}


class Column:
    """Converts one column chunk after chunk, and keeps it to one kind.

    `known` are a model's categories: a cell that spells one of them becomes exactly that one.
    """

    def __init__(self, name: str, kind: Kind = Kind.ANY, known: Iterable[str] = ()) -> None:
        self.name, self.kind, self.is_inferred = name, kind, kind is Kind.ANY
        self.known = pa.array(known, pa.string())

    def convert(self, cells: pa.Array, spelling: Spelling, locate: Locate) -> pa.Array:
        """`cells` is text, or numbers that the parser has already converted."""
        self._spelling = spelling
        if not pa.types.is_string(cells.type):
            if cells.null_count == len(cells):
                return pa.nulls(len(cells))
            self.kind = Kind.NUMBER
            return mark_missing(cells.cast(pa.float64(), safe=False), spelling.missing_text)
        if self.kind is Kind.VERBATIM:
            return cells
        encoded = cells.dictionary_encode()  # Distinct values, in order of their first rows.
        tidied = tidy(encoded.dictionary)
        if self.kind is not Kind.TEXT:
            values = _without(tidied, spelling.missing_numbers)
            if values.null_count == len(values):
                if self.kind is Kind.ANY and _without(tidied, spelling.missing_text).drop_null():
                    self.kind = Kind.TEXT  # Until `settle` has seen the whole column.
                    return self.convert(cells, spelling, locate)
                return pa.nulls(len(cells))
            try:
                return self._parse(values, spelling).take(encoded.indices)
            except _Misfit as misfit:
                if misfit.is_ambiguous or self.kind is not Kind.ANY:
                    row = pc.index(encoded.indices, misfit.index).as_py()
                    value = values[misfit.index].as_py()
                    raise self._refusal(locate(row), value, misfit.is_ambiguous) from None
                self.kind = Kind.TEXT
        values = _without(tidied, spelling.missing_text)
        if len(self.known):
            exact = pc.index_in(encoded.dictionary, self.known)
            codes = pc.coalesce(exact, pc.index_in(tidied, tidy(self.known)))
            values = pc.coalesce(self.known.take(codes), values)
        return values.dictionary_encode().take(encoded.indices)

    def _parse(self, values: pa.Array, spelling: Spelling) -> pa.Array:
        misfits = []
        for kind in [self.kind] if self.kind in _PARSERS else _INFERRED:
            try:
                parsed = _PARSERS[kind](values, spelling)
            except _Misfit as misfit:
                misfits.append(misfit)
                continue
            self.kind = kind
            return mark_missing(parsed, spelling.missing_text)
        raise max(misfits, key=lambda misfit: (misfit.is_ambiguous, misfit.index))

    def _refusal(self, place: str, value: str, is_ambiguous: bool = False) -> ValueError:
        start = f"{place}, column {self.name!r}: {value[:60]!r}"
        if is_ambiguous:
            return ValueError(
                f"{start} could have decimals or thousands; set --decimal to '.' or ','."
            )
        if self.kind is Kind.DATE or re.fullmatch(_DATE_LIKE, value):
            problem, fixes = "an ISO date", ["set --date-format (such as %d/%m/%Y)"]
        else:
            problem = "a boolean" if self.kind is Kind.BOOLEAN else "a number"
            fixes = ["correct it", "list it in --na-values"]
        if self.is_inferred:
            fixes.append("name the column in --categorical")
        return ValueError(f"{start} is not {problem}; {', or '.join(fixes)}.")

    def settle(self, column: pa.DictionaryArray, locate: Locate) -> pa.Array:
        """Look again at a whole column that came out as text.

        If it is mostly numbers or dates, return it as those or raise for the cell in the way.
        """
        spelling = self._spelling
        values = _without(column.dictionary, spelling.missing_numbers)
        counts = np.bincount(column.indices.drop_null().to_numpy(), minlength=len(values))
        counts *= _present(values)
        values = pc.utf8_normalize(values, "NFKC")
        for kind, pattern in ((Kind.DATE, _DATE_LIKE), (Kind.NUMBER, NUMBER_LIKE)):
            is_like = _matches(values, pattern)
            # A few values such as "36 mo" make good categories; many are measurements.
            n_like = (is_like | (kind is Kind.NUMBER and _matches(values, _WITH_UNIT))).sum()
            if 2 * counts[is_like].sum() > counts.sum() or 2 * n_like > len(values) > 10:
                self.kind = kind
                return self.convert(column.cast(pa.string()).fill_null(""), spelling, locate)
        return column


def find_respelling(categories: pa.Array) -> tuple[int, int] | None:
    """Return two categories that differ only in case, letter width or a final period."""
    plain = pc.utf8_rtrim(pc.utf8_lower(pc.utf8_normalize(categories, "NFKC")), ".")
    first = pc.index_in(plain, plain).to_numpy()
    repeats = np.flatnonzero(first != np.arange(len(first)))
    return (int(first[repeats[0]]), int(repeats[0])) if len(repeats) else None
