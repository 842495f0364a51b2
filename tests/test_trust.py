"""Inputs on which boosted-tree libraries go silently wrong, with the right result for each."""

import logging
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import gpuboost as gb
from gpuboost.backends import DeviceError
from tests import emulator
from tests.support import assert_same_trees, fit, low_cardinality

STEP = np.repeat([0.0, 1.0], 30)
CONVERGE = {"eta": 1, "lambda": 0, "max_depth": 2}


def r_squared(predicted, y):
    return 1 - np.mean((predicted - y) ** 2) / np.var(y)


@pytest.mark.parametrize(
    "x",
    [1_700_000_000 + np.arange(60), 2.0**24 + np.arange(60) / 2, np.arange(60) * 1e-50],
    ids=["seconds", "ids", "tiny"],
)
def test_features_keep_their_precision(device, x):
    y = (np.arange(60) >= 29) * 1.0
    booster = fit(x[:, None], y, CONVERGE | {"device": device})
    np.testing.assert_allclose(booster.inplace_predict(x[:, None]), y, atol=1e-9)


@pytest.mark.parametrize(("low", "high"), [(0, 1e-4), (0, 1e-12), (1e9, 1e9 + 10), (0, 1e30)])
def test_labels_keep_their_precision(device, low, high):
    y = np.where(STEP, high, low)
    predicted = fit(STEP[:, None], y, CONVERGE | {"device": device}).inplace_predict(STEP[:, None])
    np.testing.assert_allclose(predicted, y, rtol=0, atol=(high - low) * 1e-6)


def test_one_heavy_row_does_not_flatten_the_rest(cuda):
    x = np.linspace(0, 1, 2001)[:, None]
    y, weight = np.sin(9 * x[:, 0]), np.append(np.ones(2000), 1e6)
    assert r_squared(fit(x, y, {}, 30, weight=weight).inplace_predict(x), y) > 0.99
    assert_same_trees(
        *(fit(x, y, {"device": d, "max_depth": 3}, weight=weight) for d in ("cpu", "cuda"))
    )
    weight[-1] = 1e16
    with pytest.raises(ValueError, match="weight spans too wide a range"):
        fit(x, y, weight=weight)


def test_tiny_hessians_beside_large_ones_still_count(device):
    x = np.repeat([0.0, 1.0], 100)[:, None]

    def objective(margin, data):
        return np.where(x[:, 0], -1.0, 0.0), np.where(x[:, 0], 1.0, 1e-30)

    params = {"device": device, "min_child_weight": 0}
    assert gb.train(params, gb.DMatrix(x), 1, obj=objective)._model.forest.cover[1] > 0


def test_weights_that_sum_to_one_learn_like_ones():
    x, y = low_cardinality()
    weight = np.full(len(x), 1 / len(x))
    expected = fit(x, y, {"max_depth": 3}).inplace_predict(x)
    np.testing.assert_allclose(
        fit(x, y, {"max_depth": 3}, weight=weight).inplace_predict(x), expected, atol=1e-5
    )
    assert np.ptp(fit(x, y, {"min_child_weight": 1}, weight=weight).inplace_predict(x)) == 0


def test_array_forms_give_one_model(device):
    x, y = low_cardinality(200, missing=0.1)
    params = {"max_depth": 3, "device": device}
    expected = fit(x, y, params, 1)
    forms = [
        x.astype(">f8"),
        np.asfortranarray(x),
        np.repeat(x, 2, axis=1)[:, ::2],
        x[::-1].copy()[::-1],
        np.ma.masked_equal(np.nan_to_num(x, nan=-5).astype(int), -5),
        x.tolist(),
    ]
    for form in forms:
        assert_same_trees(fit(form, y.astype(">f8"), params, 1), expected)
        assert_same_trees(gb.train(params, gb.QuantileDMatrix(form, y), 1), expected)
        np.testing.assert_array_equal(expected.inplace_predict(form), expected.inplace_predict(x))


def test_a_matrix_keeps_its_own_copy():
    x, y = low_cardinality()
    expected, data = fit(x, y), gb.DMatrix(x, y)
    x[:], y[:] = 0, 0
    assert_same_trees(gb.train({"device": "cpu"}, data, 3), expected)


def test_changed_info_is_never_served_from_a_cache():
    x, y = low_cardinality()
    data, booster = gb.DMatrix(x, y), gb.Booster({"base_score": 0})
    booster.update(data, 0)
    before, score = booster.predict(data), booster.eval(data)
    data.set_base_margin(np.full(len(x), 100.0))
    np.testing.assert_allclose(booster.predict(data), before + 100)
    assert booster.eval(data) != score
    booster.update(data, 1)
    assert booster.predict(data).mean() == pytest.approx(70, abs=1)


def test_infinity_orders_as_an_extreme(device):
    x = np.repeat([-np.inf, 0, 1, np.inf, np.nan], 10)[:, None]
    y = np.repeat([1.0, 2, 3, 4, 50], 10)
    booster = fit(x, y, CONVERGE | {"device": device, "max_depth": 4})
    np.testing.assert_allclose(booster.inplace_predict(x), y, atol=1e-6)
    finite = fit(x[10:30], y[10:30], CONVERGE)
    assert finite.inplace_predict([[-np.inf], [np.inf]]) == pytest.approx([2, 3])


def test_the_wrong_number_of_columns_gives_both_counts():
    x, y = low_cardinality(n_features=3)
    booster = fit(x, y)
    for call in (
        lambda: booster.predict(gb.DMatrix(x[:, :2])),
        lambda: booster.inplace_predict(x[:, :2]),
    ):
        with pytest.raises(ValueError, match=r"2 columns.*3"):
            call()


def test_labels_that_do_not_fit_are_named():
    x = STEP[:, None]
    with pytest.raises(ValueError, match="length 120, but data has 60 rows"):
        gb.DMatrix(x, np.tile(STEP, 2))
    with pytest.raises(ValueError, match=r"'test'.*row 30 has 2"):
        gb.train(
            {"objective": "binary:logistic"},
            gb.DMatrix(x, STEP),
            evals=[(gb.DMatrix(x, STEP + 1), "test")],
        )


@pytest.mark.parametrize(
    ("field", "value"),
    [
        ("weight", -1),
        ("weight", np.nan),
        ("weight", np.inf),
        ("label", np.nan),
        ("base_margin", np.inf),
    ],
)
def test_the_first_bad_row_is_named(backend, field, value):
    values = np.ones(60)
    values[[7, 20]] = value
    with pytest.raises(ValueError, match=f"{field} must be .* row 7 "):
        gb.DMatrix(STEP[:, None], **{field: backend.to_device(values)})


def test_nothing_to_learn_from_is_an_error():
    with pytest.raises(ValueError, match="0 rows"):
        fit(np.empty((0, 3)), [])
    with pytest.raises(ValueError, match="weight of dtrain is zero"):
        fit(STEP[:, None], STEP, weight=np.zeros(60))
    with pytest.raises(ValueError, match="label"):
        fit(STEP[:, None], None)


def test_gradients_that_are_not_finite_are_an_error(device):
    data = gb.DMatrix(STEP[:, None], STEP * 1e200)
    with pytest.raises(ValueError, match="beyond 3e38"):
        gb.train({"device": device, "max_depth": 2}, data, 2)
    with pytest.raises(ValueError, match=r"grad must be finite.*row 30"):
        gb.train(
            {"device": device}, data, obj=lambda margin, _: (np.where(STEP, np.nan, 1), STEP + 1)
        )


def test_seeded_fits_repeat_even_in_parallel_threads(device):
    x, y = low_cardinality(300)
    params = {"device": device, "max_depth": 3, "subsample": 0.5, "colsample_bynode": 0.5}
    data = gb.DMatrix(x, y)
    with ThreadPoolExecutor(3) as pool:
        first, second, other = pool.map(
            lambda seed: gb.train(params | {"seed": seed}, data, 3), [1, 1, 2]
        )
    assert_same_trees(first, second)
    assert_same_trees(first, fit(x, y, params | {"seed": 1}))
    assert not np.array_equal(first.inplace_predict(x), other.inplace_predict(x))


def test_gpu_input_gives_xgboosts_types_unless_output_type_is_set(cuda):
    x, y = low_cardinality(200)
    expected = fit(x, y, {"max_depth": 3})
    strided = cuda.to_device(np.repeat(x, 2, axis=1))[:, ::2]
    data = gb.DMatrix(strided, cuda.to_device(y))
    booster = gb.train({"max_depth": 3}, data, 3)
    for options in {}, {"pred_leaf": True}, {"pred_contribs": True}:
        assert isinstance(booster.predict(data, **options), np.ndarray)
    with gb.config_context(output_type="input"):
        on_gpu = booster.predict(data)
    for predicted in (on_gpu, booster.inplace_predict(strided)):
        np.testing.assert_array_equal(predicted.get(), expected.inplace_predict(x))
    assert isinstance(booster.inplace_predict(x), np.ndarray)


def test_a_gpu_model_unpickles_without_a_gpu(emulated):
    x, y = low_cardinality(200)
    booster = fit(x, y, {"device": "cuda", "max_depth": 3})
    expected, saved = booster.inplace_predict(x), pickle.dumps(booster)
    emulator.state.n_devices = 0
    np.testing.assert_array_equal(pickle.loads(saved).inplace_predict(x), expected)


def test_a_missing_gpu_is_explained(emulated, caplog):
    data = gb.DMatrix(STEP[:, None], STEP)
    with pytest.raises(DeviceError, match=r"cuda:3.*CUDA_VISIBLE_DEVICES"):
        gb.train({"device": "cuda:3"}, data)
    emulated.n_devices = 0
    with pytest.raises(DeviceError, match="nvidia-smi"):
        gb.train({"device": "cuda"}, data)
    with caplog.at_level(logging.INFO, "gpuboost"):
        gb.train({}, data, 1)
    assert "chose cpu: CUDA does not start" in caplog.text


def test_training_needs_neither_cupy_nor_xgboost():
    program = """
import sys
sys.modules["cupy"] = sys.modules["xgboost"] = None
import gpuboost as gb
data = gb.DMatrix([[0], [1]], [0, 1])
assert "gpuboost.backends.cuda.runtime" not in sys.modules
print(gb.train({"lambda": 0, "eta": 1}, data, 1).predict(data))
gb.train({"device": "cuda"}, data)
"""
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert result.stdout == "[0. 1.]\n"
    assert "CuPy is not installed. Install" in result.stderr
