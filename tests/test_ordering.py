"""Stages over rows in order of their scores, held against their twins, and their replay."""

import numpy as np
import pytest

import gpuboost as gb
from gpuboost.backends import CPU
from gpuboost.backends.queries import Queries

QUERY_SIZES = {"one-row": [1], "short": [3, 1, 300, 40, 700], "long": [5, 2100, 1, 4900]}


def make_queries(backend, sizes):
    offsets = np.append(0, np.cumsum(sizes))
    query = np.repeat(np.arange(len(sizes), dtype=np.int32), sizes)
    rank = (np.arange(offsets[-1]) - offsets[query]).astype(np.int32)
    return Queries(*map(backend.to_device, (offsets, query, rank)), max(sizes))


@pytest.mark.parametrize("case", QUERY_SIZES)
def test_stages_equal_their_twins(cuda, case):
    rng, n_rows = np.random.default_rng(0), sum(QUERY_SIZES[case])
    scores = np.round(rng.standard_normal(n_rows) ** 3, 1)  # Long and short ties, and both zeros.
    masses = rng.integers(2**36, size=(2, n_rows)).astype(float)
    gains = np.ldexp(masses[0], 14)  # Sums across long queries wrap.

    def run(backend):
        with backend.activate():
            queries = make_queries(backend, QUERY_SIZES[case])
            own, channels, whole = map(backend.to_device, (scores, masses, gains))
            order = backend.order_rows(own, queries)
            by_place, overall = (
                backend.take(own, o) for o in (order, backend.order_rows(own, None))
            )
            results = [
                order,
                overall,
                backend.take(channels, queries.query),
                backend.join([own, channels[1], own[:1]]),
                backend.sum_through(whole),
                backend.sum_ties(by_place, whole, queries),
                backend.curve_steps(by_place, channels, queries),
                backend.curve_steps(overall, channels, None),
            ]
            return [backend.to_host(each) for each in results]

    for actual, expected in zip(run(cuda), run(CPU), strict=True):
        np.testing.assert_array_equal(actual, expected, strict=True)


@pytest.mark.parametrize(
    ("params", "has_queries"),
    [
        ({"objective": "binary:logistic", "eval_metric": ["auc", "aucpr", "f1", "r2"]}, False),
        ({"objective": "multi:softprob", "num_class": 2, "eval_metric": "auc"}, False),
        ({"objective": "rank:ndcg", "eval_metric": ["ndcg@3", "auc", "pre@2"]}, True),
        ({"objective": "rank:map"}, True),
        ({"objective": "survival:cox"}, False),
        ({"objective": "binary:logistic", "tree_method": "approx", "max_bin": 4}, False),
    ],
)
def test_later_rounds_are_replayed_without_waits(emulated, params, has_queries):
    rng = np.random.default_rng(0)
    x = rng.standard_normal((90, 3))
    y = x[:, 0] + rng.standard_normal(90)
    label = np.exp(y) if "cox" in params["objective"] else y > 0
    data = gb.DMatrix(x, label, qid=np.arange(90) // 15 if has_queries else None)

    def fit(device, n_rounds):
        history, launches, waits = {}, emulated.launches.copy(), emulated.waits
        evals = [] if "tree_method" in params else [(data, "train")]
        options = params | {"device": device, "max_depth": 2}
        booster = gb.train(options, data, n_rounds, evals, evals_result=history, verbose_eval=False)
        forest = booster._model.forest
        return forest, history, (emulated.launches - launches), emulated.waits - waits

    expected, expected_history, *_ = fit("cpu", 6)
    fit("cuda", 3)
    *_, few_launches, few_waits = fit("cuda", 3)
    forest, history, launches, waits = fit("cuda", 6)
    np.testing.assert_array_equal(forest.threshold, expected.threshold)
    np.testing.assert_array_equal(forest.value, expected.value)
    for name, scores in expected_history.get("train", {}).items():
        np.testing.assert_allclose(history["train"][name], scores, rtol=1e-12)  # exp and log round.
    n_graphs = 2 + (len(history["train"]) if history else 2)
    assert (launches - few_launches)["(graph)"] == 3 * n_graphs
    assert waits == few_waits
