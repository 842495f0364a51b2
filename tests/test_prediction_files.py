"""A file for prediction is often saved in another way than the training file was."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from pytest import approx

import gpuboost as gb
from gpuboost.cli import main
from gpuboost.cli.tables import ATTRIBUTE
from gpuboost.data.files import delimited

STEP = np.arange(40) % 2  # Which of two values a training row has. Its label is 100 times this.


@pytest.fixture(autouse=True, params=["whole", "line by line"])
def folder(request, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    if request.param != "whole":
        monkeypatch.setattr(delimited, "CHUNK_CHARACTERS", 1)


def train(columns, *options, labels=100.0 * STEP + 0.5, **saving):
    """Fit one tree to columns that each have two values."""
    frame = pd.DataFrame({name: np.array(pair, object)[STEP] for name, pair in columns.items()})
    frame.assign(y=labels).to_csv("t.csv", index=False, **saving)
    line = "train t.csv --target y --model m.json --rounds 1 --eta 1 --lambda 0 --device cpu"
    assert main([*line.split(), "--validation-fraction", "0", *options]) == 0


def predict(content, *options):
    Path("new.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
    status = main(["predict", "m.json", "new.csv", "--output", "out.csv", *options])
    return None if status else pd.read_csv("out.csv", dtype=str, keep_default_na=False)


def steps(content, *options):
    return (predict(content, *options)["prediction"].astype(float) // 100).tolist()


@pytest.fixture
def refused(capsys):
    def refused(content, *options):
        assert predict(content, *options) is None
        return capsys.readouterr().err.splitlines()[-1]

    return refused


def test_the_marks_of_the_training_file_decide_doubtful_numbers(refused):
    train({"v": ["1,5", "2,5"], "k": ["a", "a"]})
    assert steps('v,k\n"1,234",a\n"2,501",a\n') == [0, 1]
    assert steps("v;k\n1,234;a\n2,501;a\n") == [0, 1]
    assert steps("v,k\n1.234,a\n2.501,a\n") == [0, 1]
    assert steps('v,k\n"1,234",a\n', "--decimal", ".") == [1]

    train({"v": ["2,5", "2.000,5"], "k": ["a", "a"]}, sep=";")
    assert steps("v;k\n1.999;a\n2;a\n") == [1, 0]
    assert steps("v;k\n1.999;a\n2.25;a\n") == [0, 0]
    assert "line 2, column 'v': '1.999' could have decimals" in refused("v,k\n1.999,a\n")

    train({"v": [1.5, 2.5], "k": ["a", "a"]})
    assert "could have decimals or thousands" in refused("v;k\n1,234;a\n")


def test_one_column_may_have_decimal_commas_and_empty_lines():
    train({"v": ["", "1,5"]}, sep=";")
    assert steps("v\n1,25\n\n1,75\n\n\n") == [1, 0, 1]
    assert steps("v\r\r\n1,25\r\r\n1,5\r\r\n1,75\r\r\n") == [1, 1, 1]


def test_the_date_format_is_remembered_and_yields_to_a_plain_sign(refused):
    train({"day": ["13/01/2024", "13/09/2024"]})
    assert steps("day\n02/10/2024\n10/02/2024\n2024-10-02\n") == [1, 0, 1]
    assert steps("day\n10/25/2024\n02/10/2024\n") == [1, 0]
    assert steps("day\n02/10/2024\n", "--date-format", "%m/%d/%Y") == [0]
    assert steps("day\n02/10/24\n", "--date-format", "%d/%m/%y") == [1]
    assert "line 3, column 'day': '11/06/24' has a year of two" in refused(
        "day\n11/06/2024\n11/06/24\n"
    )
    assert "the day or the month first" in refused("day\n02-10-2024\n")
    assert "line 3" in refused("day\n25/10/2024\n10/25/2024\n")
    assert "'45454' is not a date" in refused("day\n45454\n")


@pytest.mark.parametrize("row", ["06/25/2024,02/10/2024", "02/10/2024,06/25/2024"])
def test_one_column_in_another_format_puts_the_others_in_doubt(refused, row):
    train(dict.fromkeys(["start", "end"], ("13/01/2024", "13/09/2024")))
    assert "is not written as in training" in refused(f"start,end\n{row}\n")
    with pytest.raises(ValueError, match="is not written as in training"):
        gb.Booster(model_file="m.json").inplace_predict(pd.read_csv("new.csv"))


def test_missing_markers_add_up_and_hold_in_python():
    train({"v": [5, -999], "k": ["a", "a"]}, "--na-values=-999")
    assert steps("v,k\n-999.0,a\n#DIV/0!,a\nNA,a\n5,a\n", "--na-values", "#DIV/0!") == [1, 1, 1, 0]
    model, rows = gb.Booster(model_file="m.json"), {"v": [-999, 5], "k": ["a", "a"]}
    as_text = rows | {"v": ["-999", "5"]}
    for found in (*map(model.inplace_predict, (rows, as_text)), model.predict(gb.DMatrix(rows))):
        assert found == approx([100.5, 0.5])


def test_a_model_of_version_1_keeps_its_markers_in_an_attribute():
    model = gb.train({"eta": 1, "lambda": 0}, gb.DMatrix({"v": [5, None]}, [0.5, 100.5]), 1)
    saved = {"roles": {"target": ["y"]}, "columns": ["v", "y"], "na_values": ["-999"]}
    model.set_attr(**{ATTRIBUTE: json.dumps(saved | {"date_format": None})})
    model.save_model("m.json")
    assert steps("v\n-999\n5\n") == [1, 0]


@pytest.mark.parametrize("encoding", ["cp1251", "utf-8", "utf-8-sig", "utf-16"])
def test_the_encoding_is_remembered_and_yields_to_unicode(encoding):
    train({"town": ["Омск", "Тула"]}, "--encoding", "cp1251", encoding="cp1251")
    assert steps("town\nТула\nОмск\n".encode(encoding)) == [1, 0]


def test_a_category_may_lose_its_zeros_or_gain_a_point():
    train({"zip": ["10001", "02139"]}, "--categorical", "zip")
    assert steps("zip\n02139\n2139\n2139.0\n10001.0\n") == [1, 1, 1, 0]


def test_every_row_gets_its_prediction_and_units_are_named(refused):
    train({"v": [5, None], "k": ["a", "a"]})
    assert steps("v,k\n,\n5,a\n\n,\n5,a\n,\n") == [1, 0, 1, 0, 1]
    assert steps(",\n5,a\n5,a\n") == [1, 0, 0]
    assert "line 2, column 'v': 'kg' is not a number" in refused("v,k\nkg,\n5,a\n")
    assert "line 2 has only dashes" in refused("v,k\n-,-\n5,a\n")


def test_a_column_with_no_known_value_gets_one_note(capsys):
    train({"k": ["a", "b"], "idle": [None, None]})
    assert len(steps("k,idle\nx,\ny,\n,\n")) == 3
    (said,) = [line for line in capsys.readouterr().err.splitlines() if "empty fields" not in line]
    assert "Every value of 'k' is missing or a new category" in said


def test_the_header_is_the_row_with_the_models_names():
    train({"k": ["k", "b"], "c": ["c", "c"]})
    assert steps("Export,2024\nK,c\nk,c\nb,c\nk,c\n") == [0, 1, 0]


def test_kept_columns_stay_as_written():
    train({"id": [1, 2]})
    ids = ["1234567890123456789", "02139", "1.50", "NA"]
    assert predict("id\n" + "\n".join(ids), "--keep", "id")["id"].tolist() == ids


@pytest.mark.parametrize("pair", [["01", "07"], ["FALSE", "TRUE"], ["-1", "+1"], ["0.0", "1.0"]])
def test_classes_stay_as_written(pair, capsys):
    train({"v": [1, 2]}, labels=np.array(pair)[STEP])
    assert predict("v\n2\n1\n")["prediction"].tolist() == pair[::-1]
    Path("again.csv").write_text(f"v,y\n2,{pair[1].lstrip('0+').lower()}\n1,{pair[0]}\n")
    capsys.readouterr()
    assert main(["evaluate", "m.json", "again.csv", "--eval-metric", "error", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["scores"] == {"error": 0}


def test_padded_numbers_are_numbers_for_regression():
    train({"v": [1, 2]}, "--task", "regression", labels=np.array(["007", "120"])[STEP])
    assert steps("v\n2\n1\n") == [1, 0]


@pytest.mark.parametrize("objective", ["reg:squarederror", "count:poisson", "binary:logitraw"])
def test_classes_are_decided_as_the_estimator_decides_them(objective):
    frame = pd.DataFrame({"v": np.arange(40)})
    model = gb.XGBClassifier(objective=objective, n_estimators=9)
    model.fit(frame, np.where(frame["v"] > 19, "yes", "no")).save_model("m.json")
    found = predict(frame.to_csv(index=False))["prediction"]
    assert found.tolist() == model.predict(frame).tolist() and set(found) == {"yes", "no"}


def test_an_interval_is_written_beside_the_prediction():
    frame = pd.DataFrame({"v": np.arange(300.0)})
    y = frame["v"] + np.random.default_rng(0).standard_normal(300)
    model = gb.XGBRegressor(n_estimators=3, validation_fraction=0.3).fit(frame, y)
    model.save_model("m.json")
    found = predict(frame[:5].to_csv(index=False), "--interval", "0.8").astype(float)
    np.testing.assert_allclose(found[["lower", "upper"]], model.predict_interval(frame[:5], 0.8))


def test_an_offset_that_the_file_lacks_is_zero(capsys):
    train({"v": [1, 2], "offset": [300, 300]}, "--base-margin", "offset")
    assert steps("v,offset\n2,500\n") == [3]
    assert steps("v\n2\n") == [-2] and "for an offset of 0" in capsys.readouterr().err


def test_an_id_is_left_out_as_in_python():
    frame = pd.DataFrame({"id": [f"c{row}" for row in range(40)], "v": STEP.astype(float)})
    frame.assign(y=100 * STEP + 0.5).to_csv("ids.csv", index=False)
    assert (
        main("train ids.csv --target y --model m.json --rounds 1 --validation-fraction 0".split())
        == 0
    )
    with pytest.warns(UserWarning, match="'id' is left out"):
        model = gb.train({}, gb.DMatrix(frame, 100 * STEP + 0.5), 1)
    assert gb.Booster(model_file="m.json").get_dump() == model.get_dump()
    assert predict("v\n0\n1\n")["prediction"].astype(float).tolist() == approx(
        model.inplace_predict(frame[:2])
    )
