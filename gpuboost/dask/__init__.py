"""Training and prediction on a Dask cluster, under the names of `xgboost.dask`."""

from importlib import import_module
from typing import TYPE_CHECKING

from gpuboost.booster import Booster
from gpuboost.dask.comms import WorkerLost
from gpuboost.dask.matrix import DaskDMatrix, DaskQuantileDMatrix
from gpuboost.dask.prediction import inplace_predict, predict
from gpuboost.dask.training import train
from gpuboost.data.matrix import DMatrix

if TYPE_CHECKING:
    from gpuboost.dask.estimators import (
        DaskXGBClassifier,
        DaskXGBRanker,
        DaskXGBRegressor,
        DaskXGBRFClassifier,
        DaskXGBRFRegressor,
    )

__all__ = [
    "Booster",
    "DMatrix",
    "DaskDMatrix",
    "DaskQuantileDMatrix",
    "DaskXGBClassifier",
    "DaskXGBRFClassifier",
    "DaskXGBRFRegressor",
    "DaskXGBRanker",
    "DaskXGBRegressor",
    "WorkerLost",
    "inplace_predict",
    "predict",
    "train",
]


def __getattr__(name: str) -> object:
    """The estimators load on first use, so that workers without them skip scikit-learn."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.estimators"), name)
