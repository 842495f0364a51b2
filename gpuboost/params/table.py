"""Every training parameter once: name, alias, default, range and a line of documentation."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields
from typing import Any

from gpuboost.params.kinds import (
    BYTES,
    DEVICE,
    DIRECTIONS,
    FLAG,
    FRACTION,
    GROUPS,
    LEVELS,
    NAMES,
    NON_NEGATIVE,
    NUMBERS,
    POSITIVE,
    PROBABILITY,
    SEED,
    TEXT,
    UPDATERS,
    ValueKind,
    one_of,
    real,
    whole,
)


@dataclass(frozen=True)
class Scope:
    """The configurations in which a parameter has an effect."""

    wording: str
    holds: Callable[["Params"], bool]


TREES = Scope("a tree booster", lambda params: params.booster != "gblinear")
LINEAR = Scope("booster gblinear", lambda params: params.booster == "gblinear")
APPROX = Scope("tree_method approx", lambda params: params.tree_method == "approx")
SELECTING = Scope(
    "booster gblinear with feature_selector greedy or thrifty",
    lambda params: LINEAR.holds(params) and params.feature_selector in ("greedy", "thrifty"),
)
# Each objective and metric declares which of these it reads.
LOSS = Scope("an objective or metric that reads it", lambda params: True)


def _param(
    default: Any, kind: ValueKind, doc: str, scope: Scope | None = None, alias: str = ""
) -> Any:
    return field(
        default=default, metadata={"kind": kind, "doc": doc, "scope": scope, "alias": alias}
    )


# fmt: off
@dataclass(frozen=True)
class Params:
    """Checked parameters under their main names."""

    objective: str = _param(
        "", TEXT, "The loss to minimise; squared error by default, or softmax given `num_class`.")
    booster: str = _param("gbtree", one_of("gbtree", "dart", "gblinear"), "The kind of model.")
    device: str = _param("auto", DEVICE, "Where to train and predict.")
    seed: int = _param(
        0, SEED, "Seed of all sampling.", alias="random_state")
    verbosity: int | None = _param(None, whole(0, 3), "Overrides `set_config` during a fit.")
    nthread: int = _param(
        0, whole(-1), "Most CPU threads to use; 0 or -1 means all.", alias="n_jobs")
    memory_limit: int | None = _param(
        None, BYTES,
        "Device memory a fit may use; bins that do not fit are paged.")
    eval_metric: tuple[str, ...] = _param(
        (), NAMES, "Metrics for the evaluation sets.")
    disable_default_eval_metric: bool = _param(False, FLAG, "Drop the objective's own metric.")
    base_score: tuple[float, ...] | None = _param(
        None, NUMBERS,
        "The starting prediction; estimated from the labels by default.")
    boost_from_average: bool = _param(True, FLAG, "If false, `base_score` defaults to 0.5.")
    num_class: int = _param(0, whole(0, 10_000), "Number of classes under softmax.")
    num_target: int = _param(0, whole(0), "Number of label columns; read from the labels if 0.")

    learning_rate: float = _param(
        0.3, NON_NEGATIVE, "Shrinks each step; 0.5 by default for gblinear.", alias="eta")
    reg_lambda: float = _param(
        1.0, NON_NEGATIVE, "L2 penalty on weights; 0 by default for gblinear.", alias="lambda")
    reg_alpha: float = _param(0.0, NON_NEGATIVE, "L1 penalty on weights.", alias="alpha")
    gamma: float = _param(
        0.0, NON_NEGATIVE, "Least gain of a split, without the factor ½.", TREES, "min_split_loss")
    reg_gamma: float = _param(
        0.0, NON_NEGATIVE, "The cost γ of a leaf; sets `gamma` to twice its value.", TREES)
    max_depth: int = _param(6, whole(0), "Deepest level; 0 means no limit.", TREES)
    max_leaves: int = _param(0, whole(0), "Most leaves in a tree; 0 means no limit.", TREES)
    grow_policy: str = _param(
        "depthwise", one_of("depthwise", "lossguide"),
        "Spend `max_leaves` level by level, or on the best gains first.", TREES)
    min_child_weight: float = _param(1.0, NON_NEGATIVE, "Least hessian sum in a leaf.", TREES)
    min_child_samples: int = _param(
        0, whole(0), "Least number of sampled rows of positive weight in a leaf.", TREES)
    max_delta_step: float = _param(
        0.0, NON_NEGATIVE, "Largest leaf weight; 0 means no limit; 0.7 by default for Poisson.")
    tree_method: str = _param(
        "hist", one_of("auto", "hist", "approx", "exact", gpu_hist="hist"),
        "Source of candidate splits.", TREES)
    max_bin: int = _param(256, whole(2, 4096), "Most bins for a feature; see `sketch_eps`.", TREES)
    sketch_eps: float | None = _param(
        None, FRACTION, "Hessian rank between candidates; 1/`max_bin` by default.", APPROX)
    proposal: str = _param(
        "global", one_of("global", "local"), "Propose once a tree, or in every node.", APPROX)
    max_cat_to_onehot: int = _param(
        4, whole(1),
        "Selects XGBoost's rule: with fewer categories, split one against the rest.", TREES)
    max_cat_threshold: int = _param(
        64, whole(1),
        "Selects XGBoost's rule: a partition sets fewer categories than this apart.", TREES)
    monotone_constraints: tuple[int, ...] | Mapping[Any, int] = _param(
        (), DIRECTIONS,
        "Direction in which the prediction may move with each feature.", TREES)
    interaction_constraints: tuple[tuple[Any, ...], ...] = _param(
        (), GROUPS,
        "Groups of features that may share a path.", TREES)
    multi_strategy: str = _param(
        "one_output_per_tree", one_of("one_output_per_tree", "multi_output_tree"),
        "A tree for each output, or one tree with vector leaves.", TREES)

    subsample: float = _param(1.0, FRACTION, "Share of rows drawn for each tree.", TREES)
    sampling_method: str = _param(
        "uniform", one_of("uniform", "gradient_based"), "How rows are drawn.", TREES)
    colsample_bytree: float = _param(1.0, FRACTION, "Share of features for each tree.", TREES)
    colsample_bylevel: float = _param(1.0, FRACTION, "Share of those for each level.", TREES)
    colsample_bynode: float = _param(1.0, FRACTION, "Share of those for each node.", TREES)
    num_parallel_tree: int = _param(1, whole(1), "Trees averaged in each round.", TREES)
    rate_drop: float = _param(0.0, PROBABILITY, "Chance that a round drops a tree.", TREES)
    skip_drop: float = _param(0.0, PROBABILITY, "Chance that a round drops nothing.", TREES)
    one_drop: bool = _param(False, FLAG, "Drop at least one tree.", TREES)
    sample_type: str = _param(
        "uniform", one_of("uniform", "weighted"), "How dropped trees are drawn.", TREES)
    normalize_type: str = _param(
        "tree", one_of("tree", "forest"), "How trees are reweighted after a drop.", TREES)

    process_type: str = _param(
        "default", one_of("default", "update"),
        "Grow new trees, or revise those of `xgb_model` with `updater`.", TREES)
    updater: str | None = _param(
        None, UPDATERS, "How trees are revised; a grower's name sets `tree_method`.")
    refresh_leaf: bool = _param(
        True, FLAG, "Whether `refresh` renews leaves as well as statistics.", TREES)

    feature_selector: str = _param(
        "cyclic", one_of("cyclic", "shuffle", "random", "greedy", "thrifty"),
        "Order of the coordinates.", LINEAR)
    top_k: int = _param(0, whole(0), "Coordinates a round under greedy and thrifty.", SELECTING)

    scale_pos_weight: float = _param(1.0, NON_NEGATIVE, "Weight of rows labelled 1.", LOSS)
    huber_slope: float = _param(
        1.0, POSITIVE, "δ of the pseudo-Huber loss.", LOSS)
    quantile_alpha: tuple[float, ...] = _param(
        (), LEVELS, "Quantiles to predict.", LOSS)
    expectile_alpha: tuple[float, ...] = _param(
        (), LEVELS, "Expectiles to predict.", LOSS)
    tweedie_variance_power: float = _param(
        1.5, real("a number in [1, 2)", lambda value: 1 <= value < 2), "ρ of the Tweedie loss.",
        LOSS)
    aft_loss_distribution: str = _param(
        "normal", one_of("normal", "logistic", "extreme"), "Noise of the log time.", LOSS)
    aft_loss_distribution_scale: float = _param(1.0, POSITIVE, "Scale of that noise.", LOSS)
    lambdarank_pair_method: str = _param(
        "topk", one_of("topk", "mean"), "How pairs are formed.", LOSS)
    lambdarank_num_pair_per_sample: int | None = _param(
        None, whole(1), "Rows at the top (topk: 32), or partners of a row (mean: 1).", LOSS)
    lambdarank_normalization: bool = _param(True, FLAG, "Damp each query's gradients.", LOSS)
    lambdarank_score_normalization: bool = _param(
        True, FLAG, "Divide a pair's weight by its margin gap.", LOSS)
    lambdarank_unbiased: bool = _param(
        False, FLAG, "Estimate and remove the bias of clicks by position.", LOSS)
    lambdarank_bias_norm: float = _param(
        1.0, NON_NEGATIVE, "Draws the estimated biases towards 1.", LOSS)
    ndcg_exp_gain: bool = _param(True, FLAG, "NDCG's gain is 2^label − 1, not the label.")

    given: frozenset[str] = frozenset()  # The names that the user set.
    # Those of them that have nothing to do under this booster, and were put back to their defaults.
    idle: frozenset[str] = frozenset()
    paging: Any = field(default=None, compare=False)  # Set by memory.plan_fit.
# fmt: on


PARAMETERS = {entry.name: entry for entry in fields(Params) if entry.metadata}


def describe(name: str) -> str:
    """Return a parameter's help: its meaning, its values and its default."""
    entry = PARAMETERS[name]
    default = "" if entry.default in (None, "", ()) else f" Default: {entry.default}."
    return f"{entry.metadata['doc']} Takes {entry.metadata['kind'].allowed}.{default}"
