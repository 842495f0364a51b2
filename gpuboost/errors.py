"""The errors and warnings that callers catch by name."""

import contextlib
import os
import sys
import warnings

# Bad data and parameters raise a plain ValueError, so `except XGBoostError` must catch that.
XGBoostError = ValueError

_OWN_CODE = os.path.dirname(__file__) + os.sep, contextlib.__file__


class FileError(OSError, XGBoostError):
    """A file cannot be read or written."""


class MissingFileError(FileError, FileNotFoundError):
    """A file or its folder does not exist."""


class FilePermissionError(FileError, PermissionError):
    """A file may not be read or written."""


class ExportWarning(UserWarning):
    """Another program would predict differently from a model than gpuboost does."""


class ParameterWarning(UserWarning):
    """A parameter was ignored, because it has nothing to do or another one overrides it."""


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """Warn at the line that called into the package."""
    frame = sys._getframe()
    level = 1
    # A dataclass's constructor has no file of its own, but has its module's names.
    while frame.f_back and str(frame.f_globals.get("__file__")).startswith(_OWN_CODE):
        frame = frame.f_back
        level += 1
    warnings.warn(message, category, stacklevel=level)
