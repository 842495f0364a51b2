"""Turns what users write into checked parameters.

A name is refused only if ignoring it would surely give another model than the one meant.
"""

import difflib
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from gpuboost.config import get_config
from gpuboost.errors import ParameterWarning, warn
from gpuboost.params.foreign import OTHER_LIBRARIES, STRAYS, WITHOUT_EFFECT
from gpuboost.params.kinds import FLAG, GROWING_UPDATERS, NAMES, ValueKind, whole
from gpuboost.params.table import PARAMETERS, Params

Given = Mapping[str, Any] | Iterable[tuple[str, Any]]

MAIN_NAME = {name: name for name in PARAMETERS} | {
    entry.metadata["alias"]: name for name, entry in PARAMETERS.items() if entry.metadata["alias"]
}
# Names that shape a model. The last two reach here only if an estimator did not recognise them.
_SHAPING = (*MAIN_NAME, "n_estimators", "early_stopping_rounds")
_MISSPELLING = 0.8  # How like a valid name an unknown one must be, by difflib's ratio.


class _DefaultRounds(int):
    """Tells a default that was left alone from the same number given."""


DEFAULT_ROUNDS: int = _DefaultRounds(10)


def _pairs(given: Given | None) -> Iterable[tuple[str, Any]]:
    return given.items() if isinstance(given, Mapping) else given or ()


def check_round_count(given: Given, num_boost_round: int) -> None:
    """Raise if the parameters ask for a number of rounds that the call would ignore."""
    for key, count in _pairs(given) if num_boost_round is DEFAULT_ROUNDS else ():
        if key in ("n_estimators", "num_boost_round") and count not in (None, DEFAULT_ROUNDS):
            raise ValueError(
                f"{key}={count!r} among the parameters would be ignored, and {DEFAULT_ROUNDS} "
                f"rounds trained. Pass num_boost_round={count!r} as an argument."
            )


def warn_ignored(remarks: list[str], verbosity: int | None) -> None:
    """Give one warning for all the remarks, unless verbosity is 0."""
    if remarks and (get_config()["verbosity"] if verbosity is None else verbosity):
        warn(f"Ignored: {'; '.join(remarks)}.", ParameterWarning)


def _read(key: str, raw: Any, kind: ValueKind) -> Any:
    try:
        return kind.read(raw)
    except (TypeError, ValueError, SyntaxError, OverflowError):
        raise ValueError(f"{key} must be {kind.allowed}, not {raw!r}.") from None


def _read_known(key: str, raw: Any) -> tuple[str, Any]:
    """Return the main name and the checked value."""
    name = MAIN_NAME[key]
    value = _read(key, raw, PARAMETERS[name].metadata["kind"])
    return ("gamma", 2 * value) if name == "reg_gamma" else (name, value)


def _why_ignored(key: str, values: Mapping[str, Any]) -> str:
    """Return the reason to ignore a name that the table lacks, or raise."""
    if key in STRAYS:
        return STRAYS[key]
    if ours := OTHER_LIBRARIES.get(key):
        if ours in values:
            return f"{ours} is set"
        raise ValueError(f"{key} is LightGBM's or CatBoost's parameter; here it is {ours}.")
    for meant in difflib.get_close_matches(str(key).lower(), _SHAPING, 1, _MISSPELLING):
        if MAIN_NAME.get(meant) in values:
            return f"{meant} is set"
        raise ValueError(f"Unknown parameter {key!r}; the nearest valid one is {meant!r}.")
    return "there is no such parameter"


def read_params(given: Given | None) -> dict[str, Any]:
    """Check each value and return it under its main name. None means the default."""
    values: dict[str, Any] = {}
    spelling: dict[str, str] = {}
    others: dict[str, Any] = {}
    remarks = []
    # XGBoost applies names in alphabetical order, so of two aliases the later one wins.
    for key, raw in sorted(_pairs(given), key=lambda pair: str(pair[0])):
        if raw is None or key in WITHOUT_EFFECT:
            continue
        if key not in MAIN_NAME:
            others[key] = raw
            continue
        name, value = _read_known(key, raw)
        if name == "eval_metric":
            value = NAMES.read(values.get(name, ()) + value)
        elif name == "nthread" and min(values.get(name, value), value) <= 0:
            value = max(values.get(name, value), value)  # "All threads" gives way to a number.
        elif values.get(name, value) != value and spelling[name] != key:
            remarks.append(f"{spelling[name]} (its alias {key}={raw!r} wins)")
        values[name] = value
        spelling[name] = key
    if "silent" in others:
        values.setdefault("verbosity", int(not _read("silent", others.pop("silent"), FLAG)))
    if (gpu := _read("gpu_id", others.pop("gpu_id", -1), whole(-1))) >= 0:
        values.setdefault("device", f"auto:{gpu}")
    remarks += [f"{key} ({_why_ignored(key, values)})" for key in others]
    warn_ignored(remarks, values.get("verbosity"))
    return values


def resolve_params(values: Mapping[str, Any], **implied: Any) -> Params:
    """Complete the result of `read_params` with the defaults that depend on other parameters.

    `implied` is what the objective adds; see `objectives.complete_params`.
    """
    resolved = {**values, **implied}
    if resolved.get("booster") == "gblinear":
        resolved = {"learning_rate": 0.5, "reg_lambda": 0.0} | resolved
    if resolved.get("tree_method") == "auto":
        del resolved["tree_method"]
    for updater in resolved.get("updater", "").split(","):
        if updater in GROWING_UPDATERS:
            resolved["tree_method"] = GROWING_UPDATERS[updater]
    params = Params(**resolved, given=frozenset(values))
    idle: dict[str, Any] = {
        name: entry.default
        for name, value in resolved.items()
        if (scope := (entry := PARAMETERS[name]).metadata["scope"])
        and value != entry.default
        and not scope.holds(params)
    }
    return replace(params, **idle, idle=frozenset(idle)) if idle else params
