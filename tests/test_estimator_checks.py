"""The estimators against scikit-learn's contract and XGBoost's interface."""

import inspect
import subprocess
import sys

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.datasets import make_classification
from sklearn.exceptions import NotFittedError
from sklearn.metrics import accuracy_score, classification_report, confusion_matrix
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import check_estimator

import gpuboost as gb
from gpuboost.backends import DeviceError
from tests.support import assert_same_trees, low_cardinality

X, Y = low_cardinality(200)
NAMES = ["XGBModel", "XGBRegressor", "XGBClassifier", "XGBRanker"]
NAMES += ["XGBRFRegressor", "XGBRFClassifier"]
TIES = (
    "Gradients are rounded to float32 after weighting, so a weight of 3 and three copies of a row "
    "differ by an ulp. The check's 15 rows have splits of equal gain, and that ulp picks one."
)


@pytest.mark.parametrize(
    ("kind", "expected"),
    [
        (gb.GPUBoostRegressor, {}),
        (
            gb.GPUBoostClassifier,
            {
                "check_sample_weight_equivalence_on_dense_data": TIES,
                "check_sample_weight_equivalence_on_sparse_data": TIES,
            },
        ),
    ],
)
def test_check_estimator(kind, expected):
    results = check_estimator(kind(n_estimators=5), expected_failed_checks=expected, on_skip=None)
    assert sum(result["status"] == "passed" for result in results) > 50


def test_weights_that_round_exactly_equal_repeated_rows():
    rng = np.random.default_rng(0)
    x, y, weight = rng.random((15, 30)), np.arange(15) % 3, rng.choice([0, 1, 2, 4], 15)
    weighted = gb.XGBClassifier(n_estimators=5).fit(x, y, weight)
    repeated = gb.XGBClassifier(n_estimators=5).fit(x.repeat(weight, axis=0), y.repeat(weight))
    np.testing.assert_allclose(weighted.predict_proba(x), repeated.predict_proba(x), rtol=1e-7)


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("name", NAMES)
def test_xgboosts_interface_is_there(xgboost, name):
    ours, theirs = getattr(gb, name), getattr(xgboost, name)
    defaults = ours().get_params()
    for key, value in theirs().get_params().items():
        np.testing.assert_equal(defaults[key], value, err_msg=key)
    for key, member in inspect.getmembers(theirs):
        if not key.startswith("_"):
            assert hasattr(ours, key), key
            if inspect.isfunction(member) and not key.endswith("_request"):
                wanted = inspect.signature(member).parameters
                assert set(wanted) <= set(inspect.signature(getattr(ours, key)).parameters), key


@pytest.mark.parametrize("name", NAMES)
def test_extra_parameters_survive_clone_and_set_params(name):
    model = getattr(gb, name)(max_depth=2, rate_drop=0.1).set_params(skip_drop=0.5)
    assert repr(clone(model)) == f"{name}(max_depth=2, rate_drop=0.1, skip_drop=0.5)"
    assert model.get_xgb_params()["skip_drop"] == 0.5
    assert make_pipeline(model).steps[0][0] == name.lower()


def test_a_subclass_keeps_its_own_arguments():
    class Shifted(gb.XGBRegressor):
        def __init__(self, shift=0, **kwargs):
            super().__init__(**kwargs)
            self.shift = shift

    model = clone(Shifted(3, n_estimators=1)).fit(X, Y)
    assert (model.shift, model.get_booster().num_boosted_rounds()) == (3, 1)


def test_an_estimator_trains_as_train_does():
    model = gb.XGBRegressor(n_estimators=3, subsample=0.7, random_state=5, reg_gamma=0.5, alpha=1)
    native = gb.train(model.get_xgb_params(), gb.DMatrix(X, Y), 3)
    assert_same_trees(model.fit(X, Y).get_booster(), native)
    assert native._params.gamma == 1


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"max_dept": 3}, "nearest valid one is 'max_depth'"),
        ({"n_estimators": -1}, "n_estimators must be an integer"),
        ({"n_estimators": 2.5}, "n_estimators must be an integer"),
    ],
)
def test_bad_parameters_leave_the_estimator_unfitted(params, message):
    model = gb.XGBRegressor(**params)
    with pytest.raises(ValueError, match=message):
        model.fit(X, Y)
    with pytest.raises(NotFittedError):
        model.predict(X)


def test_a_three_class_program_written_for_xgboost():
    import matplotlib.pyplot as plt

    x, y = make_classification(2000, 10, n_informative=5, n_classes=3, random_state=42)
    x, x_test, y, y_test = train_test_split(x, y, test_size=0.3, stratify=y, random_state=42)
    model = gb.XGBClassifier(
        n_estimators=200,
        max_depth=4,
        learning_rate=0.1,
        objective="multi:softmax",
        num_class=3,
        random_state=42,
    ).fit(x, y)
    predicted = model.predict(x_test)
    axes = gb.plot_importance(
        model, importance_type="weight", max_num_features=10, height=0.8, color="purple"
    )
    plt.close(axes.figure)

    accuracy = accuracy_score(y_test, predicted)
    assert accuracy > 0.8  # Over six splits, 0.83 to 0.87; XGBoost has 0.845 to 0.863.
    assert confusion_matrix(y_test, predicted).trace() == round(600 * accuracy)
    assert {"0", "1", "2"} < classification_report(y_test, predicted, output_dict=True).keys()
    assert len(axes.patches) == 10


def test_importing_and_fitting_on_the_cpu_start_no_cuda():
    program = (
        "import sys, gpuboost, gpuboost.integration\n"
        "assert 'sklearn' not in sys.modules\n"
        "model = gpuboost.XGBClassifier(n_estimators=1, device='cpu').fit([[0], [1]], ['a', 'b'])\n"
        "model.predict([[0]])\n"
        "assert not {'cupy', 'xgboost', 'optuna', 'mlflow'} & sys.modules.keys()"
    )
    assert subprocess.run([sys.executable, "-c", program], check=False).returncode == 0


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_falls_back_or_is_told_to_spawn(cuda):
    from multiprocessing import get_context

    def child(pipe):
        model = gb.XGBRegressor(n_estimators=1, max_depth=2)
        pipe.send(model.fit(X, Y).predict(X))
        try:
            model.set_params(device="cuda").fit(X, Y)
        except DeviceError as error:
            pipe.send(str(error))

    expected = gb.XGBRegressor(n_estimators=1, max_depth=2, device="cuda").fit(X, Y).predict(X)
    context = get_context("fork")
    ours, theirs = context.Pipe()
    process = context.Process(target=child, args=(theirs,), daemon=True)
    process.start()
    process.join(60)
    assert process.exitcode == 0
    theirs.close()
    np.testing.assert_array_equal(ours.recv(), expected)
    assert "spawn" in ours.recv()


def test_a_pickle_that_kept_a_parameter_in_kwargs_has_it_by_name():
    state = gb.XGBRFRegressor(eta=0.2).__getstate__()
    del state["one_drop"], state["subsample"]
    model = gb.XGBRFRegressor.__new__(gb.XGBRFRegressor)
    model.__setstate__(state | {"kwargs": {"eta": 0.2, "one_drop": True}})
    assert (model.one_drop, model.subsample, model.kwargs) == (True, 0.8, {"eta": 0.2})
