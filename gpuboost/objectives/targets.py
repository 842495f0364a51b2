"""A data set's labels and weights on the training device."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from gpuboost.backends.protocol import Backend
from gpuboost.backends.state import Array
from gpuboost.collective import Collective
from gpuboost.data.info import RowInfo


def _weighted(xp: Any, values: Array, weight: Array) -> Array:
    return xp.where(weight > 0, values * weight, 0.0)


@dataclass(eq=False)
class Targets:
    """This worker's rows. Sums run over all workers, and do not depend on the order of rows."""

    backend: Backend
    collective: Collective
    info: RowInfo
    cache: dict[Any, Any] = field(default_factory=dict)  # For what a loss derives from labels once.

    @property
    def n_rows(self) -> int:
        return self.info.n_rows

    @cached_property
    def row_counts(self) -> list[int]:
        return self.collective.gather(self.n_rows)

    @property
    def first_row(self) -> int:
        """The number of this worker's first row among all."""
        return sum(self.row_counts[: self.collective.rank])

    def upload(self, array: Array) -> Array:
        """Return (n_rows, ...) as C-contiguous float64 (..., n_rows) on the device."""
        return self.backend.to_device(array).T.astype(np.float64, order="C", copy=False)

    @cached_property
    def label(self) -> Array:
        """float64 (n_targets, n_rows)"""
        if self.info.label is None:
            raise ValueError("The data has no label; pass label= when building the matrix.")
        return self.upload(self.info.label)

    @cached_property
    def weight(self) -> Array | None:
        """float64 (n_rows), or None if every row weighs 1."""
        return None if self.info.row_weight is None else self.upload(self.info.row_weight)

    @cached_property
    def total_weight(self) -> float:
        if self.weight is None:
            return float(sum(self.row_counts))
        return float(self.backend.to_host(self.sum(self.weight[None]))[0])

    def sum(self, values: Array) -> Array:
        """Sum float64 (m, n_rows) into (m,) on the device."""
        return self.backend.exact_sum(values, self.collective)

    def mean(self, values: Array) -> np.ndarray:
        """Return the weighted means of (m, n_rows) on the host. Waits for the device."""
        if self.weight is not None:
            values = self.backend.map_rows(_weighted, values, self.weight)
        return self.backend.to_host(self.sum(values)) / self.total_weight
