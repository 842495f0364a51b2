"""The estimators' constructor arguments, and how they become training parameters."""

import inspect
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator

from gpuboost.callback import TrainingCallback

Metric = str | Callable[..., float]

_NOT_FOR_TRAIN = {
    "callbacks",
    "early_stopping_rounds",
    "enable_categorical",
    "feature_types",
    "feature_weights",
    "importance_type",
    "maximize",
    "missing",
    "n_estimators",
    "use_label_encoder",  # Older programs pass it. Labels always go in and come out as given.
    "validation_fraction",
}


def _keywords(function: Callable[..., None]) -> dict[str, inspect.Parameter]:
    return dict(inspect.signature(function).parameters)


class Settings(BaseEstimator):
    """Stores the arguments unchanged, as scikit-learn requires; `fit` checks them."""

    def __init__(
        self,
        *,
        n_estimators: int | None = None,
        objective: str | Callable[..., Any] | None = None,
        booster: str | None = None,
        learning_rate: float | None = None,
        max_depth: int | None = None,
        max_leaves: int | None = None,
        grow_policy: str | None = None,
        tree_method: str | None = None,
        max_bin: int | None = None,
        sketch_eps: float | None = None,
        proposal: str | None = None,
        gamma: float | None = None,
        reg_gamma: float | None = None,
        reg_alpha: float | None = None,
        reg_lambda: float | None = None,
        min_child_weight: float | None = None,
        min_child_samples: int | None = None,
        max_delta_step: float | None = None,
        subsample: float | None = None,
        sampling_method: str | None = None,
        colsample_bytree: float | None = None,
        colsample_bylevel: float | None = None,
        colsample_bynode: float | None = None,
        num_parallel_tree: int | None = None,
        scale_pos_weight: float | None = None,
        base_score: float | Sequence[float] | None = None,
        monotone_constraints: Any = None,
        interaction_constraints: Any = None,
        multi_strategy: str | None = None,
        max_cat_to_onehot: int | None = None,
        max_cat_threshold: int | None = None,
        missing: float = np.nan,
        enable_categorical: bool = True,
        feature_types: Sequence[str] | None = None,
        feature_weights: Any = None,
        importance_type: str | None = None,
        eval_metric: Metric | Sequence[Metric] | None = None,
        maximize: bool | None = None,
        early_stopping_rounds: int | None = None,
        validation_fraction: float | None = None,
        callbacks: Sequence[TrainingCallback] | None = None,
        random_state: int | np.random.RandomState | np.random.Generator | None = None,
        device: str | None = None,
        memory_limit: int | str | None = None,
        n_jobs: int | None = None,
        verbosity: int | None = None,
        validate_parameters: bool | None = None,
        **kwargs: Any,
    ) -> None:
        for name, value in dict(locals()).items():
            if name not in ("self", "kwargs"):
                setattr(self, name, value)
        if kwargs:
            self.kwargs = kwargs

    # Of the arguments above, those that the estimators read by name.
    n_estimators: int | None
    objective: str | Callable[..., Any] | None
    missing: float
    enable_categorical: bool
    feature_types: Sequence[str] | None
    feature_weights: Any
    importance_type: str | None
    eval_metric: Metric | Sequence[Metric] | None
    maximize: bool | None
    early_stopping_rounds: int | None
    validation_fraction: float | None
    callbacks: Sequence[TrainingCallback] | None

    def __init_subclass__(cls, **options: Any) -> None:
        """Add to a constructor's signature the arguments that it passes on through **kwargs.

        scikit-learn reads the signature for `get_params`, `clone` and `repr`.
        """
        super().__init_subclass__(**options)
        constructor = vars(cls).get("__init__")
        if not inspect.isfunction(constructor):
            return
        *own, last = _keywords(constructor).values()
        if last.kind is last.VAR_KEYWORD:
            names = {each.name for each in own}
            inherited = [
                each.replace(kind=each.KEYWORD_ONLY)
                for each in _keywords(super(cls, cls).__init__).values()
                if each.name not in names and each.kind is not each.VAR_KEYWORD
            ]
            vars(constructor)["__signature__"] = inspect.Signature([*own, *inherited, last])

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Return the constructor's arguments, those in **kwargs included."""
        return super().get_params(deep) | getattr(self, "kwargs", {})

    def set_params(self, **params: Any) -> Self:
        """Set constructor arguments, or any other training parameter."""
        named = self._get_param_names()
        extra = {k: v for k, v in params.items() if k.partition("__")[0] not in named}
        super().set_params(**{k: v for k, v in params.items() if k not in extra})
        if extra:
            self.kwargs = getattr(self, "kwargs", {}) | extra
        return self

    def get_xgb_params(self) -> dict[str, Any]:
        """Return the parameters that `train` and `cv` take. Functions are left out."""
        # What a user's subclass adds to the constructor is its own business.
        given = {name: getattr(self, name) for name in _TRAINING_ARGUMENTS}
        given |= {k: v for k, v in getattr(self, "kwargs", {}).items() if k not in _NOT_FOR_TRAIN}
        if not isinstance(self.objective, str | None):
            given["objective"] = None
        if not isinstance(self.eval_metric, str):
            names = [metric for metric in self._listed_metrics() if not callable(metric)]
            given["eval_metric"] = names or None
        return given

    def get_num_boosting_rounds(self) -> int:
        return self._count_estimators()

    def _count_estimators(self) -> int:
        count = 100 if self.n_estimators is None else self.n_estimators
        if isinstance(count, bool) or not isinstance(count, int | np.integer) or count < 0:
            raise ValueError(f"n_estimators must be an integer ≥ 0, not {count!r}.")
        return int(count)

    def _listed_metrics(self) -> list[Metric]:
        given = self.eval_metric
        if given is None:
            return []
        return (
            list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
        )


_TRAINING_ARGUMENTS = [name for name in Settings._get_param_names() if name not in _NOT_FOR_TRAIN]
