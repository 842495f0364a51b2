"""Cuts, and the codes that they give."""

import numpy as np
import pytest

from gpuboost.backends import CPU
from gpuboost.data.binning import cuts as cuts_module
from gpuboost.data.binning.binned import bin_table
from gpuboost.data.binning.cuts import find_cuts
from gpuboost.data.schema import Schema
from gpuboost.data.table import DenseTable, read_whole


def cuts_of(backend, x, max_bin=256, weight=None, types=None):
    return find_cuts(backend, DenseTable(x), Schema(x.shape[1], None, types), weight, max_bin)


def thresholds(cuts, feature=0):
    return cuts.lower_bounds[cuts.offsets[feature] + 2 : cuts.offsets[feature + 1]]


def test_few_values_are_cut_at_their_midpoints(backend):
    x = np.array([[9, 1, 5, 2, np.nan, 1, -0.0, 0.0]]).T
    assert thresholds(cuts_of(backend, x)).tolist() == [0.5, 1.5, 3.5, 7]


def test_many_values_are_cut_at_quantiles(backend):
    x = np.arange(100.0)[:, None]
    assert thresholds(cuts_of(backend, x, 4)).tolist() == [24.5, 49.5, 74.5]
    weight = np.where(x[:, 0] < 50, 3.0, 1.0)
    assert thresholds(cuts_of(backend, x, 4, weight)).tolist() == [16.5, 33.5, 49.5]


def test_a_heavy_value_leaves_the_bins_to_the_others(backend):
    x = np.append(np.zeros(9000), np.arange(1, 1001))[:, None]
    assert len(thresholds(cuts_of(backend, x, 64))) >= 61


def test_rows_without_weight_shape_no_cut(backend):
    x = np.array([[1.0, 2, 3, 100]]).T
    assert thresholds(cuts_of(backend, x, weight=np.array([1.0, 0, 1, 0]))).tolist() == [2]


def test_values_that_the_sample_misses_get_bins(backend, monkeypatch):
    monkeypatch.setattr(cuts_module, "_SAMPLE_ROWS", 100)
    x = np.zeros((20_000, 3), np.float32)
    x[[7, 19_999], 0] = 1, 3
    x[::400, 1] = np.arange(50)
    x[:, 2] = np.arange(len(x))
    cuts = cuts_of(backend, x, 4)
    assert thresholds(cuts).tolist() == [0.5, 2]
    assert len(thresholds(cuts, 1)) == 3
    np.testing.assert_allclose(thresholds(cuts, 2), [5000, 10_000, 15_000], atol=100)
    assert cuts.same_as(cuts_of(CPU, x, 4))


@pytest.mark.parametrize("n_rows", [300, 3000])
@pytest.mark.parametrize("max_bin", [2, 256, 1023, 2500])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_each_value_decodes_to_the_lower_bound_of_its_bin(backend, dtype, max_bin, n_rows):
    rng = np.random.default_rng(0)
    x = rng.standard_normal((n_rows, 35)).astype(dtype)
    x[:, 1] = np.nextafter(dtype(1), 2) ** rng.integers(4, size=n_rows)
    x[:, 2] = rng.integers(3, size=n_rows) * np.finfo(dtype).smallest_subnormal
    x[:4, 3] = np.inf, -np.inf, np.finfo(dtype).max, np.finfo(dtype).min
    x[rng.random(x.shape) < 0.1] = np.nan
    cuts = cuts_of(backend, x, max_bin)
    assert cuts.same_as(cuts_of(CPU, x.astype(np.float64), max_bin))
    assert len(thresholds(cuts, 2)) == min(2, max_bin - 1)

    decoded = read_whole(bin_table(backend, DenseTable(x), cuts, page_rows=1700), CPU)
    for feature, column in enumerate(x.T):
        lower_bounds = np.append(-np.inf, thresholds(cuts, feature))
        expected = np.where(
            np.isnan(column), np.nan, lower_bounds[lower_bounds.searchsorted(column, "right") - 1]
        )
        np.testing.assert_array_equal(decoded[:, feature], expected)


@pytest.mark.parametrize("count", [5, 400])
def test_unknown_categories_share_one_code(backend, count):
    cuts = cuts_of(backend, np.arange(float(count))[:, None], types=["c"])
    x = np.array([[0, count - 1, count, 1e9, -1, np.nan]]).T
    decoded = read_whole(bin_table(backend, DenseTable(x), cuts), CPU)
    np.testing.assert_array_equal(decoded[:, 0], [0, count - 1, count, count, count, np.nan])


@pytest.mark.parametrize("code", [-1, 0.5, 65_000, np.inf])
def test_a_bad_category_code_is_named(code):
    with pytest.raises(ValueError, match=r"'f0'.*0 to 64,999, but row 2"):
        cuts_of(CPU, np.array([[0, np.nan, code]]).T, types=["c"])
