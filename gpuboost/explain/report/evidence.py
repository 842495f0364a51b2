"""The rows that a report looks at, and what the model makes of them."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from gpuboost.backends import CPU
from gpuboost.booster import Booster
from gpuboost.data.matrix import DMatrix
from gpuboost.data.table import read_whole
from gpuboost.explain.drawing import number
from gpuboost.output import by_row
from gpuboost.plan import classes_of

N_FEATURES = 12  # How many features the report describes.
_SHAP_ROWS = 20, 1000
_SHAP_WORK = 2e8  # Rows times node values.
_SHAP_CELLS = 2**25


@dataclass(frozen=True)
class Evidence:
    """Host arrays for a sample of the rows."""

    booster: Booster
    sample: DMatrix
    n_rows: int  # Before sampling.
    kind: str  # "classes", "numbers", or "other" if predictions do not estimate the labels.
    label: np.ndarray | None  # (rows, targets); class indices for classes.
    weight: np.ndarray | None
    predictions: np.ndarray  # (rows, outputs); for classes, a probability for each.
    guess: np.ndarray | None  # (rows): the class that the model decides for.
    group: np.ndarray  # (rows): the class, or the quarter of the labels' range, in `group_names`.
    group_names: list[str]
    features: np.ndarray  # The most important first.
    values: np.ndarray  # (rows, features)
    shap_rows: np.ndarray
    shap: np.ndarray  # (shap rows, outputs, features)

    @property
    def has_probabilities(self) -> bool:
        return self.kind == "classes" and self.booster._objective.has_probabilities

    @property
    def feature_names(self) -> list[str]:
        return [self.sample._schema.name_of(feature) for feature in self.features]

    @property
    def categorical(self) -> np.ndarray:
        return self.sample._schema.categorical[self.features]


def draw_rows(n_rows: int, count: int) -> np.ndarray:
    """Return at most `count` rows in order, the same ones every time."""
    if n_rows <= count:
        return np.arange(n_rows)
    return np.sort(np.random.default_rng(0).choice(n_rows, count, replace=False))


def _sample(matrix: DMatrix, max_rows: int) -> DMatrix:
    offsets = matrix._info.query_offsets
    if matrix.num_row() <= max_rows:
        return matrix
    if offsets is None:
        return matrix.slice(draw_rows(matrix.num_row(), max_rows))
    sizes = np.diff(offsets)  # A query is scored whole.
    order = np.random.default_rng(0).permutation(len(sizes))
    kept = np.zeros(len(sizes), bool)
    kept[order[: max(sizes[order].cumsum().searchsorted(max_rows, "right"), 1)]] = True
    return matrix.slice(np.flatnonzero(kept.repeat(sizes)), allow_groups=True)


def _predict(booster: Booster, sample: DMatrix, **options: Any) -> np.ndarray:
    return CPU.to_host(booster.predict(sample, strict_shape=True, **options))


def is_single_label(booster: Booster) -> bool:
    return booster._model.n_outputs == 1 or booster._objective.is_multiclass


def _kind(booster: Booster, label: np.ndarray | None) -> str:
    objective = booster._objective
    if objective.is_multiclass or (booster._model.classes is not None and is_single_label(booster)):
        return "classes"
    if objective.task == "binary" and is_single_label(booster):
        return "classes" if label is None or np.isin(label, (0, 1)).all() else "numbers"
    return "other" if objective.task in ("ranking", "survival") else "numbers"


def _margin(booster: Booster, data: DMatrix) -> np.ndarray:
    return by_row(_predict(booster, data, output_margin=True).T)


def estimates(booster: Booster, data: DMatrix, kind: str) -> np.ndarray:
    """Return (rows, outputs) on the scale of the labels; for classes, a column for each."""
    if kind != "classes" and not booster._objective.has_probabilities:
        return _predict(booster, data)
    chances = booster._objective.probabilities(_margin(booster, data))
    return chances[:, 1:] if kind != "classes" and booster._model.n_outputs == 1 else chances


def decisions(booster: Booster, data: DMatrix) -> np.ndarray:
    return booster._objective.decide(_margin(booster, data))


def _ranges(values: np.ndarray) -> tuple[np.ndarray, list[str]]:
    """Divide numbers into up to four groups of about equal size."""
    edges = np.unique(values)
    if len(edges) > 4:
        edges = np.unique(np.quantile(values, [0.25, 0.5, 0.75, 1], method="lower"))
    group = edges.searchsorted(values)
    spans = [(values[group == index].min(), high) for index, high in enumerate(edges)]
    return group, [number(low) + f" to {number(high)}" * int(low < high) for low, high in spans]


def gather(booster: Booster, matrix: DMatrix, max_rows: int) -> Evidence:
    model, sample = booster._model, _sample(matrix, max_rows)
    label, weight = (
        None if array is None else CPU.to_host(array).astype(np.float64)
        for array in (sample._info.label, sample._info.row_weight)
    )
    kind = _kind(booster, label)
    predictions = estimates(booster, sample, kind)
    guess = decisions(booster, sample) if kind == "classes" else None
    if guess is not None:
        group = guess if label is None else label[:, 0].astype(np.intp)
        names = [str(each) for each in classes_of(model)]
    else:
        group, names = _ranges((predictions if label is None else label)[:, 0])

    count = int(np.clip(_SHAP_WORK // max(model.forest.value.size, 1), *_SHAP_ROWS))
    count = min(count, max(_SHAP_CELLS // (model.n_outputs * sample.num_col()), 1))
    shap_rows = draw_rows(sample.num_row(), count)
    explained = sample.slice(shap_rows, allow_groups=True)
    shap = _predict(booster, explained, pred_contribs=True)[:, :, :-1]
    if model.linear is not None:  # Its terms are measured from 0, not from a typical row.
        shap -= shap.mean(axis=0)
    sizes = np.abs(shap).mean(axis=(0, 1))
    features = np.argsort(-sizes, kind="stable")[: min(np.count_nonzero(sizes), N_FEATURES)]
    values = np.empty((sample.num_row(), 0))
    if len(features):
        values = read_whole(sample._table, CPU, np.sort(features))[:, features.argsort().argsort()]
    return Evidence(
        booster=booster,
        sample=sample,
        n_rows=matrix.num_row(),
        kind=kind,
        label=label,
        weight=weight,
        predictions=predictions,
        guess=guess,
        group=group,
        group_names=names,
        features=features,
        values=values.astype(np.float64),
        shap_rows=shap_rows,
        shap=shap[:, :, features],
    )
