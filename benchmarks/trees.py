"""Checks that a GPU grows NumPy's trees and gives its predictions, for each shape and feature.

With --tables, it checks a folder of real tables instead; benchmarks/tables.py describes it.
"""

import argparse
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import gpuboost
from benchmarks import accuracy, features
from benchmarks.shapes import SHAPES, generate
from benchmarks.tables import Entry, read_manifest, read_split
from benchmarks.timing import Bench, make_parser, same_trees

CASES = {name: features.Case(shape) for name, shape in SHAPES.items()} | features.CASES
MOST_CELLS = 3_000_000  # NumPy has to keep up.
_EXPLAINED_ROWS = 8
# Links call exp, whose last bits differ by device, and SHAP values are summed in another order.
_PREDICTION_TOLERANCE = 1e-12
_SHAP_TOLERANCE = 1e-5

# Trains on a device. Returns the model, and what makes a matrix of a slice of the rows to predict.
Fit = Callable[[Bench], tuple[gpuboost.Booster, Callable[[slice], gpuboost.DMatrix]]]


def generated(case: features.Case, scale: float, seed: int) -> Fit:
    share = min(MOST_CELLS / (case.shape.n_rows * case.shape.n_features), 1)
    x, info = case.prepare(*generate(case.shape.scaled(share * scale), seed=seed))
    types = info.get("feature_types")
    return lambda bench: (
        features.prepare_fit(bench, case, x, info, gpuboost)(),
        lambda rows: gpuboost.DMatrix(x[rows], feature_types=types),
    )


def real(folder: Path, entry: Entry, scale: float) -> Fit:
    train, test = (rows[: max(int(len(rows) * scale), 200)] for rows in read_split(folder, entry))
    return lambda bench: (
        gpuboost.train(
            accuracy.params_for(entry) | bench.common(gpuboost),
            accuracy.matrix(gpuboost, entry, train),
            bench.options.rounds,
        ),
        lambda rows: gpuboost.DMatrix(test[entry["features"]][rows]),
    )


def largest_gap(ours: Any, expected: np.ndarray) -> float:
    """Return the largest difference, as a share of the largest expected value."""
    return float(np.abs(ours - expected).max() / (np.abs(expected).max() or 1))


def compare(gpu: Bench, cpu: Bench, name: str, fit: Fit) -> None:
    (ours, matrix), (expected, _) = fit(gpu), fit(cpu)
    gaps = {
        kind: largest_gap(
            gpu.backend.to_host(ours.predict(matrix(rows), **options)),
            expected.predict(matrix(rows), **options),
        )
        for kind, rows, options in (
            ("prediction", slice(None), {}),
            ("shap", slice(_EXPLAINED_ROWS), {"pred_contribs": True}),
        )
    }
    is_same = same_trees(ours, expected)
    gpu.keep({"case": name, "same_trees": is_same} | gaps)
    verdict = "same" if is_same else "DIFFERENT"
    print(f"| {name} | {verdict} | {gaps['prediction']:.2g} | {gaps['shap']:.2g} |", flush=True)
    is_close = gaps["prediction"] <= _PREDICTION_TOLERANCE and gaps["shap"] <= _SHAP_TOLERANCE
    if not (is_same and is_close):
        gpu.failed.append(name)


def main() -> None:
    parser = make_parser(__doc__, CASES)
    parser.add_argument("--tables", type=Path, metavar="FOLDER")
    parser.set_defaults(device="cuda", rounds=5)
    options = parser.parse_args()
    cpu = Bench(argparse.Namespace(**vars(options) | {"device": "cpu"}))
    gpu = Bench(options)
    if options.tables:
        entries = read_manifest(options.tables)["datasets"]
        fits = {e["name"]: partial(real, options.tables, e, options.scale) for e in entries}
    else:
        fits = {n: partial(generated, CASES[n], options.scale, options.seed) for n in options.only}
    print("| Case | Trees | Largest gap in predictions | In SHAP values |\n|---|---|---|---|")
    gpu.run(fits, lambda name: compare(gpu, cpu, name, fits[name]()))


if __name__ == "__main__":
    main()
