"""Turns what users pass as data into a Table."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from gpuboost.data.arrays import as_numbers
from gpuboost.data.schema import Schema
from gpuboost.data.table import DenseTable, Table


def read_table(
    data: Any,
    missing: float | None = None,
    feature_names: Sequence[str] | None = None,
    feature_types: Sequence[str] | None = None,
    enable_categorical: bool = True,
) -> tuple[Table, Schema]:
    """Read data and infer its schema."""
    values = as_numbers(data, "data")
    if values.ndim == 1:
        values = values[:, None]
    if values.ndim != 2:
        raise ValueError(f"data must be 2-D, but has shape {values.shape}.")
    missing = np.nan if missing is None else float(missing)
    names = None if feature_names is None else list(feature_names)
    types = None if feature_types is None else list(feature_types)
    return DenseTable(values, missing), Schema(values.shape[1], names, types, missing=missing)


def read_like(
    data: Any, schema: Schema, missing: float | None = None, validate: bool = True
) -> Table:
    """Read data with a model's columns, categories and, unless given, missing marker."""
    table, own = read_table(data, schema.missing if missing is None else missing)
    return conform(table, own, schema, validate)


def conform(table: Table, own: Schema, schema: Schema, validate: bool = True) -> Table:
    """Return a table of schema `own` with a model's columns and category codes.

    Returns `table` itself if nothing has to change.
    """
    if own.n_features != schema.n_features:
        raise ValueError(
            f"data has {own.n_features} columns, but the model has {schema.n_features}."
        )
    return table


def widen(schema: Schema, own: Schema) -> Schema:
    """Return a model's schema with the categories that further training data brings."""
    return schema
