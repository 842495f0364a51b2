"""Finds out what this machine's GPUs, driver and packages can do, and how to fix what is wrong."""

import os
import re
from dataclasses import asdict
from pathlib import Path
from typing import Any

from gpuboost.backends import DeviceError, choose_backend
from gpuboost.backends.cuda import load_runtime, nvml
from gpuboost.backends.cuda.source import KERNELS, read_source


def _cupy_problems(packages: dict[str, str], survey: nvml.Survey | None) -> list[str]:
    builds = [name for name in packages if name.startswith("cupy")]
    major = min(survey.cuda[0], 13) if survey else 13
    install = f'pip install cupy-cuda{major}x "cuda-toolkit[cudart,nvrtc]=={major}.*"'
    if survey and survey.cuda[0] < 12:
        return [f"Driver {survey.driver} is too old for CUDA 12. Install driver 525 or newer."]
    if not builds:
        return [f"CuPy is not installed. Run: {install}"]
    replace = f"pip uninstall {' '.join(builds)}; {install}"
    if len(builds) > 1:
        return [f"Several builds of CuPy overwrite each other. Run: {replace}"]
    if survey and builds == ["cupy-cuda13x"] and survey.cuda[0] < 13:
        return [f"cupy-cuda13x needs driver 580, and this is {survey.driver}. Run: {replace}"]
    return []


def _cache_problems() -> list[str]:
    cache = Path(os.environ.get("CUPY_CACHE_DIR") or "~/.cupy/kernel_cache").expanduser().absolute()
    nearest = next(folder for folder in (cache, *cache.parents) if folder.exists())
    if os.access(nearest, os.W_OK):
        return []
    return [f"The kernel cache {cache} is read-only. Set CUPY_CACHE_DIR to a writable folder."]


def _compile_kernels(backend: Any) -> tuple[str, list[str]]:
    """Return what happened, and any problem."""
    stages = sorted(path.stem for path in KERNELS.glob("*.cu"))
    for stage in stages:
        source = read_source(stage)
        try:
            with backend.activate():
                backend.device.load(
                    source, re.findall(r"__global__ void (?:\S+\(.*?\) )?(\w+)\(", source)[0]
                )
        except Exception as error:  # CuPy, NVRTC and the driver each have their own.
            cause = " ".join(str(error).split())[:300]
            return f"{stage}.cu does not compile", [
                f"{stage}.cu: {cause} Install cuda-toolkit[cudart,nvrtc] for CuPy's CUDA version."
            ]
    return f"all {len(stages)} files compile", []


def diagnose(packages: dict[str, str]) -> dict[str, Any]:
    """`packages` has the version of each installed one. Compiles every kernel if there is a GPU."""
    survey = None
    visible = {}
    problems: list[str] = []
    try:
        survey = nvml.survey()
    except DeviceError as error:
        problems.append(str(error))
    problems += _cupy_problems(packages, survey)
    backend, reason = choose_backend("auto")
    kernels = "not compiled, since no GPU is in use"
    if backend.is_gpu:
        runtime = load_runtime()
        for index in range(runtime.count_devices()):
            if found := nvml.find_gpu(survey.gpus if survey else [], runtime.bus_id(index)):
                visible[found.uuid] = f"cuda:{index}"
        kernels, faults = _compile_kernels(backend)
        problems += _cache_problems() + faults
    elif not problems:
        hidden = os.environ.get("CUDA_VISIBLE_DEVICES")
        problems.append(
            reason + ("" if hidden is None else f" CUDA_VISIBLE_DEVICES is {hidden!r}.")
        )
    gpus = [
        asdict(gpu) | {"device": visible.get(gpu.uuid)} for gpu in (survey.gpus if survey else ())
    ]

    return {
        "versions": packages,
        "driver": survey.driver if survey else None,
        "cuda": "{}.{}".format(*survey.cuda) if survey else None,
        "gpus": gpus,
        "device": {"name": backend.name, "reason": reason},
        "kernels": kernels,
        "problems": problems,
    }
