"""The functions of `xgboost.collective`, alone and inside a fit on Dask."""

import dask.array as da
import numpy as np
from distributed import Client

import gpuboost as gb
from gpuboost import collective
from gpuboost.collective import Op
from tests.support import low_cardinality


def test_outside_a_fit_there_is_one_worker():
    assert (collective.get_rank(), collective.get_world_size()) == (0, 1)
    assert not collective.is_distributed()
    assert collective.broadcast("word", 0) == "word"
    values = np.arange(6, dtype=np.int8).reshape(2, 3)
    np.testing.assert_array_equal(collective.allreduce(values, Op.SUM), values, strict=True)


class Talk(gb.callback.TrainingCallback):
    def after_training(self, model):
        rank = collective.get_rank()
        combined = [collective.allreduce(np.array([5 + rank]), op).item() for op in Op]
        model.set_attr(heard=str([collective.broadcast(rank, 1), *combined]))
        return model


def count_rows(predictions, data):
    return "rows", collective.allreduce(np.array([len(predictions)]), Op.SUM).item()


def test_callbacks_and_metrics_reach_the_other_workers():
    x, y = low_cardinality(100)
    options = {"processes": False, "dashboard_address": None, "host": "127.0.0.1"}
    with Client(n_workers=2, threads_per_worker=1, protocol="tcp", **options) as client:
        data = gb.dask.DaskDMatrix(client, da.from_array(x, (50, -1)), da.from_array(y, 50))
        result = gb.dask.train(
            client,
            {"device": "cpu"},
            data,
            1,
            evals=[(data, "train")],
            callbacks=[Talk()],
            custom_metric=count_rows,
            coll_cfg=collective.Config(timeout=60),
        )
    assert result["booster"].attr("heard") == str([1, 6, 5, 11, 5 & 6, 5 | 6, 5 ^ 6])
    assert result["history"]["train"]["rows"] == [100]
