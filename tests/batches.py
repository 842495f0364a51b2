"""Tables in parts, for the tests of streaming, paging and Dask."""

from itertools import pairwise

import numpy as np
import pandas as pd

import gpuboost as gb

SAMPLED = {"max_depth": 4, "subsample": 0.7, "colsample_bynode": 0.8, "seed": 3}


class Batches(gb.DataIter):
    """Yields a list of keyword dicts, or what a function returns for the number of the pass."""

    def __init__(self, parts, **options):
        super().__init__(**options)
        self.parts, self.passes, self.left = parts, 0, None

    def reset(self):
        self.left = None

    def next(self, input_data):
        if self.left is None:
            self.passes += 1
            self.left = iter(self.parts(self.passes) if callable(self.parts) else self.parts)
        for batch in self.left:
            input_data(**batch)
            return True
        return False


def split(borders, **fields):
    rows = [slice(start, stop) for start, stop in pairwise(borders)]
    return [{name: values[part] for name, values in fields.items()} for part in rows]


def mixed_frame(n_rows):
    """Return features, labels and weights. The text column's last value shows only at the end."""
    rng = np.random.default_rng(0)
    codes = np.append(rng.integers(1, 9, n_rows - 40), np.zeros(40, int))
    x = pd.DataFrame(
        {
            "real": rng.standard_normal(n_rows),
            "word": pd.Series(np.array([*"abcdefgh", None])[codes], dtype="string"),
            "gappy": np.where(rng.random(n_rows) < 0.3, np.nan, rng.random(n_rows)),
            "flag": (np.arange(n_rows) >= n_rows - 3).astype(np.int8),
        }
    )
    y = x["real"] + np.cos(2 * codes) + x["gappy"].fillna(2) + 9 * x["flag"] - 1
    return x, y.to_numpy(), rng.random(n_rows) + 0.5
