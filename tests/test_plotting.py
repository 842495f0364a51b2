"""Importances, `explain`, and the figures."""

import itertools
import subprocess
import sys

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import make_classification
from sklearn.metrics import accuracy_score, confusion_matrix
from sklearn.model_selection import train_test_split

import gpuboost as gb
from gpuboost.explain.drawing import shorten, text_width
from gpuboost.explain.importance import IMPORTANCE_TYPES, feature_importances
from tests.support import fit, low_cardinality

NAMES = [r"$\frac{a$", '<b>"it\'s"</b>', "_größe\\n", "x" * 300]


@pytest.fixture(autouse=True)
def figures():
    plt.switch_backend("agg")
    yield
    plt.close("all")


@pytest.fixture(scope="module")
def frame():
    x, y = low_cardinality(300, 4, missing=0.05)
    table = pd.DataFrame(x, columns=["a", "b", "c", "kind"])
    table["kind"] = pd.Categorical(np.where(x[:, 3] == x[:, 3], np.where(y > 0, "p", "q"), None))
    return table, y


@pytest.fixture(scope="module")
def named():
    return fit(*low_cardinality(300, 4), {"max_depth": 4}, feature_names=NAMES)


def drawn_texts(ax):
    ax.figure.draw_without_rendering()  # Broken math syntax raises here.
    return [text.get_text() for text in ax.texts]


@pytest.mark.parametrize("importance_type", IMPORTANCE_TYPES)
def test_importances_are_xgboosts(xgboost, importance_type):
    x, y = low_cardinality()
    x[:, 4] = 0
    theirs = xgboost.XGBClassifier(n_estimators=3, importance_type=importance_type)
    theirs.fit(x, np.digitize(y, [-1, 1]))
    ours = gb.Booster(model_file=theirs.get_booster().save_raw())
    scores = ours.get_score(importance_type=importance_type)
    assert "f4" not in scores
    wanted = theirs.get_booster().get_score(importance_type=importance_type)
    assert scores == pytest.approx(wanted, rel=1e-5)  # XGBoost sums in float32.
    shares = feature_importances(ours._model, importance_type)
    np.testing.assert_allclose(shares, theirs.feature_importances_, rtol=1e-5)


def test_importances_without_a_split_are_zero():
    booster = fit(np.ones((9, 2)), np.arange(9))
    assert booster.get_score() == {}
    np.testing.assert_array_equal(feature_importances(booster._model), [0, 0])
    with pytest.raises(ValueError, match="no tree has a split"):
        gb.plot_importance(booster)
    with pytest.raises(ValueError, match="total_cover, not 'shap'"):
        booster.get_score(importance_type="shap")


def test_linear_importances_keep_their_signs():
    x = np.random.default_rng(0).normal(size=(200, 2))
    booster = fit(x, x @ [1, -3], {"booster": "gblinear"}, rounds=50)
    assert booster.get_score() == pytest.approx({"f0": 1, "f1": -3})
    np.testing.assert_allclose(feature_importances(booster._model), [0.25, -0.75], rtol=1e-6)
    low, high = gb.plot_importance(booster).get_xlim()
    assert low < -3 < 1 < high


def test_a_feature_map_names_the_scores(tmp_path):
    (tmp_path / "map").write_text("0 height q\n")
    assert list(fit(*low_cardinality(50, 1)).get_score(tmp_path / "map")) == ["height"]


def test_plot_importance_takes_xgboosts_arguments():
    given = plt.subplots()[1]
    ax = gb.plot_importance(
        {"a": 0.5, "b": 3, "c": 2}, ax=given, max_num_features=2, xlim=(0, 9), title=None,
        xlabel="Score", values_format="{v:.1f}",
    )  # fmt: skip
    assert ax is given
    assert [label.get_text() for label in ax.get_yticklabels()] == ["c", "b"]
    assert [bar.get_width() for bar in ax.patches] == [2, 3]
    assert drawn_texts(ax) == ["2.0", "3.0"]
    assert (ax.get_xlim(), ax.get_title(), ax.get_xlabel()) == ((0, 9), "", "Score")


def test_a_classification_program_runs_through_its_plot():
    x, y = make_classification(
        2000, 10, n_informative=5, n_redundant=2, n_classes=3, random_state=42
    )
    x, x_test, y, y_test = train_test_split(x, y, test_size=0.3, stratify=y, random_state=42)
    model = gb.XGBClassifier(
        n_estimators=200, max_depth=4, learning_rate=0.1, objective="multi:softmax", num_class=3,
        random_state=42,
    ).fit(x, y)  # fmt: skip
    predicted = model.predict(x_test)
    assert accuracy_score(y_test, predicted) > 0.8
    assert confusion_matrix(y_test, predicted).shape == (3, 3)
    ax = gb.plot_importance(
        model, importance_type="weight", max_num_features=10, height=0.8, color="purple"
    )
    scores = model.get_booster().get_score()
    assert [bar.get_width() for bar in ax.patches] == sorted(scores.values())
    assert ax.patches[0].get_height() == pytest.approx(0.8)


@pytest.mark.filterwarnings("error")
def test_names_are_drawn_as_text(named):
    ax = gb.plot_importance(named)
    drawn_texts(ax)
    assert {label.get_text() for label in ax.get_yticklabels()} == set(map(shorten, NAMES))
    texts = drawn_texts(gb.plot_tree(named))
    assert all(any(text.startswith(name) for text in texts) for name in NAMES[:3])
    ax = gb.plot_metric({name: {NAMES[0]: [1, 2]} for name in NAMES[:3]})
    drawn_texts(ax)
    assert [text.get_text() for text in ax.get_legend().get_texts()] == NAMES[:3]


def test_long_names_keep_both_ends():
    assert shorten("a\nb") == "a b"
    for middle in ("-", "語"):
        short = shorten(f"start{middle * 99}end", 20)
        assert (short[:5], short[-3:], text_width(short) <= 20) == ("start", "end", True)


@pytest.mark.parametrize("rankdir", ["TB", "LR"])
def test_a_tree_shows_every_node_apart_from_the_others(named, rankdir):
    ax = gb.plot_tree(named, tree_idx=1, rankdir=rankdir, with_stats=True)
    drawn_texts(ax)
    nodes = [text for text in ax.texts if "cover=" in text.get_text()]
    assert len(nodes) == len(named.get_dump()[1].splitlines())
    boxes = [node.get_bbox_patch().get_window_extent() for node in nodes]
    assert not any(first.overlaps(second) for first, second in itertools.combinations(boxes, 2))
    assert all(ax.figure.bbox.contains(*corner) for box in boxes for corner in box.corners())


def test_a_cut_tree_counts_the_leaves_it_hides(named):
    n_leaves = named.get_dump()[0].count("leaf=")
    assert drawn_texts(gb.plot_tree(named, max_depth=0)) == [f"… {n_leaves} leaves"]


def test_tree_options_apply_or_are_refused(named):
    style = {"shape": "box", "style": "filled,rounded", "fillcolor": "#ff0000"}
    root = gb.plot_tree(named, max_depth=1, condition_node_params=style).texts[0]
    assert root.get_bbox_patch().get_facecolor() == (1, 0, 0, 1)
    with pytest.raises(ValueError, match="to_graphviz takes any"):
        gb.plot_tree(named, leaf_node_params={"peripheries": 2})
    with pytest.raises(ValueError, match="to_graphviz takes any"):
        gb.plot_tree(named, splines="ortho")
    with pytest.raises(ValueError, match="only one"):
        gb.plot_tree(named, num_trees=1, tree_idx=2)
    assert gb.to_graphviz(named, num_trees=2).source == named.get_dump(dump_format="dot")[2]
    source = gb.to_graphviz(named, rankdir="LR", size="9,9", yes_color="green").source
    assert all(part in source for part in ('rankdir="LR"', 'size="9,9"', 'color="green"'))


def test_learning_curves_come_from_train_cv_or_an_estimator():
    x, y = low_cardinality(200)
    data, log = gb.DMatrix(x, y > 0), {}
    params = {"objective": "binary:logistic", "eval_metric": ["logloss", "auc"], "max_depth": 2}
    gb.train(params, data, 4, [(data, "train")], evals_result=log, verbose_eval=False)
    curve, best = gb.plot_metric(log).lines
    assert list(curve.get_ydata()) == log["train"]["auc"]
    assert list(best.get_ydata()) == [max(log["train"]["auc"])]

    folds = gb.cv(params, data, 4)
    curve, _ = gb.plot_metric(folds, "logloss", ["test"]).lines
    np.testing.assert_array_equal(curve.get_ydata(), folds["test-logloss-mean"])

    model = gb.XGBRegressor(n_estimators=2).fit(x, y, eval_set=[(x, y)], verbose=False)
    assert gb.plot_metric(model).get_ylabel() == "rmse"
    with pytest.raises(ValueError, match="evals_result"):
        gb.plot_metric(model.get_booster())
    with pytest.raises(ValueError, match="'logloss', 'auc'"):
        gb.plot_metric(log, "mae")


@pytest.mark.filterwarnings("ignore")
def test_shap_plots_an_explanation(frame):
    import shap

    table, y = frame
    booster = fit(table, y)
    explanation = booster.explain(table[:40])
    totals = explanation.values.sum(axis=1) + explanation.base_values
    np.testing.assert_allclose(totals, booster.inplace_predict(table[:40]), atol=1e-12)
    assert explanation.feature_names == list(table)
    shown = table["kind"][:40].astype(object).fillna("missing")
    assert list(explanation.display_data[:, 3]) == list(shown)
    for plot, part, label in [
        (shap.plots.beeswarm, explanation, "kind"),
        (shap.plots.bar, explanation, "kind"),
        (shap.plots.waterfall, explanation[0], f"{shown[0]} = kind"),
        (shap.plots.scatter, explanation[:, "kind"], "q"),
    ]:
        plt.close("all")
        plot(part, show=False)
        axes = plt.gcf().axes
        ticks = [tick for ax in axes for tick in ax.get_xticklabels() + ax.get_yticklabels()]
        assert label in [tick.get_text() for tick in ticks]


@pytest.mark.parametrize("n_rows", [3, 7], ids=["all-axes-equal", "more-rows"])
def test_an_explanation_has_an_axis_of_classes(cuda, n_rows):
    x, y = low_cardinality(200, 3)
    labels = np.array(["low", "mid", "top"])[np.digitize(y, [-1, 1])]
    model = gb.XGBClassifier(n_estimators=2, max_depth=3, device="cpu").fit(x, labels)
    values = model.get_booster().predict(gb.DMatrix(x[:n_rows]), pred_contribs=True)
    of_mid = model.explain(cuda.to_device(x[:n_rows]))[:, :, "mid"]
    np.testing.assert_array_equal(of_mid.values, values[:, 1, :-1])
    np.testing.assert_array_equal(of_mid.base_values, values[:, 1, -1])
    np.testing.assert_array_equal(of_mid.data, x[:n_rows])
    assert list(of_mid[0].feature_names) == ["f0", "f1", "f2"]


def test_matplotlib_loads_only_when_used():
    code = "import sys, gpuboost; gpuboost.plot_tree; sys.exit('matplotlib' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
