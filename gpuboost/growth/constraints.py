"""Turns parameters into the rules that a backend applies."""

from typing import Any

import numpy as np

from gpuboost.backends.protocol import Backend
from gpuboost.backends.state import FeatureRules, Rules
from gpuboost.data.schema import Schema
from gpuboost.params import Params

MAX_LEAF_SIZE = 512  # The scan keeps a running sum for each output in shared memory.
_LIGHT_WEIGHT = 0.01


def _feature_index(schema: Schema, feature: Any, parameter: str) -> int:
    if isinstance(feature, str):
        if feature in (names := schema.names):
            return names.index(feature)
    elif feature in range(schema.n_features):
        return int(feature)
    raise ValueError(
        f"{parameter} names feature {feature!r}, which is neither a column's name "
        f"nor an index from 0 to {schema.n_features - 1}."
    )


def _directions(params: Params, schema: Schema) -> np.ndarray:
    given, directions = params.monotone_constraints, np.zeros(schema.n_features, np.int8)
    if len(given) > schema.n_features:
        raise ValueError(
            f"monotone_constraints has {len(given)} entries, "
            f"but data has {schema.n_features} columns."
        )
    for feature, sign in given.items() if isinstance(given, dict) else enumerate(given):
        directions[_feature_index(schema, feature, "monotone_constraints")] = sign
    constrained = np.flatnonzero(schema.categorical & (directions != 0)).tolist()
    for feature in sorted(set(constrained) - schema.ordered):
        raise ValueError(
            f"monotone_constraints must be 0 for {schema.name_of(feature)!r}: "
            "its categories have no order. Give it an ordered categorical type."
        )
    return directions


def make_rules(
    backend: Backend, params: Params, schema: Schema, n_outputs: int, mean_weight: float
) -> Rules:
    leaf_size = n_outputs if params.multi_strategy == "multi_output_tree" else 1
    if leaf_size > MAX_LEAF_SIZE:
        raise ValueError(
            f"multi_output_tree takes at most {MAX_LEAF_SIZE} outputs, not {leaf_size}; "
            "use multi_strategy='one_output_per_tree'."
        )

    def in_weight_units(name: str) -> float:
        """Defaults assume that rows weigh about 1, and would stop all growth at far less."""
        scales = mean_weight < _LIGHT_WEIGHT and name not in params.given
        return getattr(params, name) * (mean_weight if scales else 1)

    directions = _directions(params, schema)
    return Rules(
        reg_lambda=in_weight_units("reg_lambda"),
        reg_alpha=params.reg_alpha,
        gamma=params.gamma,
        min_child_weight=in_weight_units("min_child_weight"),
        min_child_samples=params.min_child_samples,
        max_delta_step=params.max_delta_step,
        max_leaves=params.max_leaves,
        best_first=params.grow_policy == "lossguide",
        max_cat_to_onehot=params.max_cat_to_onehot,
        max_cat_threshold=params.max_cat_threshold,
        discounts_noise=bool(schema.categorical.any())
        and not {"max_cat_to_onehot", "max_cat_threshold"} & set(params.given),
        leaf_size=leaf_size,
        monotone=backend.to_device(directions) if directions.any() else None,
    )


def make_feature_rules(
    backend: Backend, params: Params, schema: Schema, weights: np.ndarray | None
) -> FeatureRules | None:
    """Return None if every node may use all of its tree's features."""
    groups = np.zeros((len(params.interaction_constraints), schema.n_features), np.uint8)
    for members, group in zip(groups, params.interaction_constraints, strict=True):
        members[[_feature_index(schema, f, "interaction_constraints") for f in group]] = 1
    if params.colsample_bylevel == params.colsample_bynode == 1 and not len(groups):
        return None
    return FeatureRules(
        params.colsample_bylevel,
        params.colsample_bynode,
        None if weights is None else backend.to_device(weights),
        backend.to_device(groups) if len(groups) else None,
    )
