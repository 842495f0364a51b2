"""A model's loss and its parameters, as XGBoost's `objective`."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from gpuboost.model.file.section import Section
from gpuboost.objectives import Objective, complete_params, objective_class
from gpuboost.params import PARAMETERS, read_params

_UNSET = str(2**32 - 1)


def as_text(value: Any) -> str:
    """Spell a parameter as XGBoost does."""
    if isinstance(value, tuple):
        return f"[{','.join(map(as_text, value))}]"
    if isinstance(value, bool):
        return str(int(value))
    if isinstance(value, float):
        return str(np.float32(value))
    return _UNSET if value is None else str(value)


def params_to_json(values: Mapping[str, Any]) -> dict[str, Any]:
    """JSON would turn a dict's keys into text, so it is written whole as `read_params` takes it."""
    return {
        name: str(value) if isinstance(value, dict) else value for name, value in values.items()
    }


def write_objective(objective: Objective) -> dict[str, Any]:
    params = objective.params
    written: dict[str, Any] = {"name": params.objective}
    if objective.file_section:
        settings = {name: as_text(getattr(params, name)) for name in objective.parameters}
        written[objective.file_section] = settings
    return written


def read_objective(objective: Section) -> dict[str, Any]:
    """Return the objective's name, and those of its checked parameters that are not defaults."""
    values: dict[str, Any] = {"objective": objective.get("name", str)}
    kind = objective_class(values["objective"])
    settings, defaults = objective.section(kind.file_section, {}), complete_params(values)
    for name in kind.parameters:
        text = settings.get(name, str, _UNSET)
        if text == _UNSET:
            continue
        if isinstance(PARAMETERS[name].default, tuple):
            value: Any = tuple(map(shortest, parse_numbers(settings, name)))
        elif isinstance(value := read_params({name: text})[name], float):
            value = shortest(value)
        if value != getattr(defaults, name):
            values[name] = value
    return read_params(values)


def shortest(value: float) -> float:
    """Return 0.7 for 0.699999988, which is how XGBoost writes it."""
    return float(str(np.float32(value)))


def parse_numbers(section: Section, key: str) -> list[float]:
    """Read text that holds a number, or several in brackets."""
    text = section.get(key, str)
    try:
        return [float(part) for part in text.strip("[](), ").split(",")]
    except ValueError:
        raise section.error(key, f"must hold numbers, not {text[:40]!r}") from None
