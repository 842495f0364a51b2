"""Everything that prediction needs, on the host."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from gpuboost.data.schema import Schema
from gpuboost.model.forest import Forest
from gpuboost.objectives import Objective, make_objective
from gpuboost.params import Params, resolve_params


@dataclass(frozen=True)
class Linear:
    """The linear booster's state. Its margin is the intercept plus bias plus x · weights."""

    weights: np.ndarray  # float64 (n_features, n_outputs)
    bias: np.ndarray  # float64 (n_outputs)
    n_rounds: int


@dataclass
class Model:
    """Arrays are replaced and never changed, so copies may share them."""

    schema: Schema
    # The checked parameters that the model cannot be read without: see MODEL_PARAMS.
    params: dict[str, Any]
    intercept: np.ndarray  # float64 (n_outputs): the margin that boosting starts from.
    forest: Forest = field(default_factory=Forest.empty)
    linear: Linear | None = None
    classes: np.ndarray | None = None  # The label that each class index stands for.
    has_offset: bool = False  # Trained with a base margin, so its intercept is 0.
    # Named float64 vectors that calibrate prediction intervals for exactly these rounds.
    calibration: dict[str, np.ndarray] = field(default_factory=dict)

    @property
    def n_outputs(self) -> int:
        return len(self.intercept)

    @property
    def n_rounds(self) -> int:
        return self.forest.n_rounds if self.linear is None else self.linear.n_rounds

    @property
    def objective(self) -> Objective:
        return make_objective(resolve_params(self.params))

    def adopt(self, params: Params) -> None:
        """Take on the parameters that are saved with a model, unless they contradict its shape."""
        implied = make_objective(params).fixed_outputs
        if implied not in (None, self.n_outputs):
            raise ValueError(
                f"The model has {self.n_outputs} outputs, but objective, num_class and any alphas "
                f"call for {implied}."
            )
        if self.n_rounds and (self.linear is not None) != (params.booster == "gblinear"):
            raise ValueError("booster cannot change between trees and gblinear.")
        self.params = model_params(params)

    def take_rounds(self, rounds: range) -> "Model":
        if rounds == range(self.n_rounds):
            return replace(self)
        if self.linear is not None:
            raise ValueError("A gblinear model keeps no separate rounds to choose from.")
        return replace(self, forest=self.forest.take_rounds(rounds), calibration={})


MODEL_PARAMS = (
    "objective",
    "booster",
    "num_class",
    "num_parallel_tree",
    "multi_strategy",
    "scale_pos_weight",
    "max_delta_step",
    "huber_slope",
    "quantile_alpha",
    "expectile_alpha",
    "tweedie_variance_power",
    "aft_loss_distribution",
    "aft_loss_distribution_scale",
    "lambdarank_pair_method",
    "lambdarank_num_pair_per_sample",
    "lambdarank_normalization",
    "lambdarank_score_normalization",
    "ndcg_exp_gain",
)


def model_params(params: Params) -> dict[str, Any]:
    return {name: getattr(params, name) for name in MODEL_PARAMS if name in params.given}
