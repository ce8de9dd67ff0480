"""Random problems of awkward kinds, and their optimum according to CVXPY."""

import warnings

import cvxpy as cp
import numpy as np
from scipy import special

KINDS = ["plain", "weighted", "badly_scaled", "collinear", "wide", "tied", "rare", "heavy_tailed"]
CLASSIFYING = {"logistic", "hinge", "squared_margin", "probit"}
LOG_LINK = ["poisson", "gamma", "tweedie"]


def problem(kind, seed, classify, rows=None):
    """Features, target and weights."""
    random = np.random.default_rng(seed)
    n, d = (12, 25) if kind == "wide" else (rows or random.integers(40, 90), random.integers(3, 7))
    X = random.normal(size=(n, d)) + random.normal(size=(n, 1))
    if kind == "heavy_tailed":
        X *= random.standard_t(2, size=(n, 1))
    if kind == "collinear":
        X[:, 1], X[:, 2] = X[:, 0], X[:, 0] - 2 * X[:, -1] * (d > 3)
    if kind == "tied":
        X = X.round()
    if kind == "rare":
        X[:, 0] = np.arange(n) < 4
    y = X @ random.normal(size=d) / d**0.5 + 1.5 * random.normal(size=n)
    y = np.where(y > np.median(y), 1.0, -1.0) if classify else y.round() if kind == "tied" else y
    if kind == "rare" and classify:
        y[:4] = [1, -1, 1, -1]
    if kind == "badly_scaled":
        X = (X + 10.0 ** random.integers(0, 5, d)) * 10.0 ** random.integers(-6, 7, d)
    weight = random.exponential(size=n) ** 2 if kind == "weighted" else np.ones(n)
    return X, y, weight / weight.sum()


def standardized(X, weight):
    centred = X - weight @ X
    return centred / np.sqrt(weight @ centred**2)


def _loss(name, score, y):
    residual, half = y - score, score / 2
    return {
        "squared": lambda: cp.square(residual),
        "squared_margin": lambda: cp.square(residual),
        "absolute": lambda: cp.abs(residual),
        "quantile": lambda: cp.maximum(0.2 * residual, -0.8 * residual),
        "huber": lambda: cp.huber(residual, 0.3) / 2,
        "logistic": lambda: cp.logistic(-cp.multiply(y, score)),
        "hinge": lambda: cp.pos(1 - cp.multiply(y, score)),
        "poisson": lambda: cp.exp(score) - cp.multiply(y, score) + special.xlogy(y, y) - y,
        "gamma": lambda: score + cp.multiply(y, cp.exp(-score)) - np.log(y) - 1,
        "tweedie": lambda: 2 * (cp.exp(half) + cp.multiply(y, cp.exp(-half))) - 4 * y**0.5,
    }[name]()


def in_range(loss, y):
    """Targets that rise with ``y``, and that ``loss`` takes."""
    if loss not in LOG_LINK:
        return y
    return np.exp(np.clip(y / 2, -5, 5)) if loss == "gamma" else np.round(np.maximum(2 * y + 2, 0))


def loss_spec(name):
    return {name: {"quantile": {"tau": 0.2}, "huber": {"delta": 0.3}}.get(name)}


def penalty_value(penalty, w):
    total = penalty.get("ridge", 0) * cp.sum_squares(w) + penalty.get("lasso", 0) * cp.sum(
        cp.abs(w)
    )
    if "group_lasso" in penalty:
        groups = 2**0.5 * cp.norm(w[:2]) + cp.norm1(w[2:])
        total += penalty["group_lasso"]["strength"] * groups
    return total


def optimum(loss, penalty, X, y, weight):
    """The objective at CVXPY's solution, which no true lower bound can exceed."""
    Z = standardized(X, weight)
    w, b = cp.Variable(X.shape[1]), cp.Variable()
    return minimum(weight @ _loss(loss, Z @ w + b, y) + penalty_value(penalty, w))


def minimum(objective):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        tight = {"tol_gap_abs": 1e-11, "tol_gap_rel": 1e-11, "tol_feas": 1e-11}
        cp.Problem(cp.Minimize(objective)).solve(cp.CLARABEL, **tight)
    return float(objective.value)


def value_at(model, loss, penalty, X, y, weight):
    """The objective from the reported coefficients, by other code than predlearn's."""
    score = cp.Constant(getattr(model, "decision_function", model.predict)(X))
    w = cp.Constant(model.coef_ * np.sqrt(weight @ (X - weight @ X) ** 2))
    return float((weight @ _loss(loss, score, y) + penalty_value(penalty, w)).value)
