"""How much a model uses each feature."""

from typing import Any

import numpy as np

from gpuboost.model.dump import read_feature_map
from gpuboost.model.model import Model

IMPORTANCE_TYPES = ("weight", "gain", "cover", "total_gain", "total_cover")


def _scores(model: Model, importance_type: str) -> tuple[np.ndarray, np.ndarray]:
    """Return the features in use, and their scores: (used) or, if linear, maybe (used, outputs)."""
    if model.linear is not None:
        if importance_type != "weight":
            raise ValueError(
                f"importance_type must be 'weight' for gblinear, not {importance_type!r}."
            )
        weights = model.linear.weights
        return np.arange(len(weights)), weights[:, 0] if model.n_outputs == 1 else weights
    if importance_type not in IMPORTANCE_TYPES:
        raise ValueError(
            f"importance_type must be one of {', '.join(IMPORTANCE_TYPES)}, "
            f"not {importance_type!r}."
        )
    forest = model.forest
    is_split = forest.left >= 0
    used, which, counts = np.unique(
        forest.feature[is_split], return_inverse=True, return_counts=True
    )
    if importance_type == "weight":
        return used, counts.astype(np.float64)
    terms = forest.gain if importance_type.endswith("gain") else forest.cover
    totals = np.bincount(which, terms[is_split], len(used))
    return used, totals if importance_type.startswith("total") else totals / counts


def get_score(model: Model, fmap: Any = "", importance_type: str = "weight") -> dict[str, Any]:
    """Return the score of each feature in use, by name."""
    schema = read_feature_map(model.schema, fmap)
    used, scores = _scores(model, importance_type)
    return dict(zip(map(schema.name_of, used.tolist()), scores.tolist(), strict=True))


def feature_importances(model: Model, importance_type: str | None = None) -> np.ndarray:
    """Return every feature's share of the scores: gain by default, or gblinear's coefficients.

    The magnitudes sum to 1, or are all 0. A linear model of K outputs gives (n_features, K).
    """
    used, scores = _scores(model, importance_type or ("weight" if model.linear else "gain"))
    shares = np.zeros((model.schema.n_features, *scores.shape[1:]))
    shares[used] = scores / (np.abs(scores).sum() or 1)
    return shares
