"""A small problem for each objective, and ways to ask for its gradients and scores directly."""

from dataclasses import dataclass, field

import numpy as np

from gpuboost.backends import CPU
from gpuboost.collective import SOLO
from gpuboost.data.info import RowInfo
from gpuboost.metrics import make_metric
from gpuboost.objectives import complete_params, make_objective
from gpuboost.objectives.targets import Targets
from gpuboost.params import read_params
from tests.support import low_cardinality

N_ROWS = 300
X, _signal = low_cardinality(N_ROWS, n_features=4, levels=8)
_rng = np.random.default_rng(1)

# XGBoost reads labels and weights as float32.
REAL = _signal.astype(np.float32).astype(float)
TIME = np.exp(REAL).astype(np.float32).astype(float)
WEIGHT = _rng.integers(1, 9, N_ROWS) / 4
BINARY = (REAL > 0).astype(float)
GRADE = np.digitize(REAL, [-0.5, 0.5, 1.5]).astype(float)
GROUP = np.array([7, 40, 1, 52, 2, 198])
_kind = _rng.integers(4, size=N_ROWS)  # Known, or censored on the left, the right or both sides.
CENSORED = np.where(_kind == 2, -TIME, TIME)
BOUNDS = {
    "label_lower_bound": np.where(_kind == 1, 0, TIME),
    "label_upper_bound": np.choose(_kind, [TIME, TIME, np.inf, 2 * TIME]),
}


@dataclass
class Case:
    """`metrics` are those that fit the objective and mean what they do in XGBoost."""

    objective: str
    info: dict
    metrics: str = ""
    options: dict = field(default_factory=dict)

    @property
    def params(self):
        return {"objective": self.objective} | self.options

    def weighted(self):
        weight = WEIGHT[: len(GROUP)] if "group" in self.info else WEIGHT
        return self.info | {"weight": weight}

    def margin(self, seed=0):
        """Rounded, so that there are ties."""
        n_outputs = objective_for(self.params).count_outputs(targets_for(self.info))
        return np.random.default_rng(seed).normal(size=(n_outputs, N_ROWS)).round(1)


def _aft(noise):
    """From this start and with so much noise, no row is where the hessian has a floor."""
    options = {"aft_loss_distribution": noise, "aft_loss_distribution_scale": 4, "base_score": 1}
    return Case("survival:aft", BOUNDS, "aft-nloglik interval-regression-accuracy", options)


def _ranking(objective, label, metrics, **options):
    return Case(objective, {"label": label, "group": GROUP}, metrics, options)


_LEVELS = [0.1, 0.5, 0.625]
CASES = {
    "squared": Case("reg:squarederror", {"label": REAL}, "rmse mae mape"),
    "two-targets": Case("reg:squarederror", {"label": np.c_[REAL, TIME]}, "rmse"),
    # Labels under 1 and residuals under δ: there these two have XGBoost's derivatives.
    "squared-log": Case(
        "reg:squaredlogerror", {"label": 0.5 + REAL / 32}, "rmsle", {"base_score": 0.25}
    ),
    "huber": Case(
        "reg:pseudohubererror", {"label": REAL}, "mphe", {"base_score": 0, "huber_slope": 6}
    ),
    "absolute": Case("reg:absoluteerror", {"label": np.c_[REAL, TIME]}, "mae"),
    "quantile": Case("reg:quantileerror", {"label": REAL}, "quantile", {"quantile_alpha": 0.3}),
    "quantiles": Case(
        "reg:quantileerror", {"label": REAL}, "quantile", {"quantile_alpha": _LEVELS}
    ),
    "expectile": Case("reg:expectileerror", {"label": REAL}, "expectile", {"expectile_alpha": 0.2}),
    "expectiles": Case(
        "reg:expectileerror", {"label": REAL}, "expectile", {"expectile_alpha": _LEVELS}
    ),
    "poisson": Case("count:poisson", {"label": np.floor(TIME)}, "poisson-nloglik"),
    "gamma": Case("reg:gamma", {"label": TIME}, "gamma-nloglik gamma-deviance"),
    "tweedie": Case(
        "reg:tweedie",
        {"label": TIME * BINARY},
        "tweedie-nloglik@1.25",
        {"tweedie_variance_power": 1.25},
    ),
    "logistic": Case("binary:logistic", {"label": BINARY}, "logloss error@0.4 auc aucpr ams@0"),
    "rebalanced": Case("binary:logistic", {"label": BINARY}, "error", {"scale_pos_weight": 3}),
    "multi-label": Case("binary:logistic", {"label": np.c_[BINARY, GRADE == 1]}, "logloss auc"),
    "shares": Case("reg:logistic", {"label": GRADE / 4}, "rmse auc"),
    "logitraw": Case("binary:logitraw", {"label": BINARY}, "auc", {"base_score": 0.25}),
    "hinge": Case("binary:hinge", {"label": BINARY}, "error"),
    "softprob": Case("multi:softprob", {"label": GRADE}, "mlogloss auc aucpr", {"num_class": 4}),
    "softmax": Case("multi:softmax", {"label": GRADE}, "mlogloss merror", {"num_class": 4}),
    "cox": Case("survival:cox", {"label": CENSORED}, "cox-nloglik"),
    "aft-normal": _aft("normal"),
    "aft-logistic": _aft("logistic"),
    "aft-extreme": _aft("extreme"),
    "ndcg": _ranking("rank:ndcg", GRADE, "ndcg@5- ndcg@300-"),
    "linear-ndcg": _ranking(
        "rank:ndcg", TIME, "ndcg@5", ndcg_exp_gain=False, lambdarank_num_pair_per_sample=3
    ),
    "map": _ranking("rank:map", BINARY, "map@5- map@300- pre@7 pre"),
    "pairwise": _ranking(
        "rank:pairwise",
        GRADE,
        "ndcg@3-",
        lambdarank_normalization=False,
        lambdarank_score_normalization=False,
    ),
}


def objective_for(params):
    return make_objective(complete_params(read_params(params)))


def targets_for(info, backend=CPU, collective=SOLO):
    n_rows = len(info.get("label", info.get("label_lower_bound")))
    return Targets(backend, collective, RowInfo(n_rows, 1).updated(**info))


def gradients_of(params, targets, margin, round_index=0):
    """Return host (g, h), each (n_outputs, n_rows)."""
    backend, objective = targets.backend, objective_for(params)
    with backend.activate():
        objective.check(targets, len(margin))
        out = backend.xp.empty((*margin.shape, 2), np.float32)
        objective.gradients(backend.to_device(margin), targets, round_index, out)
        return np.moveaxis(backend.to_host(out), 2, 0)


def score_of(name, params, targets, margin):
    backend, metric = targets.backend, make_metric(name, objective_for(params))
    with backend.activate():
        totals = metric.measure(backend.to_device(np.atleast_2d(margin)), targets)
        return metric.finish(backend.to_host(totals), targets)
