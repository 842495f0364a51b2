"""`gpuboost explain`."""

from contextlib import nullcontext
from typing import Any

import numpy as np

from gpuboost.booster import Booster
from gpuboost.cli.arguments import GROUPS, UsageError
from gpuboost.cli.console import print_table, say
from gpuboost.cli.output import ENDINGS, beside, output_names, writing
from gpuboost.cli.settings import check_outputs
from gpuboost.cli.trained import Trained
from gpuboost.data.matrix import DMatrix
from gpuboost.explain.importance import feature_importances

_SHOWN = 30


def write_report(
    booster: Booster, data: DMatrix, path: str, history: Any = None, title: str = "Model report"
) -> None:
    from gpuboost.explain.report import report

    report(booster, data, None, path, evals_result=history, title=title)
    say("wrote", path)


def _mean_contributions(trained: Trained, names: list[str]) -> tuple[np.ndarray, int]:
    """Return each feature's mean absolute SHAP value, and write the rows' own if asked to."""
    booster, settings = trained.booster, trained.settings
    outputs = output_names(booster)
    suffixes = [f"_{name}" for name in outputs] if len(outputs) > 1 else [""]
    headings = [
        heading + suffix
        for suffix in suffixes
        for heading in [*(f"shap_{name}" for name in names), "bias"]
    ]
    totals, n_rows = np.zeros(len(names)), 0
    with writing(settings.output) if settings.output else nullcontext() as append:
        for data, kept in trained.batches(len(headings)):
            if settings.max_rows and n_rows + data.num_row() > settings.max_rows:
                data = data.slice(range(settings.max_rows - n_rows))
                kept = {name: values[: data.num_row()] for name, values in kept.items()}
            values = booster.predict(data, pred_contribs=True, strict_shape=True)
            totals += np.abs(values[:, :, :-1]).sum(axis=(0, 1))
            n_rows += len(values)
            if append:
                columns = values.reshape(len(values), -1).T
                append(beside(kept, dict(zip(headings, columns, strict=True))))
            if n_rows == settings.max_rows:
                break
    return totals / n_rows, n_rows


def run(given: dict[str, Any]) -> dict[str, Any]:
    trained = Trained(given)
    booster, settings, schema = trained.booster, trained.settings, trained.booster._model.schema
    if not settings.data:
        settings.refuse([name for group in GROUPS.values() for name in group], "without a FILE")
    if not settings.output:
        settings.refuse(["keep"], "without --output")
    if settings.given.get("max_rows", 1) < 1:
        raise UsageError("--max-rows must be at least 1.")
    check_outputs(
        [(settings.output, ENDINGS), (settings.report, (".html", ".htm"))], trained.inputs
    )
    labelled = trained.labelled()[1] if settings.report else None
    names = schema.names
    shares = np.abs(feature_importances(booster._model)).reshape(len(names), -1).sum(axis=1)
    measures, n_rows = {"importance": shares}, 0
    if settings.data:
        means, n_rows = _mean_contributions(trained, names)
        measures = {"mean_abs_shap": means} | measures
    features: list[dict[str, Any]] = [
        {"name": names[feature]} | {key: float(values[feature]) for key, values in measures.items()}
        for feature in np.argsort(-next(iter(measures.values())), kind="stable")
    ]
    shown = [[row["name"], *(f"{row[key]:.4g}" for key in measures)] for row in features[:_SHOWN]]
    print_table([["feature", *measures], *shown])
    if len(features) > _SHOWN:
        print(f"and {len(features) - _SHOWN:,} more; --json lists them all")
    if settings.output:
        say("wrote", f"the SHAP values of {n_rows:,} rows to {settings.output}")
    if labelled is not None:
        write_report(booster, labelled, settings.report)
    return {"rows": n_rows, "features": features}
