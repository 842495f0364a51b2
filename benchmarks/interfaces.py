"""The other things that users wait for: estimators, frames, cv, prediction, SHAP and start-up."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import xgboost

from benchmarks.shapes import BINARY, SHAPES, Shape, generate
from benchmarks.timing import LIBRARIES, Bench, make_parser

_CALLS = 1000
_FIRST_FIT = """
import sys, time, numpy
name, device, threads, clock = sys.argv[1:]
if device != "cpu":
    import cupy
    cupy.zeros(1)
x = numpy.random.default_rng(0).random((1000, 10))
started = getattr(time, clock)()
library = __import__(name)
library.train({"device": device, "nthread": int(threads)}, library.DMatrix(x, x[:, 0]), 10)
print(getattr(time, clock)() - started)
"""


def table(bench: Bench, shape: Shape, scales: bool = True) -> tuple[np.ndarray, np.ndarray]:
    return generate(shape.scaled(bench.options.scale if scales else 1), seed=bench.options.seed)


def as_frame(x: np.ndarray) -> pd.DataFrame:
    return pd.DataFrame(x).add_prefix("x")


def classifier(bench: Bench, library: Any, **params: Any) -> Any:
    return library.XGBClassifier(
        n_estimators=bench.options.rounds,
        learning_rate=0.1,
        device=bench.device_of(library),
        n_jobs=bench.options.threads or None,
        **params,
    )


def same_model(bench: Bench, shape: Shape) -> dict[str, Any]:
    """Return one model of XGBoost's, loaded into each library."""
    x, y = generate(shape)
    raw = xgboost.train(
        shape.training_params | bench.common(xgboost), xgboost.DMatrix(x, y), bench.options.rounds
    ).save_raw()
    return {name: lib.Booster(bench.common(lib), model_file=raw) for name, lib in LIBRARIES.items()}


def estimator_fit(bench: Bench) -> None:
    x, y = table(bench, Shape(500_000, 28, BINARY))
    for name, data in (("NumPy", x), ("pandas", as_frame(x))):
        bench.compare(
            f"fit {len(x):,} × 28, depth 8, {name}",
            "s",
            lambda lib, data=data: partial(classifier(bench, lib, max_depth=8).fit, data, y),
        )


def tiny_fit(bench: Bench) -> None:
    x, y = table(bench, Shape(1000, 10, BINARY), scales=False)
    bench.compare("fit 1,000 × 10", "s", lambda lib: partial(classifier(bench, lib).fit, x, y))


def string_frame(bench: Bench) -> None:
    """XGBoost refuses strings, so it is given ready-made categories."""
    x, y = table(bench, Shape(1_000_000, 50))
    frame, words = as_frame(x), np.array([f"level {index}" for index in range(100)])
    strings = {
        name: words[(frame[name].abs() * 25).astype(int) % 100] for name in frame.columns[:10]
    }
    frames = {"gpuboost": frame.assign(**strings)}
    frames["xgboost"] = frames["gpuboost"].astype(dict.fromkeys(strings, "category"))
    case = f"DMatrix of {len(x):,} × 50, ten text columns"
    bench.compare(case, "s", lambda lib: partial(lib.DMatrix, frames[lib.__name__], y))


def one_row(bench: Bench) -> None:
    x, y = table(bench, Shape(20_000, 30, BINARY), scales=False)
    for name, data in (("NumPy", x), ("pandas", as_frame(x))):

        def prepare(library: Any, data: Any = data) -> Callable[[], Any]:
            model, row = classifier(bench, library).fit(data, y), data[:1]
            model.set_params(device="cpu")
            predict = model.get_booster().inplace_predict
            return lambda: [predict(row) for _ in range(_CALLS)]

        bench.compare(f"one {name} row on the CPU", "ms", prepare)


def batch_prediction(bench: Bench) -> None:
    shapes = {
        "narrow": (5_000_000, Shape(20_000, 28, BINARY | {"max_depth": 6})),
        "wide": (500_000, Shape(20_000, 500, BINARY | {"max_depth": 6})),
        "7 classes": (1_000_000, SHAPES["covtype"].scaled(0.03)),
    }
    for name, (n_rows, shape) in shapes.items():
        models = same_model(bench, shape)
        x, _ = table(bench, shape.scaled(n_rows / shape.n_rows))
        bench.compare(
            f"predict {len(x):,} rows, {name}",
            "s",
            lambda lib, models=models, x=x: partial(
                models[lib.__name__].inplace_predict, bench.place(lib, x)
            ),
        )


def cross_validation(bench: Bench) -> None:
    x, y = table(bench, SHAPES["small"], scales=False)
    params = SHAPES["small"].training_params
    bench.compare(
        "5-fold cv, 50,000 × 50",
        "s",
        lambda lib: partial(
            lib.cv, params | bench.common(lib), lib.DMatrix(x, y), bench.options.rounds, nfold=5
        ),
    )


def shap(bench: Bench) -> None:
    models = same_model(bench, Shape(100_000, 28, BINARY))
    for n_rows in (10_000, 100_000):
        x, _ = table(bench, Shape(n_rows, 28))
        for kind in ("pred_contribs", "pred_interactions"):
            bench.compare(
                f"{kind}, {len(x):,} rows",
                "s",
                lambda lib, x=x, kind=kind: partial(
                    models[lib.__name__].predict, lib.DMatrix(bench.place(lib, x)), **{kind: True}
                ),
            )


def first_fit(bench: Bench) -> None:
    command = [sys.executable, "-c", _FIRST_FIT]
    how = str(bench.options.threads), bench.options.clock
    with tempfile.TemporaryDirectory() as cache:
        environment = os.environ | {"CUPY_CACHE_DIR": cache, "CUDA_CACHE_PATH": cache}
        for state in ("cold", "warm"):
            seconds = {
                name: float(
                    subprocess.check_output(
                        [*command, name, bench.device_of(lib), *how], env=environment
                    )
                )
                for name, lib in LIBRARIES.items()
            }
            bench.report(f"import and first fit, {state} kernel cache", "s", seconds)


CASES = {
    case.__name__: case
    for case in (
        estimator_fit,
        tiny_fit,
        string_frame,
        one_row,
        batch_prediction,
        cross_validation,
        shap,
        first_fit,
    )
}


def main() -> None:
    options = make_parser(__doc__, CASES).parse_args()
    bench = Bench(options)
    bench.run(options.only, lambda name: CASES[name](bench))


if __name__ == "__main__":
    main()
