"""Where a round's time goes on a GPU, kernel by kernel.

Rounds run unrecorded, with a pair of events round each launch. CuPy's own kernels, such as its
sorts, are not listed; the last row is the whole round as it really runs, replayed from a graph.
"""

import re
from collections import Counter
from functools import partial
from typing import Any
from unittest.mock import patch

import gpuboost
from benchmarks.shapes import SHAPES, generate
from benchmarks.timing import Bench, make_parser

# Keeps the GPU busy while Python prepares a launch, or the events would time Python.
_DELAY = "for (int step = 0; step < n_steps; ++step) value = value * 0.5f + 1.0f;"
_DELAY_STEPS = 100_000


def time_launches(bench: Bench, fit: Any) -> tuple[Counter[str], Counter[str]]:
    """Return each kernel's milliseconds and launches in one fit."""
    backend, cupy = bench.backend, bench.backend.xp
    launch, value = backend.launch, cupy.zeros(1, "float32")
    delay = cupy.ElementwiseKernel("int32 n_steps", "float32 value", _DELAY, "delay")
    n_steps = int(_DELAY_STEPS * min(bench.options.scale, 1))
    milliseconds: Counter[str] = Counter()
    launches: Counter[str] = Counter()

    def timed(kernel: Any, *args: Any, **options: Any) -> None:
        start, stop = cupy.cuda.Event(), cupy.cuda.Event()
        delay(n_steps, value)
        start.record()
        launch(kernel, *args, **options)
        stop.record()
        stop.synchronize()
        name = re.sub("[0-9a-f]{32,}", "formula", str(kernel))  # Traced ones are named by a hash.
        milliseconds[name] += cupy.cuda.get_elapsed_time(start, stop)
        launches[name] += 1

    def unrecorded(work: Any) -> Any:
        work()
        return work

    with patch.object(backend, "launch", timed), patch.object(backend, "record", unrecorded):
        fit()
    return milliseconds, launches


def profile(bench: Bench, case: str) -> None:
    options, shape = bench.options, SHAPES[case].scaled(bench.options.scale)
    data = bench.quantile_matrix(gpuboost, *generate(shape, bench.backend.xp, options.seed))
    params = shape.training_params | bench.common(gpuboost)
    fit = partial(gpuboost.train, params, data, options.rounds)
    seconds, _ = bench.time(fit)
    milliseconds, launches = time_launches(bench, fit)
    if launches.total() < options.rounds:
        raise RuntimeError("The rounds' launches did not go through backend.launch.")
    print(f"\n| {case}: kernel | Launches a round | ms a round | Share |\n|---|---|---|---|")
    for kernel, taken in milliseconds.most_common():
        count, each = launches[kernel] / options.rounds, taken / options.rounds
        bench.keep({"case": case, "kernel": kernel, "launches": count, "ms": each})
        print(f"| {kernel} | {count:.2f} | {each:.4f} | {taken / milliseconds.total():.0%} |")
    whole = 1000 * seconds / options.rounds
    bench.keep({"case": case, "kernel": None, "launches": None, "ms": whole})
    print(f"| The whole round, recorded | | {whole:.4f} | |", flush=True)


def main() -> None:
    bench = Bench(make_parser(__doc__, SHAPES).parse_args())
    if not bench.on_gpu:
        raise SystemExit("This profile needs a GPU.")
    bench.run(bench.options.only, partial(profile, bench))


if __name__ == "__main__":
    main()
