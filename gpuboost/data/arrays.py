"""Reads anything array-like as a NumPy or CuPy array of real numbers."""

from typing import Any

import numpy as np

from gpuboost.backends import home_of
from gpuboost.backends.state import Array
from gpuboost.data.columns import Column, as_array, from_array
from gpuboost.data.frames import Frame, frame_of_array, open_frame
from gpuboost.data.sparse import is_sparse


class RowError(ValueError):
    """A fault in one row, which a caller that knows where the row came from can name better."""

    def __init__(self, before: str, row: int, after: str) -> None:
        super().__init__(before, row, after)
        self.row = row

    def __str__(self) -> str:
        return self.at(f"row {self.row}")

    def at(self, place: str) -> str:
        return f"{self.args[0]}{place}{self.args[2]}"


def open_data(data: Any, name: str, by_value: bool = False) -> Frame | Array:
    """Return an array of real numbers of any shape, or else the columns to read."""
    frame = open_frame(data, by_value)
    if frame is not None:
        return frame
    try:
        array = as_array(data)
    except ValueError as error:
        raise ValueError(f"{name} is not a rectangular array: {error}") from None
    if array.dtype.kind in "biuf":
        return array
    if array.dtype.kind not in "OUSTMm":
        raise TypeError(f"{name} must hold real numbers, not {array.dtype}.")
    if array.ndim == 0:
        raise TypeError(f"{name} must be an array, a list or a frame, not {type(data).__name__}.")
    if array.ndim > 2:
        raise ValueError(f"{name} cannot have shape {array.shape}.")
    return frame_of_array(array[:, None] if array.ndim == 1 else array)


def as_numbers(data: Any, name: str) -> Array:
    """Return `data` where it lies, without a copy if possible. Nulls and masks become NaN."""
    opened = open_data(data.toarray() if is_sparse(data) else data, name)
    if not isinstance(opened, Frame):
        return opened
    columns = []
    for column in opened.read(range(opened.width), name):
        if column.time_kind:
            raise TypeError(f"{name} must hold real numbers, not {column.time_kind}s.")
        try:
            columns.append(column.as_numbers().values)
        except TypeError as error:
            raise TypeError(f"{name} must hold real numbers, but {error}.") from None
    if not columns:
        raise ValueError(f"{name} has no columns.")
    if len(columns) == 1 and len(getattr(data, "shape", (1,))) == 1:
        return columns[0]
    with home_of(columns[0]).activate() as home:
        return home.xp.stack([home.to_device(values) for values in columns], axis=1)


def as_column(data: Any, name: str) -> Column:
    """Read a series, a list, or an array or frame with one column, of any type."""
    opened = open_data(data, name)
    if isinstance(opened, Frame):
        if opened.width != 1:
            raise ValueError(f"{name} must have one column, not {opened.width}.")
        return opened.read([0], name)[0]
    if opened.ndim == 0 or opened.shape[1:] not in ((), (1,)):
        raise ValueError(f"{name} cannot have shape {opened.shape}.")
    return from_array(opened.reshape(-1))


def require(name: str, values: Array, is_valid: Array, allowed: str, first_row: int = 0) -> None:
    """Raise for the first row of (n_rows, ...) `values` that is not valid. Waits for the device."""
    home = home_of(is_valid)
    if home.to_host(is_valid.all()):
        return
    flat = int(home.to_host(is_valid.reshape(-1).argmin()))
    place = np.unravel_index(flat, is_valid.shape)
    value = home.to_host(values[tuple(map(int, place))])
    raise RowError(f"{name} must be {allowed}, but ", first_row + int(place[0]), f" has {value}.")
