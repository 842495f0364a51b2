"""The Optuna and MLflow callbacks."""

import optuna
import pytest
from sklearn.base import clone

import gpuboost as gb
from gpuboost.integration import MLflowCallback, OptunaPruningCallback
from tests.support import low_cardinality

X, Y = low_cardinality(200)
PARAMS = {"max_depth": 2, "device": "cpu"}


def by_train(callback):
    data, log = gb.DMatrix(X, Y), {}
    gb.train(PARAMS, data, 5, [(data, "test")], evals_result=log, callbacks=[callback])
    return "test-rmse", log["test"]["rmse"]


def by_cv(callback):
    history = gb.cv(PARAMS, gb.DMatrix(X, Y), 5, callbacks=[callback])
    return "test-rmse", history["test-rmse-mean"].tolist()


def by_estimator(callback):
    model = gb.XGBRegressor(**PARAMS, n_estimators=5, validation_fraction=0.2, callbacks=[callback])
    return "validation_0-rmse", clone(model).fit(X, Y).evals_result()["validation_0"]["rmse"]


every_interface = pytest.mark.parametrize("run", [by_train, by_cv, by_estimator])


@every_interface
def test_optuna_gets_the_scores(run):
    study = optuna.create_study()
    _, scores = run(OptunaPruningCallback(study.ask(), interval=2))
    assert study.trials[0].intermediate_values == {0: scores[0], 2: scores[2], 4: scores[4]}


@every_interface
def test_optuna_prunes(run):
    study = optuna.create_study(pruner=optuna.pruners.ThresholdPruner(upper=0, n_warmup_steps=2))
    study.optimize(lambda trial: run(OptunaPruningCallback(trial))[1][-1], n_trials=1)
    assert study.trials[0].state == optuna.trial.TrialState.PRUNED
    assert study.trials[0].last_step == 2


def test_optuna_misuse_is_refused():
    trial = optuna.create_study(direction="maximize").ask()
    with pytest.raises(ValueError, match="maximize, but a lower rmse is better"):
        by_train(OptunaPruningCallback(trial))
    with pytest.raises(ValueError, match=r"'valid-rmse' is not one of \['test-rmse'\]"):
        by_train(OptunaPruningCallback(trial, "valid-rmse"))
    with pytest.raises(ValueError, match="needs an evaluation set"):
        gb.XGBRegressor(callbacks=[OptunaPruningCallback(trial)]).fit(X, Y)


@pytest.fixture
def mlflow(tmp_path, monkeypatch):
    """MLflow, tracking to a temporary folder."""
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    monkeypatch.setenv("MLFLOW_ALLOW_FILE_STORE", "true")
    import mlflow

    mlflow.set_tracking_uri((tmp_path / "mlruns").as_uri())
    yield mlflow
    mlflow.set_tracking_uri(None)


@every_interface
def test_mlflow_gets_the_parameters_and_scores(mlflow, run):
    with mlflow.start_run() as started:
        name, scores = run(MLflowCallback(prefix="a/"))
    client, run_id = mlflow.MlflowClient(), started.info.run_id
    history = client.get_metric_history(run_id, f"a/{name}")
    assert [(each.step, each.value) for each in history] == list(enumerate(scores))
    assert client.get_run(run_id).data.params["a/max_depth"] == "2"


def test_mlflow_takes_a_run_id_and_any_metric_name(mlflow):
    model = gb.XGBClassifier(n_estimators=1, eval_metric="error@0.7", callbacks=[MLflowCallback()])
    with pytest.raises(ValueError, match="start_run"):
        model.fit(X, Y > 0)
    run_id = mlflow.MlflowClient().create_run("0").info.run_id
    model.set_params(callbacks=[MLflowCallback(run_id)]).fit(X, Y > 0, X_val=X, y_val=Y > 0)
    assert list(mlflow.get_run(run_id).data.metrics) == ["validation_0-error_at_0.7"]
