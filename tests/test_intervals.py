"""Prediction intervals."""

import pickle

import numpy as np
import pandas as pd
import pytest

import gpuboost as gb

STOPS = {"max_depth": 3, "early_stopping_rounds": 3, "validation_fraction": 0.5}


def sample(count, seed):
    """The noise grows with a feature that says nothing of the mean."""
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame({"x": rng.normal(size=count), "site": rng.choice(["calm", "wild"], count)})
    return frame, 3 * frame.x + np.where(frame.site == "wild", 3, 0.5) * rng.normal(size=count)


X, Y = sample(3000, 0)
X_NEW, Y_NEW = sample(5000, 1)


def covered(bounds, y=Y_NEW):
    return np.asarray((bounds[:, 0] <= y) & (y <= bounds[:, 1]))


@pytest.mark.parametrize(
    "model",
    [
        gb.GPUBoostRegressor(**STOPS),
        gb.GPUBoostRegressor(**STOPS, objective="reg:quantileerror", quantile_alpha=[0.3, 0.7]),
        gb.GPUBoostRegressorCV(cv=3, param_grid={"max_depth": [3]}, eta=0.4, n_estimators=12),
    ],
    ids=["held out", "quantiles", "out of fold"],
)
def test_intervals_cover_and_widen_with_the_noise(model):
    model.fit(X, Y)
    is_wild = (X_NEW.site == "wild").to_numpy()
    for coverage in (0.5, 0.9):
        bounds = model.predict_interval(X_NEW, coverage)
        assert bounds.shape == (5000, 2)
        # Three standard errors, with 1,500 rows to calibrate on.
        assert covered(bounds).mean() == pytest.approx(
            coverage, abs=0.045 if coverage < 0.9 else 0.027
        )
    assert min(covered(bounds)[is_wild].mean(), covered(bounds)[~is_wild].mean()) > 0.85
    width = np.diff(bounds)[:, 0]
    assert width[is_wild].mean() > 3 * width[~is_wild].mean()


def test_intervals_are_saved_and_the_rows_are_not(tmp_path):
    model = gb.XGBRegressor(**STOPS).fit(X, Y)
    stored = pickle.dumps(model)
    assert b"DMatrix" not in stored
    gb.XGBRegressor(**STOPS).fit(X, Y).save_model(tmp_path / "model.json")
    loaded = gb.XGBRegressor()
    loaded.load_model(tmp_path / "model.json")
    for each in (loaded, pickle.loads(stored)):
        np.testing.assert_array_equal(each.predict_interval(X_NEW), model.predict_interval(X_NEW))


def test_validation_rows_may_change_after_the_fit():
    x, y = X.x.to_numpy()[:, None].copy(), Y.to_numpy().copy()
    first, second = (
        gb.XGBRegressor(n_estimators=5).fit(
            x[:500], y[:500], X_val=x[500:], y_val=y[500:], verbose=False
        )
        for _ in range(2)
    )
    expected = first.predict_interval([[0.5]])
    x[:], y[:] = 0, 0
    np.testing.assert_array_equal(second.predict_interval([[0.5]]), expected)


def test_counts_with_an_offset():
    rng = np.random.default_rng(0)
    exposure = rng.uniform(1, 30, 3000)
    claims = rng.poisson(exposure * np.exp(X.x / 2))
    model = gb.XGBRegressor(**STOPS, objective="count:poisson")
    model.fit(X[:2000], claims[:2000], base_margin=np.log(exposure[:2000]))
    bounds = model.predict_interval(X[2000:], base_margin=np.log(exposure[2000:]))
    assert bounds.min() >= 0 and covered(bounds, claims[2000:]).mean() == pytest.approx(
        0.9, abs=0.04
    )


def test_a_perfect_model_has_no_width():
    model = gb.XGBRegressor(**STOPS).fit(X, np.full(3000, 2.0))
    np.testing.assert_array_equal(model.predict_interval(X[:2]), [[2, 2], [2, 2]])


@pytest.mark.parametrize(
    "fit",
    [
        lambda model: model.fit(X, Y),
        lambda model: model.fit(X, Y, eval_set=[(X.copy(), Y.copy())], verbose=False),
        lambda model: model.fit(X, Y, xgb_model=pickle.loads(pickle.dumps(model))),
        lambda model: model.set_params(**STOPS).fit(X, np.stack([Y, Y], axis=1)),
    ],
    ids=["no validation", "training rows", "more rounds", "two targets"],
)
def test_with_nothing_to_calibrate_on_it_is_an_error(fit):
    model = gb.XGBRegressor(n_estimators=2, validation_fraction=0.05).fit(X, Y)
    with pytest.raises(ValueError, match="nothing to calibrate"):
        fit(model.set_params(validation_fraction=None)).predict_interval(X)


def test_a_coverage_needs_enough_rows():
    model = gb.XGBRegressor(n_estimators=2, validation_fraction=0.1).fit(X[:90], Y[:90])
    assert model.predict_interval(X[:3], 0.9).shape == (3, 2)
    with pytest.raises(ValueError, match="needs 19 calibration rows, and this model had 9"):
        model.predict_interval(X, 0.95)
    with pytest.raises(ValueError, match=r"coverage must be a number in \(0, 1\)"):
        model.predict_interval(X, 90)
