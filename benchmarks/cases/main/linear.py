"""Linear models: each loss and penalty at an equal objective, and strengths on equal folds."""

from functools import partial

import convex_problems
import numpy as np
import statsmodels.api as sm
from convex_problems import fit, ladder, ours
from races import Race, by, case, difference, tolerances
from scipy import optimize
from scipy.special import expit, log_ndtr, logsumexp
from simulated import features, linear_rows, signal
from sklearn import linear_model, svm

import predlearn as pr
from predlearn.data.splits import RowStructure

SMALL = (400, 12)


def at_objective(objective, own, peers, slack=1e-6):
    return Race(own, peers, by(lambda answer: objective(*answer)), slack)


def solver_problem(build, random, n, d):
    problem = build(features("correlated", n, d, random), random)
    # At tol=0.01 liblinear takes ten times as long as ReHLine on large inputs.
    return problem.race([name for name in problem.peers if name != "liblinear" or n < 10_000])


for name, build, shapes in [
    ("ols", convex_problems.ols, [SMALL, (150_000, 60)]),
    ("logistic", convex_problems.logistic, [SMALL, (80_000, 60)]),
    ("softmax", convex_problems.softmax, [SMALL, (15_000, 30)]),
    ("hinge", convex_problems.hinge, [SMALL, (40_000, 30)]),
    ("absolute", convex_problems.absolute, [SMALL, (30_000, 30)]),
    ("lasso_path", convex_problems.lasso, [(400, 60), (8_000, 300)]),
    ("lasso_path_wide", convex_problems.lasso, [(60, 400), (200, 3_000)]),
]:
    case(*shapes, **{name: [build]})(solver_problem)


@case(SMALL, (30_000, 30))
def quantile(random, n, d):
    X, y = linear_rows(random, n, d)

    def peer(tolerance):
        theta = sm.QuantReg(y, sm.add_constant(X)).fit(q=0.9, p_tol=tolerance).params
        return theta[1:], theta[0]

    def objective(w, b):
        residual = y - X @ w - b
        return np.maximum(0.9 * residual, -0.1 * residual).mean()

    own = ours(X, y, {"quantile": {"tau": 0.9}})
    return at_objective(objective, own, {"QuantReg": tolerances(peer)})


def by_lbfgs(X, value_and_slope, start, tolerance):
    """The baseline for a loss that no library fits: SciPy with a gradient in closed form."""

    def risk(theta):
        value, slope = value_and_slope(X @ theta[1:] + theta[0])
        return value.mean(), np.append(slope.sum(), slope @ X) / len(X)

    options = {"gtol": tolerance, "ftol": 0}
    theta = optimize.minimize(risk, start, jac=True, method="L-BFGS-B", options=options).x
    return theta[1:], theta[0]


@case(SMALL, (80_000, 40))
def huber(random, n, d):
    X, y = linear_rows(random, n, d)

    def loss(score):
        slope = np.clip(score - y, -1.5, 1.5)
        return slope * (score - y - slope / 2), slope

    peers = {"SciPy L-BFGS": tolerances(partial(by_lbfgs, X, loss, np.zeros(d + 1)))}
    own = ours(X, y, {"huber": {"delta": 1.5}})
    return at_objective(lambda w, b: loss(X @ w + b)[0].mean(), own, peers)


@case(SMALL, (30_000, 30))
def smooth_zero_one(random, n, d):
    X, y = linear_rows(random, n, d, labels=True)

    def loss(score):
        value = expit(-4 * y * score)
        return value, -4 * y * value * (1 - value)

    def peer(tolerance):
        w, b = fit(linear_model.LogisticRegression, X, y)
        return by_lbfgs(X, loss, np.append(b, w), tolerance)

    # The loss is not convex, so the two sides may end in different minima.
    own, peers = ours(X, y, "smooth_zero_one"), {"SciPy L-BFGS": tolerances(peer)}
    return at_objective(lambda w, b: loss(X @ w + b)[0].mean(), own, peers, slack=1e-3)


@case(SMALL, (60_000, 40))
def probit(random, n, d):
    X, y = linear_rows(random, n, d, labels=True)

    def peer():
        theta = sm.Probit(y > 0, sm.add_constant(X)).fit(disp=0, tol=1e-2).params
        return theta[1:], theta[0]

    own = ours(X, y, "probit")
    return at_objective(lambda w, b: -log_ndtr(y * (X @ w + b)).mean(), own, {"Probit": peer})


@case(SMALL, (150_000, 60))
def squared_margin(random, n, d):
    X, y = linear_rows(random, n, d, labels=True)
    peers = {"RidgeClassifier": partial(fit, partial(linear_model.RidgeClassifier, 1e-9), X, y)}
    own = ours(X, y, "squared_margin")
    return at_objective(lambda w, b: np.mean((y - X @ w - b) ** 2), own, peers)


def class_rows(random, n, d, classes):
    X = features("correlated", n, d, random)
    y = (signal(X, random, (classes,)) + random.gumbel(size=(n, classes))).argmax(1)
    return X, np.unique(y, return_inverse=True)[1]


@case((600, 12, 30), (8_000, 40, 100))
def many_classes(random, n, d, classes):
    X, y = class_rows(random, n, d, classes)

    def objective(w, b):
        score = X @ w.T + b
        return np.mean(logsumexp(score, 1) - score[np.arange(n), y]) + 0.5 / n * (w**2).sum()

    peers = convex_problems.scikit_learn_logistic(X, y)
    # It would factorize a matrix of the order of features times classes.
    del peers["newton-cholesky"]
    return at_objective(objective, ours(X, y, "logistic", {"ridge": 0.5 / n}), peers)


@case((400, 12, 5), (4_000, 20, 20))
def many_classes_hinge(random, n, d, classes):
    X, y = class_rows(random, n, d, classes)
    signs = np.where(y[:, None] == np.unique(y), 1, -1)

    def objective(w, b):
        return np.maximum(0, 1 - signs * (X @ w.T + b)).sum(1).mean() + 0.5 / n * (w**2).sum()

    # liblinear penalizes the intercept, which a larger constant column makes up for.
    make = partial(svm.LinearSVC, loss="hinge", intercept_scaling=10, max_iter=100_000)
    peers = {"LinearSVC": tolerances(lambda tol: fit(partial(make, tol=tol), X, y), (0.1, 0.01))}
    return at_objective(objective, ours(X, y, "hinge", {"ridge": 0.5 / n}), peers, slack=1e-3)


@case((50, 500), (400, 20_000))
def ridge_wide(random, n, d):
    X, y = linear_rows(random, n, d)
    peers = {"Ridge": partial(fit, partial(linear_model.Ridge, n), X, y)}
    own = ours(X, y, "squared", {"ridge": 1.0})
    return at_objective(lambda w, b: np.mean((y - X @ w - b) ** 2) + w @ w, own, peers)


@case((50, 500), (300, 10_000))
def logistic_wide(random, n, d):
    X, y = linear_rows(random, n, d, labels=True)

    def objective(w, b):
        return np.logaddexp(0, -y * (X @ w + b)).mean() + 0.5 / n * w @ w

    peers = convex_problems.scikit_learn_logistic(X, y)
    del peers["newton-cholesky"]
    return at_objective(objective, ours(X, y, "logistic", {"ridge": 0.5 / n}), peers)


@case((400, 60), (20_000, 300))
def elastic_net(random, n, d):
    X, y = linear_rows(random, n, d, active=20)

    def objective(w, b):
        return np.mean((y - X @ w - b) ** 2) + 0.02 * np.abs(w).sum() + 0.01 * w @ w

    peers = {
        f"ElasticNet, precompute={gram}": ladder(
            partial(linear_model.ElasticNet, 0.02, precompute=gram), X, y
        )
        for gram in (True, False)
    }
    return at_objective(objective, ours(X, y, "squared", {"lasso": 0.02, "ridge": 0.01}), peers)


def our_path(X, y, loss, penalty):
    found = pr.ERM("linear", loss, penalty, standardize=False).path(X, y)
    return found.coef, found.intercept


@case((400, 40), (5_000, 200))
def logistic_lasso_path(random, n, d):
    from glum import GeneralizedLinearRegressor

    X, y = linear_rows(random, n, d, labels=True, active=15)
    strengths = np.abs((y - y.mean()) @ X).max() / (2 * n) * np.geomspace(1, 1e-2, 30)

    def glum(tolerance):
        model = GeneralizedLinearRegressor(
            family="binomial", l1_ratio=1, alpha=list(strengths), alpha_search=True,
            gradient_tol=tolerance,
        ).fit(X, y > 0)  # fmt: skip
        return model.coef_path_, model.intercept_path_

    def objective(w, b):
        return np.logaddexp(0, -y[:, None] * (X @ w.T + b)).mean(0) + strengths * np.abs(w).sum(1)

    own = partial(our_path, X, y, "logistic", {"lasso": {"grid": strengths}})
    return at_objective(objective, own, {"glum": tolerances(glum)})


@case((400, 40), (5_000, 300))
def group_lasso_path(random, n, d):
    import skglm

    X, y = linear_rows(random, n, d, active=10)
    pulls = np.linalg.norm(((y - y.mean()) @ X).reshape(-1, 5), axis=1)
    strengths = 2 * pulls.max() / n / 5**0.5 * np.geomspace(1, 1e-2, 30)
    groups = [[f"x{j}" for j in group] for group in np.arange(d).reshape(-1, 5)]

    def peer(tolerance):
        model, columns = skglm.GroupLasso(5, tol=tolerance, warm_start=True), np.asfortranarray(X)
        fits = []
        for strength in strengths:
            model.set_params(alpha=strength * 5**0.5 / 2).fit(columns, y)
            fits.append((model.coef_.copy(), model.intercept_))
        return tuple(map(np.array, zip(*fits, strict=True)))

    def objective(w, b):
        norms = np.linalg.norm(w.reshape(len(w), -1, 5), axis=2).sum(1)
        return np.mean((y[:, None] - X @ w.T - b) ** 2, axis=0) + strengths * 5**0.5 * norms

    own = partial(our_path, X, y, "squared", {"group_lasso": {"grid": strengths, "groups": groups}})
    return at_objective(objective, own, {"skglm": tolerances(peer)})


def tuned(X, y, loss, name, grid):
    model = pr.ERM("linear", loss, {name: {"grid": grid}}, standardize=False)
    return lambda: model.fit(X, y)


def by_test_error(X, y):
    """Tuned fits are equal if they do as well on new rows."""

    def error(model):
        if not hasattr(model, "classes_"):
            return np.mean((y - model.predict(X)) ** 2)
        return np.logaddexp(0, -y * model.decision_function(X)).mean()

    return by(error)


def split_rows(random, n, d, labels=False, active=None):
    X, y = linear_rows(random, n + 4000, d, labels, active)
    folds = RowStructure(n, (y[:n] > 0).astype(int) if labels else None).folds(5, 0)
    return X[:n], y[:n], folds, by_test_error(X[n:], y[n:])


@case(SMALL, (40_000, 100))
def ridge_cv(random, n, d):
    X, y, _, excess = split_rows(random, n, d)
    grid = np.geomspace(10, 1e-5, 20)
    peers = {"RidgeCV (leave-one-out)": lambda: linear_model.RidgeCV(grid * n).fit(X, y)}
    return Race(tuned(X, y, "squared", "ridge", grid), peers, excess, 0.01)


@case((400, 60), (15_000, 150))
def lasso_cv(random, n, d):
    X, y, folds, excess = split_rows(random, n, d, active=15)
    grid = np.geomspace(2, 2e-3, 100)
    peers = {"LassoCV": lambda: linear_model.LassoCV(alphas=grid / 2, cv=folds).fit(X, y)}
    return Race(tuned(X, y, "squared", "lasso", grid), peers, excess, 0.01)


@case(SMALL, (15_000, 80))
def logistic_cv(random, n, d):
    X, y, folds, excess = split_rows(random, n, d, labels=True)
    grid = np.geomspace(1, 1e-6, 10)
    model = linear_model.LogisticRegressionCV(Cs=0.5 / (grid * n), cv=folds, scoring="neg_log_loss")
    peers = {"LogisticRegressionCV": lambda: model.fit(X, y)}
    return Race(tuned(X, y, "logistic", "ridge", grid), peers, excess, 0.01)


@case((400, 40), (4_000, 100))
def logistic_lasso_cv(random, n, d):
    X, y, folds, excess = split_rows(random, n, d, labels=True, active=15)
    grid = np.geomspace(0.2, 1e-3, 20)

    def peer(tolerance):
        return linear_model.LogisticRegressionCV(
            Cs=1 / (grid * n), l1_ratios=[1], solver="liblinear", tol=tolerance, cv=folds,
            scoring="neg_log_loss",
        ).fit(X, y)  # fmt: skip

    peers = {"LogisticRegressionCV, liblinear": tolerances(peer)}
    return Race(tuned(X, y, "logistic", "lasso", grid), peers, excess, 0.01)


@case((1, 12), (300_000, 60))
def predict_logistic(random, n, d):
    X, y = linear_rows(random, n + 2000, d, labels=True)
    own = pr.ERM("linear", "logistic", {"ridge": 0.5 / 2000}, standardize=False).fit(X[n:], y[n:])
    peer = linear_model.LogisticRegression(solver="newton-cholesky", tol=1e-10).fit(X[n:], y[n:])
    peers = {"LogisticRegression": partial(peer.predict_proba, X[:n])}
    return Race(partial(own.predict_proba, X[:n]), peers, difference)


@case((1, 12), (300_000, 60))
def predict_ols(random, n, d):
    X, y = linear_rows(random, n + 2000, d)
    own, peer = (model.fit(X[n:], y[n:]) for model in (pr.OLS(), linear_model.LinearRegression()))
    peers = {"LinearRegression": partial(peer.predict, X[:n])}
    return Race(partial(own.predict, X[:n]), peers, difference)
