"""Launches kernels by name, with their arguments checked."""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache
from typing import TYPE_CHECKING, Any

from gpuboost.backends.cuda.source import Struct, argument_packers, read_source
from gpuboost.backends.gain import least_hessian
from gpuboost.backends.state import Level, Trees

if TYPE_CHECKING:
    from gpuboost.backends.cuda.runtime import Device

THREADS = 256
_BLOCKS_A_MULTIPROCESSOR = 8
_HOST_ONLY = ("rules", "scratch", "cache", "is_sampled")


class Launcher:
    """What the stages need from the CUDA backend."""

    def __init__(self, device: Device, xp: Any) -> None:
        self.device, self.xp = device, xp
        self._kernels: dict[str, tuple[Callable[..., None], list[Callable[[Any], Any]]]] = {}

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
            run(grid, block, packed, shared)

    def blocks_for(self, n_items: int, n_grids: int = 1) -> int:
        """Return the blocks of THREADS that fill the GPU, shared by `n_grids` strided loops."""
        filling = self.device.n_multiprocessors * _BLOCKS_A_MULTIPROCESSOR
        return min(-(-n_items // THREADS), -(-filling // max(n_grids, 1)))

    def to_device(self, array: Any) -> Any:
        if not hasattr(array, "__cuda_array_interface__"):
            return self.device.upload(array)
        if array.device.id != self.device.index:
            with array.device:
                array = array.get()
            return self.device.upload(array)
        return array if array.flags.c_contiguous else self.xp.ascontiguousarray(array)


@lru_cache(maxsize=1024)
def level_struct(level: Level) -> Struct:
    return Struct("commit", "Level", **vars(level))


def trees_struct(trees: Trees) -> Struct:
    if "struct" not in trees.cache:
        rules = trees.rules
        arrays = {k: v for k, v in vars(trees).items() if k not in _HOST_ONLY}
        options = {k: v for k, v in vars(rules).items() if k != "min_child_weight"}
        trees.cache["struct"] = Struct(
            "commit",
            "Trees",
            **arrays,
            **options,
            least_hessian=least_hessian(rules),
            is_plain=rules.is_plain,
            n_rows=trees.gradients.shape[2],
            n_trees=trees.n_trees,
            capacity=trees.capacity,
            n_features=len(trees.categorical),
            n_planes=rules.n_planes,
            set_words=trees.sets.shape[2],
        )
    return trees.cache["struct"]
