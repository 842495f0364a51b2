"""Where a round's time goes on a GPU, beside the bytes that each stage must move.

Launches are timed one by one with a wait after each, which adds some microseconds to every one.
"""

import time
from collections import Counter
from typing import Any
from unittest.mock import patch

import numpy as np

import gpuboost
from benchmarks.shapes import SHAPES, generate
from benchmarks.timing import Bench, parse_options


def least_bytes(
    booster: gpuboost.Booster, n_rows: int, n_cells: int, stride: int
) -> dict[str, float]:
    """Return each stage's bytes for the whole fit, taking a node's share of rows from its cover."""
    forest = booster.model.forest
    splits = np.flatnonzero(forest.left >= 0)
    roots = forest.tree_offsets[forest.tree_of_node[splits]]
    left = roots + forest.left[splits]
    searched = (forest.left[left] >= 0) | (forest.left[left + 1] >= 0)  # Not the last level.
    rows = n_rows * forest.n_trees
    rows_a_cover = n_rows / forest.cover[roots]
    routed = (forest.cover[splits] * rows_a_cover)[searched].sum()
    listed = (np.minimum(forest.cover[left], forest.cover[left + 1]) * rows_a_cover)[searched].sum()
    return {
        "apply": rows * (8 + 8 + 8),  # Margin and label in, a pair out.
        "count_exponents": rows * 8,
        "sum_gradients": rows * 8,
        "build_narrow": rows * (stride + 8) + listed * (stride + 12),
        **dict.fromkeys(
            ("route_rows", "route_rows_plain"), routed * (2 + 1 + 2) + listed * (8 + 12)
        ),
        "scan_features_plain": (forest.n_trees + 2 * searched.sum()) * n_cells * 16,
        "add_leaves": rows * (2 + 1 + 16),
    }


def profile(bench: Bench, x: Any, y: Any, params: dict[str, Any], bandwidth: float) -> None:
    backend, rounds = bench.backend, bench.options.rounds
    data, launch = bench.quantile_matrix(gpuboost, x, y), backend.launch
    gpuboost.train(params | bench.common, data, 1)
    seconds: Counter[str] = Counter()

    def timed(kernel: str, *args: Any, **options: Any) -> None:
        bench.wait()
        started = time.perf_counter()
        launch(kernel, *args, **options)
        bench.wait()
        seconds[kernel.split(".")[1]] += time.perf_counter() - started

    with patch.object(backend, "launch", timed), patch.object(backend, "record", lambda work: work):
        booster = gpuboost.train(params | bench.common, data, rounds)
    moved = least_bytes(booster, len(x), data.table.cuts.n_cells, data.table.bins.stride)
    print("| Kernel | ms a round | MB a round | Share of bandwidth |\n|---|---|---|---|")
    for kernel, taken in seconds.most_common():
        size = moved.get(kernel)
        traffic = f"{size / rounds / 1e6:.1f} | {size / taken / bandwidth:.0%}" if size else " | "
        print(f"| {kernel} | {1000 * taken / rounds:.3f} | {traffic} |")


def main() -> None:
    options = parse_options(__doc__, SHAPES)
    bench = Bench(options)
    if not bench.backend.is_gpu:
        raise SystemExit("This profile needs a GPU.")
    block = bench.backend.xp.ones(1 << 27)
    bandwidth = 2 * block.nbytes / bench.time(block.copy)[0]
    del block
    print(f"{bench.machine}: a copy moves {bandwidth / 1e9:.0f} GB/s")
    for case in options.only:
        print(f"\n{case}\n")
        x, y = generate(SHAPES[case].scaled(options.scale), bench.backend.xp, options.seed)
        profile(bench, x, y, SHAPES[case].training_params, bandwidth)


if __name__ == "__main__":
    main()
