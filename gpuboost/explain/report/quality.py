"""How good the model is: scores, learning curves, and where it errs."""

from typing import Any

import numpy as np
from sklearn import metrics

from gpuboost.backends import CPU
from gpuboost.booster import Booster
from gpuboost.data.matrix import DMatrix
from gpuboost.explain.baseline import constant_model
from gpuboost.explain.curves import draw_curves, read_history
from gpuboost.explain.drawing import COLORS, GREY, number
from gpuboost.explain.report.canvas import (
    DOTS,
    MOST_CLASSES,
    MOST_POINTS,
    bin_edges,
    canvas,
    commonest,
)
from gpuboost.explain.report.evidence import Evidence, decisions, draw_rows, estimates
from gpuboost.explain.report.markup import (
    Html,
    bar,
    card,
    heat_map,
    join,
    name,
    note,
    picture,
    table,
    tag,
)
from gpuboost.metrics import make_metric, score_margin
from gpuboost.objectives import complete_params, make_objective
from gpuboost.objectives.targets import Targets

_MOST_OUTPUTS = 3  # That get residual plots.
_CALIBRATION_BINS = 10


def _scores(evidence: Evidence, booster: Booster, data: DMatrix) -> dict[str, float]:
    """Return the usual scores, then the model's own. Labels that do not fit it raise here."""
    own, label = booster.score(data), evidence.label
    if label is None or evidence.kind == "other":
        return own
    usual: dict[str, float] = {}
    if evidence.kind == "classes":
        truth, guess = evidence.group, decisions(booster, data)
        weighted = {"sample_weight": evidence.weight}
        usual["accuracy"] = metrics.accuracy_score(truth, guess, **weighted)
        usual["F1, mean of classes"] = metrics.f1_score(
            truth, guess, average="macro", zero_division=0, **weighted
        )
        if len(evidence.group_names) == 2 and np.bincount(truth, evidence.weight, 2).all():
            usual |= booster.score(data, "auc")
    elif label.shape == evidence.predictions.shape:
        # The estimates may be probabilities that the model's link does not give.
        as_they_are = make_objective(complete_params({}))
        chosen = [make_metric(name, as_they_are) for name in ("rmse", "mae", "r2")]
        by_output = np.ascontiguousarray(estimates(booster, data, evidence.kind).T)
        usual = score_margin(chosen, by_output, Targets(CPU, data._collective, data._info))
        explained = round(usual.pop("r2"), 12) + 0
        usual |= {"R²": explained} if len(label) > 1 else {}
    return usual | own


def score_tiles(evidence: Evidence) -> Html:
    booster, sample = evidence.booster, evidence.sample
    if evidence.label is None and sample._info.label_lower_bound is None:
        return note("Scores need labels.")
    scores = _scores(evidence, booster, sample)
    baseline = _scores(evidence, *constant_model(booster, sample))
    tiles = [
        tag(
            "div",
            tag("b", number(score)),
            metric,
            tag("small", f"constant: {number(baseline[metric])}"),
            class_="score",
        )
        for metric, score in scores.items()
    ]
    meaning = note("“Constant” is the one prediction that best fits these rows without features.")
    return join(tag("div", *tiles, class_="scores"), meaning) if tiles else Html()


def curve_cards(source: Any) -> list[Html]:
    cards = []
    for metric, curves in read_history(source).items():
        figure, ax = canvas()
        draw_curves(ax, metric, curves)
        cards.append(card(f"Learning curves: {metric}", picture(figure, f"{metric} by round")))
    return cards


def error_cards(evidence: Evidence) -> list[Html]:
    label, predictions = evidence.label, evidence.predictions
    if label is None or evidence.kind == "other":
        return []
    if evidence.kind == "classes":
        calibration = [_calibration(evidence)] if evidence.has_probabilities else []
        return calibration + _class_cards(evidence)
    n_outputs, cards = predictions.shape[1], []
    for output in range(min(n_outputs, _MOST_OUTPUTS)):
        which = f", output {output} (of {n_outputs})" if n_outputs > 1 else ""
        truth = label[:, output % label.shape[1]]  # Several quantiles share one label.
        cards += _residual_cards(truth, predictions[:, output], which)
    return cards


def _class_cards(evidence: Evidence) -> list[Html]:
    truth, guess, names = evidence.group, evidence.guess, evidence.group_names
    assert guess is not None
    weight = np.ones(len(truth)) if evidence.weight is None else evidence.weight
    actual, predicted, right = (
        np.bincount(classes, weights, len(names))
        for classes, weights in (
            (truth, weight),
            (guess, weight),
            (truth, weight * (truth == guess)),
        )
    )
    with np.errstate(invalid="ignore"):
        scores = np.stack([right / predicted, right / actual, 2 * right / (actual + predicted)], 1)
    rows = [
        [name(text), *(bar(s, "–" if np.isnan(s) else f"{s:.3f}") for s in row), number(size)]
        for text, row, size in zip(names, scores, actual, strict=True)
    ]
    size_name = "Rows" if evidence.weight is None else "Weight"
    by_class = table(["Class", "Precision", "Recall", "F1", size_name], rows)

    shown = (
        np.arange(len(names)) if len(names) <= MOST_CLASSES else commonest(truth, MOST_CLASSES - 1)
    )
    labels = [names[index] for index in shown] + ["all others"] * (len(shown) < len(names))
    position = np.full(len(names), len(shown))
    position[shown] = range(len(shown))
    counts = np.zeros((len(labels), len(labels)))
    np.add.at(counts, (position[truth], position[guess]), weight)
    shares = counts / np.maximum(counts.sum(axis=1, keepdims=True), np.finfo(float).tiny)
    texts = [[number(count) if count else "·" for count in row] for row in counts]
    confusion = card(
        "Confusion matrix",
        heat_map(labels, labels, texts, np.sqrt(shares)),
        note("A row is a true class, and a column a predicted one."),
        wide=len(labels) > 10,
    )
    return [confusion, card("Precision and recall", by_class)]


def _calibration(evidence: Evidence) -> Html:
    probabilities, is_binary = evidence.predictions, len(evidence.group_names) == 2
    chosen = 1 if is_binary else probabilities.argmax(axis=1)
    stated = probabilities[np.arange(len(probabilities)), chosen]
    weight = np.ones(len(stated)) if evidence.weight is None else evidence.weight
    bins = np.minimum(stated * _CALIBRATION_BINS, _CALIBRATION_BINS - 1).astype(np.intp)
    sizes = np.bincount(bins, weight)
    said, seen = (
        np.bincount(bins, weight * values)[sizes > 0] / sizes[sizes > 0]
        for values in (stated, evidence.group == chosen)
    )
    figure, ax = canvas()
    centres = (np.arange(len(sizes)) + 0.5) / _CALIBRATION_BINS
    ax.bar(
        centres,
        sizes / sizes.sum(),
        0.9 / _CALIBRATION_BINS,
        color="#dde2e9",
        label="share of rows",
    )
    ax.plot([0, 1], [0, 1], "--", color=GREY, linewidth=1, label="perfect")
    ax.plot(said, seen, "o-", color=COLORS[0], markersize=4, label="model")
    ax.set(xlabel="Predicted probability", ylabel="Observed frequency")
    ax.legend()
    subject = f"class “{evidence.group_names[1]}”" if is_binary else "each row's predicted class"
    return card("Calibration", picture(figure, "Calibration curve"), note(f"For {subject}."))


def _residual_cards(truth: np.ndarray, predicted: np.ndarray, which: str) -> list[Html]:
    rows, residuals = draw_rows(len(truth), MOST_POINTS), truth - predicted
    drawn = [note(f"A sample of {len(rows):,} rows.")] if len(rows) < len(truth) else []
    cards = []
    for title, y_name, y, slope in (
        ("Actual against predicted", "Actual", truth, 1),
        ("Residuals", "Actual − predicted", residuals, 0),
    ):
        figure, ax = canvas()
        ax.scatter(predicted[rows], y[rows], color=COLORS[0], **DOTS)
        ends = np.array([predicted[rows].min(), predicted[rows].max()])
        ax.plot(ends, slope * ends, color=COLORS[1], linewidth=1)
        ax.set(xlabel="Predicted", ylabel=y_name)
        cards.append(card(title + which, picture(figure, title), *drawn))
    figure, ax = canvas()
    ax.stairs(*np.histogram(residuals, bin_edges(residuals)), fill=True, color=COLORS[0])
    ax.set(xlabel="Actual − predicted", ylabel="Rows")
    summary = f"From {number(residuals.min())} to {number(residuals.max())}"
    title = "Distribution of residuals"
    described = note(f"{summary}; median {number(np.median(residuals))}.")
    return [*cards, card(title + which, picture(figure, title), described)]
