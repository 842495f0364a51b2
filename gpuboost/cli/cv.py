"""`gpuboost cv`."""

import time
from dataclasses import replace
from typing import Any

from gpuboost.cli.console import say
from gpuboost.cli.output import ENDINGS, prediction_columns, with_probabilities, writing
from gpuboost.cli.problem import count_rounds, describe, open_device, read_problem
from gpuboost.cli.settings import Settings, check_outputs, read_config
from gpuboost.cli.sheets import ATTRIBUTE
from gpuboost.cross_validation import cv
from gpuboost.data.files.sources import expand


def run(given: dict[str, Any]) -> dict[str, Any]:
    started, settings = time.perf_counter(), Settings(read_config(given, "cv"), given)
    settings.require("data")
    n_rounds = count_rounds(settings, settings.early_stopping_rounds > 0)
    paths = expand(settings.data)
    check_outputs([(settings.output, ENDINGS)], [*paths, settings.config])
    _, device = open_device(settings)
    problem = read_problem(paths, settings)
    summary, params = describe(problem, paths), problem.task.plan.params
    result = cv(
        params | {"objective": with_probabilities(params["objective"])},
        problem.data,
        n_rounds,
        settings.nfold,
        stratified=problem.task.classes is not None and problem.data.info.query_offsets is None,
        early_stopping_rounds=settings.early_stopping_rounds,
        as_pandas=False,
        seed=params.get("seed", 0) % 2**32,
        full_output=bool(settings.output),
    )
    history = result.history if settings.output else result
    metrics = [key[5:-5] for key in history if key.startswith("test-") and key.endswith("-mean")]
    scores = {
        name: {part: history[f"test-{name}-{part}"][-1] for part in ("mean", "std")}
        for name in metrics
    }
    n_rounds = min(map(len, history.values()), default=n_rounds)
    for name, pair in scores.items():
        text = f"{name} {pair['mean']:.5g} ± {pair['std']:.2g}"
        say("score", f"{text} over {settings.nfold} folds, at {n_rounds} rounds")
    if settings.output:
        booster, values = result.models[0], result.predictions
        booster.model = replace(booster.model, classes=problem.task.classes)
        booster.set_attr(**{ATTRIBUTE: problem.habits.to_text()})
        values = values if problem.order is None else values[problem.order.argsort()]
        with writing(settings.output) as append:
            append(prediction_columns(booster, values))
        say("wrote", f"each row's prediction from the fold that held it out to {settings.output}")
    return summary | {
        "device": device,
        "folds": settings.nfold,
        "rounds": n_rounds,
        "scores": scores,
        "seconds": time.perf_counter() - started,
        "history": history,
    }
