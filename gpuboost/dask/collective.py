"""The collective of a fit on Dask: NCCL for arrays on separate GPUs, and letters for the rest."""

from functools import reduce
from typing import Any

import distributed
import numpy as np

from gpuboost.backends import DeviceError, home_of, is_on_gpu
from gpuboost.backends.cuda.nccl import find_obstacle, start_nccl
from gpuboost.backends.state import Array
from gpuboost.collective import Item
from gpuboost.config import inform
from gpuboost.dask.comms import Post

TRANSPORTS = ("auto", "nccl", "dask")
# Above this, each worker reduces a share and hands it round: twice the waits, but less traffic.
_SHARED_OUT_BYTES = 256 << 10
_OPERATIONS = {"sum": np.add, "max": np.maximum}


class DaskCollective:
    """Implements `Collective`."""

    def __init__(self, post: Post) -> None:
        self.post, self.rank, self.size = post, post.rank, post.size
        self._nccl: Any = None

    def connect(self, backend: Any, transport: str) -> None:
        """Check that the workers' devices are of one kind, and choose how arrays travel."""
        obstacle = find_obstacle(backend, self)
        if transport == "dask" or (transport == "auto" and self.size == 1):
            return
        self._nccl, failure = (None, None) if obstacle else start_nccl(backend, self)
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
