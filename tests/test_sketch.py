"""Neighbouring candidates differ in hessian rank by less than ε, unless one value weighs more."""

import sys

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import gpuboost as gb
from benchmarks import sketch_eps
from gpuboost.backends import CPU
from gpuboost.backends.entries import Proposal
from gpuboost.backends.state import Rules
from gpuboost.data.binning.sorting import sort_entries
from gpuboost.data.table import DenseTable
from gpuboost.growth.grower import new_trees
from gpuboost.growth.sketch import Sketch

RULES = Rules(1, 0, 0, 1, 0, 0, 0, False, 4, 64, False, 1, None)


@st.composite
def weighted_columns(draw, n_rows):
    """Repeated, zero and missing values, under hessians from even to very uneven."""
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    x = np.round(rng.standard_normal(n_rows) * draw(st.sampled_from([3, 20, 1000])))
    x[rng.random(n_rows) < draw(st.sampled_from([0, 0.4]))] = 0
    x[rng.random(n_rows) < draw(st.sampled_from([0, 0.2, 0.5]))] = np.nan
    h = np.exp(rng.standard_normal(n_rows) * draw(st.sampled_from([0, 1, 3])))
    return x, h.astype(np.float32)


def assert_close_in_rank(x, h, thresholds, eps):
    present = ~np.isnan(x)
    x, h = x[present], h[present].astype(float)
    bins = np.searchsorted(thresholds, x, "right")
    for index in np.unique(bins):
        assert len(np.unique(x[bins == index])) == 1 or h[bins == index].sum() < eps * h.sum()
    assert len(np.unique(thresholds)) <= 2 / eps


def global_candidates(backend, x, h, eps):
    with backend.activate():
        entries = sort_entries(backend, DenseTable(x))
        sketch = Sketch(backend, entries, {}, None, Proposal(eps))
        pairs = backend.to_device(np.stack([h, h], axis=1)[None, None])
        sketch.follow(new_trees(backend, RULES, np.zeros(x.shape[1], bool), pairs, False))
    return [
        lower_bounds[2:]
        for lower_bounds in np.split(sketch.cuts.lower_bounds, sketch.cuts.offsets[1:-1])
    ]


@settings(max_examples=80, derandomize=True, deadline=None, database=None)
@given(weighted_columns(400), st.floats(0.004, 1))
def test_global_candidates_are_close_in_rank(column, eps):
    x, h = column
    table = np.column_stack([x, -x, np.roll(x, 7)])
    for values, thresholds in zip(table.T, global_candidates(CPU, table, h, eps), strict=True):
        assert_close_in_rank(values, h, thresholds, eps)


def test_global_candidates_follow_the_hessian(backend):
    x = np.arange(1.0, 101)[:, None]
    h = np.where(x[:, 0] > 80, 12, 1).astype(np.float32)  # A quarter of the total is 80.
    (thresholds,) = global_candidates(backend, x, h, 0.25)
    np.testing.assert_array_equal(np.unique(thresholds), [79.5, 80.5, 86.5, 87.5, 93.5, 94.5, 99.5])


@settings(max_examples=12, derandomize=True, deadline=None, database=None)
@given(weighted_columns(40), st.floats(0.1, 0.5))
def test_local_candidates_are_close_in_rank_within_a_node(column, eps):
    """A step in the target is split where it is if, and only if, that place is a candidate."""
    x, h = column
    # A first split sets these rows apart from as many others, which weigh far more.
    table = np.column_stack([np.repeat([0, 1], len(x)), np.append(x, np.linspace(-9, 9, len(x)))])
    hessians, data = np.append(h, np.full(len(x), h.max() * 4)), gb.DMatrix(table)
    params = {"device": "cpu", "tree_method": "approx", "proposal": "local", "sketch_eps": eps}
    params |= {"max_depth": 2, "lambda": 0, "min_child_weight": 0}
    values, candidates = np.unique(x[~np.isnan(x)]), []
    for step in (values[:-1] + values[1:]) / 2:
        pair = np.append(x < step, np.full(len(x), -20)) * hessians, hessians
        forest = gb.train(params, data, 1, obj=lambda *_, pair=pair: pair)._model.forest
        assert forest.feature[0] == 0
        if forest.threshold[1] == pytest.approx(step):
            candidates.append(step)
    assert_close_in_rank(x, h, candidates, eps)


def test_the_benchmark_scores_each_method_and_draws_its_plot(tmp_path, monkeypatch, capsys):
    x = np.random.default_rng(0).random(200)
    table, image = tmp_path / "table.parquet", tmp_path / "plot.png"
    pd.DataFrame({"x": x, "y": x > 0.2}).to_parquet(table)
    monkeypatch.setattr(sketch_eps, "EPSILONS", (0.5, 1e-6))
    options = [table, "--target", "y", "--rounds", 1, "--output", image]
    monkeypatch.setattr(sys, "argv", ["sketch_eps", *map(str, options)])
    sketch_eps.main()
    lines = capsys.readouterr().out.splitlines()
    exact, coarse, fine, _, fine_local = (float(line.split()[-1]) for line in lines)
    assert coarse > exact == fine == fine_local
    assert image.read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize("spread", [0, 1, 8, None], ids=["even", "uneven", "capped", "zero"])
@pytest.mark.parametrize("eps", [0.3, 0.01])
def test_candidates_equal_their_twin(cuda, eps, spread):
    rng = np.random.default_rng(0)
    x = np.round(rng.standard_normal((1501, 6)) * [1000, 1000, 1000, 100, 1, 1000])
    x[rng.random(len(x)) < 0.4, 1:3] = 0  # So many zeros have no entries.
    x[rng.random(len(x)) < 0.2, 2:4] = np.nan
    x[:, 5] = np.maximum(x[:, 5], 0)
    h = np.exp(rng.standard_normal(len(x)) * (spread or 0)) * (spread is not None)
    h = (h * (rng.random(len(x)) < 0.7)).astype(np.float32)
    actual, expected = (global_candidates(each, x, h, eps) for each in (cuda, CPU))
    np.testing.assert_array_equal(np.concatenate(actual), np.concatenate(expected))
