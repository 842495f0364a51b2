"""Files as features and labels: typed by inference for training, and by the model afterwards."""

from __future__ import annotations

import json
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gpuboost.cli.arguments import UsageError
from gpuboost.cli.console import listing, note
from gpuboost.cli.settings import Settings
from gpuboost.data.files import libsvm, name_column
from gpuboost.data.files.cells import Column, Kind
from gpuboost.data.files.rows import Rows, match_columns
from gpuboost.data.files.sources import Files, find_format
from gpuboost.data.files.tables import TableFiles
from gpuboost.data.info import RowInfo
from gpuboost.data.labels import encode_labels, read_labels
from gpuboost.data.matrix import DMatrix
from gpuboost.data.reading import read_like, read_table
from gpuboost.data.schema import Schema

ATTRIBUTE = "gpuboost_files"
ROLES = ("target", "weight", "qid", "base_margin", "label_lower_bound", "label_upper_bound")
_TEXT_OPTIONS = ("delimiter", "decimal", "header", "skip_rows", "date_format")
_LEAST_IDS = 20
_ID_SHARE = 0.9


@dataclass(frozen=True)
class Habits:
    """How the training file was read. Saved in the model, so that later files are read alike."""

    roles: dict[str, list[str]] = field(default_factory=dict)
    columns: list[str] = field(default_factory=list)  # Names the fields of a file without a header.
    na_values: list[str] | None = None
    date_format: str | None = None

    def to_text(self) -> str:
        return json.dumps(asdict(self))

    @staticmethod
    def from_text(text: str | None) -> Habits:
        return Habits(**json.loads(text or "{}"))


@dataclass(frozen=True)
class Sheet:
    features: Any  # An Arrow table or a CSR matrix.
    roles: dict[str, np.ndarray]  # (n_rows), or (n_rows, n_columns)
    locate: Callable[[int], str]
    kept: dict[str, Any] = field(default_factory=dict)  # Columns to copy to the output.
    order: np.ndarray | None = None  # Each row's position in the files, if they were rearranged.

    @property
    def n_rows(self) -> int:
        return self.features.shape[0]

    @contextmanager
    def locating(self) -> Iterator[None]:
        """Turn the library's row numbers into files and lines."""
        try:
            yield
        except ValueError as error:
            found = re.search(r"\brow (\d+)", str(error))
            if not found or int(found[1]) >= self.n_rows:
                raise
            raise ValueError(str(error).replace(found[0], self.locate(int(found[1])), 1)) from None

    def part(self, start: int, stop: int, roles: Sequence[str]) -> Sheet:
        return Sheet(
            self.features[start:stop],
            {role: values[start:stop] for role, values in self.roles.items() if role in roles},
            lambda row: self.locate(start + row),
            {name: values[start:stop] for name, values in self.kept.items()},
        )

    def by_query(self) -> Sheet:
        """Return the rows with each query's together."""
        if "qid" not in self.roles:
            return self
        ids = pa.array(self.roles["qid"]).dictionary_encode().indices.to_numpy()
        if (ids[1:] >= ids[:-1]).all():
            return self
        order, features = ids.argsort(kind="stable"), self.features
        return Sheet(
            features.take(order) if isinstance(features, pa.Table) else features[order],
            {role: values[order] for role, values in self.roles.items()},
            lambda row: self.locate(order[row]),
            order=order,
        )

    def to_matrix(self, classes: np.ndarray | None, like: Schema | None = None) -> DMatrix:
        with self.locating():
            table, schema = (
                (read_like(self.features, like), like) if like else read_table(self.features)
            )
            info: dict[str, Any] = dict(self.roles)
            label = info.pop("target", None)
            if classes is not None and label is not None:
                label = encode_labels(read_labels(label, "target"), classes, "The target")
            return DMatrix.assemble(
                table, schema, RowInfo(*table.shape).updated(label=label, **info)
            )


def is_libsvm(paths: Sequence[Path], settings: Settings) -> bool:
    """Also refuses the options that the files' format has no use for."""
    found = settings.format or find_format(paths[0])
    if found == "parquet" and not settings.valid:
        settings.refuse((*_TEXT_OPTIONS, "encoding"), "on Parquet files")
    if found == "libsvm":
        settings.refuse(
            (*ROLES, *_TEXT_OPTIONS, "na_values", "ignore", "categorical", "keep"),
            "on LIBSVM files",
        )
    return found == "libsvm"


def _sparse_sheet(rows: libsvm.SparseRows) -> Sheet:
    roles = {"target" if name == "label" else name: values for name, values in rows.info.items()}
    return Sheet(rows.data, roles, rows.locate)


def name_roles(files: TableFiles, settings: Settings) -> dict[str, list[str]]:
    roles = {}
    for role in ROLES:
        if given := getattr(settings, role):
            names = [given] if isinstance(given, str) else given
            roles[role] = [name_column(files, name) for name in names]
    return roles


def _table_sheet(rows: Rows, n_features: int, roles: dict[str, list[str]]) -> Sheet:
    """The table has the features, and then the roles' columns in order."""
    rest, found = iter(rows.data.columns[n_features:]), {}
    for role, names in roles.items():
        columns = []
        for name in names:
            column = next(rest)
            is_empty = column.is_null(nan_is_null=True)
            if pc.any(is_empty).as_py():
                raise ValueError(
                    f"{rows.locate(pc.index(is_empty, True).as_py())}, column {name!r}: the "
                    f"{role} is missing. Fill it in or remove the row."
                )
            is_decimal = pa.types.is_decimal(column.type)
            columns.append((column.cast(pa.float64()) if is_decimal else column).to_numpy())
        found[role] = columns[0] if len(columns) == 1 else np.column_stack(columns)
    first_kept = n_features + sum(map(len, roles.values()))
    kept = dict(zip(rows.data.column_names[first_kept:], rest, strict=True))
    places = Rows(None, rows.spans)  # Does not keep the table alive.
    return Sheet(rows.data.select(range(n_features)), found, places.locate, kept)


def choose_columns(files: TableFiles, settings: Settings) -> tuple[list[str], list[str], Habits]:
    """Return a training file's features, the columns named as categorical, and the roles."""
    roles = name_roles(files, settings)
    if not roles.keys() & {"target", "label_lower_bound"}:
        raise UsageError(f"--target is required; the columns are {listing(files.names, 30)}.")
    apart = [name for names in roles.values() for name in names]
    apart += {name_column(files, name) for name in settings.ignore}
    for name, count in Counter(apart).items():
        if count > 1:
            raise UsageError(f"Column {name!r} is given {count} roles.")
    features = [name for name in files.names if name not in apart]
    if not features:
        raise ValueError(f"{files.paths[0]} has no column left to learn from.")
    habits = Habits(roles, files.first.names, settings.na_values or None, settings.date_format)
    return features, [name_column(files, name) for name in settings.categorical], habits


def _counts_rows(column: pa.ChunkedArray) -> bool:
    is_number = pa.types.is_floating(column.type) or pa.types.is_integer(column.type)
    return is_number and bool((np.diff(column[:1000].to_numpy()) == 1).all())


def without_ids(features: pa.Table, wanted: Sequence[str]) -> pa.Table:
    """A model could only memorise an ID. Text IDs are left out; a row number is pointed out."""
    for name in features.column_names:
        column = features[name]
        n_values = len(column) - column.null_count
        if name in wanted or n_values < _LEAST_IDS:
            continue
        if pa.types.is_dictionary(column.type) or column.type in (pa.string(), pa.large_string()):
            if (count := len(column.unique().drop_null())) > _ID_SHARE * n_values:
                note(
                    f"Column {name!r} is left out: with {count:,} values in {n_values:,} rows it "
                    "looks like an ID or free text. --categorical would keep it."
                )
                features = features.drop_columns([name])
        elif _counts_rows(column):
            note(f"Column {name!r} looks like a row number; --ignore would leave it out.")
    if not features.num_columns:
        raise ValueError("No column is left to learn from.")
    return features


def read_roles(
    files: TableFiles, features: Sequence[str], categorical: Sequence[str], habits: Habits
) -> Sheet:
    """Read the given features and the columns that have roles, inferring their types."""
    columns = [Column(name, Kind.TEXT if name in categorical else Kind.ANY) for name in features]
    for role, names in habits.roles.items():
        kind = {"target": Kind.ANY, "qid": Kind.TEXT}.get(role, Kind.NUMBER)
        columns += [Column(name, Kind.TEXT if name in categorical else kind) for name in names]
    sheet = _table_sheet(files.read(columns), len(features), habits.roles)
    for text in files.notes:
        note(text)
    return sheet


def read_training(paths: Files, settings: Settings) -> tuple[Sheet, Habits]:
    if is_libsvm(paths, settings):
        return _sparse_sheet(libsvm.read(paths, settings.reading())).by_query(), Habits()
    files = TableFiles(paths, settings.reading())
    features, categorical, habits = choose_columns(files, settings)
    sheet = read_roles(files, features, categorical, habits)
    return replace(sheet, features=without_ids(sheet.features, categorical)).by_query(), habits


def _typed_like(name: str, values: np.ndarray | None) -> Column:
    """Return the reader of a column that had the given categories or classes, or none."""
    if values is not None and values.dtype.kind in "OUT":
        return Column(name, Kind.TEXT, values.tolist())
    if values is not None and values.dtype.kind == "i" and np.abs(values).max(initial=0) >= 2**53:
        return Column(name, Kind.INTEGER)
    return Column(name, Kind.ORDERED)


class ModelReader:
    """Reads files with a model's columns and types, and with the given roles beside them."""

    def __init__(
        self,
        paths: Files,
        settings: Settings,
        schema: Schema,
        classes: np.ndarray | None,
        habits: Habits,
        wanted: Sequence[str] = ROLES,
    ) -> None:
        self.paths, self.schema, self.unseen = paths, schema, Counter[str]()
        self.options = settings.reading(
            {"na_values": habits.na_values, "date_format": habits.date_format}
        )
        self.files = None if is_libsvm(paths, settings) else TableFiles(paths, self.options)
        if self.files is None:
            return
        if not self.files.has_header:
            for names in (habits.columns, schema.feature_names or []):
                if len(names) == len(self.files.first.names):
                    self.files.name_columns(names)
        roles = habits.roles | name_roles(self.files, settings)
        self.roles = {role: names for role, names in roles.items() if role in wanted}
        if "target" in wanted and not roles.keys() & {"target", "label_lower_bound"}:
            raise UsageError("--target is required, since the model does not name its label.")
        if None in match_columns(self.roles.get("weight", []), self.files.names):
            note(f"{paths[0]} has no column {roles['weight'][0]!r}, so each row weighs 1.")
            del self.roles["weight"]
        kept = [name_column(self.files, name) for name in settings.keep]
        apart = [name for names in roles.values() for name in names]
        apart += [name_column(self.files, name) for name in settings.ignore]
        names = schema.feature_names or self._by_position(self.files, {*apart, *kept})
        for name in set(names) & set(apart):
            raise UsageError(f"Column {name!r} is one of the model's features.")
        self.columns = [_typed_like(name, schema.categories.get(i)) for i, name in enumerate(names)]
        for feature, kind in schema.times.items():
            self.columns[feature].kind = Kind.DATE if kind == "datetime" else Kind.VERBATIM
        for role, members in self.roles.items():
            for name in members:
                labels = classes if role == "target" else None
                self.columns += [
                    Column(name, Kind.TEXT) if role == "qid" else _typed_like(name, labels)
                ]
        self.columns += [Column(name, Kind.VERBATIM) for name in dict.fromkeys(kept)]

    def _by_position(self, files: TableFiles, apart: set[str]) -> list[str]:
        names = [name for name in files.names if name not in apart]
        if len(names) != self.schema.n_features:
            raise ValueError(
                f"The model has {self.schema.n_features} features without names, but "
                f"{self.paths[0]} has {len(names)} columns; --ignore leaves columns out."
            )
        return names

    def _sheet(self, rows: Rows) -> Sheet:
        sheet = _table_sheet(rows, self.schema.n_features, self.roles)
        for column, values in zip(self.columns, sheet.features.columns, strict=False):
            if column.kind is Kind.TEXT:
                n_known = pc.sum(pc.is_in(values, column.known)).as_py()
                self.unseen[column.name] += len(values) - values.null_count - n_known
        return sheet

    def _finish(self) -> None:
        for text in self.files.notes if self.files else ():
            note(text)
        for name, count in (+self.unseen).items():
            note(f"Column {name!r}: {count:,} rows have a new category, read as missing.")

    def read(self) -> Sheet:
        if self.files is None:
            sheet = _sparse_sheet(libsvm.read(self.paths, self.options, self.schema.n_features))
        else:
            sheet = self._sheet(self.files.read(self.columns))
        self._finish()
        return sheet.by_query()

    def batches(self) -> Iterator[Sheet]:
        if self.files is None:
            yield from map(
                _sparse_sheet, libsvm.batches(self.paths, self.options, self.schema.n_features)
            )
        else:
            yield from map(self._sheet, self.files.batches(self.columns))
        self._finish()
