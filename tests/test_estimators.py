"""Fitting, predicting and saving through the estimators."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy import sparse
from scipy.special import expit, softmax
from sklearn.metrics import accuracy_score, mean_squared_error, ndcg_score, roc_auc_score
from sklearn.model_selection import GroupKFold, cross_val_predict, cross_val_score

import gpuboost as gb
from tests.support import assert_same_trees, low_cardinality

X, Y = low_cardinality(300)
CLASS = np.digitize(Y, [-0.5, 0.5])
FLAGS = np.stack([Y > 0, X[:, 0] > 9], axis=1).astype(np.int8)
QID = np.arange(300) // 10
SMALL = {"n_estimators": 3, "max_depth": 3}


def reloaded(model, tmp_path, name="model.json"):
    model.save_model(tmp_path / name)
    fresh = getattr(gb, type(model).__name__)()
    fresh.load_model(tmp_path / name)
    return fresh


@pytest.mark.parametrize(
    ("name", "y", "options", "method"),
    [
        ("XGBRegressor", Y, {}, "predict"),
        ("XGBRegressor", np.stack([Y, X[:, 0] + Y], axis=1), {}, "predict"),
        ("XGBClassifier", Y > 0, {}, "predict_proba"),
        ("XGBClassifier", CLASS, {}, "predict_proba"),
        ("XGBClassifier", FLAGS, {}, "predict_proba"),
        ("XGBRanker", CLASS, {"qid": QID}, "predict"),
    ],
)
def test_predictions_are_xgboosts(xgboost, tmp_path, name, y, options, method):
    params = {"n_estimators": 2, "max_depth": 2}
    ours, theirs = (getattr(lib, name)(**params).fit(X, y, **options) for lib in (gb, xgboost))
    expected = getattr(theirs, method)(X)
    for model in (ours, reloaded(theirs, tmp_path), ours.to_xgboost()):
        # XGBoost sums in float32.
        np.testing.assert_allclose(getattr(model, method)(X), expected, atol=1e-5)
    np.testing.assert_allclose(ours.feature_importances_, theirs.feature_importances_, atol=1e-5)
    np.testing.assert_allclose(ours.intercept_, theirs.intercept_, atol=1e-5)
    assert ours.apply(X).shape == theirs.apply(X).shape


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame, pa.table])
def test_columns_are_matched_by_name(frame):
    columns = {f"c{index}": X[:, index] for index in range(4)}
    model = gb.XGBRegressor(**SMALL).fit(frame(columns), Y)
    assert model.feature_names_in_.tolist() == list(columns)
    backwards = frame(dict(reversed(columns.items())))
    np.testing.assert_array_equal(model.predict(backwards), model.predict(X[:, :4]))
    del columns["c2"]
    with pytest.raises(ValueError, match="'c2'"):
        model.predict(frame(columns))


@pytest.mark.parametrize("labels", [["hi", "lo"], [-1, 1], [2, 7], [False, True], ["a", "b", "c"]])
def test_any_labels_come_back(tmp_path, labels):
    x = np.arange(60)[:, None] % len(labels)
    y = np.array(labels)[x[:, 0]]
    model = gb.XGBClassifier(**SMALL).fit(x, y, eval_set=[(x[:5], y[:5])])
    assert model.predict(x).dtype == y.dtype
    for each in (model, reloaded(model, tmp_path), pickle.loads(pickle.dumps(model))):
        assert repr(each.classes_.tolist()) == repr(labels)
        assert repr(each.predict(x).tolist()) == repr(y.tolist())
        assert each.n_classes_ == len(labels)
        assert each.score(x, pd.Series(y)) == 1


@pytest.mark.parametrize(
    ("objective", "y"),
    [
        *[(name, Y > 0) for name in ("binary:logistic", "binary:logitraw", "multi:softprob")],
        ("multi:softmax", CLASS),
        ("binary:logistic", CLASS),
    ],
)
def test_labels_probabilities_and_margins_agree(objective, y):
    model = gb.XGBClassifier(**SMALL, objective=objective).fit(X, y)
    margin, chances = model.decision_function(X), model.predict_proba(X)
    expected = (
        np.stack([expit(-margin), expit(margin)], 1) if margin.ndim == 1 else softmax(margin, 1)
    )
    np.testing.assert_allclose(chances, expected, rtol=1e-12)
    np.testing.assert_array_equal(model.predict(X), model.classes_[chances.argmax(axis=1)])


@pytest.mark.parametrize("objective", ["binary:hinge", "reg:squarederror"])
def test_objectives_without_probabilities_classify(objective):
    model = gb.XGBClassifier(objective=objective, n_estimators=5).fit(X, X[:, 0] > 9)
    assert model.score(X, X[:, 0] > 9) == 1
    np.testing.assert_array_equal(model.decision_function(X) > 0, X[:, 0] > 9)


def test_the_objective_follows_each_fits_classes():
    model = gb.XGBClassifier(**SMALL)
    assert model.fit(X, CLASS).get_xgb_params()["objective"] == "multi:softprob"
    assert model.fit(X, Y > 0).get_xgb_params()["objective"] == "binary:logistic"


def test_classes_that_the_rows_lack_keep_their_columns():
    only_ones = gb.XGBClassifier(**SMALL).fit(X, np.ones(300, int))
    assert only_ones.predict_proba(X)[:, 1].min() > 0.99
    model = gb.XGBClassifier(**SMALL, num_class=4).fit(X, 3 * (X[:, 0] > 9))
    assert model.classes_.tolist() == [0, 1, 2, 3]
    assert set(model.predict_proba(X).argmax(axis=1)) == {0, 3}


@pytest.mark.parametrize(
    ("params", "y", "options", "message"),
    [
        ({}, ["a"] * 300, {}, "only one class"),
        ({"num_class": 2}, CLASS, {}, "3 classes, but num_class is 2"),
        ({"objective": "binary:hinge"}, CLASS, {}, "too many for objective binary:hinge"),
        ({}, 2 * FLAGS, {}, "only 0 and 1"),
        ({}, CLASS[:-1], {}, "299.*300"),
        ({}, Y > 0, {"eval_set": [(X, CLASS)]}, r"y of eval_set\[0\] must be among.*has 2"),
        ({}, CLASS, {"eval_set": (X, CLASS)}, r"list of \(X, y\) pairs"),
        ({}, CLASS, {"eval_set": [(X, None)]}, "y=None"),
        ({"maximize": True}, CLASS, {}, "maximize needs early_stopping_rounds"),
        ({"eval_metric": 3}, CLASS, {}, "eval_metric must be"),
        ({}, CLASS, {"X_val": X}, "both X_val and y_val"),
        ({}, CLASS, {"sample_weight_eval_set": [Y]}, "1 entries, but eval_set has 0"),
        ({"validation_fraction": 0.2}, CLASS, {"eval_set": [(X, CLASS)]}, "not both"),
    ],
)
def test_bad_fits_are_refused(params, y, options, message):
    with pytest.raises(ValueError, match=message):
        gb.XGBClassifier(**SMALL, **params).fit(X, y, **options)


def test_several_labels_a_row_work_in_scikit_learns_tools():
    model = gb.XGBClassifier(**SMALL)
    scores = cross_val_score(model, X, FLAGS, scoring="roc_auc", cv=2, error_score="raise")
    chances = cross_val_predict(model, X, FLAGS, method="predict_proba", cv=2)
    assert scores[0] == roc_auc_score(FLAGS[:150], chances[:150])
    predicted = model.fit(X, sparse.csr_array(FLAGS)).predict(X)
    np.testing.assert_array_equal(predicted[:, 1], FLAGS[:, 1], strict=True)


@pytest.mark.filterwarnings("ignore:.*XGBoost will predict differently")
@pytest.mark.parametrize("name", ["model.json", "model.ubj"])
def test_a_file_keeps_the_marker_classes_categories_and_best_round(tmp_path, name):
    frame = pd.DataFrame({"n": [-999, 0, 1, 2] * 30, "kind": ["u", "v", "w"] * 40})
    y = np.where(frame.n.isin([-999, 2]) | (frame.kind == "v"), "yes", "no")
    model = gb.XGBClassifier(**SMALL, missing=-999, early_stopping_rounds=2).fit(frame, y)
    fresh = reloaded(model, tmp_path, name)
    np.testing.assert_array_equal(fresh.predict_proba(frame), model.predict_proba(frame))
    assert fresh.predict({"kind": "u", "n": -999}).tolist() == ["yes"]
    assert (fresh.missing, fresh.best_iteration) == (-999, model.best_iteration)
    assert fresh.best_score == model.best_score
    with pytest.raises(TypeError, match="holds a classifier"):
        gb.XGBRegressor().load_model(tmp_path / name)


def test_a_file_from_xgboost_predicts_up_to_its_best_round(xgboost, tmp_path):
    theirs = xgboost.XGBRegressor(early_stopping_rounds=5, learning_rate=0.8)
    theirs.fit(X[:200], Y[:200], eval_set=[(X[200:], Y[200:])], verbose=False)
    ours = reloaded(theirs, tmp_path)
    n_rounds = ours.get_booster().num_boosted_rounds()
    assert n_rounds == ours.best_iteration + 6
    # XGBoost sums in float32.
    np.testing.assert_allclose(ours.predict(X), theirs.predict(X), atol=1e-5)
    np.testing.assert_allclose(ours.to_xgboost().predict(X), theirs.predict(X), atol=1e-5)
    np.testing.assert_array_equal(ours.apply(X), theirs.apply(X))
    whole = {"iteration_range": (0, n_rounds)}
    np.testing.assert_allclose(ours.predict(X, **whole), theirs.predict(X, **whole), atol=1e-5)
    assert not np.allclose(ours.predict(X, **whole), ours.predict(X), atol=1e-3)


@pytest.mark.parametrize("form", ["estimator", "booster", "file", "checkpoint"])
def test_training_goes_on_as_one_run(tmp_path, form):
    y, params = np.array(["c", "a", "b"])[CLASS], {"max_depth": 2, "subsample": 0.7}
    saver = gb.callback.TrainingCheckPoint(tmp_path, interval=1)
    first = gb.XGBClassifier(n_estimators=2, callbacks=[saver], **params).fit(X, y)
    first.save_model(tmp_path / "first.json")
    start = {
        "estimator": first,
        "booster": first.get_booster(),
        "file": tmp_path / "first.json",
        "checkpoint": tmp_path / "model_1.ubj",
    }[form]
    second = gb.XGBClassifier(n_estimators=2, **params).fit(X, y, xgb_model=start)
    whole = gb.XGBClassifier(n_estimators=4, **params).fit(X, y)
    np.testing.assert_array_equal(second.predict_proba(X), whole.predict_proba(X))
    assert first.get_booster().num_boosted_rounds() == 2

    second.fit(X[y != "a"], y[y != "a"], xgb_model=start)
    assert second.classes_.tolist() == ["a", "b", "c"]
    with pytest.raises(ValueError, match="among the classes"):
        second.fit(X, CLASS, xgb_model=start)


def test_training_goes_on_with_the_models_objective_and_marker():
    x, counts = np.where(X == 3, -999, X), np.exp(Y).round()
    params = {"objective": "count:poisson", "missing": -999, "max_depth": 2}
    first = gb.XGBRegressor(n_estimators=2, **params).fit(x, counts)
    second = gb.XGBRegressor(n_estimators=2, max_depth=2).fit(x, counts, xgb_model=first)
    whole = gb.XGBRegressor(n_estimators=4, **params).fit(x, counts)
    np.testing.assert_array_equal(second.predict(x), whole.predict(x))


def test_degenerate_columns_and_rows():
    constant = gb.XGBRegressor(**SMALL).fit(np.ones((300, 2)), Y + 5)
    np.testing.assert_allclose(constant.predict([[1, 1]]), 5 + Y.mean())
    assert constant.feature_importances_.tolist() == [0, 0]

    gaps = np.where(Y > 0, np.nan, 1.0)[:, None]
    assert gb.XGBClassifier(**SMALL).fit(gaps, Y > 0).score(gaps, Y > 0) == 1

    weight = np.arange(300) < 200
    weighted = gb.XGBRegressor(**SMALL).fit(X, np.where(weight, Y, 1e6), weight)
    without = gb.XGBRegressor(**SMALL).fit(X[:200], Y[:200])
    assert_same_trees(weighted.get_booster(), without.get_booster())


def test_a_linear_model_is_its_coefficients_and_intercept(tmp_path):
    for y in (Y + 5, np.stack([Y, Y + 5], axis=1)):
        model = reloaded(gb.XGBRegressor(booster="gblinear", n_estimators=3).fit(X, y), tmp_path)
        np.testing.assert_allclose(X @ model.coef_.T + model.intercept_, model.predict(X))
        assert model.booster == "gblinear"
    assert not hasattr(gb.XGBRegressor(**SMALL).fit(X, Y), "coef_")


def test_explanations_add_up_to_the_margin():
    frame = pd.DataFrame({"n": X[:, 2], "kind": np.array(["u", "v"])[FLAGS[:, 1]]})
    model = gb.XGBClassifier(**SMALL).fit(frame, Y > 0)
    shown = model.explain(frame[["kind", "n"]])
    assert list(shown.feature_names) == ["n", "kind"]
    total = shown.values.sum(axis=1) + shown.base_values
    np.testing.assert_allclose(total, model.decision_function(frame), atol=1e-12)


def test_a_forest_is_one_round_of_parallel_trees(tmp_path):
    forest = gb.XGBRFClassifier(n_estimators=7, max_depth=3).fit(X, Y > 0)
    assert forest.get_booster().num_boosted_rounds() == 1
    assert forest.apply(X).shape == (300, 7)
    assert forest.score(X, Y > 0) > 0.7
    assert reloaded(forest, tmp_path).n_estimators == 7
    with pytest.raises(ValueError, match="one round"):
        gb.XGBRFRegressor(early_stopping_rounds=2).fit(X, Y)


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_queries_come_as_sizes_ids_or_a_column(frame):
    table = frame({"qid": QID} | {f"c{index}": column for index, column in enumerate(X.T)})
    by_column = gb.XGBRanker(**SMALL).fit(table, CLASS)
    for options in ({"qid": QID}, {"group": [10] * 30}):
        model = gb.XGBRanker(**SMALL).fit(X, CLASS, **options)
        np.testing.assert_array_equal(model.predict(X), by_column.predict(table))
        assert model.score(X, CLASS, **options) == by_column.score(table, CLASS)
    with pytest.raises(ValueError, match="Give the queries once"):
        model.fit(X, CLASS)
    scores = cross_val_score(model, table, CLASS, groups=QID, cv=GroupKFold(2), error_score="raise")
    assert scores.min() > 0.7


def test_a_rankers_metric_function_scores_each_query():
    model = gb.XGBRanker(**SMALL, eval_metric=ndcg_score, validation_fraction=0.2)
    model.fit(X, CLASS, qid=QID)
    expected = ndcg_score(CLASS.reshape(30, 10), model.predict(X).reshape(30, 10))
    assert model.score(X, CLASS, qid=QID) == pytest.approx(expected)
    assert len(model.evals_result()["validation_0"]["ndcg_score"]) == 3


@pytest.mark.parametrize("metric", ["rmse", mean_squared_error])
def test_a_rankers_score_is_higher_for_the_better_model(metric):
    ranker = gb.XGBRanker(objective="reg:squarederror", eval_metric=metric, max_depth=3)
    worse, better = (
        ranker.set_params(n_estimators=count).fit(X, CLASS, qid=QID).score(X, CLASS, qid=QID)
        for count in (1, 4)
    )
    assert worse < better < 0


def test_gpu_input_gives_numpy_output_unless_asked_to_stay(cuda):
    x, y = cuda.to_device(X), cuda.to_device(2 * CLASS - 1)
    params = {"n_estimators": 2, "max_depth": 2, "objective": "multi:softmax"}
    model = gb.XGBClassifier(**params, early_stopping_rounds=2).fit(x, y)
    twin = gb.XGBClassifier(**params, early_stopping_rounds=2, device="cpu").fit(X, 2 * CLASS - 1)
    assert_same_trees(model.get_booster(), twin.get_booster())
    for method in ("predict", "predict_proba", "decision_function", "apply"):
        with gb.config_context(output_type="input"):
            result = getattr(model, method)(x)
        np.testing.assert_array_equal(getattr(model, method)(x), cuda.to_host(result), strict=True)
        assert type(result) is type(x)
        # The devices' exp may differ in the last place.
        np.testing.assert_allclose(cuda.to_host(result), getattr(twin, method)(X), rtol=1e-14)
    assert accuracy_score(2 * CLASS - 1, model.predict(x)) == model.score(x, y)
    assert model.score(x, y) == twin.score(X, 2 * CLASS - 1)


def test_gpu_features_are_never_downloaded(cuda, emulated):
    """The cuts are, but their size does not depend on the rows."""
    wide, y = low_cardinality(1500, 32, levels=4)
    downloaded = []
    for n_rows in (300, 1500):
        x, labels = cuda.to_device(wide[:n_rows]), np.where(y[:n_rows] > 0, "up", "down")
        before = emulated.downloaded_bytes
        model = gb.XGBClassifier(n_estimators=1, max_depth=2, early_stopping_rounds=1)
        with gb.config_context(output_type="input"):
            assert type(model.fit(x, labels).predict_proba(x)) is type(x)
        downloaded.append(emulated.downloaded_bytes - before)
    assert downloaded[1] - downloaded[0] < wide[300:].nbytes / 10
    assert set(model.predict(x)) == {"up", "down"}


def test_the_device_can_change_after_the_fit(cuda, emulated):
    model = gb.XGBRegressor(n_estimators=1, max_depth=2, device="cuda").fit(X, Y)
    expected, stored = model.predict(X), pickle.dumps(model)
    emulated.n_devices = 0
    np.testing.assert_array_equal(pickle.loads(stored).predict(X), expected)
    np.testing.assert_array_equal(model.set_params(device="cpu").predict(X), expected)
