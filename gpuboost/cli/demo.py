"""`gpuboost demo`."""

import time
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.datasets import load_digits

from gpuboost.cli.console import say
from gpuboost.cli.evaluate import score
from gpuboost.cli.problem import open_device
from gpuboost.cli.settings import CommandOptions
from gpuboost.data.matrix import DMatrix
from gpuboost.plan import FitPlan

_ROUNDS = 40
_TEST_FRACTION = 0.25


def run(given: dict[str, Any]) -> dict[str, Any]:
    settings = CommandOptions(given)
    backend, device = open_device(settings)
    data = DMatrix(*load_digits(return_X_y=True))
    plan = FitPlan({"max_depth": 4} | settings.params, _ROUNDS, validation_fraction=_TEST_FRACTION)
    plan = plan.with_classes(np.arange(10))
    rest, test = plan.hold_out(data)
    assert test is not None
    say("data", f"{data.num_row():,} handwritten digits of 8 × 8 pixels (UCI, from scikit-learn)")
    if backend.queues_work:
        say("compiling", "the kernels, unless they are in CuPy's cache")
        replace(plan, n_rounds=1).train(rest)
    started = time.perf_counter()
    booster = plan.train(rest).booster
    seconds, n_trees = time.perf_counter() - started, booster._model.forest.n_trees
    say("trained", f"{n_trees} trees on {rest.num_row():,} rows in {seconds:.2f} s")
    scores = score(booster, test)
    accuracy = 1 - scores["merror"]
    say(
        "score",
        f"accuracy {accuracy:.1%}, log loss {scores['mlogloss']:.3f} on {test.num_row()} test rows",
    )
    say("next", "gpuboost train FILE.csv --target COLUMN --model model.json")
    return {
        "device": device,
        "seconds": seconds,
        "trees": n_trees,
        "accuracy": accuracy,
        "scores": scores,
    }
