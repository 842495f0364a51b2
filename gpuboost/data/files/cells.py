"""Turns the cells of a file's column into numbers, dates or categories."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum
from typing import Any
from unicodedata import normalize

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gpuboost.data.columns import Column, from_codes, look_up
from gpuboost.data.frames import read_arrow
from gpuboost.data.notation import Misfit
from gpuboost.data.schema import MAX_CATEGORIES, Schema
from gpuboost.data.text import TextKind, TextParser, tidy

Locate = Callable[[int], str]  # Names the file and line of a row.

_LONG_ROWS = 10_000


class ReadAs(Enum):
    ANY = "whatever the column turns out to hold"
    NUMBER = "numbers, or true and false"
    DATE = "dates"
    CATEGORY = "categories, whatever they look like"
    KNOWN = "text, to be matched to a model's categories"
    STORED = "whatever type the file has, to be matched to a model"
    VERBATIM = "the file's own Arrow array"


@dataclass(frozen=True)
class Field:
    """A column that is wanted from a file."""

    name: str
    read_as: ReadAs = ReadAs.ANY

    @staticmethod
    def of_values(name: str, values: np.ndarray | None) -> "Field":
        """Return the field for a column that had these categories or classes, or none."""
        if values is not None and values.dtype.kind in "OUT":
            return Field(name, ReadAs.KNOWN)
        is_long = values is not None and np.abs(values.astype(np.float64)).max(initial=0) >= 2**53
        return Field(name, ReadAs.STORED if is_long else ReadAs.NUMBER)

    @staticmethod
    def of_feature(name: str, schema: Schema, feature: int) -> "Field":
        if time_kind := schema.times.get(feature):
            return Field(name, ReadAs.DATE if time_kind == "datetime" else ReadAs.STORED)
        return Field.of_values(name, schema.categories.get(feature))


def is_text(cells: Any) -> bool:
    kind = getattr(cells.type, "value_type", cells.type)
    return kind in (pa.string(), pa.large_string(), pa.string_view())


def convert(cells: Any, field: Field, parser: TextParser, locate: Locate, is_typed: bool) -> Column:
    """Read an Arrow array. Text in a file that `is_typed` is left to the rules for frames."""
    read_as = field.read_as
    has_dictionary = pa.types.is_dictionary(cells.type)
    if read_as in (ReadAs.CATEGORY, ReadAs.KNOWN) and not is_text(cells):
        # Categories are text wherever they come from, so that a model reads either format.
        cells = cells.cast(pa.string())
    elif not is_typed and read_as in (ReadAs.ANY, ReadAs.DATE):
        cells = _as_timestamps(cells, field, parser)
    try:
        column = read_arrow(cells)
    except TypeError as error:
        raise TypeError(f"Column {field.name!r} {error}.") from None
    if column.categories is None or column.categories.dtype != object:
        return _without_numbers(column, (*parser.given.numbers, *parser.model.numbers))
    if read_as in (ReadAs.NUMBER, ReadAs.DATE):
        return _parse(column, TextKind[read_as.name], field, parser, locate)
    if is_typed or read_as in (ReadAs.KNOWN, ReadAs.STORED):
        column = _without_texts(column, {*parser.given.na_values, *parser.model.na_values})
    elif read_as is ReadAs.CATEGORY:
        column = _tidied(column, parser)
    else:
        return infer(column, field, parser, locate)
    is_declared = read_as is ReadAs.CATEGORY or (is_typed and has_dictionary)
    assert column.categories is not None
    if is_declared and not column.is_ordered:
        column = column.keeping(column.categories.argsort())
    return column._replace(is_declared=is_declared)


def _as_timestamps(cells: Any, field: Field, parser: TextParser) -> Any:
    """Let Arrow convert a long column that is all plain ISO times, most of which may differ."""
    formats = parser.given.date_format, parser.model.date_formats.get(field.name)
    if len(cells) < _LONG_ROWS or not is_text(cells) or any(formats) or parser.model.date_format:
        return cells
    try:
        for part in (cells[:64], cells):  # Arrow is slow to refuse many values.
            is_missing = pc.is_in(
                part, pa.array(parser.given.missing_text | {*parser.model.na_values})
            )
            times = pc.if_else(is_missing, None, part).cast(pa.timestamp("us"))
            if times.null_count == len(times):
                return cells
    except pa.ArrowInvalid:
        return cells
    return times


def infer(column: Column, field: Field, parser: TextParser, locate: Locate) -> Column:
    """Read a whole column of text as what most of it is, or raise for the cell in the way."""
    assert column.categories is not None
    counts = np.bincount(column.values + 1, minlength=len(column.categories) + 1)[1:]
    kind = parser.classify(column.categories, counts)
    if kind is not TextKind.CATEGORY:
        return _parse(column, kind, field, parser, locate)
    column = _tidied(column, parser)._replace(is_declared=False)
    assert column.categories is not None
    if not len(column.categories):
        return Column(np.full(len(column.values), np.nan), "float")
    if len(column.categories) <= MAX_CATEGORIES and (pair := _find_respelling(column.categories)):
        first, second = column.categories[list(pair)]
        parser.notes.append(
            f"{locate(_first_row(column, pair[1]))}, column {field.name!r}: {second!r} and "
            f"{first!r} are read as two categories."
        )
    return column


def _parse(
    column: Column, kind: TextKind, field: Field, parser: TextParser, locate: Locate
) -> Column:
    assert column.categories is not None
    try:
        values = parser.parse(kind, column.categories, field.name)
    except Misfit as misfit:
        fixes = misfit.fixes + ("name the column in --categorical",) * (field.read_as is ReadAs.ANY)
        raise ValueError(
            f"{locate(_first_row(column, misfit.index))}, column {field.name!r}: {misfit}; "
            f"{', or '.join(fixes)}."
        ) from None
    return Column(
        look_up(np.append(values, np.nan), column.values),
        "i" if kind is TextKind.BOOLEAN else "float",
        time_kind="datetime" if kind is TextKind.DATE else None,
    )


def _first_row(column: Column, code: int) -> int:
    return int((column.values == code).argmax())


def _tidied(column: Column, parser: TextParser) -> Column:
    assert column.categories is not None
    missing = parser.given.missing_text
    texts = [None if text in missing else text for text in tidy(column.categories)]
    return column if texts == column.categories.tolist() else _recoded(column, texts)


def _recoded(column: Column, texts: list[Any]) -> Column:
    recoded = from_codes(column.values, texts, is_declared=True)
    return recoded._replace(is_declared=column.is_declared, is_ordered=column.is_ordered)


def _without_texts(column: Column, markers: set[str]) -> Column:
    assert column.categories is not None
    if not markers:
        return column
    return _recoded(
        column, [None if text.strip() in markers else text for text in column.categories]
    )


def _without_numbers(column: Column, markers: tuple[float, ...]) -> Column:
    if not markers or column.time_kind or column.categories is not None:
        return column
    is_marked = np.logical_or.reduce([column.values == marker for marker in markers])
    return column._replace(values=np.where(is_marked, np.nan, column.values))


def _find_respelling(categories: np.ndarray) -> tuple[int, int] | None:
    """Return two categories that differ only in case, letter width or a final period."""
    firsts: dict[str, int] = {}
    for code, text in enumerate(categories):
        if (first := firsts.setdefault(normalize("NFKC", text).lower().rstrip("."), code)) != code:
            return first, code
    return None
