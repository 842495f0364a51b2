"""`gpuboost evaluate`."""

from typing import Any

from gpuboost.booster import Booster
from gpuboost.cli.console import describe_scores, say
from gpuboost.cli.trained import Trained
from gpuboost.data.matrix import DMatrix

_USUAL_METRICS = {
    "binary:logistic": ("logloss", "error", "auc"),
    "multi:softprob": ("mlogloss", "merror"),
    "multi:softmax": ("mlogloss", "merror"),
    "reg:squarederror": ("rmse", "mae"),
}


def score(booster: Booster, data: DMatrix) -> dict[str, float]:
    """Return the booster's own metrics, or else those usual for its objective."""
    if not booster.params.eval_metric:
        booster.set_param("eval_metric", _USUAL_METRICS.get(booster.params.objective))
    readings = [each.rpartition(":") for each in booster.eval(data, "x").split("\tx-")[1:]]
    return {name: float(value) for name, _, value in readings}


def run(given: dict[str, Any]) -> dict[str, Any]:
    trained = Trained(given)
    trained.settings.require("data")
    sheet, data = trained.labelled()
    with sheet.locating():
        scores = score(trained.booster, data)
    say("score", f"{describe_scores(scores)} on {data.num_row():,} rows")
    return {"rows": data.num_row(), "scores": scores}
