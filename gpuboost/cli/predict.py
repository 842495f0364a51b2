"""`gpuboost predict`."""

import time
from typing import Any

from gpuboost.booster import Booster
from gpuboost.cli.console import say
from gpuboost.cli.output import ENDINGS, beside, result_columns, value_columns, writing
from gpuboost.cli.settings import CommandOptions, check_outputs
from gpuboost.cli.trained import Trained
from gpuboost.data.matrix import DMatrix
from gpuboost.intervals import predict_interval
from gpuboost.util.wording import listing


def _results(booster: Booster, data: DMatrix, settings: CommandOptions) -> dict[str, Any]:
    margin = booster.predict(data, output_margin=True)
    if settings.output_margin:
        return value_columns(booster, margin)
    columns = result_columns(booster, margin, settings.output)
    if settings.interval is not None:
        values = booster._objective.predictions(margin)
        bounds = predict_interval(booster, data, values, settings.interval)
        columns |= {"lower": bounds[:, 0], "upper": bounds[:, 1]}
    return columns


def run(given: dict[str, Any]) -> dict[str, Any]:
    started = time.perf_counter()
    trained = Trained(given)
    booster, settings = trained.booster, trained.settings
    settings.require("data", "output")
    if settings.output_margin:
        settings.refuse(["interval"], "with --output-margin")
    check_outputs([(settings.output, ENDINGS)], trained.inputs)
    n_rows = 0
    with writing(settings.output) as append:
        for data, kept in trained.batches(booster._model.n_outputs):
            columns = beside(kept, _results(booster, data, settings))
            append(columns)
            n_rows += data.num_row()
    say("wrote", f"{n_rows:,} rows of {listing(list(columns))} to {settings.output}")
    return {
        "output": settings.output,
        "rows": n_rows,
        "columns": list(columns),
        "seconds": time.perf_counter() - started,
    }
