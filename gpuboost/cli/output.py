"""Writes rows of results batch by batch, to a file that appears only once it is whole."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from gpuboost.booster import Booster
from gpuboost.cli.tables import ATTRIBUTE, ColumnRoles
from gpuboost.plan import classes_of
from gpuboost.util.files import replacing

ENDINGS = (".csv", ".tsv", ".parquet", ".csv.gz", ".tsv.gz")


def _defused(values: Any) -> Any:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    if pa.types.is_dictionary(values.type):
        values = values.cast(values.type.value_type)
    if values.type not in (pa.string(), pa.large_string(), pa.string_view(), pa.binary()):
        return values
    values = values.cast(pa.string())
    is_number = pc.match_substring_regex(values, r"^[-+][0-9]+(\.[0-9]+)?$")
    return pc.if_else(
        is_number, values, pc.replace_substring_regex(values, r"^(\s*[-=+@]|[\t\r])", r"'\1")
    )


@contextmanager
def writing(path: str) -> Iterator[Callable[[Mapping[str, Any]], None]]:
    """Yield a function that appends columns of equal length, by name."""
    name = Path(path).name.lower()
    writers: list[Any] = []  # Opened with the first rows, whose types the others take.

    def append(columns: Mapping[str, Any]) -> None:
        table = pa.table(dict(columns))
        if not name.endswith(".parquet"):
            names = _defused(pa.array(table.column_names)).to_pylist()
            table = pa.table(list(map(_defused, table.columns)), names)
        if not writers:
            writers.append((stack.enter_context(open_writer(table.schema)), table.schema))
        writer, schema = writers[0]
        writer.write_table(table.cast(schema))

    def open_writer(schema: pa.Schema) -> Any:
        codec = "gzip" if name.endswith(".gz") else None
        sink = stack.enter_context(pa.output_stream(str(temporary), compression=codec))
        if name.endswith(".parquet"):
            from pyarrow.parquet import ParquetWriter

            return ParquetWriter(sink, schema)
        delimiter = "\t" if name.endswith((".tsv", ".tsv.gz")) else ","
        options = pyarrow.csv.WriteOptions(delimiter=delimiter)
        return pyarrow.csv.CSVWriter(sink, schema, write_options=options)

    with replacing(path) as temporary, ExitStack() as stack:
        yield append


def output_names(booster: Booster) -> list[Any]:
    """Return what tells a model's outputs apart: classes, levels, targets or positions."""
    model = booster._model
    targets = ColumnRoles.from_text(booster.attr(ATTRIBUTE)).roles.get("target", [])
    classes = [] if model.classes is None else model.classes.tolist()
    for names in (targets, classes, booster._objective.levels):
        if len(names) == model.n_outputs:
            return list(names)
    return list(range(model.n_outputs))


def value_columns(booster: Booster, values: np.ndarray) -> dict[str, Any]:
    if values.ndim == 1:
        return {"prediction": values}
    return {f"prediction_{name}": values[:, at] for at, name in enumerate(output_names(booster))}


def result_columns(booster: Booster, margin: np.ndarray, path: str) -> dict[str, Any]:
    """Return the predictions for margins. A classifier's are its class, then the probabilities.

    In a text file, a class is spelt as in the training file.
    """
    objective = booster._objective
    has_classes = booster._model.classes is not None or objective.task == "binary"
    if not (objective.is_multiclass or (has_classes and margin.ndim == 1)):
        return value_columns(booster, objective.predictions(margin))
    labels = classes_of(booster._model).tolist()
    spelt = dict(ColumnRoles.from_text(booster.attr(ATTRIBUTE)).labels)
    shown = labels
    if spelt and not path.lower().endswith(".parquet"):
        shown = [spelt.get(label, str(label)) for label in labels]
    is_unknown = np.isnan(margin.reshape(len(margin), -1)[:, 0])  # No fold held the row out.
    decided = pa.array(objective.decide(margin), mask=is_unknown)
    columns = {"prediction": pa.array(shown).take(decided)}
    if objective.has_probabilities:
        chances = objective.probabilities(margin)
        columns |= {f"probability_{label}": chances[:, at] for at, label in enumerate(labels)}
    return columns


def beside(kept: Mapping[str, Any], results: Mapping[str, Any]) -> dict[str, Any]:
    for name in kept.keys() & results.keys():
        raise ValueError(f"Column {name!r} cannot be kept, since a result has that name.")
    return {**kept, **results}
