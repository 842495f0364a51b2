import numpy as np
import pytest

from gpuboost.backends.hashing import derive
from gpuboost.backends.numpy.choose_features import draw_features
from gpuboost.boosting.dropout import choose_dropped
from gpuboost.params import Params
from tests.support import fit, low_cardinality


def root_covers(booster):
    forest = booster._model.forest
    return forest.cover[forest.tree_offsets[:-1]]


def test_each_tree_draws_its_own_rows():
    covers = root_covers(
        fit(*low_cardinality(4000), {"subsample": 0.25, "num_parallel_tree": 10, "max_depth": 1})
    )
    assert covers.mean() == pytest.approx(1000, rel=0.02)
    assert covers.std() == pytest.approx(np.sqrt(4000 * 0.25 * 0.75), rel=0.4)


def test_gradient_based_sampling_is_unbiased_and_of_the_asked_size():
    x, y = low_cardinality(4000)
    params = {"subsample": 0.25, "sampling_method": "gradient_based", "max_depth": 1, "eta": 0}
    assert root_covers(fit(x, y**3, params, 30)).mean() == pytest.approx(4000, rel=0.03)
    # Both leaves need half of the sample, so its size decides whether the root can split.
    x = np.arange(4000.0)[:, None]
    for least, n_nodes in ((460, 3), (540, 1)):
        assert (
            len(fit(x, y**3, params | {"min_child_samples": least}, 1)._model.forest.left)
            == n_nodes
        )


def test_features_are_drawn_by_weight_without_replacement():
    keys, pool = derive(0, np.arange(4000)), np.ones((4000, 100), bool)
    assert (draw_features(pool, keys, 0.29, None).sum(axis=1) == 29).all()
    shares = draw_features(pool[:, :3], keys, 0.1, np.array([1.0, 3, 6])).mean(axis=0)
    np.testing.assert_allclose(shares, [0.1, 0.3, 0.6], atol=0.02)


@pytest.mark.parametrize("scope", ["tree", "level", "node"])
def test_a_single_feature_is_drawn_at_each_scope(scope):
    params = {f"colsample_by{scope}": 0.1, "max_depth": 2, "lambda": 0}
    forest = fit(*low_cardinality(), params, 12, feature_weights=[1, 1, 1, 1, 1, 0])._model.forest
    full = forest.tree_offsets[:-1][np.diff(forest.tree_offsets) == 7]
    root, left, right = forest.feature[full + np.arange(3)[:, None]]
    assert (root == left).all() == (scope == "tree")
    assert (left == right).all() == (scope != "node")
    assert 5 not in forest.feature


def test_dropout_rates():
    def counts(**options):
        return np.array(
            [choose_dropped(Params(**options), r, np.ones(20)).sum() for r in range(400)]
        )

    assert counts(rate_drop=0.25).mean() == pytest.approx(5, rel=0.06)
    assert counts(rate_drop=1, skip_drop=0.75).mean() == pytest.approx(5, rel=0.25)
    assert (counts(one_drop=True) == 1).all()
