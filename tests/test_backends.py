"""CUDA and NumPy grow the same trees, bit for bit."""

import numpy as np
import pytest

import gpuboost as gb
from gpuboost.backends import CPU
from gpuboost.backends.cuda import route
from gpuboost.boosting import loop
from gpuboost.data.binning import binned
from tests import emulator
from tests.support import assert_same_trees, fit, low_cardinality


def assert_backends_agree(x, y, params, rounds=3, **matrix):
    """Round 0 launches directly, round 1 captures the graph and round 2 replays it."""
    params = {"max_depth": 3} | params
    on_cpu = fit(x, y, params, rounds, **matrix)
    on_gpu = fit(x, y, params | {"device": "cuda"}, rounds, **matrix)
    assert_same_trees(on_cpu, on_gpu)
    margins = [each.inplace_predict(x, predict_type="margin") for each in (on_cpu, on_gpu)]
    np.testing.assert_array_equal(*margins, strict=True)
    return on_cpu


@pytest.mark.parametrize("reverse", [False, True], ids=["forward", "reverse"])
@pytest.mark.parametrize("n_features", [1, 16, 17, 32, 33, 200])
def test_widths_around_a_tile(cuda, n_features, reverse):
    emulator.state.reverse = reverse
    x, y = low_cardinality(300, n_features, missing=0.1)
    booster = assert_backends_agree(x[:, ::-1], y, {})
    assert booster._model.forest.feature.max() == n_features - 1


@pytest.mark.parametrize("n_rows", [1, 2, 4097, 13_000])
@pytest.mark.parametrize("n_features", [4, 40])
def test_row_counts_around_a_block(cuda, monkeypatch, n_rows, n_features):
    monkeypatch.setattr(cuda.device, "n_multiprocessors", 3 if n_rows < 9000 else 1)
    monkeypatch.setattr(cuda.device, "cache_bytes", 0)
    x, y = low_cardinality(n_rows, n_features, levels=1000)
    assert_backends_agree(x, y, {"min_child_weight": 0})


def test_constant_and_all_missing_columns(cuda):
    x, y = low_cardinality(missing=0.3)
    x[:, 1], x[:, 4] = 7, np.nan
    x[:, 5] = np.where(y > 0, np.nan, 1)
    used = assert_backends_agree(x, y, {})._model.forest.feature
    assert used[0] == 5
    assert not {1, 4} & set(used)


@pytest.mark.parametrize("max_bin", [256, 512], ids=["narrow", "wide"])
@pytest.mark.parametrize("n_multiprocessors", [1, 4])
def test_counters_wrap_and_outliers_overflow_32_bits(cuda, monkeypatch, max_bin, n_multiprocessors):
    """Thousands of like-signed 24-bit values share a cell, and a few rows are 2^20 times larger."""
    monkeypatch.setattr(cuda.device, "n_multiprocessors", n_multiprocessors)
    x, y = low_cardinality(6000, 3, levels=400)
    x[:4000] = 0
    y[:4000] += 3
    weight = np.ones(len(x))
    weight[[5, 4500, 5999]] = 2**20
    assert_backends_agree(x, y, {"base_score": 0, "max_bin": max_bin}, weight=weight)


@pytest.mark.parametrize("n_categories", [300, 9000])
def test_many_categories(cuda, n_categories):
    x, y = low_cardinality(1500, 3, levels=n_categories, missing=0.05)
    assert_backends_agree(x, y, {"max_depth": 2}, 2, feature_types=["c", "q", "c"])


def test_sampled_columns_are_gathered(emulated):
    before = emulated.launches["gather_lanes"]
    assert_backends_agree(*low_cardinality(300, 100), {"colsample_bytree": 0.1})
    assert emulated.launches["gather_lanes"] == before + 3


def test_depth_beyond_20(cuda):
    """Labels that grow fourfold make each split peel off one row."""
    x = np.arange(26.0)[:, None]
    params = {"max_depth": 0, "lambda": 0, "eta": 1, "base_score": 0}
    booster = assert_backends_agree(x, 4 ** x[:, 0], params, 1)
    assert booster._model.forest.packed.depths[0] > 12
    x = np.arange(60.0)[:, None]
    booster = assert_backends_agree(x, np.arange(60) % 2, params, 1)
    assert booster._model.forest.packed.depths[0] > 20


def test_a_budget_of_leaves_needs_no_wait_a_level(emulated):
    """Alternating labels make each split peel off one row, so depth outgrows the first plan."""
    x, params = np.arange(60.0)[:, None], {"max_depth": 0, "grow_policy": "lossguide", "eta": 0.01}
    params |= {"max_leaves": 40, "lambda": 0}
    booster = assert_backends_agree(x, np.arange(60) % 2, params, 4)
    assert booster._model.forest.packed.depths.min() > 24

    def waits(n_rounds):
        before = emulated.waits
        fit(x, np.arange(60) % 2, params | {"device": "cuda", "max_leaves": 20}, n_rounds)
        return emulated.waits - before

    assert waits(5) - waits(2) <= 3 * 2


@pytest.mark.parametrize(
    "params",
    [{"lambda": 1e30}, {"alpha": 3.3}, {"alpha": 1e30}, {"base_score": 1e6}, {"lambda": 0}],
    ids=str,
)
def test_rough_scores_never_lose_the_best_split(cuda, params):
    """With a large mean, most splits differ by less than float32 can tell."""
    assert_backends_agree(*low_cardinality(800, levels=200, missing=0.1), params)


def test_negative_hessians_wrap_their_counters_too(cuda):
    x, y = low_cardinality(3000, 3, levels=3)
    hessians = np.where(x[:, 0] == 0, -0.3, 1)

    def grow(device):
        params = {"max_depth": 2, "device": device}
        return gb.train(params, gb.DMatrix(x, y), 1, obj=lambda *_: (y, hessians))

    assert_same_trees(grow("cuda"), grow("cpu"))


@pytest.mark.parametrize("squeeze", ["budget", "pages", "both", "wide levels"])
def test_the_division_of_work_does_not_change_the_trees(backend, monkeypatch, squeeze):
    x, y = low_cardinality(700, missing=0.1)
    y = np.digitize(y, [-0.5, 0.5])
    params = {"objective": "multi:softprob", "num_class": 3, "subsample": 0.8, "max_depth": 4}
    expected = fit(x, y, params)
    if squeeze in ("budget", "both"):
        monkeypatch.setattr(backend, "histogram_budget", 5000)
    if squeeze in ("pages", "both"):
        monkeypatch.setattr(binned, "PAGE_ROWS", 300)
    if squeeze == "wide levels":
        monkeypatch.setattr(route, "_WIDEST_STAGED", 2)
    assert_same_trees(fit(x, y, params | {"device": backend.name}), expected)


def random_case(seed):
    rng = np.random.default_rng(seed)

    def sometimes(**options):
        return options if rng.random() < 0.35 else {}

    x, y = low_cardinality(int(rng.integers(50, 500)), 6, int(rng.choice([3, 25, 400])), 0.1, seed)
    kind = rng.integers(4)
    y = [y, y > 0, np.digitize(y, [-0.5, 0.5]), np.column_stack([y, y**2])][kind]
    params = [
        {},
        {"objective": "binary:logistic"},
        {"objective": "multi:softprob", "num_class": 3},
        {},
    ][kind]
    params |= {"seed": seed, "max_depth": 3, "min_child_weight": float(rng.choice([0, 1, 5]))}
    for options in (
        sometimes(alpha=0.5, gamma=0.2),
        sometimes(reg_lambda=0, max_delta_step=0.7),
        sometimes(max_bin=int(rng.choice([4, 600]))),
        sometimes(
            max_leaves=int(rng.integers(1, 9)),
            grow_policy=rng.choice(["lossguide", "depthwise"]),
            max_depth=int(rng.choice([0, 4])),
        ),
        sometimes(subsample=0.6, sampling_method=rng.choice(["uniform", "gradient_based"])),
        sometimes(colsample_bytree=0.8),
        sometimes(colsample_bylevel=0.8, colsample_bynode=0.7),
        sometimes(num_parallel_tree=2),
        sometimes(rate_drop=0.3, one_drop=True, sample_type=rng.choice(["uniform", "weighted"])),
        sometimes(monotone_constraints=(1, -1)),
        sometimes(interaction_constraints=[[0, 1], [1, 2, 3]]),
        sometimes(min_child_samples=12),
        sometimes(multi_strategy="multi_output_tree"),
    ):
        params |= options
    matrix = sometimes(weight=rng.choice([0, 0.5, 1, 3], len(x)))
    matrix |= sometimes(feature_types=["q", "q", "c", "c", "q", "q"])
    if "colsample_bynode" in params:
        matrix |= sometimes(feature_weights=[3, 1, 2, 1, 0, 0.5])
    return x, y, params, matrix


@pytest.mark.parametrize("seed", range(30))
def test_random_options_agree_across_backends(cuda, monkeypatch, seed):
    monkeypatch.setattr(cuda.device, "n_multiprocessors", [1, 3, 8][seed % 3])
    monkeypatch.setattr(cuda.device, "cache_bytes", 0 if seed % 5 < 2 else 1 << 24)
    emulator.state.reverse = seed % 2 == 1
    x, y, params, matrix = random_case(seed)
    assert_backends_agree(x, y, params, **matrix)


@pytest.mark.parametrize("seed", range(40))
def test_random_options_resume_from_a_file_and_keep_their_constraints(seed, tmp_path):
    x, y, params, matrix = random_case(seed)
    whole = fit(x, y, params, 10, **matrix)
    fit(x, y, params, 5, **matrix).save_model(tmp_path / "half.json")
    data = gb.DMatrix(x, y, **matrix)
    assert_same_trees(
        gb.train(params | {"device": "cpu"}, data, 5, xgb_model=tmp_path / "half.json"), whole
    )

    def margins(rows):
        return whole.inplace_predict(rows, predict_type="margin", strict_shape=True)

    grid = np.repeat(x[:40, None], 30, axis=1)
    for feature, sign in enumerate(params.get("monotone_constraints", ())):
        swept = grid.copy()
        swept[..., feature] = np.linspace(-1, np.nanmax(x) + 1, 30)
        assert (
            sign * np.diff(margins(swept.reshape(-1, 6)).reshape(40, 30, -1), axis=1) >= 0
        ).all()
    if "interaction_constraints" in params:
        # Features 0 and 2 share no group, so their effects add.
        base, first, second, both = (x[:20].copy() for _ in range(4))
        first[:, 0] = both[:, 0] = x[20:40, 0]
        second[:, 2] = both[:, 2] = x[20:40, 2]
        np.testing.assert_allclose(
            margins(both) + margins(base), margins(first) + margins(second), atol=1e-12
        )
    counted = x[matrix.get("weight", np.ones(len(x))) > 0]
    leaves = whole.predict(
        gb.DMatrix(counted, feature_types=matrix.get("feature_types")), pred_leaf=True
    )
    for tree in leaves.T:
        sizes = np.unique(tree, return_counts=True)[1]
        assert sizes.min() >= params.get("min_child_samples", 1)
        assert len(sizes) <= params.get("max_leaves", len(x))


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("n_features", [5, 100, 400], ids=["staged", "small blocks", "unstaged"])
def test_prediction_kernels_equal_their_twin(cuda, dtype, n_features):
    rng = np.random.default_rng(0)
    x = rng.integers(40, size=(300, n_features)).astype(dtype)
    x[rng.random(x.shape) < 0.1] = np.nan
    types = ["c"] + ["q"] * (n_features - 1)
    params = {"objective": "multi:softprob", "num_class": 3, "colsample_bynode": 0.5}
    forest = fit(x, np.nan_to_num(x[:, 0]) % 3, params, feature_types=types)._model.forest
    x[:6, 0] = -1, 0.5, 40, 1e9, np.inf, -np.inf
    x[6], x[7] = np.inf, -np.inf

    def results(backend):
        predictor, values = forest.predictor(backend), backend.to_device(x)
        margin = backend.xp.zeros((3, 400))
        predictor.add_margins(values, margin[:, 50:350])
        return backend.to_host(margin), backend.to_host(predictor.leaves(values))

    for actual, expected in zip(results(cuda), results(CPU), strict=True):
        np.testing.assert_array_equal(actual, expected, strict=True)


def test_a_round_never_waits_for_the_device(emulated, monkeypatch):
    """Rounds are queued in batches, with their scores; only the end of a batch waits."""
    monkeypatch.setattr(loop, "_BATCH_SECONDS", 1e9)
    x, y = low_cardinality(200)
    params = {"max_depth": 3, "subsample": 0.5, "colsample_bytree": 0.5, "max_leaves": 5}

    def run(n_rounds, device):
        before, log, held_out = emulated.waits, {}, [(gb.DMatrix(x[:50], y[:50]), "test")]
        stopping = {"early_stopping_rounds": 50, "evals_result": log, "verbose_eval": False}
        gb.train(params | {"device": device}, gb.DMatrix(x, y), n_rounds, held_out, **stopping)
        return emulated.waits - before, log

    (few, _), (many, log) = run(9, "cuda"), run(20, "cuda")
    assert few == many and log == run(20, "cpu")[1]


def test_new_depths_widths_and_rates_compile_nothing(emulated):
    fit(*low_cardinality(100), {"device": "cuda", "max_depth": 2}, 1)
    sources = set(emulated.sources)
    fit(*low_cardinality(150, 40), {"device": "cuda", "max_depth": 4, "eta": 0.07, "lambda": 3}, 1)
    assert emulated.sources == sources
