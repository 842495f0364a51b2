"""Makes pickles, and the class names that MLflow records, the same as XGBoost's.

So what a program saves under the accelerator opens without it, and the other way round.
"""

import json
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from gpuboost import callback, sklearn
from gpuboost.booster import Booster
from gpuboost.model.file import ubjson
from gpuboost.params import PARAMETERS
from gpuboost.sklearn.arguments import EstimatorArguments

State = dict[str, Any]
_CALLBACKS = "EarlyStopping EvaluationMonitor LearningRateScheduler TrainingCheckPoint".split()
# XGBoost's handle is the UBJSON object {"Config": ..., "Model": ...}, in that order.
_MODEL_KEY = b"L" + len("Model").to_bytes(8, "big") + b"Model"
_OWN_PARAMS = "gpuboost_params"  # XGBoost keeps it as an attribute, and never reads it.
_UNNAMED = [n for n in PARAMETERS if n in vars(EstimatorArguments)]

_get_booster_state = Booster.__getstate__
_set_booster_state = Booster.__setstate__
_get_estimator_state: Callable[..., Any] = sklearn.XGBModel.__getstate__
_set_estimator_state = sklearn.XGBModel.__setstate__


def _pickle_booster(booster: Booster) -> State:
    state = _get_booster_state(booster)
    if state["model"] is None:  # XGBoost cannot pickle an untrained booster.
        return state
    head = ubjson.dumps({"Config": json.loads(booster.save_config())})[:-1]
    # Unlike the state's copy, save_raw warns if XGBoost would predict differently.
    handle = bytearray().join([head, _MODEL_KEY, booster.save_raw(), b"}"])
    return {"handle": handle, _OWN_PARAMS: state["params"]}


def _unpickle_booster(booster: Booster, state: State) -> None:
    if "handle" not in state:
        return _set_booster_state(booster, state)
    head, key, tail = bytes(state["handle"]).partition(_MODEL_KEY)
    if not key:
        raise ValueError(
            "This pickle is from an old XGBoost. Open it there, and write it with save_model."
        )
    _set_booster_state(booster, {"params": state.get(_OWN_PARAMS, {}), "model": tail[:-1]})
    if _OWN_PARAMS not in state:
        config = ubjson.loads(head + b"}")["Config"]
        booster.load_config(json.dumps(config, default=np.ndarray.tolist))
        booster.set_param("device", "auto")  # XGBoost writes "cpu" when none was asked for.


def _pickle_estimator(estimator: sklearn.XGBModel) -> State:
    """XGBoost keeps in `kwargs` the parameters that its estimators do not name."""
    state = dict(_get_estimator_state(estimator))
    others = {name: state.pop(name) for name in _UNNAMED if state.get(name) is not None}
    if others:
        state["kwargs"] = others | state.get("kwargs", {})
    if hasattr(estimator, "n_classes_"):
        state["n_classes_"] = estimator.n_classes_
    return state


def _unpickle_estimator(estimator: sklearn.XGBModel, state: State) -> None:
    _set_estimator_state(estimator, {k: v for k, v in state.items() if k != "n_classes_"})


@cache
def take_xgboosts_names() -> None:
    Booster.__module__ = "xgboost.core"
    for name in _CALLBACKS:
        getattr(callback, name).__module__ = "xgboost.callback"
    for name in sklearn.__all__:
        if name.startswith("XGB") and name != "XGBoostError":
            getattr(sklearn, name).__module__ = "xgboost.sklearn"
    for owner, name, method in (
        (Booster, "__getstate__", _pickle_booster),
        (Booster, "__setstate__", _unpickle_booster),
        (sklearn.XGBModel, "__getstate__", _pickle_estimator),
        (sklearn.XGBModel, "__setstate__", _unpickle_estimator),
    ):
        setattr(owner, name, method)
