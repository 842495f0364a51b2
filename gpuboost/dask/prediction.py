"""Lazy predictions, partition by partition."""

from collections.abc import Callable
from functools import partial
from typing import Any

import dask
import dask.array as da
import numpy as np
from distributed import Client, Future

from gpuboost.backends import CPU, worker_backend
from gpuboost.backends.state import Array
from gpuboost.booster import Booster
from gpuboost.dask.matrix import DaskDMatrix
from gpuboost.dask.partitions import delayed_batches
from gpuboost.data.batches import Reader
from gpuboost.data.matrix import DMatrix, matrix_for
from gpuboost.data.stream import Batch

Predict = Callable[[Booster, Batch], Array]

_OPERANDS = ("client", "model", "data", "base_margin")  # Other arguments go to each partition.


def predict(
    client: Client | None,
    model: Booster | dict[str, Any] | Future,
    data: Any,
    *,
    output_margin: bool = False,
    missing: float | None = None,
    pred_leaf: bool = False,
    pred_contribs: bool = False,
    approx_contribs: bool = False,
    pred_interactions: bool = False,
    validate_features: bool = True,
    iteration_range: tuple[int, int] = (0, 0),
    strict_shape: bool = False,
) -> Any:
    """Return `Booster.predict` lazily, for a DaskDMatrix or a Dask collection.

    `model` is a Booster, or what `train` returned. A frame gives a series or a frame with its
    index, and anything else an array.
    """
    options = {k: v for k, v in locals().copy().items() if k not in (*_OPERANDS, "missing")}
    reader = data.reader if isinstance(data, DaskDMatrix) else None
    if reader is not None and missing is not None:
        raise ValueError("Give missing to the DaskDMatrix, not to predict.")
    return map_predictions(_booster(model), partial(_predict, reader, missing, options), data)


def inplace_predict(
    client: Client | None,
    model: Booster | dict[str, Any] | Future,
    data: Any,
    *,
    iteration_range: tuple[int, int] = (0, 0),
    predict_type: str = "value",
    missing: float | None = None,
    validate_features: bool = True,
    base_margin: Any = None,
    strict_shape: bool = False,
) -> Any:
    """Return `Booster.inplace_predict` lazily, for a Dask collection, as `predict` does."""
    options = {k: v for k, v in locals().copy().items() if k not in _OPERANDS}
    if isinstance(data, DaskDMatrix):
        raise TypeError("inplace_predict takes a Dask collection; predict takes a DaskDMatrix.")
    return map_predictions(_booster(model), partial(_inplace, options), data, base_margin)


def _booster(model: Booster | dict[str, Any] | Future) -> Booster:
    model = model.result() if isinstance(model, Future) else model
    booster = model["booster"] if isinstance(model, dict) else model
    if not isinstance(booster, Booster):
        raise TypeError(f"model must be a Booster or train's result, not {type(model).__name__}.")
    return booster


def _predict(
    reader: Reader | None,
    missing: float | None,
    options: dict[str, Any],
    booster: Booster,
    batch: Batch,
) -> Array:
    offset = batch.get("base_margin")
    if reader is None or "is_probe" in batch:
        schema, validate = booster._model.schema, options["validate_features"]
        data = matrix_for(schema, batch["data"], missing, validate, base_margin=offset)
    else:
        data = DMatrix._of(*reader.read(batch), base_margin=offset)
    return booster.predict(data, **options)


def _inplace(options: dict[str, Any], booster: Booster, batch: Batch) -> Array:
    return booster.inplace_predict(batch["data"], base_margin=batch.get("base_margin"), **options)


def map_predictions(booster: Booster, call: Predict, data: Any, base_margin: Any = None) -> Any:
    """Return a series or frame with the index of a frame, and otherwise an array. On the host."""
    if isinstance(data, DaskDMatrix):
        batches, sizes = data.parts, data.sizes
    else:
        batches = delayed_batches(data, base_margin=base_margin)
        sizes = data.chunks[0] if isinstance(data, da.Array) else [np.nan] * len(batches)
    # One row of missing values tells the shape and type of a result, and tries the options.
    booster, device = booster.copy(), booster._params.device.partition(":")[0]
    booster.set_param("device", "cpu")
    probe = {"data": np.full((1, booster.num_features()), np.nan), "is_probe": True}
    blank = call(booster, probe)[:0]
    shared = dask.delayed(_Shared(booster, device, call, blank), traverse=False)
    if hasattr(data, "divisions") and blank.ndim <= 2:
        import dask.dataframe as dd

        parts = [shared.as_frame(batch) for batch in batches]
        meta = _with_index(blank, dd.utils.make_meta(data).index)
        return dd.from_delayed(parts, meta, data.divisions, verify_meta=False)
    return da.concatenate(
        [
            da.from_delayed(shared.as_array(batch), (size, *blank.shape[1:]), meta=blank)
            for batch, size in zip(batches, sizes, strict=True)
        ]
    )


class _Shared:
    """What every partition's task needs, which reaches each worker once."""

    def __init__(self, booster: Booster, device: str, call: Predict, blank: np.ndarray) -> None:
        self.booster, self.device, self.call, self.blank = booster, device, call, blank

    def as_array(self, batch: Batch) -> np.ndarray:
        if not batch["data"].shape[0]:
            return self.blank
        booster = self.booster.copy()
        booster.set_param("device", worker_backend(self.device).name)
        return CPU.to_host(self.call(booster, batch))

    def as_frame(self, batch: Batch) -> Any:
        return _with_index(self.as_array(batch), batch["data"].index)


def _with_index(values: np.ndarray, index: Any) -> Any:
    import pandas as pd

    index = index.to_pandas() if hasattr(index, "to_pandas") else index  # cuDF's.
    if values.ndim == 2:
        return pd.DataFrame(values, index)
    return pd.Series(values, index, values.dtype if values.dtype == object else None, "prediction")
