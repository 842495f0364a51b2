"""Settings that apply to every call in the current thread or task."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, Literal, TypedDict, Unpack

logger = logging.getLogger("gpuboost")


class Settings(TypedDict, total=False):
    """What `set_config` takes."""

    verbosity: int | None
    output_type: Literal["xgboost", "input"] | None
    nthread: int | None
    use_rmm: bool | None
    use_cuda_async_pool: bool | None


# The last three tune XGBoost's allocators and threads; they are stored and have no effect.
_DEFAULTS = {
    "verbosity": 1,
    "output_type": "xgboost",
    "nthread": 0,
    "use_rmm": False,
    "use_cuda_async_pool": False,
}
_OUTPUT_TYPES = ("xgboost", "input")
_settings: ContextVar[dict[str, Any]] = ContextVar("gpuboost_settings")


def get_config() -> dict[str, Any]:
    """Return the current settings."""
    return dict(_settings.get(_DEFAULTS))


def set_config(**settings: Unpack[Settings]) -> None:
    """Change settings for the current thread or task.

    Parameters
    ----------
    verbosity
        0 (silent), 1 (progress), 2 (information) or 3 (debug).
    output_type
        Where results go when the data is on a GPU. With "xgboost", the default, `inplace_predict`
        returns CuPy arrays, and everything else, the input of custom functions included, is NumPy.
        With "input" they all stay on the data's GPU, which saves the copies.
    """
    for name in settings.keys() - _DEFAULTS.keys():
        raise ValueError(f"Unknown setting {name!r}; the settings are {', '.join(_DEFAULTS)}.")
    given = {name: value for name, value in settings.items() if value is not None}
    if given.get("verbosity", 1) not in range(4):
        raise ValueError(f"verbosity must be 0, 1, 2 or 3, not {given['verbosity']!r}.")
    if given.get("output_type", "input") not in _OUTPUT_TYPES:
        raise ValueError(f"output_type must be 'xgboost' or 'input', not {given['output_type']!r}.")
    _settings.set(get_config() | given)


@contextmanager
def config_context(**settings: Unpack[Settings]) -> Iterator[None]:
    """Change settings inside a `with` block."""
    before = get_config()
    set_config(**settings)
    try:
        yield
    finally:
        _settings.set(before)


def inform(message: str) -> None:
    """Log a decision the library made, and print it too at verbosity 2 and above."""
    logger.info(message)
    if get_config()["verbosity"] >= 2:
        print(f"gpuboost: {message}")
