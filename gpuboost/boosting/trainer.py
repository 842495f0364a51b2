"""One fit's state on its device: margins, gradients and evaluation sets."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import zip_longest

import numpy as np

from gpuboost.backends import select_backend
from gpuboost.backends.replay import Repeated
from gpuboost.backends.state import Array
from gpuboost.boosting.custom import CustomObjective, custom_gradients
from gpuboost.boosting.learner import EvalState, Learner
from gpuboost.boosting.prediction import add_forest, predict_margin
from gpuboost.boosting.start import (
    check_evaluation_set,
    check_margins,
    check_params,
    count_outputs,
    make_targets,
    start_model,
)
from gpuboost.boosting.trees import TreeLearner
from gpuboost.data.info import RowInfo
from gpuboost.data.matrix import DMatrix, checked_matrix
from gpuboost.data.merging import widen
from gpuboost.memory import plan_fit
from gpuboost.metrics import make_metrics
from gpuboost.model.model import Model
from gpuboost.objectives import make_objective
from gpuboost.objectives.targets import Targets
from gpuboost.params import Params


class Trainer:
    """Boosts one model, or one for each of `folds`: the data's info under that fold's weights.

    `models` are those to go on from, if any. Every method but the constructor must be called
    with the backend activated.
    """

    def __init__(
        self,
        params: Params,
        data: DMatrix,
        models: list[Model],
        is_custom: bool = False,
        folds: list[RowInfo] | None = None,
        evals: Sequence[DMatrix] = (),
    ) -> None:
        self.given = checked_matrix(data, "dtrain")
        self.params, self._asked, self.is_custom = params, params, is_custom
        self.objective = make_objective(params)
        self.metrics = make_metrics(self.objective)
        check_params(self.objective, self.metrics, is_custom)
        self.backend = select_backend(params.device, data._table.home)
        self._watched: dict[int, tuple[DMatrix, RowInfo, EvalState]] = {}
        with self.backend.activate(params.nthread):
            try:
                self._start(models, folds, evals)
            except BaseException:
                self._free()
                raise

    def _start(
        self, models: list[Model], folds: list[RowInfo] | None, evals: Sequence[DMatrix]
    ) -> None:
        if models:
            schema = widen(models[0].schema, self.given._schema)
            data, models = self.given._like(schema), [each.widened(schema) for each in models]
        else:
            data = self.given._for_training()
        members = [
            make_targets(self.backend, data, info, "dtrain") for info in folds or [data._info]
        ]
        n_outputs = count_outputs(self.objective, members[0], self.is_custom)
        self.params = plan_fit(
            self.backend, self.params, data, evals, n_outputs, len(members), members
        )
        self.models = [
            start_model(self.params, self.objective, model, data, targets, self.is_custom)
            for model, targets in zip_longest(models, members)
        ]
        self.n_rounds = self.models[0].n_rounds
        self.train = self._begin_watching(data, members)
        self._watched[id(self.given)] = self.given, self.given._info, self.train
        self.gradients = self.backend.xp.empty((*self.train.margin.shape, 2), np.float32)
        self.learner = self._make_learner()
        is_replayable = self.objective.is_replayable and data._collective.size == 1
        self._differentiate = Repeated[None](self.backend, is_replayable)

    def close(self) -> None:
        """Complete the models and free the device's memory, even if a traceback holds on to us."""
        try:
            self.learner.flush()
        finally:
            vars(self.learner).clear()
            self._free()

    def _free(self) -> None:
        backend = self.backend
        vars(self).clear()
        backend.release()

    def training_margin(self) -> Array:
        """Return the current (n_outputs, n_rows) of the training data."""
        return self.margins(self.train)[0]

    def serves(self, data: DMatrix, params: Params) -> bool:
        """Whether this fit can go on with the given data and parameters."""
        same_data = data is self.given and data._info is self._watched[id(data)][1]
        return same_data and (
            params is self._asked
            or params
            == replace(self.params, learning_rate=params.learning_rate, given=params.given)
        )

    def _make_learner(self) -> Learner:
        if self.params.booster != "gblinear":
            return TreeLearner(self.params, self.models, self.train, self.gradients)
        from gpuboost.boosting.linear import LinearLearner

        return LinearLearner(self.params, self.models[0], self.train)

    def _predict(self, data: DMatrix) -> Array:
        base = data._info.base_margin
        margins = [predict_margin(self.backend, model, data._table, base) for model in self.models]
        return margins[0] if len(margins) == 1 else self.backend.xp.concatenate(margins)

    def _begin_watching(self, data: DMatrix, members: list[Targets]) -> EvalState:
        return EvalState(data, members, self._predict(data), self.n_rounds)

    def watch(self, given: DMatrix, name: str) -> EvalState:
        """Return an evaluation set's state, kept from round to round while its info stands."""
        known = self._watched.get(id(given))
        if known and known[1] is given._info:
            return known[2]
        self.learner.flush()
        data = checked_matrix(given, f"Evaluation set {name!r}")._like(self.models[0].schema)
        targets = make_targets(self.backend, data, data._info, f"Evaluation set {name!r}")
        check_evaluation_set(self.objective, self.models[0], targets, name, self.is_custom)
        watched = self._begin_watching(data, [targets])
        self.learner.watch(watched)
        check_margins(self.models[0], data)
        self._watched[id(given)] = given, given._info, watched
        return watched

    def margins(self, watched: EvalState) -> list[Array]:
        """Return each model's current (n_outputs, n_rows) on a watched set."""
        self.catch_up(watched)
        return self._by_model(watched.margin)

    def catch_up(self, watched: EvalState) -> None:
        if watched.n_rounds != self.n_rounds:
            self.learner.flush()
            if watched.n_rounds is None or self.models[0].linear is not None:
                watched.margin[...] = self._predict(watched.data)
            else:
                new = self.models[0].forest.take_rounds(range(watched.n_rounds, self.n_rounds))
                add_forest(self.backend, new, watched.data._table, watched.margin)
            watched.n_rounds = self.n_rounds

    def _by_model(self, array: Array) -> list[Array]:
        size = self.models[0].n_outputs
        return [array[start : start + size] for start in range(0, len(array), size)]

    def step(self, learning_rate: float, custom: CustomObjective | None = None) -> None:
        """Add one round. With a built-in objective this does not wait for the device."""
        margin = self.learner.training_margin(self.n_rounds)
        if margin is None:
            self.catch_up(self.train)
        if custom is not None:
            margin = self.train.margin if margin is None else margin
            custom_gradients(self.backend, custom, margin, self.given, self.gradients)
        elif margin is None:
            self._differentiate(self._find_gradients, self.train.margin)
        else:
            self._find_gradients(margin)
        self.learner.boost(self.gradients, self.n_rounds, learning_rate)
        self.n_rounds += 1

    def _find_gradients(self, margin: Array) -> None:
        outs = self._by_model(self.gradients)
        for own, targets, out in zip(self._by_model(margin), self.train.targets, outs, strict=True):
            self.objective.gradients(own, targets, self.n_rounds, out)
