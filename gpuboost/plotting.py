"""Figures of importances, trees and learning curves. matplotlib loads on first use."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from gpuboost.booster import Booster
from gpuboost.explain.drawing import Axes, load, name_ticks


def _as_booster(model: Any) -> Booster:
    booster = model.get_booster() if hasattr(model, "get_booster") else model
    if not isinstance(booster, Booster):
        raise ValueError(
            f"booster must be a gpuboost Booster or estimator, not {type(model).__name__}."
        )
    return booster


def _new_axes(least_width: float = 0, least_height: float = 0) -> Axes:
    """Return the axes of a new figure of the user's usual size, or larger."""
    pyplot = load("matplotlib.pyplot")
    size = np.maximum(pyplot.rcParams["figure.figsize"], (least_width, least_height))
    return pyplot.subplots(figsize=size, layout="constrained")[1]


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
    scores = booster if is_given else _as_booster(booster).get_score(fmap, importance_type)
    if not scores:
        raise ValueError("There are no importances to plot: no tree has a split.")
    # gblinear has a coefficient for each class, and its bar is their summed magnitude.
    bars = [(name, np.abs(v).sum() if np.ndim(v) else v) for name, v in scores.items()]
    bars = sorted(bars, key=lambda bar: abs(bar[1]))[-(max_num_features or len(bars)) :]
    names, values = zip(*bars, strict=True)

    ax = ax or _new_axes(least_height=min(1.2 + 0.2 * len(bars), 40))
    drawn = ax.barh(range(len(bars)), values, height=height, **kwargs)
    if show_values:
        texts = [
            (values_format or ("{v:,.0f}" if abs(v) >= 1000 else "{v:.4g}")).format(v=v)
            for v in values
        ]
        ax.bar_label(drawn, texts, padding=3)
    name_ticks(ax.yaxis, names)
    low, high = min(*values, 0), max(*values, 0)
    room = 0.18 * (high - low) or 1
    ax.set_xlim((low - room * (low < 0), high + room) if xlim is None else xlim)
    ax.set_ylim((-1, len(bars)) if ylim is None else ylim)
    words = {"title": title, "xlabel": xlabel, "ylabel": ylabel}
    ax.set(axisbelow=True, **{key: text for key, text in words.items() if text is not None})
    ax.grid(grid)
    return ax
