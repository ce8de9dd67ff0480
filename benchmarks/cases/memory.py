"""The memory that a fit adds, relative to its data, and how a tuned lasso grows with columns."""

from functools import partial

import numpy as np
from races import case
from timing import timed, timed_with_peak

import predlearn as pr


def peak_row(name, model, X, y, goal):
    model.fit(X[:3000], y[:3000])
    _, seconds, peak = timed_with_peak(partial(model.fit, X, y))
    return {
        "Case": name, "Shape": f"{len(X):,} x {X.shape[1]}", "Seconds": f"{seconds:.1f}",
        "Peak over data": f"{peak / X.nbytes:.1f}", "At most": goal, "Status": model.result_.status,
    }  # fmt: skip


@case({"half": (500_000, 10), "full": (1_000_000, 10)})
def spline(random, n, d):
    X = random.standard_normal((n, d))
    y = np.sin(2 * X).sum(1) + random.standard_normal(n)
    yield peak_row("spline", pr.ERM("spline"), X, y, 8)


@case({"half": (50_000, 50, 100), "full": (100_000, 50, 100)})
def classes(random, n, d, count):
    X = random.standard_normal((n, d))
    scores = X @ random.standard_normal((d, count)) / d**0.5
    y = (2 * scores + random.gumbel(size=scores.shape)).argmax(1)
    del scores
    yield peak_row(f"{count} classes", pr.ERM("linear", "logistic", {"ridge": 1e-4}), X, y, 6)


@case({"half": (1_000, 500, 5_000), "full": (2_000, 1_000, 10_000)})
def wide_lasso(random, n, few, many):
    seconds = []
    for d in (few, many):
        X = random.standard_normal((n, d))
        y = X[:, :20] @ random.standard_normal(20) + 2 * random.standard_normal(n)
        seconds.append(timed(partial(pr.ERM(penalty={"lasso": "cv"}).fit, X, y), rounds=2)[1])
    yield {
        "Case": "tuned lasso", "Columns": f"{few:,} and {many:,}",
        "Seconds": "{:.2f} and {:.2f}".format(*seconds), "Factor": f"{seconds[1] / seconds[0]:.1f}",
        "At most": 15,
    }  # fmt: skip
