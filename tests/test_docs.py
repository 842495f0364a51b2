"""Every snippet of the manual runs, and every link in it leads somewhere.

A page's Python blocks share one namespace. Of shell blocks, the `gpuboost` commands are run.
"""

import re
import shlex
import sys
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import dump_svmlight_file

from gpuboost.cli import main

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)


def write_inputs():
    """Write the files that the pages take for granted."""
    rng = np.random.default_rng(0)
    table = pd.DataFrame({name: rng.integers(9, size=120) for name in ("id", "age", "fnlwgt")})
    table = table.assign(shop=rng.choice(["a", "b"], 120), town=rng.choice(["c", "d"], 120))
    for name in ("over_50k", "clicked", "income"):
        table[name] = (table.age + 4 * rng.normal(size=120) > 4) * 1
    table["price"] = table.age * 100 + rng.integers(999, size=120)
    for name in ("adult", "new", "people", "new_people", "sales"):
        table.to_csv(f"{name}.csv", index=False)
    for folder in ("events", "parts", "test", "train"):
        Path(folder).mkdir()
        table.to_parquet(f"{folder}/0.parquet")
    table.to_csv("parts/0.csv.gz", index=False)
    numbers = table[["price", "age"]]
    numbers.to_csv("numbers.csv", index=False, header=False)
    dump_svmlight_file(numbers, table.clicked, "train.libsvm")
    Path("scratch").mkdir()


def run_commands(text):
    for line in text.replace("\\\n", " ").splitlines():
        if line.startswith("gpuboost "):
            assert main(shlex.split(line, comments=True)[1:]) == 0, line


@pytest.mark.filterwarnings("ignore:.*non-interactive")
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_snippets_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    monkeypatch.setattr(sys, "path", list(sys.path))  # MLflow adds a model's code to it.
    plt.switch_backend("agg")
    write_inputs()
    text, names = page.read_text("utf-8"), {"__name__": "__main__"}
    for block in BLOCK.finditer(text):
        language, code = block.groups()
        if language == "python":
            if re.search(r"^(import|from) .*\bmlflow\b", code, re.MULTILINE):
                pytest.importorskip("mlflow")
            above = "\n" * text.count("\n", 0, block.start(2))  # So that errors name the line.
            exec(compile(above + code, page, "exec"), names)
        elif language == "sh":
            run_commands(code)
        elif language == "toml" and (config := re.match(r"# (.* --config (\S+).*)", code)):
            Path(config[2]).write_text(code)
            run_commands(config[1])
    plt.close("all")


def anchors(page):
    headings = re.findall(r"^#+ (.*)", BLOCK.sub("", page.read_text("utf-8")), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_links_lead_somewhere():
    broken = []
    for page in PAGES:
        for link in re.findall(
            r"\]\((?!https?:)([^)\s]+)\)", BLOCK.sub("", page.read_text("utf-8"))
        ):
            name, _, anchor = link.partition("#")
            target = page.parent / name if name else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {link}")
    assert broken == []
