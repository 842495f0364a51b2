"""`import xgboost` gives gpuboost, in every process of a program."""

import subprocess
import sys

import pytest

from tests.accelerated import environment, python, python_without_xgboost, run

NOTE = "gpuboost.accel: gpuboost"


@pytest.fixture(params=["beside XGBoost", "alone"])
def interpreter(request, tmp_path):
    if request.param == "beside XGBoost":
        return sys.executable
    alone = python_without_xgboost(tmp_path / "env")
    failed = python(tmp_path, "-c", "import xgboost", interpreter=alone, status=1)
    assert "No module named 'xgboost'" in failed.stderr
    return alone


def test_xgboosts_modules_and_version_are_answered(tmp_path, interpreter):
    program = """
        from xgboost.sklearn import XGBClassifier
        import importlib.metadata, importlib.util, sys
        import gpuboost, xgboost as xgb, xgboost.dask
        from xgboost import *
        from xgboost.callback import EarlyStopping
        from xgboost.core import XGBoostError

        assert xgb.__version__ == importlib.metadata.version("xgboost") == "3.4.1"
        assert gpuboost.__version__ != "3.4.1"
        assert (train, XGBClassifier) == (gpuboost.train, gpuboost.XGBClassifier)
        for name in "callback collective config core dask plotting sklearn training".split():
            assert getattr(xgb, name) is sys.modules["xgboost." + name] is getattr(gpuboost, name)
            assert getattr(xgb, name).__spec__.name == "gpuboost." + name
        assert importlib.util.find_spec("xgboost.spark") is None
        assert XGBClassifier(n_estimators=5).fit(X, TWO).score(X, TWO) > 0.9
        gpuboost.accel.install()
    """
    assert run(tmp_path, program, interpreter=interpreter).stderr.count(NOTE) == 1


@pytest.mark.parametrize("start", [["tools/job.py"], ["-m", "tools.job"]], ids=" ".join)
def test_a_program_starts_as_it_does_under_python(tmp_path, start):
    (tmp_path / "tools").mkdir()
    (tmp_path / "tools/job.py").write_text(
        "import os, sys\n"
        "print(__name__, __file__, os.path.abspath(sys.argv[0]), sys.argv[1:], sys.path[0])\n"
        "print(sys.modules['__main__'].__file__)\n"
        "sys.exit(3)"
    )
    plain, accelerated = (
        python(tmp_path, *prefix, *start, "-m", "--help", "a b", status=3).stdout
        for prefix in ([], ["-m", "gpuboost.accel"])
    )
    assert accelerated == plain


@pytest.mark.parametrize(
    ("words", "message"), [([], "usage"), (["-m"], "usage"), (["absent.py"], "no file 'absent.py'")]
)
def test_a_wrong_command_is_explained(tmp_path, words, message):
    assert message in python(tmp_path, "-m", "gpuboost.accel", *words, status=2).stderr


def test_the_notebook_extension(tmp_path):
    program = """
        from IPython.core.interactiveshell import InteractiveShell
        import os
        os.environ["IPYTHONDIR"] = os.getcwd()
        shell = InteractiveShell.instance()
        shell.run_cell("%load_ext gpuboost.accel").raise_error()
        import gpuboost, xgboost
        assert xgboost.train is gpuboost.train
    """
    assert NOTE in run(tmp_path, program, accelerated=False).stderr


def test_it_refuses_after_xgboost_and_changes_nothing(tmp_path):
    program = """
        import os, pytest, xgboost, gpuboost.accel
        before = dict(os.environ)
        with pytest.raises(RuntimeError, match="XGBoost was imported before"):
            gpuboost.accel.install()
        assert not gpuboost.accel.is_installed() and os.environ == before
    """
    assert NOTE not in run(tmp_path, program, accelerated=False).stderr


def test_child_processes_are_accelerated_and_keep_their_sitecustomize(tmp_path, interpreter):
    (tmp_path / "site").mkdir()
    (tmp_path / "site/sitecustomize.py").write_text("print('own site')")
    program = """
        import multiprocessing, os, subprocess, sys
        import joblib

        def trainer(_=None):
            import xgboost
            return xgboost.train.__module__

        if __name__ == "__main__":
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                assert pool.apply(trainer) == "gpuboost.training"
            assert joblib.Parallel(2)([joblib.delayed(trainer)()]) == ["gpuboost.training"]
            startup, rest = os.environ["PYTHONPATH"].split(os.pathsep, 1)
            os.environ["PYTHONPATH"] = os.pathsep.join([startup, "site", rest])
            inner = "import xgboost; print(xgboost.train.__module__)"
            outer = f"import subprocess, sys; subprocess.run([sys.executable, '-c', {inner!r}])"
            said = subprocess.check_output([sys.executable, "-u", "-c", outer], text=True)
            assert said.splitlines() == ["own site", "own site", "gpuboost.training"], said
    """
    assert run(tmp_path, program, interpreter=interpreter).stderr.count(NOTE) == 1


def test_a_child_in_another_environment_is_left_alone(tmp_path):
    other = python_without_xgboost(tmp_path / "env")
    program = f"""
        import subprocess
        done = subprocess.run([{str(other)!r}, "-c", "import xgboost"], capture_output=True)
        assert done.stderr.startswith(b"Traceback") and b"No module named 'xgboost'" in done.stderr
    """
    run(tmp_path, program)


DASK_JOB = """
    import dask.array as da, xgboost as xgb, xgboost.dask

    def trainer():
        return xgb.train.__module__

    assert set(client.run(trainer).values()) == {"gpuboost.training"}
    x, y = da.from_array(X, (150, -1)), da.from_array(Y, 150)
    model = xgb.dask.train(client, {}, xgb.dask.DaskDMatrix(client, x, y), 2)["booster"]
    expected = xgb.train({}, xgb.DMatrix(X, Y), 2).inplace_predict(X)
    assert (xgb.dask.predict(client, model, x).compute() == expected).all()
    client.close()
"""


def test_the_workers_of_a_local_cluster(tmp_path, interpreter):
    program = """
from distributed import Client
if __name__ == "__main__":
    client = Client(n_workers=1, threads_per_worker=1, host="127.0.0.1", dashboard_address=None)
"""
    assert run(tmp_path, program + DASK_JOB, interpreter=interpreter).stderr.count(NOTE) == 1


@pytest.fixture
def cluster(tmp_path):
    """The address of a cluster that was started without the accelerator."""
    program = (
        "from distributed import LocalCluster\n"
        "cluster = LocalCluster(n_workers=1, processes=False, protocol='tcp', host='127.0.0.1',"
        " dashboard_address=None)\n"
        "print(cluster.scheduler_address, flush=True); input()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    command = [sys.executable, "-c", program]
    with subprocess.Popen(command, cwd=tmp_path, env=environment(), **pipes) as process:
        yield process.stdout.readline().strip()
        process.kill()


@pytest.mark.parametrize("steps", ["install(); {connect}", "{connect}; install()"])
def test_a_cluster_that_was_already_running(tmp_path, cluster, steps):
    connect = f"from distributed import Client; client = Client({cluster!r})"
    program = f"from gpuboost.accel import install\n{steps.format(connect=connect)}\nif True:"
    run(tmp_path, program + DASK_JOB, accelerated=False)


def test_a_cluster_that_has_imported_xgboost_is_reported(tmp_path, cluster):
    program = f"""
        import gpuboost.accel, pytest
        from distributed import Client

        client = Client({cluster!r})
        client.run(lambda: __import__("xgboost").__version__)
        with pytest.warns(RuntimeWarning, match="XGBoost was imported before.*restart the workers"):
            gpuboost.accel.install()
        assert client.submit(abs, -1).result() == 1
    """
    run(tmp_path, program, accelerated=False)


SAVE = """
    import joblib, pandas as pd, xgboost as xgb

    frame = pd.DataFrame(X, columns=list("abcd")).assign(d=pd.Categorical(X[:, 3].astype(str)))
    stop = xgb.callback.EarlyStopping(rounds=1)
    models = [
        xgb.XGBClassifier(n_estimators=3).fit(frame, TWO),
        xgb.XGBClassifier(n_estimators=3, max_depth=2).fit(frame, THREE),
        xgb.XGBRegressor(learning_rate=1, callbacks=[stop]).fit(
            frame[:200], Y[:200], eval_set=[(frame[200:], Y[200:])]
        ),
        xgb.XGBRanker(n_estimators=3).fit(frame, THREE, qid=np.arange(300) // 30),
        xgb.XGBRFRegressor(n_estimators=3).fit(frame, Y),
        xgb.XGBRegressor(n_estimators=3, objective="reg:quantileerror", quantile_alpha=[0.2, 0.8])
        .fit(frame, Y),
    ]
    booster = xgb.train({"objective": "count:poisson", "max_depth": 1},
                        xgb.DMatrix(frame, THREE), 3)
    booster.save_model("model.json")
    expected = [each.predict(frame) for each in models], booster.inplace_predict(frame)
    joblib.dump((frame, models, booster, xgb.XGBRegressor(max_depth=2), expected), "models.pkl")
"""
OPEN = """
    import joblib, xgboost as xgb
    from sklearn.base import clone

    frame, models, booster, unfitted, expected = joblib.load("models.pkl")
    for model, predictions in zip(models, expected[0]):
        np.testing.assert_allclose(model.predict(frame), predictions, atol=1e-5)
    assert list(models[1].classes_) == [0, 1, 2]
    assert models[1].predict_proba(frame).shape == (300, 3)
    assert clone(models[1]).fit(frame, TWO).max_depth == unfitted.fit(X, Y).max_depth == 2
    assert clone(models[5]).fit(X, Y).predict(X).shape == (300, 2)
    for each in (booster, xgb.Booster(model_file="model.json")):
        np.testing.assert_allclose(each.inplace_predict(frame), expected[1], rtol=1e-5)
    booster.update(xgb.DMatrix(frame, THREE), 3)
    assert booster.get_dump()[3].count("leaf") == 2
"""


def test_what_is_saved_under_it_opens_in_xgboost_alone(xgboost, tmp_path):
    run(tmp_path, SAVE)
    run(tmp_path, OPEN)
    run(tmp_path, OPEN + "    import sys; assert 'gpuboost' not in sys.modules", accelerated=False)


def test_what_xgboost_saved_opens_under_it(xgboost, tmp_path):
    run(tmp_path, SAVE, accelerated=False)
    run(tmp_path, OPEN)
