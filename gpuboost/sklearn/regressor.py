"""The regressor."""

from typing import Any

from sklearn.base import RegressorMixin
from sklearn.metrics import r2_score
from sklearn.utils import Tags

from gpuboost.backends import CPU
from gpuboost.backends.state import Array
from gpuboost.data.arrays import as_numbers
from gpuboost.explain.baseline import constant_scores, require_offset
from gpuboost.intervals import choose_calibration_rows, predict_interval
from gpuboost.objectives import DEFAULT_OBJECTIVES
from gpuboost.plan import DataSet, Fit, FitPlan
from gpuboost.sklearn.base import XGBModel
from gpuboost.sklearn.constructor import with_arguments
from gpuboost.sklearn.fitted import host_weights


@with_arguments
class GPUBoostRegressor(RegressorMixin, XGBModel):
    """Gradient boosting for one target or several, by squared error unless `objective` is set.

    >>> model = GPUBoostRegressor(n_estimators=1000, early_stopping_rounds=20).fit(X, y)
    >>> model.predict(X_new), model.predict_interval(X_new, coverage=0.9)
    """

    objective = DEFAULT_OBJECTIVES["regression"]
    _kind = "regressor"

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def _train(self, plan: FitPlan, training: DataSet, evals: list[DataSet]) -> Fit:
        fit = super()._train(plan, training, evals)
        self._calibration_rows = choose_calibration_rows(fit)
        return fit

    def predict_interval(self, X: Any, coverage: float = 0.9, base_margin: Any = None) -> Array:
        """Return (n_rows, 2): bounds that hold the label of about `coverage` of new rows.

        The intervals are conformal, and wider where the model errs more. They are calibrated on
        rows that the model did not train on, so the fit needs early stopping,
        `validation_fraction` or an evaluation set. `GPUBoostRegressorCV` uses its folds.
        """
        data = self._matrix(X, base_margin=base_margin)
        self._calibrate()
        return predict_interval(self._Booster, data, self._best_booster().predict(data), coverage)

    def score(self, X: Any, y: Any, sample_weight: Any = None, *, base_margin: Any = None) -> float:
        """Return R², or for several quantiles or expectiles the share of the loss explained.

        That share, D², is 1 for a perfect model and 0 for the best constants. The data may be on
        a GPU.
        """
        require_offset(self.get_booster(), base_margin)
        truth, weight = CPU.to_host(as_numbers(y, "y")), host_weights(sample_weight)
        if len(self.get_booster()._objective.levels) < 2:
            predicted = CPU.to_host(self.predict(X, base_margin=base_margin))
            return float(r2_score(truth, predicted, sample_weight=weight))
        booster = self._best_booster()
        data = self._matrix(X, label=truth, weight=weight, base_margin=base_margin)
        metric = [booster._objective.default_metric]
        (loss,) = booster.score(data, metric).values()
        (least,) = constant_scores(booster, data, metric).values()
        return 1 - loss / least if least else float(not loss)


@with_arguments
class XGBRegressor(GPUBoostRegressor):
    """`GPUBoostRegressor` under XGBoost's name, which `make_pipeline` uses for the step."""
