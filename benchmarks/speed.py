"""Binning, boosting, whole fit, prediction, peak memory and test loss on seven shapes.

Falcata joins in on a GPU if it is installed.
"""

import argparse
import multiprocessing
import threading
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from statistics import geometric_mean
from typing import Any

import psutil

from benchmarks.shapes import SHAPES, Shape, generate, loss_of
from benchmarks.timing import LIBRARIES, Bench, parse_options

_FALCATA_OBJECTIVES = {
    None: "regression",
    "binary:logistic": "binary",
    "multi:softprob": "multiclass",
}
_FALCATA_LOSS_MARGIN = 1.02  # A mode that is further behind XGBoost's loss does not count.


def fit(bench: Bench, library: Any, shape: Shape, x: Any, y: Any) -> Any:
    data = bench.quantile_matrix(library, x, y)
    return library.train(shape.training_params | bench.common, data, bench.options.rounds)


def peak_megabytes(options: argparse.Namespace, shape: Shape, name: str) -> float:
    """Sample the memory that a fit takes beyond its input. Needs a fresh process: pools linger."""
    bench = Bench(options)
    fit(bench, LIBRARIES[name], shape, *generate(shape.scaled(0), bench.backend.xp))
    x, y = generate(shape, bench.backend.xp, options.seed)
    bench.backend.release()
    process, done = psutil.Process(), threading.Event()

    def used() -> int:
        if not bench.backend.is_gpu:
            return process.memory_info().rss
        with bench.backend.activate():
            return -bench.backend.xp.cuda.runtime.memGetInfo()[0]

    def sample() -> None:
        while not done.wait(0.002):
            readings.append(used())

    readings = [used()]
    sampler = threading.Thread(target=sample)
    sampler.start()
    try:
        fit(bench, LIBRARIES[name], shape, x, y)
    finally:
        done.set()
        sampler.join()
    return (max(readings) - readings[0]) / 1e6


def time_falcata(
    bench: Bench, shape: Shape, train: tuple[Any, Any], test: tuple[Any, Any], loss: float
) -> float | None:
    """Return the seconds of the fastest mode that keeps the loss."""
    import falcata

    params = shape.training_params
    common = {
        "objective": _FALCATA_OBJECTIVES[params.get("objective")],
        "num_class": params.get("num_class", 1),
        "learning_rate": params["eta"],
        "max_depth": params["max_depth"],
        "num_leaves": 2 ** params["max_depth"],
        "lambda_l2": 1,
        "min_data_in_leaf": 1,
        "min_sum_hessian_in_leaf": 1,
        "device_type": "cuda",
        "cuda_precision": "fp32",
        "verbosity": -1,
    }
    seconds = []
    for mode in ("stochastic", "fixedpoint", "none"):
        own = common | {"quant_mode": mode}
        data = falcata.Dataset(train[0], label=train[1], params=own).construct()
        taken, model = bench.time(partial(falcata.train, own, data, bench.options.rounds))
        if loss_of(params, model.predict(test[0]), test[1]) <= _FALCATA_LOSS_MARGIN * loss:
            seconds.append(taken)
    return min(seconds, default=None)


def run_shape(bench: Bench, case: str, shape: Shape) -> None:
    options, to_host = bench.options, bench.backend.to_host
    params = shape.training_params | bench.common
    x, y = generate(shape, bench.backend.xp, options.seed)
    held_out = replace(shape, n_rows=min(shape.n_rows, 500_000))
    test = tuple(map(to_host, generate(held_out, bench.backend.xp, options.seed, sample=1)))

    matrices = bench.compare(
        case, "binning, s", lambda lib: partial(bench.quantile_matrix, lib, x, y)
    )
    models = bench.compare(
        case,
        "boosting, s",
        lambda lib: partial(lib.train, params, matrices[lib.__name__], options.rounds),
    )
    boosting = bench.rows[-1]["gpuboost"]
    matrices.clear()
    bench.compare(
        case, "prediction, s", lambda lib: partial(models[lib.__name__].inplace_predict, x)
    )
    test_x = bench.backend.to_device(test[0])
    losses = {
        name: loss_of(params, to_host(model.inplace_predict(test_x)), test[1])
        for name, model in models.items()
    }
    bench.report(case, "test loss", losses)
    models.clear()
    train = to_host(x), to_host(y)
    bench.compare(
        case, "whole fit from NumPy, s", lambda lib: partial(fit, bench, lib, shape, *train)
    )
    if bench.backend.is_gpu and find_spec("falcata"):
        seconds = time_falcata(bench, shape, train, test, losses["xgboost"])
        if seconds is not None:
            bench.report(case, "boosting, s", {"gpuboost": boosting, "falcata": seconds}, "falcata")


def main() -> None:
    options = parse_options(__doc__, SHAPES)
    bench, spawn = Bench(options), multiprocessing.get_context("spawn")
    for case in options.only:
        shape = SHAPES[case].scaled(options.scale)
        run_shape(bench, case, shape)
        bench.backend.release()
        with ProcessPoolExecutor(1, spawn, max_tasks_per_child=1) as pool:
            peaks = pool.map(partial(peak_megabytes, options, shape), LIBRARIES)
            bench.report(case, "peak memory, MB", dict(zip(LIBRARIES, peaks, strict=True)))
    for peer in ("xgboost", "falcata"):
        ratios = [
            row["ratio"]
            for row in bench.rows
            if (row["measure"], row["peer"]) == ("boosting, s", peer)
        ]
        if ratios:
            print(f"\nBoosting, {peer} ÷ gpuboost: geometric mean {geometric_mean(ratios):.2f}")


if __name__ == "__main__":
    main()
