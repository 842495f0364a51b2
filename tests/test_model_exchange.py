"""Models pass between gpuboost and XGBoost and predict the same."""

import json
import pickle
import warnings

import numpy as np
import pandas as pd
import pytest
import scipy.sparse

import gpuboost as gb
from gpuboost.model.exchange import ExportWarning
from tests.model_cases import CASES, FILES, data_of, matrix_of, train_case
from tests.support import assert_same_trees, fit, low_cardinality

pytestmark = pytest.mark.filterwarnings(
    "error::gpuboost.model.exchange.ExportWarning", "ignore:.*gblinear. is deprecated"
)
FORMATS = ["json", "ubj"]


def assert_close(actual, expected, case=""):
    """XGBoost adds in float32."""
    np.testing.assert_allclose(actual, expected, rtol=1e-5, atol=1e-5, err_msg=case)


def assert_same_predictions(ours, xgboost, theirs, case):
    mine, other = matrix_of(gb, case, seed=1), matrix_of(xgboost, case, seed=1)
    for as_margin in False, True:
        assert_close(ours.predict(mine, as_margin), theirs.predict(other, output_margin=as_margin))


@pytest.mark.parametrize("case", CASES)
def test_our_models_open_in_xgboost_and_come_back_exactly(xgboost, case):
    ours = train_case(gb, case)
    ours.set_attr(note='größe "1"\n')
    test = matrix_of(gb, case, seed=1)
    assert_same_predictions(ours, xgboost, ours.to_xgboost(), case)
    for written, rewritten in ("json", "ubj"), ("ubj", "json"):
        theirs = xgboost.Booster(model_file=ours.save_raw(written))
        assert_same_predictions(ours, xgboost, theirs, case)
        assert theirs.num_boosted_rounds() == 3
        for content in ours.save_raw(written), theirs.save_raw(rewritten):
            back = gb.Booster(model_file=content)
            assert_same_trees(back, ours)
            assert back._model.params == ours._model.params
            assert back.attributes() == ours.attributes()
            np.testing.assert_array_equal(back.predict(test), ours.predict(test))


@pytest.mark.parametrize("case", CASES)
def test_xgboost_models_predict_the_same_and_train_further(xgboost, case):
    theirs = train_case(xgboost, case)
    ours, twin = (gb.Booster(model_file=theirs.save_raw(each)) for each in FORMATS)
    assert_same_trees(ours, twin)
    assert_same_predictions(ours, xgboost, theirs, case)
    assert_same_predictions(ours, xgboost, ours.to_xgboost(), case)
    for name in set(CASES[case]) & {
        "objective",
        "num_parallel_tree",
        "multi_strategy",
        *ours._objective.parameters,
    }:
        assert getattr(ours._params, name) == CASES[case][name]

    train = matrix_of(gb, case)
    longer = gb.train({"device": "cpu"}, train, 2, xgb_model=ours)
    assert longer.num_boosted_rounds() == 5
    assert not np.array_equal(longer.predict(train, True), ours.predict(train, True))
    assert_same_predictions(longer, xgboost, longer.to_xgboost(), case)


@pytest.mark.parametrize("release", ["2.0.3", "2.1.4", "3.0.5", "3.2.0"])
def test_files_of_older_xgboost_releases(release):
    with np.load(FILES / f"xgboost-{release}.npz") as recorded:
        names = [name for name in recorded if name.split()[1] in FORMATS]
        assert {name.split()[0] for name in names} == set(CASES) - {"reg:expectileerror"}
        for name in names:
            case = name.split()[0]
            booster = gb.Booster({"device": "cpu"}, model_file=recorded[name].tobytes())
            test = matrix_of(gb, case, seed=1)
            assert_close(booster.predict(test, True), recorded[f"{case} margin"], name)
            value = recorded[f"{case} value"]
            if case == "reg:quantileerror":  # These releases let quantiles cross.
                value = np.sort(value)
            assert_close(booster.predict(test), value, name)
            if name.endswith("ubj"):
                booster.update(matrix_of(gb, case), 3)
                assert booster.num_boosted_rounds() == 4


def test_pruned_nodes_are_dropped(xgboost):
    theirs = train_case(xgboost, "pruned")
    trees = json.loads(theirs.save_raw("json"))["learner"]["gradient_booster"]["model"]["trees"]
    sizes = [tree["tree_param"] for tree in trees]
    assert any(size["num_deleted"] != "0" for size in sizes)
    forest = gb.Booster(model_file=theirs.save_raw())._model.forest
    live = [int(size["num_nodes"]) - int(size["num_deleted"]) for size in sizes]
    assert np.diff(forest.tree_offsets).tolist() == live


def test_leaf_numbers_are_xgboosts(xgboost):
    theirs = train_case(xgboost, "lossguide")
    ours = gb.Booster(model_file=theirs.save_raw())
    np.testing.assert_array_equal(
        ours.predict(matrix_of(gb, "lossguide"), pred_leaf=True),
        theirs.predict(matrix_of(xgboost, "lossguide"), pred_leaf=True),
    )


def around(values):
    """Return the values, and both sides of the float64 borders between them and nearby float32."""
    single = values.astype(np.float32)
    borders = [(single + np.nextafter(single, side).astype(float)) / 2 for side in (-9, 9)]
    points = np.concatenate([values, *borders])
    return np.concatenate([points, np.nextafter(points, -9), np.nextafter(points, 9)])[:, None]


def test_xgboost_thresholds_divide_float64_inputs_as_rounding_does(xgboost):
    x = np.arange(-20, 20)[:, None] / 10
    params = {"max_depth": 8, "lambda": 0}
    theirs = xgboost.train(params, xgboost.DMatrix(x, np.arange(40)), 1)
    ours = gb.Booster(model_file=theirs.save_raw())
    probe = around(x[:, 0])
    assert_close(ours.inplace_predict(probe), theirs.predict(xgboost.DMatrix(probe)))


def test_decimal_values_on_a_threshold_go_the_same_way_in_xgboost(xgboost):
    x = np.arange(-20, 20, 2)[:, None] / 10
    ours = fit(x, np.arange(20.0), {"max_depth": 8, "lambda": 0}, 1)
    between = np.arange(-19, 20, 2)[:, None] / 10
    assert_close(ours.to_xgboost().inplace_predict(between), ours.inplace_predict(between))
    single = around(between[:, 0]).astype(np.float32)
    assert_close(ours.to_xgboost().inplace_predict(single), ours.inplace_predict(single))


def test_a_split_of_present_from_missing_is_plain_json(xgboost):
    x = np.where(np.arange(40) % 2, 1.0, np.nan)[:, None]
    ours = fit(x, np.arange(40) % 2)
    assert ours._model.forest.threshold[0] == -np.inf
    json.loads(ours.save_raw("json"), parse_constant=pytest.fail)
    probe = np.array([[np.nan], [-3e38], [1], [3e38]])
    assert_close(ours.to_xgboost().inplace_predict(probe), ours.inplace_predict(probe))


def test_categories_are_matched_by_value_both_ways(xgboost):
    words = ["é", "z", "日本", "a b", "Köln"]
    frame = pd.DataFrame({"word": pd.Categorical(words * 20), "n": pd.Categorical([30, -1] * 50)})
    y = np.arange(100) % 5 + np.arange(100) % 2
    shuffled = frame.apply(
        lambda column: column.cat.reorder_categories(column.cat.categories[::-1])
    )
    ours = fit(frame, y)
    assert_close(ours.to_xgboost().inplace_predict(shuffled), ours.inplace_predict(frame))
    theirs = xgboost.train({}, xgboost.DMatrix(frame, y), 3)
    loaded = gb.Booster(model_file=theirs.save_raw("json"))
    assert_close(loaded.inplace_predict(shuffled), theirs.inplace_predict(frame))
    assert loaded.get_categories().to_arrow() == theirs.get_categories(True).to_arrow()
    assert loaded.get_categories().to_dict() == {"word": sorted(words), "n": [-1, 30]}


def test_text_that_older_xgboost_garbled_is_not_matched_by_value(xgboost):
    frame = pd.DataFrame({"town": pd.Categorical(["Köln", "Paris", "Rome"] * 20)})
    theirs = xgboost.train({}, xgboost.DMatrix(frame, np.arange(60) % 3), 2)
    document = json.loads(theirs.save_raw("json")) | {"version": [3, 2, 0]}
    encoding = document["learner"]["gradient_booster"]["model"]["cats"]["enc"][0]
    encoding.update(offsets=[0, 4, 9, 13], values=encoding["values"][:13])
    with pytest.warns(UserWarning, match="garbles non-ASCII categories, so those of 'town'"):
        ours = gb.Booster(model_file=json.dumps(document).encode())
    assert_close(ours.inplace_predict(frame), theirs.inplace_predict(frame))


def test_a_model_of_an_xgboost_estimator_keeps_its_attributes(xgboost, tmp_path):
    x, info = data_of("multi:softprob")
    theirs = xgboost.XGBClassifier(n_estimators=3, early_stopping_rounds=5, n_jobs=1)
    theirs.fit(x, info["label"], eval_set=[(x, info["label"])], verbose=False)
    theirs.save_model(tmp_path / "model.ubj")
    ours = gb.Booster(model_file=tmp_path / "model.ubj")
    assert ours.best_iteration == theirs.best_iteration
    assert "scikit_learn" in ours.attributes()
    assert_close(ours.inplace_predict(x), theirs.predict_proba(x))


def test_a_model_changed_in_xgboost_is_read_as_xgboost_reads_it(xgboost):
    theirs = train_case(gb, "plain").to_xgboost()
    longer = xgboost.train({}, matrix_of(xgboost, "plain"), 1, xgb_model=theirs)
    with pytest.warns(UserWarning, match="changed after gpuboost saved it"):
        ours = gb.Booster(model_file=longer.save_raw())
    assert ours.attributes() == {}
    assert_same_predictions(ours, xgboost, longer, "plain")


def test_features_renamed_in_xgboost_keep_their_new_names(xgboost):
    ours = train_case(gb, "plain")
    theirs = ours.to_xgboost()
    theirs.feature_names = list("abcd")
    back = gb.Booster(model_file=theirs.save_raw())
    assert back.feature_names == list("abcd")
    assert_same_trees(back, ours)


def test_sparse_rows_predict_the_same_in_xgboost(xgboost):
    x, y = low_cardinality(levels=5)
    sparse = scipy.sparse.csr_matrix(x - 2)
    ours = fit(sparse, y)
    for rows in sparse, x - 2:
        assert_close(ours.to_xgboost().inplace_predict(rows), ours.inplace_predict(rows))
    assert_same_trees(gb.Booster(model_file=ours.save_raw()), ours)

    theirs = xgboost.train({}, xgboost.DMatrix(sparse, y), 3)
    loaded = gb.Booster(model_file=theirs.save_raw())
    assert_close(loaded.inplace_predict(sparse), theirs.inplace_predict(sparse))


LEVELS = np.arange(60.0)[:, None] % 3


@pytest.mark.parametrize(
    ("x", "scale", "matrix", "cause"),
    [
        (1.7e9 + LEVELS, 1, {}, "too coarse for the splits on 'f0'"),
        (1e-50 * LEVELS, 1, {}, "too coarse"),
        (1e200 * LEVELS, 1, {}, "too coarse"),
        (LEVELS, 1e38 * 3, {}, "beyond what it can hold"),
        (LEVELS, 1, {"missing": 2}, "only if given missing=2"),
        (scipy.sparse.csr_matrix(np.where(LEVELS == 2, np.nan, LEVELS)), 1, {}, "absent sparse"),
    ],
)
def test_saving_says_when_xgboost_would_differ(tmp_path, x, scale, matrix, cause):
    ours = fit(
        x, (LEVELS[:, 0] + 1) * scale, {"base_score": 0, "eta": 0.9} if scale == 1 else {}, **matrix
    )
    with pytest.warns(ExportWarning, match=cause):
        ours.save_model(tmp_path / "model.json")
    with warnings.catch_warnings(action="error"):
        copies = [gb.Booster(model_file=tmp_path / "model.json"), pickle.loads(pickle.dumps(ours))]
    for copy in copies:
        assert_same_trees(copy, ours)
        np.testing.assert_array_equal(copy.inplace_predict(x), ours.inplace_predict(x))
