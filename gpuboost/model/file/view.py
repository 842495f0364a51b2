"""A model as XGBoost sees it: float32 numbers, and a base score in place of the intercept."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gpuboost.data.schema import Schema
from gpuboost.model.forest import Forest
from gpuboost.model.model import Linear, Model
from gpuboost.objectives import complete_params, make_objective
from gpuboost.util.float32 import narrow, narrow_thresholds, widen_thresholds


@dataclass(frozen=True)
class View:
    """All real arrays in it are float32."""

    objective: str
    n_features: int
    base_score: np.ndarray  # (n_outputs)
    forest: Forest
    linear: Linear | None


def base_score_of(model: Model) -> np.ndarray:
    with np.errstate(over="ignore"):
        return narrow(model.objective.margin_to_score(model.intercept))


def view_of(model: Model) -> View:
    params = complete_params(model.params)
    forest = model.forest
    linear = model.linear
    forest = replace(
        forest,
        threshold=_float32_thresholds(forest.threshold),
        missing_left=_missing_directions(model),
        # Releases disagree on where tree weights go, and some readers skip them.
        tree_weights=np.ones(forest.n_trees, np.float32),
        value=narrow(
            forest.value * forest.tree_weights.repeat(np.diff(forest.tree_offsets))[:, None]
        ),
        gain=narrow(forest.gain),
        cover=narrow(forest.cover),
    )
    scores = base_score_of(model)
    if linear is not None:  # XGBoost starts all its outputs from the first score.
        bias = linear.bias + (model.intercept - model.intercept[0])
        linear = Linear(narrow(linear.weights), narrow(bias), linear.n_rounds)
        scores[:] = scores[0]
    return View(params.objective, model.schema.n_features, scores, forest, linear)


def _float32_thresholds(thresholds: np.ndarray) -> np.ndarray:
    """Nothing is below -inf, which sets missing values apart; -inf is below any finite stand-in."""
    return np.where(thresholds == -np.inf, np.float32(-np.inf), narrow_thresholds(thresholds))


def zero_goes_left(forest: Forest) -> np.ndarray:
    """Return for each node whether it is a split that sends 0 left."""
    goes_left = forest.threshold > 0
    by_set = np.flatnonzero(forest.by_set)
    goes_left[by_set] = forest.set_words[forest.set_offsets[by_set]] & 1 == 0
    return goes_left


def reads_absent_as_zero(schema: Schema) -> bool:
    """Whether the model was trained on sparse data whose absent entries XGBoost reads otherwise."""
    return schema.from_sparse and not schema.absent_is_missing and schema.missing != 0


def _missing_directions(model: Model) -> np.ndarray:
    """Absent entries are missing to XGBoost, so they follow 0 wherever no NaN was trained on."""
    forest = model.forest
    if not reads_absent_as_zero(model.schema):
        return forest.missing_left
    had_nan = np.isin(forest.feature, model.schema.features_with_nan)
    return np.where(had_nan, forest.missing_left, zero_goes_left(forest))


def model_of(view: View, schema: Schema, params: dict[str, Any]) -> Model:
    """Return the float64 model that predicts what XGBoost does from `view`, for any input."""
    objective = make_objective(complete_params(params))
    intercept = objective.score_to_margin(view.base_score.astype(np.float64))
    if not np.isfinite(intercept).all():
        raise ValueError(f"its base_score is outside the range of {view.objective}")
    forest = view.forest
    linear = view.linear
    threshold = np.zeros(len(forest.left))
    numeric = np.flatnonzero((forest.left >= 0) & ~forest.by_set)
    threshold[numeric] = widen_thresholds(forest.threshold[numeric])
    names = "tree_weights", "value", "gain", "cover"
    reals = {name: getattr(forest, name).astype(np.float64) for name in names}
    if linear is not None:
        intercept = np.full_like(intercept, intercept[0])
        linear = Linear(linear.weights.astype(float), linear.bias.astype(float), linear.n_rounds)
    return Model(schema, params, intercept, replace(forest, threshold=threshold, **reals), linear)
