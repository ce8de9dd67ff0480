"""Tuned models and a whole study, beside scikit-learn and skorch on the same folds and grids.

    python benchmarks/studies_speed.py [lasso] [logistic] [study] [defaults] [checks] [--rounds 3]

Each side is timed serially and with a worker for each core; the faster time counts.
In ``study`` both sides train the same network for the same steps. In ``defaults`` ours is the
default ensemble, and skorch's is one network with early stopping. ``checks`` is what looking
for copies and alike neighbours adds to a study of one linear model.
"""

import argparse
import os
import warnings
from functools import partial

import numpy as np
import torch
from sklearn.compose import TransformedTargetRegressor
from sklearn.linear_model import LassoCV, LinearRegression, LogisticRegressionCV, Ridge
from sklearn.metrics import log_loss, root_mean_squared_error
from sklearn.model_selection import GridSearchCV, KFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, PolynomialFeatures, StandardScaler
from timing import timed
from torch import nn

import predlearn as pr
from predlearn.data.splits import RowStructure

ROWS, COLUMNS = 20_000, 200
EPOCHS, BATCH, RATE = 200, 128, 3e-3
CORES = os.cpu_count()


def race(name, contestants, rounds):
    """Print each contestant's time and test error, and our lead over the fastest of the others."""
    times = {}
    for label, work in contestants.items():
        error, times[label] = timed(work, np.inf, rounds)
        print(f"  {label:44} {times[label]:8.3f} s   test error {error}", flush=True)
    ours = min(seconds for label, seconds in times.items() if label.startswith("predlearn"))
    theirs = min(seconds for label, seconds in times.items() if not label.startswith("predlearn"))
    print(f"{name}: {theirs / ours:.2f} times as fast", flush=True)


def correlated_rows():
    """Training and test features with correlation 0.5 between neighbours, and a sparse signal."""
    random = np.random.default_rng(0)
    lags = np.abs(np.subtract.outer(np.arange(COLUMNS), np.arange(COLUMNS)))
    X = random.normal(size=(2 * ROWS, COLUMNS)) @ np.linalg.cholesky(0.5**lags).T
    signal = X @ (random.normal(size=COLUMNS) * (random.random(COLUMNS) < 0.1))
    return random, X[:ROWS], X[ROWS:], signal / signal.std()


def lasso(rounds):
    random, X, X_test, signal = correlated_rows()
    y, y_test = np.split(signal + random.normal(size=2 * ROWS), 2)
    alphas, folds = np.geomspace(0.5, 5e-4, 100), RowStructure(ROWS).folds(5, 0)
    # scikit-learn's squared loss carries a factor 1/2.
    penalty = {"lasso": {"strength": "cv", "grid": (2 * alphas).tolist()}}

    def error(model):
        return lambda: f"{root_mean_squared_error(y_test, model.fit(X, y).predict(X_test)):.6f}"

    contestants = {"predlearn": error(pr.ERM(penalty=penalty, standardize=False))}
    for jobs in (1, CORES):
        contestants[f"LassoCV, n_jobs={jobs}"] = error(
            LassoCV(alphas=alphas, cv=folds, n_jobs=jobs)
        )
    race("tuned lasso", contestants, rounds)


def logistic(rounds):
    random, X, X_test, signal = correlated_rows()
    y, y_test = np.split((2 * signal + random.logistic(size=2 * ROWS) > 0).astype(int), 2)
    inverses, folds = np.geomspace(1e-4, 1e4, 10), RowStructure(ROWS, y).folds(5, 0)
    # scikit-learn adds half the squared norm to C times the summed loss.
    penalty = {"ridge": {"strength": "cv", "grid": (1 / (2 * inverses * ROWS)).tolist()}}

    def error(model):
        return lambda: f"{log_loss(y_test, model.fit(X, y).predict_proba(X_test)):.6f}"

    contestants = {"predlearn": error(pr.ERM(loss="logistic", penalty=penalty, standardize=False))}
    for solver, jobs in (("lbfgs", 1), ("lbfgs", CORES), ("newton-cholesky", 1)):
        model = LogisticRegressionCV(
            Cs=inverses, cv=folds, scoring="neg_log_loss", solver=solver, n_jobs=jobs
        )
        contestants[f"LogisticRegressionCV, {solver}, n_jobs={jobs}"] = error(model)
    race("tuned logistic ridge", contestants, rounds)


class Residual(nn.Module):
    """Two residual blocks of width 64, as in predlearn's ``resnet``."""

    def __init__(self, features, width=64):
        super().__init__()
        self.first, self.last = nn.Linear(features, width), nn.Linear(width, 1)
        self.blocks = nn.ModuleList(
            nn.Sequential(nn.Linear(width, width), nn.SiLU(), nn.Linear(width, width))
            for _ in range(2)
        )

    def forward(self, x):
        x = self.first(x)
        for block in self.blocks:
            x = x + block(x)
        return self.last(nn.functional.silu(x)).squeeze(1)


def skorch_network(features, stopping):
    """AdamW at a falling rate, or with early ``stopping`` on a random fifth of the rows."""
    from skorch import NeuralNetRegressor
    from skorch.callbacks import EarlyStopping, LRScheduler
    from skorch.dataset import ValidSplit

    falling = LRScheduler(
        torch.optim.lr_scheduler.LinearLR, start_factor=1.0, end_factor=0.0, total_iters=EPOCHS
    )
    network = NeuralNetRegressor(
        Residual(features),
        optimizer=torch.optim.AdamW,
        optimizer__weight_decay=0.0,
        lr=RATE,
        batch_size=BATCH,
        max_epochs=500 if stopping else EPOCHS,
        iterator_train__shuffle=True,
        train_split=ValidSplit(0.2, random_state=0) if stopping else None,
        callbacks=[EarlyStopping(patience=40, load_best=True) if stopping else falling],
        verbose=0,
    )
    return TransformedTargetRegressor(
        make_pipeline(StandardScaler(), FunctionTransformer(np.float32), network),
        transformer=StandardScaler(),
    )


def study(rounds, defaults=False):
    solver = {"lightning": {"epochs": EPOCHS, "batch_size": BATCH, "lr": RATE}}
    plain = pr.ERM({"resnet": {"width": 64, "recipe": "plain"}}, solver=solver)
    X, y = (part.to_numpy(dtype=float) for part in pr.datasets.concrete())
    folds = list(KFold(5, shuffle=True, random_state=0).split(X))
    degrees, strengths = [1, 2, 3], np.geomspace(1, 1e-6, 13)
    ours = {
        "linear": pr.OLS(),
        "poly": pr.ERM(
            {"polynomial": {"degree": pr.tune(degrees)}}, penalty={"ridge": pr.tune(strengths)}
        ),
        "net": pr.ERM("resnet") if defaults else plain,
    }
    grid = {"polynomialfeatures__degree": degrees, "ridge__alpha": strengths * len(folds[0][0])}
    expanded = PolynomialFeatures(include_bias=False)
    polynomial = make_pipeline(StandardScaler(), expanded, StandardScaler(), Ridge())
    inner = RowStructure(len(folds[0][0])).folds(5, 0)
    theirs = {
        "linear": LinearRegression(),
        "poly": GridSearchCV(polynomial, grid, cv=inner, scoring="neg_mean_squared_error"),
        "net": skorch_network(X.shape[1], stopping=defaults),
    }

    def with_predlearn(jobs):
        table = pr.compare(ours, X, y, independent=True, folds=folds, jobs=jobs).table
        return {name: round(float(table.loc[name, "rmse"]), 3) for name in ours}

    def with_skorch(jobs):
        options = {"cv": folds, "scoring": "neg_root_mean_squared_error", "n_jobs": jobs}
        scores = {
            name: cross_val_score(model, X, y.astype(np.float32), **options)
            for name, model in theirs.items()
        }
        return {name: round(-float(values.mean()), 3) for name, values in scores.items()}

    # Imports are not part of the race, so this process and each worker train once beforehand.
    brief = {f"net{n}": pr.ERM("resnet", solver={"lightning": {"epochs": 1}}) for n in range(CORES)}
    for jobs in (1, CORES):
        pr.compare(brief, X, y, folds=2, jobs=jobs)
    contestants = {}
    for label, work in (("predlearn", with_predlearn), ("scikit-learn and skorch", with_skorch)):
        for jobs in (1, CORES):
            contestants[f"{label}, jobs={jobs}"] = lambda work=work, jobs=jobs: work(jobs)
    race("study with defaults" if defaults else "whole study", contestants, rounds)


def checks(rounds):
    random = np.random.default_rng(0)
    X = random.normal(size=(100_000, 40))
    y = X[:, 0] + random.normal(size=len(X))
    studies = {
        "least squares": ({"ols": pr.OLS()}, X, y),
        "logistic": ({"logit": pr.ERM(loss="logistic")}, X, y > 0),
        "logistic, 0/1 features": ({"logit": pr.ERM(loss="logistic")}, (X > 0) * 1.0, y > 0),
    }
    for name, arguments in studies.items():
        plain, checked = (
            timed(partial(pr.compare, *arguments, independent=flag), np.inf, rounds)[1]
            for flag in (True, False)
        )
        print(f"checks, {name}: {checked:.3f} s for {plain:.3f} s, {checked / plain - 1:+.1%}")


if __name__ == "__main__":
    races = {"lasso": lasso, "logistic": logistic, "study": study, "checks": checks}
    races["defaults"] = lambda rounds: study(rounds, defaults=True)
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("races", nargs="*", default=list(races))
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", FutureWarning)
    torch.manual_seed(0)
    for name in arguments.races:
        races[name](arguments.rounds)
