"""Draws the ratios in files written with --json: `python -m benchmarks.chart IN... OUT.png`."""

import json
import sys
from pathlib import Path

from matplotlib.figure import Figure


def main() -> None:
    *inputs, output = sys.argv[1:]
    runs = [json.loads(Path(path).read_text()) for path in inputs]
    rows = [
        row for run in runs for row in run["rows"] if row["measure"] in ("boosting, s", "s", "ms")
    ]
    rows.sort(key=lambda row: row["ratio"])
    figure = Figure(figsize=(8, 1.2 + 0.2 * len(rows)), layout="constrained")
    axes = figure.subplots()
    labels = [row["case"] + f" ({row['peer']})" * (row["peer"] != "xgboost") for row in rows]
    ratios = [row["ratio"] for row in rows]
    colours = ["tab:blue" if ratio >= 1 else "tab:orange" for ratio in ratios]
    bars = axes.barh(labels, [ratio - 1 for ratio in ratios], left=1, color=colours)
    axes.bar_label(bars, [f"{ratio:.2f}×" for ratio in ratios], padding=3, fontsize=8)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set(xscale="log", xlim=(min(*ratios, 1) / 2, max(*ratios, 1) * 2), ylim=(-1, len(rows)))
    axes.xaxis.set_major_formatter("{x:g}×")
    axes.tick_params(axis="y", labelsize=8)
    axes.set(xlabel="XGBoost's time ÷ gpuboost's; right of 1× is faster", title=runs[0]["machine"])
    figure.savefig(output, dpi=100)


if __name__ == "__main__":
    main()
