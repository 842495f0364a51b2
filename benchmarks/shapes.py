"""Generated tables in the shapes of the usual benchmarks.

Targets mix interactions, steps and noise, so that trees are deep and uneven.
"""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

BINARY = {"objective": "binary:logistic"}


@dataclass(frozen=True)
class Shape:
    n_rows: int
    n_features: int
    params: dict[str, Any] = field(default_factory=dict)
    n_flags: int = 0
    missing: float = 0.0
    columns: str = "normal"  # Or "whole", or "skewed": long tails and many duplicates.
    offset: float = 0.0  # Makes a binary target imbalanced.

    def scaled(self, scale: float) -> "Shape":
        return replace(self, n_rows=max(int(self.n_rows * scale), 200))

    @property
    def training_params(self) -> dict[str, Any]:
        return {"eta": 0.1, "max_depth": 8, "max_bin": 256} | self.params


SHAPES = {
    "small": Shape(50_000, 50, BINARY | {"max_depth": 6}),
    "year": Shape(515_000, 90),
    "covtype": Shape(581_000, 54, {"objective": "multi:softprob", "num_class": 7}, n_flags=44),
    "higgs": Shape(11_000_000, 28, BINARY),
    "epsilon": Shape(400_000, 2000, BINARY),
    "bosch": Shape(1_000_000, 968, BINARY, missing=0.81, offset=-3),
    "airline": Shape(100_000_000, 13, BINARY, columns="whole"),
}


def _signal(values: Any, recipe: np.random.Generator) -> Any:
    total = 0.0
    for rank in range(1, 13):
        a, b, c = (values[:, int(column)] for column in recipe.integers(values.shape[1], size=3))
        step, slope = recipe.normal(size=2).tolist()
        term = (a > step) * b + a * c / 2 + abs(b - step) * slope
        total = total + term * (float(recipe.choice([-1, 1])) / rank**0.7)
    return total


def generate(shape: Shape, xp: Any = np, seed: int = 0, sample: int = 0) -> tuple[Any, Any]:
    """Return float32 features and labels. `seed` fixes the task, and `sample` the rows.

    NumPy makes the draws on any device, since the cuda extras leave out cuRAND.
    """
    draws = np.random.default_rng(1000 * seed + sample)
    x = xp.empty((shape.n_rows, shape.n_features), np.float32)
    y = xp.empty(shape.n_rows, np.float32)
    n_classes = shape.params.get("num_class", 1)
    step = (1 << 24) // shape.n_features
    for start in range(0, shape.n_rows, step):
        rows = slice(start, min(start + step, shape.n_rows))
        size = rows.stop - rows.start, shape.n_features
        values = xp.asarray(draws.standard_normal(size, dtype=np.float32))
        if shape.n_flags:
            values[:, -shape.n_flags :] = values[:, -shape.n_flags :] > 1.3
        absent = xp.asarray(draws.random(size, dtype=np.float32) < shape.missing)
        values = xp.where(absent, np.float32(0), values)
        recipe = np.random.default_rng(seed)
        scores = xp.stack([_signal(values, recipe) for _ in range(n_classes)])
        scores += xp.asarray(draws.standard_normal(scores.shape, dtype=np.float32)) + shape.offset
        if n_classes > 1:
            y[rows] = scores.argmax(axis=0)
        else:
            y[rows] = (
                scores[0] > 0 if shape.params.get("objective") == "binary:logistic" else scores[0]
            )
        if shape.columns == "whole":
            values = xp.rint(values * 2.0 ** (xp.arange(shape.n_features) % 9))
        elif shape.columns == "skewed":
            values = xp.floor(xp.exp(2 * values))
        x[rows] = xp.where(absent, np.float32(np.nan), values)
    return x, y


def loss_of(params: dict[str, Any], predicted: np.ndarray, y: np.ndarray) -> float:
    """Return the log loss of a classifier, or else the root mean squared error."""
    predicted = predicted.astype(np.float64)
    if "num_class" in params:
        return float(-np.log(predicted[np.arange(len(y)), y.astype(int)]).mean())
    if params.get("objective") == "binary:logistic":
        return float(-np.log(np.where(y > 0, predicted, 1 - predicted).clip(1e-16)).mean())
    return float(np.sqrt(np.mean((predicted - y) ** 2)))
