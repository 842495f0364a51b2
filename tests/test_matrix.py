"""DMatrix's own methods and caches."""

import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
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
    first = matrix._binned(CPU, Params())
    matrix.set_label(-y)
    assert matrix._binned(CPU, Params()) is first
    assert matrix._binned(CPU, Params(max_bin=4)).cuts.n_cells == 6 * 5
    assert matrix._binned(CPU, Params(max_bin=4), first.cuts).cuts is first.cuts
    matrix.set_weight(x[:, 0] < 2)
    assert matrix._cuts(CPU, Params(max_bin=4)).n_codes[0] == 3
    matrix.feature_types = "c"
    assert matrix._binned(CPU, Params(max_bin=4)).cuts.categorical.all()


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


def contents(matrix):
    """Return all that a user can get from a matrix, as lists."""
    fields = "label", "weight", "base_margin", "label_lower_bound", "feature_weights"
    return [
        *(matrix.get_float_info(name).tolist() for name in fields),
        matrix.get_group().tolist(),
        dict(matrix.get_data().todok()),
        matrix.feature_names,
        matrix.feature_types,
        matrix.get_categories().to_dict(),
    ]


def examples():
    x = np.array([[1, -9], [2, 5], [0, 7], [4, 8]], np.float32)
    frame = pd.DataFrame(
        {
            "town": ["b", "a", None, "b"],
            "grade": pd.Categorical([3, 1, 1, 3], categories=[3, 1]),
            "day": pd.to_datetime(["2024-03-01"] * 4),
            "text": ["1.5", "2.5", "1.5", "2.5"],
        }
    )
    y = [0, 1, 2, 3]
    return {
        "dense": gb.DMatrix(x, y, [1, 2], group=[1, 3], missing=-9, feature_names=["a", "b"]),
        "frame": gb.DMatrix(frame, y, base_margin=[1, 1, 2, 2]),
        "sparse": gb.DMatrix(scipy.sparse.csr_matrix(x), y, [1, 2, 3, 4]),
    }


def test_pickles_of_version_1_open_whole():
    """The file holds `examples()` as the first release pickled them."""
    old = pickle.loads((Path(__file__).parent / "matrix_files/version-1.pickle").read_bytes())
    for name, matrix in examples().items():
        assert contents(old[name]) == contents(matrix)
        model = gb.train({}, old[name], 2)
        np.testing.assert_array_equal(model.predict(old[name]), model.predict(matrix))
    assert gb.train({}, old["frame"], 1).feature_types[-1] == "c"  # Its text stays categories.


@pytest.mark.parametrize("name", ["dense", "frame", "sparse"])
def test_a_saved_matrix_comes_back_whole(tmp_path, name):
    matrix, path = examples()[name], tmp_path / "train.buffer"
    matrix.set_info(label_lower_bound=[1, 2, 3, 4], feature_weights=[2] * matrix.num_col())
    matrix.save_binary(path)
    assert contents(gb.DMatrix(path)) == contents(matrix)
    first, second = (gb.train({"colsample_bytree": 0.9}, m, 2) for m in (gb.DMatrix(path), matrix))
    assert first.save_raw() == second.save_raw()
    assert gb.DMatrix(path, [9] * 4).get_label().tolist() == [9] * 4


def test_a_saved_matrix_that_is_damaged_or_holds_code_is_refused(tmp_path):
    path = tmp_path / "train.buffer"
    examples()["sparse"].save_binary(path)
    content, arrays = path.read_bytes(), dict(np.load(path))
    changes = {"label": np.array([print] * 4)}, {"indices": arrays["indices"] + 9}
    for change in (*changes, None):
        with path.open("wb") as file:
            np.savez(file, **arrays | change) if change else file.write(content[:-40])
        with pytest.raises(ValueError, match=r"train\.buffer cannot be read as a saved matrix"):
            gb.DMatrix(path)


def test_a_missing_file_is_an_xgboost_error(tmp_path):
    for caught in (gb.core.XGBoostError, FileNotFoundError):
        with pytest.raises(caught, match=r"absent\.csv"):
            gb.DMatrix(tmp_path / "absent.csv")


@pytest.mark.parametrize(
    "data", [np.empty((0, 2)), np.empty((0, 0)), pd.DataFrame(), scipy.sparse.csr_matrix((0, 0))]
)
@pytest.mark.parametrize("kind", [gb.DMatrix, gb.QuantileDMatrix])
def test_an_empty_matrix_predicts_nothing_and_trains_nothing(kind, data):
    matrix = kind(data, [])
    assert (matrix.num_row(), matrix.num_col(), matrix.num_nonmissing()) == (*data.shape, 0)
    assert gb.train({}, gb.DMatrix(np.eye(2), [0, 1]), 1).predict(matrix).shape == (0,)
    with pytest.raises(ValueError, match="has 0 rows"):
        gb.train({}, matrix, 1)


def test_query_weights_may_come_before_their_groups():
    x, y = np.eye(6), [0, 1] * 3
    early = gb.DMatrix(x, y, weight=[1, 3])
    with pytest.raises(ValueError, match="weight has length 2, but data has 6 rows"):
        gb.train({}, early, 1)
    with pytest.raises(ValueError, match="weight has length 2, but data has 6 rows and 3 queries"):
        early.set_group([2, 2, 2])
    early.set_group([2, 4])
    params = {"objective": "rank:pairwise", "min_child_weight": 0}
    expected = gb.train(params, gb.DMatrix(x, y, weight=[1, 3], group=[2, 4]), 2)
    assert_same_trees(gb.train(params, early, 2), expected)


def test_cuts_have_xgboosts_layout(xgboost):
    frame = pd.DataFrame({"a": [1.0, 2, 4], "k": pd.Categorical(list("abc")), "same": 1.0})
    offsets, values = gb.QuantileDMatrix(frame).get_quantile_cut()
    expected = xgboost.QuantileDMatrix(frame).get_quantile_cut()[0]
    np.testing.assert_array_equal(offsets, expected, strict=True)
    assert values.tolist() == [-np.inf, 1.5, 3, np.inf, 0, 1, 2, -np.inf, np.inf]


def test_a_quantile_matrix_knows_its_reference_and_its_entries():
    train = gb.QuantileDMatrix(scipy.sparse.eye(3, format="csr"), [0, 1, 2])
    assert (train.ref, train.num_nonmissing()) == (None, 3)
    assert gb.QuantileDMatrix(np.eye(3), ref=train).ref() is train


def test_its_repr_says_what_it_holds():
    assert [repr(matrix) for matrix in examples().values()][:2] == [
        "<DMatrix: 4 rows, 2 features, label, weight, 2 queries>",
        "<DMatrix: 4 rows, 4 features, 3 categorical, label, base_margin>",
    ]


def test_a_quantile_matrix_is_silent_at_exit():
    """A reference from `sys` outlives the modules' own names."""
    code = "import sys, gpuboost as gb; sys.kept = gb.QuantileDMatrix([[1.0]]), sys.modules.copy()"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")


def test_a_matrix_takes_the_categories_of_another():
    first = gb.DMatrix({"k": ["a", "b", "c"]})
    second = gb.DMatrix({"k": ["c", "b"]}, feature_types=first.get_categories())
    for matrix in (second, pickle.loads(pickle.dumps(second))):
        assert matrix.get_categories().to_dict() == {"k": ["a", "b", "c"]}
        assert matrix.get_data().toarray().tolist() == [[2], [1]]
