"""Spreads NumPy calls that release the GIL over the CPU's cores."""

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from typing import Any, TypeVar

Task = TypeVar("Task")

# The GIL is held between NumPy calls, so threads beyond a few only wait for it.
_MOST_THREADS = 8
_limit: ContextVar[int] = ContextVar("gpuboost_threads", default=0)


@cache
def _pool(process: int) -> ThreadPoolExecutor:
    """One pool a process: a forked child inherits the parent's pool but not its threads."""
    return ThreadPoolExecutor(_MOST_THREADS, "gpuboost")


@contextmanager
def thread_limit(n_threads: int = 0, entered: Any = None) -> Iterator[Any]:
    """Use at most `n_threads` in the block, which gets `entered`; 0 or less keeps the limit."""
    token = _limit.set(n_threads if n_threads > 0 else _limit.get())
    try:
        yield entered
    finally:
        _limit.reset(token)


def count_threads() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(_limit.get() or _MOST_THREADS, cores or 1, _MOST_THREADS)


def for_each(work: Callable[[Task], object], tasks: Sequence[Task], is_small: bool = False) -> None:
    """Run independent tasks in any order. They must not call `for_each` themselves.

    Small ones stay on this thread, since handing the GIL back and forth would cost more.
    """
    queue = iter(tasks)

    def drain() -> None:
        for task in queue:
            work(task)

    if len(tasks) < 2 or is_small:
        return drain()
    helpers = [_pool(os.getpid()).submit(drain) for _ in range(1, min(count_threads(), len(tasks)))]
    try:
        drain()
    finally:
        list(queue)  # After an error or Ctrl-C the helpers find nothing left to take.
        wait(helpers)
    for helper in helpers:
        helper.result()


def chunk_slices(size: int, step: int) -> list[slice]:
    """Cut range(size) into slices of at most `step`, and at least 1."""
    step = max(step, 1)
    return [slice(start, min(start + step, size)) for start in range(0, size, step)]
