"""How often a study tells equally good models apart, and how often it finds a real difference.

    python experiments/false_verdicts.py [DESIGN ...] [--studies 1000] [--flexible resnet]

Two models learn from two sets of columns. With ``lead`` 0 the sets are interchangeable, so the
models are exactly equally good. Every study goes through ``pr.compare``, and a rejection is
``study.test(...).p < 0.05``, before Holm's correction, which could only lower the rate.

The designs in ``DEPENDENT`` give the study no groups or time, so it must find the dependence
itself. Those in ``INDEPENDENT`` check that looking for it costs no power.
"""

import argparse
from functools import partial

import numpy as np
from scipy import signal, spatial, stats
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin

import predlearn as pr

ROWS, GROUPS = 200, 25
FIRST, SECOND = [0, 1], [2, 3]
#: The first model's columns have coefficients of 1 + LEAD, and the second's of 1 - LEAD.
LEAD = 0.2


class LeastSquares(RegressorMixin, BaseEstimator):
    """A stable learner on some columns; if ``fixed``, one that ignores its training rows."""

    def __init__(self, columns, intercept=False, fixed=False):
        self.columns, self.intercept, self.fixed = columns, intercept, fixed

    def design(self, X):
        return np.column_stack([X[:, self.columns], np.full(len(X), float(self.intercept))])

    def fit(self, X, y):
        self.coef_ = np.ones(3) if self.fixed else np.linalg.lstsq(self.design(X), y)[0]
        return self

    def predict(self, X):
        return self.design(X) @ self.coef_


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


class Memorizer(RegressorMixin, BaseEstimator):
    """A quick flexible learner: least squares, plus the residuals of the nearest rows."""

    def __init__(self, neighbours=2):
        self.neighbours = neighbours

    def fit(self, X, y):
        design = np.column_stack([np.ones(len(X)), X])
        self.coef_ = np.linalg.lstsq(design, y)[0]
        self.tree_, self.residuals_ = spatial.KDTree(X), y - design @ self.coef_
        return self

    def predict(self, X):
        distance, nearest = self.tree_.query(X, self.neighbours)
        local = (self.residuals_[nearest] * np.exp(-(distance**2) / X.shape[1])).mean(1)
        return self.coef_[0] + X @ self.coef_[1:] + local


def series(values, memory):
    """Independent ``values`` made into a series with this correlation between neighbours."""
    values[1:] *= (1 - memory**2) ** 0.5
    return signal.lfilter([1], [1, -memory], values, axis=0)


def draw(random, lead, grouped, memory):
    """Rows; if ``grouped``, in groups of unequal size that share features and noise.

    Each row has the correlation ``memory`` with the one before.
    """
    values, groups = series(random.normal(size=(ROWS, 5)), memory), None
    if grouped:
        groups = random.choice(GROUPS, ROWS, p=random.dirichlet(np.full(GROUPS, 3.0)))
        values = 0.6 * values + 0.8 * random.normal(size=(GROUPS, 5))[groups]
    return values[:, :4], values @ [1 + lead, 1 + lead, 1 - lead, 1 - lead, 1], groups


def two_models(seed, lead, *, grouped=False, classify=False, fixed=False, memory=0.0, **split):
    """The study's p-value, and that of a plain paired t-test on its folds or rows."""
    X, y, groups = draw(np.random.default_rng(seed), lead, grouped, memory)
    models = {
        name: NearestNeighbour(columns) if classify else LeastSquares(columns, fixed=fixed)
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


def linear_truth(values):
    """Eight features, of which the first four count equally; the last column is the noise."""
    return values[:, :8], values[:, :4].sum(1) + values[:, 8]


def copied(random, times):
    X, y = linear_truth(random.normal(size=(150, 9)))
    rows = random.permutation(np.arange(150).repeat(times or random.integers(2, 6, 150)))
    return X[rows], y[rows]


def oversampled(random):
    """A class of one row in ten, drawn again until it is as large as the other."""
    X, y = linear_truth(random.normal(size=(300, 9)) * [*[0.5] * 8, 1])
    rare = y > np.quantile(y, 0.9)
    rows = np.concatenate([np.arange(300), random.choice(np.flatnonzero(rare), 240)])
    rows = random.permutation(rows)
    return X[rows], rare[rows].astype(float)


def clustered(random, size, share):
    """Adjacent clusters that hold this ``share`` of the variance of features and noise."""
    common = random.normal(size=(500 // size, 9)).repeat(size, 0)
    return linear_truth(share**0.5 * common + (1 - share) ** 0.5 * random.normal(size=(500, 9)))


def autoregressive(random, memory, rows):
    return linear_truth(series(random.normal(size=(rows, 9)), memory))


def dependent_rows(seed, name, flexible):
    """False verdicts: for the flexible model; the same under plain shuffling; for equal models."""
    random = np.random.default_rng(seed)
    (X, y), (fresh_X, fresh_y) = DEPENDENT[name](random), fresh_rows(random, name)
    loss = "logistic" if name == "oversampled" else "squared"
    models = {"flexible": Memorizer(), "linear": LeastSquares(list(range(8)), intercept=True)}
    if flexible:
        models = {"flexible": pr.ERM(flexible, loss), "linear": pr.ERM("linear", loss)}

    def risk(model):
        if flexible:
            return model.fit(X, y).risk(fresh_X, fresh_y)
        return np.square(model.fit(X, y).predict(fresh_X) - fresh_y).mean()

    def false_winner(independent):
        study = pr.compare(models, X, y, independent=independent, seed=seed)
        test = study.test("flexible", "linear")
        return test.p < 0.05 and test.difference * np.subtract(*map(risk, models.values())) <= 0

    equal = {"first": LeastSquares(FIRST, True), "second": LeastSquares(SECOND, True)}
    told_apart = [
        pr.compare(equal, X, y, repeats=repeats, seed=seed).test("first", "second").p < 0.05
        for repeats in (1, 4)
    ]
    return false_winner(False), false_winner(True), *told_apart


def fresh_rows(random, name):
    """Rows of the same kind that share nothing with the study's."""
    if name != "oversampled":
        return linear_truth(random.normal(size=(4000, 9)))
    tables = [oversampled(random) for _ in range(8)]
    return tuple(map(np.concatenate, zip(*tables, strict=True)))


def curved(random, order):
    """Independent rows, on which a flexible model is a little better than a linear one."""
    X = random.uniform(-2, 2, size=(300, 2))
    if order == "few_distinct":
        X = X.round()
    y = X[:, 1] + np.cos(2 * X[:, 0]) + 0.5 * X[:, 0] * X[:, 1] + 1.2 * random.normal(size=300)
    if order in ("few_distinct", "by_class"):
        y = (y > 0).astype(float)
    key = {"by_feature": X[:, 0], "by_target": y, "by_class": y}.get(order, np.zeros(300))
    return X, y, np.argsort(key, kind="stable")


def independent_rows(seed, order):
    """Whether the better model is named: in this order, and shuffled with ``independent=True``.

    The third result is whether the study found nothing, and so shuffled its folds as usual.
    """
    X, y, rows = curved(np.random.default_rng(seed), order)
    models = {"flexible": Memorizer(15), "linear": LeastSquares([0, 1], intercept=True)}
    ours = pr.compare(models, X[rows], y[rows], seed=seed)
    plain = pr.compare(models, X, y, independent=True, seed=seed)
    named = [s.best == "flexible" and s.test(*models).p < 0.05 for s in (ours, plain)]
    return *named, ours.plan.method == plain.plan.method


DEPENDENT = {
    "copied_2": partial(copied, times=2),
    "copied_5": partial(copied, times=5),
    "copied_2_to_5": partial(copied, times=None),
    "oversampled": oversampled,
    "ar_0.9": partial(autoregressive, memory=0.9, rows=200),
    "ar_0.98": partial(autoregressive, memory=0.98, rows=500),
    "clusters_of_10": partial(clustered, size=10, share=0.9),
    "clusters_of_50": partial(clustered, size=50, share=0.9),
    "faint_clusters": partial(clustered, size=5, share=0.3),
}
INDEPENDENT = ["shuffled", "by_feature", "by_target", "by_class", "few_distinct"]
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
    parser.add_argument("designs", nargs="*", default=[*DESIGNS, *TUNED, *DEPENDENT, *INDEPENDENT])
    parser.add_argument("--flexible", help="a hypothesis of predlearn's, in place of Memorizer")
    parser.add_argument("--studies", type=int, default=1000)
    arguments = parser.parse_args()
    for name in arguments.designs:
        print(f"{name}: {outcome(name, arguments.studies, arguments.flexible)}", flush=True)


def outcome(name, count, flexible):
    seeds = range(count)
    if name in TUNED:
        rate = np.mean([tuned_on_noise(seed, *TUNED[name]) for seed in seeds])
        return f"{rate:.1%} of {count} verdicts favour the tuned model"
    if name in DEPENDENT:
        ours, plain, once, repeated = np.mean([dependent_rows(s, name, flexible) for s in seeds], 0)
        return (
            f"a false winner in {ours:.1%} of {count} (shuffled folds {plain:.1%}); equal models "
            f"told apart in {once:.1%}, and in {repeated:.1%} with 4 repeats"
        )
    if name in INDEPENDENT:
        ours, plain, same = np.mean([independent_rows(seed, name) for seed in seeds], 0)
        return (
            f"the better model named in {ours:.1%} of {count} (shuffled, independent=True: "
            f"{plain:.1%}); nothing found in {same:.1%}"
        )
    design = DESIGNS[name]
    ours, plain = np.mean([two_models(seed, 0.0, **design) for seed in seeds], axis=0)
    power = np.mean([two_models(count + s, LEAD, **design)[0] for s in range(count // 4)])
    return (
        f"rejects {ours:.1%} of {count} (plain paired t-test {plain:.1%}); "
        f"power {power:.0%} of {count // 4}"
    )


if __name__ == "__main__":
    main()
