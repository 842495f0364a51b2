"""`gpuboost evaluate`."""

from typing import Any

from gpuboost.booster import Booster
from gpuboost.cli.console import describe_scores, say
from gpuboost.cli.trained import Trained
from gpuboost.data.matrix import DMatrix


def score(booster: Booster, data: DMatrix) -> dict[str, float]:
    """Return the booster's own metrics, or else those usual for its objective."""
    return booster.score(data, booster._params.eval_metric or booster._objective.usual_metrics)


def run(given: dict[str, Any]) -> dict[str, Any]:
    trained = Trained(given)
    trained.settings.require("data")
    table, data = trained.labelled()
    with table.locating():
        scores = score(trained.booster, data)
    say("score", f"{describe_scores(scores)} on {data.num_row():,} rows")
    return {"rows": data.num_row(), "scores": scores}
