"""The scikit-learn estimators, under their own names and XGBoost's."""

from gpuboost.sklearn.base import XGBModel
from gpuboost.sklearn.classifier import GPUBoostClassifier, XGBClassifier
from gpuboost.sklearn.forest import XGBRFClassifier, XGBRFRegressor
from gpuboost.sklearn.ranker import GPUBoostRanker, XGBRanker
from gpuboost.sklearn.regressor import GPUBoostRegressor, XGBRegressor

__all__ = [
    "GPUBoostClassifier",
    "GPUBoostRanker",
    "GPUBoostRegressor",
    "XGBClassifier",
    "XGBModel",
    "XGBRFClassifier",
    "XGBRFRegressor",
    "XGBRanker",
    "XGBRegressor",
]
