"""`gpuboost train`."""

import json
import time
from dataclasses import asdict, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from gpuboost.booster import Booster
from gpuboost.callback import TrainingCallback
from gpuboost.cli import record
from gpuboost.cli.arguments import UsageError
from gpuboost.cli.checkpoint import Keeper, State, Stopping
from gpuboost.cli.console import describe_scores, note, say, to_json
from gpuboost.cli.explain import write_report
from gpuboost.cli.problem import Problem, count_rounds, describe, open_device, read_problem, split
from gpuboost.cli.settings import CommandOptions, check_outputs, read_config
from gpuboost.cli.tables import ATTRIBUTE
from gpuboost.cli.task import check_labels
from gpuboost.cli.trained import ModelReader
from gpuboost.data.files.sources import Files, expand
from gpuboost.data.matrix import DMatrix
from gpuboost.params import PARAMETERS
from gpuboost.plan import VALIDATION_FRACTION
from gpuboost.tuning import MOST_ROUNDS, PATIENCE, tune
from gpuboost.util.files import write_atomically
from gpuboost.util.wording import listing


def _fraction(settings: CommandOptions) -> float:
    usual = 0 if settings.valid or settings.tune else VALIDATION_FRACTION
    return settings.given.get("validation_fraction", usual)


def _check(settings: CommandOptions) -> None:
    settings.require("data", "model")
    count_rounds(settings, True)
    if not settings.tune:
        settings.refuse(["nfold", "param_grid", "time_limit"], "without --tune")
    if settings.tune:
        settings.refuse(["validation_fraction", "stream", "checkpoint"], "with --tune")
    elif settings.valid:
        settings.refuse(["validation_fraction", "groups", "time"], "with --valid")
    elif not 0 <= _fraction(settings) < 1:
        raise UsageError("--validation-fraction must be at least 0 and under 1.")
    elif not _fraction(settings):
        stopping = ["early_stopping_rounds"] * bool(settings.early_stopping_rounds)
        settings.refuse([*stopping, "groups", "time"], "without validation data")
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


def _read(
    files: dict[str, Files], settings: CommandOptions
) -> tuple[Problem, DMatrix, DMatrix | None]:
    """Return the problem, and its matrices for training and validation."""
    if settings.stream:
        from gpuboost.cli.stream import stream_problem

        problem, data, valid = stream_problem(files["data"], settings, _fraction(settings))
    else:
        problem = read_problem(files["data"], settings)
        data, valid = split(problem, _fraction(settings))
    if files["valid"]:
        classes = problem.task.classes
        table = ModelReader(
            files["valid"], settings, data._schema, classes, problem.column_roles
        ).read()
        valid = table.to_matrix(classes, data._schema)
        with table.locating():
            check_labels(valid, problem.task.plan.resolved)
    return problem, data, valid


def _fit(
    problem: Problem,
    data: DMatrix,
    valid: DMatrix | None,
    settings: CommandOptions,
    identity: dict[str, Any],
    peak: TrainingCallback,
) -> tuple[Booster, dict[str, Any]]:
    """Return the model, and the record's entries about its rounds."""
    started = time.perf_counter()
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
    n_kept = booster.num_boosted_rounds()
    scores = {name: values[n_kept - 1] for name, values in state.log.get("valid", {}).items()}
    kept = f"; the model keeps the best {n_kept}" if n_kept < state.n_rounds else ""
    say("trained", f"{state.n_rounds} rounds in {time.perf_counter() - started:.1f} s{kept}")
    return booster, {"rounds_trained": state.n_rounds, "scores": scores, "history": state.log}


def _tune(
    problem: Problem, valid: DMatrix | None, settings: CommandOptions, peak: TrainingCallback
) -> tuple[Booster, dict[str, Any]]:
    try:
        grid = json.loads(settings.param_grid or "null")
    except ValueError as error:
        raise UsageError(f"--param-grid is not JSON: {error}.") from None
    plan = replace(
        problem.task.plan,
        n_rounds=settings.rounds or MOST_ROUNDS,
        early_stopping_rounds=settings.given.get("early_stopping_rounds", PATIENCE),
        callbacks=[peak],
        verbose=settings.params.get("verbosity") != 0,
    )
    tuned = tune(plan, problem.data, settings.nfold, grid, settings.time_limit)
    best = tuned.trials[tuned.best]
    chosen = ", ".join(f"{name} {value}" for name, value in best.params.items())
    models = f"the mean of {tuned.n_models} models" if tuned.n_models > 1 else "fitted on all rows"
    say("tuned", f"{chosen}; {best.n_rounds} rounds, {models}")
    say("score", f"{tuned.metric} {best.score:.5g} ± {best.deviation:.2g} out of fold")
    return tuned.booster, {
        "rounds_trained": len(tuned.log["test"][tuned.metric]),
        "scores": tuned.booster.score(valid) if valid else {},
        "history": tuned.log,
        "tuning": {
            "metric": tuned.metric,
            "best": tuned.best,
            "trials": [asdict(trial) for trial in tuned.trials],
        },
    }


def _find_files(settings: CommandOptions) -> dict[str, Files]:
    """Return the inputs, once it is clear that every output can be written."""
    files = {"data": expand(settings.data), "valid": expand(settings.valid)}
    check_outputs([(settings.model, (".json", ".ubj"))], [])
    outputs = [settings.model, record.record_path(settings.model), settings.checkpoint]
    check_outputs(
        [*((path, ()) for path in outputs), (settings.report, (".html", ".htm"))],
        [*files["data"], *files["valid"], settings.config, settings.repeat],
    )
    return files


def _save(
    booster: Booster,
    summary: dict[str, Any],
    settings: CommandOptions,
    files: dict[str, Files],
    earlier: dict[str, Any],
) -> dict[str, Any]:
    """Write the model and its run record, and return the record."""
    booster.save_model(settings.model)
    path = record.record_path(settings.model)
    digest = record.digest(Path(settings.model).expanduser())
    summary = summary | {
        "versions": record.versions(),
        "sha256": summary["sha256"] | {"model": digest},
        "seed": booster._params.seed,
        "settings": record.repeatable(settings, files, path.parent),
        "parameters": {name: getattr(booster._params, name) for name in PARAMETERS},
    }
    if earlier:
        summary["is_identical"] = digest == earlier["sha256"]["model"]
    write_atomically(path, to_json(summary) + b"\n")
    say("wrote", f"{settings.model} and {path}")
    if earlier and summary["is_identical"]:
        say("repeat", "the model is identical to the recorded one")
    elif earlier:
        note("The model differs from the recorded one; compare the records' settings and versions.")
    return summary


def run(given: dict[str, Any]) -> dict[str, Any]:
    started = time.perf_counter()
    summary: dict[str, Any] = {
        "format": record.FORMAT,
        "started": datetime.now(UTC).isoformat(timespec="seconds"),
    }
    earlier, recorded = record.read_record(given["repeat"]) if "repeat" in given else ({}, {})
    settings = CommandOptions(recorded, read_config(given, "train"), given)
    _check(settings)
    files = _find_files(settings)
    backend, device = open_device(settings)
    with record.hashing(files) as wait_for_digests:
        problem, data, valid = _read(files, settings)
        digests = wait_for_digests()
    for name in digests if earlier else ():
        if digests[name] != earlier["sha256"].get(name):
            raise ValueError(f"The {name} files differ from those of the run in {settings.repeat}.")
    summary |= describe(problem, files["data"])
    if valid:
        origin = f"from {listing(files['valid'], 3)}" if settings.valid else "held out"
        keys = [f" by {name}" for name in (settings.groups, settings.time) if name]
        say("validation", f"{valid.num_row():,} rows {origin}{' and'.join(keys)}")

    read = time.perf_counter()
    peak = record.GpuPeak(backend)
    if settings.tune:
        booster, outcome = _tune(problem, valid, settings, peak)
    else:
        identity = record.identity(settings, digests)
        booster, outcome = _fit(problem, data, valid, settings, identity, peak)
    if outcome["scores"]:
        say("score", f"{describe_scores(outcome['scores'])} on the validation rows")
    booster.set_attr(**{ATTRIBUTE: problem.column_roles.to_text()})
    summary |= outcome | {
        "validation_rows": valid.num_row() if valid else 0,
        "rounds": booster.num_boosted_rounds(),
        "seconds": {"reading": read - started, "training": time.perf_counter() - read},
        "peak_memory": {"host_bytes": record.peak_host_bytes(), "gpu_bytes": peak.bytes},
        "device": device | record.hardware(backend),
        "sha256": digests,
    }
    summary = _save(booster, summary, settings, files, earlier)
    if settings.report:
        title = "Model report" + ", on the training rows" * (valid is None)
        write_report(booster, valid or data, settings.report, outcome["history"] or None, title)
    if settings.checkpoint:
        Path(settings.checkpoint).expanduser().unlink(missing_ok=True)
    return summary
