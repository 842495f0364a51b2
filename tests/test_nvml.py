"""Choosing and describing GPUs, against a stand-in for NVML."""

from types import SimpleNamespace

import pynvml
import pytest

from gpuboost.backends import cuda as cuda_package
from gpuboost.backends import select_backend
from gpuboost.backends.cuda import nvml


def bus_id_of(number):
    """As the emulator gives it to CUDA's device `number - 1`."""
    return f"0000:{number + 0x19:02x}:00.0"


@pytest.fixture
def machine(monkeypatch):
    """Set `gpus` to (number, free GiB or None, capability), in NVML's order."""
    state = SimpleNamespace(gpus=[], sessions=0, cuda=13000, failure=None)

    def start():
        if state.failure:
            raise pynvml.NVMLError(state.failure)
        state.sessions += 1

    def stop():
        state.sessions -= 1

    def memory(gpu):
        if gpu[1] is None:
            raise pynvml.NVMLError(pynvml.NVML_ERROR_NOT_SUPPORTED)
        return SimpleNamespace(total=80 << 30, free=gpu[1] << 30)

    def uuid(gpu):
        return "GPU-" + "-".join(f"{gpu[0]:02x}" * size for size in (4, 2, 2, 2, 6))

    for name, function in {
        "nvmlInit": start,
        "nvmlShutdown": stop,
        "nvmlSystemGetDriverVersion": lambda: "580.1",
        "nvmlSystemGetCudaDriverVersion": lambda: state.cuda,
        "nvmlDeviceGetCount": lambda: len(state.gpus),
        "nvmlDeviceGetHandleByIndex": lambda index: state.gpus[index],
        "nvmlDeviceGetName": lambda gpu: f"Card {gpu[0]}",
        "nvmlDeviceGetUUID": uuid,
        "nvmlDeviceGetPciInfo": lambda gpu: SimpleNamespace(
            busId="0000" + bus_id_of(gpu[0]).upper()
        ),
        "nvmlDeviceGetMemoryInfo": memory,
        "nvmlDeviceGetCudaComputeCapability": lambda gpu: gpu[2],
    }.items():
        monkeypatch.setattr(pynvml, name, function)
    return state


def test_the_freest_visible_gpu_is_found_by_its_bus_id(machine):
    machine.gpus = [(1, 79, (9, 0)), (2, 10, (9, 0)), (3, 40, (9, 0))]
    assert nvml.freest_device([bus_id_of(3), bus_id_of(2)]) == 0
    assert nvml.freest_device([bus_id_of(2), bus_id_of(3)]) == 1
    assert machine.sessions == 0


def test_old_unknown_and_unmeasured_gpus_come_last(machine):
    machine.gpus = [(1, 79, (6, 1)), (2, None, (9, 0)), (3, 1, (7, 5))]
    assert nvml.freest_device([bus_id_of(n) for n in (1, 2, 9, 3)]) == 3
    machine.failure = pynvml.NVML_ERROR_LIBRARY_NOT_FOUND
    assert nvml.freest_device([bus_id_of(1), bus_id_of(3)]) == 0


def test_auto_picks_the_freest_gpu(machine, emulated):
    machine.gpus, emulated.n_devices = [(2, 70, (9, 0)), (1, 5, (9, 0))], 2
    cuda_package._freest.cache_clear()
    try:
        assert select_backend("auto").name == "cuda:1"
    finally:
        cuda_package._freest.cache_clear()
