"""Text in a frame means what it means in a file, and a model decides what later data means."""

import warnings

import numpy as np
import pandas as pd
import polars as pl
import pytest

import gpuboost as gb
from gpuboost.backends import CPU
from gpuboost.data.checks import BlankColumnWarning
from gpuboost.data.schema import MAX_CATEGORIES
from gpuboost.data.table import read_whole
from tests.batches import Batches, split
from tests.support import assert_same_trees, fit

NAN = np.nan
DAY = 1_709_251_200  # 2024-03-01 in Unix seconds.
HOUR = 3600


def learnt(data, **options):
    """Return the schema and the first column that a fit sees."""
    matrix = gb.DMatrix(data, **options)._for_training()
    return matrix._schema, read_whole(matrix._table, CPU)[:, 0]


def exact(data, y, **matrix):
    """One tree whose leaves are their rows' mean."""
    params = {"eta": 1, "lambda": 0, "min_child_weight": 0, "max_cat_to_onehot": 9}
    return fit(data, y, params, rounds=1, **matrix)


@pytest.mark.parametrize(
    ("texts", "expected"),
    [
        (["12", "?", "7"], [12, NAN, 7]),
        (["1.5", " ", "-2e3", "None"], [1.5, NAN, -2000, NAN]),
        (["1.234,5", "−0,25"], [1234.5, -0.25]),
        (["1,234,567", "1,234"], [1_234_567, 1234]),
        (["True", "FALSE", "NA"], [1, 0, NAN]),
        (["2024-03-01", "", "2024-03-01T02:00+01:00"], [DAY, NAN, DAY + HOUR]),
        (["01.03.2024", "13.03.2024 6:30"], [DAY, DAY + 294.5 * HOUR]),
        (["3/1/2024 12:00 AM", "3/13/2024 1:00:00 PM"], [DAY, DAY + 301 * HOUR]),
        (["1 March 2024", "2 Mar 2024"], [DAY, DAY + 24 * HOUR]),
        (["Mar 1, 2024", "2024-03-02"], [DAY, DAY + 24 * HOUR]),
        (["2024/3/1", "2024/03/02"], [DAY, DAY + 24 * HOUR]),
    ],
)
def test_a_frame_and_a_file_read_text_alike(tmp_path, texts, expected):
    frame = pd.DataFrame({"v": texts, "k": 1})
    frame.to_csv(tmp_path / "t.csv", index=False, sep="\t")
    for data in (frame, pl.from_pandas(frame), frame.to_dict("records"), tmp_path / "t.csv"):
        schema, values = learnt(data)
        np.testing.assert_array_equal(values, expected)
        assert not schema.categories and bool(schema.times) == (expected[0] == DAY)


@pytest.mark.parametrize(
    "texts",
    [
        ["10001", "94110", ""],
        ["02139", "?", "10001"],
        ["0", "1", "2", "3+"],
        ["36 mo", "60 mo"],
        ["1.2.3", "10.0.0.1"],
        ["E5", "1E"],
        [*map(str, range(100, 140)), *(f"PC {n}" for n in range(9))],
    ],
)
def test_codes_stay_categories(texts):
    assert learnt({"v": texts * 2})[0].categories[0].tolist() == sorted(texts)


def test_a_declared_type_overrules_the_look_of_text():
    frame = pd.DataFrame({"v": ["1.5", "2.5"]})
    assert learnt(frame.astype("category"))[0].categories
    assert learnt(frame, feature_types=["c"])[0].categories
    np.testing.assert_array_equal(learnt({"v": ["7", "02"]}, feature_types=["q"])[1], [7, 2])


def test_a_marker_among_python_numbers_is_missing():
    np.testing.assert_array_equal(learnt({"v": [1.5, "?", 2]})[1], [1.5, NAN, 2])


@pytest.mark.parametrize(
    ("texts", "message"),
    [
        (["01/02/2024", "03/04/2024"], "'01/02/2024' could have the day or the month first"),
        (["13/06/24"], "'13/06/24' has a year of two digits"),
        (["2024-02-30"], "'2024-02-30' is not a date"),
        (["1,234", "999"], "'1,234' could have decimals or thousands"),
        (["5%", "6%"], "'5%' is not a number"),
        ([*map(str, range(50)), "#DIV/0!"], "'#DIV/0!' is not a number"),
    ],
)
def test_doubtful_text_stops_a_fit_and_is_named(texts, message):
    with pytest.raises(ValueError, match=f"Column 'v' .*{message}.*category type"):
        fit({"v": texts}, np.zeros(len(texts)))


def test_later_text_is_read_as_the_model_learnt_to():
    frame = pd.DataFrame({"day": ["01/03/2024", "13/03/2024"] * 2, "v": ["0,5"] * 2 + ["1,5"] * 2})
    model = gb.Booster(model_file=exact(frame, [0.0, 10, 20, 30]).save_raw())
    later = {"day": ["02/03/2024", "12/03/2024"], "v": ["0,625", "1,375"]}
    typed = {"day": pd.to_datetime(["2024-03-02", "2024-03-12"]), "v": [0.625, 1.375]}
    plainly_other = {"day": ["03/02/2024", "03/13/2024"], "v": ["0.62", "1.37"]}
    for data in (later, typed, plainly_other):
        np.testing.assert_allclose(model.inplace_predict(data), [0, 30], atol=1e-5)
        np.testing.assert_allclose(model.predict(gb.DMatrix(data)), [0, 30], atol=1e-5)


def test_a_category_is_found_however_it_was_respelt():
    model = exact({"zip": ["02139", "10001", "Köln", None]}, [0.0, 10, 20, 30])
    later = {"zip": ["2139", "2139.0", "10001.0", " Ko\u0308ln", "?"]}
    np.testing.assert_allclose(model.inplace_predict(later), [0, 0, 10, 20, 30], atol=1e-5)
    flags = exact({"k": ["True", "1.50", "maybe"]}, [0.0, 10, 20])
    np.testing.assert_allclose(flags.inplace_predict({"k": ["TRUE", "1.5"]}), [0, 10], atol=1e-5)
    longer = gb.train({}, gb.DMatrix(later, np.zeros(5)), 1, xgb_model=model)
    assert longer.get_categories().to_dict() == model.get_categories().to_dict()


def test_a_marker_for_numeric_categories_is_missing_and_not_new():
    model = exact(pd.DataFrame({"k": pd.Categorical([1, 2, 2, 2, None])}), [0.0, 10, 10, 10, 20])
    np.testing.assert_allclose(
        model.inplace_predict({"k": ["1", "?", "7"]}), [0, 20, 10], atol=1e-5
    )


def customers(n_rows, n_ids=None):
    rng = np.random.default_rng(0)
    ids = [f"c{row % (n_ids or n_rows)}" for row in range(n_rows)]
    frame = pd.DataFrame({"id": ids, "x": rng.integers(9, size=n_rows)})
    return frame, frame["x"] + rng.standard_normal(n_rows)


@pytest.mark.parametrize("kind", [gb.DMatrix, gb.QuantileDMatrix])
def test_an_id_is_left_out_with_one_note_and_never_needed_again(kind, device):
    frame, y = customers(60)
    with pytest.warns(UserWarning, match="'id' is left out: it has 60 values in 60 rows") as notes:
        data = kind(frame, y)
        model = gb.train({"device": device}, data, 2, [(data, "own")], verbose_eval=False)
        gb.train({"device": device}, data, 1)
    assert len(notes) == 1 and model.feature_names == ["id", "x"]
    expected = fit(frame[["x"]], y, rounds=2).inplace_predict(frame)
    model = gb.Booster(model_file=model.save_raw())
    with warnings.catch_warnings(action="error"):
        for later in (frame, frame[["x"]], frame.assign(id=[[]] * 60), frame.to_numpy()):
            np.testing.assert_array_equal(model.inplace_predict(later), expected)
        np.testing.assert_array_equal(model.predict(data), expected)
        assert gb.train({}, gb.DMatrix(frame, y), 1, xgb_model=model).get_score().keys() == {"x"}


def test_a_few_rows_for_prediction_are_not_taken_for_ids():
    frame = customers(300, 30)[0]
    model = exact(frame, frame.index % 30 == 4)
    few = frame[:30]
    np.testing.assert_array_equal(model.predict(gb.DMatrix(few)), model.inplace_predict(few))
    assert model.inplace_predict(few).argmax() == 4
    with pytest.warns(UserWarning, match="left out"), pytest.raises(ValueError, match="ref=dtrain"):
        model.predict(gb.QuantileDMatrix(few))


@pytest.mark.parametrize("form", ["text", "category", "batches"])
def test_too_many_values_never_stop_a_fit(form):
    frame, y = customers(2 * MAX_CATEGORIES + 2, MAX_CATEGORIES + 1)
    with pytest.warns(UserWarning, match="'id' is left out: it has over 65,000 values"):
        if form == "batches":
            data = gb.QuantileDMatrix(
                Batches(split([0, 40_000, 80_000, None], data=frame, label=y))
            )
        else:
            data = gb.DMatrix(frame.astype({"id": "category"}) if form == "category" else frame, y)
        model = gb.train({"device": "cpu", "max_depth": 1}, data, 1)
    assert model.get_score().keys() == {"x"}


def test_batches_decide_together_what_their_text_is():
    frame = pd.DataFrame(
        {
            "day": ["01/02/2024", "02/03/2024"] * 15 + ["13/03/2024"] * 30,
            "count": [*map(str, range(59)), "?"],
            "shop": [f"s{row % 30}" for row in range(60)],
        }
    )
    y = np.arange(60.0) % 7
    parts = split([0, 30, 60], data=frame, label=y)
    whole = fit(frame, y)
    assert whole.feature_types == ["q", "q", "c"]
    assert_same_trees(gb.train({"device": "cpu"}, gb.QuantileDMatrix(Batches(parts)), 3), whole)
    parts[0]["data"] = parts[0]["data"].astype({"count": int})  # As read_csv's chunks come.
    assert_same_trees(gb.train({"device": "cpu"}, gb.QuantileDMatrix(Batches(parts)), 3), whole)


def test_ordered_categories_are_recorded_until_new_ones_follow_them():
    grades = pd.Categorical(["low", "high"], ["low", "high"], ordered=True)
    frame = pd.DataFrame({"grade": grades, "town": pd.Categorical(["b", "a"])})
    model = fit(frame, [0.0, 1])
    assert gb.Booster(model_file=model.save_raw())._model.schema.ordered == {0}
    assert learnt(pl.DataFrame({"g": pl.Series(["a"], dtype=pl.Enum(["b", "a"]))}))[0].ordered == {
        0
    }
    more = gb.DMatrix(frame.assign(grade=["mid", "low"]), [0.0, 1])
    assert not gb.train({}, more, 1, xgb_model=model)._model.schema.ordered


def test_an_array_holds_codes_for_xgboosts_model_and_values_for_ours(xgboost):
    frame, y = pd.DataFrame({"size": pd.Categorical([1, 2, 3] * 20)}), [10.0, 20, 30] * 20
    theirs = xgboost.train({}, xgboost.DMatrix(frame, y), 5)
    loaded, codes = gb.Booster(model_file=theirs.save_raw()), np.array([[0.0], [1], [2]])
    for found in (loaded.inplace_predict(codes), loaded.predict(gb.DMatrix(codes))):
        np.testing.assert_allclose(found, theirs.inplace_predict(codes), rtol=1e-6)
    np.testing.assert_array_equal(loaded.inplace_predict({"size": [1, 2, 3]}), found)
    ours = exact(frame, y)
    np.testing.assert_allclose(ours.inplace_predict(codes + 1), y[:3])
    with pytest.raises(ValueError, match="'size' has 0 in row 2, which is none of its categories"):
        ours.inplace_predict(codes[::-1])


def test_bins_predict_exactly_or_are_refused(device):
    x = np.random.default_rng(0).standard_normal((600, 2))
    x[::7, 1] = NAN
    y = x[:, 0] + 5 * np.isnan(x[:, 1])
    train = gb.QuantileDMatrix(x[:300], y[:300], max_bin=16, device=device)
    model = gb.train({"device": device}, train, 3)
    np.testing.assert_array_equal(model.predict(train), model.inplace_predict(x[:300]))
    shared = gb.QuantileDMatrix(x[300:], ref=train)
    np.testing.assert_array_equal(model.predict(shared), model.inplace_predict(x[300:]))
    own = gb.QuantileDMatrix(x[300:], y[300:], max_bin=16, device=device)
    linear = fit(x, y, {"booster": "gblinear"})
    for call in (
        lambda: model.predict(own),
        lambda: model.eval(own),
        lambda: linear.predict(shared),
    ):
        with pytest.raises(ValueError, match="would not be exact"):
            call()


def test_wholly_new_or_missing_columns_give_one_warning(backend):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"town": rng.choice(["a", "b"], 2000), "x": rng.random(2000), "idle": NAN})
    model = exact(frame, 9.0 * (frame["town"] == "a") + frame["x"])
    with pytest.warns(BlankColumnWarning, match="'town', 'x' is missing or a new category") as said:
        model.inplace_predict(frame.assign(town="new", x=NAN))
    assert len(said) == 1
    with pytest.warns(BlankColumnWarning, match="Every value of 'f0' is missing"):
        fit(frame[["x"]].to_numpy(), frame["x"]).inplace_predict(
            backend.to_device(np.full((5, 1), NAN))
        )
    with warnings.catch_warnings(action="error"):
        model.inplace_predict(frame.assign(town=["new"] * 1999 + ["a"]))
        model.inplace_predict({"town": "new", "x": NAN, "idle": NAN})
