"""NVRTC compiles every kernel without a GPU, and the emulator claims nothing that CuPy lacks."""

import importlib.util
import re
from types import SimpleNamespace

import pytest

from gpuboost.backends.cuda.source import COMPILE_OPTIONS, KERNELS, read_source
from gpuboost.backends.cuda.tracing import Input, TracedMath, trace
from gpuboost.backends.numpy.formulas import RowMath
from tests.conftest import unavailable
from tests.emulator import fake_cupy

ARCHITECTURES = [75, 90, 120]


@pytest.fixture(scope="module")
def cupy():
    if not importlib.util.find_spec("cupy"):
        unavailable("CuPy is not installed")
    return importlib.import_module("cupy")


@pytest.fixture(scope="module")
def compile_for(cupy):
    from cupy_backends.cuda.libs import nvrtc

    def compile_for(source, architecture):
        """Return the binary and the compiler's log. CuPy adds -ftz=true to every compilation."""
        program = nvrtc.createProgram(source, "stage.cu", [], [])
        options = [*COMPILE_OPTIONS, "-ftz=true", f"-arch=sm_{architecture}", "--ptxas-options=-v"]
        try:
            nvrtc.compileProgram(program, options)
        except nvrtc.NVRTCError:
            raise ValueError(nvrtc.getProgramLog(program)) from None
        return nvrtc.getCUBIN(program), nvrtc.getProgramLog(program)

    return compile_for


@pytest.mark.parametrize("architecture", ARCHITECTURES)
@pytest.mark.parametrize("stage", sorted(path.stem for path in KERNELS.glob("*.cu")))
def test_every_kernel_compiles_without_warnings(compile_for, stage, architecture):
    source = read_source(stage)
    binary, log = compile_for(source, architecture)
    assert "warning" not in log
    for name in re.findall(r"__global__ void (?:\S+\(.*?\) )?(\w+)\(", source):
        assert name.encode() in binary


def test_a_faulty_kernel_is_reported(compile_for):
    with pytest.raises(ValueError, match="undeclared"):
        compile_for('extern "C" __global__ void broken() { undeclared = 1; }', 90)


def _operations(namespace):
    return {name for name in dir(namespace) if not name.startswith("_")}


def test_a_formula_with_every_operation_compiles(compile_for):
    assert _operations(TracedMath) == _operations(RowMath)
    arity = {"power": 2, "maximum": 2, "minimum": 2, "where": 3}

    def everything(xp, margin, label, scale):
        terms = [getattr(xp, name)(*[margin] * arity.get(name, 1)) for name in _operations(xp)]
        return sum(terms) * scale, (label > 0) & ~(margin <= 1) | (label != 2)

    source, _ = trace(everything, (Input("double", True), Input("float"), Input()), pairs=True)
    assert b"apply" in compile_for(source, 75)[0]


def test_the_emulator_offers_only_what_cupy_has(cupy):
    def check(fake, real):
        for name, member in vars(fake).items():
            assert hasattr(real, name), name
            if isinstance(member, SimpleNamespace):
                check(member, getattr(real, name))

    check(fake_cupy.cuda, cupy.cuda)
    for name in fake_cupy.FUNCTIONS + fake_cupy.WAITING_FUNCTIONS:
        assert hasattr(cupy, name), name
    pairs = [
        (fake_cupy.ndarray, cupy.ndarray),
        (fake_cupy.Stream, cupy.cuda.Stream),
        (fake_cupy.Graph, cupy.cuda.Graph),
        (fake_cupy.Event, cupy.cuda.Event),
        (fake_cupy.arrays.MemoryPointer, cupy.cuda.MemoryPointer),
        (fake_cupy.RawModule, cupy.RawModule),
    ]
    for fake, real in pairs:
        assert _operations(fake) <= _operations(real)
