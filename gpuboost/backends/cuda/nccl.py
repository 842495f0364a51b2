"""Whether a fit's workers can exchange arrays through NCCL, and how they join it."""

import threading
import time
from concurrent.futures import CancelledError, Future, wait
from contextlib import ExitStack
from socket import gethostname
from typing import Any

import numpy as np

from gpuboost.backends.cuda import load_runtime
from gpuboost.collective import Collective

_START_SECONDS = 60.0
_POLL_SECONDS = 0.1


class _Start:
    """Joins NCCL in a thread of its own, since the call never returns if a peer's has failed."""

    def __init__(self, backend: Any, unique_id: Any, rank: int, size: int) -> None:
        self.joined: Future[Any] = Future()
        self._deadline = time.monotonic() + _START_SECONDS
        self._is_abandoned = False
        arguments = backend, unique_id, rank, size
        threading.Thread(target=self._join, args=arguments, daemon=True).start()

    def _join(self, backend: Any, unique_id: Any, rank: int, size: int) -> None:
        try:
            with backend.activate(), ExitStack() as on_failure:
                nccl = load_runtime().Nccl(unique_id, rank, size)
                on_failure.callback(nccl.close)
                # NCCL opens its connections at the first reduction.
                nccl.reduce(backend.xp.zeros(1, np.int64), "sum", self._check)
                on_failure.pop_all()
            self.joined.set_result(nccl)
        except Exception as error:
            self.joined.set_exception(error)

    def _check(self) -> None:
        if self._is_abandoned:
            raise CancelledError

    def poll(self) -> bool | str:
        """Wait a moment. Return whether this worker has joined, or why it will not."""
        if wait([self.joined], _POLL_SECONDS).done:
            error = self.joined.exception()
            return True if error is None else str(error) or repr(error)
        if time.monotonic() > self._deadline:
            return f"no answer in {_START_SECONDS:g} s"
        return False

    def abandon(self) -> None:
        self._is_abandoned = True
        self.joined.add_done_callback(lambda done: done.exception() or done.result().close())


def find_obstacle(backend: Any, workers: Collective) -> str | None:
    """Return why these workers cannot use NCCL, if that is known without trying."""
    own = None
    if backend.is_gpu:
        own = (gethostname(), backend.device.bus_id), load_runtime().has_nccl()
    gpus = [each for each in workers.gather(own) if each is not None]
    if 0 < len(gpus) < workers.size:
        raise ValueError(
            f"Only {len(gpus)} of {workers.size} workers can use a GPU. Set device='cpu', or "
            "give DaskDMatrix the `workers` that have one."
        )
    if not gpus:
        return "the workers train on CPUs"
    if len({place for place, _ in gpus}) < workers.size:
        return "workers share a GPU"
    if not all(has_nccl for _, has_nccl in gpus):
        return "NCCL does not load; install nvidia-nccl-cu12 or -cu13, to match CuPy"
    return None


def start_nccl(backend: Any, workers: Collective) -> tuple[Any, str | None]:
    """Join all workers through NCCL, or none. Return the communicator, or the first failure."""
    unique_id = failure = None
    if workers.rank == 0:
        try:
            with backend.activate():
                unique_id = load_runtime().new_nccl_id()
        except Exception as error:
            failure = str(error)
    unique_id, failure = workers.gather((unique_id, failure))[0]
    if failure is not None:
        return None, failure
    start = _Start(backend, unique_id, workers.rank, workers.size)
    with ExitStack() as on_failure:
        on_failure.callback(start.abandon)
        while True:
            states = workers.gather(start.poll())
            if failures := [each for each in states if isinstance(each, str)]:
                return None, failures[0]
            if all(states):
                on_failure.pop_all()
                return start.joined.result(), None
