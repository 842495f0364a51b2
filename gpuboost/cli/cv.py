"""`gpuboost cv`."""

import time
from dataclasses import replace
from typing import Any

from gpuboost.cli.console import say
from gpuboost.cli.output import ENDINGS, result_columns, writing
from gpuboost.cli.problem import count_rounds, describe, open_device, read_problem
from gpuboost.cli.settings import CommandOptions, check_outputs, read_config
from gpuboost.cli.tables import ATTRIBUTE
from gpuboost.cross_validation import history_of, make_models, out_of_fold, train_folds
from gpuboost.data.files.sources import expand


def run(given: dict[str, Any]) -> dict[str, Any]:
    started = time.perf_counter()
    settings = CommandOptions(read_config(given, "cv"), given)
    settings.require("data")
    n_rounds = count_rounds(settings, settings.early_stopping_rounds > 0)
    paths = expand(settings.data)
    check_outputs([(settings.output, ENDINGS)], [*paths, settings.config])
    _, device = open_device(settings)
    problem = read_problem(paths, settings)
    summary, data = describe(problem, paths), problem.data
    patience = settings.early_stopping_rounds
    plan = replace(problem.task.plan, n_rounds=n_rounds, early_stopping_rounds=patience)
    model, log = train_folds(plan, make_models(plan.params, data, plan.folds(data, settings.nfold)))
    history = history_of(model, log)
    n_rounds = min(map(len, history.values()), default=n_rounds)
    scores = {
        name: dict(zip(("mean", "std"), pairs[n_rounds - 1], strict=True))
        for name, pairs in log.get("test", {}).items()
    }
    for name, pair in scores.items():
        text = f"{name} {pair['mean']:.5g} ± {pair['std']:.2g}"
        say("score", f"{text} over {settings.nfold} folds, at {n_rounds} rounds")
    if settings.output:
        booster, margin = model.folds[0].bst, out_of_fold(model.folds, output_margin=True)
        booster.set_attr(**{ATTRIBUTE: problem.column_roles.to_text()})
        margin = margin if problem.order is None else margin[problem.order.argsort()]
        with writing(settings.output) as append:
            append(result_columns(booster, margin, settings.output))
        say("wrote", f"each row's prediction from the fold that held it out to {settings.output}")
    return summary | {
        "device": device,
        "folds": settings.nfold,
        "rounds": n_rounds,
        "scores": scores,
        "seconds": time.perf_counter() - started,
        "history": history,
    }
