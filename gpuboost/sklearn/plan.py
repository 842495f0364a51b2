"""One fit, apart from its estimator, so that it can be sent to the workers that hold the rows."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from gpuboost.booster import Booster
from gpuboost.callback import EvalsLog, TrainingCallback
from gpuboost.data.holdout import hold_out
from gpuboost.data.info import RowInfo
from gpuboost.data.labels import encode_labels, read_labels
from gpuboost.data.matrix import DMatrix
from gpuboost.data.reading import read_table
from gpuboost.objectives import make_objective
from gpuboost.params import resolve_params
from gpuboost.sklearn.custom import CallableMetrics, CallableObjective
from gpuboost.training import train


@dataclass(frozen=True, eq=False)
class Rows:
    """A data set as the user gave it."""

    X: Any
    y: Any
    info: dict[str, Any] = field(default_factory=dict)  # weight, base_margin, group and qid.
    name: str = "y"  # For errors.

    def is_same(self, other: "Rows") -> bool:
        names = self.info.keys() | other.info.keys()
        same_info = all(self.info.get(name) is other.info.get(name) for name in names)
        return self.X is other.X and self.y is other.y and same_info


class _RecordClasses(TrainingCallback):
    """Puts the classes in the model before the first round, so that checkpoints have them."""

    can_lag = True

    def __init__(self, classes: np.ndarray | None) -> None:
        self.classes = classes

    def before_training(self, model: Any) -> Any:
        model.model.classes = self.classes
        return model


@dataclass(frozen=True)
class FitPlan:
    params: dict[str, Any]  # Checked, under their main names.
    n_rounds: int
    start: Booster | None
    classes: np.ndarray | None
    missing: float | None
    feature_types: Sequence[str] | None
    enable_categorical: bool
    feature_weights: Any
    objective: CallableObjective | None
    metric: CallableMetrics | None
    validation_fraction: float | None  # Set if rows are to be held out.
    early_stopping_rounds: int | None
    maximize: bool | None
    callbacks: Sequence[TrainingCallback]
    verbose: bool | int

    def matrix(self, rows: Rows) -> DMatrix:
        """Read one data set. The features are not copied."""
        table, schema = read_table(
            rows.X, self.missing, None, self.feature_types, self.enable_categorical
        )
        label = rows.y
        if self.classes is not None:
            label = encode_labels(read_labels(label, rows.name), self.classes, rows.name)
        info = RowInfo(*table.shape).updated(label=label, **rows.info)
        return DMatrix.assemble(table, schema, info)

    def run(self, training: Rows, evals: Sequence[Rows]) -> tuple[Booster, EvalsLog]:
        dtrain = self.matrix(training)
        matrices = [dtrain if rows.is_same(training) else self.matrix(rows) for rows in evals]
        return self.train(dtrain, matrices)

    def train(self, dtrain: DMatrix, evals: Sequence[DMatrix]) -> tuple[Booster, EvalsLog]:
        dtrain.set_info(feature_weights=self.feature_weights)
        if self.validation_fraction is not None:
            params = resolve_params(self.params)
            dtrain, validation = hold_out(
                dtrain,
                self.validation_fraction,
                params.seed,
                stratify=self.classes is not None,
                by_weight=self.objective is None and make_objective(params).is_pointwise,
            )
            evals = [validation]
        log: EvalsLog = {}
        booster = train(
            self.params,
            dtrain,
            self.n_rounds,
            [(data, f"validation_{index}") for index, data in enumerate(evals)],
            obj=self.objective,
            custom_metric=self.metric,
            maximize=self.maximize,
            early_stopping_rounds=self.early_stopping_rounds,
            evals_result=log,
            verbose_eval=self.verbose,
            xgb_model=self.start,
            callbacks=[_RecordClasses(self.classes), *self.callbacks],
        )
        return booster, log
