"""Lays a tree out and draws it with matplotlib alone."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from gpuboost.data.schema import Schema
from gpuboost.explain.drawing import Axes, literal, load, new_axes, shorten, text_width
from gpuboost.model.dump import Node, TreeStyle, node_label

_MOST_NODES = 511  # Levels that would take a picture past this are summed up in one box each.
_FONT_POINTS = 9
_MOST_INCHES = 120
# Lengths are in multiples of the font size.
_LINE, _PADDING = 1.25, 0.7
_HINTING = 1.08  # Letters grow a little when fitted to pixels.
_DIRECTIONS = ("TB", "BT", "LR", "RL")
_SHAPES = {
    "box": "square",
    "rect": "square",
    "rectangle": "square",
    "ellipse": "round",
    "oval": "round",
}


def _box_style(given: Mapping[str, Any] | None, fill: str) -> dict[str, Any]:
    """Return Text properties for Graphviz's node attributes."""
    left = dict(given or {})
    shape, style = left.pop("shape", "ellipse"), left.pop("style", "filled")
    box = {
        "boxstyle": f"{'round' if 'rounded' in style else _SHAPES.get(shape)},pad=0.35",
        "facecolor": left.pop("fillcolor", fill) if "filled" in style else "white",
        "edgecolor": left.pop("color", "#6b7480"),
        "linewidth": 0.6,
    }
    color = left.pop("fontcolor", "black")
    left.pop("fillcolor", None)  # As in Graphviz, it needs the style "filled".
    if left or shape not in _SHAPES or set(style.replace(",", " ").split()) - {"filled", "rounded"}:
        raise ValueError(
            "plot_tree draws a box or ellipse shape, a filled or rounded style, fillcolor, color "
            f"and fontcolor, but not all of {given}. to_graphviz takes any attribute."
        )
    return {"bbox": box, "color": color}


def _place(shown: list[Node], breadths: dict[int, float]) -> dict[int, float]:
    """Return each node's position along its level, with subtrees as close as they can be."""
    outlines: dict[int, np.ndarray] = {}  # (levels, 2): a subtree's extent about its root.
    shifts = {0: 0.0}
    for node in reversed(shown):
        outline = np.array([[-0.5, 0.5]]) * breadths[node.number]
        if node.yes in outlines:
            first, second = sorted((node.yes, node.no))
            low, high = outlines.pop(first), outlines.pop(second)
            both = min(len(low), len(high))
            half = (low[:both, 1] - high[:both, 0]).max() / 2
            shifts[first], shifts[second] = -half, half
            low, high = low - half, high + half
            joined = np.stack([low[:both, 0], high[:both, 1]], axis=1)
            outline = np.concatenate([outline, joined, low[both:], high[both:]])
        outlines[node.number] = outline
    for node in shown:
        for child in (node.yes, node.no):
            if child in shifts:
                shifts[child] += shifts[node.number]
    return shifts


def _measure(label: str) -> np.ndarray:
    """Return the width and height of a label's box."""
    font = load("matplotlib.font_manager").FontProperties(
        family=literal([label])["fontfamily"], size=1
    )
    extent, lines = load("matplotlib.textpath").text_to_path, label.split("\n")
    width = max(extent.get_text_width_height_descent(line, font, False)[0] for line in lines)
    return np.array([_HINTING * width, _LINE * len(lines)]) + _PADDING


def _wrap(line: str) -> list[str]:
    """Break a long list of categories or of leaf values after its commas."""
    parts = [""]
    for item in re.split("(?<=,)", line):
        if parts[-1] and text_width(parts[-1] + item) > 40:
            parts.append("")
        parts[-1] += item
    return [shorten(part, 64) for part in parts]


def _labels(nodes: list[Node], schema: Schema, with_stats: bool, max_depth: int) -> dict[int, str]:
    """Return the text of each node down to `max_depth`."""
    if schema.feature_names:
        names = [shorten(name, 28) for name in schema.feature_names]
        schema = replace(schema, feature_names=names)
    n_leaves: dict[int, int] = {}
    labels = {}
    for node in reversed(nodes):
        n_leaves[node.number] = 1 if node.feature < 0 else n_leaves[node.yes] + n_leaves[node.no]
        if node.depth == max_depth and node.feature >= 0:
            labels[node.number] = f"… {n_leaves[node.number]:,} leaves"
        elif node.depth <= max_depth:
            lines = node_label(node, schema, with_stats).split("\n")
            labels[node.number] = "\n".join(part for line in lines for part in _wrap(line))
    return labels


def draw_tree(
    tree: Iterable[Node], schema: Schema, style: TreeStyle, ax: Axes | None, max_depth: int | None
) -> Axes:
    rankdir = style.rankdir or "TB"
    if rankdir not in _DIRECTIONS:
        raise ValueError(f"rankdir must be one of {', '.join(_DIRECTIONS)}, not {rankdir!r}.")
    if max_depth is not None and max_depth < 0:
        raise ValueError(f"max_depth must be at least 0, not {max_depth}.")
    boxes = (
        _box_style(style.condition_node_params, "#dceafa"),
        _box_style(style.leaf_node_params, "#fdebd9"),
    )
    nodes, is_upright = list(tree), rankdir in ("TB", "BT")
    if max_depth is None:
        widths = [count for _, count in sorted(Counter(node.depth for node in nodes).items())]
        max_depth = int((np.cumsum(widths) <= _MOST_NODES).sum()) - 1
    labels = _labels(nodes, schema, style.with_stats, max_depth)
    shown = [node for node in nodes if node.number in labels]

    # Sizes and positions are (along a level, from level to level).
    sizes, thickness = {}, np.zeros(1 + max(node.depth for node in shown))
    for node in shown:
        size = _measure(labels[node.number])
        sizes[node.number] = size if is_upright else size[::-1]
        thickness[node.depth] = max(thickness[node.depth], sizes[node.number][1])
    least, gap = (7, 4.5) if is_upright else (0, 9)  # Room for the edges' labels.
    along = _place(shown, {number: max(size[0], least) + 0.6 for number, size in sizes.items()})
    levels = np.cumsum(thickness + gap) - thickness / 2

    def on_page(node: Node, side: float = 0) -> np.ndarray:
        """Return a box's centre, or with ±0.5 the middle of its far or near side."""
        depth = levels[node.depth] + side * sizes[node.number][1]
        depth *= -1 if rankdir in ("TB", "RL") else 1
        return np.array([along[node.number], depth] if is_upright else [depth, -along[node.number]])

    centres = np.array([on_page(node) for node in shown])
    halves = np.array([sizes[node.number] for node in shown])[:, :: 1 if is_upright else -1] / 2
    low, high = (centres - halves).min(axis=0) - 1, (centres + halves).max(axis=0) + 1
    if ax is None:
        inches = (high - low) * _FONT_POINTS / 72
        width, height = inches * min(1, _MOST_INCHES / inches.max())
        ax = new_axes(width, height, layout=None)
        ax.set_position((0, 0, 1, 1))
    room = ax.get_window_extent().size * 72 / ax.figure.dpi
    font = {"ha": "center", "va": "center", "fontsize": min(*room / (high - low), 12)}

    by_number, segments, colors = {node.number: node for node in shown}, [], []
    for node, centre in zip(shown, centres, strict=True):
        label = labels[node.number]
        ax.text(*centre, label, **font, **boxes[node.yes not in labels], **literal([label]))
        for child, answer, color in style.edges(node) if node.yes in labels else ():
            start, end = on_page(node, 0.45), on_page(by_number[child], -0.45)
            segments.append((centre, start, end, on_page(by_number[child])))  # Boxes hide the ends.
            colors.append(color)
            ax.text(
                *(0.4 * start + 0.6 * end),
                answer,
                **font | {"fontsize": 0.8 * font["fontsize"]},
                bbox={"boxstyle": "square,pad=0.1", "facecolor": "white", "linewidth": 0},
                color=color,
            )
    edges = load("matplotlib.collections").LineCollection(segments, colors=colors, linewidths=0.8)
    ax.add_collection(edges)
    ax.set(xlim=(low[0], high[0]), ylim=(low[1], high[1]))
    ax.set_axis_off()
    return ax
