"""What a fit checks before its first round, and the model that it starts from."""

from dataclasses import replace

import numpy as np

from gpuboost.backends.protocol import Backend
from gpuboost.data.info import RowInfo
from gpuboost.data.matrix import DMatrix
from gpuboost.model.model import Model, model_params
from gpuboost.objectives import Objective
from gpuboost.objectives.targets import Targets
from gpuboost.params import Params


def make_targets(backend: Backend, data: DMatrix, info: RowInfo, name: str) -> Targets:
    targets = Targets(backend, data.collective, info)
    if not sum(targets.row_counts) or not data.num_col():
        raise ValueError(
            f"{name} has {sum(targets.row_counts)} rows and {data.num_col()} columns; "
            "it needs at least one of each."
        )
    if not targets.total_weight > 0:
        raise ValueError(f"weight of {name} is zero in every row, from row 0 on.")
    return targets


def count_outputs(objective: Objective, targets: Targets, is_custom: bool) -> int:
    params, label = objective.params, targets.info.label
    if is_custom and (params.num_class > 1 or params.num_target or label is None):
        return max(params.num_class, params.num_target, 1)
    n_outputs = objective.count_outputs(targets)
    if params.num_class > 1 and not objective.is_multiclass:
        raise ValueError(f"num_class needs a multi:* objective, not {params.objective}.")
    if params.num_target > 1 and params.num_target != n_outputs:
        raise ValueError(f"num_target is {params.num_target}, but there are {n_outputs} outputs.")
    return n_outputs


def start_model(
    params: Params,
    objective: Objective,
    model: Model | None,
    data: DMatrix,
    targets: Targets,
    is_custom: bool,
) -> Model:
    """Return `model` under these parameters, or else a new one of just an intercept."""
    n_outputs = count_outputs(objective, targets, is_custom)
    if not is_custom:
        objective.check(targets, n_outputs)
    kept = model_params(params)
    if model is not None:
        if n_outputs != model.n_outputs:
            raise ValueError(
                f"The model has {model.n_outputs} outputs, but the labels and parameters "
                f"call for {n_outputs}."
            )
        return replace(model, params=kept)
    estimates = params.boost_from_average and not is_custom
    if params.base_score is None and estimates:
        return Model(data.schema, kept, objective.estimate_intercept(targets))
    scores = np.array(params.base_score or [0.5])
    if len(scores) not in (1, n_outputs):
        raise ValueError(f"base_score has {len(scores)} values for {n_outputs} outputs.")
    return Model(data.schema, kept, objective.score_to_margin(np.resize(scores, n_outputs)))


def check_evaluation_set(
    objective: Objective, model: Model, targets: Targets, name: str, is_custom: bool
) -> None:
    if not is_custom:
        try:
            objective.check(targets, model.n_outputs)
        except ValueError as error:
            raise ValueError(f"Evaluation set {name!r}: {error}") from None
