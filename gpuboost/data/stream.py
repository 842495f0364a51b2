"""Sources of data that arrives in batches."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from gpuboost.data.labels import encode_labels, read_labels

Batch = dict[str, Any]  # `data`, and any of DMatrix's label, weight, qid and so on.
PathName = str | os.PathLike[str]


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
        self.cache_prefix = cache_prefix
        self.on_host = on_host

    @abstractmethod
    def reset(self) -> None:
        """Go back to the first batch."""

    @abstractmethod
    def next(self, input_data: Callable[..., None]) -> bool:
        """Call `input_data(data=..., label=..., ...)` and return True; at the end, False."""


def each_batch(source: DataIter) -> Iterator[Batch]:
    """Make one pass, and leave the iterator at its start."""
    given: list[Batch] = []

    def input_data(*unnamed: Any, data: Any = None, **info: Any) -> None:
        if unnamed or data is None:
            raise TypeError("Keyword arguments are required, as in input_data(data=X, label=y).")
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


class BatchIter(DataIter):
    """An iterator over what `batches` yields."""

    _pass: Iterator[Batch] | None = None

    @abstractmethod
    def batches(self) -> Iterator[Batch]:
        """Yield the keywords of `input_data`."""

    def reset(self) -> None:
        self._pass = None

    def next(self, input_data: Callable[..., None]) -> bool:
        self._pass = self._pass or self.batches()
        batch = next(self._pass, None)
        if batch is not None:
            input_data(**batch)
        return batch is not None


class ParquetIter(BatchIter):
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
        from gpuboost.data.files import ReadOptions, TableFiles, expand
        from gpuboost.data.files.rows import find_columns

        super().__init__(cache_prefix, on_host=on_host)
        if batch_rows is not None and batch_rows < 1:
            raise ValueError(f"batch_rows must be ≥ 1, not {batch_rows}.")
        self._files = files = TableFiles(
            expand(paths), ReadOptions("parquet"), batch_rows=batch_rows
        )
        self.classes = None if classes is None else np.asarray(classes)
        self._fields = {
            field: [names] if isinstance(names, str) else list(names)
            for field, names in {"label": target, "weight": weight, "qid": qid}.items()
            if names is not None
        }
        special = [name for names in self._fields.values() for name in names]
        if repeated := set(columns or ()).intersection(self._fields.get("label", ())):
            raise ValueError(f"The target {min(repeated)!r} cannot also be one of columns.")
        present = [files.first, *map(files.open, files.paths[1:])]
        if columns is None:
            names = (name for file in present for name in file.names if name not in file.index)
            columns = [name for name in dict.fromkeys(names) if name and name not in special]
        self.columns = list(columns)
        self._wanted = list(dict.fromkeys([*self.columns, *special]))
        for file in present:
            find_columns(self._wanted, file.names, file.path)

    def batches(self) -> Iterator[Batch]:
        """Yield the keywords of `input_data`, as Arrow tables. A subclass may filter them."""
        import pyarrow as pa

        from gpuboost.data.files import Field, ReadAs

        for block in self._files.batches([Field(name, ReadAs.VERBATIM) for name in self._wanted]):
            table = pa.table(block.columns, self._wanted)
            batch = {field: table.select(names) for field, names in self._fields.items()}
            if self.classes is not None:
                name = f"{self._fields['label'][0]!r} in a batch of {block.lines.spans[0].path}"
                labels = read_labels(batch["label"].column(0).to_numpy(), name)
                batch["label"] = encode_labels(labels, self.classes, name)
            yield {"data": table.select(self.columns)} | batch
