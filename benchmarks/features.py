"""Boosting with one feature switched on at a time, and on shapes unlike the usual seven."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from benchmarks.shapes import BINARY, Shape, generate
from benchmarks.timing import Bench, make_parser

REGRESSION, CLASSES = Shape(1_000_000, 50), Shape(1_000_000, 50, BINARY)
YEAR = Shape(515_000, 90, BINARY)

# Turns host features and labels into the features and the matrix's keywords.
Prepare = Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, dict[str, Any]]]


def labelled(relabel: Callable[[np.ndarray], np.ndarray]) -> Prepare:
    return lambda x, y: (x, {"label": relabel(y)})


def with_categories(count: int) -> Prepare:
    def prepare(x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, dict[str, Any]]:
        x[:, :10] = np.floor((np.tanh(x[:, :10]) + 1) / 2.001 * count) * 7919 % count
        return x, {"label": y, "feature_types": ["c"] * 10 + ["q"] * (x.shape[1] - 10)}

    return prepare


def with_queries(x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, dict[str, Any]]:
    return x, {
        "label": np.digitize(y, np.quantile(y, [0.5, 0.8, 0.95])),
        "qid": np.arange(len(y)) // 100,
    }


def with_intervals(x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, dict[str, Any]]:
    time = np.exp(y / 3)
    return x, {
        "label_lower_bound": time,
        "label_upper_bound": np.where(x[:, 0] > 0.5, np.inf, time),
    }


def squared_error(margin: Any, data: Any) -> tuple[Any, Any]:
    return margin - data.get_label(), margin * 0 + 1


@dataclass(frozen=True)
class Case:
    shape: Shape
    params: dict[str, Any] = field(default_factory=dict)
    prepare: Prepare = field(default_factory=lambda: labelled(np.asarray))
    train: dict[str, Any] = field(default_factory=dict)
    evaluates: bool = False
    raw: bool = False  # Needs a DMatrix.


POSITIVE = labelled(lambda y: np.exp(y / 3))
FOUR_OUTPUTS = labelled(lambda y: np.column_stack([y, np.abs(y), np.sin(y), -y]))
CASES = {
    "plain": Case(CLASSES),
    "early-stopping": Case(CLASSES, train={"early_stopping_rounds": 1000}, evaluates=True),
    "auc": Case(CLASSES, {"eval_metric": "auc"}, evaluates=True),
    "subsample": Case(CLASSES, {"subsample": 0.5}),
    "gradient-sampling": Case(CLASSES, {"subsample": 0.2, "sampling_method": "gradient_based"}),
    "colsample-10%": Case(Shape(200_000, 1000, BINARY), {"colsample_bytree": 0.1}),
    "colsample-node": Case(CLASSES, {"colsample_bylevel": 0.8, "colsample_bynode": 0.5}),
    "parallel-trees": Case(CLASSES, {"num_parallel_tree": 4, "subsample": 0.6}),
    "dart": Case(CLASSES, {"rate_drop": 0.1}),
    "lossguide": Case(CLASSES, {"grow_policy": "lossguide", "max_leaves": 255, "max_depth": 0}),
    "depth-3": Case(CLASSES, {"max_depth": 3}),
    "depth-12": Case(CLASSES, {"max_depth": 12}),
    "1024-bins": Case(CLASSES, {"max_bin": 1024}),
    "monotone": Case(CLASSES, {"monotone_constraints": (1, -1) * 5}),
    "interaction": Case(
        CLASSES, {"interaction_constraints": str([list(range(25)), list(range(20, 50))])}
    ),
    "30-categories": Case(CLASSES, prepare=with_categories(30)),
    "3000-categories": Case(CLASSES, prepare=with_categories(3000)),
    "tree-per-output": Case(REGRESSION, prepare=FOUR_OUTPUTS),
    "vector-leaves": Case(REGRESSION, {"multi_strategy": "multi_output_tree"}, FOUR_OUTPUTS),
    "100-classes": Case(
        Shape(100_000, 30, {"objective": "multi:softprob", "num_class": 100, "max_depth": 4})
    ),
    "skewed-columns": Case(Shape(1_000_000, 37, BINARY, columns="skewed")),
    "absolute": Case(REGRESSION, {"objective": "reg:absoluteerror"}),
    "quantiles": Case(
        REGRESSION, {"objective": "reg:quantileerror", "quantile_alpha": [0.1, 0.5, 0.9]}
    ),
    "tweedie": Case(REGRESSION, {"objective": "reg:tweedie"}, POSITIVE),
    "cox": Case(REGRESSION, {"objective": "survival:cox"}, POSITIVE),
    "aft": Case(REGRESSION, {"objective": "survival:aft"}, with_intervals),
    "ranking": Case(REGRESSION, {"objective": "rank:ndcg"}, with_queries),
    "custom-objective": Case(REGRESSION, train={"obj": squared_error}),
    "approx": Case(YEAR, {"tree_method": "approx"}, raw=True),
    "exact": Case(YEAR, {"tree_method": "exact", "max_bin": None}, raw=True),
    "gblinear": Case(YEAR, {"booster": "gblinear", "max_bin": None, "max_depth": None}, raw=True),
}


def prepare_fit(
    bench: Bench, case: Case, x: np.ndarray, info: dict[str, Any], library: Any
) -> Callable[[], Any]:
    params = case.shape.training_params | bench.common(library) | case.params
    params = {name: value for name, value in params.items() if value is not None}
    if library.__name__ == "xgboost" and params.get("tree_method") == "exact":
        params["device"] = "cpu"  # Its only one.
    else:
        x = bench.place(library, x)
    if case.raw:
        data = library.DMatrix(x, **info)
    else:
        data = bench.quantile_matrix(library, x, max_bin=params["max_bin"], **info)
    evals = []
    if case.evaluates:
        rows = slice(len(x) // 5)
        evals = [(bench.quantile_matrix(library, x[rows], info["label"][rows], ref=data), "test")]
    return partial(
        library.train,
        params,
        data,
        bench.options.rounds,
        evals=evals,
        verbose_eval=False,
        **case.train,
    )


def main() -> None:
    options = make_parser(__doc__, CASES).parse_args()
    bench = Bench(options)

    def run_case(name: str) -> None:
        case = CASES[name]
        x, info = case.prepare(*generate(case.shape.scaled(options.scale), seed=options.seed))
        bench.compare(name, "boosting, s", partial(prepare_fit, bench, case, x, info))

    bench.run(options.only, run_case)


if __name__ == "__main__":
    main()
