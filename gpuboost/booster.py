"""Booster: a model with its parameters, as users handle it."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from types import EllipsisType
from typing import TYPE_CHECKING, Any

import numpy as np

from gpuboost.backends.state import Array
from gpuboost.boosting.custom import CustomObjective
from gpuboost.boosting.dropout import choose_dropped, drops_trees
from gpuboost.boosting.evaluation import CustomMetric, Scores, named_scores
from gpuboost.boosting.margins import match
from gpuboost.boosting.outputs import as_predictions, leaf_numbers, predictions
from gpuboost.boosting.state import BoosterState
from gpuboost.data.checks import check_predictable
from gpuboost.data.info import RowInfo
from gpuboost.data.matrix import DMatrix, checked_matrix
from gpuboost.data.reading import read_like
from gpuboost.data.schema import Categories
from gpuboost.explain.importance import get_score
from gpuboost.metrics import make_metric
from gpuboost.model import dump, tables
from gpuboost.objectives import complete_params, objective_class
from gpuboost.output import output_home
from gpuboost.params import Given, read_params
from gpuboost.util.files import FilePath, naming_errors, write_atomically

if TYPE_CHECKING:
    import pandas as pd

ModelSource = FilePath | bytes | bytearray


class Booster(BoosterState):
    """A boosted model and its parameters. `train` returns one.

    Any number of threads may predict with it, score it or save it, also while one thread trains
    it or loads another model: each call sees the model as it stood after some whole round.

    Parameters
    ----------
    params
        Training parameters, as a dict or a list of pairs. They override those in `model_file`.
    cache
        For a loop of `update` or `boost`: a list with the training matrix. The booster can then
        predict its base score before the first round.
    model_file
        A model to start from: a path, the bytes of `save_raw`, or a Booster to copy.
    """

    def __init__(
        self,
        params: Given | None = None,
        cache: Sequence[DMatrix] | None = None,
        model_file: Booster | ModelSource | None = None,
    ) -> None:
        super().__init__(checked_matrix(cache[0], "cache[0]")._schema if cache else None)
        if isinstance(model_file, Booster):
            self._copy_from(model_file)
        elif model_file is not None:
            self.load_model(model_file)
        self.set_param(params or {})

    def __repr__(self) -> str:
        size = "not trained"
        if self._is_trained:
            size = f"{self.num_boosted_rounds()} rounds, {self.num_features()} features"
        return f"<{type(self).__name__}: {self._params.booster}, {self._params.objective}, {size}>"

    # Parameters and attributes.

    def set_param(self, params: Given | str, value: Any = None) -> None:
        """Set one parameter by name, or several from a dict or a list of pairs.

        They apply from the next round or prediction. One that contradicts the model, such as
        another number of classes, is an error and changes nothing.
        """
        self._set_params(read_params({params: value} if isinstance(params, str) else params))

    def save_config(self) -> str:
        """Return the parameters as JSON text, in XGBoost's layout."""
        from gpuboost.model.file.config import write_config

        with self._lock:
            device = self._params.device
            if device.startswith("auto"):  # XGBoost lacks that word.
                device = self._trained_on or "cpu"
            model = self._model if self._is_trained else None
            return write_config(self._inherited | self._given, model, device)

    def load_config(self, config: str) -> None:
        """Set the parameters in the text that `save_config` returned, here or in XGBoost."""
        from gpuboost.model.file.config import read_config

        self.set_param(read_config(config))

    def attr(self, key: str) -> str | None:
        """Return the text that `set_attr` stored under `key`, or None."""
        return self._attributes.get(key)

    def attributes(self) -> dict[str, str]:
        """Return all that `set_attr` stored."""
        return dict(self._attributes)

    def set_attr(self, **kwargs: Any) -> None:
        """Store each value's text with the model, and so in its file. None removes a key."""
        for key, value in kwargs.items():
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
        """The round, counted from 0, that early stopping found best."""
        return int(self._early_stopping_result("best_iteration"))

    @best_iteration.setter
    def best_iteration(self, iteration: int) -> None:
        self.set_attr(best_iteration=iteration)

    @property
    def best_score(self) -> float:
        """The score that early stopping watched, at `best_iteration`."""
        return float(self._early_stopping_result("best_score"))

    @best_score.setter
    def best_score(self, score: float) -> None:
        self.set_attr(best_score=score)

    # The model.

    def num_boosted_rounds(self) -> int:
        """Return the number of rounds in the model. A round may hold several trees."""
        with self._lock:
            if self._trainer is not None:
                return self._trainer.n_rounds
            return self._stored_model.n_rounds if self._stored_model else 0

    def num_features(self) -> int:
        """Return the number of columns that the model takes."""
        return (self._schema or self._model.schema).n_features

    @property
    def feature_names(self) -> list[str] | None:
        """The columns' names, if the training data had any. Frames are matched by them."""
        return self._schema.feature_names if self._schema else None

    @feature_names.setter
    def feature_names(self, names: Sequence[str] | None) -> None:
        self._edit_schema(feature_names=None if names is None else list(names))

    @property
    def feature_types(self) -> list[str] | None:
        """Each column's type, if the training data had any; "c" marks a categorical one."""
        return self._schema.feature_types if self._schema else None

    @feature_types.setter
    def feature_types(self, types: Sequence[str] | None) -> None:
        self._edit_schema(feature_types=None if types is None else list(types))

    def _edit_schema(self, **changes: Any) -> None:
        with self._lock:
            self._model = replace(self._model, schema=replace(self._model.schema, **changes))

    def copy(self) -> Booster:
        """Return an independent booster with the same model, parameters and attributes."""
        return Booster(model_file=self)

    def __copy__(self) -> Booster:
        return self.copy()

    def __getitem__(self, val: int | slice | EllipsisType) -> Booster:
        """Return a model of one round, of a slice of them, or with `...` of all."""
        part = self.copy()
        count = part.num_boosted_rounds()
        rounds = slice(None) if val is Ellipsis else val
        if not isinstance(rounds, slice | int | np.integer):
            raise TypeError(f"A Booster takes a round or a slice of rounds, not {val!r}.")
        if isinstance(rounds, slice) and (rounds.stop or 0) > count:
            raise IndexError(f"The slice ends at round {rounds.stop}, but the model has {count}.")
        chosen = range(count)[rounds]
        part._model = part._model.take_rounds(
            chosen if isinstance(chosen, range) else range(chosen, chosen + 1)
        )
        part.set_attr(best_iteration=None, best_score=None)
        return part

    def __iter__(self) -> Iterator[Booster]:
        """Yield a model of each round."""
        return (self[index] for index in range(self.num_boosted_rounds()))

    # Files and exports. What needs a further package is imported when first called.

    def _encode(self, raw_format: str, warns: bool = True) -> bytes:
        from gpuboost.model.exchange import warn_if_xgboost_differs
        from gpuboost.model.file import encode_model

        with self._lock:
            model = replace(self._model)
            attributes = self.attributes()
        content = encode_model(model, attributes, raw_format)
        if warns:
            warn_if_xgboost_differs(model)
        return content

    def save_raw(self, raw_format: str = "ubj") -> bytearray:
        """Return what `save_model` writes, as "ubj" or "json"."""
        return bytearray(self._encode(raw_format))

    def save_model(self, fname: FilePath) -> None:
        """Write the model in XGBoost's format: JSON if the name ends in .json, else UBJSON.

        The file holds the training parameters too. It is replaced whole or not at all. An
        `ExportWarning` says if XGBoost would predict differently from it.
        """
        is_json = os.fspath(fname).lower().endswith(".json")
        write_atomically(fname, self._encode("json" if is_json else "ubj"))

    def load_model(self, fname: ModelSource) -> None:
        """Read a model that gpuboost or XGBoost saved, from a file or from `save_raw`'s bytes.

        The file decides the objective and the kind of booster. Of the other parameters, those
        that were set on this booster override the file's.
        """
        from gpuboost.model.file import decode_model

        if isinstance(fname, bytes | bytearray):
            model, attributes = decode_model(bytes(fname))
        else:
            with naming_errors(fname):
                content = Path(fname).expanduser().read_bytes()
            model, attributes = decode_model(content, os.fspath(fname))
        kind = objective_class(complete_params(model.params).objective)
        decided = {"objective", "booster", "num_class", "num_target", *kind.parameters}
        decided |= {"num_parallel_tree", "multi_strategy"}
        with self._lock:
            self._given = {name: self._given[name] for name in self._given.keys() - decided}
            self._attributes = attributes
            self._trained_on = None
            self._model = model

    def __getstate__(self) -> dict[str, Any]:
        """The model travels in its file format, which later releases can read."""
        with self._lock:
            values = dict(self._given)
            if values.get("device") != "cpu":  # The next machine may have other GPUs, or none.
                values.pop("device", None)
            if self._is_trained:
                return {"params": values, "model": self._encode("ubj", warns=False)}
            return {"params": values, "model": None, "attributes": self.attributes()}

    def __setstate__(self, state: Mapping[str, Any]) -> None:
        Booster.__init__(self, state["params"], model_file=state["model"])
        self._attributes |= state.get("attributes", {})

    def to_xgboost(self) -> Any:
        """Return the model as a real `xgboost.Booster`, for tools that insist on one."""
        from gpuboost.model.exchange import import_reader

        return import_reader("xgboost").Booster(model_file=self.save_raw())

    def to_treelite(self) -> Any:
        """Return the model as a `treelite.Model`, which takes categories as their codes."""
        from gpuboost.model.exchange import to_treelite

        return to_treelite(self._snapshot()[0])

    def to_onnx(
        self, path: FilePath | None = None, dtype: Any = "float64", by_column: bool = False
    ) -> Any:
        """Return the model as an `onnx.ModelProto`, and write it to `path` if given.

        The graph takes one matrix of `dtype`, "float64" or "float32", with categories as their
        codes. With `by_column` it takes an input for each column instead, with categories as they
        are, text included, and a classifier also gives its labels.
        """
        from gpuboost.model.onnx import to_onnx

        return to_onnx(self._snapshot()[0], path, dtype, by_column)

    # Training.

    def reset(self) -> Booster:
        """Free what training holds in memory, and return this booster. The model stays."""
        self._end_fit()
        return self

    def update(self, dtrain: DMatrix, iteration: int, fobj: CustomObjective | None = None) -> None:
        """Add one round on `dtrain`, or under process_type="update" revise the next one.

        `fobj(margin, dtrain)` may give the gradients and hessians in the objective's place.
        Sampling follows the model's number of rounds, whatever `iteration` says.
        """
        self._add_round(checked_matrix(dtrain, "dtrain"), fobj)

    def boost(
        self,
        dtrain: DMatrix,
        iteration: int,
        grad: Any = None,
        hess: Any = None,
        fobj: CustomObjective | None = None,
    ) -> None:
        """Add one round from `grad` and `hess`, each shaped like the margins, or from `fobj`."""
        if (fobj is None) == (grad is None) or (grad is None) != (hess is None):
            raise ValueError("boost needs either grad and hess, or fobj.")
        self.update(dtrain, iteration, fobj or (lambda margin, data: (grad, hess)))

    # Scores.

    def score(
        self,
        data: DMatrix,
        metrics: str | Sequence[str] | None = None,
        iteration_range: tuple[int, int] = (0, 0),
    ) -> dict[str, float]:
        """Return the model's scores on labelled data, by metric name.

        `metrics` defaults to the `eval_metric` parameter, or else to the objective's own metric.
        """
        names = [metrics] if isinstance(metrics, str) else metrics
        chosen = None if names is None else [make_metric(name, self._objective) for name in names]
        return self._score(checked_matrix(data, "data"), "data", chosen, iteration_range, False)

    def _eval_scores(
        self,
        evals: Sequence[tuple[DMatrix, str]],
        feval: CustomMetric | None = None,
        output_margin: bool = True,
    ) -> Scores:
        """Return what `eval_set` prints, as a list of (data set, metric, score)."""
        scores = []
        for data, name in evals:
            data = checked_matrix(data, f"Evaluation set {name!r}")
            results = list(self._score(data, name, None, (0, 0), feval is not None).items())
            if feval is not None:
                results += named_scores(feval(self.predict(data, output_margin), data))
            scores += [(name, metric, float(score)) for metric, score in results]
        return scores

    def eval_set(
        self,
        evals: Sequence[tuple[DMatrix, str]],
        iteration: int = 0,
        feval: CustomMetric | None = None,
        output_margin: bool = True,
    ) -> str:
        """Return the scores on each (matrix, name) as XGBoost's line of text; see `score`.

        `iteration` only labels the line. `feval(predictions, matrix)` adds its (name, score), and
        gets margins if `output_margin`.
        """
        scores = self._eval_scores(evals, feval, output_margin)
        return f"[{iteration}]" + "".join(f"\t{data}-{name}:{x:.17g}" for data, name, x in scores)

    def eval(self, data: DMatrix, name: str = "eval", iteration: int = 0) -> str:
        """Return `eval_set`'s line for one matrix."""
        return self.eval_set([(data, name)], iteration)

    # Prediction.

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
        """Return float64 predictions for a matrix: (rows), or (rows, outputs) if there are several.

        The matrix's `base_margin` takes the place of the model's intercept. The result is a NumPy
        array, unless `output_type` is set otherwise.

        Parameters
        ----------
        output_margin
            Return the sum of the trees, before the objective's link.
        pred_leaf
            Return the node that each row reaches in each tree: (rows, trees).
        pred_contribs
            Return SHAP values, which add up to the margin: (rows, features + 1), the bias last.
        approx_contribs
            With `pred_contribs`, use Saabas's faster method.
        pred_interactions
            Return SHAP interaction values: (rows, features + 1, features + 1).
        validate_features
            If false, columns whose names differ from the model's are matched by position.
        training
            Under dropout, leave out the trees that the next round would.
        iteration_range
            Use only the rounds from the first number up to the second; 0 there means the last.
        strict_shape
            Keep the axis of outputs even if there is only one.
        """
        if not isinstance(data, DMatrix):
            raise TypeError(
                f"predict takes a DMatrix, not {type(data).__name__}; use inplace_predict."
            )
        if output_margin + pred_leaf + pred_contribs + pred_interactions > 1:
            raise ValueError(
                "Choose one of output_margin, pred_leaf, pred_contribs and pred_interactions."
            )
        home = output_home(data._table.home)
        drops = training and drops_trees(self._params)
        if self._is_fitting and not (pred_leaf or pred_contribs or pred_interactions or drops):
            with self._margin_of(data, iteration_range, validate_features) as found:
                return as_predictions(*found, home, output_margin, strict_shape)
        model, objective = self._predicting(data, iteration_range)
        params = objective.params
        table = match(model, data, validate_features)
        base_margin = data._info.base_margin
        if drops:
            dropped = choose_dropped(params, model.n_rounds, model.forest.tree_weights)
            model = replace(model, forest=model.forest.take_trees(np.flatnonzero(~dropped)))
        if pred_leaf:
            return leaf_numbers(params, model, table, strict_shape)
        if not (pred_contribs or pred_interactions):
            return predictions(
                objective, model, table, base_margin, home, output_margin, strict_shape
            )
        from gpuboost.explain.contributions import predict_contributions

        return predict_contributions(
            model,
            table,
            base_margin,
            params,
            interactions=pred_interactions,
            approximate=approx_contribs,
            strict_shape=strict_shape,
        )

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
        """Predict straight from an array, frame, sparse matrix or dict, with no DMatrix.

        Data on a GPU gives a CuPy array. `predict_type` is "value" or "margin". `missing` defaults
        to the training data's marker, and `base_margin` is each row's offset. The other arguments
        are those of `predict`.
        """
        if predict_type not in ("value", "margin"):
            raise ValueError(f"predict_type must be 'value' or 'margin', not {predict_type!r}.")
        model, objective = self._snapshot(iteration_range)
        table = read_like(data, model.schema, missing, validate_features)
        check_predictable(table, model.schema, model.splits)
        if base_margin is not None:
            base_margin = RowInfo(*table.shape).updated(base_margin=base_margin).base_margin
        as_margin = predict_type == "margin"
        return predictions(
            objective, model, table, base_margin, table.home, as_margin, strict_shape
        )

    def explain(self, data: Any, base_margin: Any = None) -> Any:
        """Return the rows' SHAP values as a `shap.Explanation`, for the shap package's plots."""
        from gpuboost.explain.explanation import explain

        return explain(self, data, base_margin)

    # Descriptions. `fmap` names a file with a line "index name type" for each feature.

    def get_dump(
        self, fmap: FilePath = "", with_stats: bool = False, dump_format: str = "text"
    ) -> list[str]:
        """Return each tree as "text", "json" or "dot"; `with_stats` adds gains and covers."""
        return dump.dump_trees(self._snapshot()[0], fmap, with_stats, dump_format)

    def dump_model(
        self, fout: Any, fmap: FilePath = "", with_stats: bool = False, dump_format: str = "text"
    ) -> None:
        """Write `get_dump` to a path or an open text file. A dump cannot be loaded."""
        dump.write_dump(self.get_dump(fmap, with_stats, dump_format), fout, dump_format)

    def trees_to_dataframe(self, fmap: FilePath = "") -> pd.DataFrame:
        """Return a pandas frame with a row for each node."""
        return tables.trees_to_dataframe(self._snapshot()[0], fmap)

    def get_split_value_histogram(
        self, feature: str, fmap: FilePath = "", bins: int | None = None, as_pandas: bool = True
    ) -> pd.DataFrame | np.ndarray:
        """Return the upper edge and count of each bin that holds some of a feature's thresholds."""
        return tables.split_value_histogram(self._snapshot()[0], feature, fmap, bins, as_pandas)

    def get_categories(self, export_to_arrow: bool = False) -> Categories:
        """Return the values behind the category codes. `to_arrow` works whatever the argument."""
        return Categories(self._model.schema)

    def get_score(self, fmap: FilePath = "", importance_type: str = "weight") -> dict[str, Any]:
        """Return the importance of each feature in use, by name.

        "weight" counts its splits. "gain" and "cover" are their mean gain and hessian sum, and
        "total_gain" and "total_cover" the sums. A gblinear model gives its coefficients.
        """
        return get_score(self._snapshot()[0], fmap, importance_type)

    def get_fscore(self, fmap: FilePath = "") -> dict[str, Any]:
        """Return the number of splits on each feature in use, by name."""
        return self.get_score(fmap)
