"""ONNX Runtime and treelite predict what gpuboost does."""

import json

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
import treelite

import gpuboost as gb
from gpuboost.data.table import read_whole
from gpuboost.objectives import OBJECTIVES
from tests.model_cases import CASES, matrix_of, train_case
from tests.support import fit, low_cardinality


def run_onnx(proto, rows, outputs=("prediction", "margin")):
    onnx.checker.check_model(proto, full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(proto.SerializeToString(), options)
    return session.run(outputs, rows if isinstance(rows, dict) else {"input": rows})


def codes_of(booster, matrix):
    table = matrix._like(booster._model.schema)._table
    return read_whole(table, table.home).astype(float)


def assert_onnx_agrees(booster, matrix, rows, dtype=np.float64):
    for as_margin, actual in enumerate(run_onnx(booster.to_onnx(dtype=dtype), rows)):
        expected = booster.predict(matrix, bool(as_margin), strict_shape=True)
        # Only the order of additions and the rounding of exp differ.
        np.testing.assert_allclose(actual, expected, rtol=1e-12, atol=1e-12, strict=True)


def test_every_objective_has_a_case():
    assert set(OBJECTIVES) == {case.get("objective", "reg:squarederror") for case in CASES.values()}


@pytest.mark.parametrize("case", CASES)
def test_onnx_runtime_agrees(case):
    booster, test = train_case(gb, case), matrix_of(gb, case, seed=1)
    assert_onnx_agrees(booster, test, codes_of(booster, test))


@pytest.mark.parametrize("rounds", [0, 3])
@pytest.mark.parametrize(("dtype", "shift"), [(np.float32, 0.1), (np.float64, 1.7e9)])
def test_onnx_keeps_the_missing_marker_and_the_precision(dtype, shift, rounds):
    x, y = low_cardinality()
    x = (x.astype(float) + shift).astype(dtype)
    booster = fit(x, y, rounds=rounds, missing=7 + shift)
    assert_onnx_agrees(booster, gb.DMatrix(x, missing=7 + shift), x, dtype)


def test_onnx_does_not_take_a_category_code_for_the_missing_marker():
    frame = pd.DataFrame({"word": ["a", "b", None] * 20, "n": np.arange(60.0) % 4})
    booster = fit(frame, np.arange(60) % 3 + frame.n, missing=0)
    rows = np.column_stack([[0, 1, np.nan] * 20, frame.n])
    assert_onnx_agrees(booster, gb.DMatrix(frame, missing=0), rows)


def test_onnx_takes_deep_categorical_trees_and_unknown_codes():
    x, y = low_cardinality(2000, 3, levels=90, missing=0.05)
    types = {"feature_types": ["c"] * 3}
    booster = fit(x, y, {"max_depth": 9}, 2, **types)
    x[:9, 0] = [-1, 90, 500] * 3
    for as_margin in run_onnx(booster.to_onnx(dtype="float32"), x):
        np.testing.assert_allclose(as_margin[:, 0], booster.inplace_predict(x), atol=1e-12)


def test_the_onnx_file_describes_its_columns(tmp_path):
    booster = train_case(gb, "frame")
    booster.to_onnx(tmp_path / "model.onnx")
    stored = {p.key: json.loads(p.value) for p in onnx.load(tmp_path / "model.onnx").metadata_props}
    assert stored["feature_names"] == ["größe", "level", "flag", "word"]
    assert stored["categories"]["level"] == [-10, 30]
    with pytest.raises(ValueError, match="dtype must be float32 or float64"):
        booster.to_onnx(dtype=int)


def test_onnx_takes_columns_as_they_are_and_gives_labels():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "town": rng.choice(["Омск", "a b", "c", None], 300),
            "size": pd.Categorical(rng.choice([10, 30, 50, np.nan], 300)),
            "margin": rng.choice([1.5, 2.5, -999], 300),
        }
    )
    score = (frame.town == "c") + frame["size"].isna() * 1 + (frame.margin < 0)
    model = gb.XGBClassifier(n_estimators=4, missing=-999).fit(frame, score.map("n{}".format))
    new = frame.astype({"size": float})
    new.loc[:9, "town"] = "unseen"
    new.loc[5:20, "size"] = 20.0
    columns = {name: new[name].to_numpy() for name in new}
    columns["town"] = new.town.fillna("").to_numpy(object)
    proto = model.get_booster().to_onnx(by_column=True)
    chances, margin, labels = run_onnx(proto, columns, ["prediction", "margin_", "label"])
    np.testing.assert_allclose(chances, model.predict_proba(new), rtol=1e-12)
    np.testing.assert_allclose(margin, model.predict(new, output_margin=True), atol=1e-12)
    assert labels[:, 0].tolist() == model.predict(new).tolist()


@pytest.mark.parametrize("objective", ["binary:logistic", "reg:squarederror"])
def test_onnx_labels_of_two_classes(objective):
    x, y = low_cardinality(100, 2)
    model = gb.XGBClassifier(n_estimators=3, objective=objective).fit(x, np.where(y > 0, 7, -1))
    proto = model.get_booster().to_onnx(dtype="float32", by_column=True)
    (labels,) = run_onnx(proto, {"f0": x[:, 0].copy(), "f1": x[:, 1].copy()}, ["label"])
    assert labels[:, 0].tolist() == model.predict(x).tolist()


def test_onnx_takes_an_offset_or_else_zero():
    x, y = low_cardinality(100)
    offset = np.linspace(-1, 1, 100)
    booster = fit(x, np.exp(y), {"objective": "count:poisson"}, base_margin=offset)
    proto = booster.to_onnx(dtype="float32")
    for given in {}, {"base_margin": offset[:, None]}:
        actual = run_onnx(proto, {"input": x} | given)[0][:, 0]
        np.testing.assert_allclose(actual, booster.inplace_predict(x, **given), rtol=1e-12)


REFUSED = {"linear", "linear-classes", "reg:expectileerror"}


@pytest.mark.parametrize("case", sorted(set(CASES) - REFUSED))
def test_treelite_agrees(case):
    booster, test = train_case(gb, case), matrix_of(gb, case, seed=1)
    rows = codes_of(booster, test).astype(np.float32)
    actual = treelite.gtil.predict(booster.to_treelite(), rows, nthread=1).reshape(len(rows), -1)
    if case == "multi:softmax":  # treelite gives the probabilities.
        actual = actual.argmax(axis=1, keepdims=True)
    np.testing.assert_allclose(actual, booster.predict(test, strict_shape=True), 1e-5, 1e-5)


@pytest.mark.parametrize("case", sorted(REFUSED))
def test_treelite_is_not_given_what_it_cannot_hold(case):
    with pytest.raises(ValueError, match="to_treelite"):
        train_case(gb, case).to_treelite()
