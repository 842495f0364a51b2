"""The kinds of value that parameters take, and how each is read."""

import ast
import math
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass(frozen=True)
class ValueKind:
    """The values a parameter takes. `read` raises ValueError or TypeError for any other."""

    allowed: str
    read: Callable[[Any], Any]


def _checked(value: Any, is_allowed: bool) -> Any:
    if not is_allowed:
        raise ValueError(value)
    return value


def real(allowed: str, test: Callable[[float], bool]) -> ValueKind:
    return ValueKind(
        allowed, lambda v: _checked(float(v), math.isfinite(float(v)) and test(float(v)))
    )


def whole(low: int, high: int = 2**31 - 1) -> ValueKind:
    def read(value: Any) -> int:
        whole = int(value)
        return _checked(whole, float(whole) == float(value) and low <= whole <= high)

    limit = f"from {low} to {high:,}" if high < 2**31 - 1 else f"≥ {low}"
    return ValueKind("an integer" if low < -1 else f"an integer {limit}", read)


def one_of(*names: str, **older: str) -> ValueKind:
    """`older` has the name that each older spelling stands for."""
    meanings = {name: name for name in names} | older
    return ValueKind(f"one of {', '.join(names)}", lambda v: meanings[_checked(v, v in meanings)])


def _literal(value: Any) -> Any:
    return ast.literal_eval(value) if isinstance(value, str) else value


def _numbers(value: Any) -> tuple[float, ...]:
    numbers = np.asarray(_literal(value), float).ravel()
    return _checked(tuple(numbers.tolist()), numbers.size > 0 and bool(np.isfinite(numbers).all()))


def _levels(value: Any) -> tuple[float, ...]:
    levels = _numbers(value)
    return _checked(levels, levels[0] >= 0 and levels[-1] <= 1 and list(levels) == sorted(levels))


def _names(value: Any) -> tuple[str, ...]:
    names = [value] if isinstance(value, str) else list(value)
    return _checked(tuple(dict.fromkeys(names)), all(isinstance(name, str) for name in names))


def _feature(value: Any) -> Any:
    """Return a feature's name or index as plain Python, so that it can be saved."""
    return value.item() if isinstance(value, np.generic) else value


def _directions(value: Any) -> tuple[int, ...] | dict[Any, int]:
    value = _literal(value)
    signs = list(value.values()) if isinstance(value, Mapping) else np.ravel(value).tolist()
    _checked(value, all(sign in (-1, 0, 1) for sign in signs))
    if isinstance(value, Mapping):
        return {_feature(feature): int(sign) for feature, sign in value.items()}
    return tuple(map(int, signs))


def _groups(value: Any) -> tuple[tuple[Any, ...], ...]:
    groups = _literal(value or "[]") if isinstance(value, str) else value
    return tuple(
        tuple(map(_feature, _checked(group, not isinstance(group, str)))) for group in groups
    )


def _seed(value: Any) -> int:
    if isinstance(value, np.random.RandomState):
        return int(value.randint(2**31 - 1))
    if isinstance(value, np.random.Generator):
        return int(value.integers(2**31 - 1))
    return whole(-(2**63), 2**64 - 1).read(value)


def _bytes(value: Any) -> int:
    match = re.fullmatch(r"([\d.e+]+) *(?:([KMGT])(i?))?B?", str(value), re.IGNORECASE)
    number, prefix, binary = _checked(match, match is not None).groups()
    power = "KMGT".index(prefix.upper()) + 1 if prefix else 0
    return _checked(int(float(number) * (1024 if binary else 1000) ** power), float(number) > 0)


LINEAR_UPDATERS = ("coord_descent", "shotgun")
REVISING_UPDATERS = ("refresh", "prune", "sync")
GROWING_UPDATERS = {  # Each with its tree_method.
    "grow_quantile_histmaker": "hist",
    "grow_gpu_hist": "hist",
    "grow_histmaker": "approx",
    "grow_gpu_approx": "approx",
    "grow_colmaker": "exact",
}


def _updaters(value: Any) -> str:
    names = [name.strip() for name in str(value).split(",")]
    known = {*LINEAR_UPDATERS, *REVISING_UPDATERS, *GROWING_UPDATERS}
    return _checked(",".join(names), known.issuperset(names))


def _flag(value: Any) -> bool:
    text = str(value).lower()
    return _checked(text in ("1", "true"), text in ("0", "1", "true", "false"))


NON_NEGATIVE = real("a number ≥ 0", lambda value: value >= 0)
POSITIVE = real("a number > 0", lambda value: value > 0)
FRACTION = real("a number in (0, 1]", lambda value: 0 < value <= 1)
PROBABILITY = real("a number in [0, 1]", lambda value: 0 <= value <= 1)
LEVELS = ValueKind("a number in [0, 1], or an ascending list of them", _levels)
FLAG = ValueKind("true or false", _flag)
TEXT = ValueKind("a name", lambda value: _checked(value, isinstance(value, str)))
DEVICE = ValueKind(
    "auto, cpu, cuda or cuda:N",
    lambda v: _checked(v, bool(re.fullmatch(r"cpu|(auto|cuda|gpu)(:\d+)?", v))),
)

SEED = ValueKind("an integer", _seed)
BYTES = ValueKind("bytes, or a size such as '8GB'", _bytes)
NAMES = ValueKind("a name or a list of names", _names)
NUMBERS = ValueKind("a number, or one for each output", _numbers)
DIRECTIONS = ValueKind("-1, 0 or 1 for each feature, as a list or a dict by name", _directions)
GROUPS = ValueKind("a list of lists of feature indices or names", _groups)
UPDATERS = ValueKind("refresh, prune or XGBoost's other updaters, joined by commas", _updaters)
