"""DART: a round may ignore some earlier trees, and then shares their weight."""

import numpy as np

from gpuboost.backends.hashing import Stream, derive, uniform
from gpuboost.params import Params


def drops_trees(params: Params) -> bool:
    return (params.rate_drop > 0 or params.one_drop) and params.skip_drop < 1


def choose_dropped(params: Params, round_index: int, weights: np.ndarray) -> np.ndarray:
    """Return bool (n_trees): the trees that this round's gradients ignore."""
    key = derive(params.seed, round_index, -1, Stream.DROPOUT)
    draws = uniform(key, np.arange(len(weights) + 2, dtype=np.uint64))
    skip, pick, draws = draws[0], draws[1], draws[2:]
    if not len(weights) or skip < params.skip_drop:
        return np.zeros(len(weights), bool)
    odds = weights / weights.mean() if params.sample_type == "weighted" else np.ones(len(weights))
    dropped = draws < params.rate_drop * odds
    if params.one_drop and not dropped.any():
        running = odds.cumsum()
        dropped[running.searchsorted(pick * running[-1])] = True
    return dropped


def reweigh(params: Params, weights: np.ndarray, dropped: np.ndarray, rate: float) -> np.ndarray:
    """Return the weights after a round whose trees, at the end of `weights`, had this rate."""
    count = int(dropped.sum())
    if not count:
        return weights
    share = count if params.normalize_type == "tree" else 1
    factors = np.full(len(weights), 1 / (share + rate))
    factors[: len(dropped)] = np.where(dropped, share / (share + rate), 1)
    return weights * factors
