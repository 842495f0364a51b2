"""The estimators' constructor arguments, and how they become training parameters."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from sklearn.base import BaseEstimator

from gpuboost.callback import TrainingCallback
from gpuboost.params.table import PARAMETERS, describe
from gpuboost.sklearn.constructor import complete_signature, declared_arguments, with_arguments

GivenMetric = str | Callable[..., float]

# The arguments that are no training parameter, or that take more here than in `train`.
_DESCRIPTIONS = {
    "n_estimators": "Boosting rounds; 100 by default. For a random forest, the number of trees.",
    "objective": "The loss: a name, or `f(y_true, margin) -> (grad, hess)`, which must also take "
    "`sample_weight` if the rows have weights.",
    "eval_metric": "A name, a function `f(y_true, y_pred) -> float`, or a list of them.",
    "early_stopping_rounds": "Stop when the last metric on the last evaluation set has not "
    "improved for this many rounds, and keep the best round.",
    "validation_fraction": "Share of rows to hold out when `fit` gets no evaluation set; 0.1 "
    "under early stopping.",
    "maximize": "Whether a higher score is better; needed only for a metric function whose name "
    "does not tell.",
    "class_weight": "For classifiers: a weight for each class as a dict, or 'balanced' to give "
    "all classes the same total. It multiplies the rows' weights, in evaluation sets too.",
    "callbacks": "Objects that see each round; see `gpuboost.callback`.",
    "missing": "The number that stands for a missing value, besides NaN.",
    "enable_categorical": "If false, a column of text or categories is an error.",
    "feature_types": "'c' for each column of category codes, and 'q' for each column of numbers.",
    "feature_weights": "Each column's chance of being drawn by the `colsample_*` parameters.",
    "importance_type": "What `feature_importances_` measures: gain (the default), weight, cover, "
    "total_gain or total_cover.",
    "validate_parameters": "Accepted for XGBoost's sake; parameters are always checked.",
}

# Older programs pass use_label_encoder. Labels always go in and come out as given.
_NOT_FOR_TRAIN = {*_DESCRIPTIONS, "use_label_encoder"} - {*PARAMETERS, "validate_parameters"}


@with_arguments
class XGBoostArguments(BaseEstimator):
    """Those that XGBoost's estimators name too."""

    n_estimators: int | None = None
    objective: str | Callable[..., Any] | None = None
    booster: str | None = None
    learning_rate: float | None = None
    max_depth: int | None = None
    max_leaves: int | None = None
    grow_policy: str | None = None
    tree_method: str | None = None
    max_bin: int | None = None
    gamma: float | None = None
    reg_alpha: float | None = None
    reg_lambda: float | None = None
    min_child_weight: float | None = None
    max_delta_step: float | None = None
    subsample: float | None = None
    sampling_method: str | None = None
    colsample_bytree: float | None = None
    colsample_bylevel: float | None = None
    colsample_bynode: float | None = None
    num_parallel_tree: int | None = None
    scale_pos_weight: float | None = None
    base_score: float | Sequence[float] | None = None
    monotone_constraints: Any = None
    interaction_constraints: Any = None
    multi_strategy: str | None = None
    max_cat_to_onehot: int | None = None
    max_cat_threshold: int | None = None
    missing: float = np.nan
    enable_categorical: bool = True
    feature_types: Sequence[str] | None = None
    feature_weights: Any = None
    importance_type: str | None = None
    eval_metric: GivenMetric | Sequence[GivenMetric] | None = None
    early_stopping_rounds: int | None = None
    callbacks: Sequence[TrainingCallback] | None = None
    random_state: int | np.random.RandomState | np.random.Generator | None = None
    device: str | None = None
    n_jobs: int | None = None
    verbosity: int | None = None
    validate_parameters: bool | None = None


def argument_for(parameter: str) -> str:
    """Return the constructor's name of a training parameter, such as random_state for seed."""
    alias = PARAMETERS[parameter].metadata["alias"]
    return alias if hasattr(XGBoostArguments, alias) else parameter


@with_arguments
class EstimatorArguments(XGBoostArguments):
    """Stores the arguments unchanged, as scikit-learn requires; `fit` checks them."""

    class_weight: Mapping[Any, float] | str | None = None
    maximize: bool | None = None
    validation_fraction: float | None = None
    memory_limit: int | str | None = None
    min_child_samples: int | None = None
    reg_gamma: float | None = None
    sketch_eps: float | None = None
    proposal: str | None = None
    rate_drop: float | None = None
    skip_drop: float | None = None
    one_drop: bool | None = None
    sample_type: str | None = None
    normalize_type: str | None = None
    process_type: str | None = None
    updater: str | None = None
    refresh_leaf: bool | None = None
    feature_selector: str | None = None
    top_k: int | None = None
    num_class: int | None = None
    num_target: int | None = None
    boost_from_average: bool | None = None
    disable_default_eval_metric: bool | None = None
    quantile_alpha: float | Sequence[float] | np.ndarray | None = None
    expectile_alpha: float | Sequence[float] | np.ndarray | None = None
    huber_slope: float | None = None
    tweedie_variance_power: float | None = None
    aft_loss_distribution: str | None = None
    aft_loss_distribution_scale: float | None = None
    lambdarank_pair_method: str | None = None
    lambdarank_num_pair_per_sample: int | None = None
    lambdarank_normalization: bool | None = None
    lambdarank_score_normalization: bool | None = None
    lambdarank_unbiased: bool | None = None
    lambdarank_bias_norm: float | None = None
    ndcg_exp_gain: bool | None = None
    if TYPE_CHECKING:  # Other spellings that programs use, which are kept in `kwargs`.
        eta: float | None = None
        alpha: float | None = None
        min_split_loss: float | None = None
        seed: int | None = None
        nthread: int | None = None
        use_label_encoder: bool | None = None
        gpu_id: int | None = None
        predictor: str | None = None
        silent: int | None = None

    _help = {argument_for(name): describe(name) for name in PARAMETERS} | _DESCRIPTIONS

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        complete_signature(cls)

    def __setstate__(self, state: dict[str, Any]) -> None:
        """A pickle from an earlier release lacks the newer arguments, or has them in `kwargs`."""
        extra = dict(state.get("kwargs", {}))
        named = {n: extra.pop(n, state.get(n, getattr(type(self), n))) for n in _ARGUMENTS}
        super().__setstate__(state | named | ({"kwargs": extra} if "kwargs" in state else {}))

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
        given = {name: getattr(self, name) for name in _ARGUMENTS if name not in _NOT_FOR_TRAIN}
        given |= {k: v for k, v in getattr(self, "kwargs", {}).items() if k not in _NOT_FOR_TRAIN}
        if not isinstance(self.objective, str | None):
            given["objective"] = None
        if not isinstance(self.eval_metric, str):
            names = [metric for metric in self._listed_metrics() if not callable(metric)]
            given["eval_metric"] = names or None
        return given

    def get_num_boosting_rounds(self) -> int:
        """Return the most rounds that `fit` will add."""
        return self._count_estimators()

    def _count_estimators(self, default: int = 100) -> int:
        count = default if self.n_estimators is None else self.n_estimators
        if isinstance(count, bool) or not isinstance(count, int | np.integer) or count < 0:
            raise ValueError(f"n_estimators must be an integer ≥ 0, not {count!r}.")
        return int(count)

    def _listed_metrics(self) -> list[GivenMetric]:
        given = self.eval_metric
        if given is None:
            return []
        return (
            list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
        )


_ARGUMENTS = list(declared_arguments(EstimatorArguments))
