"""Going on from a model with a matrix that keeps only bins: exact, or refused."""

import numpy as np
import pytest

import gpuboost as gb

PARAMS = {"device": "cpu", "max_depth": 3}
X = np.random.default_rng(0).standard_normal((600, 3))
Y = X[:, 0] + X[:, 1] ** 2
OLD, NEW = (X[:300], Y[:300]), (X[300:], Y[300:])


@pytest.fixture
def first():
    dtrain = gb.QuantileDMatrix(*OLD, device="cpu")
    return dtrain, gb.train(PARAMS, dtrain, 3)


def test_other_bins_are_refused(first):
    with pytest.raises(ValueError, match="would not be exact"):
        gb.train(PARAMS, gb.QuantileDMatrix(*NEW, device="cpu"), 1, xgb_model=first[1])


def test_an_evaluation_set_with_other_bins_is_refused(first):
    dtrain = gb.DMatrix(*NEW)
    evals = [(gb.QuantileDMatrix(*OLD, ref=dtrain, device="cpu"), "old")]
    with pytest.raises(ValueError, match="would not be exact"):
        gb.train(PARAMS, dtrain, 1, evals, xgb_model=first[1])


def test_the_first_matrixs_bins_give_exact_margins(first):
    dtrain, model = first
    seen = []

    def objective(margin, data):
        seen.append(margin.copy())
        return margin - NEW[1], np.ones(len(margin))

    gb.train(PARAMS, gb.QuantileDMatrix(*NEW, ref=dtrain), 1, obj=objective, xgb_model=model)
    np.testing.assert_array_equal(seen[0], model.inplace_predict(NEW[0], predict_type="margin"))
