"""The array work of training and prediction, as every device offers it."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from gpuboost.backends.state import (
    Array,
    Cuts,
    FeatureRules,
    Histograms,
    Level,
    Page,
    Records,
    Trees,
)

if TYPE_CHECKING:
    from gpuboost.backends.columns import Descent, Sweep
    from gpuboost.backends.crowded import Crowded
    from gpuboost.backends.entries import Entries, Proposal
    from gpuboost.backends.packing import PackedForest
    from gpuboost.backends.queries import Pairing, Queries
    from gpuboost.backends.shap_forest import ShapForest
    from gpuboost.backends.state import Scratch
    from gpuboost.collective import Collective


@dataclass(frozen=True)
class Footprint:
    """The bytes that a backend's own layouts add to a fit."""

    row_in_tree: int  # For each row of each tree that grows at once.
    row_in_channel: int = 0  # The same for each channel.
    listed_row: int = 0  # For each row of the page that histograms are being built from.
    entry_in_channel: int = 0  # For each sorted entry and channel.
    feature: int = 0  # For each feature of each binned matrix.
    fixed: int = 0
    copies_pages: bool = False  # Or else it reads stored pages where they lie, whatever their size.
    way_out: str = ""  # What else a user can do about a fit that has no room.


class Backend(Protocol):
    """A device. Calls cover a whole level and do not wait for the device unless they say so."""

    name: str  # "cpu" or "cuda:N".
    description: str  # "CPU", or the GPU's model.
    is_gpu: bool  # For this package alone.
    queues_work: bool  # Calls return before their work is done, and waiting for it costs time.
    keeps_codes: bool  # Binning is slow and memory plentiful, so codes outlive their fit.
    xp: Any  # The array namespace: NumPy or CuPy.
    histogram_dtype: Any
    histogram_budget: int  # Bytes for one level's histograms.
    batch_bytes: int  # Bytes of raw values worth handling in one call.
    footprint: Footprint

    def activate(self, n_threads: int = 0) -> AbstractContextManager[Backend]:
        """Enclose every use of the backend: selects its device, allocator and CPU threads.

        The block gets the backend. Leaving the outermost one waits for the device, so that the
        caller's arrays are free.
        """
        ...

    def calling_out(self) -> AbstractContextManager[None]:
        """Enclose a user's code inside `activate`: it runs as it would outside, with work done."""
        ...

    def wait(self) -> None:
        """Wait for the work that this thread has queued."""
        ...

    def to_device(self, array: Array) -> Array:
        """Return a C-contiguous array on this device, copying only if needed."""
        ...

    def to_host(self, array: Array) -> np.ndarray:
        """Return a NumPy array. Waits for the device."""
        ...

    def clear(self, array: Array) -> None:
        """Zero a contiguous array."""
        ...

    def copy_into(self, target: Array, at: int, source: Array) -> None:
        """Copy a contiguous array into a flat one of its type, from item `at`. Never recorded."""
        ...

    def hardware(self) -> dict[str, str | None]:
        """Return the "gpu" and the "driver", each None if there is none or it is unknown."""
        ...

    def reserved_bytes(self) -> int | None:
        """Return the size of the device's memory pools, if it has any."""
        ...

    def free_bytes(self, wanted: int = 0, held: int = 0) -> int:
        """Return what arrays could still take. If that is unclear, `wanted` is tried.

        `held` is what the caller already has here and counts among the `wanted`.
        """
        ...

    def release(self) -> None:
        """Hand memory that no array uses back to the device, unless there is little of it."""
        ...

    def record(self, work: Callable[[], object]) -> Callable[[], object]:
        """Do `work`, and return a cheaper way to do it again.

        Only its calls of stages and of `clear` are sure to be repeated, on the same arrays.
        """
        ...

    def unrecorded(self) -> AbstractContextManager[None]:
        """Enclose work inside `record` that is done only this once."""
        ...

    def row_ids(self, indptr: Array, n_entries: int) -> Array:
        """Return the int64 row of each entry of a CSR matrix."""
        ...

    def map_rows(self, formula: Callable[..., Any], *args: Any) -> Array:
        """Return `formula(xp, *args)` as float64 (outputs or 1, n_rows), computed in one pass.

        Arrays are (outputs, n_rows), (1, n_rows), (n_rows,) or (outputs, 1), and are read as
        float64. Floats may change from call to call; any other argument is compiled in. The
        formula is a module-level function that uses operators and the functions of
        `numpy.formulas.RowMath`.
        """
        ...

    def map_gradients(self, formula: Callable[..., Any], *args: Any, out: Array) -> None:
        """Like `map_rows`, for a formula that returns (g, h), into float32 (outputs, n_rows, 2)."""
        ...

    def exact_sum(self, values: Array, collective: Collective) -> Array:
        """Sum float64 (m, n_rows) over all workers' rows into (m,), whatever their order.

        Terms are rounded to 2^-60 of the largest. If one is not finite, neither is the sum.
        """
        ...

    def make_bins(self, cuts: Cuts) -> Any:
        """Return the cuts in the form that this backend's stages take as `bins`."""
        ...

    def code_bytes(self, n_codes: np.ndarray, lean: bool = True) -> int:
        """Return a row's bytes in a page, from each feature's number of codes."""
        ...

    def can_pin(self, n_bytes: int) -> bool:
        """Whether pages of this size can wait in host memory that the device reads quickly."""
        ...

    def pin_page(self, page: Page) -> Page:
        """Return a copy in such memory."""
        ...

    def hold_pages(self, pages: list[Page], is_pinned: bool) -> list[Page]:
        """Return copies on the device of as many of the host's pages as gain by it."""
        ...

    def stream_pages(self, held: list[Page], stored: list[Page], is_pinned: bool) -> Iterator[Page]:
        """Yield the held pages, then the host's, each lasting until the next is taken."""
        ...

    def new_page(self, bins: Any, first_row: int, n_rows: int, lean: bool = False) -> Page:
        """Allocate a page. A lean one leaves out copies that only add speed."""
        ...

    def bin_rows(
        self, bins: Any, values: Array, page: Page, at: int, lower_bounds_moved: bool = False
    ) -> None:
        """Write the codes of float (rows, n_features) into the page from its row `at`.

        `lower_bounds_moved` says that the device's `bins.lower_bounds` changed since the last call.
        """
        ...

    def decode_rows(self, bins: Any, page: Page, start: int, stop: int) -> Array:
        """Return (rows, n_features) floats that have the codes of the page's rows start:stop."""
        ...

    def flag_unsampled(self, values: Array, known: Array, counts: Array) -> Array:
        """Return uint8 (n_features): whether a column has a number that is not known.

        `known` is float64 (n_features, m), sorted; row f has counts[f] values, or -1 to skip f.
        """
        ...

    def find_limits(
        self, trees: Trees, gradients: Array, sources: Array, wanted: Array, collective: Collective
    ) -> Array:
        """Return the `limits` under which `sample_rows` keeps `wanted` rows for each model."""
        ...

    def sample_rows(
        self,
        trees: Trees,
        gradients: Array,
        sources: Array,
        first_row: int,
        rate: float,
        limits: Array | None,
        weights: Array | None,
    ) -> None:
        """Fill trees.gradients from (outputs, n_rows, 2), zeroing the rows a tree does not draw.

        `sources` is int32 (n_trees, 2): a tree's first output, and its row of `weights`, whose
        zeros are not counted as rows. With `limits` (n_trees), a row is kept with probability
        √Σ(g² + 0.1h²) / limit and scaled to make up for it; otherwise with probability `rate`.
        """
        ...

    def init_root(self, trees: Trees, collective: Collective) -> None:
        """Choose each tree's fixed-point scales from its gradients, and empty the tree."""
        ...

    def open_root(self, trees: Trees, bins: Any, built: Array) -> None:
        """Give each root its sums and weights, from its complete histogram."""
        ...

    def sum_root(self, trees: Trees) -> None:
        """The same from the gradients, for a single worker that builds no histogram."""
        ...

    def start_trees(
        self, trees: Trees, seed: int, places: Array, share: float, weights: Array | None
    ) -> None:
        """Set each tree's key, and draw a share of the features for it, by weight if given.

        `places` is int32 (n_trees, 2): a tree's round, which then grows by 1, and its number in it.
        """
        ...

    def choose_features(self, trees: Trees, level: Level, rules: FeatureRules) -> Array:
        """Return uint8 (n_trees, width, n_features): 1 where a node may split."""
        ...

    def track_rows(self, trees: Trees, bins: Any, page: Page, max_nodes: int, alone: bool) -> Any:
        """Return the state that follows a page's rows through the trees, passed as `rows`.

        Unless `alone`, what `route` lists lasts only until another page is routed.
        """
        ...

    def select_columns(self, trees: Trees, bins: Any, n_chosen: int | None, one_page: bool) -> Any:
        """Return the `columns` to build for: `trees.features`, of which each tree has `n_chosen`.

        None stands for all features, in every tree to come.
        """
        ...

    def route(
        self, trees: Trees, bins: Any, page: Page, rows: Any, parents: Level, histograms: Histograms
    ) -> None:
        """Move the page's rows from the level above into that of the histograms to be built."""
        ...

    def build_histograms(
        self, trees: Trees, bins: Any, page: Page, rows: Any, columns: Any, histograms: Histograms
    ) -> None:
        """Sum the page's fixed-point gradients into `histograms.built`, of `bins.n_sums` cells.

        Cells of unused slots, and of features that a tree leaves out, may hold anything.
        """
        ...

    def scan(self, trees: Trees, bins: Any, histograms: Histograms, allowed: Array | None) -> None:
        """Store the best split of each node that the histograms cover.

        `allowed` comes from `choose_features`, or is None for all of `trees.features`. Equal scores
        go to the lowest feature, then to missing right at the lowest bin, then to missing left at
        the highest.
        """
        ...

    def apply_splits(self, trees: Trees, level: Level, children: Level) -> None:
        """Split the level's nodes that gain enough and fit `max_leaves`; set up their children."""
        ...

    def finalize_leaves(self, trees: Trees, n_nodes: int) -> Records:
        """Fill `trees.values`, and return the finished trees.

        A node below a split that lost its rank takes the value of the leaf that replaces it.
        """
        ...

    def add_leaves(
        self,
        trees: Trees,
        bins: Any,
        page: Page,
        rows: Any | None,
        n_nodes: int,
        sources: Array,
        margin: Array,
    ) -> None:
        """Add each row's leaves to float64 (outputs, n_rows), tree by tree.

        Rows descend from where `rows` left them, or from the root.
        """
        ...

    # The stages below are explained beside their NumPy twins.

    def comparable(self, values: Array) -> Array: ...

    def summarise_columns(self, values: Array, masses: Array | None, n_bins: int) -> Array: ...

    def route_entries(self, trees: Trees, entries: Entries, places: Array) -> None: ...

    def add_placed_leaves(
        self, trees: Trees, places: Array, sources: Array, margin: Array
    ) -> None: ...

    def group_entries(self, trees: Trees, entries: Entries, places: Array, level: Level) -> Any: ...

    def sum_categories(self, grouped: Any, bins: Any, histograms: Histograms) -> None: ...

    def scan_entries(
        self, grouped: Any, allowed: Array | None, proposal: Proposal | None
    ) -> None: ...

    def find_places(self, crowded: Crowded, hessians: Array) -> Array: ...

    def write_cuts(
        self,
        entries: Entries,
        values: Array,
        places: Array,
        bins: Array,
        lower_bounds: Array,
        firsts: Array,
    ) -> None: ...

    def note_thresholds(self, trees: Trees, bins: Any, level: Level) -> None: ...

    def take(self, values: Array, index: Array) -> Array: ...

    def join(self, arrays: list[Array]) -> Array: ...

    def sum_ties(self, scores: Array, values: Array, queries: Queries) -> Array: ...

    def order_rows(self, scores: Array, queries: Queries | None) -> Array: ...

    def sort_outputs(self, values: Array) -> Array: ...

    def curve_steps(self, scores: Array, masses: Array, queries: Queries | None) -> Array: ...

    def sum_groups(
        self, values: Array, group: Array, n_groups: int, collective: Collective
    ) -> Array: ...

    def sum_through(self, values: Array) -> Array: ...

    def running_sum(self, values: Array) -> Array: ...

    def sum_pairs(
        self,
        queries: Queries,
        pairing: Pairing,
        margin: Array,
        order: Array,
        hits: Array | None,
        reciprocals: Array | None,
        key: np.uint64,
    ) -> tuple[Array, Array]: ...

    def descend(
        self,
        descent: Descent,
        sweep: Sweep,
        scratch: Scratch,
        collective: Collective,
        moves: bool = True,
    ) -> Array: ...

    def add_dense(self, weights: Array, values: Array, margin: Array) -> None: ...

    def add_sparse(
        self, weights: Array, indptr: Array, indices: Array, data: Array, margin: Array
    ) -> None: ...

    def make_predictor(self, forest: PackedForest) -> Predictor: ...

    def make_explainer(self, forest: ShapForest) -> Explainer: ...


class Predictor(Protocol):
    """A forest on a device. `values` is C-contiguous float (n_rows, n_features)."""

    def add_margins(self, values: Array, margin: Array) -> None:
        """Add the rows' leaves to float64 (outputs, n_rows) with contiguous rows, in tree order."""
        ...

    def leaves(self, values: Array) -> Array:
        """Return int32 (n_rows, n_trees): the node that each row reaches in each tree."""
        ...


class Explainer(Protocol):
    """SHAP values of a forest on a device."""

    def exact(self, values: Array, interactions: bool) -> Array: ...

    def approximate(self, values: Array) -> Array: ...
