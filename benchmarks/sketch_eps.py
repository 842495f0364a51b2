"""Plots the test error of global and local proposals against ε, beside exact splits.

    python -m benchmarks.sketch_eps protein.parquet --target RMSD --output sketch_eps.png

The table is a Parquet file of numbers. A column `split` names the rows to `train` on; without one,
every fifth row is held out.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

import gpuboost as gb
from gpuboost.util.files import replacing

EPSILONS = (0.5, 0.3, 0.2, 0.1, 0.05, 0.02, 0.01, 0.004)
PARAMS = {"max_depth": 6, "learning_rate": 0.1, "verbosity": 0}


def read_split(path: Path, target: str) -> tuple[gb.DMatrix, gb.DMatrix]:
    table = pd.read_parquet(path)
    is_train = table.pop("split") == "train" if "split" in table else np.arange(len(table)) % 5 > 0
    labels = table.pop(target)
    train, test = (gb.DMatrix(table[rows], labels[rows]) for rows in (is_train, ~is_train))
    return train, test


def plot(exact: float, errors: dict[str, list[float]], title: str, credit: str) -> Figure:
    figure = Figure(figsize=(7, 4.2), dpi=130, layout="constrained")
    axes = figure.subplots()
    for (proposal, scores), marker in zip(errors.items(), "os", strict=True):
        axes.plot(EPSILONS, scores, marker=marker, label=f"approx, {proposal}")
    axes.axhline(exact, color="black", linestyle="--", linewidth=1, label="exact")
    axes.set(xscale="log", xlabel="sketch_eps (finer to the right)", title=title)
    axes.set_ylabel("Test RMSE (lower is better)")
    axes.set_xticks(EPSILONS, [f"{eps:g}" for eps in EPSILONS])
    axes.invert_xaxis()
    axes.minorticks_off()
    axes.grid(alpha=0.3)
    axes.legend()
    figure.supxlabel(credit, fontsize=7, color="dimgray")
    return figure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("table", type=Path, help="a Parquet file")
    parser.add_argument("--target", required=True, help="the column to predict")
    parser.add_argument("--rounds", type=int, default=100)
    parser.add_argument("--credit", default="", help="the data's source, printed under the plot")
    parser.add_argument("--output", type=Path, default=Path("sketch_eps.png"))
    args = parser.parse_args()
    train, test = read_split(args.table, args.target)

    def error(**method: object) -> float:
        booster = gb.train(PARAMS | method, train, args.rounds)
        score = float(np.sqrt(np.mean((booster.predict(test) - test.get_label()) ** 2)))
        print(*method.values(), f"{score:.4f}", sep="\t", flush=True)
        return score

    exact = error(tree_method="exact")
    errors = {
        proposal: [error(tree_method="approx", proposal=proposal, sketch_eps=e) for e in EPSILONS]
        for proposal in ("global", "local")
    }
    title = f"{args.table.stem}: {args.rounds} trees of depth {PARAMS['max_depth']}"
    with replacing(args.output) as temporary:
        plot(exact, errors, title, args.credit).savefig(temporary)


if __name__ == "__main__":
    main()
