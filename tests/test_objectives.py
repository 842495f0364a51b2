"""Each loss against XGBoost, against its own definition, and on bad input."""

import numpy as np
import pytest
from scipy import stats
from scipy.special import expit, logsumexp

import gpuboost as gb
from gpuboost.backends import CPU
from gpuboost.objectives import OBJECTIVES
from tests.loss_cases import (
    BINARY,
    BOUNDS,
    CASES,
    CENSORED,
    GRADE,
    GROUP,
    N_ROWS,
    REAL,
    TIME,
    WEIGHT,
    X,
    gradients_of,
    objective_for,
    targets_for,
)
from tests.support import assert_same_trees, fit


def test_every_objective_has_a_case():
    assert {case.objective for case in CASES.values()} == set(OBJECTIVES)


@pytest.mark.parametrize("weighted", [False, True], ids=["plain", "weighted"])
@pytest.mark.parametrize("name", CASES)
def test_predictions_and_scores_match_xgboost(xgboost, name, weighted):
    case = CASES[name]
    info = case.weighted() if weighted and name != "cox" else case.info
    if "group" in info:  # XGBoost's ranking metrics break ties by row order.
        info = info | {"base_margin": np.random.default_rng(0).permutation(N_ROWS) / 1024}
    params = case.params | {"device": "cpu", "max_depth": 2}
    params |= {"eval_metric": case.metrics.split()} if weighted else {}
    results = []
    for library in (gb, xgboost):
        data, log = library.DMatrix(X, **info), {}
        model = library.train(
            params, data, 3, evals=[(data, "train")], evals_result=log, verbose_eval=False
        )
        results.append((model.predict(data), model.predict(data, output_margin=True), log["train"]))
    (*ours, our_log), (*theirs, their_log) = results

    # XGBoost works in float32.
    for mine, expected in zip(ours, theirs, strict=True):
        np.testing.assert_allclose(mine, expected, rtol=1e-5, atol=1e-6)
    assert list(our_log) == list(their_log)
    # As defaults, XGBoost's logloss takes log-odds for probabilities, and its aft-nloglik ignores
    # the scale.
    if not weighted and case.objective in ("binary:logitraw", "survival:aft"):
        return
    for metric in our_log:
        np.testing.assert_allclose(our_log[metric], their_log[metric], rtol=1e-5, err_msg=metric)


def cox_loss(margin, label=CENSORED, weight=WEIGHT):
    at_risk = np.abs(label) >= np.abs(label)[:, None]
    return (label > 0) * (np.log(at_risk @ (weight * np.exp(margin[0]))) - margin[0])


def aft_loss(noise):
    def loss(margin):
        with np.errstate(divide="ignore"):
            low, high = ((np.log(bound) - margin[0]) / 4 for bound in BOUNDS.values())
            return -np.where(low == high, noise.logpdf(low), np.log(noise.sf(low) - noise.sf(high)))

    return loss


def expectiles_loss(margin):
    levels = np.array(CASES["expectiles"].options["expectile_alpha"])[:, None]
    residual = np.cumsum([margin[0], *(1e-6 + np.logaddexp(0, margin[1:]))], axis=0) - REAL
    return np.abs(levels - (residual > 0)) * residual**2 / 2


# Name: each row's loss, and its hessian in terms of the true one.
LOSSES = {
    "squared": (lambda m: (m - REAL) ** 2 / 2, 1),
    "huber": (lambda m: 36 * np.sqrt(1 + ((m - REAL) / 6) ** 2), 1),
    "poisson": (lambda m: np.exp(m) - np.floor(TIME) * m, np.exp(0.7)),
    "gamma": (lambda m: m + TIME * np.exp(-m), 1),
    "tweedie": (lambda m: np.exp(0.75 * m) / 0.75 + 4 * TIME * BINARY * np.exp(-m / 4), 1),
    "rebalanced": (lambda m: (np.logaddexp(0, m) - BINARY * m) * (1 + 2 * BINARY), 1),
    "softprob": (lambda m: logsumexp(m, axis=0) - m[GRADE.astype(int), np.arange(N_ROWS)], 2),
    "expectile": (lambda m: np.abs(0.2 - (m > REAL)) * (m - REAL) ** 2 / 2, 1),
    "expectiles": (expectiles_loss, None),
    "cox": (cox_loss, 1),
    "aft-normal": (aft_loss(stats.norm), 1),
    "aft-logistic": (aft_loss(stats.logistic), 1),
    "aft-extreme": (aft_loss(stats.gumbel_l), 1),
}


def assert_derivatives(loss, margin, gradient, hessian, factor=1, step=1e-3):
    for row in range(0, 36, 3):
        place, nudge = (row % len(margin), row), np.zeros_like(margin)
        nudge[place] = step
        below, at, above = ((loss(margin + side * nudge) * WEIGHT).sum() for side in (-1, 0, 1))
        # Central differences are off by the square of the step.
        assert gradient[place] == pytest.approx((above - below) / (2 * step), rel=1e-5, abs=1e-6)
        if factor is not None:
            second = (above - 2 * at + below) / step**2
            assert hessian[place] == pytest.approx(factor * second, rel=1e-4, abs=1e-5)


@pytest.mark.parametrize("name", LOSSES)
def test_derivatives_match_finite_differences(name):
    case, (loss, factor) = CASES[name], LOSSES[name]
    margin = case.margin() / 2
    pair = gradients_of(case.params, targets_for(case.weighted()), margin)
    assert_derivatives(loss, margin, *pair, factor)


def test_rounded_losses_follow_the_typical_residual():
    margin = CASES["quantile"].margin()
    targets, residual = targets_for({"label": REAL, "weight": WEIGHT}), margin - REAL
    typical = np.average(np.sqrt(np.abs(residual[0])), weights=WEIGHT) ** 2

    secant = typical / np.hypot(typical, residual)
    pair = gradients_of({"objective": "reg:absoluteerror"}, targets, margin)
    np.testing.assert_allclose(pair / WEIGHT, [residual * secant, secant], rtol=1e-6)

    u = residual / (0.04 * typical)
    expected = typical / 2 * (np.tanh(u) + 0.4), 12.5 * np.maximum(np.tanh(u) / u, 3e-4)
    pair = gradients_of(CASES["quantile"].params, targets, margin)
    np.testing.assert_allclose(pair / WEIGHT, expected, rtol=1e-6)


def test_pseudo_huber_far_from_the_labels_scales_the_loss_and_bounds_the_step():
    label, margin = 100 * REAL, np.zeros((1, N_ROWS))
    targets = targets_for({"label": label, "weight": WEIGHT})
    gradient, hessian = gradients_of({"objective": "reg:pseudohubererror"}, targets, margin)

    scale = np.average(np.abs(label), weights=WEIGHT)
    assert_derivatives(lambda m: scale * np.hypot(1, m - label), margin, gradient, hessian, None)
    q = 1 + label**2
    expected = scale * WEIGHT * np.maximum(q**-1.5, q**-0.5 - q**-1.5)
    np.testing.assert_allclose(hessian[0], expected, rtol=1e-6)


def test_squared_log_scales_the_loss_and_keeps_a_positive_hessian():
    label, margin = 10 * TIME, np.full((1, N_ROWS), 10.0)
    targets = targets_for({"label": label, "weight": WEIGHT})
    gradient, hessian = gradients_of({"objective": "reg:squaredlogerror"}, targets, margin)

    scale = np.average(label**2 / np.maximum((1 + label) / 16, 1), weights=WEIGHT)
    error = np.log(11) - np.log1p(label)
    assert_derivatives(
        lambda m: scale * (np.log1p(m) - np.log1p(label)) ** 2 / 2, margin, gradient, hessian, None
    )
    expected = scale * WEIGHT * np.maximum(1 - error, 2 * error) / 121
    np.testing.assert_allclose(hessian[0], expected, rtol=1e-6)


@pytest.mark.parametrize("share", [0.1, 0.5])
@pytest.mark.parametrize("objective", ["reg:pseudohubererror", "reg:squaredlogerror"])
def test_large_targets_converge(objective, share):
    x = (np.arange(100.0) < 100 * share)[:, None]
    label = np.where(x[:, 0], 5000, 1000)
    model = fit(x, label, {"objective": objective}, rounds=60)
    np.testing.assert_allclose(model.inplace_predict(x), label, rtol=1e-4)


def test_squared_log_converges_on_labels_from_zero_to_a_million():
    x = np.arange(200.0)[:, None] % 8
    label = np.append(0, 10.0 ** np.arange(7))[x[:, 0].astype(int)]
    model = fit(x, label, {"objective": "reg:squaredlogerror"}, rounds=100)
    np.testing.assert_allclose(model.inplace_predict(x), label, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("noise", ["normal", "logistic", "extreme"])
@pytest.mark.parametrize(
    "options", [{}, {"eta": 1}, {"aft_loss_distribution_scale": 0.05}], ids=str
)
def test_aft_converges_in_any_unit_of_time(noise, options):
    x = np.arange(120.0)[:, None] % 3
    params = {"objective": "survival:aft", "aft_loss_distribution": noise} | options
    scores = []
    for unit in 1e-9, 365, 1e15:
        time = unit * 30 ** x[:, 0]
        data = gb.DMatrix(x, label_lower_bound=time, label_upper_bound=time)
        model = gb.train(params, data, 50)
        np.testing.assert_allclose(model.predict(data), time, rtol=1e-2)
        scores.append(model.score(data)["aft-nloglik"] - np.log(unit))
    assert scores == pytest.approx([scores[0]] * 3)


@pytest.mark.parametrize("name", ["ndcg", "map", "pairwise"])
def test_position_bias_is_estimated_as_in_xgboost(xgboost, device, name):
    case = CASES[name]
    info = {"label": case.info["label"], "group": [10] * 30}
    params = {"objective": case.objective, "lambdarank_unbiased": True, "max_depth": 2}
    params |= {"lambdarank_num_pair_per_sample": 8, "lambdarank_bias_norm": 0.5}
    data = gb.DMatrix(X, **info)
    ours = gb.train(params | {"device": device}, data, 3)
    theirs = xgboost.train(params, xgboost.DMatrix(X, **info), 3)
    # XGBoost works in float32.
    np.testing.assert_allclose(ours.predict(data), theirs.inplace_predict(X), rtol=0, atol=1e-5)
    loaded = gb.Booster(model_file=theirs.save_raw())
    np.testing.assert_allclose(ours._model.position_bias, loaded._model.position_bias, rtol=1e-5)
    assert not np.allclose(ours._model.position_bias, 1)
    assert xgboost.train({}, xgboost.DMatrix(X, **info), 1, xgb_model=ours.save_raw())[3]


def test_position_bias_resumes_from_a_file(device):
    params = CASES["ndcg"].params | {"lambdarank_unbiased": True, "lambdarank_pair_method": "mean"}
    params |= {"max_depth": 2}
    data = gb.DMatrix(X, **CASES["ndcg"].info)
    whole = gb.train(params | {"device": "cpu"}, data, 4)
    resumed = gb.train({"device": device}, data, 2, xgb_model=whole[:2].save_raw())
    assert_same_trees(resumed, whole)


def test_squared_log_recovers_from_beyond_its_pole():
    params = {"objective": "reg:squaredlogerror", "base_score": -50}
    model = fit(np.zeros((50, 1)), np.full(50, 3), params, rounds=80)
    assert model.inplace_predict(np.zeros((1, 1))) == pytest.approx(3, rel=1e-3)


def test_cox_treats_tied_times_as_breslow_does():
    label, margin = np.sign(CENSORED) * np.ceil(TIME), CASES["cox"].margin()
    targets = targets_for({"label": label, "weight": WEIGHT})
    pair = gradients_of(CASES["cox"].params, targets, margin)
    assert_derivatives(lambda m: cox_loss(m, label), margin, *pair)


@pytest.mark.parametrize("noise", ["normal", "logistic", "extreme"])
def test_aft_pulls_back_from_far_in_either_tail(noise):
    case, margin = CASES[f"aft-{noise}"], np.full((1, N_ROWS), 2000.0)
    for side, is_outside in (
        (1, BOUNDS["label_upper_bound"] < np.inf),
        (-1, BOUNDS["label_lower_bound"] > 0),
    ):
        gradient, hessian = gradients_of(case.params, targets_for(BOUNDS), side * 4 * margin)[:, 0]
        assert (side * gradient[is_outside] >= 0.249).all()
        assert not gradient[~is_outside].any()
        assert ((hessian > 0) & (hessian <= 15)).all()


@pytest.mark.parametrize("name", ["ndcg", "map", "pairwise"])
def test_drawn_pairs_average_to_xgboosts(xgboost, name):
    """One tree with a leaf for each row shows the gradients."""
    case, n_rows = CASES[name], 12
    info = {"label": case.info["label"][:n_rows], "group": [n_rows]}
    params = case.params | {"lambdarank_pair_method": "mean", "device": "cpu", "max_depth": 12}
    params |= {"lambdarank_num_pair_per_sample": 20_000, "min_child_weight": 0, "lambda": 1e-3}
    x, start = np.arange(float(n_rows))[:, None], np.sin(np.arange(n_rows))
    ours, theirs = (
        library.train(params, data, 1).predict(data) - start
        for library in (gb, xgboost)
        for data in [library.DMatrix(x, base_margin=start, **info)]
    )
    np.testing.assert_allclose(ours, theirs, rtol=0, atol=2 / 20_000**0.5)  # Sampling noise.


def test_drawn_pairs_follow_the_seed_and_the_round():
    params = {"objective": "rank:ndcg", "lambdarank_pair_method": "mean"}
    first, again, later, reseeded = (
        gradients_of(params | {"seed": seed}, targets_for(CASES["ndcg"].info), REAL[None], index)
        for seed, index in [(0, 0), (0, 0), (0, 1), (1, 0)]
    )
    np.testing.assert_array_equal(first, again)
    assert (first != later).mean() > 0.5 and (first != reseeded).mean() > 0.5


def test_starting_points_that_differ_from_xgboosts():
    def start(objective, label):
        return fit(X, label, {"objective": objective}, rounds=0).inplace_predict(X[:1])[0]

    assert expit(start("binary:logitraw", BINARY)) == pytest.approx(BINARY.mean())
    assert start("reg:squaredlogerror", TIME) == pytest.approx(np.expm1(np.log1p(TIME).mean()))
    outlying = np.append(100 + REAL[1:], 1e9)
    assert start("reg:pseudohubererror", outlying) == pytest.approx(100, abs=0.2)
    assert 0 < start("count:poisson", 0 * TIME) < 1e-5


def test_the_starting_quantile_is_numpys():
    levels = [0, 0.001, 0.3, 0.5, 1]
    objective = objective_for({"objective": "reg:quantileerror", "quantile_alpha": levels})
    plain = objective.estimate_intercept(targets_for({"label": REAL}))
    np.testing.assert_allclose(plain, np.quantile(REAL, levels, method="weibull"), rtol=1e-12)
    weighted = objective.estimate_intercept(targets_for({"label": REAL, "weight": WEIGHT}))
    expected = np.quantile(REAL, levels, method="inverted_cdf", weights=WEIGHT)
    np.testing.assert_array_equal(weighted, expected)


@pytest.mark.parametrize("name", CASES)
def test_base_score_survives_its_link(name):
    case = CASES[name]
    objective = objective_for(case.params)
    intercept = objective.estimate_intercept(targets_for(case.info))
    restored = objective.score_to_margin(objective.margin_to_score(intercept))
    np.testing.assert_allclose(restored, intercept, atol=1e-12)


@pytest.mark.parametrize("name", ["logistic", "softmax", "quantiles", "expectiles"])
def test_one_row_is_transformed_like_many(name):
    objective, margin = objective_for(CASES[name].params), np.tile(CASES[name].margin(), 20)
    many = objective.transform(CPU, margin)
    np.testing.assert_array_equal(objective.transform(CPU, margin[:, 5:6]), many[:, 5:6])


@pytest.mark.parametrize(
    ("name", "label", "expected"),
    [
        ("absolute", 3, 3),
        ("quantiles", 3, 3),
        ("huber", 0, 0),
        ("hinge", 1, 1),
        ("ndcg", 0, 0),
        ("map", 1, 0),
    ],
)
def test_labels_with_nothing_to_learn_give_a_constant(name, label, expected):
    case = CASES[name]
    model = fit(X, np.full(N_ROWS, label), case.params, group=case.info.get("group"))
    np.testing.assert_array_equal(model.inplace_predict(X), expected)


def spoil(values, value):
    return np.where(np.arange(len(values)) == 7, value, values)


@pytest.mark.parametrize(
    ("name", "changes", "message"),
    [
        ("logistic", {"label": spoil(BINARY, 2)}, r"label must be in \[0, 1\], but row 7 has 2"),
        ("hinge", {"label": spoil(BINARY, 0.5)}, "0 or 1, but row 7"),
        ("softprob", {"label": spoil(GRADE, 4)}, r"0 to 3 \(num_class is 4\), but row 7 has 4"),
        ("softprob", {"label": spoil(GRADE, 1.5)}, "whole number.*row 7"),
        ("softprob", {"label": np.c_[GRADE, GRADE]}, "2 column.*needs 1"),
        ("poisson", {"label": spoil(TIME, -1)}, "≥ 0, but row 7"),
        ("tweedie", {"label": spoil(TIME, -1)}, "≥ 0, but row 7"),
        ("gamma", {"label": spoil(TIME, 0)}, "> 0, but row 7"),
        ("squared-log", {"label": spoil(TIME, -1)}, "> -1, but row 7"),
        ("quantiles", {"label": np.c_[REAL, REAL]}, "several alphas needs 1"),
        ("cox", {"label": -TIME}, "needs an event"),
        ("aft-normal", {"label_upper_bound": None}, "need label_lower_bound and label_upper"),
        ("aft-normal", {"label_lower_bound": spoil(TIME, -2)}, "lower_bound must be.*row 7"),
        ("aft-normal", {"label_upper_bound": 0 * TIME}, "upper_bound must be.*row 0"),
        ("ndcg", {"label": spoil(GRADE, 32)}, "ndcg_exp_gain=False.*row 7"),
        ("map", {"label": spoil(BINARY, 2)}, "0 or 1, but row 7"),
        ("ndcg", {"weight": np.arange(N_ROWS) + 1}, "one number a query, but row 1"),
    ],
)
def test_bad_labels_are_refused(name, changes, message):
    case = CASES[name]
    with pytest.raises(ValueError, match=message):
        gb.train(case.params | {"device": "cpu"}, gb.DMatrix(X, **case.info | changes), 1)


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"objective": "binary:logisitc"}, "nearest valid one is 'binary:logistic'"),
        ({"objective": "multi:softprob"}, "needs num_class.*not set"),
        ({"objective": "multi:softmax", "num_class": 1}, "at least 2; it is 1"),
        ({"objective": "reg:quantileerror"}, "needs quantile_alpha"),
        ({"objective": "reg:expectileerror"}, "needs expectile_alpha"),
        ({"objective": "reg:logistic", "base_score": 1.5}, r"base_score must be in \[0, 1\]"),
        ({"objective": "count:poisson", "base_score": 0}, "base_score must be > 0"),
    ],
)
def test_bad_parameters_are_refused(params, message):
    with pytest.raises(ValueError, match=message):
        fit(X, expit(REAL), params)


@pytest.mark.parametrize(
    ("label", "message"),
    [(BINARY + 1, r"in \[0, 1\], but row \d+ has 2"), (np.c_[BINARY, BINARY], "2 column")],
)
def test_evaluation_labels_must_be_the_models(label, message):
    params, evals = {"objective": "binary:logistic", "device": "cpu"}, [(gb.DMatrix(X, label), "v")]
    with pytest.raises(ValueError, match=f"'v'.*{message}"):
        gb.train(params, gb.DMatrix(X, BINARY), 1, evals)


def test_a_querys_weight_reaches_a_pointwise_loss():
    weight = WEIGHT[: len(GROUP)]
    by_query = fit(X, REAL, group=GROUP, weight=weight).inplace_predict(X)
    by_row = fit(X, REAL, weight=weight.repeat(GROUP)).inplace_predict(X)
    np.testing.assert_array_equal(by_query, by_row)


def test_custom_softmax_needs_no_objective():
    def cross_entropy(margin, data):
        p = np.exp(margin - logsumexp(margin, axis=1, keepdims=True))
        return p - np.eye(4)[data.get_label().astype(int)], 2 * p * (1 - p)

    data, logs = gb.DMatrix(X, GRADE), [{}, {}]
    params = {"device": "cpu", "num_class": 4, "eval_metric": ["mlogloss", "merror"]}
    built_in = params | {"objective": "multi:softprob", "base_score": 0.5}
    for log, given, loss in zip(logs, (params, built_in), (cross_entropy, None), strict=True):
        gb.train(given, data, 2, [(data, "t")], obj=loss, evals_result=log, verbose_eval=False)
    for metric in params["eval_metric"]:
        np.testing.assert_allclose(logs[0]["t"][metric], logs[1]["t"][metric], rtol=1e-6)
