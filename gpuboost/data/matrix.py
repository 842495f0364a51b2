"""DMatrix: a table with its labels."""

from __future__ import annotations

import copy
import os
import weakref
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from gpuboost.backends import CPU, select_backend
from gpuboost.backends.protocol import Backend
from gpuboost.backends.state import Array, Cuts
from gpuboost.collective import SOLO, Collective
from gpuboost.data.batches import Reader, read_data
from gpuboost.data.binned import Binned, bin_table, store_table
from gpuboost.data.cuts import find_cuts
from gpuboost.data.info import RowInfo
from gpuboost.data.paging import Cache, Paging
from gpuboost.data.reading import conform
from gpuboost.data.schema import Schema
from gpuboost.data.sparse import SparseTable
from gpuboost.data.stream import DataIter
from gpuboost.data.table import DenseTable, FrameTable, Table, read_whole
from gpuboost.params import Params

_FLOAT_FIELDS = (
    "label",
    "weight",
    "base_margin",
    "label_lower_bound",
    "label_upper_bound",
    "feature_weights",
)


class _KnownCuts(NamedTuple):
    cuts: Cuts
    max_bin: int
    weight: Array | None
    schema: Schema


def _checked_field(field: str) -> str:
    if field not in _FLOAT_FIELDS:
        raise ValueError(f"field must be one of {', '.join(_FLOAT_FIELDS)}, not {field!r}.")
    return field


def cache_of(data: Any) -> Cache:
    return Cache(data.cache_prefix, data.on_host) if isinstance(data, DataIter) else Cache()


def refuse_column_split(mode: int) -> None:
    if mode != 0:
        raise ValueError(f"data_split_mode must be 0, not {mode!r}: data is split only by rows.")


class DMatrix:
    """Data for training or prediction. Keeps a copy of the values, and bins them for each fit.

    A DataIter is kept in place of a copy, and read again whenever the values are needed.
    `silent` and `nthread` are accepted for XGBoost's sake; the `nthread` parameter of `train`
    limits threads.
    """

    table: Table
    schema: Schema
    info: RowInfo  # Replaced, never changed, so that its identity tells whether a cache is fresh.
    collective: Collective = SOLO  # Joins the workers that hold the other rows.
    _cache = Cache()
    _cuts: _KnownCuts | None = None
    _codes: Callable[[], Binned | None] = staticmethod(lambda: None)
    _codes_paging: Paging | None = None

    def __init__(
        self,
        data: Any,
        label: Any = None,
        weight: Any = None,
        *,
        base_margin: Any = None,
        missing: float | None = None,
        silent: bool = False,
        feature_names: Sequence[str] | None = None,
        feature_types: Sequence[str] | None = None,
        nthread: int | None = None,
        group: Any = None,
        qid: Any = None,
        label_lower_bound: Any = None,
        label_upper_bound: Any = None,
        feature_weights: Any = None,
        enable_categorical: bool = True,
        data_split_mode: int = 0,
    ) -> None:
        refuse_column_split(data_split_mode)
        reader = Reader(missing, feature_names, feature_types, enable_categorical)
        table, self.schema, self.info = read_data(data, reader)
        self.table, self._cache = table.snapshot(), cache_of(data)
        self.set_info(
            label=label,
            weight=weight,
            base_margin=base_margin,
            group=group,
            qid=qid,
            label_lower_bound=label_lower_bound,
            label_upper_bound=label_upper_bound,
            feature_weights=feature_weights,
        )

    @staticmethod
    def assemble(
        table: Table, schema: Schema, info: RowInfo, collective: Collective = SOLO
    ) -> DMatrix:
        """Return a matrix of parts that are already read and checked. Copies nothing."""
        matrix = DMatrix.__new__(DMatrix)
        matrix.table, matrix.schema, matrix.info = table, schema, info
        matrix.collective = collective
        return matrix

    def like(self, schema: Schema, validate: bool = True) -> DMatrix:
        """Return this matrix with a model's columns and category codes."""
        table = (
            self.table
            if schema is self.schema
            else conform(self.table, self.schema, schema, validate)
        )
        if table is self.table and np.array_equal(schema.categorical, self.schema.categorical):
            return self
        matched = DMatrix.assemble(table, schema, self.info, self.collective)
        matched._cache = self._cache
        return matched

    @property
    def suits_bins(self) -> bool:
        return not (isinstance(self.table, SparseTable) and self.table.too_wide_for_bins)

    def cuts(self, backend: Backend, params: Params) -> Cuts:
        """Return the matrix's own cuts, which stand until its weights or its schema change."""
        known, weight, max_bin = self._cuts, self.info.row_weight, params.max_bin
        is_same = known and known.weight is weight and known.schema is self.schema
        if not (known and is_same and known.max_bin == max_bin):
            cuts = find_cuts(backend, self.table, self.schema, weight, max_bin, self.collective)
            known = self._cuts = _KnownCuts(cuts, max_bin, weight, self.schema)
        return known.cuts

    def binned(self, backend: Backend, params: Params, cuts: Cuts | None = None) -> Binned:
        """Return the codes under the given cuts, or else under the matrix's own."""
        cuts, known, paging = cuts or self.cuts(backend, params), self._codes(), params.paging
        is_same = known and known.backend is backend and known.cuts.same_as(cuts)
        if known and is_same and self._codes_paging == paging:
            return known
        vars(self).pop("_codes", None)  # Free the old codes first.
        del known
        if paging is None:
            return self._remember(bin_table(backend, self.table, cuts), paging)
        stored = store_table(backend, self.table, cuts, paging, self._cache)
        return self._remember(stored.holding(paging.held_share), paging)

    def _remember(self, codes: Binned, paging: Paging | None) -> Binned:
        """A GPU bins quickly and has little memory, so its codes last only as long as their fit."""
        self._codes = weakref.ref(codes) if codes.backend.is_gpu else lambda: codes
        self._codes_paging = paging
        return codes

    def binned_bytes(self, backend: Backend) -> int:
        """Return the bytes of this matrix's codes that are already on a device."""
        found = {id(each): each for each in (self.table, self._codes())}.values()
        return sum(b.device_bytes for b in found if isinstance(b, Binned) and b.backend is backend)

    def __getstate__(self) -> dict[str, Any]:
        if not isinstance(self.table, DenseTable | FrameTable | SparseTable):
            raise TypeError(
                "Only a DMatrix that holds its values can be pickled, not one made from bins or "
                "from an iterator. Pickle the data, and build the matrix where it is needed."
            )
        # `replace` leaves out what a table has cached, such as its device.
        return {"table": replace(self.table), "schema": self.schema, "info": self.info}

    def save_binary(self, fname: str | os.PathLike[str], silent: bool = True) -> None:
        raise NotImplementedError(
            "XGBoost's binary format for matrices is not supported. Keep the data as Parquet, "
            "which DMatrix and ParquetIter read, or pickle the matrix."
        )

    def num_row(self) -> int:
        return self.table.shape[0]

    def num_col(self) -> int:
        return self.table.shape[1]

    def num_nonmissing(self) -> int:
        """Count the values that are not missing; of sparse data, only those that are stored."""
        table, home = self.table, self.table.home
        with home.activate():
            arrays = [table.data] if isinstance(table, SparseTable) else table.batches(home)
            return sum(int(home.to_host((array == array).sum())) for array in arrays)

    def get_data(self) -> Any:
        """Return the values that are not missing as a SciPy CSR matrix. Sparse data stays so."""
        from scipy.sparse import csr_matrix

        table = self.table
        with table.home.activate():
            if isinstance(table, SparseTable):
                values, columns, ends = map(CPU.to_host, (table.data, table.indices, table.indptr))
                kept = np.flatnonzero(values == values)
                return csr_matrix(
                    (values[kept], columns[kept], kept.searchsorted(ends)), table.shape
                )
            values = read_whole(table, CPU)
        present = np.nonzero(values == values)
        return csr_matrix((values[present], present), shape=values.shape)

    def get_quantile_cut(self) -> tuple[np.ndarray, np.ndarray]:
        """Return (offsets, values): feature f's bins begin at values[offsets[f]:offsets[f + 1]]."""
        if not self.suits_bins:
            raise ValueError("Very wide sparse data is trained on from its entries, without cuts.")
        backend = select_backend("auto", self.table.home, quiet=True)
        with backend.activate():
            cuts = self.cuts(
                backend, Params(max_bin=self._cuts.max_bin) if self._cuts else Params()
            )
        return cuts.offsets - np.arange(len(cuts.offsets)), cuts.floors[~np.isnan(cuts.floors)]

    def get_categories(self, export_to_arrow: bool = False) -> Any:
        """Return the values behind the category codes. `to_arrow` works whatever the argument."""
        from gpuboost.model.tables import Categories

        return Categories(self.schema)

    def slice(self, rindex: Any, allow_groups: bool = False) -> DMatrix:
        """Return the given rows."""
        if self.info.query_offsets is not None and not allow_groups:
            raise ValueError("Slicing a matrix with query groups needs allow_groups=True.")
        rows = np.arange(self.num_row())[CPU.to_host(rindex) if len(rindex) else []]
        with self.table.home.activate():
            return DMatrix.assemble(self.table.take(rows), self.schema, self.info.take(rows))

    def set_info(
        self, *, feature_names: Any = None, feature_types: Any = None, **info: Any
    ) -> None:
        """Set any of the constructor's labels, weights, groups, margins, names and types."""
        self.info = self.info.updated(**info)
        if feature_names is not None:
            self.feature_names = feature_names
        if feature_types is not None:
            self.feature_types = feature_types

    def set_float_info(self, field: str, data: Any) -> None:
        self.set_info(**{_checked_field(field): data})

    set_float_info_npy2d = set_float_info

    def set_uint_info(self, field: str, data: Any) -> None:
        """Set the queries from their sizes (group), offsets (group_ptr) or ids (qid)."""
        if field not in ("group", "group_ptr", "qid"):
            raise ValueError(f"field must be group, group_ptr or qid, not {field!r}.")
        if field == "group_ptr":
            field, data = "group", np.diff(CPU.to_host(data).astype(np.int64))
        self.set_info(**{field: data})

    def set_label(self, label: Any) -> None:
        self.set_info(label=label)

    def set_weight(self, weight: Any) -> None:
        self.set_info(weight=weight)

    def set_base_margin(self, margin: Any) -> None:
        self.set_info(base_margin=margin)

    def set_group(self, group: Any) -> None:
        self.set_info(group=group)

    def get_float_info(self, field: str) -> Array:
        """Return a field, empty if not set, on the device that the features came from."""
        values, home = getattr(self.info, _checked_field(field)), self.table.home
        if values is None:
            return home.xp.empty(0, np.float32)
        with home.activate():
            values = home.to_device(values).copy()
        return values[:, 0] if values.shape[1:] == (1,) else values

    def get_uint_info(self, field: str) -> np.ndarray:
        if field != "group_ptr":
            raise ValueError(f"The only integer field is 'group_ptr', not {field!r}.")
        offsets = self.info.query_offsets
        return np.array([] if offsets is None else offsets, np.uint32)

    def get_label(self) -> Array:
        return self.get_float_info("label")

    def get_weight(self) -> Array:
        return self.get_float_info("weight")

    def get_base_margin(self) -> Array:
        return self.get_float_info("base_margin")

    def get_group(self) -> np.ndarray:
        return np.diff(self.get_uint_info("group_ptr"))

    @property
    def feature_names(self) -> list[str] | None:
        return copy.copy(self.schema.feature_names)

    @feature_names.setter
    def feature_names(self, names: Sequence[str] | None) -> None:
        self.schema = replace(self.schema, feature_names=None if names is None else list(names))

    @property
    def feature_types(self) -> list[str] | None:
        return copy.copy(self.schema.feature_types)

    @feature_types.setter
    def feature_types(self, types: Sequence[str] | None) -> None:
        types = [types] * self.num_col() if isinstance(types, str) else types
        self.schema = replace(self.schema, feature_types=None if types is None else list(types))
