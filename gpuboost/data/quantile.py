"""Matrices that keep only their bins."""

import sys
import threading
import weakref
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from gpuboost.backends import select_backend
from gpuboost.backends.protocol import Backend
from gpuboost.backends.state import Cuts
from gpuboost.data.batches import Reader, read_data
from gpuboost.data.binning.binned import Binned, bin_table, store_table
from gpuboost.data.binning.paging import Paging, StoredPages
from gpuboost.data.matrix import DMatrix, cache_of, checked_matrix, refuse_column_split
from gpuboost.data.sparse import SparseTable
from gpuboost.memory import plan_bins
from gpuboost.params import Params, read_params, resolve_params


class QuantileDMatrix(DMatrix):
    """A matrix that is binned at once and keeps no values, so it takes about a byte a cell.

    It takes `DMatrix`'s arguments, and these:

    max_bin
        The most bins of a feature, 256 by default. A fit uses the matrix's.
    ref
        The training matrix. Data for evaluation or prediction needs it, to share its bins.
    device
        Where the bins are kept: "auto" by default, "cpu", "cuda" or "cuda:N".
    memory_limit
        Bins that would not leave room for a fit, on the device or under this limit, are paged.
    cache_host_ratio
        The least share of paged bins that a fit leaves off the GPU.
    max_quantile_batches
        Accepted for XGBoost's sake: bins come from a sample of fixed size.
    """

    _ref: "weakref.ref[DMatrix] | None" = None
    _n_stored: int | None = None  # Of sparse data, whose bins do not show what was absent.
    _is_external = False

    def __init__(
        self,
        data: Any,
        label: Any = None,
        *,
        weight: Any = None,
        base_margin: Any = None,
        max_bin: int | None = None,
        ref: DMatrix | None = None,
        device: str | None = None,
        memory_limit: int | str | None = None,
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
        max_quantile_batches: int | None = None,
        cache_host_ratio: float | None = None,
        data_split_mode: int = 0,
    ) -> None:
        arguments = dict(locals())
        refuse_column_split(data_split_mode)
        if not 0 <= (cache_host_ratio or 0) <= 1:
            raise ValueError(f"cache_host_ratio must be in [0, 1], not {cache_host_ratio!r}.")
        self._most_held = 1 - (cache_host_ratio or 0)
        if isinstance(ref, QuantileDMatrix):
            max_bin = ref.max_bin if max_bin is None else max_bin
            if device is None and isinstance(ref._table, Binned):
                device = ref._table.backend.name
        given = {"max_bin": max_bin, "device": device, "memory_limit": memory_limit}
        params = resolve_params(read_params(given))
        self.max_bin: int = params.max_bin
        self._cache = cache_of(data)
        self._layout_lock = threading.Lock()
        if ref is not None:
            self._ref = weakref.ref(checked_matrix(ref, "ref"))
            ref = ref._for_training()
        like = None if ref is None else ref._schema
        reader = Reader(missing, feature_names, feature_types, enable_categorical, like)
        self._table, self._schema, self._info = read_data(data, reader)
        self._set_fields(arguments)
        self._bin(ref, params, nthread or 0)

    def _bin(self, ref: DMatrix | None, params: Params, n_threads: int) -> None:
        if isinstance(self._table, SparseTable):
            self._n_stored = self._table.count_stored()
        if ref is None:
            inferred = self._for_training()
            self._table = inferred._table
            self._schema = inferred._schema
            self._inferred = self._schema, None
            del inferred
        if not (self.num_col() and self._suits_bins and (ref is None or ref._suits_bins)):
            self._table = self._table.snapshot()
            return
        backend = select_backend(params.device, self._table.home, quiet=True)
        with self._table.home.activate(n_threads), backend.activate(n_threads):
            try:
                cuts = (self if ref is None else ref)._cuts(backend, params)
                self._lay_out(backend, cuts, plan_bins(backend, params, self, cuts.n_codes))
            finally:
                backend.release()

    def __del__(self, is_exiting: Callable[[], bool] = sys.is_finalizing) -> None:
        """Hand the bins' memory back to the device. At exit, even this module's names are gone."""
        if not is_exiting() and (backend := getattr(vars(self).get("_table"), "backend", None)):
            vars(self).clear()
            with suppress(Exception), backend.activate():  # A forked child cannot use CUDA.
                backend.release()

    @property
    def ref(self) -> "weakref.ref[DMatrix] | None":
        """A weak reference to the matrix whose bins this one shares, or None."""
        return self._ref

    def num_nonmissing(self) -> int:
        """Count the values that are not missing; of sparse data, only those that were stored."""
        return super().num_nonmissing() if self._n_stored is None else self._n_stored

    def _lay_out(self, backend: Backend, cuts: Cuts, paging: Paging | None) -> None:
        if paging is None and not self._is_external:
            self._table = bin_table(backend, self._table, cuts)
        else:
            self._table = store_table(backend, self._table, cuts, paging or Paging(), self._cache)

    def _cuts(self, backend: Backend, params: Params) -> Cuts:
        """Return the cuts that the matrix was built with."""
        if not isinstance(self._table, Binned):
            return super()._cuts(backend, params)
        if "max_bin" in params.given and params.max_bin != self.max_bin:
            raise ValueError(
                f"max_bin is {params.max_bin}, but the QuantileDMatrix was built with "
                f"{self.max_bin}; pass the same value to both."
            )
        return self._table.cuts

    def _binned(self, backend: Backend, params: Params, cuts: Cuts | None = None) -> Binned:
        """Return the codes, moved to `backend` or paged if the fit needs that."""
        if not isinstance(self._table, Binned):
            return super()._binned(backend, params, cuts)
        if not (cuts or self._cuts(backend, params)).same_as(self._table.cuts):
            raise ValueError(
                "A QuantileDMatrix for evaluation needs the training matrix's cuts: "
                "build it with ref=dtrain."
            )
        paging = params.paging
        with self._layout_lock:
            pages = self._table.pages
            is_small = isinstance(pages, StoredPages) and paging and pages.fits(paging)
            if self._table.backend is not backend or (paging and not is_small):
                self._lay_out(backend, self._table.cuts, paging)
            if not isinstance(self._table.pages, StoredPages):
                return self._table
            share = min(paging.held_share if paging else 1.0, self._most_held)
            hold = partial(self._table.holding, share)
            return self._kept.binned(backend, self._table.cuts, paging, hold)


class ExtMemQuantileDMatrix(QuantileDMatrix):
    """A QuantileDMatrix whose bins wait in host memory or a file, as its DataIter chooses.

    A fit on a GPU keeps as many of them there as it has room for, and at most the share
    1 − `cache_host_ratio`. The arguments are `QuantileDMatrix`'s.
    """

    _is_external = True
