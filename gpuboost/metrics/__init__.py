"""Each metric once, as array code."""

import difflib
import math
import re
from collections.abc import Sequence
from typing import Any

from gpuboost.backends.state import Array
from gpuboost.metrics import classification, curves, ranking, regression, survival
from gpuboost.metrics.base import Metric
from gpuboost.objectives.base import Objective
from gpuboost.objectives.targets import Targets

METRICS: dict[str, type[Metric]] = {
    "rmse": regression.RootMeanSquare,
    "rmsle": regression.RootMeanSquareLog,
    "mae": regression.MeanAbsolute,
    "mape": regression.MeanRelative,
    "mphe": regression.MeanPseudoHuber,
    "r2": regression.Determination,
    "quantile": regression.Pinball,
    "expectile": regression.AsymmetricSquare,
    "poisson-nloglik": regression.PoissonLikelihood,
    "poisson-deviance": regression.PoissonDeviance,
    "gamma-nloglik": regression.GammaLikelihood,
    "gamma-deviance": regression.GammaDeviance,
    "tweedie-nloglik": regression.TweedieLikelihood,
    "logloss": classification.LogLoss,
    "error": classification.ErrorRate,
    "mlogloss": classification.ClassLogLoss,
    "merror": classification.ClassErrorRate,
    "f1": classification.F1,
    "auc": curves.RocArea,
    "aucpr": curves.PrecisionRecallArea,
    "average-precision": curves.AveragePrecision,
    "ams": curves.MedianSignificance,
    "cox-nloglik": survival.CoxLikelihood,
    "aft-nloglik": survival.AftLikelihood,
    "interval-regression-accuracy": survival.IntervalAccuracy,
    "ndcg": ranking.Ndcg,
    "map": ranking.MeanAveragePrecision,
    "pre": ranking.Precision,
}


def _family(name: str) -> str:
    """Return "ndcg" for "ndcg@5-". Words may be joined by underscores, as in scikit-learn."""
    return re.sub(r"@.*|-$", "", name).replace("_", "-")


def make_metric(name: str, objective: Objective) -> Metric:
    family = _family(name)
    if family not in METRICS:
        nearest = difflib.get_close_matches(family, METRICS, n=1, cutoff=0)[0]
        raise ValueError(f"Unknown eval_metric {name!r}; the nearest valid one is {nearest!r}.")
    return METRICS[family](name, name[len(family) :], objective)


def make_metrics(objective: Objective) -> list[Metric]:
    """Return the metrics that the objective's parameters ask for, or its default."""
    params = objective.params
    if params.eval_metric or params.disable_default_eval_metric:
        return [make_metric(name, objective) for name in params.eval_metric]
    return [
        make_metric("mlogloss" if params.num_class > 1 else objective.default_metric, objective)
    ]


def score_margin(metrics: Sequence[Metric], margin: Array, targets: Targets) -> dict[str, float]:
    """Return each metric's score by name. Waits for the device."""
    totals = [metric.measure(margin, targets) for metric in metrics]
    return {
        metric.name: metric.finish(targets.backend.to_host(total), targets)
        for metric, total in zip(metrics, totals, strict=True)
    }


def is_maximized(name: str) -> bool | None:
    """Whether a higher score of a built-in metric is better; None for any other name."""
    kind = METRICS.get(_family(name))
    return None if kind is None else kind.maximize


def mean_and_deviation(scores: Sequence[float]) -> tuple[float, float]:
    mean = sum(scores) / len(scores)
    return mean, math.sqrt(sum((score - mean) * (score - mean) for score in scores) / len(scores))


def over_folds(by_fold: Sequence[Sequence[tuple[Any, ...]]]) -> list[Any]:
    """Each fold lists names with a score last. Return them with the folds' mean and deviation."""
    return [
        (*same[0][:-1], mean_and_deviation([each[-1] for each in same]))
        for same in zip(*by_fold, strict=True)
    ]
