"""Metrics against scikit-learn and hand-worked cases. test_objectives.py has XGBoost's scores."""

from itertools import permutations

import numpy as np
import pytest
from scipy.special import expit, softmax
from sklearn import metrics as reference

from gpuboost.callback import guess_direction
from gpuboost.metrics import METRICS, is_maximized, make_metrics
from tests.loss_cases import (
    BINARY,
    CASES,
    CENSORED,
    GRADE,
    GROUP,
    REAL,
    TIME,
    WEIGHT,
    objective_for,
    score_of,
    targets_for,
)

LOGISTIC, RANKING = {"objective": "binary:logistic"}, {"objective": "rank:ndcg"}
MARGIN = (REAL + CASES["logistic"].margin()[0]).round(1)
QUERIES = np.split(np.arange(len(MARGIN)), GROUP.cumsum()[:-1])


def score(name, params, margin, **info):
    return score_of(name, params, targets_for(info), np.array(margin, float))


def test_every_metric_of_xgboosts_is_held_against_xgboost():
    names = {name.split("@")[0] for case in CASES.values() for name in case.metrics.split()}
    assert set(METRICS) - names == {"f1", "r2", "average-precision", "poisson-deviance"}


@pytest.mark.parametrize(
    ("name", "objective", "label", "expected"),
    [
        ("auc", "binary:logistic", BINARY, reference.roc_auc_score),
        (
            "logloss",
            "binary:logitraw",
            BINARY,
            lambda y, m, **k: reference.log_loss(y, expit(m), **k),
        ),
        ("r2", "reg:squarederror", REAL, reference.r2_score),
        ("average_precision", "binary:logistic", BINARY, reference.average_precision_score),
        ("f1", "binary:logitraw", BINARY, lambda y, m, **k: reference.f1_score(y, m > 0, **k)),
        (
            "f1@0.7",
            "binary:logistic",
            BINARY,
            lambda y, m, **k: reference.f1_score(y, expit(m) > 0.7, **k),
        ),
        (
            "poisson-deviance",
            "count:poisson",
            np.floor(TIME),
            lambda y, m, **k: reference.mean_poisson_deviance(y, np.exp(m), **k),
        ),
        ("rmse", "reg:squarederror", REAL, reference.root_mean_squared_error),
        ("mape", "reg:squarederror", REAL, reference.mean_absolute_percentage_error),
    ],
)
def test_scores_match_scikit_learn(backend, name, objective, label, expected):
    with backend.activate():
        targets = targets_for({"label": label, "weight": WEIGHT}, backend)
        actual = score_of(name, {"objective": objective}, targets, MARGIN)
    assert actual == pytest.approx(expected(label, MARGIN, sample_weight=WEIGHT), rel=1e-12)


def test_f1_of_classes_is_their_mean(backend):
    case = CASES["softprob"]
    with backend.activate():
        actual = score_of("f1", case.params, targets_for(case.info, backend), case.margin())
    expected = reference.f1_score(GRADE, case.margin().argmax(axis=0), average="macro")
    assert actual == pytest.approx(expected, rel=1e-12)


def test_r2_of_constant_labels():
    assert score("r2", {}, [0.1] * 3, label=[0.1] * 3) == 1
    assert score("r2", {}, [0.1, 0.1, 5], label=[0.1] * 3) == 0


@pytest.mark.parametrize("name", ["ndcg@3", "ndcg", "map@4", "map", "pre@2"])
def test_tied_rows_score_the_mean_over_their_orders(backend, name):
    margin, label = np.array([3.0, 2, 2, 2, 1, 1]), [0, 1, 0, 1, 1, 0]
    each = [
        score(name, RANKING, margin + np.array([0, *middle, *last]) / 10, label=label)
        for middle in permutations(range(3))
        for last in permutations(range(2))
    ]
    with backend.activate():  # The second query starts with the score that the first ends with.
        targets = targets_for({"label": label * 2, "group": [6, 6]}, backend)
        actual = score_of(name, RANKING, targets, np.append(margin, margin - 2))
    assert actual == pytest.approx(np.mean(each), rel=1e-12)


@pytest.mark.parametrize(
    ("names", "direction"),
    [
        ("referral_recall r2_score myAUC top5_accuracy ndcg10 neg_log_loss d2_pinball_score", True),
        ("my-error PyRMSLE wmae brier_score_loss scorrel_loss", False),
    ],
)
def test_a_custom_metrics_direction_is_read_from_whole_words(names, direction):
    names = names.split()
    assert [guess_direction(name) for name in names] == [direction] * len(names)
    for unclear in "terrain", "sauce", "recall_loss", "1-auc", "neg_auc", "":
        with pytest.raises(ValueError, match="maximize=True"):
            guess_direction(unclear)


def test_multiclass_auc_leaves_out_an_absent_class():
    margin = np.vstack([CASES["softprob"].margin(), np.full(len(GRADE), -900)])
    actual = score("auc", {"objective": "multi:softprob", "num_class": 5}, margin, label=GRADE)
    shares = softmax(margin[:4], axis=0).T
    expected = reference.roc_auc_score(GRADE, shares, multi_class="ovr", average="weighted")
    assert actual == pytest.approx(expected, rel=1e-4)  # Rounding decides a few near ties.


@pytest.mark.parametrize("name", ["auc", "aucpr"])
@pytest.mark.parametrize("label", [0, 1])
def test_one_class_has_no_area(name, label):
    assert np.isnan(score(name, LOGISTIC, [1, 2, 3], label=[label] * 3))


def test_auc_with_queries_is_the_share_of_unequal_pairs_in_order():
    shares, weights = [], []
    for rows, weight in zip(QUERIES, WEIGHT, strict=False):
        is_better = GRADE[rows, None] > GRADE[rows]
        if is_better.any():
            shares.append((np.sign(MARGIN[rows, None] - MARGIN[rows])[is_better].mean() + 1) / 2)
            weights.append(weight)
    actual = score("auc", RANKING, MARGIN, label=GRADE, group=GROUP, weight=WEIGHT[: len(GROUP)])
    assert actual == pytest.approx(np.average(shares, weights=weights), rel=1e-12)


def test_aucpr_with_queries_is_the_mean_of_theirs():
    each = [score("aucpr", RANKING, MARGIN[rows], label=BINARY[rows]) for rows in QUERIES]
    actual = score("aucpr", RANKING, MARGIN, label=BINARY, group=GROUP)
    assert actual == pytest.approx(np.nanmean(each), rel=1e-12)


def test_bare_ndcg_and_map_cover_the_whole_list():
    margin = MARGIN + np.arange(len(MARGIN)) * 1e-6
    expected = reference.ndcg_score([2**GRADE - 1], [margin])
    assert score("ndcg", RANKING, margin, label=GRADE) == pytest.approx(expected, rel=1e-12)
    expected = reference.average_precision_score(BINARY, margin)
    assert score("map", RANKING, margin, label=BINARY) == pytest.approx(expected, rel=1e-12)


def test_a_query_with_nothing_to_find_counts_by_its_weight():
    info = {"label": [0, 0, 0, 1], "group": [2, 2], "weight": [3, 1]}
    assert score("map", RANKING, [2, 1, 2, 1], **info) == (3 * 1 + 0.5) / 4
    assert score("map-", RANKING, [2, 1, 2, 1], **info) == 0.5 / 4


def test_ams_takes_its_share_of_rows_tied_at_the_cut():
    signal, background = 2 + 4 / 2, 6 / 2 + 10
    expected = np.sqrt(2 * ((signal + background) * np.log1p(signal / background) - signal))
    actual = score("ams@0.5", LOGISTIC, [3, 2, 2, 1], label=[1, 0, 1, 1], weight=[2, 6, 4, 9])
    assert actual == pytest.approx(expected, rel=1e-12)


def test_cox_likelihood_counts_a_weight_as_copies():
    copies, params = (4 * WEIGHT).astype(int), CASES["cox"].params
    weighted = score("cox-nloglik", params, MARGIN, label=CENSORED, weight=copies)
    repeated = score("cox-nloglik", params, MARGIN.repeat(copies), label=CENSORED.repeat(copies))
    assert weighted == pytest.approx(repeated, rel=1e-12)


def test_tweedie_likelihood_at_power_one_is_finite():
    params = {"objective": "reg:tweedie", "tweedie_variance_power": 1}
    actual = score("tweedie-nloglik", params, MARGIN, label=TIME)
    assert actual == pytest.approx((np.exp(MARGIN) - TIME * MARGIN).mean(), rel=1e-12)


def test_directions():
    assert all(map(is_maximized, ["auc", "ndcg@5-", "map-", "ams@0.1", "pre@3"]))
    assert [is_maximized(name) for name in ("mape", "error@0.3", "gini")] == [False, False, None]


def test_the_default_metric_can_be_dropped():
    assert not make_metrics(objective_for({"disable_default_eval_metric": True}))


@pytest.mark.parametrize(
    ("name", "case", "message"),
    [
        ("loglos", "logistic", "nearest valid one is 'logloss'"),
        ("rmse@3", "squared", "takes no '@3'"),
        ("error@half", "logistic", "must end in @ and a threshold"),
        ("ndcg@0", "ndcg", "a whole number ≥ 1"),
        ("ams", "logistic", "a fraction"),
        ("tweedie-nloglik@2", "tweedie", r"a power in \[1, 2\)"),
        ("mlogloss", "logistic", "needs a multi.*logloss"),
        ("logloss", "softprob", "use mlogloss"),
        ("logloss", "map", "needs probabilities"),
        ("mae", "quantiles", "3 outputs and 1 column"),
        ("quantile", "squared", "needs quantile_alpha"),
        ("ndcg", "two-targets", "needs one output"),
        ("cox-nloglik", "logistic", "needs a survival"),
        ("aft-nloglik", "cox", "need label_lower_bound"),
        ("auc", "squared", r"For auc, label must be in \[0, 1\], but row \d"),
        ("auc", "linear-ndcg", "at most 64 values in its query"),
        ("map", "ndcg", "must be 0 or 1"),
        ("mape", "poisson", "other than 0"),
    ],
)
def test_a_metric_that_does_not_fit_is_refused(name, case, message):
    case = CASES[case]
    with pytest.raises(ValueError, match=message):
        score(name, case.params, case.margin(), **case.info)
