"""Trees as text, JSON and DOT, with numbers that reproduce the model's predictions."""

import json
import math
import os
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from gpuboost.data.schema import Schema
from gpuboost.model.model import Linear, Model
from gpuboost.util.files import FilePath, naming_errors, write_atomically
from gpuboost.util.float32 import narrow_thresholds, needs_float64

_MAP_TYPES = ("q", "i", "int", "float", "c")
_DRAWN_CATEGORIES = 8
_ONE_LINE = str.maketrans({"\n": "\\n", "\r": "\\r"})
# Graphviz expands backslash escapes and HTML entities inside quotes.
_DOT_ESCAPES = str.maketrans(
    dict.fromkeys(range(32), " ")
    | {ord("\n"): "\\n", ord("\\"): "\\\\", ord('"'): '\\"', ord("&"): "&amp;"}
)


def read_feature_map(schema: Schema, fmap: FilePath) -> Schema:
    """Return the schema with the names and types of a file of "index name type" lines, if given."""
    if not fmap:
        return schema
    names: list[str] = []
    types: list[str] = []
    with naming_errors(fmap):
        lines = Path(fmap).expanduser().read_text("utf-8-sig").splitlines()
    for number, line in enumerate(lines, start=1):
        words = line.split()
        if not words:
            continue
        if len(words) < 3 or words[0] != str(len(names)) or words[-1] not in _MAP_TYPES:
            raise ValueError(
                f"Line {number} of fmap must be the index {len(names)}, a name and one of "
                f"{', '.join(_MAP_TYPES)}, not {line[:80]!r}."
            )
        names.append(line.split(None, 1)[1].rsplit(None, 1)[0])
        types.append(words[-1])
    if len(names) != schema.n_features:
        raise ValueError(f"fmap has {len(names)} features, but the model has {schema.n_features}.")
    return replace(schema, feature_names=names, feature_types=types)


class Node(NamedTuple):
    number: int
    depth: int
    value: list[float]  # With the tree's weight in it.
    gain: float
    cover: float
    feature: int = -1  # -1 at a leaf.
    test: Any = None  # Values below this threshold, or the codes in this list, go to `yes`.
    yes: int = -1
    no: int = -1
    missing: int = -1


@dataclass(frozen=True)
class TreeStyle:
    """The arguments that `to_graphviz` and `plot_tree` share. None means the default."""

    with_stats: bool = False
    rankdir: str | None = None
    yes_color: str | None = None
    no_color: str | None = None
    condition_node_params: Mapping[str, Any] | None = None
    leaf_node_params: Mapping[str, Any] | None = None

    def edges(self, node: Node) -> list[tuple[int, str, str]]:
        """Return the child, label and colour of a split's two edges."""
        return [
            (child, answer + ", missing" * (child == node.missing), color)
            for child, answer, color in (
                (node.yes, "yes", self.yes_color or "#FF0000"),
                (node.no, "no", self.no_color or "#0000FF"),
            )
        ]


def walk(model: Model, schema: Schema, tree: int) -> Iterator[Node]:
    """Yield a tree's nodes, each before its left and then its right subtree."""
    forest = model.forest
    types = schema.feature_types
    start, stop = forest.tree_offsets[tree : tree + 2].tolist()
    left, feature, threshold, missing_left, gain, cover = (
        getattr(forest, name)[start:stop].tolist()
        for name in ("left", "feature", "threshold", "missing_left", "gain", "cover")
    )
    value = (forest.value[start:stop] * forest.tree_weights[tree]).tolist()
    by_set = np.diff(forest.set_offsets[start : stop + 1]).tolist()
    pending = [(0, 0)]
    while pending:
        at, depth = pending.pop()
        common = (at, depth, value[at], gain[at], cover[at])
        child = left[at]
        if child < 0:
            yield Node(*common)
            continue
        test = threshold[at]
        yes = child
        no = child + 1
        if by_set[at]:
            test, yes, no = model.categories_of(start + at), no, yes
        elif types and types[feature[at]] == "int" and math.isfinite(test):
            test = math.ceil(test)
        yield Node(*common, feature[at], test, yes, no, child + (not missing_left[at]))
        pending += (child + 1, depth + 1), (child, depth + 1)


def write_dump(trees: list[str], target: Any, dump_format: str) -> None:
    """Write to a path or an open text file."""
    if dump_format == "json":
        text = "[\n" + ",\n".join(trees) + "\n]"
    else:
        text = "".join(f"booster[{index}]:\n{tree}" for index, tree in enumerate(trees))
    if isinstance(target, str | os.PathLike):
        write_atomically(target, text.encode())
    else:
        target.write(text)


def dump_trees(model: Model, fmap: FilePath, with_stats: bool, dump_format: str) -> list[str]:
    if dump_format not in _WRITERS:
        raise ValueError(f"dump_format must be 'text', 'json' or 'dot', not {dump_format!r}.")
    schema = read_feature_map(model.schema, fmap)
    if model.linear is not None:
        return [_dump_linear(model.linear, dump_format)]
    write = _WRITERS[dump_format]
    trees = range(model.forest.n_trees)
    return [write(walk(model, schema, tree), schema, with_stats) for tree in trees]


def pick_tree(model: Model, tree: int, fmap: FilePath = "") -> tuple[Iterator[Node], Schema]:
    """Return the nodes of one tree to draw, and the schema that names them."""
    require_trees(model, "Drawing a tree")
    n_trees = model.forest.n_trees
    if not -n_trees <= tree < n_trees:
        raise IndexError(f"There is no tree {tree}: the model has {n_trees}.")
    schema = read_feature_map(model.schema, fmap)
    return walk(model, schema, tree % n_trees), schema


def require_trees(model: Model, purpose: str) -> None:
    if model.linear is not None:
        raise ValueError(f"{purpose} needs trees; this is a gblinear model.")


def _dump_linear(linear: Linear, dump_format: str) -> str:
    parts = {"bias": linear.bias.tolist(), "weight": linear.weights.ravel().tolist()}
    if dump_format == "dot":
        raise ValueError("dump_format 'dot' needs trees; this is a gblinear model.")
    if dump_format == "json":
        return json.dumps(parts, indent=2)
    return "".join(f"{line}\n" for name, values in parts.items() for line in [f"{name}:", *values])


def _number(value: float) -> str:
    return repr(value).removesuffix(".0")


def _leaf(node: Node) -> str:
    return _number(node.value[0]) if len(node.value) == 1 else str(node.value)


def _as_text(nodes: Iterator[Node], schema: Schema, with_stats: bool) -> str:
    lines = []
    for node in nodes:
        if node.feature < 0:
            text = f"leaf={_leaf(node)}"
        else:
            name = schema.name_of(node.feature).translate(_ONE_LINE)
            is_set = isinstance(node.test, list)
            test = f":{{{','.join(map(str, node.test))}}}" if is_set else f"<{_number(node.test)}"
            text = f"[{name}{test}] yes={node.yes},no={node.no},missing={node.missing}"
            text += f",gain={node.gain:.9g}" if with_stats else ""
        text += f",cover={node.cover:.9g}" if with_stats else ""
        lines.append("\t" * node.depth + f"{node.number}:{text}\n")
    return "".join(lines)


def _finite(value: float) -> float:
    """JSON has no infinity."""
    return math.copysign(sys.float_info.max, value) if math.isinf(value) else value


def _as_json(nodes: Iterator[Node], schema: Schema, with_stats: bool) -> str:
    """Built line by line, since a tree may be deeper than json.dumps can recurse."""
    parts = []
    depth = -1
    for node in nodes:
        if node.depth <= depth:
            parts.append("]}" * (depth - node.depth) + ",\n")
        depth = node.depth
        start = f'{"  " * (depth + 1)}{{"nodeid": {node.number}'
        cover = f', "cover": {_finite(node.cover):.9g}' if with_stats else ""
        if node.feature < 0:
            parts.append(f'{start}, "leaf": {_leaf(node)}{cover}}}')
            continue
        name = json.dumps(schema.name_of(node.feature))
        test = node.test if isinstance(node.test, list) else _finite(node.test)
        gain = f', "gain": {_finite(node.gain):.9g}' if with_stats else ""
        parts.append(
            f'{start}, "depth": {depth}, "split": {name}, "split_condition": {test}, '
            f'"yes": {node.yes}, "no": {node.no}, "missing": {node.missing}{gain}{cover}, '
            '"children": [\n'
        )
    return "".join(parts) + "]}" * depth


def _dot_attributes(attributes: Mapping[str, Any]) -> str:
    def quoted(text: Any) -> str:
        return f'"{str(text).translate(_DOT_ESCAPES)}"'

    pairs = attributes.items()
    return " ".join(f"{k if k.isidentifier() else quoted(k)}={quoted(v)}" for k, v in pairs)


def _drawn_test(node: Node, schema: Schema) -> str:
    """A picture shows categories by value, and no more digits than tell float32 values apart."""
    if isinstance(node.test, list):
        values = schema.categories.get(node.feature, ())
        shown = [str(values[c] if c < len(values) else c) for c in node.test[:_DRAWN_CATEGORIES]]
        rest = len(node.test) - len(shown)
        return f":{{{','.join(shown)}{f' and {rest} more' if rest else ''}}}"
    if node.test == -math.inf and node.missing == node.yes:
        return " is missing"
    exact = np.array([node.test], float)
    is_short = abs(node.test) < 2**24 and not needs_float64(exact)[0]
    return f"<{_number(float(str(narrow_thresholds(exact)[0])) if is_short else node.test)}"


def node_label(node: Node, schema: Schema, with_stats: bool) -> str:
    """Return the lines that a picture shows for a node, unescaped."""
    if node.feature < 0:
        values = ", ".join(f"{value:.6g}" for value in node.value)
        label = f"leaf={values}" if len(node.value) == 1 else f"leaf=[{values}]"
    else:
        label = schema.name_of(node.feature) + _drawn_test(node, schema)
        label += f"\ngain={node.gain:.6g}" if with_stats else ""
    return f"{label}\ncover={node.cover:.6g}" if with_stats else label


def as_dot(nodes: Iterator[Node], schema: Schema, style: TreeStyle, **graph: Any) -> str:
    """Return one tree for Graphviz."""
    given = {name: value for name, value in graph.items() if value is not None}
    lines = [f"graph [ {_dot_attributes({'rankdir': style.rankdir or 'TB'} | given)} ]"]
    for node in nodes:
        is_leaf = node.feature < 0
        box = (style.leaf_node_params if is_leaf else style.condition_node_params) or {}
        label = node_label(node, schema, style.with_stats)
        lines.append(f"{node.number} [ {_dot_attributes({'label': label, **box})} ]")
        for child, answer, color in () if is_leaf else sorted(style.edges(node)):
            edge = _dot_attributes({"label": answer, "color": color})
            lines.append(f"{node.number} -> {child} [ {edge} ]")
    return "digraph {\n" + "".join(f"    {line}\n" for line in lines) + "}\n"


_WRITERS = {
    "text": _as_text,
    "json": _as_json,
    "dot": lambda nodes, schema, with_stats: as_dot(nodes, schema, TreeStyle(with_stats)),
}
