"""What a table's columns mean."""

from collections import Counter
from dataclasses import dataclass, field
from datetime import date, datetime, time
from decimal import Decimal
from functools import cached_property
from typing import Any

import numpy as np

MAX_CATEGORIES = 65_000  # Codes are 16 bits wide.
MAX_COLUMNS = 1 << 26
FEATURE_TYPES = ("float", "int", "i", "q", "c")  # XGBoost's; only c, categorical, changes a model.
TIME_KINDS = ("datetime", "duration", "time")


@dataclass(frozen=True, eq=False)
class Schema:
    n_features: int
    feature_names: list[str] | None = None
    feature_types: list[str] | None = None
    # By feature, where the data had them: the value that each code stands for. Text is an object
    # array of str; the rest is int64, uint64, float64 or bool.
    categories: dict[int, np.ndarray] = field(default_factory=dict)
    missing: float = np.nan  # A number that means missing, beside NaN.
    absent_is_missing: bool = False  # How an entry that a sparse matrix leaves out is read.
    from_sparse: bool = False
    features_with_nan: tuple[int, ...] = ()  # Of sparse data: those that store a missing value.
    times: dict[int, str] = field(default_factory=dict)  # The features that are read as seconds.
    # The rest matter only when data meets a model, and are not saved.
    plain_text: frozenset[int] = frozenset()  # Features whose codes no category type declared.
    missing_is_given: bool = False
    width_is_open: bool = False  # Any number of empty columns may follow, as in a LIBSVM file.

    def __post_init__(self) -> None:
        check_width(self.n_features)
        names, types = self.feature_names, self.feature_types
        for argument, given in (("feature_names", names), ("feature_types", types)):
            if given is None:
                continue
            if len(given) != self.n_features:
                raise ValueError(
                    f"{argument} has length {len(given)}, but there are {self.n_features} columns."
                )
            if set(map(type, given)) != {str}:
                if odd := [item for item in given if not isinstance(item, str)]:
                    raise ValueError(f"{argument} must be strings, but one is {odd[0]!r}.")
                object.__setattr__(self, argument, list(map(str, given)))
        refuse_repeats(names or [])
        if unknown := set(types or ()).difference(FEATURE_TYPES):
            raise ValueError(f"feature_types must be among {FEATURE_TYPES}, not {min(unknown)!r}.")
        for feature in (*self.categories, *self.times, *self.features_with_nan):
            if not isinstance(feature, int | np.integer) or not 0 <= feature < self.n_features:
                raise ValueError(f"Feature {feature!r} is outside the {self.n_features} columns.")
        for feature in self.categories:
            if types is None or types[feature] != "c":
                raise ValueError(
                    f"Column {self.name_of(feature)!r} has categories, so its feature type must "
                    "be 'c'."
                )

    @cached_property
    def categorical(self) -> np.ndarray:
        types = self.feature_types or ()
        return np.array([kind == "c" for kind in types] or np.zeros(self.n_features, bool), bool)

    def name_of(self, feature: int) -> str:
        return self.feature_names[feature] if self.feature_names else f"f{feature}"

    def codes_of(self, feature: int) -> dict[Any, int]:
        """Return the code of each of a feature's categories."""
        if feature not in self._codes:
            values = self.categories[feature].tolist()
            self._codes[feature] = dict(zip(values, range(len(values)), strict=True))
        return self._codes[feature]

    @cached_property
    def _codes(self) -> dict[int, dict[Any, int]]:
        return {}

    def to_json(self) -> dict[str, Any]:
        return {
            "n_features": self.n_features,
            "feature_names": self.feature_names,
            "feature_types": self.feature_types,
            "categories": {str(f): values_to_json(v) for f, v in self.categories.items()},
            "times": {str(feature): kind for feature, kind in self.times.items()},
            "missing": repr(float(self.missing)),  # JSON has no NaN.
            "absent_is_missing": self.absent_is_missing,
            "from_sparse": self.from_sparse,
            "features_with_nan": list(self.features_with_nan),
        }

    @staticmethod
    def from_json(content: Any) -> "Schema":
        """Invert `to_json`. Anything that it could not have written is a ValueError."""
        categories = _entry(content, "categories", dict)
        schema = Schema(
            n_features=_entry(content, "n_features", int),
            feature_names=_entry(content, "feature_names", list, type(None)),
            feature_types=_entry(content, "feature_types", list, type(None)),
            categories={int(f): values_from_json(values) for f, values in categories.items()},
            times={int(f): kind for f, kind in _entry(content, "times", dict).items()},
            missing=float(_entry(content, "missing", str)),
            absent_is_missing=_entry(content, "absent_is_missing", bool),
            from_sparse=_entry(content, "from_sparse", bool),
            features_with_nan=tuple(_entry(content, "features_with_nan", list)),
        )
        if any(kind not in TIME_KINDS for kind in schema.times.values()):
            raise ValueError(f"'times' must be among {TIME_KINDS}.")
        for feature, values in schema.categories.items():
            is_text = values.dtype == object and all(type(value) is str for value in values)
            is_numeric = values.dtype.kind in "biuf" and (values == values).all()
            if not (is_text or is_numeric) or len(schema.codes_of(feature)) < len(values):
                raise ValueError(
                    f"The categories of {schema.name_of(feature)!r} must be distinct texts or "
                    "distinct numbers."
                )
        return schema


def check_width(n_features: int) -> None:
    if not 1 <= n_features <= MAX_COLUMNS:
        raise ValueError(f"data must have 1 to {MAX_COLUMNS:,} columns, not {n_features:,}.")


def check_category_count(name: str, count: int) -> None:
    if count > MAX_CATEGORIES:
        raise ValueError(
            f"Column {name!r} has {count:,} categories, and the limit is {MAX_CATEGORIES:,}. "
            "It looks like an ID or free text: drop it, or group its rare values."
        )


def refuse_repeats(names: list[str]) -> None:
    if len(set(names)) < len(names):
        name, count = Counter(names).most_common(1)[0]
        raise ValueError(f"Column names must differ, but {name!r} appears {count} times.")


def _entry(content: Any, key: str, *types: type) -> Any:
    if not isinstance(content, dict) or type(content.get(key, ...)) not in types:
        raise ValueError(f"{key!r} is absent, or not of type {types[0].__name__}.")
    return content[key]


# Values that JSON lacks are written as {tag: text}. A datetime is also a date, so it comes first.
_TAGS: dict[str, tuple[type, Any, Any]] = {
    "float": (float, repr, float),
    "bytes": (bytes, bytes.hex, bytes.fromhex),
    "decimal": (Decimal, str, Decimal),
    "datetime": (datetime, datetime.isoformat, datetime.fromisoformat),
    "date": (date, date.isoformat, date.fromisoformat),
    "time": (time, time.isoformat, time.fromisoformat),
}
_NAMES_BY_KIND = {"U": "str", "T": "str", "S": "bytes"}  # Their widths follow from the values.
_TIME_UNITS = ["Y", "M", "W", "D", "h", "m", "s", "ms", "us", "ns"]
_ITEM_TYPES: dict[str, tuple[type, ...]] = {
    "object": (object,),
    "str": (str,),
    "bytes": (bytes,),
    "bool": (bool,),
    **{f"float{bits}": (float, int) for bits in (16, 32, 64)},
    **{f"{sign}int{bits}": (int,) for sign in ("", "u") for bits in (8, 16, 32, 64)},
    **{f"{kind}64[{unit}]": (int,) for kind in ("datetime", "timedelta") for unit in _TIME_UNITS},
}


def values_to_json(values: np.ndarray) -> dict[str, Any]:
    """Write 1-D category values or class labels so that they come back with their type."""
    dtype = _NAMES_BY_KIND.get(values.dtype.kind, values.dtype.name)
    if dtype not in _ITEM_TYPES:
        raise TypeError(f"Values of type {values.dtype} cannot be saved.")
    items = values.astype(np.int64) if values.dtype.kind in "Mm" else values
    return {"dtype": dtype, "values": list(map(_item_to_json, items.tolist()))}


def values_from_json(content: Any) -> np.ndarray:
    """Invert `values_to_json`. Anything that it could not have written is a ValueError."""
    dtype, written = _entry(content, "dtype", str), _entry(content, "values", list)
    try:
        items = list(map(_item_from_json, written))
        if all(isinstance(item, _ITEM_TYPES[dtype]) for item in items) and dtype in _ITEM_TYPES:
            with np.errstate(over="raise"):
                return np.array(items, dtype)
    except (ArithmeticError, AttributeError, KeyError, TypeError, ValueError):
        pass
    raise ValueError(f"'values' does not hold values of a type {dtype!r}.")


def _item_to_json(item: Any) -> Any:
    item = item.item() if isinstance(item, np.generic) else item
    if isinstance(item, str | int) or (isinstance(item, float) and np.isfinite(item)):
        return item
    for tag, (kind, write, _) in _TAGS.items():
        if isinstance(item, kind):
            return {tag: write(item)}
    raise TypeError(f"{item!r} cannot be saved: use text, numbers, booleans, dates or times.")


def _item_from_json(item: Any) -> Any:
    if isinstance(item, str | int | float):
        return item
    ((tag, text),) = item.items()
    return _TAGS[tag][2](str(text))
