"""A fit knows its memory beforehand, stays within a limit, and gives all of it back."""

import gc
import re

import numpy as np
import pytest

import gpuboost as gb
from gpuboost.callback import TrainingCallback
from gpuboost.data.binning import cuts
from gpuboost.memory import estimate_fit
from tests.support import assert_same_trees, fit, low_cardinality

PARAMS = {"device": "cuda", "max_depth": 3, "max_bin": 8}


@pytest.fixture
def pooled(emulated, cuda, monkeypatch):
    """Return a function for the bytes that a pool would hold, which frees only when asked."""
    gc.collect()
    gc.disable()  # Memory must not wait for the collector.
    monkeypatch.setattr(emulated, "peak_is_pooled", True)
    monkeypatch.setattr(cuda.device.pools, "_kept_bytes", 0)
    emulated.peak_bytes = emulated.used_bytes
    baseline = emulated.used_bytes
    yield lambda: emulated.peak_bytes - baseline
    gc.enable()


@pytest.fixture
def peak(emulated, cuda, monkeypatch):
    """Return a function for the most bytes used so far. Buffers shrink to suit small tables."""
    monkeypatch.setattr(type(cuda), "batch_bytes", 16 << 10)
    monkeypatch.setattr(cuts, "_SAMPLE_ROWS", 200)
    gc.collect()
    baseline = emulated.peak_bytes = emulated.used_bytes
    return lambda: emulated.peak_bytes - baseline


class Interrupt(TrainingCallback):
    def after_iteration(self, model, epoch, evals_log):
        if epoch == 2:
            raise KeyboardInterrupt


def test_memory_and_pool_return_to_their_baseline_after_each_fit(pooled):
    x, y = low_cardinality()
    dtrain, kept = gb.DMatrix(x, y), []
    for work in (
        lambda: gb.train(PARAMS, dtrain, 3, [(gb.DMatrix(x[:50], y[:50]), "test")]),
        lambda: gb.train(PARAMS, gb.QuantileDMatrix(x, y, max_bin=8), 3),
        lambda: gb.XGBRegressor(n_estimators=3, early_stopping_rounds=1, **PARAMS).fit(x, y),
        lambda: gb.cv(PARAMS, dtrain, 2, nfold=2),
    ):
        kept.append(work())
        assert pooled() == 0, f"fit {len(kept)}"
    with pytest.raises(KeyboardInterrupt) as caught:
        gb.train(PARAMS, dtrain, callbacks=[Interrupt()])
    assert caught.tb is not None and pooled() == 0


@pytest.mark.parametrize(
    "n_features, params",
    [
        (13, {}),
        (60, {"subsample": 0.5}),
        (5, {"objective": "multi:softprob", "num_class": 3}),
        (40, {"max_depth": 5, "max_bin": 256}),
    ],
)
def test_the_estimate_is_close_above_the_peak(peak, n_features, params):
    x = np.random.default_rng(0).random((6000, n_features), np.float32)
    dtrain = gb.DMatrix(x, np.floor(3 * x[:, 0]))
    gb.train(PARAMS | params, dtrain, 1, [(dtrain, "train")])
    assert 0.75 < peak() / estimate_fit(*x.shape, PARAMS | params).total < 1.05


@pytest.mark.parametrize("by", ["memory_limit", "the device"])
def test_a_quarter_of_the_memory_gives_the_same_model(peak, emulated, by):
    x, y = low_cardinality(10_000, 120, levels=4)
    params = PARAMS | {"max_depth": 2}
    available = estimate_fit(*x.shape, params).total // 4
    if by == "the device":
        emulated.total_bytes = emulated.used_bytes + available
    booster = fit(x, y, params | ({"memory_limit": available} if by == "memory_limit" else {}), 1)
    assert 0.7 * available < peak() <= available
    assert_same_trees(booster, fit(x, y, params | {"device": "cpu"}, 1))


def test_bins_that_cannot_fit_are_paged_as_they_are_built(peak, emulated):
    x, y = low_cardinality(6000, 120, levels=4)
    emulated.total_bytes = emulated.used_bytes + 650_000
    booster = gb.train(PARAMS, gb.QuantileDMatrix(x, y, max_bin=8), 1)
    assert_same_trees(booster, fit(x, y, PARAMS | {"device": "cpu"}, 1))


def test_a_fit_that_cannot_fit_gives_needed_and_free_bytes(peak, emulated):
    x, y = low_cardinality(6000)
    baseline = emulated.used_bytes
    emulated.total_bytes = baseline + 100_000
    with pytest.raises(
        MemoryError, match=r"needs [\d,]+ bytes.*cuda:0 has 100,000 free.*fewer rows"
    ):
        fit(x, y, PARAMS)
    assert emulated.used_bytes == baseline


def test_a_limit_that_is_too_low_names_one_that_works(device):
    x, y = low_cardinality(6000)
    params = PARAMS | {"device": device}
    with pytest.raises(MemoryError, match=r"memory_limit is 1,000.*Raise memory_limit") as caught:
        fit(x, y, params | {"memory_limit": "1KB"})
    needed = re.search(r"needs ([\d,]+) bytes", str(caught.value))[1].replace(",", "")
    assert fit(x, y, params | {"memory_limit": needed}, 1).num_boosted_rounds() == 1


def test_running_out_in_mid_fit_says_what_to_change(emulated):
    x, y = low_cardinality()

    def objective(margin, data):
        emulated.total_bytes = emulated.used_bytes + 100
        return margin - y, np.ones(len(y))

    with pytest.raises(MemoryError, match=r"bytes free.*allocating [\d,]+ bytes.*memory_limit"):
        gb.train(PARAMS, gb.DMatrix(x, y), obj=objective)
