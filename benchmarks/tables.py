"""A folder of real tables, which the accuracy benchmarks take.

Its manifest.json has `tolerance.suite_mean_percent` and a list `datasets`. Each gives name, file
(Parquet, with a column `split` of train or test), features, categorical, target (one column, or
time and event), qid, objective, num_class, metric, higher_is_better and tolerance_percent.
"""

import json
from pathlib import Path
from typing import Any

import pandas as pd

Entry = dict[str, Any]


def read_manifest(folder: Path) -> dict[str, Any]:
    return json.loads((folder / "manifest.json").read_text())


def read_split(folder: Path, entry: Entry) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the training rows and the test rows, with the same categories."""
    frame = pd.read_parquet(folder / entry["file"])
    frame = frame.astype(dict.fromkeys(entry["categorical"], "category"))
    return frame[frame["split"] == "train"], frame[frame["split"] == "test"]
