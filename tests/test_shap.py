"""SHAP values and interactions, against their definition, XGBoost, the margin and each other."""

import gc
import itertools
import math
import weakref
from dataclasses import replace

import numpy as np
import pytest
import scipy.sparse

import gpuboost as gb
from gpuboost.data.schema import Schema
from gpuboost.interpret import shap_values
from gpuboost.model.forest import Forest, offsets_of
from gpuboost.model.model import Linear, Model
from tests.support import fit, low_cardinality

LEVELS = 40  # Values and categories are whole numbers below this; sets take two words.
MODES = {
    "values": {"pred_contribs": True},
    "interactions": {"pred_interactions": True},
    "approximate": {"pred_contribs": True, "approx_contribs": True},
}


def tolerance(device):
    """Relative to the leaves: the kernel works in float32, and its twin in float64."""
    return 1e-12 if device == "cpu" else 3e-6


def random_tree(rng, n_features, depth, leaf_size, output, chain=False, empty=0.0):
    """Return a one-round forest whose feature 0 is categorical. A chain uses features in turn."""
    left, feature, cover, depths = [], [], [100.0], [0]
    while (node := len(left)) < len(cover):
        goes_on = node % 2 == 0 if chain else node == 0 or rng.random() < 0.8
        splits = depths[node] < depth and goes_on
        left.append(len(cover) if splits else -1)
        feature.append(splits * (depths[node] % n_features if chain else rng.integers(n_features)))
        if splits:
            share = rng.integers(2) if rng.random() < empty else rng.beta(0.5, 3 if chain else 0.5)
            cover += [cover[node] * share, cover[node] * (1 - share)]
            depths += [depths[node] + 1] * 2
    left, feature, n = np.array(left, np.int32), np.array(feature, np.int32), len(left)
    by_set = (left >= 0) & (feature == 0)
    return Forest(
        round_offsets=offsets_of([1]),
        tree_offsets=offsets_of([n]),
        tree_outputs=np.array([output], np.int32),
        tree_weights=rng.uniform(0.5, 1, 1),
        left=left,
        feature=feature,
        threshold=((left >= 0) & ~by_set) * rng.integers(3 if chain else LEVELS, size=n) * 1.0,
        missing_left=rng.random(n) < 0.5,
        value=rng.uniform(-1, 1, (n, leaf_size)),
        gain=np.zeros(n),
        cover=np.array(cover),
        set_offsets=offsets_of(2 * by_set),
        set_words=rng.integers(2**32, size=2 * by_set.sum(), dtype=np.uint32),
    )


def booster_of(trees, n_features, n_outputs, device):
    schema = Schema(n_features, feature_types=["c"] + ["q"] * (n_features - 1))
    booster = gb.Booster({"device": device})
    booster._model = Model(schema, {}, np.arange(n_outputs) + 0.5, Forest.join(trees))
    return booster


def random_rows(rng, n_rows, n_features, dtype=np.float32):
    x = rng.integers(LEVELS, size=(n_rows, n_features)).astype(dtype)
    x[rng.random(x.shape) < 0.1] = np.nan
    return x


def matrix_of(x):
    return gb.DMatrix(x, feature_types=["c"] + ["q"] * (x.shape[1] - 1))


def expected_value(tree, row, known, node=0):
    left, feature = tree.left[node], tree.feature[node]
    if left < 0:
        return tree.value[node] * tree.tree_weights[0]
    if feature not in known:
        share = tree.cover[left] / tree.cover[node] if tree.cover[node] else 0.5
        sides = [expected_value(tree, row, known, child) for child in (left, left + 1)]
        return share * sides[0] + (1 - share) * sides[1]
    if np.isnan(row[feature]):
        right = not tree.missing_left[node]
    elif feature == 0:
        right = row[0] in tree.categories_of(node)
    else:
        right = row[feature] >= tree.threshold[node]
    return expected_value(tree, row, known, left + int(right))


def brute_force(trees, row, intercept):
    """Return the Shapley values and the interaction matrix, summed over every subset."""
    n, worth = len(row), {}
    for size in range(n + 1):
        for known in map(frozenset, itertools.combinations(range(n), size)):
            worth[known] = intercept.copy()
            for tree in trees:
                first = tree.tree_outputs[0]
                worth[known][first : first + tree.leaf_size] += expected_value(tree, row, known)
    values, pairs = np.zeros((len(intercept), n + 1)), np.zeros((len(intercept), n + 1, n + 1))
    for known, base in worth.items():
        for i in set(range(n)) - known:
            step = worth[known | {i}] - base
            values[:, i] += step / (n * math.comb(n - 1, len(known)))
            for j in set(range(n)) - known - {i}:
                joint = worth[known | {i, j}] - worth[known | {j}] - step
                pairs[:, i, j] += joint / (2 * (n - 1) * math.comb(n - 2, len(known)))
    values[:, n] = worth[frozenset()]
    pairs[:, range(n + 1), range(n + 1)] = values - pairs.sum(axis=2)
    return values, pairs


@pytest.mark.parametrize(
    ("n_features", "depth", "leaf_size", "options"),
    [(5, 4, 1, {}), (3, 6, 2, {}), (4, 5, 1, {"empty": 0.3}), (9, 11, 1, {"chain": True})],
    ids=["two-classes", "repeats-and-vector-leaves", "empty-nodes", "two-passes"],
)
def test_values_and_interactions_are_shapleys(device, n_features, depth, leaf_size, options):
    rng = np.random.default_rng(depth)
    trees = [
        random_tree(rng, n_features, size, leaf_size, index % 2 * (leaf_size == 1), **options)
        for index, size in enumerate([depth, 0, 1, depth])
    ]
    booster, x = booster_of(trees, n_features, 2, device), random_rows(rng, 3, n_features)
    expected = zip(*(brute_force(trees, row, booster._model.intercept) for row in x), strict=True)
    for mode, wanted in zip(["values", "interactions"], expected, strict=True):
        found = booster.predict(matrix_of(x), **MODES[mode])
        np.testing.assert_allclose(found, wanted, rtol=0, atol=tolerance(device))


def test_approximation_credits_each_step_of_the_path(device):
    rng = np.random.default_rng(0)
    tree = replace(
        random_tree(rng, 3, 2, 1, 0, chain=True),
        tree_weights=np.ones(1),
        feature=np.array([2, 0, 1, 0, 0], np.int32),
        threshold=np.array([5.0, 0, 5, 0, 0]),
        cover=np.array([8.0, 4, 4, 1, 3]),
        value=np.array([[99.0], [1], [99], [8], [4]]),  # The inner averages are 3 and 5.
        set_offsets=np.zeros(6, np.int64),
        set_words=np.zeros(0, np.uint32),
    )
    booster, rows = booster_of([tree], 3, 1, device), matrix_of(np.array([[0, 0, 0], [0, 0, 9.0]]))
    wanted = np.array([[0, 0, -2, 3.5], [0, 3, 2, 3.5]])
    np.testing.assert_array_equal(booster.predict(rows, **MODES["approximate"]), wanted)
    matrices = booster.predict(rows, pred_interactions=True, approx_contribs=True)
    np.testing.assert_array_equal(matrices, [np.diag(row) for row in wanted])


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(("depth", "dtype"), [(7, "float32"), (20, "float64"), (150, "float32")])
def test_kernel_equals_twin_and_both_sum_to_the_margin(cuda, mode, depth, dtype):
    rng = np.random.default_rng(1)
    trees = [random_tree(rng, 24, depth, 1, k, chain=depth > 7) for k in (0, 1, 0)]
    rows = matrix_of(random_rows(rng, 70, 26, dtype))  # Two columns have no split.
    found = {}
    for device in ("cpu", cuda.name):
        booster = booster_of(trees, 26, 2, device)
        found[device] = booster.predict(rows, **MODES[mode])
        sums, margin = found[device].reshape(70, 2, -1).sum(axis=2), booster.predict(rows, True)
        np.testing.assert_allclose(sums, margin, rtol=0, atol=tolerance(device))
    np.testing.assert_allclose(found[cuda.name], found["cpu"], rtol=0, atol=tolerance(cuda.name))


@pytest.mark.parametrize(("scale", "offset"), [(1e-200, 0), (1e200, 0), (1, 1e7)])
def test_the_size_of_the_leaves_costs_no_precision(cuda, scale, offset):
    rng = np.random.default_rng(2)
    tree, rows = random_tree(rng, 4, 5, 2, 0), matrix_of(random_rows(rng, 9, 4))
    scales = np.array([1, scale])  # Nor does one output flatten another.
    moved = replace(tree, value=tree.value * scales + offset)
    wanted = booster_of([tree], 4, 2, "cpu").predict(rows, pred_contribs=True)
    found = booster_of([moved], 4, 2, cuda.name).predict(rows, pred_contribs=True)
    np.testing.assert_allclose(
        found[..., :-1] / scales[:, None], wanted[..., :-1], rtol=0, atol=tolerance(cuda.name)
    )


@pytest.mark.parametrize("mode", MODES)
def test_gpu_results_do_not_depend_on_order_or_batches(cuda, emulated, monkeypatch, mode):
    rng = np.random.default_rng(3)
    booster = booster_of([random_tree(rng, 5, 5, 1, 0) for _ in range(4)], 5, 1, cuda.name)
    rows = matrix_of(random_rows(rng, 130, 5))
    whole = booster.predict(rows, **MODES[mode])
    emulated.reverse = True
    monkeypatch.setattr(cuda, "batch_bytes", 2000)
    np.testing.assert_array_equal(booster.predict(rows, **MODES[mode]), whole)


@pytest.mark.parametrize("mode", MODES)
def test_cpu_results_do_not_depend_on_blocks(monkeypatch, mode):
    rng = np.random.default_rng(4)
    trees = [random_tree(rng, 5, 6, 1, k % 2) for k in range(6)]
    rows = matrix_of(random_rows(rng, 50, 5))
    whole = booster_of(trees, 5, 2, "cpu").predict(rows, **MODES[mode])
    monkeypatch.setattr("gpuboost.backends.numpy.shap._BLOCK_CELLS", 1 << 10)
    monkeypatch.setattr("gpuboost.backends.CPU.batch_bytes", 12_000)
    parts = booster_of(trees, 5, 2, "cpu").predict(rows, **MODES[mode])
    np.testing.assert_allclose(parts, whole, rtol=0, atol=tolerance("cpu"))


@pytest.mark.parametrize("mode", MODES)
def test_results_go_where_the_data_came_from(cuda, device, mode):
    x, y = low_cardinality(100)
    booster = fit(x, y)
    wanted = booster.predict(gb.DMatrix(x), **MODES[mode])
    booster.set_param("device", device)
    with gb.config_context(output_type="input"):
        found = booster.predict(gb.DMatrix(cuda.to_device(x)), **MODES[mode])
    assert hasattr(found, "__cuda_array_interface__")
    np.testing.assert_allclose(cuda.to_host(found), wanted, rtol=0, atol=tolerance(device))


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    "params",
    [
        {"max_depth": 8},
        {"max_depth": 20, "min_child_weight": 0, "lambda": 0},
        {"objective": "multi:softprob", "num_class": 3, "num_parallel_tree": 2, "subsample": 0.7},
        {"booster": "dart", "rate_drop": 0.5},
        {"objective": "multi:softprob", "num_class": 3, "multi_strategy": "multi_output_tree"},
    ],
    ids=["depth-8", "depth-20", "multiclass-forest", "dart", "vector-leaf"],
)
def test_xgboost_finds_the_same(xgboost, device, params):
    x, y = low_cardinality(500, missing=0.1)
    y = np.digitize(y, [-0.5, 0.5]) if "num_class" in params else y
    types = {"feature_types": ["q", "q", "q", "c", "q", "q"], "enable_categorical": True}
    theirs = xgboost.train(params, xgboost.DMatrix(x, y, **types), 4)
    ours = gb.Booster({"device": device}, model_file=theirs.save_raw())
    base_margin = np.random.default_rng(0).normal(size=(20, params.get("num_class", 1)))
    ranged = {"iteration_range": (0, 2), "strict_shape": True}
    modes = list(MODES.values())[: 2 if "multi_strategy" in params else 3]
    for mode, (given, options) in itertools.product(
        modes, [({}, {}), ({"base_margin": base_margin}, ranged)]
    ):
        wanted = theirs.predict(xgboost.DMatrix(x[:20], **types, **given), **mode, **options)
        found = ours.predict(gb.DMatrix(x[:20], **types, **given), **mode, **options)
        assert found.shape == wanted.shape
        np.testing.assert_allclose(found, wanted, rtol=0, atol=1e-4)


def test_xgboost_finds_the_same_in_a_model_trained_here(xgboost):
    x, y = low_cardinality(missing=0.1)
    ours = fit(x, y > 0, {"objective": "binary:logistic"})
    theirs = xgboost.Booster(model_file=ours.save_raw())
    for mode in MODES.values():
        wanted = theirs.predict(xgboost.DMatrix(x[:50]), **mode)
        np.testing.assert_allclose(ours.predict(gb.DMatrix(x[:50]), **mode), wanted, atol=1e-4)


def test_a_later_range_explains_only_its_rounds():
    x, y = low_cardinality()
    booster, rows = fit(x, y, rounds=4), gb.DMatrix(x[:30])
    values = booster.predict(rows, pred_contribs=True, iteration_range=(1, 3))
    np.testing.assert_allclose(values.sum(axis=1), booster.predict(rows, iteration_range=(1, 3)))


def test_shap_values_follow_an_estimators_best_round_and_missing_marker():
    x, y = low_cardinality(200)
    model = gb.XGBRegressor(n_estimators=3, missing=0).fit(x, y)
    model.get_booster().set_attr(best_iteration=0)
    for rounds in (None, (0, 3)):
        values, bias = shap_values(model, x, iteration_range=rounds)
        assert values.shape == x.shape
        wanted = model.predict(x, iteration_range=rounds)
        np.testing.assert_allclose(values.sum(axis=1) + bias, wanted, rtol=0, atol=tolerance("cpu"))
    with pytest.raises(ValueError, match="has its own"):
        shap_values(model, gb.DMatrix(x), missing=1)


def test_a_linear_model_contributes_its_terms(device):
    linear = Linear(np.array([[1.0, 2], [3, 4]]), np.array([10.0, 20]), 1)
    booster = gb.Booster({"device": device, "booster": "gblinear"})
    booster._model = Model(Schema(2), {}, np.array([0.5, 0.25]), linear=linear)
    rows = gb.DMatrix(np.array([[2, np.nan], [1, -1]]))
    wanted = np.array([[[2, 0, 10.5], [4, 0, 20.25]], [[1, -3, 10.5], [2, -4, 20.25]]])
    np.testing.assert_array_equal(booster.predict(rows, pred_contribs=True), wanted)
    matrices = booster.predict(rows, pred_interactions=True)
    np.testing.assert_array_equal(matrices, wanted[..., None] * np.eye(3))


@pytest.mark.parametrize("n_trees", [0, 2])
def test_without_a_split_all_is_bias(device, n_trees):
    rng = np.random.default_rng(0)
    booster = booster_of([random_tree(rng, 2, 0, 1, 0) for _ in range(n_trees)], 2, 1, device)
    rows = matrix_of(np.zeros((1, 2)))
    wanted = [[0, 0, booster.predict(rows)[0]]]
    np.testing.assert_array_equal(booster.predict(rows, pred_contribs=True), wanted)


def test_a_tree_without_covers_is_refused():
    tree = random_tree(np.random.default_rng(0), 2, 2, 1, 0)
    booster = booster_of([tree, replace(tree, cover=0 * tree.cover)], 2, 1, "cpu")
    with pytest.raises(ValueError, match="tree 1 has none"):
        booster.predict(matrix_of(np.zeros((1, 2))), pred_contribs=True)


def test_no_rows_give_an_empty_result(device):
    booster = booster_of([random_tree(np.random.default_rng(0), 2, 2, 1, 0)], 2, 1, device)
    assert booster.predict(matrix_of(np.zeros((0, 2))), pred_interactions=True).shape == (0, 3, 3)


def test_a_wide_sparse_table_has_values_but_no_room_for_interactions():
    x, y = low_cardinality(200)
    narrow = fit(x, y)
    wanted = narrow.predict(gb.DMatrix(x[:5]), pred_contribs=True)
    wide = narrow.copy()
    wide._model = replace(narrow._model, schema=Schema(500_000))
    rows = gb.DMatrix(
        scipy.sparse.hstack([scipy.sparse.csr_array(x[:5]), scipy.sparse.csr_array((5, 499_994))])
    )
    found = wide.predict(rows, pred_contribs=True)
    np.testing.assert_allclose(found[:, [*range(6), -1]], wanted, atol=1e-12)
    assert not found[:, 6:-1].any()
    with pytest.raises(MemoryError, match=r"pred_interactions .* 10,000\.0 GB.* pred_contribs"):
        wide.predict(rows, pred_interactions=True)


def test_a_forest_is_prepared_once_and_freed_with_its_model(cuda, emulated):
    rng = np.random.default_rng(0)
    booster = booster_of([random_tree(rng, 3, 6, 1, 0) for _ in range(3)], 3, 1, cuda.name)
    rows, idle = matrix_of(random_rows(rng, 2, 3)), emulated.used_bytes
    booster.predict(rows, pred_contribs=True)
    kept, forest = emulated.used_bytes, weakref.ref(booster._model.forest)
    booster.predict(rows, pred_interactions=True)
    assert emulated.used_bytes == kept > idle
    del booster
    gc.collect()
    assert forest() is None
    assert emulated.used_bytes <= idle
