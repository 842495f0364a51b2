"""The ranker."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Self

import narwhals.stable.v2 as nw
import numpy as np

from gpuboost.booster import Booster
from gpuboost.callback import guess_direction
from gpuboost.explain.baseline import require_offset
from gpuboost.objectives import DEFAULT_OBJECTIVES
from gpuboost.plan import DataSet, FitPlan
from gpuboost.sklearn.base import EvalSet, StartModel, XGBModel, data_sets
from gpuboost.sklearn.constructor import with_arguments
from gpuboost.sklearn.custom import CallableMetrics

_DEFAULT_OBJECTIVE = DEFAULT_OBJECTIVES["ranking"]


def _split_off_qid(X: Any) -> tuple[Any, Any]:
    """Return a frame without its `qid` column, and the column; None if there is none."""
    if isinstance(X, np.ndarray):
        return X, None
    frame = nw.from_native(X, eager_only=True, pass_through=True)
    if isinstance(frame, nw.DataFrame) and "qid" in frame.columns:
        return frame.drop("qid").to_native(), frame["qid"].to_numpy()
    if hasattr(X, "npartitions") and "qid" in getattr(X, "columns", ()):  # Dask's stays lazy.
        return X.drop(columns="qid"), X["qid"]
    return X, None


@with_arguments
class GPUBoostRanker(XGBModel):
    """Gradient boosting that orders the rows of each query, for the best NDCG by default.

    >>> model = GPUBoostRanker().fit(X, relevance, qid=query_ids)
    >>> model.predict(X_new).argsort()[::-1]
    """

    objective = _DEFAULT_OBJECTIVE
    _kind = "ranker"
    _reads_direction = True

    def fit(  # type: ignore[override]
        self,
        X: Any,
        y: Any,
        group: Any = None,
        *,
        qid: Any = None,
        sample_weight: Any = None,
        base_margin: Any = None,
        groups: Any = None,
        time: Any = None,
        eval_set: EvalSet = None,
        eval_group: Sequence[Any] | None = None,
        eval_qid: Sequence[Any] | None = None,
        sample_weight_eval_set: Sequence[Any] | None = None,
        base_margin_eval_set: Sequence[Any] | None = None,
        X_val: Any = None,
        y_val: Any = None,
        qid_val: Any = None,
        sample_weight_val: Any = None,
        base_margin_val: Any = None,
        verbose: bool | int | None = None,
        xgb_model: StartModel = None,
        feature_weights: Any = None,
    ) -> Self:
        """Fit as `XGBModel.fit` does. A query's rows must be together, and weights are by query.

        `group` holds each query's size, and `qid` each row's query. A frame's `qid` column does
        the same, and is split with the rows by scikit-learn's tools. `groups` may keep larger
        sets, such as each user's queries, on one side of a hold-out.
        """
        return self._fit(dict(locals()))

    def _prepared(self, rows: DataSet) -> DataSet:
        X, column = _split_off_qid(rows.X)
        sources = [column, rows.info.get("qid"), rows.info.get("group")]
        if sum(source is not None for source in sources) != 1:
            names = "group or qid" if rows.name == "y" else "eval_group, eval_qid or qid_val"
            raise ValueError(f"Give the queries once: by {names}, or by a frame's qid column.")
        return rows if column is None else replace(rows, X=X, info=rows.info | {"qid": column})

    def _with_task(self, plan: FitPlan, y: Any) -> FitPlan:
        params = {"objective": _DEFAULT_OBJECTIVE} | plan.params
        return super()._with_task(replace(plan, params=params), y)

    def _features(self, X: Any, booster: Booster) -> Any:
        return super()._features(_split_off_qid(X)[0], booster)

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
        """Return the last of `eval_metric`, NDCG by default. A loss is negated."""
        require_offset(self.get_booster(), base_margin)
        rows = self._prepared(*data_sets(locals()))
        data = self._matrix(rows.X, label=y, **rows.info)
        booster, metric = self._best_booster(), self._listed_metrics()[-1:]
        if metric and callable(metric[0]):
            name, score = CallableMetrics([metric[0]])(booster.predict(data), data)[0]
        else:
            name, score = booster.score(data, str(metric[0]) if metric else None).popitem()
        maximize = guess_direction(name) if self.maximize is None else self.maximize
        return score if maximize else -score


@with_arguments
class XGBRanker(GPUBoostRanker):
    """`GPUBoostRanker` under XGBoost's name, which `make_pipeline` uses for the step."""
