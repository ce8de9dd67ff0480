"""How often a study tells equally good models apart, and how often it finds a real difference.

    python experiments/false_verdicts.py [DESIGN ...] [--studies 1000]

Two models learn from two sets of columns. With ``lead`` 0 the sets are interchangeable, so the
models are exactly equally good. Every study goes through ``pr.compare``, and a rejection is
``study.test(...).p < 0.05``, before Holm's correction, which could only lower the rate.
"""

import argparse

import numpy as np
from scipy import signal, stats
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin

import predlearn as pr

ROWS, GROUPS = 200, 25
FIRST, SECOND = [0, 1], [2, 3]
#: The first model's columns have coefficients of 1 + LEAD, and the second's of 1 - LEAD.
LEAD = 0.2


class LeastSquares(RegressorMixin, BaseEstimator):
    """A stable learner on some columns; if ``fixed``, one that ignores its training rows."""

    def __init__(self, columns, fixed=False):
        self.columns, self.fixed = columns, fixed

    def fit(self, X, y):
        self.coef_ = np.ones(2) if self.fixed else np.linalg.lstsq(X[:, self.columns], y)[0]
        return self

    def predict(self, X):
        return X[:, self.columns] @ self.coef_


class NearestNeighbour(ClassifierMixin, BaseEstimator):
    """An unstable learner, whose errors depend most on the training rows."""

    def __init__(self, columns):
        self.columns = columns

    def fit(self, X, y):
        self.rows_, self.labels_, self.classes_ = X[:, self.columns], y, np.unique(y)
        return self

    def predict(self, X):
        distance = np.square(X[:, None, self.columns] - self.rows_).sum(2)
        return self.labels_[distance.argmin(1)]


def draw(random, lead, grouped, memory):
    """Rows; if ``grouped``, in groups of unequal size that share features and noise.

    Each row has the correlation ``memory`` with the one before.
    """
    values, groups = random.normal(size=(ROWS, 5)), None
    if memory:
        values[1:] *= (1 - memory**2) ** 0.5
        values = signal.lfilter([1], [1, -memory], values, axis=0)
    if grouped:
        groups = random.choice(GROUPS, ROWS, p=random.dirichlet(np.full(GROUPS, 3.0)))
        values = 0.6 * values + 0.8 * random.normal(size=(GROUPS, 5))[groups]
    return values[:, :4], values @ [1 + lead, 1 + lead, 1 - lead, 1 - lead, 1], groups


def two_models(seed, lead, *, grouped=False, classify=False, fixed=False, memory=0.0, **split):
    """The study's p-value, and that of a plain paired t-test on its folds or rows."""
    X, y, groups = draw(np.random.default_rng(seed), lead, grouped, memory)
    models = {
        name: NearestNeighbour(columns) if classify else LeastSquares(columns, fixed)
        for name, columns in (("first", FIRST), ("second", SECOND))
    }
    study = pr.compare(models, X, y > 0 if classify else y, groups=groups, seed=seed, **split)
    if fixed:
        rows = study.predictions
        losses = np.square(rows["target"] - rows["prediction"])
    else:
        rows, losses = study.scores, study.scores[study.metric]
    plain = stats.ttest_rel(*(losses[rows["model"] == name] for name in models)).pvalue
    return study.test("first", "second").p < 0.05, plain < 0.05


def tuned_on_noise(seed, model, columns):
    """Whether a tuned model is said to beat the baseline on pure noise."""
    random = np.random.default_rng(seed)
    X, y = random.normal(size=(60, columns)), random.normal(size=60)
    study = pr.compare({"tuned": model}, X, y, inner_folds=3, seed=seed)
    return study.best == "tuned" and study.test("tuned", "baseline").p_holm < 0.05


#: Heavily tuned models, and the number of columns of noise that each is given.
TUNED = {
    "noise_columns": (LeastSquares(pr.tune([[column] for column in range(24)])), 24),
    "noise_paths": (
        pr.ERM(
            {"polynomial": {"degree": pr.tune([1, 2, 3])}},
            penalty={"ridge": pr.tune(np.geomspace(1e-3, 1e2, 20))},
        ),
        3,
    ),
}
DESIGNS = {
    "kfold": {"folds": 5},
    "repeated": {"folds": 5, "repeats": 10},
    "neighbours": {"folds": 5, "repeats": 4, "classify": True},
    "grouped": {"folds": 5, "grouped": True},
    "grouped_repeated": {"folds": 5, "repeats": 10, "grouped": True},
    "time": {"folds": 5, "time": np.arange(ROWS)},
    "test_rows": {"test_fraction": 0.5, "fixed": True},
    "test_groups": {"test_fraction": 0.5, "fixed": True, "grouped": True},
    **{
        f"test_period_{memory}": {
            "test_fraction": 0.3,
            "fixed": True,
            "time": np.arange(ROWS),
            "memory": memory,
        }
        for memory in (0.0, 0.9, 0.97)
    },
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("designs", nargs="*", default=[*DESIGNS, *TUNED])
    parser.add_argument("--studies", type=int, default=1000)
    arguments = parser.parse_args()
    count = arguments.studies
    for name in arguments.designs:
        if name in TUNED:
            rate = np.mean([tuned_on_noise(seed, *TUNED[name]) for seed in range(count)])
            print(f"{name}: {rate:.1%} of {count} verdicts favour the tuned model", flush=True)
            continue
        design = DESIGNS[name]
        ours, plain = np.mean([two_models(seed, 0.0, **design) for seed in range(count)], axis=0)
        power = np.mean([two_models(count + s, LEAD, **design)[0] for s in range(count // 4)])
        print(
            f"{name}: rejects {ours:.1%} of {count} (plain paired t-test {plain:.1%}); "
            f"power {power:.0%} of {count // 4}",
            flush=True,
        )


if __name__ == "__main__":
    main()
