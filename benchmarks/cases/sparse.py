"""Linear models on text-like sparse matrices, and on columns of many levels.

glum runs on the levels alone. Its solvers form the Hessian, but for lbfgs, which fails with this
SciPy.
"""

import os
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from convex_problems import Problem, fit, ladder
from races import TOLERANCES, Race, by, case
from scipy import sparse
from sklearn import linear_model, svm
from sklearn.compose import make_column_transformer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from timing import timed_with_peak

import predlearn as pr

SHARED = Path(os.environ.get("PREDLEARN_SHARED", Path(__file__).parents[3] / "shared")).resolve()
SIZES = {"half": (50_000, 100_000), "stated": (100_000, 200_000), "twice": (200_000, 400_000)}
RULES = {"goal": 2, "one_thread": False}


def documents(random, n, d):
    """Rows of unit length with about 50 words from a Zipf law, and a signal in 2,000 of those."""
    chance, drawn = 1 / np.arange(1, d + 1), 58
    words = random.permutation(d)[random.choice(d, n * drawn, p=chance / chance.sum())]
    X = sparse.csr_matrix(
        (random.exponential(size=n * drawn), words, np.arange(n + 1) * drawn), (n, d)
    )
    X.sum_duplicates()
    X.data /= np.repeat(np.sqrt(np.add.reduceat(X.data**2, X.indptr[:-1])), np.diff(X.indptr))
    truth = np.zeros(d)
    truth[random.choice(words, 2000)] = random.normal(size=2000)
    signal = X @ truth
    return X, 2 * (signal - signal.mean()) / signal.std()


def ours(X, y, loss, strength, intercept=True):
    hypothesis = pr.hypotheses.Linear(intercept)
    make = partial(pr.ERM, hypothesis, loss, {"ridge": strength}, standardize=False)
    return partial(fit, make, X, y)


def liblinear(X, y, options, intercept):
    """Its -R leaves the intercept unpenalized, which only its primal solvers can."""
    from liblinear.liblinearutil import train

    def solve(tolerance):
        model = train(y, X, f"{options} -e {tolerance} -q" + " -B 1 -R" * intercept)
        w = np.ctypeslib.as_array(model.w, (X.shape[1] + intercept,)) * model.get_labels()[0]
        return w[: X.shape[1]], w[-1] * intercept

    return {f"-e {t:g}": partial(solve, t) for t in (0.1, *TOLERANCES)}


def ridge(random, n, d):
    X, signal = documents(random, n, d)
    y, strength = signal + random.normal(size=n), 1 / n
    make = partial(linear_model.Ridge, alpha=1.0)
    peers = {name: ladder(partial(make, solver=name), X, y) for name in ("sparse_cg", "lsqr")}

    def objective(w, b):
        return np.mean((y - X @ w - b) ** 2) + strength * w @ w

    return X, Problem(objective, ours(X, y, "squared", strength), peers)


def logistic(random, n, d):
    X, signal = documents(random, n, d)
    y, strength = np.where(signal + random.logistic(size=n) > 0, 1.0, -1.0), 0.5 / n
    make = partial(linear_model.LogisticRegression, max_iter=5000)
    peers = {"liblinear": liblinear(X, y, "-s 0 -c 1", True)}
    peers |= {name: ladder(partial(make, solver=name), X, y) for name in ("newton-cg", "lbfgs")}

    def objective(w, b):
        return np.logaddexp(0, -y * (X @ w + b)).mean() + strength * w @ w

    return X, Problem(objective, ours(X, y, "logistic", strength), peers)


def hinge(random, n, d, intercept=False):
    """Without an intercept all solve the same problem, as liblinear cannot leave one free."""
    X, signal = documents(random, n, d)
    y, strength = np.where(signal + random.logistic(size=n) > 0, 1.0, -1.0), 0.5 / n
    make = partial(svm.LinearSVC, loss="hinge", fit_intercept=intercept, max_iter=100_000)
    peers = {} if intercept else {"liblinear": liblinear(X, y, "-s 3 -c 1", False)}
    peers["LinearSVC"] = ladder(make, X, y)

    def objective(w, b):
        return np.maximum(0, 1 - y * (X @ w + b)).mean() + strength * w @ w

    return X, Problem(objective, ours(X, y, "hinge", strength, intercept), peers)


def lasso(random, n, d):
    import skglm

    X, signal = documents(random, n, d)
    y = signal + random.normal(size=n)
    top = 2 * np.abs(X.T @ (y - y.mean())).max() / n
    strengths = np.geomspace(top, top / 1000, 30)

    def path():
        found = pr.ERM(penalty={"lasso": {"grid": strengths}}, standardize=False).path(X, y)
        return found.coef, found.intercept

    def warm_started(make, tolerance):
        model, columns, found = make(tol=tolerance, warm_start=True), X.tocsc(), []
        for strength in strengths:
            model.set_params(alpha=strength / 2).fit(columns, y)
            found.append((model.coef_.copy(), model.intercept_))
        return tuple(map(np.array, zip(*found, strict=True)))

    peers = {
        name: {f"tol={t:g}": partial(warm_started, make, t) for t in tolerances}
        for name, make, tolerances in (
            ("skglm", skglm.Lasso, (1e-4, 1e-5, 1e-6, 1e-7)),
            ("Lasso", partial(linear_model.Lasso, copy_X=False), (1e-3, 1e-4, 1e-5, 1e-6)),
        )
    }

    def objective(w, b):
        return np.mean((y[:, None] - X @ w.T - b) ** 2, axis=0) + strengths * np.abs(w).sum(1)

    return X, Problem(objective, path, peers)


PROBLEMS = {
    "ridge": ridge, "logistic": logistic, "svm": hinge,
    "svm_intercept": partial(hinge, intercept=True), "lasso_path": lasso,
}  # fmt: skip


@case(SIZES, **{f"text_{name}": [name] for name in PROBLEMS})
def text(name, random, n, d):
    return PROBLEMS[name](random, n, d)[1].race(**RULES)


@case({"stated": SIZES["stated"]})
def memory_of_text(random, n, d):
    for name, build in PROBLEMS.items():
        X, problem = build(random, n, d)
        build(random, n // 20, d // 20)[1].ours()
        size = X.data.nbytes + X.indices.nbytes + X.indptr.nbytes
        share = timed_with_peak(problem.ours)[2] / size
        yield {"Problem": name, "Added memory, as a share of the matrix (goal 4)": f"{share:.1f}"}


@case(
    {"half": (36_710,), "stated": (73_421,), "twice": (146_842,)},
    lectures_ridge=["squared"],
    lectures_logistic=["logistic"],
)
def lectures(loss, random, n):
    """From the data frame, at the strength of scikit-learn's default."""
    X = pd.read_parquet(SHARED / "data" / "large" / "lectures.parquet")
    X = X.iloc[np.resize(random.permutation(len(X)), n)].reset_index(drop=True)
    y, classify = X.pop("y").to_numpy(float), loss == "logistic"
    y, strength = ((y > 3) * 1.0, 0.5 / n) if classify else (y, 1 / n)
    levels, numbers = ["s", "d", "dept"], ["studage", "lectage"]

    def encoder():
        parts = (OneHotEncoder(), levels), (StandardScaler(), numbers)
        return make_column_transformer(*parts, remainder="passthrough")

    def pipeline(make, tolerance):
        model = make_pipeline(encoder(), make(tol=tolerance)).fit(X, y)[-1]
        return partial(value, np.ravel(model.coef_), model.intercept_)

    def by_glum(tolerance):
        from glum import GeneralizedLinearRegressor

        frame = X[levels].astype("category")
        frame[numbers], frame["service"] = StandardScaler().fit_transform(X[numbers]), X["service"]
        family, alpha = ("binomial", 2 * strength) if classify else ("normal", strength)
        model = GeneralizedLinearRegressor(family=family, alpha=alpha, gradient_tol=tolerance)
        model.fit(frame, y)
        return partial(value, model.coef_, model.intercept_)

    Z = encoder().fit_transform(X)

    def value(w, b):
        score = Z @ w + b
        risk = np.logaddexp(0, (1 - 2 * y) * score) if classify else (y - score) ** 2
        return risk.mean() + strength * w @ w

    def own():
        objective = pr.ERM("linear", loss, {"ridge": strength}).fit(X, y).result_.objective
        return lambda: objective

    make = (
        partial(linear_model.LogisticRegression, max_iter=5000) if classify else linear_model.Ridge
    )
    solvers = ("newton-cg", "lbfgs") if classify else ("sparse_cg", "lsqr")
    works = {name: partial(pipeline, partial(make, solver=name)) for name in solvers}
    peers = {
        name: {f"tol={t:g}": partial(work, t) for t in TOLERANCES} for name, work in works.items()
    }
    peers["glum"] = partial(by_glum, 1e-4)
    return Race(own, peers, by(lambda objective: objective()), **RULES)


@case({"stated": (500_000, 50_000)})
def memory_of_levels(random, n, count):
    codes, x = random.integers(count, size=n), random.normal(size=n)
    X = pd.DataFrame({"level": np.char.add("L", codes.astype(str)), "x": x})
    y = random.normal(size=count)[codes] + x + random.normal(size=n)
    for loss, target in (("squared", y), ("logistic", y > 0)):
        model = pr.ERM("linear", loss, {"ridge": 1 / n})
        _, seconds, peak = timed_with_peak(partial(model.fit, X, target))
        yield {
            "Loss": loss,
            "Seconds": f"{seconds:.2f}",
            "Added MB (goal 1,000)": f"{peak / 1e6:.0f}",
        }


FIRST_FITS = """
import time, numpy as np, scipy.sparse, predlearn as pr
X = scipy.sparse.random_array((3000, 3000), density=0.003, rng=0, format="csr")
y = X @ np.cos(np.arange(3000)) > 0
pr.ERM("linear", "logistic", {"ridge": 1}).fit(np.eye(2), [0, 1])
for loss, name in [("logistic", "ridge"), ("logistic", "lasso"), ("hinge", "ridge")]:
    started = time.perf_counter()
    pr.ERM("linear", loss, {name: 0.003}).fit(X, y)
    print(loss, name, time.perf_counter() - started)
"""


@case({"stated": ()})
def compiling(random):
    """Each fit of a new process pays for the loops that the fits before it did not need."""
    with tempfile.TemporaryDirectory() as cache:
        run = partial(
            subprocess.check_output, text=True, env=os.environ | {"NUMBA_CACHE_DIR": cache}
        )
        first, second = (run([sys.executable, "-c", FIRST_FITS]).splitlines() for _ in range(2))
    for cold, warm in zip(map(str.split, first), map(str.split, second), strict=True):
        yield {
            "Fit": " with ".join(cold[:2]), "Seconds when compiling": f"{float(cold[2]):.1f}",
            "Seconds from the cache": f"{float(warm[2]):.1f}",
        }  # fmt: skip
