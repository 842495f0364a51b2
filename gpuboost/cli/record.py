"""The run record: what a training run did, in enough detail to do it again."""

import hashlib
import json
import os
import platform
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from importlib import metadata
from pathlib import Path
from threading import Event
from typing import Any

from gpuboost import __version__
from gpuboost.backends.protocol import Backend
from gpuboost.callback import TrainingCallback
from gpuboost.cli.settings import CommandOptions, read_layer
from gpuboost.data.files.sources import Files

FORMAT = 1
# These say where results go or how fast they come, and never change the model.
_INCIDENTAL_OPTIONS = (
    "model",
    "report",
    "config",
    "repeat",
    "checkpoint",
    "checkpoint_seconds",
    "resume",
    "cache",
)
_INCIDENTAL_PARAMS = ("device", "nthread", "verbosity", "memory_limit")
_PACKAGES = ("numpy", "scipy", "pyarrow", "cupy", "cupy-cuda12x", "cupy-cuda13x", "nvidia-ml-py")


def record_path(model: str) -> Path:
    return Path(model).expanduser().with_suffix(".run.json")


def digest(path: Path, abandoned: Event | None = None) -> str:
    sha256 = hashlib.sha256()
    with path.open("rb") as file:
        while (block := file.read(1 << 22)) and not (abandoned and abandoned.is_set()):
            sha256.update(block)
    return sha256.hexdigest()


@contextmanager
def hashing(files: dict[str, Files]) -> Iterator[Callable[[], dict[str, list[str]]]]:
    """Hash files while the block reads them. An error in the block does not wait for the rest."""
    abandoned = Event()
    with ThreadPoolExecutor() as pool:
        jobs = {key: [pool.submit(digest, p, abandoned) for p in files[key]] for key in files}
        try:
            yield lambda: {key: [job.result() for job in jobs[key]] for key in jobs}
        finally:
            abandoned.set()


def versions() -> dict[str, str]:
    found = {"gpuboost": __version__, "python": platform.python_version()}
    for name in _PACKAGES:
        with suppress(metadata.PackageNotFoundError):
            found[name] = metadata.version(name)
    return found


def hardware(backend: Backend) -> dict[str, Any]:
    return {"system": f"{platform.system()} {platform.machine()}", **backend.hardware()}


def peak_host_bytes() -> int | None:
    if sys.platform == "win32":
        return None
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (
        1 if sys.platform == "darwin" else 1024
    )


class GpuPeak(TrainingCallback):
    """The size of the memory pool, which only grows until the fit releases it."""

    can_lag = True

    def __init__(self, backend: Backend) -> None:
        self.backend = backend
        self.bytes: int | None = None

    def after_training(self, model: Any) -> Any:
        if size := self.backend.reserved_bytes():
            self.bytes = max(size, self.bytes or 0)
        return model


def repeatable(settings: CommandOptions, files: dict[str, Files], folder: Path) -> dict[str, Any]:
    """Return the options and parameters, with the files' paths as seen from `folder`."""
    options = {k: v for k, v in settings.given.items() if k not in _INCIDENTAL_OPTIONS}
    for name, paths in files.items():
        if paths:
            options[name] = [
                os.path.relpath(path.resolve(), folder.resolve()) for path in paths.sources
            ]
    return options | {
        "params": {k: v for k, v in settings.params.items() if k not in _INCIDENTAL_PARAMS}
    }


def identity(settings: CommandOptions, digests: dict[str, list[str]]) -> dict[str, Any]:
    """Return all that the rounds of a model depend on."""
    found = repeatable(settings, {}, Path())
    for name in ("rounds", "stream"):
        found.pop(name, None)
    return found.pop("params") | found | digests | {"version": __version__}


def read_record(given: str) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return a record, and its settings as a layer."""
    path = Path(given).expanduser()
    try:
        record = json.loads(path.read_bytes())
        is_complete = record["format"] == FORMAT and record["sha256"]["model"]
        settings = dict(record["settings"])
    except (ValueError, KeyError, TypeError):
        is_complete = False
    if not is_complete:
        raise ValueError(f"{path} is not a run record; train writes one as MODEL.run.json.")
    layer = read_layer(settings, path)
    # A record may come from someone else, and must not choose which files are written.
    return record, {k: v for k, v in layer.items() if k not in (*_INCIDENTAL_OPTIONS, "output")}
