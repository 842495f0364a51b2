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
