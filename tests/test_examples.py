"""Every program under examples/ runs, and prints what it is there to show."""

import re
import runpy
import sys
from pathlib import Path

import pytest

EXAMPLES = sorted((Path(__file__).parents[1] / "examples").glob("*.py"))
EXPECTED = {
    "mlflow_tracking": r"Logged [1-9]\d+ rounds.*agree: True",
    "optuna_pruning": r"Pruned [1-9] of 10 trials\nBest RMSE: 1\.",
    "pipeline": r"Test AUC: 0\.[89].*Most important: complaint_rate.*'(stays|leaves)'",
    "serving": r"ONNX Runtime: .*agrees: True\ntreelite: .*agrees: True",
}


@pytest.mark.parametrize("path", EXAMPLES, ids=lambda path: path.stem)
def test_example_runs(path, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", [str(path)])
    for name in ("MLFLOW_DISABLE_TELEMETRY", "MLFLOW_ALLOW_FILE_STORE"):
        monkeypatch.setenv(name, "true")  # So that what an example sets is undone.

    runpy.run_path(str(path), run_name="__main__")

    assert re.search(EXPECTED.get(path.stem, r"\w"), capsys.readouterr().out, re.DOTALL)
