"""The benchmarks still run. Nothing here looks at a time."""

import json

import pytest

from benchmarks import accuracy, chart, features, interfaces, speed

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
    with xgboost.config_context(), speed.LIBRARIES["gpuboost"].config_context():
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
