"""A saved model, with the files that a command applies it to."""

import warnings
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from gpuboost.booster import Booster
from gpuboost.cli.arguments import UsageError
from gpuboost.cli.console import note
from gpuboost.cli.settings import CommandOptions
from gpuboost.cli.tables import (
    ATTRIBUTE,
    ROLES,
    ColumnRoles,
    LabelledTable,
    is_libsvm,
    name_roles,
    role_values,
    sparse_table,
)
from gpuboost.data.categories import CategoryIndex
from gpuboost.data.checks import BlankColumnWarning, describe_blank
from gpuboost.data.columns import Column, from_codes
from gpuboost.data.files import libsvm
from gpuboost.data.files.cells import Field, ReadAs
from gpuboost.data.files.rows import match_names
from gpuboost.data.files.sources import Files, expand
from gpuboost.data.files.tables import Block, TableFiles
from gpuboost.data.matrix import DMatrix
from gpuboost.data.notation import Notation
from gpuboost.data.schema import Schema

_RESULT_CELLS = 1 << 23
_WITHOUT = {"weight": "each row weighs 1", "base_margin": "the predictions are for an offset of 0"}


class ModelReader:
    """Reads files with a model's columns and types, and with the `wanted` roles beside them.

    The files may lack the column that an `optional` role had in training.
    """

    def __init__(
        self,
        paths: Files,
        settings: CommandOptions,
        schema: Schema,
        classes: np.ndarray | None,
        column_roles: ColumnRoles,
        wanted: Sequence[str] = ROLES,
        optional: Sequence[str] = ("weight",),
    ) -> None:
        self.paths = paths
        self.schema = schema
        self.classes = classes
        self.options = settings.reading()
        self.files: TableFiles | None = None
        self.roles: dict[str, list[str]] = {}
        self.used = set(range(schema.n_features))  # The features worth a note if they are blank.
        self._n_rows = 0
        self._n_known = Counter[int]()  # By feature: rows with a value that the model knows,
        self._n_new = Counter[int]()  # and those with a new category.
        if is_libsvm(paths, settings):
            return
        earlier = Notation(
            tuple(column_roles.na_values or ()), date_format=column_roles.date_format
        )
        like = replace(schema, notation=earlier | schema.notation)
        self.files = files = TableFiles(paths, self.options, like, "target" not in wanted)
        for names in () if files.first.has_header else (column_roles.columns, schema.feature_names):
            if names and len(names) == len(files.first.names):
                files.first.names = list(names)
        roles = column_roles.roles | name_roles(files, settings)
        if "target" in wanted and not roles.keys() & {"target", "label_lower_bound"}:
            raise UsageError("--target is required, since the model does not name its label.")
        self.roles = {role: names for role, names in roles.items() if role in wanted}
        for role in self.roles.keys() & set(optional):
            if set(match_names(roles[role], files.names)) == {None}:
                note(f"{paths[0]} has no column {self.roles.pop(role)[0]!r}, so {_WITHOUT[role]}.")
        self.kept = list(dict.fromkeys(map(files.find, settings.keep)))
        apart = {name for names in roles.values() for name in names}
        self.features = self._features(files, apart.union(map(files.find, settings.ignore)))

    def _features(self, files: TableFiles, apart: set[str]) -> dict[int, Field]:
        schema, names = self.schema, self.schema.feature_names
        if names is None:
            names = files.features([*apart, *self.kept])
            if len(names) != schema.n_features:
                raise ValueError(
                    f"The model has {schema.n_features} features without names, but "
                    f"{self.paths[0]} has {len(names)} columns; --ignore leaves columns out."
                )
        used = {at: name for at, name in enumerate(names) if at not in schema.left_out}
        for name in apart.intersection(used.values()):
            raise UsageError(f"Column {name!r} is one of the model's features.")
        return {at: Field.of_feature(name, schema, at) for at, name in used.items()}

    def _fields(self) -> list[Field]:
        fields = list(self.features.values())
        for role, names in self.roles.items():
            labels = self.classes if role == "target" else None
            fields += [
                Field(name, ReadAs.CATEGORY) if role == "qid" else Field.of_values(name, labels)
                for name in names
            ]
        return fields + [Field(name, ReadAs.VERBATIM) for name in self.kept]

    def _table(self, block: Block) -> LabelledTable:
        columns = iter(block.columns)
        schema = self.schema
        n_rows = len(block.lines)
        features = {}
        for feature in range(schema.n_features):
            if feature in self.features:
                features[schema.name_of(feature)] = column = next(columns)
                self._count(feature, column)
            else:
                features[schema.name_of(feature)] = Column(np.full(n_rows, np.nan, "f"), "float")
        roles = {}
        for role, names in self.roles.items():
            named = [(name, next(columns)) for name in names]
            if role == "target":
                named = [(name, self._respelt(column)) for name, column in named]
            roles[role] = role_values(role, named, block.lines)
        self._n_rows += n_rows
        kept = dict(zip(self.kept, columns, strict=True))
        return LabelledTable(features, roles, n_rows, block.lines.locate, kept)

    def _respelt(self, labels: Column) -> Column:
        """Give labels the spelling of the classes that they stand for."""
        if self.classes is None or labels.categories is None:
            return labels
        is_text = self.classes.dtype.kind in "OUT"  # Otherwise numbers that floats would round.
        index = CategoryIndex(self.classes.astype(object) if is_text else self.classes, Notation())
        spelt = [
            None if code != code else text if code == index.new else index.values[int(code)]
            for text, code in zip(labels.categories, index.find(labels.categories), strict=True)
        ]
        return from_codes(labels.values, spelt, is_declared=True)

    def _count(self, feature: int, column: Column) -> None:
        if column.categories is None:
            self._n_known[feature] += int((column.values == column.values).sum())
        elif self.features[feature].read_as is ReadAs.KNOWN:
            index = self.schema.index_of(feature)
            codes = np.array(index.find(column.categories.tolist()), np.float64)
            rows = np.bincount(column.values + 1, minlength=len(codes) + 1)[1:]
            self._n_known[feature] += rows[codes < index.new].sum()
            self._n_new[feature] += rows[codes == index.new].sum()
        else:
            self._n_known[feature] += column.count_filled()

    def _finish(self) -> None:
        for text in self.files.notes if self.files else ():
            note(text)
        blank = [
            feature
            for feature, count in self._n_known.items()
            if not count and feature in self.used
        ]
        blank *= self._n_rows > 1
        if blank:
            note(describe_blank(blank, self.schema))
        for feature, count in self._n_new.items():
            if count and feature not in blank:
                note(
                    f"Column {self.schema.name_of(feature)!r}: {count:,} rows have a new category."
                )

    def read(self) -> LabelledTable:
        if self.files is None:
            table = sparse_table(libsvm.read(self.paths, self.options, self.schema.n_features))
        else:
            table = self._table(self.files.read(self._fields()))
        self._finish()
        return table.by_query()

    def batches(self) -> Iterator[LabelledTable]:
        if self.files is None:
            for rows in libsvm.batches(self.paths, self.options, self.schema.n_features):
                yield replace(sparse_table(rows), roles={})
        else:
            yield from map(self._table, self.files.batches(self._fields()))
        self._finish()


class Trained:
    def __init__(self, given: dict[str, Any]) -> None:
        self.settings = CommandOptions(given)
        self.path = given["trained"]
        self.booster = Booster(model_file=self.path)
        self.booster.set_param(self.settings.params)
        self.paths = expand(self.settings.data)
        self.inputs = [self.path, *self.paths]
        # The reader says this of the whole files, where the library would say it of each batch.
        warnings.simplefilter("ignore", BlankColumnWarning)

    def reader(
        self, wanted: Sequence[str] = ROLES, optional: Sequence[str] = ("weight",)
    ) -> ModelReader:
        model = self.booster._model
        column_roles = ColumnRoles.from_text(self.booster.attr(ATTRIBUTE))
        reader = ModelReader(
            self.paths, self.settings, model.schema, model.classes, column_roles, wanted, optional
        )
        reader.used = set(model.splits()[0].tolist())
        return reader

    def labelled(self) -> tuple[LabelledTable, DMatrix]:
        table = self.reader().read()
        model = self.booster._model
        return table, table.to_matrix(model.classes, model.schema)

    def batches(self, results_a_row: int) -> Iterator[tuple[DMatrix, dict[str, Any]]]:
        """Yield rows without labels and their kept columns, few enough to bound the results."""
        model = self.booster._model
        step = max(_RESULT_CELLS // results_a_row, 1)
        names_offset = "base_margin" in ColumnRoles.from_text(self.booster.attr(ATTRIBUTE)).roles
        if model.has_offset and not (names_offset or self.settings.base_margin):
            note(f"Without --base-margin, {_WITHOUT['base_margin']}.")
        for table in self.reader(["base_margin"], ["base_margin"] * model.has_offset).batches():
            for start in range(0, table.n_rows, step):
                rows = np.arange(start, min(start + step, table.n_rows))
                part = table if len(rows) == table.n_rows else table.take(rows)
                yield part.to_matrix(None, model.schema), part.kept
