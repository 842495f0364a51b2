"""The loader reads every sound file and refuses every other with its cause."""

import base64
import copy
import functools
import json
import tracemalloc
import zlib

import numpy as np
import pandas as pd
import pytest
import ubjson as other_ubjson
from hypothesis import given, settings
from hypothesis import strategies as st

import gpuboost as gb
from gpuboost.model.file import attribute, ubjson
from gpuboost.util.float32 import narrow_thresholds, snap_thresholds, widen_thresholds
from tests.model_cases import FILES, data_of, train_case
from tests.support import assert_same_trees

seeded = settings(max_examples=150, derandomize=True, database=None, deadline=None)
MODEL = "learner.gradient_booster.model"
TREE = f"{MODEL}.trees.0"
SHAPE = "learner.learner_model_param"


@functools.cache
def trained(case):
    return train_case(gb, case, rounds=2)


def document_of(case, with_attribute=False):
    document = json.loads(trained(case).save_raw("json"))
    if not with_attribute:
        document["learner"]["attributes"].clear()
    return document


def put(document, path, value):
    *parents, last = (int(key) if key.isdigit() else key for key in path.split("."))
    functools.reduce(lambda inner, key: inner[key], parents, document)[last] = value
    return document


def load(content):
    content = json.dumps(content).encode() if isinstance(content, dict) else content
    return gb.Booster({"device": "cpu"}, model_file=content)


def with_tree(left, right):
    """Return a document of one tree, which splits feature 0 at each node's number."""
    size, document = len(left), document_of("plain")
    model = document["learner"]["gradient_booster"]["model"]
    tree = model["trees"][0]
    tree |= {name: [0] * size for name in tree if len(np.shape(tree[name])) and tree[name]}
    tree |= {"left_children": left, "right_children": right, "split_conditions": [*range(size)]}
    tree["tree_param"]["num_nodes"] = str(size)
    model |= {"trees": [tree], "tree_info": [0], "iteration_indptr": [0, 1]}
    return put(
        put(document, f"{MODEL}.gbtree_model_param.num_trees", "1"), f"{SHAPE}.base_score", "0"
    )


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("suffix", ["json", "ubj"])
def test_format_version_1_stays_readable(suffix):
    """These files are never regenerated. Only float64 tells their `serial` values apart."""
    expected = json.loads((FILES / "version-1-predictions.json").read_text("utf-8"))
    rows = pd.DataFrame(expected["rows"]).astype({"day": "datetime64[s]"})
    booster = load((FILES / f"version-1.{suffix}").read_bytes())
    assert booster.inplace_predict(rows, predict_type="margin").tolist() == expected["margins"]
    classifier = gb.GPUBoostClassifier(device="cpu")
    classifier.load_model(FILES / f"version-1.{suffix}")
    assert classifier.predict(rows).tolist() == expected["labels"]
    assert classifier.missing == -999


json_values = st.recursive(
    st.none()
    | st.booleans()
    | st.integers(-(2**63), 2**63 - 1)
    | st.text()
    | st.floats(allow_nan=False, allow_infinity=False, allow_subnormal=False),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner, max_size=3)
    ),
    max_leaves=6,
)


@seeded
@given(json_values, st.booleans())
def test_ubjson_agrees_with_another_implementation(value, with_counts):
    assert ubjson.loads(ubjson.dumps(value)) == value
    assert other_ubjson.loadb(ubjson.dumps(value)) == value
    assert ubjson.loads(other_ubjson.dumpb(value, container_count=with_counts)) == value


@seeded
@given(st.lists(st.sampled_from([*b"[]{}$#SCLlIiUdDZTFNH", 0, 1, 2, 255]), max_size=30).map(bytes))
def test_ubjson_reads_or_refuses_any_bytes(content):
    try:
        ubjson.loads(content)
    except ValueError:
        return
    with pytest.raises(ValueError, match="ends at byte"):
        ubjson.loads(content + b"Z")


@seeded
@given(st.floats(width=32, allow_nan=False, allow_infinity=False))
def test_a_widened_threshold_is_the_least_that_rounds_up_to_it(value):
    threshold = np.array([value], np.float32)
    wide = widen_thresholds(threshold)
    with np.errstate(over="ignore"):
        assert np.nextafter(wide, -np.inf).astype(np.float32) < threshold <= wide.astype(np.float32)
    assert narrow_thresholds(wide) == threshold


@seeded
@given(st.lists(st.floats(allow_nan=False), min_size=3, max_size=3, unique=True).map(sorted))
def test_a_snapped_threshold_stays_between_its_neighbours(values):
    below, middle, above = np.array(values)[:, None]
    assert below < snap_thresholds(below, middle, above) <= above


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be"])
def test_json_saved_again_by_an_editor(encoding):
    text = json.dumps(document_of("frame", True), indent=1, ensure_ascii=False)
    booster = load(f"\n{text}\n".replace("\n", "\r\n").encode(encoding))
    assert_same_trees(booster, trained("frame"))
    assert booster.feature_names[0] == "größe"


def test_nodes_in_any_order_are_renumbered():
    booster = load(with_tree([4, -1, -1, -1, 3], [1, -1, -1, -1, 2]))
    assert booster._model.forest.left.tolist() == [1, 3, -1, -1, -1]
    assert booster.inplace_predict(np.array([[-1.0] * 4, [0.0] * 4])).tolist() == [3, 1]
    assert booster._model.forest.value[2:, 0].tolist() == [1, 3, 2]


def test_a_very_deep_tree_loads():
    depth = 5000
    left = [node + 2 - (node == 0) if node % 2 or not node else -1 for node in range(2 * depth + 1)]
    left[-2] = -1
    booster = load(with_tree([child + (child > 0) for child in left], left))
    assert booster._model.forest.packed.depths.tolist() == [depth]


@pytest.mark.parametrize(
    ("left", "right", "cause"),
    [
        ([1, 0, -1], [2, 2, -1], "node 1 of tree 0 leads back to the root"),
        ([1, 1, -1, -1], [2, 3, -1, -1], "node 1 of tree 0 is a child twice"),
        ([1, 3, 3, -1, -1], [2, 4, 4, -1, -1], "node 3 of tree 0 is a child twice"),
        ([-1, 2, 1, -1, -1], [-1, 3, 4, -1, -1], "node 1 of tree 0 is cut off .* by a cycle"),
        ([1, -1, -1], [3, -1, -1], "node 0 of tree 0 has a child out of range: 1 and 3"),
        ([1, -1, -1], [-1, -1, -1], "child out of range"),
        ([2**32 + 1, -1, -1], [2, -1, -1], "child out of range"),
        ([-1, -1], [-1, -1], "node 1 of tree 0 has no parent"),
        ([], [], "tree 0 has no nodes"),
    ],
)
def test_links_that_make_no_tree_are_refused(left, right, cause):
    with pytest.raises(ValueError, match=cause):
        load(with_tree(left, right))


@pytest.mark.parametrize(
    ("case", "path", "value", "cause"),
    [
        ("plain", f"{TREE}.split_indices.0", 4, "splits on feature 4, but the model has 4"),
        ("plain", f"{TREE}.split_indices.0", -1, "splits on feature -1"),
        ("plain", f"{TREE}.split_indices.0", 0.5, "split_indices must be a list of integers"),
        ("plain", f"{TREE}.split_conditions.0", np.nan, "threshold of NaN"),
        ("plain", f"{TREE}.split_conditions.14", 1e39, "weight of NaN or infinity"),
        ("plain", f"{TREE}.sum_hessian.1", np.nan, "node 1 of tree 0 has NaN in sum_hessian"),
        ("plain", f"{TREE}.default_left.0", 2, "other than 0 or 1"),
        ("plain", f"{TREE}.split_type.0", 1, "categories_nodes has 0 entries where 1"),
        ("plain", f"{TREE}.tree_param.num_nodes", "2000000000", "has 15 entries where 2000000000"),
        ("plain", f"{TREE}.tree_param.size_leaf_vector", "2000000000", "base_weights has"),
        ("plain", f"{TREE}.id", 1, "each id from 0 to 1 once"),
        ("plain", f"{MODEL}.tree_info.1", 1, "tree_info names an output out of range"),
        ("plain", f"{MODEL}.iteration_indptr", [0, 3], "iteration_indptr must rise"),
        ("plain", f"{MODEL}.gbtree_model_param.num_trees", "3", "num_trees is 3"),
        ("plain", f"{SHAPE}.num_target", "2000000000", "num_target must be an integer from 0"),
        ("plain", f"{SHAPE}.base_score", "[1,2]", "base_score must be 1 or 1 finite"),
        ("plain", f"{SHAPE}.base_score", "nan", "base_score must be"),
        ("plain", "learner.objective.name", "reg:magic", "Unknown objective"),
        ("plain", "learner.gradient_booster.name", "gbforest", "must be gbtree, dart or"),
        ("plain", "learner.feature_names", ["a"], "feature_names has length 1"),
        ("plain", "learner.attributes", {"a": 1}, "attributes.a must be text"),
        ("reg:gamma", f"{SHAPE}.base_score", "-1", "base_score"),
        (
            "multi:softprob",
            "learner.objective.softmax_multiclass_param.num_class",
            "4",
            "3 outputs",
        ),
        ("dart", f"{MODEL}.weight_drop", [1], "weight_drop has 1 entries"),
        ("linear", f"{MODEL}.weights.0", np.inf, "weights holds NaN or an infinity"),
        ("linear", f"{SHAPE}.num_feature", "2000000000", "weights has 5 entries"),
        ("targets-vector", f"{TREE}.leaf_weights", [1.0], "leaf_weights has 1 entries"),
        ("targets-vector", f"{MODEL}.tree_info.0", 1, "output out of range"),
        ("codes", f"{TREE}.categories.0", -1, "has a category outside 0 to"),
        ("codes", f"{TREE}.categories.0", 2**31 - 1, "has a category outside 0 to"),
        ("codes", f"{TREE}.categories_sizes.0", 2**62, "categories_sizes entry out of range"),
        ("codes", f"{TREE}.categories_segments.0", 7, "do not tile"),
        ("codes", f"{TREE}.categories_nodes.0", 99, "absent from categories_nodes"),
        ("frame", f"{MODEL}.cats.enc.1.values", [3, 3], "holds a category twice"),
        ("frame", f"{MODEL}.cats.enc.3.offsets.1", 10**6, "offsets must rise"),
        ("frame", f"{MODEL}.cats.enc.3.values.0", -1, "is not UTF-8"),
        ("frame", f"{MODEL}.cats.enc", [{}], "describes 1 features of 4"),
    ],
)
def test_inconsistent_files_are_refused(case, path, value, cause):
    with pytest.raises(ValueError, match=cause):
        load(put(document_of(case), path, value))


def many_wide_sets():
    document = with_tree([1, -1, -1], [2, -1, -1])
    model = document["learner"]["gradient_booster"]["model"]
    tree = model["trees"][0] | {"split_type": [1, 0, 0], "categories": [2**24 - 1]}
    tree |= {"categories_nodes": [0], "categories_segments": [0], "categories_sizes": [1]}
    model["trees"] = [tree | {"id": index} for index in range(200)]
    return put(document, f"{MODEL}.gbtree_model_param.num_trees", "200")


HUGE = b"L" + (2**60).to_bytes(8)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "it is empty"),
        (b"binf\0\0{", "old binary format"),
        (b"\x80\x04\x95{", "pickle"),
        (b'[{"nodeid": 0}]', "dump_model"),
        (b'{"a":' * 100_000, "nests"),
        (b"{i\1a" * 100_000, "nests more than 32 deep"),
        (b"{i\1a[$d#" + HUGE, "reaches beyond"),
        (b"{i\1a[#" + HUGE, "reaches beyond"),
        (b"{i\1a[$Z#" + HUGE, "not a count of numbers"),
        (b"{i\1aS" + HUGE, "reaches beyond"),
        (b"{i\xffa", "no valid length"),
        (many_wide_sets, "sets would take"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_other_content_is_refused_in_little_memory(content, cause):
    content = content() if callable(content) else content
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match=cause):
            load(content)
        assert tracemalloc.get_traced_memory()[1] < 20e6
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("raw_format", ["json", "ubj"])
def test_a_truncated_file_leaves_the_booster_as_it_was(raw_format):
    booster, content = trained("plain").copy(), trained("frame").save_raw(raw_format)
    for length in range(1, len(content), 61):
        with pytest.raises(ValueError, match="truncated"):
            booster.load_model(content[:length])
    assert_same_trees(booster, trained("plain"))


def test_the_attribute_is_checked():
    document = document_of("plain", True)
    path, text = (
        f"learner.attributes.{attribute.NAME}",
        document["learner"]["attributes"][attribute.NAME],
    )
    for damaged in text[:-8], text[:50] + text[50:].swapcase(), "é", "1;00000000;é":
        with pytest.raises(ValueError, match="is damaged"):
            load(put(document, path, damaged))
    with pytest.raises(ValueError, match=r"format version 3, .* newer release"):
        load(put(document, path, "3" + text[1:]))
    booster = trained("plain").copy()
    booster.set_attr(**{attribute.NAME: "mine"})
    with pytest.raises(ValueError, match="reserved"):
        booster.save_raw()


@pytest.mark.parametrize(
    "path", [f"{TREE}.split_conditions.0", f"{TREE}.split_conditions.14", f"{SHAPE}.base_score"]
)
def test_an_edit_to_the_trees_wins_over_the_attribute(path):
    value = "9" if "base" in path else 9.0
    with pytest.warns(UserWarning, match="changed after"):
        edited = load(put(document_of("plain", True), path, value))
    assert_same_trees(edited, load(put(document_of("plain"), path, value)))


def places(value, path=()):
    """Yield the path of every member, but of only two entries in each list."""
    members = value.items() if isinstance(value, dict) else ()
    for key, member in enumerate(value[:2]) if isinstance(value, list) else members:
        yield (*path, key)
        yield from places(member, (*path, key))


ODD = [None, True, -1, 0, 1, 2, 5, 2**31 - 1, 2**63 - 1, 2**70, 0.5, np.nan, 1e300]
ODD += ["", "0", "1", "3", "-1", "x", "[1,2]", "9" * 30, [], [0], [[1]], ["a"], {}]


def mutated(document, rng):
    document, paths = copy.deepcopy(document), list(places(document))
    *parents, last = paths[rng.integers(len(paths))]
    inner = functools.reduce(lambda outer, key: outer[key], parents, document)
    if rng.random() < 0.1:
        del inner[last]
    else:
        inner[last] = ODD[rng.integers(len(ODD))]
    return document


def count_loaded(contents):
    """Each file must be refused, or give a model that can predict and be saved."""
    n_loaded = 0
    for content in contents:
        try:
            booster = load(content)
        except ValueError as error:
            assert str(error).startswith("Cannot load the model: ")
            continue
        n_loaded += 1
        if booster.num_features() == 4:
            rows = np.nan_to_num(data_of("plain")[0][:9])
            margin = np.zeros((booster._model.n_outputs, 9))
            gb.boosting.prediction.add_forest(
                gb.backends.CPU, booster._model.forest, gb.DMatrix(rows)._table, margin
            )
            assert not np.isnan(margin).any()
            assert_same_trees(load(booster.save_raw()), booster)
    return n_loaded


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("case", ["frame", "dart", "linear", "classes-vector", "reg:quantileerror"])
def test_fuzzed_documents(case):
    rng, document = np.random.default_rng(0), document_of(case)
    assert 0 < count_loaded(mutated(document, rng) for _ in range(200)) < 200


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_fuzzed_ubjson_files():
    rng, content = np.random.default_rng(0), trained("frame").save_raw()
    content = content.replace(attribute.NAME.encode(), attribute.NAME.upper().encode())

    def flipped():
        damaged = content.copy()
        damaged[rng.integers(len(content))] = rng.integers(256)
        return damaged

    assert 0 < count_loaded(flipped() for _ in range(300)) < 300


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_fuzzed_attributes_with_a_valid_checksum():
    rng, document = np.random.default_rng(0), document_of("frame", True)
    attributes = document["learner"]["attributes"]
    payload = other_ubjson.loadb(base64.b64decode(attributes[attribute.NAME][11:]), no_bytes=True)
    payload["description"] = json.loads(payload["description"])

    def forged():
        changed = mutated(payload, rng)
        changed["description"] = json.dumps(changed.get("description"))
        content = other_ubjson.dumpb(changed)
        attributes[attribute.NAME] = (
            f"1;{zlib.crc32(content):08x};{base64.b64encode(content).decode()}"
        )
        return document

    assert 0 < count_loaded(forged() for _ in range(300)) < 300
