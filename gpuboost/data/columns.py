"""One column of any type as numbers: itself, seconds, or the codes of its categories."""

from collections.abc import Callable, Sequence
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from functools import cache
from numbers import Real
from typing import Any, NamedTuple
from uuid import UUID

import numpy as np

from gpuboost.backends import CPU, adopt, home_of, is_on_gpu
from gpuboost.backends.state import Array
from gpuboost.data.notation import MISSING_NUMBERS
from gpuboost.data.schema import TIME_KINDS
from gpuboost.data.table import float_type

_TICKS_A_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
TYPE_BY_KIND = {"b": "i", "i": "int", "u": "int", "f": "float"}
_PLAIN_TYPES = {float, int, bool, type(None), np.float64, np.float32}
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


class Column(NamedTuple):
    values: Array  # 1-D numbers with NaN for missing, or codes with -1.
    feature_type: str
    categories: np.ndarray | None = None
    time_kind: str | None = None  # Set if the values or the categories are seconds.
    is_declared: bool = False  # The categories have the order of the column's own type.
    is_ordered: bool = False  # That order ranks them.
    n_filled: int = 0  # If set, of the whole column that these rows were taken from.

    def as_numbers(self) -> "Column":
        """Return the values that the codes stand for."""
        if self.categories is None:
            return self
        if self.categories.dtype == object and len(self.categories):
            raise TypeError(f"has text such as {self.categories[0]!r} in place of numbers")
        numbers = np.append(self.categories.astype(np.float64), np.nan)
        return Column(look_up(numbers, self.values), "float", time_kind=self.time_kind)

    def as_values(self) -> np.ndarray:
        """Return a host array of the numbers, or of the categories with NaN for missing."""
        values = CPU.to_host(self.values)
        if self.categories is None:
            return values
        return np.append(self.categories.astype(object), np.nan)[values]

    def as_categories(self) -> "Column":
        """Return a host column of integers as codes, which stay exact where floats would not."""
        categories, codes = np.unique(self.values, return_inverse=True)
        return Column(codes, "c", categories)

    def take(self, rows: np.ndarray | slice) -> "Column":
        n_filled = 0 if self.categories is None else self.count_filled()
        return self._replace(values=self.values[rows], n_filled=n_filled)

    def count_filled(self) -> int:
        """Count the rows that have a category."""
        if self.n_filled or isinstance(self.values, np.ndarray):
            return self.n_filled or int(np.count_nonzero(self.values >= 0))
        with home_of(self.values).activate():
            return int(CPU.to_host((self.values >= 0).sum()))

    def keeping(self, codes: np.ndarray) -> "Column":
        """Return the column with these categories, in this order. The others become missing."""
        assert self.categories is not None
        new_codes = np.full(len(self.categories) + 1, -1, code_type(len(codes)))
        new_codes[codes] = np.arange(len(codes))
        values = look_up(new_codes, self.values)
        return self._replace(values=values, categories=self.categories[codes])


def code_type(n_categories: int) -> np.dtype:
    """Narrow codes let a batch stay float32."""
    return np.dtype(np.int16 if n_categories < 2**15 else np.int32)


def look_up(entries: np.ndarray, codes: Array) -> Array:
    """Return each code's entry, on the codes' device. Code -1 has the last."""
    if isinstance(codes, np.ndarray):
        return entries.take(codes)
    with home_of(codes).activate() as home:
        return home.to_device(entries)[codes]


def as_array(data: Any) -> Array:
    """Return an array of any library, or a list, as NumPy's or CuPy's, where it lies."""
    if isinstance(data, np.ma.MaskedArray):
        plain = np.asarray(data.data)
        if plain.dtype.kind in "biuf":
            gap: Any = float_type(plain.dtype).type(np.nan)
        else:
            gap = np.array("NaT", plain.dtype) if plain.dtype.kind in "Mm" else None
        return np.where(np.ma.getmaskarray(data), gap, plain)
    if hasattr(data, "detach"):  # PyTorch.
        data = data.detach()
        data = data.float() if "bfloat16" in str(data.dtype) else data
    elif getattr(getattr(data, "dtype", None), "name", "") == "bfloat16":  # JAX.
        data = data.astype(np.float32)
    if is_on_gpu(data):
        return adopt(data)
    array = np.asarray(data)
    # NumPy turns the numbers in a list into text if there is any text beside them.
    return np.array(data, object) if array.dtype.kind in "US" and array is not data else array


def from_array(values: Array) -> Column:
    """Read a 1-D NumPy or CuPy array."""
    dtype = values.dtype
    if dtype.kind in TYPE_BY_KIND:
        if not dtype.isnative or dtype.itemsize > 8:
            values = values.astype(float_type(dtype))
        return Column(values, TYPE_BY_KIND[dtype.kind])
    if dtype.kind in "Mm":
        unit = np.datetime_data(dtype)[0]
        if unit not in _TICKS_A_SECOND:
            unit = "ns" if unit in ("ps", "fs", "as") else "s"
        ticks = values.astype(f"{dtype.kind}8[{unit}]", copy=False).view(np.int64)
        kind = "datetime" if dtype.kind == "M" else "duration"
        return from_ticks(ticks, np.isnat(values), unit, kind)
    if dtype.kind in "OUST":
        return from_objects(values.tolist())
    raise TypeError(f"has type {dtype}, but must hold real numbers, text, dates or times")


def from_ticks(ticks: Array, is_null: Array, unit: str, time_kind: str) -> Column:
    """Read integer times. An instant gives the same seconds in every unit."""
    rate = _TICKS_A_SECOND[unit]
    with home_of(ticks).activate() as home:
        whole = ticks // rate
        seconds = home.xp.where(is_null, np.nan, whole + (ticks - whole * rate) / rate)
    return Column(seconds, "float", time_kind=time_kind)


def from_objects(items: Sequence[Any]) -> Column:
    """Read Python values: numbers, or times of one kind, or else text."""
    types = set(map(type, items))
    if types == {int} and (whole := np.array(items)).dtype.kind in "iu":
        return Column(whole, "int")
    if types <= _PLAIN_TYPES:
        return Column(np.array(items, np.float64), "i" if types == {bool} else "float")
    for each in types:
        _kind_of(each)
    codes: dict[Any, int] = {}
    found = [codes.setdefault(item, len(codes)) for item in items]
    return from_codes(np.array(found, code_type(len(codes))), list(codes), is_declared=False)


def from_codes(codes: Array, distinct: list[Any], is_declared: bool) -> Column:
    """Read signed codes into a list of Python values, which may include missing ones."""
    types = set(map(type, distinct))
    if types <= {str} and len(set(distinct)) == len(distinct):
        return Column(codes, "c", np.array(distinct, object), None, is_declared)
    present = [None if _is_null(item) else item for item in distinct]
    texts = {item for item in present if isinstance(item, str)}
    if not is_declared and len(texts) < len(set(present) - {None}) and texts <= MISSING_NUMBERS:
        present = [None if isinstance(item, str) else item for item in present]  # As in [1.5, "?"].
    kinds = {_kind_of(type(item)) for item in present if item is not None}
    time_kind = next((kind for kind in TIME_KINDS if kind in kinds), None)
    if len(kinds) > 1:
        _refuse_mixture(present, time_kind)
    convert = seconds_of if time_kind else _text_of if "text" in kinds else _number_of
    values = [None if item is None else convert(item) for item in present]
    if "text" not in kinds and not is_declared:
        numbers = np.array([*values, None], np.float64)
        return Column(look_up(numbers, codes), "float", time_kind=time_kind)
    merged: dict[Any, int] = {}
    new_codes = [-1 if item is None else merged.setdefault(item, len(merged)) for item in values]
    categories = np.array(list(merged), object if "text" in kinds or not kinds else None)
    if kinds == {"number"} and categories.dtype == object:
        raise TypeError("has categories that are too large for 64 bits")
    if new_codes != list(range(len(values))):
        codes = look_up(np.array([*new_codes, -1], np.int32), codes)
    return Column(codes, "c", categories, time_kind, is_declared)


def _classify(kind: type) -> str:
    if kind.__name__ in ("NoneType", "NAType", "NaTType"):
        return "null"
    if issubclass(kind, date | np.datetime64) or kind.__name__ == "Period":
        return "datetime"
    if issubclass(kind, timedelta | np.timedelta64):
        return "duration"
    if issubclass(kind, time):
        return "time"
    if issubclass(kind, Real | Decimal | np.bool_):
        return "number"
    if issubclass(kind, str | bytes | UUID | Enum) or kind.__name__ == "Interval":
        return "text"
    raise TypeError(f"holds a {kind.__name__}, but must hold real numbers, text, dates or times")


_kind_of: Callable[[type], str] = cache(_classify)


def _is_null(item: Any) -> bool:
    return _kind_of(type(item)) == "null" or item != item


def _refuse_mixture(items: list[Any], time_kind: str | None) -> None:
    """Whole numbers among text are taken for labels. Fractions mean that the text is a mistake."""
    examples = {_kind_of(type(item)): item for item in items if item is not None}
    if not time_kind:
        fractions = (x for x in items if _kind_of(type(x)) == "number" and float(x) % 1)
        examples["number"] = next(fractions, None)
    first, second, *_ = examples.values()
    if first is not None and second is not None:
        raise TypeError(f"mixes values such as {first!r} and {second!r}; give it one type")


def _number_of(item: Any) -> float:
    if isinstance(item, bool | np.bool_):
        return bool(item)
    return int(item) if isinstance(item, int | np.integer) else float(item)


def _text_of(item: Any) -> str:
    if isinstance(item, Enum):
        return str(item.value)
    if isinstance(item, bytes):
        return item.decode(errors="backslashreplace")
    if type(item).__name__ == "Interval":  # pandas turns whole ends into floats beside a NaN.
        ends = f"{_text_of(item.left)}, {_text_of(item.right)}"
        return "(["[item.closed_left] + ends + ")]"[item.closed_right]
    is_whole = _kind_of(type(item)) == "number" and float(item).is_integer()
    return str(int(item) if is_whole and not isinstance(item, bool) else item)


def seconds_of(item: Any) -> float:
    """Return the seconds that `from_ticks` gives for the same time."""
    if isinstance(item, np.generic):
        return float(from_array(np.array([item])).values[0])
    if isinstance(item, time):
        whole = item.hour * 3600 + item.minute * 60 + item.second
        return whole + item.microsecond / 10**6
    item = item.start_time if type(item).__name__ == "Period" else item
    nanoseconds = getattr(item, "nanosecond", 0) or getattr(item, "nanoseconds", 0)  # pandas.
    if isinstance(item, date):
        item = item if isinstance(item, datetime) else datetime.combine(item, time())
        item = (item if item.tzinfo else item.replace(tzinfo=UTC)) - _EPOCH
    whole = item.days * 86_400 + item.seconds
    return whole + (item.microseconds * 1000 + nanoseconds) / 10**9
