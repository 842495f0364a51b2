"""Hands a model to XGBoost, and says where XGBoost would predict differently."""

from dataclasses import replace
from importlib import import_module
from typing import Any

import numpy as np

from gpuboost.errors import ExportWarning, warn
from gpuboost.model.dump import require_trees
from gpuboost.model.file import serialize
from gpuboost.model.file.learner import write_document
from gpuboost.model.file.view import base_score_of, reads_absent_as_zero, zero_goes_left
from gpuboost.model.model import Model
from gpuboost.objectives import IN_XGBOOST
from gpuboost.util.float32 import LARGEST, needs_float64


def import_reader(package: str) -> Any:
    try:
        return import_module(package)
    except ImportError:
        raise ImportError(f"to_{package} needs that package: pip install {package}") from None


def to_treelite(model: Model) -> Any:
    treelite = import_reader("treelite")
    require_trees(model, "to_treelite")
    objective = model.objective
    # treelite knows a link by the objective's name, and has none for expectiles.
    if objective.params.objective not in IN_XGBOOST or "expectile_alpha" in objective.parameters:
        raise ValueError(f"to_treelite cannot express the link of {objective.params.objective}.")
    warn_if_xgboost_differs(model, reader="treelite")
    # treelite refuses a file that names its categories.
    document = write_document(replace(model, schema=replace(model.schema, categories={})), {})
    document["learner"]["attributes"] = {}
    return treelite.frontend.from_xgboost_json(serialize(document, "json"))


def warn_if_xgboost_differs(model: Model, reader: str = "XGBoost") -> None:
    if causes := xgboost_differences(model):
        warn(
            f"gpuboost reads this model back exactly, but {reader} will predict differently: "
            f"{'; '.join(causes)}.",
            ExportWarning,
        )


def xgboost_differences(model: Model) -> list[str]:
    schema = model.schema
    forest = model.forest
    causes = []
    if (name := model.objective.params.objective) not in IN_XGBOOST:
        causes.append(f"it has no objective {name}, and will refuse the file")
    too_fine = needs_float64(forest.threshold)
    if too_fine.any():
        names = schema.listed(forest.feature[too_fine], 3)
        causes.append(f"it rounds inputs to float32, which is too coarse for the splits on {names}")
    if _exceeds_float32(model):
        causes.append("the leaves, weights or intercept are beyond what it can hold in float32")
    if not np.isnan(schema.missing):
        causes.append(
            f"it takes {schema.missing:g} as missing only if given missing={schema.missing:g}"
        )
    if numbers := ", ".join(f"{number:g}" for number in schema.notation.numbers):
        causes.append(f"it does not take {numbers} as missing; replace that by NaN")
    if model.linear is not None and np.ptp(model.intercept):  # Format version 1 allowed this.
        causes.append("given base_margin, it adds the differences between the outputs' intercepts")
    if reads_absent_as_zero(schema):
        had_nan = np.isin(forest.feature, schema.features_with_nan) & (forest.left >= 0)
        parted = had_nan & (forest.missing_left != zero_goes_left(forest))
        if parted.any():
            names = schema.listed(forest.feature[parted], 3)
            causes.append(
                f"it reads absent sparse entries of {names} as NaN, not 0; pass dense data"
            )
    return causes


def _exceeds_float32(model: Model) -> bool:
    linear = model.linear
    arrays = [model.forest.value] if linear is None else [linear.weights, linear.bias]
    if any(np.abs(array).max(initial=0) > LARGEST for array in arrays):
        return True
    with np.errstate(all="ignore"):
        intercept = model.objective.score_to_margin(base_score_of(model).astype(np.float64))
    # A probability near 1 loses digits of its margin, without changing predictions.
    return not np.allclose(intercept, model.intercept, rtol=0.01, atol=0.01)
