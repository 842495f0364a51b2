"""DMatrix: a table with its labels."""

from __future__ import annotations

import copy
import os
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from gpuboost.backends import CPU, select_backend
from gpuboost.backends.protocol import Backend
from gpuboost.backends.state import Array, Cuts
from gpuboost.collective import SOLO, Collective
from gpuboost.data.batches import ChainedTable, Reader, read_data
from gpuboost.data.binary import write_binary
from gpuboost.data.binning.binned import Binned, bin_table, store_table
from gpuboost.data.binning.kept import KeptBins
from gpuboost.data.binning.paging import Cache
from gpuboost.data.columns import as_array
from gpuboost.data.inference import infer_schema
from gpuboost.data.info import PER_ROW, RowInfo
from gpuboost.data.matching import MatchedTable, conform
from gpuboost.data.reading import read_like
from gpuboost.data.schema import Categories, Schema
from gpuboost.data.sparse import SparseTable
from gpuboost.data.stream import DataIter
from gpuboost.data.table import DenseTable, FrameTable, Table, count_present, read_whole
from gpuboost.output import output_home
from gpuboost.params import Params

_FLOAT_FIELDS = (*PER_ROW, "feature_weights")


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
    """Features, with their labels and weights, for `train`, `cv` and `Booster.predict`.

    The matrix keeps a copy of the values, and bins them for each fit. `QuantileDMatrix` keeps only
    the bins, and so takes less memory.

    Parameters
    ----------
    data
        An array, a data frame or a sparse matrix, on the host or a GPU; a dict or a list of dicts;
        the path of a CSV, Parquet, LIBSVM or `save_binary` file; or a `DataIter`, which is kept in
        place of a copy and read again whenever the values are needed.
    label
        One target for each row, or a column for each of several targets.
    weight
        One weight for each row, or in ranking for each query.
    base_margin
        Each row's offset, such as the logarithm of its exposure. It is added to the trees' sum.
    missing
        A number that means missing, beside NaN.
    feature_names, feature_types
        These replace a frame's own. Type "c" is categories, and "q" is numbers.
    group, qid
        For ranking: the size of each query, or each row's query. A query's rows are together.
    label_lower_bound, label_upper_bound
        For `survival:aft`: the range in which each row's time lies.
    feature_weights
        How likely each feature is to be drawn by column sampling.
    enable_categorical
        If False, a text or category column is an error.
    silent, nthread, data_split_mode
        Accepted for XGBoost's sake. The `nthread` parameter of `train` limits threads.
    """

    _table: Table
    _schema: Schema
    _info: RowInfo  # Replaced, never changed, so that its identity tells whether a cache is fresh.
    _collective: Collective = SOLO  # Joins the workers that hold the other rows.
    _cache = Cache()
    # From which schema, and None for itself.
    _inferred: tuple[Schema, DMatrix | None] | None = None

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
        table, self._schema, self._info = read_data(data, reader)
        self._table = table.snapshot()
        self._cache = cache_of(data)
        self._set_fields(locals())

    def __repr__(self) -> str:
        info = self._info
        n_categorical = int(self._schema.categorical.sum())
        facts = [f"{self.num_row():,} rows", f"{self.num_col():,} features"]
        facts += [f"{n_categorical:,} categorical"] * bool(n_categorical)
        facts += [name for name in _FLOAT_FIELDS if getattr(info, name) is not None]
        if info.query_offsets is not None:
            facts.append(f"{len(info.query_offsets) - 1:,} queries")
        return f"<{type(self).__name__}: {', '.join(facts)}>"

    @staticmethod
    def _assemble(
        table: Table, schema: Schema, info: RowInfo, collective: Collective = SOLO
    ) -> DMatrix:
        """Return a matrix of parts that are already read and checked. Copies nothing."""
        matrix = DMatrix.__new__(DMatrix)
        matrix._table, matrix._schema, matrix._info = table, schema, info
        matrix._collective = collective
        return matrix

    @staticmethod
    def _of(table: Table, schema: Schema, **fields: Any) -> DMatrix:
        """Return a matrix of a table that is read, with the fields that `RowInfo.updated` takes."""
        return DMatrix._assemble(table, schema, RowInfo(*table.shape).updated(**fields))

    def _with_info(self, **changes: Any) -> DMatrix:
        """Return the same rows with other, already checked, fields of `RowInfo`."""
        info = replace(self._info, **changes)
        return DMatrix._assemble(self._table, self._schema, info, self._collective)

    def _like(self, schema: Schema, validate: bool = True) -> DMatrix:
        """Return this matrix with a model's columns and category codes."""
        if schema is self._schema:
            return self
        table = conform(self._table, self._schema, schema, validate)
        if table is self._table and np.array_equal(schema.categorical, self._schema.categorical):
            return self
        matched = DMatrix._assemble(table, schema, self._info, self._collective)
        matched._cache = self._cache
        return matched

    def _for_training(self) -> DMatrix:
        """Return the matrix that a new model learns from: text is parsed, and IDs are left out."""
        if self._inferred is None or self._inferred[0] is not self._schema:
            schema = infer_schema(self._schema)
            self._inferred = self._schema, None if schema is self._schema else self._like(schema)
        matrix = self._inferred[1] or self
        matrix._info, matrix._collective = self._info, self._collective
        return matrix

    @cached_property
    def _kept(self) -> KeptBins:
        return KeptBins()

    @property
    def _suits_bins(self) -> bool:
        """Whether a fit works on bins; on very wide sparse data it works on the entries."""
        return not (isinstance(self._table, SparseTable) and self._table.too_wide_for_bins)

    def _cuts(self, backend: Backend, params: Params) -> Cuts:
        """Return the matrix's own cuts."""
        rows = self._table, self._schema, self._info.row_weight
        return self._kept.cuts(backend, *rows, params.max_bin, self._collective)

    def _binned(self, backend: Backend, params: Params, cuts: Cuts | None = None) -> Binned:
        """Return the codes under the given cuts, or else under the matrix's own."""
        cuts = cuts or self._cuts(backend, params)
        paging = params.paging

        def make() -> Binned:
            if paging is None:
                return bin_table(backend, self._table, cuts)
            return store_table(backend, self._table, cuts, paging, self._cache).holding(
                paging.held_share
            )

        return self._kept.binned(backend, cuts, paging, make)

    def _binned_bytes(self, backend: Backend) -> int:
        """Return the bytes of this matrix's codes that are already on a device."""
        found = {id(each): each for each in (self._table, self._kept.codes)}.values()
        return sum(b.device_bytes for b in found if isinstance(b, Binned) and b.backend is backend)

    def _held_table(self, verb: str) -> DenseTable | FrameTable | SparseTable:
        if isinstance(self._table, MatchedTable) and not isinstance(
            self._table.origin, Binned | ChainedTable
        ):
            with self._table.home.activate():
                return DenseTable(read_whole(self._table, self._table.home))
        if not isinstance(self._table, DenseTable | FrameTable | SparseTable):
            raise TypeError(
                f"Only a DMatrix that holds its values can be {verb}, not one made from bins or "
                "from an iterator. Pickle the data, and build the matrix where it is needed."
            )
        return self._table

    def __getstate__(self) -> dict[str, Any]:
        # `replace` leaves out what a table has cached, such as its device.
        table = replace(self._held_table("pickled"))
        return {"table": table, "schema": self._schema, "info": self._info}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self._table, self._schema, self._info = state["table"], state["schema"], state["info"]

    def save_binary(self, fname: str | os.PathLike[str], silent: bool = True) -> None:
        """Write the matrix to a file that `DMatrix(fname)` reads back.

        The format is gpuboost's own, not XGBoost's. Unlike a pickle, it holds no code.
        """
        write_binary(fname, self._held_table("saved"), self._schema, self._info)

    def num_row(self) -> int:
        """Return the number of rows."""
        return self._table.shape[0]

    def num_col(self) -> int:
        """Return the number of features."""
        return self._table.shape[1]

    def num_nonmissing(self) -> int:
        """Count the values that are not missing; of sparse data, only those that are stored."""
        table = self._table
        return table.count_stored() if isinstance(table, SparseTable) else count_present(table)

    def get_data(self) -> Any:
        """Return the values that are not missing as a SciPy CSR matrix. Sparse data stays so."""
        from scipy.sparse import csr_matrix

        table = self._table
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
        """Return (offsets, values), where feature f has `values[offsets[f]:offsets[f + 1]]`.

        For a number these are the edges of its bins, from -inf to inf. For a categorical feature
        they are its codes.
        """
        data = self._for_training()
        if not data._suits_bins:
            raise ValueError("Very wide sparse data is trained on from its entries, without cuts.")
        backend = select_backend("auto", data._table.home, quiet=True)
        with backend.activate():
            cuts = data._cuts(backend, Params(max_bin=data._kept.max_bin or Params.max_bin))
        edges = [
            lower_bounds[1:-1] if is_categorical else np.append(lower_bounds[1:], np.inf)
            for lower_bounds, is_categorical in zip(
                np.split(cuts.lower_bounds, cuts.offsets[1:-1]), cuts.categorical, strict=True
            )
        ]
        return np.cumsum([0, *map(len, edges)], dtype=np.uint64), np.concatenate(edges)

    def get_categories(self, export_to_arrow: bool = False) -> Categories:
        """Return the values behind the category codes. `to_arrow` works whatever the argument."""
        return Categories(self._schema)

    def slice(self, rindex: Any, allow_groups: bool = False) -> DMatrix:
        """Return a matrix of the rows at the given positions, or of those that a mask selects.

        A matrix with queries needs `allow_groups`; neighbours from one query stay one query.
        """
        if self._info.query_offsets is not None and not allow_groups:
            raise ValueError("Slicing a matrix with query groups needs allow_groups=True.")
        rows = np.arange(self.num_row())[CPU.to_host(as_array(rindex)) if len(rindex) else []]
        with self._table.home.activate():
            return DMatrix._assemble(self._table.take(rows), self._schema, self._info.take(rows))

    def set_info(
        self,
        *,
        label: Any = None,
        weight: Any = None,
        base_margin: Any = None,
        group: Any = None,
        qid: Any = None,
        label_lower_bound: Any = None,
        label_upper_bound: Any = None,
        feature_names: Sequence[str] | None = None,
        feature_types: Sequence[str] | None = None,
        feature_weights: Any = None,
    ) -> None:
        """Replace those of the constructor's arguments that are given."""
        schema = self._schema.relabelled(feature_names, feature_types)
        self._set_fields(locals())
        self._schema = schema

    def _set_fields(self, arguments: dict[str, Any]) -> None:
        """Take the labels, weights and the like from among a call's arguments."""
        given = {name: arguments[name] for name in (*_FLOAT_FIELDS, "group", "qid")}
        self._info = self._info.updated(groups_may_follow=True, **given)

    def set_float_info(self, field: str, data: Any) -> None:
        """Set label, weight, base_margin, a label bound or feature_weights, by name."""
        self.set_info(**{_checked_field(field): data})

    set_float_info_npy2d = set_float_info

    def set_uint_info(self, field: str, data: Any) -> None:
        """Set the queries from their sizes (group), offsets (group_ptr) or ids (qid)."""
        if field not in ("group", "group_ptr", "qid"):
            raise ValueError(f"field must be group, group_ptr or qid, not {field!r}.")
        if field == "group_ptr":
            field = "group"
            data = np.diff(CPU.to_host(data).astype(np.int64))
        self.set_info(**{field: data})

    def set_label(self, label: Any) -> None:
        """Set one target for each row, or a column for each of several targets."""
        self.set_info(label=label)

    def set_weight(self, weight: Any) -> None:
        """Set one weight for each row, or for each query; the groups may be set afterwards."""
        self.set_info(weight=weight)

    def set_base_margin(self, margin: Any) -> None:
        """Set each row's offset, with a column for each of the model's outputs."""
        self.set_info(base_margin=margin)

    def set_group(self, group: Any) -> None:
        """Set the number of rows in each query, in order."""
        self.set_info(group=group)

    def get_float_info(self, field: str) -> Array:
        """Return a copy of label, weight, base_margin, a label bound or feature_weights, by name.

        It is empty if the field is not set.
        """
        values = getattr(self._info, _checked_field(field))
        home = output_home(self._table.home)
        if values is None:
            return home.xp.empty(0, np.float32)
        with home.activate():
            values = home.to_device(values).copy()
        return values[:, 0] if values.shape[1:] == (1,) else values

    def get_uint_info(self, field: str) -> np.ndarray:
        """Return "group_ptr": the row at which each query starts, and then the number of rows."""
        if field != "group_ptr":
            raise ValueError(f"The only integer field is 'group_ptr', not {field!r}.")
        offsets = self._info.query_offsets
        return np.array([] if offsets is None else offsets, np.uint32)

    def get_label(self) -> Array:
        """Return the labels: (n_rows), or (n_rows, n_targets)."""
        return self.get_float_info("label")

    def get_weight(self) -> Array:
        """Return the weights of the rows or queries; empty if there are none."""
        return self.get_float_info("weight")

    def get_base_margin(self) -> Array:
        """Return the offsets: (n_rows), or (n_rows, n_outputs); empty if there are none."""
        return self.get_float_info("base_margin")

    def get_group(self) -> np.ndarray:
        """Return the number of rows in each query; empty if there are none."""
        return np.diff(self.get_uint_info("group_ptr"))

    @property
    def feature_names(self) -> list[str] | None:
        """The columns' names, by which data is matched to a model."""
        return copy.copy(self._schema.feature_names)

    @feature_names.setter
    def feature_names(self, names: Sequence[str] | None) -> None:
        self._schema = replace(self._schema, feature_names=None if names is None else list(names))

    @property
    def feature_types(self) -> list[str] | None:
        """The columns' types: "c" is categories; "q", "float", "int" and "i" are numbers."""
        return copy.copy(self._schema.feature_types)

    @feature_types.setter
    def feature_types(self, types: Sequence[str] | None) -> None:
        untyped = replace(self._schema, feature_types=None) if types is None else self._schema
        self._schema = untyped.relabelled(None, types)


def matrix_for(
    schema: Schema, data: Any, missing: float | None = None, validate: bool = True, **info: Any
) -> DMatrix:
    """Return a DMatrix, or any other data, with a model's columns and codes. Nothing is copied.

    `info` is what `RowInfo.updated` takes, and replaces a DMatrix's own.
    """
    if not isinstance(data, DMatrix):
        return DMatrix._of(read_like(data, schema, missing, validate), schema, **info)
    if missing is not None:
        raise ValueError("missing cannot be given with a DMatrix, which has its own.")
    return DMatrix._assemble(
        data._like(schema, validate)._table, schema, data._info.updated(**info)
    )


def checked_matrix(data: Any, name: str) -> DMatrix:
    if not isinstance(data, DMatrix):
        raise TypeError(f"{name} must be a DMatrix, not {type(data).__name__}.")
    return data
