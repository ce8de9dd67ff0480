"""The ways in which large problems save memory and time give the results of small ones."""

import numpy as np
import pandas as pd
import pytest

import predlearn as pr
from predlearn.hypotheses import spline
from predlearn.linear import problem
from predlearn.linear.solvers import folds


@pytest.mark.parametrize("classes", [4, 25])
def test_scores_that_are_computed_again_give_the_same_fit(classes, monkeypatch):
    random = np.random.default_rng(0)
    X = random.normal(size=(1500, 30 if classes > 4 else 6))
    y = (
        X @ random.normal(size=(X.shape[1], classes)) + 5 * random.gumbel(size=(1500, classes))
    ).argmax(1)
    model = pr.ERM("linear", "logistic", {"ridge": 1e-3})
    kept = model.fit(X, y).coef_
    monkeypatch.setattr(problem, "_MOST_SCORES", 0)
    np.testing.assert_allclose(model.fit(X, y).coef_, kept, atol=1e-6)
    assert model.result_.status == "optimal"


def test_a_wide_lasso_stops_its_path_early_at_the_same_strength(monkeypatch):
    random = np.random.default_rng(0)
    X = random.normal(size=(100, 300))
    y = X[:, :3].sum(1) + random.normal(size=100)
    whole = pr.ERM(penalty={"lasso": "cv"}).fit(X, y)
    monkeypatch.setattr(folds, "_MANY_ROWS", 0)
    short = pr.ERM(penalty={"lasso": "cv"}).fit(X, y)
    assert short.strengths_ == whole.strengths_
    assert len(short.path_.validation) < len(whole.path_.validation)


@pytest.mark.parametrize(
    ("loss", "penalty"),
    [
        ("squared", {"roughness": "cv"}),
        ("squared", {"group_lasso": 0.02}),
        ("logistic", {"roughness": 1e-3}),
        ("absolute", {"roughness": 1e-3}),
    ],
)
def test_a_spline_on_bands_equals_one_on_the_whole_basis(loss, penalty, monkeypatch):
    random = np.random.default_rng(0)
    X = pd.DataFrame({"a": random.lognormal(size=900), "b": random.normal(2000, 3, 900)})
    X["kind"], X.loc[5, "b"] = random.choice(["u", "v"], 900), 99999.0
    y = np.sin(2 * X["a"]) + (X["kind"] == "u") + random.normal(size=900) / 2
    y, weight = y > 1 if loss == "logistic" else y, random.uniform(0.5, 2, 900)
    whole = pr.ERM("spline", loss, penalty).fit(X, y, weight)
    monkeypatch.setattr(spline, "_MOST_DENSE", 0)
    monkeypatch.setattr(spline.Spline, "expand_rows", None)
    banded = pr.ERM("spline", loss, penalty).fit(X, y, weight)
    assert banded.result_.status == "optimal"
    assert banded.objective_ == pytest.approx(whole.objective_, rel=1e-7)
    assert banded.risk(X, y) == pytest.approx(whole.risk(X, y), rel=1e-4)


@pytest.mark.parametrize("penalty", [None, {"ridge": 1e-3}])
def test_how_wild_a_target_is_does_not_move_a_median(penalty):
    random = np.random.default_rng(0)
    X = random.normal(size=(400, 3))
    y = X @ [1.0, -2.0, 0.5] + random.normal(size=400)
    mild, wild = (
        pr.ERM(loss="absolute", penalty=penalty).fit(X, np.r_[size, y[1:]]) for size in (100, 1e12)
    )
    np.testing.assert_allclose(wild.coef_, mild.coef_, atol=1e-6)
    assert wild.objective_ - mild.objective_ == pytest.approx((1e12 - 100) / 400, abs=1e-4)


def test_how_wild_a_target_is_does_not_move_a_tuned_ridge():
    random = np.random.default_rng(0)
    X = random.normal(size=(80, 20))
    y = X[:, 0] + 2 * random.normal(size=80)
    mild, wild = (
        pr.ERM(loss="absolute", penalty={"ridge": "cv"}).fit(X, np.r_[size, y[1:]]).strengths_
        for size in (100, 1e9)
    )
    assert 1 / 3 < wild["ridge"] / mild["ridge"] < 3


def test_far_targets_that_the_features_explain_are_fitted():
    X = np.r_[np.linspace(-1, 1, 50), 1e7, 2e7][:, None]
    model = pr.ERM(loss="absolute").fit(X, 3 * X[:, 0] + np.cos(np.arange(52)))
    assert model.coef_[0] == pytest.approx(3, abs=1e-5)
