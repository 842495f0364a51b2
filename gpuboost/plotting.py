"""Figures of importances, trees and learning curves. matplotlib loads on first use."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from gpuboost.explain.curves import plot_metric
from gpuboost.explain.drawing import Axes, load, name_ticks, new_axes, number
from gpuboost.explain.explanation import as_booster
from gpuboost.explain.tree_figure import draw_tree
from gpuboost.model.dump import TreeStyle, as_dot, pick_tree

__all__ = ["plot_importance", "plot_metric", "plot_tree", "to_graphviz"]


def plot_importance(
    booster: Any,
    ax: Axes | None = None,
    height: float = 0.2,
    xlim: tuple[float, float] | None = None,
    ylim: tuple[float, float] | None = None,
    title: str | None = "Feature importance",
    xlabel: str | None = "Importance score",
    ylabel: str | None = "Features",
    fmap: Any = "",
    importance_type: str = "weight",
    max_num_features: int | None = None,
    grid: bool = True,
    show_values: bool = True,
    values_format: str | None = None,
    **kwargs: Any,
) -> Axes:
    """Draw a bar for each feature of a Booster, an estimator or a dict of scores.

    `values_format`, such as "{v:.2f}", writes each bar's value. Other keywords go to `ax.barh`.
    """
    for name, limits in (("xlim", xlim), ("ylim", ylim)):
        if limits is not None and np.shape(limits) != (2,):
            raise ValueError(f"{name} must be a pair of numbers, not {limits!r}.")
    if max_num_features is not None and max_num_features < 1:
        raise ValueError(f"max_num_features must be at least 1, not {max_num_features}.")
    is_given = isinstance(booster, Mapping)
    scores = booster if is_given else as_booster(booster).get_score(fmap, importance_type)
    if not scores:
        raise ValueError("There are no importances to plot: no tree has a split.")
    # gblinear has a coefficient for each class, and its bar is their summed magnitude.
    bars = [(name, np.abs(v).sum() if np.ndim(v) else v) for name, v in scores.items()]
    bars = sorted(bars, key=lambda bar: abs(bar[1]))[-(max_num_features or len(bars)) :]
    names, values = zip(*bars, strict=True)

    ax = ax or new_axes(7, min(1.2 + 0.2 * len(bars), 40))
    drawn = ax.barh(range(len(bars)), values, height=height, **kwargs)
    if show_values:
        texts = [values_format.format(v=v) if values_format else number(v) for v in values]
        ax.bar_label(drawn, texts, padding=3, bbox={"color": ax.get_facecolor(), "pad": 0})
    name_ticks(ax.yaxis, names)
    low, high = min(*values, 0), max(*values, 0)
    room = 0.22 * (high - low) or 1
    ax.set_xlim((low - room * (low < 0), high + room) if xlim is None else xlim)
    ax.set_ylim((-1, len(bars)) if ylim is None else ylim)
    words = {"title": title, "xlabel": xlabel, "ylabel": ylabel}
    ax.set(axisbelow=True, **{key: text for key, text in words.items() if text is not None})
    ax.grid(grid, axis="x")
    return ax


def _tree_index(tree_idx: int, num_trees: int | None) -> int:
    if num_trees is not None and tree_idx not in (0, num_trees):
        raise ValueError("num_trees is an older name for tree_idx: give only one of them.")
    return tree_idx if num_trees is None else num_trees


def to_graphviz(
    booster: Any,
    fmap: Any = "",
    num_trees: int | None = None,
    rankdir: str | None = None,
    *,
    with_stats: bool = False,
    tree_idx: int = 0,
    yes_color: str | None = None,
    no_color: str | None = None,
    condition_node_params: Mapping[str, Any] | None = None,
    leaf_node_params: Mapping[str, Any] | None = None,
    **kwargs: Any,
) -> Any:
    """Return one tree as a `graphviz.Source`.

    The colours are those of the edges, and the two dicts hold Graphviz's attributes for the nodes.
    Other keywords become attributes of the graph.
    """
    tree = pick_tree(as_booster(booster)._model, _tree_index(tree_idx, num_trees), fmap)
    style = TreeStyle(
        with_stats, rankdir, yes_color, no_color, condition_node_params, leaf_node_params
    )
    return load("graphviz").Source(as_dot(*tree, style, **kwargs))


def plot_tree(
    booster: Any,
    fmap: Any = "",
    num_trees: int | None = None,
    rankdir: str | None = None,
    ax: Axes | None = None,
    *,
    with_stats: bool = False,
    tree_idx: int = 0,
    max_depth: int | None = None,
    yes_color: str | None = None,
    no_color: str | None = None,
    condition_node_params: Mapping[str, Any] | None = None,
    leaf_node_params: Mapping[str, Any] | None = None,
    **kwargs: Any,
) -> Axes:
    """Draw one tree down to `max_depth`, by default as many levels as 511 nodes allow.

    The other arguments are `to_graphviz`'s, but Graphviz is not needed.
    """
    if kwargs:
        raise ValueError(f"plot_tree cannot draw {list(kwargs)}; to_graphviz takes any attribute.")
    tree = pick_tree(as_booster(booster)._model, _tree_index(tree_idx, num_trees), fmap)
    style = TreeStyle(
        with_stats, rankdir, yes_color, no_color, condition_node_params, leaf_node_params
    )
    return draw_tree(*tree, style, ax, max_depth)
