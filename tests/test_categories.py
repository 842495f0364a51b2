"""Category splits that count their gain less what noise would gain."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import gpuboost as gb
from gpuboost.data.binning.cuts import MAX_CATEGORIES
from tests.support import assert_same_trees, fit

METHODS = ["hist", "exact", "approx"]


def table(n_rows, n_categories, effect, seed=0):
    rng = np.random.default_rng(seed)
    codes = rng.integers(n_categories, size=n_rows)
    y = effect * rng.normal(size=n_categories)[codes] + rng.normal(size=n_rows)
    return codes[:, None].astype(np.float32), y


def reference_gain(codes, g):
    """The rule as docs/algorithm.md states it, for hessians of 1 and λ = 1."""
    counts, sums, n = np.bincount(codes), np.bincount(codes, g), len(g)

    def gain(part, size):
        return (
            part**2 / (size + 1) + (g.sum() - part) ** 2 / (n - size + 1) - g.sum() ** 2 / (n + 1)
        )

    noise, excess, freedom = g.var(ddof=1), sums - counts * g.mean(), len(counts) - 1
    alone = gain(sums, counts).max() - noise * np.log(freedom)
    signal = max(0, 1 - freedom * noise / (excess**2 / counts).sum())
    steps = excess / (counts + 1) / np.sqrt((excess**2 / counts).sum() / n)
    edges = np.sqrt(2.0 ** np.arange(-9, 6)) if len(counts) > 30 else steps
    sides = [steps < edge for edge in (0, *edges, *-edges)]
    partition = signal**2 * max(gain(sums[side].sum(), counts[side].sum()) for side in sides)
    return max(alone, partition if len(counts) >= 4 else 0)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(("n_categories", "effect"), [(3, 1), (12, 0.15), (12, 1), (200, 0.6)])
def test_the_gain_follows_the_rule(device, method, n_categories, effect):
    x, y = table(2000, n_categories, effect)
    params = {"max_depth": 1, "base_score": 0.3, "tree_method": method, "device": device}
    forest = fit(x, y, params, 1, feature_types=["c"])._model.forest
    assert forest.gain[0] == pytest.approx(reference_gain(x[:, 0].astype(int), 0.3 - y), rel=1e-4)
    assert forest.cover[1] >= forest.cover[2]


def test_a_column_of_noise_does_little_harm():
    rng = np.random.default_rng(0)
    x = np.column_stack([rng.normal(size=6000), rng.integers(1000, size=6000)])
    y = np.sin(2 * x[:, 0]) + rng.normal(size=6000)

    def error(columns, **params):
        types = ["q", "c"][:columns]
        booster = fit(
            x[:4000, :columns], y[:4000], params | {"max_depth": 3}, 20, feature_types=types
        )
        return np.std(booster.inplace_predict(x[4000:, :columns]) - y[4000:])

    assert error(2) < 1.01 * error(1) < error(2, max_cat_threshold=64) / 1.05


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("n_missing", [0, 20, 500])
def test_an_unseen_category_joins_the_heavier_child(device, method, n_missing):
    shop = ["a"] * 200 + ["b"] * 30 + [None] * n_missing
    y = [0] * 200 + [10] * (30 + n_missing)
    params = {"max_depth": 1, "eta": 1, "lambda": 0, "tree_method": method, "device": device}
    booster = fit(pd.DataFrame({"shop": shop}), y, params, 1)
    unseen, missing = booster.inplace_predict(pd.DataFrame({"shop": ["new", None, "a"]}))[:2]
    assert unseen == pytest.approx(10 if n_missing > 170 else 0, abs=1e-5)
    assert missing == pytest.approx(10 if n_missing else 0, abs=1e-5)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("sign", [1, -1])
def test_a_first_missing_number_joins_the_heavier_child(device, method, sign):
    x = sign * np.arange(100.0)[:, None]
    params = {"max_depth": 1, "eta": 1, "lambda": 0, "tree_method": method, "device": device}
    booster = fit(x, np.arange(100) >= 80, params, 1)
    assert booster.inplace_predict([[np.nan]]) == pytest.approx([0], abs=1e-6)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("sign", [1, -1])
def test_ordered_categories_keep_a_monotone_constraint(cuda, method, sign):
    rng = np.random.default_rng(0)
    sizes = pd.CategoricalDtype(list("gfedcbah"), ordered=True)
    codes = rng.choice(np.arange(-1, 8), 800, p=np.array([1, 1, 1, 0, 1, 1, 2, 6, 7]) / 20)
    frame = pd.DataFrame(
        {"size": pd.Categorical.from_codes(codes, dtype=sizes), "x": rng.random(800)}
    )
    y = sign * codes + 3 * np.sin(2 * codes) * frame.x + rng.normal(size=800)
    params = {"monotone_constraints": {"size": sign}, "max_depth": 4, "tree_method": method}
    booster = fit(frame, y, params, 6)
    assert_same_trees(fit(frame, y, params | {"device": "cuda"}, 6), booster)
    for x in (0.1, 0.5, 0.9):
        grid = pd.DataFrame({"size": pd.Categorical(sizes.categories, dtype=sizes), "x": x})
        steps = sign * np.diff(booster.inplace_predict(grid))
        assert steps.min() >= 0 and steps.sum() > 3
    with pytest.raises(ValueError, match="no order"):
        fit(frame.assign(size=frame["size"].cat.as_unordered()), y, params)


@pytest.mark.parametrize("rule", [{}, {"max_cat_threshold": 3000}], ids=["default", "xgboost"])
@pytest.mark.parametrize("n_categories", [30, 31, 100, 400, 1500, 9000])
def test_large_partitions_agree_across_backends(cuda, n_categories, rule):
    x, y = table(3 * n_categories + 500, n_categories, 3)
    x[::17] = np.nan
    y, params = np.column_stack([y, np.sin(y)]), rule | {"max_depth": 2}
    params |= {"multi_strategy": "multi_output_tree"} if n_categories < 1000 else {}
    booster = fit(x, y, params, 1, feature_types=["c"])
    assert len(booster._model.forest.categories_of(0)) > n_categories / 50
    assert_same_trees(fit(x, y, params | {"device": "cuda"}, 1, feature_types=["c"]), booster)


def _log(xp, values):
    return xp.log(values)


def test_every_count_of_categories_has_one_logarithm(cuda):
    counts = np.arange(1.0, MAX_CATEGORIES + 1)
    on_gpu = cuda.to_host(cuda.map_rows(_log, cuda.to_device(counts)))[0]
    assert_array_equal(on_gpu.astype(np.float32), np.log(counts).astype(np.float32))


def test_a_table_without_categories_launches_nothing_for_them(emulated):
    before = emulated.launches.copy()
    gb.train({"device": "cuda", "max_depth": 2}, gb.DMatrix(*table(300, 9, 1)), 1)
    assert not (emulated.launches - before)["scan_categories"]
