"""The sort and the quantile kernel, held against NumPy."""

import numpy as np
import pytest

from gpuboost.backends import CPU
from gpuboost.backends.cuda import quantiles
from gpuboost.data.binning.cuts import find_cuts
from gpuboost.data.schema import Schema
from gpuboost.data.table import DenseTable


def awkward_columns(n_rows, dtype):
    rng = np.random.default_rng(n_rows)
    normal = rng.standard_normal(n_rows)
    tiny = np.finfo(dtype).smallest_subnormal
    columns = [
        normal,
        np.sort(normal)[::-1],
        np.where(normal > 1, normal, 0),  # One heavy value.
        np.floor(np.exp(2 * normal)),  # Several, which take every round of capping.
        rng.choice([-np.inf, -tiny, -0.0, 0.0, tiny, np.inf, np.nan, -np.nan], n_rows),
        np.full(n_rows, np.nan),
    ]
    return np.column_stack(columns).astype(dtype)


@pytest.mark.parametrize(
    ("n_rows", "n_bins"), [(0, 4), (1, 4), (288, 2), (289, 300), (2305, 7), (19_000, 40)]
)
@pytest.mark.parametrize("is_weighted", [False, True])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_summaries_equal_their_twin(cuda, monkeypatch, dtype, is_weighted, n_rows, n_bins):
    monkeypatch.setattr(quantiles, "_SORT_BYTES", 64 * n_rows)  # Some take several parts.
    values = awkward_columns(n_rows, dtype)
    masses = np.random.default_rng(0).choice([0, 1, 2**20, 2**30], n_rows) if is_weighted else None
    with cuda.activate():
        on_device = cuda.to_device(values), None if masses is None else cuda.to_device(masses)
        actual = cuda.to_host(cuda.summarise_columns(*on_device, n_bins))
    expected = CPU.summarise_columns(values, masses, n_bins)
    padding = [(0, 0), (0, 0), (0, min(n_bins, n_rows) - expected.shape[2])]
    expected = np.pad(expected, padding, constant_values=np.nan)
    np.testing.assert_array_equal(actual, expected, strict=True)
    assert not np.signbit(actual[:, 0][actual[:, 0] == 0]).any()


def test_many_blocks_of_columns_are_fetched_at_once(emulated, cuda, monkeypatch):
    x = np.random.default_rng(0).standard_normal((400, 30), np.float32)
    monkeypatch.setattr(type(cuda), "batch_bytes", 16 * 4 * len(x))  # Four columns a block.
    with cuda.activate():
        table, waits = DenseTable(cuda.to_device(x)), emulated.waits
        cuts = find_cuts(cuda, table, Schema(30), None, 8)
        assert emulated.waits == waits + 1
    assert cuts.same_as(find_cuts(CPU, DenseTable(x), Schema(30), None, 8))
