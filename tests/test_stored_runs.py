"""Estimator pickles, run records and checkpoints of format version 1 still open.

Commit 37279e2 wrote the files in stored_runs/. The record and checkpoint are from:
gpuboost train shops.csv --target price --ignore shop --model shops.json --max-depth 2 --rounds 3
"""

import pickle
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone

import gpuboost as gb
from gpuboost.cli import main, record

STORED = Path(__file__).parent / "stored_runs"
SHOPS = pd.read_csv(STORED / "shops.csv")
X = SHOPS[["size", "shop"]]


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(STORED, tmp_path / "runs"))


def predictions(path, n_rounds=0):
    return gb.Booster(model_file=path).inplace_predict(X, iteration_range=(0, n_rounds))


def test_pickled_estimators_predict_and_fit_again():
    models, expected = pickle.loads((STORED / "estimators.pkl").read_bytes())
    for name, values in expected.items():
        assert models[name].predict(X).tolist() == values
    assert models["classifier"].evals_result()["validation_0"]["logloss"]
    assert repr(models["unfitted"]) == "XGBClassifier(num_class=3, rate_drop=0.1)"
    quantiles = clone(models["quantiles"].set_params(quantile_alpha=[0.1, 0.5, 0.9]))
    assert quantiles.fit(X, SHOPS.price).predict(X).shape == (60, 3)
    assert quantiles.get_booster()._params.learning_rate == 0.5


def test_a_record_repeats_its_run(folder):
    assert main("train --repeat shops.run.json --model again.json".split()) == 0
    np.testing.assert_array_equal(predictions("again.json"), predictions("shops.json"))


def test_a_checkpoint_resumes_in_a_later_release(folder, monkeypatch, capsys):
    monkeypatch.setattr(record, "__version__", "99")
    line = "train shops.csv --target price --ignore shop --max-depth 2 --rounds 6 --model"
    assert main(f"{line} resumed.json --checkpoint shops.checkpoint --resume".split()) == 0
    assert "after round 3" in capsys.readouterr().out
    assert main(f"{line} whole.json".split()) == 0
    np.testing.assert_array_equal(predictions("resumed.json"), predictions("whole.json"))
    np.testing.assert_array_equal(predictions("resumed.json", 3), predictions("shops.json"))


def test_an_objectives_older_name_is_recorded_as_todays(folder):
    line = "train shops.csv --target price --rounds 1 --objective reg:linear --model m.json"
    assert main(line.split()) == 0
    assert record.read_record("m.run.json")[1]["objective"] == "reg:squarederror"
