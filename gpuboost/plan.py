"""How a fit is set up, for every front end: its classes, hold-out, folds and stopping."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, TypeVar

import numpy as np

from gpuboost.backends import CPU, home_of
from gpuboost.backends.state import Array
from gpuboost.booster import Booster
from gpuboost.boosting.custom import CustomObjective
from gpuboost.boosting.evaluation import CustomMetric
from gpuboost.callback import EarlyStopping, EvalsLog, TrainingCallback
from gpuboost.data.batches import Reader
from gpuboost.data.labels import decode_labels, encode_labels, read_labels
from gpuboost.data.matrix import DMatrix
from gpuboost.data.splits import NO_KEYS, Split, SplitKeys, hold_out, make_folds
from gpuboost.model.model import Model
from gpuboost.objectives import DEFAULT_OBJECTIVES, complete_params, objective_class
from gpuboost.params import Params
from gpuboost.training import train

VALIDATION_FRACTION = 0.1

ClassWeight = Mapping[Any, float] | str
Matrix = TypeVar("Matrix")


@dataclass(frozen=True, eq=False)
class DataSet:
    """Rows as the user gave them."""

    X: Any
    y: Any
    info: dict[str, Any] = field(default_factory=dict)  # weight, base_margin, group and qid.
    name: str = "y"  # For errors.

    def is_same(self, other: "DataSet") -> bool:
        names = self.info.keys() | other.info.keys()
        same_info = all(self.info.get(name) is other.info.get(name) for name in names)
        return self.X is other.X and self.y is other.y and same_info


class Fit(NamedTuple):
    booster: Booster
    log: EvalsLog
    unseen: DMatrix | None = None  # The last evaluation set that is not the training data.


def read_sets(
    read: Callable[[DataSet], Matrix], training: DataSet, evals: Sequence[DataSet]
) -> tuple[Matrix, list[tuple[Matrix, str]]]:
    """Read the training rows and the evaluation sets, which are validation_0, 1, …"""
    dtrain = read(training)
    matrices = [dtrain if rows.is_same(training) else read(rows) for rows in evals]
    return dtrain, [(data, f"validation_{index}") for index, data in enumerate(matrices)]


def classes_of(model: Model) -> np.ndarray:
    """Return a classifier's labels. A model that was trained on indices has those."""
    if model.classes is not None:
        return model.classes
    return np.arange(model.n_outputs if model.objective.is_multiclass else 2)


def decide_labels(booster: Booster, margin: Array) -> Array:
    """Return the label that a classifier gives each row of `predict`'s margins."""
    return decode_labels(booster._objective.decide(margin), classes_of(booster._model))


def _are_indices(classes: np.ndarray, count: int) -> bool:
    return classes.dtype.kind in "biuf" and bool(np.isin(classes, np.arange(count)).all())


def weight_removes_rows(params: Params) -> bool:
    """Whether rows of weight 0 are as good as absent, so that a split needs no copy."""
    return params.tree_method == "hist" and objective_class(params.objective).is_pointwise


class _RecordClasses(TrainingCallback):
    """Puts the classes in the model before the first round, so that checkpoints have them."""

    can_lag = True

    def __init__(self, classes: np.ndarray) -> None:
        self.classes = classes

    def before_training(self, model: Any) -> Any:
        model._model.classes = self.classes
        return model


@dataclass(frozen=True)
class FitPlan:
    """One fit without its rows, so that it can be sent to the workers that hold them."""

    params: dict[str, Any]  # Checked, under their main names.
    n_rounds: int = 0
    start: Booster | None = None
    reader: Reader = field(default_factory=Reader)
    classes: np.ndarray | None = None
    class_weight: ClassWeight | None = None
    feature_weights: Any = None
    objective: CustomObjective | None = None
    metric: CustomMetric | None = None
    validation_fraction: float | None = None  # Set if rows are to be held out.
    keys: SplitKeys = NO_KEYS
    early_stopping_rounds: int | None = None
    maximize: bool | None = None
    callbacks: Sequence[TrainingCallback] = ()
    verbose: bool | int | None = False
    train_function: Callable[..., Booster] = train

    @property
    def resolved(self) -> Params:
        """The parameters in force: the given ones, then those of `start`, then the defaults."""
        return complete_params(
            ({} if self.start is None else self.start._model.params) | self.params
        )

    # Classes.

    def with_classes(self, found: np.ndarray, n_labels: int = 1, name: str = "y") -> "FitPlan":
        """Return the plan of a classifier for these distinct labels, `n_labels` of them a row."""
        params, usual = dict(self.params), DEFAULT_OBJECTIVES["binary"]
        objective = params.setdefault("objective", usual)
        is_multiclass = objective_class(objective).is_multiclass
        if n_labels > 1 and (is_multiclass or not _are_indices(found, 2)):
            raise ValueError(
                f"{name} has {n_labels} columns, which needs a binary objective and only 0 and 1."
            )
        classes = self._all_classes(found, name)
        asks_for_classes = self.objective is not None and "num_class" in params
        if not is_multiclass and (asks_for_classes or (objective == usual and len(classes) > 2)):
            params["objective"], is_multiclass = DEFAULT_OBJECTIVES["multiclass"], True
        if is_multiclass:
            params["num_class"] = len(classes)
        elif len(classes) > 2:
            raise ValueError(
                f"{name} has {len(classes)} classes, too many for objective {objective}."
            )
        return replace(self, params=params, classes=classes)

    def _all_classes(self, found: np.ndarray, name: str) -> np.ndarray:
        """Add the classes that this data lacks, but that the model or `num_class` calls for."""
        wanted, source = self.params.get("num_class", 0), "num_class is"
        if self.start is not None:
            if self.start._model.classes is not None:
                return self.start._model.classes
            wanted, source = len(classes_of(self.start._model)), "xgb_model has"
        count = max(wanted, 2)
        if len(found) < count and _are_indices(found, count):
            return np.arange(count).astype(found.dtype)
        if len(found) < 2:
            raise ValueError(
                f"{name} has only one class, {found.tolist()}; a classifier needs two."
            )
        if wanted > 1 and len(found) != wanted:
            raise ValueError(f"{name} has {len(found)} classes, but {source} {wanted}.")
        return found

    def _class_factors(self, data: DMatrix) -> np.ndarray:
        assert self.classes is not None and data._info.label is not None
        given, labels = self.class_weight, self.classes.tolist()
        if data._info.label.shape[1] > 1:
            raise ValueError("class_weight needs one label a row; use sample_weight.")
        if isinstance(given, Mapping):
            for label in given.keys() - set(labels):
                raise ValueError(f"class_weight has {label!r}, but the classes are {labels[:10]}.")
            factors = np.array([given.get(label, 1) for label in labels], float)
            if not (np.isfinite(factors) & (factors >= 0)).all():
                raise ValueError(f"class_weight must be finite and ≥ 0, not {given}.")
            return factors
        if not isinstance(given, str) or given != "balanced":
            raise ValueError(f"class_weight must be 'balanced' or a dict by class, not {given!r}.")
        weight = None if data._info.weight is None else CPU.to_host(data._info.weight)
        own = np.bincount(CPU.to_host(data._info.label)[:, 0].astype(np.intp), weight, len(labels))
        totals = np.sum(data._collective.gather(own), axis=0)
        return totals.sum() / np.count_nonzero(totals) / np.where(totals > 0, totals, totals.max())

    def weigh(self, matrices: Sequence[DMatrix]) -> list[DMatrix]:
        """Return a training matrix and its evaluation sets with `class_weight` in their weights."""
        if self.class_weight is None:
            return list(matrices)
        factors = self._class_factors(matrices[0])
        weighed = {data: _with_factors(data, factors) for data in dict.fromkeys(matrices)}
        return [weighed[data] for data in matrices]

    def encode(self, y: Any, name: str = "y") -> Any:
        """Return the labels to train on: class indices, if there are classes."""
        if self.classes is None:
            return y
        return encode_labels(read_labels(y, name), self.classes, name)

    def matrix(self, rows: DataSet) -> DMatrix:
        """Read one data set. The features are not copied."""
        table, schema = self.reader.read({"data": rows.X})
        return DMatrix._of(table, schema, label=self.encode(rows.y, rows.name), **rows.info)

    # Validation.

    def with_hold_out(self, has_evals: bool) -> "FitPlan":
        """Return the plan with rows set aside, if it stops early and has no evaluation set."""
        if has_evals and self.validation_fraction is not None:
            raise ValueError("Give validation_fraction or an evaluation set, not both.")
        stops = self.early_stopping_rounds or any(
            isinstance(callback, EarlyStopping) for callback in self.callbacks
        )
        if stops and not has_evals and self.validation_fraction is None:
            return replace(self, validation_fraction=VALIDATION_FRACTION)
        if self.keys and self.validation_fraction is None:
            raise ValueError(
                "groups and time choose the rows to hold out, and this fit holds out none. Set "
                "early_stopping_rounds or validation_fraction, and give no evaluation set."
            )
        return self

    def hold_out(self, data: DMatrix) -> tuple[DMatrix, DMatrix | None]:
        """Return the matrix to train on, and the rows held out of it."""
        if self.validation_fraction is None:
            return data, None
        params = self.resolved
        is_plain = self.objective is None and data._info.query_offsets is None
        return hold_out(
            data,
            self.validation_fraction,
            params.seed,
            self.keys,
            stratify=self.classes is not None,
            by_weight=is_plain and weight_removes_rows(params),
        )

    def folds(
        self,
        data: DMatrix,
        folds: Any,
        *,
        stratify: bool | None = None,
        shuffle: bool = True,
        seed: int | None = None,
    ) -> list[Split]:
        """`folds` is a count, a splitter or a list. Classes are stratified unless told not to."""
        if stratify is None:
            stratify = self.classes is not None and data._info.query_offsets is None
        seed = self.params.get("seed", 0) if seed is None else seed
        return make_folds(data, folds, seed, self.keys, stratify=stratify, shuffle=shuffle)

    # Training.

    def fit(self, dtrain: DMatrix, evals: Sequence[tuple[DMatrix, str]]) -> Fit:
        """Weigh the classes, hold rows out and train."""
        dtrain.set_info(feature_weights=self.feature_weights)
        dtrain, *matrices = self.weigh([dtrain, *(data for data, _ in evals)])
        dtrain, held = self.hold_out(dtrain)
        named = [(data, name) for data, (_, name) in zip(matrices, evals, strict=True)]
        return self.train(dtrain, named if held is None else [(held, "validation_0")])

    def train(self, dtrain: DMatrix, evals: Sequence[tuple[DMatrix, str]] = ()) -> Fit:
        """Train on the matrices as they are."""
        log: EvalsLog = {}
        recording = [] if self.classes is None else [_RecordClasses(self.classes)]
        booster = self.train_function(
            self.params,
            dtrain,
            self.n_rounds,
            evals=evals,
            obj=self.objective,
            custom_metric=self.metric,
            maximize=self.maximize,
            early_stopping_rounds=self.early_stopping_rounds,
            evals_result=log,
            verbose_eval=self.verbose,
            xgb_model=self.start,
            callbacks=[*recording, *self.callbacks],
        )
        others = [data for data, _ in evals if not _repeats(data, dtrain)]
        return Fit(booster, log, others[-1] if others else None)


def _repeats(data: DMatrix, dtrain: DMatrix) -> bool:
    """Whether an evaluation set is the training data, or by its labels a copy of it."""
    if data is dtrain or data.num_row() != dtrain.num_row():
        return data is dtrain
    first, second = data._info.label, dtrain._info.label
    if first is None or second is None:
        return True
    return np.array_equal(CPU.to_host(first), CPU.to_host(second))


def _with_factors(data: DMatrix, factors: np.ndarray) -> DMatrix:
    info, home = data._info, home_of(data._info.label)
    assert info.label is not None
    with home.activate():
        weight = home.to_device(factors)[info.label[:, 0].astype(np.intp)]
        if info.weight is not None:
            weight *= home.to_device(info.weight)
    return data._with_info(weight=weight)
