"""Libraries that import XGBoost work under the accelerator, even where it is not installed."""

import pytest

from tests.accelerated import python_without_xgboost, run


@pytest.fixture(scope="module")
def alone(tmp_path_factory):
    return python_without_xgboost(tmp_path_factory.mktemp("env"))


def test_shap(tmp_path, alone):
    program = """
        import pandas as pd, shap, xgboost as xgb

        def check(explanation, margins):
            total = explanation.values.sum(axis=1) + explanation.base_values
            np.testing.assert_allclose(total, margins, atol=1e-4)

        frame = pd.DataFrame(X, columns=list("abcd"))
        # shap 0.51, the last for Python 3.11, gives every class the first one's intercept.
        is_old = tuple(map(int, shap.__version__.split(".")[:2])) <= (0, 51)
        for y in (Y, TWO, THREE):
            kind = xgb.XGBRegressor if y is Y else xgb.XGBClassifier
            base_score = 0.5 if is_old and y is THREE else None
            model = kind(n_estimators=5, max_depth=3, base_score=base_score).fit(frame, y)
            margins = model.predict(frame, output_margin=True)
            for explainer in (
                shap.TreeExplainer(model),
                shap.TreeExplainer(model.get_booster()),
                shap.Explainer(model),
                shap.Explainer(model, frame[:50]),  # shap walks the trees itself.
            ):
                assert isinstance(explainer, shap.TreeExplainer)
                check(explainer(frame), margins)
            explainer = shap.TreeExplainer(model)
            pairs = explainer.shap_interaction_values(frame[:9])
            np.testing.assert_allclose(pairs.sum(2), explainer.shap_values(frame[:9]), atol=1e-4)

        frame["d"] = pd.Categorical(np.array(list("uvw"))[THREE])
        booster = xgb.train({"objective": "count:poisson"}, xgb.DMatrix(frame, THREE), 5)
        margins = booster.predict(xgb.DMatrix(frame), output_margin=True)
        check(shap.TreeExplainer(booster)(frame), margins)
    """
    run(tmp_path, program, interpreter=alone)


MLFLOW = """
    import os, pathlib
    os.environ["MLFLOW_ALLOW_FILE_STORE"] = "true"
    import mlflow, xgboost as xgb
    mlflow.set_tracking_uri(pathlib.Path("runs").absolute().as_uri())
"""


def test_mlflow_autolog(tmp_path, alone):
    program = """
    os.environ["MLFLOW_AUTOLOGGING_TESTING"] = "true"  # Raise what it would otherwise only log.
    mlflow.xgboost.autolog()

    def check(set_name, expected):
        logged = mlflow.last_active_run()
        assert logged.data.params["max_depth"] == "2", logged.data.params
        client, run_id = mlflow.MlflowClient(), logged.info.run_id
        assert len(client.get_metric_history(run_id, set_name + "-logloss")) >= 3
        assert "feature_importance_weight.json" in [f.path for f in client.list_artifacts(run_id)]
        assert logged.inputs.dataset_inputs
        served = mlflow.pyfunc.load_model(mlflow.last_logged_model().model_uri)
        np.testing.assert_allclose(served.predict(X), expected)

    data, params = xgb.DMatrix(X, TWO), {"objective": "binary:logistic", "max_depth": 2}
    booster = xgb.train(params, data, 3, evals=[(data, "test")], early_stopping_rounds=2)
    check("test", booster.predict(data))
    model = xgb.XGBClassifier(n_estimators=3, max_depth=2).fit(X, TWO, eval_set=[(X, TWO)])
    check("validation_0", model.predict(X))
    """
    run(tmp_path, MLFLOW + program, interpreter=alone)


def test_a_model_that_mlflow_logged_needs_only_xgboost(xgboost, tmp_path):
    log = """
    model = xgb.XGBRegressor(n_estimators=3).fit(X, Y)
    with mlflow.start_run():
        uris = [
            mlflow.xgboost.log_model(model, name="estimator", input_example=X[:2]).model_uri,
            mlflow.xgboost.log_model(model.get_booster(), name="b", pip_requirements=[]).model_uri,
        ]
    np.savez("logged.npz", uris=uris, expected=model.predict(X))
    """
    load = """
    import sys
    logged = np.load("logged.npz")
    for uri in logged["uris"].tolist():
        predicted = mlflow.pyfunc.load_model(uri).predict(X)
        np.testing.assert_allclose(predicted, logged["expected"], atol=1e-5)
    assert "gpuboost" not in sys.modules
    """
    run(tmp_path, MLFLOW + log)
    run(tmp_path, MLFLOW + load, accelerated=False)
    needs = "".join(path.read_text() for path in tmp_path.rglob("requirements.txt"))
    assert "xgboost==3.4.1" in needs and "gpuboost" not in needs


def test_optunas_pruning_callback(tmp_path, alone):
    program = """
        import optuna, xgboost as xgb
        from optuna_integration import XGBoostPruningCallback as Prune

        data = xgb.DMatrix(X, Y)
        fits = [
            lambda t: xgb.train({}, data, 20, [(data, "v")], callbacks=[Prune(t, "v-rmse")]),
            lambda t: xgb.cv({}, data, 20, callbacks=[Prune(t, "test-rmse")]),
            lambda t: xgb.XGBRegressor(callbacks=[Prune(t, "validation_0-rmse")]).fit(
                X, Y, eval_set=[(X, Y)]
            ),
        ]
        for fit in fits:
            study = optuna.create_study(pruner=optuna.pruners.ThresholdPruner(lower=0.6))
            study.optimize(fit, n_trials=1)
            *earlier, last = study.trials[0].intermediate_values.values()
            assert study.trials[0].state.name == "PRUNED" and last < 0.6 <= min(earlier)
    """
    run(tmp_path, program, interpreter=alone)


def test_flaml(tmp_path, alone):
    program = """
        import pickle
        import gpuboost, pandas as pd
        from flaml import AutoML

        frame = pd.DataFrame(X, columns=list("abcd")).assign(text=np.array(list("uvw"))[THREE])
        for task, y, name in (
            ("classification", THREE, "xgboost"),
            ("regression", Y, "xgb_limitdepth"),
        ):
            search = AutoML()
            search.fit(
                frame, y, task=task, estimator_list=[name], max_iter=5, eval_method="holdout",
                n_jobs=1, seed=0,
            )
            assert isinstance(search.model.estimator, gpuboost.XGBModel)
            assert search.score(frame, y) > 0.7
            assert search.feature_names_in_[search.feature_importances_.argmax()] == "text"
            again = pickle.loads(pickle.dumps(search))
            assert (again.predict(frame) == search.predict(frame)).all()
    """
    run(tmp_path, program, interpreter=alone)
