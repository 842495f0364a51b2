"""The benchmarks still run. Nothing here looks at a time."""

import json

import pandas as pd
import pytest

import gpuboost as gb
from benchmarks import accuracy, chart, check, features, interfaces, peers, speed, timing, trees
from tests.support import low_cardinality

TINY = ["--scale", "0", "--rounds", "1", "--repeats", "1", "--threads", "1", "--device", "cpu"]


@pytest.mark.parametrize(
    ("benchmark", "cases", "n_rows"),
    [
        (speed, ["covtype"], 6),
        (features, ["auc", "30-categories", "ranking", "aft", "custom-objective", "exact"], 6),
        (interfaces, ["tiny_fit", "string_frame"], 2),
    ],
    ids=["speed", "features", "interfaces"],
)
def test_a_benchmark_reports_each_case(xgboost, monkeypatch, tmp_path, benchmark, cases, n_rows):
    results, picture = tmp_path / "results.json", tmp_path / "chart.png"
    monkeypatch.setattr("sys.argv", ["", *TINY, "--json", str(results), "--only", *cases])
    with xgboost.config_context(), gb.config_context():
        benchmark.main()
    rows = json.loads(results.read_text())["rows"]
    assert len(rows) == n_rows
    monkeypatch.setattr("sys.argv", ["", str(results), str(picture)])
    chart.main()
    assert picture.read_bytes().startswith(b"\x89PNG")


def test_real_tables_score_within_tolerance(xgboost, real_tables):
    gaps = {
        e["name"]: (gap, e["tolerance_percent"])
        for e, *_, gap in accuracy.compare(real_tables, "auto")
    }
    assert {name for name, (gap, tolerance) in gaps.items() if gap > tolerance} == set()
    assert sum(gap for gap, _ in gaps.values()) / len(gaps) <= 0.4


def test_the_trees_check_tells_equal_trees_from_others(xgboost, cuda, monkeypatch, capsys):
    monkeypatch.setattr("sys.argv", ["", "--scale", "0", "--rounds", "1", "--only", "depth-3"])
    with xgboost.config_context(), gb.config_context():
        trees.main()
        assert "| depth-3 | same |" in capsys.readouterr().out
        monkeypatch.setattr(
            timing.Bench, "common", lambda self, _: {"device": "cpu", "lambda": 1 + self.on_gpu}
        )
        with pytest.raises(SystemExit, match="Failed: depth-3"):
            trees.main()


def test_the_gpu_check_goes_on_past_failures_and_gathers_one_report(monkeypatch, tmp_path):
    (tmp_path / "fails.py").write_text("raise SystemExit('out of memory')")
    (tmp_path / "hangs.py").write_text("import threading; threading.Event().wait()")
    (tmp_path / "passes.py").write_text(
        "import sys; print('| a | b |'); open(sys.argv[-1], 'w').write('{\"rows\": [7]}')"
    )
    machine = {"Commit": "abc"}
    monkeypatch.setattr(check, "ROOT", tmp_path)
    monkeypatch.setattr(check, "describe_machine", lambda: machine)
    monkeypatch.setattr(check, "PARTS", {n: check.Part(n, n) for n in ("fails", "hangs", "passes")})

    def run(*options):
        monkeypatch.setattr("sys.argv", ["", "--output", str(tmp_path), *options])
        check.main()

    def statuses():
        parts = json.loads((tmp_path / "report.json").read_text())["parts"]
        return {name: (part["status"], part.get("rows")) for name, part in parts.items()}

    for options in (["--parts", "fails", "passes"], ["--parts", "hangs", "--limit", "0.1"]):
        with pytest.raises(SystemExit, match="1"):
            run(*options)
    expected = {"fails": ("failed", None), "passes": ("passed", [7]), "hangs": ("timed out", None)}
    assert statuses() == expected
    page = (tmp_path / "report.md").read_text()
    assert all(text in page for text in ("| Commit | abc |", "\n| a | b |", "    out of memory"))

    machine["Commit"] = "def"
    run("--parts", "passes")
    assert list(statuses()) == ["passes"]


def test_the_comparison_with_peers_shows_losses_too(xgboost, monkeypatch, tmp_path, capsys):
    x, y = low_cardinality(200)
    frame = pd.DataFrame(x[:, :3], columns=list("abc")).astype({"c": str})
    frame.assign(y=y, split=["train"] * 150 + ["test"] * 50).to_parquet(tmp_path / "t.parquet")
    entry = {"name": "t", "file": "t.parquet", "features": list("abc"), "categorical": ["c"]}
    entry |= {"target": ["y"], "objective": "reg:squarederror", "metric": "rmse"}
    (tmp_path / "manifest.json").write_text(json.dumps({"datasets": [entry]}))
    log = tmp_path / "runs.jsonl"
    unbeaten = {"table": "t", "library": "catboost", "setting": "default", "loss": 0.01}
    log.write_text(json.dumps(unbeaten | {"cpu_seconds": 9}) + "\n")
    libraries = ["--libraries", "gpuboost", "xgboost", "lightgbm"]
    monkeypatch.setattr("sys.argv", ["", str(tmp_path), *libraries, "--log", str(log)])
    peers.main()
    runs = [json.loads(line) for line in log.read_text().splitlines()]
    assert len(runs) == 1 + 3 * 2 + 1 and all(run["loss"] < y.std() for run in runs)
    shown = capsys.readouterr().out
    assert "**0.01000** (9.0 s)" in shown
    (tuned,) = (run for run in runs if run["setting"] == "cv")
    assert 0.5 < tuned["least_coverage"] <= tuned["coverage"] <= 1
    assert f"| t | {tuned['coverage']:.1%} |" in shown
    assert f"| CatBoost, default | {tuned['loss'] / 0.01 - 1:+.1%} |" in shown
