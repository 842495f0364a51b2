"""Both backends' fixed-point scales and histograms against a naive sum of Python integers."""

from fractions import Fraction

import numpy as np
import pytest

from gpuboost.backends.state import Histograms, Level
from gpuboost.collective import SOLO
from gpuboost.data.binning.binned import bin_table
from gpuboost.data.binning.cuts import cuts_from_thresholds
from gpuboost.data.schema import Schema
from gpuboost.data.table import DenseTable
from gpuboost.growth.constraints import make_rules
from gpuboost.growth.grower import new_trees
from gpuboost.params import Params


def init_root(backend, pairs, n_features=1):
    rules = make_rules(backend, Params(), Schema(n_features), 1, 1.0)
    gradients = backend.to_device(pairs.astype(np.float32)[None, None])
    trees = new_trees(backend, rules, np.zeros(n_features, bool), gradients, False)
    trees.reserve(backend.xp, 3, 0)
    backend.init_root(trees, SOLO)
    return trees, backend.to_host(trees.fixed_point_scale)[0, 0]


def cells_by_feature(backend, bins, built, scales):
    """Return one histogram in units, in the order of the cuts."""
    cells = backend.to_host(built)[0, 0, 0]
    if not backend.is_gpu:
        return cells / scales
    lanes = np.sort(bins.layout.lanes, order="feature")
    return np.concatenate([cells[cell::step][:n_codes] for cell, step, n_codes, *_ in lanes])


@pytest.mark.parametrize("n_bins", [1, 255, 700], ids=["contended", "spread", "wide"])
def test_histograms_are_exact(backend, n_bins):
    rng = np.random.default_rng(0)
    n_rows, n_features = 2500, 17
    x = rng.integers(n_bins, size=(n_rows, n_features)).astype(np.float32)
    x[rng.random(x.shape) < 0.1] = np.nan
    pairs = rng.uniform([-1, 0], 1, (n_rows, 2)).astype(np.float32)
    pairs[:20] *= 1e5  # Beyond 32 bits.
    pairs[20:40, 1] = 1e-30
    trees, scales = init_root(backend, pairs, n_features)
    whole = np.array(
        [
            [round(Fraction(float(v)) / Fraction(u)) for v, u in zip(pair, scales, strict=True)]
            for pair in pairs
        ]
    )
    whole[:, 1] = np.maximum(whole[:, 1], 1)
    assert np.abs(whole).max() > 2**32

    cuts = cuts_from_thresholds(
        [np.arange(n_bins - 1) + 0.5] * n_features, np.zeros(n_features, bool)
    )
    data = bin_table(backend, DenseTable(x), cuts)
    (page,) = data.pages
    built = backend.xp.ones((1, 1, 1, data.bins.n_sums, 2), backend.histogram_dtype)
    rows, columns = (
        backend.track_rows(trees, data.bins, page, 3, True),
        backend.select_columns(trees, data.bins, None, True),
    )
    backend.build_histograms(
        trees, data.bins, page, rows, columns, Histograms(Level(0, 0, 1), 0, built)
    )

    expected = np.zeros((cuts.n_cells, 2), np.int64)
    np.add.at(expected, np.nan_to_num(x + 1).astype(int) + cuts.offsets[:-1], whole[:, None])
    np.testing.assert_array_equal(cells_by_feature(backend, data.bins, built, scales), expected)
    backend.open_root(trees, data.bins, built)
    np.testing.assert_array_equal(backend.to_host(trees.sums)[0, 0, 0], whole.sum(axis=0))


@pytest.mark.parametrize(
    ("outliers", "unit"),
    [([], 2**-23), ([2**20] * 64, 2**-23), ([2**20] * 65, 2**-3), ([2**40], 2**-9)],
    ids=["none", "ignored", "too many to ignore", "bounded by the sum"],
)
def test_scales_follow_typical_values(backend, outliers, unit):
    values = np.array(outliers + [1.0] * 1000)
    assert init_root(backend, np.column_stack([-values, values]))[1].tolist() == [unit, unit]
