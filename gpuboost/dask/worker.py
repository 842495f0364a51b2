"""One worker's part in a fit: the ordinary `train`, on its rows, with a collective."""

import pickle
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, NoReturn

import distributed
import numpy as np

from gpuboost.backends import CPU, worker_backend
from gpuboost.backends.protocol import Backend
from gpuboost.backends.state import Array
from gpuboost.booster import Booster
from gpuboost.boosting.custom import CustomObjective
from gpuboost.boosting.evaluation import CustomMetric, named_scores
from gpuboost.callback import EvalsLog, EvaluationMonitor, TrainingCallback
from gpuboost.collective import SOLO, joined
from gpuboost.config import config_context
from gpuboost.dask.collective import DaskCollective
from gpuboost.dask.comms import Post
from gpuboost.data.batches import ChainedTable, Reader, read_parts
from gpuboost.data.info import RowInfo
from gpuboost.data.matrix import DMatrix
from gpuboost.data.stream import Batch
from gpuboost.output import to_output
from gpuboost.plan import FitPlan


@dataclass(frozen=True)
class Job:
    """What every worker of a fit is told."""

    fit: str
    addresses: list[str]  # In rank order.
    plan: FitPlan
    readers: list[Reader]  # Of each matrix; the first is for training.
    evals: list[tuple[int, str]]  # Places among the matrices, with their names.
    first_rows: list[list[int]]  # By worker and matrix.
    settings: dict[str, Any]  # The caller's, for `config_context`.
    transport: str
    timeout: float


def run_job(pickled: bytes, parts: list[list[Batch]]) -> tuple[Booster, EvalsLog] | None:
    """Train on this worker's partitions of each matrix. Only the first worker returns the model."""
    job: Job = pickle.loads(pickled)
    worker = distributed.get_worker()
    distributed.secede()  # Waiting for others in one of Dask's threads could block their work.
    collective = DaskCollective(Post(worker, job.fit, job.addresses, job.timeout))
    settings = job.settings | {"verbosity": 0} if collective.rank else job.settings
    try:
        with config_context(**settings), CPU.activate(worker.state.nthreads), joined(collective):
            matrices = [
                _read(batches, reader, job.plan, collective)
                for batches, reader in zip(parts, job.readers, strict=True)
            ]
            backend = worker_backend(job.plan.params.get("device", "auto"), matrices[0]._table.home)
            collective.connect(backend, job.transport)
            plan = _adapt(job.plan, backend, collective)
            fit = plan.fit(matrices[0], [(matrices[place], name) for place, name in job.evals])
        collective.post.finish()
    except (TypeError, ValueError) as error:
        own, *others = job.first_rows[collective.rank]
        if own or any(others):
            error.add_note(
                f"Worker {worker.address} counts rows and batches from its first: row {own:,} of "
                "the training data"
                + "".join(f", row {row:,} of an evaluation set" for row in others)
            )
        raise
    finally:
        collective.close()
    return None if collective.rank else (fit.booster, fit.log)


def _read(
    batches: Sequence[Batch], reader: Reader, plan: FitPlan, collective: DaskCollective
) -> DMatrix:
    if plan.classes is not None:
        batches = [b | {"label": plan.encode(b["label"])} for b in batches]
    return DMatrix._assemble(*read_parts(batches, reader, collective), collective)


def _adapt(plan: FitPlan, backend: Backend, collective: DaskCollective) -> FitPlan:
    """Return the plan for this worker, with the user's functions made to agree among workers."""
    params = plan.params | {"device": backend.name} | ({"verbosity": 0} if collective.rank else {})
    # A subclass may decide by its own clock or rows, so only the class's own word counts.
    callbacks = [
        each if vars(type(each)).get("is_deterministic") else _Agreed(each, collective)
        for each in plan.callbacks
    ]
    if plan.verbose:
        callbacks.append(EvaluationMonitor(period=int(plan.verbose), logger=_print_for_caller))
    return replace(
        plan,
        params=params,
        callbacks=callbacks,
        verbose=False,
        objective=plan.objective and _WithRows(plan.objective),
        metric=plan.metric and _OverAllRows(plan.metric, collective),
    )


def _print_for_caller(line: str) -> None:
    """`distributed.print` would also print here, which on a local cluster is the same terminal."""
    distributed.get_worker().log_event("print", {"args": (line,), "flush": True})


class _Agreed(TrainingCallback):
    """A user's callback, which stops every worker if it stops one."""

    def __init__(self, callback: TrainingCallback, collective: DaskCollective) -> None:
        self.callback, self.gather = callback, collective.gather

    def before_training(self, model: Any) -> Any:
        return self.callback.before_training(model)

    def before_iteration(self, model: Any, epoch: int, evals_log: Any) -> bool:
        return any(self.gather(bool(self.callback.before_iteration(model, epoch, evals_log))))

    def after_iteration(self, model: Any, epoch: int, evals_log: Any) -> bool:
        return any(self.gather(bool(self.callback.after_iteration(model, epoch, evals_log))))

    def after_training(self, model: Any) -> Any:
        return self.callback.after_training(model)


@dataclass(frozen=True)
class _WithRows:
    """A user's objective, which a worker without rows does not call."""

    objective: CustomObjective

    def __call__(self, margin: Array, data: DMatrix) -> tuple[Any, Any]:
        return self.objective(margin, data) if data.num_row() else (margin, margin)


class _OverAllRows:
    """A user's metric, which the first worker computes from everyone's predictions and labels.

    A mean of the workers' own scores would be wrong for most metrics.
    """

    def __init__(self, metric: CustomMetric, collective: DaskCollective) -> None:
        self.metric, self.collective = metric, collective
        self.joined: dict[DMatrix, DMatrix | None] = {}

    def _collect(self, item: Any) -> list[Any]:
        others = [None] * (self.collective.size - 1)
        return self.collective.post.exchange("a custom metric", [item, *others])

    def __call__(self, predictions: Array, data: DMatrix) -> Any:
        is_first = self.collective.rank == 0
        if data not in self.joined:
            infos = self._collect(_on_host(data._info))
            self.joined[data] = _without_values(data, infos) if is_first else None
        parts, scores = self._collect(CPU.to_host(predictions)), None
        if (whole := self.joined[data]) is not None:
            with joined(SOLO):  # It has every row, and the other workers would not answer it.
                results = self.metric(to_output(np.concatenate(parts), data._table.home), whole)
            scores = named_scores(results)
        return self.collective.gather(scores)[0]


def _on_host(info: RowInfo) -> dict[str, np.ndarray]:
    """Return what `RowInfo.updated` takes."""
    skipped = ("n_rows", "n_features", "query_offsets", "feature_weights")
    found = {each.name: getattr(info, each.name) for each in fields(info)}
    arrays = {k: CPU.to_host(v) for k, v in found.items() if v is not None and k not in skipped}
    offsets = info.query_offsets
    return (
        arrays
        | {"rows": np.array([info.n_rows])}
        | ({} if offsets is None else {"group": np.diff(offsets)})
    )


def _refuse_values() -> NoReturn:
    raise ValueError("On Dask a custom metric gets labels, weights and groups, but no features.")


def _without_values(data: DMatrix, infos: list[dict[str, Any]]) -> DMatrix:
    infos = [each for each in infos if each["rows"][0]]
    arrays: dict[str, Any] = {
        name: np.concatenate([each[name] for each in infos]) for name in infos[0]
    }
    shape = int(arrays.pop("rows").sum()), data.num_col()
    table = ChainedTable(_refuse_values, shape, data._table.home)
    return DMatrix._of(table, data._schema, **arrays)
