"""Sparse matrices read as their dense form does."""

import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp

import gpuboost as gb
from gpuboost.backends import CPU
from gpuboost.data.reading import read_like, read_table
from gpuboost.data.schema import MAX_COLUMNS, Schema
from gpuboost.data.table import read_whole
from tests.support import assert_same_trees, fit


def scattered(n_rows=60, n_columns=7):
    rng = np.random.default_rng(0)
    values = rng.integers(-3, 4, (n_rows, n_columns)) * (rng.random((n_rows, n_columns)) < 0.4)
    values[[0, 1, 30, -1]] = 0
    return values.astype(np.float32)


@pytest.mark.parametrize("kind", ["matrix", "array"])
@pytest.mark.parametrize("layout", ["csr", "csc", "coo", "bsr", "dia", "dok", "lil"])
def test_every_format_reads_as_dense(layout, kind):
    dense = scattered()
    for dtype in (np.float32, np.int64, bool):
        table = read_table(getattr(sp, f"{layout}_{kind}")(dense.astype(dtype)))[0]
        np.testing.assert_array_equal(read_whole(table, CPU), dense.astype(dtype))


@pytest.mark.parametrize("n_columns", [7, 700], ids=["lookup", "search"])
@pytest.mark.parametrize("columns", [None, [1, 5], [5, 0, 5], []])
def test_rows_and_columns_are_chosen_on_any_device(backend, monkeypatch, columns, n_columns):
    dense = np.pad(scattered(), [(0, 0), (0, n_columns - 7)])
    rows = np.array([59, 3, 3, 0, *range(10, 40)])
    table = read_table(sp.csr_array(dense))[0].take(rows)
    monkeypatch.setattr(backend, "batch_bytes", 700)
    batches = read_whole(table, backend, None if columns is None else np.array(columns, int))
    expected = dense[rows] if columns is None else dense[rows][:, columns]
    np.testing.assert_array_equal(backend.to_host(batches), expected, strict=True)


def test_duplicates_are_summed_and_the_users_matrix_is_untouched():
    csr = sp.csr_array(([1.0, 2, 4, -999], [1, 0, 1, 0], [0, 3, 4]), shape=(2, 2))
    coo = sp.coo_array(([1.0, 2, 4, -999], ([0, 0, 0, 1], [1, 0, 1, 0])))
    for matrix in (csr, coo):
        before = pickle.dumps(matrix)
        table, schema = read_table(matrix, missing=-999)
        np.testing.assert_array_equal(read_whole(table, CPU), [[2, 5], [np.nan, 0]])
        assert schema.features_with_nan == (0,)
        assert pickle.dumps(matrix) == before


@pytest.mark.parametrize("missing", [None, 0])
def test_sparse_and_dense_give_one_model_and_one_answer(device, missing):
    dense = np.array([[-1.0], [0], [1]] * 5)
    y, sparse = 5 + 5 * dense[:, 0], sp.csr_array(dense)
    params = {"device": device, "eta": 1, "lambda": 0, "max_depth": 2}
    model = fit(sparse, y, params, 1, missing=missing)
    assert_same_trees(model, fit(dense, y, params, 1, missing=missing))
    for data in (dense, sparse):
        np.testing.assert_allclose(model.inplace_predict(data), y, atol=1e-5)
        np.testing.assert_allclose(model.predict(gb.DMatrix(data)), y, atol=1e-5)


def test_a_model_from_xgboost_reads_absent_entries_as_missing(xgboost):
    dense = scattered()
    sparse, y = sp.csr_matrix(dense), 9.0 * (dense[:, 0] == 0) + dense[:, 0]
    theirs = xgboost.train({}, xgboost.DMatrix(sparse, y), 3)
    ours = gb.Booster({"device": "cpu"}, model_file=theirs.save_raw())
    assert not np.allclose(theirs.inplace_predict(sparse), theirs.inplace_predict(dense))
    for data in (sparse, dense):
        expected = theirs.inplace_predict(data)  # In float32.
        np.testing.assert_allclose(ours.inplace_predict(data), expected, atol=1e-5)
        np.testing.assert_allclose(ours.predict(gb.DMatrix(data)), expected, atol=1e-5)
    with pytest.raises(ValueError, match="already holds them as 0"):
        ours.predict(gb.QuantileDMatrix(sparse))


def test_named_columns_are_reordered_and_stay_sparse():
    dense, names = scattered(), list("abcdefg")
    matrix = gb.DMatrix(sp.csr_array(dense), feature_names=names)
    table = matrix._like(Schema(3, list("fad")))._table
    expected = sp.csr_array(dense[:, [5, 0, 3]])
    for part in ("indptr", "indices", "data"):
        np.testing.assert_array_equal(getattr(table, part), getattr(expected, part))


@pytest.mark.parametrize("fill", [0, np.nan])
def test_a_frame_of_sparse_columns_stays_sparse(fill):
    dense = np.where(scattered() == 0, fill, scattered())
    frame = pd.DataFrame(dense, columns=list("abcdefg")).astype(pd.SparseDtype(float, fill))
    table, schema = read_table(frame)
    for each in (table, read_like(frame.iloc[:, ::-1], schema)):
        assert len(each.data) == np.count_nonzero(scattered())
        np.testing.assert_array_equal(read_whole(each, CPU), dense)


@pytest.mark.parametrize("width", [4, 9])
def test_only_a_matrix_of_open_width_is_padded_or_cut(width):
    dense = scattered()
    matrix = sp.csr_array(dense)
    with pytest.raises(ValueError, match=f"7 columns, but the model has {width}"):
        read_like(matrix, Schema(width))
    matrix.width_is_open = True
    expected = np.pad(dense, [(0, 0), (0, 2)])[:, :width]
    for table in (read_like(matrix, Schema(width)), gb.DMatrix(matrix)._like(Schema(width))._table):
        np.testing.assert_array_equal(read_whole(table, CPU), expected)


def test_a_very_wide_matrix_trains_and_predicts_in_little_memory():
    n_rows, n_columns = 2000, 1 << 20
    y = np.arange(n_rows) % 2 * 10.0
    columns = np.where(y > 0, n_columns - 1, np.arange(n_rows))
    matrix = sp.csr_array((np.ones(n_rows), (np.arange(n_rows), columns)))
    tracemalloc.start()
    try:
        predicted = fit(matrix, y, {"eta": 1, "lambda": 0}, 1).inplace_predict(matrix)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    np.testing.assert_allclose(predicted, y, atol=1e-5)
    assert peak < n_rows * n_columns / 10


def test_bad_matrices_are_refused():
    with pytest.raises(ValueError, match="1 to 67,108,864 columns, not 67,108,865"):
        gb.DMatrix(sp.coo_array((1, MAX_COLUMNS + 1)))
    with pytest.raises(TypeError, match="real numbers, not complex"):
        gb.DMatrix(sp.csr_array([[1j]]))
    for matrix in (sp.csr_array(np.eye(2)), sp.csc_array(np.eye(2))):
        matrix.indices[1] = 7
        with pytest.raises(ValueError, match="not a valid sparse matrix"):
            gb.DMatrix(matrix)
