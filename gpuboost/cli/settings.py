"""Merges the command line with a TOML file or a run record, and checks the outputs' paths."""

import os
import tomllib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import fields
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from gpuboost.cli.arguments import ALIASES, OPTIONS, Option, UsageError, flag_of
from gpuboost.data.files.options import ReadOptions
from gpuboost.objectives import complete_params
from gpuboost.params import read_params


class CommandOptions:
    """Has each option as an attribute. `given` holds those that were set, `params` the rest."""

    def __init__(self, *layers: Mapping[str, Any]) -> None:
        """Later layers win."""
        self.given: dict[str, Any] = {}
        self.params: dict[str, Any] = {}
        for layer in layers:
            rest = {name: value for name, value in layer.items() if name not in ("json", "trained")}
            self.given |= {name: rest.pop(name) for name in layer if name in OPTIONS}
            self.params |= read_params(rest)
        if "objective" in self.params:  # Records and checkpoints hold it under today's name.
            self.params["objective"] = complete_params(self.params).objective

    def __getattr__(self, name: str) -> Any:
        if name not in OPTIONS:
            raise AttributeError(name)
        return self.given.get(name, [] if OPTIONS[name].repeats else OPTIONS[name].default)

    def require(self, *names: str) -> None:
        for name in names:
            if not self.given.get(name):
                spelling = "a data FILE" if name == "data" else flag_of(name)
                raise UsageError(f"{spelling} is required.")

    def refuse(self, names: Iterable[str], reason: str) -> None:
        for name in names:
            if name in self.given:
                raise UsageError(f"{flag_of(name)} has no effect {reason}.")

    def reading(self) -> ReadOptions:
        values: dict[str, Any] = {
            each.name: self.given.get(each.name) for each in fields(ReadOptions)
        }
        if values["delimiter"] in ("tab", "\\t"):
            values["delimiter"] = "\t"
        values["na_values"] = tuple(values["na_values"] or ()) or None
        return ReadOptions(**values)


def _checked(name: str, option: Option, value: Any, source: Path) -> Any:
    kinds = {str: (str,), bool: (bool,), int: (int,), float: (int, float)}[option.kind]  # type: ignore[index]
    items = value if option.repeats and isinstance(value, list) else [value]
    if option.repeats:
        items = [str(item) if type(item) is int else item for item in items]
    if not all(type(item) in kinds for item in items):
        raise ValueError(f"{source}: {name} must be of type {kinds[-1].__name__}, not {value!r}.")
    if option.is_path:
        items = [os.path.normpath(source.parent / Path(item).expanduser()) for item in items]
    return items if option.repeats else items[0]


def read_layer(content: Mapping[str, Any], source: Path) -> dict[str, Any]:
    """Check a file's options and parameters. Its paths start from its own folder."""
    nested = content.get("params", {})
    if not isinstance(nested, dict):
        raise ValueError(f"{source}: params must be a table.")
    layer: dict[str, Any] = {}
    for key, value in [*content.items(), *nested.items()]:
        name = ALIASES.get(key.replace("-", "_"), key.replace("-", "_"))
        if name in ("config", "repeat", *layer):
            raise ValueError(f"{source}: {key} cannot be set here, or is set twice.")
        if name != "params":
            layer[name] = _checked(key, OPTIONS[name], value, source) if name in OPTIONS else value
    try:
        CommandOptions(layer)
    except ValueError as error:
        raise ValueError(f"{source}: {error}") from None
    return layer


def read_config(given: Mapping[str, Any], command: str) -> dict[str, Any]:
    """Return the layer of --config. One file serves both train and cv."""
    if "config" not in given:
        return {}
    path = Path(given["config"]).expanduser()
    try:
        content = tomllib.loads(path.read_text("utf-8-sig"))
    except ValueError as error:
        raise ValueError(f"{path} is not TOML: {error}") from None
    layer = read_layer(content, path)
    for name in layer.keys() & OPTIONS.keys():
        commands = OPTIONS[name].commands.split()
        if not {"train", "cv"} & set(commands):
            raise ValueError(f"{path}: {name} is not an option of {command}.")
        has_folds = command == "cv" or given.get("tune", layer.get("tune"))
        if command not in commands or (name == "nfold" and not has_folds):
            del layer[name]
    return layer


def check_outputs(
    outputs: Iterable[tuple[Any, Sequence[str]]], inputs: Iterable[str | Path | None]
) -> None:
    """Refuse, before any work, each (path, allowed endings) that would fail or destroy a file."""
    taken = {Path(path).expanduser().resolve() for path in inputs if path}
    for given, endings in outputs:
        if not given:
            continue
        path = Path(given).expanduser().resolve()
        if endings and not str(given).lower().endswith(tuple(endings)):
            raise UsageError(f"{given} must end in {' or '.join(endings)}.")
        if endings and endings[0] == ".html" and not find_spec("matplotlib"):
            raise ImportError("--report needs matplotlib: pip install matplotlib")
        if path in taken:
            raise ValueError(f"Cannot write {given}: this command reads or writes it already.")
        if path.exists() and not path.is_file():
            raise ValueError(f"Cannot write {given}: it is not a file.")
        if not (path.parent.is_dir() and os.access(path.parent, os.W_OK)):
            raise ValueError(f"Cannot write {given}: its folder does not exist or is read-only.")
        taken.add(path)
