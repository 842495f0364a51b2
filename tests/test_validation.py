"""Hold-outs and folds by group and by time, and class weights, through every Python front end."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
import sklearn
from sklearn.model_selection import GroupKFold, KFold, cross_val_score
from sklearn.utils.class_weight import compute_sample_weight

import gpuboost as gb
from gpuboost.data.splits import SplitKeys, hold_out, make_folds
from tests.support import assert_same_trees, low_cardinality

X, Y = low_cardinality(300)
rng = np.random.default_rng(0)
GROUP, DAY = rng.integers(30, size=300), rng.integers(50, size=300)
ROWS = gb.DMatrix(np.arange(300.0)[:, None], Y > 1)
FRAME = pd.DataFrame(
    {
        "x": X[:, 0],
        "shop": [f"s{each:02}" for each in GROUP],
        "day": pd.Timestamp("2024-01-01") + pd.to_timedelta(DAY, "D"),
    }
)


def held_rows(data=ROWS, stratify=False, **keys):
    held = hold_out(data, 0.2, 0, SplitKeys.read(None, **keys), stratify=stratify)[1]
    return np.isin(np.arange(300), held.get_data().toarray())


@pytest.mark.parametrize("stratify", [False, True])
def test_groups_stay_whole(stratify):
    is_held = held_rows(stratify=stratify, groups=GROUP)
    assert len(set(GROUP[is_held])) in (6, 7) and not set(GROUP[is_held]) & set(GROUP[~is_held])
    folds = make_folds(ROWS, 4, 0, SplitKeys.read(None, GROUP), stratify=stratify)
    assert sorted(np.concatenate([test for _, test in folds])) == list(range(300))
    for train, test in folds:
        assert not set(GROUP[train]) & set(GROUP[test])
        assert 55 < len(test) < 95


def test_a_rare_class_reaches_every_fold_of_groups():
    data = gb.DMatrix(X, np.isin(GROUP, [3, 7, 11]) & (DAY > 25))
    for _, test in make_folds(data, 3, 1, SplitKeys.read(None, GROUP), stratify=True):
        assert data.get_label()[test].any()


def test_tests_come_after_training_and_equal_times_stay_together():
    is_held = held_rows(time=DAY)
    assert DAY[~is_held].max() < DAY[is_held].min() and abs(is_held.sum() - 60) < 6
    folds = make_folds(ROWS, 4, 0, SplitKeys.read(None, time=DAY))
    for train, test in folds:
        assert set(train) == set(np.flatnonzero(DAY[test].min() > DAY))
        assert abs(len(test) - 60) < 10
    assert DAY[folds[-1][1]].max() == DAY.max()


def test_no_period_is_empty_when_one_time_has_most_rows():
    time = np.minimum(np.arange(300), 3)
    tests = [test for _, test in make_folds(ROWS, 3, 0, SplitKeys.read(None, time=time))]
    assert list(map(len, tests)) == [1, 1, 297]


def test_groups_and_time_together_hold_out_the_latest_groups():
    is_held = held_rows(groups=GROUP, time=GROUP * 100 + DAY)
    assert GROUP[~is_held].max() < GROUP[is_held].min()


def test_queries_stay_whole_under_time():
    data = gb.DMatrix(np.arange(300.0)[:, None], Y > 0, group=[10] * 30)
    assert held_rows(data, time=np.arange(300)[::-1]).tolist() == [True] * 60 + [False] * 240
    with pytest.raises(ValueError, match="cut a query apart"):
        held_rows(data, groups=GROUP)


@pytest.mark.parametrize(
    "source",
    [
        FRAME,
        pl.from_pandas(FRAME),
        FRAME.assign(day=FRAME.day.dt.strftime("%Y-%m-%d")),
        FRAME.assign(day=FRAME.day.dt.date),
        gb.DMatrix(FRAME),
        gb.DMatrix(FRAME.assign(day=FRAME.day.dt.strftime("%Y-%m-%d"))),
    ],
    ids=["pandas", "polars", "iso text", "date objects", "matrix", "matrix of text"],
)
def test_keys_may_name_columns(source):
    keys = SplitKeys.read(source, "shop", "day")
    np.testing.assert_array_equal(keys.time, np.unique(DAY, return_inverse=True)[1])
    assert len(set(zip(keys.groups, GROUP, strict=True))) == len(set(keys.groups)) == 30


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"groups": "town"}, "not the name of a column"),
        ({"groups": GROUP[:-1]}, "groups has length 299"),
        ({"groups": np.zeros(300)}, "needs two groups"),
        ({"groups": [None, *FRAME.shop[1:]]}, "present in every row, but row 0"),
        ({"time": "shop"}, "time must be numbers"),
        ({"time": np.ones(300)}, "needs 2 different times"),
        ({"time": DAY, "X_val": FRAME, "y_val": Y}, "holds out none"),
    ],
)
def test_bad_keys_are_refused(keys, message):
    with pytest.raises(ValueError, match=message):
        gb.XGBRegressor(early_stopping_rounds=2).fit(FRAME, Y, **keys)


def test_an_estimator_stops_on_the_latest_rows():
    params, is_held = {"early_stopping_rounds": 3, "max_depth": 2}, held_rows(time=DAY)
    by_time = gb.XGBRegressor(**params, validation_fraction=0.2).fit(X, Y, time=DAY)
    by_hand = gb.XGBRegressor(**params)
    by_hand.fit(X[~is_held], Y[~is_held], X_val=X[is_held], y_val=Y[is_held], verbose=False)
    assert_same_trees(by_time.get_booster(), by_hand.get_booster())
    assert by_time.best_score == by_hand.best_score


def test_random_folds_flatter_what_groups_and_time_do_not():
    frame = pd.DataFrame({"shop": GROUP, "day": DAY})
    for key, label in (({"groups": "shop"}, np.sin(GROUP * 9.0)), ({"time": "day"}, DAY / 10)):
        at_random, by_key = (
            gb.cv({}, frame, 20, label=label, **each)["test-rmse-mean"].iloc[-1]
            for each in ({}, key)
        )
        assert by_key > 3 * at_random


def test_a_splitter_gets_the_groups_and_must_respect_them():
    data = gb.DMatrix(X, Y)
    given = gb.cv({}, data, 2, folds=list(GroupKFold(3).split(X, groups=GROUP)))
    pd.testing.assert_frame_equal(gb.cv({}, data, 2, folds=GroupKFold(3), groups=GROUP), given)
    with pytest.raises(ValueError, match="both sides"), pytest.warns(UserWarning):
        gb.cv({}, data, 2, folds=KFold(3), groups=GROUP)


@pytest.mark.parametrize("class_weight", ["balanced", {"lo": 4, "mid": 0.5}])
def test_class_weights_are_row_weights(class_weight):
    y, weight = np.array(["lo", "mid", "hi"])[np.digitize(Y, [-1, 1])], DAY % 3 + 1.0
    factors = compute_sample_weight(class_weight, y)
    if class_weight == "balanced":  # Each class gets the same total of the weights.
        factors = weight.sum() / 3 / pd.Series(weight).groupby(y).transform("sum").to_numpy()
    params = {"n_estimators": 3, "max_depth": 2}
    ours = gb.XGBClassifier(**params, class_weight=class_weight)
    ours.fit(X, y, weight, X_val=X[:99], y_val=y[:99], verbose=False)
    by_hand = gb.XGBClassifier(**params).fit(
        X, y, weight * factors, X_val=X[:99], y_val=y[:99], sample_weight_val=factors[:99]
    )
    np.testing.assert_allclose(ours.predict_proba(X), by_hand.predict_proba(X), rtol=1e-6)
    assert ours.evals_result()["validation_0"]["mlogloss"] == pytest.approx(
        by_hand.evals_result()["validation_0"]["mlogloss"]
    )


@pytest.mark.parametrize("class_weight", ["even", {2: 1}, {True: -1}, [1, 2]], ids=str)
def test_bad_class_weights_are_refused(class_weight):
    with pytest.raises(ValueError, match="class_weight"):
        gb.XGBClassifier(class_weight=class_weight).fit(X, Y > 0)


def test_metadata_routing_carries_groups_and_offsets():
    with sklearn.config_context(enable_metadata_routing=True):
        model = gb.XGBRegressor(n_estimators=2)
        model.set_fit_request(base_margin=True).set_score_request(base_margin=True)
        given = {"groups": GROUP, "base_margin": DAY}
        scores = cross_val_score(
            model, X, Y + DAY, cv=GroupKFold(2), params=given, error_score="raise"
        )
    assert scores.min() > 0.99
