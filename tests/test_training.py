"""Evaluation, callbacks, continued training and the Booster's own methods."""

import pickle

import numpy as np
import pytest

import gpuboost as gb
from gpuboost.boosting import loop
from gpuboost.callback import EarlyStopping, TrainingCallback, TrainingCheckPoint
from gpuboost.util import progress
from tests.support import assert_same_trees, fit, low_cardinality

X, Y = low_cardinality(300, missing=0.1)
OVERFIT = {"eta": 0.8, "max_depth": 3, "device": "cpu"}


@pytest.fixture
def sets():
    return gb.DMatrix(X[:150], Y[:150]), gb.DMatrix(X[150:], Y[150:])


def train(sets, params=OVERFIT, rounds=40, **options):
    log = {}
    evals = [(sets[0], "train"), (sets[1], "test")]
    options = {"verbose_eval": False} | options
    return gb.train(params, sets[0], rounds, evals, evals_result=log, **options), log


def rmse(booster, **options):
    return np.sqrt(np.mean((booster.inplace_predict(X[150:], **options) - Y[150:]) ** 2))


@pytest.mark.parametrize(
    "extra", [{}, {"rate_drop": 0.5}, {"max_leaves": 4, "grow_policy": "lossguide"}], ids=str
)
def test_logged_scores_are_those_of_the_predictions(sets, device, extra):
    booster, log = train(sets, OVERFIT | extra | {"device": device}, 4)
    assert log["test"]["rmse"][-1] == pytest.approx(rmse(booster), rel=1e-12)
    assert booster.eval(sets[1], "test", 3) == f"[3]\ttest-rmse:{log['test']['rmse'][-1]:.17g}"


@pytest.mark.parametrize("extra", [{}, {"rate_drop": 0.3}], ids=str)
def test_early_stopping_returns_the_best_model(sets, extra):
    booster, log = train(sets, OVERFIT | extra, 80, early_stopping_rounds=3)
    scores = log["test"]["rmse"]
    assert booster.best_iteration == np.argmin(scores) == len(scores) - 4
    assert booster.num_boosted_rounds() == booster.best_iteration + 1
    assert booster.best_score == min(scores) == pytest.approx(rmse(booster), rel=1e-12)


@pytest.mark.parametrize("save_best", [True, False])
def test_running_ahead_changes_nothing_but_the_waits(sets, emulated, monkeypatch, save_best):
    def run(device):
        stopping = EarlyStopping(rounds=4, save_best=save_best)
        waits = emulated.waits
        return *train(
            sets, OVERFIT | {"device": device}, callbacks=[stopping]
        ), emulated.waits - waits

    run("cuda")
    monkeypatch.setattr(loop, "_BATCH_SECONDS", 0)
    one_by_one = run("cuda")[2]
    monkeypatch.setattr(loop, "_BATCH_SECONDS", 1000)
    (expected, expected_log, _), (booster, log, waits) = run("cpu"), run("cuda")
    assert_same_trees(booster, expected)
    assert log == expected_log
    assert waits < one_by_one


def test_more_rounds_after_early_stopping_all_count(sets):
    stopped, _ = train(sets, early_stopping_rounds=2)
    rounds = stopped.num_boosted_rounds()
    longer = gb.train(OVERFIT, sets[0], 5, xgb_model=stopped)
    assert not hasattr(longer, "best_iteration")
    assert_same_trees(longer, gb.train(OVERFIT, sets[0], rounds + 5))
    assert stopped.num_boosted_rounds() == rounds
    again, log = train(sets, xgb_model=longer, early_stopping_rounds=2)
    assert again.best_iteration == rounds + 5 + np.argmin(log["test"]["rmse"])


def test_a_callback_can_be_reused(sets):
    stopping = EarlyStopping(rounds=3, min_delta=1e-3, data_name="test", metric_name="rmse")
    assert train(sets, callbacks=[stopping])[1] == train(sets, callbacks=[stopping])[1]


@pytest.mark.parametrize(("name", "sign"), [("r2_score", -1), ("mape", 1), ("my_loss", 1)])
def test_a_custom_metric_gets_its_direction_from_its_name(sets, name, sign):
    def metric(predicted, data):
        return name, sign * np.mean((predicted - data.get_label()) ** 2)

    booster, log = train(sets, custom_metric=metric, early_stopping_rounds=3)
    assert booster.best_iteration == np.argmin(log["test"]["rmse"])


def test_early_stopping_refuses_what_it_cannot_judge(sets):
    with pytest.raises(ValueError, match="maximize=True or maximize=False"):
        train(sets, custom_metric=lambda *_: ("profit", 1.0), early_stopping_rounds=3)
    with pytest.raises(ValueError, match="needs an evaluation set"):
        gb.train({}, sets[0], early_stopping_rounds=3)
    one_class = gb.DMatrix(X, Y > 0), gb.DMatrix(X, np.ones(len(X)))
    with pytest.raises(ValueError, match="auc"):
        train(
            one_class,
            {"objective": "binary:logistic", "eval_metric": "auc"},
            early_stopping_rounds=3,
        )


@pytest.mark.parametrize("output_type", ["xgboost", "input"])
def test_custom_functions_get_the_arrays_that_output_type_names(backend, output_type):
    seen = set()

    def objective(margin, data):
        seen.update({type(margin), type(data.get_label())})
        return margin - data.get_label(), backend.xp.ones(len(margin))

    def metric(margin, data):
        seen.add(type(margin))
        return "mean_error", (margin - data.get_label()).mean()

    data = gb.DMatrix(backend.to_device(X), Y)
    params = {"max_depth": 3, "base_score": 0.5}
    with gb.config_context(output_type=output_type):
        booster = gb.train(params, data, 3, [(data, "train")], objective, custom_metric=metric)
    assert seen == {backend.xp.ndarray if output_type == "input" else np.ndarray}
    assert_same_trees(booster, fit(X, Y, params))


def test_update_and_boost_equal_train(sets):
    params, data = OVERFIT | {"base_score": 0, "subsample": 0.7}, sets[0]
    updated, boosted = gb.Booster(params, [data]), gb.Booster(params, [data])
    for index in range(3):
        updated.update(data, index)
        margin = boosted.predict(data, output_margin=True)
        boosted.boost(data, index, grad=margin - Y[:150], hess=np.ones(150))
    assert_same_trees(updated, gb.train(params, data, 3))
    assert_same_trees(boosted, updated)


def test_ranges_slices_and_shapes():
    labels = np.digitize(Y, [-0.5, 0.5])
    params = {"objective": "multi:softprob", "num_class": 3, "num_parallel_tree": 2, "max_depth": 2}
    booster, data = fit(X, labels, params, 4), gb.DMatrix(X)
    assert_same_trees(booster[:2], fit(X, labels, params, 2))
    np.testing.assert_array_equal(
        booster.predict(data, iteration_range=(1, 3)), booster[1:3].predict(data)
    )
    steps = sum(
        each.predict(data, output_margin=True) - booster._model.intercept for each in booster
    )
    np.testing.assert_allclose(
        steps + booster._model.intercept, booster.predict(data, output_margin=True)
    )
    assert booster[::2].num_boosted_rounds() == 2
    assert booster.predict(data, pred_leaf=True).shape == (300, 24)
    assert booster.predict(data, pred_leaf=True, strict_shape=True).shape == (300, 4, 3, 2)
    assert booster.inplace_predict(X[:0]).shape == (0, 3)
    np.testing.assert_array_equal(booster.inplace_predict(X[:1]), booster.predict(data)[:1])
    with pytest.raises(ValueError, match="outside the model's 4 rounds"):
        booster.predict(data, iteration_range=(0, 5))


def test_checkpoints_resume_to_the_same_model(sets, tmp_path):
    params = OVERFIT | {"colsample_bytree": 0.5}
    points = [
        TrainingCheckPoint(tmp_path, interval=2),
        TrainingCheckPoint(tmp_path, as_pickle=True, interval=4),
    ]
    whole = gb.train(params, sets[0], 6, callbacks=points)
    assert {path.name for path in tmp_path.iterdir()} == {
        "model_2.ubj",
        "model_4.ubj",
        "model_4.pkl",
    }
    assert_same_trees(gb.train(params, sets[0], 3, xgb_model=tmp_path / "model_2.ubj"), whole)
    unpickled = pickle.loads((tmp_path / "model_4.pkl").read_bytes())
    assert_same_trees(gb.train({}, sets[0], 1, xgb_model=unpickled), whole)


def test_an_interrupt_stops_within_a_round_and_frees_the_device(sets, emulated):
    class Interrupt(TrainingCallback):
        def after_iteration(self, model, epoch, evals_log):
            self.model = model
            if epoch == 2:
                raise KeyboardInterrupt

    params, interrupt = OVERFIT | {"device": "cuda"}, Interrupt()
    expected = gb.train(params, sets[0], 3)
    used = emulated.used_bytes
    with pytest.raises(KeyboardInterrupt):
        gb.train(params, sets[0], 100, callbacks=[interrupt])
    assert emulated.used_bytes <= used
    assert_same_trees(interrupt.model, expected)


def test_scores_print_as_in_xgboost_and_a_short_fit_shows_no_progress(sets, capsys):
    _, log = train(sets, rounds=4, verbose_eval=2)
    out, err = capsys.readouterr()
    line = "[{}]\ttrain-rmse:{:.5f}\ttest-rmse:{:.5f}"
    assert out.splitlines() == [
        line.format(i, log["train"]["rmse"][i], log["test"]["rmse"][i]) for i in (0, 2, 3)
    ]
    assert err == ""


def test_a_long_fit_shows_lines_in_a_log_and_a_bar_on_a_terminal(sets, capsys, monkeypatch):
    monkeypatch.setattr(progress, "QUIET_SECONDS", 0)
    train(sets, rounds=3)
    assert capsys.readouterr().err.startswith("round 1 of 3, about 0 s left train-rmse:")
    train(sets, OVERFIT | {"verbosity": 0}, rounds=3)
    assert capsys.readouterr().err == ""
    monkeypatch.setattr("sys.stderr.isatty", lambda: True)
    train(sets, rounds=3)
    assert "1/3" in capsys.readouterr().err


def test_quantile_matrices_share_cuts_through_ref():
    rng = np.random.default_rng(0)
    x = rng.standard_normal((900, 3))
    y = x[:, 0] * x[:, 1]
    dtrain = gb.QuantileDMatrix(x[:600], y[:600], max_bin=32)
    dtest = gb.QuantileDMatrix(x[600:], y[600:], ref=dtrain)
    booster, log = train((dtrain, dtest), rounds=3)
    raw = gb.DMatrix(x[:600], y[:600]), gb.DMatrix(x[600:], y[600:])
    assert log == train(raw, OVERFIT | {"max_bin": 32}, 3)[1]
    np.testing.assert_array_equal(booster.predict(dtest), booster.inplace_predict(x[600:]))
    with pytest.raises(ValueError, match="ref=dtrain"):
        train((dtrain, gb.QuantileDMatrix(x[600:], y[600:])))
    with pytest.raises(ValueError, match="ref=dtrain"):
        train((dtrain, gb.QuantileDMatrix(x[600:], y[600:])), {"rate_drop": 0.1})
    with pytest.raises(ValueError, match="needs its values"):
        train((raw[0], dtest), {"tree_method": "exact"})
    with pytest.raises(ValueError, match="max_bin"):
        gb.train({"max_bin": 64}, dtrain)
