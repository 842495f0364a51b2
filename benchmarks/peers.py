"""Test loss and CPU time beside XGBoost, LightGBM and CatBoost, as each is really used.

Every library runs with its defaults and with early stopping, on one thread, and gpuboost's CV
estimators with no argument but the objective. benchmarks/tables.py describes the folder. Libraries
that are not installed are left out; the `peers` extra has LightGBM and CatBoost.
"""

import argparse
import json
import time
import warnings
from collections.abc import Iterator
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from statistics import geometric_mean
from typing import Any

import numpy as np
import pandas as pd
from sklearn.metrics import log_loss, mean_poisson_deviance, root_mean_squared_error

from benchmarks.tables import Entry, read_manifest, read_split

MOST_ROWS = 60_000
HELD_SHARE = 0.15
STOPPED = {"learning_rate": 0.1, "n_estimators": 1000, "early_stopping_rounds": 30}
NAMES = {
    "gpuboost": "gpuboost",
    "xgboost": "XGBoost",
    "lightgbm": "LightGBM",
    "catboost": "CatBoost",
}
SETTINGS = {"default": "With defaults", "stopped": "Stopped early", "cv": "The CV estimators"}
LOSSES = {
    "logloss": log_loss,
    "mlogloss": log_loss,
    "rmse": root_mean_squared_error,
    "poisson-deviance": mean_poisson_deviance,
}
Run = dict[str, Any]  # table, library, setting, loss, cpu_seconds, and maybe coverage.


def make_estimator(library: str, setting: str, entry: Entry, device: str) -> Any:
    kind = "Classifier" if "logloss" in entry["metric"] else "Regressor"
    is_count = entry["metric"] == "poisson-deviance"
    params: dict[str, Any] = dict(STOPPED) if setting == "stopped" else {}
    if library == "catboost":
        name = f"CatBoost{kind}"
        params |= {"thread_count": 1, "verbose": 0, "allow_writing_files": False}
        params |= {"cat_features": entry["categorical"]}
        params |= {"objective": "Poisson"} if is_count else {}
    elif library == "lightgbm":
        name = f"LGBM{kind}"
        params |= {"n_jobs": 1, "verbose": -1} | ({"objective": "poisson"} if is_count else {})
    else:
        name = f"GPUBoost{kind}CV" if setting == "cv" else f"XGB{kind}"
        params |= {"n_jobs": 1, "verbosity": 0, "objective": entry["objective"]}
        params |= {"device": device} if library == "gpuboost" else {"enable_categorical": True}
    return getattr(import_module(library), name)(**params)


def fit_and_predict(
    model: Any, library: str, setting: str, entry: Entry, train: pd.DataFrame, test: pd.DataFrame
) -> np.ndarray:
    x, x_test = train[entry["features"]], test[entry["features"]]
    y = train[entry["target"][0]].to_numpy()
    unit = 1
    if library == "catboost":  # It refuses a missing category, and fits no Poisson intercept.
        text = entry["categorical"]
        x, x_test = (
            rows.astype(dict.fromkeys(text, object)).fillna(dict.fromkeys(text, "NA"))
            for rows in (x, x_test)
        )
        if entry["metric"] == "poisson-deviance":
            unit = y.mean()
            y = y / unit
    n_held = int(HELD_SHARE * len(y)) if setting == "stopped" else 0
    options: dict[str, Any] = {"eval_set": [(x[:n_held], y[:n_held])]} if n_held else {}
    if n_held and library != "lightgbm":
        options["verbose"] = False
    model.fit(x[n_held:], y[n_held:], **options)
    if "logloss" in entry["metric"]:
        return model.predict_proba(x_test)
    return unit * model.predict(x_test)


def coverage(model: Any, entry: Entry, test: pd.DataFrame, predicted: np.ndarray) -> Run:
    """Return the share of rows inside 90% intervals: of all, and of the worst fifth."""
    low, high = model.predict_interval(test[entry["features"]], coverage=0.9).T
    y = test[entry["target"][0]].to_numpy()
    is_inside = (low <= y) & (y <= high)
    fifths = np.array_split(is_inside[predicted.argsort()], 5)
    return {"coverage": is_inside.mean(), "least_coverage": min(map(np.mean, fifths))}


def measure(options: argparse.Namespace) -> Iterator[Run]:
    for entry in read_manifest(options.folder)["datasets"]:
        name = entry["name"]
        if entry["metric"] not in LOSSES or name not in (options.tables or [name]):
            continue
        train, test = read_split(options.folder, entry)
        train = train.iloc[np.random.default_rng(0).permutation(len(train))[:MOST_ROWS]]
        for library in filter(find_spec, options.libraries):
            for setting in options.settings:
                if setting == "cv" and library != "gpuboost":
                    continue
                model = make_estimator(library, setting, entry, options.device)
                started = time.process_time()
                predicted = fit_and_predict(model, library, setting, entry, train, test)
                seconds = time.process_time() - started
                loss = LOSSES[entry["metric"]](test[entry["target"][0]], predicted)
                names = {"table": name, "library": library, "setting": setting}
                run = names | {"loss": float(loss), "cpu_seconds": seconds}
                has_intervals = setting == "cv" and entry["metric"] == "rmse"
                yield run | (coverage(model, entry, test, predicted) if has_intervals else {})


def _cell(run: Run | None, is_best: bool = False) -> str:
    if run is None:
        return ""
    loss = f"**{run['loss']:#.4g}**" if is_best else f"{run['loss']:#.4g}"
    return f"{loss} ({run['cpu_seconds']:,.1f} s)"


def _side_by_side(runs: list[Run]) -> list[list[str]]:
    """Return a row for each table, and each library's mean gap where it ran on all of them."""
    found = {(run["table"], run["library"]): run for run in runs}
    tables = list(dict.fromkeys(table for table, _ in found))
    libraries = [each for each in NAMES if any(each == library for _, library in found)]
    rows = [["Table", *map(NAMES.get, libraries)]]
    for table in tables:
        own = [found.get((table, library)) for library in libraries]
        best = min(run["loss"] for run in own if run)
        rows.append([table, *(_cell(run, bool(run) and run["loss"] == best) for run in own)])
    if len(found) == len(tables) * len(libraries):
        means = [geometric_mean(found[t, each]["loss"] for t in tables) for each in libraries]
        gaps = [f"{mean / means[0] - 1:+.1%}" for mean in means[1:]]
        rows.append([f"Geometric mean, against {NAMES[libraries[0]]}", "", *gaps])
    return rows


def _against_the_best(ours: list[Run], peers: list[Run]) -> list[list[str]]:
    rows = [["Table", "gpuboost, five models' mean", "Best peer run", "Which", "Our loss"]]
    for run in ours:
        rivals = [each for each in peers if each["table"] == run["table"]]
        best = min(rivals, key=lambda each: each["loss"], default=None)
        which = f"{NAMES[best['library']]}, {best['setting']}" if best else ""
        gap = f"{run['loss'] / best['loss'] - 1:+.1%}" if best else ""
        rows.append([run["table"], _cell(run), _cell(best), which, gap])
    return rows


def to_markdown(runs: list[Run]) -> str:
    """Return a table for each setting. A later run replaces an earlier one of the same fit."""
    runs = list({(run["table"], run["library"], run["setting"]): run for run in runs}.values())
    peers = [run for run in runs if run["library"] != "gpuboost"]
    sections = {}
    for setting, title in SETTINGS.items():
        if own := [run for run in runs if run["setting"] == setting]:
            sections[title] = (
                _against_the_best(own, peers) if setting == "cv" else _side_by_side(own)
            )
    if covered := [run for run in runs if "coverage" in run]:
        sections["Intervals"] = [
            ["Table", "Test rows inside 90% intervals", "In the worst fifth of the predictions"],
            *([r["table"], f"{r['coverage']:.1%}", f"{r['least_coverage']:.1%}"] for r in covered),
        ]
    lines = []
    for title, (head, *rows) in sections.items():
        table = [f"| {' | '.join(row)} |" for row in (head, ["---"] * len(head), *rows)]
        lines += [f"### {title}", "", *table, ""]
    return "\n".join(lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--libraries", nargs="*", choices=NAMES, default=list(NAMES))
    parser.add_argument("--settings", nargs="+", choices=SETTINGS, default=list(SETTINGS))
    parser.add_argument("--tables", nargs="+")
    parser.add_argument("--device", default="cpu", help="gpuboost's")
    parser.add_argument("--log", type=Path, help="add each run to this file, and show all of them")
    options = parser.parse_args()
    warnings.filterwarnings("ignore", "The argument .eval_set. is deprecated")  # In LightGBM 4.7.
    runs = []
    for run in measure(options):
        runs.append(run)
        if options.log:
            with options.log.open("a") as log:
                print(json.dumps(run), file=log)
    if options.log:
        runs = [json.loads(line) for line in options.log.read_text().splitlines()]
    print(to_markdown(runs))


if __name__ == "__main__":
    main()
