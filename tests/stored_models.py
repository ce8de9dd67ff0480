"""Writes small models of today's format, with their outputs, for later releases to open.

Run it once when a format is released. The folders of earlier formats never change.
"""

import json
from pathlib import Path

import numpy as np
import torch

import predlearn as pr
from predlearn.estimator.storage import FORMAT

FOLDER = Path(__file__).parent / "fixtures"


def own_module():
    return torch.nn.Sequential(torch.nn.LazyLinear(2), torch.nn.Tanh(), torch.nn.Linear(2, 1))


def rows_for(name):
    """Features with text, and for some models with gaps; a numeric target; and classes."""
    X, species = pr.datasets.penguins()
    X, species = X[::7].reset_index(drop=True), species[::7].to_numpy()
    mass, X = X["body_mass_g"], X[["bill_length_mm", "bill_depth_mm", "island"]]
    if name == "conv_resnet":
        return (np.arange(len(X) * 64).reshape(-1, 8, 8) ** 2 % 251).astype(np.uint8), mass, species
    return (
        X if name in ("ols", "timed") else X.assign(bill_depth_mm=X["bill_depth_mm"][1:]),
        mass,
        species,
    )


def outputs(model, X):
    """Whatever this model can say about the first rows."""
    found = {"predict": model.predict(X[:6])}
    if hasattr(model, "decision_function"):
        found["decision_function"] = model.decision_function(X[:6])
    if hasattr(model, "coef_"):
        found["summary"] = model.summary().table.to_numpy()
    if isinstance(model, pr.OLS) or model.loss == "huber":
        found["predict_interval"] = model.predict_interval(X[:6], 0.8)
    if hasattr(model, "path_"):
        found["validation"] = model.path_.validation
    return {name: values.tolist() for name, values in found.items()}


def write():
    brief, ridge = {"lightning": {"epochs": 5}}, {"ridge": 0.01}
    tiny = {"width": 2, "recipe": {"members": 2, "bins": 3, "embed_above": 2}}
    models = {
        "ols": pr.OLS(),
        "timed": pr.OLS(),
        "linear": pr.ERM("linear", "logistic", {"group_lasso": {"grid": [0.1, 0.01]}}),
        "polynomial": pr.ERM("polynomial", "huber", ridge),
        "basis": pr.ERM({"basis": {"terms": ["log(bill_length_mm)", "island"]}}, "absolute"),
        "spline": pr.ERM({"spline": {"knots": 4}}, "hinge", ridge, multiclass="ovo"),
        "kernel": pr.ERM({"kernel": {"landmarks": 8}}, "probit", {"lasso": 0.01}),
        "perceptron": pr.ERM("perceptron", solver=brief),
        "mlp": pr.ERM({"mlp": tiny}, {"quantile": {"tau": 0.8}}, solver=brief),
        "resnet": pr.ERM({"resnet": tiny}, "logistic", solver=brief),
        "conv_resnet": pr.ERM({"conv_resnet": {"width": 1}}, "logistic", solver=brief),
        "own": pr.ERM(own_module(), solver=brief),
    }
    folder, expected = FOLDER / f"models-{FORMAT}", {}
    folder.mkdir()
    for name, model in models.items():
        X, mass, species = rows_for(name)
        y = species if hasattr(model, "decision_function") else mass
        if name == "polynomial":
            model.fit(X[::2], y[::2]).calibrate(X[1::2], y[1::2])
        elif name == "timed":
            model.fit(X, y, np.full(len(X), 3), time=np.arange(len(X)) * 7 % len(X))
        else:
            model.fit(X, y)
        expected[name] = outputs(model, X)
        model.save(folder / f"{name}.safetensors")
    (folder / "outputs.json").write_text(json.dumps(expected) + "\n")


if __name__ == "__main__":
    write()
