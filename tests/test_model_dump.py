"""Dumps and tables describe the model that predicts."""

import io
import json
import re

import numpy as np
import pandas as pd
import pytest

import gpuboost as gb
from tests.model_cases import data_of, train_case
from tests.support import fit


def follow(node, row):
    """Predict one row from a JSON dump."""
    while "leaf" not in node:
        value, test = row[int(node["split"][1:])], node["split_condition"]
        passes = value in test if isinstance(test, list) else value < test
        chosen = node["missing" if value != value else "yes" if passes else "no"]
        node = next(child for child in node["children"] if child["nodeid"] == chosen)
    return np.array(node["leaf"])


@pytest.mark.parametrize("case", ["plain", "codes", "dart", "stumps", "targets-vector"])
def test_a_json_dump_reproduces_the_margins(case):
    booster, (x, _) = train_case(gb, case), data_of(case, seed=1)
    file = io.StringIO()
    booster.dump_model(file, with_stats=True, dump_format="json")
    trees = json.loads(file.getvalue(), parse_constant=pytest.fail)
    margins = [sum((follow(t, row) for t in trees), booster._model.intercept) for row in x.tolist()]
    np.testing.assert_array_equal(np.squeeze(margins), booster.inplace_predict(x))


@pytest.mark.parametrize("low", [6 * 10**9 - 1, -(2**40) - 1, 3])
@pytest.mark.parametrize("kind", ["int", "float"])
def test_a_printed_threshold_separates_large_integers(low, kind):
    x = low + np.arange(40)[:, None] % 2
    text = fit(x, x[:, 0] - low, rounds=1, feature_types=[kind]).get_dump()[0]
    assert low < float(re.match(r"0:\[f0<(.*?)\] yes=1,no=2", text)[1]) <= low + 1


def without_reals(text):
    """Return the text around the numbers, and the numbers."""
    number = r"-?\d+\.?\d*(?:e[-+]\d+)?"
    return re.sub(rf"\s|{number}", "", text), [float(each) for each in re.findall(number, text)]


@pytest.mark.parametrize("case", ["plain", "codes", "targets-vector", "linear-classes"])
@pytest.mark.parametrize("dump_format", ["text", "json"])
@pytest.mark.filterwarnings("ignore:.*gblinear. is deprecated")
@pytest.mark.parametrize("with_stats", [False, True])
def test_dumps_read_like_xgboosts(xgboost, case, dump_format, with_stats):
    theirs = train_case(xgboost, case)
    dumps = (
        "".join(booster.get_dump("", with_stats, dump_format))
        for booster in (gb.Booster(model_file=theirs.save_raw()), theirs)
    )
    (words, numbers), (their_words, their_numbers) = map(without_reals, dumps)
    assert words == their_words
    # XGBoost prints linear weights with six digits.
    np.testing.assert_allclose(numbers, their_numbers, rtol=1e-5, atol=1e-40)


@pytest.mark.parametrize("case", ["codes", "multi:softprob", "targets-vector"])
def test_tables_are_xgboosts(xgboost, case):
    theirs = train_case(xgboost, case)
    ours = gb.Booster(model_file=theirs.save_raw())
    pd.testing.assert_frame_equal(ours.trees_to_dataframe(), theirs.trees_to_dataframe())
    pd.testing.assert_frame_equal(
        ours.get_split_value_histogram("f0", bins=2), theirs.get_split_value_histogram("f0", bins=2)
    )


def test_names_and_categories_stay_text():
    name, category = 'a" ]; x -> y \\N &lt;\nb', '"}\\'
    frame = pd.DataFrame({name: ["plain", category] * 20})
    booster = fit(frame, np.arange(40) % 2, rounds=1)
    assert json.loads(booster.get_dump(dump_format="json")[0])["split"] == name
    assert len(booster.get_dump()[0].splitlines()) == 3
    dot = gb.to_graphviz(booster, leaf_node_params={'x"y': '"'}, rankdir="LR", no_color=None).source
    assert r'label="a\" ]; x -> y \\N &amp;lt;\nb:{\"}\\}"' in dot
    skeleton = re.sub(r'"(\\.|[^"\\])*"', "Q", dot)
    assert re.sub(r"\s", "", skeleton) == (
        "digraph{graph[rankdir=Q]0[label=Q]0->1[label=Qcolor=Q]0->2[label=Qcolor=Q]"
        "1[label=QQ=Q]2[label=QQ=Q]}"
    )


def test_a_feature_map_names_and_types_the_features(tmp_path):
    x = np.column_stack([np.zeros(40), np.arange(40) % 2])
    booster, path = fit(x, x[:, 1], rounds=1), tmp_path / "map.txt"
    path.write_text("\ufeff0\tunused\tq\r\n1 door count int\r\n\r\n", "utf-8")
    booster.dump_model(tmp_path / "dump.txt", path)
    assert (tmp_path / "dump.txt").read_text().startswith("booster[0]:\n0:[door count<1] yes=1")
    assert booster.get_split_value_histogram("door count", path, as_pandas=False)[0, 1] == 1
    for text, cause in ("0 a q\n2 b q", "Line 2 of fmap"), ("0 a q", "fmap has 1 features"):
        path.write_text(text)
        with pytest.raises(ValueError, match=cause):
            booster.get_dump(path)


def test_requests_that_make_no_sense_are_refused():
    booster = train_case(gb, "codes")
    with pytest.raises(ValueError, match="dump_format must be"):
        booster.get_dump(dump_format="xml")
    with pytest.raises(ValueError, match="'f3' is categorical"):
        booster.get_split_value_histogram("f3")
    with pytest.raises(ValueError, match="not 'f9'"):
        booster.get_split_value_histogram("f9")
    with pytest.raises(IndexError, match="no tree 3"):
        gb.to_graphviz(booster, tree_idx=3)
    with pytest.raises(ValueError, match="gblinear"):
        train_case(gb, "linear").trees_to_dataframe()


def test_categories_serve_as_feature_types():
    booster, (frame, _) = train_case(gb, "frame"), data_of("frame")
    categories = booster.get_categories()
    assert not categories.empty()
    np.testing.assert_array_equal(
        booster.predict(gb.DMatrix(frame, feature_types=categories)), booster.inplace_predict(frame)
    )
