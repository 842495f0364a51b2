"""How the workers of one fit combine their partial results."""

from typing import Protocol, TypeVar

from gpuboost.backends.state import Array

Item = TypeVar("Item")


class Collective(Protocol):
    """Every worker makes the same calls in the same order. Rows are numbered in rank order."""

    rank: int
    size: int

    def sum(self, array: Array) -> None:
        """Replace a contiguous device array of whole numbers by its sum over the workers."""
        ...

    def max(self, array: Array) -> None:
        """Replace a contiguous int64 device array by its maximum over the workers."""
        ...

    def gather(self, item: Item) -> list[Item]:
        """Return every worker's picklable host object, in rank order."""
        ...


class Solo:
    """The collective of a fit in one process."""

    rank = 0
    size = 1

    def sum(self, array: Array) -> None:
        pass

    def max(self, array: Array) -> None:
        pass

    def gather(self, item: Item) -> list[Item]:
        return [item]


SOLO = Solo()
