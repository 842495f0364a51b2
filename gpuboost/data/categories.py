"""Finds the code that a model has for a category, however it is spelt."""

import re
from collections import Counter
from collections.abc import Iterable
from functools import cached_property
from typing import Any

import numpy as np

from gpuboost.data.notation import MISSING_TEXT, Notation
from gpuboost.data.text import tidy

_WHOLE = re.compile(r"(-?\d{1,30})(?:[.,]0+)?")
_PLAIN_NUMBER = re.compile(r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d\d?)?")


def whole_number(text: str) -> int | None:
    """Return 2139 for "02139", "2139" and "2139.0", exactly."""
    match = _WHOLE.fullmatch(text)
    return int(match[1]) if match else None


def _number_of(text: str) -> float | None:
    if (whole := whole_number(text)) is not None:
        return whole
    return float(text) if _PLAIN_NUMBER.fullmatch(text) else None


class CategoryIndex:
    """One feature's categories. A value that is none of them gets the code `new`."""

    def __init__(self, values: np.ndarray, notation: Notation) -> None:
        self.values = values
        self.new = len(values)
        self.codes: dict[Any, int] = dict(zip(values.tolist(), range(self.new), strict=True))
        self._missing = MISSING_TEXT.union(notation.na_values)

    @property
    def is_text(self) -> bool:
        return self.values.dtype == object and self.new > 0

    @cached_property
    def by_number(self) -> dict[float, int | None]:
        """The codes of the categories that spell numbers; None where two spell the same."""
        spelt = [(_number_of(text), code) for text, code in self._tidied.items()]
        counts = Counter(number for number, _ in spelt)
        return {x: code if counts[x] == 1 else None for x, code in spelt if x is not None}

    @cached_property
    def _tidied(self) -> dict[str, int]:
        return dict(zip(tidy(self.values), range(self.new), strict=True))

    def find(self, values: Iterable[Any]) -> list[float]:
        """Return each value's code, or NaN for text that means missing."""
        codes = self.codes
        return [codes[value] if value in codes else self._respelt(value) for value in values]

    def _respelt(self, value: Any) -> float:
        """Spreadsheets drop zeros and write TRUE, and pandas adds ".0" beside a missing value."""
        if isinstance(value, str):
            (text,) = tidy([value])
            if self.is_text and text in self._tidied:
                return self._tidied[text]
            if self.is_text and text.lower() in ("true", "false"):
                spellings = text.lower(), text.title(), text.upper()
                return next(
                    (self._tidied[each] for each in spellings if each in self._tidied), self.new
                )
            if text in self._missing:
                return np.nan
            value = _number_of(text)
        elif value != value:
            return np.nan
        code = (self.by_number if self.is_text else self.codes).get(value)
        return self.new if code is None else code
