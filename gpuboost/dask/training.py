"""`train`: starts a fit on the workers, and watches over it."""

import uuid
from collections.abc import Sequence
from concurrent.futures import CancelledError
from contextlib import suppress
from typing import Any

import cloudpickle
import dask
from distributed import Client, Future, wait

from gpuboost.booster import Booster, ModelSource
from gpuboost.boosting.custom import CustomObjective
from gpuboost.boosting.evaluation import CustomMetric
from gpuboost.callback import TrainingCallback
from gpuboost.config import get_config
from gpuboost.dask.collective import TRANSPORTS
from gpuboost.dask.comms import WorkerLost, close_mailbox, lost, open_mailbox
from gpuboost.dask.matrix import DaskDMatrix
from gpuboost.dask.partitions import find_client
from gpuboost.dask.worker import Job, run_job
from gpuboost.params import DEFAULT_ROUNDS, Given, check_round_count, read_params
from gpuboost.plan import Fit, FitPlan

_POLL_SECONDS = 0.5
_GRACE_SECONDS = 2.0  # For the workers to hear that a fit is off, or to report why.


def train(
    client: Client | None,
    params: Given,
    dtrain: DaskDMatrix,
    num_boost_round: int = DEFAULT_ROUNDS,
    *,
    evals: Sequence[tuple[DaskDMatrix, str]] | None = None,
    obj: CustomObjective | None = None,
    maximize: bool | None = None,
    early_stopping_rounds: int | None = None,
    xgb_model: Booster | ModelSource | None = None,
    verbose_eval: bool | int | None = True,
    callbacks: Sequence[TrainingCallback] | None = None,
    custom_metric: CustomMetric | None = None,
    coll_cfg: Any = None,
) -> dict[str, Any]:
    """Return {"booster": ..., "history": ...}, as `gpuboost.train` would give for all the rows.

    Callbacks run on every worker, as copies. `obj` sees one worker's rows, and `custom_metric`
    all of them. Of `coll_cfg`, XGBoost's settings for its collective, only `timeout` is used.
    """
    check_round_count(params, num_boost_round)
    pairs = list(evals or [])
    values = read_params(params)
    for name, data in [("dtrain", dtrain), *((f"Evaluation set {n!r}", d) for d, n in pairs)]:
        if not isinstance(data, DaskDMatrix):
            raise TypeError(f"{name} must be a DaskDMatrix, not {type(data).__name__}.")
        if data.max_bin and values.setdefault("max_bin", data.max_bin) != data.max_bin:
            raise ValueError(
                f"max_bin is {values['max_bin']}, but {name} was built with {data.max_bin}; "
                "pass the same value to both."
            )
    plan = FitPlan(
        params=values,
        n_rounds=num_boost_round,
        start=None if xgb_model is None else Booster(model_file=xgb_model),
        feature_weights=dtrain.feature_weights,
        objective=obj,
        metric=custom_metric,
        early_stopping_rounds=early_stopping_rounds,
        maximize=maximize,
        callbacks=list(callbacks or ()),
        verbose=verbose_eval,
    )
    fit = run_plan(find_client(client), plan, dtrain, pairs, getattr(coll_cfg, "timeout", None))
    return {"booster": fit.booster, "history": fit.log}


def run_plan(
    client: Client,
    plan: FitPlan,
    dtrain: DaskDMatrix,
    evals: Sequence[tuple[DaskDMatrix, str]],
    timeout: float | None = None,
) -> Fit:
    """Run `plan.fit` on every worker that the training data can keep busy."""
    device = plan.params.get("device", "auto")
    if ":" in device:
        raise ValueError(f"On Dask each worker has its own GPU: use device='cuda', not {device!r}.")
    transport = dask.config.get("gpuboost.transport", "auto")
    if transport not in TRANSPORTS:
        raise ValueError(f"gpuboost.transport must be one of {TRANSPORTS}, not {transport!r}.")
    matrices = list(dict.fromkeys([dtrain, *(data for data, _ in evals)]))
    addresses = dtrain.choose_workers(client, max(sum(size > 0 for size in dtrain.sizes), 1))
    by_worker = zip(*(data.runs(len(addresses)) for data in matrices), strict=True)
    shares = [list(zip(matrices, runs, strict=True)) for runs in by_worker]
    job = Job(
        fit=f"gpuboost-{uuid.uuid4().hex}",
        addresses=addresses,
        plan=plan,
        readers=[data.reader for data in matrices],
        evals=[(matrices.index(data), name) for data, name in evals],
        first_rows=[[sum(d.sizes[: min(run, default=0)]) for d, run in own] for own in shares],
        settings=get_config(),
        transport=transport,
        timeout=dask.utils.parse_timedelta(timeout or dask.config.get("gpuboost.timeout", "20s")),
    )
    # As bytes, so that each worker has its own callbacks, even if they share a process.
    pickled, futures = cloudpickle.dumps(job), []
    try:
        client.run(open_mailbox, job.fit, workers=addresses)
        for rank, share in enumerate(shares):
            parts = [[data.parts[index] for index in run] for data, run in share]
            key, own = f"{job.fit}-{rank}", [addresses[rank]]
            futures.append(client.submit(run_job, pickled, parts, key=key, workers=own))
        _watch(client, futures, addresses)
        booster, log = futures[0].result()
    except BaseException:
        _call_off(client, job, futures)
        raise
    booster.set_param("device", device)
    return Fit(booster, log)


def _watch(client: Client, futures: list[Future], addresses: list[str]) -> None:
    """Wait for all workers. A dead one's task would wait for its address to come back."""
    while pending := [each for each in futures if each.status != "finished"]:
        if any(each.done() and each.status != "finished" for each in pending):
            raise _find_cause(futures)
        if gone := set(addresses).difference(client.nthreads()):
            raise lost(min(gone), "died")
        with suppress(TimeoutError, CancelledError):
            wait(pending, _POLL_SECONDS, "FIRST_COMPLETED")


def _find_cause(futures: list[Future]) -> BaseException:
    """Return a worker's own error, rather than that of one that merely missed it."""

    def errors() -> list[BaseException]:
        found = [each.exception() for each in futures if each.status == "error"]
        return sorted(found, key=lambda error: isinstance(error, WorkerLost))

    if not errors() or isinstance(errors()[0], WorkerLost):
        with suppress(TimeoutError, CancelledError):
            wait(futures, _GRACE_SECONDS)
    cancelled = WorkerLost("Dask cancelled the fit, or lost data that it cannot compute again.")
    return next(iter(errors()), cancelled)


def _call_off(client: Client, job: Job, futures: list[Future]) -> None:
    with suppress(Exception):  # The first error is the one to report.
        client.cancel(futures)
        living = [address for address in client.nthreads() if address in job.addresses]
        client.run(
            close_mailbox,
            job.fit,
            workers=living,
            on_error="ignore",
            callback_timeout=_GRACE_SECONDS,
        )
