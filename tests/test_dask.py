"""Fits on a cluster of three worker processes give the single-process model, or a clear error."""

import os
import pickle
import signal
import sys
import time
from itertools import pairwise
from multiprocessing import forkserver

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import psutil
import pytest
from distributed import Client, LocalCluster
from sklearn.metrics import roc_auc_score

import gpuboost as gb
from gpuboost import dask as gbd
from gpuboost.callback import TrainingCallback, TrainingCheckPoint
from gpuboost.dask import comms
from gpuboost.dask.partitions import divide
from tests.batches import SAMPLED, mixed_frame
from tests.support import assert_same_trees, low_cardinality

PARAMS = SAMPLED | {"device": "cpu"}
BORDERS = [0, 0, 1, 330, 330, 600, 650, 900, 900]  # Uneven partitions, three of them empty.


@pytest.fixture(scope="module")
def client():
    options = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": 50}
    # Workers fork from one server, so the libraries are imported once rather than by each.
    forkserver.set_forkserver_preload(["dask.dataframe", "gpuboost.dask.estimators"])
    forkserver.ensure_running()
    settings = {"multiprocessing-method": "forkserver", "profile.enabled": False}
    with (
        dask.config.set({f"distributed.worker.{name}": value for name, value in settings.items()}),
        LocalCluster(n_workers=3, threads_per_worker=1, **options) as cluster,
        Client(cluster) as client,
    ):
        yield client


def spread(values, borders=BORDERS):
    if isinstance(values, np.ndarray):
        return da.from_array(values, (tuple(np.diff(borders)), *values.shape[1:]))
    parts = [dask.delayed(values.iloc[start:stop]) for start, stop in pairwise(borders)]
    return dd.from_delayed(parts, values.iloc[:0])


def on_cluster(client, x, y, borders=BORDERS, **info):
    workers = info.pop("workers", None)
    info = {name: spread(values, borders) for name, values in info.items()}
    return gbd.DaskDMatrix(client, spread(x, borders), spread(y, borders), workers=workers, **info)


def assert_idle_and_usable(client):
    assert not any(client.run(lambda: len(comms._mailboxes)).values())
    x, y = low_cardinality(900)
    booster = gbd.train(client, PARAMS, on_cluster(client, x, y), 1)["booster"]
    assert_same_trees(booster, gb.train(PARAMS, gb.DMatrix(x, y), 1))


@pytest.mark.parametrize("n_workers", [1, 2, 3])
def test_any_number_of_workers_gives_the_same_model_and_scores(client, n_workers):
    x, y, weight = mixed_frame(900)
    params, log = PARAMS | {"eta": 1.5, "eval_metric": ["mae", "rmse"]}, {}
    options = {"early_stopping_rounds": 2, "verbose_eval": False}
    local = [(gb.DMatrix(x, y, weight=weight), "train"), (gb.DMatrix(x[:50], -y[:50]), "test")]
    expected = gb.train(params, local[0][0], 20, local, evals_result=log, **options)

    workers = sorted(client.nthreads(), reverse=True)[:n_workers]
    dtrain = on_cluster(client, x, y, weight=weight, workers=workers)
    assert all(dtrain.runs(n_workers))
    evals = [(dtrain, "train"), (on_cluster(client, x[:50], -y[:50], [0, 50]), "test")]
    result = gbd.train(client, params, dtrain, 20, evals=evals, **options)

    assert_same_trees(result["booster"], expected)
    assert result["history"] == log
    assert result["booster"].best_iteration == expected.best_iteration < 17


@pytest.mark.parametrize(
    "params",
    [
        {"objective": "multi:softprob", "num_class": 3, "eval_metric": "auc", "max_depth": 6},
        {"objective": "reg:quantileerror", "quantile_alpha": [0.2, 0.8]},
        {"sampling_method": "gradient_based", "min_child_samples": 9, "rate_drop": 0.5},
        {"objective": "rank:ndcg", "grow_policy": "lossguide", "max_leaves": 5},
        {"memory_limit": "100KB", "max_depth": 1, "max_bin": 8},
    ],
    ids=["softmax", "quantiles", "dart", "queries-across-partitions", "paged"],
)
def test_options_give_the_single_process_model(client, params):
    x = np.random.default_rng(0).random((900, 200 if "memory_limit" in params else 12))
    y, log = np.floor(x[:, :3].sum(axis=1)), {}
    info = {"qid": np.arange(900) // 20} if params.get("objective") == "rank:ndcg" else {}
    local, dtrain = gb.DMatrix(x, y, **info), on_cluster(client, x, y, **info)
    whole = PARAMS | params | {"memory_limit": None}
    expected = gb.train(whole, local, 2, [(local, "a")], evals_result=log, verbose_eval=False)
    result = gbd.train(client, PARAMS | params, dtrain, 2, evals=[(dtrain, "a")])
    assert_same_trees(result["booster"], expected)
    assert result["history"] == log


def test_custom_functions_see_what_they_would_in_one_process(client, capfd):
    x, y = low_cardinality(900)
    options = {
        "obj": lambda margin, data: (margin - data.get_label(), np.ones(len(margin))),
        "custom_metric": lambda margin, data: ("area", roc_auc_score(data.get_label(), margin)),
    }
    local, dtrain, log = gb.DMatrix(x, y > 0), on_cluster(client, x, y > 0), {}
    expected = gb.train(PARAMS, local, 2, [(local, "a")], evals_result=log, **options)
    lines = capfd.readouterr().out
    result = gbd.train(client, PARAMS, dtrain, 2, evals=[(dtrain, "a")], **options)
    assert_same_trees(result["booster"], expected)
    assert result["history"] == log
    assert lines in (printed := capfd.readouterr().out)
    assert printed.count("a-area") == 2


def acting(action):
    """Return a callback that calls `action` on the second worker, after its fourth round."""

    class Act(TrainingCallback):
        def after_iteration(self, model, epoch, evals_log):
            return model.worker_rank == 1 and epoch == 3 and action()

    return Act()


def test_one_workers_callback_stops_all(client):
    dtrain = on_cluster(client, *low_cardinality(900))
    result = gbd.train(client, PARAMS, dtrain, 50, callbacks=[acting(lambda: True)])
    assert result["booster"].num_boosted_rounds() == 4


def test_one_workers_error_reaches_the_caller(client):
    x, y = low_cardinality(900)
    with pytest.raises(ZeroDivisionError):
        gbd.train(client, PARAMS, on_cluster(client, x, y), 50, callbacks=[acting(lambda: 1 / 0)])
    y[-1] = np.nan
    with pytest.raises(ValueError, match=r"label must be finite, but row 299 (?s:.*) row 600 of"):
        gbd.train(client, PARAMS, on_cluster(client, x, y))
    assert_idle_and_usable(client)


@pytest.mark.parametrize(
    "params, message",
    [
        ({"tree_method": "exact"}, "tree_method='exact'"),
        ({"tree_method": "approx"}, "tree_method='approx'"),
        ({"device": "cuda:1"}, "each worker has its own GPU"),
        ({"max_bin": 9}, "was built with 16"),
    ],
)
def test_what_cannot_be_distributed_is_refused_by_name(client, params, message):
    x, y = map(spread, low_cardinality(900))
    with pytest.raises(ValueError, match=message):
        gbd.train(client, PARAMS | params, gbd.DaskQuantileDMatrix(client, x, y, max_bin=16))


def test_unusable_collections_are_refused(client):
    x, y, _ = mixed_frame(900)
    halves = spread(x, [0, 450, 900])
    with pytest.raises(ValueError, match="label has 8 partitions, but data has 2"):
        gbd.DaskDMatrix(client, halves, spread(y))
    with pytest.raises(ValueError, match=r"Partition \d has \d+ rows of label, but 450"):
        gbd.DaskDMatrix(client, halves, spread(y, [0, 400, 900]))
    with pytest.raises(ValueError, match="in different orders"):
        gbd.DaskDMatrix(client, spread(x, [0, 900]), spread(pd.Series(y)[::-1], [0, 900]))
    with pytest.raises(TypeError, match="label must be a Dask array, frame or series"):
        gbd.DaskDMatrix(client, halves, y)
    with pytest.raises(ValueError, match="the limit is 4,294,967,296"):
        gbd.DaskDMatrix(client, da.zeros((2**32 + 1, 1), chunks=2**26))
    with pytest.raises(ValueError, match="give each row's qid"):
        gbd.DaskDMatrix(client, halves, group=[900])


def test_runs_are_even_and_keep_queries_whole():
    assert divide([5, 5, 5, 5, 20], 2) == [slice(0, 4), slice(4, 5)]
    assert divide([5] * 4, 2, [True, True, False, False]) == [slice(0, 1), slice(1, 4)]
    assert divide([7], 3) == [slice(0, 0), slice(0, 1), slice(1, 1)]


def test_predictions_keep_order_shape_and_index(client):
    x, y, weight = mixed_frame(900)
    x.index = np.arange(900)[::-1] * 2
    booster = gb.train(PARAMS, gb.DMatrix(x, y), 3)
    expected = booster.inplace_predict(x)

    series = gbd.predict(client, {"booster": booster}, spread(x)).compute()
    pd.testing.assert_series_equal(series, pd.Series(expected, x.index, name="prediction"))
    with_margin = booster.inplace_predict(x, base_margin=weight)
    for lazy in (
        gbd.predict(client, booster, on_cluster(client, x, y, base_margin=weight)),
        gbd.inplace_predict(client, booster, spread(x), base_margin=spread(weight)),
    ):
        np.testing.assert_array_equal(lazy.compute(), with_margin)
    pairs = gbd.predict(client, booster, spread(x), pred_interactions=True)
    assert pairs.shape[1:] == (5, 5)
    np.testing.assert_allclose(pairs.sum(axis=(1, 2)).compute(), expected)


def test_the_classifier_finds_classes_across_partitions(client):
    x, y = low_cardinality(900)
    labels = np.where(np.arange(900) > 880, "late", np.where(y > 0, "high", "low"))
    options = {"n_estimators": 3, "early_stopping_rounds": 2, **PARAMS}
    expected = gb.XGBClassifier(**options).fit(x, labels)
    model = gbd.DaskXGBClassifier(**options)
    model.client = client
    model = pickle.loads(pickle.dumps(model.fit(spread(x), spread(labels))))

    assert_same_trees(model.get_booster(), expected.get_booster())
    np.testing.assert_array_equal(model.predict(spread(x)).compute(), expected.predict(x))
    np.testing.assert_array_equal(model.predict_proba(spread(x)), expected.predict_proba(x))
    np.testing.assert_array_equal(model.predict_proba(x), expected.predict_proba(x))
    assert model.score(spread(x), spread(labels)) == expected.score(x, labels)


@pytest.mark.parametrize("name", ["XGBRegressor", "XGBRFRegressor", "XGBRFClassifier", "XGBRanker"])
def test_estimators_equal_their_local_twins(client, name):
    x, y, _ = mixed_frame(900)
    x = x.assign(qid=np.arange(900) // 20) if name == "XGBRanker" else x
    y = pd.Series(y > 0, dtype=int)
    options = {"n_estimators": 2, "max_depth": 3, "device": "cpu"}
    expected = getattr(gb, name)(**options).fit(x, y, eval_set=[(x, y)], verbose=False)
    data = spread(x), spread(y)
    model = getattr(gbd, f"Dask{name}")(**options).fit(*data, eval_set=[data], verbose=False)
    assert model.evals_result() == expected.evals_result()
    np.testing.assert_array_equal(model.apply(data[0]).compute(), expected.apply(x))
    assert model.score(*data) == expected.score(x, y)


@pytest.mark.parametrize("key", ["groups", "time"])
def test_split_keys_and_class_weights_span_the_workers(client, key):
    x, y = low_cardinality(900)
    frame, labels = pd.DataFrame(x, columns=list("abcdef")), pd.Series(np.where(y > 1, "hi", "lo"))
    params = {"n_estimators": 3, "early_stopping_rounds": 3, "class_weight": "balanced"}
    local = gb.XGBClassifier(**params).fit(frame, labels, **{key: "f"})
    for given in ("f", spread(frame.f)):
        model = gbd.DaskXGBClassifier(**params).fit(spread(frame), spread(labels), **{key: given})
        assert_same_trees(model.get_booster(), local.get_booster())
        assert model.evals_result() == local.evals_result()


def test_a_fit_opens_no_port(client):
    def listening():
        sockets = psutil.Process().net_connections()
        return {each.laddr for each in sockets if each.status == psutil.CONN_LISTEN}

    before = set().union(*client.run(listening).values())
    check = acting(lambda: not listening() <= before)
    dtrain = on_cluster(client, *low_cardinality(900))
    assert gbd.train(client, PARAMS, dtrain, 5, callbacks=[check])["booster"]._model.n_rounds == 5


def test_a_silent_worker_is_an_error(client):
    dtrain = on_cluster(client, *low_cardinality(900))
    process_ids = client.run(os.getpid)
    freeze = acting(lambda: os.kill(os.getpid(), signal.SIGSTOP))
    try:
        with (
            dask.config.set({"gpuboost.timeout": 4}),
            pytest.raises(gbd.WorkerLost, match="did not answer for 4 s"),
        ):
            gbd.train(client, PARAMS, dtrain, 50, callbacks=[freeze])
    finally:
        os.kill(process_ids[sorted(process_ids)[1]], signal.SIGCONT)


def test_a_killed_worker_is_an_error_and_the_fit_resumes(client, tmp_path):
    x, y, _ = mixed_frame(900)
    dtrain = on_cluster(client, x, y)
    kill = acting(lambda: os.kill(os.getpid(), signal.SIGKILL))
    started = time.monotonic()
    with pytest.raises(gbd.WorkerLost, match="no model"):
        gbd.train(
            client, PARAMS, dtrain, 6, callbacks=[TrainingCheckPoint(tmp_path, interval=2), kill]
        )
    assert time.monotonic() - started < 30

    assert [path.name for path in tmp_path.iterdir()] == ["model_2.ubj"]
    resumed = gbd.train(client, PARAMS, dtrain, 3, xgb_model=tmp_path / "model_2.ubj")["booster"]
    assert_same_trees(resumed, gb.train(PARAMS, gb.DMatrix(x, y), 6))
    assert_idle_and_usable(client)


@pytest.mark.parametrize("predict", [gbd.predict, gbd.inplace_predict])
def test_prediction_can_be_stepped_through_in_a_debugger(client, predict):
    def read_variables(frame, event, argument):
        return read_variables if frame.f_locals is not None else None

    x, y = low_cardinality(20)
    booster, before = gb.train(PARAMS, gb.DMatrix(x, y), 1), sys.gettrace()
    sys.settrace(read_variables)
    try:
        lazy = predict(client, booster, da.from_array(x))
    finally:
        sys.settrace(before)
    np.testing.assert_array_equal(lazy.compute(), booster.inplace_predict(x))
