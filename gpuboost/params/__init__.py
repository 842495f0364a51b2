"""Training parameters: their table, and how what users write becomes checked values."""

from gpuboost.params.reading import (
    DEFAULT_ROUNDS,
    Given,
    check_round_count,
    read_params,
    resolve_params,
    warn_ignored,
)
from gpuboost.params.table import PARAMETERS, Params


def refuse_idle_params(params: Params, has_custom_objective: bool = False) -> None:
    """Superseded by `boosting.start.check_params`."""


__all__ = [
    "DEFAULT_ROUNDS",
    "PARAMETERS",
    "Given",
    "Params",
    "check_round_count",
    "read_params",
    "resolve_params",
    "warn_ignored",
]
