"""`gpuboost info`, against a stand-in for NVML."""

import json

import pynvml
import pytest

from gpuboost.backends import select_backend
from gpuboost.backends.cuda.source import KERNELS
from gpuboost.cli import info, main
from tests import test_nvml

machine = test_nvml.machine


@pytest.fixture
def report(capsys):
    def report():
        assert main(["info", "--json"]) == 0
        return json.loads(capsys.readouterr().out)

    return report


def test_info_describes_gpus_and_compiles_kernels(machine, emulated, report, monkeypatch):
    machine.gpus = [(5, 70, (9, 0)), (1, 5, (7, 5))]
    monkeypatch.setattr(info, "versions", lambda: {"cupy-cuda13x": "14.3"})
    loaded, device = [], select_backend("cuda").device
    monkeypatch.setattr(device, "load", lambda source, name: loaded.append(name))
    found = report()
    assert [(gpu["name"], gpu["device"], gpu["free_bytes"]) for gpu in found["gpus"]] == [
        ("Card 5", None, 70 << 30),
        ("Card 1", "cuda:0", 5 << 30),
    ]
    assert (found["driver"], found["cuda"], found["problems"]) == ("580.1", "13.0", [])
    assert found["kernels"] == f"all {len(list(KERNELS.glob('*.cu')))} files compile"
    assert len(loaded) == len(list(KERNELS.glob("*.cu")))

    def fail(source, name):
        raise RuntimeError("libnvrtc.so not found")

    monkeypatch.setattr(device, "load", fail)
    (problem,) = report()["problems"]
    assert "libnvrtc.so not found" in problem and "cuda-toolkit" in problem


@pytest.mark.parametrize(
    ("cuda", "builds", "failure", "remedy"),
    [
        (12040, [], None, 'cupy-cuda12x "cuda-toolkit[cudart,nvrtc]==12.*"'),
        (12040, ["cupy-cuda13x"], None, "uninstall cupy-cuda13x; pip install cupy-cuda12x"),
        (13010, ["cupy-cuda12x", "cupy-cuda13x"], None, "Several builds"),
        (11080, ["cupy-cuda12x"], None, "525 or newer"),
        (0, ["cupy-cuda13x"], pynvml.NVML_ERROR_LIB_RM_VERSION_MISMATCH, "reboot"),
        (0, ["cupy-cuda13x"], pynvml.NVML_ERROR_LIBRARY_NOT_FOUND, "--gpus all"),
    ],
)
def test_info_gives_the_remedy(machine, report, monkeypatch, cuda, builds, failure, remedy):
    machine.cuda, machine.failure = cuda, failure
    monkeypatch.setattr(info, "versions", lambda: dict.fromkeys(builds, "14.3"))
    assert remedy in report()["problems"][0]
