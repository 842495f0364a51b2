"""What a Booster holds: its parameters, its model, and the fit that is adding to it."""

from __future__ import annotations

import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from typing import Any
from weakref import WeakKeyDictionary

from gpuboost.backends.protocol import Backend
from gpuboost.backends.state import Array
from gpuboost.boosting.custom import CustomObjective
from gpuboost.boosting.dropout import drops_trees
from gpuboost.boosting.margins import Margins
from gpuboost.boosting.refresh import Reviser
from gpuboost.boosting.start import blank_model, check_evaluation_set, check_rows
from gpuboost.boosting.trainer import Trainer
from gpuboost.data.matrix import DMatrix
from gpuboost.data.schema import Schema
from gpuboost.metrics import Metric, make_metrics, score_margin
from gpuboost.model.model import Model
from gpuboost.objectives import Objective, complete_params, make_objective
from gpuboost.params import Params


class BoosterState:
    """Lets one thread train or load while others predict: they get a model that stands still."""

    _params: Params

    def __init__(self, blank_schema: Schema | None) -> None:
        """With `blank_schema`, the base score is predicted until there is a model."""
        self._lock = threading.RLock()  # Held during a round, and whenever the state below changes.
        self._given: dict[str, Any] = {}  # The parameters set on this object.
        self._inherited: dict[str, Any] = {}  # Those that came with its model.
        self._stored_model: Model | None = None
        self._blank_schema = blank_schema
        self._attributes: dict[str, str] = {}
        self._known_objective: Objective | None = None
        self._metrics: list[Metric] | None = None
        self._trained_on: str | None = None
        self.worker_rank = 0
        # Set from a fit's first round until it ends.
        self._trainer: Trainer | None = None
        self._reviser: Reviser | None = None  # In the trainer's place under process_type="update".
        self._margins: WeakKeyDictionary[DMatrix, Margins] = WeakKeyDictionary()

    def _copy_from(self, other: BoosterState) -> None:
        with other._lock:
            self._given = dict(other._given)
            self._inherited = other._inherited
            self._attributes = dict(other._attributes)
            self._blank_schema = self._blank_schema or other._blank_schema
            self._trained_on = other._trained_on
            self._stored_model = replace(other._model) if other._is_trained else None

    def _set_params(self, new: dict[str, Any]) -> None:
        with self._lock:
            resolved = complete_params(self._inherited | self._given | new)
            # A schedule's rates are no part of the model, and a round should not pay for them.
            if self._trainer is None or new.keys() != {"learning_rate"}:
                if self._stored_model is not None:
                    self._model.adopt(resolved)
                self._known_objective = self._metrics = None
            self._params = resolved
            self._given |= new

    @property
    def _is_trained(self) -> bool:
        """Whether there is a model yet, trained or loaded."""
        return self._stored_model is not None

    @property
    def _model(self) -> Model:
        """The model with every finished round in it. A running fit adds to it."""
        with self._lock:
            if self._stored_model is None:
                raise ValueError("This Booster has no model yet: train it, or call load_model.")
            if self._trainer is not None:
                with self._trainer.backend.activate():
                    self._trainer.learner.flush()
            return self._stored_model

    @_model.setter
    def _model(self, model: Model) -> None:
        with self._lock:
            self._end_fit()
            self._stored_model = model
            self._inherited = model.params
            self._set_params({})

    @property
    def _objective(self) -> Objective:
        """The loss that the parameters name."""
        with self._lock:
            if self._known_objective is None:
                self._known_objective = make_objective(self._params)
            return self._known_objective

    def _snapshot(self, iteration_range: tuple[int, int] | None = None) -> tuple[Model, Objective]:
        """Return a model that no other thread's round or load changes, and its objective."""
        with self._lock:
            model = self._model if self._trainer is None else replace(self._model)
            return model.in_range(iteration_range), self._objective

    @property
    def _rewrites_rounds(self) -> bool:
        """Whether a round changes earlier ones, so that a slice is no earlier model."""
        return self._params.booster == "gblinear" or drops_trees(self._params)

    @property
    def _schema(self) -> Schema | None:
        return self._stored_model.schema if self._stored_model else self._blank_schema

    # Training.

    @property
    def _is_fitting(self) -> bool:
        return self._trainer is not None or self._reviser is not None

    @contextmanager
    def _training_on(
        self, dtrain: DMatrix, is_custom: bool, evals: Sequence[DMatrix] = ()
    ) -> Iterator[Trainer]:
        """Yield the trainer for `dtrain`, with its device active, for a round or less."""
        with self._lock:
            if self._trainer is None or not self._trainer.serves(dtrain, self._params):
                models = [self._model] if self._is_trained else []
                self._end_fit()
                self._trainer = Trainer(self._params, dtrain, models, is_custom, evals=evals)
                self._begin(self._trainer.models[0], dtrain, self._trainer.backend)
            try:
                with self._trainer.backend.activate(self._params.nthread):
                    yield self._trainer
            except BaseException:
                with suppress(Exception):  # The first error is the one to report.
                    self._end_fit()  # A round cut short leaves margins that no model has.
                raise

    def _begin(self, model: Model, dtrain: DMatrix, backend: Backend) -> None:
        self._stored_model = model
        self._trained_on = backend.name
        self.worker_rank = dtrain._collective.rank
        self._attributes.pop("best_iteration", None)
        self._attributes.pop("best_score", None)

    def _drop_last_rounds(self, count: int) -> None:
        """Take back rounds that were queued before a callback asked to stop."""
        if count:
            with self._lock:
                self._model = self._model.take_rounds(range(self._model.n_rounds - count))

    def _end_fit(self) -> None:
        with self._lock:
            trainer = self._trainer
            self._trainer = self._reviser = None
            self._margins.clear()
            if trainer is not None:
                with trainer.backend.activate():
                    trainer.close()

    def _add_round(self, dtrain: DMatrix, fobj: CustomObjective | None) -> None:
        if self._params.process_type == "update":
            with self._lock:
                self._revise(dtrain, fobj)
            return
        with self._training_on(dtrain, fobj is not None) as trainer:
            trainer.step(self._params.learning_rate, fobj)

    def _revise(self, dtrain: DMatrix, fobj: CustomObjective | None) -> None:
        if self._reviser is None:
            self._end_fit()
            self._reviser = Reviser(self._objective, self._stored_model, dtrain, fobj is not None)
            self._begin(self._reviser.model, dtrain, self._reviser.backend)
        self._stored_model = self._reviser.step(self._params, dtrain, fobj)

    # Margins and scores.

    def _predicting(
        self, data: DMatrix, iteration_range: tuple[int, int] | None
    ) -> tuple[Model, Objective]:
        if self._stored_model is None and self._blank_schema is not None:
            return blank_model(self._objective, data), self._objective
        return self._snapshot(iteration_range)

    @contextmanager
    def _following(
        self, data: DMatrix, iteration_range: tuple[int, int] | None, validate: bool = True
    ) -> Iterator[tuple[Model, Objective, Margins]]:
        """Yield the model and the matrix's margins, with their device active.

        During a fit the margins are kept for the next call, and so the lock is held.
        """
        with ExitStack() as stack:
            stack.enter_context(self._lock)
            model, objective = self._predicting(data, iteration_range)
            keeps = (
                self._is_fitting and not self._rewrites_rounds and not any(iteration_range or ())
            )
            margins = self._margins.get(data) if keeps else None
            if not keeps:
                stack.close()
            if margins is None or not margins.describes(data):
                margins = Margins(objective.params.device, model, data, validate)
            if keeps and validate:
                self._margins[data] = margins
            with margins.backend.activate(objective.params.nthread):
                yield model, objective, margins

    @contextmanager
    def _margin_of(
        self, data: DMatrix, iteration_range: tuple[int, int] | None, validate: bool
    ) -> Iterator[tuple[Objective, Backend, Array]]:
        """A running fit has the training data's margins at hand."""
        with self._lock:
            trainer = self._trainer
            if trainer and trainer.serves(data, self._params) and not any(iteration_range or ()):
                with trainer.backend.activate(self._params.nthread):
                    yield self._objective, trainer.backend, trainer.training_margin().copy()
                return
        with self._following(data, iteration_range, validate) as (model, objective, margins):
            yield objective, margins.backend, margins.under(model).copy()

    def _score(
        self,
        data: DMatrix,
        name: str,
        metrics: list[Metric] | None,
        iteration_range: tuple[int, int],
        is_custom: bool,
    ) -> dict[str, float]:
        with self._following(data, iteration_range) as (model, objective, margins):
            if metrics is None:
                metrics = self._metrics = self._metrics or make_metrics(objective)
            is_custom |= self._trainer is not None and self._trainer.is_custom
            check_rows(margins.targets, name)
            check_evaluation_set(objective, model, margins.targets, name, is_custom)
            return score_margin(metrics, margins.under(model), margins.targets)
