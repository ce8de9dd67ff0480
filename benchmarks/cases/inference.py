"""Summaries and the bootstrap, beside statsmodels and loops over the fastest peers."""

from functools import partial

import statsmodels.api as sm
from peers.loops import least_squares, refits
from races import Race, case, difference
from rehline import plq_Ridge_Regressor
from simulated import features, signal
from sklearn.linear_model import LogisticRegression

import predlearn as pr

#: A loop is timed on this many of its 1,000 refits.
SOME = 50


def rows(loss, random, n, d):
    X = features("correlated", n, d, random)
    y = signal(X, random) + random.logistic(size=n)
    return X, y > 0 if loss == "logistic" else y


@case({"all": (200_000, 50)}, summary_squared=["squared"], summary_logistic=["logistic"])
def summary(loss, random, n, d):
    X, y = rows(loss, random, n, d)

    def peer():
        Z = sm.add_constant(X)
        return (sm.Logit(y, Z).fit(disp=0) if loss == "logistic" else sm.OLS(y, Z).fit()).bse

    def own():
        return pr.ERM(loss=loss).fit(X, y).summary("classical").table["se"]

    return Race(own, {"statsmodels": peer}, difference, 1e-4, budget=1)


def logistic(solver):
    return lambda Z, y: LogisticRegression(alpha=0, solver=solver).fit(Z[:, 1:], y)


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


@case({"all": (2_000, 20)}, **{f"bootstrap_{loss}": [loss] for loss in LOOPS})
def bootstrap(loss, random, n, d):
    X, y = rows(loss, random, n, d)
    loops = {
        f"a loop over {name}": partial(refits, fit, sm.add_constant(X), y, SOME, random)
        for name, fit in LOOPS[loss].items()
    }

    def own():
        return pr.ERM(loss=loss).fit(X, y).summary("bootstrap")

    return Race(own, loops, budget=0.5, peer_runs=1000 / SOME)
