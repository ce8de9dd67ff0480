"""How often seeds or a search lead to a false verdict. Each rate should be at most 7%."""

import argparse

import numpy as np
from sklearn.base import BaseEstimator, RegressorMixin

import predlearn as pr

ROWS, COLUMNS, MOST = 100, 5, 0.07


class RandomFeatures(RegressorMixin, BaseEstimator):
    """Ridge regression on a few random tanh features, whose score depends much on the seed."""

    def __init__(self, width=4, ridge=1.0, random_state=None):
        self.width, self.ridge, self.random_state = width, ridge, random_state

    def fit(self, X, y):
        self.first_ = np.random.default_rng(self.random_state).normal(size=(COLUMNS, self.width))
        hidden, self.mean_ = np.tanh(X @ self.first_), y.mean()
        gram = hidden.T @ hidden + self.ridge * np.eye(self.width)
        self.last_ = np.linalg.solve(gram, hidden.T @ (y - self.mean_))
        return self

    def predict(self, X):
        return self.mean_ + np.tanh(X @ self.first_) @ self.last_


def told_apart(X, noise, seed, **split):
    models = {name: RandomFeatures(random_state=2 * seed + k) for k, name in enumerate("ab")}
    study = pr.compare(models, X, X.sum(1) + noise, seeds=5, seed=seed, independent=True, **split)
    return study.test("a", "b").p < 0.05


def beats_baseline(X, noise, seed):
    model = RandomFeatures(
        pr.tune(low=1, high=16, integer=True), pr.tune(low=1, high=1e4, log=True)
    )
    study = pr.compare({"m": model}, X, noise, trials=8, inner_folds=2, seed=seed, independent=True)
    test = study.test("m", "baseline")
    return test.difference < 0 and test.p < 0.05


CASES = {
    "folds": told_apart,
    "holdout": lambda *case: told_apart(*case, test_fraction=0.3),
    "search": beats_baseline,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--studies", type=int, default=500)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    options, rates = parser.parse_args(), []
    for case in options.cases:
        false = 0
        for seed in range(options.studies):
            data = np.random.default_rng([seed, 1]).normal(size=(ROWS, COLUMNS + 1))
            false += CASES[case](data[:, 1:], data[:, 0], seed)
        rates.append(false / options.studies)
        print(f"{case}: {false} of {options.studies} studies ({rates[-1]:.1%})", flush=True)
    if max(rates) > MOST:
        raise SystemExit(f"A rate is above {MOST:.0%}.")
