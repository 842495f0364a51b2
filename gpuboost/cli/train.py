"""`gpuboost train`."""

import time
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from gpuboost.booster import Booster
from gpuboost.callback import TrainingCallback
from gpuboost.cli import record
from gpuboost.cli.arguments import UsageError
from gpuboost.cli.checkpoint import Keeper, State, Stopping
from gpuboost.cli.console import describe_scores, listing, note, say, to_json
from gpuboost.cli.explain import write_report
from gpuboost.cli.problem import Problem, count_rounds, describe, open_device, read_problem, split
from gpuboost.cli.settings import Settings, check_outputs, read_config
from gpuboost.cli.sheets import ATTRIBUTE
from gpuboost.cli.task import check_labels
from gpuboost.cli.trained import ModelReader
from gpuboost.data.files.sources import Files, expand
from gpuboost.data.matrix import DMatrix
from gpuboost.files import write_atomically
from gpuboost.params import PARAMETERS
from gpuboost.plan import VALIDATION_FRACTION


def _fraction(settings: Settings) -> float:
    return settings.given.get("validation_fraction", 0 if settings.valid else VALIDATION_FRACTION)


def _check(settings: Settings) -> None:
    settings.require("data", "model")
    if settings.valid:
        settings.refuse(["validation_fraction"], "with --valid")
    elif not 0 <= _fraction(settings) < 1:
        raise UsageError("--validation-fraction must be at least 0 and under 1.")
    elif not _fraction(settings) and settings.early_stopping_rounds:
        settings.refuse(["early_stopping_rounds"], "without validation data")
    if not settings.stream:
        settings.refuse(["cache"], "without --stream")
    elif settings.cache and not Path(settings.cache).expanduser().is_dir():
        raise ValueError(f"--cache {settings.cache} is not a folder.")
    if not settings.checkpoint:
        settings.refuse(["resume", "checkpoint_seconds"], "without --checkpoint")
    elif Path(settings.checkpoint).expanduser().exists() and not settings.resume:
        raise ValueError(
            f"{settings.checkpoint} exists; add --resume to go on from it, or remove it."
        )
    if not settings.checkpoint_seconds >= 0:
        raise UsageError("--checkpoint-seconds must be at least 0.")


def _read(files: dict[str, Files], settings: Settings) -> tuple[Problem, DMatrix, DMatrix | None]:
    """Return the problem, and its matrices for training and validation."""
    if settings.stream:
        from gpuboost.cli.stream import stream_problem

        problem, data, valid = stream_problem(files["data"], settings, _fraction(settings))
    else:
        problem = read_problem(files["data"], settings)
        data, valid = split(problem, _fraction(settings))
    if files["valid"]:
        classes = problem.task.classes
        sheet = ModelReader(files["valid"], settings, data.schema, classes, problem.habits).read()
        valid = sheet.to_matrix(classes, data.schema)
        with sheet.locating():
            check_labels(valid, problem.task.plan.resolved)
    return problem, data, valid


def _fit(
    problem: Problem,
    data: DMatrix,
    valid: DMatrix | None,
    settings: Settings,
    identity: dict[str, Any],
    peak: TrainingCallback,
) -> tuple[Booster, State]:
    plan = problem.task.plan
    patience = settings.early_stopping_rounds if valid else 0
    n_rounds = count_rounds(settings, patience > 0)
    state = State(identity)
    path = Path(settings.checkpoint).expanduser() if settings.checkpoint else None
    if path and path.exists():
        state = State.load(path, identity, plan.params)
        if state.n_rounds > n_rounds:
            raise ValueError(f"{path} has {state.n_rounds} rounds, more than --rounds.")
        say("resuming", f"after round {state.n_rounds} from {path}")
    stopping = Stopping(patience, state) if patience else None
    keeper = Keeper(state, stopping, path, settings.checkpoint_seconds)
    plan = replace(
        plan,
        n_rounds=0 if stopping and stopping.has_stopped else n_rounds - state.n_rounds,
        start=state.model,
        callbacks=[peak, *filter(None, [stopping]), keeper],
    )
    booster = plan.train(data, [(valid, "valid")] if valid else []).booster
    booster.set_attr(**{ATTRIBUTE: problem.habits.to_text()})
    return booster, state


def run(given: dict[str, Any]) -> dict[str, Any]:
    started, started_at = time.perf_counter(), datetime.now(UTC).isoformat(timespec="seconds")
    earlier, recorded = record.read_record(given["repeat"]) if "repeat" in given else ({}, {})
    settings = Settings(recorded, read_config(given, "train"), given)
    _check(settings)
    count_rounds(settings, True)
    files = {"data": expand(settings.data), "valid": expand(settings.valid)}
    check_outputs([(settings.model, (".json", ".ubj"))], [])
    record_path = record.record_path(settings.model)
    outputs = [(settings.model, ()), (record_path, ()), (settings.checkpoint, ())]
    check_outputs(
        [*outputs, (settings.report, (".html", ".htm"))],
        [*files["data"], *files["valid"], settings.config, settings.repeat],
    )
    backend, device = open_device(settings)
    peak = record.GpuPeak(backend)

    with record.hashing(files) as wait_for_digests:
        problem, data, valid = _read(files, settings)
        digests = wait_for_digests()
    for name in digests if earlier else ():
        if digests[name] != earlier["sha256"].get(name):
            raise ValueError(f"The {name} files differ from those of the run in {settings.repeat}.")
    summary = describe(problem, files["data"])
    if valid:
        origin = f"from {listing(files['valid'], 3)}" if settings.valid else "held out"
        say("validation", f"{valid.num_row():,} rows {origin}")

    read = time.perf_counter()
    booster, state = _fit(problem, data, valid, settings, record.identity(settings, digests), peak)
    fitted, n_rounds = time.perf_counter(), booster.num_boosted_rounds()
    scores = {name: values[n_rounds - 1] for name, values in state.log.get("valid", {}).items()}
    kept = f"; the model keeps the best {n_rounds}" if n_rounds < state.n_rounds else ""
    say("trained", f"{state.n_rounds} rounds in {fitted - read:.1f} s{kept}")
    if scores:
        say("score", f"{describe_scores(scores)} on the validation rows")

    booster.save_model(settings.model)
    model_digest = record.digest(Path(settings.model).expanduser())
    summary = {"format": record.FORMAT, "started": started_at} | summary | {
        "validation_rows": valid.num_row() if valid else 0,
        "rounds": n_rounds,
        "rounds_trained": state.n_rounds,
        "scores": scores,
        "seconds": {"reading": read - started, "training": fitted - read},
        "peak_memory": {"host_bytes": record.peak_host_bytes(), "gpu_bytes": peak.bytes},
        "device": device | record.hardware(backend),
        "versions": record.versions(),
        "sha256": digests | {"model": model_digest},
        "seed": booster.params.seed,
        "settings": record.repeatable(settings, files, record_path.parent),
        "parameters": {name: getattr(booster.params, name) for name in PARAMETERS},
        "history": state.log,
    }  # fmt: skip
    if earlier:
        summary["is_identical"] = model_digest == earlier["sha256"]["model"]
    write_atomically(record_path, to_json(summary) + b"\n")
    say("wrote", f"{settings.model} and {record_path}")
    if earlier and summary["is_identical"]:
        say("repeat", "the model is identical to the recorded one")
    elif earlier:
        note("The model differs from the recorded one; compare the records' settings and versions.")
    if settings.report:
        write_report(booster, valid or data, settings.report, state.log or None)
    if settings.checkpoint:
        Path(settings.checkpoint).expanduser().unlink(missing_ok=True)
    return summary
