"""The classifier."""

import warnings
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.exceptions import DataConversionWarning
from sklearn.metrics import accuracy_score
from sklearn.utils import Tags

from gpuboost.backends import CPU, home_of
from gpuboost.backends.state import Array
from gpuboost.booster import Booster
from gpuboost.data.arrays import as_numbers
from gpuboost.data.labels import decode_labels, find_classes, read_labels
from gpuboost.objectives import make_objective
from gpuboost.sklearn.base import Rounds, XGBModel

# Objectives whose own predictions are not probabilities, and the one with their link.
_WITH_PROBABILITIES = {"binary:logitraw": "binary:logistic", "multi:softmax": "multi:softprob"}
# Under these, a margin above 0 means class 1. Under any other, a prediction above 0.5 does.
_CENTRED = ("binary:", "reg:logistic")


def _classes_of(booster: Booster) -> np.ndarray:
    classes = booster.model.classes
    return np.arange(max(booster.params.num_class, 2)) if classes is None else classes


def _are_indices(classes: np.ndarray, count: int) -> bool:
    return classes.dtype.kind in "biuf" and bool(np.isin(classes, np.arange(count)).all())


class GPUBoostClassifier(ClassifierMixin, XGBModel):
    """Gradient boosting for labels of any type, or for several 0/1 labels a row.

    With more than two classes the default objective becomes multi:softprob. `XGBModel` describes
    the arguments.
    """

    _kind = "classifier"

    def __init__(
        self, *, objective: str | Callable[..., Any] | None = "binary:logistic", **kwargs: Any
    ) -> None:
        super().__init__(objective=objective, **kwargs)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags

    def get_xgb_params(self) -> dict[str, Any]:
        """Return the parameters for `train` and `cv`, with the objective that a fit settled on."""
        params = super().get_xgb_params()
        if self.__sklearn_is_fitted__() and params["objective"] == "binary:logistic":
            params["objective"] = self._Booster.params.objective
        return params

    # Fitting.

    def _find_classes(self, y: Any) -> tuple[np.ndarray, int]:
        """Return the distinct labels, and the number of labels a row."""
        labels = read_labels(y)
        if isinstance(y, np.ndarray) and y.shape[1:] == (1,):
            message = "A column-vector y was passed when a 1d array was expected; it is flattened."
            warnings.warn(message, DataConversionWarning, stacklevel=5)
        return find_classes(labels), 1 if labels.ndim == 1 else labels.shape[1]

    def _prepare_task(self, y: Any, params: dict[str, Any], start: Booster | None) -> np.ndarray:
        found, n_labels = self._find_classes(y)
        objective = params.setdefault("objective", "binary:logistic")
        if n_labels > 1 and not (_are_indices(found, 2) and not objective.startswith("multi:")):
            raise ValueError(
                f"y has {n_labels} columns, which needs a binary objective and only 0 and 1 in y."
            )
        classes = self._complete_classes(found, params.get("num_class", 0), start)
        if objective == "binary:logistic" and len(classes) > 2:
            objective = params["objective"] = "multi:softprob"
        if objective.startswith("multi:") or (callable(self.objective) and "num_class" in params):
            params["num_class"] = len(classes)
            params["objective"] = objective if objective.startswith("multi:") else "multi:softprob"
        elif len(classes) > 2:
            raise ValueError(f"y has {len(classes)} classes, too many for objective {objective}.")
        return classes

    @staticmethod
    def _complete_classes(found: np.ndarray, num_class: int, start: Booster | None) -> np.ndarray:
        """Add the classes that this data lacks, but that the model or `num_class` calls for."""
        if start is not None:
            if start.model.classes is not None:
                return start.model.classes
            num_class = len(_classes_of(start))
        count = max(num_class, 2)
        if len(found) < count and _are_indices(found, count):
            return np.arange(count).astype(found.dtype)
        if len(found) < 2:
            raise ValueError(f"y has only one class, {found.tolist()}; a classifier needs two.")
        if num_class > 1 and len(found) != num_class:
            source = "num_class is" if start is None else "xgb_model has"
            raise ValueError(f"y has {len(found)} classes, but {source} {num_class}.")
        return found

    def _threshold(self, params: dict[str, Any]) -> float:
        if callable(self.objective) or params["objective"] == "binary:logitraw":
            return 0.0
        return np.nan if params["objective"] == "multi:softmax" else 0.5

    # Prediction.

    def predict(
        self,
        X: Any,
        output_margin: bool = False,
        validate_features: bool = True,
        base_margin: Any = None,
        iteration_range: Rounds = None,
    ) -> Array:
        """Return labels like those given to `fit`, on the device that `X` is on unless text."""
        booster = self.get_booster()
        objective = booster.params.objective
        is_softmax, is_centred = objective.startswith("multi:"), objective.startswith(_CENTRED)
        as_margin = output_margin or is_softmax or is_centred
        values = self._predict(X, as_margin, validate_features, base_margin, iteration_range)
        if output_margin:
            return values
        with home_of(values).activate():
            if is_softmax:
                indices = values.argmax(axis=1)
            else:
                indices = (values > (0.0 if is_centred else 0.5)).astype(np.intp)
        return decode_labels(indices, _classes_of(booster))

    def predict_proba(
        self,
        X: Any,
        validate_features: bool = True,
        base_margin: Any = None,
        iteration_range: Rounds = None,
    ) -> Array:
        """Return a column for each of `classes_`, or with several labels a row, for each label."""
        params = self.get_booster().params
        link = _WITH_PROBABILITIES.get(params.objective)
        values = self._predict(X, bool(link), validate_features, base_margin, iteration_range)
        home = home_of(values)
        with home.activate():
            if link:
                margin = home.xp.ascontiguousarray(values.T if values.ndim == 2 else values[None])
                chances = make_objective(replace(params, objective=link)).transform(home, margin)
                values = chances.T if values.ndim == 2 else chances[0]
            if values.ndim == 2:
                return values
            both = home.xp.empty((len(values), 2))
            both[:, 0], both[:, 1] = 1 - values, values
            return both

    def decision_function(
        self,
        X: Any,
        *,
        validate_features: bool = True,
        base_margin: Any = None,
        iteration_range: Rounds = None,
    ) -> Array:
        """Return margins: (n_rows) in favour of the second of two classes, or one for each."""
        objective = self.get_booster().params.objective
        is_softmax = objective.startswith("multi:")
        as_margin = is_softmax or objective.startswith(_CENTRED)
        values = self._predict(X, as_margin, validate_features, base_margin, iteration_range)
        with home_of(values).activate():
            if is_softmax and values.shape[1] == 2:
                return values[:, 1] - values[:, 0]
            return values if as_margin else values - 0.5

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the share of rows with every label right. The data may be on a GPU."""
        if sample_weight is not None:
            sample_weight = CPU.to_host(as_numbers(sample_weight, "sample_weight"))
        truth, predicted = CPU.to_host(read_labels(y)), CPU.to_host(self.predict(X))
        return float(accuracy_score(truth, predicted, sample_weight=sample_weight))

    @property
    def classes_(self) -> np.ndarray:
        """The labels in sorted order. If y had several columns, a row for each."""
        booster = self.get_booster()
        classes, n_outputs = _classes_of(booster), booster.model.n_outputs
        is_multilabel = n_outputs > 1 and not booster.params.objective.startswith("multi:")
        return np.tile(classes, (n_outputs, 1)) if is_multilabel else classes

    @property
    def n_classes_(self) -> int:
        return len(_classes_of(self.get_booster()))


class XGBClassifier(GPUBoostClassifier):
    """`GPUBoostClassifier` under XGBoost's name, which `make_pipeline` uses for the step."""
