"""Workers on GPUs, as threads of this process: over Dask's connections, and over a mock of NCCL."""

import ctypes
import os
import threading
import time
from types import SimpleNamespace

import dask
import dask.array as da
import numpy as np
import pytest
from distributed import Client, LocalCluster, get_worker

import gpuboost as gb
from gpuboost import dask as gbd
from gpuboost.backends import CPU, DeviceError, cuda
from gpuboost.backends.cuda import nccl as joining
from gpuboost.dask import worker
from tests import emulator
from tests.batches import SAMPLED
from tests.support import assert_same_trees, low_cardinality

PARAMS = SAMPLED | {"device": "cuda", "max_depth": 2, "eval_metric": "rmse"}


@pytest.fixture(scope="module")
def client():
    options = {"processes": False, "dashboard_address": None, "host": "127.0.0.1"}
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, protocol="tcp", **options) as cluster,
        Client(cluster) as client,
    ):
        yield client


class MockNccl:
    """Like NCCL's, a reduction returns at once, and its stream is busy until every rank joins."""

    NCCL_SUM, NCCL_MAX, NCCL_INT64, available = np.add, np.maximum, np.int64, True

    def __init__(self):
        self.lock, self.waiting, self.n_reductions, self.open = threading.Lock(), {}, 0, set()

    def get_unique_id(self):
        return os.urandom(128)

    def NcclCommunicator(self, size, unique_id, rank):
        self.open.add((unique_id, rank))

        def all_reduce(source, target, count, dtype, operation, stream):
            assert source == target
            values = np.frombuffer((ctypes.c_int64 * count).from_address(source), dtype)
            with self.lock:
                self.waiting[threading.get_ident()] = values
                if len(self.waiting) == size:
                    total = operation.reduce(list(self.waiting.values()))
                    for each in self.waiting.values():
                        each[...] = total
                    self.waiting.clear()
                    self.n_reductions += 1

        def abort():
            self.waiting.pop(threading.get_ident(), None)
            self.open.remove((unique_id, rank))

        return SimpleNamespace(allReduce=all_reduce, abort=abort, check_async_error=lambda: None)

    def is_done(self, stream):
        with self.lock:
            return threading.get_ident() not in self.waiting


@pytest.fixture
def nccl(emulated, monkeypatch):
    """Gives each worker a machine of its own, whose GPUs have the same bus id."""
    mock, runtime = MockNccl(), cuda.load_runtime()
    monkeypatch.setattr(runtime, "_nccl", lambda: mock)
    monkeypatch.setattr(joining, "gethostname", lambda: get_worker().address)
    monkeypatch.setattr(emulator.fake_cupy.Stream, "done", property(mock.is_done), raising=False)
    return mock


def check_fit(client, sizes, **options):
    x, y = low_cardinality(sum(sizes), missing=0.1)
    types, log = ["c", *"qqqqq"], {}
    local = gb.DMatrix(x, y, feature_types=types)
    evals = [(gb.DMatrix(x[:9], y[:9], feature_types=types), "test")]
    expected = gb.train(PARAMS | {"device": "cpu"}, local, 2, evals, evals_result=log)

    data = da.from_array(x, (sizes, -1)), da.from_array(y, (sizes,))
    dtrain = gbd.DaskDMatrix(client, *data, feature_types=types)
    dtest = gbd.DaskDMatrix(client, *(each[:9] for each in data), feature_types=types)
    result = gbd.train(client, PARAMS, dtrain, 2, evals=[(dtest, "test")], **options)
    assert_same_trees(result["booster"], expected)
    assert result["history"] == log


def test_workers_that_share_a_gpu_give_the_single_process_model(client, cuda):
    check_fit(client, (100, 300))
    with (
        dask.config.set({"gpuboost.transport": "nccl"}),
        pytest.raises(ValueError, match="but workers share a GPU"),
    ):
        check_fit(client, (100, 300))


@pytest.mark.parametrize("sizes, transport", [((100, 300), "auto"), ((400,), "nccl")])
def test_nccl_gives_the_single_process_model(client, nccl, sizes, transport):
    with dask.config.set({"gpuboost.transport": transport}):
        check_fit(client, sizes)
    assert nccl.n_reductions >= 8
    assert not nccl.open


@pytest.fixture(params=["no ID", "one fails to join", "one fails to reduce", "none answers"])
def broken_nccl(request, nccl, monkeypatch):
    """As in NCCL, the workers that have not failed wait for the one that has."""
    join, test_is_over = nccl.NcclCommunicator, threading.Event()

    def fail(*_):
        raise RuntimeError("NCCL_ERROR_SYSTEM_ERROR")

    def join_badly(size, unique_id, rank):
        if request.param == "one fails to reduce":
            communicator = join(size, unique_id, rank)
            communicator.allReduce = fail if rank else communicator.allReduce
            return communicator
        if request.param == "none answers" or rank == 0:
            test_is_over.wait()
        return fail()

    monkeypatch.setattr(nccl, "NcclCommunicator", join_badly)
    if request.param == "no ID":
        monkeypatch.setattr(nccl, "get_unique_id", fail)
    if request.param == "none answers":
        monkeypatch.setattr(joining, "_START_SECONDS", 0)
    yield "no answer" if request.param == "none answers" else "NCCL_ERROR_SYSTEM_ERROR"
    test_is_over.set()
    for _ in range(3000):  # Each communicator is closed by the thread that opened it.
        time.sleep(0.01 * bool(nccl.open))
    assert not nccl.open


def test_a_failed_start_of_nccl_falls_back_unless_nccl_was_asked_for(client, broken_nccl):
    with pytest.warns(UserWarning, match=f"NCCL did not start .{broken_nccl}"):
        check_fit(client, (100, 300))
    with (
        dask.config.set({"gpuboost.transport": "nccl"}),
        pytest.raises(DeviceError, match=f"did not start: {broken_nccl}"),
    ):
        check_fit(client, (100, 300))


def test_a_worker_that_waits_in_nccl_for_a_failed_one_gives_up(client, nccl):
    def objective(margin, data):
        return margin, np.ones(len(margin)) * (1 / (data._collective.rank - 1)) ** 2

    with pytest.raises(ZeroDivisionError):
        check_fit(client, (100, 300), obj=objective)
    for thread in threading.enumerate():
        if thread.ident in nccl.waiting:
            thread.join(30)
    assert not nccl.open


def test_workers_of_two_kinds_are_refused(client, cuda, monkeypatch):
    first = min(client.nthreads())
    monkeypatch.setattr(
        worker, "worker_backend", lambda *_: cuda if get_worker().address == first else CPU
    )
    with pytest.raises(ValueError, match="Only 1 of 2 workers can use a GPU"):
        check_fit(client, (100, 300))
