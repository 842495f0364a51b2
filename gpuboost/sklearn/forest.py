"""Random forests: one round of `n_estimators` parallel trees."""

from typing import Any

from gpuboost.sklearn.base import XGBModel
from gpuboost.sklearn.classifier import XGBClassifier
from gpuboost.sklearn.constructor import with_arguments
from gpuboost.sklearn.regressor import XGBRegressor


class _RandomForest(XGBModel):
    learning_rate = 1.0
    subsample = colsample_bynode = 0.8
    reg_lambda = 1e-5

    def get_xgb_params(self) -> dict[str, Any]:
        """Return the parameters for one round of `train`, with the number of trees among them."""
        params, n_trees = super().get_xgb_params(), self._count_estimators()
        if params["num_parallel_tree"] is None:
            params["num_parallel_tree"] = n_trees
        elif self.n_estimators is not None and params["num_parallel_tree"] != n_trees:
            raise ValueError(
                "n_estimators and num_parallel_tree set the forest's size differently."
            )
        return params

    def get_num_boosting_rounds(self) -> int:
        """Return 1: all trees grow in one round."""
        if self.early_stopping_rounds:
            raise ValueError("A random forest has one round, so early_stopping_rounds has no use.")
        return 1

    def _take_over(self, params: dict[str, Any]) -> None:
        self.set_params(n_estimators=params.get("num_parallel_tree", 1), num_parallel_tree=None)
        super()._take_over(params)


@with_arguments
class XGBRFRegressor(_RandomForest, XGBRegressor):
    """A random forest for regression. Each tree draws 80% of the rows, and each node 80% of the
    columns; `learning_rate` is 1 and `reg_lambda` 1e-5."""


@with_arguments
class XGBRFClassifier(_RandomForest, XGBClassifier):
    """A random forest for classification, with the defaults of `XGBRFRegressor`."""
