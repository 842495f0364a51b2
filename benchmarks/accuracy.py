"""Test scores beside XGBoost's on a folder of real tables. Fails if one is out of tolerance.

Both get the same settings. benchmarks/tables.py describes the folder.
"""

import argparse
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xgboost
from sklearn.metrics import mean_poisson_deviance

import gpuboost
from benchmarks.tables import read_manifest, read_split

PARAMS = {"max_depth": 6, "eta": 0.1, "verbosity": 0}
ROUNDS = 100


def params_for(entry: dict[str, Any]) -> dict[str, Any]:
    return PARAMS | {"objective": entry["objective"], "num_class": entry.get("num_class")}


def matrix(library: Any, entry: dict[str, Any], rows: pd.DataFrame) -> Any:
    label, *event = (rows[name].to_numpy(float) for name in entry["target"])
    qid = rows[entry["qid"]] if entry["qid"] else None
    label = np.where(event[0], label, -label) if event else label
    return library.DMatrix(rows[entry["features"]], label, qid=qid)


def score(entry: dict[str, Any], raw_model: bytearray, test: Any) -> float:
    """XGBoost is the judge of both models, so that a metric's definition cannot favour one."""
    judge = xgboost.Booster(model_file=raw_model)
    if entry["metric"] == "poisson-deviance":
        return mean_poisson_deviance(test.get_label(), judge.predict(test))
    judge.set_param("eval_metric", entry["metric"])
    return float(judge.eval(test).rpartition(":")[2])


def compare(folder: Path, device: str) -> Iterator[tuple[dict[str, Any], float, float, float]]:
    """Yield each table's entry, both scores, and by how many percent gpuboost's is worse."""
    for entry in read_manifest(folder)["datasets"]:
        train, test = read_split(folder, entry)
        params = params_for(entry)
        ours, theirs = (
            score(
                entry,
                library.train(params | own, matrix(library, entry, train), ROUNDS).save_raw(),
                matrix(xgboost, entry, test),
            )
            for library, own in ((gpuboost, {"device": device}), (xgboost, {}))
        )
        yield (
            entry,
            ours,
            theirs,
            100 * (ours / theirs - 1) * (-1 if entry["higher_is_better"] else 1),
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--device", default="auto")
    options = parser.parse_args()
    print("| Table | Metric | gpuboost | XGBoost | Worse by | Tolerance |\n" + "|---" * 6 + "|")
    gaps, failed = [], []
    for entry, ours, theirs, gap in compare(options.folder, options.device):
        name, tolerance = entry["name"], entry["tolerance_percent"]
        print(
            f"| {name} | {entry['metric']} | {ours:.5g} | {theirs:.5g} "
            f"| {gap:+.2f}% | {tolerance}% |",
            flush=True,
        )
        gaps.append(gap)
        failed += [name] * (gap > tolerance)
    limit = read_manifest(options.folder)["tolerance"]["suite_mean_percent"]
    print(f"| Mean | | | | {np.mean(gaps):+.2f}% | {limit}% |")
    if failed or np.mean(gaps) > limit:
        raise SystemExit(f"Out of tolerance: {', '.join(failed) or 'the mean'}")


if __name__ == "__main__":
    main()
