"""Settings that apply to every call in the current thread or task."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

logger = logging.getLogger("gpuboost")

# The last three tune XGBoost's allocators and threads; they are stored and have no effect.
_DEFAULTS = {"verbosity": 1, "nthread": 0, "use_rmm": False, "use_cuda_async_pool": False}
_settings: ContextVar[dict[str, Any]] = ContextVar("gpuboost_settings")


def get_config() -> dict[str, Any]:
    """Return the current settings."""
    return dict(_settings.get(_DEFAULTS))


def set_config(**settings: Any) -> None:
    """Change settings. `verbosity` is 0 (silent), 1 (progress), 2 (information) or 3 (debug)."""
    for name in settings.keys() - _DEFAULTS.keys():
        raise ValueError(f"Unknown setting {name!r}; the settings are {', '.join(_DEFAULTS)}.")
    given = {name: value for name, value in settings.items() if value is not None}
    if given.get("verbosity", 1) not in range(4):
        raise ValueError(f"verbosity must be 0, 1, 2 or 3, not {given['verbosity']!r}.")
    _settings.set(get_config() | given)


@contextmanager
def config_context(**settings: Any) -> Iterator[None]:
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
