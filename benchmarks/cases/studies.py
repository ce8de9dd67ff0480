"""Whole studies: beside scikit-learn and skorch, on real tables, and what their checks cost."""

import io
import json
import os
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from peers import plain_suite
from peers.networks import BATCH, EPOCHS, RATE, skorch_network
from peers.real_tables import read_tasks
from races import Race, case
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.linear_model import LinearRegression, Ridge
from sklearn.model_selection import GridSearchCV, KFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures, StandardScaler
from timing import run_command

import predlearn as pr
from predlearn.data.splits import RowStructure

predlearn = partial(run_command, sys.executable, "-m", "predlearn")


@case({"all": ()}, whole_study=[1], whole_study_workers=[os.cpu_count()])
def whole_study(jobs, random):
    """Both sides have the same folds and grids, and train the same network for the same steps."""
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
        "net": plain,
    }
    grid = {"polynomialfeatures__degree": degrees, "ridge__alpha": strengths * len(folds[0][0])}
    expanded = PolynomialFeatures(include_bias=False)
    polynomial = make_pipeline(StandardScaler(), expanded, StandardScaler(), Ridge())
    inner = RowStructure(len(folds[0][0])).folds(5, 0)
    theirs = {
        "linear": LinearRegression(),
        "poly": GridSearchCV(polynomial, grid, cv=inner, scoring="neg_mean_squared_error"),
        "net": skorch_network(X.shape[1]),
    }

    def with_predlearn():
        table = pr.compare(ours, X, y, independent=True, folds=folds, jobs=jobs).table
        return {name: round(float(table.loc[name, "rmse"]), 3) for name in ours}

    def with_skorch():
        options = {"cv": folds, "scoring": "neg_root_mean_squared_error", "n_jobs": jobs}
        scores = {
            name: cross_val_score(model, X, y.astype(np.float32), **options)
            for name, model in theirs.items()
        }
        return {name: round(-float(values.mean()), 3) for name, values in scores.items()}

    # Imports are not part of the race, so this process and each worker train once beforehand.
    brief = {f"net{n}": pr.ERM("resnet", solver={"lightning": {"epochs": 1}}) for n in range(jobs)}
    pr.compare(brief, X, y, folds=2, jobs=jobs)
    peers = {f"scikit-learn and skorch, n_jobs={jobs}": with_skorch}
    return Race(with_predlearn, peers, warm_up=False, describe=str)


@case({"tiny": (300, 2, 2, 1), "all": (20_000, 3, 8, 8)})
def whole_suite(random, rows, folds, trials, epochs, *, tables):
    """Five models on every table. Both sides have the same folds, trials and training steps."""
    datasets = {}
    for name, task in read_tasks(tables).items():
        X = pd.read_csv(f"{tables}/{name}.csv", nrows=rows)
        y = X.pop(task["target"])
        X = X.astype(dict.fromkeys(X.select_dtypes(exclude="number"), "category"))
        splits = list(KFold(folds, shuffle=True, random_state=0).split(X))
        datasets[name] = {"X": X, "y": y, "folds": splits, "task": task["task"]}

    def trained(lr):
        return {"lightning": {"epochs": epochs, "batch_size": BATCH, "lr": lr, "validation": 0}}

    (weak, strong), (slow, fast) = plain_suite.STRENGTHS, plain_suite.RATES
    ridge = {"ridge": pr.tune(low=weak, high=strong, log=True)}
    models = {
        "linear": {"penalty": ridge},
        "polynomial": {"hypothesis": {"polynomial": {"degree": 2}}, "penalty": ridge},
        "resnet": {
            "hypothesis": {"resnet": {"width": 64, "recipe": "plain"}}, "solver": trained(RATE)
        },
        "mine": {
            "hypothesis": plain_suite.Gated,
            "solver": trained(pr.tune(low=slow, high=fast, log=True)),
        },
        "trees": pr.by_task(
            regression=HistGradientBoostingRegressor(**plain_suite.TREES),
            classification=HistGradientBoostingClassifier(**plain_suite.TREES),
        ),
    }  # fmt: skip

    def with_predlearn():
        options = {"trials": trials, "inner_folds": plain_suite.INNER_FOLDS, "independent": True}
        suite = pr.compare_many(models, datasets, **options)
        if len(suite.failures):
            raise RuntimeError(suite.failures.to_string())
        return suite.table[list(models)]

    def describe(table):
        """Each model's geometric mean over the tables, of rmse or log loss."""
        return ", ".join(f"{name} {x:.3g}" for name, x in np.exp(np.log(table).mean()).items())

    # Imports are not part of the race.
    pr.ERM("resnet", solver={"lightning": {"epochs": 1}}).fit(*pr.datasets.concrete())
    plain_suite.warm_up()
    peers = {"scikit-learn, skorch and Optuna": partial(plain_suite.run, datasets, trials, epochs)}
    return Race(with_predlearn, peers, warm_up=False, one_thread=False, goal=3, describe=describe)


@case(
    {"all": (100_000, 40)}, checks_squared=["squared", False], checks_logistic=["logistic", False],
    checks_binary_features=["logistic", True],
)  # fmt: skip
def checks(loss, binary, random, n, d):
    """What looking for copies and alike neighbours adds to a study of one linear model."""
    X = random.normal(size=(n, d))
    y = X[:, 0] + random.normal(size=n)
    rows = (X > 0) * 1.0 if binary else X, y > 0 if loss == "logistic" else y
    study = partial(pr.compare, {"linear": pr.ERM(loss=loss)}, *rows)
    return Race(study, {"independent=True": partial(study, independent=True)}, budget=1)


@case({"all": ()})
def real_tables(random, *, tables):
    """``predlearn run`` on each table, then ``predlearn predict`` with its saved network."""
    for name, task in read_tasks(tables).items():
        loss = "squared" if task["task"] == "regression" else "logistic"
        models = {
            "linear": {"loss": loss, "penalty": {"ridge": "cv"}},
            "net": {"hypothesis": "resnet", "loss": loss},
        }
        path = f"{tables}/{name}.csv"
        data = {"path": path, "target": task["target"]}
        config = {"data": data, "split": {"folds": 3}, "models": models}
        Path("study.yaml").write_text(json.dumps(config))
        predlearn("run", "study.yaml", "--out", name)
        study = pr.load_study(name)
        X, y = pr.read_table(path, task["target"])
        expected = pr.ERM(**models["net"]).fit(X, y).predict(X)
        printed = predlearn("predict", f"{name}/models/net.safetensors", path).output
        found = pd.read_csv(io.StringIO(printed), dtype=str)["prediction"].astype(expected.dtype)
        means = study.table[study.metric]
        yield {
            "Table": name, "Metric": study.metric, "Linear": f"{means['linear']:.4g}",
            "Network": f"{means['net']:.4g}", "Holm p": f"{study.test('net', 'linear').p_holm:.2g}",
            "Same predictions": np.array_equal(found, expected),
        }  # fmt: skip
