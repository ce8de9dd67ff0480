"""Error and fitting time of the default network and its peers on real tables.

    python benchmarks/tabular.py FOLDER --models resnet hist_gbdt realmlp_td --peers PYTHON

FOLDER holds ``tasks.json`` and one CSV file per table; ``other_tables.py`` writes such a folder.
Row i is in test fold i mod 3, and the error is the mean RMSE or log loss over the folds. Errors
in ``FOLDER/peers.json`` stand in for models that are not run. RealMLP runs in the interpreter
``--peers``, which needs pytabkit.
"""

import argparse
import json
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.metrics import log_loss, root_mean_squared_error
from timing import timed


def make_model(name, classify):
    if name == "realmlp_td":
        import pytabkit
        import torch

        # By itself it would ignore OMP_NUM_THREADS.
        shared = {"device": "cpu", "random_state": 0, "n_threads": torch.get_num_threads()}
        if not classify:
            return pytabkit.RealMLP_TD_Regressor(**shared)
        return pytabkit.RealMLP_TD_Classifier(
            val_metric_name="cross_entropy", use_ls=False, **shared
        )
    if name == "hist_gbdt":
        from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor

        kind = HistGradientBoostingClassifier if classify else HistGradientBoostingRegressor
        return kind(early_stopping=True, random_state=0)
    import predlearn as pr

    return pr.ERM(name, loss="logistic" if classify else "squared")


def measure(name, path, task, folds):
    """The mean error, and the mean seconds of a fit."""
    X = pd.read_csv(path)
    y = X.pop(task["target"]).to_numpy()
    classify = task["task"] == "classification"
    if name in ("realmlp_td", "hist_gbdt"):
        text = X.select_dtypes(exclude="number").columns
        X[text] = X[text].fillna("missing").astype("category")
    errors, seconds = [], []
    for fold in range(folds):
        test = np.arange(len(X)) % 3 == fold
        # RealMLP refuses missing numbers.
        rows = X.fillna(X[~test].median(numeric_only=True)) if name == "realmlp_td" else X
        model = make_model(name, classify)
        seconds.append(timed(partial(model.fit, rows[~test], y[~test]), rounds=1)[1])
        if classify:
            errors.append(log_loss(y[test], model.predict_proba(rows[test]), labels=model.classes_))
        else:
            errors.append(root_mean_squared_error(y[test], model.predict(rows[test])))
    return float(np.mean(errors)), float(np.mean(seconds))


def measure_tables(name, arguments, tasks):
    if name == "realmlp_td" and arguments.peers:
        command = [arguments.peers, __file__, str(arguments.folder), "--models", name, "--json"]
        command += ["--folds", str(arguments.folds), "--tables", *tasks]
        output = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
        return json.loads(output.splitlines()[-1])[name]
    # Imports and other first-call costs are not part of a fit.
    warm_up = np.random.default_rng(0).normal(size=(40, 3))
    make_model(name, False).fit(warm_up[:, 1:], warm_up[:, 0])
    return {
        table: measure(name, arguments.folder / f"{table}.csv", task, arguments.folds)
        for table, task in tasks.items()
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--models", nargs="+", default=["resnet"])
    parser.add_argument("--tables", nargs="+")
    parser.add_argument("--folds", type=int, default=3, help="run the first so many folds")
    parser.add_argument("--peers")
    parser.add_argument("--json", action="store_true")
    arguments = parser.parse_args()
    tasks = json.loads((arguments.folder / "tasks.json").read_text())
    tasks = {table: tasks[table] for table in arguments.tables or tasks}
    results = {name: measure_tables(name, arguments, tasks) for name in arguments.models}
    if arguments.json:
        json.dump(results, sys.stdout)
        return
    errors, seconds = (pd.DataFrame(results).map(lambda pair, i=i: pair[i]) for i in (0, 1))
    if arguments.folds == 3 and (known := arguments.folder / "peers.json").exists():
        errors = errors.combine_first(pd.read_json(known).T.loc[errors.index])
    first = arguments.models[0]
    ratios = np.exp(np.log(errors.rdiv(errors[first], axis=0)).mean())
    print("Error", errors.to_string(float_format="{:.5g}".format), sep="\n")
    print(f"\nGeometric mean of {first} over each", ratios.round(3).to_string(), sep="\n")
    seconds.loc["total"] = seconds.sum()
    print("\nSeconds per fit", seconds.round(2).to_string(), sep="\n")


if __name__ == "__main__":
    main()
