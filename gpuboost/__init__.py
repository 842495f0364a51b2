"""Gradient-boosted trees on NVIDIA GPUs, with XGBoost's interface."""

from importlib import import_module

__version__ = "0.1.0"

# Names load on first use, so importing the package starts neither CUDA nor scikit-learn.
_EXPORTS = {
    "booster": ["Booster"],
    "config": ["config_context", "get_config", "set_config"],
    "cross_validation": ["cv"],
    "data.matrix": ["DMatrix"],
    "data.quantile": ["ExtMemQuantileDMatrix", "QuantileDMatrix"],
    "data.stream": ["DataIter", "ParquetIter"],
    "explain.report": ["report"],
    "plotting": ["plot_importance", "plot_metric", "plot_tree", "to_graphviz"],
    "sklearn": [
        "GPUBoostClassifier",
        "GPUBoostRanker",
        "GPUBoostRegressor",
        "XGBClassifier",
        "XGBModel",
        "XGBRFClassifier",
        "XGBRFRegressor",
        "XGBRanker",
        "XGBRegressor",
    ],
    "training": ["train"],
}
_HOMES = {name: module for module, names in _EXPORTS.items() for name in names}
_SUBMODULES = ("callback", "core", "dask", "integration", "interpret", "plotting", "sklearn")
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
