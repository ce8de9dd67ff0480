"""The terms that close a gap are chosen without test rows, and their shares are what they say."""

import re
import shutil

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from scipy import sparse, stats
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import KFold

import predlearn as pr
from predlearn.reporting import report
from predlearn.studies.gap import closing, findings
from predlearn.studies.gap.shares import share_closed
from predlearn.studies.running import fitting

RANDOM = np.random.default_rng(0)
X = pd.DataFrame(RANDOM.uniform(-2, 2, (400, 4)), columns=list("abcd"))
SIGNAL = 1.5 * X.a**2 + X.b * X.c + X.d
Y = (SIGNAL + RANDOM.normal(0, 0.5, len(X))).rename("y")
MODELS = {"ols": pr.OLS(), "poly": pr.ERM({"polynomial": {"degree": 2}})}
ASKED = {"model": "poly", "terms": 2}
PAIRS = list(KFold(4).split(X))


def compare(y=Y, models=MODELS, **arguments):
    return pr.compare(models, X, y, **{"folds": PAIRS, "explain": ASKED} | arguments)


def forbidden(*_, **__):
    raise RuntimeError("It must not be called.")


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(report, "write", lambda *_: None)
        return compare(out=tmp_path_factory.mktemp("run"))


@pytest.fixture
def folder(finished, tmp_path, monkeypatch):
    monkeypatch.setattr(report, "write", lambda *_: None)
    return shutil.copytree(finished.folder.path, tmp_path / "run")


def test_the_planted_terms_are_found_and_drawn_in_their_units(finished):
    why = finished.explanation
    assert list(why.table) == ["term", "share", "ci_low", "ci_high", "folds"]
    assert why.table[["term", "folds"]].to_numpy().tolist() == [["s(a)", 4], ["s(b, c)", 4]]
    # The variances of 1.5 a^2 and of b c are 3.2 and 16 / 9.
    assert why.table.ci_low[0] < 3.2 / (3.2 + 16 / 9) < why.table.ci_high[0]
    assert abs(why.unexplained) < 0.05
    assert re.match(r"A curve in a closes \d\d% of the gap between ols and poly; two ", repr(why))
    assert np.abs(why.model.predict(X) - SIGNAL).mean() < 0.2
    figure = why.plot()
    pyplot.close(figure)
    a, effect = figure.axes[1].lines[0].get_data()
    assert np.abs(effect - 1.5 * (a**2 - (X.a**2).mean())).max() < 0.4
    [image] = figure.axes[2].images
    assert image.get_array()[1, 1] > 2 > -2 > image.get_array()[1, -2]
    assert figure.axes[1].get_ylabel() == "effect on y"


def test_altering_test_rows_changes_no_term_of_their_split(finished):
    tested = PAIRS[0][1]
    altered = Y.copy()
    altered.iloc[tested] += 4 * np.sin(2 * X.d.iloc[tested])
    one, other = (compare(y, folds=PAIRS[:1], explain={"model": "poly"}) for y in (Y, altered))
    assert one.explanation.chosen == other.explanation.chosen != [[]]
    assert np.array_equal(one.explanation.model.predict(X), other.explanation.model.predict(X))
    chosen = compare(altered, explain={"model": "poly"}).explanation.chosen
    assert chosen[0] == one.explanation.chosen[0] != chosen[1]


@pytest.mark.parametrize("splits", [4, 1])
def test_the_interval_holds_the_shares_that_the_test_does_not_reject(splits):
    third = pr.ERM({"basis": {"terms": ["a^2", "d"]}})
    study = compare(models=MODELS | {"third": third}, folds=PAIRS[:splits], explain=None)
    rows = study.predictions.assign(loss=lambda p: (p.target - p.prediction) ** 2)
    loss = rows.pivot_table("loss", "fold" if splits > 1 else "row", "model")
    top, bottom = loss.ols - loss.third, loss.ols - loss.poly
    factor = 1 / len(loss) + (splits > 1) / 3
    tried = np.linspace(-1, 2, 30_001)
    gaps = top.to_numpy() - tried[:, None] * bottom.to_numpy()
    t = gaps.mean(1) / np.sqrt(factor * gaps.var(1, ddof=1))
    kept = tried[np.abs(t) <= stats.t.ppf(0.975, len(loss) - 1)]
    found = share_closed(study, "poly", "ols", study.records_of("third"))
    assert found == pytest.approx((top.mean() / bottom.mean(), kept[0], kept[-1]), abs=2e-4)


def test_without_a_gap_there_are_no_terms():
    why = compare(Y - SIGNAL + X.d).explanation
    assert why.table.shape == (0, 5) and why.summary.startswith("There is no gap to explain")
    assert why.model.terms_ == list(X) and why.model.coef_[-1] == pytest.approx(1, abs=0.1)


def test_without_a_gap_the_model_that_has_one_is_named():
    models = MODELS | {"ridge": pr.ERM(penalty={"ridge": 0.01})}
    why = compare(models=models, explain={"model": "ridge", "against": "ols"}).explanation
    assert why.table.empty and "To see why poly beats ols" in why.summary


def test_a_folder_is_reopened_and_resumed_without_a_fit(finished, folder, monkeypatch):
    why, table = finished.explanation, finished.explanation.table
    monkeypatch.setattr(fitting, "fit_all", forbidden)
    monkeypatch.setattr(closing, "fit_all", forbidden)
    pd.testing.assert_frame_equal(pd.read_csv(folder / "explanation.csv"), table)
    with monkeypatch.context() as patch:
        patch.setattr(closing, "forward_terms", forbidden)
        for again in (pr.load_study(folder).explanation, compare(out=folder).explanation):
            assert again.table.equals(table) and again.summary == why.summary
            assert np.array_equal(again.model.predict(X), why.model.predict(X))
    assert compare(out=folder, explain=None).explanation is None
    assert not list(folder.rglob("*explanation*"))
    fewer = compare(out=folder, explain=ASKED | {"terms": 1}).explanation
    pd.testing.assert_frame_equal(fewer.table, table[:1])


def test_findings_on_other_fits_are_not_shown(folder, monkeypatch):
    monkeypatch.setattr(findings, "discard", lambda _: None)
    compare(models=MODELS | {"ols": pr.OLS(ridge=1.0)}, out=folder, explain=None)
    assert (folder / "explanation.safetensors").exists()
    assert pr.load_study(folder).explanation is None


def test_fits_without_training_predictions_are_made_again(finished, monkeypatch):
    monkeypatch.setattr(fitting, "SPLITS_KEPT", 0)
    study = compare(refit=True)
    assert study.records_of("poly")[0].fitted is None
    pd.testing.assert_frame_equal(study.explanation.table, finished.explanation.table)


def test_a_failure_leaves_the_study_and_is_tried_again(finished, folder, monkeypatch):
    (folder / findings.MODEL).unlink()
    with monkeypatch.context() as patch, pytest.warns(pr.FitWarning, match="Explaining the gap"):
        patch.setattr(closing, "forward_terms", forbidden)
        assert compare(out=folder).verdict == finished.verdict
    assert "It must not be called" in pr.load_study(folder).explanation.summary
    pd.testing.assert_frame_equal(compare(out=folder).explanation.table, finished.explanation.table)


def test_counts_from_a_model_of_scikit_learn():
    counts = np.random.default_rng(1).poisson(np.exp(2 - X.a**2))
    trees = HistGradientBoostingRegressor(loss="poisson", max_iter=20, max_depth=2)
    why = pr.explain(trees, X, counts, terms=1, metric="poisson_deviance", test_fraction=0.4)
    assert why.table.term.tolist() == ["s(a)"] and why.table.share[0] > 0.9
    assert why._findings.scale == "log of mean y"
    assert why.model.predict(X.assign(a=0.0)).mean() == pytest.approx(np.exp(2), rel=0.15)


def test_classes_dates_and_levels_reach_the_report_as_text(monkeypatch):
    random, name = np.random.default_rng(2), "<b>$k^$"
    days, kind = random.integers(0, 700, 600), random.choice(["$x^$", "<i>", "_z"], 600)
    table = pd.DataFrame({"day": np.datetime64("2020-01-01") + days, name: kind})
    slope = np.where(kind == "<i>", -1, 1) * (days - 350) / 80
    labels = pd.cut(slope + random.logistic(size=600), [-99, -1, 1, 99], labels=["lo", "mid", "hi"])
    model = {"hypothesis": "polynomial", "loss": "logistic", "penalty": {"ridge": 1e-3}}
    linear = pr.ERM(loss="logistic")
    why = pr.explain(model, table, labels, linear, terms=1, test_fraction=0.4)
    assert why.summary.startswith(f"A curve in day for each {name} closes")
    assert why.table.share[0] > 0.8
    figure = why.plot()
    pyplot.close(figure)
    [ax] = [ax for ax in figure.axes if ax.get_ylabel() == "effect on log-odds of hi"]
    x, y = ax.lines[1].get_data()
    assert 18_262 <= x[0] < 18_280 and y[10] > y[-10] + 2
    monkeypatch.setattr(report, "_model_plots", lambda *_: [])
    page = report.render(why.study, why._findings)
    assert "&lt;b&gt;$k^$" in page and "<b>" not in page and "Why polynomial beats linear" in page


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"explain": {"model": "ploy"}}, "poly"),
        ({"explain": {"model": "poly", "against": "baseline"}}, "baseline"),
        ({"explain": {"model": "ols", "against": "ols"}}, "twice"),
        ({"explain": {"against": "ols"}}, "needs 'model'"),
        ({"explain": ASKED | {"terms": 0}}, "explain.terms"),
        ({"models": MODELS | {"ridge": pr.OLS(1.0)}}, "2 linear models"),
        ({"y": np.c_[Y, -Y]}, "cannot be explained"),
        (
            {"X": sparse.csr_array(X), "models": {"ols": pr.OLS(), "poly": LinearRegression()}},
            "cannot be explained",
        ),
    ],
)
def test_mistakes_are_refused_before_any_fit(change, message, tmp_path):
    arguments = {"models": MODELS, "X": X, "y": Y, "explain": ASKED} | change
    with pytest.raises(pr.InputError, match=message):
        pr.compare(**arguments, out=tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_a_learning_curve_is_not_explained():
    with pytest.raises(pr.InputError, match="sizes"):
        pr.learning_curve(MODELS, X, Y, sizes=[50], explain=ASKED)
