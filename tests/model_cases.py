"""Every kind of model that can be saved, on generated data, for either library to train.

`python -m tests.model_cases` writes what the installed XGBoost saves and predicts for each kind
to tests/model_files/xgboost-VERSION.npz.
"""

import warnings
from pathlib import Path

import numpy as np
import pandas as pd

FILES = Path(__file__).with_name("model_files")

CASES = {
    "plain": {},
    "forest": {"num_parallel_tree": 2, "subsample": 0.7},
    "pruned": {"tree_method": "exact", "gamma": 6, "max_depth": 4},
    "lossguide": {"grow_policy": "lossguide", "max_leaves": 5, "max_depth": 0},
    "stumps": {"gamma": 1e9},
    "dart": {"booster": "dart", "rate_drop": 0.5, "one_drop": 1},
    "linear": {"booster": "gblinear", "updater": "coord_descent"},
    "linear-classes": {"booster": "gblinear", "objective": "multi:softprob", "num_class": 3},
    "codes": {"max_cat_to_onehot": 4},
    "frame": {},
    "targets": {},
    "targets-vector": {"multi_strategy": "multi_output_tree"},
    "classes-vector": {
        "objective": "multi:softprob",
        "num_class": 3,
        "multi_strategy": "multi_output_tree",
    },
} | {
    objective: {"objective": objective, "max_depth": 2} | settings
    for objective, settings in {
        "binary:hinge": {},
        "binary:logistic": {"scale_pos_weight": 2.2},
        "binary:logitraw": {},
        "count:poisson": {},
        "multi:softmax": {"num_class": 3},
        "multi:softprob": {"num_class": 3},
        "rank:map": {},
        "rank:ndcg": {"lambdarank_num_pair_per_sample": 5, "ndcg_exp_gain": False},
        "rank:pairwise": {"lambdarank_pair_method": "mean"},
        "reg:absoluteerror": {},
        "reg:expectileerror": {"expectile_alpha": (0.1, 0.5, 0.9)},
        "reg:gamma": {},
        "reg:logistic": {},
        "reg:pseudohubererror": {"huber_slope": 2.3},
        "reg:quantileerror": {"quantile_alpha": (0.1, 0.5, 0.9)},
        "reg:squaredlogerror": {},
        "reg:tweedie": {"tweedie_variance_power": 1.2},
        "survival:aft": {"aft_loss_distribution": "logistic", "aft_loss_distribution_scale": 1.1},
        "survival:cox": {},
    }.items()
}


def data_of(case, seed=0, n_rows=120):
    """Return features, and the other arguments of DMatrix."""
    rng = np.random.RandomState(seed)  # Unlike default_rng, its stream never changes.
    x = rng.randint(-40, 40, (n_rows, 4)) / 8
    x[:, 3] = rng.randint(40, size=n_rows)
    y = np.exp(x[:, 0] / 5) + (x[:, 1] > 1) + x[:, 3] % 3 + rng.rand(n_rows)
    x[rng.rand(*x.shape) < 0.1] = np.nan
    objective, info = CASES[case].get("objective", ""), {"label": y}
    if objective.startswith(("binary:", "rank:", "reg:logistic")):
        info["label"] = 1.0 * (y > 3)
    if objective.startswith("multi:"):
        info["label"] = 1.0 * (y > 2.5) + (y > 3.5)
    if objective.startswith("rank:"):
        info["qid"] = np.arange(n_rows) // 20
    if objective == "survival:aft":
        info = {"label_lower_bound": y, "label_upper_bound": 2 * y}
    if case.startswith("targets"):
        info["label"] = np.column_stack([y, np.sin(y)])
    if case == "codes":
        info |= {"feature_types": ["q", "q", "q", "c"], "enable_categorical": True}
    if case == "frame":
        codes = np.nan_to_num(x[:, 3], nan=-1).astype(int)
        words = pd.Index([f"word {code}" for code in range(40)], object)
        columns = {
            "größe": x[:, 0],
            "level": pd.Categorical(np.where(x[:, 1] > 1, 30, -10)),
            "flag": x[:, 2] > 0,
            "word": pd.Categorical.from_codes(codes, words),
        }
        return pd.DataFrame(columns), info | {"enable_categorical": True}
    return x, info


def matrix_of(library, case, seed=0):
    x, info = data_of(case, seed)
    return library.DMatrix(x, **info)


def train_case(library, case, rounds=3):
    params = {"device": "cpu", "nthread": 1} | CASES[case]
    if params.get("booster") != "gblinear":
        params.setdefault("max_depth", 3)
    params = {k: np.array(v) if isinstance(v, tuple) else v for k, v in params.items()}
    with warnings.catch_warnings(action="ignore"):  # XGBoost has deprecated some of these.
        return library.train(params, matrix_of(library, case), rounds)


def _record_xgboost():
    import xgboost

    recorded = {}
    for index, case in enumerate(CASES):
        try:
            booster = train_case(xgboost, case)
        except xgboost.core.XGBoostError:
            print(f"XGBoost {xgboost.__version__} cannot train {case}")
            continue
        test = matrix_of(xgboost, case, seed=1)
        for raw_format in ["json", "ubj"] if ":" not in case else [["json", "ubj"][index % 2]]:
            recorded[f"{case} {raw_format}"] = np.array(booster.save_raw(raw_format), np.uint8)
        recorded[f"{case} value"] = booster.predict(test)
        recorded[f"{case} margin"] = booster.predict(test, output_margin=True)
    np.savez_compressed(FILES / f"xgboost-{xgboost.__version__}.npz", **recorded)


if __name__ == "__main__":
    _record_xgboost()
