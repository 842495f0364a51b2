"""The errors and warnings that callers catch by name."""

# Bad data and parameters raise a plain ValueError, so `except XGBoostError` must catch that.
XGBoostError = ValueError


class ExportWarning(UserWarning):
    """Another program would predict differently from a model than gpuboost does."""


class ParameterWarning(UserWarning):
    """A parameter was ignored, because it has nothing to do or another one overrides it."""
