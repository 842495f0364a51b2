"""The estimators that tune themselves."""

import itertools
import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import log_loss, mean_absolute_error
from sklearn.model_selection import KFold
from sklearn.utils.estimator_checks import check_estimator

import gpuboost as gb
from gpuboost import tuning
from tests.support import assert_same_trees, low_cardinality
from tests.test_estimator_checks import TIES

X, Y = low_cardinality(250, 4)
QUICK = {"n_estimators": 8, "learning_rate": 0.4, "cv": 3}


def test_the_model_is_the_mean_of_the_best_settings_folds(xgboost, tmp_path):
    model = gb.GPUBoostRegressorCV(**QUICK | {"cv": KFold(3)}).fit(X, Y)
    results = pd.DataFrame(model.cv_results_)
    assert len(results) == 4 and results.rank_test_score[model.best_index_] == 1
    assert model.best_score_ == -results.mean_test_rmse.min()

    params = {"learning_rate": 0.4} | model.best_params_
    n_rounds = params.pop("n_estimators")
    folds = gb.cv(params, gb.DMatrix(X, Y), n_rounds, folds=KFold(3), full_output=True)
    np.testing.assert_array_equal(model.oof_prediction_, folds.predictions)
    mean = np.mean([each.inplace_predict(X) for each in folds.models], axis=0)
    np.testing.assert_allclose(model.predict(X), mean, atol=1e-12)

    model.save_model(tmp_path / "model.json")
    theirs = xgboost.XGBRegressor()
    theirs.load_model(tmp_path / "model.json")
    np.testing.assert_allclose(theirs.predict(X), mean, atol=1e-5)  # It sums in float32.


@pytest.mark.parametrize("objective", ["binary:logistic", "multi:softmax"])
def test_a_classifier_keeps_its_labels(xgboost, objective):
    y = np.array(["b", "c", "a"])[np.digitize(Y, [-0.5, 0.5])]
    model = gb.GPUBoostClassifierCV(**QUICK, objective=objective, max_depth=2).fit(X, y)
    assert model.score(X, y) > 0.5 and "max_depth" not in model.best_params_
    assert -model.best_score_ == pytest.approx(log_loss(y, model.oof_prediction_), rel=1e-3)
    chances = pickle.loads(pickle.dumps(model)).predict_proba(X)
    np.testing.assert_allclose(model.to_xgboost().predict_proba(X), chances, atol=1e-5)


def test_a_seed_gives_one_model_on_every_device(device):
    params = {"n_estimators": 2, "cv": 2, "max_depth": 2, "param_grid": {"subsample": [0.5, 1]}}
    first, again, other = (
        gb.GPUBoostRegressorCV(**params, random_state=seed, device=where).fit(X, Y)
        for seed, where in ((1, "cpu"), (1, device), (2, "cpu"))
    )
    assert_same_trees(first.get_booster(), again.get_booster())
    assert not np.array_equal(first.predict(X), other.predict(X))


def test_the_table_is_binned_once(emulated):
    params = {"n_estimators": 1, "cv": 2, "device": "cuda", "param_grid": {"max_depth": [1, 2]}}
    before = emulated.launches.copy()
    gb.GPUBoostClassifierCV(**params).fit(X, Y > 0)
    assert sum(n for name, n in (emulated.launches - before).items() if name[:4] == "bin_") == 1


def test_a_losing_setting_is_dropped_early():
    y = X[:, 0] * X[:, 1] * np.where(X[:, 2] > 9, 1, -1)
    model = gb.GPUBoostRegressorCV(
        param_grid={"max_depth": [4, 1]},
        n_estimators=60,
        learning_rate=0.5,
        early_stopping_rounds=None,
        cv=2,
    ).fit(X, y)
    assert model.cv_results_["status"] == ["finished", "dropped"]
    assert model.cv_results_["n_estimators"][1] < 20


def test_a_time_limit_keeps_the_best_so_far(monkeypatch):
    clock = type("Clock", (), {"monotonic": itertools.count().__next__})
    monkeypatch.setattr(tuning, "time", clock)
    model = gb.GPUBoostRegressorCV(time_limit=6).fit(X, Y)
    assert model.cv_results_["status"] == ["out of time"] * 4
    assert model.cv_results_["n_estimators"].tolist() == [6, 0, 0, 0]
    assert model.cv_results_["rank_test_score"].tolist() == [1, 2, 2, 2]
    assert model.score(X, Y) > 0


def test_offsets_weights_constraints_and_a_metric_function():
    exposure = np.linspace(0.1, 2, 250)
    claims = np.random.default_rng(0).poisson(exposure * np.exp(X[:, 0] / 10))
    model = gb.GPUBoostRegressorCV(
        **QUICK,
        objective="count:poisson",
        monotone_constraints=(1, 0, 0, 0),
        eval_metric=mean_absolute_error,
    ).fit(X, claims, np.arange(250) % 3, base_margin=np.log(exposure))
    with_offset = model.predict(X, base_margin=np.log(exposure))
    np.testing.assert_allclose(model.predict(X) * exposure, with_offset)
    assert model.oof_prediction_.sum() == pytest.approx(claims.sum(), rel=0.25)
    assert (np.diff(model.predict(np.linspace([0, 5, 5, 5], [19, 5, 5, 5]))) >= 0).all()
    assert model.best_score_ == -model.cv_results_["mean_test_mean_absolute_error"].min()


def test_by_time_the_winner_is_fitted_on_all_rows():
    model = gb.GPUBoostRegressorCV(**QUICK).fit(X, Y, time=np.arange(250))
    assert np.isnan(model.oof_prediction_).tolist() == [True] * 62 + [False] * 188
    whole = gb.XGBRegressor(learning_rate=0.4, **model.best_params_).fit(X, Y)
    np.testing.assert_array_equal(model.predict(X), whole.predict(X))


@pytest.mark.parametrize(
    "params",
    [
        {"booster": "gblinear"},
        {"objective": "reg:quantileerror", "quantile_alpha": [0.1, 0.9]},
        {"objective": lambda y, margin: (margin - y, np.ones_like(y))},
        {"tree_method": "exact", "param_grid": [{"eta": [0.3]}, {"n_estimators": [2]}]},
    ],
    ids=["linear", "quantiles", "function", "grids"],
)
def test_other_kinds_of_model(params):
    model = gb.GPUBoostRegressorCV(**QUICK, **params).fit(X, Y)
    assert model.oof_prediction_.shape == model.predict(X).shape
    assert model.score(X, Y) > 0.1


def test_progress_is_a_line_a_setting(capsys):
    gb.GPUBoostRegressorCV(**QUICK).fit(X, Y, verbose=True)
    lines = capsys.readouterr().err.splitlines()
    assert [line[:14] for line in lines if "setting" in line] == [
        f"setting {index} of 4" for index in (1, 2, 3, 4)
    ]


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"param_grid": {"max_depth": 3}}, "list of values for max_depth"),
        ({"param_grid": {"max_depth": [2, -1]}}, "max_depth must be"),
        ({"param_grid": {"objective": ["reg:gamma"]}}, "cannot be compared"),
        ({"param_grid": []}, "empty"),
        ({"time_limit": 0}, "time_limit"),
        ({"cv": 1}, "folds"),
        ({"n_estimators": 0}, "at least one round"),
        ({"validation_fraction": 0.2}, "the folds validate"),
    ],
)
def test_bad_searches_are_refused(params, message):
    with pytest.raises(ValueError, match=message):
        gb.GPUBoostRegressorCV(**params).fit(X, Y)


@pytest.mark.parametrize("kind", [gb.GPUBoostRegressorCV, gb.GPUBoostClassifierCV])
def test_check_estimator(kind):
    names = [f"check_sample_weight_equivalence_on_{form}_data" for form in ("dense", "sparse")]
    expected = dict.fromkeys(names, TIES) if kind is gb.GPUBoostClassifierCV else {}
    model = kind(n_estimators=4, learning_rate=0.7, cv=2, param_grid={"max_depth": [3]})
    results = check_estimator(model, expected_failed_checks=expected, on_skip=None)
    assert sum(result["status"] == "passed" for result in results) > 50
