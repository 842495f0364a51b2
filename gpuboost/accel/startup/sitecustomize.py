"""Turns the accelerator on in a child process, whose PYTHONPATH names this folder."""

import os
import sys
from importlib import import_module
from importlib.util import find_spec

_FOLDER = os.path.dirname(__file__)
sys.path[:] = [each for each in sys.path if os.path.abspath(each) != _FOLDER]

# Another environment has other packages. MLflow's probe lists what a saved model needs, which is
# XGBoost; were gpuboost listed, serving would install the unrelated package of that name.
if (
    os.environ.get("GPUBOOST_ACCEL_PREFIX") == sys.prefix
    and "MLFLOW_IN_CAPTURE_MODULE_PROCESS" not in os.environ
):
    if find_spec("gpuboost") is None:  # The parent runs from a clone that is not installed.
        sys.path.append(os.path.normpath(os.path.join(_FOLDER, "../../..")))
    import_module("gpuboost.accel").install(quiet=True)

# Run the sitecustomize that this one hides, if there is one.
_this = sys.modules.pop(__name__)
try:
    if find_spec(__name__):
        import_module(__name__)
finally:
    sys.modules.setdefault(__name__, _this)
