"""The estimators, `cv`, the report and the command line set up and read a model alike."""

import inspect
import json
import re

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import d2_pinball_score, ndcg_score

import gpuboost as gb
from gpuboost.params import PARAMETERS
from tests import test_cli

run, refused = test_cli.run, test_cli.refused

rng = np.random.default_rng(0)
X = pd.DataFrame(rng.random((300, 2)).round(4), columns=["a", "b"])
X["shop"], X["day"] = rng.choice(list("pqrstuvwxyz"), 300), rng.integers(60, size=300)
Y = (3 * X.a + np.sin(9 * X.b) + rng.normal(size=300) / 5).round(4)
TRAIN = "train t.csv --target y --model m.json"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    X.assign(y=Y).to_csv("t.csv", index=False)


def saved():
    return gb.Booster(model_file="m.json").inplace_predict(X)


@pytest.mark.parametrize("objective", ["reg:squarederror", "count:poisson", "binary:hinge"])
def test_a_class_is_decided_alike(run, monkeypatch, objective):
    monkeypatch.setattr("matplotlib.figure.Figure.savefig", lambda *args, **options: None)
    labels = np.where(Y > 1.6, "yes", "no")
    model = gb.XGBClassifier(objective=objective, n_estimators=8, max_depth=2).fit(X, labels)
    shown = re.search(r"([\d.]+)</b>accuracy", gb.report(model, X, labels).read_text("utf-8"))
    assert float(shown[1]) == pytest.approx(model.score(X, labels), abs=1e-4)
    model.save_model("m.json")
    run("predict m.json t.csv --output out.csv")
    assert pd.read_csv("out.csv").prediction.tolist() == model.predict(X).tolist()


@pytest.mark.parametrize("method", ["hist", "exact"])
@pytest.mark.parametrize("keys", [{}, {"groups": "shop"}, {"time": "day"}], ids=str)
def test_the_same_rows_are_held_out(run, method, keys):
    options = [f"--{name}={column}" for name, column in keys.items()]
    run(f"{TRAIN} --rounds 6 --max-depth 3 --subsample 0.7 --tree-method {method}", *options)
    model = gb.XGBRegressor(
        n_estimators=6, max_depth=3, early_stopping_rounds=20, subsample=0.7, tree_method=method
    )
    np.testing.assert_array_equal(saved(), model.fit(X, Y, **keys).predict(X))


def test_the_same_folds_are_made(run):
    printed = run("cv t.csv --target y --time day --rounds 3 --nfold 3 --output oof.csv")
    result = gb.cv({}, X, 3, label=Y, time="day", as_pandas=False, full_output=True)
    assert printed["history"] == result.history
    np.testing.assert_allclose(
        pd.read_csv("oof.csv", skip_blank_lines=False).prediction, result.predictions
    )


def test_the_same_search_is_run_and_can_be_repeated(run):
    grid = {"max_depth": [1, 3]}
    line = f"{TRAIN} --tune --rounds 5 --eta 0.5 --nfold 3 --groups shop --param-grid"
    printed = run(line, json.dumps(grid))
    model = gb.GPUBoostRegressorCV(n_estimators=5, eta=0.5, cv=3, param_grid=grid)
    np.testing.assert_array_equal(saved(), model.fit(X, Y, groups="shop").predict(X))
    assert printed["tuning"]["best"] == model.best_index_ and "mean of 3 models" in printed["text"]
    assert run("train --repeat m.run.json --model again.json")["is_identical"]
    run("predict m.json t.csv --interval 0.8 --output out.csv")
    bounds = pd.read_csv("out.csv")[["lower", "upper"]]
    np.testing.assert_allclose(bounds, model.predict_interval(X, 0.8))


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (f"{TRAIN} --time-limit 5", "without --tune"),
        (f"{TRAIN} --tune --stream", "with --tune"),
        (f"{TRAIN} --tune --param-grid max_depth", "not JSON"),
        (f"{TRAIN} --tune --param-grid [3]", "dict of lists"),
        (f"{TRAIN} --time day --valid t.csv", "with --valid"),
        (f"{TRAIN} --groups shop --validation-fraction 0", "without validation data"),
        ("export m.json --output m.bin", "set --to"),
        ("export m.json --output m.json", "reads or writes it already"),
        ("export m.json --output m.ubj --matrix", "except for ONNX"),
        ("export m.json --output t.csv --to mlflow", "it exists"),
    ],
)
def test_options_that_cannot_work_are_refused(refused, line, message):
    gb.train({}, gb.DMatrix(X, Y), 1).save_model("m.json")
    assert message in refused(line)


def test_exports_predict_as_the_model_does(run, xgboost, monkeypatch):
    import onnxruntime
    import treelite

    run(f"{TRAIN} --rounds 3")
    for name in ("m.onnx", "m.ubj", "m.treelite"):
        run(f"export m.json --output {name}")
    inputs = {name: X[name].to_numpy(object if name == "shop" else float) for name in X}
    (served,) = onnxruntime.InferenceSession("m.onnx").run(["prediction"], inputs)
    np.testing.assert_allclose(served.ravel(), saved())
    coded = X.astype({"shop": "category"})
    theirs = xgboost.Booster(model_file="m.ubj").inplace_predict(coded)
    np.testing.assert_allclose(theirs, saved(), atol=1e-5)  # It sums in float32.
    assert treelite.Model.deserialize("m.treelite").num_tree == 3

    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    flavour = pytest.importorskip("gpuboost.mlflow")
    run("export m.json --to mlflow --output served")
    np.testing.assert_array_equal(flavour.load_model("served").inplace_predict(X), saved())


def test_offsets_reach_every_call_of_an_estimator():
    offset = np.log(rng.uniform(0.1, 3, 300))
    claims = rng.poisson(np.exp(offset + X.a))
    model = gb.XGBRegressor(objective="count:poisson", n_estimators=3, max_depth=2)
    valid = {"X_val": X, "y_val": claims, "verbose": False}
    with pytest.raises(ValueError, match="base_margin"):
        model.fit(X, claims, base_margin=offset, **valid)
    model.fit(X, claims, base_margin=offset, base_margin_val=offset, **valid)
    score = model.get_booster().score(gb.DMatrix(X, claims, base_margin=offset))
    assert model.evals_result()["validation_0"]["poisson-nloglik"][-1] == score["poisson-nloglik"]
    shown = model.explain(X, offset)
    total = shown.values.sum(axis=1) + shown.base_values
    np.testing.assert_allclose(np.exp(total), model.predict(X, base_margin=offset))
    assert model.score(X, claims, base_margin=offset) > 0.3
    for scoring in (model.score, lambda *rows: gb.report(model, *rows)):
        with pytest.raises(ValueError, match="needs base_margin"):
            scoring(X, claims)


def test_several_quantiles_have_a_score():
    levels, weight = [0.1, 0.5, 0.9], np.arange(300) % 3
    model = gb.XGBRegressor(objective="reg:quantileerror", quantile_alpha=levels, n_estimators=8)
    predicted = model.fit(X, Y).predict(X)
    each = [
        d2_pinball_score(Y, predicted[:, at], alpha=level, sample_weight=weight)
        for at, level in enumerate(levels)
    ]
    assert 0 < min(each) < model.score(X, Y, weight) < max(each) < 1


def test_a_rankers_own_metric_gets_flat_arrays():
    def share_relevant(labels, scores):
        assert labels.ndim == scores.ndim == 1
        return labels.mean()

    y, group = np.arange(300) % 2, [30] * 10
    model = gb.XGBRanker(n_estimators=1, eval_metric=[ndcg_score, share_relevant])
    model.fit(X, y, group, eval_set=[(X, y)], eval_group=[group], verbose=False)
    assert model.evals_result()["validation_0"]["share_relevant"] == [0.5]


def test_a_loaded_estimator_refits_as_it_was_fitted_unless_told_otherwise():
    codes = rng.integers(5, size=(300, 1))
    first = gb.XGBRegressor(
        n_estimators=2, feature_types=["c"], subsample=0.5, random_state=3, eta=1
    )
    first.fit(codes, Y).save_model("m.json")
    loaded, own = gb.XGBRegressor(n_estimators=2), gb.XGBRegressor(eta=0.1)
    loaded.load_model("m.json")
    np.testing.assert_array_equal(loaded.fit(codes, Y).predict(codes), first.predict(codes))
    own.load_model("m.json")
    assert own.get_xgb_params()["learning_rate"] is None and own.random_state == 3


@pytest.mark.parametrize(
    "name", [name for name in gb.__all__ if "Regressor" in name or "Class" in name]
)
def test_help_lists_every_parameter(name):
    kind = getattr(gb, name)
    listed = set(re.findall(r"^(\w+)\n    \S", kind.__doc__, re.MULTILINE))
    assert set(inspect.signature(kind).parameters) - {"kwargs"} <= listed
    assert all({key, entry.metadata["alias"]} & listed for key, entry in PARAMETERS.items())
