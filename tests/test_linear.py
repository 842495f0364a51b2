"""The linear booster, against scikit-learn, XGBoost and itself."""

import numpy as np
import pytest
from scipy import sparse
from sklearn.linear_model import ElasticNet, LogisticRegression, Ridge

import gpuboost as gb
from gpuboost.boosting import linear, sweeps
from tests.support import fit
from tests.test_loss_invariance import on_workers

LINEAR = {"booster": "gblinear"}
SELECTORS = ["cyclic", "shuffle", "random", "greedy", "thrifty"]


def regression(n_rows=200, n_features=6, density=0.7, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.standard_normal((n_rows, n_features)) * (rng.random((n_rows, n_features)) < density)
    slopes = rng.standard_normal(n_features) * (np.arange(n_features) % 3 > 0)
    return x.astype(np.float32), x @ slopes + 1 + rng.standard_normal(n_rows) / 2


def coefficients(booster):
    """Return (n_features + 1, n_outputs), with the whole constant last."""
    model = booster._model
    return np.vstack([model.linear.weights, model.linear.bias + model.intercept])


def assert_converged(booster, oracle):
    expected = np.append(oracle.coef_, oracle.intercept_)
    # Gradients are rounded to float32.
    np.testing.assert_allclose(coefficients(booster)[:, 0], expected, atol=1e-6)


@pytest.mark.parametrize("selector", SELECTORS)
def test_converges_to_weighted_ridge(selector):
    x, y = regression()
    weight = np.arange(len(y)) % 4.0
    params = LINEAR | {"lambda": 0.1, "eta": 1, "feature_selector": selector}
    oracle = Ridge(0.1 * weight.sum()).fit(x.astype(float), y, weight)
    assert_converged(fit(x, y, params, 30, weight=weight), oracle)


def test_converges_to_elastic_net_with_its_zeros():
    x, y = regression()
    booster = fit(x, y, LINEAR | {"lambda": 0.06, "alpha": 0.14, "eta": 1}, 30)
    oracle = ElasticNet(0.2, l1_ratio=0.7, tol=1e-12).fit(x.astype(float), y)
    assert_converged(booster, oracle)
    np.testing.assert_array_equal(coefficients(booster)[:-1, 0] == 0, oracle.coef_ == 0)
    assert 0 in oracle.coef_


def test_converges_to_logistic_regression():
    x, y = regression()
    booster = fit(x, y > 1, LINEAR | {"objective": "binary:logistic", "lambda": 1 / len(y)}, 150)
    oracle = LogisticRegression(solver="newton-cholesky", tol=1e-12)
    assert_converged(booster, oracle.fit(x.astype(float), y > 1))


@pytest.mark.parametrize(
    "params",
    [
        {"lambda": 0.1, "alpha": 0.02},
        # XGBoost would start every class from the first one's estimated base_score.
        {"objective": "multi:softprob", "num_class": 3, "base_score": 0.5},
        {"feature_selector": "greedy", "top_k": 2},
        {"feature_selector": "thrifty", "top_k": 3},
    ],
)
@pytest.mark.filterwarnings("ignore:.*gblinear.* is deprecated")
def test_early_rounds_match_xgboost(xgboost, params):
    x, y = regression()
    x[::7, 2] = np.nan
    y = np.digitize(y, [0, 2]) if "num_class" in params else y
    params = LINEAR | {"updater": "coord_descent"} | params
    theirs = xgboost.train(params, xgboost.DMatrix(x, y), 3).predict(xgboost.DMatrix(x))
    # XGBoost keeps weights and margins in float32.
    np.testing.assert_allclose(fit(x, y, params).predict(gb.DMatrix(x)), theirs, atol=1e-5)


@pytest.mark.parametrize("selector", SELECTORS)
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_both_backends_give_the_same_bits(cuda, selector, form):
    x, y = regression(n_rows=400, n_features=4)
    x[:, 1], x[::5, 2] = 0, np.nan
    params = LINEAR | {"feature_selector": selector, "lambda": 0.01, "alpha": 0.05}
    x, y = form(x), np.column_stack([y, np.cos(y)])
    on_cpu, on_gpu = (fit(x, y, params | {"device": device}, 3) for device in ("cpu", "cuda"))
    np.testing.assert_array_equal(coefficients(on_cpu), coefficients(on_gpu))
    np.testing.assert_array_equal(on_cpu.predict(gb.DMatrix(x)), on_gpu.predict(gb.DMatrix(x)))


def test_sparse_missing_and_reordered_rows_give_the_same_bits():
    x, y = regression()
    booster = fit(x, y, LINEAR)
    for other in (sparse.csr_array(x), np.where(x == 0, np.nan, x)):
        np.testing.assert_array_equal(coefficients(fit(other, y, LINEAR)), coefficients(booster))
        np.testing.assert_array_equal(booster.inplace_predict(other), booster.inplace_predict(x))
    np.testing.assert_array_equal(
        coefficients(fit(x[::-1], y[::-1], LINEAR)), coefficients(booster)
    )
    assert booster.inplace_predict(x[:1]) == booster.inplace_predict(x)[0]


@pytest.mark.parametrize("selector", ["cyclic", "random"])
def test_waves_of_disjoint_columns_equal_one_column_at_a_time(monkeypatch, device, selector):
    x, y = regression(n_rows=300, n_features=120, density=0.01)
    params, counts = LINEAR | {"feature_selector": selector, "lambda": 0.001}, []

    def counted(*args):
        sweep = sweeps.in_waves(*args)
        counts.append(len(sweep.waves))
        return sweep

    monkeypatch.setattr(linear, "in_waves", counted)
    together = fit(sparse.csr_array(x), y, params | {"device": device})
    assert max(counts) < 30
    monkeypatch.setattr(sweeps, "_FEW_VISITS", 1000)
    np.testing.assert_array_equal(coefficients(together), coefficients(fit(x, y, params)))


@pytest.mark.parametrize("selector", ["cyclic", "greedy"])
def test_workers_give_the_bits_of_one_process(selector):
    x, y = regression()
    params = LINEAR | {"device": "cpu", "feature_selector": selector, "lambda": 0.1}

    def work(worker):
        rows = [slice(0, 3), slice(3, 3), slice(3, None)][worker.rank]
        data = gb.DMatrix(x[rows], y[rows])
        data._collective = worker
        return coefficients(gb.train(params, data, 3))

    for result in on_workers(work, 3):
        np.testing.assert_array_equal(result.result(), coefficients(fit(x, y, params)))


def test_scores_and_continued_training_follow_the_model(device):
    (x, y), (x_test, y_test) = regression(), regression(seed=1)
    params = LINEAR | {"device": device, "feature_selector": "shuffle", "seed": 3}
    data, log = gb.DMatrix(x, y), {}
    test = gb.DMatrix(x_test, y_test, base_margin=y_test / 2)
    whole = gb.train(params, data, 4, [(test, "test")], evals_result=log, verbose_eval=False)
    error = np.sqrt(np.mean((whole.predict(test) - y_test) ** 2))
    assert log["test"]["rmse"][-1] == pytest.approx(error)
    halves = gb.train(params, data, 2, xgb_model=gb.train(params, data, 2))
    np.testing.assert_array_equal(coefficients(halves), coefficients(whole))
    assert halves.num_boosted_rounds() == 4


def test_early_stopping_returns_the_best_round():
    (x, y), log = regression(), {}
    test = gb.DMatrix(x, (y + y.mean()) / 2)  # Best fitted when the weights are halfway.
    options = {"early_stopping_rounds": 3, "evals_result": log, "verbose_eval": False}
    booster = gb.train(LINEAR | {"eta": 0.1}, gb.DMatrix(x, y), 50, [(test, "test")], **options)
    error = np.sqrt(np.mean((booster.predict(test) - test.get_label()) ** 2))
    assert error == pytest.approx(min(log["test"]["rmse"]))


def test_the_scale_of_a_feature_does_not_matter():
    x, y = regression()
    scales = 2.0 ** np.array([-100, -30, 0, 30, 100, 0])
    scaled = fit(x * scales, y, LINEAR)._model.linear.weights[:, 0]
    np.testing.assert_array_equal(scaled * scales, fit(x, y, LINEAR)._model.linear.weights[:, 0])


def test_an_infinite_value_is_refused_by_column_and_row(device):
    x, y = regression()
    x[17, 4] = -np.inf
    with pytest.raises(ValueError, match="column 'f4' is infinite in row 17"):
        fit(x, y, LINEAR | {"device": device})


def test_overflow_is_an_error_and_not_a_model(device):
    x, y = regression()
    with pytest.raises(ValueError, match="NaN or too large"):
        fit(x, y, LINEAR | {"device": device, "eta": 1e30, "lambda": 0.1})


@pytest.mark.parametrize(
    ("params", "matrix", "message"),
    [
        ({}, {"feature_types": ["q", "c", "q", "q", "q", "q"]}, "'f1' is categorical"),
    ],
)
def test_what_cannot_work_is_refused(params, matrix, message):
    x, y = regression()
    with pytest.raises(ValueError, match=message):
        fit(np.abs(x).round(), y, LINEAR | params, **matrix)


def test_a_quantile_matrix_is_refused():
    with pytest.raises(ValueError, match="QuantileDMatrix keeps only bins"):
        gb.train(LINEAR, gb.QuantileDMatrix(*regression()), 1)
