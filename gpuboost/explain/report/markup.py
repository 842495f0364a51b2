"""HTML in which every string is text unless it is marked as `Html`."""

import base64
import html
import io
from collections.abc import Iterable, Sequence
from importlib.resources import files
from typing import Any

import numpy as np

from gpuboost.explain.drawing import shorten

# The page may load nothing and run nothing.
_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"


class Html(str):
    """Finished markup."""


def join(*children: Any) -> Html:
    return Html("".join(c if isinstance(c, Html) else html.escape(str(c)) for c in children))


def tag(name: str, *children: Any, **attributes: Any) -> Html:
    """Return an element; `class_` stands for `class`. One without children has no end tag."""
    pairs = "".join(f' {key.rstrip("_")}="{join(value)}"' for key, value in attributes.items())
    return Html(f"<{name}{pairs}>" + (f"{join(*children)}</{name}>" if children else ""))


def name(text: str, columns: int = 48) -> Html:
    """Return a shortened name that shows in full when pointed at."""
    return tag("bdi", shorten(text, columns), title=text)


def note(text: str) -> Html:
    return tag("p", text, class_="note")


def card(title: str, *children: Any, wide: bool = False) -> Html:
    return tag("div", tag("h3", title), *children, class_="card wide" if wide else "card")


def section(title: str, cards: Sequence[Html]) -> Html:
    """Return the cards under a heading, or nothing if there are none."""
    return tag("section", tag("h2", title), tag("div", *cards, class_="cards")) if cards else Html()


def table(header: Sequence[Any], rows: Iterable[Sequence[Any]], kind: str = "") -> Html:
    """The first cell of a row names it."""
    lines = [tag("tr", *(tag("th", cell) for cell in header))] if header else []
    lines += [tag("tr", tag("th", first), *(tag("td", c) for c in rest)) for first, *rest in rows]
    return tag("div", tag("table", "", *lines, class_=kind), class_="scroll")


def bar(share: float, text: str) -> Html:
    return tag("span", text, class_="bar", style=f"--share:{100 * np.nan_to_num(share):.1f}%")


def heat_map(
    rows: Sequence[str], columns: Sequence[str], texts: Sequence[Sequence[str]], shades: np.ndarray
) -> Html:
    """Shades run from −1 (orange) to 1 (blue)."""

    def cell(text: str, shade: float) -> Html:
        fill = f"rgba({'42,111,187' if shade > 0 else '208,96,16'},{abs(shade):.2f})"
        return tag(
            "span", text, style=f"background:{fill}" + ";color:#fff" * int(abs(shade) > 0.65)
        )

    body = [
        [name(row, 24), *map(cell, row_texts, row_shades)]
        for row, row_texts, row_shades in zip(rows, texts, np.nan_to_num(shades), strict=True)
    ]
    is_crowded = len(columns) > 4 and max(map(len, columns)) > 3
    return table(["", *(name(c, 20) for c in columns)], body, "heat" + " turned" * is_crowded)


def picture(figure: Any, description: str) -> Html:
    """Embed a matplotlib figure as an image, which keeps its contents apart from the page's."""
    svg = io.BytesIO()
    figure.savefig(svg, format="svg", dpi=144, metadata={"Date": None})
    source = "data:image/svg+xml;base64," + base64.b64encode(svg.getvalue()).decode()
    return tag("img", src=source, alt=description)


def document(title: str, *body: Html) -> bytes:
    head = tag(
        "head",
        tag("meta", charset="utf-8"),
        tag("meta", **{"http-equiv": "Content-Security-Policy", "content": _POLICY}),
        Html('<meta name="viewport" content="width=device-width, initial-scale=1">'),
        tag("title", title),
        tag("style", Html((files(__package__) / "style.css").read_text("utf-8"))),
    )
    page = tag("html", head, tag("body", tag("h1", title), *body), lang="en")
    return f"<!DOCTYPE html>\n{page}\n".encode(errors="replace")
