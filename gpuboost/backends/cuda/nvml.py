"""What NVIDIA's management library says about the GPUs, without starting CUDA on any of them."""

import uuid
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
    return Gpu(name, identity, capability, total, free)


def survey() -> Survey:
    """Raises DeviceError, with the remedy, if there is no working driver."""
    with _session():
        gpus = []
        for index in range(pynvml.nvmlDeviceGetCount()):
            with suppress(pynvml.NVMLError):  # One lost or forbidden GPU leaves the others usable.
                gpus.append(_describe(pynvml.nvmlDeviceGetHandleByIndex(index)))
        cuda = pynvml.nvmlSystemGetCudaDriverVersion()
        return Survey(pynvml.nvmlSystemGetDriverVersion(), (cuda // 1000, cuda % 1000 // 10), gpus)


def uuid_text(raw: bytes) -> str:
    """Spell CUDA's 16 bytes as NVML does."""
    return f"GPU-{uuid.UUID(bytes=raw[:16].ljust(16, bytes(1)))}"


def freest_device(uuids: list[bytes]) -> int:
    """Return the position in `uuids` of the usable GPU with most free memory, or 0 if unknown."""
    try:
        gpus = {gpu.uuid: gpu for gpu in survey().gpus}
    except DeviceError:
        return 0

    def merit(position: int) -> tuple[bool, int]:
        gpu = gpus.get(uuid_text(uuids[position]))
        if gpu is None:
            return True, -1
        return (gpu.capability or (7, 5)) >= (7, 5), gpu.free_bytes or 0

    return max(range(len(uuids)), key=merit)
