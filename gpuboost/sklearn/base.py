"""What all estimators share: fitting, predicting, files and fitted attributes."""

from __future__ import annotations

import json
import os
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from sklearn.exceptions import NotFittedError
from sklearn.utils import Tags

from gpuboost.backends import CPU
from gpuboost.backends.state import Array
from gpuboost.booster import Booster, ModelSource
from gpuboost.callback import EarlyStopping, EvalsLog
from gpuboost.data.info import RowInfo
from gpuboost.data.matrix import DMatrix
from gpuboost.data.reading import read_like
from gpuboost.explain.importance import feature_importances
from gpuboost.model.model import Linear
from gpuboost.objectives import make_objective
from gpuboost.params import PARAMETERS, Params, read_params
from gpuboost.sklearn.custom import CallableMetrics, CallableObjective
from gpuboost.sklearn.plan import FitPlan, Rows
from gpuboost.sklearn.settings import Settings

Rounds = tuple[int, int] | None
EvalSet = Sequence[tuple[Any, Any]] | None

_DEFAULT_VALIDATION_FRACTION = 0.1


def _would_change_link(objective: str | None, start: Booster) -> bool:
    """Whether an estimator's default objective would give a model's margins another meaning."""
    if objective not in ("reg:squarederror", "binary:logistic", "rank:ndcg"):
        return False
    margin = np.full((start.model.n_outputs, 1), 0.25)
    default = make_objective(Params(objective=objective))
    return not np.array_equal(*(each.transform(CPU, margin) for each in (default, start.objective)))


class XGBModel(Settings):
    """The base of all estimators. By itself it fits any objective that takes numbers as labels.

    Arguments are those of `train`, where None means the default; any other training parameter can
    be passed as a keyword. These are the estimators' own:

    n_estimators
        Boosting rounds, 100 by default.
    objective
        A name, or `f(y_true, margin) -> (grad, hess)`, which may also take `sample_weight`.
    eval_metric
        A name, a function `f(y_true, y_pred) -> float`, or a list of them.
    early_stopping_rounds, maximize
        Stop when the last metric on the last evaluation set has not improved for this many
        rounds. `maximize` is needed only for a function whose name does not give its direction.
    validation_fraction
        Share of rows to hold out when `fit` gets no evaluation set; 0.1 under early stopping.
    callbacks
        See `gpuboost.callback`.
    missing, enable_categorical, feature_types, feature_weights
        As in `DMatrix`.
    importance_type
        What `feature_importances_` measures: gain by default, and weight for gblinear.
    """

    _kind: str | None = None  # The estimator type that XGBoost's files record.
    _Booster: Booster

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        inputs = tags.input_tags
        inputs.allow_nan = inputs.sparse = inputs.categorical = inputs.string = True
        tags.target_tags.required = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return "_Booster" in vars(self)

    def get_booster(self) -> Booster:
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

    # Fitting.

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        base_margin: Any = None,
        eval_set: EvalSet = None,
        sample_weight_eval_set: Sequence[Any] | None = None,
        base_margin_eval_set: Sequence[Any] | None = None,
        X_val: Any = None,
        y_val: Any = None,
        sample_weight_val: Any = None,
        verbose: bool | int | None = None,
        xgb_model: XGBModel | Booster | ModelSource | None = None,
        feature_weights: Any = None,
    ) -> Self:
        """Fit a new model, or add `n_estimators` rounds to a copy of `xgb_model`.

        `eval_set` is a list of (X, y). `X_val` and `y_val` give one such set in a form that a
        Pipeline can transform. Their scores are printed every `verbose` rounds.
        """
        evals = self._evaluation_sets(
            eval_set,
            {
                "sample_weight_eval_set": ("weight", sample_weight_eval_set),
                "base_margin_eval_set": ("base_margin", base_margin_eval_set),
            },
            Rows(X_val, y_val, {"weight": sample_weight_val}, "y_val"),
        )
        training = Rows(X, y, {"weight": sample_weight, "base_margin": base_margin})
        return self._fit(training, evals, verbose, xgb_model, feature_weights)

    @staticmethod
    def _evaluation_sets(
        eval_set: EvalSet, lists: dict[str, tuple[str, Sequence[Any] | None]], single: Rows
    ) -> list[Rows]:
        """`lists` holds, by argument name, a field and its value for each of `eval_set`."""
        pairs = [] if eval_set is None else list(eval_set)
        if not all(isinstance(pair, tuple | list) and len(pair) == 2 for pair in pairs):
            raise ValueError("eval_set must be a list of (X, y) pairs, such as [(X_val, y_val)].")
        evals = [Rows(X, y, {}, f"y of eval_set[{index}]") for index, (X, y) in enumerate(pairs)]
        for argument, (field, values) in lists.items():
            if values is not None:
                if len(values) != len(evals):
                    raise ValueError(
                        f"{argument} has {len(values)} entries, but eval_set has {len(evals)}."
                    )
                for rows, value in zip(evals, values, strict=True):
                    rows.info[field] = value
        if any(rows.y is None for rows in evals):
            raise ValueError("Each pair of eval_set needs labels, but one has y=None.")
        if all(part is None for part in (single.X, single.y, *single.info.values())):
            return evals
        if single.X is None or single.y is None:
            raise ValueError("A validation set needs both X_val and y_val.")
        return [*evals, single]

    def _fit(
        self,
        training: Rows,
        evals: list[Rows],
        verbose: bool | int | None,
        xgb_model: XGBModel | Booster | ModelSource | None,
        feature_weights: Any,
    ) -> Self:
        if training.y is None:
            raise ValueError(
                f"{type(self).__name__} requires y to be passed, but the target y is None."
            )
        for rows in (training, *evals):
            self._check_array(rows.X)
        if feature_weights is not None and self.feature_weights is not None:
            raise ValueError("Give feature_weights to the constructor or to fit, not to both.")
        if self.maximize is not None and not self.early_stopping_rounds and self._kind != "ranker":
            raise ValueError(
                "maximize needs early_stopping_rounds; the EarlyStopping callback has its own."
            )
        start = xgb_model.get_booster() if isinstance(xgb_model, XGBModel) else xgb_model
        if start is not None and not isinstance(start, Booster):
            start = Booster(model_file=start)
        named = None if callable(self.objective) else self.objective  # Not an earlier fit's.
        params = read_params(self.get_xgb_params() | {"objective": named})
        if start is not None and _would_change_link(params.get("objective"), start):
            params["objective"] = start.params.objective
        classes = self._prepare_task(training.y, params, start)
        functions = [metric for metric in self._listed_metrics() if callable(metric)]
        plan = FitPlan(
            params=params,
            n_rounds=self.get_num_boosting_rounds(),
            start=start,
            classes=classes,
            missing=self._marker(),
            feature_types=self.feature_types,
            enable_categorical=self.enable_categorical,
            feature_weights=self.feature_weights if feature_weights is None else feature_weights,
            objective=CallableObjective(self.objective) if callable(self.objective) else None,
            metric=CallableMetrics(functions, self._threshold(params)) if functions else None,
            validation_fraction=self._fraction_to_hold_out(bool(evals)),
            early_stopping_rounds=self.early_stopping_rounds,
            maximize=self.maximize,
            callbacks=list(self.callbacks or ()),
            verbose=bool(evals) if verbose is None else verbose,
        )
        self._Booster, self.evals_result_ = self._train(plan, training, evals)
        return self

    def _prepare_task(
        self, y: Any, params: dict[str, Any], start: Booster | None
    ) -> np.ndarray | None:
        """Complete `params` for these labels. Return the classes, if the labels are classes."""
        return None

    def _threshold(self, params: dict[str, Any]) -> float | None:
        return None

    def _train(self, plan: FitPlan, training: Rows, evals: list[Rows]) -> tuple[Booster, EvalsLog]:
        return plan.run(training, evals)

    def _fraction_to_hold_out(self, has_evals: bool) -> float | None:
        if self.validation_fraction is not None:
            if has_evals:
                raise ValueError("Give validation_fraction or an evaluation set, not both.")
            return self.validation_fraction
        stops_early = self.early_stopping_rounds or any(
            isinstance(callback, EarlyStopping) for callback in self.callbacks or ()
        )
        return _DEFAULT_VALIDATION_FRACTION if stops_early and not has_evals else None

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
        iteration_range: Rounds = None,
    ) -> Array:
        """Predict on the device that `X` is on, with the rounds up to `best_iteration`."""
        return self._predict(X, output_margin, validate_features, base_margin, iteration_range)

    def _predict(
        self, X: Any, as_margin: bool, validate: bool, base_margin: Any, iteration_range: Rounds
    ) -> Array:
        booster = self.get_booster()
        return booster.inplace_predict(
            self._features(X, booster),
            iteration_range=self._rounds(iteration_range),
            predict_type="margin" if as_margin else "value",
            missing=self._marker(),
            validate_features=validate,
            base_margin=base_margin,
        )

    def _features(self, X: Any, booster: Booster) -> Any:
        self._check_array(X, booster.num_features())
        return X

    def _rounds(self, iteration_range: Rounds) -> tuple[int, int]:
        """Models from XGBoost, or from `EarlyStopping(save_best=False)`, go past the best round."""
        start, stop = iteration_range or (0, 0)
        best = None if stop else self._Booster.attr("best_iteration")
        if best is None or self._Booster.model.linear is not None:
            return start, stop
        return start, 0 if int(best) + 1 >= self._Booster.num_boosted_rounds() else int(best) + 1

    def _best_booster(self) -> Booster:
        """Return the rounds that `predict` uses."""
        booster = self.get_booster()
        stop = self._rounds(None)[1]
        return booster[:stop] if stop else booster

    def _matrix(self, X: Any, **info: Any) -> DMatrix:
        booster = self.get_booster()
        schema = booster.model.schema
        table = read_like(self._features(X, booster), schema, self._marker())
        return DMatrix.assemble(table, schema, RowInfo(*table.shape).updated(**info))

    def apply(self, X: Any, iteration_range: Rounds = None) -> Array:
        """Return the leaf that each row reaches in each tree."""
        data = self._matrix(X)
        rounds = self._rounds(iteration_range)
        return self._Booster.predict(data, pred_leaf=True, iteration_range=rounds)

    def explain(self, X: Any) -> Any:
        """Return the rows' SHAP values as a `shap.Explanation`."""
        return self._best_booster().explain(self._matrix(X))

    # Files.

    def _labelled_booster(self) -> Booster:
        booster = self.get_booster().copy()
        if self._kind:
            booster.set_attr(scikit_learn=json.dumps({"_estimator_type": self._kind}))
        return booster

    def save_model(self, fname: str | os.PathLike[str]) -> None:
        """Write XGBoost's format, with the classes, categories, missing marker and best round."""
        self._labelled_booster().save_model(fname)

    def load_model(self, fname: ModelSource) -> None:
        """Read a model that gpuboost or XGBoost saved, and take over its objective."""
        booster = Booster(self._runtime_params(), model_file=fname)
        kind = json.loads(booster.attr("scikit_learn") or "{}").get("_estimator_type")
        if kind and self._kind and kind != self._kind:
            raise TypeError(f"The file holds a {kind}, which {type(self).__name__} cannot load.")
        booster.set_attr(scikit_learn=None)
        self._Booster, self.evals_result_ = booster, {}
        # Without num_class and the defaults, the estimator can still be fitted to other labels.
        self._take_over(
            {
                name: value
                for name, value in booster.model.params.items()
                if name != "num_class" and value != PARAMETERS[name].default
            }
        )

    def _take_over(self, params: dict[str, Any]) -> None:
        """Set the arguments with which the loaded model would be trained further."""
        if not callable(self.objective):
            self.objective = self._Booster.params.objective
        self.set_params(**{name: params[name] for name in params.keys() - {"objective"}})
        marker = self._Booster.model.schema.missing
        if self._marker() is None and marker == marker:
            self.missing = marker

    def to_xgboost(self) -> Any:
        """Return the model as one of XGBoost's estimators. A classifier's classes are 0, 1, …"""
        raw = self._labelled_booster().to_xgboost().save_raw()
        import xgboost

        missing = self._marker()
        twin = getattr(xgboost, f"XGB{(self._kind or 'model').title()}")(
            missing=self._Booster.model.schema.missing if missing is None else missing
        )
        twin.load_model(raw)
        return twin

    def to_onnx(self, path: str | os.PathLike[str] | None = None, dtype: Any = "float64") -> Any:
        """Return the model as an ONNX graph, and write it to `path` if given."""
        return self._best_booster().to_onnx(path, dtype)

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
        return self.get_booster().best_iteration

    @property
    def best_score(self) -> float:
        return self.get_booster().best_score

    @property
    def n_features_in_(self) -> int:
        return self.get_booster().num_features()

    @property
    def feature_names_in_(self) -> np.ndarray:
        names = self.get_booster().feature_names
        if names is None:
            raise AttributeError("feature_names_in_ is only defined when X had column names.")
        return np.array(names, object)

    @property
    def feature_importances_(self) -> np.ndarray:
        """Each feature's share of `importance_type`; all zero if the model has no split."""
        return feature_importances(self._best_booster().model, self.importance_type)

    def _linear(self) -> Linear:
        linear = self.get_booster().model.linear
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
        model = booster.model
        if model.linear is not None:
            return model.intercept + model.linear.bias
        return np.array(booster.objective.margin_to_score(model.intercept))
