"""Host arrays of any layout, and labels, weights and query IDs in any container."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import gpuboost as gb
from gpuboost.backends import CPU
from gpuboost.data.table import read_whole

X = np.arange(12.0).reshape(4, 3)
CONTAINERS = {
    "list": list,
    "tuple": tuple,
    "numpy": np.array,
    "objects": lambda values: np.array(values, object),
    "pandas": pd.Series,
    "pandas-index": pd.Index,
    "pandas-nullable": pd.array,
    "pandas-category": lambda values: pd.Series(values, dtype="category"),
    "pandas-frame": lambda values: pd.DataFrame({"y": values}),
    "polars": pl.Series,
    "polars-frame": lambda values: pl.DataFrame({"y": values}),
    "arrow": pa.array,
    "arrow-table": lambda values: pa.table({"y": values}),
}


class HostTensor:
    """Like PyTorch's: one that needs gradients, or holds bfloat16, does not convert."""

    def __init__(self, values, dtype, needs_gradient=True):
        self.values, self.dtype, self.needs_gradient = values, dtype, needs_gradient

    def detach(self):
        return HostTensor(self.values, self.dtype, False)

    def float(self):
        return HostTensor(self.values, "torch.float32", self.needs_gradient)

    def __array__(self, dtype=None, copy=None):
        if self.needs_gradient or self.dtype == "torch.bfloat16":
            raise RuntimeError("cannot convert")
        return self.values


def values_of(data, backend=CPU, **options):
    return backend.to_host(read_whole(gb.DMatrix(data, **options)._table, backend))


def test_layouts_and_types_read_alike(backend):
    record = np.rec.fromarrays(X.T, names="a,b,c")
    for data in (
        X.astype(">f4"),
        X.astype(">i8"),
        X.astype(np.float16),
        X.astype(np.longdouble),
        X.astype(object),
        X.tolist(),
        np.asfortranarray(X),
        np.repeat(X[::-1], 2, axis=1)[::-1, ::2],
        record,
        pd.DataFrame(X.astype(">f8")),
        HostTensor(X, "torch.bfloat16"),
    ):
        np.testing.assert_array_equal(values_of(data, backend), X)


@pytest.mark.parametrize("dtype", [np.float32, np.int8, np.int64, object])
def test_masked_entries_are_missing(dtype):
    masked = np.ma.masked_array(X.astype(dtype), X % 5 == 0)
    np.testing.assert_array_equal(values_of(masked), np.where(X % 5 == 0, np.nan, X))


def test_a_marker_that_float32_lacks_matches_nothing(backend):
    x = np.float32([[0, 1e-40, np.inf]])
    for marker in (1e-300, 1e300):
        np.testing.assert_array_equal(values_of(x, backend, missing=marker), x)
    np.testing.assert_array_equal(values_of(x, backend, missing=0), np.where(x == 0, np.nan, x))


def test_a_list_may_mix_text_and_numbers():
    np.testing.assert_array_equal(values_of([["b", 1.5], ["a", None]]), [[1, 1.5], [0, np.nan]])


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (X * 1j, "real numbers, not complex"),
        (X[None], r"2-D, but has shape \(1, 4, 3\)"),
        ([[1, 2], [3]], "not a rectangular array"),
        (None, "not NoneType"),
    ],
)
def test_bad_arrays_are_refused(data, message):
    with pytest.raises((TypeError, ValueError), match=message):
        gb.DMatrix(data)


@pytest.mark.parametrize("container", CONTAINERS.values(), ids=CONTAINERS)
def test_row_information_comes_in_any_container(container):
    values = [30, 10, 20, 10]
    matrix = gb.DMatrix(X, container(values), weight=container(values), qid=container(list("zzab")))
    np.testing.assert_array_equal(matrix.get_label(), values)
    np.testing.assert_array_equal(matrix.get_weight(), values)
    np.testing.assert_array_equal(matrix.get_group(), [2, 1, 1])
    hashes = container([2**62, 2**62 + 1, 2**62 + 1, 2**62 + 2])
    np.testing.assert_array_equal(gb.DMatrix(X, qid=hashes).get_group(), [1, 2, 1])
    for options, message in [
        ({"label": [1, 2, None, 4]}, "label must be finite, but row 2"),
        ({"label": list("abab")}, "label must hold real numbers, but has text such as 'a'"),
        ({"qid": ["a", None, "b", "b"]}, "qid must be present, but row 1"),
        ({"qid": list("abba")}, "qid must be sorted.* row 3 has a"),
    ]:
        with pytest.raises((TypeError, ValueError), match=message):
            gb.DMatrix(X, **{name: container(given) for name, given in options.items()})


def test_a_frame_of_labels_gives_several_targets():
    labels = pd.DataFrame({"a": [1, 2, 3, 4], "b": [True, False, True, False]})
    np.testing.assert_array_equal(gb.DMatrix(X, labels).get_label(), labels.to_numpy(float))
