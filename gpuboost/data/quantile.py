"""Matrices that keep only their bins."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from gpuboost.backends import select_backend
from gpuboost.backends.protocol import Backend
from gpuboost.backends.state import Cuts
from gpuboost.data.binned import Binned, bin_table
from gpuboost.data.info import RowInfo
from gpuboost.data.matrix import DMatrix
from gpuboost.data.reading import read_like, read_table
from gpuboost.params import Params, read_params, resolve_params


class QuantileDMatrix(DMatrix):
    """Data that is binned at once, on `device`, with no copy of its values.

    An evaluation set takes the training matrix as `ref`, to share its cuts. The other keywords
    are DMatrix's.
    """

    table: Binned

    def __init__(
        self,
        data: Any,
        label: Any = None,
        *,
        max_bin: int | None = None,
        ref: DMatrix | None = None,
        device: str | None = None,
        missing: float | None = None,
        silent: bool = False,
        feature_names: Sequence[str] | None = None,
        feature_types: Sequence[str] | None = None,
        nthread: int | None = None,
        enable_categorical: bool = True,
        max_quantile_batches: int | None = None,
        **info: Any,
    ) -> None:
        params = resolve_params(read_params({"max_bin": max_bin, "device": device}))
        if ref is None:
            table, self.schema = read_table(
                data, missing, feature_names, feature_types, enable_categorical
            )
        else:
            table, self.schema = read_like(data, ref.schema, missing), ref.schema
        self.info = RowInfo(*table.shape).updated(label=label, **info)
        if isinstance(ref, QuantileDMatrix):
            params = params if max_bin else replace(params, max_bin=ref.max_bin)
        self.max_bin: int = params.max_bin
        backend = select_backend(params.device, table.home, quiet=True)
        if isinstance(ref, QuantileDMatrix) and device is None:
            backend = ref.table.backend
        with backend.activate(nthread or 0):
            cuts = None if ref is None else ref.binned(backend, params).cuts
            raw = DMatrix.assemble(table, self.schema, self.info)
            self.table = self._binned = raw.binned(backend, params, cuts)

    def binned(self, backend: Backend, params: Params, cuts: Cuts | None = None) -> Binned:
        if cuts is None and "max_bin" in params.given and params.max_bin != self.max_bin:
            raise ValueError(
                f"max_bin is {params.max_bin}, but the QuantileDMatrix was built with "
                f"{self.max_bin}; pass the same value to both."
            )
        if cuts is not None and not cuts.same_as(self.table.cuts):
            raise ValueError(
                "A QuantileDMatrix for evaluation needs the training matrix's cuts: "
                "build it with ref=dtrain."
            )
        if self._binned is None or self._binned.backend is not backend:
            self._binned = bin_table(backend, self.table, self.table.cuts)
        return self._binned
