"""A model's loss and its parameters, as XGBoost's `objective`."""

from typing import Any

import numpy as np

from gpuboost.model.file.section import Section
from gpuboost.params import PARAMETERS, Params, read_params, resolve_params

_REGRESSION = "reg_loss_param", ("scale_pos_weight",)
_RANKING = (
    "lambdarank_pair_method",
    "lambdarank_num_pair_per_sample",
    "lambdarank_normalization",
    "lambdarank_score_normalization",
    "ndcg_exp_gain",
)
# Objective: (the member that holds its parameters, their names).
_SETTINGS: dict[str, tuple[str, tuple[str, ...]]] = {
    "binary:logistic": _REGRESSION,
    "binary:logitraw": _REGRESSION,
    "count:poisson": ("poisson_regression_param", ("max_delta_step",)),
    "multi:softmax": ("softmax_multiclass_param", ("num_class",)),
    "multi:softprob": ("softmax_multiclass_param", ("num_class",)),
    "rank:map": ("lambdarank_param", _RANKING),
    "rank:ndcg": ("lambdarank_param", _RANKING),
    "rank:pairwise": ("lambdarank_param", _RANKING),
    "reg:expectileerror": ("expectile_loss_param", ("expectile_alpha",)),
    "reg:gamma": _REGRESSION,
    "reg:logistic": _REGRESSION,
    "reg:pseudohubererror": ("pseudo_huber_param", ("huber_slope",)),
    "reg:quantileerror": ("quantile_loss_param", ("quantile_alpha",)),
    "reg:squarederror": _REGRESSION,
    "reg:squaredlogerror": ("reg_loss_param", ()),  # Older releases ask for the member.
    "reg:tweedie": ("tweedie_regression_param", ("tweedie_variance_power",)),
    "survival:aft": ("aft_loss_param", ("aft_loss_distribution", "aft_loss_distribution_scale")),
}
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


def write_objective(params: Params) -> dict[str, Any]:
    objective: dict[str, Any] = {"name": params.objective}
    if params.objective in _SETTINGS:
        member, names = _SETTINGS[params.objective]
        objective[member] = {name: as_text(getattr(params, name)) for name in names}
    return objective


def read_objective(objective: Section) -> dict[str, Any]:
    """Return the objective's name, and those of its checked parameters that are not defaults."""
    values: dict[str, Any] = {"objective": objective.get("name", str)}
    member, names = _SETTINGS.get(values["objective"], ("", ()))
    settings, defaults = objective.section(member, {}), resolve_params(values)
    for name in names:
        text = settings.get(name, str, _UNSET)
        if text == _UNSET:
            continue
        if isinstance(PARAMETERS[name].default, tuple):
            value: Any = tuple(map(_shortest, parse_numbers(settings, name)))
        elif isinstance(value := read_params({name: text})[name], float):
            value = _shortest(value)
        if value != getattr(defaults, name):
            values[name] = value
    return read_params(values)


def _shortest(value: float) -> float:
    """Return 0.7 for 0.699999988, which is how XGBoost writes it."""
    return float(str(np.float32(value)))


def parse_numbers(section: Section, key: str) -> list[float]:
    """Read text that holds a number, or several in brackets."""
    text = section.get(key, str)
    try:
        return [float(part) for part in text.strip("[](), ").split(",")]
    except ValueError:
        raise section.error(key, f"must hold numbers, not {text[:40]!r}") from None
