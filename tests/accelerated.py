"""Runs programs in a new process, with the accelerator or without, and with XGBoost or without."""

import os
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path
from textwrap import dedent

ROOT = Path(__file__).parents[1]
TABLE = """
import numpy as np
X = np.random.default_rng(0).integers(20, size=(300, 4)).astype(float)
Y = X[:, 0] * X[:, 1] / 100 + np.sin(X[:, 2])
TWO, THREE = (Y > 1) * 1, np.digitize(Y, [0.3, 1.5])
"""


def python_without_xgboost(folder):
    """Return the interpreter of an environment that has every other package of this one."""
    venv.create(folder, symlinks=True)
    packages = Path(sysconfig.get_path("purelib", "venv", {"base": folder}))
    for entry in Path(sysconfig.get_path("purelib")).iterdir():
        if not entry.name.lower().startswith("xgboost"):
            (packages / entry.name).symlink_to(entry)
    return folder / "bin/python"


def environment():
    paths = [str(ROOT), *filter(None, [os.environ.get("PYTHONPATH")])]
    quiet = {"MLFLOW_DISABLE_TELEMETRY": "true", "MPLBACKEND": "Agg"}
    return os.environ | quiet | {"PYTHONPATH": os.pathsep.join(paths)}


def python(folder, *words, interpreter=sys.executable, status=0):
    options = {"cwd": folder, "env": environment(), "capture_output": True, "text": True}
    done = subprocess.run([interpreter, *words], timeout=600, **options)
    assert done.returncode == status, done.stdout + done.stderr
    return done


def run(folder, program, accelerated=True, **options):
    """Run a program that has the arrays of TABLE. It makes its own assertions."""
    (folder / "program.py").write_text(TABLE + dedent(program))
    return python(folder, *["-m", "gpuboost.accel"] * accelerated, "program.py", **options)
