"""A forest arranged for prediction."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True, eq=False)
class PackedForest:
    """Host arrays over all nodes. A leaf is its own left child, and no value leaves it.

    So every row may take the same number of steps. A step goes to `left`, plus 1 if the value
    reaches the threshold, is a category in the node's set, or is missing and not `missing_left`.
    """

    roots: np.ndarray  # intp (n_trees)
    depths: np.ndarray  # int32 (n_trees)
    outputs: np.ndarray  # int32 (n_trees): the first output a tree adds to.
    left: np.ndarray  # intp
    feature: np.ndarray  # intp; 0 at leaves.
    threshold: np.ndarray  # float64; NaN at leaves and categorical splits.
    missing_left: np.ndarray  # bool; true at leaves.
    value: np.ndarray  # float64 (n_nodes, leaf_size), times the tree's weight.
    set_offsets: np.ndarray  # int64 (n_nodes + 1); an empty span marks a numeric split.
    set_words: np.ndarray  # uint32


def as_thresholds(thresholds: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """Return thresholds of `dtype` that the same values of that type reach."""
    with np.errstate(over="ignore"):
        rounded = thresholds.astype(dtype)
        return np.where(rounded < thresholds, np.nextafter(rounded, dtype.type(np.inf)), rounded)
