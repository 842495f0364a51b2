"""DMatrix's own methods and caches."""

import pickle

import numpy as np
import pytest
import scipy.sparse

import gpuboost as gb
from gpuboost.backends import CPU
from gpuboost.params import Params
from tests.batches import mixed_frame
from tests.support import assert_same_trees, low_cardinality


def test_it_has_xgboosts_methods(xgboost):
    assert not {name for name in dir(xgboost.DMatrix) if name[0] != "_"} - set(dir(gb.DMatrix))


def test_cuts_and_codes_stand_until_what_they_depend_on_changes():
    x, y = low_cardinality()
    matrix = gb.DMatrix(x, y)
    first = matrix.binned(CPU, Params())
    matrix.set_label(-y)
    assert matrix.binned(CPU, Params()) is first
    assert matrix.binned(CPU, Params(max_bin=4)).cuts.n_cells == 6 * 5
    assert matrix.binned(CPU, Params(max_bin=4), first.cuts).cuts is first.cuts
    matrix.set_weight(x[:, 0] < 2)
    assert matrix.cuts(CPU, Params(max_bin=4)).n_codes[0] == 3
    matrix.feature_types = "c"
    assert matrix.binned(CPU, Params(max_bin=4)).cuts.categorical.all()


def test_a_pickle_trains_the_same_model_and_bins_are_refused():
    x, y, weight = mixed_frame(200)
    matrix = gb.DMatrix(x, y, weight)
    expected = gb.train({}, matrix, 2)
    assert_same_trees(gb.train({}, pickle.loads(pickle.dumps(matrix)), 2), expected)
    with pytest.raises(TypeError, match="Pickle the data"):
        pickle.dumps(gb.QuantileDMatrix(x, y))


def test_fields_by_name():
    matrix = gb.DMatrix(np.ones((5, 1)), data_split_mode=0)
    matrix.set_uint_info("group_ptr", np.array([0, 2, 5], np.uint32))
    assert matrix.get_group().tolist() == [2, 3]
    matrix.set_uint_info("group", [4, 1])
    assert matrix.get_uint_info("group_ptr").tolist() == [0, 4, 5]
    with pytest.raises(ValueError, match=r"field must be one of label.*not 'n_rows'"):
        matrix.get_float_info("n_rows")
    with pytest.raises(ValueError, match="split only by rows"):
        gb.DMatrix(np.ones((5, 1)), data_split_mode=1)


def test_sparse_data_is_read_back_by_its_entries():
    x = scipy.sparse.csr_matrix(([1.0, np.nan, 3.0], ([0, 0, 2], [5, 7, 9_999_999])))
    matrix = gb.QuantileDMatrix(x)
    assert matrix.num_nonmissing() == 2
    assert dict(matrix.get_data().todok()) == {(0, 5): 1, (2, 9_999_999): 3}
