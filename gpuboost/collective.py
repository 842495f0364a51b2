"""How the workers of one fit combine their partial results.

The functions are those of `xgboost.collective`, for callbacks and objectives on Dask. Outside a
fit on Dask, they act as the only worker.
"""

import platform
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from enum import IntEnum
from typing import Any, Protocol, TypeVar

import numpy as np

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
_current: ContextVar[Collective] = ContextVar("gpuboost_collective", default=SOLO)


@contextmanager
def joined(collective: Collective) -> Iterator[None]:
    """Make the functions below speak for this worker, inside a `with` block."""
    token = _current.set(collective)
    try:
        yield
    finally:
        _current.reset(token)


@dataclass
class Config:
    """The `coll_cfg` of `gpuboost.dask.train`.

    `timeout` is the seconds after which a silent worker counts as lost. The other fields set up
    XGBoost's tracker and its ports, and have no effect here.
    """

    retry: int | None = None
    timeout: int | None = None
    tracker_host_ip: str | None = None
    tracker_port: int | None = None
    tracker_timeout: int | None = None
    worker_port: Callable[[], int] | int | None = None


class Op(IntEnum):
    """The ways in which `allreduce` combines arrays."""

    MAX = 0
    MIN = 1
    SUM = 2
    BITWISE_AND = 3
    BITWISE_OR = 4
    BITWISE_XOR = 5


_UFUNCS = (np.maximum, np.minimum, np.add, np.bitwise_and, np.bitwise_or, np.bitwise_xor)


def get_rank() -> int:
    """Return this worker's number, from 0."""
    return _current.get().rank


def get_world_size() -> int:
    """Return the number of workers in the fit."""
    return _current.get().size


def is_distributed() -> bool:
    """Return whether the fit has more than one worker."""
    return get_world_size() > 1


def get_processor_name() -> str:
    """Return the name of this worker's machine."""
    return platform.node()


def communicator_print(msg: Any) -> None:
    """Print a message on this worker."""
    print(str(msg).strip(), flush=True)


def broadcast(data: Item, root: int) -> Item:
    """Return worker `root`'s picklable `data`. Every worker must make the call."""
    return _current.get().gather(data if get_rank() == root else None)[root]  # type: ignore[return-value]


def allreduce(data: np.ndarray, op: Op) -> np.ndarray:
    """Return the workers' arrays combined cell by cell. Every worker must call it."""
    return _UFUNCS[op].reduce(_current.get().gather(data), dtype=data.dtype)
