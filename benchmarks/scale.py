"""Three checks beyond one GPU's memory. At full scale they need 80 GB on the GPU and the host.

stream   1 billion × 13 from an iterator, with a signal that only the last rows carry
paged    50 million × 256 in a quarter of the memory, beside XGBoost's external memory
workers  two Dask workers on one device, and one over NCCL, beside a single process
"""

import tempfile
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import dask
import dask.array as da
import numpy as np
from distributed import Client, LocalCluster

import gpuboost
from benchmarks.timing import LIBRARIES, Bench, make_parser, same_trees
from gpuboost.backends.cuda import load_runtime
from gpuboost.memory import estimate_fit

_BATCH_CELLS = 1 << 26
_LAST_ROWS, _LIFT = 1000, 10.0
_PARAMS = {"max_depth": 8, "eta": 0.1}


def uniform(xp: Any, stream: int, start: int, stop: int) -> Any:
    """Return float32 draws start:stop of a stream, by SplitMix64, which needs no cuRAND."""
    bits = xp.arange(start, stop, dtype=np.uint64) + np.uint64(stream << 48)
    bits *= np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        bits ^= bits >> np.uint64(shift)
        bits *= np.uint64(factor)
    return (bits >> np.uint64(40)).astype(np.float32) / (1 << 24)


def make_batch(xp: Any, seed: int, shape: tuple[int, int], start: int, stop: int) -> Any:
    """Return rows start:stop. The last column is 1 in the last rows, and lifts their labels."""
    x = uniform(xp, 2 * seed, start * shape[1], stop * shape[1]).reshape(-1, shape[1])
    x[:, -1] = xp.arange(start, stop) >= shape[0] - _LAST_ROWS
    noise = uniform(xp, 2 * seed + 1, start, stop)
    return x, x[:, 0] * x[:, 1] + xp.sin(6 * x[:, 2]) + noise + _LIFT * x[:, -1]


def iterator(bench: Bench, library: Any, shape: tuple[int, int], **options: Any) -> Any:
    """Return the library's iterator over a table that is generated again on every pass."""
    step = min(_BATCH_CELLS // shape[1], -(-shape[0] // 8))
    batch = partial(make_batch, bench.backend.xp, bench.options.seed, shape)

    class Generated(library.DataIter):
        start = 0

        def reset(self) -> None:
            self.start = 0

        def next(self, input_data: Callable[..., None]) -> bool:
            if self.start >= shape[0]:
                return False
            x, y = batch(self.start, min(self.start + step, shape[0]))
            input_data(data=bench.place(library, x), label=bench.place(library, y))
            self.start += step
            return True

    return Generated(**options)


def scaled(bench: Bench, n_rows: int, n_features: int) -> tuple[int, int]:
    return max(int(n_rows * bench.options.scale), 10 * _LAST_ROWS), n_features


def verdict(claim: str, holds: bool) -> bool:
    print(f"{'ok' if holds else 'FAILED'}: {claim}", flush=True)
    return holds


def check_stream(bench: Bench) -> bool:
    shape, rounds = scaled(bench, 10**9, 13), bench.options.rounds
    started = time.perf_counter()
    data = bench.quantile_matrix(gpuboost, iterator(bench, gpuboost, shape))
    binned = time.perf_counter()
    # A thousand rows in a billion must compete for splits, so the steps are large.
    params = _PARAMS | bench.common(gpuboost) | {"eta": 0.5}
    booster = gpuboost.train(params, data, rounds)
    print(
        f"stream: {shape[0]:,} × {shape[1]} binned in {binned - started:.1f} s; {rounds} rounds in "
        f"{time.perf_counter() - binned:.1f} s; about {estimate_fit(*shape, params).total:,} bytes"
    )
    x, _ = make_batch(np, bench.options.seed, shape, shape[0] - 2 * _LAST_ROWS, shape[0])
    before, last = booster.inplace_predict(x).reshape(2, -1).mean(axis=1)
    return verdict(f"the last rows are lifted by {last - before:.2f} of 10", last - before > 9)


def check_paged(bench: Bench) -> bool:
    shape, params = scaled(bench, 50 * 10**6, 256), _PARAMS | bench.common(gpuboost)
    needed = estimate_fit(*shape, params)
    # Histograms cannot be paged, and are most of a scaled-down fit.
    limit = max(needed.total // 4, needed.rows + needed.histograms + needed.bins // 8)
    print(f"paged: {shape[0]:,} × {shape[1]} in {limit:,} of {needed.total:,} bytes")
    seconds, boosters = {}, {}
    for name, library in LIBRARIES.items():
        with tempfile.TemporaryDirectory() as folder:
            is_gpu = bench.device_of(library) != "cpu"
            own = params | bench.common(library)
            source = iterator(bench, library, shape, cache_prefix=f"{folder}/c", on_host=is_gpu)
            if library is gpuboost:
                options, own = {"device": bench.backend.name}, params | {"memory_limit": limit}
            else:  # XGBoost has no limit, so it keeps a quarter of its bins on the GPU.
                options = {"cache_host_ratio": 0.75} if is_gpu else {}
            data = library.ExtMemQuantileDMatrix(source, nthread=bench.options.threads, **options)
            seconds[name], boosters[name] = bench.time(
                partial(library.train, own, data, bench.options.rounds),
                warm_up=partial(library.train, own, data, 1),
            )
            del data
    bench.report("paged", "boosting (s)", seconds)
    data = bench.quantile_matrix(gpuboost, iterator(bench, gpuboost, shape))
    expected = gpuboost.train(params, data, bench.options.rounds)
    holds = verdict("paged equals in-memory", same_trees(boosters["gpuboost"], expected))
    if bench.is_peer_on_gpu:
        holds &= verdict("at least twice as fast", seconds["xgboost"] >= 2 * seconds["gpuboost"])
    return holds


def check_workers(bench: Bench) -> bool:
    shape, rounds = scaled(bench, 10**7, 28), bench.options.rounds
    x, y = make_batch(np, bench.options.seed, shape, 0, shape[0])
    x[:, 3], types = np.floor(20 * x[:, 0]), ["c" if f == 3 else "q" for f in range(shape[1])]
    params = _PARAMS | {"subsample": 0.8, "colsample_bynode": 0.8}
    params["device"] = "cuda" if bench.on_gpu else "cpu"
    expected = gpuboost.train(params, gpuboost.DMatrix(x, y, feature_types=types), rounds)
    cases, holds = [(2, "dask")], True
    if bench.on_gpu:
        holds = verdict("NCCL loads", load_runtime().has_nccl())
        cases += [(1, "nccl")] * holds
    options = {"host": "127.0.0.1", "dashboard_address": None}
    with LocalCluster(n_workers=2, **options) as cluster, Client(cluster) as client:
        data = [da.from_array(each, (shape[0] // 7, *each.shape[1:])) for each in (x, y)]
        for count, transport in cases:
            workers = sorted(client.nthreads())[:count]
            dtrain = gpuboost.dask.DaskDMatrix(client, *data, feature_types=types, workers=workers)
            with dask.config.set({"gpuboost.transport": transport}):
                took, result = bench.time(
                    partial(gpuboost.dask.train, client, params, dtrain, rounds)
                )
            claim = f"{count} over {transport}, in {took:.1f} s, give the single-process model"
            holds &= verdict(f"workers: {claim}", same_trees(result["booster"], expected))
    return holds


CHECKS = {"stream": check_stream, "paged": check_paged, "workers": check_workers}


def main() -> None:
    bench = Bench(make_parser(__doc__, CHECKS).parse_args())
    with bench.current():
        results = [CHECKS[name](bench) for name in bench.options.only]
    raise SystemExit(not all(results))


if __name__ == "__main__":
    main()
