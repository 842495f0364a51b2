"""Turns what users pass as data into a Table."""

from collections.abc import Sequence
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np

from gpuboost.backends import CPU, home_of
from gpuboost.data.arrays import open_data
from gpuboost.data.columns import Column, look_up
from gpuboost.data.frames import Frame, library_of
from gpuboost.data.matching import conform, match_columns, pick_columns, skip_left_out
from gpuboost.data.notation import Misfit
from gpuboost.data.schema import MAX_CATEGORIES, Schema
from gpuboost.data.sparse import SparseTable, is_sparse, read_sparse
from gpuboost.data.table import DenseTable, FrameTable, Table
from gpuboost.data.text import TextKind, TextParser


def read_table(
    data: Any,
    missing: float | None = None,
    feature_names: Sequence[str] | None = None,
    feature_types: Sequence[str] | None = None,
    enable_categorical: bool = True,
) -> tuple[Table, Schema]:
    """Read data with its own schema, in which text is categories. They may share memory."""
    marker = np.nan if missing is None else _checked_marker(missing)
    source = _open(data, marker)
    if isinstance(source, Frame):
        width, names = source.width, source.names
    else:
        width = source.shape[1]
        names = None
    if isinstance(feature_names, str):
        feature_names = [feature_names]
    if isinstance(feature_types, str):
        feature_types = [feature_types] * width
    schema = Schema(
        width,
        names if feature_names is None else list(feature_names),
        None if feature_types is None else list(feature_types),
        missing=marker,
        missing_is_given=missing is not None,
        from_frame=names is not None,
    )
    if isinstance(source, SparseTable):
        return source, replace(_sparse(schema, data), features_with_nan=source.columns_with_nan())
    if not isinstance(source, Frame):
        return source, schema
    if not width:
        return DenseTable(np.empty((getattr(data, "shape", (0,))[0], 0), np.float32)), schema
    if source.block is not None and _suits_blocks(marker):
        block, types = source.block
        types = schema.feature_types or types
        return block.with_missing(marker), replace(schema, feature_types=types)
    columns = [
        _for_training(column, schema, feature, enable_categorical)
        for feature, column in enumerate(source.read(range(width)))
    ]
    table, schema = _join(columns, schema)
    if feature_types is not None:
        return table, schema
    plain_text = {feature: columns[feature].count_filled() for feature in schema.plain_text}
    return table, replace(schema, plain_text=plain_text)


def read_like(
    data: Any, schema: Schema, missing: float | None = None, validate: bool = True
) -> Table:
    """Read data with a model's columns, categories and, unless given, missing marker."""
    marker = schema.missing if missing is None else _checked_marker(missing)
    if (
        type(data) is np.ndarray
        and data.shape[1:] == (schema.n_features,)
        and data.dtype.kind in "biuf"
        and schema.takes_numbers_as_they_are
    ):
        return DenseTable(data, marker)
    knows_values = len(schema.categories) == np.count_nonzero(schema.categorical)
    source = _open(_as_record(data, schema), marker, knows_values and _suits_blocks(marker))
    if not isinstance(source, Frame):
        own = Schema(source.shape[1], missing=marker, missing_is_given=True)
        return conform(source, _sparse(own, data) if is_sparse(data) else own, schema, validate)
    picks = skip_left_out(match_columns(source.names, source.width, schema, validate), schema)
    own = Schema(
        schema.n_features, missing=marker, missing_is_given=True, from_frame=bool(source.names)
    )
    if (
        source.block is not None
        and _suits_blocks(marker)
        and not schema.times
        and not schema.categories
    ):
        table = pick_columns(source.block[0].with_missing(marker), picks)
        return conform(table, own, schema, validate)
    columns = source.read(range(source.width) if picks is None else picks)
    for feature, known in schema.categories.items():
        if _needs_exact_match(columns[feature], known):
            columns[feature] = columns[feature].as_categories()
    return conform(*_join(columns, own), schema, validate)


def _needs_exact_match(column: Column, known: np.ndarray) -> bool:
    """Whether plain integers are for categories that float64 may not tell apart."""
    if known.dtype.kind not in "iu" or column.categories is not None:
        return False
    is_whole = isinstance(column.values, np.ndarray) and column.values.dtype.kind in "iu"
    return is_whole and bool((np.abs(known) > 2**53).any())


def _sparse(schema: Schema, matrix: Any) -> Schema:
    return replace(schema, from_sparse=True, width_is_open=getattr(matrix, "width_is_open", False))


def _suits_blocks(marker: float) -> bool:
    """Whether a marker matches the same values after float32 columns are widened."""
    return marker != marker or (abs(marker) < 1e38 and float(np.float32(marker)) == marker)


def _checked_marker(missing: Any) -> float:
    if not isinstance(missing, Real):
        raise TypeError(f"missing must be a number, not {missing!r}.")
    return float(missing)


def _open(data: Any, missing: float, by_value: bool = False) -> Frame | Table:
    if is_sparse(data):
        return read_sparse(data, missing)
    opened = open_data(data, "data", by_value)
    if isinstance(opened, Frame):
        return opened
    if opened.ndim not in (1, 2):
        raise ValueError(f"data must be 2-D, but has shape {opened.shape}.")
    return DenseTable(opened[:, None] if opened.ndim == 1 else opened, missing)


def _as_record(data: Any, schema: Schema) -> Any:
    """A pandas Series is a row, like `frame.iloc[0]`, unless it is the model's one column."""
    if library_of(type(data)) != "pandas" or data.ndim != 1 or not hasattr(data, "to_dict"):
        return data
    if schema.n_features == 1 and schema.name_of(0) not in data.index:
        return data
    if not data.index.is_unique:
        raise ValueError("A Series is read as one row, so the labels of its index must differ.")
    return data.to_dict()


def _for_training(column: Column, schema: Schema, feature: int, allows_categories: bool) -> Column:
    """Give a column the type that was asked for, and its categories an order of their own."""
    name = schema.name_of(feature)
    types = schema.feature_types
    if column.categories is None:
        return column
    if types is not None and types[feature] != "c":
        if column.categories.dtype != object:
            return column.as_numbers()
        try:
            numbers = TextParser().parse(TextKind.NUMBER, column.categories, name)
        except Misfit as misfit:
            raise TypeError(
                f"Column {name!r} has feature type {types[feature]!r}, but has text: {misfit}."
            ) from None
        return Column(look_up(np.append(numbers, np.nan), column.values), "float")
    if not allows_categories:
        raise ValueError(
            f"Column {name!r} holds text or categories, but enable_categorical is False."
        )
    if len(column.categories) <= MAX_CATEGORIES:
        return column if column.is_declared else column.keeping(column.categories.argsort())
    if not column.is_declared:
        return column  # These will not stay categories, so their order does not matter.
    with home_of(column.values).activate() as home:
        return column.keeping(CPU.to_host(home.xp.unique(column.values[column.values >= 0])))


def _join(columns: list[Column], schema: Schema) -> tuple[Table, Schema]:
    """Return the columns as a table, and `schema` with what they hold."""
    values, markers = [], []
    categories, times, plain_text = {}, {}, {}
    for feature, column in enumerate(columns):
        marker = np.nan if column.time_kind else schema.missing
        if column.categories is not None:
            if marker == marker and (is_marker := column.categories == marker).any():
                column = column.keeping(np.flatnonzero(~is_marker))
            assert column.categories is not None
            categories[feature] = column.categories
            marker = -1.0
            if not column.is_declared:
                plain_text[feature] = 0
        if column.time_kind:
            times[feature] = column.time_kind
        values.append(column.values)
        markers.append(marker)
    return FrameTable(values, markers), replace(
        schema,
        feature_types=schema.feature_types or [column.feature_type for column in columns],
        categories=categories,
        times=times,
        plain_text=plain_text,
        ordered=frozenset(f for f, column in enumerate(columns) if column.is_ordered),
    )
