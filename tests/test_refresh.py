"""process_type="update"."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import gpuboost as gb
from tests.model_cases import matrix_of, train_case
from tests.support import assert_same_trees, fit, low_cardinality

X, Y = low_cardinality(400, levels=8)
REFRESH = {"process_type": "update", "updater": "refresh", "device": "cpu"}


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"refresh_leaf": 0},
        {"eta": 0.7, "lambda": 3, "alpha": 0.5},
        {"updater": "prune", "gamma": 3},
        {"updater": "prune", "max_depth": 1},
        {"updater": "refresh,prune", "gamma": 1},
    ],
    ids=str,
)
@pytest.mark.parametrize("case", ["plain", "forest", "codes", "multi:softprob"])
def test_xgboosts_trees_are_revised_as_in_xgboost(xgboost, case, options):
    saved = train_case(xgboost, case).save_raw()
    params = REFRESH | {"min_child_weight": 0} | options
    ours, theirs = (
        library.train(params, matrix_of(library, case, 2), 2, xgb_model=saved)
        for library in (gb, xgboost)
    )
    assert ours.num_boosted_rounds() == 2
    # XGBoost works in float32.
    expected = theirs.predict(matrix_of(xgboost, case, 1))
    assert_allclose(ours.predict(matrix_of(gb, case, 1)), expected, atol=1e-5)
    assert_allclose(ours.to_xgboost().predict(matrix_of(xgboost, case, 1)), expected, atol=1e-5)
    for kind in "total_gain", "total_cover":
        expected = theirs.get_score(importance_type=kind)
        assert ours.get_score(importance_type=kind) == pytest.approx(expected, rel=1e-4, abs=1e-4)


@pytest.mark.parametrize("strategy", ["one_output_per_tree", "multi_output_tree"])
def test_the_training_data_gives_the_same_leaves_on_any_device(device, strategy):
    data = gb.DMatrix(X, np.column_stack([Y, Y * Y]), weight=np.arange(400) % 3)
    booster = gb.train({"max_depth": 2, "multi_strategy": strategy, "device": "cpu"}, data, 2)
    again = gb.train(REFRESH | {"device": device}, data, 2, xgb_model=booster.save_raw())
    assert_same_trees(again, gb.train(REFRESH, data, 2, xgb_model=booster))
    # Growth rounds gradients to 24 bits.
    assert_allclose(again._model.forest.value, booster._model.forest.value, atol=1e-6)


def test_pruning_to_a_depth_gives_the_shallow_tree():
    pruning = REFRESH | {"updater": "prune", "max_depth": 2}
    pruned = gb.train(pruning, gb.DMatrix(X, Y), 1, xgb_model=fit(X, Y, {"max_depth": 5}, 1))
    assert_same_trees(pruned, fit(X, Y, {"max_depth": 2}, 1))


def test_a_refreshed_model_stays_monotone_and_explains_itself():
    booster = fit(X, X[:, 0] + Y, {"monotone_constraints": [1]})
    data = gb.DMatrix(X[:30], np.sin(X[:30, 0]) * 9)
    again = gb.train(REFRESH, data, 3, xgb_model=booster.save_raw())
    steps = [again.inplace_predict(np.c_[np.full(400, level), X[:, 1:]]) for level in range(8)]
    assert (np.diff(steps, axis=0) >= 0).all()
    contributions = again.predict(gb.DMatrix(X), pred_contribs=True)
    assert_allclose(contributions.sum(axis=1), again.inplace_predict(X), atol=1e-9)


@pytest.mark.parametrize("common", [0, 3])
def test_refreshing_keeps_an_ordered_category_monotone(common):
    codes = np.append(np.arange(80) % 4, [common] * 80)
    frame = pd.DataFrame({"size": pd.Categorical.from_codes(codes, list("SMLX"), ordered=True)})
    booster = fit(frame, codes * 5, {"monotone_constraints": [1]})
    again = gb.train(REFRESH, gb.DMatrix(frame, codes * 5), 3, xgb_model=booster)
    assert_allclose(again.inplace_predict(frame), booster.inplace_predict(frame), atol=1e-6)
    again = gb.train(REFRESH, gb.DMatrix(frame, codes % 3), 3, xgb_model=booster)
    assert (np.diff(again.inplace_predict(frame[:4])) >= 0).all()


def test_revision_takes_evaluation_sets_and_a_custom_objective():
    booster, data, log = fit(X, Y), gb.DMatrix(X, 2 * Y), {}
    built_in = gb.train(REFRESH, data, 3, [(data, "new")], evals_result=log, xgb_model=booster)
    assert log["new"]["rmse"] == [built_in[:n].score(data)["rmse"] for n in (1, 2, 3)]
    custom = gb.train(
        REFRESH, data, 3, obj=lambda m, _: (m - 2 * Y, np.ones(400)), xgb_model=booster
    )
    assert_same_trees(custom, built_in)
    evals = [(gb.DMatrix(X, 0 * Y), "zero")]
    stopped = gb.train(REFRESH, data, 3, evals, early_stopping_rounds=1, xgb_model=booster)
    assert stopped.best_iteration == 0
    assert_same_trees(stopped, built_in[:1])


@pytest.mark.parametrize(
    ("options", "rounds", "has_model", "message"),
    [
        ({}, 4, True, "at most the model's 3 rounds"),
        ({}, 1, False, "xgb_model"),
        ({"updater": None}, 1, True, "needs updater"),
        ({"updater": "grow_colmaker,prune"}, 1, True, "needs updater"),
    ],
)
def test_what_cannot_be_revised_is_refused(options, rounds, has_model, message):
    with pytest.raises(ValueError, match=message):
        gb.train(
            REFRESH | options, gb.DMatrix(X, Y), rounds, xgb_model=fit(X, Y) if has_model else None
        )
