"""The exact solvers on larger problems: against their goals, tuned, and as the rows grow."""

import os
from functools import partial

import convex_problems as problems
import numpy as np
from peers.adelie_path import fastest_path
from races import Race, by, case
from simulated import features
from sklearn.linear_model import LassoCV, LogisticRegressionCV
from sklearn.metrics import log_loss, root_mean_squared_error
from timing import call, timed, timed_with_peak

import predlearn as pr
from predlearn.data.splits import RowStructure

#: Rows, columns and goals. A goal is against the peer that it names, or else the fastest of all.
PROBLEMS = {
    "ols": (problems.ols, 200_000, 100, {"LinearRegression": 6, "Ridge": 1.5}),
    "logistic": (problems.logistic, 200_000, 100, {None: 3}),
    "softmax": (problems.softmax, 50_000, 50, {None: 2}),
    "hinge": (problems.hinge, 100_000, 50, {"ReHLine": 2, "liblinear": 4}),
    "absolute": (problems.absolute, 100_000, 50, {None: 20}),
    "lasso_tall": (problems.lasso, 20_000, 500, {None: 2}),
    "lasso_wide": (problems.lasso, 500, 5_000, {None: 2}),
}
KINDS = ("correlated", "heavy")
CORES = os.cpu_count()


def against_goals(name, kind, random, n, d):
    build, stated_rows, _, goals = PROBLEMS[name]
    problem = build(features(kind, n, d, random), random)
    for peer, goal in goals.items():
        yield problem.race(peer and [peer], goal=goal if 2 * n >= stated_rows else 1, budget=0.5)


for name, (_, n, d, _) in PROBLEMS.items():
    sizes = {"tenth": (n // 10, d), "half": (n // 2, d // 2), "stated": (n, d)}
    variants = {f"{name}_{kind}": [name, kind] for kind in KINDS}
    case(sizes | {"twice": (2 * n, 2 * d)}, **variants)(against_goals)


@case({"all": ()})
def adelie(random, *, peer_python):
    for name in ("lasso_tall", "lasso_wide"):
        for kind in KINDS:
            X = features(kind, *PROBLEMS[name][1:3], random)
            y, strengths = problems.lasso_data(X, np.random.default_rng(1))
            problem = problems.lasso(X, np.random.default_rng(1))
            answer, ours = timed(problem.ours)
            np.savez("path.npz", X=X, y=y, strengths=strengths, best=problem.objective(*answer))
            tolerance, theirs, excess = call(peer_python, fastest_path, "path.npz")
            yield {
                "Ratio": f"{theirs / ours:.1f}", "Problem": f"{name}_{kind}",
                "ms": f"{1000 * ours:.0f}", "adelie ms": f"{1000 * theirs:.0f}",
                "Tolerance": f"{tolerance:g}", "Excess objective": f"{excess:+.0e}",
            }  # fmt: skip


def sparse_rows(random, n, d):
    """Training and test features with correlation 0.5 between neighbours, and a sparse signal."""
    lags = np.abs(np.subtract.outer(np.arange(d), np.arange(d)))
    X = random.normal(size=(2 * n, d)) @ np.linalg.cholesky(0.5**lags).T
    signal = X @ (random.normal(size=d) * (random.random(d) < 0.1))
    return X[:n], X[n:], signal / signal.std()


def at_test_error(error, own, peers, X, y):
    peers = {name: partial(model.fit, X, y) for name, model in peers.items()}
    rules = {"slack": 0.01, "budget": 1, "describe": lambda model: f"{error(model):.6f}"}
    return Race(partial(own.fit, X, y), peers, by(error), **rules)


@case({"all": (20_000, 200)})
def tuned_lasso(random, n, d):
    X, X_test, signal = sparse_rows(random, n, d)
    y, y_test = np.split(signal + random.normal(size=2 * n), 2)
    alphas, folds = np.geomspace(0.5, 5e-4, 100), RowStructure(n).folds(5, 0)
    # scikit-learn's squared loss carries a factor 1/2.
    own = pr.ERM(penalty={"lasso": {"grid": 2 * alphas}}, standardize=False)
    peers = {f"LassoCV, n_jobs={j}": LassoCV(alphas=alphas, cv=folds, n_jobs=j) for j in (1, CORES)}

    def error(model):
        return root_mean_squared_error(y_test, model.predict(X_test))

    return at_test_error(error, own, peers, X, y)


@case({"all": (20_000, 200)})
def tuned_logistic(random, n, d):
    X, X_test, signal = sparse_rows(random, n, d)
    y, y_test = np.split((2 * signal + random.logistic(size=2 * n) > 0).astype(int), 2)
    inverses, folds = np.geomspace(1e-4, 1e4, 10), RowStructure(n, y).folds(5, 0)
    # scikit-learn adds half the squared norm to C times the summed loss.
    own = pr.ERM("linear", "logistic", {"ridge": {"grid": 0.5 / (inverses * n)}}, standardize=False)
    make = partial(LogisticRegressionCV, Cs=inverses, cv=folds, scoring="neg_log_loss")

    def error(model):
        return log_loss(y_test, model.predict_proba(X_test))

    for solver, jobs in (("lbfgs", [1, CORES]), ("newton-cholesky", [1])):
        peers = {f"{solver}, n_jobs={j}": make(solver=solver, n_jobs=j) for j in jobs}
        yield at_test_error(error, own, peers, X, y)


@case({"all": ()})
def growth(random):
    for name, (build, n, d, _) in PROBLEMS.items():
        for kind in KINDS:
            fits = (build(features(kind, rows, d, random), random).ours for rows in (n // 10, n))
            tenth, whole = (timed(fit)[1] for fit in fits)
            yield {"Problem": f"{name}_{kind}", "10x rows: time": f"{whole / tenth:.1f}x"}


@case({"all": (2_000_000, 100)})
def memory(random, n, d):
    X = random.standard_normal((n, d))
    score = X[:, :10].sum(1) + random.logistic(size=n)
    for loss, y in (("squared", score), ("logistic", score > 0)):
        pr.ERM(loss=loss).fit(X[:5000], y[:5000])
        peak = timed_with_peak(partial(pr.ERM(loss=loss).fit, X, y))[2]
        yield {"Loss": loss, "Added memory, as a share of the data": f"{peak / X.nbytes:.2f}"}
