"""Class labels, and the rows held out for early stopping."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import gpuboost as gb
from gpuboost.data.labels import decode_labels, encode_labels, find_classes, read_labels
from gpuboost.data.splits import choose_held_out, hold_out
from tests.support import assert_same_trees, low_cardinality

TEXT = ["lo", "hi", "é", "lo"]


@pytest.mark.parametrize(
    ("y", "expected"),
    [
        *[(make(TEXT), TEXT) for make in (list, np.array, pd.Series, pd.Categorical, pl.Series)],
        (pl.Series(TEXT, dtype=pl.Categorical), TEXT),
        (pd.Series(TEXT, index=[9, 8, 7, 6]).astype(pd.CategoricalDtype(["z", *TEXT[:3]])), TEXT),
        (pa.chunked_array([TEXT]), TEXT),
        (pd.DataFrame({"y": TEXT}), TEXT),
        (np.array(TEXT, np.dtypes.StringDType()), TEXT),
        (pd.Series([7, 2, 7], dtype="Int64"), [7, 2, 7]),
        (pd.Series([7, 2, 7], dtype="category"), [7, 2, 7]),
        (pd.Series([True, False], dtype="boolean"), [True, False]),
        (np.array([3, 1, 2], object), [3, 1, 2]),
        (np.array([-128, 127, 0], np.int8), [-128, 127, 0]),
        (np.array([5, 9, 6], ">u8"), [5, 9, 6]),
        ([2**60 + 1, 2**60, 2**60 + 2], [2**60 + 1, 2**60, 2**60 + 2]),
        ([1.0, -1.0], [1.0, -1.0]),
    ],
)
def test_labels_come_back_as_given(y, expected):
    labels = read_labels(y)
    classes = find_classes(labels)
    decoded = decode_labels(encode_labels(labels, classes).astype(int), classes).tolist()
    assert classes.tolist() == sorted(set(expected))
    assert [(type(each), each) for each in decoded] == [(type(each), each) for each in expected]


@pytest.mark.parametrize(
    "y",
    [
        ["a", None, "b"],
        ["a", np.nan, "b"],
        ["a", 1, "b"],
        [0, None, 1],
        [0, np.nan, 1],
        [0, np.inf, 1],
        [0, 0.5, 1],
        pd.Series([0, None, 1], dtype="Int64"),
        pd.Series([True, None, False], dtype="boolean"),
        pd.Series(["a", None, "b"], dtype="string"),
        pl.Series(["a", None, "b"]),
        np.ma.array([0, 1, 1], mask=[0, 1, 0]),
    ],
)
def test_a_bad_label_is_named_by_row(y):
    with pytest.raises(ValueError, match="row 1 has"):
        find_classes(read_labels(y))


@pytest.mark.parametrize("classes", [[0, 2], [0, 2, 4], [-4, -2, 0]])
def test_an_unknown_label_is_named(backend, classes):
    with pytest.raises(ValueError, match=r"among the classes \[.*row 1 has 1"):
        encode_labels(backend.to_device(np.array([0, 1, 0])), np.array(classes))


def test_unknown_text_is_named():
    with pytest.raises(ValueError, match="row 2 has é"):
        encode_labels(read_labels(pd.Series(TEXT)), np.array(["hi", "lo"]))


def test_every_class_keeps_its_share():
    strata = np.random.default_rng(0).permutation(np.repeat([0, 1, 2, 3], [900, 100, 2, 1]))
    held = choose_held_out(len(strata), 0.1, 0, strata)
    assert np.bincount(strata[held], minlength=4).tolist() == [90, 10, 1, 0]
    assert (np.diff(held) > 0).all()
    assert held.tolist() == choose_held_out(len(strata), 0.1, 0, strata).tolist()
    assert held.tolist() != choose_held_out(len(strata), 0.1, 1, strata).tolist()


@pytest.mark.parametrize("fraction", [0, 1, -0.1, np.nan, "0.1"])
def test_a_bad_fraction_is_refused(fraction):
    with pytest.raises(ValueError, match=r"validation_fraction must be a number in \(0, 1\)"):
        hold_out(gb.DMatrix([[0], [1]], [0, 1]), fraction, 0)


def test_workers_hold_out_the_rows_that_one_would():
    rows = np.arange(100)
    parts = np.split(rows, [30, 30])
    everyones = [(len(part), None, part % 3) for part in parts]

    def gather(own):
        return everyones if isinstance(own, tuple) else list(map(len, parts))

    def held(part, collective=None):
        data = gb.DMatrix(part[:, None] + 1.0, part % 3)
        data._collective = collective or data._collective
        return hold_out(data, 0.2, 0, stratify=True)[1].get_data().data.tolist()

    by_worker = [
        held(part, SimpleNamespace(rank=rank, size=3, gather=gather))
        for rank, part in enumerate(parts)
    ]
    assert [row for own in by_worker for row in own] == held(rows)


def test_too_few_rows_to_hold_out_are_refused():
    with pytest.raises(ValueError, match="two rows of one class"):
        hold_out(gb.DMatrix([[0], [1]], [0, 1]), 0.5, 0, stratify=True)


def test_queries_stay_whole():
    qid = np.repeat(np.arange(10), np.arange(1, 11))
    data = gb.DMatrix(qid[:, None], qid, qid=qid, weight=np.arange(10.0))
    parts = hold_out(data, 0.3, 0)
    assert [len(part.get_group()) for part in parts] == [7, 3]
    for part in parts:
        np.testing.assert_array_equal(part.get_group(), np.unique(part.get_label()) + 1)
        np.testing.assert_array_equal(part.get_weight(), np.unique(part.get_label()))


@pytest.mark.parametrize("weight", [None, np.arange(600) % 3 + 0.5])
def test_rows_held_out_by_weight_do_not_reach_the_model(weight):
    x, y = low_cardinality(levels=2000, missing=0.1)
    data = gb.DMatrix(x, y, weight=weight)
    masked, copied = (hold_out(data, 0.2, 0, by_weight=flag)[0] for flag in (True, False))
    assert masked._table is data._table
    assert copied.num_row() == 480
    params = {"device": "cpu", "max_bin": 1024}
    assert_same_trees(gb.train(params, masked, 3), gb.train(params, copied, 3))
