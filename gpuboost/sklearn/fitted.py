"""What every estimator does with its model: predicting, files and fitted attributes."""

import json
import os
from collections.abc import Callable
from typing import Any, Self

import numpy as np
from sklearn.exceptions import NotFittedError

from gpuboost.backends import CPU, home_of
from gpuboost.backends.state import Array
from gpuboost.booster import Booster, ModelSource
from gpuboost.callback import EvalsLog
from gpuboost.data.arrays import as_numbers
from gpuboost.data.matrix import DMatrix, matrix_for
from gpuboost.explain.importance import feature_importances
from gpuboost.intervals import calibrate
from gpuboost.model.model import Linear
from gpuboost.output import to_output
from gpuboost.params import PARAMETERS, read_params
from gpuboost.plan import decide_labels
from gpuboost.sklearn.arguments import EstimatorArguments, argument_for

IterationRange = tuple[int, int] | None

_OF_MARGIN: dict[str, Callable[[Booster, Array], Array]] = {
    "margin": lambda booster, margin: margin,
    "label": decide_labels,
    "probability": lambda booster, margin: booster._objective.probabilities(margin),
    "score": lambda booster, margin: booster._objective.decision_scores(margin),
}


def host_weights(sample_weight: Any) -> np.ndarray | None:
    if sample_weight is None:
        return None
    return CPU.to_host(as_numbers(sample_weight, "sample_weight"))


def saved_kind(booster: Booster) -> str | None:
    """Return the type of estimator that saved a model, if one did."""
    return json.loads(booster.attr("scikit_learn") or "{}").get("_estimator_type")


class FittedModel(EstimatorArguments):
    """An estimator without its `fit`."""

    _kind: str | None = None  # The estimator type that XGBoost's files record.
    _Booster: Booster
    evals_result_: EvalsLog
    # A regressor's copy of some validation rows. Calibrating on them would slow every fit, so it
    # waits until an interval is asked for or the model is stored; the rows are never stored.
    _calibration_rows: DMatrix | None = None

    def __sklearn_is_fitted__(self) -> bool:
        return "_Booster" in vars(self)

    def get_booster(self) -> Booster:
        """Return the fitted `Booster`, for its trees, dumps and raw predictions."""
        try:
            return self._Booster
        except AttributeError:
            raise NotFittedError(
                f"This {type(self).__name__} is not fitted yet: call fit or load_model first."
            ) from None

    def set_params(self, **params: Any) -> Self:
        """Set parameters for the next fit. `device` and `n_jobs` also apply to prediction."""
        super().set_params(**params)
        if self.__sklearn_is_fitted__() and params.keys() & {"device", "n_jobs", "nthread"}:
            self._Booster.set_param(self._runtime_params())
        return self

    def _runtime_params(self) -> dict[str, Any]:
        given = self.get_xgb_params()
        chosen = read_params({name: given.get(name) for name in ("device", "n_jobs", "nthread")})
        return {"device": "auto", "nthread": 0} | chosen

    def _marker(self) -> float | None:
        """The user's missing marker, or None to go by the model's."""
        return self.missing if self.missing == self.missing else None

    def _check_array(self, X: Any, n_features: int | None = None) -> None:
        """Refuse a misshapen array in the words that scikit-learn's checks look for."""
        if not isinstance(X, np.ndarray):
            return
        if X.dtype.kind == "c":
            raise ValueError("Complex data not supported: X must hold real numbers.")
        if X.dtype.names:
            return
        if X.ndim != 2:
            raise ValueError(
                f"X must be 2-D, but has shape {X.shape}. Reshape your data with "
                "X.reshape(-1, 1) for one feature, or X.reshape(1, -1) for one row."
            )
        if not X.shape[1]:
            raise ValueError(
                f"X has 0 feature(s) (shape={X.shape}) while a minimum of 1 is required."
            )
        if n_features is not None and X.shape[1] != n_features:
            raise ValueError(
                f"X has {X.shape[1]} features, but {type(self).__name__} is expecting "
                f"{n_features} features as input."
            )

    # Prediction.

    def predict(
        self,
        X: Any,
        output_margin: bool = False,
        validate_features: bool = True,
        base_margin: Any = None,
        iteration_range: IterationRange = None,
    ) -> Array:
        """Return a prediction for each row of `X`: (n_rows), or (n_rows, n_outputs).

        `output_margin` gives the sum of the trees, before the objective turns it into a mean or
        a probability. `base_margin` is each row's offset; a model that was fitted with offsets
        predicts for an offset of 0 without it. `iteration_range` is a half-open range of rounds,
        by default those up to `best_iteration`. Columns are matched by name, or by position with
        `validate_features=False`.
        """
        kind = "margin" if output_margin else "value"
        return self._predict(X, kind, validate_features, base_margin, iteration_range)

    def _predict(
        self, X: Any, kind: str, validate: bool, base_margin: Any, iteration_range: IterationRange
    ) -> Array:
        """Every method that predicts comes here. `kind` is "value", "leaf" or in _OF_MARGIN."""
        booster = self.get_booster()
        rounds = self._rounds(iteration_range)
        if kind == "leaf":
            return booster.predict(self._matrix(X), pred_leaf=True, iteration_range=rounds)
        found = booster.inplace_predict(
            self._features(X, booster),
            iteration_range=rounds,
            predict_type="value" if kind == "value" else "margin",
            missing=self._marker(),
            validate_features=validate,
            base_margin=base_margin,
        )
        found = found if kind == "value" else _OF_MARGIN[kind](booster, found)
        return found if isinstance(found, np.ndarray) else to_output(found, home_of(found))

    def _features(self, X: Any, booster: Booster) -> Any:
        self._check_array(X, booster.num_features())
        return X

    def _rounds(self, iteration_range: IterationRange) -> tuple[int, int]:
        """Models from XGBoost, or from `EarlyStopping(save_best=False)`, go past the best round."""
        start, stop = iteration_range or (0, 0)
        best = None if stop else self._Booster.attr("best_iteration")
        if best is None or self._Booster._model.linear is not None:
            return start, stop
        return start, 0 if int(best) + 1 >= self._Booster.num_boosted_rounds() else int(best) + 1

    def _best_booster(self) -> Booster:
        """Return the rounds that `predict` uses."""
        booster = self.get_booster()
        stop = self._rounds(None)[1]
        return booster[:stop] if stop else booster

    def _matrix(self, X: Any, **info: Any) -> DMatrix:
        booster = self.get_booster()
        if isinstance(X, DMatrix):  # It has its own missing marker.
            return matrix_for(booster._model.schema, X, **info)
        return matrix_for(booster._model.schema, self._features(X, booster), self._marker(), **info)

    def apply(self, X: Any, iteration_range: IterationRange = None) -> Array:
        """Return the leaf that each row reaches in each tree."""
        return self._predict(X, "leaf", True, None, iteration_range)

    def explain(self, X: Any, base_margin: Any = None) -> Any:
        """Return the rows' SHAP values as a `shap.Explanation`, with offsets in its base values."""
        return self._best_booster().explain(self._matrix(X, base_margin=base_margin))

    # Files.

    def _calibrate(self) -> None:
        if (rows := self._calibration_rows) is not None:
            calibrate(self._Booster, rows, self._best_booster().predict(rows))
            self._calibration_rows = None

    def __getstate__(self) -> dict[str, Any]:
        self._calibrate()
        return super().__getstate__()

    def _labelled_booster(self) -> Booster:
        self._calibrate()
        booster = self.get_booster().copy()
        if self._kind:
            booster.set_attr(scikit_learn=json.dumps({"_estimator_type": self._kind}))
        return booster

    def save_model(self, fname: str | os.PathLike[str]) -> None:
        """Write XGBoost's format, with the classes, categories, missing marker and best round."""
        self._labelled_booster().save_model(fname)

    def load_model(self, fname: ModelSource) -> None:
        """Read a model that gpuboost or XGBoost saved, and take over its parameters.

        Arguments that were set on this estimator stay, unless they define the objective.
        """
        booster = Booster(self._runtime_params(), model_file=fname)
        kind = saved_kind(booster)
        if kind and self._kind and kind != self._kind:
            raise TypeError(f"The file holds a {kind}, which {type(self).__name__} cannot load.")
        booster.set_attr(scikit_learn=None)
        self._Booster = booster
        self.evals_result_ = {}
        self._calibration_rows = None
        # Without the rest, the estimator can still be fitted to other labels.
        self._take_over(
            {
                name: value
                for name, value in booster._model.params.items()
                if name not in ("objective", "num_class", "num_target", "base_score")
                and value != PARAMETERS[name].default
            }
        )

    def _take_over(self, params: dict[str, Any]) -> None:
        """Set the arguments with which the loaded model would be trained further."""
        booster, given = self._Booster, read_params(self.get_xgb_params())
        if not callable(self.objective):
            self.objective = booster._params.objective
        kept = given.keys() - {"booster", *booster._objective.parameters}
        kept |= set() if self.eval_metric is None else {"eval_metric"}
        self.set_params(**{argument_for(name): params[name] for name in params.keys() - kept})
        schema = booster._model.schema
        if self._marker() is None and schema.missing == schema.missing:
            self.missing = schema.missing
        # Text is categories by itself, but numbers have to be declared so.
        coded = [
            schema.categories.get(each) for each in np.flatnonzero(schema.categorical).tolist()
        ]
        if self.feature_types is None and any(c is None or c.dtype != object for c in coded):
            self.feature_types = booster.feature_types

    def to_xgboost(self) -> Any:
        """Return the model as one of XGBoost's estimators. A classifier's classes are 0, 1, …"""
        raw = self._labelled_booster().to_xgboost().save_raw()
        import xgboost

        missing = self._marker()
        twin = getattr(xgboost, f"XGB{(self._kind or 'model').title()}")(
            missing=self._Booster._model.schema.missing if missing is None else missing
        )
        twin.load_model(raw)
        return twin

    def to_onnx(
        self,
        path: str | os.PathLike[str] | None = None,
        dtype: Any = "float64",
        by_column: bool = False,
    ) -> Any:
        """Return the model as an ONNX graph, and write it to `path` if given.

        The graph takes one matrix of `dtype`, with categories as their codes. With `by_column` it
        takes an input for each column, text included, and a classifier also gives its labels.
        """
        return self._best_booster().to_onnx(path, dtype, by_column)

    def to_treelite(self) -> Any:
        """Return the model as a `treelite.Model`."""
        return self._best_booster().to_treelite()

    # What a fit leaves.

    def evals_result(self) -> EvalsLog:
        """Return each round's scores by set (validation_0, validation_1, …) and metric."""
        self.get_booster()
        if not getattr(self, "evals_result_", None):
            raise ValueError("There are no scores, because fit had no evaluation set.")
        return self.evals_result_

    @property
    def best_iteration(self) -> int:
        """The round, counted from 0, with the best score under early stopping."""
        return self.get_booster().best_iteration

    @property
    def best_score(self) -> float:
        """The watched metric at `best_iteration`."""
        return self.get_booster().best_score

    @property
    def n_features_in_(self) -> int:
        """The number of columns that the model was fitted on."""
        return self.get_booster().num_features()

    @property
    def feature_names_in_(self) -> np.ndarray:
        """The names of those columns, if they had any."""
        names = self.get_booster().feature_names
        if names is None:
            raise AttributeError("feature_names_in_ is only defined when X had column names.")
        return np.array(names, object)

    @property
    def feature_importances_(self) -> np.ndarray:
        """Each feature's share of `importance_type`; all zero if the model has no split."""
        return feature_importances(self._best_booster()._model, self.importance_type)

    def _linear(self) -> Linear:
        linear = self.get_booster()._model.linear
        if linear is None:
            raise AttributeError("coef_ is only defined for booster='gblinear'.")
        return linear

    @property
    def coef_(self) -> np.ndarray:
        """gblinear's weights: (n_features), or (n_outputs, n_features)."""
        weights = self._linear().weights.T.copy()
        return weights[0] if len(weights) == 1 else weights

    @property
    def intercept_(self) -> np.ndarray:
        """For trees, `base_score`. For gblinear, the margin of a row of zeros."""
        booster = self.get_booster()
        model = booster._model
        if model.linear is not None:
            return model.intercept + model.linear.bias
        return np.array(booster._objective.margin_to_score(model.intercept))
