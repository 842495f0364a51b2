"""`cv`, and what its folds' models say together."""

from collections.abc import Callable, Collection, Mapping, Sequence
from functools import cached_property
from importlib.util import find_spec
from typing import Any, NamedTuple

import numpy as np

from gpuboost.backends import CPU
from gpuboost.backends.state import Array
from gpuboost.booster import Booster
from gpuboost.boosting.custom import CustomObjective
from gpuboost.boosting.evaluation import CustomMetric
from gpuboost.callback import EarlyStopping, EvalsLog, TrainingCallback
from gpuboost.data.labels import are_fractions, is_text, read_labels, survey_classes
from gpuboost.data.matrix import DMatrix, matrix_for
from gpuboost.data.splits import Split, SplitKeys, looks_forward
from gpuboost.explain.curves import plot_metric
from gpuboost.folds import Fold, Folds, run_folds
from gpuboost.model.averaging import average_models
from gpuboost.objectives import objective_class
from gpuboost.output import to_output
from gpuboost.params import DEFAULT_ROUNDS, Given, check_round_count, read_params
from gpuboost.plan import DataSet, FitPlan, decide_labels


class _Parts(NamedTuple):
    history: Any
    predictions: Array
    models: list[Booster]


class CVResult(_Parts):
    """What `cv(..., full_output=True)` returns. It unpacks as (history, predictions, models).

    history
        Each round's scores, which is all that `cv` returns by default.
    predictions
        Each row's prediction from the fold that held it out, or NaN if none did.
    models
        A `Booster` for each fold.
    """

    is_forward = False  # Each fold trains on later rows than the one before it.

    @cached_property
    def booster(self) -> Booster:
        """The mean of the folds' models as one model; for folds by time, the latest one."""
        return self.models[-1] if self.is_forward else average(self.models)

    def _margin(self, X: Any, base_margin: Any) -> Array:
        data = matrix_for(self.booster._model.schema, X, base_margin=base_margin)
        return self.booster.predict(data, output_margin=True)

    def predict(self, X: Any, base_margin: Any = None) -> Array:
        """Predict new rows with `booster`. A frame's classes come back as its labels."""
        booster = self.booster
        if booster._model.classes is not None:
            return decide_labels(booster, self._margin(X, base_margin))
        return booster.predict(matrix_for(booster._model.schema, X, base_margin=base_margin))

    def predict_proba(self, X: Any, base_margin: Any = None) -> Array:
        """Return a column of probabilities for each class, in sorted order."""
        if self.booster._objective.task not in ("binary", "multiclass"):
            raise ValueError(f"Objective {self.booster._params.objective} has no classes.")
        return self.booster._objective.probabilities(self._margin(X, base_margin))

    def plot(self, metric: str | None = None, ax: Any = None) -> Any:
        """Draw a metric by round, with its spread over the folds. Return matplotlib axes."""
        return plot_metric(self.history, metric, ax=ax)


def average(boosters: Sequence[Booster]) -> Booster:
    """Return one ordinary model whose margin is the mean of the boosters' margins."""
    mean = boosters[0].copy()
    mean._model = average_models([booster._model for booster in boosters])
    mean.set_attr(best_iteration=None, best_score=None)
    return mean


def make_models(params: Given, data: DMatrix, splits: Sequence[Split]) -> Folds:
    lead = Booster(params)
    return Folds([Fold(lead.copy(), data, split) for split in splits])


def train_folds(plan: FitPlan, model: Folds, **options: bool) -> tuple[Folds, EvalsLog]:
    """`run_folds`, after which the models know the plan's classes."""
    model, log = run_folds(plan, model, **options)
    for fold in model.folds if plan.classes is not None else ():
        fold.bst._model.classes = plan.classes
    return model, log


def out_of_fold(folds: Sequence[Fold], output_margin: bool = False) -> np.ndarray:
    """Return each row's mean prediction from the folds that held it out, or else NaN."""
    parts = [CPU.to_host(fold.bst.predict(fold.dtest, output_margin)) for fold in folds]
    n_rows, rows = folds[0].data.num_row(), np.concatenate([fold.split[1] for fold in folds])
    totals, counts = np.zeros((n_rows, *parts[0].shape[1:])), np.bincount(rows, minlength=n_rows)
    np.add.at(totals, rows, np.concatenate(parts))
    return (totals.T / np.where(counts, counts, np.nan)).T


def history_of(model: Folds, log: EvalsLog, patience: int | None = None) -> dict[str, list[float]]:
    """Return XGBoost's columns. They end at the best round, unless `patience` never ran out."""
    n_rounds = max((len(pairs) for scores in log.values() for pairs in scores.values()), default=0)
    if model.attr("best_iteration") is not None and n_rounds > model.best_iteration + (
        patience or 0
    ):
        n_rounds = model.best_iteration + 1
    return {
        f"{data}-{metric}-{statistic}": [pair[index] for pair in pairs[:n_rounds]]
        for data, by_metric in log.items()
        for metric, pairs in by_metric.items()
        for index, statistic in enumerate(("mean", "std"))
    }


def _read_frame(plan: FitPlan, X: Any, label: Any, info: dict[str, Any]) -> tuple[FitPlan, DMatrix]:
    """The labels are classes if the objective says so, or if there is none and they are text."""
    if label is None:
        raise TypeError(
            f"dtrain must be a DMatrix, or a {type(X).__name__} with label set to its labels or "
            "to the name of their column."
        )
    if isinstance(label, str):
        import narwhals.stable.v2 as nw

        frame = nw.from_native(X, eager_only=True, pass_through=True)
        if not isinstance(frame, nw.DataFrame) or label not in frame.columns:
            raise ValueError(f"label={label!r} is not the name of a column of the data.")
        X, label = frame.drop(label).to_native(), frame[label].to_native()
    labels, objective = read_labels(label, "label"), plan.params.get("objective")
    task = None if objective is None else objective_class(objective).task
    if task == "ranking" and info["qid"] is None:
        raise ValueError("Ranking needs each row's query: pass qid.")
    has_classes = task == "multiclass" or (task == "binary" and not are_fractions(labels))
    if has_classes or (task is None and is_text(labels)):
        plan = plan.with_classes(*survey_classes(label, "label"), "label")
    return plan, plan.matrix(DataSet(X, label, info, "label"))


def _patience(plan: FitPlan) -> int | None:
    given = [each.rounds for each in plan.callbacks if isinstance(each, EarlyStopping)]
    return min(filter(None, [plan.early_stopping_rounds, *given]), default=None)


def cv(
    params: Given,
    dtrain: Any,
    num_boost_round: int = DEFAULT_ROUNDS,
    nfold: int = 3,
    stratified: bool = False,
    folds: Any = None,
    metrics: str | Collection[str] = (),
    obj: CustomObjective | None = None,
    *,
    maximize: bool | None = None,
    early_stopping_rounds: int | None = None,
    fpreproc: Callable[[DMatrix, DMatrix, Any], tuple[DMatrix, DMatrix, Given]] | None = None,
    as_pandas: bool = True,
    verbose_eval: bool | int | None = None,
    show_stdv: bool = True,
    seed: int = 0,
    callbacks: Sequence[TrainingCallback] | None = None,
    shuffle: bool = True,
    custom_metric: CustomMetric | None = None,
    label: Any = None,
    weight: Any = None,
    base_margin: Any = None,
    qid: Any = None,
    groups: Any = None,
    time: Any = None,
    full_output: bool = False,
) -> Any:
    """Cross-validate: return each round's mean and deviation of the scores over the folds.

    The other arguments are `train`'s.

    Parameters
    ----------
    dtrain, label, weight, base_margin, qid
        A `DMatrix`; or a frame or array, with its labels or the name of their column. Under a
        classification objective, those labels may be of any type.
    nfold, stratified, shuffle, seed
        How many folds, whether each keeps the classes' shares, and how rows are drawn.
    groups, time
        A value for each row, or a column's name. Folds then keep each group whole, or train on
        the past and test on the period after it.
    folds
        A scikit-learn splitter, or a list of (training rows, test rows), in place of `nfold`.
    metrics
        Overrides the `eval_metric` parameter.
    early_stopping_rounds
        When the last test score has not improved for so long, end at its best round.
    fpreproc
        `f(dtrain, dtest, params)`, which returns the three for one fold.
    as_pandas
        Return a frame if pandas is installed, and otherwise a dict of lists.
    full_output
        Return a `CVResult`, which adds out-of-fold predictions, and can predict and plot.
    """
    check_round_count(params, num_boost_round)
    plan = FitPlan(
        params=read_params(params) | read_params({"eval_metric": metrics or None}),
        n_rounds=num_boost_round,
        objective=obj,
        metric=custom_metric,
        keys=SplitKeys.read(dtrain, groups, time),
        early_stopping_rounds=early_stopping_rounds,
        maximize=maximize,
        callbacks=list(callbacks or ()),
        verbose=verbose_eval,
    )
    if not isinstance(dtrain, DMatrix):
        info = {"weight": weight, "base_margin": base_margin, "qid": qid}
        plan, dtrain = _read_frame(plan, dtrain, label, info)
    elif any(given is not None for given in (label, weight, base_margin, qid)):
        raise ValueError("A DMatrix has its own label, weight, base_margin and qid.")
    dtrain = dtrain._for_training()
    splits = plan.folds(
        dtrain, nfold if folds is None else folds, stratify=stratified, shuffle=shuffle, seed=seed
    )
    model = make_models(plan.params, dtrain, splits)
    for fold in model.folds if fpreproc else ():
        own = dict(params) if isinstance(params, Mapping) else list(params)
        fold.dtrain, fold.dtest, own = fpreproc(fold.dtrain, fold.dtest, own)  # type: ignore[misc,assignment]
        fold.bst = Booster(own)
        fold.bst.set_param("eval_metric", metrics or None)
    model, log = train_folds(plan, model, may_share=fpreproc is None, show_stdv=show_stdv)
    history: Any = history_of(model, log, _patience(plan))
    if as_pandas and find_spec("pandas"):
        import pandas

        history = pandas.DataFrame(history)
    if not full_output:
        return history
    predictions = to_output(out_of_fold(model.folds), dtrain._table.home)
    result = CVResult(history, predictions, [fold.bst for fold in model.folds])
    result.is_forward = looks_forward(splits)
    return result
