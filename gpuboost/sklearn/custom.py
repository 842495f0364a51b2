"""Adapts objectives and metrics with scikit-learn's signatures to those that `train` takes."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
from sklearn import metrics

from gpuboost.backends import CPU
from gpuboost.backends.state import Array
from gpuboost.data.matrix import DMatrix

# scikit-learn's metrics that refuse probabilities.
_COMPARE_CLASSES = (
    metrics.accuracy_score,
    metrics.balanced_accuracy_score,
    metrics.cohen_kappa_score,
    metrics.f1_score,
    metrics.fbeta_score,
    metrics.hamming_loss,
    metrics.jaccard_score,
    metrics.matthews_corrcoef,
    metrics.precision_score,
    metrics.recall_score,
    metrics.zero_one_loss,
)
# Those that take each query as one row of a 2-D array.
_TAKE_QUERY_ROWS = (
    metrics.coverage_error,
    metrics.dcg_score,
    metrics.label_ranking_average_precision_score,
    metrics.label_ranking_loss,
    metrics.ndcg_score,
)


def _unwrapped(function: Callable[..., Any]) -> Any:
    return _unwrapped(function.func) if isinstance(function, partial) else function


def _name_of(function: Callable[..., Any]) -> str:
    own = getattr(function, "__name__", None)
    return own or getattr(_unwrapped(function), "__name__", type(function).__name__)


def _takes(function: Callable[..., Any], keyword: str) -> bool:
    return keyword in inspect.signature(function).parameters


def _weighted(function: Callable[..., Any], weight: Array) -> Callable[..., Any]:
    """Bind the weights, if there are any. A function that would ignore them is refused."""
    if not weight.size:
        return function
    try:
        inspect.signature(function).bind_partial(sample_weight=weight)
    except TypeError:
        raise ValueError(
            f"The rows have weights, so {_name_of(function)} needs a sample_weight argument."
        ) from None
    return partial(function, sample_weight=weight)


@dataclass(frozen=True)
class CallableObjective:
    """Calls `function(y_true, margin, [sample_weight=], [group=])` for gradients and hessians."""

    function: Callable[..., tuple[Any, Any]]

    def __call__(self, margin: Array, data: DMatrix) -> tuple[Any, Any]:
        function = _weighted(self.function, data.get_weight())
        if data._info.query_offsets is not None and _takes(self.function, "group"):
            function = partial(function, group=data.get_group())
        return function(data.get_label(), margin)


@dataclass(frozen=True)
class CallableMetrics:
    """Calls each `function(y_true, y_pred, [sample_weight=])` with host arrays."""

    functions: Sequence[Callable[..., float]]
    # For classifiers: the prediction above which a row is of class 1.
    threshold: float | None = None

    def __call__(self, predictions: Array, data: DMatrix) -> list[tuple[str, float]]:
        arrays = data.get_label(), predictions, data.get_weight()
        label, predicted, weight = map(CPU.to_host, arrays)
        offsets, scores = data._info.query_offsets, []
        for function in self.functions:
            if offsets is None:
                values = self._as_wanted(function, label, predicted)
                score = _weighted(function, weight)(label, values)
            else:
                score = _mean_over_queries(function, label, predicted, weight, offsets)
            scores.append((_name_of(function), float(score)))
        return scores

    def _as_wanted(
        self, function: Callable[..., float], label: np.ndarray, predicted: np.ndarray
    ) -> np.ndarray:
        if self.threshold is None or _unwrapped(function) not in _COMPARE_CLASSES:
            return predicted
        if predicted.ndim > label.ndim:
            return predicted.argmax(axis=1)
        return predicted if np.isnan(self.threshold) else (predicted > self.threshold).astype(int)


def _mean_over_queries(
    function: Callable[..., float],
    label: np.ndarray,
    predicted: np.ndarray,
    weight: np.ndarray,
    offsets: np.ndarray,
) -> float:
    """Score each query's flat arrays. `ndcg_score` and its like refuse a lone row: it scores 1."""
    queries = [(label[start:stop], predicted[start:stop]) for start, stop in pairwise(offsets)]
    if _unwrapped(function) in _TAKE_QUERY_ROWS:
        scores = [function(y[None], p[None]) if len(y) > 1 else 1.0 for y, p in queries]
    else:
        scores = [function(*query) for query in queries]
    if len(weight) not in (0, len(scores)):
        raise ValueError(f"{_name_of(function)} needs a weight for each query, not for each row.")
    return float(np.average(scores, weights=weight if weight.size else None))
