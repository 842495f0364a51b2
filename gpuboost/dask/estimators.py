"""The estimators, for Dask collections."""

from functools import partial
from typing import Any, Self

import dask
import numpy as np
from distributed import Client

from gpuboost.backends.state import Array
from gpuboost.booster import Booster
from gpuboost.callback import EvalsLog
from gpuboost.dask.matrix import DaskDMatrix
from gpuboost.dask.partitions import find_client, partitions_of
from gpuboost.dask.prediction import map_predictions
from gpuboost.dask.training import run_plan
from gpuboost.data.labels import find_classes, read_labels
from gpuboost.data.stream import Batch
from gpuboost.sklearn import (
    XGBClassifier,
    XGBModel,
    XGBRanker,
    XGBRegressor,
    XGBRFClassifier,
    XGBRFRegressor,
)
from gpuboost.sklearn.plan import FitPlan, Rows


def _call_locally(
    kind: type[XGBModel],
    missing: float,
    method: str,
    args: tuple[Any, ...],
    options: dict[str, Any],
    booster: Booster,
    batch: Batch,
) -> Array:
    local = kind(missing=missing)
    local._Booster = booster
    margin = {"base_margin": batch["base_margin"]} if "base_margin" in batch else {}
    return getattr(local, method)(batch["data"], *args, **options, **margin)


class _OnDask(XGBModel):
    """Fits on the cluster of `client`, or else on the current one. Predictions are lazy.

    Data that is not a Dask collection is predicted in the calling process.
    """

    _local: type[XGBModel]
    _client: Client | None = None

    @property
    def client(self) -> Client:
        return find_client(self._client)

    @client.setter
    def client(self, client: Client | None) -> None:
        self._client = client

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in super().__getstate__().items() if name != "_client"}

    def _train(self, plan: FitPlan, training: Rows, evals: list[Rows]) -> tuple[Booster, EvalsLog]:
        def matrix(rows: Rows) -> DaskDMatrix:
            return DaskDMatrix(
                self.client,
                rows.X,
                rows.y,
                missing=plan.missing,
                feature_types=plan.feature_types,
                enable_categorical=plan.enable_categorical,
                **rows.info,
            )

        dtrain = matrix(training)
        matrices = [dtrain if rows.is_same(training) else matrix(rows) for rows in evals]
        return run_plan(self.client, plan, dtrain, matrices)

    def _map(self, method: str, X: Any, args: tuple[Any, ...], options: dict[str, Any]) -> Any:
        if not dask.is_dask_collection(X):
            return getattr(self._local, method)(self, X, *args, **options)
        base_margin = options.pop("base_margin", None)
        call = partial(_call_locally, self._local, self.missing, method, args, options)
        return map_predictions(self.get_booster(), call, X, base_margin)

    def predict(self, X: Any, *args: Any, **options: Any) -> Any:
        return self._map("predict", X, args, options)

    def apply(self, X: Any, *args: Any, **options: Any) -> Any:
        return self._map("apply", X, args, options)


class _Scored(_OnDask):
    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Predict on the cluster, and score the predictions in the calling process."""
        return self._local.score(self, X, *dask.compute(y, sample_weight))


def _classes_in(part: Any) -> tuple[np.ndarray, int] | None:
    if not part.shape[0]:
        return None
    labels = read_labels(part)
    return find_classes(labels), 1 if labels.ndim == 1 else labels.shape[1]


class _Classifier(_Scored):
    def _find_classes(self, y: Any) -> tuple[np.ndarray, int]:
        tasks = [dask.delayed(_classes_in)(part) for part in partitions_of(y, "y")]
        found = [each for each in self.client.compute(tasks, sync=True) if each is not None]
        if not found:
            raise ValueError("y has no rows; it needs at least one.")
        return find_classes(read_labels(np.concatenate([each for each, _ in found]))), found[0][1]

    def predict_proba(self, X: Any, *args: Any, **options: Any) -> Any:
        return self._map("predict_proba", X, args, options)

    def decision_function(self, X: Any, **options: Any) -> Any:
        return self._map("decision_function", X, (), options)


class DaskXGBRegressor(_Scored, XGBRegressor):
    """`XGBRegressor` on Dask."""

    _local = XGBRegressor


class DaskXGBRFRegressor(_Scored, XGBRFRegressor):
    """`XGBRFRegressor` on Dask."""

    _local = XGBRFRegressor


class DaskXGBClassifier(_Classifier, XGBClassifier):
    """`XGBClassifier` on Dask."""

    _local = XGBClassifier


class DaskXGBRFClassifier(_Classifier, XGBRFClassifier):
    """`XGBRFClassifier` on Dask."""

    _local = XGBRFClassifier


def _split_off_qid(X: Any, qid: Any) -> tuple[Any, Any]:
    if qid is None and "qid" in getattr(X, "columns", ()):
        return X.drop(columns="qid"), X["qid"]
    return X, qid


class DaskXGBRanker(_OnDask, XGBRanker):
    """`XGBRanker` on Dask. Queries are given by `qid`, or by a frame's column of that name."""

    _local = XGBRanker

    def fit(  # type: ignore[override]
        self,
        X: Any,
        y: Any,
        *,
        qid: Any = None,
        eval_set: Any = None,
        eval_qid: Any = None,
        **options: Any,
    ) -> Self:
        X, qid = _split_off_qid(X, qid)
        if eval_set and eval_qid is None:
            tables, eval_qid = zip(*(_split_off_qid(e[0], None) for e in eval_set), strict=True)
            eval_set = [(table, e[1]) for table, e in zip(tables, eval_set, strict=True)]
        return super().fit(X, y, qid=qid, eval_set=eval_set, eval_qid=eval_qid, **options)

    def score(self, X: Any, y: Any, **options: Any) -> float:
        """Bring the rows to the calling process and score them there."""
        X, y, options = dask.compute(X, y, options)
        return super().score(X, y, **options)
