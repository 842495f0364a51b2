"""Results worked by hand."""

import numpy as np
import pytest
from sklearn.datasets import make_regression
from sklearn.model_selection import train_test_split

import gpuboost as xgb
from tests.support import fit

X, Y = np.array([[2.0], [3], [4], [5], [6]]), np.array([1, 0, 1, 0, 1])
ONE_SPLIT = {"objective": "binary:logistic", "lambda": 0, "eta": 0.1, "max_depth": 1}


def test_a_tie_goes_to_the_lowest_threshold(device):
    model = fit(X, Y, ONE_SPLIT | {"min_child_weight": 0, "device": device}, 1)._model
    assert model.intercept == pytest.approx([0.4055], abs=1e-4)
    assert model.forest.threshold[0] == 2.5
    assert model.forest.gain[0] / 2 == pytest.approx(0.4167, abs=1e-4)
    assert model.forest.value[1:, 0] / 0.1 == pytest.approx([1.6667, -0.4167], abs=1e-4)


def test_two_rows_on_each_side(device):
    booster = fit(X, Y, ONE_SPLIT | {"min_child_weight": 0.4, "device": device}, 1)
    assert booster._model.forest.threshold[0] == 3.5
    margins = booster.inplace_predict(X, predict_type="margin")
    assert margins == pytest.approx([0.3638] * 2 + [0.4332] * 3, abs=1e-4)


@pytest.mark.parametrize(
    ("penalty", "n_nodes"),
    [
        ({"reg_gamma": 0.41}, 3),
        ({"reg_gamma": 0.42}, 1),
        ({"gamma": 0.83}, 3),
        ({"gamma": 0.84}, 1),
    ],
)
def test_gamma_is_twice_reg_gamma(penalty, n_nodes):
    booster = fit(X, Y, ONE_SPLIT | {"min_child_weight": 0} | penalty, 1)
    assert len(booster._model.forest.left) == n_nodes


def test_the_regression_program(xgboost):
    x, y = make_regression(n_samples=1000, n_features=10, noise=0.1, random_state=42)
    x_train, x_test, y_train, y_test = train_test_split(x, y, test_size=0.2, random_state=42)
    params = {
        "objective": "reg:squarederror", "max_depth": 4, "eta": 0.1, "lambda": 1, "gamma": 0,
        "subsample": 1, "colsample_bytree": 1, "seed": 42,
    }  # fmt: skip

    def test_error(library):
        model = library.train(params, library.DMatrix(x_train, label=y_train), num_boost_round=50)
        return np.mean((model.predict(library.DMatrix(x_test, label=y_test)) - y_test) ** 2)

    # The cuts differ, which moves the error on 200 rows by a few percent either way.
    assert test_error(xgb) < 1.1 * test_error(xgboost) < 0.2 * y_test.var()
