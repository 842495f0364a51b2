"""The collective of a fit on Dask: NCCL for arrays on separate GPUs, and letters for the rest."""

import threading
import time
from concurrent.futures import CancelledError, Future, wait
from contextlib import ExitStack
from functools import reduce
from socket import gethostname
from typing import Any

import distributed
import numpy as np

from gpuboost.backends import DeviceError, cuda, home_of, is_on_gpu
from gpuboost.backends.state import Array
from gpuboost.collective import Item
from gpuboost.config import inform
from gpuboost.dask.comms import Post

TRANSPORTS = ("auto", "nccl", "dask")
# Above this, each worker reduces a share and hands it round: twice the waits, but less traffic.
_SHARED_OUT_BYTES = 256 << 10
_OPERATIONS = {"sum": np.add, "max": np.maximum}
_NCCL_START_SECONDS = 60.0
_POLL_SECONDS = 0.1


class _NcclStart:
    """Joins NCCL in a thread of its own, since the call never returns if a peer's has failed."""

    def __init__(self, backend: Any, unique_id: Any, rank: int, size: int) -> None:
        self.joined: Future[Any] = Future()
        self._deadline = time.monotonic() + _NCCL_START_SECONDS
        self._is_abandoned = False
        arguments = backend, unique_id, rank, size
        threading.Thread(target=self._join, args=arguments, daemon=True).start()

    def _join(self, backend: Any, unique_id: Any, rank: int, size: int) -> None:
        try:
            with backend.activate(), ExitStack() as on_failure:
                nccl = cuda.load_runtime().Nccl(unique_id, rank, size)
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
            return f"no answer in {_NCCL_START_SECONDS:g} s"
        return False

    def abandon(self) -> None:
        self._is_abandoned = True
        self.joined.add_done_callback(lambda done: done.exception() or done.result().close())


class DaskCollective:
    """Implements `Collective`."""

    def __init__(self, post: Post) -> None:
        self.post, self.rank, self.size = post, post.rank, post.size
        self._nccl: Any = None

    def connect(self, backend: Any, transport: str) -> None:
        """Check that the workers' devices are of one kind, and choose how arrays travel."""
        obstacle = self._find_obstacle(backend)
        if transport == "dask" or (transport == "auto" and self.size == 1):
            return
        failure = None if obstacle else self._start_nccl(backend)
        if transport == "nccl" and obstacle:
            raise ValueError(f"gpuboost.transport is 'nccl', but {obstacle}.")
        if transport == "nccl" and failure:
            raise DeviceError(f"gpuboost.transport is 'nccl', but NCCL did not start: {failure}")
        if obstacle:
            inform(f"histograms travel over Dask's connections: {obstacle}")
        elif failure and self.rank == 0:
            distributed.warn(
                f"NCCL did not start ({failure}), so histograms travel over Dask's connections, "
                "which is slower. NCCL_DEBUG=INFO on the workers shows why; Dask's setting "
                "gpuboost.transport='dask' skips the attempt."
            )

    def _find_obstacle(self, backend: Any) -> str | None:
        """Return why these workers cannot use NCCL, if that is known without trying."""
        own = None
        if backend.bus_id is not None:
            own = (gethostname(), backend.bus_id), cuda.load_runtime().has_nccl()
        gpus = [each for each in self.gather(own) if each is not None]
        if 0 < len(gpus) < self.size:
            raise ValueError(
                f"Only {len(gpus)} of {self.size} workers can use a GPU. Set device='cpu', or "
                "give DaskDMatrix the `workers` that have one."
            )
        if not gpus:
            return "the workers train on CPUs"
        if len({place for place, _ in gpus}) < self.size:
            return "workers share a GPU"
        if not all(has_nccl for _, has_nccl in gpus):
            return "NCCL does not load; install nvidia-nccl-cu12 or -cu13, to match CuPy"
        return None

    def _start_nccl(self, backend: Any) -> str | None:
        """Join all workers through NCCL, or none. Return the first failure."""
        unique_id = failure = None
        if self.rank == 0:
            try:
                with backend.activate():
                    unique_id = cuda.load_runtime().new_nccl_id()
            except Exception as error:
                failure = str(error)
        unique_id, failure = self.gather((unique_id, failure))[0]
        if failure is not None:
            return failure
        start = _NcclStart(backend, unique_id, self.rank, self.size)
        try:
            while True:
                states = self.gather(start.poll())
                if failures := [each for each in states if isinstance(each, str)]:
                    return failures[0]
                if all(states):
                    self._nccl = start.joined.result()
                    return None
        finally:
            if self._nccl is None:
                start.abandon()

    def close(self) -> None:
        if self._nccl is not None:
            self._nccl.close()
        self.post.close()

    def gather(self, item: Item) -> list[Item]:
        return self.post.exchange("a gather", [item] * self.size)

    def sum(self, array: Array) -> None:
        self._reduce(array, "sum")

    def max(self, array: Array) -> None:
        self._reduce(array, "max")

    def _reduce(self, array: Array, operation: str) -> None:
        self.post.check()
        if self._nccl is not None and is_on_gpu(array) and array.dtype == np.int64:
            self._nccl.reduce(array, operation, self.post.check)
        elif self.size > 1:
            home, purpose = home_of(array), f"the {operation} of {array.dtype} {array.shape}"
            flat, combine = home.to_host(array).reshape(-1), _OPERATIONS[operation]
            if flat.nbytes <= _SHARED_OUT_BYTES or self.size == 2:
                total = reduce(combine, self.post.exchange(purpose, [flat] * self.size))
            else:
                share = reduce(
                    combine, self.post.exchange(purpose, np.array_split(flat, self.size))
                )
                total = np.concatenate(self.gather(share))
            array[...] = home.to_device(total.reshape(array.shape))
