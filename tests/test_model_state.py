"""What a model carries: its offset, its parameters, and where unseen categories go."""

import json
import pickle
import warnings
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import treelite
from numpy.testing import assert_allclose, assert_array_equal

import gpuboost as gb
from gpuboost.errors import ExportWarning
from gpuboost.model.averaging import average_models
from tests.model_cases import CASES, matrix_of, train_case
from tests.support import assert_same_trees, fit, low_cardinality
from tests.test_model_export import run_onnx

X, Y = low_cardinality(200, missing=0.05)
OFFSET = np.log(np.linspace(0.1, 1, 200))
POISSON = {"objective": "count:poisson", "max_depth": 2, "device": "cpu"}


def reloaded(booster, raw_format="ubj"):
    return gb.Booster(model_file=booster.save_raw(raw_format))


@pytest.mark.parametrize(
    "extra", [{}, {"base_score": 3}, {"booster": "gblinear", "max_depth": None}], ids=str
)
def test_a_model_with_an_offset_predicts_for_an_offset_of_zero(xgboost, extra):
    booster = reloaded(fit(X, np.exp(Y), POISSON | extra, base_margin=OFFSET))
    plain = booster.inplace_predict(X)
    assert_allclose(plain * np.exp(OFFSET), booster.inplace_predict(X, base_margin=OFFSET))
    assert_allclose(booster.predict(gb.DMatrix(X), pred_contribs=True).sum(axis=1), np.log(plain))
    values, bias = gb.interpret.shap_values(booster, X, base_margin=OFFSET)
    assert_allclose(values.sum(axis=1) + bias, np.log(plain) + OFFSET)
    assert_allclose(booster.to_xgboost().predict(xgboost.DMatrix(X)), plain, rtol=1e-5)


def test_rows_without_their_offset_are_neither_scored_nor_trained_on():
    with_offset = gb.DMatrix(X, np.exp(Y), base_margin=OFFSET)
    without = gb.DMatrix(X, np.exp(Y))
    booster = reloaded(gb.train(POISSON, with_offset, 2))
    for call in (
        lambda: gb.train(POISSON, with_offset, 1, [(without, "test")]),
        lambda: gb.train({}, without, 1, xgb_model=booster),
        lambda: booster.score(without),
        lambda: booster.eval(without),
    ):
        with pytest.raises(ValueError, match="trained with base_margin"):
            call()
    later = gb.train({}, with_offset, 1, xgb_model=gb.train(POISSON, without, 1))
    assert_array_equal(later.inplace_predict(X), later.inplace_predict(X, base_margin=0 * OFFSET))


@pytest.mark.parametrize("raw_format", ["json", "ubj"])
def test_a_file_keeps_the_training_parameters(raw_format):
    params = POISSON | {"eta": 0.1, "subsample": 0.6, "seed": 5, "max_delta_step": 0.1}
    params |= {
        "monotone_constraints": {np.int64(2): 1},
        "interaction_constraints": np.eye(2, dtype=int),
    }
    data = gb.DMatrix(X, np.exp(Y))
    saved = gb.train(params, data, 2).save_raw(raw_format)
    assert_same_trees(gb.train({}, data, 2, xgb_model=saved), gb.train(params, data, 4))
    loaded = gb.Booster({"eta": 0.5}, model_file=saved)
    assert (loaded._params.learning_rate, loaded._params.device) == (0.5, "auto")
    settings = json.loads(loaded.save_raw("json"))["learner"]["objective"]
    assert settings["poisson_regression_param"] == {"max_delta_step": "0.1"}
    loaded.load_model(fit(X, Y).save_raw())
    assert (loaded._params.learning_rate, loaded._params.subsample) == (0.5, 1)


def test_calibration_is_saved_and_lasts_only_for_its_rounds():
    booster = fit(X, Y)
    vectors = {"scores": np.array([0.1, np.inf]), "spread": np.uint8([0, 255]), "none": np.zeros(0)}
    booster._model = replace(booster._model, calibration=vectors)
    for name, vector in reloaded(booster)._model.calibration.items():
        assert_array_equal(vector, vectors[name], strict=True)
    assert reloaded(booster)._model.calibration.keys() == vectors.keys()
    assert not booster[:2]._model.calibration
    assert not gb.train({}, gb.DMatrix(X, Y), 1, xgb_model=booster)._model.calibration


@pytest.mark.parametrize("case", ["dart", "linear-classes", "multi:softprob", "targets-vector"])
def test_the_mean_of_models_is_an_ordinary_model(xgboost, case):
    members = [train_case(gb, case, rounds) for rounds in (1, 3)]
    mean = gb.Booster()
    mean._model = average_models([member._model for member in members])
    expected = np.mean([member.predict(matrix_of(gb, case), True) for member in members], axis=0)
    assert_allclose(reloaded(mean).predict(matrix_of(gb, case), True), expected, atol=1e-12)
    theirs = mean.to_xgboost().predict(matrix_of(xgboost, case), output_margin=True)
    assert_allclose(theirs, expected, atol=1e-5)


@pytest.mark.parametrize("first", ["one_output_per_tree", "multi_output_tree"])
def test_multi_strategy_may_change_between_rounds(xgboost, first):
    second = "multi_output_tree" if first == "one_output_per_tree" else "one_output_per_tree"
    label = np.column_stack([Y, Y * Y])
    boosters = []
    for library in gb, xgboost:
        data = library.DMatrix(np.nan_to_num(X), label)
        booster = library.train({"multi_strategy": first, "max_depth": 2}, data, 2)
        boosters.append(
            library.train({"multi_strategy": second, "max_depth": 2}, data, 2, xgb_model=booster)
        )
    ours, theirs = boosters
    expected = theirs.predict(data)
    for booster in reloaded(ours), gb.Booster(model_file=theirs.save_raw()), ours.to_xgboost():
        assert_allclose(booster.inplace_predict(np.nan_to_num(X)), expected, atol=1e-5)


def shops(names):
    return pd.DataFrame({"shop": pd.Categorical(names)})


def test_xgboosts_model_sends_an_unseen_category_to_the_heavier_child(xgboost):
    for common in -1, 1:
        names = ["a", "b", "c"] * 20 + ["d", "e", None] * 4
        data = xgboost.DMatrix(shops(names), [common] * 60 + [-common] * 12)
        theirs = xgboost.train({"max_depth": 1}, data, 3)
        booster = reloaded(gb.Booster(model_file=theirs.save_raw()))
        expected = theirs.inplace_predict(shops(names))[0]
        assert booster.inplace_predict({"shop": "new"}) == pytest.approx(expected)
        assert booster.get_dump()[0].split("]")[0] == theirs.get_dump()[0].split("]")[0]
        new = shops([f"n{index}" for index in range(40)] + ["a"])
        longer = gb.train({"eta": 0}, gb.DMatrix(new, np.zeros(41)), 1, xgb_model=booster)
        assert_allclose(longer.inplace_predict(new), expected, rtol=1e-6)
        assert longer.inplace_predict({"shop": "newer"}) == pytest.approx(expected)


@pytest.mark.parametrize("common", [-1, 1])
def test_an_unseen_category_joins_the_heavier_child_in_every_export(xgboost, common):
    frame = shops(["a", "b", "c"] * 30 + ["d", "e", None] * 8)
    booster = fit(frame, [common] * 90 + [-common] * 24, {"max_depth": 1})
    expected = booster.inplace_predict(frame[:1])
    codes = np.array([[5.0]])
    for served in (
        booster.inplace_predict({"shop": "new"}),
        booster.to_xgboost().inplace_predict(codes),
        treelite.gtil.predict(booster.to_treelite(), np.float32(codes)),
        run_onnx(booster.to_onnx(), codes)[0],
        run_onnx(booster.to_onnx(by_column=True), {"shop": np.array(["new"], object)})[0],
    ):
        assert_allclose(served.ravel(), expected, rtol=1e-6)


def test_a_split_of_missing_against_all_categories_survives_every_export(xgboost):
    booster = fit(shops(["a", "b", None] * 9), [0, 0, 9] * 9, {"max_depth": 1}, 1)
    forest = booster._model.forest
    empty = replace(forest, set_words=0 * forest.set_words, missing_left=np.zeros(3, bool))
    booster._model = replace(booster._model, forest=empty)
    codes = np.array([[0], [1], [2], [np.nan]])
    expected = booster._model.intercept + forest.value[[1, 1, 1, 2], 0]
    theirs = booster.to_xgboost()
    assert_same_trees(gb.Booster(model_file=theirs.save_raw()), booster)
    assert_allclose(theirs.inplace_predict(codes), expected, rtol=1e-6)
    assert_allclose(run_onnx(booster.to_onnx(), codes)[0][:, 0], expected)
    assert_allclose(
        treelite.gtil.predict(booster.to_treelite(), np.float32(codes)).ravel(), expected, 1e-6
    )


@pytest.mark.parametrize("raw_format", ["json", "ubj"])
def test_xgboost_agrees_on_minus_infinity(xgboost, raw_format):
    x = np.array([[1.0], [2], [np.nan]] * 9)
    booster = fit(x, np.isnan(x[:, 0]) * 100.0)
    new = np.array([[-np.inf], [np.inf], [np.nan]])
    theirs = xgboost.Booster(model_file=booster.save_raw(raw_format))
    assert_allclose(theirs.inplace_predict(new), booster.inplace_predict(new), atol=1e-4)
    served = treelite.gtil.predict(booster.to_treelite(), np.float32(new)).ravel()
    assert_allclose(served, booster.inplace_predict(new), atol=1e-4)
    assert_same_trees(gb.Booster(model_file=theirs.save_raw("json")), booster)
    json.loads(booster.save_raw("json"), parse_constant=pytest.fail)


def test_xgboost_agrees_on_a_linear_model_given_an_offset(xgboost):
    booster = fit(X, np.column_stack([Y, Y + 100]), {"booster": "gblinear"})
    for given in {}, {"base_margin": np.ones((200, 2))}:
        theirs = booster.to_xgboost().predict(xgboost.DMatrix(X, **given))
        assert_allclose(theirs, booster.inplace_predict(X, **given), atol=1e-4)


def test_save_raw_warns_where_save_model_does_and_a_pickle_does_not():
    booster = fit(1.7e9 + np.arange(200.0)[:, None], Y)
    with pytest.warns(ExportWarning, match="float32") as said:
        booster.save_raw()
    assert said[0].filename == __file__
    with warnings.catch_warnings(action="error"):
        assert_same_trees(pickle.loads(pickle.dumps(booster)), booster)


@pytest.mark.filterwarnings("ignore:.*deprecated", "error::gpuboost.errors.ParameterWarning")
@pytest.mark.parametrize("case", CASES)
def test_configurations_pass_between_the_libraries(xgboost, case):
    ours = train_case(gb, case, 1)
    theirs = ours.to_xgboost()
    theirs.load_config(ours.save_config())
    for config in (
        ours.save_config(),
        theirs.save_config(),
        train_case(xgboost, case, 1).save_config(),
    ):
        blank = gb.Booster()
        blank.load_config(config)
        for name in CASES[case].keys() - {"booster", "updater"}:
            assert getattr(blank._params, name) == getattr(ours._params, name), name
        assert "max_cat_threshold" not in blank._params.given


def test_an_edited_configuration_and_one_of_the_first_release_apply():
    booster = fit(X, Y, {"max_depth": 3, "eta": 0.123456789012})
    config = json.loads(booster.save_config())
    assert config["learner"]["gradient_booster"]["tree_train_param"]["max_depth"] == "3"
    config["learner"]["gradient_booster"]["tree_train_param"]["lambda"] = "0.7"
    booster.load_config(json.dumps(config))
    assert (booster._params.reg_lambda, booster._params.learning_rate) == (0.7, 0.123456789012)
    booster.load_config('{"given": {"gamma": 2.0}, "effective": {}, "learner": {}}')
    assert booster._params.gamma == 2
    with pytest.raises(ValueError, match="save_config"):
        booster.load_config("[]")
