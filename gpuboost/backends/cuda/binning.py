"""Launches kernels/binning.cu. A page's arrays are (narrow, columns, wide), as in struct Codes."""

from functools import cached_property

import numpy as np

from gpuboost.backends.cuda.launcher import THREADS, Launcher
from gpuboost.backends.cuda.layout import LANE, NARROW_CODES, TILE, BinLayout, stride_for
from gpuboost.backends.cuda.source import Struct
from gpuboost.backends.protocol import Footprint
from gpuboost.backends.state import Array, Cuts, Page

_WINDOW_BYTES = 72 << 10  # Holds a panel of features with 1,024 bins.
# Routing from rows costs a sector of each, which is little beside the histograms of a wider table.
_WIDEST_WITH_COLUMNS = 128
_SECTOR_BYTES = 32
_LEAST_WIDE_ROWS = 4  # For each thread of a block, which first stages 32 KB of lower bounds.
FOOTPRINT = Footprint(
    row_in_tree=1, listed_row=12, entry_in_channel=16, feature=1024, fixed=72 << 10,
    copies_pages=True, way_out="use device='cpu'",
)  # fmt: skip


def upload_lanes(gpu: Launcher, lanes: np.ndarray) -> Array:
    return gpu.to_device(lanes.view(np.int32).reshape(*lanes.shape, LANE.itemsize // 4))


class Bins:
    """Cuts on the device, with each feature's place in a page and in a histogram."""

    def __init__(self, gpu: Launcher, cuts: Cuts) -> None:
        self.gpu, self.cuts, self.layout = gpu, cuts, BinLayout(cuts)
        self.n_sums, self.n_wide = self.layout.n_cells, len(self.layout.wide)
        self.stride = stride_for(len(self.layout.narrow))
        self.has_plain_rules = not (self.n_wide or cuts.set_words)
        self.window_cells = min(_WINDOW_BYTES, gpu.device.shared_bytes) // 8
        self._tables: dict[np.dtype, Array] = {}

    @cached_property
    def places(self) -> Array:
        return self.gpu.to_device(self.layout.places())

    @cached_property
    def offsets(self) -> Array:
        return self.gpu.to_device(self.cuts.offsets)

    @cached_property
    def lower_bounds(self) -> Array:
        return self.gpu.to_device(self.cuts.lower_bounds)

    @cached_property
    def lanes(self) -> Array:
        return upload_lanes(self.gpu, self.layout.lanes)

    @cached_property
    def tiles(self) -> Array:
        return upload_lanes(self.gpu, self.layout.tiles())

    @cached_property
    def panels(self) -> Array:
        return upload_lanes(self.gpu, self.layout.panels)

    @cached_property
    def windows(self) -> Array:
        return upload_lanes(self.gpu, self.layout.windows(self.window_cells))

    @cached_property
    def first_cells(self) -> Array:
        """By feature: where its cells start in a histogram."""
        lanes = self.layout.lanes
        return self.gpu.to_device(lanes["cell"][lanes["feature"].argsort()])

    def table(self, dtype: np.dtype, is_stale: bool) -> Array:
        """Return the narrow features' lower_bounds as (tiles, 256, TILE)."""
        gpu, table = self.gpu, self._tables.get(dtype)
        if table is None or is_stale:
            table = self._tables[dtype] = gpu.xp.empty((len(self.tiles), NARROW_CODES, TILE), dtype)
            args = (
                self.tiles,
                table.size,
                self.offsets,
                self.lower_bounds,
                table,
                dtype.itemsize == 8,
            )
            gpu.launch(
                "binning.tabulate_lower_bounds", (gpu.blocks_for(table.size),), THREADS, *args
            )
        return table

    def codes(self, page: Page) -> Struct:
        narrow, columns, wide = page.arrays
        return Struct(
            "binning",
            "Codes",
            narrow=narrow,
            columns=columns if columns.size else None,
            wide=wide,
            routed=columns if columns.size else narrow,
            row_step=1 if columns.size else self.stride,
            lane_step=page.n_rows if columns.size else 1,
            places=self.places,
            first_row=page.first_row,
            n_rows=page.n_rows,
            stride=self.stride,
            n_wide=self.n_wide,
        )


def make_bins(gpu: Launcher, cuts: Cuts) -> Bins:
    return Bins(gpu, cuts)


def code_bytes(n_codes: np.ndarray, lean: bool = True) -> int:
    n_wide = int((n_codes > 256).sum())
    stride = stride_for(len(n_codes) - n_wide)
    has_columns = not lean and stride <= _WIDEST_WITH_COLUMNS
    return stride + 2 * n_wide + has_columns * (len(n_codes) - n_wide)


def new_page(gpu: Launcher, bins: Bins, first_row: int, n_rows: int, lean: bool = False) -> Page:
    n_columns = 0 if lean or bins.stride > _WIDEST_WITH_COLUMNS else len(bins.layout.narrow)
    arrays = (
        gpu.xp.empty((n_rows, bins.stride), np.uint8),
        gpu.xp.empty((n_columns, n_rows), np.uint8),
        gpu.xp.empty((n_rows, bins.n_wide), np.uint16),
    )
    return Page(first_row, n_rows, arrays)


def bin_rows(
    gpu: Launcher, bins: Bins, values: Array, page: Page, at: int, lower_bounds_moved: bool = False
) -> None:
    batch, codes = (values, values.itemsize == 8, *values.shape), bins.codes(page)
    if n_tiles := len(bins.tiles):
        tables = bins.table(values.dtype, lower_bounds_moved)
        grid = n_tiles, gpu.blocks_for(len(values), n_tiles)
        gpu.launch("binning.bin_narrow", grid, THREADS, *batch, bins.tiles, tables, codes, at)
    if bins.n_wide:
        n_panels = -(-bins.n_wide * values.itemsize // _SECTOR_BYTES)
        grid = n_panels, gpu.blocks_for(-(-len(values) // _LEAST_WIDE_ROWS), 2 * n_panels)
        args = bins.lanes[-bins.n_wide :], bins.offsets, bins.lower_bounds, codes, at
        gpu.launch("binning.bin_wide", grid, THREADS, *batch, *args)


def decode_rows(gpu: Launcher, bins: Bins, page: Page, start: int, stop: int) -> Array:
    dtype = np.float32 if bins.cuts.fits_float32 else np.float64
    values = gpu.xp.empty((stop - start, bins.cuts.n_features), dtype)
    args = bins.codes(page), start, *values.shape, bins.offsets, bins.lower_bounds, values
    grid = (gpu.blocks_for(values.size),)
    gpu.launch("binning.decode_rows", grid, THREADS, *args, values.itemsize == 8)
    return values


def flag_unsampled(gpu: Launcher, values: Array, known: Array, counts: Array) -> Array:
    flags = gpu.xp.zeros(len(counts), np.uint8)
    args = values, values.itemsize == 8, values.size, len(counts), known, known.shape[1], counts
    gpu.launch("binning.flag_unsampled", (gpu.blocks_for(values.size),), THREADS, *args, flags)
    return flags
