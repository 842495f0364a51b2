"""What every benchmark shares: its options, the clock and the table of results."""

import argparse
import json
import os
import platform
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np
import xgboost

import gpuboost
from gpuboost.backends import select_backend
from gpuboost.backends.cuda import load_runtime

LIBRARIES = {"gpuboost": gpuboost, "xgboost": xgboost}


def parse_options(description: str | None, names: Iterable[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--device", default="auto")
    parser.add_argument("--only", nargs="+", choices=list(names), default=list(names))
    parser.add_argument("--scale", type=float, default=1, help="share of each table's rows")
    parser.add_argument("--rounds", type=int, default=100)
    parser.add_argument("--repeats", type=int, default=3, help="runs to take the median of")
    parser.add_argument("--threads", type=int, default=0, help="CPU threads; 0 means all")
    parser.add_argument("--seed", type=int, default=0, help="chooses the generated tasks")
    parser.add_argument("--json", type=Path, help="also write the results here")
    return parser.parse_args()


class Bench:
    """One run on one device. XGBoost gets its best: resident data and its asynchronous pool."""

    def __init__(self, options: argparse.Namespace) -> None:
        self.options, self.backend = options, select_backend(options.device)
        self.common = {"device": self.backend.name, "nthread": options.threads}
        self.rows: list[dict[str, Any]] = []
        gpuboost.set_config(verbosity=0)
        xgboost.set_config(use_cuda_async_pool=self.backend.is_gpu, nthread=options.threads)
        self.machine = f"{options.threads or os.cpu_count()} CPU threads ({platform.machine()})"
        if self.backend.is_gpu:
            name = load_runtime().properties(self.backend.device.index)["name"].decode()
            self.machine = f"{name}, {self.machine}"

    def wait(self) -> None:
        if self.backend.is_gpu:
            self.backend.xp.cuda.Device(self.backend.device.index).synchronize()

    def time(
        self, work: Callable[[], Any], warm_up: Callable[[], Any] | None = None
    ) -> tuple[float, Any]:
        """Return the median seconds and the last result. A GPU always gets a warm-up."""
        if warm_up or self.backend.is_gpu:
            (warm_up or work)()
        seconds, result = [], None
        for _ in range(self.options.repeats):
            result = None  # Free it before the clock starts.
            self.wait()
            started = time.perf_counter()
            result = work()
            self.wait()
            seconds.append(time.perf_counter() - started)
        return float(np.median(seconds)), result

    def report(
        self, case: str, measure: str, values: dict[str, float], peer: str = "xgboost"
    ) -> None:
        """Print a row. Lower values are better, so a ratio above 1 is in gpuboost's favour."""
        if not self.rows:
            print(f"{self.machine}; XGBoost {xgboost.__version__}; {vars(self.options)}\n")
            print("| Case | Measure | gpuboost | Peer | Peer ÷ gpuboost |\n|---|---|---|---|---|")
        ours, theirs = values["gpuboost"], values[peer]
        ratio = theirs / ours if ours else float("nan")
        self.rows.append(
            {
                "case": case,
                "measure": measure,
                "peer": peer,
                "gpuboost": ours,
                "theirs": theirs,
                "ratio": ratio,
            }
        )
        label = measure if peer == "xgboost" else f"{measure}, {peer}"
        print(f"| {case} | {label} | {ours:.4g} | {theirs:.4g} | {ratio:.3f} |", flush=True)
        if self.options.json:
            self.options.json.write_text(json.dumps({"machine": self.machine, "rows": self.rows}))

    def compare(
        self, case: str, measure: str, prepare: Callable[[Any], Callable[[], Any]]
    ) -> dict[str, Any]:
        """Time what `prepare(library)` returns, for each library. Return their results."""
        timed = {name: self.time(prepare(library)) for name, library in LIBRARIES.items()}
        self.report(case, measure, {name: seconds for name, (seconds, _) in timed.items()})
        return {name: result for name, (_, result) in timed.items()}

    def quantile_matrix(self, library: Any, x: Any, label: Any = None, **options: Any) -> Any:
        if library is gpuboost:
            options["device"] = self.backend.name
        return library.QuantileDMatrix(x, label, nthread=self.options.threads, **options)
