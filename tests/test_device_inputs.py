"""Data that is already on the GPU stays there.

The stand-ins have only the calls that gpuboost makes on PyTorch, JAX, CuPy sparse and cuDF objects.
"""

import sys
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp

import gpuboost as gb
from gpuboost.backends import CPU
from gpuboost.backends.cuda import load_runtime
from gpuboost.data.reading import read_like, read_table
from gpuboost.data.table import read_whole
from tests.support import assert_same_trees, fit, low_cardinality

PARAMS = {"max_depth": 3}


class DLPackArray:
    def __init__(self, array):
        self.array, self.shape = array, array.shape

    def __dlpack_device__(self):
        return 2, 0

    def __dlpack__(self, **options):
        is_emulated = not hasattr(self.array, "__dlpack__")
        return self.array if is_emulated else self.array.__dlpack__(**options)


class InterfaceArray:
    def __init__(self, array):
        self.array, self.__cuda_array_interface__ = array, array.__cuda_array_interface__


class DeviceSparse:
    def __init__(self, cuda, csr):
        self.cuda, self.csr, self.shape, self.dtype = cuda, csr, csr.shape, csr.dtype
        self.has_canonical_format = csr.has_canonical_format
        self.data, self.indices, self.indptr = map(
            cuda.to_device, (csr.data, csr.indices, csr.indptr)
        )

    def tocsr(self):
        return self

    def copy(self):
        return DeviceSparse(self.cuda, self.csr.copy())

    def sum_duplicates(self):
        self.csr.sum_duplicates()
        self.__init__(self.cuda, self.csr)


class CudfSeries:
    """Keeps its values in pandas, and its nulls through casts, as cuDF does."""

    ndim = 1

    def __init__(self, cuda, series, nulls=None):
        self.cuda, self.series, self.dtype, self.name = cuda, series, series.dtype, series.name
        self.nulls = series.isna() if nulls is None else nulls
        self.null_count = int(self.nulls.sum())

    def __len__(self):
        return len(self.series)

    def astype(self, dtype):
        return CudfSeries(self.cuda, self.series.astype(dtype), self.nulls)

    def fillna(self, value):
        return CudfSeries(self.cuda, self.series.mask(self.nulls, value))

    def isna(self):
        return CudfSeries(self.cuda, self.nulls)

    def to_cupy(self, na_value=None):
        if self.null_count and na_value is None:
            raise ValueError("Column must have no nulls.")
        return self.cuda.to_device(self.fillna(na_value).series.to_numpy())

    @property
    def cat(self):
        codes = CudfSeries(self.cuda, self.series.cat.codes.astype("uint8"), self.nulls)
        categories = SimpleNamespace(to_pandas=lambda: self.series.cat.categories)
        return SimpleNamespace(codes=codes, categories=categories)

    @property
    def dt(self):
        return SimpleNamespace(
            tz_convert=lambda zone: CudfSeries(self.cuda, self.series.dt.tz_convert(zone))
        )


class CudfFrame:
    ndim = 2

    def __init__(self, cuda, frame):
        self.cuda, self.frame, self.columns = cuda, frame, frame.columns

    def __getitem__(self, name):
        return CudfSeries(self.cuda, self.frame[name])


@pytest.fixture(autouse=True)
def cudf(monkeypatch):
    module = SimpleNamespace(DataFrame=CudfFrame, Series=CudfSeries, Index=CudfSeries)
    monkeypatch.setitem(sys.modules, "cudf", module)


def mixed_frame(n_rows=300):
    x, y = low_cardinality(n_rows, missing=0.1)
    times = pd.to_datetime(x[:, 2] + 1.7e9 * np.ones(n_rows), unit="s")
    frame = pd.DataFrame(
        {
            "text": pd.Series(x[:, 0]).map("v{}".format, na_action="ignore"),
            "grade": pd.Categorical(x[:, 1], categories=np.arange(20.0)[::-1]),
            "when": times.tz_localize("UTC").tz_convert("Asia/Tokyo"),
            "count": pd.array(x[:, 3]).astype("Int16"),
            "row": np.arange(n_rows) % 7,
        }
    )
    return frame, y


@pytest.mark.parametrize("wrap", [lambda array: array, DLPackArray, InterfaceArray])
def test_strided_device_arrays_give_the_host_copys_model(cuda, wrap):
    x, y = low_cardinality(300, missing=0.1)
    view = cuda.to_device(np.repeat(x, 2, axis=1).T).T[:, ::2]
    model = fit(wrap(view), wrap(cuda.to_device(y)), PARAMS | {"device": "auto"}, 2)
    on_host = fit(x, y, PARAMS, 2)
    assert_same_trees(model, on_host)
    predicted = model.inplace_predict(wrap(view))
    np.testing.assert_array_equal(predicted.get(), on_host.inplace_predict(x))


@pytest.mark.parametrize("wrap", [lambda array: array, DLPackArray, InterfaceArray])
def test_reading_waits_for_work_on_other_streams(cuda, emulated, monkeypatch, wrap):
    array = cuda.xp.zeros((4, 2))
    runtime = load_runtime().cupy.cuda.runtime
    monkeypatch.setattr(runtime, "deviceSynchronize", lambda: array.fill(7))  # The late writer.
    np.testing.assert_array_equal(read_whole(gb.DMatrix(wrap(array))._table, CPU), 7)


def test_a_device_sparse_matrix_gives_the_host_copys_model(cuda):
    x, y = low_cardinality(300, levels=3, missing=0.05)
    csr = sp.csr_array(x)
    halves = sp.csr_array((np.repeat(csr.data / 2, 2), np.repeat(csr.indices, 2), csr.indptr * 2))
    matrix = DeviceSparse(cuda, halves)
    model, on_host = fit(matrix, y, PARAMS | {"device": "auto"}, 2), fit(x, y, PARAMS, 2)
    assert_same_trees(model, on_host)
    sliced = gb.DMatrix(matrix).slice([9, 2])
    np.testing.assert_array_equal(model.predict(sliced), on_host.inplace_predict(x[[9, 2]]))
    assert len(matrix.data) == 2 * csr.nnz


def test_a_cudf_frame_gives_the_pandas_model(cuda):
    frame, y = mixed_frame()
    labels = CudfSeries(cuda, pd.Series(y))
    model = fit(CudfFrame(cuda, frame), labels, PARAMS | {"device": "auto"}, 2)
    on_host = fit(frame, y, PARAMS, 2)
    assert_same_trees(model, on_host)
    assert model._model.schema.to_json() == on_host._model.schema.to_json()
    other = frame.iloc[:9, ::-1].astype({"grade": float})
    predicted = model.inplace_predict(CudfFrame(cuda, other))
    np.testing.assert_array_equal(predicted.get(), on_host.inplace_predict(frame[:9]))


def test_values_do_not_reach_the_host(cuda, emulated):
    x, frame = low_cardinality(2000)[0], mixed_frame(2000)[0]
    array = cuda.to_device(x)
    inputs = DLPackArray(array), DeviceSparse(cuda, sp.csr_array(x)), CudfFrame(cuda, frame)
    before = emulated.downloaded_bytes
    for data in inputs:
        table, schema = read_table(data)
        read_whole(table.snapshot(), cuda)
        read_whole(read_like(data, schema), cuda)
    assert emulated.downloaded_bytes - before < 200
    assert read_table(DLPackArray(array))[0].values.data.ptr == array.data.ptr


class ProxyArray(np.ndarray):
    """As under cudf.pandas: a host copy that hands attributes on to the GPU array behind it.

    A view keeps that whole array, so its interface describes other values than its own.
    """

    def __array_finalize__(self, source):
        self.wrapped = getattr(source, "wrapped", None)

    @property
    def __cuda_array_interface__(self):
        return self.wrapped.__cuda_array_interface__

    @property
    def device(self):
        return self.wrapped.device


def test_arrays_of_cudf_pandas_are_host_data(cuda, device, monkeypatch):
    def proxy(values):
        array = values.view(ProxyArray)
        array.wrapped = cuda.to_device(values)
        return array

    x, y = low_cardinality(300, missing=0.1)
    frame, params = pd.DataFrame(x), PARAMS | {"device": device}
    expected = fit(x, y, PARAMS, 2)
    to_numpy = pd.DataFrame.to_numpy
    monkeypatch.setattr(pd.DataFrame, "to_numpy", lambda *args: proxy(to_numpy(*args)))
    for data in (proxy(x), frame):
        assert type(read_table(data)[0].values) is np.ndarray
        model = fit(data, proxy(y), params, 2)
        assert_same_trees(model, expected)
        np.testing.assert_array_equal(model.inplace_predict(data), expected.inplace_predict(x))
