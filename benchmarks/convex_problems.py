"""The convex problems that `solvers.py` times: data, objective, our fit and the peers' ladders.

A fit is a function without arguments that returns (coefficients, intercept).
"""

from dataclasses import dataclass, field
from functools import partial

import numpy as np
from scipy.special import logsumexp
from sklearn import linear_model, svm

import predlearn as pr

TOLERANCES = [1e-2, 1e-3, 1e-4, 1e-5, 1e-6, 1e-8]


@dataclass
class Problem:
    objective: object
    ours: object
    #: For each peer, its settings from the fastest to the most exact.
    peers: dict
    targets: dict = field(default_factory=dict)


def features(kind, n, d, random):
    if kind == "heavy":
        return random.standard_t(3, size=(n, d)) / 3**0.5
    X = random.standard_normal((d, n))
    for j in range(1, d):
        X[j] = 0.8 * X[j - 1] + 0.6 * X[j]
    return np.ascontiguousarray(X.T)


def signal(X, random, outputs=()):
    score = X @ random.standard_normal((X.shape[1], *outputs))
    return 2 * score / score.std()


def fit(make, X, y):
    model = make().fit(X, y)
    return np.squeeze(model.coef_), np.squeeze(model.intercept_)


def ladder(make, X, y, argument="tol"):
    return {
        f"{argument}={t:g}": partial(fit, partial(make, **{argument: t}), X, y) for t in TOLERANCES
    }


def ours(X, y, loss, penalty=None):
    return partial(fit, partial(pr.ERM, "linear", loss, penalty, standardize=False), X, y)


def ols(X, random):
    y = signal(X, random) + random.standard_normal(len(X))
    ridge = partial(linear_model.Ridge, alpha=1e-9, solver="cholesky")
    peers = {
        "LinearRegression": {"": partial(fit, linear_model.LinearRegression, X, y)},
        "Ridge": {"cholesky": partial(fit, ridge, X, y)},
    }
    targets = {"LinearRegression": 6, "Ridge": 1.5}
    return Problem(
        lambda w, b: np.mean((y - X @ w - b) ** 2), partial(fit, pr.OLS, X, y), peers, targets
    )


def scikit_learn_logistic(X, y):
    make = partial(linear_model.LogisticRegression, max_iter=5000)
    names = ["lbfgs", "newton-cg", "newton-cholesky"]
    return {name: ladder(partial(make, solver=name), X, y) for name in names}


def logistic(X, random):
    from glum import GeneralizedLinearRegressor

    y = np.where(signal(X, random) + random.logistic(size=len(X)) > 0, 1, -1)
    strength = 0.5 / len(X)
    glum = partial(GeneralizedLinearRegressor, family="binomial", alpha=2 * strength, l1_ratio=0)
    peers = {**scikit_learn_logistic(X, y), "glum": ladder(glum, X, (y + 1) / 2, "gradient_tol")}

    def objective(w, b):
        return np.logaddexp(0, -y * (X @ w + b)).mean() + strength * w @ w

    return Problem(
        objective, ours(X, y, "logistic", {"ridge": strength}), peers, dict.fromkeys(peers, 3)
    )


def softmax(X, random):
    y = (signal(X, random, (10,)) + random.gumbel(size=(len(X), 10))).argmax(1)
    strength, peers = 0.5 / len(X), scikit_learn_logistic(X, y)

    def objective(w, b):
        score = X @ w.T + b
        return np.mean(logsumexp(score, 1) - score[np.arange(len(y)), y]) + strength * (w**2).sum()

    return Problem(
        objective, ours(X, y, "logistic", {"ridge": strength}), peers, dict.fromkeys(peers, 2)
    )


def hinge(X, random):
    from rehline import plq_Ridge_Classifier

    y = np.where(signal(X, random) + random.logistic(size=len(X)) > 0, 1, -1)
    strength = 1e-4
    C = 1 / (2 * strength * len(X))
    liblinear = partial(svm.LinearSVC, loss="hinge", C=C, tol=1e-2, max_iter=100_000)
    rehline = partial(plq_Ridge_Classifier, {"name": "svm"}, C=C, max_iter=100_000)
    peers = {
        "liblinear": {"tol=0.01": partial(fit, liblinear, X, y)},
        "ReHLine": {
            "tol=0.1": partial(fit, partial(rehline, tol=0.1), X, y),
            **ladder(rehline, X, y),
        },
    }

    def objective(w, b):
        return np.maximum(0, 1 - y * (X @ w + b)).mean() + strength * w @ w

    return Problem(
        objective, ours(X, y, "hinge", {"ridge": strength}), peers, {"liblinear": 4, "ReHLine": 2}
    )


def absolute(X, random):
    from statsmodels.regression.quantile_regression import QuantReg

    y = signal(X, random) + random.standard_t(3, len(X))

    def statsmodels(tolerance):
        theta = QuantReg(y, np.column_stack([np.ones(len(X)), X])).fit(p_tol=tolerance).params
        return theta[1:], theta[0]

    peers = {"QuantReg": {f"p_tol={t:g}": partial(statsmodels, t) for t in TOLERANCES}}
    return Problem(
        lambda w, b: np.abs(y - X @ w - b).mean(), ours(X, y, "absolute"), peers, {"QuantReg": 20}
    )


def lasso_data(X, random):
    """A sparse target, and 100 strengths down to 1/1000 (wide: 1/100) of the largest."""
    n, d = X.shape
    y = signal(
        X[:, random.choice(d, min(50, n // 10), replace=False)], random
    ) + random.standard_normal(n)
    top = 2 * np.abs((y - y.mean()) @ X).max() / n
    return y, np.geomspace(top, top * (1e-3 if n > d else 1e-2), 100)


def lasso(X, random):
    import skglm

    y, strengths = lasso_data(X, random)

    def path():
        found = pr.ERM(penalty={"lasso": {"grid": strengths}}, standardize=False).path(X, y)
        return found.coef, found.intercept

    def centred(solve):
        mean = X.mean(0)
        w = solve(np.subtract(X, mean, order="F"), y - y.mean()).T
        return w, y.mean() - w @ mean

    def scikit_learn(tol, Z, target):
        return linear_model.lasso_path(
            Z, target, alphas=strengths / 2, tol=tol, max_iter=100_000, copy_X=False
        )[1]

    def working_sets(tol, Z, target):
        return skglm.Lasso(tol=tol, fit_intercept=False).path(Z, target, strengths / 2)[1]

    peers = {
        name: {f"tol={t:g}": partial(centred, partial(solve, t)) for t in TOLERANCES}
        for name, solve in (("lasso_path", scikit_learn), ("skglm", working_sets))
    }

    def objective(w, b):
        return np.mean((y[:, None] - X @ w.T - b) ** 2, axis=0) + strengths * np.abs(w).sum(1)

    return Problem(objective, path, peers, dict.fromkeys(peers, 2))


PROBLEMS = {
    "ols": (ols, 200_000, 100),
    "logistic": (logistic, 200_000, 100),
    "softmax": (softmax, 50_000, 50),
    "hinge": (hinge, 100_000, 50),
    "absolute": (absolute, 100_000, 50),
    "lasso_tall": (lasso, 20_000, 500),
    "lasso_wide": (lasso, 500, 5_000),
}


def make(name, kind, rows=1.0, columns=1.0, seed=0):
    """The problem at these multiples of its stated size, and its features."""
    build, n, d = PROBLEMS[name]
    random = np.random.default_rng(seed)
    X = features(kind, int(n * rows), int(d * columns), random)
    return build(X, random), X
