"""The CUDA runtime beside other streams, threads, GPUs and allocators."""

import threading
import time
from concurrent.futures import Future, ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import gpuboost as gb
from gpuboost.backends import CPU, select_backend
from gpuboost.backends.cuda import uploads
from tests.conftest import IS_EMULATED
from tests.support import assert_same_trees, fit, low_cardinality

X, Y = low_cardinality(300, 4)
PARAMS = {"max_depth": 2, "device": "cuda"}
ON_CPU = PARAMS | {"device": "cpu"}


@pytest.fixture
def cupy(cuda):
    if IS_EMULATED:
        pytest.skip("needs the real CuPy and a GPU")
    return cuda.xp


@pytest.fixture
def side(cupy):
    """A non-blocking stream, as JAX always uses and PyTorch may."""
    yield cupy.cuda.Stream(non_blocking=True)
    cupy.cuda.Stream.null.use()
    cupy.cuda.Device().synchronize()


def test_a_stream_set_with_use_is_followed_and_kept(cupy, side):
    side.use()
    booster = fit(X, Y, PARAMS, 4)
    assert cupy.cuda.get_current_stream() is side
    assert_same_trees(booster, fit(X, Y, ON_CPU, 4))


def test_each_round_may_come_from_another_stream(cupy, side):
    data, booster = gb.DMatrix(X, Y), gb.Booster(PARAMS)
    for index in range(5):
        with side if index % 2 == 0 else cupy.cuda.Stream(non_blocking=True):
            booster.update(data, index)
    assert_same_trees(booster, fit(X, Y, ON_CPU, 5))


@pytest.mark.parametrize("inside", [False, True], ids=["alone", "in an objective"])
def test_prediction_is_done_with_its_input_on_return(cupy, side, inside):
    booster, found = fit(X, Y, PARAMS), []

    def predict(margin=None, data=None):
        with side:
            values = cupy.array(X)
        found.append(booster.inplace_predict(values))
        with side:
            values.fill(9)
        side.synchronize()
        return Y, np.ones(len(Y))

    if inside:
        gb.train(PARAMS, gb.DMatrix(X, Y), 1, obj=predict)
    else:
        predict()
    assert_array_equal(found[0].get(), booster.inplace_predict(X))


def test_an_upload_is_done_with_a_pinned_source(cuda, cupy):
    source = cuda.device.uploader.pinned((100,), np.float32)
    source[:] = 1
    with cuda.activate():
        copy = cuda.to_device(source)
        source[:] = 2
    assert copy.get().tolist() == [1] * 100


def test_a_small_array_does_not_keep_a_large_block(cuda, cupy):
    pool = cupy.get_default_memory_pool()
    pool.free_all_blocks()
    before = pool.total_bytes()
    cupy.empty(1 << 28, np.uint8)
    booster = fit(X, Y, PARAMS)
    booster.inplace_predict(X)  # Leaves the forest on the device.
    pool.free_all_blocks()
    assert pool.total_bytes() - before < 1 << 20


def test_a_broken_capture_leaves_the_fit_to_go_on(emulated, monkeypatch):
    monkeypatch.setattr(emulated, "breaks_captures", True)
    graphs = emulated.launches["(graph)"]
    assert_same_trees(fit(X, Y, PARAMS, 4), fit(X, Y, ON_CPU, 4))
    assert emulated.launches["(graph)"] == graphs


def test_a_wait_for_the_whole_device_during_capture(cuda, cupy):
    values = cupy.ones(4)

    def wait_in_another_thread(stream):
        with ThreadPoolExecutor(1) as thread:
            thread.submit(cupy.cuda.runtime.deviceSynchronize).exception()

    def clear(stream):
        values.data.memset_async(0, values.nbytes, stream)

    with cuda.activate():
        cuda.device.capture([clear, wait_in_another_thread, clear])()
    assert not values.any()


def test_a_kernels_shared_memory_limit_never_falls(cuda, emulated):
    """Another thread may be about to launch with more."""
    source = 'extern "C" __global__ void idle(int unused) {}'
    kernel = cuda.device.load(source, "idle")
    assert kernel.max_dynamic_shared_size_bytes == 64 << 10
    kernel((1,), (32,), (np.int32(0),), shared_mem=100)
    assert kernel.max_dynamic_shared_size_bytes == 64 << 10


def test_using_one_gpu_opens_no_context_on_another(emulated, monkeypatch):
    monkeypatch.setattr(emulated, "contexts", set())
    monkeypatch.setattr(uploads, "_STAGING_BYTES", 1024)
    monkeypatch.setattr("tests.emulator.arrays.ndarray.device", SimpleNamespace(id=1))
    emulated.n_devices = 2
    with ThreadPoolExecutor(1) as thread:  # A thread that has not used CUDA.
        thread.submit(fit, X, Y, PARAMS | {"device": "cuda:1"}).result()
    assert emulated.contexts == {1}

    emulated.set_device(0)
    with select_backend("cuda:1").activate():
        assert emulated.thread.device == 1
    assert emulated.thread.device == 0


def test_an_interrupted_upload_stops_its_threads(cuda, emulated, monkeypatch):
    monkeypatch.setattr(uploads, "_STAGING_BYTES", 1024)
    running, copies, started = [], [], threading.Event()

    def slow_copy(pointer, source, size, stream):
        running.append(pointer)
        started.set()
        time.sleep(0.02)
        copies.append(running.pop())

    def interrupt(future):
        started.wait()
        raise KeyboardInterrupt

    monkeypatch.setattr("tests.emulator.arrays.MemoryPointer.copy_from_host_async", slow_copy)
    monkeypatch.setattr(Future, "result", interrupt)
    with pytest.raises(KeyboardInterrupt):
        uploads.Uploader(cuda.xp, 0).upload(np.zeros(1 << 20, np.uint8))
    assert not running and len(copies) < 512


def test_memory_in_another_allocators_pool_counts_as_free(cuda, emulated, monkeypatch):
    """RMM's pool takes the device's memory at the start, and raises MemoryError when empty."""
    pooled = 1 << 30

    def allocate(size):
        if size > pooled:
            raise MemoryError("std::bad_alloc: out_of_memory")

    monkeypatch.setattr(cuda.xp.cuda.runtime, "memGetInfo", lambda: (1000, 1 << 30))
    with cuda.xp.cuda.using_allocator(allocate):
        assert_same_trees(fit(X, Y, PARAMS), fit(X, Y, ON_CPU))
        pooled = 0
        with pytest.raises(MemoryError, match="This fit needs"):
            fit(X, Y, PARAMS)


def test_the_limit_of_cupys_pool_is_kept(emulated, monkeypatch):
    monkeypatch.setattr(emulated, "pool_limit", emulated.used_bytes + 2000)
    with pytest.raises(MemoryError, match="This fit needs"):
        fit(X, Y, PARAMS)


def test_a_numpy_array_that_claims_a_gpu_too_is_host_data(cuda):
    """Under cudf.pandas, `to_numpy` gives such an array."""

    class Proxy(np.ndarray):
        __cuda_array_interface__ = property(lambda self: self.__array_interface__)

    proxy = X.view(Proxy)
    assert type(CPU.to_host(proxy)) is np.ndarray
    assert_array_equal(cuda.to_host(cuda.to_device(proxy)), X)
