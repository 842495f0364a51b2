"""Turns a row formula into the source of one kernel, by running it on symbols.

The formula stays the one definition for both backends, and costs one pass over the rows.
"""

from __future__ import annotations

import struct
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from gpuboost.backends.cuda.source import with_headers


@dataclass(frozen=True)
class Input:
    """What a kernel is compiled for: an array's C type, or a double passed by value."""

    c_type: str | None = None
    per_output: bool = False


def _operator(template: str, c_type: str = "double") -> Callable[..., Term]:
    return lambda *operands: Term(template, operands, c_type)


class Term:
    """A C expression for one row, or for one output `k` of a row."""

    __array_ufunc__ = None  # NumPy scalars defer to the reflected operators.

    def __init__(
        self,
        template: str,
        operands: tuple[Any, ...] = (),
        c_type: str = "double",
        per_output: bool = False,
        start: str | None = None,  # Of a reduction, whose template folds {0} into {total}.
    ) -> None:
        self.template, self.c_type, self.start = template, c_type, start
        self.operands = [each if isinstance(each, Term) else _constant(each) for each in operands]
        inherits = start is None and any(operand.per_output for operand in self.operands)
        self.per_output: bool = per_output or inherits

    __add__ = __radd__ = _operator("{0} + {1}")
    __mul__ = __rmul__ = _operator("{0} * {1}")
    __sub__, __rsub__ = _operator("{0} - {1}"), _operator("{1} - {0}")
    __truediv__, __rtruediv__ = _operator("(double){0} / {1}"), _operator("(double){1} / {0}")
    __neg__, __abs__ = _operator("-{0}"), _operator("fabs({0})")
    __lt__, __le__ = _operator("{0} < {1}", "bool"), _operator("{0} <= {1}", "bool")
    __gt__, __ge__ = _operator("{0} > {1}", "bool"), _operator("{0} >= {1}", "bool")
    __eq__, __ne__ = _operator("{0} == {1}", "bool"), _operator("{0} != {1}", "bool")  # type: ignore[assignment]
    __and__ = __rand__ = _operator("{0} && {1}", "bool")
    __or__ = __ror__ = _operator("{0} || {1}", "bool")
    __invert__ = _operator("!{0}", "bool")

    def __pow__(self, exponent: Any) -> Term:
        if isinstance(exponent, Term) or exponent != 2:
            return TracedMath.power(self, exponent)
        return self * self

    def __bool__(self) -> bool:
        raise TypeError("A row formula cannot branch on an array or a float; use xp.where.")


def _constant(number: float) -> Term:
    (bits,) = struct.unpack("Q", struct.pack("d", number))
    return Term(f"__longlong_as_double((i64){bits:#x}ULL)")


class TracedMath:
    """The twin of `RowMath`."""

    abs = _operator("fabs({0})")
    exp, expm1, log, log1p, log2, sqrt, tanh, floor, erfc, lgamma = (
        _operator(name + "({0})")
        for name in "exp expm1 log log1p log2 sqrt tanh floor erfc lgamma".split()
    )
    power = _operator("pow({0}, {1})")
    # As in NumPy, NaN wins.
    maximum = _operator("{0} >= {1} || {0} != {0} ? {0} : {1}")
    minimum = _operator("{0} <= {1} || {0} != {0} ? {0} : {1}")
    isinf = _operator("fabs({0}) == POSITIVE_INFINITY", "bool")
    isnan = _operator("{0} != {0}", "bool")
    where = _operator("{0} ? {1} : {2}")

    @staticmethod
    def output_index(values: Term) -> Term:
        return Term("k", per_output=True) if values.per_output else _constant(0)

    @staticmethod
    def sum_outputs(values: Term) -> Term:
        return Term("{total} + {0}", (values,), start="0") if values.per_output else values

    @staticmethod
    def max_outputs(values: Term) -> Term:
        fold = "{total} >= {0} || {total} != {total} ? {total} : {0}"
        return Term(fold, (values,), start="-POSITIVE_INFINITY") if values.per_output else values


class _Writer:
    """Writes per-row terms once, and per-output terms again in each loop that needs them."""

    def __init__(self) -> None:
        self.lines: list[str] = []
        self.names: dict[int, str] = {}
        self.count = 0

    def name(self, term: Term, loop: tuple[list[str], dict[int, str]]) -> str:
        lines, names = loop if term.per_output else (self.lines, self.names)
        if id(term) not in names:
            self.count += 1
            name = f"t{self.count}"
            if term.start is None:
                operands = [self.name(operand, loop) for operand in term.operands]
                lines.append(f"{term.c_type} {name} = {term.template.format(*operands)};")
            else:
                lines.append(f"double {name} = {term.start};")
                self.loop(f"{name} = {term.template.replace('{total}', name)};", term.operands)
            names[id(term)] = name
        return names[id(term)]

    def loop(self, statement: str, terms: list[Term], count: str = "n_outputs") -> None:
        body: tuple[list[str], dict[int, str]] = [], {}
        last = statement.format(*[self.name(term, body) for term in terms])
        self.lines += [f"for (int k = 0; k < {count}; ++k) {{", *body[0], last, "}"]


def trace(formula: Callable[..., Any], args: tuple[Any, ...], pairs: bool) -> tuple[str, bool]:
    """Return the source of kernel `apply`, and whether its result differs by output."""
    parameters = [f"{'float2' if pairs else 'double'}* out", "i64 n_rows", "int n_outputs"]
    symbols = list(args)
    for index, arg in enumerate(args):
        name = f"a{index}"
        if isinstance(arg, Input) and arg.c_type is None:
            parameters.append(f"double {name}")
            symbols[index] = Term(name)
        elif isinstance(arg, Input):
            parameters += [f"const {arg.c_type}* {name}", f"i64 {name}_row", f"i64 {name}_output"]
            value = f"{name}[row * {name}_row{f' + k * {name}_output' * arg.per_output}]"
            read = f"widen({value})" if arg.c_type == "float" else value
            symbols[index] = Term(read, per_output=arg.per_output)
    result = formula(TracedMath, *symbols)
    results = Term("", result if pairs else (result,))
    writer = _Writer()
    value = "make_float2(to_float({0}), to_float({1}))" if pairs else "{0}"
    count = "n_outputs" if pairs or results.per_output else "1"
    writer.loop(f"out[k * n_rows + row] = {value};", results.operands, count)
    lines = [
        '#include "base.cuh"',
        f'extern "C" __global__ void apply({", ".join(parameters)}) {{',
        "for (i64 row = thread_id(); row < n_rows; row += thread_count()) {",
        *writer.lines,
        "}}",
    ]
    return with_headers("\n".join(lines)), results.per_output
