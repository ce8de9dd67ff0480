"""Where the risk can vanish, a weak penalty is all of the objective, and still decides the fit."""

import cvxpy as cp
import numpy as np
import pytest
from problems import minimum, standardized
from scipy.special import expit, softmax

import predlearn as pr
from predlearn.data.splits import RowStructure

RANDOM = np.random.default_rng(0)
X = standardized(RANDOM.normal(size=(12, 30)), np.full(12, 1 / 12))
Y = X[:, :3].sum(1) + RANDOM.normal(size=12)
GROUP = {"groups": [[0, 1]]}


def penalty(name, strength):
    return {name: {"strength": strength, **GROUP} if name == "group_lasso" else strength}


def measure(name, w):
    if name == "group_lasso":
        return 2**0.5 * cp.norm(w[:2]) + cp.norm1(w[2:])
    return cp.norm1(w) if name == "lasso" else cp.sum_squares(w)


@pytest.mark.parametrize(
    ("name", "classes", "strength"),
    [("lasso", 2, 1e-10), ("lasso", 2, 1e-12), ("lasso", 3, 1e-12), ("group_lasso", 2, 1e-10),
     ("ridge", 2, 1e-14), ("ridge", 3, 1e-14)],
)  # fmt: skip
def test_separated_classes_balance_the_penalty(name, classes, strength):
    y = Y.argsort().argsort() * classes // 12
    model = pr.ERM("linear", "logistic", penalty(name, strength)).fit(X, y)
    score, w = model.decision_function(X), np.atleast_2d(model.coef_).T
    if classes == 2:
        slope = np.c_[np.where(y, -expit(-score), expit(score))]
    else:
        slope = softmax(score, axis=1) * (1 - np.eye(3)[y])
        slope -= np.eye(3)[y] * slope.sum(1, keepdims=True)
    pull = -X.T @ slope / 12 / strength
    assert model.result_.status == "optimal"
    if name == "ridge":
        np.testing.assert_allclose(pull, 2 * w, atol=1e-5)
    else:
        pull, w = (part[2 * (name == "group_lasso") :] for part in (pull, w))
        np.testing.assert_allclose(pull[w != 0], np.sign(w[w != 0]), atol=1e-5)
        assert np.abs(pull).max() < 1 + 1e-5


@pytest.mark.parametrize(
    ("loss", "name", "strength"),
    [("squared", "lasso", 1e-10), ("squared", "group_lasso", 1e-10), ("huber", "lasso", 1e-12),
     ("absolute", "lasso", 1e-6), ("quantile", "lasso", 1e-12), ("hinge", "lasso", 1e-12)],
)  # fmt: skip
def test_the_fit_tends_to_the_perfect_one_of_least_penalty(loss, name, strength):
    y = np.sign(Y) if loss == "hinge" else Y
    w, b = cp.Variable(30), cp.Variable()
    perfect = cp.multiply(y, X @ w + b) >= 1 if loss == "hinge" else X @ w + b == y
    least = cp.Problem(cp.Minimize(measure(name, w)), [perfect]).solve(cp.CLARABEL)
    model = pr.ERM("linear", loss, penalty(name, strength)).fit(X, y)
    assert model.result_.status == "optimal"
    assert model.objective_ / strength == pytest.approx(least, rel=1e-3)


def test_a_strength_below_rounding_is_not_called_optimal():
    with pytest.warns(pr.FitWarning, match="stopped short"):
        pr.ERM(penalty={"lasso": 1e-18}).fit(X, Y)


@pytest.mark.parametrize(("loss", "seed"), [("absolute", 3), ("quantile", 7), ("hinge", 119)])
def test_validation_of_a_kinked_loss_equals_refits_at_the_weakest_ridge(loss, seed):
    random = np.random.default_rng(seed)
    weight = np.exp(4 * np.random.default_rng(seed).normal(size=20))
    weight /= weight.sum()
    X = standardized(random.normal(size=(20, 40)) + random.normal(size=(20, 1)), weight)
    y = X[:, :3].sum(1) + random.normal(size=20)
    y = np.sign(y - np.median(y)) if loss == "hinge" else y
    path = pr.ERM("linear", loss, {"ridge": "cv"}).fit(X, y, weight).path_
    low, high = (np.minimum(y, 0), np.maximum(y, 0)) if loss == "hinge" else (0 * y - 1, 0 * y + 1)
    size, risk = 0.5 if loss == "quantile" else 1, 0.0
    w, b = cp.Variable(40), cp.Variable()
    residual = y - X @ w - b
    rows = size * cp.maximum(cp.multiply(low, residual), cp.multiply(high, residual))
    for train, test in RowStructure(20, (y > 0) * 1 if loss == "hinge" else None).folds(5, 0):
        # Beyond a price at which a row is fitted exactly, a higher one changes nothing.
        price = weight[train] / weight[train].sum() / path.strengths["ridge"][-1]
        minimum(np.minimum(price, 1e3) @ rows[train] + cp.sum_squares(w))
        risk += weight[test] @ rows.value[test]
    assert path.validation[-1] == pytest.approx(risk, rel=3e-3)
