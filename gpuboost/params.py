"""Every training parameter once: name, aliases, default, range and a line of documentation."""

import ast
import difflib
import math
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, fields
from typing import Any

import numpy as np

Given = Mapping[str, Any] | Iterable[tuple[str, Any]]


@dataclass(frozen=True)
class Kind:
    """The values a parameter takes. `read` raises ValueError or TypeError for any other."""

    allowed: str
    read: Callable[[Any], Any]


@dataclass(frozen=True)
class Scope:
    """The configurations in which a parameter has an effect."""

    wording: str
    holds: Callable[["Params"], bool]


def _checked(value: Any, is_allowed: bool) -> Any:
    if not is_allowed:
        raise ValueError(value)
    return value


def _real(allowed: str, test: Callable[[float], bool]) -> Kind:
    return Kind(allowed, lambda v: _checked(float(v), math.isfinite(float(v)) and test(float(v))))


def _whole(low: int, high: int = 2**31 - 1) -> Kind:
    def read(value: Any) -> int:
        whole = int(value)
        return _checked(whole, float(whole) == float(value) and low <= whole <= high)

    limit = f"from {low} to {high:,}" if high < 2**31 - 1 else f"≥ {low}"
    return Kind("an integer" if low < -1 else f"an integer {limit}", read)


def _one_of(*names: str) -> Kind:
    return Kind(f"one of {', '.join(names)}", lambda value: _checked(value, value in names))


def _literal(value: Any) -> Any:
    return ast.literal_eval(value) if isinstance(value, str) else value


def _numbers(value: Any) -> tuple[float, ...]:
    numbers = np.asarray(_literal(value), float).ravel()
    return _checked(tuple(numbers.tolist()), numbers.size > 0 and bool(np.isfinite(numbers).all()))


def _levels(value: Any) -> tuple[float, ...]:
    levels = _numbers(value)
    return _checked(levels, levels[0] >= 0 and levels[-1] <= 1 and list(levels) == sorted(levels))


def _names(value: Any) -> tuple[str, ...]:
    names = [value] if isinstance(value, str) else list(value)
    return _checked(tuple(dict.fromkeys(names)), all(isinstance(name, str) for name in names))


def _directions(value: Any) -> tuple[int, ...] | dict[Any, int]:
    value = _literal(value)
    signs = list(value.values()) if isinstance(value, Mapping) else np.ravel(value).tolist()
    _checked(value, all(sign in (-1, 0, 1) for sign in signs))
    return dict(value) if isinstance(value, Mapping) else tuple(map(int, signs))


def _groups(value: Any) -> tuple[tuple[Any, ...], ...]:
    groups = _literal(value or "[]") if isinstance(value, str) else value
    return tuple(tuple(_checked(group, not isinstance(group, str))) for group in groups)


def _seed(value: Any) -> int:
    if isinstance(value, np.random.RandomState):
        return int(value.randint(2**31 - 1))
    if isinstance(value, np.random.Generator):
        return int(value.integers(2**31 - 1))
    return _whole(-(2**63), 2**64 - 1).read(value)


def _bytes(value: Any) -> int:
    match = re.fullmatch(r"([\d.e+]+) *(?:([KMGT])(i?))?B?", str(value), re.IGNORECASE)
    number, prefix, binary = _checked(match, match is not None).groups()
    power = "KMGT".index(prefix.upper()) + 1 if prefix else 0
    return _checked(int(float(number) * (1024 if binary else 1000) ** power), float(number) > 0)


def _flag(value: Any) -> bool:
    text = str(value).lower()
    return _checked(text in ("1", "true"), text in ("0", "1", "true", "false"))


def _for_objectives(*prefixes: str) -> Scope:
    wording = "objective " + " or ".join(p + "*" * p.endswith(":") for p in prefixes)
    return Scope(wording, lambda params: params.objective.startswith(prefixes))


def _for_loss(objective: str, metric: str) -> Scope:
    return Scope(
        f"objective {objective} or metric {metric}",
        lambda params: params.objective == objective or metric in params.eval_metric,
    )


NON_NEGATIVE = _real("a number ≥ 0", lambda value: value >= 0)
POSITIVE = _real("a number > 0", lambda value: value > 0)
FRACTION = _real("a number in (0, 1]", lambda value: 0 < value <= 1)
PROBABILITY = _real("a number in [0, 1]", lambda value: 0 <= value <= 1)
LEVELS = Kind("a number in [0, 1], or an ascending list of them", _levels)
FLAG = Kind("true or false", _flag)
TEXT = Kind("a name", lambda value: _checked(value, isinstance(value, str)))
DEVICE = Kind(
    "auto, cpu, cuda or cuda:N",
    lambda v: _checked(v, bool(re.fullmatch(r"auto|cpu|(cuda|gpu)(:\d+)?", v))),
)

TREES = Scope("a tree booster", lambda params: params.booster != "gblinear")
LINEAR = Scope("booster gblinear", lambda params: params.booster == "gblinear")
APPROX = Scope("tree_method approx", lambda params: params.tree_method == "approx")
RANKING = _for_objectives("rank:")
AFT = _for_loss("survival:aft", "aft-nloglik")
ONE_LABEL = _for_objectives(
    "binary:logistic", "binary:logitraw", "reg:logistic", "reg:squarederror"
)


def _param(default: Any, kind: Kind, doc: str, scope: Scope | None = None, alias: str = "") -> Any:
    return field(
        default=default, metadata={"kind": kind, "doc": doc, "scope": scope, "alias": alias}
    )


# fmt: off
@dataclass(frozen=True)
class Params:
    """Checked parameters under their main names."""

    objective: str = _param("reg:squarederror", TEXT, "The loss to minimise.")
    booster: str = _param("gbtree", _one_of("gbtree", "dart", "gblinear"), "The kind of model.")
    device: str = _param("auto", DEVICE, "Where to train and predict.")
    seed: int = _param(
        0, Kind("an integer", _seed), "Seed of all sampling.", alias="random_state")
    verbosity: int | None = _param(None, _whole(0, 3), "Overrides `set_config` during a fit.")
    nthread: int = _param(
        0, _whole(-1), "Most CPU threads to use; 0 or -1 means all.", alias="n_jobs")
    memory_limit: int | None = _param(
        None, Kind("bytes, or a size such as '8GB'", _bytes),
        "Device memory a fit may use; bins that do not fit are paged.")
    eval_metric: tuple[str, ...] = _param(
        (), Kind("a name or a list of names", _names), "Metrics for the evaluation sets.")
    disable_default_eval_metric: bool = _param(False, FLAG, "Drop the objective's own metric.")
    base_score: tuple[float, ...] | None = _param(
        None, Kind("a number, or one for each output", _numbers),
        "The starting prediction; estimated from the labels by default.")
    boost_from_average: bool = _param(True, FLAG, "If false, `base_score` defaults to 0.5.")
    num_class: int = _param(0, _whole(0, 10_000), "Number of classes under softmax.")
    num_target: int = _param(0, _whole(0), "Number of label columns; read from the labels if 0.")

    learning_rate: float = _param(
        0.3, NON_NEGATIVE, "Shrinks each step; 0.5 by default for gblinear.", alias="eta")
    reg_lambda: float = _param(
        1.0, NON_NEGATIVE, "L2 penalty on weights; 0 by default for gblinear.", alias="lambda")
    reg_alpha: float = _param(0.0, NON_NEGATIVE, "L1 penalty on weights.", alias="alpha")
    gamma: float = _param(
        0.0, NON_NEGATIVE, "Least gain of a split, without the factor ½.", TREES, "min_split_loss")
    reg_gamma: float = _param(
        0.0, NON_NEGATIVE, "The cost γ of a leaf; sets `gamma` to twice its value.", TREES)
    max_depth: int = _param(6, _whole(0), "Deepest level; 0 means no limit.", TREES)
    max_leaves: int = _param(0, _whole(0), "Most leaves in a tree; 0 means no limit.", TREES)
    grow_policy: str = _param(
        "depthwise", _one_of("depthwise", "lossguide"),
        "Spend `max_leaves` level by level, or on the best gains first.", TREES)
    min_child_weight: float = _param(1.0, NON_NEGATIVE, "Least hessian sum in a leaf.", TREES)
    min_child_samples: int = _param(
        0, _whole(0), "Least number of sampled rows of positive weight in a leaf.", TREES)
    max_delta_step: float = _param(
        0.0, NON_NEGATIVE, "Largest leaf weight; 0 means no limit; 0.7 by default for Poisson.")
    tree_method: str = _param(
        "hist", _one_of("auto", "hist", "approx", "exact"), "Source of candidate splits.", TREES)
    max_bin: int = _param(256, _whole(2, 4096), "Most bins for a feature; see `sketch_eps`.", TREES)
    sketch_eps: float | None = _param(
        None, FRACTION, "Hessian rank between candidates; 1/`max_bin` by default.", APPROX)
    proposal: str = _param(
        "global", _one_of("global", "local"), "Propose once a tree, or in every node.", APPROX)
    max_cat_to_onehot: int = _param(
        4, _whole(1), "Features with fewer categories split one against the rest.", TREES)
    max_cat_threshold: int = _param(
        64, _whole(1), "A partition sets fewer categories than this apart.", TREES)
    monotone_constraints: tuple[int, ...] | dict[Any, int] = _param(
        (), Kind("-1, 0 or 1 for each feature, as a list or a dict by name", _directions),
        "Direction in which the prediction may move with each feature.", TREES)
    interaction_constraints: tuple[tuple[Any, ...], ...] = _param(
        (), Kind("a list of lists of feature indices or names", _groups),
        "Groups of features that may share a path.", TREES)
    multi_strategy: str = _param(
        "one_output_per_tree", _one_of("one_output_per_tree", "multi_output_tree"),
        "A tree for each output, or one tree with vector leaves.", TREES)

    subsample: float = _param(1.0, FRACTION, "Share of rows drawn for each tree.", TREES)
    sampling_method: str = _param(
        "uniform", _one_of("uniform", "gradient_based"), "How rows are drawn.", TREES)
    colsample_bytree: float = _param(1.0, FRACTION, "Share of features for each tree.", TREES)
    colsample_bylevel: float = _param(1.0, FRACTION, "Share of those for each level.", TREES)
    colsample_bynode: float = _param(1.0, FRACTION, "Share of those for each node.", TREES)
    num_parallel_tree: int = _param(1, _whole(1), "Trees averaged in each round.", TREES)
    rate_drop: float = _param(0.0, PROBABILITY, "Chance that a round drops a tree.", TREES)
    skip_drop: float = _param(0.0, PROBABILITY, "Chance that a round drops nothing.", TREES)
    one_drop: bool = _param(False, FLAG, "Drop at least one tree.", TREES)
    sample_type: str = _param(
        "uniform", _one_of("uniform", "weighted"), "How dropped trees are drawn.", TREES)
    normalize_type: str = _param(
        "tree", _one_of("tree", "forest"), "How trees are reweighted after a drop.", TREES)

    updater: str = _param(
        "coord_descent", _one_of("coord_descent", "shotgun"),
        "Both run deterministic coordinate descent.", LINEAR)
    feature_selector: str = _param(
        "cyclic", _one_of("cyclic", "shuffle", "random", "greedy", "thrifty"),
        "Order of the coordinates.", LINEAR)
    top_k: int = _param(0, _whole(0), "Coordinates a round under greedy and thrifty.", LINEAR)

    scale_pos_weight: float = _param(1.0, NON_NEGATIVE, "Weight of rows labelled 1.", ONE_LABEL)
    huber_slope: float = _param(
        1.0, POSITIVE, "δ of the pseudo-Huber loss.", _for_loss("reg:pseudohubererror", "mphe"))
    quantile_alpha: tuple[float, ...] = _param(
        (), LEVELS, "Quantiles to predict.", _for_loss("reg:quantileerror", "quantile"))
    expectile_alpha: tuple[float, ...] = _param(
        (), LEVELS, "Expectiles to predict.", _for_loss("reg:expectileerror", "expectile"))
    tweedie_variance_power: float = _param(
        1.5, _real("a number in [1, 2)", lambda value: 1 <= value < 2), "ρ of the Tweedie loss.",
        _for_objectives("reg:tweedie"))
    aft_loss_distribution: str = _param(
        "normal", _one_of("normal", "logistic", "extreme"), "Noise of the log time.", AFT)
    aft_loss_distribution_scale: float = _param(1.0, POSITIVE, "Scale of that noise.", AFT)
    lambdarank_pair_method: str = _param(
        "topk", _one_of("topk", "mean"), "How pairs are formed.", RANKING)
    lambdarank_num_pair_per_sample: int | None = _param(
        None, _whole(1), "Rows at the top (topk: 32), or partners of a row (mean: 1).", RANKING)
    lambdarank_normalization: bool = _param(True, FLAG, "Damp each query's gradients.", RANKING)
    lambdarank_score_normalization: bool = _param(
        True, FLAG, "Divide a pair's weight by its margin gap.", RANKING)
    ndcg_exp_gain: bool = _param(True, FLAG, "NDCG's gain is 2^label − 1, not the label.")

    given: frozenset[str] = frozenset()  # The names that the user set.
    paging: Any = field(default=None, compare=False)  # Set by memory.plan_fit.
# fmt: on


PARAMETERS = {entry.name: entry for entry in fields(Params) if entry.metadata}
_MAIN_NAME = {name: name for name in PARAMETERS} | {
    entry.metadata["alias"]: name for name, entry in PARAMETERS.items() if entry.metadata["alias"]
}
# These tune XGBoost's speed, or switch on what always holds here.
_WITHOUT_EFFECT = {
    "max_cached_hist_node",
    "predictor",
    "seed_per_iteration",
    "single_precision_histogram",
    "use_label_encoder",
    "sparse_threshold",
    "validate_parameters",
}
# Name: (the values that ask for nothing, why any other is refused).
_REFUSED: dict[str, tuple[tuple[Any, ...], str]] = {
    "process_type": (("default",), "existing trees cannot be updated; train a new model"),
    "refresh_leaf": ((1,), "it belongs to process_type='update'"),
    "lambdarank_unbiased": ((0,), "position bias is not estimated"),
    "lambdarank_bias_norm": ((1,), "it belongs to lambdarank_unbiased"),
    "gpu_id": ((), "use device='cuda:N'"),
    "n_estimators": ((), "pass num_boost_round to train()"),
    "verbose": ((), "use verbosity, or verbose_eval of train()"),
    "missing": ((), "pass it to DMatrix; an estimator's get_xgb_params() leaves it out"),
    "enable_categorical": ((True,), "pass it to DMatrix"),
}


def read_params(given: Given | None) -> dict[str, Any]:
    """Check each value and return it under its main name. None means the default."""
    values: dict[str, Any] = {}
    spelling: dict[str, str] = {}
    for key, raw in given.items() if isinstance(given, Mapping) else given or ():
        if raw is None or key in _WITHOUT_EFFECT:
            continue
        if key == "silent":
            key, raw = "verbosity", int(not raw)
        if key in _REFUSED:
            harmless, reason = _REFUSED[key]
            if raw not in harmless:
                raise ValueError(f"{key}={raw!r} is not supported: {reason}.")
            continue
        if key not in _MAIN_NAME:
            nearest = difflib.get_close_matches(str(key), _MAIN_NAME, n=1, cutoff=0)[0]
            raise ValueError(f"Unknown parameter {key!r}; the nearest valid one is {nearest!r}.")
        name = _MAIN_NAME[key]
        kind = PARAMETERS[name].metadata["kind"]
        try:
            value = kind.read(raw)
        except (TypeError, ValueError, SyntaxError, OverflowError):
            raise ValueError(f"{key} must be {kind.allowed}, not {raw!r}.") from None
        if name == "reg_gamma":
            name, value = "gamma", 2 * value
        if name == "eval_metric":
            value = _names(values.get(name, ()) + value)
        elif name == "nthread":  # "All threads" gives way to a number.
            value = max(values.get(name, value), value)
        elif values.get(name, value) != value:
            raise ValueError(f"{spelling[name]} and {key} set the same parameter differently.")
        values[name], spelling[name] = value, key
    return values


def resolve_params(values: Mapping[str, Any]) -> Params:
    """Complete the result of `read_params` with the defaults that depend on other parameters."""
    if values.get("num_class", 0) > 1:
        values = {"objective": "multi:softmax", **values}
    resolved = dict(values)
    if resolved.get("booster") == "gblinear":
        resolved = {"learning_rate": 0.5, "reg_lambda": 0.0} | resolved
    if resolved.get("objective") == "count:poisson":
        resolved.setdefault("max_delta_step", 0.7)
    if resolved.get("objective") == "reg:linear":
        resolved["objective"] = "reg:squarederror"
    if resolved.get("tree_method") == "auto":
        del resolved["tree_method"]
    return Params(**resolved, given=frozenset(values))


def refuse_idle_params(params: Params, has_custom_objective: bool = False) -> None:
    """Raise if a parameter is away from its default where it can have no effect."""
    for name in sorted(params.given):
        entry, value = PARAMETERS[name], getattr(params, name)
        scope = entry.metadata["scope"]
        if scope and value != entry.default and not scope.holds(params):
            raise ValueError(f"{name}={value!r} has no effect here: it needs {scope.wording}.")
        if scope is ONE_LABEL and value != entry.default and has_custom_objective:
            raise ValueError(f"{name} has no effect on a custom objective; weigh the rows in it.")
