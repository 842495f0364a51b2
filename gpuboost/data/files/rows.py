"""Rows that remember where in which file they came from, and columns found by name."""

from __future__ import annotations

import difflib
import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np


@dataclass(frozen=True)
class Span:
    """The line numbers, from 1, of consecutive rows of one file."""

    path: Path
    lines: range | np.ndarray
    unit: str = "line"

    def locate(self, row: int) -> str:
        return f"{self.path}, {self.unit} {self.lines[row]}"


@dataclass(frozen=True)
class Lines:
    """Where each row of a table came from."""

    spans: list[Span]

    def __len__(self) -> int:
        return sum(len(span.lines) for span in self.spans)

    def locate(self, row: int) -> str:
        for span in self.spans:
            if row < len(span.lines):
                return span.locate(row)
            row -= len(span.lines)
        raise IndexError(row)


def loosely(name: str) -> str:
    """Return what is left of a name without its case, spaces and punctuation."""
    return re.sub(r"[\s_.-]+", "", unicodedata.normalize("NFKC", name).casefold())


def match_names(wanted: Sequence[str], names: Sequence[str]) -> list[int | None]:
    """Return where each wanted name is in `names`, or else its one near spelling."""
    exact = {name: index for index, name in enumerate(names) if name}
    if exact.keys() >= set(wanted):
        return [exact[name] for name in wanted]
    near: dict[str, int | None] = {}
    for name in exact.keys() - set(wanted):
        near[loosely(name)] = None if loosely(name) in near else exact[name]
    found = {
        name: near.pop(loosely(name), None) for name in dict.fromkeys(wanted) if name not in exact
    }
    return [exact.get(name, found.get(name)) for name in wanted]


def find_columns(wanted: Sequence[str], names: Sequence[str], path: Path) -> list[int]:
    found = match_names(wanted, names)
    if None in found:
        name = wanted[found.index(None)]
        names = list(filter(None, names))
        nearest = difflib.get_close_matches(name, set(names) - set(wanted), n=1)
        listed = ", ".join(map(repr, names[:20])) + ", ..." * (len(names) > 20)
        hint = f"the nearest is {nearest[0]!r}" if nearest else f"it has {listed}"
        raise ValueError(f"{path} has no column {name!r}; {hint}.")
    return [index for index in found if index is not None]
