"""Each row of docs/differences.md, on both libraries. `xgb` is XGBoost and `gb` is gpuboost."""

import json
import re
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import r2_score, roc_auc_score

import gpuboost as gb

pytestmark = pytest.mark.filterwarnings("ignore")
RNG = np.random.default_rng(0)
X = RNG.integers(20, size=(400, 3)).astype(float)
Y = X[:, 0] * X[:, 1] / 100 + RNG.normal(size=400) / 4
TWO = (Y > 0.8) * 1
FRAME = pd.DataFrame(X, columns=list("abc"))
FLAG = np.arange(100) % 2
STUMP = {"max_depth": 1, "eta": 1, "lambda": 0, "min_child_weight": 0}
TESTED = set()


def row(topic):
    TESTED.add(topic)
    return lambda test: test


@pytest.fixture
def xgb(xgboost):
    return xgboost


def fit(library, x, y, params=(), rounds=1, **matrix):
    x = x[:, None] if np.ndim(x) == 1 else x
    params = {"device": "cpu"} | dict(params)
    return library.train(params, library.DMatrix(x, y, **matrix), rounds)


def fitted(library, x, y, params=STUMP, rounds=1, **matrix):
    """Return the predictions for the training rows."""
    model = fit(library, x, y, params, rounds, **matrix)
    return model.inplace_predict(x[:, None] if np.ndim(x) == 1 else x)


def root(model):
    return json.loads(model.get_dump(dump_format="json")[0])


def score(library, metric, margins, y, params=(), **matrix):
    """Return a metric of the given margins."""
    data = library.DMatrix(np.zeros((len(margins), 1)), y, base_margin=margins, **matrix)
    params = {"device": "cpu", "eval_metric": metric} | dict(params)
    return float(library.train(params, data, 0).eval(data).rpartition(":")[2])


def test_every_row_has_a_test():
    page = (Path(__file__).parents[1] / "docs/differences.md").read_text("utf-8")
    assert set(re.findall(r"^\| (.+?) \|", page, re.MULTILINE)) - {"Topic"} == TESTED


def test_the_training_predictions_are_otherwise_the_same(xgb):
    assert_allclose(*(fitted(each, X, Y, {}, 10) for each in (gb, xgb)), atol=1e-4)


# Parameters.


@row("`device`")
def test_device(xgb):
    config = json.loads(xgb.train({}, xgb.DMatrix(X, Y), 1).save_config())
    assert config["learner"]["generic_param"]["device"] == "cpu"
    assert gb.params.PARAMETERS["device"].default == "auto"
    with pytest.warns(UserWarning, match="GPU|CUDA|ordinal"):
        fit(xgb, X, Y, {"device": "cuda:99"})
    with pytest.raises(gb.core.XGBoostError, match="cuda:99"):
        fit(gb, X, Y, {"device": "cuda:99"})


@row("A misspelt parameter, or another library's")
@pytest.mark.parametrize(
    ("name", "meant"), [("max_dept", "max_depth"), ("num_leaves", "max_leaves")]
)
def test_unknown_parameters(xgb, name, meant):
    with pytest.warns(UserWarning, match=name):
        fit(xgb, X, Y, {name: 3})
    with pytest.raises(ValueError, match=meant):
        fit(gb, X, Y, {name: 3})


@row("`n_estimators` in `train`, without `num_boost_round`")
def test_n_estimators_in_train(xgb):
    assert xgb.train({"n_estimators": 3}, xgb.DMatrix(X, Y)).num_boosted_rounds() == 10
    with pytest.raises(ValueError, match="num_boost_round"):
        gb.train({"n_estimators": 3}, gb.DMatrix(X, Y))


@row("`class_weight`")
def test_class_weight(xgb):
    def chance(library):
        model = library.XGBClassifier(n_estimators=2, class_weight={0: 1, 1: 3})
        return model.fit(np.zeros((100, 1)), FLAG).predict_proba(np.zeros((1, 1)))[0, 1]

    assert (chance(xgb), chance(gb)) == pytest.approx((0.5, 0.75))


@row("A classifier's `objective` after a fit to several classes")
def test_fit_leaves_the_arguments_alone(xgb):
    theirs, ours = (each.XGBClassifier(n_estimators=1).fit(X, X[:, 0] % 3) for each in (xgb, gb))
    assert theirs.objective == ours.get_xgb_params()["objective"] == "multi:softprob"
    assert ours.objective == "binary:logistic"


@row('`set_param("eval_metric", …)`')
def test_setting_another_metric(xgb):
    def metrics(library):
        model = fit(library, X, Y, {"eval_metric": "rmse"})
        model.set_param("eval_metric", "mae")
        return re.findall(r"eval-(\w+)", model.eval(library.DMatrix(X, Y)))

    assert (metrics(xgb), metrics(gb)) == (["rmse", "mae"], ["mae"])


@row("Continuing from a file")
def test_continuing(xgb):
    def is_still_rising(library):
        saved = fit(library, X, -Y, {"monotone_constraints": "(1,1,1)"}).save_raw()
        model = library.train({}, library.DMatrix(X, -Y), 3, xgb_model=saved)
        return np.diff(model.inplace_predict(np.array([[1.0, 9, 9], [19, 9, 9]]))) >= 0

    assert is_still_rising(gb) and not is_still_rising(xgb)


# Data.


@row("Precision")
def test_precision(xgb):
    assert np.ptp(fitted(xgb, 1.7e9 + FLAG, FLAG)) == np.ptp(fitted(xgb, FLAG, 1e9 + FLAG)) == 0
    assert_allclose(fitted(gb, 1.7e9 + FLAG, FLAG), FLAG, atol=1e-6)
    assert fitted(gb, X, Y).dtype == np.float64
    assert_allclose(fitted(gb, FLAG, 1e9 + FLAG) - 1e9, FLAG, atol=1e-6)


@row("Infinite features")
def test_infinite_features(xgb):
    x = np.where(FLAG, np.inf, 0)
    with pytest.raises(ValueError, match="inf"):
        fit(xgb, x, FLAG)
    assert fit(xgb, FLAG, FLAG, STUMP).inplace_predict(np.array([[np.inf]])) == 1
    assert_allclose(fitted(gb, x, FLAG), FLAG)


@row("Frame columns")
def test_frame_columns(xgb):
    for other in (FRAME[list("cba")], FRAME.assign(extra=1)):
        with pytest.raises(ValueError, match="feature_names mismatch"):
            fit(xgb, FRAME, Y).inplace_predict(other)
        assert_array_equal(fit(gb, FRAME, Y).inplace_predict(other), fitted(gb, FRAME, Y, {}))


@row("Text, dates and odd names")
@pytest.mark.parametrize(
    "column",
    [{"a": np.where(FLAG, "x", "y")}, {"a": FLAG.astype("datetime64[D]")}, {"a[0]<1": FLAG}],
    ids=["text", "dates", "name"],
)
def test_more_kinds_of_column(xgb, column):
    with pytest.raises(ValueError, match=r"dtypes|feature_names"):
        fit(xgb, pd.DataFrame(column), FLAG)
    assert_allclose(fitted(gb, pd.DataFrame(column), FLAG), FLAG)


@row("Numbers for a categorical feature")
def test_numbers_for_categories(xgb):
    frame, numbers = pd.DataFrame({"a": pd.Categorical(FLAG + 1)}), np.array([[1.0]])
    theirs, ours = (fit(each, frame, FLAG, STUMP) for each in (xgb, gb))
    assert theirs.inplace_predict(numbers) == 1  # The code of the category 2.
    assert gb.Booster(model_file=theirs.save_raw()).inplace_predict(numbers) == 1
    assert ours.inplace_predict(numbers).round() == 0
    codes = gb.DMatrix(numbers, feature_names=["a"], feature_types=["c"])
    assert ours.predict(codes).round() == 1
    with pytest.raises(ValueError, match="code"):
        ours.inplace_predict(numbers - 1)


@row("The `missing` marker")
def test_the_missing_marker(xgb):
    x = np.tile([-999.0, 0, 1], 30)
    assert fitted(xgb, x, x == 0, missing=-999)[:2].round().tolist() == [1, 1]
    assert_allclose(fitted(gb, x, x == 0, missing=-999), x == 0, atol=1e-6)


@row("Predicting a `QuantileDMatrix` made without `ref`")
def test_a_matrix_with_other_bins(xgb):
    x = np.arange(2000.0)[:, None]

    def error(library, has_ref=False):
        data = library.QuantileDMatrix(x, x)
        model = library.train({}, data, 5)
        other = library.QuantileDMatrix(x[300:], ref=data if has_ref else None)
        return np.abs(model.predict(other) - model.inplace_predict(x[300:])).max()

    assert error(xgb) > 1 and error(gb, has_ref=True) == 0
    with pytest.raises(ValueError, match="ref"):
        error(gb)


@row("An absent sparse entry")
def test_sparse_entries(xgb):
    x = np.tile([-1.0, 0, 1], 30)[:, None]
    sparse, params = scipy.sparse.csr_matrix(x), STUMP | {"max_depth": 2}
    theirs = fit(xgb, sparse, x == 0, params)
    assert theirs.inplace_predict(np.array([[0.0], [np.nan]])).round().tolist() == [0, 1]
    assert_allclose(
        gb.Booster(model_file=theirs.save_raw()).inplace_predict(sparse), x[:, 0] == 0, atol=1e-6
    )
    assert fit(gb, sparse, x == 0, params).inplace_predict(np.array([[0.0]])).round() == 1
    assert gb.DMatrix(sparse, missing=0).num_nonmissing() == 60
    twice = scipy.sparse.csr_matrix(([1.0, 2.0], [0, 0], [0, 2]), shape=(1, 1))
    assert gb.DMatrix(twice).get_data().data.tolist() == [3]


@row("Masked and big-endian arrays")
def test_masked_and_big_endian(xgb):
    masked = np.ma.masked_array(X, X == 0)
    assert xgb.DMatrix(masked).num_nonmissing() == X.size
    assert gb.DMatrix(masked).num_nonmissing() == masked.count()
    assert not np.array_equal(xgb.DMatrix(X.astype(">f4")).get_data().toarray(), X)
    assert_array_equal(gb.DMatrix(X.astype(">f4")).get_data().toarray(), X)


@row("Class labels")
def test_class_labels(xgb):
    labels = np.where(FLAG, "yes", "no")
    with pytest.raises(ValueError, match="Invalid classes"):
        xgb.XGBClassifier().fit(FLAG[:, None], labels)
    model = gb.XGBClassifier(n_estimators=2).fit(FLAG[:, None], labels)
    assert_array_equal(model.predict(FLAG[:, None]), labels)


@row("Mean weight under 0.01")
def test_small_weights(xgb):
    weight = np.full(100, 0.001)
    assert np.ptp(fitted(xgb, FLAG, FLAG, {}, weight=weight)) == 0
    assert_allclose(
        fitted(gb, FLAG, FLAG, {}, weight=weight), fitted(gb, FLAG, FLAG, {}), rtol=1e-6
    )


@row("Weights too wide to sum exactly")
def test_wide_weights(xgb):
    x, weight = np.arange(2000.0), np.r_[1e16, np.ones(1999)]
    y = np.sin(x / 100)
    assert r2_score(y, fitted(xgb, x, y, {}, 20, weight=weight)) < 0.5
    with pytest.raises(ValueError, match=r"[Ww]eights"):
        fit(gb, x, y, weight=weight)


# Trees.


@row("Thresholds")
def test_thresholds(xgb):
    found = [root(fit(each, 10 + 4.0 * FLAG, FLAG))["split_condition"] for each in (xgb, gb)]
    assert found == [14, 12]


@row("Cuts")
def test_cuts(xgb):
    x = np.arange(2000.0)
    count = [len(np.unique(fitted(each, x, x, STUMP | {"max_depth": 12}))) for each in (xgb, gb)]
    assert count == [256, 255]
    weight, y = np.r_[1e6, np.ones(1999)], np.sin(x / 100)
    theirs, ours = (r2_score(y, fitted(each, x, y, {}, 20, weight=weight)) for each in (xgb, gb))
    assert theirs < 0.5 < 0.99 < ours


@row("Least gain")
def test_least_gain(xgb):
    assert np.ptp(fitted(xgb, FLAG, FLAG * 1e-4)) == 0
    assert_allclose(fitted(gb, FLAG, FLAG * 1e-4), FLAG * 1e-4, atol=1e-10)


@row("Category splits")
def test_category_splits(xgb):
    frame = FRAME.assign(noise=pd.Categorical(np.arange(400) % 100))

    def share_of_noise(library):
        gains = fit(library, frame, Y, {}, 10).get_score(importance_type="total_gain")
        return gains.get("noise", 0) / sum(gains.values())

    assert share_of_noise(gb) < share_of_noise(xgb) / 3
    old = {"max_cat_to_onehot": 4, "max_depth": 3}
    assert_allclose(*(fitted(each, frame, Y, old, 3) for each in (gb, xgb)), atol=1e-4)


@row("A monotone constraint on ordered categories")
def test_ordered_categories(xgb):
    frame = pd.DataFrame({"a": pd.Categorical(np.arange(90) % 3, ordered=True)})
    y, params = np.tile([0.0, 5, 1], 30), {"monotone_constraints": "(1)"}
    theirs, ours = (np.diff(fitted(each, frame, y, params, 10)[:3]) for each in (xgb, gb))
    assert theirs.min() < 0 <= ours.min() and ours.max() > 1


@row("A missing value where training had none")
def test_unseen_missing_values(xgb):
    x, gap = (np.arange(100) >= 90) * 1.0, np.array([[np.nan]])
    assert fit(xgb, x, x, STUMP).inplace_predict(gap).round() == 1
    assert fit(gb, x, x, STUMP).inplace_predict(gap).round() == 0


@row("An unseen category")
def test_unseen_categories(xgb):
    frame = pd.DataFrame({"a": pd.Categorical(["usual"] * 90 + ["rare"] * 10)})
    new, y = pd.DataFrame({"a": pd.Categorical(["new"])}), frame["a"] == "usual"
    with pytest.raises(ValueError, match="not in the training set"):
        fit(xgb, frame, y).inplace_predict(new)
    assert fit(gb, frame, y, STUMP).inplace_predict(new).round() == 1


@row("Sampling")
def test_sampling(xgb):
    def is_resumed_exactly(library):
        params = {"subsample": 0.5, "colsample_bytree": 0.7}
        saved = fit(library, X, Y, params, 2).save_raw()
        resumed = library.train(params, library.DMatrix(X, Y), 2, xgb_model=saved)
        return np.array_equal(resumed.inplace_predict(X), fitted(library, X, Y, params, 4))

    assert is_resumed_exactly(gb) and not is_resumed_exactly(xgb)


@row("`exact`")
def test_exact(xgb):
    exact = STUMP | {"tree_method": "exact"}
    frame = pd.DataFrame({"a": pd.Categorical(FLAG)})
    with pytest.raises(ValueError, match="categorical"):
        fit(xgb, frame, FLAG, exact)
    assert_allclose(fitted(gb, frame, FLAG, exact), FLAG)
    # The first split of this table gains little, and the second much.
    x = np.tile([[0.0, 0], [0, 1], [1, 0], [1, 1]], (25, 1))[1:]
    y, pruned = x[:, 0] != x[:, 1], exact | {"max_depth": 2, "gamma": 1}
    assert np.ptp(fitted(xgb, x, y, pruned)) > 0.9 and np.ptp(fitted(gb, x, y, pruned)) == 0
    x = np.tile([0.0, 1, 2, 3], 25)
    found = [root(fit(each, x, x % 3 == 0, exact))["split_condition"] for each in (xgb, gb)]
    assert found == [2.5, 0.5]


@row("`approx`")
def test_approx(xgb):
    x = np.arange(1000.0)
    params = STUMP | {"tree_method": "approx", "max_bin": 10, "max_depth": 8}

    def share_of_cuts_in_the_heavy_half(library):
        leaves = fitted(library, x, x, params, weight=np.where(x < 500, 1, 3))
        cuts = np.flatnonzero(np.diff(leaves))
        return np.mean(cuts >= 499)

    assert share_of_cuts_in_the_heavy_half(xgb) > 0.85  # 9 in 10, by squared weights.
    assert 0.65 < share_of_cuts_in_the_heavy_half(gb) < 0.85
    local, once = (fitted(gb, x, x, params | {"proposal": each}) for each in ("local", "global"))
    assert len(np.unique(local)) > len(np.unique(once))


@row("`refresh` with a monotone constraint")
def test_refresh(xgb):
    def rise(library):
        params = STUMP | {"monotone_constraints": "(1)"}
        update = params | {"process_type": "update", "updater": "refresh"}
        model, falling = fit(library, FLAG, FLAG, params), library.DMatrix(FLAG[:, None], -FLAG)
        return np.diff(library.train(update, falling, 1, xgb_model=model).predict(falling)[:2])

    with pytest.raises(ValueError, match="not supported"):
        rise(xgb)
    assert rise(gb) >= 0


@row("`gblinear`")
def test_gblinear(xgb):
    y, params = np.c_[Y, Y + 100], {"booster": "gblinear", "eta": 0}
    assert_allclose(fit(xgb, X, y, params).predict(xgb.DMatrix(X))[0], [Y.mean()] * 2, rtol=1e-5)
    assert_allclose(fitted(gb, X, y, params)[0], y.mean(axis=0), rtol=1e-5)
    runs = [fitted(gb, X, Y, {"booster": "gblinear", "nthread": count}, 5) for count in (1, 4)]
    assert_array_equal(*runs)
    for library, stops in ((xgb, True), (gb, False)):
        params = {"booster": "gblinear", "tolerance": 100}
        early, late = (fit(library, X, Y, params, n).predict(library.DMatrix(X)) for n in (3, 9))
        assert np.array_equal(early, late) == stops


@row("`feature_importances_` of `gblinear`")
def test_gblinear_importances(xgb):
    theirs, ours = (
        each.XGBRegressor(booster="gblinear").fit(X, 2 * X[:, 0] - X[:, 1]) for each in (xgb, gb)
    )
    assert_allclose(theirs.feature_importances_, theirs.coef_ / theirs.coef_.sum(), rtol=1e-5)
    assert_allclose(ours.feature_importances_, ours.coef_ / np.abs(ours.coef_).sum(), rtol=1e-5)


# Stopping and cross-validation.


def stopped(library, **options):
    data, held = library.DMatrix(X[:200], Y[:200]), library.DMatrix(X[200:], Y[200:])
    options = {"early_stopping_rounds": 3, "verbose_eval": False} | options
    return library.train({}, data, 50, evals=[(held, "held")], **options)


@row("After early stopping")
def test_the_model_after_stopping(xgb):
    theirs, ours = stopped(xgb), stopped(gb)
    assert theirs.num_boosted_rounds() == theirs.best_iteration + 4
    assert ours.num_boosted_rounds() == ours.best_iteration + 1 == theirs.best_iteration + 1


@row("Early stopping on a custom metric")
def test_the_direction_of_a_custom_metric(xgb):
    def named(name, factor=1):
        return lambda guess, data: (name, factor * r2_score(data.get_label(), guess))

    assert stopped(xgb, custom_metric=named("r2_score")).best_iteration == 0
    assert stopped(gb, custom_metric=named("r2_score")).best_iteration > 3
    with pytest.raises(ValueError, match="maximize"):
        stopped(gb, custom_metric=named("mine"))
    with pytest.raises(ValueError, match=r"NaN|nan"):
        stopped(gb, custom_metric=named("r2_score", np.nan))


@row("`cv`")
def test_cv_bins_once(xgb):
    x = np.arange(100.0)[:, None]
    folds, params = (
        [(np.arange(50), np.arange(50, 100))] * 2,
        STUMP | {"max_bin": 4, "max_depth": 2},
    )

    def count_leaves(library):
        found = []

        class Count(library.callback.TrainingCallback):
            def after_training(self, model):
                found.append(model.cvfolds[0].bst.get_dump()[0].count("leaf"))
                return model

        library.cv(params, library.DMatrix(x, x), 1, folds=folds, callbacks=[Count()])
        return found[0]

    assert (count_leaves(xgb), count_leaves(gb)) == (4, 2)


# Objectives and metrics.


@row("`base_margin` left out after training with one")
def test_offsets(xgb):
    offset, y = np.full(100, np.log(8)), np.full(100, 16)
    options = {"params": {"objective": "count:poisson"}, "rounds": 40, "base_margin": offset}
    assert abs(fitted(xgb, FLAG, y, **options)[0] - 2) > 0.5
    assert_allclose(fitted(gb, FLAG, y, **options), 2, rtol=0.01)
    with pytest.raises(ValueError, match="base_margin"):
        fit(gb, FLAG, y, **options).eval(gb.DMatrix(FLAG[:, None], y))


@row("`reg:pseudohubererror`, `reg:squaredlogerror`")
@pytest.mark.parametrize("objective", ["reg:pseudohubererror", "reg:squaredlogerror"])
def test_large_labels(xgb, objective):
    y = 1000 + 4000 * FLAG
    theirs, ours = (fitted(each, FLAG, y, {"objective": objective}, 100) for each in (xgb, gb))
    assert_allclose(ours, y, rtol=0.01)
    assert not np.allclose(theirs, y, rtol=0.5)


@row("`survival:aft`")
def test_aft_at_any_scale(xgb):
    time = 1e9 * (1 + FLAG)
    bounds = {"label_lower_bound": time, "label_upper_bound": time}
    params = {"objective": "survival:aft", "aft_loss_distribution": "extreme"}
    theirs, ours = (fitted(each, FLAG, None, params, 30, **bounds) for each in (xgb, gb))
    assert_allclose(ours, time, rtol=0.02)
    assert not np.allclose(theirs, time, rtol=0.5)


@row("`binary:logitraw`")
def test_logitraw(xgb):
    params, share = {"objective": "binary:logitraw", "eta": 0}, TWO.mean()
    assert_allclose(fitted(xgb, X, TWO, params), share, rtol=1e-5)
    assert_allclose(fitted(gb, X, TWO, params), np.log(share / (1 - share)), rtol=1e-5)
    theirs, ours = (score(each, "logloss", [0.5], [1], params) for each in (xgb, gb))
    assert (theirs, ours) == pytest.approx((np.log(2), np.log1p(np.exp(-0.5))), rel=1e-4)


@row("Logistic labels that are all 0, or all 1")
def test_one_class(xgb):
    def start(library):
        config = json.loads(fit(library, X, 0 * Y, {"objective": "binary:logistic"}).save_config())
        return float(config["learner"]["learner_model_param"]["base_score"].strip("[]"))

    assert start(xgb) == 0 and start(gb) == pytest.approx(1e-6)


@row("Cox loss and metric")
def test_cox(xgb):
    time, params = 1 + X[:, 0] // 5, {"objective": "survival:cox"}

    def loss(library, rows, weight=None):
        return score(library, "cox-nloglik", Y[rows], time[rows], params, weight=weight)

    rows, weight = np.arange(400), 1 + TWO
    for library, is_right in ((gb, True), (xgb, False)):
        orders = (
            fit(library, X[r], time[r], params).inplace_predict(X) for r in (rows, rows[::-1])
        )
        assert np.allclose(*orders) == is_right
        repeated = loss(library, rows.repeat(weight))
        assert np.isclose(loss(library, rows, weight), repeated) == is_right


@row("`aft-nloglik`")
def test_default_aft_metric(xgb):
    bounds = {"label_lower_bound": [1.0], "label_upper_bound": [1.0]}
    params = {"objective": "survival:aft", "aft_loss_distribution_scale": 3}
    theirs, ours = (score(each, None, [0.0], None, params, **bounds) for each in (xgb, gb))
    assert (theirs, ours) == pytest.approx(np.log(np.sqrt(2 * np.pi) * np.array([1, 3])), rel=1e-4)
    bounds = dict.fromkeys(bounds, np.exp([40.0]))
    theirs, ours = (score(each, None, [40.0], None, params, **bounds) for each in (xgb, gb))
    assert (theirs, ours) == pytest.approx((np.log(1e12), 40 + np.log(3 * np.sqrt(2 * np.pi))))


@row("`scale_pos_weight` in regression")
def test_scale_pos_weight(xgb):
    y, params = np.tile([1.0, 5], 50), STUMP | {"scale_pos_weight": 3}
    assert_allclose(fitted(xgb, np.zeros(100), y, params), 2, rtol=1e-5)
    with pytest.warns(UserWarning, match="scale_pos_weight"):
        assert_allclose(fitted(gb, np.zeros(100), y, params), 3)


@row("Quantile start with weights of only 0 and 1")
def test_quantile_start(xgb):
    y, weight = np.array([1.0, 2, 4, 8, 100]), np.array([1, 1, 1, 1, 0])
    params = {"objective": "reg:quantileerror", "quantile_alpha": 0.5, "eta": 0}
    theirs, ours = (fitted(each, y, y, params, weight=weight)[0] for each in (xgb, gb))
    assert ours == fitted(xgb, y[:4], y[:4], params)[0] != theirs


@row("`ndcg` and `map` without `@k`")
@pytest.mark.parametrize("metric", ["ndcg", "map"])
def test_whole_lists(xgb, metric):
    margins, y = -np.arange(50.0), np.arange(50) == 40
    assert score(xgb, metric, margins, y, group=[50]) == 0
    whole = score(xgb, f"{metric}@50", margins, y, group=[50])
    assert score(gb, metric, margins, y, group=[50]) == pytest.approx(whole, rel=1e-4)


@row("Ranking metrics of tied predictions")
def test_tied_ranks(xgb):
    def scores(library):
        return [score(library, "ndcg", [0.0, 0], y, group=[2]) for y in ([1, 0], [0, 1])]

    best, worst = scores(xgb)
    assert best == 1 and scores(gb) == pytest.approx([(best + worst) / 2] * 2, rel=1e-4)


@row("A query with no relevant row")
def test_empty_queries(xgb):
    queries = {"group": [2, 2], "weight": [3, 1]}
    theirs, ours = (
        score(each, "ndcg@1", [1.0, 0, 1, 0], [0, 0, 0, 1], **queries) for each in (xgb, gb)
    )
    assert (theirs, ours) == (0.25, 0.75)


@row("`auc` with queries")
def test_auc_of_queries(xgb):
    theirs, ours = (
        score(each, "auc", [3.0, 2, 1, 0], [0, 1, 0, 0], group=[4]) for each in (xgb, gb)
    )
    assert (theirs, ours) == pytest.approx((5 / 6, 2 / 3), rel=1e-4)


@row("Multiclass `auc` with an absent class")
def test_absent_class(xgb):
    margins, params = (
        np.c_[0 * Y, X[:, 0] / 9, 0 * Y],
        {"objective": "multi:softprob", "num_class": 3},
    )
    assert np.isnan(score(xgb, "auc", margins, TWO, params))
    assert score(gb, "auc", margins, TWO, params) == pytest.approx(
        roc_auc_score(TWO, X[:, 0]), rel=1e-4
    )


@row("`ams`")
def test_ams(xgb):
    def scores(library):
        return {
            score(library, "ams@0.5", np.zeros(10), y)
            for y in (np.arange(10) < 5, np.arange(10) >= 5)
        }

    assert (len(scores(xgb)), len(scores(gb))) == (2, 1)


@row("Hinge labels other than 0 and 1; `mape` with a label of 0")
def test_labels_outside_a_domain(xgb):
    for call in (
        lambda library: fit(library, X, TWO + 1, {"objective": "binary:hinge"}),
        lambda library: score(library, "mape", [1.0], [0]),
    ):
        assert call(xgb)
        with pytest.raises(ValueError, match="row"):
            call(gb)


# Explaining and other tools.


@row("`approx_contribs` with vector leaves")
def test_approximate_contributions(xgb):
    def explain(library):
        model = fit(library, X, np.c_[Y, -Y], {"multi_strategy": "multi_output_tree"})
        values = model.predict(library.DMatrix(X), pred_contribs=True, approx_contribs=True)
        return values.sum(axis=-1), model.inplace_predict(X)

    with pytest.raises(ValueError, match=r"not (yet )?(implemented|supported)"):
        explain(xgb)
    assert_allclose(*explain(gb), atol=1e-5)


@row("Dumps")
def test_dumps(xgb):
    def error_of_the_dump(library):
        model = fit(
            library,
            FLAG,
            FLAG,
            STUMP | {"eta": 0.3, "base_score": 0, "rate_drop": 1, "booster": "dart"},
            2,
        )
        trees = map(json.loads, model.get_dump(dump_format="json"))
        total = sum(max(child["leaf"] for child in tree["children"]) for tree in trees)
        return abs(total - model.inplace_predict(np.ones((1, 1)))[0])

    assert error_of_the_dump(gb) < 1e-12 and error_of_the_dump(xgb) > 0.01


@row("`DMatrix.save_binary`")
def test_binary_matrices(xgb, tmp_path):
    for writer, other in ((gb, xgb), (xgb, gb)):
        path = str(tmp_path / f"{writer.__name__}.buffer")
        writer.DMatrix(X, Y).save_binary(path)
        assert writer.DMatrix(path).num_row() == 400
        with pytest.raises(ValueError, match=r"(?i)format|XGBoost"):
            other.DMatrix(path)


@row("`shap.TreeExplainer`, and other tools that check for XGBoost's classes")
def test_tools_that_check_the_class(xgb):
    import shap

    model = fit(gb, X, Y)
    with pytest.raises(ValueError, match="not yet supported"):
        shap.TreeExplainer(model)
    ours, theirs = (
        shap.TreeExplainer(m).shap_values(X) for m in (model.to_xgboost(), fit(xgb, X, Y))
    )
    assert_allclose(ours, theirs, atol=1e-4)


@row("Spark, federated learning, the tracker and the experimental `objective` classes")
@pytest.mark.parametrize("module", ["spark", "federated", "tracker", "objective"])
def test_what_is_not_provided(xgb, module):
    assert find_spec(f"xgboost.{module}") and not find_spec(f"gpuboost.{module}")
