"""DMatrix: a table with its labels."""

from __future__ import annotations

import copy
import os
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from gpuboost.backends import CPU, select_backend
from gpuboost.backends.protocol import Backend
from gpuboost.backends.state import Array, Cuts
from gpuboost.collective import SOLO, Collective
from gpuboost.data.binned import Binned, bin_table
from gpuboost.data.cuts import find_cuts
from gpuboost.data.info import RowInfo
from gpuboost.data.reading import conform, read_table
from gpuboost.data.schema import Schema
from gpuboost.data.table import Table, read_whole
from gpuboost.params import Params


class DMatrix:
    """Data for training or prediction. Keeps a copy of the values, and bins them when first used.

    `silent` and `nthread` are accepted for XGBoost's sake; the `nthread` parameter of `train`
    limits threads.
    """

    table: Table
    schema: Schema
    info: RowInfo  # Replaced, never changed, so that its identity tells whether a cache is fresh.
    collective: Collective = SOLO  # Joins the workers that hold the other rows.
    _binned: Binned | None = None
    _binned_for: tuple[Any, ...] = ()

    def __init__(
        self,
        data: Any,
        label: Any = None,
        *,
        weight: Any = None,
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
    ) -> None:
        in_file: dict[str, Any] = {}
        if isinstance(data, str | os.PathLike):
            from gpuboost.data.files import read_matrix_file

            data, in_file = read_matrix_file(data)
        table, self.schema = read_table(
            data, missing, feature_names, feature_types, enable_categorical
        )
        self.table = table.snapshot()
        self.info = RowInfo(*table.shape).updated(**in_file)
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
        return DMatrix.assemble(table, schema, self.info, self.collective)

    def binned(self, backend: Backend, params: Params, cuts: Cuts | None = None) -> Binned:
        """Return the codes under the given cuts, or else under the matrix's own."""
        purpose = (params.max_bin, self.info.weight, self.schema) if cuts is None else ()
        known = self._binned
        if cuts is None and known and self._binned_for:
            max_bin, weight, schema = self._binned_for
            if max_bin == params.max_bin and weight is self.info.weight and schema is self.schema:
                cuts = known.cuts
        if cuts is None:
            cuts = find_cuts(
                backend,
                self.table,
                self.schema,
                self.info.row_weight,
                params.max_bin,
                self.collective,
            )
        if known and known.backend is backend and known.cuts.same_as(cuts):
            self._binned_for = purpose or self._binned_for
            return known
        self._binned = known = None  # Free the old codes first.
        self._binned, self._binned_for = bin_table(backend, self.table, cuts), purpose
        return self._binned

    def num_row(self) -> int:
        return self.table.shape[0]

    def num_col(self) -> int:
        return self.table.shape[1]

    def num_nonmissing(self) -> int:
        home = self.table.home
        with home.activate():
            return sum(int(home.to_host((b == b).sum())) for b in self.table.batches(home))

    def get_data(self) -> Any:
        """Return the values that are not missing as a SciPy CSR matrix."""
        from scipy.sparse import csr_matrix

        values = read_whole(self.table, CPU)
        present = np.nonzero(values == values)
        return csr_matrix((values[present], present), shape=values.shape)

    def get_quantile_cut(self) -> tuple[np.ndarray, np.ndarray]:
        """Return (offsets, values): feature f's bins begin at values[offsets[f]:offsets[f + 1]]."""
        backend = self._binned.backend if self._binned else select_backend("auto", self.table.home)
        with backend.activate():
            cuts = (self._binned or self.binned(backend, Params())).cuts
        return cuts.offsets - np.arange(len(cuts.offsets)), cuts.floors[~np.isnan(cuts.floors)]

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
        values, home = getattr(self.info, field), self.table.home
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
        self.schema = replace(self.schema, feature_types=None if types is None else list(types))
