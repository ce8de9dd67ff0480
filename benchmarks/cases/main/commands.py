"""The command line and start-up. Every run is a new process, so imports count."""

import itertools
import sys
from functools import partial
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
from peers import plain_study
from races import Race, case, difference
from simulated import linear_rows
from sklearn.linear_model import LinearRegression
from timing import run_command

import predlearn as pr
from cases.main.tables import write_csv

python = partial(run_command, sys.executable)
predlearn = partial(python, "-m", "predlearn")
script = partial(partial, python, plain_study.__file__)
SCRIPT = "a script with scikit-learn"
MODELS = {"ols": {}, "lasso": {"penalty": {"lasso": "cv"}}}


def table(random, n, d):
    X, y = linear_rows(random, n, d, active=6)
    X = pd.DataFrame(X.round(6)).add_prefix("x")
    write_csv(X.assign(y=y), "table.csv")
    return X, y


@case((), command_help=[["--help"], 0], command_mistake=[["run", "study.yaml"], 2])
@case((), command_list=[["list"], 0])
def without_data(arguments, status, random):
    Path("study.yaml").write_text("data: {dataset: concrete}\nmodles: {ols: {}}\n")
    peers = {"import torch": partial(python, "-c", "import torch")}
    return Race(partial(predlearn, *arguments, status=status), peers, warm_up=False)


def same_numbers(ours, theirs):
    return difference(*(np.array(run.output.split()[-100:], float) for run in (ours, theirs)))


@case(())
def start_up(random):
    code = (
        "import predlearn as pr; print(pr.OLS().fit([[1], [2], [3]], [3, 5, 7]).predict([[5]])[0])"
    )
    return Race(partial(python, "-c", code), {SCRIPT: script("fit")}, same_numbers, warm_up=False)


@case((400, 12), (200_000, 20))
def command_predict(random, n, d):
    X, y = table(random, n, d)
    pr.OLS().fit(X[:400], y[:400]).save("ols.safetensors")
    joblib.dump(LinearRegression().fit(X[:400], y[:400]), "ols.joblib")
    own = partial(predlearn, "predict", "ols.safetensors", "table.csv")
    return Race(own, {SCRIPT: script("predict")}, same_numbers, warm_up=False)


@case((400, 12), (50_000, 40))
def command_run(random, n, d):
    table(random, n, d)
    Path("study.yaml").write_text(f"data: {{path: table.csv, target: y}}\nmodels: {MODELS}\n")
    # A folder that holds the study would only be resumed.
    folders = (f"run-{number}" for number in itertools.count())

    def own():
        return predlearn("run", "study.yaml", "--out", next(folders))

    return Race(own, {SCRIPT: script("run")}, warm_up=False)


@case((400, 12))
def command_report(random, n, d):
    pr.compare(MODELS, *table(random, n, d), out="run")
    plain_study.run()
    peers = {"a script with pandas and matplotlib": script("report")}
    return Race(partial(predlearn, "report", "run"), peers, warm_up=False)
