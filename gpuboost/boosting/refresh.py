"""process_type="update": fits a model's trees to new data, and keeps their splits."""

from dataclasses import replace

import numpy as np

from gpuboost.backends import CPU
from gpuboost.backends.gain import leaf_weight, score_at
from gpuboost.backends.state import Array, Rules
from gpuboost.boosting.custom import CustomObjective, custom_gradients
from gpuboost.boosting.margins import Margins
from gpuboost.boosting.prediction import predict_leaves
from gpuboost.boosting.start import check_rows, start_model
from gpuboost.data.matrix import DMatrix
from gpuboost.growth.constraints import make_rules
from gpuboost.model.forest import Forest
from gpuboost.model.model import Model
from gpuboost.objectives import Objective
from gpuboost.params import Params
from gpuboost.params.kinds import REVISING_UPDATERS


class Reviser:
    """Rebuilds a model round by round. As in XGBoost, rounds that it does not reach are dropped."""

    def __init__(
        self, objective: Objective, model: Model | None, dtrain: DMatrix, is_custom: bool
    ) -> None:
        params = objective.params
        if not set((params.updater or "").split(",")) <= set(REVISING_UPDATERS):
            raise ValueError(
                "process_type='update' needs updater 'refresh', 'prune' or both, "
                f"not {params.updater!r}."
            )
        if model is None or not model.forest.n_trees:
            raise ValueError("process_type='update' needs trees to revise: pass them as xgb_model.")
        self.objective = objective
        self.original = model.forest
        self.data = Margins(params.device, model, dtrain)
        self.backend = self.data.backend
        with self.backend.activate(params.nthread):
            check_rows(self.data.targets, "dtrain")
            empty = replace(model, forest=Forest.empty())
            self.model = start_model(params, objective, empty, dtrain, self.data.targets, is_custom)

    def step(self, params: Params, dtrain: DMatrix, custom: CustomObjective | None) -> Model:
        """Revise the next round, and return the model that ends with it."""
        index = self.model.n_rounds
        if index == self.original.n_rounds:
            raise ValueError(
                f"process_type='update' can revise at most the model's {index} rounds."
            )
        if not self.data.describes(dtrain):
            self.data = Margins(self.backend.name, self.model, dtrain)
        with self.backend.activate(params.nthread):
            margin = self.data.under(self.model)
            gradients = self.backend.xp.empty((*margin.shape, 2), np.float32)
            if custom is None:
                self.objective.gradients(margin, self.data.targets, index, gradients)
            else:
                custom_gradients(self.backend, custom, margin, dtrain, gradients)
            trees = self.original.select_rounds(np.array([index]))
            trees = _revise_round(params, self.model, trees, self.data, gradients)
        self.model = replace(self.model, forest=Forest.join([self.model.forest, trees]))
        return self.model


def _revise_round(
    params: Params, model: Model, trees: Forest, data: Margins, gradients: Array
) -> Forest:
    """Return one round's `trees` after each updater in turn. `model` has the rounds before."""
    rules = make_rules(CPU, params, model.schema, model.n_outputs, 1.0)
    has_scaled_values = not model.schema.absent_is_missing  # XGBoost scales only its leaves.
    for updater in (params.updater or "").split(","):
        if updater == "refresh":
            sums = _node_sums(replace(model, forest=trees), data, gradients)
            trees = _refresh(params, rules, trees, *sums)
            has_scaled_values |= params.refresh_leaf
        elif updater == "prune":
            trees = _prune(params, trees, has_scaled_values)
    return trees


def _node_sums(model: Model, data: Margins, gradients: Array) -> np.ndarray:
    """Return the gradients and hessians of each node's rows, host (2, n_nodes, leaf_size)."""
    backend = data.backend
    trees = model.forest
    leaves = predict_leaves(backend, model, data.table)
    sums = np.zeros((2, len(trees.left), trees.leaf_size))
    for tree, first_output in enumerate(trees.tree_outputs.tolist()):
        start, stop = trees.tree_offsets[tree : tree + 2].tolist()
        leaf = backend.xp.ascontiguousarray(leaves[:, tree])
        for component, column in np.ndindex(2, trees.leaf_size):
            terms = gradients[first_output + column, :, component].astype(np.float64)
            totals = backend.sum_groups(terms, leaf, stop - start, data.targets.collective)
            sums[component, start:stop, column] = backend.to_host(totals)
    if not np.isfinite(sums).all():
        raise ValueError("A gradient or hessian is NaN or beyond 3e38. Rescale the labels.")
    for splits, lefts in reversed(list(trees.split_levels())):
        sums[:, splits] = sums[:, lefts] + sums[:, lefts + 1]
    return sums


def _refresh(params: Params, rules: Rules, trees: Forest, g: np.ndarray, h: np.ndarray) -> Forest:
    weight = leaf_weight(np, rules, g, h)
    if rules.monotone is not None:
        weight = _within_bounds(trees, weight, rules.monotone)
    score = score_at(np, rules, g, h, weight).sum(axis=1)
    gain = np.zeros(len(score))
    for splits, lefts in trees.split_levels():
        gain[splits] = score[lefts] + score[lefts + 1] - score[splits]
    value = weight * (params.learning_rate / params.num_parallel_tree)
    if not params.refresh_leaf:
        value = trees.value
    return replace(trees, value=value, gain=gain, cover=h.sum(axis=1))


def _within_bounds(trees: Forest, weight: np.ndarray, directions: np.ndarray) -> np.ndarray:
    """As in growth, the middle of a constrained split's weights bounds both of its sides."""
    weight = weight.copy()
    lower = np.full(weight.shape, -np.inf)
    upper = np.full(weight.shape, np.inf)
    for splits, lefts in trees.split_levels():
        # An ordered category's split may send its lower values right.
        direction = (directions[trees.feature[splits]] * (1 - 2 * trees.lists(splits, 0)))[:, None]
        pair = weight[[lefts, lefts + 1]].clip(lower[splits], upper[splits])
        middle = pair.mean(axis=0)
        for children, side in ((lefts, -direction), (lefts + 1, direction)):
            lower[children] = np.where(side > 0, middle, lower[splits])
            upper[children] = np.where(side < 0, middle, upper[splits])
            weight[children] = weight[children].clip(lower[children], upper[children])
    return weight


def _prune(params: Params, trees: Forest, has_scaled_values: bool) -> Forest:
    """From the bottom up, undo splits of two leaves that gain too little or lie too deep."""
    is_leaf = trees.left < 0
    value = trees.value.copy()
    stiffness = trees.cover[:, None] / trees.leaf_size + params.reg_lambda
    for depth, (splits, lefts) in reversed(list(enumerate(trees.split_levels()))):
        is_weak = (trees.gain[splits] < params.gamma) | (trees.gain[splits] <= 0)
        is_undone = (
            is_leaf[lefts] & is_leaf[lefts + 1] & (is_weak | (0 < params.max_depth <= depth))
        )
        undone = splits[is_undone]
        is_leaf[undone] = True
        if not has_scaled_values:  # A value times its stiffness is a multiple of the gradient sum.
            children = [lefts[is_undone], lefts[is_undone] + 1]
            pulls = (value[children] * stiffness[children]).sum(axis=0)
            value[undone] = pulls / np.where(stiffness[undone] > 0, stiffness[undone], np.inf)
    return replace(trees, value=value).with_leaves(is_leaf)
