"""Reads CSV, TSV, Parquet and LIBSVM files, compressed or not, one or a glob."""

import os
import warnings
from dataclasses import fields
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl

import numpy as np

from gpuboost.data.files.cells import Column, Kind
from gpuboost.data.files.options import Options
from gpuboost.data.files.rows import find_columns
from gpuboost.data.files.sources import expand, find_format
from gpuboost.data.files.tables import TableFiles

_ROLES = {"label_column": "label", "weight_column": "weight", "qid_column": "qid"}
_SETTINGS = (*(entry.name for entry in fields(Options)), *_ROLES, "categorical", "indexing_mode")


def name_column(files: TableFiles, given: str) -> str:
    """Return the column that a user means by a name, or by a position from 0 or from -1."""
    names = files.first.names
    if given not in names and given.removeprefix("-").isdecimal():
        if not -len(names) <= int(given) < len(names) or not names[int(given)]:
            raise ValueError(f"{files.paths[0]} has no column at position {given}.")
        return names[int(given)]
    return names[find_columns([given], names, files.paths[0])[0]]


def _split_settings(source: str) -> tuple[str, dict[str, Any]]:
    """Divide XGBoost's `path?name=value&...#cache` form; a lone ? is part of a glob."""
    path, mark, query = source.rpartition("?")
    if not mark or "=" not in query or Path(source).exists():
        return source, {}
    settings: dict[str, Any] = dict(parse_qsl(query.partition("#")[0], keep_blank_values=True))
    for name in settings.keys() - set(_SETTINGS):
        raise ValueError(f"{source}: {name!r} is not one of {', '.join(_SETTINGS)}.")
    readers = {
        "header": lambda text: {"1": True, "true": True, "0": False, "false": False}[text.lower()],
        "skip_rows": int,
        "indexing_mode": lambda text: {"0": 0, "1": 1}[text],
        "na_values": lambda text: tuple(text.split(",")),
        "categorical": lambda text: text.split(","),
    }
    for name in settings.keys() & readers.keys():
        try:
            settings[name] = readers[name](settings[name])  # type: ignore[operator]
        except (KeyError, ValueError):
            raise ValueError(f"{source}: {name} cannot be {settings[name]!r}.") from None
    return path, settings


def read_matrix_file(source: str | os.PathLike[str]) -> tuple[Any, dict[str, Any]]:
    """Return the features of `DMatrix(source)`, and the labels, weights and queries it has."""
    pattern, settings = _split_settings(os.fspath(source))
    options = Options(
        **{f.name: settings.pop(f.name) for f in fields(Options) if f.name in settings}
    )
    paths = expand(pattern)
    is_libsvm = (options.format or find_format(paths[0])) == "libsvm"
    for name in settings:
        if is_libsvm != (name == "indexing_mode"):
            raise ValueError(f"{os.fspath(source)}: {name} has no meaning in this format.")
    if is_libsvm:
        from gpuboost.data.files import libsvm

        rows = libsvm.read(paths, options)
        if settings.get("indexing_mode") and rows.data[:, :1].nnz:
            raise ValueError(f"{paths[0]} has an index 0, but indexing_mode=1 counts from 1.")
        matrix = rows.data[:, 1:] if settings.get("indexing_mode") else rows.data
        matrix.width_is_open = True  # The file does not say how many empty columns follow.
        return matrix, rows.info
    files = TableFiles(paths, options)
    roles = {_ROLES[key]: name_column(files, settings[key]) for key in _ROLES if key in settings}
    kinds = {name_column(files, name): Kind.TEXT for name in settings.get("categorical", ())}
    kinds |= {name: Kind.ANY if role == "qid" else Kind.ORDERED for role, name in roles.items()}
    table = files.read([Column(name, kinds.get(name, Kind.ANY)) for name in files.names]).data
    for note in files.notes:
        if not (options.format == "csv" and "no column names" in note):  # XGBoost's have none.
            warnings.warn(note, stacklevel=3)
    info = {role: table[name].to_numpy() for role, name in roles.items()}
    table = table.drop_columns(list(set(roles.values())))
    if not files.has_header and all(kind == "double" for kind in table.schema.types):
        return np.array([column.to_numpy() for column in table.columns]).T, info
    return table, info
