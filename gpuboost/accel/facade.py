"""The module that `import xgboost` gives. Like XGBoost's, it loads its submodules at once."""

from importlib import import_module

import gpuboost
from gpuboost.accel.finder import MODULES
from gpuboost.accel.pickles import take_xgboosts_names

__version__ = gpuboost.XGBOOST_VERSION
__all__ = (
    "Booster DMatrix DataIter ExtMemQuantileDMatrix QuantileDMatrix XGBClassifier XGBModel "
    "XGBRFClassifier XGBRFRegressor XGBRanker XGBRegressor build_info collective config_context cv "
    "get_config interpret plot_importance plot_tree set_config to_graphviz train"
).split()

globals().update({name: getattr(gpuboost, name) for name in __all__})
for _module in MODULES:
    if _module != "dask":  # It needs an extra.
        import_module(f"xgboost.{_module}")
take_xgboosts_names()
