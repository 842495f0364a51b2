"""One self-contained page on how good a model is and why it predicts what it does."""

import os
from pathlib import Path
from typing import Any

from gpuboost.data.labels import encode_labels, read_labels
from gpuboost.explain.baseline import require_offset
from gpuboost.explain.explanation import as_matrix, predicting_booster
from gpuboost.explain.report.canvas import report_style
from gpuboost.explain.report.deciles import decile_cards
from gpuboost.explain.report.effects import effect_cards
from gpuboost.explain.report.evidence import Evidence, gather, is_single_label
from gpuboost.explain.report.features import feature_cards
from gpuboost.explain.report.markup import Html, document, note, section, tag
from gpuboost.explain.report.quality import curve_cards, error_cards, score_tiles
from gpuboost.explain.report.reasons import reason_cards
from gpuboost.explain.report.setting import setting_cards
from gpuboost.util.files import replacing


class ReportPath(type(Path())):  # type: ignore[misc]
    """The path of a report. A notebook shows the page."""

    def _repr_html_(self) -> str | None:
        if "page" not in vars(self):  # A path derived from a report's.
            return None
        style = "width:100%;height:900px;border:0"
        return str(tag("iframe", "", srcdoc=self.page, sandbox="", style=style))


def report(
    model: Any,
    X: Any,
    y: Any = None,
    path: str | os.PathLike[str] = "report.html",
    *,
    evals_result: Any = None,
    title: str = "Model report",
    sample_weight: Any = None,
    base_margin: Any = None,
    qid: Any = None,
    max_rows: int = 100_000,
) -> Path:
    """Write an HTML page about a Booster or an estimator on the rows `X`, and return its path.

    In a notebook, the returned path shows as the page.

    Parameters
    ----------
    X, y
        Rows that the model did not train on, and their labels. A DMatrix may bring its own.
    evals_result
        The scores that `train` recorded, for the learning curves. An estimator has its own.
    sample_weight, base_margin, qid
        As in `fit`. A model that was fitted with offsets or queries needs them to be scored.
    max_rows
        Of more rows than this, a fixed random sample is used.
    """
    if max_rows < 1:
        raise ValueError(f"max_rows must be at least 1, not {max_rows}.")
    booster, matrix = predicting_booster(model), as_matrix(model, X)
    classes = booster._model.classes
    if not matrix.num_row():
        raise ValueError("X has no rows to report on.")
    if y is not None and classes is not None and is_single_label(booster):
        y = encode_labels(read_labels(y), classes)
    matrix.set_info(qid=qid, label=y, weight=sample_weight, base_margin=base_margin)
    is_ranked = booster._objective.task == "ranking" and matrix._info.label is not None
    if is_ranked and matrix._info.query_offsets is None:
        raise ValueError("A ranking model is scored by query: pass qid, or a DMatrix with groups.")
    if matrix._info.label is not None:
        require_offset(booster, matrix._info.base_margin)

    with replacing(path) as temporary, report_style(), matrix._table.home.activate():
        evidence = gather(booster, matrix, max_rows)
        curves = curve_cards(model if evals_result is None else evals_result)
        page = document(
            title,
            _scope(evidence),
            score_tiles(evidence),
            section("How good is it?", curves + decile_cards(evidence) + error_cards(evidence)),
            section("What drives it?", reason_cards(evidence)),
            section("How does each feature act?", effect_cards(evidence)),
            section("The top features", feature_cards(evidence)),
            section("Details", setting_cards(evidence)),
        )
        temporary.write_bytes(page)
    written = ReportPath(Path(path).expanduser())
    written.page = page.decode()
    return written


def _scope(evidence: Evidence) -> Html:
    used, n_features = evidence.sample._table.shape
    rows = f"{evidence.n_rows:,} rows"
    if used < evidence.n_rows:
        rows = f"a random sample of {used:,} of the {rows}"
    weights = " Scores and class tables use the weights; plots of rows do not."
    return note(
        f"On {rows}, with {n_features:,} features." + weights * (evidence.weight is not None)
    )
