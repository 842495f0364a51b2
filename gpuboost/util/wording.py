"""Phrases that messages share."""

from collections.abc import Callable, Sequence
from typing import Any


def listing(items: Sequence[Any], most: int = 8, spell: Callable[[Any], str] = str) -> str:
    rest = f" and {len(items) - most:,} more" if len(items) > most else ""
    return ", ".join(map(spell, items[:most])) + rest
