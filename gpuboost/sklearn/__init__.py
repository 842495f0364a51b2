"""The scikit-learn estimators, under their own names and XGBoost's."""

from gpuboost.booster import Booster
from gpuboost.data.matrix import DMatrix
from gpuboost.data.quantile import QuantileDMatrix
from gpuboost.errors import XGBoostError
from gpuboost.sklearn.base import XGBModel
from gpuboost.sklearn.classifier import GPUBoostClassifier, XGBClassifier
from gpuboost.sklearn.forest import XGBRFClassifier, XGBRFRegressor
from gpuboost.sklearn.ranker import GPUBoostRanker, XGBRanker
from gpuboost.sklearn.regressor import GPUBoostRegressor, XGBRegressor
from gpuboost.sklearn.tuned import GPUBoostClassifierCV, GPUBoostRegressorCV
from gpuboost.training import train

__all__ = [
    "Booster",
    "DMatrix",
    "GPUBoostClassifier",
    "GPUBoostClassifierCV",
    "GPUBoostRanker",
    "GPUBoostRegressor",
    "GPUBoostRegressorCV",
    "QuantileDMatrix",
    "XGBClassifier",
    "XGBModel",
    "XGBRFClassifier",
    "XGBRFRegressor",
    "XGBRanker",
    "XGBRegressor",
    "XGBoostError",
    "train",
]
