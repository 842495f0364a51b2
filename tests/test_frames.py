"""Frames of every library and column type give the same numbers."""

import datetime as dt
import subprocess
import sys
from decimal import Decimal

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import gpuboost as gb
from gpuboost.backends import CPU
from gpuboost.data.reading import read_like, read_table
from gpuboost.data.table import read_whole
from tests.support import assert_same_trees, fit

pytestmark = pytest.mark.filterwarnings("ignore::gpuboost.data.checks.BlankColumnWarning")

NAN = np.nan
NOON = dt.datetime(2024, 3, 1, 12, 0, 0, 250_000)
DAY = 1_709_251_200  # 2024-03-01 in Unix seconds.

# Each column's Arrow type, its values, and the numbers that they must be read as.
COLUMNS = {
    "float": (pa.float32(), [1.5, None, -0.0], [1.5, NAN, 0]),
    "int": (pa.int64(), [2**40 + 1, None, 0], [2**40 + 1, NAN, 0]),
    "byte": (pa.uint8(), [255, 1, 0], [255, 1, 0]),
    "flag": (pa.bool_(), [True, None, False], [1, NAN, 0]),
    "len[m]<5": (pa.string(), ["é", None, "b"], [1, NAN, 0]),
    "*": (pa.large_string(), ["", "nan", None], [0, 1, NAN]),
    "bytes": (pa.binary(), [b"\xff", None, b"a"], [0, NAN, 1]),
    "decimal": (pa.decimal128(9, 2), [Decimal("1.10"), None, Decimal("-7")], [1.1, NAN, -7]),
    "date": (pa.date32(), [NOON.date(), None, dt.date(1969, 12, 31)], [DAY, NAN, -86_400]),
    "stamp": (pa.timestamp("ms"), [NOON, None, NOON], [DAY + 43_200.25, NAN, DAY + 43_200.25]),
    "zoned": (pa.timestamp("ns", "Asia/Tokyo"), [NOON, None, None], [DAY + 43_200.25, NAN, NAN]),
    "clock": (pa.time64("us"), [NOON.time(), None, dt.time()], [43_200.25, NAN, 0]),
    "span": (pa.duration("us"), [dt.timedelta(seconds=-1.5), None, None], [-1.5, NAN, NAN]),
    "null": (pa.null(), [None] * 3, [NAN] * 3),
}
LIBRARIES = {
    "arrow": lambda table: table,
    "arrow-batch": lambda table: table.combine_chunks().to_batches()[0],
    "arrow-chunks": lambda table: pa.concat_tables([table[:1], table[1:]]),
    "pandas": lambda table: table.to_pandas(),
    "pandas-objects": lambda table: table.to_pandas().astype(object),
    "pandas-nullable": lambda table: table.to_pandas().convert_dtypes(),
    "pandas-arrow": lambda table: table.to_pandas(types_mapper=pd.ArrowDtype),
    "polars": pl.from_arrow,
    "polars-lazy": lambda table: pl.from_arrow(table).lazy(),
    "narwhals": nw.from_native,
    "dict": lambda table: table.to_pydict(),
    "records": lambda table: table.to_pylist(),
}
FRAMES = ["arrow", "pandas", "polars", "polars-lazy", "records"]


def every_type(repeats=1):
    return pa.table({name: pa.array(c[1] * repeats, c[0]) for name, c in COLUMNS.items()})


def numbers(data, **options):
    return read_whole(read_table(data, **options)[0], CPU)


def shop(n_rows=300):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "city": rng.choice(["Oslo", "Łódź", "東京", "Lima", "Pune"], n_rows),
            "size": rng.integers(9, size=n_rows),
            "price": rng.integers(20, size=n_rows) / 4,
        }
    )
    return frame, 5.0 * frame["city"].isin(["Łódź", "Lima"]) + frame["size"] - frame["price"]


def exact(data, y, **matrix):
    """One tree whose leaves are their rows' mean."""
    params = {"eta": 1, "lambda": 0, "min_child_weight": 0}
    return fit(data, y, params, rounds=1, **matrix)


def predictions(model, data):
    direct = model.inplace_predict(data)
    np.testing.assert_array_equal(model.predict(gb.DMatrix(data)), direct)
    return direct


@pytest.mark.parametrize("repeats", [1, 400])
@pytest.mark.parametrize("library", LIBRARIES)
def test_every_type_reads_the_same_from_every_library(library, repeats):
    expected = np.tile(np.array([column[2] for column in COLUMNS.values()]).T, (repeats, 1))
    data = LIBRARIES[library](every_type(repeats))
    table, schema = read_table(data)
    np.testing.assert_array_equal(read_whole(table, CPU), expected)
    assert schema.feature_names == list(COLUMNS)
    assert schema.categories[4].tolist() == ["b", "é"]
    assert list(schema.times.values()) == ["datetime"] * 3 + ["time", "duration"]
    arrows = read_table(every_type())[1]
    np.testing.assert_array_equal(read_whole(read_like(data, arrows), CPU), expected)


def test_batches_are_the_chosen_columns_on_any_device(backend, monkeypatch):
    table = read_table(every_type(5))[0]
    whole, columns = read_whole(table, CPU), np.array([4, 0, 2])
    monkeypatch.setattr(backend, "batch_bytes", 50)
    batches = list(table.batches(backend, columns))
    assert len(batches) == 4
    assert all(batch.dtype == np.float32 and batch.flags.c_contiguous for batch in batches)
    np.testing.assert_array_equal(np.vstack(list(map(backend.to_host, batches))), whole[:, columns])


@pytest.mark.parametrize("unit", ["D", "s", "ms", "us", "ns"])
def test_times_do_not_depend_on_their_unit_or_zone(unit):
    days = np.array(["2024-03-01", "NaT", "1901-01-01"], "M8[D]")
    expected = [DAY, NAN, -2_177_452_800]
    np.testing.assert_array_equal(numbers(days.astype(f"M8[{unit}]"))[:, 0], expected)
    zoned = pd.Series(days.astype(f"M8[{unit}]")).dt.tz_localize("UTC").dt.tz_convert("Etc/GMT+5")
    np.testing.assert_array_equal(numbers(zoned)[:, 0], expected)


def test_consecutive_seconds_are_told_apart_and_iso_text_predicts():
    frame = pd.DataFrame({"at": pd.date_range("2024-03-01", periods=60, freq="s")})
    y = (np.arange(60) >= 31) * 10.0
    model = exact(frame, y)
    np.testing.assert_allclose(predictions(model, frame.astype("M8[ms]")), y, atol=1e-6)
    texts = [{"at": "2024-03-01T00:00:30Z"}, {"at": "2024-03-01T01:00:31+01:00"}]
    np.testing.assert_allclose(predictions(model, texts), [0, 10], atol=1e-6)
    with pytest.raises(ValueError, match="'at' holds numbers, but in training it held datetimes"):
        model.inplace_predict(frame.astype("int64"))
    with pytest.raises(ValueError, match="'at' holds durations"):
        model.inplace_predict(frame - frame.iloc[0])


@pytest.mark.parametrize("library", FRAMES)
def test_columns_are_matched_by_name(library):
    frame, y = shop()
    model = fit(frame, y)

    def convert(frame):
        return LIBRARIES[library](pa.table(frame))

    expected = model.inplace_predict(frame)
    np.testing.assert_array_equal(predictions(model, convert(frame.iloc[:, ::-1])), expected)
    extra = convert(frame.assign(tags=[["a"]] * len(frame)))
    np.testing.assert_array_equal(model.inplace_predict(extra), expected)
    with pytest.raises(ValueError, match="lacks the column 'size'"):
        model.inplace_predict(convert(frame.rename(columns={"size": "Size"})))


@pytest.mark.parametrize("n_rows", [5, 40_000])
def test_numeric_frames_are_matched_by_name_and_default_names_by_position(n_rows):
    x = np.random.default_rng(0).random((n_rows, 3))
    frame = pd.DataFrame(x, columns=list("abc"))
    named, unnamed = exact(frame[:50], x[:50, 0]), exact(x[:50], x[:50, 0])
    numbered = exact(pd.DataFrame(x[:50]), x[:50, 0])
    expected = unnamed.inplace_predict(x)
    for model, data in [
        (named, frame[list("cab")]),
        (named, x),
        (named, pd.DataFrame(x)),
        (unnamed, frame),
        (numbered, pd.DataFrame(x)[[2, 1, 0]]),
    ]:
        np.testing.assert_array_equal(predictions(model, data), expected)
    renamed = frame.set_axis(list("xyz"), axis=1)
    np.testing.assert_array_equal(named.inplace_predict(renamed, validate_features=False), expected)


def test_a_wrong_number_of_columns_gives_both_counts():
    with pytest.raises(ValueError, match="data has 4 columns, but the model has 3"):
        fit(pd.DataFrame(np.eye(3)), [0, 1, 2]).inplace_predict(pd.DataFrame(np.eye(4)))
    model = fit(np.eye(3), [0, 1, 2])
    for data in (np.ones((4, 2)), pd.DataFrame(np.ones((4, 2)))):
        for predict in (model.inplace_predict, lambda data: model.predict(gb.DMatrix(data))):
            with pytest.raises(ValueError, match="data has 2 columns, but the model has 3"):
                predict(data)


@pytest.mark.parametrize("trained", ["int64", "category"])
def test_numbers_and_categories_meet_by_value(trained):
    frame, y = pd.DataFrame({"n": [10, 20, 30] * 9}), np.array([0.0, 10, 20] * 9)
    model = exact(frame.astype(trained), y)
    backwards = frame.astype(pd.CategoricalDtype([30, 20, 10]))
    for data in (frame, backwards, frame.to_numpy(), frame * 1.0, frame.astype(str)):
        np.testing.assert_allclose(predictions(model, data), y, atol=1e-5)


def test_integer_categories_beyond_float64_stay_apart():
    frame, y = pd.DataFrame({"id": 2**60 + np.arange(30) % 3}), np.arange(30.0) % 3
    model = exact(frame.astype("category"), y)
    for data in (frame, frame.astype("category"), frame.astype("category")[:3]):
        np.testing.assert_allclose(model.inplace_predict(data), y[: len(data)], atol=1e-5)


def test_numbers_for_text_are_refused_unless_they_are_marked_as_codes():
    frame, y = shop()
    model = fit(frame, y)
    codes = frame.assign(city=frame["city"].astype("category").cat.codes)
    for data in (codes, codes.to_numpy()):
        with pytest.raises(ValueError, match="'city' holds numbers, but in training it held text"):
            model.inplace_predict(data)
    marked = gb.DMatrix(codes.to_numpy(), feature_types=["c", "q", "q"])
    np.testing.assert_array_equal(model.predict(marked), model.inplace_predict(frame))
    with pytest.raises(ValueError, match="'size' holds text such as 'big'"):
        model.inplace_predict(frame.assign(size="big"))


def test_text_that_a_parser_turned_into_numbers_still_matches():
    model = exact(pd.DataFrame({"zip": ["02139", "10001", "SW1"]}), [0.0, 10, 20])
    np.testing.assert_allclose(predictions(model, {"zip": [10001, 2139]}), [10, 0], atol=1e-5)


def test_a_model_that_knows_only_codes_refuses_plain_text():
    frame, y = shop()
    declared = frame.astype({"city": "category"})
    model = fit(frame.assign(city=declared["city"].cat.codes), y, feature_types=["c", "q", "q"])
    np.testing.assert_array_equal(
        predictions(model, declared[:3]), fit(frame, y).inplace_predict(frame[:3])
    )
    with pytest.raises(ValueError, match="'city' holds text"):
        model.inplace_predict(frame)


@pytest.mark.parametrize("n_rows", [1, 20])
def test_a_new_category_joins_most_rows_and_a_null_the_missing_ones(n_rows):
    kind = pd.CategoricalDtype(["unused", "a", "b"])
    known = pd.Series(["a", "b", "b", "b", None], dtype=kind)
    model = exact(pd.DataFrame({"k": known}), [0.0, 10, 10, 10, 20])
    for value, expected in [("new", 10), (None, 20), (NAN, 20), (pd.NA, 20)]:
        for dtype in (object, "category", "string"):
            frame = pd.DataFrame({"k": pd.Series([value] * n_rows, dtype=dtype)})
            np.testing.assert_allclose(predictions(model, frame), expected, atol=1e-5)


def test_a_category_column_that_is_all_null_trains(device):
    frame, y = shop()
    blank = frame.assign(none=pd.Categorical([None] * len(frame)))
    model = fit(blank, y, {"device": device, "max_depth": 2}, rounds=1)
    expected = fit(frame, y, {"max_depth": 2}, rounds=1).inplace_predict(frame)
    np.testing.assert_array_equal(model.inplace_predict(blank.assign(none="late")), expected)


@pytest.mark.parametrize(
    "values",
    [
        pd.Categorical([True, False, True]),
        pd.cut([1, 7, 1], [0, 5, 10]),
        pd.Categorical([0.5, 1.5, 0.5]),
        pd.Categorical(pd.to_datetime(["2020-01-01", "2021-01-01", "2020-01-01"])),
        pd.period_range("2020-01", periods=2, freq="M")[[0, 1, 0]],
        pd.array([1, "a", 1], dtype=object),
        pd.arrays.SparseArray([0, 3, 0]),
    ],
    ids=["bool", "interval", "float", "datetime", "period", "mixed", "sparse"],
)
def test_unusual_pandas_columns_train_and_survive_saving(values):
    frame = pd.DataFrame({"k": values})
    model = gb.Booster(model_file=exact(frame, [0.0, 10, 0]).save_raw())
    for data in (frame, frame.to_dict("records")):
        np.testing.assert_allclose(predictions(model, data), [0, 10, 0], atol=1e-5)


def test_category_order_is_the_types_own_or_sorted():
    values = ["b", "c", "a"]
    shuffled = pa.chunked_array([pa.array(part).dictionary_encode() for part in (["c"], values)])
    for column, expected in [
        (pd.Series(values), "abc"),
        (pd.Series(values, dtype=pd.CategoricalDtype(list("cazb"))), "cazb"),
        (pl.Series(values, dtype=pl.Categorical), "abc"),
        (pl.Series(values, dtype=pl.Enum(list("cazb"))), "cazb"),
        (pa.array(values).dictionary_encode(), "bca"),
        (pa.array(values, pa.string_view()), "abc"),
        (shuffled, "abc"),
    ]:
        table, schema = read_table(column)
        assert "".join(schema.categories[0]) == expected
        assert [expected[int(code)] for code in read_whole(table, CPU)[-3:, 0]] == values


def test_reordered_categories_match_in_evaluation_slices_and_continuation(device):
    frame, y = shop()
    other = frame.astype({"city": pd.CategoricalDtype(sorted(set(frame["city"]))[::-1])})
    params, log = {"device": device, "max_depth": 3}, {}
    sets = [(gb.DMatrix(frame, y), "same"), (gb.DMatrix(other.iloc[:, ::-1], y), "other")]
    model = gb.train(params, sets[0][0], 2, evals=sets, evals_result=log, verbose_eval=False)
    assert log["same"] == log["other"]
    expected = model.inplace_predict(frame)
    np.testing.assert_array_equal(model.predict(sets[1][0].slice([7, 3])), expected[[7, 3]])
    subset = other[other["city"] == "東京"].astype({"city": str}).astype({"city": "category"})
    np.testing.assert_array_equal(predictions(model, subset), expected[subset.index])
    assert_same_trees(gb.train(params, sets[1][0], 1, xgb_model=model), fit(frame, y, params))


def test_binned_data_is_recoded_too():
    frame, y = shop()
    train = gb.QuantileDMatrix(frame, y, device="cpu")
    model = gb.train({"device": "cpu"}, train, 3)
    assert_same_trees(model, fit(frame, y))
    other = frame[frame["city"] != "Lima"].iloc[:, ::-1]
    expected = model.inplace_predict(other)
    np.testing.assert_array_equal(model.predict(gb.QuantileDMatrix(other, ref=train)), expected)
    np.testing.assert_array_equal(model.predict(gb.QuantileDMatrix(other)), expected)


def test_evaluation_treats_unseen_categories_as_prediction_does():
    train = gb.DMatrix({"k": ["a", "b", "b", "b", None]}, [0.0, 10, 10, 10, 20])
    model = gb.train({"eta": 1, "lambda": 0}, train, 1)
    later, y = {"k": ["new", None]}, [10.0, 20]
    for data in (gb.DMatrix(later, y), gb.QuantileDMatrix(later, y, ref=train)):
        assert model.score(data) == pytest.approx({"rmse": 0}, abs=1e-5)


def test_continued_training_learns_new_categories():
    first = exact(pd.DataFrame({"k": ["m", "z"]}), [0.0, 10])
    later, y = pd.DataFrame({"k": ["z", "a", "m"]}), [10.0, 50, 0]
    params = {"device": "cpu", "eta": 1, "lambda": 0, "min_child_weight": 0}
    model = gb.train(params, gb.DMatrix(later, y), 1, xgb_model=first)
    assert model._model.schema.categories[0].tolist() == ["m", "z", "a"]
    assert first._model.schema.categories[0].tolist() == ["m", "z"]
    np.testing.assert_allclose(predictions(model, later), y, atol=1e-4)


@pytest.mark.parametrize("dtype", ["Int64", "Float32", "boolean", "int64[pyarrow]"])
def test_null_differs_from_zero(dtype):
    frame = pd.DataFrame({"n": pd.array([0, 1, pd.NA], dtype="Int64")}).astype(dtype)
    np.testing.assert_allclose(
        predictions(exact(frame, [0.0, 9, 20]), frame), [0, 9, 20], atol=1e-5
    )


def test_a_missing_marker_applies_to_values_and_never_to_codes():
    frame = pd.DataFrame(
        {"k": ["a", "b"], "n": [0, 1], "c": pd.Categorical([5, 0]), "t": pd.to_timedelta([0, 0])}
    )
    np.testing.assert_array_equal(numbers(frame, missing=0), [[0, NAN, 0, 0], [1, 1, NAN, 0]])
    model = exact(frame, [0.0, 10], missing=0)
    unmarked = gb.DMatrix(frame)._like(model._model.schema)._table
    np.testing.assert_array_equal(read_whole(unmarked, CPU), numbers(frame, missing=0))
    mixed = pd.DataFrame({"single": np.float32([-9.9, 1]), "double": [1, -9.9]})
    np.testing.assert_array_equal(numbers(mixed, missing=-9.9), [[NAN, 1], [1, NAN]])


def test_one_row_predicts_in_any_form():
    frame, y = shop()
    model, row = fit(frame, y), frame.iloc[4]
    for data in (row, row[::-1], row.to_dict(), [row.to_dict()], frame[4:5], [row.tolist()]):
        np.testing.assert_array_equal(
            model.inplace_predict(data), model.inplace_predict(frame)[4:5]
        )
    sizes = fit(frame["size"], y)
    np.testing.assert_array_equal(predictions(sizes, frame["size"]), sizes.inplace_predict(frame))


def test_a_matrix_keeps_its_own_copy():
    values = np.arange(4.0)
    matrix = gb.DMatrix({"n": values, "k": list("abab")})
    values[:] = 9
    np.testing.assert_array_equal(read_whole(matrix._table, CPU)[:, 0], np.arange(4))


def test_names_and_types_are_xgboosts(xgboost):
    frame = shop()[0].astype({"city": "category"}).assign(flag=True)
    levels = pd.MultiIndex.from_product([["a", "b"], [1, 2]])
    for data in (frame, frame.set_axis(range(4), axis=1), frame.set_axis(levels, axis=1)):
        ours, theirs = gb.DMatrix(data), xgboost.DMatrix(data)
        assert ours.feature_names == theirs.feature_names
        assert ours.feature_types == theirs.feature_types


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (pd.DataFrame([[1, 2]], columns=["a", "a"]), {}, "'a' appears 2 times"),
        (pd.DataFrame([[1, 2]], columns=[1, "1"]), {}, "'1' appears 2 times"),
        (pd.DataFrame({"z": [1j]}), {}, "'z' of data has type complex"),
        (pd.DataFrame({"z": [[1]]}), {}, "'z' of data holds a list"),
        (pl.DataFrame({"z": [[1]]}), {}, "'z' of data has type List"),
        (pa.table({"z": [[1]]}), {}, "'z' of data has type list"),
        (pd.DataFrame({"z": [1.5, "x"]}), {}, "'z' of data mixes values such as 1.5 and 'x'"),
        ({"z": [NOON, "soon"]}, {}, "'z' of data mixes"),
        ({"a": [1], "b": [1, 2]}, {}, "'b' has 2 rows, but 'a' has 1"),
        ({"a": [1], "b": 2}, {}, "'b' of data is a single value"),
        ({"k": ["a"]}, {"enable_categorical": False}, "'k' holds text .* enable_categorical"),
        ({"k": ["a"]}, {"feature_types": "q"}, "'k' has feature type 'q', but has text"),
    ],
)
def test_bad_frames_name_the_column(data, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        gb.DMatrix(data, **options)


def test_importing_loads_no_frame_library():
    libraries = {"pandas", "polars", "pyarrow", "narwhals", "scipy"}
    code = f"import sys, gpuboost.data.reading; print({libraries!r} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
