"""Schemas check themselves, survive JSON, and merge."""

import datetime as dt
import json
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest

from gpuboost.backends import CPU
from gpuboost.data.matching import conform
from gpuboost.data.merging import merge_schemas
from gpuboost.data.reading import read_table
from gpuboost.data.schema import Schema, values_from_json, values_to_json
from gpuboost.data.table import read_whole


def through_json(content):
    return json.loads(json.dumps(content, allow_nan=False))


def mixed_frame():
    return pd.DataFrame(
        {
            "text": pd.Series([None, None, "é", "b", "z", "a"], dtype=object),
            "grade": pd.Categorical([3, 1, 1, 2, 3, 3], categories=[3, 1, 2]),
            "span": pd.to_timedelta([None, None, 1, 2, 3, 4], unit="s"),
        }
    )


@pytest.mark.parametrize(
    "values",
    [
        np.array(["é", "", "\x00a"], object),
        np.array(["lo", "high"]),
        np.array([b"a", b"\xff"]),
        np.array([True, False]),
        np.array([-1, 1], np.int8),
        np.array([2**64 - 1], np.uint64),
        np.array([0.1, np.inf], np.float32),
        np.array(["2024-03-01T00:00:00.000000001"], "M8[ns]"),
        np.array([1, "a", True, Decimal("1.10"), dt.date(2024, 3, 1), dt.time(9)], object),
        np.array([], object),
    ],
    ids=lambda values: str(values.dtype),
)
def test_values_come_back_with_their_types(values):
    back = values_from_json(through_json(values_to_json(values)))
    np.testing.assert_array_equal(back, values, strict=True)
    assert list(map(type, back)) == list(map(type, values))


def test_a_schema_survives_json():
    schema = read_table(mixed_frame(), missing=-np.inf)[1]
    back = Schema.from_json(through_json(schema.to_json()))
    assert back.to_json() == schema.to_json()
    assert (back.missing, back.times) == (-np.inf, {2: "duration"})
    np.testing.assert_array_equal(back.categories[1], np.array([3, 1, 2]), strict=True)


def test_damaged_json_is_a_value_error():
    good = read_table(mixed_frame())[1].to_json()
    bad_values = [
        {"dtype": "object", "values": ["a", "a"]},
        {"dtype": "object", "values": [["a"]]},
        {"dtype": "object", "values": ["a", 1]},
        {"dtype": "int8", "values": [300]},
        {"dtype": "int64", "values": [1.5]},
        {"dtype": "U999999999", "values": []},
        {"dtype": "float64", "values": [{"float": "nan"}]},
    ]
    changes = [{key: odd} for key in good for odd in (-1, "x", [[]], {"9": {}}, 1.5)]
    changes += [{"categories": {"0": values}} for values in bad_values]
    for content in [None, [], {}, *(good | change for change in changes)]:
        with pytest.raises(ValueError, match=r"\w"):
            Schema.from_json(content)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"feature_names": ["a"]}, "feature_names has length 1, but there are 2 columns"),
        ({"feature_names": ["a", "a"]}, "'a' appears 2 times"),
        ({"feature_names": ["a", 1]}, "must be strings, but one is 1"),
        ({"feature_types": ["q"] * 3}, "feature_types has length 3"),
        ({"feature_types": ["q", "cat"]}, "not 'cat'"),
    ],
)
def test_names_and_types_are_checked(options, message):
    with pytest.raises(ValueError, match=message):
        read_table(np.eye(2), **options)


@pytest.mark.parametrize("border", [1, 2, 4])
def test_merged_parts_read_as_the_whole(border):
    frame = mixed_frame()
    whole, schema = read_table(frame)
    parts = [read_table(frame[:border]), read_table(frame.iloc[border:, ::-1])]
    merged = merge_schemas([own for _, own in parts])
    assert merged.to_json() == schema.to_json()
    joined = np.vstack([read_whole(conform(*part, merged), CPU) for part in parts])
    np.testing.assert_array_equal(joined, read_whole(whole, CPU))


def test_parts_with_other_columns_do_not_merge():
    schemas = [read_table({"a": [1], name: [2]})[1] for name in "bc"]
    with pytest.raises(ValueError, match=r"part 1 .* only one of them has 'b'"):
        merge_schemas(schemas)


def test_a_part_that_is_all_missing_does_not_decide_a_type():
    blank = read_table(pd.DataFrame({"n": pd.Series([None], dtype="string")}))
    whole, text = read_table({"n": [5]}), read_table({"n": ["5"]})
    merged = merge_schemas([blank[1], whole[1]])
    assert (merged.feature_types, merged.categories) == (["int"], {})
    np.testing.assert_array_equal(read_whole(conform(*blank, merged), CPU), [[np.nan]])
    with pytest.raises(ValueError, match="'n' holds categories in some parts and numbers in"):
        merge_schemas([text[1], whole[1]])
