"""Each feature's share of a prediction, in XGBoost's shapes."""

import math
from collections.abc import Iterator
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from gpuboost.backends import prediction_backend
from gpuboost.backends.protocol import Backend, Explainer
from gpuboost.backends.shap_forest import ShapForest, pair_slot
from gpuboost.backends.state import Array
from gpuboost.boosting.prediction import add_forest, start_margin
from gpuboost.data.table import Table
from gpuboost.model.forest import Forest
from gpuboost.model.model import Linear, Model
from gpuboost.output import output_home
from gpuboost.params import Params
from gpuboost.util.threads import chunk_slices

# An explainer holds no reference to its forest, so it is freed with it.
_explainers: WeakKeyDictionary[Forest, dict[Backend, Any]] = WeakKeyDictionary()


def predict_contributions(
    model: Model,
    table: Table,
    base_margin: Array | None,
    params: Params,
    *,
    interactions: bool = False,
    approximate: bool = False,
    strict_shape: bool = False,
) -> Array:
    """Return float64 (n_rows, n_outputs, width) or (..., width, width) as users get it.

    The width is the features and then the bias. A single output loses its axis unless strict.
    """
    n_rows, n_features = table.shape
    home = output_home(table.home)
    shape = (n_rows, model.n_outputs, *[n_features + 1] * (1 + interactions))
    # Every row visits every split, not just one path of each tree.
    work = model.forest.n_trees if approximate else len(model.forest.left) // 8
    backend = prediction_backend(params.device, table.home, n_rows * work)
    with home.activate():
        _require_memory(home, shape, interactions)
        out = home.xp.zeros(shape)
    flat = out.reshape(n_rows, model.n_outputs, math.prod(shape[2:]))

    with backend.activate(params.nthread):
        bias = start_margin(backend, model, n_rows, base_margin)
        at = 0
        blocks: Iterator[Array] = iter(())
        has_pairs = interactions and not approximate and model.linear is None
        if model.linear is not None:
            bias += backend.to_device(model.linear.bias)[:, None]
            blocks = _linear_blocks(backend, model.linear, table)
        elif (model.forest.left >= 0).any():
            forest, explainer = _explainer(backend, model)
            bias += backend.to_device(forest.expected)[:, None]
            blocks = _tree_blocks(backend, forest, explainer, table, has_pairs, approximate)
        else:
            add_forest(backend, model.forest, table, bias)  # Without a split, all is bias.
        # Without pairs, an interaction matrix has the contributions on its diagonal.
        cells = flat[:, :, :: n_features + 2] if interactions and not has_pairs else flat
        for block in blocks:
            with home.activate():
                cells[at : at + len(block), :, : block.shape[2]] = home.to_device(block)
            at += len(block)
        with home.activate():
            flat[:, :, -1] = home.to_device(bias).T
    return out[:, 0] if model.n_outputs == 1 and not strict_shape else out


def _require_memory(home: Backend, shape: tuple[int, ...], interactions: bool) -> None:
    available = home.free_bytes()
    row_bytes = 8 * math.prod(shape[1:])
    # A row is the smallest block, and working on it takes a few arrays of its size.
    if shape[0] and (shape[0] + 4) * row_bytes > available:
        fitting = available // row_bytes - 4
        remedy = f"Pass at most {fitting:,} rows at a time" if fitting > 0 else "Use fewer features"
        raise MemoryError(
            f"{'pred_interactions' if interactions else 'pred_contribs'} of shape {shape} takes "
            f"{shape[0] * row_bytes / 1e9:,.1f} GB, and {home.name} has {available / 1e9:,.1f} GB. "
            f"{remedy}{', or use pred_contribs' if interactions else ''}."
        )


def _explainer(backend: Backend, model: Model) -> tuple[ShapForest, Explainer]:
    forest = model.forest
    kept = _explainers.setdefault(forest, {})
    if backend not in kept:
        roots = forest.tree_offsets[:-1]
        if (uncovered := (forest.left[roots] >= 0) & ~(forest.cover[roots] > 0)).any():
            raise ValueError(
                f"Contributions need each node's cover, and tree {uncovered.argmax()} has none. "
                "XGBoost saves it for vector leaves only from version 3.2."
            )
        arranged = ShapForest.of(forest.packed, forest.cover, model.n_outputs)
        kept[backend] = arranged, backend.make_explainer(arranged)
    return kept[backend]


def _linear_blocks(backend: Backend, linear: Linear, table: Table) -> Iterator[Array]:
    xp = backend.xp
    weights = backend.to_device(linear.weights.T)
    for batch in table.batches(backend):
        for rows in chunk_slices(len(batch), backend.batch_bytes // linear.weights.nbytes):
            yield xp.where(xp.isnan(batch[rows]), 0, batch[rows])[:, None, :] * weights


def _tree_blocks(
    backend: Backend,
    forest: ShapForest,
    explainer: Explainer,
    table: Table,
    has_pairs: bool,
    approximate: bool,
) -> Iterator[Array]:
    """Yield (rows, n_outputs, width or width²), of bounded size and with 0 for the bias."""
    width = table.shape[1] + 1
    used = forest.features
    columns = np.arange(len(forest.features))
    slots = np.full((width,) * (1 + has_pairs), forest.count_slots(has_pairs) - 1)
    if has_pairs:
        slots[np.ix_(used, used)] = pair_slot(columns[:, None], columns)
    else:
        slots[used] = columns
    slots = backend.to_device(slots.reshape(-1))
    step = backend.batch_bytes // (8 * len(forest.expected) * len(slots))
    for batch in table.batches(backend, used if len(used) < width - 1 else None):
        for rows in chunk_slices(len(batch), step):
            values = batch[rows]
            sums = (
                explainer.approximate(values) if approximate else explainer.exact(values, has_pairs)
            )
            block = backend.xp.ascontiguousarray(sums.transpose(2, 0, 1)).take(slots, axis=2)
            if has_pairs:
                # The diagonal has whole SHAP values, and keeps what the rest of its row leaves.
                diagonal = block[:, :, :: width + 1]
                diagonal += diagonal - block.reshape(len(block), -1, width, width).sum(axis=3)
            yield block
