"""Data from iterators and Parquet files."""

import weakref

import numpy as np
import pandas as pd
import pytest
import scipy.sparse

import gpuboost as gb
from gpuboost.data.binning import cuts
from gpuboost.data.stream import ParquetIter
from tests.batches import SAMPLED, Batches, mixed_frame, split
from tests.support import assert_same_trees, low_cardinality

BORDERS = [0, 1, 1, 400, 430, 900]


def train(data, **params):
    return gb.train({"device": "cpu"} | SAMPLED | params, data, 3)


@pytest.mark.parametrize("kind", [gb.DMatrix, gb.QuantileDMatrix, gb.ExtMemQuantileDMatrix])
def test_batches_with_their_own_categories_give_the_in_memory_model(kind, device, monkeypatch):
    monkeypatch.setattr(cuts, "_SAMPLE_ROWS", 100)
    x, y, weight = mixed_frame(900)
    options = {} if kind is gb.DMatrix else {"device": device, "max_bin": 4}
    streamed = kind(Batches(split(BORDERS, data=x, label=y, weight=weight)), **options)

    expected = train(gb.DMatrix(x, y, weight=weight), max_bin=4)
    assert_same_trees(train(streamed, device=device, max_bin=4), expected)
    assert streamed.get_categories().to_dict() == {"word": sorted(x["word"].dropna().unique())}
    np.testing.assert_array_equal(expected.predict(streamed), expected.inplace_predict(x))


def test_batches_on_the_gpu_give_the_in_memory_model(cuda):
    x, y = low_cardinality(900, 12)
    parts = split([0, 500, 900], data=cuda.to_device(x), label=cuda.to_device(y))
    assert_same_trees(
        train(gb.QuantileDMatrix(Batches(parts)), device="cuda"), train(gb.DMatrix(x, y))
    )


def test_at_most_two_batches_are_alive_and_a_buffer_may_be_reused():
    x, y = low_cardinality(900)
    alive, labels = [], np.empty(100)

    def batches(_):
        for start in range(0, 900, 100):
            assert sum(each() is not None for each in alive) <= 2
            values, labels[:] = x[start : start + 100].copy(), y[start : start + 100]
            alive.append(weakref.ref(values))
            yield {"data": values, "label": labels}

    source = Batches(batches)
    assert_same_trees(train(gb.QuantileDMatrix(source)), train(gb.DMatrix(x, y)))
    assert source.passes == 3


def test_an_evaluation_stream_shares_cuts_and_categories():
    x, y, _ = mixed_frame(900)
    logs = [{}, {}]
    for log, held in zip(logs, [False, True], strict=True):
        dtrain = gb.QuantileDMatrix(x[:500], y[:500])
        parts = Batches(split([500, 510, 900], data=x, label=y))
        dtest = gb.DMatrix(x[500:], y[500:]) if held else gb.QuantileDMatrix(parts, ref=dtrain)
        gb.train({}, dtrain, 3, [(dtest, "test")], evals_result=log, verbose_eval=False)
    assert logs[0] == logs[1]


def test_a_query_may_span_batches():
    x, y = low_cardinality(900)
    info = {"label": (y > 0).astype(int), "qid": np.arange(900) // 7}
    streamed = gb.QuantileDMatrix(Batches(split(BORDERS, data=x, **info)))
    expected = train(gb.DMatrix(x, **info), objective="rank:ndcg")
    assert_same_trees(train(streamed, objective="rank:ndcg"), expected)


@pytest.mark.parametrize("width, density", [(20, 0.3), (5000, 0.004)], ids=["narrow", "wide"])
def test_sparse_batches_give_the_in_memory_model(width, density):
    x = scipy.sparse.random(900, width, density, "csr", random_state=0)
    y = np.asarray(x[:, : width // 2].sum(axis=1)).ravel()
    streamed = gb.QuantileDMatrix(Batches(split(BORDERS, data=x, label=y)))
    assert streamed._suits_bins == (width == 20)
    assert_same_trees(train(streamed), train(gb.DMatrix(x, y)))


def swap_rows(parts):
    parts[1]["data"] = parts[1]["data"][[1, 0, *range(2, 2000)]]


def change_value(parts):
    parts[1]["data"] = parts[1]["data"].copy()
    parts[1]["data"][1999, 5] += 1


def change_label(parts):
    parts[0]["label"] = parts[0]["label"] + 1


@pytest.mark.parametrize("when", [2, 3])
@pytest.mark.parametrize(
    "change",
    [
        list.pop,
        list.reverse,
        list.clear,
        lambda p: p.append(p[0]),
        swap_rows,
        change_value,
        change_label,
    ],
)
def test_other_data_on_a_later_pass_is_an_error(change, when):
    x, y = low_cardinality(4000)

    def batches(number):
        parts = split([0, 2000, 4000], data=x, label=y)
        if number >= when:
            change(parts)
        return parts

    with pytest.raises(ValueError, match="Batches gave different data on a later pass"):
        gb.QuantileDMatrix(Batches(batches))


@pytest.mark.parametrize(
    "second, error, message",
    [
        ({"label": np.ones(3)}, ValueError, "Batch 1: label covers 3 rows, but data has 4"),
        ({"label": None}, ValueError, "need label in the same form"),
        ({"label": [0, 1, np.nan, 1]}, ValueError, "label must be finite, but row 6"),
        ({"data": np.ones((4, 3))}, ValueError, "need the same columns"),
        ({"labels": np.ones(4)}, TypeError, "Batch 1: 'labels' is not one of"),
    ],
)
def test_a_bad_batch_is_named(second, error, message):
    first = {"data": np.ones((4, 2)), "label": np.ones(4)}
    with pytest.raises(error, match=message):
        gb.QuantileDMatrix(Batches([first, first | second]))


def test_a_broken_iterator_is_a_clear_error(xgboost):
    class Forgetful(Batches):
        def next(self, input_data):
            super().next(input_data)

    class Foreign(xgboost.DataIter):
        reset = next = print

    with pytest.raises(ValueError, match="made 1 calls of input_data and returned None"):
        gb.QuantileDMatrix(Forgetful([{"data": np.ones((4, 2))}]))
    with pytest.raises(ValueError, match="no rows"):
        gb.QuantileDMatrix(Batches([]))
    with pytest.raises(TypeError, match=r"must derive from gpuboost\.DataIter"):
        gb.QuantileDMatrix(Foreign())


@pytest.mark.parametrize("form", ["", "*.parquet"], ids=["folder", "pattern"])
def test_parquet_files_give_the_in_memory_model(tmp_path, form):
    x, y, weight = mixed_frame(900)
    answers = np.where(y > 0, "yes", "no")
    frame = x.assign(answer=answers, w=weight).set_axis(np.arange(900) ** 2)
    for index, part in enumerate(split(BORDERS, data=frame)):
        part["data"].to_parquet(tmp_path / f"{index}.parquet")
    source = ParquetIter(tmp_path / form, "answer", "w", classes=["no", "yes"], batch_rows=128)

    booster = train(gb.QuantileDMatrix(source), objective="binary:logistic")
    assert booster.feature_names == list(x)
    assert_same_trees(
        booster, train(gb.DMatrix(x, y > 0, weight=weight), objective="binary:logistic")
    )


def test_partition_folders_are_columns(tmp_path):
    frame = pd.DataFrame({"x": 1.0, "year": [2020, 2021] * 10, "y": [0.0, 4.0] * 10})
    frame.to_parquet(tmp_path, partition_cols=["year"])
    booster = gb.train({"eta": 1, "lambda": 0}, gb.QuantileDMatrix(ParquetIter(tmp_path, "y")), 1)
    np.testing.assert_array_equal(booster.inplace_predict(frame), frame["y"])


def test_bad_parquet_input_is_named(tmp_path):
    pd.DataFrame({"x": [1.0], "y": [1.0]}).to_parquet(tmp_path / "a.parquet")
    pd.DataFrame({"x": [1.0], "y": [1.0], "z": [1.0]}).to_parquet(tmp_path / "b.parquet")
    (tmp_path / "c.csv").write_text("x,y\n1,2\n3,4\n")
    with pytest.raises(ValueError, match=r"a\.parquet has no column 'z'"):
        ParquetIter(tmp_path / "*.parquet", "y")
    with pytest.raises(ValueError, match=r"c\.csv cannot be read as Parquet"):
        ParquetIter(tmp_path / "c.csv", "y")
    with pytest.raises(ValueError, match="target 'y' cannot also be one of columns"):
        ParquetIter(tmp_path / "a.parquet", "y", columns=["x", "y"])
    with pytest.raises(FileNotFoundError, match="matches no file"):
        ParquetIter(tmp_path / "*.pq", "y")


def test_whole_and_streamed_parquet_agree_on_files_and_columns(tmp_path):
    frame = pd.DataFrame({"x": [1.0, 2], "y": 0.0}, pd.Index([7, 3], name="customer"))
    for name in ("top", "2024/a", "2024/01/b", "spark.parquet/part"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        frame.to_parquet(tmp_path / f"{name}.parquet")
    pattern = tmp_path / "**/*.parquet"
    with pytest.warns(UserWarning, match="'customer' is a pandas index"):
        whole = gb.DMatrix(f"{pattern}?label_column=y")
    for data in (whole, gb.QuantileDMatrix(ParquetIter(pattern, "y"))):
        assert (data.num_row(), data.feature_names) == (8, ["x"])
    assert gb.DMatrix(ParquetIter(pattern, "customer")).get_label().tolist() == [7, 3] * 4


@pytest.mark.parametrize("tree_method", ["hist", "approx", "exact"])
def test_values_outlast_a_buffer_that_is_refilled(tree_method):
    x, y = low_cardinality(300)
    buffer = np.empty((100, 6), np.float32)

    def batches(_):
        for start in range(0, 300, 100):
            buffer[:] = x[start : start + 100]
            yield {"data": buffer, "label": y[start : start + 100]}

    data = gb.DMatrix(Batches(batches))
    np.testing.assert_array_equal(data.get_data().toarray(), x)
    expected = train(gb.DMatrix(x, y), tree_method=tree_method)
    assert_same_trees(train(data, tree_method=tree_method), expected)
