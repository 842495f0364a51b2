"""The tree methods besides dense hist, against a plain reference, XGBoost and each other."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import sparse

import gpuboost as gb
from gpuboost.backends.numpy import entry_scan
from gpuboost.backends.thresholds import midpoints
from gpuboost.collective import Solo
from tests.support import assert_same_trees, fit, low_cardinality

EXACT = {"tree_method": "exact"}
GLOBAL = {"tree_method": "approx", "proposal": "global"}
LOCAL = {"tree_method": "approx", "proposal": "local"}
METHODS = pytest.mark.parametrize(
    "method", [EXACT, GLOBAL, LOCAL], ids=["exact", "global", "local"]
)


def continuous(n_rows=300, n_features=5, missing=0.1, seed=0):
    """Features of both signs; the second is mostly zeros, and the last is never missing."""
    rng = np.random.default_rng(seed)
    x = rng.standard_normal((n_rows, n_features)).astype(np.float32)
    x[rng.random(n_rows) < 0.6, 1] = 0
    y = x[:, 0] * x[:, 2] + 2 * x[:, 1] + np.sin(3 * x[:, -1]) + rng.standard_normal(n_rows) / 3
    x[:, :-1][rng.random((n_rows, n_features - 1)) < missing] = np.nan
    return x, y + 2 * np.isnan(x[:, 3])


def mixed(n_rows=240, seed=0):
    """Numbers, then 3 and 9 categories, of which 0 is the commonest."""
    x, y = continuous(n_rows, seed=seed)
    rng = np.random.default_rng(seed + 1)
    codes = rng.integers([3, 9], size=(n_rows, 2)) * (rng.random((n_rows, 2)) < 0.7)
    y = y + 2 * (codes[:, 0] == 1) + 2 * (codes[:, 1] % 3 == 1)
    codes = np.where(rng.random(codes.shape) < 0.1, np.nan, codes)
    return np.column_stack([x, codes]).astype(np.float32), y


MIXED_TYPES = ["q"] * 5 + ["c"] * 2


def as_entries(x, y, **matrix):
    """A sparse matrix that is treated as too wide for bins."""
    data = gb.DMatrix(sparse.csr_array(x), y, **matrix)
    data._table = replace(data._table, too_wide_for_bins=True)
    return data


def reference_tree(x, g, h, depth, reg_lambda, reg_gamma):
    """Return a leaf's weight, or (feature, threshold, missing_left, gain, left, right)."""

    def score(rows):
        return g[rows].sum() ** 2 / (h[rows].sum() + reg_lambda)

    best = None
    for feature, column in enumerate(x.T if depth else []):
        missing = np.isnan(column)
        values = np.unique(column[~missing])
        thresholds = ((values[:-1] + values[1:]) / 2).tolist()
        candidates = [(t, False) for t in thresholds]
        candidates += [(t, True) for t in [-np.inf, *reversed(thresholds)]]
        for threshold, missing_left in candidates:
            left = np.where(missing, missing_left, column < threshold)
            gain = (score(left) + score(~left) - score(slice(None))) / 2 - reg_gamma
            if min(h[left].sum(), h[~left].sum()) >= 1 and gain > (best[3] if best else 0):
                best = feature, threshold, missing_left, gain, left
    if best is None:
        return -g.sum() / (h.sum() + reg_lambda)
    sides = best[4], ~best[4]
    if not np.isnan(x[:, best[0]]).any():  # What the node never saw joins the heavier child.
        best = *best[:2], h[sides[0]].sum() >= h[sides[1]].sum(), *best[3:]
    below = [reference_tree(x[s], g[s], h[s], depth - 1, reg_lambda, reg_gamma) for s in sides]
    return *best[:4], *below


@pytest.mark.parametrize("reg_gamma", [0, 1.5])
def test_exact_equals_the_recursive_reference_split_for_split(device, reg_gamma):
    x, y = continuous(150)
    # Multiples of 1/64 add up exactly, so the reference sees the same ties.
    x, g = np.round(x * 64) / 64, np.round(y * 64) / 64
    h = np.random.default_rng(1).integers(16, 128, len(y)) / 64
    params = EXACT | {"device": device, "max_depth": 4, "eta": 1, "reg_gamma": reg_gamma}
    forest = gb.train(params, gb.DMatrix(x, y), 1, obj=lambda *_: (g, h))._model.forest

    def compare(node, expected):
        if forest.left[node] < 0:
            assert forest.value[node, 0] == pytest.approx(expected, rel=1e-12)
            return
        found = forest.feature[node], forest.threshold[node], forest.missing_left[node]
        assert found == expected[:3]
        assert forest.gain[node] / 2 - reg_gamma == pytest.approx(expected[3], rel=1e-9)
        compare(forest.left[node], expected[4])
        compare(forest.left[node] + 1, expected[5])

    compare(0, reference_tree(x, g, h, 4, 1, reg_gamma))
    assert len(forest.left) > 15
    assert reg_gamma or -np.inf in forest.threshold  # Missing against present values.


@pytest.mark.parametrize(
    ("min_child_weight", "threshold", "margins"),
    [(0, 2.5, [0.5721, 0.3638]), (0.4, 3.5, [0.3638, 0.4332])],
)
def test_the_worked_example(min_child_weight, threshold, margins):
    x = np.arange(2.0, 7)[:, None]
    params = {"objective": "binary:logistic", "lambda": 0, "eta": 0.1, "max_depth": 1}
    booster = fit(x, [1, 0, 1, 0, 1], EXACT | params | {"min_child_weight": min_child_weight}, 1)
    assert booster._model.forest.threshold[0] == threshold
    found = booster.predict(gb.DMatrix(x), output_margin=True)[[0, -1]]
    np.testing.assert_allclose(found, margins, atol=5e-5)


@pytest.mark.parametrize("objective", ["reg:squarederror", "binary:logistic"])
def test_exact_matches_xgboost_on_the_training_rows(xgboost, objective):
    x, y = continuous(2000)
    y = y if objective.startswith("reg") else 1 / (1 + np.exp(-y))  # Soft labels leave no ties.
    params = EXACT | {"objective": objective, "max_depth": 5, "min_child_weight": 3}
    theirs = xgboost.train(params, xgboost.DMatrix(x, y), 5).predict(xgboost.DMatrix(x))
    # XGBoost keeps margins and leaves in float32.
    np.testing.assert_allclose(fit(x, y, params, 5).predict(gb.DMatrix(x)), theirs, atol=1e-5)


OPTIONS = {
    "plain": {},
    "sampled": {"subsample": 0.7, "colsample_bytree": 0.8, "colsample_bynode": 0.7},
    "constrained": {
        "monotone_constraints": (1, -1, 0, -1),
        "interaction_constraints": [[0, 1, 2, 5], [1, 3, 4, 6]],
        "alpha": 0.5,
    },
    "lossguide": {"grow_policy": "lossguide", "max_leaves": 7, "max_depth": 0},
    "vector": {"multi_strategy": "multi_output_tree", "min_child_samples": 9},
    "classes": {"objective": "multi:softprob", "num_class": 3, "min_child_weight": 0.5},
}


def labels_for(option, y):
    if option == "vector":
        return np.column_stack([y, 100 * np.cos(y)])
    return np.digitize(y, [0, 2]) if option == "classes" else y


@METHODS
@pytest.mark.parametrize("option", OPTIONS)
def test_with_a_candidate_between_all_values_every_method_is_hist(method, option):
    x, y = mixed()
    y, weight = labels_for(option, y), np.random.default_rng(2).integers(4, size=len(y))
    params = {"max_depth": 4} | OPTIONS[option]
    # Rows outside a tree's sample may fall on either side of a threshold in a gap.
    rounds, matrix = 1 if option == "sampled" else 3, {"feature_types": MIXED_TYPES}
    ours = fit(x, y, method | params, rounds, weight=weight, **matrix)._model.forest
    hist = fit(x, y, params, rounds, weight=weight, **matrix)._model.forest
    for name in ("feature", "gain", "cover", "set_words"):
        np.testing.assert_array_equal(np.sort(getattr(ours, name)), np.sort(getattr(hist, name)))
    np.testing.assert_array_equal(np.sort(ours.value, axis=0), np.sort(hist.value, axis=0))


@pytest.mark.parametrize("proposal", [GLOBAL, LOCAL], ids=["global", "local"])
def test_proposals_become_exact_as_eps_falls(proposal):
    x, y = continuous(9000, missing=0.02)
    params = {"objective": "binary:logistic", "max_depth": 3}
    exact = fit(x, y > 0, EXACT | params).predict(gb.DMatrix(x))
    gaps = [
        np.abs(
            fit(x, y > 0, proposal | params | {"sketch_eps": eps}).predict(gb.DMatrix(x)) - exact
        )
        for eps in (0.3, 0.01, 1e-9)
    ]
    assert gaps[0].mean() > gaps[1].mean() > 0
    assert not gaps[2].any()


@pytest.mark.parametrize(
    ("method", "option"),
    [(EXACT, option) for option in OPTIONS]
    + [(LOCAL, "plain"), (LOCAL, "vector"), (GLOBAL, "classes"), (GLOBAL, "sampled")],
)
def test_both_backends_grow_the_same_trees(cuda, method, option):
    x, y = mixed()
    params = method | {"max_depth": 3} | OPTIONS[option]
    params |= {} if method is EXACT else {"sketch_eps": 0.11}
    both = [
        fit(x, labels_for(option, y), params | {"device": device}, 3, feature_types=MIXED_TYPES)
        for device in ("cpu", "cuda")
    ]
    assert_same_trees(*both)


def test_both_backends_agree_on_more_global_candidates_than_a_byte_holds(cuda):
    x, y = continuous(700, n_features=4, missing=0.02)
    params = GLOBAL | {"objective": "binary:logistic", "max_depth": 2}
    assert_same_trees(fit(x, y > 0, params), fit(x, y > 0, params | {"device": "cuda"}))


def test_kernels_do_not_depend_on_the_order_of_threads(emulated):
    x, y = continuous(700)  # Several blocks, and several steps for each warp.
    emulated.reverse = True
    params = EXACT | {"max_depth": 3}
    assert_same_trees(fit(x, y, params, 1), fit(x, y, params | {"device": "cuda"}, 1))


def test_an_exact_tree_never_waits_for_the_gpu(emulated):
    def waits(rounds):
        data = gb.DMatrix(*continuous(60))
        booster = gb.Booster(EXACT | {"device": "cuda", "max_depth": 2})
        before = emulated.waits
        with booster._training_on(data, False) as trainer:
            for _ in range(rounds):
                trainer.step(0.3)
        return emulated.waits - before

    assert waits(4) == waits(2)


def test_thresholds_lie_between_awkward_neighbours(device):
    tiny, huge = float(np.finfo(np.float32).smallest_subnormal), float(np.finfo(np.float32).max)
    values = [-np.inf, -1e300, -huge, -0.1, -1e-50, 0, tiny, 2 * tiny, 0.1, 0.3, 1, 1 + 2**-23]
    values = np.array([*values, 1.7e9, 1.7e9 + 1, huge, 1e300, np.inf])
    params = {"device": device, "max_depth": 0, "lambda": 0, "eta": 1}
    booster = fit(values[:, None], np.arange(len(values)), EXACT | params, 1)
    forest = booster._model.forest
    found = np.sort(forest.threshold[forest.left >= 0])
    np.testing.assert_array_equal(found, midpoints(values[:-1], values[1:]))


@METHODS
def test_training_margins_are_the_predictions_for_rows_outside_the_sample(device, method):
    x, y = mixed(120)
    weight, seen = np.arange(len(y)) % 3, []

    def squared_error(margin, data):
        seen.append(margin)
        return (margin - y) * weight, weight * 1.0

    params = method | {"device": device, "max_depth": 3, "subsample": 0.6}
    data = gb.DMatrix(sparse.csr_array(x), y, weight=weight, feature_types=MIXED_TYPES)
    booster = gb.train(params, data, 3, obj=squared_error)
    np.testing.assert_array_equal(seen[2], booster[:2].predict(data, output_margin=True))


@METHODS
def test_rows_without_weight_change_nothing(method):
    x, y = continuous()
    kept, params = np.arange(len(y)) % 4 > 0, {} if method is EXACT else {"sketch_eps": 0.1}
    weighted = fit(x, y, method | params, weight=kept * 1.0)
    assert_same_trees(weighted, fit(x[kept], y[kept], method | params))


@METHODS
def test_one_heavy_row_does_not_flatten_the_fit(method):
    x = np.random.default_rng(0).random((2000, 1))
    y, weight = np.sin(6 * x[:, 0]), np.append(1e6, np.ones(1999))
    errors = fit(x, y, method, 20, weight=weight).predict(gb.DMatrix(x)) - y
    assert errors.var() < 0.01 * y.var()


@METHODS
@pytest.mark.parametrize("fill", [0, 7, np.nan])
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_constant_columns_predict_the_mean(device, method, fill, form):
    x = form(np.full((6, 2), fill, np.float32))
    booster = fit(x, np.arange(6), method | {"device": device, "max_depth": 2}, 1)
    np.testing.assert_array_equal(booster.predict(gb.DMatrix(x)), 2.5)


@METHODS
def test_sparse_input_gives_the_trees_of_dense_input(method):
    x, y = mixed()
    params = method | {"objective": "binary:logistic"}
    params |= {} if method is EXACT else {"sketch_eps": 0.07}
    both = [
        fit(form(x), y > 1, params, feature_types=MIXED_TYPES)
        for form in (np.asarray, sparse.csr_array)
    ]
    assert_same_trees(*both)


@METHODS
def test_blocks_of_features_change_nothing(monkeypatch, method):
    x, y = mixed()
    x[:, 4] = x[:, 0]  # A tie across blocks.
    whole = fit(sparse.csr_array(x), y, method, feature_types=MIXED_TYPES)
    monkeypatch.setattr(entry_scan, "_BLOCK_ENTRIES", 100)
    monkeypatch.setattr(type(gb.backends.CPU), "histogram_budget", 1000)
    monkeypatch.setattr(type(gb.backends.CPU), "batch_bytes", 8000)
    assert_same_trees(whole, fit(x, y, method, feature_types=MIXED_TYPES))
    assert 4 not in whole._model.forest.feature


@METHODS
def test_scores_and_continued_training_follow_the_model(method):
    (x, y), (x_test, y_test) = continuous(), continuous(seed=1)
    params = method | {"device": "cpu", "objective": "binary:logistic", "subsample": 0.8}
    data, test, log = gb.DMatrix(x, y > 0), gb.DMatrix(x_test, y_test > 0), {}
    whole = gb.train(params, data, 4, [(test, "test")], evals_result=log, verbose_eval=False)
    chance = np.where(y_test > 0, whole.predict(test), 1 - whole.predict(test))
    assert log["test"]["logloss"][-1] == pytest.approx(-np.log(chance).mean())
    assert_same_trees(whole, gb.train(params, data, 2, xgb_model=gb.train(params, data, 2)))


@pytest.mark.parametrize("missing", [np.nan, 0])
@pytest.mark.parametrize("option", OPTIONS)
def test_hist_on_entries_grows_the_trees_of_dense_hist(option, missing):
    x, y = mixed(400)
    y, params = labels_for(option, y), {"device": "cpu", "max_bin": 16} | OPTIONS[option]
    matrix = {"missing": missing, "feature_types": MIXED_TYPES}
    if option in ("sampled", "constrained"):
        matrix["weight"] = np.random.default_rng(2).integers(4, size=len(y)) / 3
    on_entries = gb.train(params, as_entries(x, y, **matrix), 3)
    assert_same_trees(on_entries, fit(x, y, params, **matrix))


@pytest.mark.parametrize("missing", [np.nan, 0])
@pytest.mark.parametrize("method", [{"max_bin": 16}, GLOBAL | {"sketch_eps": 0.2}])
def test_both_backends_agree_on_sparse_entries(cuda, method, missing):
    x, y = mixed()
    params = method | {"objective": "binary:logistic", "max_depth": 3}
    data = as_entries(x, y > 1, missing=missing, feature_types=MIXED_TYPES)
    assert_same_trees(*(gb.train(params | {"device": d}, data, 3) for d in ("cpu", "cuda")))


def test_a_million_sparse_columns_never_become_dense(device):
    rng = np.random.default_rng(0)
    n_rows, n_columns = 3000, 1_000_000 if device == "cpu" else 50_000
    y = rng.random(n_rows) < 0.3
    rows = np.append(np.arange(n_rows).repeat(2), np.flatnonzero(y))
    columns = np.append(rng.integers(n_columns - 1, size=2 * n_rows), [n_columns - 1] * y.sum())
    x = sparse.csr_array((rng.random(len(rows)) + 1, (rows, columns)), (n_rows, n_columns))
    booster = fit(x, y, {"device": device, "max_depth": 2, "eta": 1, "lambda": 0}, 1)
    assert booster._model.forest.feature[0] == n_columns - 1
    np.testing.assert_allclose(booster.predict(gb.DMatrix(x)), y, atol=1e-6)


@pytest.mark.parametrize("method", [EXACT, LOCAL], ids=["exact", "local"])
def test_signal_in_the_last_of_300_000_dense_columns_is_found(method):
    x = np.zeros((8, 300_000), np.float32)
    x[::2, ::2], x[4:, -1] = 1, 1
    forest = fit(x, x[:, -1], method, 1)._model.forest
    assert (forest.feature[0], forest.threshold[0]) == (299_999, 0.5)


@METHODS
def test_a_quantile_matrix_is_refused(method):
    with pytest.raises(ValueError, match="QuantileDMatrix keeps only bins"):
        gb.train(method, gb.QuantileDMatrix(*low_cardinality()), 1)


@METHODS
def test_several_workers_are_refused(method):
    data = gb.DMatrix(*low_cardinality())
    data._collective = type("Pair", (Solo,), {"size": 2})()
    with pytest.raises(ValueError, match="runs on one worker, not 2"):
        gb.train(method, data, 1)


@pytest.mark.parametrize("method", [EXACT, GLOBAL | {"sketch_eps": 0.1}])
def test_an_idle_max_bin_is_refused(method):
    with pytest.raises(ValueError, match="max_bin=64 has no effect"):
        fit(*low_cardinality(), method | {"max_bin": 64})


def test_sketch_eps_defaults_to_one_over_max_bin():
    x, y = continuous()
    assert_same_trees(fit(x, y, LOCAL | {"max_bin": 8}), fit(x, y, LOCAL | {"sketch_eps": 1 / 8}))


def test_input_over_the_memory_limit_is_refused_with_its_bytes():
    with pytest.raises(MemoryError, match=r"needs 172,800 bytes.*100,000 to give.*'hist'"):
        fit(*low_cardinality(), EXACT | {"memory_limit": 100_000})


def test_input_too_large_for_the_gpu_is_refused_before_any_sorting(emulated):
    x, y = low_cardinality(n_rows=100, n_features=1000)
    emulated.total_bytes = emulated.used_bytes + 300_000  # Less than the values alone.
    with pytest.raises(MemoryError, match=r"needs 6,400,000 bytes.*cuda:0.*'hist'"):
        fit(x, y, EXACT | {"device": "cuda"})
