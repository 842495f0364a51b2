"""A model's margins and leaves for a table."""

from collections.abc import Iterable

import numpy as np

from gpuboost.backends.protocol import Backend
from gpuboost.backends.state import Array
from gpuboost.data.binning.binned import Binned
from gpuboost.data.sparse import SparseTable
from gpuboost.data.table import Table, read_whole
from gpuboost.model.forest import Forest
from gpuboost.model.model import Linear, Model

_WIDE = 128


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


RawRows = tuple[Array, ...]  # On the device: one dense array, or CSR's indptr, indices and data.


def read_rows(backend: Backend, table: Table, whole: bool = False) -> Iterable[RawRows]:
    if isinstance(table, Binned):
        raise ValueError("gblinear needs the values, and a QuantileDMatrix keeps only bins.")
    if not isinstance(table, SparseTable):
        return [(read_whole(table, backend),)] if whole else zip(table.batches(backend))
    indptr = backend.to_device(table.indptr).astype(np.int64, copy=False)
    indices = backend.to_device(table.indices).astype(np.int32, copy=False)
    return [(indptr, indices, backend.to_device(table.data))]


def add_products(backend: Backend, weights: Array, parts: Iterable[RawRows], margin: Array) -> None:
    """Add a linear model to float64 (n_outputs, n_rows). A missing value counts as 0."""
    at = 0
    for part in parts:
        if len(part) > 1:
            indptr, indices, data = part
            backend.add_sparse(weights, indptr, indices, data, margin)
        else:
            backend.add_dense(weights, part[0], margin[:, at : at + len(part[0])])
            at += len(part[0])


def pack_weights(backend: Backend, linear: Linear) -> Array:
    """Return (n_outputs, n_features + 1), with the bias last."""
    return backend.to_device(np.column_stack([linear.weights.T, linear.bias]))


def predict_margin(
    backend: Backend, model: Model, table: Table, base_margin: Array | None
) -> Array:
    """Return float64 (n_outputs, n_rows) on the backend's device."""
    margin = start_margin(backend, model, table.shape[0], base_margin)
    if model.linear is None:
        add_forest(backend, model.forest, table, margin)
    else:
        add_products(
            backend, pack_weights(backend, model.linear), read_rows(backend, table), margin
        )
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
