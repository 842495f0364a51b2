"""The classifier."""

from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.exceptions import DataConversionWarning
from sklearn.metrics import accuracy_score
from sklearn.utils import Tags

from gpuboost.backends import CPU
from gpuboost.backends.state import Array
from gpuboost.data.labels import read_labels, survey_classes
from gpuboost.errors import warn
from gpuboost.explain.baseline import require_offset
from gpuboost.objectives import DEFAULT_OBJECTIVES, objective_class
from gpuboost.plan import FitPlan, classes_of
from gpuboost.sklearn.base import XGBModel
from gpuboost.sklearn.constructor import with_arguments
from gpuboost.sklearn.custom import CallableMetrics
from gpuboost.sklearn.fitted import IterationRange, host_weights

_DEFAULT_OBJECTIVE = DEFAULT_OBJECTIVES["binary"]


@with_arguments
class GPUBoostClassifier(ClassifierMixin, XGBModel):
    """Gradient boosting for labels of any type, or for several 0/1 labels a row.

    With more than two classes, the default objective, the logistic loss, becomes the softmax loss.

    >>> model = GPUBoostClassifier(n_estimators=1000, early_stopping_rounds=20).fit(X, y)
    >>> model.predict(X_new), model.predict_proba(X_new)
    """

    objective = _DEFAULT_OBJECTIVE
    _kind = "classifier"

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags

    def get_xgb_params(self) -> dict[str, Any]:
        """Return the parameters for `train` and `cv`, with the objective that a fit settled on."""
        params = super().get_xgb_params()
        if self.__sklearn_is_fitted__() and params["objective"] == _DEFAULT_OBJECTIVE:
            params["objective"] = self._Booster._params.objective
        return params

    def _find_classes(self, y: Any) -> tuple[np.ndarray, int]:
        if isinstance(y, np.ndarray) and y.shape[1:] == (1,):
            message = "A column-vector y was passed when a 1d array was expected; it is flattened."
            warn(message, DataConversionWarning)
        return survey_classes(y)

    def _with_task(self, plan: FitPlan, y: Any) -> FitPlan:
        plan = replace(plan, class_weight=self.class_weight).with_classes(*self._find_classes(y))
        if not isinstance(plan.metric, CallableMetrics):
            return plan
        # Under an objective function, metrics get margins.
        threshold = 0.0 if plan.objective else objective_class(plan.params["objective"]).threshold
        return replace(plan, metric=replace(plan.metric, threshold=threshold))

    def predict(
        self,
        X: Any,
        output_margin: bool = False,
        validate_features: bool = True,
        base_margin: Any = None,
        iteration_range: IterationRange = None,
    ) -> Array:
        """Return labels like those given to `fit`. The arguments are `XGBModel.predict`'s."""
        kind = "margin" if output_margin else "label"
        return self._predict(X, kind, validate_features, base_margin, iteration_range)

    def predict_proba(
        self,
        X: Any,
        validate_features: bool = True,
        base_margin: Any = None,
        iteration_range: IterationRange = None,
    ) -> Array:
        """Return a column for each of `classes_`, or with several labels a row, for each label."""
        return self._predict(X, "probability", validate_features, base_margin, iteration_range)

    def decision_function(
        self,
        X: Any,
        *,
        validate_features: bool = True,
        base_margin: Any = None,
        iteration_range: IterationRange = None,
    ) -> Array:
        """Return margins: (n_rows) in favour of the second of two classes, or one for each."""
        return self._predict(X, "score", validate_features, base_margin, iteration_range)

    def score(self, X: Any, y: Any, sample_weight: Any = None, *, base_margin: Any = None) -> float:
        """Return the share of rows with every label right. The data may be on a GPU."""
        require_offset(self.get_booster(), base_margin)
        predicted = CPU.to_host(self.predict(X, base_margin=base_margin))
        truth = CPU.to_host(read_labels(y))
        return float(accuracy_score(truth, predicted, sample_weight=host_weights(sample_weight)))

    @property
    def classes_(self) -> np.ndarray:
        """The labels in sorted order. If y had several columns, a row for each."""
        booster = self.get_booster()
        classes, n_outputs = classes_of(booster._model), booster._model.n_outputs
        is_multilabel = n_outputs > 1 and not booster._objective.is_multiclass
        return np.tile(classes, (n_outputs, 1)) if is_multilabel else classes

    @property
    def n_classes_(self) -> int:
        """The number of classes; 2 with several labels a row."""
        return len(classes_of(self.get_booster()._model))


@with_arguments
class XGBClassifier(GPUBoostClassifier):
    """`GPUBoostClassifier` under XGBoost's name, which `make_pipeline` uses for the step."""
