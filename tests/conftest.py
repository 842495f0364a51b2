"""Fixtures for devices and oracles.

Tests that take `cuda`, `backend` or `device` run on a real GPU if there is one, and otherwise on
the emulator, which shows a GPU only to those tests.
"""

import importlib.util
import os
import platform
import shutil
from pathlib import Path

import pytest

from gpuboost.backends import CPU, select_backend
from tests import emulator


def _has_gpu():
    if not shutil.which("nvidia-smi") or not importlib.util.find_spec("cupy"):
        return False
    import cupy

    return cupy.cuda.is_available()


IS_EMULATED = not _has_gpu()
if IS_EMULATED:
    emulator.install()


def unavailable(reason):
    """Skip, except in the full CI run, where nothing may be missing."""
    (pytest.fail if os.environ.get("GPUBOOST_STRICT_TESTS") else pytest.skip)(reason)


@pytest.fixture
def cuda():
    """The CUDA backend. `cuda.to_device(array)` makes GPU input."""
    if IS_EMULATED and not (shutil.which("g++") and platform.libc_ver()[0] == "glibc"):
        unavailable("the kernel emulator needs g++ and glibc")
    emulator.state.n_devices = 1
    yield select_backend("cuda")
    emulator.state.n_devices, emulator.state.reverse = 0, False


@pytest.fixture
def emulated(cuda):
    """The emulator's state, for tests that count waits, bytes or launches."""
    if not IS_EMULATED:
        pytest.skip("inspects the emulator")
    total_bytes = emulator.state.total_bytes
    yield emulator.state
    emulator.state.total_bytes = total_bytes


@pytest.fixture(params=["cpu", "cuda"])
def backend(request):
    return CPU if request.param == "cpu" else request.getfixturevalue("cuda")


@pytest.fixture
def device(backend):
    """The `device` parameter of each backend in turn."""
    return backend.name


@pytest.fixture(scope="session")
def xgboost():
    """XGBoost 3.4, whose numbers are the ones to match."""
    import xgboost

    if not xgboost.__version__.startswith("3.4."):
        unavailable("parity is with XGBoost 3.4, which needs Python 3.12")
    xgboost.set_config(nthread=1)
    return xgboost


@pytest.fixture(scope="session")
def real_tables():
    """The folder of real tables that GPUBOOST_TABLES names, with its manifest.json."""
    folder = os.environ.get("GPUBOOST_TABLES")
    if not folder:
        pytest.skip("set GPUBOOST_TABLES to a folder of real tables")
    return Path(folder)


def pytest_configure(config):
    config.addinivalue_line("markers", "gpu: runs on a real GPU; given only where there is one")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        chosen = getattr(item, "callspec", None) and item.callspec.params.get("backend")
        if not IS_EMULATED and ("cuda" in item.fixturenames or chosen == "cuda"):
            item.add_marker("gpu")
