"""Conformal prediction intervals, calibrated on rows that the model did not train on.

A row's score is how far its label lies outside the prediction, or outside the outermost of several
quantiles, divided by the size of error expected there. That size is a curve over the predictions
times a small model of the features, and each row is scored by a copy of the small model that did
not see it. An interval reaches as far as the score that the wanted share of rows stayed under.
"""

import math
from dataclasses import replace

import numpy as np

from gpuboost.backends import CPU
from gpuboost.backends.state import Array
from gpuboost.booster import Booster
from gpuboost.cross_validation import average, make_models, out_of_fold
from gpuboost.data.matrix import DMatrix
from gpuboost.data.splits import choose_held_out, make_folds
from gpuboost.folds import run_folds
from gpuboost.model.file import encode_model
from gpuboost.output import to_output
from gpuboost.plan import Fit, FitPlan

_MOST_ROWS = 30_000  # Coverage is then known to a fifth of a percent.
_COPIED_CELLS, _LEAST_COPIED_ROWS = 1 << 20, 2000
_ROWS_A_KNOT, _MOST_KNOTS = 100, 20
_LEAST_SHARE = 0.05  # Of the mean error: no interval is taken to be exact.
_KEPT_SCORES = 2000
_SPREAD_ROWS = 300  # Fewer cannot tell which features make errors larger.
_SPREAD_FOLDS = 3
_SPREAD_PLAN = FitPlan(
    {"max_depth": 3, "learning_rate": 0.2, "min_child_weight": 30, "max_bin": 64, "verbosity": 0},
    n_rounds=60,
    early_stopping_rounds=5,
)


def suits_intervals(booster: Booster, data: DMatrix) -> bool:
    label = data._info.label
    return booster._objective.task == "regression" and label is not None and label.shape[1] == 1


def _sample(count: int, most: int) -> np.ndarray:
    return np.arange(count) if count <= most else choose_held_out(count, most / count, 0)


def choose_calibration_rows(fit: Fit) -> DMatrix | None:
    """Return a copy of enough of a fit's validation rows, if intervals could be had from them."""
    data = fit.unseen
    if data is None or not suits_intervals(fit.booster, data):
        return None
    most = min(max(_COPIED_CELLS // data.num_col(), _LEAST_COPIED_ROWS), _MOST_ROWS)
    return data.slice(_sample(data.num_row(), most), allow_groups=True)


def _bounds(predictions: Array) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each row's lowest, middle and highest prediction: all one, unless of quantiles."""
    columns = CPU.to_host(predictions)
    columns = columns[:, None] if columns.ndim == 1 else columns
    return columns.min(axis=1), np.median(columns, axis=1), columns.max(axis=1)


def _error_curve(middle: np.ndarray, errors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return rising predictions, and the mean error around each."""
    n_knots = min(max(len(errors) // _ROWS_A_KNOT, 1), _MOST_KNOTS)
    edges = np.quantile(middle, np.arange(1, n_knots) / n_knots)
    _, knot, counts = np.unique(edges.searchsorted(middle), return_inverse=True, return_counts=True)
    sizes = np.maximum(np.bincount(knot, errors) / counts, _LEAST_SHARE * errors.mean())
    return np.bincount(knot, middle) / counts, np.maximum(sizes, np.finfo(np.float32).tiny)


def _factor(root: np.ndarray) -> np.ndarray:
    """The small model learns square roots, on which a few huge errors have little pull."""
    return np.maximum(root, math.sqrt(_LEAST_SHARE)) ** 2


def _runtime(booster: Booster) -> dict[str, object]:
    return {"device": booster._params.device, "nthread": booster._params.nthread}


def _fit_spread(booster: Booster, data: DMatrix, ratios: np.ndarray) -> tuple[Booster, np.ndarray]:
    """Return a model of the errors' size from the features, and its out-of-fold factors."""
    data = DMatrix._of(data._table, data._schema, label=np.sqrt(ratios))._like(
        booster._model.schema
    )
    params = _SPREAD_PLAN.params | _runtime(booster)
    model = make_models(params, data, make_folds(data, _SPREAD_FOLDS, 0))
    folds = run_folds(_SPREAD_PLAN, model, scores_training=False)[0].folds
    return average([fold.bst for fold in folds]), _factor(out_of_fold(folds))


def calibrate(booster: Booster, data: DMatrix, predictions: Array) -> None:
    """Store what intervals need in the model. Rows of weight 0 or no prediction add nothing."""
    low, middle, high = _bounds(predictions)
    weight = data._info.row_weight
    rows = np.flatnonzero(np.isfinite(middle) & (weight is None or CPU.to_host(weight) > 0))
    if not len(rows := rows[_sample(len(rows), _MOST_ROWS)]):
        return
    label = CPU.to_host(data._info.label)[rows, 0].astype(np.float64)
    low, middle, high = low[rows], middle[rows], high[rows]
    errors = np.abs(label - middle)
    knots, sizes = _error_curve(middle, errors)
    scale, stored = np.interp(middle, knots, sizes), {"knots": knots, "sizes": sizes}
    if len(rows) >= _SPREAD_ROWS:
        spread, factors = _fit_spread(booster, data.slice(rows, allow_groups=True), errors / scale)
        stored["spread"] = np.frombuffer(encode_model(spread._model, {}, "ubj"), np.uint8)
        scale = scale * factors
    scores = np.sort(np.maximum(low - label, label - high) / scale)
    ranks = np.unique(np.linspace(1, len(scores), _KEPT_SCORES).round())
    stored |= {"ranks": ranks, "scores": scores[ranks.astype(np.intp) - 1]}
    stored["least_label"] = np.array([0.0] if label.min() >= 0 else [])
    booster._model = replace(booster._model, calibration=stored)


def check_coverage(booster: Booster, coverage: float) -> float:
    """Return the score that `coverage` of new rows stay under, or raise if it cannot be known."""
    stored = booster._model.calibration
    if not stored:
        raise ValueError(
            "This model has nothing to calibrate intervals on. That needs a regression on one "
            "target, and rows that it did not train on: fit GPUBoostRegressorCV, or set "
            "early_stopping_rounds or validation_fraction, or pass X_val and y_val."
        )
    if isinstance(coverage, str) or not 0 < coverage < 1:
        raise ValueError(f"coverage must be a number in (0, 1), not {coverage!r}.")
    count = int(stored["ranks"][-1])
    rank = math.ceil(round(coverage * (count + 1), 9))
    if rank > count:
        raise ValueError(
            f"A coverage of {coverage} needs {math.ceil(round(coverage / (1 - coverage), 9))} "
            f"calibration rows, and this model had {count}."
        )
    return float(stored["scores"][stored["ranks"].searchsorted(rank)])


def predict_interval(booster: Booster, data: DMatrix, predictions: Array, coverage: float) -> Array:
    """Return (n_rows, 2) around the model's predictions for `data`."""
    score, stored = check_coverage(booster, coverage), booster._model.calibration
    low, middle, high = _bounds(predictions)
    reach = score * np.interp(middle, stored["knots"], stored["sizes"])
    if "spread" in stored:
        spread = Booster(_runtime(booster), model_file=stored["spread"].tobytes())
        features = DMatrix._of(data._table, data._schema)
        reach *= _factor(CPU.to_host(spread.predict(features)))
    bounds = np.stack([np.minimum(low - reach, middle), np.maximum(high + reach, middle)], axis=1)
    # Labels that were never negative are taken to stay so.
    bounds = np.maximum(bounds, stored["least_label"].max(initial=-np.inf))
    return to_output(bounds, data._table.home)
