"""Generalized linear models against glum and scikit-learn, and many targets against one."""

from functools import partial

import numpy as np
from convex_problems import Problem, ladder, ours
from races import Race, by, case, tolerances
from scipy.special import xlogy
from simulated import features, signal
from sklearn.linear_model import TweedieRegressor

import predlearn as pr

SIZES = {"half": (100_000, 50), "stated": (200_000, 100), "twice": (400_000, 200)}
KINDS = ("correlated", "heavy")


def amounts(X, random, power):
    """Counts, or sums of that many gamma claims."""
    counts = random.poisson(np.exp(np.clip(signal(X, random) / 3, -4, 4)))
    return counts.astype(float) if power == 1 else random.gamma(2 * counts, 0.5)


def half_deviance(score, y, power):
    if power == 1:
        return (xlogy(y, y) - y * score - y + np.exp(score)).mean(0)
    a, b = 2 - power, 1 - power
    return (y**a / (a * b) - y * np.exp(b * score) / b + np.exp(a * score) / a).mean(0)


def glum(power, **arguments):
    from glum import GeneralizedLinearRegressor, TweedieDistribution

    return GeneralizedLinearRegressor(family=TweedieDistribution(power), link="log", **arguments)


@case(SIZES, **{f"{n}_{k}": [p, k] for n, p in (("poisson", 1), ("tweedie", 1.5)) for k in KINDS})
def with_ridge(power, kind, random, n, d):
    X, strength = features(kind, n, d, random), 1e-4
    y = amounts(X, random, power)
    make = partial(TweedieRegressor, power=power, link="log", alpha=2 * strength, max_iter=5000)
    solvers = ("lbfgs", "newton-cholesky")
    peers = {name: ladder(partial(make, solver=name), X, y) for name in solvers}
    peers["glum"] = ladder(partial(glum, power, alpha=2 * strength), X, y, "gradient_tol")

    def objective(w, b):
        return half_deviance(X @ w + b, y, power) + strength * w @ w

    own = ours(X, y, {"tweedie": {"power": power}}, {"ridge": strength})
    return Problem(objective, own, peers).race(goal=2, budget=0.5)


@case(SIZES, **{f"poisson_path_{kind}": [kind] for kind in KINDS})
def lasso_path(kind, random, n, d):
    X = features(kind, n, d, random)
    y = amounts(X[:, random.choice(d, d // 5, replace=False)], random, 1)
    strengths = np.abs((y - y.mean()) @ X).max() / n * np.geomspace(1, 1e-3, 30)

    def own():
        model = pr.ERM("linear", "poisson", {"lasso": {"grid": strengths}}, standardize=False)
        return (path := model.path(X, y)).coef, path.intercept

    def peer(tolerance):
        grid = {"alpha": list(strengths), "alpha_search": True}
        model = glum(1, l1_ratio=1, gradient_tol=tolerance, **grid)
        return model.fit(X, y).coef_path_, model.intercept_path_

    def objective(answer):
        w, b = answer
        return half_deviance(X @ w.T + b, y[:, None], 1) + strengths * np.abs(w).sum(1)

    return Race(own, {"glum": tolerances(peer)}, by(objective), goal=2)


@case(SIZES)
def twenty_targets(random, n, d):
    X = features("correlated", n, d, random)
    Y = signal(X, random, (20,)) + random.standard_normal((n, 20))
    one = {"our fit of one target": partial(pr.OLS().fit, X, Y[:, 0].copy())}
    return Race(partial(pr.OLS().fit, X, Y), one, goal=0.5, budget=0.5, one_thread=False)
