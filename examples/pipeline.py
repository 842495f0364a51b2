"""Tune a pipeline on a frame with text and gaps. Every fit finds its own number of rounds."""

import numpy as np
import pandas as pd
from sklearn.model_selection import GridSearchCV, train_test_split
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import FunctionTransformer

from gpuboost import GPUBoostClassifier


def make_customers(count: int = 2000) -> tuple[pd.DataFrame, np.ndarray]:
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "plan": rng.choice(["basic", "family", "business"], count),
            "months": rng.integers(1, 60, count),
            "complaints": rng.poisson(3, count),
            "bill": np.where(rng.random(count) < 0.1, np.nan, rng.gamma(4, 10, count)),
        }
    )
    risk = 8 * frame.complaints / frame.months + 2 * (frame.plan == "basic") - 2.5
    return frame, np.where(risk + rng.logistic(size=count) > 0, "leaves", "stays")


def add_complaint_rate(frame: pd.DataFrame) -> pd.DataFrame:
    return frame.assign(complaint_rate=frame.complaints / frame.months)


X_train, X_test, y_train, y_test = train_test_split(*make_customers(), random_state=0)

# With no evaluation set, each fit holds out a stratified tenth of its own training rows.
pipeline = Pipeline(
    [
        ("features", FunctionTransformer(add_complaint_rate)),
        ("model", GPUBoostClassifier(n_estimators=500, early_stopping_rounds=5)),
    ]
)
search = GridSearchCV(pipeline, {"model__max_depth": [2, 4]}, scoring="roc_auc", cv=3)
search.fit(X_train, y_train)

model = search.best_estimator_["model"]
print(f"Best: {search.best_params_}, {model.best_iteration + 1} rounds")
print(f"Test AUC: {search.score(X_test, y_test):.3f}")
gains = model.get_booster().get_score(importance_type="total_gain")
print("Most important:", max(gains, key=gains.get))
print("First predictions:", search.predict(X_test[:3]))
