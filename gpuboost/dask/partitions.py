"""Lines up the partitions of Dask collections, and divides them among workers."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import dask
import dask.array as da
import numpy as np
from distributed import Client, get_client

from gpuboost.data.stream import Batch


def find_client(client: Client | None) -> Client:
    client = get_client() if client is None else client
    if not isinstance(client, Client):
        raise TypeError(f"client must be a distributed.Client, not {type(client).__name__}.")
    if client.asynchronous:
        raise ValueError("An asynchronous Client is not supported; use one that blocks.")
    return client


def partitions_of(collection: Any, name: str, like: Any = None) -> list[Any]:
    """Return a collection's runs of whole rows as delayed objects, in those of `like` if known."""
    if not hasattr(collection, "to_delayed"):
        raise TypeError(
            f"{name} must be a Dask array, frame or series, not {type(collection).__name__}."
        )
    # Optimising would give each collection its own copy of shared steps, such as a shuffle.
    if not isinstance(collection, da.Array):
        return list(collection.to_delayed(optimize_graph=False))
    chunks: dict[int, Any] = dict.fromkeys(range(1, collection.ndim), -1)
    if isinstance(like, da.Array) and like.shape[0] == collection.shape[0]:
        chunks[0] = like.chunks[0]
    return list(collection.rechunk(chunks).to_delayed(optimize_graph=False).ravel())


def delayed_batches(data: Any, **info: Any) -> list[Any]:
    """Return a delayed Batch for each partition of `data`. Fields that are None are left out."""
    fields = {"data": partitions_of(data, "data")}
    for name, collection in info.items():
        if collection is not None:
            fields[name] = partitions_of(collection, name, data)
            if len(fields[name]) != len(fields["data"]):
                raise ValueError(
                    f"{name} has {len(fields[name])} partitions, but data has "
                    f"{len(fields['data'])}. Partition them alike."
                )
    join = dask.delayed(_as_batch, pure=False)
    rows = zip(*fields.values(), strict=True)
    return [join(index, tuple(fields), *parts) for index, parts in enumerate(rows)]


def _as_batch(index: int, names: tuple[str, ...], *parts: Any) -> Batch:
    batch = dict(zip(names, parts, strict=True))
    n_rows, order = batch["data"].shape[0], getattr(batch["data"], "index", None)
    for name, part in batch.items():
        if part.shape[0] != n_rows and not (name == "weight" and "qid" in batch):
            raise ValueError(
                f"Partition {index} has {part.shape[0]} rows of {name}, but {n_rows} of data. "
                "Partition them alike."
            )
        own = getattr(part, "index", None)
        is_other = order is not None and own is not None and not own.equals(order)
        if is_other and own.sort_values().equals(order.sort_values()):  # type: ignore[union-attr]
            raise ValueError(
                f"Partition {index} has the rows of {name} and of data in different orders. "
                "Persist the frame before taking its columns."
            )
    return batch


def divide(
    sizes: Sequence[int], n_runs: int, can_start: Sequence[bool] | None = None
) -> list[slice]:
    """Cut partitions into consecutive runs of nearly equal size, so that rows keep their order."""
    starts = np.flatnonzero([*(can_start or [True] * len(sizes)), True])
    before = np.cumsum([0, *sizes])[starts]
    wanted = before[-1] * np.arange(1, n_runs) / n_runs
    borders = starts[np.abs(before - wanted[:, None]).argmin(axis=1)].tolist()
    return [slice(*run) for run in pairwise([0, *borders, len(sizes)])]
