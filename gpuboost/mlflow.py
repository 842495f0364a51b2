"""An MLflow flavour that serves raw frames: text columns go in, and the fitted labels come out."""

import os
import re
import sys
import tempfile
from collections.abc import Mapping, Sequence
from importlib.metadata import requires, version
from pathlib import Path
from typing import Any

import mlflow
import pandas as pd

import gpuboost
from gpuboost.booster import Booster
from gpuboost.intervals import check_coverage
from gpuboost.sklearn import GPUBoostClassifier, GPUBoostRanker, GPUBoostRegressor, XGBModel
from gpuboost.sklearn.fitted import saved_kind

__all__ = ["load_model", "log_model", "save_model"]

FLAVOR_NAME = "gpuboost"
_FILE = "model.ubj"
_ESTIMATORS: dict[str, type[XGBModel]] = {
    "classifier": GPUBoostClassifier,
    "regressor": GPUBoostRegressor,
    "ranker": GPUBoostRanker,
}
_METHODS = ("predict", "predict_proba", "predict_interval")


def _estimator(file: str | Path, device: str) -> XGBModel:
    """Open a file as the kind of estimator that saved it; a Booster's, by its task."""
    booster = Booster(model_file=file)
    kind = saved_kind(booster) or ("regressor" if booster._model.classes is None else "classifier")
    estimator = _ESTIMATORS[kind](device=device)
    estimator.load_model(file)
    return estimator


class _Served:
    """What `mlflow.pyfunc.load_model` wraps."""

    def __init__(self, file: str | Path, config: Mapping[str, Any]) -> None:
        self.model: Any = _estimator(file, config["device"])
        self.method, self.coverage = config["method"], config["coverage"]
        self.offset = config["base_margin_column"]
        if self.method not in _METHODS or not hasattr(self.model, self.method):
            allowed = [name for name in _METHODS if hasattr(self.model, name)]
            raise ValueError(f"method must be one of {allowed} here, not {self.method!r}.")

    def get_raw_model(self) -> XGBModel:
        return self.model

    def predict(self, data: Any, params: Mapping[str, Any] | None = None) -> Any:
        if self.offset and self.offset not in getattr(data, "columns", ()):
            raise ValueError(f"The rows need their offset, in a column {self.offset!r}.")
        offset = data[self.offset] if self.offset else None
        if self.method == "predict":
            return self.model.predict(data, base_margin=offset)
        if self.method == "predict_interval":
            bounds = self.model.predict_interval(data, self.coverage, offset)
            return pd.DataFrame(bounds, columns=["lower", "upper"])
        chances, classes = self.model.predict_proba(data, base_margin=offset), self.model.classes_
        return pd.DataFrame(chances, columns=list(map(str, classes)) if classes.ndim == 1 else None)


def _load_pyfunc(path: str, model_config: Mapping[str, Any]) -> _Served:
    return _Served(path, model_config)


def _requirements() -> list[str]:
    """Return gpuboost's own dependencies at their installed versions, without gpuboost."""
    listed = [each for each in requires("gpuboost") or () if "extra ==" not in each]
    names = {re.split(r"[^\w.-]", each)[0] for each in listed} | {"pandas"}
    return [f"{name}=={version(name)}" for name in sorted(names)]


def save_model(
    model: XGBModel | Booster,
    path: str | os.PathLike[str],
    *,
    method: str = "predict",
    coverage: float = 0.9,
    base_margin_column: str | None = None,
    signature: Any = None,
    input_example: Any = None,
    pip_requirements: Sequence[str] | None = None,
    metadata: dict[str, Any] | None = None,
    mlflow_model: Any = None,
) -> None:
    """Write a fitted estimator or a Booster to a new folder, as an MLflow model.

    Parameters
    ----------
    method, coverage
        What serving returns: "predict", "predict_proba", or "predict_interval" at `coverage`.
    base_margin_column
        The column of the served rows that holds their offsets. Without one they are 0.
    pip_requirements
        By default the folder gets a copy of gpuboost, and lists only what that depends on. If you
        give a list, it must name your wheel or git URL: `gpuboost` on PyPI is another project.
    signature, input_example, metadata, mlflow_model
        As in MLflow's other flavours.
    """
    config = {"method": method, "coverage": coverage, "base_margin_column": base_margin_column}
    config["device"] = "cpu"  # Requests are small, and a server seldom has a GPU.
    described = mlflow_model or mlflow.models.Model()
    described.add_flavor(
        FLAVOR_NAME,
        gpuboost_version=gpuboost.__version__,
        data=f"data/{_FILE}",
        is_booster=isinstance(model, Booster),
    )
    with tempfile.TemporaryDirectory() as folder:
        model.save_model(file := Path(folder, _FILE))
        served = _Served(file, config)
        if method == "predict_interval":  # Fails now, not at the first request.
            check_coverage(served.model.get_booster(), coverage)
        if signature is None and input_example is not None:
            signature = mlflow.models.infer_signature(input_example, served.predict(input_example))
        mlflow.pyfunc.save_model(
            os.fspath(path),
            loader_module=__name__,
            data_path=str(file),
            code_paths=None if pip_requirements else [str(Path(gpuboost.__file__).parent)],
            pip_requirements=list(pip_requirements or _requirements()),
            mlflow_model=described,
            signature=signature,
            input_example=input_example,
            metadata=metadata,
            model_config=config,
        )


def log_model(
    model: XGBModel | Booster,
    name: str = "model",
    *,
    method: str = "predict",
    coverage: float = 0.9,
    base_margin_column: str | None = None,
    signature: Any = None,
    input_example: Any = None,
    pip_requirements: Sequence[str] | None = None,
    metadata: dict[str, Any] | None = None,
    registered_model_name: str | None = None,
) -> Any:
    """Log a model to the active MLflow run, as `save_model` writes it. Return its `ModelInfo`."""
    given = dict(locals())
    return mlflow.models.Model.log(artifact_path=None, flavor=sys.modules[__name__], **given)


def load_model(model_uri: str | os.PathLike[str], device: str = "auto") -> XGBModel | Booster:
    """Return a saved or logged model as an estimator, or as a Booster if it was one."""
    folder = Path(mlflow.artifacts.download_artifacts(os.fspath(model_uri)))
    flavor = mlflow.models.Model.load(folder).flavors.get(FLAVOR_NAME)
    if flavor is None:
        raise ValueError(f"{model_uri} was not saved by gpuboost.mlflow.")
    file = folder / "data" / _FILE
    if flavor["is_booster"]:
        return Booster({"device": device}, model_file=file)
    return _estimator(file, device)
