"""What the linear booster's stages share. kernels/linear.cu describes the same layouts."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from gpuboost.backends.state import Array


@dataclass(frozen=True, eq=False)
class Columns:
    """The values of a table that are neither zero nor missing, by feature and then by row.

    A last column of ones belongs to the bias.
    """

    n_rows: int
    host_offsets: np.ndarray  # int64 (n_columns + 1)
    offsets: Array  # The same on the device.
    rows: Array  # int32
    values: Array  # float32 or float64


@dataclass(frozen=True, eq=False)
class Sweep:
    """Columns to visit. Those of one wave are measured together, before any of them moves."""

    host_order: np.ndarray  # int32 (n_visits)
    order: Array  # The same on the device.
    waves: list[slice]
    cache: dict[int, Any] = field(default_factory=dict)  # The backend's, by a wave's first visit.


@dataclass(frozen=True, eq=False)
class Descent:
    """The state of coordinate descent, for all outputs or a stretch of them."""

    columns: Columns
    pairs: Array  # float64 (n_outputs, 2, n_rows): g and h, with g following every step.
    weights: Array  # float64 (n_outputs, n_columns)
    rate: Array  # float64 (1)
    reg_lambda: float  # Both times the rows' total weight. The bias has neither.
    reg_alpha: float
    term_bits: int  # A sum's terms are cut to whole numbers, the largest having this many bits.
