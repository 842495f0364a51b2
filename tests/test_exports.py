"""The package's names are the same to an editor and to a program, and load only when used."""

import ast
import inspect
import subprocess
import sys
from importlib import import_module
from operator import attrgetter
from pathlib import Path

import jedi
import pytest

import gpuboost
from gpuboost.params import PARAMETERS


def declared():
    """Return what a type checker sees: each name, and the module that it comes from."""
    tree = ast.parse(Path(gpuboost.__file__).read_text())
    (branch,) = (node for node in tree.body if isinstance(node, ast.If))
    assert ast.unparse(branch.test) == "TYPE_CHECKING"
    # Only `import name as name` exports a name from a typed package.
    return {alias.asname: node.module for node in branch.body for alias in node.names}


def test_an_editor_sees_the_objects_that_a_program_gets():
    assert set(declared()) == set(dir(gpuboost)) - {"__version__"}
    for name, module in declared().items():
        assert getattr(gpuboost, name) is getattr(import_module(module), name)


def test_importing_the_package_loads_nothing_else():
    heavy = "numpy", "cupy", "sklearn", "gpuboost."
    program = f"import sys, gpuboost; print([m for m in sys.modules if m.startswith({heavy})])"
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "[]"


def test_build_info_says_whether_a_gpu_can_be_used(device):
    info = gpuboost.build_info()
    assert info["USE_CUDA"] == info["DEVICE"].startswith("cuda")
    assert info["USE_CUDA"] or device == "cpu"
    assert info["GPUBOOST_VERSION"] == gpuboost.__version__


@pytest.mark.parametrize(
    "name", [*(n for n in gpuboost.__all__ if n.startswith(("XGB", "GPU"))), "dask.DaskXGBRanker"]
)
def test_an_editor_completes_every_parameter_of_an_estimator(name):
    project = jedi.Project(Path(gpuboost.__file__).parents[1])
    (shown,) = jedi.Script(f"import gpuboost\ngpuboost.{name}(", project=project).get_signatures()
    completed = {each.name for each in shown.params}
    named = set(inspect.signature(attrgetter(name)(gpuboost)).parameters) - {"kwargs"}
    assert named <= completed
    assert all({key, entry.metadata["alias"]} & named for key, entry in PARAMETERS.items())
