"""Runs a program written for XGBoost on gpuboost, without editing it.

    python -m gpuboost.accel program.py      # or: -m module
    %load_ext gpuboost.accel                 # in a notebook
    gpuboost.accel.install()                 # before anything imports xgboost

Every child process imports this module as it starts, so it loads nothing heavy.
"""

import os
import sys
from pathlib import Path

from gpuboost import XGBOOST_VERSION, __version__
from gpuboost.accel.finder import Finder, watch_dask_clients

__all__ = ["install", "is_installed"]


def is_installed() -> bool:
    """Return whether `import xgboost` gives gpuboost in this process."""
    return Finder in sys.meta_path


def install(*, quiet: bool = False) -> None:
    """Make `import xgboost` give gpuboost from now on, in child processes and Dask workers too.

    The first call says so on standard error, unless `quiet`; further calls do nothing.
    Raises RuntimeError if XGBoost has already been imported.
    """
    if is_installed():
        return
    if sys.modules.get("xgboost") is not None:
        raise RuntimeError(
            "XGBoost was imported before gpuboost.accel, so parts of the program would go on "
            "using it. Start the program with `python -m gpuboost.accel`, or turn the accelerator "
            "on before any other import; in a notebook, restart the kernel first."
        )
    sys.meta_path.insert(0, Finder)
    _pass_on_to_children()
    if "distributed" in sys.modules:
        watch_dask_clients()
    if not quiet:
        note = f"gpuboost {__version__} stands in for XGBoost {XGBOOST_VERSION}."
        print(f"gpuboost.accel: {note}", file=sys.stderr)


def _pass_on_to_children() -> None:
    startup = str(Path(__file__).with_name("startup"))
    paths = [each for each in os.environ.get("PYTHONPATH", "").split(os.pathsep) if each]
    os.environ["PYTHONPATH"] = os.pathsep.join(dict.fromkeys([startup, *paths]))
    os.environ["GPUBOOST_ACCEL_PREFIX"] = sys.prefix


def load_ipython_extension(ipython: object) -> None:
    """Called by `%load_ext gpuboost.accel`."""
    install()
