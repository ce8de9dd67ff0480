"""The convex problems that several suites time: data, objective, our fit and the peers' ladders.

A fit is a function without arguments that returns (coefficients, intercept).
"""

from dataclasses import dataclass
from functools import partial

import numpy as np
from races import TOLERANCES, Race, by
from scipy.special import logsumexp
from simulated import signal
from sklearn import linear_model, svm

import predlearn as pr


@dataclass
class Problem:
    objective: object
    ours: object
    #: For each peer, its settings from the fastest to the most exact.
    peers: dict

    def race(self, names=None, **rules):
        """Against the peers of these names, or all, at an equal objective."""
        peers = {name: self.peers[name] for name in names or self.peers}
        return Race(self.ours, peers, by(lambda answer: self.objective(*answer)), **rules)


def fit(make, X, y):
    model = make().fit(X, y)
    return np.squeeze(model.coef_), np.squeeze(model.intercept_)


def ladder(make, X, y, argument="tol"):
    return {
        f"{argument}={t:g}": partial(fit, partial(make, **{argument: t}), X, y) for t in TOLERANCES
    }


def ours(X, y, loss, penalty=None, device="auto"):
    make = partial(pr.ERM, "linear", loss, penalty, standardize=False, device=device)
    return partial(fit, make, X, y)


def ols(X, random, device="auto"):
    y = signal(X, random) + random.standard_normal(len(X))
    ridge = partial(linear_model.Ridge, alpha=1e-9, solver="cholesky")
    peers = {
        "LinearRegression": {"": partial(fit, linear_model.LinearRegression, X, y)},
        "Ridge": {"cholesky": partial(fit, ridge, X, y)},
    }
    own = partial(fit, partial(pr.OLS, device=device), X, y)
    return Problem(lambda w, b: np.mean((y - X @ w - b) ** 2), own, peers)


def scikit_learn_logistic(X, y):
    make = partial(linear_model.LogisticRegression, max_iter=5000)
    names = ["lbfgs", "newton-cg", "newton-cholesky"]
    return {name: ladder(partial(make, solver=name), X, y) for name in names}


def logistic(X, random, device="auto"):
    y = np.where(signal(X, random) + random.logistic(size=len(X)) > 0, 1, -1)
    strength = 0.5 / len(X)

    def glum(**rest):
        from glum import GeneralizedLinearRegressor

        return GeneralizedLinearRegressor(family="binomial", alpha=2 * strength, l1_ratio=0, **rest)

    peers = {**scikit_learn_logistic(X, y), "glum": ladder(glum, X, (y + 1) / 2, "gradient_tol")}

    def objective(w, b):
        return np.logaddexp(0, -y * (X @ w + b)).mean() + strength * w @ w

    return Problem(objective, ours(X, y, "logistic", {"ridge": strength}, device), peers)


def softmax(X, random):
    y = (signal(X, random, (10,)) + random.gumbel(size=(len(X), 10))).argmax(1)
    strength, peers = 0.5 / len(X), scikit_learn_logistic(X, y)

    def objective(w, b):
        score = X @ w.T + b
        return np.mean(logsumexp(score, 1) - score[np.arange(len(y)), y]) + strength * (w**2).sum()

    return Problem(objective, ours(X, y, "logistic", {"ridge": strength}), peers)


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

    return Problem(objective, ours(X, y, "hinge", {"ridge": strength}), peers)


def absolute(X, random):
    from statsmodels.regression.quantile_regression import QuantReg

    y = signal(X, random) + random.standard_t(3, len(X))

    def statsmodels(tolerance):
        theta = QuantReg(y, np.column_stack([np.ones(len(X)), X])).fit(p_tol=tolerance).params
        return theta[1:], theta[0]

    peers = {"QuantReg": {f"p_tol={t:g}": partial(statsmodels, t) for t in TOLERANCES}}
    return Problem(lambda w, b: np.abs(y - X @ w - b).mean(), ours(X, y, "absolute"), peers)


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

    return Problem(objective, path, peers)
