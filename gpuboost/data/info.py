"""What a table has besides its features: labels, weights, base margins and query groups."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gpuboost.backends import CPU, home_of
from gpuboost.backends.state import Array
from gpuboost.data.arrays import as_column, as_numbers, require

PER_ROW = ("label", "weight", "base_margin", "label_lower_bound", "label_upper_bound")


@dataclass(frozen=True, eq=False)
class RowInfo:
    """Checked float copies, on the device that each came from."""

    n_rows: int
    n_features: int
    label: Array | None = None  # (n_rows, n_targets)
    weight: Array | None = None  # (n_rows), or (n_queries)
    base_margin: Array | None = None  # (n_rows, n_outputs)
    label_lower_bound: Array | None = None  # (n_rows)
    label_upper_bound: Array | None = None
    query_offsets: np.ndarray | None = None  # int64 (n_queries + 1)
    feature_weights: np.ndarray | None = None

    @property
    def row_weight(self) -> Array | None:
        """The weight of each row, or None if there are none or they belong to queries."""
        if self.weight is None or len(self.weight) == self.n_rows:
            return self.weight
        self._check_length("weight", len(self.weight))  # Its groups may never have come.
        return None

    def updated(
        self, group: Any = None, qid: Any = None, groups_may_follow: bool = False, **given: Any
    ) -> "RowInfo":
        """Return a copy with the fields that are not None checked and replaced.

        With `groups_may_follow`, fewer weights than rows are taken to be those of queries.
        """
        info = self
        if group is not None and qid is not None:
            raise ValueError("Give group or qid, not both.")
        if group is not None or qid is not None:
            offsets = self._offsets_of_ids(qid) if group is None else self._offsets_of_sizes(group)
            info = replace(info, query_offsets=offsets)
        for name, data in given.items():
            if data is not None:
                info = replace(info, **{name: info._read(name, data)})
        if info.weight is not None:
            # Old weights may be about to be replaced, along with their groups.
            may_wait = info.query_offsets is None or self.query_offsets is not None
            is_early = groups_may_follow and may_wait and 0 < len(info.weight) < self.n_rows
            if not is_early:
                info._check_length("weight", len(info.weight))
        return info

    def take(self, rows: np.ndarray) -> "RowInfo":
        """Return the given rows. Neighbours from one query stay one query."""
        offsets = None
        picks = dict.fromkeys(PER_ROW, rows)
        if self.query_offsets is not None:
            query = self.query_offsets.searchsorted(rows, "right") - 1
            starts = np.flatnonzero(np.diff(query, prepend=-1))
            offsets = np.append(starts, len(rows))
        if self.row_weight is None and offsets is not None:
            picks["weight"] = query[starts]
        taken = {}
        for name in PER_ROW:
            if (values := getattr(self, name)) is not None:
                with home_of(values).activate() as home:
                    taken[name] = values[home.to_device(picks[name])]
        return replace(self, n_rows=len(rows), query_offsets=offsets, **taken)

    def _read(self, name: str, data: Any) -> Array:
        values = as_numbers(data, name)
        with home_of(values).activate():
            return self._checked(name, values)

    def _checked(self, name: str, values: Array) -> Array:
        values = values.astype(np.float32 if values.dtype == np.float32 else np.float64)
        xp = home_of(values).xp
        is_matrix = name in ("label", "base_margin")
        if values.ndim == 2 and values.shape[1] == 1:
            values = values[:, 0]
        if not 1 <= values.ndim <= 1 + is_matrix or 0 in values.shape[1:]:
            raise ValueError(f"{name} cannot have shape {values.shape}.")
        is_flat = values.ndim == 1 or values.shape == (1, self.n_rows)
        if name == "base_margin" and is_flat and self.n_rows and values.size % self.n_rows == 0:
            values = values.reshape(self.n_rows, -1) if values.size else values
        if name != "weight":
            self._check_length(name, len(values))
        if name.endswith(("weight", "weights")):
            require(name, values, xp.isfinite(values) & (values >= 0), "finite and ≥ 0")
        elif is_matrix:
            require(name, values, xp.isfinite(values), "finite")
        else:
            require(name, values, ~xp.isnan(values), "a number")
        if name == "feature_weights":
            return CPU.to_host(values).astype(np.float64)
        return values[:, None] if is_matrix and values.ndim == 1 else values

    def _check_length(self, name: str, length: int) -> None:
        expected = {"rows": self.n_rows}
        if name == "feature_weights":
            expected = {"columns": self.n_features}
        elif name == "weight" and self.query_offsets is not None:
            expected["queries"] = len(self.query_offsets) - 1
        if length not in expected.values():
            counts = " and ".join(f"{count} {what}" for what, count in expected.items())
            raise ValueError(f"{name} has length {length}, but data has {counts}.")

    def _offsets_of_sizes(self, group: Any) -> np.ndarray:
        sizes = CPU.to_host(as_numbers(group, "group")).reshape(-1)
        require("group", sizes, (sizes > 0) & (sizes == np.floor(sizes)), "whole numbers ≥ 1")
        if sizes.sum() != self.n_rows:
            raise ValueError(
                f"group sizes add up to {sizes.sum()}, but data has {self.n_rows} rows."
            )
        return np.append(0, sizes.cumsum(dtype=np.int64))

    def _offsets_of_ids(self, qid: Any) -> np.ndarray:
        column = as_column(qid, "qid")
        ids = CPU.to_host(column.values)
        shown = column.as_values()
        self._check_length("qid", len(ids))
        require("qid", shown, shown == shown, "present")
        starts = np.flatnonzero(np.append(len(ids) > 0, ids[1:] != ids[:-1]))
        is_new = np.ones(len(ids), bool)
        is_new[np.delete(starts, np.unique(ids[starts], return_index=True)[1])] = False
        require("qid", shown, is_new, "sorted, so that a query's rows are together")
        return np.append(starts, len(ids))
