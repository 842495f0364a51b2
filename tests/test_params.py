import re
import warnings
from pathlib import Path

import numpy as np
import pytest

import gpuboost as gb
from gpuboost.errors import ParameterWarning
from gpuboost.params import (
    DEFAULT_ROUNDS,
    PARAMETERS,
    check_round_count,
    read_params,
    resolve_params,
)
from tests.support import fit, low_cardinality


def test_aliases_text_and_pairs():
    pairs = [("eta", "0.1"), ("learning_rate", 0.1), ("max_depth", np.float64(3)), ("lambda", None)]
    params = resolve_params(
        read_params([*pairs, ("eval_metric", "auc"), ("eval_metric", ["error"])])
    )
    assert (params.learning_rate, params.max_depth, params.reg_lambda) == (0.1, 3, 1)
    assert params.eval_metric == ("auc", "error")
    assert read_params({"memory_limit": "1.5 GiB"}) == {"memory_limit": 3 << 29}


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"max_dept": 3}, "nearest valid one is 'max_depth'"),
        ({"n_estimator": 300}, "nearest valid one is 'n_estimators'"),
        ({"num_leaves": 31}, "here it is max_leaves"),
        ({"depth": 3}, "here it is max_depth"),
        ({"eta": float("nan")}, "eta must be a number ≥ 0"),
        ({"max_depth": 2.5}, "max_depth must be an integer"),
        ({"max_bin": 5000}, "from 2 to 4,096"),
        ({"tree_method": "fast"}, "one of auto, hist"),
        ({"updater": "grow_tall"}, "updater must be"),
        ({"updater": "refresh"}, "set process_type='update'"),
        ({"monotone_constraints": (2,)}, "-1, 0 or 1"),
        ({"monotone_constraints": (1,) * 7}, "7 entries, but data has 6"),
        ({"monotone_constraints": {"age": 1}}, "names feature 'age'"),
        ({"interaction_constraints": [[0, 6]]}, "index from 0 to 5"),
        ({"base_score": [1, 2]}, "2 values for 1 outputs"),
    ],
    ids=str,
)
def test_bad_parameters_are_named(params, message):
    with pytest.raises(ValueError, match=re.escape(message)):
        fit(*low_cardinality(20), params)


@pytest.mark.parametrize(
    ("used", "ignored"),
    [
        ({}, {"huber_slope": 2, "lambdarank_unbiased": True, "sketch_eps": 0.5}),
        ({}, {"verbose": 0, "num_round": 9, "missing": np.nan, "colour": "red"}),
        ({}, {"updater": "shotgun"}),
        ({}, {"scale_pos_weight": 3}),
        ({"objective": "reg:gamma"}, {"scale_pos_weight": 3}),
        ({"booster": "gblinear"}, {"max_depth": 3, "subsample": 0.5, "max_delta_step": 0.01}),
        ({"booster": "gblinear"}, {"rate_drop": 0.5, "tree_method": "exact", "top_k": 1}),
        ({"max_leaves": 3}, {"num_leaves": 31}),
        ({"learning_rate": 0.2, "min_split_loss": 1}, {"eta": 0.1, "gamma": 9}),
        ({"seed": 1, "subsample": 0.5}, {"random_state": 2}),
    ],
    ids=str,
)
def test_what_has_nothing_to_do_gives_one_warning_and_changes_nothing(used, ignored):
    x, y = low_cardinality(50)
    y = np.floor(np.abs(y)) + 1
    with pytest.warns(ParameterWarning) as said:
        booster = fit(x, y, used | ignored)
    assert len(said) == 1
    assert said[0].filename.endswith("support.py")
    assert all(name in str(said[0].message) for name in ignored)
    np.testing.assert_array_equal(booster.inplace_predict(x), fit(x, y, used).inplace_predict(x))
    with warnings.catch_warnings(action="error"):
        fit(x, y, used | ignored | {"verbosity": 0})


@pytest.mark.parametrize(
    ("legacy", "meant"),
    [
        ({"tree_method": "gpu_hist", "predictor": "gpu_predictor"}, {"tree_method": "hist"}),
        ({"gpu_id": 1, "debug_synchronize": True}, {"device": "auto:1"}),
        ({"gpu_id": -1, "tolerance": 1e-4}, {"device": "auto"}),
        ({"updater": "grow_colmaker,prune"}, {"tree_method": "exact"}),
        ({"updater": "grow_gpu_approx"}, {"tree_method": "approx"}),
        (
            {"objective": "reg:linear", "silent": "1"},
            {"objective": "reg:squarederror", "verbosity": 0},
        ),
    ],
    ids=str,
)
def test_older_names_are_read_without_a_warning(legacy, meant):
    with warnings.catch_warnings(action="error"):
        params = gb.Booster(legacy)._params
    assert {name: getattr(params, name) for name in meant} == meant


def test_rounds_among_the_parameters_are_refused_only_beside_the_default():
    with pytest.raises(ValueError, match="num_boost_round=500"):
        check_round_count({"n_estimators": 500}, DEFAULT_ROUNDS)
    check_round_count({"n_estimators": 500}, 10)
    check_round_count({"n_estimators": None}, DEFAULT_ROUNDS)


def test_categories_cannot_be_monotone():
    with pytest.raises(ValueError, match="categories have no order"):
        fit(*low_cardinality(20, 1), {"monotone_constraints": [1]}, feature_types=["c"])


def test_settings_nest_and_are_checked():
    with gb.config_context(verbosity=0):
        gb.set_config(use_rmm=True)
        assert gb.get_config()["verbosity"] == 0
    assert (gb.get_config()["verbosity"], gb.get_config()["use_rmm"]) == (1, False)
    with pytest.raises(ValueError, match="verbose"):
        gb.set_config(verbose=1)


def parameter_rows():
    for name, entry in PARAMETERS.items():
        alias, kind = entry.metadata["alias"], entry.metadata["kind"]
        default = "" if entry.default in (None, "", ()) else f"`{entry.default}`"
        names = f"`{name}`" + f", `{alias}`" * bool(alias)
        yield f"| {names} | {default} | {kind.allowed} | {entry.metadata['doc']} |"


def test_the_manual_lists_every_parameter():
    page = (Path(__file__).parents[1] / "docs" / "parameters.md").read_text("utf-8")
    assert [row for row in parameter_rows() if row not in page] == []


@pytest.mark.parametrize(
    "change",
    [
        {"num_class": 3},
        {"objective": "multi:softprob"},
        {"objective": "reg:quantileerror", "quantile_alpha": [0.1, 0.9]},
        {"booster": "gblinear"},
    ],
    ids=str,
)
def test_a_parameter_that_contradicts_a_model_is_refused_and_loses_nothing(change):
    x, y = low_cardinality(50)
    booster = fit(x, y)
    saved = booster.save_raw()
    with pytest.raises(ValueError, match=r"has 1 outputs|cannot change|needs num_class"):
        booster.set_param(change)
    assert booster.save_raw() == saved
    loader = gb.Booster(change)
    loader.load_model(saved)
    np.testing.assert_array_equal(loader.inplace_predict(x), booster.inplace_predict(x))


def test_a_saved_configuration_restores_the_parameters():
    params = {"eta": 0.1, "monotone_constraints": (1, 0), "eval_metric": ["mae"], "base_score": 2}
    booster, other = fit(*low_cardinality(50), params), gb.Booster()
    other.load_config(booster.save_config())
    assert other._params == booster._params
    assert '"base_score": "[2.0]"' in booster.save_config()
