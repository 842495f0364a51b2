import numpy as np
import pandas as pd
import pytest
from sklearn.model_selection import KFold, TimeSeriesSplit

import gpuboost as gb
from tests.support import assert_same_trees, fit, low_cardinality

X, Y = low_cardinality(900, levels=6)
PARAMS = {"max_depth": 3, "device": "cpu"}


def squared_error(margin, data):
    return margin - data.get_label(), np.ones(len(margin))


@pytest.mark.parametrize(
    ("params", "label", "options"),
    [
        ({}, Y, {"nfold": 4, "seed": 3, "metrics": ["mae", "rmse"]}),
        ({"eta": 0.9}, Y, {"early_stopping_rounds": 2, "num_boost_round": 30, "shuffle": False}),
        ({"objective": "binary:logistic"}, Y > 0, {"stratified": True, "metrics": "auc"}),
        ({"objective": "multi:softprob", "num_class": 3}, np.digitize(Y, [0, 1]), {}),
        ({}, Y, {"folds": TimeSeriesSplit(2), "obj": squared_error}),
        ({}, Y, {"fpreproc": lambda train, test, params: (train, test, params | {"eta": 0.1})}),
    ],
    ids=["metrics", "early stopping", "stratified", "classes", "custom", "fpreproc"],
)
def test_histories_match_xgboost(xgboost, params, label, options):
    weight = np.random.default_rng(0).uniform(0.5, 2, len(X))
    ours, theirs = (
        library.cv(PARAMS | params, library.DMatrix(X, label, weight=weight), **options)
        for library in (gb, xgboost)
    )
    assert list(ours.columns) == list(theirs.columns)
    np.testing.assert_allclose(ours, theirs, atol=1e-5)


def test_fold_models_and_predictions_equal_separate_fits():
    halves = [(np.arange(450), np.arange(450, 800)), (np.arange(450, 900), np.arange(450))]
    history, predictions, models = gb.cv(
        PARAMS, gb.DMatrix(X, Y), 3, folds=halves, as_pandas=False, full_output=True
    )
    errors = []
    for (train, test), model in zip(halves, models, strict=True):
        assert_same_trees(model, fit(X[train], Y[train], PARAMS))
        np.testing.assert_array_equal(predictions[test], model.inplace_predict(X[test]))
        errors.append(np.sqrt(np.mean((predictions[test] - Y[test]) ** 2)))
    assert np.isnan(predictions[800:]).all()
    assert history["test-rmse-mean"][-1] == pytest.approx(np.mean(errors))


@pytest.mark.parametrize(
    "params",
    [
        {"objective": "count:poisson"},
        {"objective": "reg:quantileerror", "quantile_alpha": 0.3},
        {"objective": "reg:absoluteerror", "eval_metric": ["mae", "mphe"]},
        {"objective": "survival:cox"},
        {
            "objective": "survival:aft",
            "eval_metric": ["aft-nloglik", "interval-regression-accuracy"],
        },
    ],
    ids=str,
)
def test_growing_together_scores_like_growing_apart(params):
    label = np.exp(Y / 2)
    data = gb.DMatrix(X, label, label_lower_bound=label, label_upper_bound=2 * label)
    together = gb.cv(PARAMS | params, data, 3)
    apart = gb.cv(PARAMS | params, data, 3, fpreproc=lambda *parts: parts)
    assert list(together.columns) == list(apart.columns)
    np.testing.assert_allclose(together, apart, rtol=1e-9)


def test_folds_share_bins_and_launches(emulated):
    def run(device):
        params = PARAMS | {"device": device, "subsample": 0.8}
        return gb.cv(params, gb.DMatrix(X[:300], Y[:300]), 3, 5, as_pandas=False, full_output=True)

    before = emulated.launches.copy()
    on_gpu, launches = run("cuda"), emulated.launches - before
    assert (launches["bin_narrow"], launches["apply_splits"]) == (1, 3 * 3)
    on_cpu = run("cpu")
    assert on_gpu.history == on_cpu.history
    np.testing.assert_array_equal(on_gpu.predictions, on_cpu.predictions)


def test_callbacks_see_the_folds_and_may_change_parameters():
    class Deepen(gb.callback.TrainingCallback):
        def after_iteration(self, model, epoch, evals_log):
            assert [fold.bst.num_boosted_rounds() for fold in model.cvfolds] == [epoch + 1] * 3
            model.set_param("max_depth", epoch + 2)

    result = gb.cv({"max_depth": 1}, gb.DMatrix(X, Y), 3, callbacks=[Deepen()], full_output=True)
    assert result.models[2]._model.forest.packed.depths.tolist() == [1, 2, 3]


def test_queries_stay_whole():
    data = gb.DMatrix(X, np.digitize(Y, [0, 1]), qid=np.arange(900) // 10)

    class Check(gb.callback.TrainingCallback):
        def after_training(self, model):
            self.sizes = [fold.dtest.get_group().tolist() for fold in model.cvfolds]
            return model

    check = Check()
    history = gb.cv(PARAMS | {"objective": "rank:ndcg"}, data, 3, callbacks=[check])
    assert check.sizes == [[10] * 30] * 3
    assert history["test-ndcg@32-mean"].iloc[-1] > 0.8


@pytest.mark.parametrize(
    "options", [{"nfold": 1}, {"folds": [([0], [900])]}, {"folds": [([0], [])]}], ids=str
)
def test_bad_folds_are_refused(options):
    with pytest.raises(ValueError, match="fold"):
        gb.cv(PARAMS, gb.DMatrix(X, Y), **options)


def test_on_continuous_features_folds_are_separate_fits_on_the_shared_bins():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(3000, 4))
    y = x[:, 0] * x[:, 1] + np.sin(3 * x[:, 2]) + rng.normal(size=3000) / 2
    splits, bins = list(KFold(3).split(x)), gb.QuantileDMatrix(x, y)
    result = gb.cv(PARAMS, gb.DMatrix(x, y), 15, folds=splits, full_output=True)
    errors = []
    for (train, test), model in zip(splits, result.models, strict=True):
        alone = gb.train(PARAMS, gb.QuantileDMatrix(x[train], y[train], ref=bins), 15)
        assert_same_trees(model, alone)
        errors.append(fit(x[train], y[train], PARAMS, 15).score(gb.DMatrix(x[test], y[test])))
    # A fold's own bins have other edges, which moves the score far less than the choice of fold.
    gap = result.history["test-rmse-mean"].iloc[-1] - np.mean([each["rmse"] for each in errors])
    assert abs(gap) < result.history["test-rmse-std"].iloc[-1]


def test_with_categories_held_out_rows_do_not_reach_a_folds_model():
    frame = pd.DataFrame({"n": X[:, 0], "kind": pd.Categorical(X[:, 1] * 6 + X[:, 2])})
    splits = list(KFold(3).split(frame))
    result = gb.cv(PARAMS, frame, 3, label=Y, folds=splits, full_output=True)
    for (train, _), model in zip(splits, result.models, strict=True):
        assert_same_trees(model, fit(frame.iloc[train], Y[train], PARAMS))


def test_a_custom_metric_sees_the_folds_rows_in_order_and_changes_no_other_score(device):
    x = np.random.default_rng(0).normal(size=(400, 3))
    data, seen = gb.DMatrix(x, x[:, 0] + np.arange(400)), []
    options = {"folds": [(np.arange(399, 30, -1), np.array([30, 10, 20]))], "as_pandas": False}

    def own(predictions, rows):
        seen.append(rows.get_label().tolist())
        return "own", np.sqrt(np.mean((predictions - rows.get_label()) ** 2))

    plain = gb.cv(PARAMS | {"device": device}, data, 2, **options)
    custom = gb.cv(PARAMS | {"device": device}, data, 2, custom_metric=own, **options)
    assert {name: custom[name] for name in plain} == plain
    assert seen[1] == data.get_label()[[30, 10, 20]].tolist()
    for side in ("train", "test"):
        assert custom[f"{side}-own-mean"] == pytest.approx(plain[f"{side}-rmse-mean"])


def test_every_round_is_returned_if_patience_never_ran_out(xgboost):
    options = {"num_boost_round": 12, "early_stopping_rounds": 12}
    ours, theirs = (
        library.cv(PARAMS | {"eta": 1}, library.DMatrix(X, Y), **options)
        for library in (gb, xgboost)
    )
    assert len(ours) == len(theirs) == 12 > ours["test-rmse-mean"].argmin() + 1


def test_a_frame_with_any_labels_and_a_result_that_predicts_and_plots():
    import matplotlib.pyplot as plt

    frame = pd.DataFrame({"x": X[:, 0], "kind": np.array(["u", "v"])[(X[:, 1] > 2) * 1]})
    frame["grade"] = np.where(frame.kind == "u", "low", np.where(frame.x > 2, "top", "mid"))
    result = gb.cv(PARAMS, frame, 5, label="grade", stratified=True, full_output=True)
    assert result.predict(frame).tolist() == frame.grade.tolist()
    assert result.predict_proba(frame).shape == result.predictions.shape == (900, 3)
    axes = result.plot()
    assert axes.get_ylabel() == "mlogloss"
    plt.close(axes.figure)

    numbers = gb.cv(PARAMS, X, 2, label=Y, full_output=True)
    mean = np.mean([model.inplace_predict(X) for model in numbers.models], axis=0)
    np.testing.assert_allclose(numbers.predict(X), mean, atol=1e-12)
    by_time = gb.cv(PARAMS, X, 2, label=Y, time=np.arange(900), full_output=True)
    np.testing.assert_array_equal(by_time.predict(X), by_time.models[-1].inplace_predict(X))
    soft = gb.cv({"objective": "binary:logistic"}, X, 1, label=X[:, 0] / 5, full_output=True)
    assert soft.predict(X).dtype == float
    with pytest.raises(ValueError, match="pass qid"):
        gb.cv({"objective": "rank:ndcg"}, X, label=Y > 0)
    with pytest.raises(TypeError, match="with label set"):
        gb.cv(PARAMS, frame)
