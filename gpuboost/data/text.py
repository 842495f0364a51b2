"""Tells whether a column's text is numbers, booleans, dates or categories, and converts it.

Files and frames share these rules. They work on a column's distinct values.
"""

import re
import unicodedata
from collections.abc import Iterable
from dataclasses import replace
from enum import Enum
from itertools import takewhile

import numpy as np

from gpuboost.data.dates import DATE_LIKE, MONTH, DateReader, fitting
from gpuboost.data.notation import Misfit, Notation, Texts

# What a reader would call a number, whether or not it can be converted.
NUMBER_LIKE = re.compile(
    r"[-+−(]?[$€£¥]?\s?[-+−]?(?:\d+(?:,\d\d(?=,)|[.,'’\s]\d{3})*(?:[.,]\d*)?|[.,]\d+)"
    r"(?:[eE][-+]?\d+)?\s?[-%$€£¥)]?|[-+]?(?:inf|Inf|Infinity)"
)
_WITH_UNIT = re.compile(r"[-+]?\d[\d.,]* (?:[^\W\d_]|[°/]){1,4}")
_MAY_HOLD_VALUES = re.compile(rf"(?im)^\W*(?:\d|true|false|inf|{MONTH}\S* \d)")
_OTHER_MARK = {".": ",", ",": "."}
_SPACING = "'’ \xa0\u202f\u2009"  # These group digits whatever the decimal mark.
_NUMERALS = {
    mark: re.compile(
        rf"[-+−]?(?:(?=[{mark}]?\d)(?:\d*|(?!0)\d{{1,3}}(?:[{other}{_SPACING}]\d{{3}})+)"
        rf"(?:[{mark}]\d*)?(?:[eE][-+]?\d+)?|(?i:inf|infinity|nan))|"
    ).fullmatch
    for mark, other in _OTHER_MARK.items()
}
_TO_PLAIN = {
    mark: str.maketrans(mark + "−", ".-", other + _SPACING) for mark, other in _OTHER_MARK.items()
}
_BOOLEANS = {"true": 1.0, "false": 0.0, "": np.nan}
_VOTERS = 2000  # Distinct values that decide a column's kind.
# So few, such as "36 mo" and "60 mo", make good categories; many are measurements.
_FEW_VALUES = 10
_FEW_CODES, _FEW_WORDS = 30, 5


class TextKind(Enum):
    NUMBER = "number"
    BOOLEAN = "boolean"
    DATE = "date"
    CATEGORY = "category"


def tidy(texts: Iterable[str]) -> list[str]:
    """Drop the spaces around text, and give each accent one spelling."""
    trimmed = [text.strip(" \t\n\xa0\u200b\ufeff\0") for text in texts]
    return [text if text.isascii() else unicodedata.normalize("NFC", text) for text in trimmed]


def find_decimal_mark(numbers: Iterable[str]) -> str | None:
    """Return the mark that some of the numbers need, unless others need the other."""
    fits = {tuple(bool(_NUMERALS[mark](number)) for mark in ".,") for number in numbers}
    needs_point, needs_comma = (True, False) in fits, (False, True) in fits
    return None if needs_point == needs_comma else "." if needs_point else ","


def is_zero_padded(text: str) -> bool:
    return len(text) > 1 and text[0] == "0" and text.isdecimal()


class TextParser:
    """Converts the columns of one file or frame, and learns how they are written.

    What the user has `given` always holds. What a `model`'s data showed decides only where the
    text can be read in two ways.
    """

    def __init__(
        self,
        given: Notation | None = None,
        model: Notation | None = None,
        dates: DateReader | None = None,
    ) -> None:
        self.given = given or Notation()
        self.model = model or Notation()
        self.missing = self.given.missing_numbers | self.model.missing_numbers
        self.seen = Notation(decimal=self.given.decimal)
        self.dates = dates or DateReader(self.given, self.model)
        self.notes: list[str] = []

    @property
    def notation(self) -> Notation:
        return replace(self.seen, date_formats=self.dates.formats) | self.given

    def _cells(self, texts: Texts) -> list[str]:
        """Return tidy text that is empty where the value is missing."""
        return ["" if cell in self.missing else cell for cell in tidy(texts)]

    def classify(self, texts: Texts, counts: np.ndarray | None = None) -> TextKind:
        """Return what most of a column holds, going by each text's rows if `counts` has them."""
        step = len(texts) // _VOTERS + 1
        if not (self.given.date_format or _MAY_HOLD_VALUES.search("\n".join(texts[::step]))):
            return TextKind.CATEGORY
        cells = self._cells(texts[::step])
        present = [unicodedata.normalize("NFKC", cell) for cell in cells if cell]
        if not present:
            return TextKind.CATEGORY
        if all(cell.lower() in _BOOLEANS for cell in present):
            return TextKind.BOOLEAN
        rows = None if counts is None else counts[::step][np.array(cells, object) != ""]
        for kind, pattern in ((TextKind.DATE, DATE_LIKE), (TextKind.NUMBER, NUMBER_LIKE)):
            is_like = np.array([bool(pattern.fullmatch(cell)) for cell in present])
            n_like = is_like.sum()
            if kind is TextKind.NUMBER:
                n_like += sum(bool(_WITH_UNIT.fullmatch(cell)) for cell in present)
            is_most = is_like.all() if rows is None else 2 * rows[is_like].sum() > rows.sum()
            if is_most or 2 * n_like > len(present) > _FEW_VALUES:
                return kind
        has_format = self.given.date_format and fitting(present[:1], self.given.date_format)
        return TextKind.DATE if has_format else TextKind.CATEGORY

    def are_codes(self, texts: Texts) -> bool:
        """Whether digits that a frame holds as text are labels, such as postcodes.

        They are, unless only a marker such as "?" or a few stray words made numbers into text.
        """
        others = [text for text in texts if text and not text.isdecimal()]
        words = list(filter(None, self._cells(others)))
        if any(map(NUMBER_LIKE.fullmatch, words)) or any(map(_WITH_UNIT.fullmatch, words)):
            return False
        if not others or any(map(is_zero_padded, texts)):
            return True
        return bool(words) and (len(texts) <= _FEW_CODES or len(words) > _FEW_WORDS)

    def parse(self, kind: TextKind, texts: Texts, column: str) -> np.ndarray:
        """Return float64: numbers, which may be true and false, or the seconds of dates."""
        cells = self._cells(texts)
        if kind is TextKind.DATE:
            return np.array(self.dates.read(cells, column), np.float64)
        if all(cell.lower() in _BOOLEANS for cell in cells):
            return np.array([_BOOLEANS[cell.lower()] for cell in cells])
        plain = _TO_PLAIN[self._decimal_mark(cells, column)]
        values = np.array([float(cell.translate(plain) or "nan") for cell in cells])
        for marker in (*self.given.numbers, *self.model.numbers):
            values[values == marker] = np.nan
        return values

    def mark_for(self, separator: str) -> str | None:
        """Return the decimal mark under which to read 1.234 or 1,234, or None if nothing tells."""
        model, delimiter = self.model, self.given.delimiter
        if self.seen.decimal:
            return self.seen.decimal
        habit = {model.thousands: _OTHER_MARK[separator], model.decimal: separator}.get(separator)
        usual = "." if delimiter == "," or (separator == "." and delimiter != ";") else None
        is_saved_alike = delimiter in (None, model.delimiter)
        if habit and (is_saved_alike or (habit == separator == "," and usual is None)):
            return habit
        return usual if habit in (None, usual) else None

    def _decimal_mark(self, cells: list[str], column: str) -> str:
        n_fitting = {
            mark: len(list(takewhile(_NUMERALS[mark], cells)))
            for mark in self.given.decimal or ".,"
        }
        marks = [mark for mark, count in n_fitting.items() if count == len(cells)]
        if not marks:
            index = max(n_fitting.values())
            raise Misfit(cells, index, "is not a number", "correct it", "list it in --na-values")
        joined = "".join(cells)
        mark = marks[0]
        if len(marks) == 1:
            self.seen = replace(self.seen, decimal=self.seen.decimal or mark)
        elif separator := next((each for each in ",." if each in joined), None):
            index = next(at for at, cell in enumerate(cells) if separator in cell)
            if (chosen := self.mark_for(separator)) is None:
                problem = "could have decimals or thousands"
                raise Misfit(cells, index, problem, "set --decimal to '.' or ','")
            mark = chosen
            is_known = self.seen.decimal or self.seen.thousands or self.model.thousands
            if mark != separator and not is_known:
                self.notes.append(
                    f"Column {column!r}: the comma in {cells[index]!r} is read as grouping "
                    "thousands. If it is a decimal comma, set --decimal to ','."
                )
        if _OTHER_MARK[mark] in joined:
            self.seen = replace(self.seen, thousands=_OTHER_MARK[mark])
        return mark
