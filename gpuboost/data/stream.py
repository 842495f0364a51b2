"""Sources of data that arrives in batches."""

import glob
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from gpuboost.data.labels import encode_labels, read_labels

Batch = dict[str, Any]  # `data`, and any of DMatrix's label, weight, qid and so on.
PathName = str | os.PathLike[str]

_BATCH_CELLS = 1 << 23


class DataIter(ABC):
    """XGBoost's iterator. It is read several times, and must give the same batches each time.

    Paged bins go to a file in the folder of `cache_prefix`, or else to the temporary folder; on a
    GPU they stay in host memory instead, if `on_host` and there is room. A batch is never kept,
    whatever `release_data` says, and the size of pages follows the memory there is, whatever
    `min_cache_page_bytes` says.
    """

    cache_prefix: PathName | None = None
    on_host = True

    def __init__(
        self,
        cache_prefix: PathName | None = None,
        release_data: bool = True,
        *,
        on_host: bool = True,
        min_cache_page_bytes: int | None = None,
    ) -> None:
        self.cache_prefix, self.on_host = cache_prefix, on_host

    @abstractmethod
    def reset(self) -> None:
        """Go back to the first batch."""

    @abstractmethod
    def next(self, input_data: Callable[..., None]) -> bool:
        """Call `input_data(data=..., label=..., ...)` and return True; at the end, False."""


def each_batch(source: DataIter) -> Iterator[Batch]:
    """Make one pass, and leave the iterator at its start."""
    given: list[Batch] = []

    def input_data(*, data: Any, **info: Any) -> None:
        given.append({"data": data} | {k: v for k, v in info.items() if v is not None})

    source.reset()
    while True:
        has_more = source.next(input_data)
        if len(given) != bool(has_more):
            raise ValueError(
                f"{type(source).__name__}.next made {len(given)} calls of input_data and returned "
                f"{has_more!r}. It must make one and return True, or none and return False."
            )
        if not has_more:
            break
        yield given.pop()
    source.reset()


class ParquetIter(DataIter):
    """Parquet files, a batch at a time. Needs pyarrow.

    `paths` is a file, a folder, a pattern or a list of them; a folder or pattern is read in order
    of name, and subfolders named key=value add columns. `target`, `weight` and `qid` name columns,
    and the features are `columns`, or else all others. With `classes`, a label becomes its index
    among them.
    """

    def __init__(
        self,
        paths: PathName | Sequence[PathName],
        target: str | Sequence[str] | None,
        weight: str | None = None,
        columns: Sequence[str] | None = None,
        *,
        qid: str | None = None,
        classes: Any = None,
        batch_rows: int | None = None,
        cache_prefix: PathName | None = None,
        on_host: bool = True,
    ) -> None:
        super().__init__(cache_prefix, on_host=on_host)
        if batch_rows is not None and batch_rows < 1:
            raise ValueError(f"batch_rows must be ≥ 1, not {batch_rows}.")
        self.files = _list_files([paths] if isinstance(paths, str | os.PathLike) else paths)
        self.classes = None if classes is None else np.asarray(classes)
        self._fields = {
            field: [names] if isinstance(names, str) else list(names)
            for field, names in {"label": target, "weight": weight, "qid": qid}.items()
            if names is not None
        }
        special = [name for names in self._fields.values() for name in names]
        if repeated := set(columns or ()).intersection(self._fields.get("label", ())):
            raise ValueError(f"The target {min(repeated)!r} cannot also be one of columns.")
        present = [_column_names(path, keys) for path, keys in self.files]
        if columns is None:
            union = dict.fromkeys(name for names in present for name in names)
            columns = [name for name in union if name not in special]
        self.columns = list(columns)
        self._wanted = list(dict.fromkeys([*self.columns, *special]))
        for (path, _), names in zip(self.files, present, strict=True):
            if absent := set(self._wanted).difference(names):
                raise ValueError(f"{path} has no column {min(absent)!r}.")
        self.batch_rows = batch_rows or max(_BATCH_CELLS // len(self._wanted), 1)
        self._pass: Iterator[Batch] | None = None

    def reset(self) -> None:
        self._pass = None

    def next(self, input_data: Callable[..., None]) -> bool:
        self._pass = self._pass or self.batches()
        batch = next(self._pass, None)
        if batch is not None:
            input_data(**batch)
        return batch is not None

    def batches(self) -> Iterator[Batch]:
        """Yield the keywords of `input_data`, as Arrow tables. A subclass may filter them."""
        import pyarrow as pa
        import pyarrow.parquet as pq

        for path, keys in self.files:
            with pq.ParquetFile(path, pre_buffer=False, buffer_size=1 << 20) as file:
                stored = [name for name in self._wanted if name in file.schema_arrow.names]
                for records in file.iter_batches(self.batch_rows, columns=stored):
                    table = pa.table(records)
                    for name in keys.keys() - set(stored):
                        table = table.append_column(name, pa.repeat(keys[name], len(table)))
                    batch = {field: table.select(names) for field, names in self._fields.items()}
                    if self.classes is not None:
                        name = f"{self._fields['label'][0]!r} in a batch of {path}"
                        labels = read_labels(batch["label"].column(0).to_numpy(), name)
                        batch["label"] = encode_labels(labels, self.classes, name)
                    yield {"data": table.select(self.columns)} | batch


def _list_files(paths: Sequence[PathName]) -> list[tuple[str, dict[str, Any]]]:
    """Return each file with the values that its folders' names give."""
    import pyarrow.dataset as ds

    files: list[tuple[str, dict[str, Any]]] = []
    for given in paths:
        path = Path(given).expanduser()
        found = [str(path.absolute())] if path.exists() else sorted(glob.glob(str(path)))
        if not found:
            raise FileNotFoundError(f"No file matches {os.fspath(given)}.")
        for name in found:
            if not os.path.isdir(name):
                files.append((name, {}))
                continue
            parts = ds.dataset(os.path.abspath(name), partitioning="hive").get_fragments()
            keyed = {part.path: ds.get_partition_keys(part.partition_expression) for part in parts}
            files += sorted(keyed.items())
    if not files:
        raise FileNotFoundError(f"There are no Parquet files in {[str(path) for path in paths]}.")
    return files


def _column_names(path: str, keys: dict[str, Any]) -> list[str]:
    """Return a file's columns, without the index that pandas stores beside them."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        schema = pq.read_schema(path)
    except pa.ArrowInvalid as error:
        raise ValueError(f"{path} is not a Parquet file: {error}") from None
    index = (schema.pandas_metadata or {}).get("index_columns", [])
    return [name for name in dict.fromkeys([*schema.names, *keys]) if name not in index]
