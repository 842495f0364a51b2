"""DaskDMatrix: a table whose partitions are held by the workers."""

from collections.abc import Sequence
from inspect import signature
from typing import Any, NamedTuple

import dask.array as da
from distributed import Client, Future

from gpuboost.backends import CPU
from gpuboost.dask.partitions import delayed_batches, divide, find_client
from gpuboost.data.arrays import as_column
from gpuboost.data.batches import Reader
from gpuboost.data.info import PER_ROW
from gpuboost.data.stream import Batch

MAX_ROWS = 2**32  # The terms that an exact sum has room for.


class _Outline(NamedTuple):
    shape: tuple[int, ...]
    queries: tuple[Any, Any] | None  # Those of the first and the last row.


def _check_rows(count: float) -> None:
    if count > MAX_ROWS:
        raise ValueError(f"data has {count:,} rows, and the limit is {MAX_ROWS:,}.")


def _outline(batch: Batch) -> _Outline:
    shape = batch["data"].shape
    if "qid" not in batch or not shape[0]:
        return _Outline(shape, None)
    column = as_column(batch["qid"], "qid")
    ids = CPU.to_host(column.values)[[0, -1]]
    return _Outline(shape, tuple(ids if column.categories is None else column.categories[ids]))


class DaskDMatrix:
    """Dask arrays or frames, computed now and kept on the cluster. Arguments are DMatrix's.

    Labels and the like are collections with the partitions of `data`. A fit uses the `workers`
    with these addresses, or else all there are when it starts.
    """

    max_bin: int | None = None

    def __init__(
        self,
        client: Client | None,
        data: Any,
        label: Any = None,
        *,
        weight: Any = None,
        base_margin: Any = None,
        missing: float | None = None,
        silent: bool = False,
        feature_names: Sequence[str] | None = None,
        feature_types: Sequence[str] | None = None,
        group: Any = None,
        qid: Any = None,
        label_lower_bound: Any = None,
        label_upper_bound: Any = None,
        feature_weights: Any = None,
        enable_categorical: bool = True,
        workers: Sequence[str] | None = None,
    ) -> None:
        given = dict(locals())
        if group is not None:
            raise ValueError("group cannot be divided into partitions; give each row's qid.")
        client = find_client(client)
        self.reader = Reader(missing, feature_names, feature_types, enable_categorical)
        self.workers = None if workers is None else list(dict.fromkeys(workers))
        is_lazy = hasattr(feature_weights, "compute")
        self.feature_weights = feature_weights.compute() if is_lazy else feature_weights
        batches = delayed_batches(data, **{name: given[name] for name in (*PER_ROW, "qid")})
        _check_rows(data.shape[0] if isinstance(data, da.Array) else 0)
        # Partitions are computed where a fit will want them, if they turn out to be of one size.
        addresses = self.choose_workers(client, len(batches))
        self.parts: list[Future] = []
        for address, run in zip(addresses, divide([1] * len(batches), len(addresses)), strict=True):
            self.parts += client.compute(
                batches[run], optimize_graph=False, workers=[address], allow_other_workers=True
            )
        self._outlines: list[_Outline] = client.gather(client.map(_outline, self.parts))
        self.sizes = [outline.shape[0] for outline in self._outlines]
        _check_rows(self.num_row())

    def num_row(self) -> int:
        """Return the number of rows in all partitions."""
        return sum(self.sizes)

    def num_col(self) -> int:
        """Return the number of features."""
        return (*self._outlines[0].shape, 1)[1]

    def choose_workers(self, client: Client, n_parts: int) -> list[str]:
        """Return the addresses of a fit's workers, in rank order."""
        present = sorted(client.nthreads())
        if absent := set(self.workers or ()).difference(present):
            raise ValueError(f"Worker {min(absent)} is not in the cluster.")
        chosen = present if self.workers is None else self.workers
        if not chosen:
            raise ValueError("There are no workers; wait for them with client.wait_for_workers.")
        return chosen[:n_parts]

    def runs(self, n_workers: int) -> list[list[int]]:
        """Return each worker's partitions. A query that spans several stays on one worker."""
        can_start, last = [], None
        filled = [index for index, size in enumerate(self.sizes) if size]
        for index in filled:
            queries = self._outlines[index].queries
            can_start.append(queries is None or queries[0] != last)
            last = queries and queries[1]
        runs = divide([self.sizes[index] for index in filled], n_workers, can_start)
        return [filled[run] for run in runs]


class DaskQuantileDMatrix(DaskDMatrix):
    """A DaskDMatrix with its `max_bin`.

    Every fit bins the partitions without copying them, and gives evaluation sets the training
    set's cuts, which is what `ref` asks for.
    """

    def __init__(
        self,
        client: Client | None,
        data: Any,
        label: Any = None,
        *,
        weight: Any = None,
        base_margin: Any = None,
        missing: float | None = None,
        silent: bool = False,
        feature_names: Sequence[str] | None = None,
        feature_types: Sequence[str] | None = None,
        max_bin: int | None = None,
        ref: DaskDMatrix | None = None,
        group: Any = None,
        qid: Any = None,
        label_lower_bound: Any = None,
        label_upper_bound: Any = None,
        feature_weights: Any = None,
        enable_categorical: bool = True,
        max_quantile_batches: int | None = None,
        workers: Sequence[str] | None = None,
    ) -> None:
        given = dict(locals())
        super().__init__(**{name: given[name] for name in signature(DaskDMatrix).parameters})
        self.max_bin = max_bin
