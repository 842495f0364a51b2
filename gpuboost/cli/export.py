"""`gpuboost export`."""

from pathlib import Path
from typing import Any

from gpuboost.booster import Booster
from gpuboost.cli.arguments import EXPORTS, UsageError
from gpuboost.cli.console import say
from gpuboost.cli.settings import check_outputs
from gpuboost.cli.trained import Trained
from gpuboost.util.files import write_atomically


def _format(asked: str | None, output: str) -> str:
    if asked is not None and asked not in EXPORTS:
        raise UsageError(f"--to must be one of {', '.join(EXPORTS)}, not {asked!r}.")
    fitting = [name for name, endings in EXPORTS.items() if output.lower().endswith(endings)]
    if not (asked or fitting):
        raise UsageError(f"The name {output} does not tell the format; set --to.")
    return asked or fitting[0]


def _to_mlflow(booster: Booster, folder: Path, method: str, offset: list[str]) -> None:
    from gpuboost.mlflow import save_model

    if folder.exists():
        raise ValueError(f"Cannot write {folder}: it exists, and MLflow needs a new folder.")
    if len(offset) > 1:
        raise UsageError("A served model takes one --base-margin column.")
    save_model(booster, folder, method=method, base_margin_column=next(iter(offset), None))


def run(given: dict[str, Any]) -> dict[str, Any]:
    trained = Trained(given)
    booster, settings = trained.booster, trained.settings
    settings.require("output")
    kind, path = _format(settings.to, settings.output), Path(settings.output).expanduser()
    if kind != "onnx":
        settings.refuse(["matrix"], "except for ONNX")
    if kind != "mlflow":
        settings.refuse(["method", "base_margin"], "except for MLflow")
        check_outputs([(settings.output, EXPORTS[kind])], trained.inputs)
    if kind == "onnx":
        booster.to_onnx(path, by_column=bool(booster.feature_names) and not settings.matrix)
    elif kind == "treelite":
        write_atomically(path, booster.to_treelite().serialize_bytes())
    elif kind == "xgboost":
        booster.save_model(path)
    else:
        _to_mlflow(booster, path, settings.method, settings.base_margin)
    say("wrote", f"{settings.output}, for {kind}")
    return {"output": settings.output, "format": kind}
