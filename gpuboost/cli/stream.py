"""`gpuboost train --stream`: the features are read batch by batch, and only their bins are kept.

Labels and weights are read whole. They are checked and split as in any other run, with each row's
number standing in for its features, so the model is the one that run would give.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from gpuboost.backends import CPU
from gpuboost.cli.arguments import UsageError
from gpuboost.cli.problem import Problem, pose, split
from gpuboost.cli.settings import CommandOptions
from gpuboost.cli.tables import choose_columns, is_libsvm, read_roles
from gpuboost.data.files.cells import Field
from gpuboost.data.files.sources import Files, find_format
from gpuboost.data.files.tables import TableFiles
from gpuboost.data.info import PER_ROW
from gpuboost.data.matrix import DMatrix
from gpuboost.data.notation import Notation
from gpuboost.data.quantile import ExtMemQuantileDMatrix, QuantileDMatrix
from gpuboost.data.stream import Batch, BatchIter
from gpuboost.data.table import read_whole


class _ChosenRows(BatchIter):
    """The rows that a matrix of row numbers lists, with that matrix's labels and weights."""

    def __init__(
        self, numbered: DMatrix, files: TableFiles, features: Sequence[Field], cache: str | None
    ) -> None:
        super().__init__(cache and Path(cache).expanduser() / "bins", on_host=not cache)
        self.files = files
        self.features = features
        self.rows = read_whole(numbered._table, CPU)[:, 0].astype(np.int64)
        info = numbered._info
        self.info = {
            name: values for name in PER_ROW if (values := getattr(info, name)) is not None
        }
        if info.query_offsets is not None:
            sizes = np.diff(info.query_offsets)
            self.info["qid"] = np.arange(len(sizes)).repeat(sizes)

    def batches(self) -> Iterator[Batch]:
        first = 0
        for columns, lines in self.files.batches(self.features):
            start, stop = self.rows.searchsorted([first, first + len(lines)])
            if stop - start < len(lines):
                columns = [column.take(self.rows[start:stop] - first) for column in columns]
            first += len(lines)
            if stop > start:
                data = {
                    each.name: column for each, column in zip(self.features, columns, strict=True)
                }
                yield {"data": data} | {name: v[start:stop] for name, v in self.info.items()}


def stream_problem(
    paths: Files, settings: CommandOptions, fraction: float
) -> tuple[Problem, DMatrix, DMatrix | None]:
    """Return the problem, and its matrices for training and validation."""
    if is_libsvm(paths, settings) or any(find_format(path) != "parquet" for path in paths):
        raise UsageError("--stream reads only Parquet files.")
    files = TableFiles(paths, settings.reading())
    features, column_roles = choose_columns(files, settings)
    table, column_roles = read_roles(files, [], column_roles, settings)
    table = replace(table, features=np.arange(table.n_rows, dtype=float), notation=Notation())
    if table.by_query() is not table:
        raise ValueError("--stream needs each query's rows to be together in the files.")
    problem = pose(table, column_roles, settings)
    numbered, held = split(problem, fraction)
    make = ExtMemQuantileDMatrix if settings.cache else QuantileDMatrix
    shared = ("max_bin", "device", "nthread", "memory_limit")
    options: dict[str, Any] = {name: settings.params.get(name) for name in shared}
    data = make(_ChosenRows(numbered, files, features, settings.cache), **options)
    data._schema = replace(data._schema, notation=files.notation | data._schema.notation)
    valid = held and make(_ChosenRows(held, files, features, settings.cache), ref=data, **options)
    return replace(problem, data=data), data, valid
