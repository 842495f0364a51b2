"""Adapts objectives and metrics with scikit-learn's signatures to those that `train` takes."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from gpuboost.backends import CPU
from gpuboost.backends.state import Array
from gpuboost.data.matrix import DMatrix

# scikit-learn's metrics that refuse probabilities.
_COMPARE_CLASSES = {
    "accuracy_score",
    "balanced_accuracy_score",
    "cohen_kappa_score",
    "f1_score",
    "fbeta_score",
    "hamming_loss",
    "jaccard_score",
    "matthews_corrcoef",
    "precision_score",
    "recall_score",
    "zero_one_loss",
}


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
        if data.info.query_offsets is not None and _takes(self.function, "group"):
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
        offsets, scores = data.info.query_offsets, []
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
        plain = _unwrapped(function)
        is_theirs = getattr(plain, "__module__", "").startswith("sklearn.")
        if self.threshold is None or not is_theirs or _name_of(plain) not in _COMPARE_CLASSES:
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
    """Each query is one row of a 2-D array, as `ndcg_score` wants. A query of one row scores 1."""
    scores = [
        function(label[None, start:stop], predicted[None, start:stop]) if stop - start > 1 else 1.0
        for start, stop in pairwise(offsets)
    ]
    if len(weight) not in (0, len(scores)):
        raise ValueError(f"{_name_of(function)} needs a weight for each query, not for each row.")
    return float(np.average(scores, weights=weight if weight.size else None))
