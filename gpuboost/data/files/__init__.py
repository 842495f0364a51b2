"""Reads CSV, TSV, Parquet and LIBSVM files, compressed or not, one or a glob."""

import os
from dataclasses import fields
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import parse_qsl

import numpy as np

from gpuboost.data.files.cells import Field, ReadAs
from gpuboost.data.files.options import ReadOptions
from gpuboost.data.files.sources import Files, expand, find_format
from gpuboost.data.files.tables import TableFiles
from gpuboost.data.notation import Notation
from gpuboost.data.schema import Schema
from gpuboost.errors import warn

__all__ = ["Field", "ReadAs", "ReadOptions", "TableFiles", "expand", "read_matrix_file"]

_ROLES = {"label_column": "label", "weight_column": "weight", "qid_column": "qid"}
_SETTINGS = (
    *(entry.name for entry in fields(ReadOptions)),
    *_ROLES,
    "categorical",
    "indexing_mode",
)


class FileContent(NamedTuple):
    features: Any  # A dict of `Column`s, an array or a CSR matrix.
    info: dict[str, Any]  # The labels, weights and queries that the file has.
    notation: Notation = Notation()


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


def read_matrix_file(source: str | os.PathLike[str], like: Schema | None = None) -> FileContent:
    """Read the files of `DMatrix(source)`, with the types of schema `like` if there is one."""
    pattern, settings = _split_settings(os.fspath(source))
    names = [entry.name for entry in fields(ReadOptions) if entry.name in settings]
    options = ReadOptions(**{name: settings.pop(name) for name in names})
    paths = expand(pattern)
    is_libsvm = (options.format or find_format(paths[0])) == "libsvm"
    for name in settings:
        if is_libsvm != (name == "indexing_mode"):
            raise ValueError(f"{os.fspath(source)}: {name} has no meaning in this format.")
    if is_libsvm:
        return _read_libsvm(paths, options, bool(settings.get("indexing_mode")))
    files = TableFiles(paths, options, like, keeps_empty_rows=not settings.keys() & _ROLES.keys())
    return _read_table(files, settings, like)


def _read_libsvm(paths: Files, options: ReadOptions, counts_from_one: bool) -> FileContent:
    from gpuboost.data.files import libsvm

    rows = libsvm.read(paths, options)
    if counts_from_one and rows.data[:, :1].nnz:
        raise ValueError(f"{paths[0]} has an index 0, but indexing_mode=1 counts from 1.")
    matrix = rows.data[:, 1:] if counts_from_one else rows.data
    matrix.width_is_open = True  # The file does not say how many empty columns follow.
    return FileContent(matrix, rows.info)


def _read_table(files: TableFiles, settings: dict[str, Any], like: Schema | None) -> FileContent:
    roles = {_ROLES[key]: files.find(settings[key]) for key in _ROLES if key in settings}
    typed = {
        name: Field(name, ReadAs.CATEGORY)
        for name in map(files.find, settings.get("categorical", ()))
    }
    if like is not None:
        used = [
            (at, name)
            for at, name in enumerate(like.feature_names or ())
            if at not in like.left_out
        ]
        typed |= {name: Field.of_feature(name, like, at) for at, name in used}
    names = files.features(list(roles.values()))
    wanted = [typed.get(name, Field(name)) for name in names]
    wanted += [
        Field(name, ReadAs.CATEGORY if role == "qid" else ReadAs.NUMBER)
        for role, name in roles.items()
    ]
    columns = files.read(wanted).columns
    for note in files.notes:
        warn(note)
    info = {
        role: column.as_values() for role, column in zip(roles, columns[len(names) :], strict=True)
    }
    features = dict(zip(names, columns, strict=False))
    is_plain = all(c.feature_type == "float" and not c.time_kind for c in features.values())
    if is_plain and not files.first.has_header:
        return FileContent(np.array([c.values for c in features.values()]).T, info, files.notation)
    return FileContent(features, info, files.notation)
