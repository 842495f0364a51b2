"""A model's margins and leaves for a table."""

import numpy as np

from gpuboost.backends import CPU, select_backend
from gpuboost.backends.protocol import Backend
from gpuboost.backends.state import Array
from gpuboost.data.table import Table
from gpuboost.model.forest import Forest
from gpuboost.model.model import Model

# Rows times trees below which the CPU answers before an upload, a launch and a download would.
_WORTH_A_GPU = 20_000
_WIDE = 128


def prediction_backend(device: str, table: Table, n_trees: int) -> Backend:
    home = table.home
    if device == "auto" and not home.is_gpu and table.shape[0] * n_trees < _WORTH_A_GPU:
        return CPU
    return select_backend(device, home, quiet=True)


def start_margin(backend: Backend, model: Model, n_rows: int, base_margin: Array | None) -> Array:
    """Return a new float64 (n_outputs, n_rows) of the base margin, or else of the intercept."""
    margin = backend.xp.empty((model.n_outputs, n_rows))
    if base_margin is None:
        margin[...] = backend.to_device(model.intercept)[:, None]
    elif base_margin.shape[1] == model.n_outputs:
        margin[...] = backend.to_device(base_margin).T
    else:
        raise ValueError(
            f"base_margin has {base_margin.shape[1]} values a row, "
            f"but the model has {model.n_outputs} outputs."
        )
    return margin


def _narrowed(forest: Forest, table: Table) -> tuple[Forest, np.ndarray | None]:
    """Return the forest and the columns to read for it: of a wide table, only those it uses."""
    n_features = table.shape[1]
    if n_features > _WIDE and 4 * len(forest.narrowed[1]) <= n_features:
        return forest.narrowed
    return forest, None


def add_forest(backend: Backend, forest: Forest, table: Table, margin: Array) -> None:
    if not forest.n_trees:
        return
    forest, columns = _narrowed(forest, table)
    predictor, at = forest.predictor(backend), 0
    for batch in table.batches(backend, columns):
        predictor.add_margins(batch, margin[:, at : at + len(batch)])
        at += len(batch)


def predict_margin(
    backend: Backend, model: Model, table: Table, base_margin: Array | None
) -> Array:
    """Return float64 (n_outputs, n_rows) on the backend's device."""
    margin = start_margin(backend, model, table.shape[0], base_margin)
    if model.linear is None:
        add_forest(backend, model.forest, table, margin)
    else:
        from gpuboost.boosting.linear import add_linear

        add_linear(backend, model.linear, table, margin)
    return margin


def predict_leaves(backend: Backend, model: Model, table: Table) -> Array:
    """Return int32 (n_rows, n_trees) on the backend's device."""
    if model.linear is not None:
        raise ValueError("pred_leaf needs trees; this is a gblinear model.")
    leaves, at = backend.xp.empty((table.shape[0], model.forest.n_trees), np.int32), 0
    forest, columns = _narrowed(model.forest, table)
    for batch in table.batches(backend, columns) if forest.n_trees else ():
        leaves[at : at + len(batch)] = forest.predictor(backend).leaves(batch)
        at += len(batch)
    return leaves
