"""Binning, boosting, whole fit, prediction, peak memory and test loss on seven shapes.

Falcata joins in on a GPU if it is installed.
"""

import argparse
import multiprocessing
import threading
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from statistics import geometric_mean
from typing import Any

import numpy as np
import psutil

from benchmarks.shapes import SHAPES, Shape, generate, loss_of
from benchmarks.timing import LIBRARIES, Bench, make_parser

_FALCATA_OBJECTIVES = {
    None: "regression",
    "binary:logistic": "binary",
    "multi:softprob": "multiclass",
}
_FALCATA_LOSS_MARGIN = 1.02  # A mode that is further behind XGBoost's loss does not count.


def fit(bench: Bench, library: Any, shape: Shape, x: Any, y: Any) -> Any:
    data = bench.quantile_matrix(library, x, y)
    params = shape.training_params | bench.common(library)
    return library.train(params, data, bench.options.rounds)


def peak_megabytes(options: argparse.Namespace, shape: Shape, name: str) -> float:
    """Sample the memory that a fit takes beyond its input. Needs a fresh process: pools linger."""
    bench, library = Bench(options), LIBRARIES[name]
    on_gpu = bench.device_of(library) != "cpu"
    xp = bench.backend.xp if on_gpu else np
    with bench.current():
        fit(bench, library, shape, *generate(shape.scaled(0), xp))
        x, y = generate(shape, xp, options.seed)
    bench.backend.release()
    process, done = psutil.Process(), threading.Event()

    def used() -> int:
        if not on_gpu:
            return process.memory_info().rss
        with bench.current():
            return -bench.backend.xp.cuda.runtime.memGetInfo()[0]

    def sample() -> None:
        while not done.wait(0.002):
            readings.append(used())

    readings = [used()]
    sampler = threading.Thread(target=sample)
    sampler.start()
    try:
        fit(bench, library, shape, x, y)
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


def race(bench: Bench, case: str, shape: Shape) -> None:
    """Binning, boosting, prediction and test loss, with the data on the device."""
    options, to_host = bench.options, bench.backend.to_host
    train = generate(shape, bench.backend.xp, options.seed)
    held_out = replace(shape, n_rows=min(shape.n_rows, 500_000))
    test = tuple(map(to_host, generate(held_out, bench.backend.xp, options.seed, sample=1)))

    def binning(library: Any) -> Callable[[], Any]:
        return partial(bench.quantile_matrix, library, *(bench.place(library, a) for a in train))

    def boosting(library: Any) -> Callable[[], Any]:
        params = shape.training_params | bench.common(library)
        return partial(library.train, params, matrices[library.__name__], options.rounds)

    def prediction(library: Any, x: Any) -> Callable[[], Any]:
        return partial(models[library.__name__].inplace_predict, bench.place(library, x))

    matrices = bench.compare(case, "binning, s", binning)
    models = bench.compare(case, "boosting, s", boosting)
    ours = bench.rows[-1]["gpuboost"]
    matrices.clear()
    bench.compare(case, "prediction, s", partial(prediction, x=train[0]))
    losses = {
        name: loss_of(shape.training_params, to_host(prediction(library, test[0])()), test[1])
        for name, library in LIBRARIES.items()
    }
    bench.report(case, "test loss", losses)
    if "falcata" in options.measures and bench.on_gpu and find_spec("falcata"):
        seconds = time_falcata(bench, shape, tuple(map(to_host, train)), test, losses["xgboost"])
        if seconds is not None:
            bench.report(case, "boosting, s", {"gpuboost": ours, "falcata": seconds}, "falcata")


def whole_fit(bench: Bench, case: str, shape: Shape) -> None:
    x, y = map(bench.backend.to_host, generate(shape, bench.backend.xp, bench.options.seed))
    seconds = {
        name: bench.time(
            partial(fit, bench, library, shape, x, y),
            warm_up=partial(fit, bench, library, shape, x[:1000], y[:1000]),
        )[0]
        for name, library in LIBRARIES.items()
    }
    bench.report(case, "whole fit from NumPy, s", seconds)


def memory(bench: Bench, case: str, shape: Shape) -> None:
    bench.backend.release()
    with ProcessPoolExecutor(
        1, multiprocessing.get_context("spawn"), max_tasks_per_child=1
    ) as pool:
        peaks = pool.map(partial(peak_megabytes, bench.options, shape), LIBRARIES)
        bench.report(case, "peak memory, MB", dict(zip(LIBRARIES, peaks, strict=True)))


MEASURES = {"race": race, "whole-fit": whole_fit, "memory": memory}


def main() -> None:
    parser, choices = make_parser(__doc__, SHAPES), [*MEASURES, "falcata"]
    parser.add_argument("--measures", nargs="+", choices=choices, default=choices)
    options = parser.parse_args()
    bench = Bench(options)

    def run_shape(case: str) -> None:
        for name, measure in MEASURES.items():
            if name in options.measures:
                measure(bench, case, SHAPES[case].scaled(options.scale))

    try:
        bench.run(options.only, run_shape)
    finally:
        boosting = [row for row in bench.rows if row["measure"] == "boosting, s"]
        for peer in ("xgboost", "falcata"):
            if ratios := [row["ratio"] for row in boosting if row["peer"] == peer]:
                mean = f"geometric mean {geometric_mean(ratios):.2f}, least {min(ratios):.2f}"
                print(f"\nBoosting on {len(ratios)} shapes, {peer} ÷ gpuboost: {mean}")


if __name__ == "__main__":
    main()
