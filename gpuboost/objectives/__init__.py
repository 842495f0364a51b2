"""Each loss once, as array code."""

import difflib
from collections.abc import Mapping
from typing import Any

from gpuboost.objectives import aft, classification, cox, ranking, regression, robust
from gpuboost.objectives.base import Objective, Task
from gpuboost.params import Params, resolve_params

IN_XGBOOST: dict[str, type[Objective]] = {
    "reg:squarederror": regression.SquaredError,
    "reg:squaredlogerror": regression.SquaredLogError,
    "reg:pseudohubererror": robust.PseudoHuber,
    "reg:absoluteerror": robust.AbsoluteError,
    "reg:quantileerror": robust.QuantileError,
    "reg:expectileerror": robust.ExpectileError,
    "reg:logistic": classification.LogisticRegression,
    "reg:gamma": regression.Gamma,
    "reg:tweedie": regression.Tweedie,
    "count:poisson": regression.Poisson,
    "binary:logistic": classification.Logistic,
    "binary:logitraw": classification.LogitRaw,
    "binary:hinge": classification.Hinge,
    "multi:softprob": classification.Softprob,
    "multi:softmax": classification.Softmax,
    "survival:cox": cox.Cox,
    "survival:aft": aft.AcceleratedFailureTime,
    "rank:ndcg": ranking.RankNdcg,
    "rank:map": ranking.RankMap,
    "rank:pairwise": ranking.RankPairwise,
}

# One that XGBoost lacks is added here. Its models open only in gpuboost and as ONNX.
OBJECTIVES: dict[str, type[Objective]] = {**IN_XGBOOST}

# The objective of a front end that knows only the task.
DEFAULT_OBJECTIVES: dict[Task, str] = {
    "binary": "binary:logistic",
    "multiclass": "multi:softprob",
    "regression": "reg:squarederror",
    "ranking": "rank:ndcg",
    "survival": "survival:aft",
}
_OLDER_NAMES = {"reg:linear": "reg:squarederror"}


def objective_class(name: str) -> type[Objective]:
    """Return the class, whose attributes describe a loss before its parameters are known."""
    name = _OLDER_NAMES.get(name, name)
    if name not in OBJECTIVES:
        nearest = difflib.get_close_matches(name, OBJECTIVES, n=1, cutoff=0)[0]
        raise ValueError(f"Unknown objective {name!r}; the nearest valid one is {nearest!r}.")
    return OBJECTIVES[name]


def complete_params(values: Mapping[str, Any]) -> Params:
    """Like `resolve_params`, and with the objective, under today's name, and its own defaults."""
    if values.get("num_class", 0) > 1:
        values = {"objective": "multi:softmax", **values}
    name = values.get("objective", DEFAULT_OBJECTIVES["regression"])
    unset = {k: v for k, v in objective_class(name).defaults.items() if k not in values}
    return resolve_params(values, objective=_OLDER_NAMES.get(name, name), **unset)


def make_objective(params: Params) -> Objective:
    return objective_class(params.objective)(params)
