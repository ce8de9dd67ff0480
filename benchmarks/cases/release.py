"""Small fits and one-row predictions, beside those of an older checkout (``--older FOLDER``).

Each side runs in processes of its own, in turn, and a ratio above 1 favours this checkout.
"""

import sys
from functools import partial
from pathlib import Path

import numpy as np
from races import case
from simulated import linear_rows, mixed_frame
from timing import call, timed

ROUNDS = 2
STEPS = {"lightning": {"epochs": 30, "batch_size": 128, "lr": 3e-3}}
RIDGE = {"ridge": 1e-2}
#: For each model, its data and the arguments of ``ERM``.
MODELS = {
    "ols": ("numbers", "linear", "squared", None, "auto"),
    "ridge": ("numbers", "linear", "squared", RIDGE, "auto"),
    "ridge_cv": ("numbers", "linear", "squared", {"ridge": "cv"}, "auto"),
    "logistic": ("labels", "linear", "logistic", RIDGE, "auto"),
    "softmax": ("classes", "linear", "logistic", RIDGE, "auto"),
    "huber": ("numbers", "linear", "huber", None, "auto"),
    "hinge": ("labels", "linear", "hinge", RIDGE, "auto"),
    "absolute": ("numbers", "linear", "absolute", None, "auto"),
    "lasso": ("numbers", "linear", "squared", {"lasso": 0.05}, "auto"),
    "polynomial": ("numbers", {"polynomial": {"degree": 2}}, "squared", RIDGE, "auto"),
    "basis": ("numbers", {"basis": {"terms": ["sin(x0)", "x1*x2"]}}, "squared", None, "auto"),
    "spline": ("numbers", "spline", "squared", "auto", "auto"),
    "kernel": ("numbers", "kernel", "squared", RIDGE, "auto"),
    "frame": ("frame", "linear", "squared", RIDGE, "auto"),
    "perceptron": ("numbers", "perceptron", "squared", None, STEPS),
    "mlp": ("numbers", {"mlp": {"width": 64, "recipe": "plain"}}, "squared", None, STEPS),
}


def tables(seed, n, d):
    random = np.random.default_rng(seed)
    X, y = linear_rows(random, n, d)
    classes = np.digitize(y, np.quantile(y, [1 / 3, 2 / 3]))
    by_kind = {"numbers": (X, y), "labels": (X, np.sign(y)), "classes": (X, classes)}
    return by_kind | {"frame": mixed_frame(random, n, d)}


def measure(checkout, seed, n, d):
    """The seconds of each model's fit and prediction, with the predlearn of this ``checkout``."""
    sys.path.insert(0, checkout)
    import predlearn as pr

    if not Path(pr.__file__).is_relative_to(checkout):
        raise RuntimeError(f"{checkout} holds no predlearn.")
    data, seconds = tables(seed, n, d), {}
    for name, (kind, *components, solver) in MODELS.items():
        X, y = data[kind]
        model = pr.ERM(*components, solver=solver).fit(X, y)
        seconds[f"fit_{name}"] = timed(partial(model.fit, X, y), 0.25, 100, pause=0)[1]
        seconds[f"predict_{name}"] = timed(partial(model.predict, X[:1]), 0.05, 500, pause=0)[1]
    return seconds


@case({"small": (400, 12)})
def small_work(random, n, d, *, older):
    seed, checkouts = int(random.integers(2**31)), (str(Path(__file__).parents[2]), older)
    in_process = partial(call, sys.executable, measure)
    runs = [[in_process(checkout, seed, n, d) for checkout in checkouts] for _ in range(ROUNDS)]
    for name in sorted(runs[0][0]):
        now, before = (min(run[name] for run in side) for side in zip(*runs, strict=True))
        yield {
            "Ratio": f"{before / now:.2f}", "Case": name,
            "ms": f"{1000 * now:.3f}", "Older ms": f"{1000 * before:.3f}",
        }  # fmt: skip
