"""What a model is measured against: the best prediction that ignores the features."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from gpuboost.booster import Booster
from gpuboost.data.matrix import DMatrix
from gpuboost.training import train

_OFFSET_ROUNDS = 60  # With offsets there is no formula for the constant, so Newton steps find it.


def require_offset(booster: Booster, base_margin: Any) -> None:
    """Refuse to score, without their offsets, rows for a model that was fitted with some."""
    if booster._model.has_offset and base_margin is None:
        raise ValueError(
            "The model was fitted with base_margin, so scoring it needs base_margin too. Pass "
            "zeros if these labels are for an offset of 0."
        )


def constant_model(booster: Booster, data: DMatrix) -> tuple[Booster, DMatrix]:
    """Return the constant that fits these rows under the model's loss, and the rows as it reads
    them. Their offsets count, as they do for the model."""
    blank = DMatrix(np.zeros((data.num_row(), 1), np.float32))
    blank._info = replace(data._info, n_features=1, feature_weights=None)
    names = {"objective", "num_class", *booster._objective.parameters} - {"scale_pos_weight"}
    params = {name: getattr(booster._params, name) for name in names & booster._params.given}
    params |= {"device": "cpu", "learning_rate": 1, "min_child_weight": 0, "verbosity": 0}
    fitted = train(params, blank, 0 if data._info.base_margin is None else _OFFSET_ROUNDS)
    constant = Booster({"device": "cpu"}, model_file=booster)  # Metrics read its parameters.
    constant._model = fitted._model
    return constant, blank


def constant_scores(booster: Booster, data: DMatrix, metrics: Sequence[str]) -> dict[str, float]:
    constant, blank = constant_model(booster, data)
    return constant.score(blank, metrics)
