"""Each loss once, as array code."""

import difflib

from gpuboost.objectives import aft, classification, cox, ranking, regression, robust
from gpuboost.objectives.base import Objective
from gpuboost.params import Params

OBJECTIVES: dict[str, type[Objective]] = {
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


def make_objective(params: Params) -> Objective:
    if params.objective not in OBJECTIVES:
        nearest = difflib.get_close_matches(params.objective, OBJECTIVES, n=1, cutoff=0)[0]
        raise ValueError(
            f"Unknown objective {params.objective!r}; the nearest valid one is {nearest!r}."
        )
    return OBJECTIVES[params.objective](params)
