"""A model's loss and its parameters, as XGBoost's `objective`."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from gpuboost.model.file.section import Section
from gpuboost.objectives import complete_params, objective_class
from gpuboost.params import PARAMETERS, Params, read_params

_BIASES = ("ti+", "tj-")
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


def write_objective(
    params: Params, position_bias: np.ndarray, spell: Callable[[Any], str] = as_text
) -> dict[str, Any]:
    kind = objective_class(params.objective)
    written: dict[str, Any] = {"name": params.objective}
    if kind.file_section:
        written[kind.file_section] = {
            name: spell(getattr(params, name)) for name in kind.parameters
        }
    if params.lambdarank_unbiased and "lambdarank_unbiased" in kind.parameters:
        written |= zip(_BIASES, position_bias.reshape(2, -1).tolist(), strict=True)
    return written


def read_position_bias(objective: Section) -> np.ndarray:
    """Return the ratios of better rows and then of worse ones; none unless they were estimated."""
    if _BIASES[0] not in objective:
        return np.zeros(0)
    count = len(objective.reals(_BIASES[0]))
    return np.concatenate([objective.finite(name, count) for name in _BIASES])


def read_objective(objective: Section) -> dict[str, Any]:
    """Return the objective's name, and those of its checked parameters that are not defaults."""
    values: dict[str, Any] = {"objective": objective.get("name", str)}
    kind = objective_class(values["objective"])
    settings = objective.section(kind.file_section, {})
    defaults = complete_params(values)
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
