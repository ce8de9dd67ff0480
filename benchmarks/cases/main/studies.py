"""Studies, their reports, plots and simulators, through Python."""

from functools import partial

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from peers.plain_study import write_report
from races import Race, case, difference
from simulated import curved_rows, linear_rows, mixed_frame
from sklearn import datasets, linear_model
from sklearn.model_selection import GridSearchCV, KFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures, StandardScaler

import predlearn as pr
from cases.main.tables import encoded
from predlearn.data.splits import RowStructure


def comparison(ours, theirs, X, y, slack):
    folds = list(KFold(5, shuffle=True, random_state=0).split(X))

    def peer():
        options = {"cv": folds, "scoring": "neg_root_mean_squared_error"}
        return [-cross_val_score(model, X, y, **options).mean() for model in theirs]

    def own():
        return pr.compare(ours, X, y, folds=folds).table.loc[list(ours), "rmse"]

    return Race(own, {"cross_val_score": peer}, difference, slack)


@case((400, 12), (15_000, 24))
def compare_frame(random, n, d):
    X, y = mixed_frame(random, n, d)
    strengths = (1e-1, 1e-3)
    ours = {f"ridge {strength}": pr.OLS(strength) for strength in strengths}
    theirs = [
        encoded(linear_model.Ridge(strength * 0.8 * n)).set_params(
            columntransformer__onehotencoder__handle_unknown="ignore"
        )
        for strength in strengths
    ]
    return comparison(ours, theirs, X, y, 0.01)


@case((400, 4), (5_000, 8))
def compare_tuned(random, n, d):
    X, y, *_ = curved_rows(random, n, d)
    degrees, strengths = [1, 2], np.geomspace(1, 1e-4, 3)
    polynomial = {"polynomial": {"degree": pr.tune(degrees)}}
    ours = {"ols": pr.OLS(), "poly": pr.ERM(polynomial, penalty={"ridge": pr.tune(strengths)})}
    steps = PolynomialFeatures(include_bias=False), StandardScaler(), linear_model.Ridge()
    grid = {"polynomialfeatures__degree": degrees, "ridge__alpha": strengths * 0.8 * n}
    inner = RowStructure(n * 4 // 5).folds(5, 0)
    tuned = GridSearchCV(make_pipeline(*steps), grid, cv=inner, scoring="neg_mean_squared_error")
    return comparison(ours, [linear_model.LinearRegression(), tuned], X, y, 0.02)


@case((400, 12), (50_000, 12))
def report(random, n, d):
    X, y = linear_rows(random, n, d)
    pr.compare({"ols": pr.OLS(), "ridge": pr.OLS(0.1)}, X, y, out="run")
    study = pr.load_study("run")
    rows = {name: np.asarray(study.out_of_fold("ols")[0]) for name in ("ols", "ridge")}
    predictions = pd.DataFrame(
        {"y": y} | {k: study.models[k].predict(X)[r] for k, r in rows.items()}
    )
    predictions["y"] = y[rows["ols"]]
    peers = {
        "pandas and matplotlib": partial(write_report, study.scores, predictions, "plain.html")
    }
    return Race(lambda: pr.load_study("run").report("report.html"), peers)


@case((400, 12), (5_000, 100))
def plot_lasso_path(random, n, d):
    X, y = linear_rows(random, n, d, active=6)

    def peer():
        Z, axes = StandardScaler().fit_transform(X), Figure().subplots()
        strengths, coef, _ = linear_model.lasso_path(Z, y - y.mean(), eps=1e-4)
        axes.semilogx(strengths, np.abs(coef.T))
        axes.figure.savefig("theirs.png", bbox_inches="tight")

    def own():
        pr.plots.lasso_path(pr.selection.lasso_path(X, y)).figure.savefig("ours.png")

    return Race(own, {"lasso_path and matplotlib": peer})


@case((400, 10), (500_000, 10))
def simulate(random, n, d):
    def peer():
        X, y = datasets.make_friedman1(n, d, noise=1.0, random_state=0)
        return pd.DataFrame(X), pd.Series(y)

    return Race(partial(pr.simulators.Friedman(features=d).sample, n), {"make_friedman1": peer})
