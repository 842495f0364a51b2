"""Builds CUDA source with g++ against cuda_on_host.h, and launches its kernels."""

import ctypes
import hashlib
import itertools
import math
import os
import re
import subprocess
import tempfile
import threading
from functools import cache
from pathlib import Path

import numpy as np

from tests.emulator.memory import fenced
from tests.emulator.state import state

HEADER = Path(__file__).with_name("cuda_on_host.h")
BUILDS = Path(__file__).parents[2] / "build" / "emulator"
COMPILE = [
    *("-xc++", "-std=c++17", "-O1", "-fPIC", "-fno-gnu-unique", "-fno-strict-aliasing"),
    *("-ffp-contract=off", "-fcf-protection=none", "-Wno-unknown-pragmas"),
    *("-fsanitize=bounds,alignment", "-fno-sanitize-recover=all"),
]
LINK = ["-shared", "-Wl,-Bsymbolic,-z,defs"]  # A separate step, so no sanitizer library is linked.
DEFAULT_SHARED_BYTES, MOST_SHARED_BYTES = 48 << 10, 64 << 10
_one_at_a_time = threading.Lock()


def _build(source):
    # The one construct that no macro can express. It must be inside a function.
    source = re.sub(
        r"extern __shared__ ([\w ]+) (\w+)\[\];", r"\1* \2 = (\1*)emu::dynamic_shared;", source
    )
    names = re.findall(r"__global__\s+void\s+(?:__launch_bounds__\(.*?\)\s*)?(\w+)", source)
    source = HEADER.read_text() + source + "".join(f"\nEMU_EXPORT({name})" for name in names)
    library = BUILDS / f"{hashlib.sha256(repr((source, COMPILE)).encode()).hexdigest()[:20]}.so"
    if not library.exists():
        BUILDS.mkdir(parents=True, exist_ok=True)
        compiler = os.environ.get("CXX", "g++")
        with tempfile.TemporaryDirectory(dir=BUILDS) as folder:
            code = source.replace("#pragma once", "")
            subprocess.run(
                [compiler, *COMPILE, "-c", "-", "-o", f"{folder}/o"],
                input=code,
                text=True,
                check=True,
            )
            subprocess.run([compiler, *LINK, f"{folder}/o", "-o", f"{folder}/so"], check=True)
            os.replace(f"{folder}/so", library)
    return ctypes.CDLL(str(library))


@cache
def _shared_memory(size, reverse):
    return fenced(size)


class RawKernel:
    max_dynamic_shared_size_bytes = DEFAULT_SHARED_BYTES
    shared_size_bytes = 0

    def __init__(self, library, name):
        self.name, self._run, sizes = name, library[f"launch_{name}"], library[f"sizes_{name}"]
        self._run.restype, sizes.restype = ctypes.c_char_p, ctypes.POINTER(ctypes.c_int)
        self._sizes = list(itertools.takewhile(bool, sizes()))

    def __call__(self, grid, block, args, shared_mem=0, stream=None):
        if not all(isinstance(arg, np.generic | np.ndarray) for arg in args):
            raise TypeError(f"{self.name}: every argument needs an explicit type")
        values = [np.array(arg) for arg in args]  # Copies: a graph freezes its arguments.
        if [value.nbytes for value in values] != self._sizes:
            raise TypeError(f"{self.name} takes arguments of {self._sizes} bytes")
        grid, block = (*grid, 1, 1)[:3], (*block, 1, 1)[:3]
        if (
            min(grid + block) < 1
            or math.prod(block) > 1024
            or max(grid[1:]) > 65535
            or grid[0] >> 31
        ):
            raise ValueError(f"{self.name}: invalid launch shape {grid}, {block}")
        if shared_mem > min(self.max_dynamic_shared_size_bytes, MOST_SHARED_BYTES):
            raise ValueError(f"{self.name}: {shared_mem} bytes of shared memory are too many")

        def launch():
            pointers = (ctypes.c_void_p * len(values))(*(value.ctypes.data for value in values))
            shape = (ctypes.c_uint * 8)(*grid, *block, shared_mem, state.reverse)
            with _one_at_a_time:
                state.launches[self.name] += 1
                error = self._run(pointers, shape, _shared_memory(shared_mem, state.reverse).ctypes)
            if error:
                raise RuntimeError(f"{self.name}: {error.decode()}")

        state.run(launch)


class RawModule:
    def __init__(self, code, options=()):
        state.refuse_in_capture("Loading a module")
        state.sources.add(code)
        self._library = _build(code)

    def get_function(self, name):
        return RawKernel(self._library, name)
