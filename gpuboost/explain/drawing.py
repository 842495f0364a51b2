"""What all figures share: loading matplotlib, and showing users' text as it is."""

import math
import unicodedata
from collections.abc import Iterable
from functools import cache
from importlib import import_module
from typing import Any

Axes = Any

COLORS = ("#2a6fbb", "#e0782a", "#2f9e6e", "#c2417c", "#7d5fc4", "#b59a10", "#2aa9bd", "#8c5a44")
GREY = "#aab1ba"
_LABEL_COLUMNS = 40


def load(module: str) -> Any:
    """Import a drawing library on first use."""
    try:
        return import_module(module)
    except ImportError as error:
        package = module.partition(".")[0]
        raise ImportError(f"This needs {package}: pip install {package}") from error


def new_axes(least_width: float = 0, least_height: float = 0, layout: Any = "constrained") -> Axes:
    """Return the axes of a new pyplot figure of the user's usual size, or larger."""
    pyplot = load("matplotlib.pyplot")
    size = tuple(map(max, pyplot.rcParams["figure.figsize"], (least_width, least_height)))
    return pyplot.subplots(figsize=size, layout=layout)[1]


def number(value: float) -> str:
    if math.isnan(value):
        return "–"
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e9 else f"{value:.4g}"


def text_width(text: str) -> int:
    """Return the width in Latin letters; an East Asian character takes two."""
    return sum(1 + (unicodedata.east_asian_width(char) in "WF") for char in text)


def shorten(name: object, columns: int = _LABEL_COLUMNS) -> str:
    """Return one line of at most `columns`. Long names tend to differ at their ends, which stay."""
    text = "".join(
        " " if unicodedata.category(char) in ("Cc", "Cs", "Cn") else char for char in str(name)
    )
    if text_width(text) <= columns:
        return text
    head, tail = text[: columns * 3 // 5], text[-(columns * 2 // 5) :]
    while text_width(head) + text_width(tail) >= columns:
        head, tail = (head[:-1], tail) if 2 * len(head) > 3 * len(tail) else (head, tail[1:])
    return f"{head}…{tail}"


@cache
def _font_with(char: str) -> str | None:
    """Return an installed family that has the character, a sans-serif one if possible."""
    fonts = load("matplotlib.font_manager")
    for entry in sorted(fonts.fontManager.ttflist, key=lambda e: ("Sans" not in e.name, e.name)):
        is_plain = entry.weight == 400 and entry.style == "normal"
        if is_plain and "Last Resort" not in entry.name and _has(entry.fname, char):
            return entry.name
    return None


def _has(path: str, char: str) -> bool:
    try:
        return bool(load("matplotlib.font_manager").get_font(path).get_char_index(ord(char)))
    except OSError:  # matplotlib's list of fonts outlives the files.
        return False


def literal(texts: Iterable[str]) -> dict[str, Any]:
    """Return Text properties that draw `texts` letter for letter, in fonts that have them."""
    fonts = load("matplotlib.font_manager")
    usual = fonts.FontProperties()
    path = fonts.findfont(usual)
    lacking = [char for char in set("".join(texts)) if not char.isascii() and not _has(path, char)]
    others = sorted({family for char in lacking if (family := _font_with(char))})
    return {"parse_math": False, "usetex": False, "fontfamily": [*usual.get_family(), *others]}


def name_ticks(
    axis: Any, names: Iterable[object], columns: int = _LABEL_COLUMNS, **style: Any
) -> None:
    """Label positions 0, 1, ... of `ax.xaxis` or `ax.yaxis`."""
    labels = [shorten(name, columns) for name in names]
    axis.set_ticks(range(len(labels)), labels, **literal(labels), **style)


def add_legend(ax: Axes, handles: list[Any], names: Iterable[object], **style: Any) -> None:
    labels = [shorten(name) for name in names]
    # matplotlib gives a label that starts with "_" a meaning, so the texts are set afterwards.
    legend = ax.legend(handles, ["-"] * len(handles), **style)
    for text, label in zip(legend.get_texts(), labels, strict=True):
        text.set(text=label, **literal([label]))
