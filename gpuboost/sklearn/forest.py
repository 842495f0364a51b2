"""Random forests: one round of `n_estimators` parallel trees."""

from functools import partialmethod
from typing import Any

from gpuboost.sklearn.base import XGBModel
from gpuboost.sklearn.classifier import XGBClassifier
from gpuboost.sklearn.regressor import XGBRegressor

_DEFAULTS = {"learning_rate": 1.0, "subsample": 0.8, "colsample_bynode": 0.8, "reg_lambda": 1e-5}


class _Forest(XGBModel):
    def get_xgb_params(self) -> dict[str, Any]:
        params, n_trees = super().get_xgb_params(), self._count_estimators()
        if params["num_parallel_tree"] is None:
            params["num_parallel_tree"] = n_trees
        elif self.n_estimators is not None and params["num_parallel_tree"] != n_trees:
            raise ValueError(
                "n_estimators and num_parallel_tree set the forest's size differently."
            )
        return params

    def get_num_boosting_rounds(self) -> int:
        if self.early_stopping_rounds:
            raise ValueError("A random forest has one round, so early_stopping_rounds has no use.")
        return 1

    def _take_over(self, params: dict[str, Any]) -> None:
        size = params.get("num_parallel_tree", 1)
        super()._take_over(params | {"n_estimators": size, "num_parallel_tree": None})


class XGBRFRegressor(_Forest, XGBRegressor):
    """A random forest for regression."""

    __init__ = partialmethod(XGBRegressor.__init__, **_DEFAULTS)


class XGBRFClassifier(_Forest, XGBClassifier):
    """A random forest for classification."""

    __init__ = partialmethod(XGBClassifier.__init__, **_DEFAULTS)
