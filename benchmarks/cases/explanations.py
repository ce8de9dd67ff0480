"""How much of the gap a few terms close, how good their model is, and how long they take."""

import time
from pathlib import Path

import numpy as np
import pandas as pd
from peers.real_tables import measure_tables, read_tasks
from races import case
from sklearn.model_selection import PredefinedSplit
from timing import call

import predlearn as pr


def explained(X, y, loss, **split):
    """The explanation, with the seconds of the study alone and those that explaining adds."""
    models = {"linear": pr.ERM("linear", loss, {"ridge": "cv"}), "net": pr.ERM("resnet", loss)}
    started = time.perf_counter()
    pr.compare(models, X, y, **split)
    between = time.perf_counter()
    why = pr.compare(models, X, y, explain={"model": "net"}, **split).explanation
    study = between - started
    added = time.perf_counter() - between - study
    shares = [f"{share:.0%}" for share in why.table["share"]] or ["no gap"]
    return {
        "First term": next(iter(why.table["term"]), ""), "Its share": shares[0],
        "Terms": len(why.table), "Their share": shares[-1], "Study, s": f"{study:.1f}",
        "Explaining, s": f"{added:.1f}", "Ratio": f"{added / study:.2f}",
    }  # fmt: skip


def warm_up():
    pr.ERM("resnet").fit(*pr.simulators.Friedman().sample(50))


@case({"all": ()})
def shares(random, *, tables):
    warm_up()
    for name, task in read_tasks(tables).items():
        X = pd.read_csv(Path(tables, f"{name}.csv"))
        y, folds = X.pop(task["target"]), PredefinedSplit(np.arange(len(X)) % 3)
        loss = "logistic" if task["task"] == "classification" else "squared"
        yield {"Table": name} | explained(X, y, loss, folds=folds)


@case((2_000, 10), (100_000, 100), numbers=["squared"], classes=["logistic"])
def simulated(loss, random, n, d):
    warm_up()
    X = random.standard_normal((n, d))
    y = 2 * np.sin(2 * X[:, 0]) + X[:, 1] * X[:, 2] + np.abs(X[:, 3:6]).sum(1) + X[:, 6]
    y += random.standard_normal(n)
    y = y > np.median(y) if loss == "logistic" else y
    yield {"Table": f"{loss}, {n:,} x {d}"} | explained(X, y, loss)


@case({"all": ()})
def boosting_machine(random, *, tables, peer_python=None):
    """Ten terms against InterpretML's. Our time is all of ``explain``, with the network's folds."""
    found = {"Ten terms": measure_tables("explanation", tables, 3)}
    if peer_python:
        found["EBM"] = call(peer_python, measure_tables, "ebm", tables, 3)
    for table in found["Ten terms"]:
        errors = {name: f"{own[table][0]:.4g}" for name, own in found.items()}
        seconds = {f"{name}, s": f"{own[table][1]:.1f}" for name, own in found.items()}
        yield {"Table": table} | errors | seconds
