"""Reads dates and times that are written as text, as seconds since 1970."""

import re
from collections.abc import Callable, Iterable, Iterator
from datetime import UTC, datetime
from functools import cache

MONTH = "(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)"
# What a reader would call a date, whether or not it can be converted.
DATE_LIKE = re.compile(
    rf"(?:\d{{1,4}}(?:/\d\d?/|-\d\d?-|\.\d\d?\.|\.?[-/ ]{MONTH}[A-Za-z]*[.,]?[-/ ])"
    rf"|{MONTH}[A-Za-z]*\.? \d\d?,? )(?:\d\d|\d{{4}}|(?<=\d{{4}}.\d.)\d|(?<=\d{{4}}.\d\d.)\d)"
    r"(?:,?[ T].*)?"
)
# The formats that need no option. None has a two-digit year, whose century would be a guess.
USUAL_FORMATS = (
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


def read_dates(cells: Iterable[str], date_format: str | None) -> Iterator[float | None]:
    """Yield the seconds of each cell in this format or in ISO 8601, and None for any other.

    An empty cell gives NaN. A time without a zone is taken as UTC.
    """
    for cell in cells if date_format is None else map(_to_iso(date_format), cells):
        try:
            moment = datetime.fromisoformat(cell)
        except ValueError:
            yield None if cell else float("nan")
        else:
            span = moment - (_UTC_EPOCH if moment.tzinfo else _EPOCH)
            yield span.days * 86_400 + span.seconds + span.microseconds / 10**6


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
        day, hour, half = day_of(parts[1]), int(parts[2]), (parts[4] or "").lower()
        if not day or (half and hour > 12):
            return cell
        hour = hour % 12 + 12 * (half == "p") if half else hour
        return f"{day}T{hour:02}{parts[3]}{parts[5] or ''}"

    return rewrite
