"""The whole of XGBoost's document, to and from a model."""

from dataclasses import replace
from itertools import groupby
from typing import Any

import numpy as np

from gpuboost.data.schema import Schema
from gpuboost.errors import warn
from gpuboost.model.file import attribute
from gpuboost.model.file.categories import read_categories, write_categories
from gpuboost.model.file.objective import (
    as_text,
    parse_numbers,
    read_objective,
    read_position_bias,
    write_objective,
)
from gpuboost.model.file.section import Section
from gpuboost.model.file.trees import leaf_size, read_trees, write_trees
from gpuboost.model.file.view import View, model_of, view_of
from gpuboost.model.forest import Forest, offsets_of
from gpuboost.model.model import Linear, Model
from gpuboost.model.unseen import send_unseen
from gpuboost.objectives import complete_params, objective_class
from gpuboost.params import Params, read_params

SCHEMA_VERSION = [3, 4, 1]
_MAX_OUTPUTS = 2**20
_MAX_MIXED_OUTPUTS = 512  # Scalar leaves are widened to match the vectors.


def write_document(model: Model, attributes: dict[str, str]) -> dict[str, Any]:
    if attribute.NAME in attributes:
        raise ValueError(
            f"The attribute {attribute.NAME} is reserved; store yours under another name."
        )
    view = view_of(model)
    schema = model.schema
    objective = model.objective
    has_classes = objective.is_multiclass
    scores = tuple(view.base_score.tolist())
    learner = {
        "attributes": attributes | {attribute.NAME: attribute.write_attribute(model, view)},
        "feature_names": schema.feature_names or [],
        "feature_types": schema.feature_types or [],
        "gradient_booster": _write_booster(view, schema, objective.params),
        "learner_model_param": {
            # Releases before 3.1 read only a single number.
            "base_score": as_text(scores[0] if len(set(scores)) == 1 else scores),
            "boost_from_average": "0",
            "num_class": str(model.n_outputs if has_classes else 0),
            "num_feature": str(schema.n_features),
            "num_target": str(1 if has_classes else model.n_outputs),
        },
        "objective": write_objective(objective.params, model.position_bias),
    }
    return {"learner": learner, "version": SCHEMA_VERSION}


def _write_booster(view: View, schema: Schema, params: Params) -> dict[str, Any]:
    forest = view.forest
    linear = view.linear
    if linear is not None:
        weights = np.append(linear.weights, linear.bias)
        return {
            "name": "gblinear",
            "model": {"boosted_rounds": linear.n_rounds, "weights": weights},
        }
    trees = {
        "cats": write_categories(schema),
        "gbtree_model_param": {
            "num_parallel_tree": str(params.num_parallel_tree),
            "num_trees": str(forest.n_trees),
        },
        "iteration_indptr": forest.round_offsets.tolist(),
        "tree_info": forest.tree_outputs.tolist(),
        "trees": write_trees(forest, schema.n_features),
    }
    return {"name": "gbtree", "model": trees}


def read_document(document: Any) -> tuple[Model, dict[str, str]]:
    if not isinstance(document, dict) or "learner" not in document:
        raise ValueError("it has no 'learner'; save_model writes a model, and dump_model does not")
    learner = Section(document["learner"], "learner")
    view, params, body = _read_learner(learner)
    names, types = learner.texts("feature_names"), learner.texts("feature_types")
    schema = Schema(view.n_features, names or None, types or None, absent_is_missing=True)
    stored = learner.section("attributes", {})
    attributes = {key: stored.get(key, str) for key in stored.members}
    if attribute.NAME in attributes:
        model = attribute.read_attribute(attributes.pop(attribute.NAME), view)
        if model is not None:
            if model.schema.feature_names != schema.feature_names:  # Renamed in XGBoost.
                model.schema = replace(model.schema, feature_names=schema.feature_names)
            _check_outputs(model, view)
            return model, attributes
        warn(
            "This model was changed after gpuboost saved it, so it is read as XGBoost reads it: "
            "without its float64 numbers, class labels, missing marker and column types.",
        )
    version = Section(document, "file").integers("version").tolist()
    schema = replace(schema, categories=read_categories(body, schema, version))
    model = model_of(view, schema, params)
    # XGBoost refuses an unseen category, so its models leave the choice open.
    cover, lefts = model.forest.cover, model.forest.lefts
    model.forest = send_unseen(model.forest, schema, cover[lefts + 1] > cover[lefts])
    model.loss_states = {model.n_rounds: read_position_bias(learner.section("objective"))}
    _check_outputs(model, view)
    return model, attributes


def _check_outputs(model: Model, view: View) -> None:
    """Refuse parameters that call for another model than the file holds."""
    params = complete_params(model.params)
    n_outputs = model.n_outputs
    if params.objective != view.objective or (params.booster == "gblinear") != bool(view.linear):
        raise ValueError(f"its attribute {attribute.NAME} names another objective or booster")
    if objective_class(params.objective).is_multiclass and params.num_class != n_outputs:
        raise ValueError(f"it has {n_outputs} outputs, but num_class is {params.num_class}")


def _read_learner(learner: Section) -> tuple[View, dict[str, Any], Section]:
    """Return the numbers, the checked parameters and the booster's `model` section."""
    shape = learner.section("learner_model_param")
    n_features, n_classes = shape.count("num_feature"), shape.count("num_class", _MAX_OUTPUTS)
    n_outputs = max(n_classes, shape.count("num_target", _MAX_OUTPUTS, default=1), 1)
    scores = np.array(parse_numbers(shape, "base_score"), np.float32)
    if len(scores) not in (1, n_outputs) or not np.isfinite(scores).all():
        raise shape.error("base_score", f"must be 1 or {n_outputs} finite numbers")

    params = read_objective(learner.section("objective"))
    if n_classes > 1:
        params.setdefault("num_class", n_classes)
    booster = learner.section("gradient_booster")
    kind = booster.get("name", str)
    if kind not in ("gbtree", "dart", "gblinear"):
        raise booster.error("name", f"must be gbtree, dart or gblinear, not {kind[:40]!r}")
    body = (booster.section("gbtree") if kind == "dart" else booster).section("model")
    params["booster"] = kind
    if kind == "gblinear":
        forest = Forest.empty()
        linear = _read_linear(body, n_features, n_outputs)
    else:
        is_own = attribute.NAME in learner.section("attributes", {})
        dropout = booster if kind == "dart" else body
        forest = _read_forest(body, dropout, n_features, n_outputs, is_own)
        linear = None
        params["num_parallel_tree"] = body.section("gbtree_model_param").count("num_parallel_tree")
        if forest.leaf_size > 1:
            params["multi_strategy"] = "multi_output_tree"
    params = read_params(params)
    objective = complete_params(params).objective
    view = View(objective, n_features, np.resize(scores, n_outputs), forest, linear)
    return view, params, body


def _read_linear(body: Section, n_features: int, n_outputs: int) -> Linear:
    weights = body.finite("weights", (n_features + 1) * n_outputs).astype(np.float32)
    weights = weights.reshape(-1, n_outputs)
    return Linear(weights[:-1], weights[-1], body.count("boosted_rounds"))


def _read_forest(
    body: Section, dropout: Section, n_features: int, n_outputs: int, is_own: bool
) -> Forest:
    trees = body.sections("trees")
    n_trees = body.section("gbtree_model_param").count("num_trees")
    if len(trees) != n_trees:
        raise body.error("trees", f"has {len(trees)} entries, but num_trees is {n_trees}")
    ids = [tree.count("id") for tree in trees]
    if sorted(ids) != list(range(n_trees)):
        raise body.error("trees", f"must have each id from 0 to {n_trees - 1} once")
    # multi_strategy may have changed between rounds.
    runs = [list(run) for _, run in groupby((trees[i] for i in np.argsort(ids)), leaf_size)]
    parts = [read_trees(run, n_features, len(runs), is_own) for run in runs]
    outputs = body.integers("tree_info", n_trees).astype(np.int64)
    for index, own in enumerate(np.split(outputs, offsets_of(list(map(len, runs)))[1:])[:-1]):
        size = parts[index].leaf_size
        if size not in (1, n_outputs):
            raise ValueError(f"its leaves hold {size} values for {n_outputs} outputs")
        if ((own < 0) | (own > n_outputs - size)).any():
            raise body.error(
                "tree_info", f"names an output out of range: the model has {n_outputs}"
            )
        parts[index] = replace(parts[index], tree_outputs=own.astype(np.int32))
    if len(parts) > 1 and n_outputs > _MAX_MIXED_OUTPUTS:
        raise ValueError(f"it mixes scalar and vector leaves for over {_MAX_MIXED_OUTPUTS} outputs")
    rounds = body.integers("iteration_indptr").astype(np.int64)
    if not len(rounds) or rounds[0] or rounds[-1] != n_trees or (rounds[1:] <= rounds[:-1]).any():
        raise body.error("iteration_indptr", f"must rise from 0 to the {n_trees} trees")
    weights = (
        dropout.finite("weight_drop", n_trees) if "weight_drop" in dropout else np.ones(n_trees)
    )
    forest = Forest.join(parts)
    value = forest.value.astype(np.float32, copy=False)
    return replace(
        forest, round_offsets=rounds, tree_weights=weights.astype(np.float32), value=value
    )
