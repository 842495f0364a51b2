"""Test scores beside XGBoost's on a folder of real tables. Fails if one is out of tolerance.

The folder's manifest.json has `tolerance.suite_mean_percent` and a list `datasets`. Each gives
name, file (Parquet, with a column `split` of train or test), features, categorical, target (one
column, or time and event), qid, objective, num_class, metric, higher_is_better, tolerance_percent.
"""

import argparse
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xgboost
from sklearn.metrics import mean_poisson_deviance

import gpuboost

PARAMS = {"max_depth": 6, "eta": 0.1, "verbosity": 0}
ROUNDS = 100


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
    for entry in json.loads((folder / "manifest.json").read_text())["datasets"]:
        frame = pd.read_parquet(folder / entry["file"])
        frame = frame.astype(dict.fromkeys(entry["categorical"], "category"))
        train, test = (frame[frame["split"] == name] for name in ("train", "test"))
        params = PARAMS | {"objective": entry["objective"], "num_class": entry.get("num_class")}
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
    limit = json.loads((options.folder / "manifest.json").read_text())["tolerance"][
        "suite_mean_percent"
    ]
    print(f"| Mean | | | | {np.mean(gaps):+.2f}% | {limit}% |")
    if failed or np.mean(gaps) > limit:
        raise SystemExit(f"Out of tolerance: {', '.join(failed) or 'the mean'}")


if __name__ == "__main__":
    main()
