"""The report, the plots and the exports, with names that could be read as code."""

import base64
import csv
import io
from html.parser import HTMLParser
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from markdown_it import MarkdownIt
from matplotlib.figure import Figure

import predlearn as pr
from predlearn.reporting import export, spreadsheet

NAMES = ["<script>", "=1+1", "$x_{$"]


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.addresses, self.texts = set(), [], []
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.addresses += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.texts.append(data.strip())


def new_axes():
    return Figure().add_subplot()


@pytest.fixture(scope="module")
def rows():
    random = np.random.default_rng(0)
    X = pd.DataFrame(random.normal(size=(60, 3)), columns=NAMES)
    place = (X.to_numpy() + random.normal(size=(60, 3))).argmax(1)
    return X, pd.Series(np.array(NAMES)[place], name="$x_{")


@pytest.fixture(scope="module")
def study(rows, tmp_path_factory):
    models = [
        pr.ERM(loss="logistic", penalty={"ridge": pr.tune([0.01, 1])}),
        pr.ERM(loss="hinge", penalty={"ridge": pr.tune([0.01, 1])}),
        pr.ERM({"mlp": {"width": 4}}, "logistic", solver={"lightning": {"epochs": 3}}),
    ]
    out = tmp_path_factory.mktemp("run")
    pr.compare(dict(zip(NAMES, models, strict=True)), *rows, folds=2, inner_folds=2, out=out)
    return pr.load_study(out)


def test_names_stay_text_in_the_page_and_its_plots_and_nothing_is_fetched(study):
    page = Page((study.folder.path / "report.html").read_text())
    assert "script" not in page.tags | Page(study._repr_html_()).tags
    assert {*NAMES, study.verdict, "interior_point", "Training, by fold."} <= set(page.texts)
    assert all(address.startswith("data:") for address in page.addresses)
    pictures = [base64.b64decode(a.partition(",")[2]) for a in page.addresses if "svg" in a[:20]]
    drawn = {text for picture in pictures for text in ElementTree.fromstring(picture).itertext()}
    assert {*NAMES, "true $x_{"} <= drawn


def test_names_stay_text_in_markdown_and_latex(study):
    page = Page(MarkdownIt().enable("table").render(study.to_markdown()))
    assert "table" in page.tags and "script" not in page.tags
    assert set(NAMES) <= set(page.texts)
    for name in (r"\textless{}script\textgreater{} &", "=1+1 &", r"\$x\_\{\$ &"):
        assert name in study.to_latex()


def test_exports_show_the_metrics_that_are_asked_for(study):
    assert study.to_latex().splitlines()[2].startswith(r"model & error & log\_loss & error minus")
    shown = study.to_markdown(["auroc"]).splitlines()[2].split("|")[2].strip(" *").split()[0]
    assert float(shown) == pytest.approx(study.table["auroc"].iloc[0], abs=0.005)
    with pytest.raises(pr.InputError, match="Did you mean 'auroc'"):
        study.to_latex(["auc"])


def test_csv_files_are_inert_and_the_reopened_study_has_the_originals(study):
    written = pd.read_csv(study.folder.path / "predictions.csv")
    assert set(written["target"]) == {"<script>", "'=1+1", "$x_{$"}
    assert set(study.predictions["target"]) == set(NAMES) < set(study.scores["model"])


def test_only_text_that_a_spreadsheet_would_evaluate_is_escaped():
    kept = ["-1", "+1", "-0.5", "-1e-3", "a=b", "-", "a\r=1"]
    escaped = ["=1+1", "-1+1", "@SUM(A1)", "+A1", " =1", "\t=1"]
    text = b"".join(spreadsheet.csv(pd.DataFrame({"=name": kept + escaped}))).decode()
    cells = [cell for [cell] in csv.reader(io.StringIO(text, newline=""))]
    assert cells == ["'=name", *kept, *(f"'{cell}" for cell in escaped)]


def test_csv_files_are_spelled_as_pandas_spells_them():
    random = np.random.default_rng(0)
    numbers = random.normal(size=300) * 10.0 ** random.integers(-20, 20, 300)
    numbers[:6] = [np.nan, np.inf, -0.0, 3, 1e-4, 1e6]
    frame = pd.DataFrame({"a,b": numbers, "single": numbers.astype("f4"), "n": np.arange(300)})
    frame["text"] = random.choice(["é", 'a "b"', "c\nd", "", None], 300)
    frame["mixed"] = pd.Series([1, 1.0, True, None, "a"] * 60, dtype=object)
    frame["flag"] = numbers > 0
    for table in (frame, frame[["a,b"]], frame[:0]):
        expected = table.to_csv(index=False, lineterminator="\n")
        assert b"".join(spreadsheet.csv(table)).decode() == expected


def test_a_wide_latex_table_goes_on_below():
    names, scores = [f"m{j}" for j in range(7)], [f"{j}.234 ± 0.012" for j in range(7)]
    text = export.latex([["dataset", *names], ["concrete", *scores]], keys=1)
    rows = [line[:-3].split(" & ") for line in text.splitlines() if " & " in line]
    assert rows == [
        ["dataset", *names[:4]], ["concrete", *scores[:4]],
        ["dataset", *names[4:], ""], ["concrete", *scores[4:], ""],
    ]  # fmt: skip
    assert text.startswith(r"\begin{tabular}{lrrrr}")


def test_a_name_cannot_steer_the_terminal():
    X = np.arange(12.0)[:, None]
    assert "\x1b" not in repr(pr.compare({"\x1b[2J": pr.OLS()}, X, X[:, 0] ** 2, folds=2))


def test_the_confusion_matrix_counts_the_predictions(study):
    own = study.predictions[study.predictions["model"] == NAMES[0]]
    expected = pd.crosstab(own["target"], own["prediction"]).loc[
        study.plan.classes, study.plan.classes
    ]
    ax = new_axes()
    assert pr.plots.confusion(study, NAMES[0], ax=ax) is ax
    assert [int(text.get_text()) for text in ax.texts] == expected.to_numpy().ravel().tolist()


def test_calibration_matches_scikit_learn(rows):
    from sklearn.calibration import calibration_curve

    study = pr.compare({"m": pr.ERM(loss="logistic")}, rows[0], rows[1] == NAMES[0], folds=2)
    own = study.predictions.query("model == 'm'")
    observed, predicted = calibration_curve(
        own["target"], own["probability_True"], n_bins=10, strategy="uniform"
    )
    line = pr.plots.calibration(study, "m", ax=new_axes()).lines[1]
    np.testing.assert_allclose(line.get_xydata(), np.c_[predicted, observed])


def test_the_decision_boundary_lies_where_the_classes_meet(rows):
    X = rows[0].assign(kind="u")
    y = X[NAMES[2]] > 0
    model = pr.ERM(loss="logistic", penalty={"ridge": 1e-3}).fit(X, y)
    ax = pr.plots.decision_boundary(model, X, y, features=NAMES[1:], resolution=40, ax=new_axes())
    ax.figure.savefig(io.BytesIO(), format="png")
    mesh = ax.collections[0]
    height = mesh.get_coordinates()[1:, 1:, 1]
    assert (mesh.get_array() == (height > 0))[abs(height) > 0.5].all()


def test_the_learning_curve_falls_to_the_studys_score():
    X, y = pr.datasets.concrete()
    models = {"_ols": pr.OLS()}
    ax = pr.plots.learning_curve(models, X, y, fractions=[0.02, 1], folds=3, ax=new_axes())
    sizes, scores = ax.lines[0].get_data()
    assert sizes == pytest.approx([13.7, 686.7], abs=3)
    assert scores[0] > scores[1] == pr.compare(models, X, y, folds=3).table.loc["_ols", "rmse"]
    assert ax.get_legend().get_texts()[0].get_text() == "_ols"


def test_a_plot_that_does_not_apply_says_why(study):
    with pytest.raises(pr.InputError, match="for regression"):
        pr.plots.residuals(study, NAMES[0])
    with pytest.raises(pr.InputError, match="no probabilities"):
        pr.plots.calibration(study, NAMES[1])
    with pytest.raises(pr.InputError, match="no training curve"):
        pr.plots.training_curve(study, NAMES[0])
