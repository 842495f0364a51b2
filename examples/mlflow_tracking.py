"""Track a fit in MLflow, log its model and load it back. Writes ./mlruns, and nothing else."""

import os
from pathlib import Path

os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
os.environ["MLFLOW_ALLOW_FILE_STORE"] = "true"  # A folder needs no server and no database.

import mlflow
import numpy as np
from sklearn.datasets import load_diabetes
from sklearn.model_selection import train_test_split

import gpuboost.mlflow
from gpuboost import GPUBoostRegressor
from gpuboost.integration import MLflowCallback

X, y = load_diabetes(return_X_y=True, as_frame=True)
X_train, X_test, y_train, y_test = train_test_split(X, y, random_state=0)

mlflow.set_tracking_uri(Path("mlruns").absolute().as_uri())
with mlflow.start_run() as run:
    model = GPUBoostRegressor(
        max_depth=2, learning_rate=0.1, early_stopping_rounds=10, callbacks=[MLflowCallback()]
    )
    model.fit(X_train, y_train)
    mlflow.log_metric("test_r2", model.score(X_test, y_test))
    logged = gpuboost.mlflow.log_model(model, name="model")

history = mlflow.MlflowClient().get_metric_history(run.info.run_id, "validation_0-rmse")
print(f"Logged {len(history)} rounds; the best was {model.best_iteration}")
served = mlflow.pyfunc.load_model(logged.model_uri).predict(X_test)
print("Served predictions agree:", np.array_equal(served, model.predict(X_test)))
