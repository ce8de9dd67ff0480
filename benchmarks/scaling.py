"""How the exact solvers grow: time at ten times the rows, and peak memory on a large table.

python benchmarks/scaling.py [time] [memory]
"""

import multiprocessing
import resource
import sys

import numpy as np
from convex_problems import PROBLEMS, make
from timing import timed

import predlearn as pr


def growth():
    for name in PROBLEMS:
        for kind in ("correlated", "heavy"):
            seconds = [timed(make(name, kind, rows)[0].ours)[1] for rows in (0.1, 1)]
            print(f"{name}, {kind}: {seconds[1] / seconds[0]:.1f} times the time (at most 12)")


def added_memory(loss):
    """The rise in this process's peak memory during a fit, as a share of the data's size."""
    random = np.random.default_rng(0)
    X = random.standard_normal((2_000_000, 100))
    y = X[:, :10].sum(1) + random.logistic(size=len(X))
    y = y > 0 if loss == "logistic" else y
    pr.ERM(loss=loss).fit(X[:5000], y[:5000])
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    pr.ERM(loss=loss).fit(X, y)
    unit = 1 if sys.platform == "darwin" else 1024
    return (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) * unit / X.nbytes


def memory():
    for loss in ("squared", "logistic"):
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            share = pool.apply(added_memory, [loss])
        print(f"{loss}, 2,000,000 x 100: adds {share:.2f} of the data's size (at most 0.5)")


if __name__ == "__main__":
    for part in sys.argv[1:] or ["time", "memory"]:
        {"time": growth, "memory": memory}[part]()
