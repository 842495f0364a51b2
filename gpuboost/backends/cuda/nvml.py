"""What NVIDIA's management library says about the GPUs, without starting CUDA on any of them."""

import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

import pynvml

from gpuboost.backends import DeviceError


@dataclass(frozen=True)
class Gpu:
    name: str
    uuid: str
    bus_id: str
    capability: tuple[int, int] | None
    total_bytes: int | None  # None where the GPU shares the host's memory, or is partitioned.
    free_bytes: int | None


@dataclass(frozen=True)
class Survey:
    driver: str
    cuda: tuple[int, int]  # The newest CUDA that the driver runs.
    gpus: list[Gpu]  # All of them: NVML ignores CUDA_VISIBLE_DEVICES.


@contextmanager
def _session() -> Iterator[None]:
    try:
        pynvml.nvmlInit()
        try:
            yield
        finally:
            pynvml.nvmlShutdown()
    except pynvml.NVMLError as error:
        if error.value == pynvml.NVML_ERROR_LIB_RM_VERSION_MISMATCH:
            raise DeviceError("The NVIDIA driver was updated while loaded; reboot.") from None
        absent = (pynvml.NVML_ERROR_LIBRARY_NOT_FOUND, pynvml.NVML_ERROR_DRIVER_NOT_LOADED)
        if error.value in absent:
            raise DeviceError(
                "No NVIDIA driver is loaded. Install one; start a container with --gpus all."
            ) from None
        raise DeviceError(f"The NVIDIA driver reports: {error}. Check nvidia-smi.") from None


def _describe(handle: Any) -> Gpu:
    capability, total, free = None, None, None
    with suppress(pynvml.NVMLError):
        major, minor = pynvml.nvmlDeviceGetCudaComputeCapability(handle)
        capability = major, minor
    with suppress(pynvml.NVMLError):
        memory = pynvml.nvmlDeviceGetMemoryInfo(handle)
        total, free = memory.total, memory.free
    name, identity = pynvml.nvmlDeviceGetName(handle), pynvml.nvmlDeviceGetUUID(handle)
    return Gpu(name, identity, pynvml.nvmlDeviceGetPciInfo(handle).busId, capability, total, free)


def survey() -> Survey:
    """Raises DeviceError, with the remedy, if there is no working driver."""
    with _session():
        gpus = []
        for index in range(pynvml.nvmlDeviceGetCount()):
            with suppress(pynvml.NVMLError):  # One lost or forbidden GPU leaves the others usable.
                gpus.append(_describe(pynvml.nvmlDeviceGetHandleByIndex(index)))
        cuda = pynvml.nvmlSystemGetCudaDriverVersion()
        return Survey(pynvml.nvmlSystemGetDriverVersion(), (cuda // 1000, cuda % 1000 // 10), gpus)


def _address(bus_id: str) -> list[int]:
    """NVML and CUDA spell "domain:bus:device.function" with different padding and case."""
    return [int(part, 16) for part in re.split("[:.]", bus_id)]


def find_gpu(gpus: list[Gpu], bus_id: str) -> Gpu | None:
    return next((gpu for gpu in gpus if _address(gpu.bus_id) == _address(bus_id)), None)


def freest_device(bus_ids: list[str]) -> int:
    """Return the position of the usable GPU with most free memory, or 0 if that is unknown."""
    try:
        gpus = survey().gpus
    except DeviceError:
        return 0

    def merit(position: int) -> tuple[bool, int]:
        gpu = find_gpu(gpus, bus_ids[position])
        if gpu is None:
            return True, -1
        return (gpu.capability or (7, 5)) >= (7, 5), gpu.free_bytes or 0

    return max(range(len(bus_ids)), key=merit)
