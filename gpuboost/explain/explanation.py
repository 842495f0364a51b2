"""SHAP values in the form that the shap package plots."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from gpuboost.backends import CPU
from gpuboost.data.matrix import DMatrix, matrix_for
from gpuboost.data.schema import Schema
from gpuboost.data.table import read_whole
from gpuboost.explain.drawing import load
from gpuboost.model.model import Model

if TYPE_CHECKING:
    from gpuboost.booster import Booster


def as_booster(model: Any) -> Booster:
    booster = model.get_booster() if hasattr(model, "get_booster") else model
    if not hasattr(booster, "to_xgboost"):  # Which XGBoost's own Booster lacks.
        raise ValueError(f"Expected a gpuboost Booster or estimator, not {type(model).__name__}.")
    return booster


def predicting_booster(model: Any) -> Booster:
    """Return a Booster as it is, and of an estimator the rounds that its `predict` uses."""
    booster = as_booster(model)
    return booster if booster is model else model._best_booster()


def as_matrix(
    model: Any, data: Any, missing: float | None = None, validate: bool = True, **info: Any
) -> DMatrix:
    """Read data as a Booster or an estimator does to predict, without a copy."""
    booster = as_booster(model)
    if missing is None and booster is not model and not isinstance(data, DMatrix):
        missing = model._marker()
    return matrix_for(booster._model.schema, data, missing, validate, **info)


def output_names(model: Model) -> list[str]:
    """Return the class that each output stands for, or else its number."""
    if model.classes is not None and len(model.classes) == model.n_outputs:
        return [str(label) for label in model.classes]
    return [str(output) for output in range(model.n_outputs)]


def category_names(schema: Schema, feature: int, codes: np.ndarray) -> np.ndarray:
    """Return an object array of what the codes stand for; "missing" for NaN."""
    known = schema.categories.get(feature, ())
    distinct, which = np.unique(codes, return_inverse=True)
    special = {len(known): "new category"} if len(known) else {}
    names = [
        "missing"
        if np.isnan(code)
        else str(known[int(code)] if 0 <= code < len(known) else special.get(code, f"{code:g}"))
        for code in distinct
    ]
    return np.array(names, object)[which]


def explain(booster: Any, data: Any, base_margin: Any = None) -> Any:
    """Return host values (n_rows, n_features), with a last axis of outputs if there are several."""
    shap, model = load("shap"), booster._model
    matrix, schema = as_matrix(booster, data, base_margin=base_margin), model.schema
    with matrix._table.home.activate():
        values = CPU.to_host(booster.predict(matrix, pred_contribs=True))
        numbers = np.array(read_whole(matrix._table, CPU))
    shown = None
    if schema.categories:
        shown = numbers.astype(object)
        for feature in schema.categories:
            shown[:, feature] = category_names(schema, feature, numbers[:, feature])
    return shap.Explanation(
        np.moveaxis(values[..., :-1], -1, 1),
        base_values=values[..., -1],
        data=numbers,
        display_data=shown,
        feature_names=schema.names,
        output_names=output_names(model) if model.n_outputs > 1 else None,
    )
