"""Booster: a model with its parameters, as users handle it."""

from __future__ import annotations

import json
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from gpuboost.backends.protocol import Backend
from gpuboost.backends.state import Array
from gpuboost.boosting.dropout import choose_dropped, drops_trees
from gpuboost.boosting.evaluation import CustomMetric, fetch, measure
from gpuboost.boosting.prediction import predict_leaves, predict_margin, prediction_backend
from gpuboost.boosting.start import make_targets
from gpuboost.boosting.trainer import CustomObjective, Trainer
from gpuboost.data.info import RowInfo
from gpuboost.data.matrix import DMatrix
from gpuboost.data.reading import read_like
from gpuboost.data.table import Table
from gpuboost.files import write_atomically
from gpuboost.metrics import make_metric, make_metrics, score_margin
from gpuboost.model.inspection import Inspection
from gpuboost.model.model import MODEL_PARAMS, Model
from gpuboost.objectives import Objective, make_objective
from gpuboost.output import by_row, output_home, to_output
from gpuboost.params import PARAMETERS, Given, read_params, resolve_params

ModelSource = str | os.PathLike[str] | bytes | bytearray


class Booster(Inspection):
    """A boosted model. Given `cache`, it can predict its base score before the first round."""

    def __init__(
        self,
        params: Given | None = None,
        cache: Sequence[DMatrix] | None = None,
        model_file: Booster | ModelSource | None = None,
    ) -> None:
        self._values: dict[str, Any] = {}
        self._model: Model | None = None
        self._attributes: dict[str, str] = {}
        self._trainer: Trainer | None = None
        self._objective: Objective | None = None
        self._starts_blank = bool(cache)
        self.worker_rank = 0
        if isinstance(model_file, Booster):
            self._values, self._attributes = dict(model_file._values), model_file.attributes()
            self._model = replace(model_file.model) if model_file.is_trained else None
        elif model_file is not None:
            self.load_model(model_file)
        self.set_param(params or {})

    # Parameters and attributes.

    def set_param(self, params: Given | str, value: Any = None) -> None:
        """Set one parameter by name, or several from a dict or a list of pairs."""
        new = read_params({params: value} if isinstance(params, str) else params)
        resolved = resolve_params(self._values | new)
        if new.keys() != {"learning_rate"}:
            if self._model is not None:
                self.model.adopt(resolved)
            self._objective = None
        self.params = resolved
        self._values |= new

    def save_config(self) -> str:
        """Return JSON: the parameters that were set, the values of all, and XGBoost's summary."""
        effective = {name: getattr(self.params, name) for name in PARAMETERS}
        learner: dict[str, Any] = {"objective": {"name": self.params.objective}}
        if self._model is not None:
            learner["learner_model_param"] = {
                "base_score": str(self.objective.margin_to_score(self._model.intercept).tolist()),
                "num_class": str(self.params.num_class),
                "num_feature": str(self.num_features()),
            }
        return json.dumps({"given": self._values, "effective": effective, "learner": learner})

    def load_config(self, config: str) -> None:
        self.set_param(json.loads(config)["given"])

    def attr(self, key: str) -> str | None:
        return self._attributes.get(key)

    def attributes(self) -> dict[str, str]:
        return dict(self._attributes)

    def set_attr(self, **attributes: Any) -> None:
        """Store text with the model; None removes a key."""
        for key, value in attributes.items():
            if value is None:
                self._attributes.pop(key, None)
            else:
                self._attributes[key] = str(value)

    def _early_stopping_result(self, key: str) -> str:
        if key not in self._attributes:
            raise AttributeError(f"{key} is only defined when early stopping is used.")
        return self._attributes[key]

    @property
    def best_iteration(self) -> int:
        return int(self._early_stopping_result("best_iteration"))

    @best_iteration.setter
    def best_iteration(self, iteration: int) -> None:
        self.set_attr(best_iteration=iteration)

    @property
    def best_score(self) -> float:
        return float(self._early_stopping_result("best_score"))

    @best_score.setter
    def best_score(self, score: float) -> None:
        self.set_attr(best_score=score)

    # The model.

    @property
    def is_trained(self) -> bool:
        return self._model is not None

    @property
    def model(self) -> Model:
        """The model with every finished round in it."""
        if self._model is None:
            raise ValueError("This Booster has no model yet: train it, or call load_model.")
        if self._trainer is not None:
            with self._trainer.backend.activate():
                self._trainer.learner.flush()
        return self._model

    @model.setter
    def model(self, model: Model) -> None:
        self.reset()
        self._model = model

    @property
    def objective(self) -> Objective:
        if self._objective is None:
            self._objective = make_objective(self.params)
        return self._objective

    @property
    def rewrites_rounds(self) -> bool:
        """Whether a round changes earlier ones, so that slicing does not give an earlier model."""
        return self.params.booster == "gblinear" or drops_trees(self.params)

    def num_boosted_rounds(self) -> int:
        if self._trainer is not None:
            return self._trainer.n_rounds
        return self.model.n_rounds if self.is_trained else 0

    def num_features(self) -> int:
        return self.model.schema.n_features

    @property
    def feature_names(self) -> list[str] | None:
        return self._model and self._model.schema.feature_names  # type: ignore[return-value]

    @feature_names.setter
    def feature_names(self, names: Sequence[str] | None) -> None:
        self._edit_schema(feature_names=None if names is None else list(names))

    @property
    def feature_types(self) -> list[str] | None:
        return self._model and self._model.schema.feature_types  # type: ignore[return-value]

    @feature_types.setter
    def feature_types(self, types: Sequence[str] | None) -> None:
        self._edit_schema(feature_types=None if types is None else list(types))

    def _edit_schema(self, **changes: Any) -> None:
        self.model = replace(self.model, schema=replace(self.model.schema, **changes))

    def copy(self) -> Booster:
        return Booster(model_file=self)

    def __copy__(self) -> Booster:
        return self.copy()

    def __getitem__(self, rounds: int | slice) -> Booster:
        """Return a model of one round, or of a slice of them."""
        count = self.num_boosted_rounds()
        if isinstance(rounds, slice) and (rounds.stop or 0) > count:
            raise IndexError(f"The slice ends at round {rounds.stop}, but the model has {count}.")
        chosen = range(count)[rounds]
        part = self.copy()
        part.model = self.model.take_rounds(
            chosen if isinstance(chosen, range) else range(chosen, chosen + 1)
        )
        part.set_attr(best_iteration=None, best_score=None)
        return part

    def __iter__(self) -> Iterator[Booster]:
        return (self[index] for index in range(self.num_boosted_rounds()))

    # Files.

    def save_raw(self, raw_format: str = "ubj") -> bytearray:
        """Return the model in XGBoost's format, as "ubj" or "json"."""
        from gpuboost.model.file import encode_model

        return bytearray(encode_model(self.model, self._attributes, raw_format))

    def save_model(self, fname: str | os.PathLike[str]) -> None:
        """Write the model as JSON if the name ends in .json, and as UBJSON otherwise."""
        from gpuboost.model.exchange import warn_if_xgboost_differs

        is_json = os.fspath(fname).lower().endswith(".json")
        write_atomically(fname, bytes(self.save_raw("json" if is_json else "ubj")))
        warn_if_xgboost_differs(self.model)

    def load_model(self, fname: ModelSource) -> None:
        """Read a model that gpuboost or XGBoost saved, from a file or from `save_raw`'s bytes."""
        from gpuboost.model.file import decode_model

        is_raw = isinstance(fname, bytes | bytearray)
        content = fname if is_raw else Path(fname).expanduser().read_bytes()  # type: ignore[arg-type]
        model, self._attributes = decode_model(bytes(content))  # type: ignore[arg-type]
        for name in MODEL_PARAMS:
            self._values.pop(name, None)
        self.model = model
        self.set_param(model.params)

    def __getstate__(self) -> dict[str, Any]:
        """The model travels in its file format, which later releases can read."""
        values = dict(self._values)
        if values.get("device") != "cpu":  # The next machine may have other GPUs, or none.
            values.pop("device", None)
        return {"params": values, "model": bytes(self.save_raw()) if self.is_trained else None}

    def __setstate__(self, state: Mapping[str, Any]) -> None:
        Booster.__init__(self, state["params"], model_file=state["model"])

    # Training.

    @contextmanager
    def training_on(
        self, dtrain: DMatrix, is_custom: bool, evals: Sequence[DMatrix] = ()
    ) -> Iterator[Trainer]:
        """Yield the trainer for `dtrain`, with its device active, for one round or less."""
        if self._trainer is None or not self._trainer.serves(dtrain, self.params):
            self.reset()
            self._trainer = Trainer(self.params, dtrain, self._models(), is_custom, evals=evals)
            self._model, self.worker_rank = self._trainer.models[0], dtrain.collective.rank
            self.set_attr(best_iteration=None, best_score=None)
        try:
            with self._trainer.backend.activate(self.params.nthread):
                yield self._trainer
        except BaseException:
            with suppress(Exception):  # The first error is the one to report.
                self.reset()  # A round cut short leaves margins that no model has.
            raise

    def _models(self) -> list[Model]:
        return [self.model] if self.is_trained else []

    def drop_last_rounds(self, count: int) -> None:
        if count:
            self.model = self.model.take_rounds(range(self.model.n_rounds - count))

    def reset(self) -> Booster:
        """Free what training holds on the device. The model stays."""
        trainer, self._trainer = self._trainer, None
        if trainer is not None:
            with trainer.backend.activate():
                trainer.close()
        return self

    def update(self, dtrain: DMatrix, iteration: int, fobj: CustomObjective | None = None) -> None:
        """Add one round. Sampling follows the model's round count, whatever `iteration` says."""
        with self.training_on(dtrain, fobj is not None) as trainer:
            trainer.step(self.params.learning_rate, fobj)

    def boost(
        self,
        dtrain: DMatrix,
        iteration: int,
        grad: Any = None,
        hess: Any = None,
        fobj: CustomObjective | None = None,
    ) -> None:
        """Add one round from the given gradients and hessians, or from `fobj`."""
        if (fobj is None) == (grad is None) or (grad is None) != (hess is None):
            raise ValueError("boost needs either grad and hess, or fobj.")
        self.update(dtrain, iteration, fobj or (lambda margin, data: (grad, hess)))

    def eval_set(
        self,
        evals: Sequence[tuple[DMatrix, str]],
        iteration: int = 0,
        feval: CustomMetric | None = None,
        output_margin: bool = True,
    ) -> str:
        """Return the scores as XGBoost's line of text."""
        trainer = self._trainer
        if trainer is None or not evals or not trainer.serves(trainer.given, self.params):
            trainer = Trainer(self.params, evals[0][0], self._models(), scores_only=True)
        with trainer.backend.activate(self.params.nthread):
            (scores,) = fetch(trainer.backend, [measure(trainer, evals, feval, output_margin)])
        return f"[{iteration}]" + "".join(f"\t{data}-{name}:{x:.17g}" for data, name, x in scores)

    def eval(self, data: DMatrix, name: str = "eval", iteration: int = 0) -> str:
        return self.eval_set([(data, name)], iteration)

    def score(
        self,
        data: DMatrix,
        metrics: str | Sequence[str] | None = None,
        iteration_range: tuple[int, int] = (0, 0),
    ) -> dict[str, float]:
        """Return the model's scores on labelled data, by metric name.

        `metrics` defaults to the `eval_metric` parameter, or else to the objective's own metric.
        """
        model = self.model_in_range(iteration_range)
        names = [metrics] if isinstance(metrics, str) else metrics
        objective = self.objective
        chosen = (
            make_metrics(objective) if names is None else [make_metric(n, objective) for n in names]
        )
        data = data.like(model.schema)
        backend = prediction_backend(self.params.device, data.table, model.forest.n_trees)
        with backend.activate(self.params.nthread):
            targets = make_targets(backend, data, data.info, "data")
            objective.check(targets, model.n_outputs)
            margin = predict_margin(backend, model, data.table, data.info.base_margin)
            return score_margin(chosen, margin, targets)

    # Prediction.

    def model_in_range(self, iteration_range: tuple[int, int] | None) -> Model:
        """Return the rounds of a half-open range; an end of 0 means the last."""
        model = self.model
        start, stop = iteration_range or (0, 0)
        if not start and not stop:
            return model
        if not 0 <= start <= (stop or model.n_rounds) <= model.n_rounds:
            raise ValueError(
                f"iteration_range {iteration_range} is outside the model's {model.n_rounds} rounds."
            )
        return model.take_rounds(range(start, stop or model.n_rounds))

    def predict(
        self,
        data: DMatrix,
        output_margin: bool = False,
        pred_leaf: bool = False,
        pred_contribs: bool = False,
        approx_contribs: bool = False,
        pred_interactions: bool = False,
        validate_features: bool = True,
        training: bool = False,
        iteration_range: tuple[int, int] = (0, 0),
        strict_shape: bool = False,
    ) -> Array:
        """Predict with XGBoost's shapes, in float64, on the device that the data came from."""
        if not isinstance(data, DMatrix):
            raise TypeError(
                f"predict takes a DMatrix, not {type(data).__name__}; use inplace_predict."
            )
        if output_margin + pred_leaf + pred_contribs + pred_interactions > 1:
            raise ValueError(
                "Choose one of output_margin, pred_leaf, pred_contribs and pred_interactions."
            )
        if self._starts_blank and not self.is_trained:
            model = Trainer(self.params, data, [], is_custom=True, scores_only=True).models[0]
        else:
            model = self.model_in_range(iteration_range)
        table, base_margin = data.like(model.schema, validate_features).table, data.info.base_margin
        if training and drops_trees(self.params):
            dropped = choose_dropped(self.params, model.n_rounds, model.forest.tree_weights)
            model = replace(model, forest=model.forest.take_trees(np.flatnonzero(~dropped)))
        if pred_leaf:
            return self._leaves(model, table, strict_shape)
        if pred_contribs or pred_interactions:
            from gpuboost.explain.contributions import predict_contributions

            return predict_contributions(
                model,
                table,
                base_margin,
                self.params,
                interactions=pred_interactions,
                approximate=approx_contribs,
                strict_shape=strict_shape,
            )
        home = output_home(table.home)
        return self._values_of(model, table, base_margin, output_margin, strict_shape, home)

    def inplace_predict(
        self,
        data: Any,
        iteration_range: tuple[int, int] = (0, 0),
        predict_type: str = "value",
        missing: float | None = None,
        validate_features: bool = True,
        base_margin: Any = None,
        strict_shape: bool = False,
    ) -> Array:
        """Predict straight from an array or frame. `missing` defaults to the training data's."""
        if predict_type not in ("value", "margin"):
            raise ValueError(f"predict_type must be 'value' or 'margin', not {predict_type!r}.")
        model = self.model_in_range(iteration_range)
        table = read_like(data, model.schema, missing, validate_features)
        if base_margin is not None:
            base_margin = RowInfo(*table.shape).updated(base_margin=base_margin).base_margin
        as_margin = predict_type == "margin"
        return self._values_of(model, table, base_margin, as_margin, strict_shape, table.home)

    def _values_of(
        self,
        model: Model,
        table: Table,
        base_margin: Array | None,
        as_margin: bool,
        strict: bool,
        home: Backend,
    ) -> Array:
        backend = prediction_backend(self.params.device, table, model.forest.n_trees)
        with backend.activate(self.params.nthread):
            values = predict_margin(backend, model, table, base_margin)
            if not as_margin:
                values = self.objective.transform(backend, values)
            return home.to_device(by_row(values, strict))

    def _leaves(self, model: Model, table: Table, strict_shape: bool) -> Array:
        forest = model.forest
        backend = prediction_backend(self.params.device, table, forest.n_trees)
        with backend.activate(self.params.nthread):
            leaves = to_output(predict_leaves(backend, model, table).astype(np.float32), table.home)
        if not strict_shape:
            return leaves[:, 0] if forest.n_trees == 1 else leaves
        groups = model.n_outputs // forest.leaf_size
        parallel = forest.n_trees // max(forest.n_rounds * groups, 1)
        return leaves.reshape(len(leaves), forest.n_rounds, groups, parallel)
