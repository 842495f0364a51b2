"""What the most important features look like in the data."""

import numpy as np

from gpuboost.explain.drawing import (
    COLORS,
    GREY,
    Axes,
    add_legend,
    literal,
    name_ticks,
    number,
    shorten,
)
from gpuboost.explain.explanation import category_names
from gpuboost.explain.report.canvas import (
    DOTS,
    MOST_CLASSES,
    MOST_POINTS,
    bin_edges,
    canvas,
    commonest,
)
from gpuboost.explain.report.evidence import Evidence, draw_rows
from gpuboost.explain.report.markup import Html, card, heat_map, note, picture

_N_DESCRIBED = 6
_N_CORRELATED = 10
_MOST_CATEGORIES = 10
_BESIDE = {"loc": "upper left", "bbox_to_anchor": (1, 1), "handlelength": 1, "borderaxespad": 0.2}


def feature_cards(evidence: Evidence) -> list[Html]:
    n_features = len(evidence.features)
    cards = [_scatter(evidence)] if n_features > 1 else []
    if np.count_nonzero(~evidence.categorical) > 1:
        cards.append(_correlations(evidence))
    return cards + [_distribution(evidence, at) for at in range(min(n_features, _N_DESCRIBED))]


def _group_title(evidence: Evidence) -> str:
    if evidence.kind == "classes":
        return "Predicted class" if evidence.label is None else "Class"
    return "Prediction" if evidence.label is None else "Label"


def _colored_groups(evidence: Evidence) -> list[tuple[str, str, np.ndarray]]:
    """Return (name, colour, which rows) of the commonest groups, and then of all others as one."""
    shown = commonest(evidence.group, len(COLORS))
    groups = [
        (evidence.group_names[index], color, evidence.group == index)
        for index, color in zip(shown, COLORS, strict=False)
    ]
    others = ~np.isin(evidence.group, shown)
    return [*groups, ("all others", GREY, others)] if others.any() else groups


def _categories(evidence: Evidence, at: int) -> tuple[np.ndarray, list[str]]:
    """Return each row's position among the commonest categories and the rest, and their names."""
    codes, which, sizes = np.unique(evidence.values[:, at], return_inverse=True, return_counts=True)
    order = np.argsort(-sizes, kind="stable")
    count = len(codes) if len(codes) <= _MOST_CATEGORIES else _MOST_CATEGORIES - 1
    names = category_names(evidence.sample._schema, evidence.features[at], codes[order[:count]])
    rest = [f"{len(codes) - count:,} others"] if count < len(codes) else []
    return np.minimum(order.argsort(), count)[which], [*names, *rest]


def _scatter(evidence: Evidence) -> Html:
    figure, ax = canvas(height=4.2)
    rng, rows = np.random.default_rng(0), draw_rows(len(evidence.values), MOST_POINTS)
    remarks = [f"A sample of {len(rows):,} rows."] if len(rows) < len(evidence.values) else []
    rows, points = rng.permutation(rows), []
    for at, axis in enumerate((ax.xaxis, ax.yaxis)):
        values = evidence.values[:, at]
        if evidence.categorical[at]:
            values, names = _categories(evidence, at)
            name_ticks(axis, names, 18, **{} if at else {"rotation": 35, "ha": "right"})
        values = values[rows]
        levels = np.unique(values[np.isfinite(values)])
        if 1 < len(levels) <= 30:
            values = values + rng.uniform(-0.3, 0.3, len(rows)) * np.diff(levels).min()
            remarks.append("Equal values are spread apart.")
        points.append(values)
        label = shorten(evidence.feature_names[at])
        axis.set_label_text(label, **literal([label]))
    groups, colors = _colored_groups(evidence), np.empty(len(rows), object)
    for _, color, members in groups:
        colors[members[rows]] = color
    behind = np.argsort(colors != GREY, kind="stable")
    ax.scatter(points[0][behind], points[1][behind], c=list(colors[behind]), **DOTS)
    keys = [ax.plot([], [], "o", color=color, markersize=5)[0] for _, color, _ in groups]
    names = [shorten(text, 18) for text, _, _ in groups]
    add_legend(ax, keys, names, title=_group_title(evidence), **_BESIDE)
    title = "The top two features"
    return card(title, picture(figure, title), note(" ".join(dict.fromkeys(remarks))))


def _correlations(evidence: Evidence) -> Html:
    chosen = np.flatnonzero(~evidence.categorical)[:_N_CORRELATED]
    columns = evidence.values.T[chosen]
    present, matrix = np.isfinite(columns), np.full((len(chosen), len(chosen)), np.nan)
    for first, second in zip(*np.triu_indices(len(chosen)), strict=True):
        pair = columns[[first, second]].compress(present[first] & present[second], axis=1)
        if pair.size and np.ptp(pair, axis=1).all():
            pair /= np.abs(pair).max(axis=1, keepdims=True)  # Squares must not overflow.
            matrix[first, second] = matrix[second, first] = np.corrcoef(pair)[0, 1]
    names = [evidence.feature_names[at] for at in chosen]
    texts = [["–" if np.isnan(value) else f"{value:z.2f}" for value in row] for row in matrix]
    meaning = note("Pearson's, between numeric features, over the rows that have both.")
    return card("Correlations", heat_map(names, names, texts, matrix), meaning)


def _distribution(evidence: Evidence, at: int) -> Html:
    shown, values = commonest(evidence.group, MOST_CLASSES), evidence.values[:, at]
    figure, (left, right) = canvas(11.4, 2.7, ncols=2)
    labels, present = [evidence.group_names[index] for index in shown], np.isfinite(values)
    remarks = []
    if evidence.categorical[at]:
        _draw_categories(left, right, evidence, at, shown)
        remarks.append("On the right, each group's rows by category, in the colours on the left.")
    elif present.any():
        _draw_numbers(left, right, evidence, values, shown)
        remarks.append(f"From {number(values[present].min())} to {number(values[present].max())}.")
        remarks.append("Boxes hold the middle half of the rows, and whiskers the middle 90%.")
    if not present.all():
        remarks.append(f"Missing in {np.count_nonzero(~present):,} rows.")
    if len(shown) < len(np.unique(evidence.group)):
        remarks.append(f"The groups are the {len(shown)} commonest classes.")
    is_crowded = max(map(len, labels)) * len(labels) > 64
    slant = {"rotation": 90} if len(labels) > 12 else {"rotation": 25, "ha": "right"}
    name_ticks(right.xaxis, labels, 18, **slant if is_crowded else {})
    right.set_xlabel(_group_title(evidence))
    right.grid(False, axis="x")
    title = evidence.feature_names[at]
    return card(
        title, picture(figure, f"Distribution of {title}"), note(" ".join(remarks)), wide=True
    )


def _draw_numbers(
    left: Axes, right: Axes, evidence: Evidence, values: np.ndarray, shown: np.ndarray
) -> None:
    present, groups = np.isfinite(values), _colored_groups(evidence)
    edges, keys = bin_edges(values[present]), []
    if len(groups) > len(COLORS):  # So many outlines could not be told apart.
        groups = [("all", COLORS[0], np.ones_like(present))]
    for _, color, members in groups:
        shares = 100 * np.histogram(values[members & present], edges)[0] / members.sum()
        left.stairs(shares, edges, color=color, fill=True, alpha=0.12)
        keys.append(left.stairs(shares, edges, color=color, linewidth=1.3))
    left.set_ylabel("% of rows")
    names = [shorten(text, 18) for text, _, _ in groups]
    if len(groups) > 1:
        add_legend(left, keys, names, title=_group_title(evidence), **_BESIDE)
    boxes = []
    for index in shown:
        own = values[present & (evidence.group == index)]
        levels = np.quantile(own, [0.05, 0.25, 0.5, 0.75, 0.95]) if len(own) else [np.nan] * 5
        boxes.append(dict(zip(("whislo", "q1", "med", "q3", "whishi"), levels, strict=True)))
    drawn = right.bxp(
        boxes, range(len(boxes)), widths=0.55, showfliers=False, showcaps=False, patch_artist=True,
        medianprops={"color": "#1d2733"}, whiskerprops={"color": "#566170"},
    )  # fmt: skip
    for index, box in enumerate(drawn["boxes"]):
        color = groups[index % len(groups)][1]
        box.set(facecolor=(color, 0.45), edgecolor=color)


def _draw_categories(
    left: Axes, right: Axes, evidence: Evidence, at: int, shown: np.ndarray
) -> None:
    """Draw the categories' shares of all rows, and of each group's."""
    position, names = _categories(evidence, at)
    colors = [*COLORS, "#f2b5c4", GREY][: len(names)]
    left.barh(range(len(names)), 100 * np.bincount(position) / len(position), color=colors)
    name_ticks(left.yaxis, names, 26)
    left.set(xlabel="% of rows", ylim=(len(names) - 0.4, -0.6))
    counts = np.array([np.bincount(position[evidence.group == g], None, len(names)) for g in shown])
    shares = 100 * counts.T / counts.sum(axis=1)
    for share, top, color in zip(shares, shares.cumsum(axis=0), colors, strict=True):
        right.bar(range(len(shown)), share, 0.7, top - share, color=color)
    right.set(ylabel="% of rows", ylim=(100, 0))
