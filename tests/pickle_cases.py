"""Objects that users pickle.

model_files/version-1-pickles.npz holds what `python pickle_cases.py` wrote under commit 37279e2,
and is never regenerated.
"""

import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import scipy.sparse

import gpuboost as gb

FILE = Path(__file__).with_name("model_files") / "version-1-pickles.npz"

_rng = np.random.RandomState(0)  # Unlike default_rng, its stream never changes.
X = _rng.randint(-9, 9, (80, 3)) / 4
FRAME = pd.DataFrame({"x": X[:, 0], "shop": _rng.choice(["a", "b", "c", "d", "e", None], 80)})
FRAME["day"] = pd.Timestamp("2024-01-01") + pd.to_timedelta(_rng.randint(30, size=80), "D")
Y = X[:, 0] + 3 * FRAME.shop.isin(["b", None]).to_numpy() + _rng.rand(80)
NEW = FRAME.assign(shop=FRAME.shop.where(np.arange(80) % 3 > 0, "unseen"))
SMALL = {"max_depth": 2, "device": "cpu"}


def matrices():
    return {
        "dense": gb.DMatrix(X, Y, np.arange(80) % 3, missing=0.25),
        "frame": gb.DMatrix(FRAME, Y, base_margin=X[:, 1]),
        "sparse": gb.DMatrix(scipy.sparse.csr_matrix(X), Y, group=[40, 40]),
    }


def models():
    def train(params, label=Y, data=FRAME, **info):
        return gb.train(params, gb.DMatrix(data, label, **info), 3)

    settings = SMALL | {"n_estimators": 3}
    stopping = [gb.callback.EarlyStopping(2)]
    poisson = SMALL | {"objective": "count:poisson", "monotone_constraints": {"x": 1}}
    return {
        "booster": train(SMALL | {"eta": 0.5, "subsample": 0.8, "eval_metric": "mae"}),
        "offset": train(poisson, np.abs(Y), base_margin=X[:, 1]),
        "linear": train({"booster": "gblinear"}, np.c_[Y, Y + 9], X),
        "classifier": gb.XGBClassifier(**settings).fit(FRAME, np.where(Y > 1, "yes", "no")),
        "regressor": gb.XGBRegressor(**settings, callbacks=stopping).fit(
            FRAME, Y, eval_set=[(FRAME, Y)], verbose=False
        ),
        "ranker": gb.XGBRanker(**settings).fit(FRAME, Y > 1, group=[40, 40]),
        "forest": gb.XGBRFRegressor(**settings).fit(FRAME, Y),
    }


def predictions(name, model):
    rows = X if name == "linear" else NEW
    if isinstance(model, gb.Booster):
        return model.inplace_predict(rows)
    return model.predict_proba(rows) if name == "classifier" else model.predict(rows)


if __name__ == "__main__":
    fitted = models()
    stored = {f"{name} predictions": predictions(name, each) for name, each in fitted.items()}
    for name, each in (fitted | matrices()).items():
        stored[name] = np.frombuffer(pickle.dumps(each, 4), np.uint8)
    np.savez_compressed(FILE, **stored)
