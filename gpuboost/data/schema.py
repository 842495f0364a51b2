"""What a table's columns mean."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, fields, replace
from datetime import date, datetime, time
from decimal import Decimal
from functools import cached_property
from itertools import chain
from typing import Any

import numpy as np

from gpuboost.data.categories import CategoryIndex
from gpuboost.data.notation import Notation
from gpuboost.util.wording import listing

MAX_CATEGORIES = 65_000  # Codes are 16 bits wide.
MAX_COLUMNS = 1 << 26
FEATURE_TYPES = ("float", "int", "i", "q", "c")  # XGBoost's; only c, categorical, changes a model.
TIME_KINDS = ("datetime", "duration", "time")
_SINCE_VERSION_2: dict[str, Any] = {"ordered": [], "left_out": [], "notation": {}}


@dataclass(frozen=True, eq=False)
class Schema:
    n_features: int
    feature_names: list[str] | None = None
    feature_types: list[str] | None = None
    # By feature, where the data had them: the value that each code stands for. Text is an object
    # array of str; the rest is int64, uint64, float64 or bool.
    categories: dict[int, np.ndarray] = field(default_factory=dict)
    missing: float = np.nan  # A number that means missing, beside NaN.
    # Set for a model that XGBoost trained: an entry that a sparse matrix leaves out is missing, and
    # an array holds category codes.
    absent_is_missing: bool = False
    from_sparse: bool = False
    features_with_nan: tuple[int, ...] = ()  # Of sparse data: those that store a missing value.
    times: dict[int, str] = field(default_factory=dict)  # The features that are read as seconds.
    ordered: frozenset[int] = frozenset()  # Categorical features whose codes rank their values.
    left_out: frozenset[int] = frozenset()  # IDs and free text: always missing, and never read.
    notation: Notation = field(default_factory=Notation)
    # The rest matter only when data meets a model, and are not saved with one.
    # The features whose codes no category type declared, each with its number of filled rows; or
    # with 0 if it is to stay categories whatever it looks like.
    plain_text: dict[int, int] = field(default_factory=dict)
    from_frame: bool = False  # Its columns have names and types of their own.
    missing_is_given: bool = False
    width_is_open: bool = False  # Any number of empty columns may follow, as in a LIBSVM file.

    def __post_init__(self) -> None:
        check_width(self.n_features, least=0)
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
        listed = self.categories, self.times, self.features_with_nan, self.ordered, self.left_out
        for feature in chain(*listed):
            if not isinstance(feature, int | np.integer) or not 0 <= feature < self.n_features:
                raise ValueError(f"Feature {feature!r} is outside the {self.n_features} columns.")
        for feature in self.categories:
            if types is None or types[feature] != "c":
                raise ValueError(
                    f"Column {self.name_of(feature)!r} has categories, so its feature type must "
                    "be 'c'."
                )

    def __getstate__(self) -> dict[str, Any]:
        return {entry.name: getattr(self, entry.name) for entry in fields(self)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        """A pickle of format version 1 has fewer fields, and cached values beside them."""
        known = {entry.name: state[entry.name] for entry in fields(self) if entry.name in state}
        if "from_frame" not in state:
            known["plain_text"] = dict.fromkeys(state["plain_text"], 0)
            known["from_frame"] = state["feature_types"] is not None
        Schema.__init__(self, **known)

    @cached_property
    def takes_numbers_as_they_are(self) -> bool:
        return not (self.categories or self.left_out or self.notation.numbers)

    @cached_property
    def categorical(self) -> np.ndarray:
        types = self.feature_types or ()
        return np.array([kind == "c" for kind in types] or np.zeros(self.n_features, bool), bool)

    @cached_property
    def category_counts(self) -> np.ndarray:
        """Each feature's number of known categories, or NaN."""
        counts = np.full(self.n_features, np.nan)
        counts[list(self.categories)] = list(map(len, self.categories.values()))
        return counts

    def name_of(self, feature: int) -> str:
        return self.feature_names[feature] if self.feature_names else f"f{feature}"

    @property
    def names(self) -> list[str]:
        return list(map(self.name_of, range(self.n_features)))

    def listed(self, features: Any, most: int = 5) -> str:
        """Return the first of some features' names, for a message."""
        return listing(np.unique(features).tolist(), most, lambda each: repr(self.name_of(each)))

    def relabelled(self, names: Sequence[str] | None, types: Sequence[str] | None) -> "Schema":
        """Return the schema with the names and types that are given. Text typed "c" stays text."""
        schema = self if names is None else replace(self, feature_names=list(names))
        if types is None:
            return schema
        types = [types] * self.n_features if isinstance(types, str) else list(types)
        return replace(schema, feature_types=types, plain_text=dict.fromkeys(self.plain_text, 0))

    def index_of(self, feature: int) -> CategoryIndex:
        if feature not in self._indexes:
            self._indexes[feature] = CategoryIndex(self.categories[feature], self.notation)
        return self._indexes[feature]

    @cached_property
    def _indexes(self) -> dict[int, CategoryIndex]:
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
            "ordered": sorted(self.ordered),
            "left_out": sorted(self.left_out),
            "notation": self.notation.to_json(),
        }

    @staticmethod
    def from_json(content: Any) -> "Schema":
        """Invert `to_json`. Anything that it could not have written is a ValueError."""
        categories = _entry(content, "categories", dict)
        content = _SINCE_VERSION_2 | content
        check_width(_entry(content, "n_features", int))
        schema = Schema(
            n_features=content["n_features"],
            feature_names=_entry(content, "feature_names", list, type(None)),
            feature_types=_entry(content, "feature_types", list, type(None)),
            categories={int(f): values_from_json(values) for f, values in categories.items()},
            times={int(f): kind for f, kind in _entry(content, "times", dict).items()},
            missing=float(_entry(content, "missing", str)),
            absent_is_missing=_entry(content, "absent_is_missing", bool),
            from_sparse=_entry(content, "from_sparse", bool),
            features_with_nan=tuple(_features(content, "features_with_nan")),
            ordered=frozenset(_features(content, "ordered")),
            left_out=frozenset(_features(content, "left_out")),
            notation=Notation.from_json(_entry(content, "notation", dict)),
        )
        if any(kind not in TIME_KINDS for kind in schema.times.values()):
            raise ValueError(f"'times' must be among {TIME_KINDS}.")
        for feature, values in schema.categories.items():
            is_text = values.dtype == object and all(type(value) is str for value in values)
            is_numeric = values.dtype.kind in "biuf" and (values == values).all()
            if not (is_text or is_numeric) or len(schema.index_of(feature).codes) < len(values):
                raise ValueError(
                    f"The categories of {schema.name_of(feature)!r} must be distinct texts or "
                    "distinct numbers."
                )
        return schema


class Categories(list[str]):
    """The feature types, so that it can be passed as `feature_types`, and the category values."""

    def __init__(self, schema: Schema) -> None:
        super().__init__(schema.feature_types or ["float"] * schema.n_features)
        self.schema = schema

    def empty(self) -> bool:
        """Return whether no feature has category values."""
        return not self.schema.categories

    def to_dict(self) -> dict[str, list[Any]]:
        """Return each categorical feature's values; a value's position is its code."""
        schema = self.schema
        return {schema.name_of(f): values.tolist() for f, values in schema.categories.items()}

    def to_arrow(self) -> list[tuple[str, Any]]:
        """Return each feature's name with its values as an Arrow array, or with None."""
        import pyarrow as pa

        names = self.schema.feature_names or map(str, range(self.schema.n_features))
        values = self.schema.categories
        return [
            (name, pa.array(values[f]) if f in values else None) for f, name in enumerate(names)
        ]


def check_width(n_features: int, least: int = 1) -> None:
    if not least <= n_features <= MAX_COLUMNS:
        raise ValueError(f"data must have 1 to {MAX_COLUMNS:,} columns, not {n_features:,}.")


def refuse_repeats(names: list[str]) -> None:
    if len(set(names)) < len(names):
        name, count = Counter(names).most_common(1)[0]
        raise ValueError(f"Column names must differ, but {name!r} appears {count} times.")


def _entry(content: Any, key: str, *types: type) -> Any:
    if not isinstance(content, dict) or type(content.get(key, ...)) not in types:
        raise ValueError(f"{key!r} is absent, or not of type {types[0].__name__}.")
    return content[key]


def _features(content: Any, key: str) -> list[int]:
    if not all(type(feature) is int for feature in _entry(content, key, list)):
        raise ValueError(f"{key!r} must list features by position.")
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
