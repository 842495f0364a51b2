import math

import numpy as np
import pytest

from gpuboost.backends import CPU
from gpuboost.collective import SOLO


def exact_sum(backend, values):
    return backend.to_host(backend.exact_sum(backend.to_device(values), SOLO))


@pytest.mark.parametrize("scale", [1e-300, 1.0, 1e300])
def test_sums_are_accurate_and_ignore_order_and_backend(backend, scale):
    rng = np.random.default_rng(0)
    values = rng.standard_normal((3, 5000)) * np.exp(rng.uniform(-8, 0, 5000)) * scale
    totals = exact_sum(backend, values)
    np.testing.assert_array_equal(totals, exact_sum(CPU, rng.permuted(values, axis=1)))
    np.testing.assert_allclose(
        totals, [math.fsum(row) for row in values], rtol=1e-6 if scale < 1 else 1e-14
    )


def test_empty_zero_and_non_finite_rows(backend):
    assert exact_sum(backend, np.empty((2, 0))).tolist() == [0, 0]
    values = np.array([[0, -0.0], [1, np.inf], [np.nan, np.inf], [0.25, -1]])
    np.testing.assert_array_equal(exact_sum(backend, values), [0, np.inf, np.nan, -0.75])
