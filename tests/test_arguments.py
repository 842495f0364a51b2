"""When a call returns, gpuboost is done with its arguments. These need the real CuPy and a GPU.

The caller works on a non-blocking stream, as JAX always does, and overwrites each argument as soon
as the call is over. Nothing but gpuboost's own waiting orders that after gpuboost's work.
"""

import numpy as np
import pytest
import scipy.sparse

import gpuboost as gb
from tests.batches import Batches
from tests.conftest import IS_EMULATED
from tests.support import assert_same_trees, fit, low_cardinality

pytestmark = pytest.mark.skipif(IS_EMULATED, reason="the emulator has no streams")

X, Y = low_cardinality(120, 3, levels=4)
PARAMS = {"max_depth": 2, "device": "cuda"}
MATRICES = [gb.DMatrix, gb.QuantileDMatrix]


class Caller:
    def __init__(self):
        import cupy

        self.cupy, self.stream, self.lent = cupy, cupy.cuda.Stream(non_blocking=True), []

    def lend(self, values):
        with self.stream:
            self.lent.append(self.cupy.asarray(values))
        self.stream.synchronize()
        return self.lent[-1]

    def overwrite(self):
        with self.stream:
            for array in self.lent:
                array.fill(1)
        self.stream.synchronize()


@pytest.fixture
def caller(cuda):
    return Caller()


class DeviceCsr:
    """Stands in for CuPy's own, which needs cuSPARSE."""

    shape, dtype, has_canonical_format = X.shape, X.dtype, True

    def __init__(self, caller):
        host = scipy.sparse.csr_matrix(X)
        self.data, self.indices, self.indptr = map(
            caller.lend, (host.data, host.indices, host.indptr)
        )

    def tocsr(self):
        return self


FORMS = {
    "array": lambda caller: caller.lend(X),
    "columns": lambda caller: {f"f{at}": caller.lend(X[:, at]) for at in range(3)},
    "sparse": DeviceCsr,
}


def assert_trains_as_on_the_host(data, **info):
    assert_same_trees(gb.train(PARAMS, data, 2), fit(X, Y, {"max_depth": 2}, 2, **info))


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("kind", MATRICES)
def test_a_matrix_is_done_with_its_features(caller, kind, form):
    data = kind(FORMS[form](caller), Y)
    caller.overwrite()
    assert_trains_as_on_the_host(data)


def test_a_matrix_is_done_with_its_row_information(caller):
    info = {"weight": 1 + X[:, 0], "base_margin": X[:, 1]}
    data = gb.DMatrix(X, caller.lend(Y))
    caller.overwrite()
    data.set_info(**{name: caller.lend(values) for name, values in info.items()})
    caller.overwrite()
    assert_trains_as_on_the_host(data, **info)


def test_a_slice_is_done_with_its_rows(caller):
    data = gb.DMatrix(caller.lend(X[::-1]), caller.lend(Y[::-1]))
    part = data.slice(caller.lend(np.arange(120)[::-1]))
    caller.overwrite()
    assert_trains_as_on_the_host(part)


@pytest.mark.parametrize("form", FORMS)
def test_prediction_is_done_with_its_features(caller, form):
    model = fit(X, Y, {"max_depth": 2}, 2)
    expected = model.inplace_predict(X)
    model.set_param("device", "cuda")
    predicted = model.inplace_predict(FORMS[form](caller))
    caller.overwrite()
    np.testing.assert_array_equal(predicted.get(), expected)


def test_a_matrix_is_done_with_pinned_memory(caller):
    from cupyx import empty_like_pinned

    pinned = empty_like_pinned(X)
    pinned[...] = X
    data = gb.QuantileDMatrix(pinned, Y, device="cuda")
    pinned[...] = 1
    assert_trains_as_on_the_host(data)


@pytest.mark.parametrize("is_pinned", [True, False], ids=["pinned", "device"])
@pytest.mark.parametrize("kind", MATRICES)
def test_an_iterator_may_refill_its_buffers(caller, kind, is_pinned):
    from cupyx import empty_like_pinned

    make = empty_like_pinned if is_pinned else caller.lend
    buffers = {"data": make(X[:40]), "label": make(Y[:40])}

    def batches(_):
        for start in range(0, 120, 40):
            for buffer, values in zip(buffers.values(), (X, Y), strict=True):
                if is_pinned:
                    buffer[...] = values[start : start + 40]
                else:
                    buffer.set(values[start : start + 40], caller.stream)
            caller.stream.synchronize()
            yield buffers

    assert_trains_as_on_the_host(kind(Batches(batches)))
