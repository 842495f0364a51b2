"""How every estimator is fitted."""

import sys
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, ClassVar, Self

from sklearn.utils import Tags

from gpuboost.booster import Booster, ModelSource
from gpuboost.data.batches import Reader
from gpuboost.data.splits import SplitKeys
from gpuboost.errors import ParameterWarning, warn
from gpuboost.objectives import DEFAULT_OBJECTIVES, objective_class
from gpuboost.params import read_params
from gpuboost.plan import DataSet, Fit, FitPlan, read_sets
from gpuboost.sklearn.constructor import with_arguments
from gpuboost.sklearn.custom import CallableMetrics, CallableObjective
from gpuboost.sklearn.fitted import FittedModel

EvalSet = Sequence[tuple[Any, Any]] | None
StartModel = FittedModel | Booster | ModelSource | None

# A matrix's field: its arguments of `fit` for the training rows, for eval_set and for X_val.
_FIELDS = {
    "weight": ("sample_weight", "sample_weight_eval_set", "sample_weight_val"),
    "base_margin": ("base_margin", "base_margin_eval_set", "base_margin_val"),
    "group": ("group", "eval_group", ""),
    "qid": ("qid", "eval_qid", "qid_val"),
}
_DEFAULTS = [DEFAULT_OBJECTIVES[task] for task in ("regression", "binary", "ranking")]


def _would_change_link(objective: str | None, start: Booster) -> bool:
    """Whether an estimator's default objective would give a model's margins another meaning."""
    if objective is None or objective not in _DEFAULTS:
        return False
    default, own = objective_class(objective), start._objective
    is_arranged = own.arrangement is not None and start._model.n_outputs > 1
    return is_arranged or default.link is not own.link


def data_sets(arguments: dict[str, Any]) -> list[DataSet]:
    """Return the training rows and then each evaluation set, from the arguments of a `fit`."""

    def fields(form: int) -> dict[str, Any]:
        return {field: arguments.get(names[form]) for field, names in _FIELDS.items()}

    pairs = [] if arguments.get("eval_set") is None else list(arguments["eval_set"])
    if not all(isinstance(pair, tuple | list) and len(pair) == 2 for pair in pairs):
        raise ValueError("eval_set must be a list of (X, y) pairs, such as [(X_val, y_val)].")
    evals = [DataSet(X, y, {}, f"y of eval_set[{index}]") for index, (X, y) in enumerate(pairs)]
    for field, values in fields(1).items():
        if values is not None and len(values) != len(evals):
            name = _FIELDS[field][1]
            raise ValueError(f"{name} has {len(values)} entries, but eval_set has {len(evals)}.")
        for rows, value in () if values is None else zip(evals, values, strict=True):
            rows.info[field] = value
    if any(rows.y is None for rows in evals):
        raise ValueError("Each pair of eval_set needs labels, but one has y=None.")
    single = DataSet(arguments.get("X_val"), arguments.get("y_val"), fields(2), "y_val")
    if any(part is not None for part in (single.X, single.y, *single.info.values())):
        if single.X is None or single.y is None:
            raise ValueError("A validation set needs both X_val and y_val.")
        evals.append(single)
    return [DataSet(arguments["X"], arguments["y"], fields(0)), *evals]


@with_arguments
class XGBModel(FittedModel):
    """The base of all estimators. By itself it fits any objective that takes numbers as labels."""

    # Under metadata routing, a search's groups go to its splitter alone unless asked for.
    __metadata_request__fit: ClassVar[dict[str, bool]] = {"groups": False}
    _reads_direction = False  # Uses `maximize` for more than early stopping.

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        inputs = tags.input_tags
        inputs.allow_nan = inputs.sparse = inputs.categorical = inputs.string = True
        tags.target_tags.required = True
        return tags

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        base_margin: Any = None,
        groups: Any = None,
        time: Any = None,
        eval_set: EvalSet = None,
        sample_weight_eval_set: Sequence[Any] | None = None,
        base_margin_eval_set: Sequence[Any] | None = None,
        X_val: Any = None,
        y_val: Any = None,
        sample_weight_val: Any = None,
        base_margin_val: Any = None,
        verbose: bool | int | None = None,
        xgb_model: StartModel = None,
        feature_weights: Any = None,
    ) -> Self:
        """Fit a new model, or add `n_estimators` rounds to a copy of `xgb_model`.

        Parameters
        ----------
        X, y
            A frame, array or sparse matrix on any device, and its labels.
        sample_weight
            Each row's weight.
        base_margin
            Each row's offset, such as the logarithm of its exposure. Evaluation sets need one too.
        groups, time
            A value for each row, or the name of a column of `X`. When rows are held out for early
            stopping, they are then whole groups, or the latest rows.
        eval_set, sample_weight_eval_set, base_margin_eval_set
            A list of (X, y) to score after each round, and lists of their weights and offsets.
        X_val, y_val, sample_weight_val, base_margin_val
            One more such set, in a form that a Pipeline can transform.
        verbose
            Print the scores every so many rounds; by default every round of a given set.
        xgb_model
            An estimator, a `Booster` or a model file to go on from.
        feature_weights
            As in the constructor.
        """
        return self._fit(dict(locals()))

    def _prepared(self, rows: DataSet) -> DataSet:
        return rows

    def _split_keys(self, X: Any, groups: Any, time: Any) -> SplitKeys:
        return SplitKeys.read(X, groups, time)

    def _fit(self, arguments: dict[str, Any]) -> Self:
        """`arguments` are those of `fit`, by name."""
        training, *evals = map(self._prepared, data_sets(arguments))
        keys = self._split_keys(arguments["X"], arguments["groups"], arguments["time"])
        for rows in evals:
            self._check_array(rows.X)
        plan = self._plan(training, arguments["xgb_model"], arguments["feature_weights"])
        verbose = bool(evals) if arguments["verbose"] is None else arguments["verbose"]
        plan = replace(plan, keys=keys, verbose=verbose)
        fit = self._train(plan.with_hold_out(bool(evals)), training, evals)
        self._Booster, self.evals_result_ = fit.booster, fit.log
        return self

    def _plan(self, training: DataSet, xgb_model: StartModel, feature_weights: Any) -> FitPlan:
        if training.y is None:
            raise ValueError(
                f"{type(self).__name__} requires y to be passed, but the target y is None."
            )
        self._check_array(training.X)
        if feature_weights is not None and self.feature_weights is not None:
            raise ValueError("Give feature_weights to the constructor or to fit, not to both.")
        if (
            self.maximize is not None
            and not self.early_stopping_rounds
            and not self._reads_direction
        ):
            raise ValueError(
                "maximize needs early_stopping_rounds; the EarlyStopping callback has its own."
            )
        start = xgb_model.get_booster() if isinstance(xgb_model, FittedModel) else xgb_model
        if start is not None and not isinstance(start, Booster):
            start = Booster(model_file=start)
        named = None if callable(self.objective) else self.objective  # Not an earlier fit's.
        params = read_params(self.get_xgb_params() | {"objective": named})
        if start is not None and _would_change_link(params.get("objective"), start):
            params["objective"] = start._params.objective
        functions = [metric for metric in self._listed_metrics() if callable(metric)]
        plan = FitPlan(
            params=params,
            n_rounds=self.get_num_boosting_rounds(),
            start=start,
            reader=Reader(self._marker(), None, self.feature_types, self.enable_categorical),
            feature_weights=self.feature_weights if feature_weights is None else feature_weights,
            objective=CallableObjective(self.objective) if callable(self.objective) else None,
            metric=CallableMetrics(functions) if functions else None,
            validation_fraction=self.validation_fraction,
            early_stopping_rounds=self.early_stopping_rounds,
            maximize=self.maximize,
            callbacks=list(self.callbacks or ()),
        )
        return self._with_task(plan, training.y)

    def _with_task(self, plan: FitPlan, y: Any) -> FitPlan:
        """Complete the plan for this kind of estimator."""
        if self.class_weight is not None:
            message = f"class_weight is ignored: a {type(self).__name__} has no classes."
            warn(message, ParameterWarning)
        return plan

    def _train(self, plan: FitPlan, training: DataSet, evals: list[DataSet]) -> Fit:
        # MLflow's autolog replaces this name, as it does in XGBoost.
        plan = replace(plan, train_function=sys.modules["gpuboost.sklearn"].train)
        return plan.fit(*read_sets(plan.matrix, training, evals))
