"""Identities of the theory in docs/lecture.md, and that the page names things that exist."""

import functools
import re
import runpy
from pathlib import Path

import numpy as np
import pytest
import torch
from scipy import optimize, special

import predlearn as pr

ROOT = Path(__file__).parents[1]


@pytest.fixture(scope="module")
def labelled():
    X, y = pr.simulators.HalfSpace(3, sharpness=1.0).sample(80)
    return X.to_numpy(), y.to_numpy()


def test_ols_solves_the_normal_equations():
    X, y = pr.simulators.Linear(correlation=0.5).sample(40)
    model, design = pr.OLS().fit(X, y), np.c_[np.ones(40), X]
    expected = np.linalg.solve(design.T @ design, design.T @ y)
    np.testing.assert_allclose([model.intercept_, *model.coef_], expected)


def test_squared_risk_is_noise_plus_distance_from_the_mean():
    world = pr.simulators.Sine()
    model = pr.OLS().fit(*world.sample(50))
    expected = world.bayes_risk() + world.excess_risk(model, rows=100_000)
    assert model.risk(*world.sample(100_000, seed=1)) == pytest.approx(expected, rel=0.02)


def test_an_unrestricted_fit_interpolates_and_predicts_badly():
    world = pr.simulators.Sine()
    X, y = world.sample(60)
    free, smooth = (pr.ERM("spline", penalty=penalty).fit(X, y) for penalty in (None, "auto"))
    assert free.risk(X, y) < 1e-12
    assert world.excess_risk(free) > 10 * world.excess_risk(smooth)


@pytest.mark.parametrize("name", ["logistic", "probit", "smooth_zero_one"])
def test_a_smooth_loss_is_locally_quadratic(name):
    loss, score = pr.losses.resolve(name), torch.tensor([0.6], dtype=torch.float64)
    y = torch.ones_like(score)
    slope, curvature = loss.derivatives(score, y)
    far, near = (
        loss(score + h, y) - loss(score, y) - slope * h - curvature * h**2 / 2 for h in (2e-3, 1e-3)
    )
    assert float(far / near) == pytest.approx(8, rel=0.01)


def test_the_squared_loss_of_labels_is_four_times_the_error_rate(labelled):
    X, y = labelled
    model = pr.ERM(loss="hinge").fit(X, y)
    error = model.risk(X, y, "zero_one")
    assert error > 0 and np.mean((y - model.predict(X)) ** 2) == pytest.approx(4 * error)


def test_the_squared_margin_is_least_squares_on_the_labels(labelled):
    ours = pr.ERM(loss="squared_margin").fit(*labelled)
    np.testing.assert_allclose(ours.coef_, pr.OLS().fit(*labelled).coef_)


@pytest.mark.parametrize(("loss", "link"), [("logistic", special.expit), ("probit", special.ndtr)])
def test_the_fit_maximizes_the_likelihood_of_its_link(labelled, loss, link):
    X, y = labelled
    model = pr.ERM(loss=loss).fit(X, y)
    best = optimize.minimize(lambda b: -np.log(link(y * (b[0] + X @ b[1:]))).sum(), np.zeros(4))
    np.testing.assert_allclose([model.intercept_, *model.coef_], best.x, atol=1e-5)
    np.testing.assert_allclose(model.predict_proba(X)[:, 1], link(model.decision_function(X)))
    assert model.risk(X, y) == pytest.approx(best.fun / len(y))


def test_the_logistic_score_is_the_log_odds(labelled):
    model = pr.ERM("polynomial", "logistic").fit(*labelled)
    negative, positive = model.predict_proba(labelled[0]).T
    np.testing.assert_allclose(model.decision_function(labelled[0]), np.log(positive / negative))


def test_a_spline_on_the_logistic_loss_finds_curved_log_odds():
    world = pr.simulators.Circle(features=1)
    X, y = world.sample(400)
    line, curve = (pr.ERM(h, "logistic").fit(X, y) for h in ("linear", {"spline": {"knots": 10}}))
    assert world.excess_risk(curve, "logistic") < world.excess_risk(line, "logistic") / 10


def test_the_page_names_only_tests_and_features_that_exist():
    page = (ROOT / "docs" / "lecture.md").read_text("utf-8")
    sources = "".join(path.read_text("utf-8") for path in (ROOT / "tests").rglob("test_*.py"))
    tests, names = re.findall(r"`(test_\w+)`", page), re.findall(r"`pr\.([\w.]+)", page)
    assert tests and [test for test in tests if f"def {test}(" not in sources] == []
    assert names and all(functools.reduce(getattr, name.split("."), pr) for name in names)


@pytest.fixture
def gallery(tmp_path, monkeypatch):
    import matplotlib

    monkeypatch.syspath_prepend(ROOT / "experiments")
    monkeypatch.setenv("PREDLEARN_FIGURES", str(tmp_path))
    with matplotlib.rc_context():
        yield runpy.run_path(str(ROOT / "experiments" / "gallery.py"))


def test_the_gallery_shows_every_experiment_with_a_figure(gallery):
    page = (ROOT / "docs" / "gallery.md").read_text("utf-8")
    scripts = (ROOT / "experiments").glob("*.py")
    drawing = {path.stem for path in scripts if "conclude(__file__" in path.read_text("utf-8")}
    assert set(re.findall(r"figures/(\w+)\.png", page)) == set(gallery["NAMES"]) == drawing


def test_experiments_draw_or_say_why_they_skip(gallery, tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("PREDLEARN_SHARED", str(tmp_path))
    gallery["main"](["cats_and_dogs", "margin_losses"])
    assert re.search("skipped: there is no.*holds:", capsys.readouterr().out, re.DOTALL)
    assert [path.name for path in tmp_path.iterdir()] == ["margin_losses.png"]


def test_a_false_claim_fails_the_run(gallery, monkeypatch):
    monkeypatch.setattr(pr.losses.Hinge, "of_margin", lambda self, margin: 1 - margin)
    with pytest.raises(SystemExit, match="Claims that failed: margin_losses"):
        gallery["main"](["margin_losses"])
