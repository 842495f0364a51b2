"""Launches kernels by name, with their arguments checked."""

from __future__ import annotations

import threading
from collections.abc import Callable
from functools import lru_cache, partial
from typing import TYPE_CHECKING, Any

import numpy as np

from gpuboost.backends import CPU
from gpuboost.backends.cuda.source import Struct, argument_packers, read_source
from gpuboost.backends.gain import least_hessian
from gpuboost.backends.state import Array, Level, Trees

if TYPE_CHECKING:
    from gpuboost.backends.cuda.runtime import Device, Step

THREADS = 256
_BLOCKS_A_MULTIPROCESSOR = 8
_HOST_ONLY = ("rules", "scratch", "cache", "is_sampled", "widest_level", "fixed_point")


class _Recording(threading.local):
    steps: list[Step] | None = None
    arguments: list[Any]


class _Replay:
    """Launches to repeat. It holds their arguments, so that none of their memory is reused."""

    def __init__(self, device: Device, steps: list[Step], arguments: list[Any]) -> None:
        self._device, self._steps, self._arguments = device, steps, arguments
        self._launch: Callable[[], object] | None = None

    def __call__(self) -> None:
        if self._launch is None:
            self._launch = self._device.capture(self._steps)
        self._launch()


class Launcher:
    """What the stages need from the CUDA backend."""

    def __init__(self, device: Device, xp: Any) -> None:
        self.device, self.xp = device, xp
        self._kernels: dict[str, tuple[Step, list[Callable[[Any], Any]]]] = {}
        self._recording = _Recording()

    def launch(
        self,
        kernel: str,
        grid: tuple[int, ...],
        block: int,
        *args: Any,
        shared: int = 0,
        source: str | None = None,
    ) -> None:
        """Launch "stage.name" from kernels/stage.cu or `source`. An empty grid does nothing."""
        if kernel not in self._kernels:
            stage, name = kernel.split(".")
            source = source or read_source(stage)
            self._kernels[kernel] = self.device.load(source, name), argument_packers(source, name)
        run, packers = self._kernels[kernel]
        if 0 not in grid:
            packed = tuple([pack(arg) for pack, arg in zip(packers, args, strict=True)])
            self._queue(partial(run, grid, (block,), packed, shared_mem=shared), args)

    def clear(self, array: Array) -> None:
        if array.size:
            self._queue(partial(array.data.memset_async, 0, array.nbytes), array)

    def copy_into(self, target: Array, at: int, source: Array) -> None:
        (target.data + at * target.itemsize).copy_from_device_async(source.data, source.nbytes)

    def zeros(self, size: int) -> Array:
        """Return int64 zeros, which a replay clears again."""
        array = self.xp.empty(size, np.int64)
        self.clear(array)
        return array

    def _queue(self, step: Step, arguments: Any) -> None:
        step(stream=None)
        if self._recording.steps is not None:
            self._recording.steps.append(step)
            self._recording.arguments.append(arguments)

    def record(self, work: Callable[[], object]) -> Callable[[], object]:
        recording = self._recording
        recording.steps, recording.arguments = [], []
        try:
            work()
            return _Replay(self.device, recording.steps, recording.arguments)
        finally:
            recording.steps, recording.arguments = None, []

    def blocks_for(self, n_items: int, n_grids: int = 1) -> int:
        """Return the blocks of THREADS that fill the GPU, shared by `n_grids` strided loops."""
        filling = self.device.n_multiprocessors * _BLOCKS_A_MULTIPROCESSOR
        return min(-(-n_items // THREADS), -(-filling // max(n_grids, 1)))

    def to_device(self, array: Any) -> Any:
        if not isinstance(array, self.xp.ndarray):
            return self.device.uploader.upload(array)
        if array.device.id != self.device.index:
            return self.device.uploader.upload(CPU.to_host(array))
        return array if array.flags.c_contiguous else self.xp.ascontiguousarray(array)


@lru_cache(maxsize=1024)
def level_struct(level: Level) -> Struct:
    return Struct("apply_splits", "Level", **vars(level))


def trees_struct(trees: Trees) -> Struct:
    if "struct" not in trees.cache:
        rules = trees.rules
        arrays = {k: v for k, v in vars(trees).items() if k not in _HOST_ONLY}
        options = {k: v for k, v in vars(rules).items() if k != "min_child_weight"}
        trees.cache["struct"] = Struct(
            "apply_splits",
            "Trees",
            **arrays,
            **options,
            least_hessian=least_hessian(rules),
            is_plain=rules.is_plain,
            n_rows=trees.gradients.shape[2],
            n_trees=trees.n_trees,
            capacity=trees.capacity,
            n_features=len(trees.categorical),
            n_channels=rules.n_channels,
            set_words=trees.sets.shape[2],
        )
    return trees.cache["struct"]
