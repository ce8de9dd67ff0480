"""Do 95% intervals cover 95% of the time, and are p-values after selection valid?

    python experiments/interval_coverage.py [NAME ...] [--trials 2000]

Each trial draws new data from a seed of its own. The exit status is 1 if a rate is out of bounds.
"""

import argparse
import sys
import time

import numpy as np
from scipy import special, stats

import predlearn as pr

SLOPES = np.array([1.0, -0.5, 0.0])
NEW = np.array([[0.5, -1.0, 1.0]])


def linear(random, n, noise="normal", slopes=SLOPES):
    X = random.normal(size=(n, len(slopes)))
    errors = {
        "normal": lambda: random.normal(size=n),
        "unequal": lambda: random.normal(size=n) * (0.3 + np.abs(X[:, 0])),
        "heavy": lambda: random.standard_t(3, n),
        "logistic": lambda: random.logistic(size=n),
    }
    return X, X @ slopes + errors[noise]()


def inside(bounds, truth):
    low, high = np.ravel(bounds)
    return low <= truth <= high


def slope(table, truth=SLOPES[0]):
    return inside(table.loc["x0", ["ci_low", "ci_high"]], truth)


def coefficient(loss, cov, noise, n, **summary):
    """The first slope's interval; a classifier sees the sign of the response."""

    def trial(random):
        X, y = linear(random, n, noise)
        y = y > 0 if loss in ("logistic", "probit") else y
        return slope(pr.ERM(loss=loss).fit(X, y).summary(cov, **summary).table)

    return trial


def softmax(random):
    X = random.normal(size=(400, 2))
    y = (X @ [[0, 1, -1], [0, 0.5, 0.5]] + random.gumbel(size=(400, 3))).argmax(1)
    return slope(pr.ERM(loss="logistic").fit(X, y).summary().table.loc[1])


def grouped(loss, **summary):
    def trial(random):
        groups = np.arange(80).repeat(3)
        X, y = linear(random, 80)
        own_X, own_y = linear(random, 240)
        model = pr.ERM(loss=loss).fit(X[groups] + own_X / 2, y[groups] + own_y / 2, groups=groups)
        return slope(model.summary(**summary).table)

    return trial


def hinge(random):
    # Classes are normal about -1 and +1; the best slope follows from the population's gradient.
    y = random.choice([-1, 1], 400)
    model = pr.ERM(loss="hinge").fit(np.c_[y + random.normal(size=400)], y)
    return slope(model.summary(draws=200).table, BEST_HINGE_SLOPE)


def _best_hinge_slope():
    slopes = np.linspace(0.5, 3, 250_001)
    edge = 1 / slopes - 1
    return slopes[np.abs(special.ndtr(edge) - stats.norm.pdf(edge)).argmin()]


BEST_HINGE_SLOPE = _best_hinge_slope()


def student(kind):
    def trial(random):
        truth = NEW[0] @ SLOPES + (kind == "prediction") * random.normal()
        return inside(pr.OLS().fit(*linear(random, 15)).predict_interval(NEW, kind=kind), truth)

    return trial


def conformal(random):
    X, y = linear(random, 200, "unequal")
    model = pr.ERM("polynomial", penalty={"ridge": 0.1}).fit(X[:100], y[:100])
    return inside(model.calibrate(X[100:-1], y[100:-1]).predict_interval(X[-1:]), y[-1])


def bayesian(loss, target):
    """The slopes come from the prior that a ridge of 0.05 stands for."""
    n = 20 if loss == "squared" else 150
    deviation = (n * 0.05 * (1 if loss == "squared" else 2)) ** -0.5

    def trial(random):
        slopes = random.normal(0, deviation, 3)
        X, y = linear(random, n, "normal" if loss == "squared" else "logistic", slopes)
        model = pr.ERM(loss=loss, penalty={"ridge": 0.05}, standardize=False)
        posterior, score = (
            model.fit(X, y if loss == "squared" else y > 0).posterior(),
            NEW[0] @ slopes,
        )
        if target == "slope":
            return slope(posterior.table(), slopes[0])
        if target == "response":
            return inside(posterior.predict_interval(NEW), score + random.normal())
        truth = score if loss == "squared" else special.expit(score)
        return inside(posterior.credible_interval(NEW), truth)

    return trial


def after_selection(method):
    """Whether each selected column of no effect is declared significant."""

    def trial(random):
        X, y = linear(random, 120, slopes=np.r_[1.0, 1.0, np.zeros(18)])
        if method == "naive":
            found = pr.selection.lasso(X, y, rule="best")
            table = pr.OLS().fit(found.transform(X), y).summary().table
        else:
            select = {
                "lasso": lambda X, y: pr.selection.lasso(X, y, rule="best"),
                "forward": lambda X, y: pr.selection.forward(X, y, criterion="aic"),
            }[method]
            table = pr.selection.split_inference(X, y, select=select).summary().table
        return table["p"].drop(["intercept", "x0", "x1"], errors="ignore") < 0.05

    return trial


def rare_level(loss, count, size=1):
    """Whether a dummy of no effect, on a few rows or groups, is declared significant."""

    def trial(random):
        X, y = linear(random, 240)
        groups = np.arange(240) // size
        y += random.normal(size=240)[groups]
        model = pr.ERM(loss=loss).fit(
            np.c_[X, groups < count], y, groups=groups if size > 1 else None
        )
        return model.summary(draws=100).table.loc["x3", "p"] < 0.05

    return trial


COVERAGE = {
    "ols": coefficient("squared", None, "normal", 15),
    "logistic": coefficient("logistic", None, "logistic", 400),
    "probit": coefficient("probit", None, "normal", 400),
    "probit_expected": coefficient("probit", "expected", "normal", 400),
    "softmax": softmax,
    "hc3_unequal": coefficient("squared", "HC3", "unequal", 200),
    "sandwich_unequal": coefficient("squared", "sandwich", "unequal", 500),
    "huber_unequal": coefficient("huber", None, "unequal", 500),
    "sandwich_groups": grouped("squared"),
    "bootstrap_unequal": coefficient("squared", "bootstrap", "unequal", 500, draws=200),
    "absolute_unequal": coefficient("absolute", None, "unequal", 300, draws=200),
    "absolute_groups": grouped("absolute", draws=200),
    "hinge": hinge,
    "student_mean": student("mean"),
    "student_prediction": student("prediction"),
    "conformal": conformal,
    "conjugate_slope": bayesian("squared", "slope"),
    "conjugate_mean": bayesian("squared", "mean"),
    "conjugate_response": bayesian("squared", "response"),
    "laplace_slope": bayesian("logistic", "slope"),
    "laplace_probability": bayesian("logistic", "mean"),
}
REJECTION = {
    "split_lasso": after_selection("lasso"),
    "split_forward": after_selection("forward"),
    "huber_rare": rare_level("huber", 6),
    "absolute_rare": rare_level("absolute", 6),
    "groups_rare": rare_level("squared", 6, size=4),
}
#: What goes wrong without the methods above. These must fall outside the bounds.
CONTROLS = {
    "classical_unequal": coefficient("squared", "classical", "unequal", 200),
    "naive_lasso": after_selection("naive"),
}


def main():
    checks = COVERAGE | REJECTION | CONTROLS
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(checks))
    parser.add_argument("--trials", type=int, default=2000)
    options, failed = parser.parse_args(), False
    for name in options.names:
        started, seed = time.perf_counter(), list(name.encode())
        trials = [checks[name](np.random.default_rng([t, *seed])) for t in range(options.trials)]
        rate = np.hstack(trials).mean()
        valid = rate <= 0.07 if name in (*REJECTION, "naive_lasso") else 0.93 <= rate <= 0.97
        unexpected = valid == (name in CONTROLS)
        failed |= unexpected
        seconds = time.perf_counter() - started
        print(f"{name:22}{rate:7.1%}{seconds:6.0f} s  {'UNEXPECTED' * int(unexpected)}", flush=True)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
