"""The MLflow flavour."""

import os
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import gpuboost as gb

os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
mlflow = pytest.importorskip("mlflow")
flavour = pytest.importorskip("gpuboost.mlflow")

rng = np.random.default_rng(0)
FRAME = pd.DataFrame({"town": rng.choice(["Graz", "Köln", "007"], 200), "area": rng.random(200)})
RENT = FRAME.area + (FRAME.town == "Köln")


@pytest.mark.parametrize("labels", [[1, 2], ["cheap", "dear"]], ids=str)
def test_a_logged_classifier_serves_its_labels_from_text(tmp_path, monkeypatch, labels):
    monkeypatch.setenv("MLFLOW_ALLOW_FILE_STORE", "true")
    monkeypatch.setattr(sys, "path", list(sys.path))
    y = np.array(labels)[(RENT > 0.8) * 1]
    model = gb.GPUBoostClassifier(n_estimators=5).fit(FRAME, y)
    mlflow.set_tracking_uri((tmp_path / "runs").as_uri())
    try:
        with mlflow.start_run(experiment_id=mlflow.create_experiment("rents")):
            uri = flavour.log_model(model, input_example=FRAME[:3]).model_uri
        assert mlflow.pyfunc.load_model(uri).predict(FRAME).tolist() == y.tolist()
        np.testing.assert_array_equal(
            flavour.load_model(uri).predict_proba(FRAME), model.predict_proba(FRAME)
        )
    finally:
        mlflow.set_tracking_uri(None)


def test_the_folder_brings_its_own_gpuboost(tmp_path):
    model = gb.GPUBoostClassifier(n_estimators=2).fit(FRAME, np.where(RENT > 1, "dear", "cheap"))
    flavour.save_model(model, tmp_path / "model", method="predict_proba")
    assert "gpuboost" not in (tmp_path / "model" / "requirements.txt").read_text()
    program = (
        "import mlflow, sys, pandas as pd\n"
        "served = mlflow.pyfunc.load_model('model')\n"
        "print(served.predict(pd.DataFrame({'area': [0.5], 'town': ['Köln']})).dear[0])\n"
        "print(sys.modules['gpuboost'].__file__)"
    )
    printed = subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path, text=True)
    chance, source = printed.splitlines()
    assert float(chance) == model.predict_proba({"area": 0.5, "town": "Köln"})[0, 1]
    assert "model/code/gpuboost" in source


def test_intervals_and_offsets_are_served(tmp_path):
    rows, wheel = FRAME.assign(offset=rng.random(200)), {"pip_requirements": ["./gpuboost.whl"]}
    model = gb.GPUBoostRegressor(n_estimators=5, validation_fraction=0.3)
    model.fit(FRAME, RENT + rows.offset, base_margin=rows.offset)
    options = {"method": "predict_interval", "coverage": 0.8, "base_margin_column": "offset"}
    flavour.save_model(model, tmp_path / "model", **options, **wheel)
    served = mlflow.pyfunc.load_model(str(tmp_path / "model"))
    expected = model.predict_interval(FRAME, 0.8, rows.offset)
    np.testing.assert_array_equal(served.predict(rows)[["lower", "upper"]], expected)
    with pytest.raises(ValueError, match="column 'offset'"):
        served.predict(FRAME)
    with pytest.raises(ValueError, match="method must be one of"):
        flavour.save_model(model, tmp_path / "other", method="predict_proba")
    assert not (tmp_path / "other").exists()
