"""Chooses the splitter for a tree method, and refuses what the method cannot do."""

from gpuboost.backends.entries import Proposal
from gpuboost.backends.protocol import Backend
from gpuboost.backends.state import Rules
from gpuboost.data.binning.binned import Binned
from gpuboost.data.binning.cuts import count_categories
from gpuboost.data.binning.sorting import sort_entries
from gpuboost.data.matrix import DMatrix
from gpuboost.data.sparse import SparseTable
from gpuboost.growth.approx import RebinningSplitter
from gpuboost.growth.entries import EntrySplitter
from gpuboost.growth.histogram import HistogramSplitter
from gpuboost.growth.sketch import Sketch, bin_entries
from gpuboost.growth.splitter import Splitter
from gpuboost.params import Params

_MOST_CELLS = 2**31 - 1  # Entries and cells are numbered in int32.
_MOST_REBINNED_CODES = 8192  # Beyond this a histogram is mostly empty, and entries are quicker.
# An entry, its value, and the most that sorting or a level's lists add to them.
_BYTES_AN_ENTRY = 48
_BYTES_A_SPARSE_ENTRY = 72


def _check_size(backend: Backend, params: Params, rules: Rules, data: DMatrix, name: str) -> None:
    table = data._table
    n_entries, each = table.shape[0] * table.shape[1], _BYTES_AN_ENTRY
    if isinstance(table, SparseTable):
        n_entries, each = len(table.data) + table.shape[1], _BYTES_A_SPARSE_ENTRY
    needed = n_entries * (each + backend.footprint.entry_in_channel * rules.n_channels)
    remedy = "Use fewer rows or columns."
    if params.tree_method != "hist":
        remedy = "Use tree_method='hist', which takes a byte or two for each value."
    available = min(backend.free_bytes(needed), params.memory_limit or 2**63)
    if needed > available:
        raise MemoryError(
            f"{name} needs {needed:,} bytes to sort {n_entries:,} values, but {backend.name} has "
            f"{available:,} to give. {remedy}"
        )
    if n_entries + 2 * table.shape[1] + table.shape[0] > _MOST_CELLS:
        raise ValueError(
            f"{name} sorts fewer than 2^31 values, not {n_entries:,} ({needed:,} bytes). {remedy}"
        )


def _check_method(params: Params, data: DMatrix, name: str) -> None:
    if isinstance(data._table, Binned):
        raise ValueError(
            f"{name} needs the values, and a QuantileDMatrix keeps only bins. "
            "Use a DMatrix, or tree_method='hist'."
        )
    if data._collective.size > 1:
        raise ValueError(
            f"{name} sorts all rows together, so it runs on one worker, not "
            f"{data._collective.size}. Several workers need tree_method='hist' and data that fits "
            "dense bins."
        )
    if params.max_bin != Params.max_bin and (params.tree_method == "exact" or params.sketch_eps):
        reason = "sketch_eps replaces it" if params.sketch_eps else "exact uses no bins"
        raise ValueError(f"max_bin={params.max_bin} has no effect here: {reason}.")


def make_splitter(backend: Backend, params: Params, rules: Rules, data: DMatrix) -> Splitter:
    table, method = data._table, params.tree_method
    is_sparse = isinstance(table, SparseTable)
    if method == "hist" and data._suits_bins:
        return HistogramSplitter(data._binned(backend, params), rules, data._collective)

    name = "Very wide sparse data" if method == "hist" else f"tree_method={method!r}"
    _check_method(params, data, name)
    _check_size(backend, params, rules, data, name)
    categories = count_categories(backend, table, data._schema)
    entries, weight = sort_entries(backend, table), data._info.row_weight
    if method == "hist":
        entries = bin_entries(backend, entries, categories, weight, params.max_bin)
    if method != "approx":
        return EntrySplitter(backend, entries, categories)
    proposal = Proposal(params.sketch_eps or 1 / params.max_bin)
    if params.proposal == "local":
        return EntrySplitter(backend, entries, categories, local=proposal)
    sketch = Sketch(backend, entries, categories, weight, proposal)
    cuts = sketch.cuts
    if is_sparse or cuts.n_codes[~cuts.categorical].max(initial=0) > _MOST_REBINNED_CODES:
        return EntrySplitter(backend, entries, categories, sketch=sketch)
    return RebinningSplitter(backend, table, sketch, rules)
