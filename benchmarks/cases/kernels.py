"""Exact kernels against libsvm and KernelRidge at an equal objective, and against grid search."""

from functools import partial

import numpy as np
from races import Race, by, case, tolerances
from simulated import curved_rows
from sklearn.metrics.pairwise import rbf_kernel

import predlearn as pr
from cases.main.curved import FOR_LABELS, LOSSES, held_out, machine, our_machine, search

COLUMNS = 10
#: Each try is a whole fit, so the ladder starts at libsvm's default.
TOLERANCES = (1e-3, 1e-4, 1e-5, 1e-6)
MACHINES = {
    f"{name}_c{C}": [loss, C]
    for name, loss in (("svm", "hinge"), ("svr", "absolute"))
    for C in (1, 10)
}


def race(loss, C, random, n):
    X, y, *_ = curved_rows(random, n, COLUMNS, loss in FOR_LABELS)
    strength = 0.5 / (C * n)

    def objective(model):
        if isinstance(model, pr.ERM):
            return model.objective_
        dual, rows = model.dual_coef_.ravel(), getattr(model, "support_", slice(None))
        blocks = np.array_split(X, 1 + n // 1000)
        values = np.concatenate([rbf_kernel(block, X[rows]) @ dual for block in blocks])
        score = values + getattr(model, "intercept_", 0.0)
        return LOSSES[loss](y, score) + strength * dual @ values[rows]

    def peer(tolerance=None):
        model = machine(loss, COLUMNS, C, tolerance)
        # With the default 200 MB, libsvm computes rows again and again.
        return (model if loss == "squared" else model.set_params(cache_size=2000)).fit(X, y)

    # A small fit pays for compiling, where a trial run of the race would take too long.
    our_machine(loss, strength).fit(X[:2000], y[:2000])
    peers = {"KernelRidge": peer} if loss == "squared" else {"libsvm": tolerances(peer, TOLERANCES)}
    ours = partial(our_machine(loss, strength).fit, X, y)
    goal = 1 if n <= 2000 else 2
    return Race(ours, peers, by(objective), warm_up=False, one_thread=n <= 2000, goal=goal)


@case({"small": (2_000,), "large": (8_000,), "huge": (20_000,)}, **MACHINES)
def support_vectors(loss, C, random, n):
    return race(loss, C, random, n)


@case((2_000,), (8_000,))
def kernel_ridge(random, n):
    return race("squared", 3, random, n)


@case((1_000,), (2_000,), tuned_svm=["hinge"], tuned_svr=["absolute"], tuned_ridge=["squared"])
def tuned(loss, random, n):
    rows, inverses = curved_rows(random, n, COLUMNS, loss in FOR_LABELS), np.geomspace(0.03, 30, 7)
    grid = {"alpha": 0.5 / inverses} if loss == "squared" else {"C": inverses}
    own = our_machine(loss, {"grid": 0.5 / (inverses * 0.8 * n)})
    own.fit(*rows[:2])
    peers = {"GridSearchCV": search(machine(loss, COLUMNS), loss, rows[1], grid)}
    tuning = held_out(loss, rows, own, peers)
    tuning.goal, tuning.warm_up, tuning.one_thread = 3, False, loss == "squared"
    return tuning
