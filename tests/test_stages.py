"""Each stage of a level against its twin, on the same trees."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import gpuboost as gb
from gpuboost.backends import CPU
from gpuboost.backends.state import FEATURE, ROLE, UNUSED, Level
from gpuboost.collective import SOLO
from gpuboost.growth.constraints import make_rules
from gpuboost.growth.grower import new_trees
from gpuboost.growth.methods import make_splitter
from gpuboost.params import read_params, resolve_params
from tests.support import low_cardinality

CASES = {
    "plain": ({}, 20, "q"),
    "alpha": ({"alpha": 2.5}, 20, "q"),
    "wide": ({"max_bin": 700}, 600, "q"),
    "monotone": ({"monotone_constraints": (1, 0, -1), "max_bin": 700}, 600, "q"),
    "counted": ({"min_child_samples": 40}, 20, "q"),
    "categories": ({}, 20, "c"),
    "xgboost's categories": ({"max_cat_threshold": 8}, 20, "c"),
    "budget": ({"max_leaves": 6, "grow_policy": "lossguide"}, 20, "q"),
}


class Growth:
    """Two trees on one backend, grown a stage at a time."""

    def __init__(self, backend, params, levels, kind):
        x, y = low_cardinality(2500, 11, levels, missing=0.1)
        x[:, 1] = np.nan_to_num(x[:, 1])
        data = gb.DMatrix(x, y, feature_types=["q", "q", kind, kind] + ["q"] * 7)
        params = resolve_params(read_params(params))
        rules = make_rules(backend, params, data._schema, 1, 1.0)
        gradients = np.zeros((2, rules.n_channels, len(y), 2), np.float32)
        gradients[:, 0, :, 0] = y, y**2 - 1
        gradients[:, 0, :, 1] = np.random.default_rng(0).random((2, len(y)))
        gradients[:, 1:, :, 0] = 1
        self.backend, self.splitter = backend, make_splitter(backend, params, rules, data)
        on_device = backend.to_device(gradients)
        self.trees = new_trees(backend, rules, data._schema.categorical, on_device, False)
        self.trees.reserve(backend.xp, 31, self.splitter.set_words)
        self.splitter.plan(self.trees, None, 31)
        backend.init_root(self.trees, SOLO)
        self.splitter.begin(self.trees, None)

    def read(self, name, level):
        return self.backend.to_host(getattr(self.trees, name))[:, level.first : level.stop]

    def node_of_each_row(self):
        (rows,) = self.splitter._rows.values()
        return rows // 2 if self.backend is CPU else self.backend.to_host(rows.ids)


def assert_same(twins, names, level, where):
    for name in names:
        assert_array_equal(*(each.read(name, level)[where] for each in twins), err_msg=name)


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("n_multiprocessors", [1, 7])
def test_routing_scanning_and_applying_splits(cuda, monkeypatch, case, n_multiprocessors):
    monkeypatch.setattr(cuda.device, "n_multiprocessors", n_multiprocessors)
    twins = cpu, _ = [Growth(backend, *CASES[case]) for backend in (CPU, cuda)]
    for depth in range(4):
        level, children = (Level(d, 2**d - 1, 2**d) for d in (depth, depth + 1))
        for each in twins:
            each.splitter.search(each.trees, level, None, False)
        if depth:
            assert_array_equal(*(each.node_of_each_row() for each in twins), err_msg="route")
        has_split = cpu.read("nodes", level)[..., FEATURE] >= 0
        assert has_split.any()
        assert_same(twins, ["nodes"], level, ...)
        assert_same(twins, ["gain", "left_sums"], level, has_split)

        for each in twins:
            each.backend.apply_splits(each.trees, level, children)
        assert_same(twins, ["nodes"], Level(0, 0, children.stop), ...)
        is_used = cpu.read("nodes", children)[..., ROLE] != UNUSED
        assert_same(twins, ["sums", "weights"], children, is_used)
