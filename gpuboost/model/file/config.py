"""A booster's parameters in the layout of XGBoost's `save_config`.

The member `given` is gpuboost's own: the parameters that were set, with their exact values.
"""

import json
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from gpuboost.model.file.learner import SCHEMA_VERSION
from gpuboost.model.file.objective import as_text, params_to_json, shortest, write_objective
from gpuboost.model.model import Model
from gpuboost.objectives import complete_params, objective_class
from gpuboost.params import Params, read_params
from gpuboost.params.kinds import GROWING_UPDATERS
from gpuboost.params.reading import MAIN_NAME

_SECTIONS = {
    "generic_param": "nthread seed",
    "learner_train_param": "booster disable_default_eval_metric multi_strategy objective",
    "dart_train_param": "normalize_type one_drop rate_drop sample_type skip_drop",
    "gbtree_train_param": "process_type tree_method",
    "tree_train_param": """
        colsample_bylevel colsample_bynode colsample_bytree gamma grow_policy
        interaction_constraints learning_rate max_bin max_cat_threshold max_cat_to_onehot
        max_delta_step max_depth max_leaves min_child_weight monotone_constraints refresh_leaf
        reg_alpha reg_lambda sampling_method subsample
        """,
    "coordinate_param": "top_k",
    "linear_train_param": "feature_selector learning_rate reg_alpha reg_lambda",
}
_UPDATER_SECTIONS: dict[str, Any] = {"hist_train_param": {}, "colmaker_train_param": {}}
_UNSET = as_text(None)


def _text(params: Params, name: str) -> str:
    value = getattr(params, name)
    if name == "monotone_constraints":
        return str(value).replace(" ", "") if isinstance(value, tuple) else str(value)
    if name == "interaction_constraints":
        return json.dumps(value) if value else ""
    return _spell(value)


def _spell(value: Any) -> str:
    return f"{np.float32(value):.9g}" if isinstance(value, float) else as_text(value)


def _section(params: Params, section: str) -> dict[str, str]:
    """XGBoost lists a parameter under its alias too."""
    names = _SECTIONS[section].split()
    return {key: _text(params, name) for key, name in MAIN_NAME.items() if name in names}


def _booster(params: Params, model: Model | None) -> dict[str, Any]:
    if params.booster == "gblinear":
        return {
            "name": "gblinear",
            "gblinear_train_param": {"tolerance": "0", "updater": params.updater or "shotgun"},
            "updater": {
                name: _section(params, name) for name in ("linear_train_param", "coordinate_param")
            },
        }
    grower = next(name for name, method in GROWING_UPDATERS.items() if method == params.tree_method)
    updater = params.updater or grower
    training = _section(params, "gbtree_train_param") | {"updater": updater, "updater_seq": updater}
    return {
        "name": "gbtree",
        "dart_train_param": _section(params, "dart_train_param"),
        "gbtree_model_param": {
            "num_parallel_tree": str(params.num_parallel_tree),
            "num_trees": str(model.forest.n_trees if model else 0),
        },
        "gbtree_train_param": training,
        "specified_updater": params.updater is not None,
        "tree_train_param": _section(params, "tree_train_param"),
        "updater": [{"name": name} | _UPDATER_SECTIONS for name in updater.split(",")],
    }


def _learner(params: Params, model: Model | None, device: str) -> dict[str, Any]:
    kind = objective_class(params.objective)
    scores = list(params.base_score or [0.5])
    if model is not None:
        scores = model.objective.margin_to_score(model.intercept).tolist()
    estimates = params.boost_from_average and params.base_score is None
    return {
        "generic_param": _section(params, "generic_param") | {"device": device, "rng_state": ""},
        "gradient_booster": _booster(params, model),
        "learner_model_param": {
            "base_score": json.dumps(scores, separators=(",", ":")),
            "boost_from_average": as_text(estimates),
            "num_class": str(params.num_class),
            "num_feature": str(model.schema.n_features if model else 0),
            "num_target": str(1 if kind.is_multiclass else len(scores)),
        },
        "learner_train_param": _section(params, "learner_train_param"),
        "metrics": [{"name": name} for name in params.eval_metric],
        "objective": write_objective(params, np.zeros(0), _spell),
    }


def write_config(values: Mapping[str, Any], model: Model | None, device: str) -> str:
    """`values` are the parameters that were set; `device` is where the model was trained."""
    learner = _learner(complete_params(values), model, device)
    given = params_to_json(values)
    return json.dumps(
        {"learner": learner, "version": SCHEMA_VERSION, "given": given, "device": device}
    )


def _settings(section: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    """Yield the known parameters at any depth, but none that describe a trained model."""
    for key, value in section.items():
        if key == "metrics":
            yield "eval_metric", tuple(metric["name"] for metric in value)
        elif key == "learner_model_param":
            yield "num_class", value.get("num_class")
        elif isinstance(value, Mapping):
            yield from _settings(value)
        elif key in MAIN_NAME and isinstance(value, str) and value != _UNSET:
            yield key, value


def read_config(config: str) -> dict[str, Any]:
    """Return the parameters that were set, then those that XGBoost wrote or a user has edited."""
    try:
        document = json.loads(config)
        values = read_params(document.get("given"))
        found = dict(_settings(document["learner"]))
    except (AttributeError, KeyError, TypeError, json.JSONDecodeError):
        raise ValueError("config must be the JSON text that save_config returns.") from None
    # These two decide which defaults the other values are held against.
    base = {name: found[name] for name in ("objective", "booster") if name in found} | values
    unedited = _learner(complete_params(read_params(base)), None, document.get("device", "cpu"))
    usual = dict(_settings(unedited))
    if found.get("process_type") != "update":
        found.pop("updater", None)  # It only repeats tree_method.
    edited = read_params({key: text for key, text in found.items() if text != usual.get(key)})
    if edited.get("tree_method") == "auto":
        del edited["tree_method"]
    for name, value in edited.items():
        edited[name] = shortest(value) if isinstance(value, float) else value
    chosen = read_params(base) | edited
    defaults = complete_params({})
    return {
        name: value
        for name, value in chosen.items()
        if name in values or name in edited or value != getattr(defaults, name)
    }
