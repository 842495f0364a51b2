"""Reads dates and times that are written as text, as seconds since 1970."""

import re
from collections.abc import Callable
from datetime import UTC, datetime
from functools import cache

from gpuboost.data.notation import Misfit, Notation

MONTH = "(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)"
# What a reader would call a date, whether or not it can be converted.
DATE_LIKE = re.compile(
    rf"(?:\d{{1,4}}(?:/\d\d?/|-\d\d?-|\.\d\d?\.|\.?[-/ ]{MONTH}[A-Za-z]*[.,]?[-/ ])"
    rf"|{MONTH}[A-Za-z]*\.? \d\d?,? )(?:\d\d|\d{{4}}|(?<=\d{{4}}.\d.)\d|(?<=\d{{4}}.\d\d.)\d)"
    r"(?:,?[ T].*)?"
)
# The formats that need no option. None has a two-digit year, whose century would be a guess.
_USUAL_FORMATS = (
    *(mark.join(order.split()) for order in ("%Y %m %d", "%d %m %Y", "%m %d %Y") for mark in "/-."),
    *(mark.join(["%d", "%b", "%Y"]) for mark in " -/"),
    *("%d. %b %Y", "%d %b, %Y", "%b %d, %Y", "%b %d %Y", "%Y-%b-%d"),
)

_LONG_MONTH = re.compile(rf"({MONTH})[A-Za-z]*(?:\.(?= ))?")
_WITH_CLOCK = re.compile(
    r"(.*?),?[ T](\d\d?)(:\d\d(?::\d\d(?:[.,]\d+)?)?) ?(?i:([ap])m)? ?(?:UTC|GMT)?(Z|[-+][\d:]+)?"
)
_CLOCK_FORMAT = re.compile(r",?[ T]%[HI]:%M(:%S([.,]%f)?)?( ?%p)?( ?%z|Z)?$")
_SHORTHANDS = {"%F": "%Y-%m-%d", "%D": "%m/%d/%y", "%T": "%H:%M:%S", "%e": "%d", "%B": "%b"}
_EPOCH = datetime(1970, 1, 1)
_UTC_EPOCH = _EPOCH.replace(tzinfo=UTC)


class DateReader:
    """Reads the date columns of one file or frame, and learns the format of each."""

    def __init__(self, given: Notation, model: Notation) -> None:
        self.given = given
        self.model = model
        self.formats: dict[str, str] = {}  # By column. The rest of a column is held to its format.
        self._doubtful = ""  # A column that only the model's format decided.
        self._changed = ""  # A column that plainly has another format than the model's.

    def read(self, cells: list[str], column: str) -> list[float]:
        """Try the formats that are expected, in turn, and then the one usual format that fits."""
        earlier = self.formats.get(column)
        given = self.given.date_format
        learnt = self.model.date_formats.get(column) or self.model.date_format
        for date_format in dict.fromkeys(filter(None, (earlier, given, learnt))):
            for variant in dict.fromkeys([date_format, date_format.replace("%y", "%Y")]):
                seconds = fitting(cells, variant)
                is_in_use = len(fitting(cells[: len(seconds)], None)) < len(seconds)
                if len(seconds) < len(cells):
                    if variant == earlier or (variant == given and is_in_use):
                        raise _misfit(cells, len(seconds), f"is not a date like {variant}")
                    continue
                if is_in_use:
                    self.formats[column] = variant
                    if date_format not in (earlier, given) and _swap_differs(
                        cells, variant, seconds
                    ):
                        self._doubtful = column
                return self._unless_contradicted(cells, seconds)
        seconds = self._read_usual(cells, column)
        if learnt and column in self.formats:
            self._changed = column
        return self._unless_contradicted(cells, seconds)

    def _read_usual(self, cells: list[str], column: str) -> list[float]:
        seconds = fitting(cells, None)
        if len(seconds) == len(cells):
            return seconds
        odd = cells[len(seconds)]
        readings = {each: fitting(cells, each) for each in _USUAL_FORMATS if fitting([odd], each)}
        whole = {each: found for each, found in readings.items() if len(found) == len(cells)}
        if not whole:
            raise _misfit(cells, max(map(len, [seconds, *readings.values()])), "is not a date")
        (date_format, seconds), *others = whole.items()
        for _, other in others:
            if (index := _first_difference(seconds, other)) is not None:
                raise _misfit(cells, index, "could have the day or the month first")
        if not others:
            self.formats[column] = date_format
        return seconds

    def _unless_contradicted(self, cells: list[str], seconds: list[float]) -> list[float]:
        if self._changed and self._doubtful:
            problem = (
                f"is in doubt: {self._changed!r} is not written as in training, and "
                f"{self._doubtful!r} could have the day or the month first"
            )
            raise _misfit(cells, next(at for at, cell in enumerate(cells) if cell), problem)
        return seconds


def _swap_differs(cells: list[str], date_format: str, seconds: list[float]) -> bool:
    """Whether the cells also fit with day and month exchanged, and then mean other days."""
    swapped = re.sub("%[dm]", lambda code: "%m" if code[0] == "%d" else "%d", date_format)
    other = fitting(cells, swapped)
    return len(other) == len(cells) and _first_difference(seconds, other) is not None


def _first_difference(first: list[float], second: list[float]) -> int | None:
    pairs = enumerate(zip(first, second, strict=True))
    return next((at for at, (one, other) in pairs if abs(one - other) > 0), None)


def _misfit(cells: list[str], index: int, problem: str) -> Misfit:
    example = "%d/%m/%Y"
    if re.fullmatch(r"\w\w?\w?[-/. ]\w+,?[-/. ]\d\d(,? .*)?", cells[index]):
        problem, example = "has a year of two digits", "%d/%m/%y"
    return Misfit(cells, index, problem, f"set --date-format (such as {example})")


def fitting(cells: list[str], date_format: str | None) -> list[float]:
    """Return the seconds of the cells before the first that is not ISO 8601 or in this format.

    An empty cell gives NaN. A time without a zone is taken as UTC.
    """
    found = []
    for cell in cells if date_format is None else map(_to_iso(date_format), cells):
        try:
            moment = datetime.fromisoformat(cell)
        except ValueError:
            if cell:
                break
            found.append(float("nan"))
        else:
            span = moment - (_UTC_EPOCH if moment.tzinfo else _EPOCH)
            found.append(span.days * 86_400 + span.seconds + span.microseconds / 10**6)
    return found


def _to_iso(date_format: str) -> Callable[[str], str]:
    """Return a function that rewrites what fits the format, and leaves other text as it is.

    `strptime` is slow and days are few, so a clock at the end is read apart from its day.
    """
    date_format = re.sub("%.", lambda code: _SHORTHANDS.get(code[0], code[0]), date_format)
    day_format = _CLOCK_FORMAT.sub("", date_format)
    has_own_clock = "%H" in day_format or "%I" in day_format

    @cache
    def day_of(text: str) -> str | None:
        try:
            moment = datetime.strptime(_LONG_MONTH.sub(r"\1", text), day_format)
        except (ValueError, re.error):
            return None
        return (moment if has_own_clock else moment.date()).isoformat()

    def rewrite(cell: str) -> str:
        if has_own_clock or not (parts := _WITH_CLOCK.fullmatch(cell)):
            return day_of(cell) or cell
        day = day_of(parts[1])
        hour = int(parts[2])
        half = (parts[4] or "").lower()
        if not day or (half and hour > 12):
            return cell
        hour = hour % 12 + 12 * (half == "p") if half else hour
        return f"{day}T{hour:02}{parts[3]}{parts[5] or ''}"

    return rewrite
