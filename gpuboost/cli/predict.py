"""`gpuboost predict`."""

import time
from typing import Any

from gpuboost.cli.console import listing, say
from gpuboost.cli.output import ENDINGS, beside, result_columns, value_columns, writing
from gpuboost.cli.settings import check_outputs
from gpuboost.cli.trained import Trained


def run(given: dict[str, Any]) -> dict[str, Any]:
    started, trained = time.perf_counter(), Trained(given)
    booster, settings = trained.booster, trained.settings
    settings.require("data", "output")
    check_outputs([(settings.output, ENDINGS)], trained.inputs)
    n_rows = 0
    with writing(settings.output) as append:
        for data, kept in trained.batches(booster.model.n_outputs):
            margin = booster.predict(data, output_margin=True)
            if settings.output_margin:
                columns = beside(kept, value_columns(booster, margin))
            else:
                columns = beside(kept, result_columns(booster, margin, settings.output))
            append(columns)
            n_rows += data.num_row()
    say("wrote", f"{n_rows:,} rows of {listing(list(columns))} to {settings.output}")
    return {
        "output": settings.output,
        "rows": n_rows,
        "columns": list(columns),
        "seconds": time.perf_counter() - started,
    }
