"""Reads the kernels' source, and from it the types that their arguments must have.

CuPy copies argument bytes unchecked, so every launch is held against the C declaration here.
"""

import re
import struct
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

COMPILE_OPTIONS = ("--std=c++17", "--fmad=false")  # A fused multiply-add rounds unlike NumPy.

_PACKAGE = Path(__file__).parents[2]
# Inside the package once installed, beside it in a checkout.
KERNELS = _PACKAGE / "kernels" if (_PACKAGE / "kernels").is_dir() else _PACKAGE.parent / "kernels"

C_TYPES = {
    "bool": np.bool_, "i8": np.int8, "u8": np.uint8, "u16": np.uint16, "int": np.int32,
    "u32": np.uint32, "i64": np.int64, "u64": np.uint64, "float": np.float32, "double": np.float64,
}  # fmt: skip
_ELEMENTS = C_TYPES | {
    "int2": np.int32, "int4": np.int32, "Node": np.int32, "Lane": np.int32,
    "Segment": np.int32, "Offer": np.int32, "Sums": np.int64,
    "float2": np.float32, "double2": np.float64,
}  # fmt: skip
_DECLARATION = re.compile(r"(?:const )?(\w+)(\*?) (?:__restrict__ )?(\w+)")


def with_headers(text: str, included: set[str] | None = None) -> str:
    """Paste in each header once. CuPy's cache would not notice a change in an included one."""
    seen = set() if included is None else included

    def paste(match: re.Match[str]) -> str:
        if match[1] in seen:
            return ""
        seen.add(match[1])
        return with_headers((KERNELS / match[1]).read_text("utf-8"), seen)

    return re.sub(r'#include "(.+)"', paste, text)


@cache
def read_source(stage: str) -> str:
    return with_headers((KERNELS / f"{stage}.cu").read_text("utf-8"))


def _addresser(element: str, name: str) -> Callable[[Any], int]:
    dtype = None if element == "void" else np.dtype(_ELEMENTS[element])

    def address(array: Any) -> int:
        """None is the null pointer, and the caller vouches for what is behind an array's `data`."""
        if array is None:
            return 0
        if not hasattr(array, "flags"):
            return array.ptr
        if isinstance(array, np.ndarray) or not array.flags.c_contiguous:
            raise TypeError(f"{name} must be a contiguous device array.")
        if dtype is not None and array.dtype != dtype:
            raise TypeError(f"{name} points to {element}, but the array holds {array.dtype}.")
        return array.data.ptr

    return address


class Struct:
    """A value of a struct that a stage's source declares. Keeps its arrays alive."""

    def __init__(self, stage: str, name: str, /, **fields: Any) -> None:
        members, layout, dtype = _layout(stage, name)
        if len(fields) != len(members):
            raise TypeError(f"{name} has the fields {tuple(dict(members))}, not {tuple(fields)}.")
        values = [convert(fields[field]) for field, convert in members]
        # As plain bytes: CuPy takes ten times as long over a dtype with fields.
        self.name, self.fields, self.packed = (
            name,
            fields,
            np.frombuffer(layout.pack(*values), dtype),
        )


@cache
def _layout(
    stage: str, name: str
) -> tuple[list[tuple[str, Callable[[Any], Any]]], struct.Struct, np.dtype]:
    (body,) = re.findall(
        rf"^struct {name} {{(.*?)^}};", read_source(stage), re.DOTALL | re.MULTILINE
    )
    members: list[tuple[str, Callable[[Any], Any]]] = []
    codes = ""
    for kind, star, field in _DECLARATION.findall(re.sub(r"//.*", "", body)):
        number = float if kind in ("float", "double") else int
        members.append((field, _addresser(kind, field) if star else number))
        codes += "Q" if star else np.dtype(C_TYPES[kind]).char
    layout = struct.Struct(codes + "0" + max(codes, key=struct.calcsize))  # Padded as C does.
    return members, layout, np.dtype((np.void, layout.size))


def _packer(kind: str, star: str, name: str) -> Callable[[Any], Any]:
    def pack_struct(value: Struct) -> np.ndarray:
        if value.name != kind:
            raise TypeError(f"{name} must be a {kind}, not a {value.name}.")
        return value.packed

    if star:
        address = _addresser(kind, name)
        return lambda array: np.uint64(address(array))
    return C_TYPES.get(kind, pack_struct)


def argument_packers(source: str, kernel: str) -> list[Callable[[Any], Any]]:
    """Return a function for each parameter that turns a Python value into its bytes."""
    (parameters,) = re.findall(rf"__global__ void (?:\S+\(.*?\) )?{kernel}\(([^)]*)\)", source)
    return [_packer(*declared) for declared in _DECLARATION.findall(parameters)]
