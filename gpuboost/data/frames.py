"""Data frames, series and records, read a column at a time.

pandas, polars, Arrow and cuDF have readers of their own, because narwhals gives neither category
codes nor device arrays. It opens lazy frames and those of every other library.
"""

import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from numbers import Real
from operator import attrgetter
from typing import Any

import numpy as np

from gpuboost.backends import adopt
from gpuboost.data.columns import (
    TYPE_BY_KIND,
    Column,
    as_array,
    from_array,
    from_codes,
    from_objects,
    from_ticks,
)
from gpuboost.data.sparse import SparseTable, join_sparse_columns
from gpuboost.data.table import DenseTable, float_type

_CLASSES = {
    "pandas": ("DataFrame", "Series", "Index", "api.extensions.ExtensionArray"),
    "polars": ("DataFrame", "Series"),
    "pyarrow": ("Table", "RecordBatch", "Array", "ChunkedArray"),
    "cudf": ("DataFrame", "Series", "Index"),
}
_SMALL_CELLS = 1 << 16
_FEW_ROWS = 16


@dataclass(frozen=True)
class Frame:
    """Columns that are not read until asked for, so that unwanted ones may hold anything."""

    names: list[str] | None
    width: int
    fetch: Callable[[Sequence[int]], Iterable[Any]]  # Positions to the library's own columns.
    reader: Callable[[Any], Column]
    # All columns as one table, with their feature types, where that is the cheaper way to read.
    block: tuple[DenseTable | SparseTable, list[str]] | None = None

    def name_of(self, position: int) -> str:
        return self.names[position] if self.names else f"f{position}"

    def read(self, positions: Sequence[int], argument: str = "data") -> list[Column]:
        columns: list[Column] = []
        for position, native in zip(positions, self.fetch(positions), strict=True):
            try:
                columns.append(self.reader(native))
            except TypeError as error:
                place = f"Column {self.name_of(position)!r} of " if self.names or position else ""
                raise TypeError(f"{place}{argument} {error}.") from None
            if len(columns[-1].values) != len(columns[0].values):
                raise ValueError(
                    f"Column {self.name_of(position)!r} has {len(columns[-1].values)} rows, but "
                    f"{self.name_of(positions[0])!r} has {len(columns[0].values)}."
                )
        return columns


def _find_library(kind: type) -> str | None:
    """Return the frame library of a class. One that nobody has imported cannot be it."""
    for name, classes in _CLASSES.items():
        if (module := sys.modules.get(name)) and issubclass(kind, attrgetter(*classes)(module)):
            return name
    return None


library_of: Callable[[type], str | None] = cache(_find_library)


def open_frame(data: Any, by_value: bool = False) -> Frame | None:
    """Return None for what is not a frame, a series, a record or a list of records.

    `by_value` allows a faster reading of a few rows, which does not keep their columns' types.
    """
    library = library_of(type(data))
    if library == "pandas" and data.ndim == 2:
        return _open_pandas(data, by_value)
    if library == "cudf" and data.ndim == 2:
        labels = list(data.columns)
        return _frame(labels, lambda at: data[labels[at]], _read_cudf)
    if library == "polars" and hasattr(data, "get_columns"):
        return _frame(data.columns, data.to_series, _read_polars)
    if library == "pyarrow" and hasattr(data, "column_names"):
        return _frame(data.column_names, data.column, read_arrow)
    if library is not None:
        name = getattr(data, "name", None)
        return _frame(None if name in (None, "") else [name], lambda at: data, _READERS[library])
    if isinstance(data, Mapping):
        values = list(data.values())
        if all(map(_is_scalar, values)):
            return _frame(list(data), lambda at: [values[at]], from_objects)
        return _frame(list(data), values.__getitem__, _read_any)
    if isinstance(data, list | tuple) and data and isinstance(data[0], Mapping):
        if not all(isinstance(row, Mapping) for row in data):
            raise TypeError("data must be a list of dicts or a list of lists, not a mixture.")
        keys = list({key: None for row in data for key in row})
        return _frame(keys, lambda at: [row.get(keys[at]) for row in data], from_objects)
    if isinstance(data, np.ndarray) and (fields := data.dtype.names):
        return _frame(fields, lambda at: data[fields[at]], _read_any)
    is_array = isinstance(data, Sequence) or hasattr(data, "__dlpack__")
    return None if is_array else _open_through_narwhals(data)


def frame_of_array(values: np.ndarray) -> Frame:
    """Open a 2-D array of text, times or Python objects."""
    return Frame(None, values.shape[1], lambda chosen: (values[:, at] for at in chosen), from_array)


def _frame(
    labels: Sequence[Any] | None,
    column_at: Callable[[int], Any],
    reader: Callable[[Any], Column],
) -> Frame:
    names = None if labels is None else _names(labels)
    return Frame(names, 1 if names is None else len(names), lambda at: map(column_at, at), reader)


def _names(labels: Sequence[Any]) -> list[str]:
    """The levels of a MultiIndex are joined as XGBoost joins them."""
    return [" ".join(map(str, name)) if type(name) is tuple else str(name) for name in labels]


def _is_scalar(value: Any) -> bool:
    return isinstance(value, str | bytes) or not hasattr(value, "__len__")


def _read_any(data: Any) -> Column:
    if isinstance(data, Column):
        return data
    reader = _READERS.get(library_of(type(data)))
    if _is_scalar(data):
        raise TypeError("is a single value, but other columns are lists")
    if reader or isinstance(data, list | tuple):
        return (reader or from_objects)(data)
    values = as_array(data)
    if values.ndim != 1:
        raise TypeError(f"must be 1-D, but has shape {values.shape}")
    return from_array(values)


def _open_through_narwhals(data: Any) -> Frame | None:
    import narwhals.stable.v2 as nw

    frame = nw.from_native(data, allow_series=True, pass_through=True)
    if isinstance(frame, nw.LazyFrame):
        names = frame.collect_schema().names()

        def collect(positions: Sequence[int]) -> list[Any]:
            # `nth`, because polars takes a name such as "*" or "^a$" for a pattern.
            eager = frame.select(nw.nth(*positions)).collect()
            return [series.to_native() for series in eager.iter_columns()]

        return Frame(_names(names), len(names), collect, _read_any)
    if isinstance(frame, nw.DataFrame | nw.Series):
        is_known = library_of(type(frame.to_native())) is not None
        return open_frame(frame.to_native() if is_known else frame.to_arrow())
    if hasattr(data, "__arrow_c_stream__"):
        import pyarrow as pa

        return open_frame(pa.table(data))
    return None


def _pandas_block(frame: Any) -> tuple[DenseTable | SparseTable, list[str]] | None:
    dtypes = frame.dtypes.tolist()
    if not dtypes or any(dtype.kind not in "biuf" for dtype in dtypes):
        return None
    distinct = set(dtypes)
    types = [TYPE_BY_KIND[dtype.kind] for dtype in dtypes]
    fills = [getattr(dtype, "fill_value", None) for dtype in distinct]
    if all(isinstance(fill, Real | np.bool_) for fill in fills):
        absent = np.unique(np.array(fills, np.float64))
        if len(absent) == 1 and (absent[0] == 0 or np.isnan(absent[0])):
            arrays = [series.array for _, series in frame.items()]
            return join_sparse_columns(arrays, float(absent[0])), types
    if not all(isinstance(dtype, np.dtype) for dtype in distinct):
        return None
    # Taking a column from pandas costs more than converting a small frame whole.
    if len(frame) * len(dtypes) <= _SMALL_CELLS or (
        len(distinct) == 1
        and np.may_share_memory(frame.iloc[:1].to_numpy(), frame.iloc[:, 0].to_numpy())
    ):
        common = dtypes[0] if len(distinct) == 1 else float_type(*distinct)
        return DenseTable(np.asarray(frame.to_numpy(common))), types
    return None


def _open_pandas(frame: Any, by_value: bool) -> Frame:
    names = _names(frame.columns.tolist())
    block = _pandas_block(frame)
    if by_value and block is None and len(frame) <= _FEW_ROWS:
        return _frame(names, frame.to_numpy(object).T.tolist().__getitem__, from_objects)

    def fetch(positions: Sequence[int]) -> list[Any]:
        columns = [series for _, series in frame.items()]
        return [columns[at] for at in positions]

    return Frame(names, len(names), fetch, _read_pandas, block)


def _read_pandas(series: Any) -> Column:
    """Under cudf.pandas, arrays are proxies with a GPU's interface; `asarray` gives plain ones."""
    import pandas as pd

    dtype = series.dtype
    if isinstance(dtype, np.dtype) and dtype.kind != "O":
        return from_array(np.asarray(series))
    array = getattr(series, "array", series)
    if isinstance(dtype, pd.CategoricalDtype):
        column = from_codes(np.asarray(array.codes), dtype.categories.tolist(), is_declared=True)
        return column._replace(is_ordered=bool(dtype.ordered))
    if isinstance(array, pd.arrays.ArrowExtensionArray):
        return read_arrow(array.__arrow_array__())
    if isinstance(dtype, pd.DatetimeTZDtype):
        return from_array(np.asarray(array.tz_convert(None).to_numpy()))
    if isinstance(dtype, pd.SparseDtype):
        return from_array(np.asarray(array))
    if dtype.kind in "biuf":  # Nullable.
        filled = array.to_numpy(dtype.numpy_dtype, na_value=dtype.numpy_dtype.type(0))
        return _with_nulls(from_array(np.asarray(filled)), np.asarray(array.isna()))
    try:
        codes, distinct = pd.factorize(array)
    except TypeError:  # The cells cannot be hashed, and this says what they hold.
        return from_objects(array.tolist())
    if not len(distinct) and isinstance(dtype, np.dtype):
        return from_objects([None] * len(codes))
    return from_codes(np.asarray(codes), np.asarray(distinct, object).tolist(), is_declared=False)


def _with_nulls(column: Column, is_null: np.ndarray) -> Column:
    if not is_null.any():
        return column
    gap = float_type(column.values.dtype).type(np.nan)
    return column._replace(values=np.where(is_null, gap, column.values))


def read_arrow(array: Any) -> Column:
    import pyarrow as pa
    import pyarrow.compute as pc

    kind, types = array.type, pa.types
    if types.is_integer(kind) or types.is_floating(kind) or types.is_boolean(kind):
        if types.is_boolean(kind) and array.null_count:
            array = array.cast(pa.float32())
        name = "float" if types.is_floating(kind) else "i" if types.is_boolean(kind) else "int"
        return Column(array.to_numpy(zero_copy_only=False), name)
    if types.is_decimal(kind):  # The direct cast rounds twice, and so differs from float(Decimal).
        return read_arrow(array.cast(pa.string()).cast(pa.float64()))
    if types.is_null(kind):
        return Column(np.full(len(array), np.nan, np.float32), "float")
    if types.is_time(kind):
        ticks = array.cast(pa.time64("ns")).cast(pa.int64())
        return read_arrow(ticks.cast(pa.duration("ns")))._replace(time_kind="time")
    if types.is_timestamp(kind) or types.is_date(kind) or types.is_duration(kind):
        return from_array(array.to_numpy(zero_copy_only=False))
    if types.is_run_end_encoded(kind):
        return read_arrow(pc.run_end_decode(array))
    if isinstance(kind, pa.BaseExtensionType):
        return from_objects(array.to_pylist())
    is_declared = types.is_dictionary(kind)
    if types.is_nested(kind) and not is_declared:
        raise TypeError(f"has type {kind}, but must hold real numbers, text, dates or times")
    if is_declared and isinstance(array, pa.ChunkedArray):
        is_declared = all(
            part.dictionary.equals(array.chunk(0).dictionary) for part in array.chunks
        )
    array = pc.dictionary_encode(array)
    array = array.combine_chunks() if isinstance(array, pa.ChunkedArray) else array
    codes = array.indices.cast(pa.int32())
    codes = (codes.fill_null(-1) if codes.null_count else codes).to_numpy()
    column = from_codes(codes, array.dictionary.to_pylist(), types.is_dictionary(kind))
    return column._replace(is_declared=is_declared, is_ordered=is_declared and kind.ordered)


def _read_polars(series: Any) -> Column:
    import polars as pl

    dtype = series.dtype
    if dtype.is_decimal():
        return _read_polars(series.cast(pl.String).cast(pl.Float64))
    if dtype.is_numeric() or dtype == pl.Boolean:
        name = "float" if dtype.is_float() else "int" if dtype.is_integer() else "i"
        if str(dtype).endswith("128") or (name == "i" and series.has_nulls()):
            series = series.cast(pl.Float32 if name == "i" else pl.Float64)
        return Column(series.to_numpy(), name)
    if dtype == pl.Time:
        return _read_polars(series.to_physical().cast(pl.Duration("ns")))._replace(time_kind="time")
    if dtype.is_temporal():
        return from_array(series.to_numpy())
    if dtype.is_nested():
        raise TypeError(f"has type {dtype}, but must hold real numbers, text, dates or times")
    if dtype == pl.Categorical:  # Its codes are shared with unrelated columns, in no set order.
        return _read_polars(series.cast(pl.String))
    is_declared = dtype == pl.Enum
    if not is_declared and (dtype != pl.String or len(series) < 1024):
        column = from_objects(series.to_list())
        is_blank_text = dtype == pl.String and column.categories is None
        return from_codes(np.full(len(series), -1), [], False) if is_blank_text else column
    distinct = dtype.categories if is_declared else series.drop_nulls().unique()
    codes = series.cast(pl.Enum(distinct)).to_physical().cast(pl.Int32).fill_null(-1)
    column = from_codes(codes.to_numpy(), distinct.to_list(), is_declared)
    return column._replace(is_ordered=is_declared)


def _read_cudf(series: Any) -> Column:
    """Only category values reach the host."""
    dtype = series.dtype
    name = str(series.dtype).lower()
    if name.startswith(("list", "struct", "interval")):
        raise TypeError(f"has type {dtype}, but must hold real numbers, text, dates or times")
    if name == "category" or name.startswith(("object", "str")):
        encoded = series.astype("category").cat
        codes = adopt(encoded.codes.astype("int32").fillna(-1).to_cupy())
        column = from_codes(codes, encoded.categories.to_pandas().tolist(), name == "category")
        return column._replace(is_ordered=bool(getattr(dtype, "ordered", False)))
    if name.startswith(("datetime", "timedelta")):
        naive = series.dt.tz_convert(None) if getattr(dtype, "tz", None) else series
        ticks, is_null = naive.astype("int64").fillna(0).to_cupy(), naive.isna().to_cupy()
        kind = "datetime" if name.startswith("datetime") else "duration"
        return from_ticks(adopt(ticks), adopt(is_null), np.datetime_data(naive.dtype)[0], kind)
    plain = np.dtype(np.float64 if "decimal" in name else getattr(dtype, "numpy_dtype", dtype))
    if series.null_count or "decimal" in name:
        values = series.astype(float_type(plain)).to_cupy(na_value=np.nan)
    else:
        values = series.to_cupy()
    return Column(adopt(values), TYPE_BY_KIND[plain.kind])


_READERS: dict[str | None, Callable[[Any], Column]] = {
    "pandas": _read_pandas,
    "polars": _read_polars,
    "pyarrow": read_arrow,
    "cudf": _read_cudf,
}
