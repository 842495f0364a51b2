"""Predictions and leaves in the shapes that users get."""

import numpy as np

from gpuboost.backends import prediction_backend
from gpuboost.backends.protocol import Backend
from gpuboost.backends.state import Array
from gpuboost.boosting.prediction import predict_leaves, predict_margin
from gpuboost.data.table import Table
from gpuboost.model.model import Model
from gpuboost.objectives import Objective
from gpuboost.output import by_row, to_output
from gpuboost.params import Params


def as_predictions(
    objective: Objective,
    backend: Backend,
    margin: Array,
    home: Backend,
    as_margin: bool,
    strict_shape: bool,
) -> Array:
    """Return (n_outputs, n_rows) of the active backend by row on `home`, maybe as a view."""
    values = margin if as_margin else objective.transform(backend, margin)
    return home.to_device(by_row(values, strict_shape))


def predictions(
    objective: Objective,
    model: Model,
    table: Table,
    base_margin: Array | None,
    home: Backend,
    as_margin: bool,
    strict_shape: bool,
) -> Array:
    backend = prediction_backend(
        objective.params.device, table.home, table.shape[0] * model.forest.n_trees
    )
    with backend.activate(objective.params.nthread):
        margin = predict_margin(backend, model, table, base_margin)
        return as_predictions(objective, backend, margin, home, as_margin, strict_shape)


def leaf_numbers(params: Params, model: Model, table: Table, strict_shape: bool) -> Array:
    forest = model.forest
    backend = prediction_backend(params.device, table.home, table.shape[0] * forest.n_trees)
    with backend.activate(params.nthread):
        leaves = to_output(predict_leaves(backend, model, table).astype(np.float32), table.home)
    if not strict_shape:
        return leaves[:, 0] if forest.n_trees == 1 else leaves
    if len(set(np.diff(forest.round_offsets).tolist())) > 1:
        raise ValueError(
            "pred_leaf with strict_shape needs the same number of trees in each round."
        )
    groups = model.n_outputs // forest.leaf_size
    parallel = forest.n_trees // max(forest.n_rounds * groups, 1)
    return leaves.reshape(len(leaves), forest.n_rounds, groups, parallel)
