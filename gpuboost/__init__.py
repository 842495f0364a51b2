"""Gradient-boosted trees on NVIDIA GPUs, with XGBoost's interface."""

from importlib import import_module
from typing import TYPE_CHECKING

__version__ = "0.1.0"
XGBOOST_VERSION = "3.4.1"  # The release whose interface, numbers and files are followed.

# Editors and type checkers read the first branch. Programs run the second, which loads each name
# on first use, so that importing the package starts neither CUDA nor scikit-learn.
if TYPE_CHECKING:
    from gpuboost import accel as accel
    from gpuboost import callback as callback
    from gpuboost import collective as collective
    from gpuboost import config as config
    from gpuboost import core as core
    from gpuboost import dask as dask
    from gpuboost import errors as errors
    from gpuboost import integration as integration
    from gpuboost import interpret as interpret
    from gpuboost import mlflow as mlflow
    from gpuboost import plotting as plotting
    from gpuboost import sklearn as sklearn
    from gpuboost import training as training
    from gpuboost.about import build_info as build_info
    from gpuboost.booster import Booster as Booster
    from gpuboost.config import config_context as config_context
    from gpuboost.config import get_config as get_config
    from gpuboost.config import set_config as set_config
    from gpuboost.cross_validation import CVResult as CVResult
    from gpuboost.cross_validation import cv as cv
    from gpuboost.data.matrix import DMatrix as DMatrix
    from gpuboost.data.quantile import ExtMemQuantileDMatrix as ExtMemQuantileDMatrix
    from gpuboost.data.quantile import QuantileDMatrix as QuantileDMatrix
    from gpuboost.data.stream import DataIter as DataIter
    from gpuboost.data.stream import ParquetIter as ParquetIter
    from gpuboost.explain.report import report as report
    from gpuboost.plotting import plot_importance as plot_importance
    from gpuboost.plotting import plot_metric as plot_metric
    from gpuboost.plotting import plot_tree as plot_tree
    from gpuboost.plotting import to_graphviz as to_graphviz
    from gpuboost.sklearn import GPUBoostClassifier as GPUBoostClassifier
    from gpuboost.sklearn import GPUBoostClassifierCV as GPUBoostClassifierCV
    from gpuboost.sklearn import GPUBoostRanker as GPUBoostRanker
    from gpuboost.sklearn import GPUBoostRegressor as GPUBoostRegressor
    from gpuboost.sklearn import GPUBoostRegressorCV as GPUBoostRegressorCV
    from gpuboost.sklearn import XGBClassifier as XGBClassifier
    from gpuboost.sklearn import XGBModel as XGBModel
    from gpuboost.sklearn import XGBRanker as XGBRanker
    from gpuboost.sklearn import XGBRegressor as XGBRegressor
    from gpuboost.sklearn import XGBRFClassifier as XGBRFClassifier
    from gpuboost.sklearn import XGBRFRegressor as XGBRFRegressor
    from gpuboost.training import train as train
else:
    _EXPORTS = {
        "about": "build_info",
        "booster": "Booster",
        "config": "config_context get_config set_config",
        "cross_validation": "CVResult cv",
        "data.matrix": "DMatrix",
        "data.quantile": "ExtMemQuantileDMatrix QuantileDMatrix",
        "data.stream": "DataIter ParquetIter",
        "explain.report": "report",
        "plotting": "plot_importance plot_metric plot_tree to_graphviz",
        "sklearn": "GPUBoostClassifier GPUBoostClassifierCV GPUBoostRanker GPUBoostRegressor "
        "GPUBoostRegressorCV XGBClassifier XGBModel XGBRFClassifier XGBRFRegressor "
        "XGBRanker XGBRegressor",
        "training": "train",
    }
    _HOMES = {name: module for module, names in _EXPORTS.items() for name in names.split()}
    _SUBMODULES = (
        "accel callback collective config core dask errors integration interpret mlflow "
        "plotting sklearn training"
    ).split()
    __all__ = sorted(_HOMES)

    def __getattr__(name: str) -> object:
        if name in _SUBMODULES:
            return import_module(f"{__name__}.{name}")
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        globals()[name] = getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
        return globals()[name]

    def __dir__() -> list[str]:
        return [*__all__, *_SUBMODULES, "__version__"]
