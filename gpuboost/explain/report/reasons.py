"""Why the model predicts what it does: importances and a summary of SHAP values."""

import numpy as np
from scipy.stats import rankdata

from gpuboost.explain.drawing import GREY, load, name_ticks, number
from gpuboost.explain.importance import feature_importances
from gpuboost.explain.report.canvas import DOTS, canvas
from gpuboost.explain.report.evidence import Evidence
from gpuboost.explain.report.markup import Html, bar, card, name, note, picture, table

_SWARM_BINS = 80


def reason_cards(evidence: Evidence) -> list[Html]:
    if not len(evidence.features):
        return [card("Importance", note("No feature changes the predictions for these rows."))]
    return [_importances(evidence), _summary(evidence)]


def _importances(evidence: Evidence) -> Html:
    model, features = evidence.booster._model, evidence.features
    sizes = np.abs(evidence.shap).mean(axis=(0, 1))
    columns = {"Mean |SHAP|": [bar(size / sizes.max(), number(size)) for size in sizes]}
    for heading, kind in (
        () if model.linear else (("Total gain", "total_gain"), ("Splits", "weight"))
    ):
        shares = feature_importances(model, kind)
        columns[heading] = [
            bar(share / (shares.max() or 1), f"{share:.1%}") for share in shares[features]
        ]
    rows = zip((name(text, 34) for text in evidence.feature_names), *columns.values(), strict=True)
    scope = f"{len(features)} of {model.schema.n_features:,} features."
    meaning = "" if model.linear else " Gain and splits are shares of all."
    return card("Importance", table(["Feature", *columns], rows), note(scope + meaning))


def _swarm(values: np.ndarray, low: float, high: float) -> np.ndarray:
    """Return offsets within ±0.4 that spread equal values apart."""
    bins = ((values - low) / ((high - low) or 1) * _SWARM_BINS).astype(np.intp)
    rank = rankdata(bins, "ordinal") - rankdata(bins, "min")
    offsets = (rank + 1) // 2 * np.where(rank % 2, 1, -1)
    return 0.4 * offsets / max(offsets.max(), 8)


def _summary(evidence: Evidence) -> Html:
    rows, n_outputs = evidence.shap_rows, evidence.shap.shape[1]
    if evidence.kind != "classes":
        shap, subject = evidence.shap[:, 0], "output 0" if n_outputs > 1 else "the prediction"
    elif n_outputs == 1:
        shap, subject = evidence.shap[:, 0], f"class “{evidence.group_names[1]}”"
    else:
        shap = evidence.shap[np.arange(len(rows)), evidence.predictions[rows].argmax(axis=1)]
        subject = "the row's predicted class"
    shuffled = np.random.default_rng(0).permutation(len(rows))  # Sorted rows would hide a colour.
    shap, values = shap[shuffled], evidence.values[rows[shuffled]]
    ranks = (rankdata(values, axis=0, nan_policy="omit") - 0.5) / np.maximum(
        (values == values).sum(axis=0), 1
    )
    ranks[:, evidence.categorical] = np.nan
    heights = [at + _swarm(column, shap.min(), shap.max()) for at, column in enumerate(shap.T)]
    colors = load("matplotlib.colors").LinearSegmentedColormap.from_list(
        "value", ["#1f77e0", "#9a4fc0", "#f0303c"]
    )
    figure, ax = canvas(height=max(0.8 + 0.25 * shap.shape[1], 2))
    ax.axvline(0, color=GREY, linewidth=0.8, zorder=0.9)
    dots = ax.scatter(
        shap.T, heights, c=ranks.T, cmap=colors.with_extremes(bad=GREY), vmin=0, vmax=1,
        plotnonfinite=True, **DOTS | {"s": 6, "alpha": None},
    )  # fmt: skip
    name_ticks(ax.yaxis, evidence.feature_names, 26)
    ax.set(xlabel="Change in the margin", ylim=(shap.shape[1] - 0.4, -0.6))
    key = figure.colorbar(dots, aspect=40, pad=0.02)
    key.set_ticks([0, 1], labels=["low", "high"])
    key.set_label("Feature value", labelpad=-14)
    key.outline.set_visible(False)
    text = (
        f"Each dot is one of {len(rows):,} rows, and shows how far a feature pushed {subject} "
        "up or down. Categories and missing values are grey."
    )
    return card("SHAP values", picture(figure, "SHAP values of the top features"), note(text))
