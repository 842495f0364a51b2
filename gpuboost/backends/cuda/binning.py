"""Launches kernels/binning.cu. A page's arrays are (narrow, columns, wide), as in struct Codes."""

from functools import cached_property

import numpy as np

from gpuboost.backends.cuda.launcher import THREADS, Launcher
from gpuboost.backends.cuda.source import Struct
from gpuboost.backends.packing import as_thresholds
from gpuboost.backends.protocol import Footprint
from gpuboost.backends.state import Array, Cuts, Page

TILE = 32
_WINDOW_CELLS = 8192  # As in kernels/histogram.cu.
# Routing from rows costs a sector of each, which is little beside the histograms of a wider table.
_WIDEST_WITH_COLUMNS = 128
FOOTPRINT = Footprint(
    is_host=False, row_in_tree=4, listed_row=12, entry_in_plane=16, feature=1024, fixed=48 << 10
)


def stride_for(n_lanes: int) -> int:
    return 16 if 0 < n_lanes <= 16 else -(-n_lanes // TILE) * TILE


class Bins:
    """Cuts on the device, with each feature's place in a page."""

    def __init__(self, gpu: Launcher, cuts: Cuts) -> None:
        self.gpu, self.cuts = gpu, cuts
        self.narrow = np.flatnonzero(cuts.n_codes <= 256).astype(np.int32)
        wide = np.flatnonzero(cuts.n_codes > 256).astype(np.int32)
        self.n_wide, self.stride = len(wide), stride_for(len(self.narrow))
        self.n_tiles = -(-self.stride // TILE)
        places = np.empty(cuts.n_features, np.int32)
        places[self.narrow], places[wide] = np.arange(len(self.narrow)), ~np.arange(len(wide))
        lanes = np.full(self.n_tiles * TILE, -1, np.int32)
        lanes[: len(self.narrow)] = self.narrow
        self.places, self.lane_features = gpu.to_device(places), gpu.to_device(lanes)
        self.offsets, self.floors = gpu.to_device(cuts.offsets), gpu.to_device(cuts.floors)
        self.wide_features = gpu.to_device(wide)
        self._tables: dict[np.dtype, Array] = {}

    def table(self, dtype: np.dtype) -> Array:
        """Return the narrow features' floors as (tiles, 256, TILE)."""
        if dtype not in self._tables:
            cuts, codes = self.cuts, np.arange(1, 257)
            cells = np.minimum(cuts.offsets[self.narrow, None] + codes, cuts.n_cells - 1)
            table = np.full((self.n_tiles * TILE, 256), np.nan, dtype)
            exists = codes < cuts.n_codes[self.narrow, None]
            table[: len(cells)] = np.where(exists, as_thresholds(cuts.floors, dtype)[cells], np.nan)
            self._tables[dtype] = self.gpu.to_device(
                table.reshape(-1, TILE, 256).transpose(0, 2, 1)
            )
        return self._tables[dtype]

    @cached_property
    def windows(self) -> tuple[Array, Array]:
        """The wide columns' groups and their starts in a group's window, for build_wide."""
        groups: list[int] = []
        starts, used = [], _WINDOW_CELLS
        for column, n_codes in enumerate(self.cuts.n_codes[self.cuts.n_codes > 256].tolist()):
            if used + n_codes > _WINDOW_CELLS:
                groups.append(column)
                used = 0
            starts.append(used)
            used += n_codes
        borders = np.array([*groups, self.n_wide], np.int32)
        return self.gpu.to_device(borders), self.gpu.to_device(np.array(starts, np.int32))

    def codes(self, page: Page) -> Struct:
        narrow, columns, wide = page.arrays
        return Struct(
            "binning",
            "Codes",
            narrow=narrow,
            columns=columns if columns.size else None,
            wide=wide,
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
    n_columns = 0 if lean or bins.stride > _WIDEST_WITH_COLUMNS else len(bins.narrow)
    arrays = (
        gpu.xp.empty((n_rows, bins.stride), np.uint8),
        gpu.xp.empty((n_columns, n_rows), np.uint8),
        gpu.xp.empty((n_rows, bins.n_wide), np.uint16),
    )
    return Page(first_row, n_rows, arrays)


def bin_rows(gpu: Launcher, bins: Bins, values: Array, page: Page, at: int) -> None:
    batch, codes = (values, values.itemsize == 8, *values.shape), bins.codes(page)
    grid = bins.n_tiles, gpu.blocks_for(len(values), bins.n_tiles)
    tables = bins.lane_features, bins.offsets, bins.table(values.dtype)
    gpu.launch("binning.bin_narrow", grid, THREADS, *batch, *tables, codes, at)
    tables = bins.wide_features, bins.offsets, bins.floors
    blocks = gpu.blocks_for(len(values) * bins.n_wide)
    gpu.launch("binning.bin_wide", (blocks,), THREADS, *batch, *tables, codes, at)


def decode_rows(gpu: Launcher, bins: Bins, page: Page, start: int, stop: int) -> Array:
    dtype = np.float32 if bins.cuts.fits_float32 else np.float64
    values = gpu.xp.empty((stop - start, bins.cuts.n_features), dtype)
    args = bins.codes(page), start, *values.shape, bins.offsets, bins.floors, values
    grid = (gpu.blocks_for(values.size),)
    gpu.launch("binning.decode_rows", grid, THREADS, *args, values.itemsize == 8)
    return values


def flag_strays(gpu: Launcher, values: Array, known: Array, counts: Array) -> Array:
    flags = gpu.xp.zeros(len(counts), np.uint8)
    args = values, values.itemsize == 8, values.size, len(counts), known, known.shape[1], counts
    gpu.launch("binning.flag_strays", (gpu.blocks_for(values.size),), THREADS, *args, flags)
    return flags
