"""Partial dependence: the mean prediction when one feature is set to a value in every row."""

from dataclasses import replace

import numpy as np

from gpuboost.backends import CPU
from gpuboost.data.matrix import DMatrix
from gpuboost.data.table import DenseTable, read_whole
from gpuboost.explain.drawing import COLORS, GREY, add_legend, literal, number, shorten
from gpuboost.explain.explanation import category_names
from gpuboost.explain.report.canvas import canvas, commonest
from gpuboost.explain.report.evidence import Evidence, draw_rows, estimates
from gpuboost.explain.report.markup import Html, bar, card, join, name, note, picture, table

_N_CURVES = 6
_N_POINTS = 12
_MOST_CATEGORIES = 40
_ROWS = 30, 400
_WORK = 5e5  # Rows times trees, for each value tried.
_CELLS = 2**22


class _Dependence:
    """Holds a sample of the rows, with their weights and offsets."""

    def __init__(self, evidence: Evidence) -> None:
        self.evidence = evidence
        n_rows, n_features = evidence.sample._table.shape
        count = int(np.clip(_WORK // max(evidence.booster._model.forest.n_trees, 1), *_ROWS))
        weighed = np.arange(n_rows) if evidence.weight is None else np.flatnonzero(evidence.weight)
        self.rows = weighed[draw_rows(len(weighed), min(count, max(_CELLS // n_features, 1)))]
        self.sample = evidence.sample.slice(self.rows, allow_groups=True)
        self.values = np.array(read_whole(self.sample._table, CPU), np.float64)

    def means(self, feature: int, grid: np.ndarray) -> np.ndarray:
        """Return (grid, outputs)."""
        evidence, n_rows = self.evidence, len(self.rows)
        weight = None if evidence.weight is None else evidence.weight[self.rows]
        step, means = max(_CELLS // self.values.size, 1), []
        for part in np.split(grid, range(step, len(grid), step)):
            values = np.tile(self.values, (len(part), 1))
            values[:, feature] = part.repeat(n_rows)
            info = replace(self.sample._info, query_offsets=None, weight=None)
            info = info.take(np.tile(np.arange(n_rows), len(part)))
            data = DMatrix._assemble(DenseTable(values), self.sample._schema, info)
            predictions = estimates(evidence.booster, data, evidence.kind)
            means.append(np.average(predictions.reshape(len(part), n_rows, -1), 1, weight))
        return np.concatenate(means)


def _outputs(evidence: Evidence) -> dict[int, str]:
    """Return the columns of the predictions that are shown, with their names."""
    count = evidence.predictions.shape[1]
    if evidence.kind == "classes":
        shown = [1] if count == 2 else commonest(evidence.group, len(COLORS))
        return {int(index): evidence.group_names[index] for index in shown}
    levels = evidence.booster._objective.levels
    names = levels if len(levels) == count else [f"output {index}" for index in range(count)]
    return dict(enumerate(map(str, names[: len(COLORS)])))


def _quantity(evidence: Evidence) -> str:
    if evidence.kind != "classes":
        return "Mean prediction"
    is_binary = len(evidence.group_names) == 2
    return "Mean probability" + f" of “{shorten(evidence.group_names[1], 18)}”" * is_binary


def effect_cards(evidence: Evidence) -> list[Html]:
    if not len(evidence.features):
        return []
    dependence = _Dependence(evidence)
    numeric = np.flatnonzero(~evidence.categorical & np.isfinite(evidence.values).any(axis=0))
    curves = [_curve(dependence, at) for at in numeric[:_N_CURVES]]
    return curves + [
        _categories(dependence, at) for at in np.flatnonzero(evidence.categorical).tolist()
    ]


def _grid(values: np.ndarray) -> np.ndarray:
    """Return values spread over the rows, and over the distinct values, as most may be 0."""
    shares = np.linspace(0.01, 0.99, _N_POINTS)
    return np.union1d(
        *(np.quantile(v, shares, method="nearest") for v in (values, np.unique(values)))
    )


def _curve(dependence: _Dependence, at: int) -> Html:
    evidence = dependence.evidence
    feature, title, values = (
        evidence.features[at],
        evidence.feature_names[at],
        evidence.values[:, at],
    )
    grid = _grid(values[np.isfinite(values)])
    has_missing = bool(np.isnan(values).any())
    means = dependence.means(feature, np.append(grid, [np.nan] * has_missing))
    is_date = evidence.sample._schema.times.get(feature) == "datetime"
    figure, ax = canvas()
    outputs, keys = _outputs(evidence), []
    for output, color in zip(outputs, COLORS, strict=False):
        x = grid.astype("M8[s]") if is_date else grid
        keys += ax.plot(x, means[: len(grid), output], "o-", color=color, markersize=3)
        if has_missing:
            ax.axhline(means[-1, output], color=color if len(outputs) > 1 else GREY, linestyle=":")
    if len(outputs) > 1:
        add_legend(ax, keys, outputs.values())
    if is_date:
        ax.tick_params("x", labelrotation=25)
    ax.set_xlabel(shorten(title), **literal([title]))
    ax.set_ylabel(_quantity(evidence), **literal([_quantity(evidence)]))
    remark = f"Over {len(dependence.rows):,} rows, each given the value in turn."
    remark += " The dotted line is for a missing value." * has_missing
    return card(f"Effect of {title}", picture(figure, f"Effect of {title}"), note(remark))


def _categories(dependence: _Dependence, at: int) -> Html:
    evidence, feature = dependence.evidence, dependence.evidence.features[at]
    codes, counts = np.unique(evidence.values[:, at], return_counts=True)
    shown = np.argsort(-counts, kind="stable")[:_MOST_CATEGORIES]
    outputs = _outputs(evidence)
    means = dependence.means(feature, codes[shown])[:, list(outputs)]
    names = category_names(evidence.sample._schema, feature, codes[shown])
    low, span = means.min(axis=0).clip(max=0), np.ptp(np.vstack([means, 0 * means[0]]), axis=0)
    shares = (means - low) / np.where(span > 0, span, 1)
    rows = [
        [name(names[i], 34), f"{counts[shown[i]]:,}", *map(bar, shares[i], map(number, means[i]))]
        for i in np.argsort(-means[:, 0], kind="stable")
    ]
    columns = (
        [name(text, 18) for text in outputs.values()]
        if len(outputs) > 1
        else [join(_quantity(evidence))]
    )
    remark = f"{_quantity(evidence)} over {len(dependence.rows):,} rows, each given the category."
    if len(shown) < len(codes):
        remark += f" These are the {len(shown)} commonest of {len(codes):,}."
    return card(
        f"Effect of {evidence.feature_names[at]}",
        table(["Category", "Rows", *columns], rows),
        note(remark),
    )
