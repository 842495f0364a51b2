import re
from pathlib import Path

import numpy as np
import pytest

import gpuboost as gb
from gpuboost.params import PARAMETERS, read_params, resolve_params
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
        ({"eta": 0.1, "learning_rate": 0.2}, "eta and learning_rate"),
        ({"gamma": 1, "reg_gamma": 1}, "gamma and reg_gamma"),
        ({"eta": float("nan")}, "eta must be a number ≥ 0"),
        ({"max_depth": 2.5}, "max_depth must be an integer"),
        ({"max_bin": 5000}, "from 2 to 4,096"),
        ({"tree_method": "gpu_hist"}, "one of auto, hist"),
        ({"process_type": "update"}, "process_type='update' is not supported"),
        ({"lambdarank_unbiased": True}, "lambdarank_unbiased"),
        ({"huber_slope": 2}, "huber_slope=2.0 has no effect"),
        ({"booster": "gblinear", "max_depth": 3}, "needs a tree booster"),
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
        default = "" if entry.default in (None, ()) else f"`{entry.default}`"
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
    with pytest.raises(ValueError, match=r"has 1 outputs|cannot change"):
        booster.set_param(change)
    assert booster.save_raw() == saved
    loader = gb.Booster(change)
    loader.load_model(saved)
    np.testing.assert_array_equal(loader.inplace_predict(x), booster.inplace_predict(x))


def test_a_saved_configuration_restores_the_parameters():
    params = {"eta": 0.1, "monotone_constraints": (1, 0), "eval_metric": ["mae"], "base_score": 2}
    booster, other = fit(*low_cardinality(50), params), gb.Booster()
    other.load_config(booster.save_config())
    assert other.params == booster.params
    assert '"base_score": "[2.0]"' in booster.save_config()
