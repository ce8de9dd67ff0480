"""What a case of `everything.py` is, and the data that several of them share."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd
from convex_problems import features, signal
from scipy.special import expit

#: For each name, the function that builds its race, and its small and large shapes.
CASES = {}


@dataclass
class Race:
    """Functions without arguments that do the same job."""

    ours: Callable
    #: For each peer one function, or a dict of them from the fastest setting to the most exact.
    peers: dict
    #: How much worse a peer's answer is than ours, as a share; None if there is no result.
    excess: Callable | None = None
    #: The excess that counts as an equal result.
    slack: float = 1e-6
    #: Whether a first run is set apart from the timed ones.
    warm_up: bool = True


def case(*shapes, **variants):
    """Register ``build(random, *shape)``; each variant is a name and its further arguments."""

    def register(build):
        for name, arguments in (variants or {build.__name__: ()}).items():
            CASES[name] = partial(build, *arguments), shapes
        return build

    return register


def by(measure):
    """The excess in something that both sides make small, such as an objective."""
    return lambda ours, theirs: float(np.max(measure(theirs) / measure(ours) - 1))


def difference(ours, theirs):
    """The excess where both sides should give the same numbers."""
    ours, theirs = np.asarray(ours, dtype=float), np.asarray(theirs, dtype=float)
    return float(np.nanmax(np.abs(ours - theirs)) / np.nanmax(np.abs(ours)))


def tolerances(work, values=(1e-2, 1e-3, 1e-4, 1e-5, 1e-6, 1e-8)):
    """The ladder of ``work(tolerance)``."""
    return {f"tol={value:g}": partial(work, value) for value in values}


def target(score, random, labels):
    """Numbers about ``score``, or labels of -1 and +1 that follow it."""
    if labels:
        return np.where(random.random(len(score)) < expit(score), 1, -1)
    return score + random.standard_t(5, len(score))


def linear_rows(random, n, d, labels=False, active=None):
    """Correlated features, and a target that is linear in ``active`` of them."""
    X = features("correlated", n, d, random)
    used = X if active is None else X[:, random.choice(d, active, replace=False)]
    return X, target(signal(used, random), random, labels)


def curved_rows(random, n, d, labels=False):
    """Standardized features and a target that bends, for training and as 4,000 test rows."""
    X = features("correlated", n + 4000, d, random)
    X = (X - X[:n].mean(0)) / X[:n].std(0)
    score = signal(np.sin(1.5 * X[:, :5]), random) + X[:, 0] * X[:, -1] / 2
    y = target(score * (3 if labels else 1), random, labels)
    return X[:n], y[:n], X[n:], y[n:]


def mixed_frame(random, n, d, labels=False):
    """A third of the columns are text of 3 to 40 levels, and a twentieth of the cells are gaps."""
    columns, score = {}, np.zeros(n)
    for place in range(d):
        if place % 3:
            values = pd.Series(random.standard_normal(n))
            score += values * random.standard_normal()
        else:
            levels = (3, 12, 40)[place // 3 % 3]
            codes = random.integers(levels, size=n)
            values = pd.Series(np.array([f"level {k}" for k in range(levels)])[codes])
            score += random.standard_normal(levels)[codes]
        columns[f"column {place}"] = values.mask(random.random(n) < 0.05)
    return pd.DataFrame(columns), target(np.asarray(2 * score / score.std()), random, labels)
