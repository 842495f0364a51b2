"""Where the arrays that users get are put: the `output_type` setting."""

from gpuboost.backends import CPU
from gpuboost.backends.protocol import Backend
from gpuboost.backends.state import Array
from gpuboost.config import get_config


def output_home(home: Backend) -> Backend:
    """Return the device for a result that XGBoost gives as NumPy, when the data is on `home`."""
    return home if get_config()["output_type"] == "input" else CPU


def to_output(values: Array, home: Backend) -> Array:
    """Return `values`, from any device, as users get them for data that is on `home`."""
    return output_home(home).to_device(values)


def by_row(values: Array, strict_shape: bool = False) -> Array:
    """Return a view of (n_outputs, n_rows) in users' layout: (n_rows, n_outputs), or (n_rows)."""
    return values[0] if len(values) == 1 and not strict_shape else values.T
