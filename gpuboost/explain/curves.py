"""Learning curves."""

from collections.abc import Mapping, Sequence
from itertools import cycle
from typing import Any

import numpy as np

from gpuboost.explain.drawing import COLORS, Axes, add_legend, literal, load, new_axes, shorten
from gpuboost.metrics import is_maximized

Curves = dict[str, np.ndarray]  # By data set: (rounds, 1) scores, or (rounds, 2) with deviations.


def read_history(source: Any) -> dict[str, Curves]:
    """Return each metric's curves, from an estimator, an `evals_result` or `cv`'s columns."""
    source = getattr(source, "history", source)
    log = source if hasattr(source, "keys") else getattr(source, "evals_result_", None) or {}
    history: dict[str, Curves] = {}
    for key, entry in log.items():
        if isinstance(entry, Mapping):
            for metric, scores in entry.items():
                if len(scores):
                    curve = np.array(scores, float).reshape(len(scores), -1)
                    history.setdefault(metric, {})[key] = curve
        elif str(key).endswith("-mean"):
            name, _, metric = key.removesuffix("-mean").partition("-")
            deviations = log[f"{name}-{metric}-std"]
            history.setdefault(metric, {})[name] = np.column_stack([entry, deviations])
    return history


def draw_curves(ax: Axes, metric: str, curves: Curves) -> None:
    """Draw one metric, and mark the best round of the last data set if the metric is built in."""
    handles, names = [], list(curves)
    for curve, color in zip(curves.values(), cycle(COLORS)):
        scores = curve[:, 0]
        handles += ax.plot(scores, color=color, marker="o" if len(scores) == 1 else "")
        if curve.shape[1] == 2:
            low, high = scores - curve[:, 1], scores + curve[:, 1]
            ax.fill_between(range(len(scores)), low, high, color=color, alpha=0.15, linewidth=0)
    maximize = is_maximized(metric)
    if maximize is not None and np.isfinite(scores).any():
        best = np.nanargmax(scores if maximize else -scores)
        handles += ax.plot(best, scores[best], "o", color=color, markerfacecolor="white")
        names.append(f"best: {scores[best]:.5g} in round {best}")
    add_legend(ax, handles, names)
    ax.xaxis.set_major_locator(
        load("matplotlib.ticker").MaxNLocator("auto", integer=True, steps=[1, 2, 5, 10])
    )
    ax.set_xlabel("Round")
    ax.set_ylabel(shorten(metric), **literal([metric]))


def plot_metric(
    booster: Any,
    metric: str | None = None,
    dataset_names: Sequence[str] | None = None,
    ax: Axes | None = None,
    *,
    title: str | None = "Learning curves",
    grid: bool = True,
) -> Axes:
    """Draw a metric by round, from a fitted estimator, `train`'s `evals_result` or `cv`'s result.

    The default is the last metric, which is the one that early stopping watches.
    """
    history = read_history(booster)
    if not history:
        raise ValueError(
            "There are no scores to plot. Pass the dict that train filled as evals_result, "
            "the result of cv, or an estimator fitted with eval_set."
        )
    metric = list(history)[-1] if metric is None else metric
    if metric not in history:
        raise ValueError(f"metric must be one of {list(history)}, not {metric!r}.")
    curves = history[metric]
    if dataset_names is not None:
        if not dataset_names or not set(dataset_names) <= set(curves):
            raise ValueError(f"dataset_names must be among {list(curves)}, not {dataset_names!r}.")
        curves = {name: curves[name] for name in dataset_names}
    ax = ax or new_axes()
    draw_curves(ax, metric, curves)
    if title is not None:
        ax.set_title(title)
    ax.grid(grid)
    return ax
