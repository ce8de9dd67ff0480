"""Do 95% intervals cover 95% of the time, and are p-values after selection valid?

    python experiments/interval_coverage.py [NAME ...] [--trials 1000]

Each trial draws new data from a seed of its own. A rate is among the intervals that were not
withheld. The exit status is 1 if a rate is out of bounds. The name ``networks`` checks
calibrated 90% intervals where the noise varies tenfold.
"""

import argparse
import itertools
import sys
import time
import warnings

import numpy as np
from scipy import signal, special, stats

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
    """Whether the interval holds the truth; NaN if it was withheld."""
    low, high = np.ravel(bounds)
    return np.nan if np.isnan(low) else float(low <= truth <= high)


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
        return inside(
            pr.OLS().fit(*linear(random, 15)).predict_interval(NEW, kind=kind, cov="classical"),
            truth,
        )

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
        p = model.summary(draws=100).table.loc["x3", "p"]
        return np.nan if np.isnan(p) else p < 0.05

    return trial


def autoregression(random, r, *shape):
    """Series of variance 1 along the first axis."""
    steps = random.normal(size=shape)
    steps[1:] *= np.sqrt(1 - r**2)
    return signal.lfilter([1], [1, -r], steps, axis=0)


# Each design gives X, the noise, and further arguments of fit. The truth is y = x0 + noise.
def lognormal(random):
    X = random.lognormal(size=(200, 1))
    return X, X[:, 0] * random.normal(size=200), {}


def series(r, columns=1, rows=200, white=0.0):
    def design(random):
        noise = autoregression(random, r, rows) + white * random.normal(size=rows)
        return autoregression(random, r, rows, columns), noise, {"time": np.arange(rows)}

    return design


def panel(shops, weeks, by_shop):
    """Rows share a drift in time and, if ``by_shop``, each shop has a level of its own."""
    shop, week = np.tile(np.arange(shops), weeks), np.arange(weeks).repeat(shops)

    def design(random):
        x, noise = (
            autoregression(random, 0.6, weeks)[week]
            + by_shop * random.normal(size=shops)[shop]
            + random.normal(size=len(shop))
            for _ in range(2)
        )
        return x[:, None], noise, {"time": week, "groups": shop if by_shop else None}

    return design


def clusters(count, treated=None):
    groups = np.arange(200) * count // 200

    def design(random):
        x = random.normal(size=count) if treated is None else 1.0 * (np.arange(count) < treated)
        noise = random.normal(size=count)[groups] + random.normal(size=200)
        return x[groups, None], noise, {"groups": groups}

    return design


def plain(columns, **arguments):
    return lambda random: (random.normal(size=(200, columns)), random.normal(size=200), arguments)


def default(design, target, loss="squared"):
    """The interval that a user gets without asking for a covariance. A mean is at x0 = 1."""

    def trial(random):
        X, noise, arguments = design(random)
        y = X[:, 0] + noise
        model, new = pr.ERM(loss=loss).fit(X, y, **arguments), np.eye(1, X.shape[1])
        if target == "mean":
            return inside(model.predict_interval(new, kind="mean"), 1.0)
        if target == "response":
            X, noise, _ = design(random)
            return inside(model.predict_interval(X[:1]), X[0, 0] + noise[0])
        if target != "posterior":
            bounds = model.summary(draws=100).table.loc[target, ["ci_low", "ci_high"]]
            return inside(bounds, float(target == "x0"))
        try:
            return slope(model.posterior().table())
        except pr.InputError:
            return np.nan

    return trial


def small_weights(conformal):
    def trial(random):
        (X, y), weight = linear(random, 401), np.full(200, 1 / 400)
        model = pr.OLS().fit(X[:200], y[:200], weight)
        if conformal:
            model.calibrate(X[200:-1], y[200:-1], weight)
        return inside(model.predict_interval(X[-1:]), y[-1])

    return trial


def calibrated_on_training_rows(random):
    X, y = linear(random, 1001, slopes=np.zeros(200))
    try:
        model = pr.OLS().fit(X[:-1], y[:-1]).calibrate(X[500:520], y[500:520])
    except pr.InputError:
        return np.nan
    return inside(model.predict_interval(X[-1:]), y[-1])


def width(design):
    """The default interval of a slope, over the classical one."""

    def trial(random):
        X, noise, arguments = design(random)
        model = pr.OLS().fit(X, X[:, 0] + noise, **arguments)
        own, classical = (model.summary(cov).table.loc["x0"] for cov in (None, "classical"))
        return (own["ci_high"] - own["coef"]) / (classical["ci_high"] - classical["coef"])

    return trial


def counts(spread, target, rows=300):
    """Counts over unequal exposures, with the variance ``mu + spread * mu ** 2``."""

    def trial(random):
        X = np.c_[random.normal(size=(rows, 3)), random.uniform(0.2, 3, rows)]
        mean = X[:, 3] * np.exp(0.5 + X[:, :3] @ SLOPES / 2)
        y = random.poisson(mean * random.gamma(1 / spread, spread, rows) if spread else mean)
        model = pr.ERM(loss="poisson", offset="log(x3)").fit(X, y)
        if target == "mean":
            truth = 2 * np.exp(0.5 + NEW[0] @ SLOPES / 2)
            return inside(model.predict_interval(np.c_[NEW, 2], kind="mean"), truth)
        table = model.posterior().table() if target == "posterior" else model.summary(target).table
        return slope(table, 0.5)

    return trial


def amounts(loss):
    """Amounts whose variance is that of neither loss: it is in proportion to the mean."""

    def trial(random):
        X = random.normal(size=(300, 3))
        y = random.gamma(2 * np.exp(X @ SLOPES / 2), 0.5)
        return slope(pr.ERM(loss=loss).fit(X, y).summary().table, 0.5)

    return trial


def log_sd(random):
    """The slope of the log SD, where the noise is not normal."""
    X = random.normal(size=(500, 2))
    y = X[:, 1] + np.exp(X[:, 0] / 2) * random.logistic(size=500)
    return slope(pr.ERM(loss="gaussian").fit(X, y).summary().table.loc["log_sd"], 0.5)


def balanced(random):
    X, y = linear(random, 600, "logistic")
    return slope(pr.ERM(loss="logistic", class_weight="balanced").fit(X, y > 2).summary().table)


#: The noise's SD, from 0.1 to 1, along ``u`` from 0 to 1; and its distribution.
SHAPES = {
    "rising": (lambda u: 0.1 + 0.9 * u, lambda random, n: random.normal(size=n)),
    "wave": (lambda u: 10 ** -(np.sin(5 * u) ** 2), lambda random, n: random.standard_t(5, n)),
    "skewed": (lambda u: 10 ** (u - 1), lambda random, n: random.exponential(size=n) - 1),
}
NETWORKS = {"gaussian": "gaussian", "quantile": {"quantile": {"tau": [0.05, 0.5, 0.95]}}}


def by_noise_level(loss, shape, seed, rows=4000, **arguments):
    """A calibrated network's coverage at 90% within each third of the noise level."""
    random, (deviation, noise) = np.random.default_rng(seed), SHAPES[shape]

    def sample(n):
        X = random.uniform(size=(n, 4))
        sd = deviation(X[:, 0])
        return X, np.sin(6 * X[:, 1]) + X[:, 0] * X[:, 2] + sd * noise(random, n), sd

    model = pr.ERM("mlp", loss, random_state=seed, **arguments).fit(*sample(rows)[:2])
    model.calibrate(*sample(2000)[:2])
    X, y, sd = sample(30_000)
    low, high = model.predict_interval(X, level=0.9).T
    return ((low <= y) & (y <= high))[sd.argsort()].reshape(3, -1).mean(1)


def check_networks(seeds=3):
    """Print the least and the greatest coverage in each third. True if any is out of bounds."""
    failed = False
    for name, shape in itertools.product([*NETWORKS, "squared"], SHAPES):
        runs = range(seeds if name in NETWORKS else 1)
        rates = np.array([by_noise_level(NETWORKS.get(name, name), shape, s) for s in runs])
        unexpected = (np.abs(rates - 0.9).max() <= 0.04) != (name in NETWORKS)
        failed |= unexpected
        thirds = "".join(f"{own.min():9.1%} to {own.max():.1%}" for own in rates.T)
        print(f"{name + ', ' + shape:20}{thirds}  {'UNEXPECTED' * bool(unexpected)}", flush=True)
    return failed


#: A trial, the least coverage, and the largest share that may be withheld.
DEFAULTS = {
    "lognormal_slope": (default(lognormal, "x0"), 0.92, 0.05),
    "lognormal_mean": (default(lognormal, "mean"), 0.92, 0.05),
    "lognormal_response": (default(lognormal, "response"), 0.92, 0.05),
    "lognormal_posterior": (default(lognormal, "posterior"), 0.92, 0.05),
    "lognormal_huber": (default(lognormal, "x0", "huber"), 0.92, 0.4),
    "ar_slope": (default(series(0.9), "x0"), 0.9, 0.1),
    "ar_intercept": (default(series(0.9), "intercept"), 0.9, 0.1),
    "ar_mean": (default(series(0.9), "mean"), 0.9, 0.1),
    "ar_response": (default(series(0.9), "response"), 0.9, 0.1),
    "ar_five_columns": (default(series(0.9, 5), "x0"), 0.9, 0.1),
    "ar_huber": (default(series(0.9), "x0", "huber"), 0.9, 0.1),
    "ar_absolute": (default(series(0.9), "x0", "absolute"), 0.9, 0.1),
    "ar_98": (default(series(0.98), "x0"), 0.9, 0.5),
    "ar_hidden": (default(series(0.9, white=1.0), "x0"), 0.9, 0.1),
    "tied_times": (default(panel(5, 40, False), "x0"), 0.92, 0.1),
    "panel": (default(panel(12, 30, True), "x0"), 0.92, 0.1),
    "ten_groups_slope": (default(clusters(10), "x0"), 0.92, 0.1),
    "ten_groups_posterior": (default(clusters(10), "posterior"), 0.92, 1.0),
    "two_treated_mean": (default(clusters(20, 2), "mean"), 0.92, 1.0),
    "four_treated_mean": (default(clusters(20, 4), "mean"), 0.92, 0.0),
    "small_weights": (small_weights(False), 0.92, 0.0),
    "small_weights_conformal": (small_weights(True), 0.92, 0.0),
    "poisson_slope": (counts(0, None), 0.92, 0.0),
    "poisson_posterior": (counts(0, "posterior"), 0.92, 0.0),
    "overdispersed_slope": (counts(1, None), 0.92, 0.05),
    "overdispersed_mean": (counts(1, "mean"), 0.92, 0.05),
    "overdispersed_posterior": (counts(1, "posterior"), 0.92, 0.05),
    "gamma_slope": (amounts("gamma"), 0.92, 0.05),
    "tweedie_slope": (amounts("tweedie"), 0.92, 0.05),
    "log_sd_slope": (log_sd, 0.92, 0.05),
    "balanced_slope": (balanced, 0.92, 0.05),
    "training_rows": (calibrated_on_training_rows, 0.92, 1.0),
}
#: On independent rows with equal noise, robustness may cost a tenth.
WIDTHS = {
    "width": width(plain(3)),
    "width_ten_columns": width(plain(10)),
    "width_with_time": width(plain(3, time=np.arange(200))),
}
COVERAGE = {
    "ols": coefficient("squared", "classical", "normal", 15),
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
    "huber_rarer": rare_level("huber", 4),
    "absolute_rarer": rare_level("absolute", 4),
    "groups_rare": rare_level("squared", 6, size=4),
}
#: What goes wrong without the methods above. These must fall outside the bounds.
CONTROLS = {
    "classical_unequal": coefficient("squared", "classical", "unequal", 200),
    "classical_overdispersed": counts(1, "classical"),
    "naive_lasso": after_selection("naive"),
}


def is_expected(name, rate, withheld):
    if name in DEFAULTS:
        _, least, most = DEFAULTS[name]
        return withheld <= most and not rate < least
    if name in WIDTHS:
        return rate <= 1.1
    valid = rate <= 0.07 if name in (*REJECTION, "naive_lasso") else 0.93 <= rate <= 0.97
    return valid != (name in CONTROLS)


def main():
    checks = {name: case[0] for name, case in DEFAULTS.items()}
    checks |= WIDTHS | COVERAGE | REJECTION | CONTROLS
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=[*checks, "networks"])
    parser.add_argument("--trials", type=int, default=1000)
    options, failed = parser.parse_args(), False
    warnings.filterwarnings("ignore", "No interval", pr.FitWarning)
    print(f"{'':24}{'rate':>7}{'withheld':>10}")
    for name in options.names:
        if name == "networks":
            failed |= check_networks()
            continue
        started, seed = time.perf_counter(), list(name.encode())
        trials = [checks[name](np.random.default_rng([t, *seed])) for t in range(options.trials)]
        outcomes = np.hstack(trials).astype(float)
        given = outcomes[~np.isnan(outcomes)]
        rate, withheld = given.mean() if len(given) else np.nan, np.isnan(outcomes).mean()
        unexpected = not is_expected(name, rate, withheld)
        failed |= unexpected
        verdict = f"{time.perf_counter() - started:6.0f} s  {'UNEXPECTED' * unexpected}"
        print(f"{name:24}{rate:7.1%}{withheld:10.1%}{verdict}", flush=True)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
