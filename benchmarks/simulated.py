"""The data that several cases share."""

import numpy as np
import pandas as pd
from scipy.special import expit


def features(kind, n, d, random):
    if kind == "heavy":
        return random.standard_t(3, size=(n, d)) / 3**0.5
    X = random.standard_normal((d, n))
    for j in range(1, d):
        X[j] = 0.8 * X[j - 1] + 0.6 * X[j]
    return np.ascontiguousarray(X.T)


def signal(X, random, outputs=()):
    score = X @ random.standard_normal((X.shape[1], *outputs))
    return 2 * score / score.std()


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
