"""Offsets past 2^31."""

import numpy as np
import pytest

import gpuboost as gb
from gpuboost.backends.state import Histograms, Level, Page
from gpuboost.data.binning.cuts import cuts_from_thresholds
from tests.conftest import IS_EMULATED
from tests.test_histogram import cells_by_feature, init_root

N_ROWS, N_FEATURES = 40_000_000, 128


def test_the_last_rows_of_a_page_of_5_billion_cells(cuda):
    """The emulator maps zeros lazily, so only the rows that are touched cost anything."""
    xp, at = cuda.xp, N_ROWS - 50
    x = np.random.default_rng(0).integers(1, 4, size=(50, N_FEATURES)).astype(np.float32)
    cuts = cuts_from_thresholds([np.arange(1.0, 4)] * N_FEATURES, np.zeros(N_FEATURES, bool))
    bins, shapes = cuda.make_bins(cuts), ((N_ROWS, N_FEATURES), (N_FEATURES, N_ROWS))
    page = Page(0, N_ROWS, (*(xp.zeros(each, np.uint8) for each in shapes), xp.zeros(0, np.uint16)))
    cuda.bin_rows(bins, cuda.to_device(x), page, at)
    np.testing.assert_array_equal(cuda.decode_rows(bins, page, at, N_ROWS).get(), x)
    np.testing.assert_array_equal(page.arrays[1][:, at:].get(), x.T + 1)

    trees, scales = init_root(cuda, np.ones((50, 2)), N_FEATURES)
    level, rows = (
        Level(1, 1, 2, subtracts=True),
        cuda.track_rows(trees, bins, Page(0, 50, ()), 3, True),
    )
    listing = rows.listing.fields
    listing["rows"][0] = xp.arange(at, N_ROWS)
    listing["segments"][:4] = cuda.to_device(np.array([50 + 1024, 0, 0, 50], np.int32))
    trees.cache.clear()
    trees.gradients = xp.zeros((1, 1, N_ROWS, 2), np.float32)
    trees.gradients[0, 0, at:] = 1
    built = xp.zeros((1, 1, 1, bins.n_sums, 2), np.int64)
    columns = cuda.select_columns(trees, bins, None, True)
    cuda.build_histograms(trees, bins, page, rows, columns, Histograms(level, 0, built))
    counts = np.bincount((x.astype(int) + 1 + cuts.offsets[:-1]).ravel(), minlength=cuts.n_cells)
    np.testing.assert_array_equal(
        cells_by_feature(cuda, bins, built, scales)[:, 1] * scales[1], counts
    )


def test_300_000_columns():
    x = np.zeros((8, 300_000), np.float32)
    x[4:, -1] = 1
    booster = gb.train({"eta": 1, "lambda": 0, "device": "cpu"}, gb.DMatrix(x, x[:, -1]), 1)
    np.testing.assert_array_equal(booster.inplace_predict(x), x[:, -1])


if not IS_EMULATED:

    def test_signal_in_the_last_rows_is_learnt(cuda):
        x, y = cuda.xp.zeros((N_ROWS // 2, N_FEATURES), np.uint8), cuda.xp.zeros(N_ROWS // 2)
        x[-20:, -1] = y[-20:] = 1
        booster = gb.train({"eta": 1, "lambda": 0}, gb.QuantileDMatrix(x, y), 1)
        assert booster.inplace_predict(x)[-21:-19].get() == pytest.approx([0, 1], abs=1e-6)
