"""Summaries and the bootstrap, beside statsmodels and loops over the fastest peers."""

import warnings
from functools import partial

import numpy as np
import statsmodels.api as sm
from convex_problems import features, signal
from rehline import plq_Ridge_Regressor
from scipy import linalg
from sklearn.linear_model import LogisticRegression
from timing import timed

import predlearn as pr

#: A loop is timed on this many of its 1,000 refits.
SOME = 50


def classical(loss, X, y):
    return pr.ERM(loss=loss).fit(X, y).summary("classical").table


def summaries(random):
    X = features("correlated", 200_000, 50, random)
    y = signal(X, random) + random.logistic(size=len(X))
    cases = [("squared", y, sm.OLS, {}), ("logistic", y > 0, sm.Logit, {"disp": 0})]
    for loss, target, peer, quiet in cases:
        ours, seconds = timed(lambda: classical(loss, X, target), 3)  # noqa: B023
        theirs, slower = timed(lambda: peer(target, sm.add_constant(X)).fit(**quiet).bse, 3)  # noqa: B023
        np.testing.assert_allclose(ours["se"], theirs, rtol=1e-4)
        print(f"{loss} with errors: {1000 * seconds:.0f} ms, {slower / seconds:.1f}x statsmodels")


def least_squares(Z, y):
    return linalg.solve(Z.T @ Z, Z.T @ y, assume_a="pos")


def logistic(solver):
    return lambda Z, y: LogisticRegression(C=np.inf, solver=solver).fit(Z[:, 1:], y)


LOOPS = {
    "squared": {"normal equations": least_squares, "statsmodels": lambda Z, y: sm.OLS(y, Z).fit()},
    "logistic": {
        "lbfgs": logistic("lbfgs"),
        "newton-cholesky": logistic("newton-cholesky"),
        "statsmodels": lambda Z, y: sm.Logit(y, Z).fit(disp=0),
    },
    "absolute": {
        "statsmodels": lambda Z, y: sm.QuantReg(y, Z).fit(p_tol=1e-3),
        "ReHLine": lambda Z, y: plq_Ridge_Regressor({"name": "MAE"}, C=1, tol=1e-2).fit(
            Z[:, 1:], y
        ),
    },
}


def refits(fit, Z, y, count, random):
    return [fit(Z[rows], y[rows]) for rows in random.integers(len(Z), size=(count, len(Z)))]


def bootstraps(random):
    X = features("correlated", 2000, 20, random)
    Z, y = sm.add_constant(X), signal(X, random) + random.logistic(size=len(X))
    for loss, peers in LOOPS.items():
        target = y > 0 if loss == "logistic" else y
        seconds = timed(lambda: pr.ERM(loss=loss).fit(X, target).summary("bootstrap"), 2)[1]  # noqa: B023
        print(f"{loss}, 1,000 refits: {1000 * seconds:.0f} ms")
        for name, fit in peers.items():
            fit(Z, target)
            slower = timed(partial(refits, fit, Z, target, SOME, random), rounds=1)[1] * 1000 / SOME
            print(f"    {name:18}{1000 * slower:8.0f} ms {slower / seconds:6.1f}x", flush=True)


if __name__ == "__main__":
    warnings.filterwarnings("ignore", module="sklearn|rehline|statsmodels")
    summaries(np.random.default_rng(0))
    bootstraps(np.random.default_rng(1))
