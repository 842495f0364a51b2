"""`gpuboost train --stream`: the features are read batch by batch, and only their bins are kept.

Labels and weights are read whole. They are checked and split as in any other run, with each row's
number standing in for its features, so the model is the one that run would give.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from gpuboost.backends import CPU
from gpuboost.cli.arguments import UsageError
from gpuboost.cli.problem import Problem, pose, split
from gpuboost.cli.settings import Settings
from gpuboost.cli.sheets import choose_columns, is_libsvm, read_roles, without_ids
from gpuboost.data.files.cells import mark_missing
from gpuboost.data.files.sources import Files, find_format
from gpuboost.data.files.tables import TableFiles
from gpuboost.data.matrix import DMatrix
from gpuboost.data.quantile import ExtMemQuantileDMatrix, QuantileDMatrix
from gpuboost.data.stream import Batch, ParquetIter
from gpuboost.data.table import read_whole

_PER_ROW = ("label", "weight", "base_margin", "label_lower_bound", "label_upper_bound")


class _Features(ParquetIter):
    """The chosen columns, typed as the files' reader types them."""

    def __init__(
        self, files: Files, names: Sequence[str], categorical: Sequence[str], settings: Settings
    ) -> None:
        cache = Path(settings.cache).expanduser() / "bins" if settings.cache else None
        super().__init__(files.sources, None, columns=names, cache_prefix=cache, on_host=not cache)
        self.categorical, self.markers = categorical, settings.na_values

    def _typed(self, name: str, column: pa.ChunkedArray) -> pa.Array:
        array = mark_missing(column.combine_chunks(), self.markers)
        is_text = pa.types.is_dictionary(array.type) and array.type.value_type == pa.string()
        if name in self.categorical or (is_text and not array.type.ordered):
            return array.cast(pa.string())
        return array

    def tables(self) -> Iterator[pa.Table]:
        for batch in ParquetIter.batches(self):
            yield pa.table({name: self._typed(name, batch["data"][name]) for name in self.columns})


class _Rows(_Features):
    """The rows that a matrix of row numbers lists, with that matrix's labels and weights."""

    def __init__(self, numbered: DMatrix, *features: Any) -> None:
        super().__init__(*features)
        self.rows = read_whole(numbered.table, CPU)[:, 0].astype(np.int64)
        info = numbered.info
        self.info = {name: getattr(info, name) for name in _PER_ROW}
        if info.query_offsets is not None:
            sizes = np.diff(info.query_offsets)
            self.info["qid"] = np.arange(len(sizes)).repeat(sizes)

    def batches(self) -> Iterator[Batch]:
        first = 0
        for table in self.tables():
            start, stop = self.rows.searchsorted([first, first + len(table)])
            is_whole = stop - start == len(table)
            data = table if is_whole else table.take(self.rows[start:stop] - first)
            first += len(table)
            if stop > start:
                info = {name: v[start:stop] for name, v in self.info.items() if v is not None}
                yield {"data": data} | info


def stream_problem(
    paths: Files, settings: Settings, fraction: float
) -> tuple[Problem, DMatrix, DMatrix | None]:
    """Return the problem, and its matrices for training and validation."""
    if is_libsvm(paths, settings) or any(find_format(path) != "parquet" for path in paths):
        raise UsageError("--stream reads only Parquet files.")
    files = TableFiles(paths, settings.reading())
    names, categorical, habits = choose_columns(files, settings)
    sheet = read_roles(files, [], categorical, habits)
    sheet = replace(sheet, features=np.arange(len(next(iter(sheet.roles.values()))), dtype=float))
    if sheet.by_query() is not sheet:
        raise ValueError("--stream needs each query's rows to be together in the files.")
    problem = pose(sheet, habits, settings)
    numbered, held = split(problem, fraction)
    first_batch = next(_Features(paths, names, categorical, settings).tables())
    features = paths, without_ids(first_batch, categorical).column_names, categorical, settings
    make = ExtMemQuantileDMatrix if settings.cache else QuantileDMatrix
    shared = ("max_bin", "device", "nthread", "memory_limit")
    options: dict[str, Any] = {name: settings.params.get(name) for name in shared}
    data = make(_Rows(numbered, *features), **options)
    valid = make(_Rows(held, *features), ref=data, **options) if held else None
    return replace(problem, data=data), data, valid
