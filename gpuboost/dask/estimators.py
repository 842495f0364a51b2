"""The estimators, for Dask collections."""

from functools import partial
from typing import Any

import dask
import numpy as np
from distributed import Client

from gpuboost.backends.state import Array
from gpuboost.booster import Booster
from gpuboost.dask.matrix import DaskDMatrix
from gpuboost.dask.partitions import find_client, partitions_of
from gpuboost.dask.prediction import map_predictions
from gpuboost.dask.training import run_plan
from gpuboost.data.labels import survey_classes
from gpuboost.data.splits import SplitKeys
from gpuboost.data.stream import Batch
from gpuboost.plan import DataSet, Fit, FitPlan, read_sets
from gpuboost.sklearn import (
    XGBClassifier,
    XGBModel,
    XGBRanker,
    XGBRegressor,
    XGBRFClassifier,
    XGBRFRegressor,
)
from gpuboost.sklearn.constructor import with_arguments
from gpuboost.sklearn.fitted import IterationRange


def _predict_locally(
    local: type[XGBModel], missing: float, options: tuple[Any, ...], booster: Booster, batch: Batch
) -> Array:
    estimator = local(missing=missing)
    estimator._Booster = booster
    kind, validate, rounds = options
    return estimator._predict(batch["data"], kind, validate, batch.get("base_margin"), rounds)


class _OnDask(XGBModel):
    """Fits on the cluster of `client`, or else on the current one. Predictions are lazy.

    Data that is not a Dask collection is predicted in the calling process.
    """

    _local: type[XGBModel]
    _client: Client | None = None

    @property
    def client(self) -> Client:
        """The client of the cluster to fit on. It can be set, and is not pickled."""
        return find_client(self._client)

    @client.setter
    def client(self, client: Client | None) -> None:
        self._client = client

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in super().__getstate__().items() if name != "_client"}

    def _split_keys(self, X: Any, groups: Any, time: Any) -> SplitKeys:
        named = [X[key] if _is_column(X, key) else key for key in (groups, time)]
        return SplitKeys.read(None, *dask.compute(*named, scheduler=self.client))

    def _train(self, plan: FitPlan, training: DataSet, evals: list[DataSet]) -> Fit:
        def matrix(rows: DataSet) -> DaskDMatrix:
            options = {name: value for name, value in vars(plan.reader).items() if name != "like"}
            return DaskDMatrix(self.client, rows.X, rows.y, **options, **rows.info)

        self._calibration_rows = None  # The validation rows stay on the workers.
        return run_plan(self.client, plan, *read_sets(matrix, training, evals))

    def _predict(
        self, X: Any, kind: str, validate: bool, base_margin: Any, iteration_range: IterationRange
    ) -> Array:
        if not dask.is_dask_collection(X):
            return super()._predict(X, kind, validate, base_margin, iteration_range)
        options = kind, validate, iteration_range
        call = partial(_predict_locally, self._local, self.missing, options)
        return map_predictions(self.get_booster(), call, X, base_margin)


def _is_column(X: Any, key: Any) -> bool:
    return isinstance(key, str) and key in getattr(X, "columns", ())


class _Scored(_OnDask):
    def score(self, X: Any, y: Any, sample_weight: Any = None, *, base_margin: Any = None) -> float:
        """Predict on the cluster, and score the predictions in the calling process."""
        if len(self.get_booster()._objective.levels) > 1:  # Their score needs the rows here.
            X, base_margin = dask.compute(X, base_margin)
        y, sample_weight = dask.compute(y, sample_weight)
        return self._local.score(self, X, y, sample_weight, base_margin=base_margin)


def _classes_in(part: Any) -> tuple[np.ndarray, int] | None:
    return survey_classes(part) if part.shape[0] else None


class _Classifier(_Scored):
    def _find_classes(self, y: Any) -> tuple[np.ndarray, int]:
        tasks = [dask.delayed(_classes_in)(part) for part in partitions_of(y, "y")]
        found = [each for each in self.client.compute(tasks, sync=True) if each is not None]
        if not found:
            raise ValueError("y has no rows; it needs at least one.")
        return survey_classes(np.concatenate([each for each, _ in found]))[0], found[0][1]


@with_arguments
class DaskXGBRegressor(_Scored, XGBRegressor):
    """`XGBRegressor` for Dask arrays and frames. It fits on `client`, and predicts lazily."""

    _local = XGBRegressor


@with_arguments
class DaskXGBRFRegressor(_Scored, XGBRFRegressor):
    """`XGBRFRegressor` for Dask arrays and frames. It fits on `client`, and predicts lazily."""

    _local = XGBRFRegressor


@with_arguments
class DaskXGBClassifier(_Classifier, XGBClassifier):
    """`XGBClassifier` for Dask arrays and frames. It fits on `client`, and predicts lazily."""

    _local = XGBClassifier


@with_arguments
class DaskXGBRFClassifier(_Classifier, XGBRFClassifier):
    """`XGBRFClassifier` for Dask arrays and frames. It fits on `client`, and predicts lazily."""

    _local = XGBRFClassifier


@with_arguments
class DaskXGBRanker(_OnDask, XGBRanker):
    """`XGBRanker` on Dask. Queries are given by `qid`, or by a frame's column of that name."""

    _local = XGBRanker

    def score(
        self,
        X: Any,
        y: Any,
        *,
        group: Any = None,
        qid: Any = None,
        sample_weight: Any = None,
        base_margin: Any = None,
    ) -> float:
        """Bring the rows to the calling process and score them there."""
        info = {"group": group, "qid": qid, "sample_weight": sample_weight}
        X, y, info = dask.compute(X, y, info | {"base_margin": base_margin})
        return super().score(X, y, **info)
