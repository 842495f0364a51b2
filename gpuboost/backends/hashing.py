"""Counter-based random numbers: a draw depends on its key and index, never on earlier draws.

Twin: kernels/hashing.cuh.
"""

from enum import IntEnum
from typing import Any

import numpy as np

_STEP = np.uint64(0x9E3779B97F4A7C15)


class Stream(IntEnum):
    """What a key is used for, so that different uses of one seed are independent."""

    ROWS = 1
    TREE_FEATURES = 2
    LEVEL_FEATURES = 3
    NODE_FEATURES = 4
    DROPOUT = 5
    CUTS = 6
    PAIRS = 7
    COORDINATES = 8


def mix(key: Any, index: Any) -> Any:
    """Return output number `index` of the SplitMix64 generator started at `key`.

    Both are uint64 arrays, or NumPy scalars beside one array; they broadcast.
    """
    bits = key + (index + np.uint64(1)) * _STEP
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))


def uniform(key: Any, index: Any) -> Any:
    """Return float64 draws in (0, 1)."""
    return ((mix(key, index) >> np.uint64(12)).astype(np.float64) + 0.5) * 2.0**-52


def derive(key: Any, *path: Any) -> np.ndarray:
    """Return host uint64 keys, at least 1-D, from a seed or keys and a path of integer indices."""
    keys = np.atleast_1d(np.uint64(key % 2**64) if isinstance(key, int) else key)
    for index in path:
        keys = mix(keys, np.atleast_1d(index).astype(np.uint64))
    return keys
