"""What the first release pickled opens whole."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone

import gpuboost as gb
from tests.pickle_cases import FILE, FRAME, NEW, SMALL, Y, matrices, predictions
from tests.support import assert_same_trees

with np.load(FILE) as archive:
    STORED = dict(archive)
MODELS = [name.split()[0] for name in STORED if name.endswith("predictions")]


def opened(name):
    return pickle.loads(STORED[name].tobytes())


@pytest.mark.parametrize("name", MODELS)
def test_a_model_predicts_as_it_did_and_after_another_pickling(name):
    for model in opened(name), pickle.loads(pickle.dumps(opened(name))):
        # exp may round otherwise on another machine.
        assert_allclose(predictions(name, model), STORED[f"{name} predictions"], rtol=1e-14)


def test_a_booster_keeps_its_parameters_and_more_rounds_leave_its_trees_alone():
    booster = opened("booster")
    assert (booster._params.learning_rate, booster._params.eval_metric) == (0.5, ("mae",))
    longer = gb.train({"eta": 0}, gb.DMatrix(NEW, Y), 1, xgb_model=booster)
    assert_array_equal(longer.inplace_predict(NEW), STORED["booster predictions"])


@pytest.mark.parametrize("name", ["classifier", "regressor", "forest"])
def test_an_estimator_can_be_cloned_and_fitted_again(name):
    estimator = opened(name)
    assert estimator.get_params()["max_depth"] == 2
    assert estimator.feature_names_in_.tolist() == list(FRAME)
    for each in clone(estimator), estimator:
        assert each.fit(FRAME, Y > 1, eval_set=[(FRAME, Y > 1)]).score(FRAME, Y > 1) > 0.3


@pytest.mark.parametrize("name", matrices())
def test_a_matrix_trains_like_a_new_one(name):
    old, new = opened(name), matrices()[name]
    booster = gb.train(SMALL, new, 2)
    assert_same_trees(gb.train(SMALL, old, 2), booster)
    assert_array_equal(booster.predict(old), booster.predict(new))
    assert_array_equal(old.get_group(), new.get_group())
