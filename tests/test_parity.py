"""Each deterministic growth option gives XGBoost's training predictions."""

import numpy as np
import pytest

import gpuboost as gb
from tests.support import low_cardinality

CATEGORIES = {"feature_types": ["q", "q", "c", "c", "q", "c"]}


def labels(signal, objective):
    if objective == "binary:logistic":
        return signal > 0
    return np.digitize(signal, [-0.5, 0.5]) if objective == "multi:softprob" else signal


def assert_parity(xgboost, x, y, params, callbacks=lambda library: [], **matrix):
    def predictions(library):
        data = library.DMatrix(x, y, **matrix)
        booster = library.train(params | {"device": "cpu"}, data, 6, callbacks=callbacks(library))
        return booster.predict(data, output_margin=True), booster.predict(data, pred_leaf=True)

    (ours, our_leaves), (theirs, their_leaves) = predictions(gb), predictions(xgboost)
    np.testing.assert_allclose(ours, theirs, rtol=0, atol=1e-4)
    return our_leaves, their_leaves


@pytest.mark.parametrize("weighted", [False, True], ids=["plain", "weighted"])
@pytest.mark.parametrize("missing", [0, 0.15], ids=["dense", "missing"])
@pytest.mark.parametrize("objective", ["reg:squarederror", "binary:logistic", "multi:softprob"])
def test_objectives(xgboost, objective, missing, weighted):
    x, signal = low_cardinality(3000, levels=255, missing=missing)
    weight = np.random.default_rng(1).uniform(0.2, 3, len(x)) if weighted else None
    params = {
        "objective": objective,
        "num_class": 3 * objective.startswith("multi"),
        "max_depth": 4,
    }
    if not params["num_class"]:
        del params["num_class"]
    assert_parity(xgboost, x, labels(signal, objective), params, weight=weight)


@pytest.mark.parametrize(
    "params",
    [
        {"eta": 0.05, "lambda": 20},
        {"alpha": 4},
        {"gamma": 3},
        {"min_child_weight": 40},
        {"max_delta_step": 0.3},
        {"base_score": 2.5},
        {"max_depth": 1},
        {"max_depth": 0, "min_child_weight": 15},
        {"max_leaves": 11},
        {"max_leaves": 25, "grow_policy": "lossguide", "max_depth": 0},
        {"max_leaves": 12, "grow_policy": "lossguide", "max_depth": 4},
        {"monotone_constraints": (1, -1, 1)},
        {"monotone_constraints": "(0,1,-1,1)", "alpha": 1, "max_delta_step": 0.5},
        {"interaction_constraints": "[[0, 1], [1, 2]]"},
        {"num_parallel_tree": 3},
        {"rate_drop": 1.0},
        {"rate_drop": 1.0, "normalize_type": "forest", "num_parallel_tree": 2},
    ],
    ids=str,
)
def test_options(xgboost, params):
    assert_parity(xgboost, *low_cardinality(2000, missing=0.1), params)


@pytest.mark.parametrize("params", [{}, {"max_leaves": 14, "grow_policy": "lossguide"}], ids=str)
def test_nodes_are_numbered_alike(xgboost, params):
    x, y = low_cardinality(2000)
    np.testing.assert_array_equal(*assert_parity(xgboost, x, y, params | {"max_depth": 5}))


def test_more_than_256_bins(xgboost):
    assert_parity(xgboost, *low_cardinality(4000, levels=900, missing=0.1), {"max_bin": 1024})


@pytest.mark.parametrize(
    "params",
    [{"max_cat_to_onehot": 4}, {"max_cat_to_onehot": 100}, {"max_cat_threshold": 5}],
    ids=str,
)
@pytest.mark.parametrize("missing", [0, 0.1])
def test_categories(xgboost, params, missing):
    x, y = low_cardinality(3000, levels=40, missing=missing)
    x[:, 5] %= 3
    assert_parity(xgboost, x, y, params | {"max_depth": 4}, **CATEGORIES)


@pytest.mark.parametrize(
    ("params", "matrix"),
    [
        ({}, {}),
        ({"multi_strategy": "multi_output_tree", "min_child_weight": 20}, {}),
        # Categories sort along the parent's weight, which is rounding noise around the mean.
        (
            {"multi_strategy": "multi_output_tree", "base_score": -3, "max_cat_to_onehot": 4},
            CATEGORIES,
        ),
        ({"multi_strategy": "multi_output_tree", "monotone_constraints": (1, -1)}, {}),
    ],
    ids=str,
)
def test_several_outputs(xgboost, params, matrix):
    x, y = low_cardinality(2000, missing=0.1)
    both = np.column_stack([y, np.nan_to_num(x[:, 4] - x[:, 1]) / 10 + y**2])
    assert_parity(xgboost, x, both, params | {"max_depth": 4}, **matrix)


def test_base_margin(xgboost):
    x, y = low_cardinality()
    assert_parity(xgboost, x, y, {"max_depth": 3}, base_margin=x[:, 4] / 10)


def test_learning_rate_schedule(xgboost):
    def schedule(library):
        return [library.callback.LearningRateScheduler([0.9, 0.1, 0.5, 0.2, 0.7, 0.3])]

    assert_parity(xgboost, *low_cardinality(), {"max_depth": 3}, schedule)


@pytest.mark.parametrize(
    "params",
    [
        {"subsample": 0.5},
        {"subsample": 0.3, "sampling_method": "gradient_based"},
        {"colsample_bytree": 0.7, "colsample_bylevel": 0.8, "colsample_bynode": 0.8},
        {"rate_drop": 0.1, "skip_drop": 0.3, "sample_type": "weighted", "one_drop": 1},
    ],
    ids=str,
)
def test_random_options_learn_as_well(xgboost, params):
    x, y = low_cardinality(4000)

    def errors(library):
        data, common = library.DMatrix(x[:1500], y[:1500]), {"max_depth": 3, "device": "cpu"}
        boosters = (library.train(params | common | {"seed": seed}, data, 25) for seed in range(10))
        return np.array([np.std(each.inplace_predict(x[1500:]) - y[1500:]) for each in boosters])

    # The generators differ, so the means over seeds are compared: to three standard errors.
    ours, theirs = errors(gb), errors(xgboost)
    assert ours.mean() - theirs.mean() < 3 * np.sqrt((ours.var() + theirs.var()) / len(ours))
