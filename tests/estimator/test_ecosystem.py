"""Living beside scikit-learn and torch."""

import pickle

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import predlearn as pr

QUICK = {"lightning": {"epochs": 5}}
NETWORK = pr.ERM({"mlp": {"width": 8}}, solver={"lightning": {"epochs": 40}})


def expected_failures(model):
    reasons = {"check_supervised_y_2d": "A target of shape (n, 1) is taken without a warning."}
    if getattr(model, "solver", None) == NETWORK.solver:
        reasons["check_sample_weight_equivalence_on_dense_data"] = (
            "Repeated rows make other random batches than weighted ones."
        )
    return reasons


@pytest.mark.filterwarnings("ignore::predlearn.FitWarning")
@parametrize_with_checks(
    [pr.OLS(), pr.ERM(loss="logistic", penalty={"ridge": 0.01}), NETWORK],
    expected_failed_checks=expected_failures,
)
def test_scikit_learns_checks(estimator, check):
    check(estimator)


def test_pipelines_searches_clones_and_pickles():
    X, y = pr.datasets.concrete()
    pipeline = make_pipeline(StandardScaler(), pr.ERM())
    grid = {
        "erm__hypothesis": ["linear", pr.hypotheses.Polynomial()],
        "erm__penalty": [{"ridge": 0.01}],
    }
    X, y = X.sample(frac=1, random_state=0), y.sample(frac=1, random_state=0)
    search = pickle.loads(pickle.dumps(GridSearchCV(pipeline, grid, cv=3).fit(X, y)))
    alone = pr.ERM("polynomial", penalty={"ridge": 0.01}).fit(X, y)
    np.testing.assert_allclose(search.predict(X), alone.predict(X))
    assert not hasattr(clone(alone), "coef_")


@pytest.mark.parametrize("loss", ["squared", "logistic"])
@pytest.mark.parametrize("name", [*pr.hypotheses.FAMILY.members, "own"])
def test_the_module_gives_the_scores_and_exports(name, loss):
    random = np.random.default_rng(0)
    y = np.arange(60) % 3
    X = pd.DataFrame({"a": random.normal(size=60), "b": random.random(60), "g": list("uvwx") * 15})
    X = random.random((60, 3, 8, 8)) if name == "conv_resnet" else X
    own = torch.nn.Sequential(torch.nn.Linear(6, 3 if loss == "logistic" else 1))
    hypothesis = {"basis": {"basis": {"terms": ["log(b)", "a*g", "a > 0"]}}, "own": own}.get(
        name, name
    )
    exact = name in ("linear", "polynomial", "basis", "spline", "kernel")
    model = pr.ERM(hypothesis, loss, {"ridge": 0.1}, solver="auto" if exact else QUICK).fit(X, y)
    x = model.transform_features(X)
    expected = model.decision_function(X) if loss == "logistic" else model.predict(X)
    rows = ({0: torch.export.Dim("rows")},)
    exported = torch.export.export(model.module_, (x[:7],), dynamic_shapes=rows).module()
    for module in (model.module_, exported):
        np.testing.assert_allclose(module(x).detach(), expected, rtol=1e-4, atol=1e-5)
