"""A data set's labels and weights on the training device."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np

from gpuboost.backends.protocol import Backend
from gpuboost.backends.state import Array
from gpuboost.collective import Collective
from gpuboost.data.arrays import require
from gpuboost.data.info import RowInfo
from gpuboost.util.caching import cached_property

Derived = TypeVar("Derived")


def weighted(xp: Any, values: Array, weight: Array | None) -> Array:
    """A row formula. A row of weight 0 gives 0 even if its value is not finite."""
    return values if weight is None else xp.where(weight > 0, values * weight, 0.0)


@dataclass(frozen=True)
class Domain:
    """The labels that a loss or metric is defined for."""

    wording: str
    holds: Callable[[Array], Array]


UNIT_INTERVAL = Domain("in [0, 1]", lambda label: (label >= 0) & (label <= 1))
ZERO_OR_ONE = Domain("0 or 1", lambda label: (label == 0) | (label == 1))
NON_NEGATIVE = Domain("≥ 0", lambda label: label >= 0)
POSITIVE = Domain("> 0", lambda label: label > 0)
ABOVE_MINUS_ONE = Domain("> -1", lambda label: label > -1)


def whole_numbers_below(limit: int, remark: str = "") -> Domain:
    return Domain(
        f"a whole number from 0 to {limit - 1}{remark}",
        lambda label: (label >= 0) & (label < limit) & (label % 1 == 0),
    )


@dataclass(eq=False)
class Targets:
    """This worker's rows. Sums run over all workers, and do not depend on the order of rows."""

    backend: Backend
    collective: Collective
    info: RowInfo
    cache: dict[Any, Any] = field(default_factory=dict)  # For what a loss derives from labels once.
    loss_states: dict[int, np.ndarray] = field(default_factory=dict)  # The model's: see there.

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
        """float64 (n_rows), or None if every row weighs 1. A query's weight goes to its rows."""
        if self.info.weight is None:
            return None
        weight = self.upload(self.info.weight)
        return weight[self.query_of_row] if self.info.row_weight is None else weight

    @cached_property
    def query_offsets(self) -> np.ndarray:
        """Host int64 (n_queries + 1). Rows without queries form a single one."""
        offsets = self.info.query_offsets
        return np.unique([0, self.n_rows]) if offsets is None else offsets

    @cached_property
    def query_of_row(self) -> Array:
        """int32 (n_rows)"""
        ends = self.backend.to_device(self.query_offsets[1:])
        xp = self.backend.xp
        return xp.searchsorted(ends, xp.arange(self.n_rows), side="right").astype(np.int32)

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
            values = self.backend.map_rows(weighted, values, self.weight)
        return self.backend.to_host(self.sum(values)) / self.total_weight

    def derive(self, make: Callable[..., Derived], *options: Any) -> Derived:
        """Return `make(self, *options)`, computed once."""
        key = make, *options
        if key not in self.cache:
            with self.backend.unrecorded():
                self.cache[key] = make(self, *options)
        return self.cache[key]

    def per_output(self, numbers: tuple[float, ...]) -> Array | float:
        """Return a row formula's operand that has one number for all outputs, or one for each."""
        return numbers[0] if len(numbers) == 1 else self.derive(_column, numbers)

    def gather_rows(self, values: Array) -> Array:
        """Return float64 (m, n_rows) joined over all workers, on the device."""
        if self.collective.size == 1:
            return values
        joined = self.backend.xp.zeros((len(values), sum(self.row_counts)))
        joined[:, self.first_row : self.first_row + self.n_rows] = values
        self.collective.sum(joined.view(np.int64))  # Each word is 0 on all workers but one.
        return joined

    @cached_property
    def whole_weight(self) -> tuple[Array | float, float]:
        """All workers' weights as whole numbers, (1, n) or one for all, and the factor applied.

        Their total is near 2^51, so float sums of them are exact in any order.
        """
        factor = float(np.ldexp(1.0, 51 - np.frexp(self.total_weight)[1]))
        if self.weight is None:
            return factor, factor
        return self.backend.xp.rint(self.gather_rows(self.weight[None]) * factor), factor

    def require(self, name: str, values: Array, is_valid: Array, allowed: str) -> None:
        """Raise on every worker for the first row of (n_rows, ...) that is not valid on any."""
        complaint = None
        first_row = self.first_row
        try:
            require(name, values, is_valid, allowed, first_row)
        except ValueError as error:
            complaint = error
        for each in filter(None, self.collective.gather(complaint)):
            raise each

    def check_labels(self, user: str, n_columns: int, domain: Domain | None = None) -> None:
        """Raise unless the labels suit `user`, an objective or a metric."""
        if len(self.label) != n_columns:
            raise ValueError(
                f"label has {len(self.label)} column(s), but {user} needs {n_columns} here."
            )
        if domain is not None:
            label = self.label.T
            self.require(f"For {user}, label", label, domain.holds(label), domain.wording)


def _column(targets: Targets, numbers: tuple[float, ...]) -> Array:
    return targets.backend.to_device(np.array(numbers)[:, None])
