"""The names that XGBoost programs import from `xgboost.core`."""

from gpuboost.about import build_info
from gpuboost.booster import Booster
from gpuboost.data.matrix import DMatrix
from gpuboost.data.quantile import ExtMemQuantileDMatrix, QuantileDMatrix
from gpuboost.data.stream import DataIter
from gpuboost.errors import XGBoostError

__all__ = [
    "Booster",
    "DMatrix",
    "DataIter",
    "ExtMemQuantileDMatrix",
    "QuantileDMatrix",
    "XGBoostError",
    "build_info",
]
