"""The regressor."""

from collections.abc import Callable
from typing import Any

from sklearn.base import RegressorMixin
from sklearn.metrics import r2_score
from sklearn.utils import Tags

from gpuboost.backends import CPU
from gpuboost.data.arrays import as_numbers
from gpuboost.sklearn.base import XGBModel


class GPUBoostRegressor(RegressorMixin, XGBModel):
    """Gradient boosting for one target or several. `XGBModel` describes the arguments."""

    _kind = "regressor"

    def __init__(
        self, *, objective: str | Callable[..., Any] | None = "reg:squarederror", **kwargs: Any
    ) -> None:
        super().__init__(objective=objective, **kwargs)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return R². The data may be on a GPU."""
        if sample_weight is not None:
            sample_weight = CPU.to_host(as_numbers(sample_weight, "sample_weight"))
        truth, predicted = CPU.to_host(as_numbers(y, "y")), CPU.to_host(self.predict(X))
        return float(r2_score(truth, predicted, sample_weight=sample_weight))


class XGBRegressor(GPUBoostRegressor):
    """`GPUBoostRegressor` under XGBoost's name, which `make_pipeline` uses for the step."""
