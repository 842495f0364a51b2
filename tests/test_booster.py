"""Hand-written loops, threads, and files that cannot be written."""

import errno
import gc
import subprocess
import sys
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import gpuboost as gb
from gpuboost.callback import CallbackContainer, EarlyStopping
from gpuboost.core import XGBoostError
from gpuboost.model.forest import Forest
from gpuboost.util.files import replacing
from tests.support import assert_same_trees, fit, low_cardinality

X, Y = low_cardinality(200)
PARAMS = {"max_depth": 2, "device": "cpu"}


def test_a_loop_of_predict_and_update_walks_each_tree_once(device, monkeypatch):
    walked, predictor = [], Forest.predictor
    monkeypatch.setattr(
        Forest, "predictor", lambda self, on: (walked.append(self.n_trees), predictor(self, on))[1]
    )
    train = gb.DMatrix(X[:100], Y[:100])
    test = gb.DMatrix(X[100:], Y[100:])
    booster = gb.Booster(PARAMS | {"device": device, "base_score": 0}, [train])
    for index in range(12):
        margin = booster.predict(train, output_margin=True, training=True)
        booster.boost(train, index, margin - Y[:100], np.ones(100))
        booster.predict(test)[:] = np.nan  # The result is the caller's own.
        booster.eval(test)
    assert sum(walked) == 12
    assert_array_equal(booster.predict(test), booster.inplace_predict(X[100:]))
    assert_same_trees(booster, fit(X[:100], Y[:100], PARAMS | {"base_score": 0}, 12))
    test.set_base_margin(np.ones(100))
    assert_array_equal(
        booster.predict(test), booster.inplace_predict(X[100:], base_margin=np.ones(100))
    )


def test_a_growing_forest_is_not_copied_each_round_and_its_heirs_stay_apart():
    first, second = (fit(X, y, PARAMS, 1)._model.forest for y in (Y, -Y))
    forests = [first]
    for _ in range(200):
        forests.append(Forest.join([forests[-1], first]))
    assert len({id(forest.value.base) for forest in forests}) < 20
    Forest.join([forests[-2], second])
    assert_array_equal(forests[-1].value, np.tile(first.value, (201, 1)))


def test_a_booster_lets_go_of_a_matrix_that_it_scored():
    booster = gb.Booster(PARAMS)
    booster.update(gb.DMatrix(X, Y), 0)
    scored = gb.DMatrix(X, Y)
    assert booster.score(scored, ["mae", "r2"]).keys() == {"mae", "r2"}
    values = weakref.ref(scored._table)
    del scored
    gc.collect()
    assert values() is None


def test_readers_see_whole_rounds_while_a_booster_trains_and_loads():
    data = gb.DMatrix(X, Y)
    whole = gb.train(PARAMS, data, 30)
    other = fit(X, Y > 0, PARAMS | {"objective": "binary:logistic"})
    known = {
        each.inplace_predict(X).tobytes() for each in [other, *(whole[:n] for n in range(1, 31))]
    }
    booster, done = gb.Booster(PARAMS), threading.Event()
    booster.update(data, 0)

    def read(predict):
        seen = set()
        while not done.is_set():
            seen.add(predict().tobytes())
        return seen

    readers = [
        lambda: booster.inplace_predict(X),
        lambda: booster.predict(data),
        lambda: gb.Booster(model_file=booster.save_raw()).inplace_predict(X),
    ]
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    with ThreadPoolExecutor(3) as pool:
        results = [pool.submit(read, reader) for reader in readers]
        try:
            for index in range(1, 30):
                booster.update(data, index)
            assert_same_trees(booster, whole)
            for source in [other.save_raw(), whole.save_raw()] * 10:
                booster.load_model(source)
        finally:
            done.set()
            sys.setswitchinterval(interval)
    assert all(result.result() <= known for result in results)


def test_a_callback_container_drives_a_loop_as_train_does():
    train = gb.DMatrix(X[:100], Y[:100])
    evals = [(gb.DMatrix(X[100:], Y[100:]), "held-out")]
    params, log = PARAMS | {"eta": 1}, {}
    expected = gb.train(params, train, 50, evals, early_stopping_rounds=2, evals_result=log)
    container = CallbackContainer([EarlyStopping(2)])
    booster = container.before_training(gb.Booster(params, [train]))
    for index in range(50):
        assert not container.before_iteration(booster, index, train, evals)
        booster.update(train, index)
        if container.after_iteration(booster, index, train, evals):
            break
    assert_same_trees(container.after_training(booster), expected)
    assert container.history == log


def test_a_booster_describes_itself():
    booster = fit(X, Y)
    assert repr(booster) == "<Booster: gbtree, reg:squarederror, 3 rounds, 6 features>"
    assert "not trained" in repr(gb.Booster())
    assert booster.eval_set([]) == "[0]"
    assert_same_trees(booster[...], booster)
    with pytest.raises(TypeError, match="round or a slice"):
        booster["f0"]


def test_file_errors_name_the_file_and_are_caught_both_ways(tmp_path):
    booster, path = fit(X, Y), tmp_path / "model.json"
    for kind in XGBoostError, FileNotFoundError:
        with pytest.raises(kind, match=r"Cannot read .*model\.json"):
            gb.Booster(model_file=path)
    path.write_text("{ precious")
    with pytest.raises(XGBoostError, match=r"Cannot load .*model\.json"):
        gb.Booster(model_file=path)
    path.chmod(0o444)
    with pytest.raises(PermissionError, match=r"model\.json: it is read-only"):
        booster.save_model(path)
    with pytest.raises(XGBoostError, match="it is a folder"):
        booster.save_model(tmp_path)
    with pytest.raises(OSError, match=r"other\.json: No space"), replacing(tmp_path / "other.json"):
        raise OSError(errno.ENOSPC, "No space left on device")
    assert [each.read_text() for each in tmp_path.iterdir()] == ["{ precious"]


def test_a_save_clears_what_a_killed_one_left_but_not_a_running_one(tmp_path):
    path = tmp_path / "model.json"
    program = "import os, sys, gpuboost.util.files as f\nwith f.replacing(sys.argv[1]): os._exit(0)"
    subprocess.run([sys.executable, "-c", program, path], check=True)
    (leftover,) = tmp_path.iterdir()
    with replacing(path) as running:
        assert not leftover.exists()
        running.write_text("last")
        fit(X, Y).save_model(path)
    assert [each.read_text() for each in tmp_path.iterdir()] == ["last"]
