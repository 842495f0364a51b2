"""Gradients, starting points and scores do not depend on the device, the workers or row order."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import gpuboost as gb
from gpuboost.backends import CPU
from gpuboost.collective import SOLO
from gpuboost.metrics import make_metric
from gpuboost.objectives.queries import order_queries
from tests.loss_cases import (
    BINARY,
    CASES,
    CENSORED,
    GRADE,
    GROUP,
    N_ROWS,
    TIME,
    WEIGHT,
    Case,
    X,
    gradients_of,
    objective_for,
    score_of,
    targets_for,
)
from tests.support import assert_same_trees

DRAWS = {"lambdarank_pair_method": "mean", "lambdarank_num_pair_per_sample": 3}
ALL_CASES = CASES | {
    "tied-cox": Case("survival:cox", {"label": np.sign(CENSORED) * np.ceil(TIME)}, "cox-nloglik"),
    "top-share": Case("binary:logistic", {"label": BINARY}, "ams@0.2"),
    "drawn-ndcg": Case("rank:ndcg", {"label": GRADE, "group": GROUP}, "auc", DRAWS),
    "drawn-map": Case("rank:map", {"label": BINARY, "group": GROUP}, "aucpr", DRAWS),
}
POINTWISE = [name for name, case in ALL_CASES.items() if objective_for(case.params).is_pointwise]


def results_of(case, info, margin, backend=CPU, collective=SOLO):
    """Return (g, h), and the intercept followed by the scores."""
    targets = targets_for(info, backend, collective)
    pair = gradients_of(case.params, targets, margin)
    with backend.activate():
        intercept = objective_for(case.params).estimate_intercept(targets)
    scores = [score_of(name, case.params, targets, margin) for name in case.metrics.split()]
    return pair, np.append(intercept, scores)


def take(info, rows):
    return {name: values[rows] for name, values in info.items()}


@pytest.mark.parametrize("name", POINTWISE)
def test_row_order_and_rows_of_no_weight_change_nothing(name):
    case = ALL_CASES[name]
    kept = np.random.default_rng(0).permutation(N_ROWS)[:200]
    is_kept, margin = np.isin(np.arange(N_ROWS), kept), case.margin()
    margin[:, ~is_kept] *= 1e4  # Enough to overflow.
    for info in (case.info, case.weighted()):
        masked = info | {"weight": info.get("weight", 1) * is_kept}
        pair, numbers = results_of(case, masked, margin)
        expected_pair, expected = results_of(case, take(info, kept), margin[:, kept])

        np.testing.assert_array_equal(pair[..., kept], expected_pair)
        np.testing.assert_array_equal(numbers, expected)
        assert not pair[..., ~is_kept].any()


class Worker:
    """A collective of threads."""

    def __init__(self, rank, items, barrier):
        self.rank, self.size, self.items, self.barrier = rank, len(items), items, barrier

    def gather(self, item):
        self.items[self.rank] = item
        self.barrier.wait()
        items = list(self.items)
        self.barrier.wait()
        return items

    def sum(self, array):
        array[...] = np.sum(self.gather(array.copy()), axis=0)

    def max(self, array):
        array[...] = np.max(self.gather(array.copy()), axis=0)


def on_workers(work, size):
    items, barrier = [None] * size, threading.Barrier(size, timeout=30)
    with ThreadPoolExecutor(size) as pool:
        return [pool.submit(work, Worker(rank, items, barrier)) for rank in range(size)]


@pytest.mark.parametrize("name", ALL_CASES)
def test_workers_agree_with_one_process(name):
    case = ALL_CASES[name]
    info, margin = case.info | {"weight": WEIGHT[: len(GROUP)].repeat(GROUP)}, case.margin()
    if info.pop("group", None) is not None:
        info["qid"] = np.arange(len(GROUP)).repeat(GROUP)
    shares = [slice(0, 47), slice(47, 47), slice(47, 48), slice(48, N_ROWS)]

    def work(worker):
        rows = shares[worker.rank]
        return results_of(case, take(info, rows), margin[:, rows], collective=worker)

    pairs, numbers = zip(*(each.result() for each in on_workers(work, 4)), strict=True)
    expected_pair, expected = results_of(case, info, margin)
    np.testing.assert_array_equal(np.concatenate(pairs, axis=2), expected_pair)
    np.testing.assert_array_equal(numbers, [expected] * 4)


def test_workers_agree_on_position_bias_and_the_scores_that_xgboost_lacks():
    info = {"label": CASES["map"].info["label"], "qid": np.arange(N_ROWS) // 10}
    margin = CASES["map"].margin()

    def work(worker, rows):
        targets = targets_for(take(info, rows), collective=worker)
        for index in range(2):
            params = {"objective": "rank:map", "lambdarank_unbiased": True}
            gradients_of(params, targets, margin[:, rows], index)
        rowwise = targets_for({"label": info["label"][rows]}, collective=worker)
        names = "f1", "r2", "average-precision", "poisson-deviance"
        scores = [
            score_of(name, {"objective": "binary:logistic"}, rowwise, margin[:, rows])
            for name in names
        ]
        return [*targets.loss_states[2], *scores]

    shares = [slice(0, 40), slice(40, 40), slice(40, N_ROWS)]
    results = on_workers(lambda worker: work(worker, shares[worker.rank]), 3)
    assert [each.result() for each in results] == [work(SOLO, slice(None))] * 3


@pytest.mark.parametrize(
    ("objective", "message"), [("binary:logistic", "row 3 has 2"), ("rank:ndcg", "needs qid")]
)
def test_every_worker_refuses_what_one_does(objective, message):
    def work(worker):
        targets = targets_for({"label": [0, 1 + worker.rank]}, collective=worker)
        objective_for({"objective": objective}).check(targets, 1)

    assert all(message in str(each.exception()) for each in on_workers(work, 2))


# The others only combine formulas that these have, and each combination takes a compiler run.
COMPILED = ALL_CASES.keys() - {
    *("two-targets", "quantile", "expectile", "rebalanced", "multi-label", "shares"),
    *("logitraw", "aft-logistic", "aft-extreme"),
}


@pytest.mark.parametrize("name", sorted(COMPILED))
def test_cuda_equals_numpy(cuda, name):
    case = ALL_CASES[name]
    pair, numbers = results_of(case, case.weighted(), case.margin(), cuda)
    expected_pair, expected = results_of(case, case.weighted(), case.margin())
    np.testing.assert_array_equal(pair, expected_pair)
    # Two libraries' exp and log may differ in the last bit.
    np.testing.assert_allclose(numbers, expected, rtol=1e-13, atol=1e-15)


@pytest.mark.parametrize("name", ["quantiles", "tied-cox", "drawn-map"])
def test_both_backends_grow_the_same_trees(cuda, name):
    case = ALL_CASES[name]
    data = gb.DMatrix(X, **case.weighted())
    assert_same_trees(
        *(gb.train(case.params | {"device": d, "max_depth": 2}, data, 2) for d in ("cpu", "cuda"))
    )


@pytest.mark.parametrize(
    "name", ["logistic", "softprob", "quantiles", "expectiles", "cox", "map", "drawn-ndcg"]
)
def test_later_rounds_never_wait_for_the_device(cuda, emulated, name):
    case = ALL_CASES[name]
    objective, targets = objective_for(case.params), targets_for(case.weighted(), cuda)
    metrics = [make_metric(metric, objective) for metric in case.metrics.split()]
    waits = []
    with cuda.activate():
        margin = cuda.to_device(case.margin())
        out = cuda.xp.empty((*margin.shape, 2), np.float32)
        for index in range(2):
            objective.gradients(margin, targets, index, out)
            assert all(len(metric.measure(margin, targets)) <= 12 for metric in metrics)
            waits.append(emulated.waits)
    assert waits[0] == waits[1]


@pytest.mark.parametrize("group", [[3, 60, 1], [2100], [5, 2100, 30]])
def test_queries_of_any_length_are_ordered_stably(backend, group):
    n_rows = sum(group)
    scores = np.random.default_rng(0).choice([-np.inf, -1e300, -2, -0.0, 0.0, 5e-324, 3], n_rows)
    targets = targets_for({"label": np.zeros(n_rows), "group": group}, backend)
    with backend.activate():
        order = backend.to_host(order_queries(targets, backend.to_device(scores)))
    query = np.arange(len(group)).repeat(group)
    np.testing.assert_array_equal(order, np.lexsort((-scores, query)))


@pytest.mark.parametrize("n", [1, 64, 65, 64 * 64 + 1])
def test_running_sums_are_the_same_bits_on_both_backends(cuda, n):
    values = np.random.default_rng(0).lognormal(0, 5, (2, n))
    expected = CPU.running_sum(values)
    np.testing.assert_allclose(expected, values.cumsum(axis=1), rtol=1e-13)
    with cuda.activate():
        actual = cuda.running_sum(cuda.to_device(values))
        np.testing.assert_array_equal(cuda.to_host(actual), expected)


def test_each_group_is_summed_at_its_own_scale(backend):
    values = np.array([1e200, 1e-200, -1e200, 3e-200, np.inf, 1.5, 2.0])
    group = np.array([0, 1, 0, 1, 3, 3, 4], np.int32)
    with backend.activate():
        arrays = map(backend.to_device, (values, group))
        sums = backend.sum_groups(*arrays, 5, SOLO)
        np.testing.assert_allclose(backend.to_host(sums), [0, 4e-200, 0, np.inf, 2], rtol=1e-15)
