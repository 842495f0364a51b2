"""What a matrix keeps from one fit for the next: its cuts and its codes."""

import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from gpuboost.backends.protocol import Backend
from gpuboost.backends.state import Array, Cuts
from gpuboost.collective import Collective
from gpuboost.data.binning.binned import Binned
from gpuboost.data.binning.cuts import find_cuts
from gpuboost.data.binning.paging import Paging
from gpuboost.data.schema import Schema
from gpuboost.data.table import Table


class KeptBins:
    """Each entry is one tuple, so that fits in several threads never see half of it."""

    def __init__(self) -> None:
        self._cuts: tuple[Cuts, int, Array | None, Schema] | None = None
        self._codes: tuple[Callable[[], Binned | None], Paging | None] = lambda: None, None
        self._held: Binned | None = None  # Keeps the codes alive after their fit.
        self._holds_all = False

    @property
    def max_bin(self) -> int | None:
        """That of the last cuts."""
        return self._cuts and self._cuts[1]

    @property
    def codes(self) -> Binned | None:
        return self._codes[0]()

    def cuts(
        self,
        backend: Backend,
        table: Table,
        schema: Schema,
        weight: Array | None,
        max_bin: int,
        collective: Collective,
    ) -> Cuts:
        """Like `find_cuts`. Cuts stand until the weights or the schema are replaced."""
        kept = self._cuts
        if not (kept and kept[1] == max_bin and kept[2] is weight and kept[3] is schema):
            cuts = find_cuts(backend, table, schema, weight, max_bin, collective)
            kept = self._cuts = cuts, max_bin, weight, schema
        return kept[0]

    def binned(
        self, backend: Backend, cuts: Cuts, paging: Paging | None, make: Callable[[], Binned]
    ) -> Binned:
        """Return the kept codes if they suit, or else free them and `make` new ones."""
        reference, kept_paging = self._codes
        codes = reference()
        if (
            codes
            and codes.backend is backend
            and kept_paging == paging
            and codes.cuts.same_as(cuts)
        ):
            return codes
        codes = self._held = None
        codes = make()
        self._codes = weakref.ref(codes), paging
        self._hold(codes)
        return codes

    def _hold(self, codes: Binned | None) -> None:
        """A GPU bins quickly and has little memory, so its codes last only as long as their fit."""
        self._held = codes if codes and (self._holds_all or codes.backend.keeps_codes) else None

    @contextmanager
    def holding(self) -> Iterator[None]:
        """Keep the codes from one fit to the next, on any device, while the block runs."""
        self._holds_all = True
        try:
            yield
        finally:
            self._holds_all = False
            self._hold(self.codes)
