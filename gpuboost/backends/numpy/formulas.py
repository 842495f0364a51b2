"""Evaluates row formulas in blocks that stay in the CPU's cache. Twin: cuda/formulas.py."""

from collections.abc import Callable
from typing import Any

import numpy as np

from gpuboost.backends.gain import sum_channels
from gpuboost.util.threads import chunk_slices, for_each

_BLOCK_CELLS = 1 << 15


class RowMath:
    """The `xp` of a row formula. Reductions run over the outputs and keep their axis."""

    abs, exp, expm1, log, log1p, log2 = np.abs, np.exp, np.expm1, np.log, np.log1p, np.log2
    sqrt, tanh, floor, power = np.sqrt, np.tanh, np.floor, np.power
    maximum, minimum, isinf, isnan = np.maximum, np.minimum, np.isinf, np.isnan
    where = staticmethod(np.where)

    @staticmethod
    def erfc(values: np.ndarray) -> np.ndarray:
        from scipy.special import erfc

        return erfc(values)

    @staticmethod
    def lgamma(values: np.ndarray) -> np.ndarray:
        from scipy.special import gammaln

        return gammaln(values)

    @staticmethod
    def output_index(values: np.ndarray) -> np.ndarray:
        """Return 0, 1, ... down the outputs of `values`."""
        return np.arange(len(values), dtype=np.float64)[:, None]

    @staticmethod
    def sum_outputs(values: np.ndarray) -> np.ndarray:
        return sum_channels(values.astype(np.float64, copy=False))[None]

    @staticmethod
    def max_outputs(values: np.ndarray) -> np.ndarray:
        return values.max(axis=0, keepdims=True)


def _is_array(arg: Any) -> bool:
    return isinstance(arg, np.ndarray)


def _evaluate(formula: Callable[..., Any], args: tuple[Any, ...], rows: slice) -> Any:
    def block(array: np.ndarray) -> np.ndarray:
        array = array if array.ndim == 2 else array[None]
        return (array if array.shape[1] == 1 else array[:, rows]).astype(np.float64, copy=False)

    with np.errstate(all="ignore"):  # Both branches of a `where` are computed.
        return formula(RowMath, *(block(arg) if _is_array(arg) else arg for arg in args))


def _blocks(args: tuple[Any, ...]) -> list[slice]:
    shapes = [arg.shape for arg in args if _is_array(arg)]
    n_rows = max((shape[-1] for shape in shapes if shape[-1] != 1), default=1)
    n_outputs = max(shape[0] if len(shape) == 2 else 1 for shape in shapes)
    return chunk_slices(n_rows, max(_BLOCK_CELLS // n_outputs, 1024)) or [slice(0, 0)]


def map_rows(formula: Callable[..., Any], *args: Any) -> np.ndarray:
    first, *rest = blocks = _blocks(args)
    head = _evaluate(formula, args, first)
    out = np.empty((len(head), blocks[-1].stop))
    out[:, first] = head

    def fill(rows: slice) -> None:
        out[:, rows] = _evaluate(formula, args, rows)

    for_each(fill, rest)
    return out


def map_gradients(formula: Callable[..., Any], *args: Any, out: np.ndarray) -> None:
    def fill(rows: slice) -> None:
        with np.errstate(over="ignore"):  # Growth reports gradients that are not finite.
            out[:, rows, 0], out[:, rows, 1] = _evaluate(formula, args, rows)

    for_each(fill, _blocks(args))
