"""Reads anything array-like as a NumPy or CuPy array of real numbers."""

from typing import Any

import numpy as np

from gpuboost.backends import adopt, home_of, is_on_gpu
from gpuboost.backends.state import Array


def as_numbers(data: Any, name: str) -> Array:
    """Return `data` where it lies, without a copy if possible. Masked entries become NaN."""
    if isinstance(data, np.ma.MaskedArray):
        return np.where(np.ma.getmaskarray(data), np.nan, as_numbers(data.data, name))
    array = adopt(data) if is_on_gpu(data) else np.asarray(data)
    if array.dtype.kind in "biuf":
        return array
    if array.dtype.kind != "O":
        raise TypeError(f"{name} must hold real numbers, not {array.dtype}.")
    try:
        return array.astype(np.float64)
    except (TypeError, ValueError) as error:
        raise TypeError(f"{name} must hold real numbers: {error}") from None


def require(name: str, values: Array, is_valid: Array, allowed: str, first_row: int = 0) -> None:
    """Raise for the first row of (n_rows, ...) `values` that is not valid. Waits for the device."""
    home = home_of(is_valid)
    if home.to_host(is_valid.all()):
        return
    flat = int(home.to_host(is_valid.reshape(-1).argmin()))
    place = np.unravel_index(flat, is_valid.shape)
    value = home.to_host(values[tuple(map(int, place))])
    raise ValueError(f"{name} must be {allowed}, but row {first_row + place[0]} has {value}.")
