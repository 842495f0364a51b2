"""Early stopping, and objectives and metrics that are functions, through the estimators."""

from functools import partial

import numpy as np
import pytest
import sklearn
from scipy.special import expit, softmax
from sklearn import metrics
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler

import gpuboost as gb
from gpuboost.callback import EarlyStopping
from tests.support import assert_same_trees, low_cardinality

ALL_X, ALL_Y = low_cardinality(400)
X, Y, X_VAL, Y_VAL = ALL_X[:250], ALL_Y[:250], ALL_X[250:], ALL_Y[250:]
VALID = {"eval_set": [(X_VAL, Y_VAL)], "verbose": False}
STOPS = {"max_depth": 3, "learning_rate": 0.6, "early_stopping_rounds": 3}


def test_the_estimator_and_its_booster_end_at_the_best_round():
    model = gb.XGBRegressor(**STOPS).fit(X, Y, **VALID)
    scores = model.evals_result()["validation_0"]["rmse"]
    assert 0 < model.best_iteration == np.argmin(scores) == len(scores) - 4
    assert model.best_score == min(scores)
    predicted = model.predict(X_VAL)
    assert metrics.root_mean_squared_error(Y_VAL, predicted) == pytest.approx(min(scores))
    np.testing.assert_array_equal(model.get_booster().predict(gb.DMatrix(X_VAL)), predicted)

    keeps = [EarlyStopping(rounds=3, save_best=False)]
    longer = gb.XGBRegressor(max_depth=3, learning_rate=0.6, callbacks=keeps).fit(X, Y, **VALID)
    assert longer.get_booster().num_boosted_rounds() == len(scores)
    np.testing.assert_array_equal(longer.predict(X_VAL), predicted)
    np.testing.assert_array_equal(longer.feature_importances_, model.feature_importances_)


def test_rounds_added_after_an_early_stop_count():
    first = gb.XGBRegressor(**STOPS).fit(X, Y, **VALID)
    second = gb.XGBRegressor(n_estimators=20, max_depth=3).fit(X, Y, xgb_model=first)
    assert not hasattr(second, "best_iteration")
    assert second.apply(X).shape[1] == first.best_iteration + 21
    assert second.score(X, Y) > first.score(X, Y)


def test_a_callback_can_be_used_again():
    model = gb.XGBRegressor(max_depth=3, callbacks=[EarlyStopping(rounds=3)])
    first = model.fit(X, Y).best_iteration
    assert model.fit(X, Y).best_iteration == first > 3


def test_only_given_sets_are_printed_and_scores_do_not_outlive_a_fit(capsys):
    model = gb.XGBRegressor(**STOPS, n_estimators=2).fit(X, Y)
    assert not capsys.readouterr().out
    model.fit(X, Y, eval_set=[(X, Y)], X_val=X_VAL, y_val=Y_VAL)
    assert capsys.readouterr().out.count("validation_1-rmse") == 2
    with pytest.raises(ValueError, match="no evaluation set"):
        model.set_params(early_stopping_rounds=None).fit(X, Y).evals_result()


def test_a_rare_class_reaches_the_automatic_validation_set():
    y = np.arange(250) < 3
    for seed in range(5):
        model = gb.XGBClassifier(**STOPS, eval_metric="auc", random_state=seed).fit(X, y)
        assert 0 <= model.best_score <= 1
    with pytest.raises(ValueError, match="one class"):
        model.fit(X, y, eval_set=[(X[3:], y[3:])])


def test_a_pipeline_in_a_search_transforms_the_validation_set():
    scaler = StandardScaler().fit(X)
    by_hand = gb.XGBRegressor(**STOPS)
    by_hand.fit(scaler.transform(X), Y, X_val=scaler.transform(X_VAL), y_val=Y_VAL)
    with sklearn.config_context(enable_metadata_routing=True):
        model = gb.XGBRegressor(**STOPS).set_fit_request(X_val=True, y_val=True)
        pipeline = Pipeline([("a", StandardScaler()), ("b", model)], transform_input=["X_val"])
        search = GridSearchCV(pipeline, {"b__max_depth": [3]}, cv=2, error_score="raise")
        search.fit(X, Y, X_val=X_VAL, y_val=Y_VAL)
    assert search.best_estimator_["b"].evals_result() == by_hand.evals_result()


HIGHER = """accuracy_score average_precision_score balanced_accuracy_score cohen_kappa_score
d2_absolute_error_score explained_variance_score f1_score jaccard_score matthews_corrcoef
precision_score r2_score recall_score roc_auc_score""".split()
LOWER = """brier_score_loss hamming_loss log_loss max_error mean_absolute_percentage_error
mean_pinball_loss mean_poisson_deviance mean_squared_error zero_one_loss""".split()


@pytest.mark.parametrize("name", HIGHER + LOWER)
def test_scikit_learns_metrics_are_read_in_their_direction(name):
    model = gb.XGBClassifier(n_estimators=4, **STOPS, eval_metric=getattr(metrics, name))
    model.fit(X, Y > 0, eval_set=[(X, Y > 0)], verbose=False)
    scores = model.evals_result()["validation_0"][name]
    assert min(scores) < max(scores)
    assert model.best_score == (max if name in HIGHER else min)(scores)


def test_a_nameless_metric_needs_a_direction():
    model = gb.XGBRegressor(**STOPS, eval_metric=lambda y, p: -np.abs(y - p).mean())
    with pytest.raises(ValueError, match="maximize=True"):
        model.fit(X, Y)
    assert model.set_params(maximize=True).fit(X, Y).best_iteration > 0


@pytest.mark.parametrize("objective", ["multi:softprob", "multi:softmax"])
def test_metrics_mix_and_get_weights_and_classes(objective):
    y, weight = np.digitize(Y, [-0.5, 0.5]) + 1, np.arange(250) % 3
    listed = ["merror", metrics.accuracy_score, partial(metrics.f1_score, average="macro")]
    model = gb.XGBClassifier(n_estimators=2, max_depth=2, objective=objective, eval_metric=listed)
    model.fit(X, y, X_val=X, y_val=y, sample_weight_val=weight)
    last = {name: scores[-1] for name, scores in model.evals_result()["validation_0"].items()}
    assert last["accuracy_score"] == pytest.approx(1 - last["merror"])
    assert last["f1_score"] == listed[2](y, model.predict(X), sample_weight=weight)


def squared(y, margin, sample_weight=1.0):
    return (margin - y) * sample_weight, np.ones_like(y) * sample_weight


def logistic(y, margin):
    chance = expit(margin)
    return chance - y, chance * (1 - chance)


def cross_entropy(y, margin):
    chances = softmax(margin, axis=1)
    return chances - np.eye(3)[y.astype(int)], 2 * chances * (1 - chances)


def test_an_objective_function_gets_the_weights():
    params, weight = {"n_estimators": 3, "base_score": 0}, np.arange(250) % 3
    custom = gb.XGBRegressor(objective=squared, **params).fit(X, Y, weight)
    assert_same_trees(
        custom.get_booster(), gb.XGBRegressor(**params).fit(X, Y, weight).get_booster()
    )
    with pytest.raises(ValueError, match="logistic needs a sample_weight argument"):
        gb.XGBClassifier(objective=logistic).fit(X, Y > 0, weight)


@pytest.mark.parametrize(("function", "edges"), [(logistic, [0]), (cross_entropy, [-0.5, 0.5])])
def test_a_classifiers_objective_function_keeps_the_link(function, edges):
    y = np.array(["a", "b", "c"])[np.digitize(Y, edges)]
    params = {"n_estimators": 2, "max_depth": 2, "base_score": 0.5}
    custom = gb.XGBClassifier(objective=function, eval_metric=metrics.accuracy_score, **params)
    custom.fit(X, y, X_val=X, y_val=y)
    expected = gb.XGBClassifier(**params).fit(X, y).predict_proba(X)
    np.testing.assert_allclose(custom.predict_proba(X), expected, rtol=1e-6)  # float32 gradients.
    assert custom.evals_result()["validation_0"]["accuracy_score"][-1] == custom.score(X, y)


def test_an_objective_function_sees_only_training_rows_and_their_queries():
    seen = []

    def objective(y, margin, group):
        seen.append((len(y), group.tolist()))
        return squared(y, margin)

    model = gb.XGBRanker(objective=objective, n_estimators=1, validation_fraction=0.2)
    model.fit(X, Y > 0, [10] * 25)
    assert seen == [(200, [10] * 20)]
