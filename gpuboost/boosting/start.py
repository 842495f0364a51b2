"""What a fit checks before its first round, and the model that it starts from."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

import numpy as np

from gpuboost.backends import CPU
from gpuboost.backends.protocol import Backend
from gpuboost.data.checks import check_bins
from gpuboost.data.info import RowInfo
from gpuboost.data.matrix import DMatrix
from gpuboost.metrics import Metric
from gpuboost.model.model import Linear, Model, model_params
from gpuboost.objectives import Objective
from gpuboost.objectives.targets import Targets
from gpuboost.params import PARAMETERS, Params, warn_ignored
from gpuboost.params.kinds import GROWING_UPDATERS, LINEAR_UPDATERS
from gpuboost.params.table import LOSS, TREES


def check_params(objective: Objective, metrics: Sequence[Metric], is_custom: bool) -> None:
    """Before new rounds: refuse to revise instead, and warn of parameters with nothing to do."""
    params = objective.params
    is_linear = not TREES.holds(params)
    updaters = set(params.updater.split(",")) if params.updater else set()
    suited = updaters.intersection(LINEAR_UPDATERS if is_linear else GROWING_UPDATERS)
    if params.process_type == "update":
        raise ValueError("process_type='update' works in train, fit and update, and not in cv.")
    if not is_linear and not suited and updaters.difference(LINEAR_UPDATERS):
        raise ValueError(
            f"updater={params.updater!r} grows no trees; to revise those of xgb_model, set "
            "process_type='update'."
        )
    read = set(objective.parameters).union(*(metric.parameters for metric in metrics))
    if is_custom:  # It weighs the rows itself.
        read.discard("scale_pos_weight")
    needs = {name: PARAMETERS[name].metadata["scope"].wording for name in params.idle}
    for name in params.given - read:
        entry = PARAMETERS[name]
        if getattr(params, name) == entry.default:
            continue
        if entry.metadata["scope"] is LOSS:
            needs[name] = LOSS.wording
        elif name == "max_delta_step" and is_linear:
            needs[name] = TREES.wording
        elif name == "updater" and not suited:
            needs[name] = "another booster"
    warn_ignored([f"{name} (it needs {needs[name]})" for name in sorted(needs)], params.verbosity)


def make_targets(backend: Backend, data: DMatrix, info: RowInfo, name: str) -> Targets:
    targets = Targets(backend, data._collective, info)
    check_rows(targets, name)
    return targets


def check_rows(targets: Targets, name: str) -> None:
    n_rows = sum(targets.row_counts)
    if not n_rows or not targets.info.n_features:
        raise ValueError(
            f"{name} has {n_rows} rows and {targets.info.n_features} columns; "
            "it needs at least one of each."
        )
    if not targets.total_weight > 0:
        raise ValueError(f"weight of {name} is zero in every row, from row 0 on.")


def count_outputs(objective: Objective, targets: Targets, is_custom: bool) -> int:
    params = objective.params
    if is_custom and (params.num_class > 1 or params.num_target or targets.info.label is None):
        return max(params.num_class, params.num_target, 1)
    if params.num_class > 1 and not objective.is_multiclass:
        raise ValueError(f"num_class needs a multi:* objective, not {params.objective}.")
    n_outputs = objective.count_outputs(targets)
    if params.num_target > 1 and params.num_target != n_outputs:
        raise ValueError(f"num_target is {params.num_target}, but there are {n_outputs} outputs.")
    return n_outputs


def _has_offsets(targets: Targets) -> bool:
    """A worker without rows may have none."""
    return any(targets.collective.gather(targets.info.base_margin is not None))


def _require_offsets(model: Model, targets: Targets) -> None:
    if model.has_offset and not targets.derive(_has_offsets):
        raise ValueError(
            "The model is trained with base_margin, so these rows need theirs too; "
            "pass zeros if that is their offset."
        )


def check_margins(model: Model, data: DMatrix) -> None:
    """Refuse bins from which the trees that a fit goes on from cannot give exact margins."""
    if model.forest.n_trees:
        check_bins(data._table, model.schema, model.splits)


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
    has_offset = targets.derive(_has_offsets)
    if model is None:
        model = Model(data._schema, {}, np.zeros(n_outputs))
        if not has_offset:
            model = _with_intercept(model, objective, targets, is_custom)
    elif n_outputs != model.n_outputs:
        raise ValueError(
            f"The model has {model.n_outputs} outputs, but the labels and parameters "
            f"call for {n_outputs}."
        )
    _require_offsets(model, targets)
    check_margins(model, data)
    # Offsets take the intercept's place, so the trees never see one.
    intercept = np.zeros(n_outputs) if has_offset else model.intercept
    targets.loss_states = {model.n_rounds: model.position_bias}
    return replace(
        model,
        params=model_params(params),
        intercept=intercept,
        has_offset=has_offset,
        calibration={},
        loss_states=targets.loss_states,
    )


def _with_intercept(model: Model, objective: Objective, targets: Targets, is_custom: bool) -> Model:
    params = objective.params
    if params.base_score is None and params.boost_from_average and not is_custom:
        intercept = objective.estimate_intercept(targets)
    else:
        scores = np.array(params.base_score or [0.5])
        if len(scores) not in (1, model.n_outputs):
            raise ValueError(f"base_score has {len(scores)} values for {model.n_outputs} outputs.")
        intercept = objective.score_to_margin(np.resize(scores, model.n_outputs))
    if TREES.holds(params) or model.n_outputs == 1:
        return replace(model, intercept=intercept)
    # XGBoost's linear model has one intercept for all outputs, which is what an offset replaces.
    shared = np.full_like(intercept, intercept[0])
    weights = np.zeros((model.schema.n_features, model.n_outputs))
    return replace(model, intercept=shared, linear=Linear(weights, intercept - shared, 0))


def blank_model(objective: Objective, data: DMatrix) -> Model:
    """Return the model that a custom objective's first round on `data` would start from."""
    targets = Targets(CPU, data._collective, data._info)
    return start_model(objective.params, objective, None, data, targets, is_custom=True)


@contextmanager
def naming_set(name: str) -> Iterator[None]:
    """Say in an error which evaluation set it is about."""
    try:
        yield
    except ValueError as error:
        raise type(error)(f"Evaluation set {name!r}: {error.args[0]}", *error.args[1:]) from None


def check_evaluation_set(
    objective: Objective, model: Model, targets: Targets, name: str, is_custom: bool
) -> None:
    with naming_set(name):
        _require_offsets(model, targets)
        if not is_custom:
            objective.check(targets, model.n_outputs)
