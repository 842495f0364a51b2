"""The prediction kernel, held against its twin for each way of sharing out rows and trees."""

import numpy as np
import pytest

import gpuboost as gb
from gpuboost.backends import CPU

MODELS = {
    "one-output": {},
    "classes": {"objective": "multi:softprob", "num_class": 3},
    "vector-leaves": {
        "objective": "multi:softprob",
        "num_class": 3,
        "multi_strategy": "multi_output_tree",
    },
}


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    ("n_rows", "n_features", "n_categories"),
    [(1, 4, 0), (600, 4, 0), (600, 9, 20), (150, 9, 70), (70, 300, 0), (40, 600, 20)],
)
def test_margins_and_leaves_equal_their_twin(cuda, n_rows, n_features, n_categories, dtype, model):
    rng = np.random.default_rng(0)
    x = rng.standard_normal((600, 4)).astype(dtype)
    x[:, 1] = rng.integers(-2, 3, len(x)) * np.finfo(dtype).smallest_subnormal
    x[:, 2] = rng.integers(n_categories or 5, size=len(x))
    y = ((x[:, 0] > 0) + (x[:, 1] < 0) + x[:, 2]) % 3
    x[rng.random(x.shape) < 0.1] = np.nan
    x = np.pad(x, [(0, 0), (n_features - 4, 0)])
    types = ["q"] * (n_features - 2) + ["c" if n_categories else "q", "q"]
    params = MODELS[model] | {"device": "cpu", "max_depth": 4}
    rounds = 13 if model == "classes" else 37  # More trees than a block's teams take at once.
    forest = gb.train(params, gb.DMatrix(x, y, feature_types=types), rounds)._model.forest
    assert bool(len(forest.set_words)) == bool(n_categories)
    x[:7, -2] = -1, -0.0, -np.finfo(dtype).smallest_subnormal, 31.5, 32, 1e10, np.inf
    start = rng.standard_normal((3 if MODELS[model] else 1, n_rows))

    def predict(backend):
        with backend.activate():
            values, margin = backend.to_device(x[:n_rows]), backend.to_device(start.copy())
            predictor = forest.predictor(backend)
            predictor.add_margins(values, margin)
            return backend.to_host(margin), backend.to_host(predictor.leaves(values))

    for actual, expected in zip(predict(cuda), predict(CPU), strict=True):
        np.testing.assert_array_equal(actual, expected, strict=True)
