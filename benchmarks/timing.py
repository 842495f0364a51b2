"""What every benchmark shares: its options, the clock and the table of results."""

import argparse
import os
import platform
import time
import traceback
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any

import numpy as np
import orjson
import xgboost

import gpuboost
from gpuboost.backends import select_backend

LIBRARIES = {"gpuboost": gpuboost, "xgboost": xgboost}


def make_parser(description: str | None, names: Iterable[str]) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--device", default="auto")
    parser.add_argument("--only", nargs="+", choices=list(names), default=list(names))
    parser.add_argument("--scale", type=float, default=1, help="share of each table's rows")
    parser.add_argument("--rounds", type=int, default=100)
    parser.add_argument("--repeats", type=int, default=3, help="runs to take the median of")
    parser.add_argument("--threads", type=int, default=0, help="CPU threads; 0 means all")
    parser.add_argument(
        "--clock",
        choices=["perf_counter", "process_time"],
        default="perf_counter",
        help="process_time is CPU time, for one thread of a busy machine",
    )
    parser.add_argument("--seed", type=int, default=0, help="chooses the generated tasks")
    parser.add_argument("--json", type=Path, help="also write the results here")
    return parser


def same_trees(first: gpuboost.Booster, second: gpuboost.Booster) -> bool:
    """Dumps give every number in full."""
    return first.get_dump(with_stats=True) == second.get_dump(with_stats=True)


class Bench:
    """One run on one device. XGBoost gets its best: resident data and its asynchronous pool."""

    def __init__(self, options: argparse.Namespace) -> None:
        self.options, self.backend = options, select_backend(options.device)
        self.on_gpu = self.backend.name != "cpu"
        self.is_peer_on_gpu = self.on_gpu and xgboost.build_info()["USE_CUDA"]
        self.rows: list[dict[str, Any]] = []
        self.failed: list[str] = []
        gpuboost.set_config(verbosity=0)
        xgboost.set_config(use_cuda_async_pool=self.is_peer_on_gpu, nthread=options.threads)
        n_threads = options.threads or os.cpu_count()
        self.machine = f"{n_threads} CPU thread{'s' * (n_threads != 1)} ({platform.machine()})"
        if options.clock == "process_time":
            self.machine += ", CPU time"
        if self.on_gpu:
            self.machine = f"{self.backend.description}, {self.machine}"
        if self.on_gpu and not self.is_peer_on_gpu:
            self.machine += "; XGBoost runs on the CPU, as this build of it has no CUDA"

    def device_of(self, library: Any) -> str:
        return self.backend.name if library is gpuboost or self.is_peer_on_gpu else "cpu"

    def common(self, library: Any) -> dict[str, Any]:
        """Return the parameters that say where a library trains."""
        return {"device": self.device_of(library), "nthread": self.options.threads}

    def place(self, library: Any, array: Any) -> Any:
        """Return the array in the memory where a library trains."""
        if self.device_of(library) == "cpu":
            return self.backend.to_host(array)
        return self.backend.to_device(array)

    def run(self, cases: Iterable[str], work: Callable[[str], object]) -> None:
        """Run every case, whichever of them fail, and then exit with an error if any did."""
        for case in cases:
            try:
                with self.current():
                    work(case)
            except Exception:
                traceback.print_exc()
                self.failed.append(case)
            self.backend.release()
        if self.failed:
            raise SystemExit(f"Failed: {', '.join(self.failed)}")

    def current(self) -> AbstractContextManager[Any]:
        """Return a context in which new arrays are made on the device."""
        return (
            self.backend.xp.cuda.Device(self.backend.device.index) if self.on_gpu else nullcontext()
        )

    def wait(self) -> None:
        if self.on_gpu:
            self.backend.xp.cuda.Device(self.backend.device.index).synchronize()

    def time(
        self, work: Callable[[], Any], warm_up: Callable[[], Any] | None = None
    ) -> tuple[float, Any]:
        """Return the median seconds and the last result. A GPU always gets a warm-up."""
        if warm_up or self.on_gpu:
            (warm_up or work)()
        clock = getattr(time, self.options.clock)
        seconds, result = [], None
        for _ in range(self.options.repeats):
            result = None  # Free it before the clock starts.
            self.wait()
            started = clock()
            result = work()
            self.wait()
            seconds.append(clock() - started)
        return float(np.median(seconds)), result

    def report(
        self, case: str, measure: str, values: dict[str, float], peer: str = "xgboost"
    ) -> None:
        """Print a row. Lower values are better, so a ratio above 1 is in gpuboost's favour."""
        if not self.rows:
            print(f"{self.machine}; XGBoost {xgboost.__version__}\n")
            print("| Case | Measure | gpuboost | Peer | Peer ÷ gpuboost |\n|---|---|---|---|---|")
        ours, theirs = values["gpuboost"], values[peer]
        ratio = theirs / ours if ours else float("nan")
        names = {"case": case, "measure": measure, "peer": peer}
        self.keep(names | {"gpuboost": ours, "theirs": theirs, "ratio": ratio})
        label = measure if peer == "xgboost" else f"{measure}, {peer}"
        print(f"| {case} | {label} | {ours:.4g} | {theirs:.4g} | {ratio:.3f} |", flush=True)

    def keep(self, row: dict[str, Any]) -> None:
        """Add a row to the results, and write them at once, in case the run is cut short."""
        self.rows.append(row)
        if self.options.json:
            results = {"machine": self.machine, "rows": self.rows}
            self.options.json.write_bytes(orjson.dumps(results, option=orjson.OPT_SERIALIZE_NUMPY))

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
