"""How often suites tell equal models apart, and how often a crossover's interval covers the truth.

python experiments/suite_verdicts.py [--suites 2000] [--curves 100]

The exit status is 1 if more than 7% of suites are wrong, or fewer than 88% of intervals cover.
"""

import argparse
import itertools
import sys

import numpy as np
from scipy import optimize
from sklearn.base import BaseEstimator, RegressorMixin

import predlearn as pr
from predlearn.studies.judging.ranks import Ranking
from predlearn.studies.judging.significance import over_folds

FEATURES, SIZES = 10, [25, 50, 100, 200, 400]


def told_apart(datasets, models, random):
    """Whether any two of so many equal models are told apart, beside a far worse baseline.

    Datasets differ in units and in noise, and each model suits some datasets better than others.
    """
    names, leads = [*map(str, range(models)), "baseline"], np.zeros((datasets, *[models + 1] * 2))
    for own in leads:
        suits = random.standard_t(3, (models + 1, 1, 1))
        scores = suits + random.lognormal() * random.normal(size=(models + 1, 1, 5))
        scores[-1] += 100
        scores *= 10 ** random.uniform(-3, 3)
        for one, other in itertools.combinations(range(models + 1), 2):
            gap = over_folds(scores[other], scores[one], 1 / 4, units=500)
            own[one, other] = gap.difference / (gap.interval(0.95)[1] - gap.difference)
    ranking = Ranking(names, list(map(str, range(datasets))), leads - leads.transpose(0, 2, 1))
    return any(ranking.test(*pair).p_holm < 0.05 for pair in itertools.combinations(names[:-1], 2))


class FirstColumns(RegressorMixin, BaseEstimator):
    """Least squares on the first columns, without an intercept."""

    def __init__(self, columns=1):
        self.columns = columns

    def fit(self, X, y):
        self.coef_ = np.linalg.lstsq(np.asarray(X)[:, : self.columns], y)[0]
        return self

    def predict(self, X):
        return np.asarray(X)[:, : self.columns] @ self.coef_


def true_crossover(omitted):
    """On Gaussian rows, least squares on p columns has the risk noise * (1 + p / (n - p - 1))."""

    def gap(n):
        return 1 + FEATURES / (n - FEATURES - 1) - (1 + omitted) * (1 + 1 / (n - 2))

    return optimize.brentq(gap, FEATURES + 2, 1e6)


def interval(rows, omitted, seed):
    """The crossover of all columns over the first, where the others add ``omitted`` variance."""
    random = np.random.default_rng(seed)
    X = random.normal(size=(rows, FEATURES))
    slopes = np.append(1, np.full(FEATURES - 1, np.sqrt(omitted / (FEATURES - 1))))
    y = X @ slopes + random.normal(size=rows)
    models = {"all": FirstColumns(FEATURES), "first": FirstColumns(1)}
    curve = pr.learning_curve(models, X, y, sizes=SIZES, seed=seed, independent=True)
    found = curve.crossover("all", "first")
    return found.low, found.rows, found.high


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--suites", type=int, default=2000)
    parser.add_argument("--curves", type=int, default=100)
    options, holds = parser.parse_args(), True
    for datasets, models in itertools.product([6, 12, 30], [2, 4]):
        random = np.random.default_rng([datasets, models])
        share = np.mean([told_apart(datasets, models, random) for _ in range(options.suites)])
        print(f"{datasets} datasets, {models} equal models: told apart in {share:.1%}", flush=True)
        holds &= share <= 0.07
    for rows, omitted in [(500, 0.35), (4000, 0.15), (4000, 0.05)]:
        truth = true_crossover(omitted)
        low, found, high = np.transpose([interval(rows, omitted, s) for s in range(options.curves)])
        covered = np.mean((low <= truth) & (truth <= high))
        print(
            f"{rows} rows, crossover at {truth:.0f}: covered in {covered:.0%}; median estimate "
            f"{np.nanmedian(found):.0f}, interval {np.median(low):.0f} to {np.median(high):.0f}",
            flush=True,
        )
        holds &= covered >= 0.88
    sys.exit(0 if holds else 1)


if __name__ == "__main__":
    main()
