"""An objective that is registered in one place works through every front end."""

import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import gpuboost as gb
from gpuboost.cli import main
from gpuboost.objectives import OBJECTIVES
from gpuboost.objectives.base import LogLinked, Objective
from gpuboost.objectives.targets import POSITIVE
from tests.support import fit
from tests.test_model_export import run_onnx

FRAME = pd.DataFrame({"level": np.arange(120.0) % 3})
LABEL = np.exp(FRAME.level.to_numpy())
NAME = "reg:logsquared"


def _log_squared(xp, margin, label):
    return margin - xp.log(label), 1.0


class LogSquared(LogLinked):
    default_metric = "rmsle"
    extra_metrics = ("mape",)
    domain = POSITIVE
    derivatives = staticmethod(_log_squared)


@pytest.fixture
def model(monkeypatch, tmp_path):
    monkeypatch.setitem(OBJECTIVES, NAME, LogSquared)
    monkeypatch.chdir(tmp_path)
    return gb.XGBRegressor(objective=NAME, n_estimators=40, device="cpu").fit(FRAME, LABEL)


def test_estimators_files_and_onnx(model):
    model.save_model("m.json")
    loaded = gb.XGBRegressor()
    loaded.load_model("m.json")
    served = run_onnx(loaded.get_booster().to_onnx(), FRAME.to_numpy())[0][:, 0]
    for predicted in model.predict(FRAME), loaded.predict(FRAME), served:
        assert_allclose(predicted, LABEL, rtol=1e-3)
    labels = np.where(LABEL > 2, "high", "low")
    with pytest.raises(ValueError, match=f"For {NAME}, label must be > 0"):
        gb.XGBClassifier(objective=NAME).fit(FRAME, labels)


def test_the_command_line(model, capsys):
    FRAME.assign(y=LABEL).to_csv("t.csv", index=False)
    assert not main(f"train t.csv --target y --model m.json --rounds 40 --objective {NAME}".split())
    assert not main(["predict", "m.json", "t.csv", "--output", "out.csv"])
    assert_allclose(pd.read_csv("out.csv")["prediction"], LABEL, rtol=1e-2)
    capsys.readouterr()
    assert not main(["evaluate", "m.json", "t.csv", "--json"])
    scores = json.loads(capsys.readouterr().out)["scores"]
    assert scores == pytest.approx({"rmsle": 0, "mape": 0}, abs=1e-2)


def test_the_report(model, tmp_path):
    gb.report(model, FRAME, LABEL, "page.html")
    page = (tmp_path / "page.html").read_text("utf-8")
    assert NAME in page
    assert "<b>1</b>R²" in page


def _cube(xp, margin):
    return margin * margin * margin


def test_an_export_refuses_a_link_that_it_cannot_express(monkeypatch):
    class Cubed(Objective):
        default_metric = "rmse"
        link = staticmethod(_cube)
        derivatives = staticmethod(_log_squared)

    monkeypatch.setitem(OBJECTIVES, NAME, Cubed)
    booster = fit(FRAME, LABEL, {"objective": NAME})
    for export in booster.to_onnx, booster.to_treelite:
        with pytest.raises(ValueError, match=f"cannot express .*{NAME}"):
            export()
