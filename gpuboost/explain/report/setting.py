"""What made the model and the report: parameters, versions and hardware."""

import os
import platform
from importlib import import_module

from gpuboost.backends import select_backend
from gpuboost.explain.report.evidence import Evidence
from gpuboost.explain.report.markup import Html, card, note, table
from gpuboost.params import PARAMETERS, Params

_PACKAGES = ("gpuboost", "numpy", "scipy", "sklearn", "matplotlib")


def setting_cards(evidence: Evidence) -> list[Html]:
    booster, defaults = evidence.booster, Params()
    model, forest = booster._model, booster._model.forest
    facts: dict[str, object] = {"objective": booster._params.objective, "rounds": model.n_rounds}
    if forest.n_trees:
        facts["trees"], facts["leaves"] = f"{forest.n_trees:,}", f"{(forest.left < 0).sum():,}"
        facts["deepest tree"] = forest.packed.depths.max()
    for key in PARAMETERS:
        if (value := getattr(booster._params, key)) != getattr(defaults, key):
            facts[key] = value
    scope = note("Parameters not listed have their defaults, or were not kept in a model file.")

    machine = {name: import_module(name).__version__ for name in _PACKAGES}
    machine["Python"] = platform.python_version()
    machine["System"] = f"{platform.system()} {platform.machine()}, {os.cpu_count()} CPU threads"
    backend = select_backend(booster._params.device, evidence.sample._table.home, quiet=True)
    machine["Device"] = backend.description
    return [
        card("Model and parameters", table([], facts.items(), "facts"), scope),
        card("Versions and hardware that made this page", table([], machine.items(), "facts")),
    ]
