"""Data and comparisons that many tests share."""

from dataclasses import fields

import numpy as np

import gpuboost as gb


def low_cardinality(n_rows=600, n_features=6, levels=20, missing=0.0, seed=0):
    """Return whole-numbered features and a noisy target; every method cuts them alike."""
    rng = np.random.default_rng(seed)
    x = rng.integers(levels, size=(n_rows, n_features)).astype(np.float32)
    columns = x[:, np.arange(4) % n_features] / levels
    signal = (
        3 * columns[:, 0] * columns[:, 1] + np.sin(9 * columns[:, 2]) + np.cos(40 * columns[:, 3])
    )
    x[rng.random(x.shape) < missing] = np.nan
    return x, signal - signal.mean() + rng.standard_normal(n_rows) / 2


def fit(x, y, params=None, rounds=3, **matrix):
    """Train on the CPU unless `params` names a device."""
    return gb.train({"device": "cpu"} | (params or {}), gb.DMatrix(x, y, **matrix), rounds)


def assert_same_trees(first, second):
    """Two boosters hold the same model, bit for bit."""
    np.testing.assert_array_equal(first._model.intercept, second._model.intercept)
    for entry in fields(first._model.forest):
        np.testing.assert_array_equal(
            getattr(first._model.forest, entry.name),
            getattr(second._model.forest, entry.name),
            err_msg=entry.name,
        )
