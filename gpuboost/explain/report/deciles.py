"""Actual against expected, in tenths of the rows from the lowest prediction to the highest."""

import numpy as np

from gpuboost.explain.drawing import COLORS, number
from gpuboost.explain.report.canvas import canvas
from gpuboost.explain.report.evidence import Evidence, estimates
from gpuboost.explain.report.markup import Html, card, note, picture, table

_N_GROUPS = 10
_TITLE = "Actual against expected"


def decile_cards(evidence: Evidence) -> list[Html]:
    """Only a mean can be compared with a mean: of one number, or of the second of two classes."""
    label, sample = evidence.label, evidence.sample
    n_columns = 2 if evidence.has_probabilities else int(evidence.kind == "numbers")
    if label is None or evidence.predictions.shape[1] != n_columns:
        return []
    if evidence.booster._objective.levels:
        return []
    expected = order_by = evidence.predictions[:, -1]
    remark = "Rows are sorted by their prediction."
    if sample._info.base_margin is not None:  # Or else the groups would mostly differ in exposure.
        plain = sample._with_info(base_margin=None)
        order_by = estimates(evidence.booster, plain, evidence.kind)[:, -1]
        remark = "Rows are sorted by their prediction without the offset."
    weight = np.ones(len(label)) if evidence.weight is None else evidence.weight
    edges = np.quantile(
        order_by, np.arange(1, _N_GROUPS) / _N_GROUPS, method="inverted_cdf", weights=weight
    )
    group = edges.searchsorted(order_by)
    sizes = np.bincount(group, weight)
    groups = np.flatnonzero(sizes)
    seen, said = (
        np.bincount(group, weight * v)[groups] / sizes[groups] for v in (label[:, 0], expected)
    )
    with np.errstate(all="ignore"):
        cells = np.column_stack([sizes[groups], seen, said, seen / said])
    rows = [[str(index + 1), *map(number, row)] for index, row in zip(groups, cells, strict=True)]
    size_name = "Rows" if evidence.weight is None else "Weight"
    figure, ax = canvas()
    ax.plot(groups + 1, seen, "o-", color=COLORS[0], markersize=4, label="actual")
    ax.plot(groups + 1, said, "s--", color=COLORS[1], markersize=4, label="expected")
    ax.set(xlabel="Decile", ylabel="Mean", xticks=groups + 1)
    ax.legend()
    return [
        card(f"{_TITLE}, by decile", picture(figure, _TITLE), note(remark)),
        card("Deciles", table(["Decile", size_name, "Actual", "Expected", "Ratio"], rows)),
    ]
