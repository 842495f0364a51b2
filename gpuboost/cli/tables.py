"""Files as features and labels: typed by inference for training, and by the model afterwards."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from gpuboost.cli.arguments import UsageError, flag_of
from gpuboost.cli.console import note
from gpuboost.cli.settings import CommandOptions
from gpuboost.cli.task import MOST_GUESSED_CLASSES
from gpuboost.data.arrays import RowError
from gpuboost.data.columns import Column
from gpuboost.data.files import libsvm
from gpuboost.data.files.cells import Field, ReadAs, infer
from gpuboost.data.files.rows import Lines
from gpuboost.data.files.sources import Files, find_format
from gpuboost.data.files.tables import TableFiles
from gpuboost.data.labels import encode_labels, read_labels
from gpuboost.data.matrix import DMatrix, matrix_for
from gpuboost.data.notation import Notation
from gpuboost.data.reading import read_table
from gpuboost.data.schema import Schema
from gpuboost.data.text import is_zero_padded
from gpuboost.objectives import objective_class
from gpuboost.util.wording import listing

ATTRIBUTE = "gpuboost_files"
ROLES = ("target", "weight", "qid", "base_margin", "label_lower_bound", "label_upper_bound")
_SPLIT_KEYS = {"groups": ReadAs.CATEGORY, "time": ReadAs.ANY}
_TEXT_OPTIONS = ("delimiter", "decimal", "header", "skip_rows", "date_format")
_MOST_SPELT_CLASSES = 1000
_LEAST_ROW_NUMBERS = 20


@dataclass(frozen=True)
class ColumnRoles:
    """What the training file's columns were for. Saved in the model, beside its schema."""

    roles: dict[str, list[str]] = field(default_factory=dict)
    columns: list[str] = field(default_factory=list)  # Names the fields of a file without a header.
    labels: list[tuple[float, str]] = field(default_factory=list)  # Such as (1.0, "TRUE").
    # Format version 1 kept these two here; they are now in the schema's notation.
    na_values: list[str] | None = None
    date_format: str | None = None

    def to_text(self) -> str:
        return json.dumps({name: value for name, value in asdict(self).items() if value})

    @staticmethod
    def from_text(text: str | None) -> ColumnRoles:
        return ColumnRoles(**json.loads(text or "{}"))


@dataclass(frozen=True)
class LabelledTable:
    """Rows of a file, ready to become a matrix."""

    features: Any  # A dict of `Column`s, or a matrix.
    roles: dict[str, np.ndarray]  # (n_rows), or (n_rows, n_columns)
    n_rows: int
    locate: Callable[[int], str]
    kept: dict[str, Any] = field(default_factory=dict)  # Arrow arrays to copy to the output.
    split_keys: dict[str, np.ndarray] = field(default_factory=dict)
    notation: Notation = field(default_factory=Notation)
    order: np.ndarray | None = None  # Each row's position in the files, if they were rearranged.

    @contextmanager
    def locating(self) -> Iterator[None]:
        """Turn the library's row numbers into files and lines."""
        try:
            yield
        except RowError as error:
            if error.row >= self.n_rows:
                raise
            raise ValueError(error.at(self.locate(error.row))) from None

    def take(self, rows: np.ndarray) -> LabelledTable:
        if isinstance(self.features, dict):
            features = {name: column.take(rows) for name, column in self.features.items()}
        else:
            features = self.features[rows]
        return replace(
            self,
            features=features,
            roles={role: values[rows] for role, values in self.roles.items()},
            n_rows=len(rows),
            locate=lambda row, locate=self.locate: locate(rows[row]),  # type: ignore[misc]
            kept={name: values.take(rows) for name, values in self.kept.items()},
            split_keys={key: values[rows] for key, values in self.split_keys.items()},
            order=rows,
        )

    def by_query(self) -> LabelledTable:
        """Return the rows with each query's together, in the order of their first rows."""
        if "qid" not in self.roles:
            return self
        _, firsts, queries = np.unique(self.roles["qid"], return_index=True, return_inverse=True)
        starts = firsts[queries]
        return (
            self if (starts[1:] >= starts[:-1]).all() else self.take(starts.argsort(kind="stable"))
        )

    def to_matrix(self, classes: np.ndarray | None, like: Schema | None = None) -> DMatrix:
        """Return a matrix for a model with schema `like`, or else for training."""
        with self.locating():
            info: dict[str, Any] = dict(self.roles)
            info["label"] = label = info.pop("target", None)
            if classes is not None and label is not None:
                info["label"] = encode_labels(read_labels(label, "target"), classes, "The target")
            if like is not None:
                return matrix_for(like, self.features, **info)
            table, schema = read_table(self.features)
            return DMatrix._of(
                table, replace(schema, notation=self.notation), **info
            )._for_training()


def is_libsvm(paths: Sequence[Path], settings: CommandOptions) -> bool:
    """Also refuses the options that the files' format has no use for."""
    found = settings.format or find_format(paths[0])
    if found == "parquet" and not settings.valid:
        settings.refuse((*_TEXT_OPTIONS, "encoding"), "on Parquet files")
    if found == "libsvm":
        settings.refuse(
            (*ROLES, *_SPLIT_KEYS, *_TEXT_OPTIONS, "na_values", "ignore", "categorical", "keep"),
            "on LIBSVM files",
        )
    return found == "libsvm"


def sparse_table(rows: libsvm.SparseRows) -> LabelledTable:
    roles = {"target" if name == "label" else name: values for name, values in rows.info.items()}
    return LabelledTable(rows.data, roles, len(rows.lines), rows.lines.locate)


def name_roles(files: TableFiles, settings: CommandOptions) -> dict[str, list[str]]:
    given = {role: names for role in ROLES if (names := getattr(settings, role))}
    return {
        role: [files.find(name) for name in ([names] if isinstance(names, str) else names)]
        for role, names in given.items()
    }


def role_values(role: str, named: list[tuple[str, Column]], lines: Lines) -> np.ndarray:
    """Return the values of a role's columns, none of which may be missing."""
    arrays = []
    for name, column in named:
        is_text = column.categories is not None
        is_missing = column.values < 0 if is_text else column.values != column.values
        if is_missing.any():
            raise ValueError(
                f"{lines.locate(int(is_missing.argmax()))}, column {name!r}: the {role} is "
                "missing. Fill it in or remove the row."
            )
        values = column.values if role in ("qid", "groups") else column.as_values()
        if role == "time" and is_text:
            raise ValueError(f"{flag_of(role)} needs dates or numbers, but {name!r} holds text.")
        if role != "time" and column.time_kind:
            raise ValueError(f"The {role} {name!r} holds {column.time_kind}s, not numbers.")
        arrays.append(values.astype(bool) if column.feature_type == "i" else values)
    return arrays[0] if len(arrays) == 1 else np.column_stack(arrays)


def choose_columns(files: TableFiles, settings: CommandOptions) -> tuple[list[Field], ColumnRoles]:
    """Return a training file's features, and the roles of its other columns."""
    roles = name_roles(files, settings)
    if not roles.keys() & {"target", "label_lower_bound"}:
        raise UsageError(f"--target is required; the columns are {listing(files.names, 30)}.")
    apart = [name for names in roles.values() for name in names]
    apart += set(map(files.find, settings.ignore))
    for name, count in Counter(apart).items():
        if count > 1:
            raise UsageError(f"Column {name!r} is given {count} roles.")
    categorical = set(map(files.find, settings.categorical))
    features = [
        Field(name, ReadAs.CATEGORY if name in categorical else ReadAs.ANY)
        for name in files.features(apart)
    ]
    if not features:
        raise ValueError(f"{files.paths[0]} has no column left to learn from.")
    return features, ColumnRoles(roles, files.first.names)


def _are_padded_classes(texts: np.ndarray, settings: CommandOptions) -> bool:
    """Whether labels such as 01 and 07 are the names of classes, rather than numbers."""
    objective = settings.params.get("objective")
    task = objective_class(objective).task if objective else settings.task
    if settings.qid or not any(map(is_zero_padded, texts)):
        return False
    return task in ("binary", "multiclass") if task else len(texts) <= MOST_GUESSED_CLASSES


def _read_target(
    column: Column, name: str, files: TableFiles, lines: Lines, settings: CommandOptions
) -> tuple[Column, list[tuple[float, str]]]:
    """Type labels that were read as text. Return them, and how each number was written."""
    assert column.categories is not None
    if _are_padded_classes(column.categories, settings):
        return column, []
    typed = infer(column, Field(name), files.first.parser, lines.locate)
    if typed.categories is not None or len(column.categories) > _MOST_SPELT_CLASSES:
        return typed, []
    codes, firsts = np.unique(column.values, return_index=True)
    pairs = zip(typed.values[firsts].tolist(), column.categories[codes], strict=True)
    is_whole = not (typed.values[firsts] % 1).any()
    return typed, [(x, text) for x, text in pairs if is_whole and text != f"{x:.0f}"]


def read_roles(
    files: TableFiles,
    features: Sequence[Field],
    column_roles: ColumnRoles,
    settings: CommandOptions,
) -> tuple[LabelledTable, ColumnRoles]:
    """Read the given features, and the columns that have roles or that rows are split by."""
    categorical = set(map(files.find, settings.categorical))
    roles = {}
    for role, names in column_roles.roles.items():
        usual = {"target": ReadAs.ANY, "qid": ReadAs.CATEGORY}.get(role, ReadAs.NUMBER)
        roles[role] = [Field(n, ReadAs.CATEGORY if n in categorical else usual) for n in names]
    target, *others = column_roles.roles.get("target", [""])
    is_spelt = bool(target) and not others and target not in categorical
    is_spelt = is_spelt and files.first.may_hold_classes(files.first.names.index(target))
    if is_spelt:
        roles["target"] = [Field(target, ReadAs.CATEGORY)]
    for key, read_as in _SPLIT_KEYS.items():
        if name := settings.given.get(key):
            roles[key] = [Field(files.find(name), read_as)]
    columns, lines = files.read([*features, *(each for group in roles.values() for each in group)])
    rest = iter(columns[len(features) :])
    values = {}
    for role, group in roles.items():
        named = [(each.name, next(rest)) for each in group]
        name, column = named[0]
        if role == "target" and is_spelt:
            column, labels = _read_target(column, name, files, lines, settings)
            column_roles = replace(column_roles, labels=labels)
        elif role == "time" and column.categories is not None:  # Parquet may hold dates as text.
            column = infer(column, Field(name), files.first.parser, lines.locate)
        named[0] = name, column
        values[role] = role_values(role, named, lines)
    for text in files.notes:
        note(text)
    keys = {key: values.pop(key) for key in _SPLIT_KEYS if key in values}
    named_features = {each.name: column for each, column in zip(features, columns, strict=False)}
    table = LabelledTable(
        named_features, values, len(lines), lines.locate, {}, keys, files.notation
    )
    return table, column_roles


def note_row_numbers(features: dict[str, Column]) -> None:
    for name, column in features.items():
        first = column.values[:1000]
        is_number = (
            column.categories is None and column.feature_type != "i" and not column.time_kind
        )
        if is_number and len(first) >= _LEAST_ROW_NUMBERS and (np.diff(first) == 1).all():
            note(f"Column {name!r} looks like a row number; --ignore would leave it out.")


def read_training(paths: Files, settings: CommandOptions) -> tuple[LabelledTable, ColumnRoles]:
    if is_libsvm(paths, settings):
        return sparse_table(libsvm.read(paths, settings.reading())).by_query(), ColumnRoles()
    files = TableFiles(paths, settings.reading())
    table, column_roles = read_roles(files, *choose_columns(files, settings), settings)
    note_row_numbers(table.features)
    return table.by_query(), column_roles
