"""Everything that prediction needs, on the host."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from gpuboost.data.schema import Schema
from gpuboost.model.forest import Forest
from gpuboost.model.unseen import keep_unseen
from gpuboost.objectives import Objective, complete_params, make_objective
from gpuboost.params import PARAMETERS, Params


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
    # The checked parameters that it was trained with: see `model_params`.
    params: dict[str, Any]
    intercept: np.ndarray  # float64 (n_outputs): the margin that boosting starts from.
    forest: Forest = field(default_factory=Forest.empty)
    linear: Linear | None = None
    classes: np.ndarray | None = None  # The label that each class index stands for.
    has_offset: bool = False  # Trained with a base margin, so its intercept is 0.
    # Named float64 or uint8 vectors that calibrate prediction intervals for exactly these rounds.
    calibration: dict[str, np.ndarray] = field(default_factory=dict)
    # By number of rounds, what the loss has learnt beside the trees. A running fit adds entries.
    loss_states: dict[int, np.ndarray] = field(default_factory=dict)

    @property
    def position_bias(self) -> np.ndarray:
        """The estimate of `lambdarank_unbiased` after the last round; empty if there is none."""
        return self.loss_states.get(self.n_rounds, np.zeros(0))

    @property
    def n_outputs(self) -> int:
        return len(self.intercept)

    @property
    def n_rounds(self) -> int:
        return self.forest.n_rounds if self.linear is None else self.linear.n_rounds

    @property
    def objective(self) -> Objective:
        return make_objective(complete_params(self.params))

    def adopt(self, params: Params) -> None:
        """Take on the parameters that are saved with a model, unless they contradict its shape."""
        implied = make_objective(params).fixed_outputs
        if implied not in (None, self.n_outputs):
            raise ValueError(
                f"The model has {self.n_outputs} outputs, but objective, num_class and any alphas "
                f"call for {implied}."
            )
        is_linear = self.linear is not None
        if (self.n_rounds or is_linear) and is_linear != (params.booster == "gblinear"):
            raise ValueError("booster cannot change between trees and gblinear.")
        self.params = model_params(params)

    def widened(self, schema: Schema) -> "Model":
        """Return this model for a schema with more categories. Its trees say what they did."""
        return replace(self, schema=schema, forest=keep_unseen(self.forest, self.schema, schema))

    def splits(self) -> tuple[np.ndarray, np.ndarray | None]:
        """Return each split's feature and threshold; of a linear model, its features and None."""
        if self.linear is not None:
            return np.arange(self.schema.n_features), None
        is_split = self.forest.left >= 0
        return self.forest.feature[is_split], self.forest.threshold[is_split]

    def categories_of(self, node: int) -> list[int]:
        """Return the codes that go right at a node, without the one for unseen categories."""
        codes = self.forest.categories_of(node)
        known = self.schema.categories.get(int(self.forest.feature[node]))
        return (codes if known is None else codes[codes < len(known)]).tolist()

    def in_range(self, iteration_range: tuple[int, int] | None) -> "Model":
        """Return the rounds of a half-open range; an end of 0 means the last."""
        start, stop = iteration_range or (0, 0)
        if not start and not stop:
            return self
        if not 0 <= start <= (stop or self.n_rounds) <= self.n_rounds:
            raise ValueError(
                f"iteration_range {iteration_range} is outside the model's {self.n_rounds} rounds."
            )
        return self.take_rounds(range(start, stop or self.n_rounds))

    def take_rounds(self, rounds: range) -> "Model":
        if rounds == range(self.n_rounds):
            return replace(self)
        if self.linear is not None:
            raise ValueError("A gblinear model keeps no separate rounds to choose from.")
        return replace(self, forest=self.forest.take_rounds(rounds), calibration={})


# These say where and how one run goes, and nothing about the model that further rounds should give.
_OF_ONE_RUN = (
    "device",
    "nthread",
    "verbosity",
    "memory_limit",
    "process_type",
    "updater",
    "refresh_leaf",
)


def model_params(params: Params) -> dict[str, Any]:
    """Return the parameters that were set and that a model keeps, in the table's order."""
    kept = params.given.difference(params.idle, _OF_ONE_RUN)
    if params.updater is not None and params.tree_method != Params.tree_method:
        kept |= {"tree_method"}
    return {name: getattr(params, name) for name in PARAMETERS if name in kept}
