"""The HTML report."""

import base64
from html.parser import HTMLParser
from xml.etree import ElementTree

import matplotlib
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from sklearn import metrics

import gpuboost as gb
from gpuboost.explain.drawing import number
from tests.support import fit, low_cardinality

pytestmark = pytest.mark.filterwarnings("error")


class Page(HTMLParser):
    """A report's tags, its texts, and each card's table rows and figure texts by title."""

    def __init__(self, path):
        super().__init__()
        self.tags, self.texts, self.rows, self.drawn = [], [], {}, {}
        self.feed(path.read_text("utf-8").strip())

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        if tag == "tr":
            self.rows[self.card].append([])
        if tag == "img":
            kind, _, content = dict(attributes)["src"].partition(",")
            assert kind == "data:image/svg+xml;base64"
            svg = ElementTree.fromstring(base64.b64decode(content))
            self.drawn[self.card] = [text.text for text in svg.findall(".//{*}text")]

    def handle_data(self, text):
        self.texts.append(text)
        if self.tags[-1:] == ["h3"]:
            self.card, self.rows[text] = text, []
        elif self.tags[-1:] in (["th"], ["td"], ["bdi"], ["span"]):
            self.rows[self.card][-1].append(text)

    def score(self, name):
        return self.texts[self.texts.index(name) - 1]


@pytest.fixture
def write(tmp_path):
    return lambda model, x, y=None, **options: Page(
        gb.report(model, x, y, tmp_path / "report.html", **options)
    )


@pytest.fixture
def undrawn(monkeypatch):
    """Figures are made but not rendered, which is most of the time that a report takes."""
    monkeypatch.setattr(
        "matplotlib.figure.Figure.savefig", lambda self, file, **_: file.write(b"<svg/>")
    )


def test_names_and_labels_stay_text(write):
    x, y = low_cardinality(300, 3, missing=0.05)
    names = ['<script>"a"</script>', r"$\frac{a$ 年齢", "_it's & \\n"]
    frame = pd.DataFrame(x, columns=names)
    frame[names[2]] = pd.Categorical(np.where(x[:, 2] > 9, "<i>$a^$", "ü\x00"))
    labels = np.where(y > 0, "_$^$", "<b>é</b>")
    model = gb.XGBClassifier(n_estimators=3, max_depth=3)
    model.fit(frame, labels, eval_set=[(frame, labels)], verbose=False)
    settings = dict(matplotlib.rcParams)
    page = write(model, frame, labels, title="<u>&amp;")

    assert not {"script", "i", "u", "link", "a"} & set(page.tags)
    assert {"<u>&amp;", "_$^$", "<b>é</b>", *names} <= set(page.texts)
    assert set(names) <= set(page.drawn["SHAP values"])
    assert {"_$^$", "<b>é</b>"} <= set(page.drawn["The top two features"])
    assert "<i>$a^$" in page.drawn[names[2]]
    assert "validation_0" in page.drawn["Learning curves: logloss"]
    assert page.score("auc") == number(
        metrics.roc_auc_score(labels, model.predict_proba(frame)[:, 1])
    )
    assert dict(matplotlib.rcParams) == settings


def test_class_scores_are_scikit_learns(write, undrawn):
    x, y = low_cardinality(300, 2)
    labels = np.digitize(y, [-0.7, 0.7]) * 10 + 5
    weight = np.random.default_rng(0).integers(4, size=len(y))
    model = gb.XGBClassifier(n_estimators=3, max_depth=3, objective="multi:softmax").fit(x, labels)
    page, guess = write(model, x, labels, sample_weight=weight), model.predict(x)

    weighted = {"sample_weight": weight}
    assert page.score("accuracy") == number(metrics.accuracy_score(labels, guess, **weighted))
    assert page.score("mlogloss") == number(
        metrics.log_loss(labels, model.predict_proba(x), **weighted)
    )
    counts = metrics.confusion_matrix(labels, guess, **weighted)
    assert page.rows["Confusion matrix"][1:] == [
        [str(label), *(number(count) if count else "·" for count in row)]
        for label, row in zip((5, 15, 25), counts, strict=True)
    ]
    by_class = metrics.precision_recall_fscore_support(labels, guess, average=None, **weighted)
    shown = np.array(page.rows["Precision and recall"][1:], float)[:, 1:]
    np.testing.assert_allclose(shown, np.transpose(by_class), atol=5e-4)


def test_regression_scores_importances_and_correlations(write, undrawn):
    x, y = low_cardinality(300, 3)
    booster = fit(x, y, {"max_depth": 3, "eval_metric": "mphe"})
    page, predicted = write(booster, x, y), booster.inplace_predict(x)

    assert page.score("R²") == number(metrics.r2_score(y, predicted))
    assert page.score("rmse") == number(metrics.root_mean_squared_error(y, predicted))
    assert {"mphe", "Residuals"} <= set(page.texts)
    sizes = np.abs(booster.predict(gb.DMatrix(x), pred_contribs=True)[:, :-1]).mean(axis=0)
    order = np.argsort(-sizes)
    assert [row[:2] for row in page.rows["Importance"][1:]] == [
        [f"f{f}", number(sizes[f])] for f in order
    ]
    shown = np.array([row[1:] for row in page.rows["Correlations"][1:]], float)
    np.testing.assert_allclose(shown, np.corrcoef(x.T[order]), atol=5e-3)
    assert ["max_depth", "3"] in page.rows["Model and parameters"]


def test_large_data_is_sampled_and_the_page_says_so(write, undrawn):
    x, y = low_cardinality(2000, 1)
    page = write(fit(x, y), gb.DMatrix(x, y), max_rows=100)
    assert any("a random sample of 100 of the 2,000 rows" in text for text in page.texts)


def test_queries_are_sampled_whole(write, undrawn):
    x, y = low_cardinality(300, 1)
    grades, qid = np.digitize(y, [0, 1]), np.arange(300) // 30
    booster = fit(x, grades, {"objective": "rank:ndcg", "eval_metric": "ndcg@5"}, qid=qid)
    page = write(booster, x, grades, qid=qid, max_rows=100)
    assert any("sample of 90 of the 300 rows" in text for text in page.texts)
    assert 0 < float(page.score("ndcg@5")) <= 1
    assert "Residuals" not in page.texts
    with pytest.raises(ValueError, match="pass qid"):
        write(booster, x, grades)


def test_an_estimator_is_scored_at_its_best_round(write, undrawn):
    x, y = low_cardinality(200, 1)
    model = gb.XGBRegressor(n_estimators=5).fit(x, y)
    model.get_booster().set_attr(best_iteration=0)
    assert write(model, x, y).score("mae") == number(np.abs(model.predict(x) - y).mean())


@pytest.mark.parametrize(
    ("params", "target", "card"),
    [
        ({"booster": "gblinear"}, lambda y: y, "SHAP values"),
        ({"gamma": 1e9}, lambda y: y, "No feature changes the predictions for these rows."),
        ({"objective": "binary:hinge"}, lambda y: y > 0, "Confusion matrix"),
        ({"objective": "binary:logistic"}, lambda y: np.clip(y, 0, 1), "Residuals"),
        ({}, lambda y: np.stack([y, -y], 1), "Residuals, output 1 (of 2)"),
        ({"objective": "reg:quantileerror", "quantile_alpha": [0.1, 0.9]}, lambda y: y, "quantile"),
        ({"objective": "survival:cox"}, lambda y: y, "cox-nloglik"),
        (
            {"objective": "multi:softprob", "num_class": 40},
            lambda y: np.arange(len(y)) % 35,
            "all others",
        ),
    ],
    ids=["linear", "no-split", "hinge", "soft", "two-targets", "quantiles", "cox", "40-classes"],
)
def test_other_kinds_of_model(write, undrawn, params, target, card):
    x, y = low_cardinality(200, 1)
    assert card in write(fit(x, target(y), params, rounds=1), x, target(y)).texts


def test_one_row_with_missing_and_infinite_values_and_no_label(write):
    x, y = low_cardinality(200, 2)
    page = write(fit(x, y > 0, {"objective": "binary:logistic"}), np.array([[np.nan, np.inf]]))
    assert {"Scores need labels.", "f0", "f1"} <= set(page.texts)


def test_sparse_and_gpu_input_give_the_same_scores(write, undrawn, cuda):
    x, y = low_cardinality(100, 1)
    booster = fit(x, y)
    wanted = write(booster, scipy.sparse.csr_array(x), y).score("rmse")
    booster.set_param("device", "cuda")
    page = write(booster, cuda.to_device(x), cuda.to_device(y))
    assert page.score("rmse") == wanted
    assert (
        dict(page.rows["Versions and hardware that made this page"])["Device"] == cuda.description
    )


def test_bad_input_keeps_the_old_page(tmp_path):
    x, y = low_cardinality(100, 2)
    labels, path = np.where(y > 0, "a", "b"), tmp_path / "report.html"
    model = gb.XGBClassifier(n_estimators=1).fit(x, labels)
    path.write_text("old")
    for culprit, rows, given, message in [
        (model, x, [*labels[:-1], "c"], "row 99 has c"),
        (model, x, labels[:50], "50"),
        (model, x[:0], labels[:0], "rows|sample"),
        (fit(x, y > 0, {"objective": "binary:logistic"}), x, 1 + (y > 0), "label"),
        (fit(x, y > 0, {"objective": "multi:softprob", "num_class": 2}), x, -1 * (y > 0), "label"),
        ("model.json", x, labels, "Booster or estimator"),
    ]:
        with pytest.raises(ValueError, match=message):
            gb.report(culprit, rows, given, path)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


def test_a_constants_scores_stand_beside_the_models(write, undrawn):
    x, y = low_cardinality(300, 2)
    page = write(fit(x, y), x, y)
    assert page.texts[page.texts.index("rmse") + 1] == f"constant: {number(y.std())}"
    assert page.texts[page.texts.index("R²") + 1] == "constant: 0"
    page = write(fit(x, y > 1, {"objective": "binary:logistic"}), x, y > 1)
    assert page.texts[page.texts.index("accuracy") + 1] == f"constant: {number((y <= 1).mean())}"


def test_deciles_and_the_constant_count_the_offsets(write, undrawn):
    rng = np.random.default_rng(0)
    x, exposure = rng.random((500, 1)), rng.uniform(0.1, 9, 500)
    claims, offset = rng.poisson(exposure * x[:, 0] / 5), np.log(exposure)
    booster = fit(x, claims, {"objective": "count:poisson"}, 15, base_margin=offset)
    page = write(booster, x, claims, base_margin=offset)

    flat = gb.DMatrix(x, claims, base_margin=offset + np.log(claims.sum() / exposure.sum()))
    (score,) = (
        fit(x, claims, {"objective": "count:poisson"}, 0, base_margin=offset).score(flat).values()
    )
    assert page.texts[page.texts.index("poisson-nloglik") + 1] == f"constant: {number(score)}"
    rate = booster.inplace_predict(x)
    top = rate > np.quantile(rate, 0.9, method="inverted_cdf")
    means = top.sum(), claims[top].mean(), (rate * exposure)[top].mean()
    assert page.rows["Deciles"][-1][1:4] == list(map(number, means))


def test_effects_are_partial_dependence(write, undrawn, monkeypatch):
    from matplotlib.axes import Axes

    x, y = low_cardinality(200, 2, levels=5)
    frame = pd.DataFrame({"n": x[:, 0], "kind": np.array(list("uvwxy"))[x[:, 1].astype(int)]})
    offset, lines, plot = np.linspace(0, 1, 200), [], Axes.plot
    monkeypatch.setattr(Axes, "plot", lambda *a, **k: lines.append(a[1:3]) or plot(*a, **k))
    model = gb.XGBRegressor(n_estimators=5, objective="count:poisson")
    page = write(model.fit(frame, np.exp(y), base_margin=offset), frame, base_margin=offset)

    def mean(**column):
        return model.predict(frame.assign(**column), base_margin=offset).mean()

    assert sorted(page.rows["Effect of kind"][1:]) == [
        [kind, str((frame.kind == kind).sum()), number(mean(kind=kind))] for kind in "uvwxy"
    ]
    np.testing.assert_allclose(lines[0], [range(5), [mean(n=n) for n in range(5)]])


def test_a_notebook_shows_the_page_in_a_closed_frame(tmp_path, undrawn):
    x, y = low_cardinality(100, 1)
    path = gb.report(fit(x, y), x, y, tmp_path / "report.html", title='"><b>')
    frames = []
    parser = HTMLParser()
    parser.handle_starttag = lambda tag, attributes: frames.append((tag, dict(attributes)))
    parser.feed(path._repr_html_())
    ((tag, attributes),) = frames
    assert (tag, attributes["sandbox"]) == ("iframe", "")
    assert attributes["srcdoc"] == path.read_text("utf-8") and path == tmp_path / "report.html"


def test_log_odds_are_scored_as_probabilities_against_fractions(write, undrawn):
    x, y = low_cardinality(300, 2)
    shares = 1 / (1 + np.exp(-y))
    booster = gb.train({"objective": "binary:logitraw"}, gb.DMatrix(x, shares), 3)
    page, chances = write(booster, x, shares), 1 / (1 + np.exp(-booster.inplace_predict(x)))
    assert page.score("rmse") == number(metrics.root_mean_squared_error(shares, chances))
    assert page.score("R²") == number(metrics.r2_score(shares, chances))
