"""`gpuboost info`."""

from typing import Any

from gpuboost.backends.cuda.diagnosis import diagnose
from gpuboost.cli.console import describe_bytes, say
from gpuboost.cli.record import versions


def _describe_gpu(gpu: dict[str, Any]) -> str:
    parts = [gpu["name"]]
    if gpu["total_bytes"]:
        parts.append(
            f"{describe_bytes(gpu['free_bytes'])} of {describe_bytes(gpu['total_bytes'])} free"
        )
    if gpu["capability"]:
        parts.append("compute capability {}.{}".format(*gpu["capability"]))
    return ", ".join([*parts, gpu["device"] or "not visible to CUDA", gpu["uuid"]])


def run(given: dict[str, Any]) -> dict[str, Any]:
    found = diagnose(versions())
    say("versions", ", ".join(f"{name} {version}" for name, version in found["versions"].items()))
    say(
        "driver", "{driver}, for CUDA up to {cuda}".format_map(found) if found["driver"] else "none"
    )
    for gpu in found["gpus"]:
        say("gpu", _describe_gpu(gpu))
    say("device", "{name}: {reason}".format_map(found["device"]))
    say("kernels", found["kernels"])
    for problem in found["problems"]:
        say("to fix", problem)
    return found
