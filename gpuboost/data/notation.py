"""How values are written as text. A model keeps this, so that later data is read alike."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field, fields, replace
from functools import cached_property
from typing import Any

import numpy as np

MISSING_TEXT = frozenset(
    ["", "?", "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NULL", "null", "\\N"]
)
# The further ones are often real categories, but never numbers or dates.
MISSING_NUMBERS = MISSING_TEXT | {"None", "none", "na", "NaT", "-", "--", "."}


Texts = Sequence[str] | np.ndarray


class Misfit(ValueError):
    """The text at `index` cannot be read. `fixes` name the command line's options that help."""

    def __init__(self, texts: Texts, index: int, problem: str, *fixes: str) -> None:
        super().__init__(f"{texts[index].strip()[:60]!r} {problem}")
        self.index = index
        self.fixes = fixes


@dataclass(frozen=True)
class Notation:
    """None means that nothing was said or seen."""

    na_values: tuple[str, ...] = ()  # Among categories, these replace MISSING_TEXT.
    decimal: str | None = None
    thousands: str | None = None
    delimiter: str | None = None  # A file with another one was saved another way.
    encoding: str | None = None
    date_format: str | None = None
    date_formats: dict[str, str] = field(default_factory=dict)  # What each column showed, by name.

    @cached_property
    def missing_text(self) -> frozenset[str]:
        return frozenset(["", *self.na_values]) if self.na_values else MISSING_TEXT

    @cached_property
    def missing_numbers(self) -> frozenset[str]:
        return MISSING_NUMBERS.union(self.na_values)

    @cached_property
    def numbers(self) -> tuple[float, ...]:
        """The markers that are numbers: -999 also stands for -999.0."""
        found = []
        for text in self.na_values:
            with suppress(ValueError):
                found.append(float(text.replace(self.decimal or ".", ".")))
        return tuple(number for number in found if number == number)

    def __or__(self, other: "Notation") -> "Notation":
        """Add up the markers. Otherwise `other` wins wherever it says something."""
        merged = asdict(self) | {name: value for name, value in asdict(other).items() if value}
        merged["na_values"] = tuple(dict.fromkeys(self.na_values + other.na_values))
        merged["date_formats"] = self.date_formats | other.date_formats
        return Notation(**merged)

    def to_json(self) -> dict[str, Any]:
        written = asdict(self) | {"na_values": list(self.na_values)}
        return {name: value for name, value in written.items() if value}

    @staticmethod
    def from_json(content: dict[str, Any]) -> "Notation":
        """Invert `to_json`. Anything that it could not have written is a ValueError."""
        names = {entry.name for entry in fields(Notation)}
        for name, value in content.items():
            kind = {"na_values": list, "date_formats": dict}.get(name, str)
            is_text = isinstance(value, kind) and all(
                isinstance(item, str) for item in (value.values() if kind is dict else value)
            )
            is_mark = name not in ("decimal", "thousands") or value in (".", ",")
            if name not in names or not is_text or not is_mark:
                raise ValueError(f"The notation's {name!r} cannot be {value!r}.")
        return replace(Notation(**content), na_values=tuple(content.get("na_values", ())))
