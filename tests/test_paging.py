"""Bins that wait in host memory or a file give the in-memory model."""

import os
import resource
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import gpuboost as gb
from gpuboost.backends import CPU
from gpuboost.data.binning.binned import store_table
from gpuboost.data.binning.cuts import cuts_from_thresholds, find_cuts
from gpuboost.data.binning.paging import Cache, Paging
from gpuboost.data.schema import Schema
from gpuboost.data.table import DenseTable, read_whole
from gpuboost.params import Params
from tests.batches import SAMPLED, Batches, split
from tests.support import assert_same_trees, low_cardinality

PARAMS = SAMPLED | {"max_depth": 3, "max_bin": 4}


def wide_table(n_rows=1200):
    x, y = low_cardinality(n_rows, 120, levels=4, missing=0.1)
    return x, y, ["c"] * 2 + ["q"] * 118


def source(x, y, **options):
    return Batches(split([0, 7, len(x)], data=x, label=y), **options)


def open_files(folder):
    links = (os.path.realpath(entry) for entry in Path("/dev/fd").iterdir())
    return [link for link in links if link.startswith(str(folder))]


@pytest.mark.parametrize("share", [0, 0.5, 1])
@pytest.mark.parametrize("on_host", [True, False])
def test_stored_pages_come_back_in_order(backend, on_host, share):
    x = np.random.default_rng(0).integers(300, size=(700, 3)) % [2, 300, 9.0]
    with backend.activate():
        cuts = find_cuts(backend, DenseTable(x), Schema(3, None, ["c"] * 3), None, 256)
        paging = Paging(page_bytes=150 * backend.code_bytes(cuts.n_codes))
        binned = store_table(backend, DenseTable(x), cuts, paging, Cache(None, on_host))
        binned = binned.holding(share)
        assert [page.n_rows for page in binned.pages] == [150, 150, 150, 150, 100]
        np.testing.assert_array_equal(read_whole(binned, CPU), x)


@pytest.mark.parametrize("lean", [True, False])
@pytest.mark.parametrize("sizes", [[3], [3] * 17, [3, 300], [300], [3] * 129])
def test_code_bytes_are_those_of_a_page(backend, sizes, lean):
    cuts = cuts_from_thresholds([np.arange(1.0 * n) for n in sizes], np.zeros(len(sizes), bool))
    page = backend.new_page(backend.make_bins(cuts), 0, 1, lean)
    assert backend.code_bytes(cuts.n_codes, lean) == sum(a.nbytes for a in page.arrays)


@pytest.mark.parametrize("kind", [gb.DMatrix, gb.QuantileDMatrix, gb.ExtMemQuantileDMatrix])
def test_a_memory_limit_pages_and_changes_nothing(kind, device, caplog):
    x, y, types = wide_table()
    results, limit = [], "220KB" if device == "cpu" else "500KB"
    for params in ({"device": "cpu"}, {"device": device, "memory_limit": limit}):
        options = {} if kind is gb.DMatrix else {"max_bin": 4, "device": params["device"]}
        dtrain = kind(source(x, y), feature_types=types, **options)
        dtest = gb.QuantileDMatrix(x[:99], y[:99], ref=dtrain, **options)
        evals, log = [(dtrain, "train"), (dtest, "test")], {}
        with caplog.at_level("INFO", "gpuboost"):
            booster = gb.train(PARAMS | params, dtrain, 2, evals, evals_result=log)
        assert ("of its bins are paged" in caplog.text) == ("memory_limit" in params)
        results.append((booster, log, booster.predict(dtrain).tolist()))
    assert_same_trees(results[0][0], results[1][0])
    assert results[0][1:] == results[1][1:]


def test_cache_host_ratio_keeps_bins_off_the_device(cuda):
    x, y, _ = wide_table()
    for ratio in (0, 1):
        matrix = gb.ExtMemQuantileDMatrix(source(x, y), cache_host_ratio=ratio)
        assert matrix._binned_bytes(cuda) == 0
        assert matrix._binned(cuda, Params()).device_bytes == (1 - ratio) * 128 * len(x)


def test_threads_can_share_a_paged_matrix():
    x, y, _ = wide_table()
    matrix = gb.ExtMemQuantileDMatrix(source(x, y), max_bin=4, memory_limit="100KB")
    with ThreadPoolExecutor(2) as pool:
        for booster in pool.map(lambda _: gb.train(PARAMS, matrix, 2), range(2)):
            assert_same_trees(booster, gb.train(PARAMS, gb.DMatrix(x, y), 2))


def test_the_cache_file_has_no_name_and_goes_with_its_matrix(tmp_path):
    x, y, _ = wide_table()
    matrix = gb.ExtMemQuantileDMatrix(source(x, y, cache_prefix=tmp_path / "cache"), device="cpu")
    assert not list(tmp_path.iterdir())
    if Path("/proc").exists():
        assert len(open_files(tmp_path)) == 1
    del matrix
    assert not open_files(tmp_path)


def test_a_full_disk_is_a_clear_error(tmp_path, monkeypatch):
    x, y, _ = wide_table()

    def build(folder=tmp_path):
        gb.ExtMemQuantileDMatrix(source(x, y, cache_prefix=folder / "cache"), device="cpu")

    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, limits[1]))  # Fails in mid-write.
    try:
        with pytest.raises(OSError, match="Cannot write 144,000 bytes of paged bins"):
            build()
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert not open_files(tmp_path)
    with pytest.raises(FileNotFoundError, match="folder of cache_prefix"):
        build(tmp_path / "absent")
    full = shutil.disk_usage(tmp_path)._replace(free=1000)
    monkeypatch.setattr(shutil, "disk_usage", lambda folder: full)
    with pytest.raises(OSError, match="has 1,000 free: the disk is too full"):
        build()
