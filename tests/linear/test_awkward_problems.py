"""Problems whose minimizers are unbounded or barely defined, and components that mislead."""

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import sparse
from scipy.optimize import linprog
from sklearn.datasets import load_iris

import predlearn as pr


@pytest.mark.parametrize(("rows", "skew"), [(300, 4), (1500, 4), (3000, 0), (3000, 3)])
def test_the_hinge_stays_finite_on_levels_that_occur_once(rows, skew):
    random = np.random.default_rng(0)
    X = np.c_[random.normal(size=(rows, 3)), np.eye(rows, 4)]
    score = X[:, :3].sum(1) + random.logistic(size=rows)
    y, weight = (
        np.where(score > np.quantile(score, 0.97), 1, -1),
        np.exp(skew * random.normal(size=rows)),
    )
    model = pr.ERM(loss="hinge").fit(X, y, weight)
    margins = sparse.hstack([np.c_[X, np.ones(rows)] * y[:, None], sparse.eye(rows)])
    bounds = [(None, None)] * 8 + [(0, None)] * rows
    best = linprog(np.r_[np.zeros(8), weight], -margins, -np.ones(rows), bounds=bounds).fun
    assert model.objective_ == pytest.approx(best / weight.sum(), rel=1e-6)
    assert np.abs(model.decision_function(X)).max() < 1e7


def test_a_group_lasso_of_single_columns_is_the_lasso_on_a_nearly_singular_design():
    random = np.random.default_rng(0)
    X = random.normal(size=(20, 25))
    X, y = X * 10.0 ** random.integers(-2, 3, 25) + 50, X[:, 0] + random.normal(size=20)
    through_origin = {"linear": {"intercept": False}}
    fits = [pr.ERM(through_origin, penalty={n: 1e-3}).fit(X, y) for n in ("lasso", "group_lasso")]
    assert fits[1].objective_ == pytest.approx(fits[0].objective_, rel=1e-6)


@pytest.mark.parametrize("loss", ["hinge", "logistic", "squared", "absolute"])
def test_a_design_without_columns_scores_zero(loss):
    model = pr.ERM({"linear": {"intercept": False}}, loss).fit(np.zeros((8, 2)), [1, -1] * 4)
    assert model.objective_ == pytest.approx(np.log(2) if loss == "logistic" else 1)


def test_an_overwhelming_lasso_leaves_the_median():
    X = load_iris().data
    model = pr.ERM("linear", "absolute", {"lasso": 1e12}).fit(X[:, 1:], X[:, 0])
    assert not model.coef_.any()
    assert model.objective_ == pytest.approx(np.abs(X[:, 0] - np.median(X[:, 0])).mean())


class Quartic(pr.losses.Squared):
    def of_residual(self, residual):
        return residual**4


class SquaredHinge(pr.losses.Hinge):
    def of_margin(self, margin):
        return super().of_margin(margin).square()


class QuarticRidge(pr.penalties.Ridge):
    def measure(self, weights):
        return weights.pow(4).sum()


def test_a_subclass_with_its_own_formula_is_not_solved_as_its_parent():
    X, y = load_iris(return_X_y=True)
    for loss, target in [(Quartic(), y), (SquaredHinge(), y == 1)]:
        model = pr.ERM(loss=loss).fit(X, target)
        assert model.result_.solver == "newton"
        assert model.objective_ == pytest.approx(model.risk(X, target))
    model = pr.ERM(penalty=QuarticRidge(0.5)).fit(X, y)
    penalty = 0.5 * ((model.coef_ * X.std(0)) ** 4).sum()
    assert model.objective_ == pytest.approx(model.risk(X, y) + penalty)


class Exponential(pr.losses.MarginLoss):
    convex = smooth = True

    def forward(self, score, y):
        return torch.exp(-y * score)


def test_separation_is_found_for_an_own_loss():
    X, y = load_iris(return_X_y=True)
    with pytest.warns(pr.FitWarning, match="separation"):
        assert pr.ERM(loss=Exponential()).fit(X, y == 0).result_.status == "separation"


def test_the_smooth_zero_one_loss_keeps_the_accuracy_of_its_start_on_three_classes():
    X, y = load_iris(return_X_y=True)
    model = pr.ERM(loss="smooth_zero_one").fit(X, y)
    assert model.result_.status == "stationary" and model.score(X, y) >= 0.98


@pytest.mark.parametrize("penalty", [None, {"ridge": 0.1}], ids=str)
def test_softmax_scores_are_those_of_its_coefficients(penalty):
    X, y = load_iris(return_X_y=True)
    model = pr.ERM("linear", "logistic", penalty).fit(X[:, :1], y)
    scores = X[:, :1] @ model.coef_.T + model.intercept_
    np.testing.assert_allclose(model.decision_function(X[:, :1]), scores, atol=1e-10)


@pytest.mark.parametrize("penalty", [None, {"ridge": 0.1}], ids=str)
def test_a_basis_codes_declared_levels_as_a_linear_model_does(penalty):
    X, y = pd.DataFrame({"g": list("uuvvwwu")}), [1, 2, 4, 5, 9, 8, 0]
    levels = {"g": ["w", "u", "v"]}
    basis, linear = (
        pr.ERM(hypothesis, penalty=penalty, categorical=levels).fit(X, y)
        for hypothesis in ({"basis": {"terms": ["g"]}}, "linear")
    )
    assert basis.terms_ == linear.terms_ == ["g[u]", "g[v]"]
    np.testing.assert_allclose(basis.coef_, linear.coef_)


def test_hubers_threshold_follows_the_noise_about_a_smoother():
    random = np.random.default_rng(0)
    x = random.uniform(0, 5, 400)
    y = 10 * np.sin(3 * x) + 0.1 * random.normal(size=400) + 8 * (random.random(400) < 0.05)
    assert 0.1 < pr.ERM("spline", "huber").fit(np.c_[x], y).loss_.delta < 0.3


class Linex(pr.losses.ResidualLoss):
    def of_residual(self, residual):
        return residual.expm1() - residual


@pytest.mark.parametrize("convex", [None, True])
@pytest.mark.parametrize("noise", [0, 1])
def test_a_loss_that_is_huge_at_the_start_is_followed_to_its_minimum(convex, noise):
    random = np.random.default_rng(0)
    x, loss = random.normal(size=(100, 1)), Linex()
    error, loss.convex = noise * random.normal(size=100), convex
    steep, level = (pr.ERM(loss=loss).fit(x, slope * x[:, 0] + error) for slope in (40, 0))
    assert steep.result_.status == ("optimal" if convex else "stationary")
    assert steep.coef_ - level.coef_ == pytest.approx(40, abs=1e-6)
