"""Living beside scikit-learn and torch."""

import pickle

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.base import clone, is_classifier
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import predlearn as pr

QUICK = {"lightning": {"epochs": 5}}
NETWORK = pr.ERM({"mlp": {"width": 8}}, solver={"lightning": {"epochs": 40}})


def expected_failures(model):
    reasons = {}
    if is_classifier(model):
        reasons["check_supervised_y_2d"] = "A target of shape (n, 1) is taken without a warning."
    if getattr(model, "solver", None) == NETWORK.solver:
        for form in ("dense", "sparse"):
            reasons[f"check_sample_weight_equivalence_on_{form}_data"] = (
                "Repeated rows make other random batches than weighted ones."
            )
    return reasons


@pytest.mark.filterwarnings("ignore::predlearn.FitWarning")
@parametrize_with_checks(
    [pr.OLS(), pr.ERM(loss="logistic", penalty={"ridge": 0.01}), NETWORK],
    expected_failed_checks=expected_failures,
)
def test_scikit_learns_checks(estimator, check):
    if "sparse" in check.func.__name__ and estimator.solver == NETWORK.solver:
        # These only try the formats, with a fit for each.
        small = {"mlp": {"width": 8, "recipe": {"members": 1}}}
        estimator = pr.ERM(small, solver={"lightning": {"epochs": 1}})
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


class Tower(torch.nn.Sequential):
    def __init__(self, inputs, width=4):
        super().__init__(torch.nn.Linear(inputs, width), torch.nn.Linear(width, 1))
        self.inputs, self.width = inputs, width


@pytest.mark.parametrize(
    "given", ["mlp", {"mlp": None}, {"mlp": {"width": 4, "depth": 3}}, pr.hypotheses.MLP(4, 3)],
    ids=repr,
)  # fmt: skip
def test_set_params_reaches_into_a_component_and_leaves_the_given_one_alone(given):
    before = repr(given)
    model = pr.ERM(given).set_params(hypothesis__width=16, hypothesis__activation="tanh")
    hypothesis = clone(model).settings().hypothesis
    assert (hypothesis.width, hypothesis.activation) == (16, "tanh")
    assert hypothesis.depth == pr.ERM(given).settings().hypothesis.depth
    assert repr(given) == before
    assert model.get_params().keys() == pr.ERM().get_params(deep=False).keys()


def test_set_params_reaches_losses_solvers_and_a_component_that_is_set_with_it():
    model = pr.ERM(loss=pr.losses.Quantile(), solver=pr.solvers.Lightning(epochs=3))
    model.set_params(
        hypothesis__degree=3, hypothesis="polynomial", loss__tau=0.9, solver__lr=0.1,
        solver__trainer__gradient_clip_val=1.0,
    )  # fmt: skip
    assert (model.hypothesis, model.loss.tau) == ({"polynomial": {"degree": 3}}, 0.9)
    assert (model.solver.epochs, model.solver.lr) == (3, 0.1)
    assert model.solver.trainer == {"gradient_clip_val": 1.0}


@pytest.mark.parametrize(
    ("given", "change", "expected"),
    [("auto", {"ridge": 2}, {"ridge": 2}), (None, {"ridge": 2}, {"ridge": 2}),
     ("lasso", {"ridge": 2}, {"lasso": "cv", "ridge": 2}),
     ({"ridge": 1, "lasso": 3}, {"ridge": 2}, {"ridge": 2, "lasso": 3}),
     ({"lasso": "cv"}, {"lasso__folds": 3}, {"lasso": {"folds": 3}}),
     ({"group_lasso": {"groups": [[0, 1]]}}, {"group_lasso": 2},
      {"group_lasso": {"strength": 2, "groups": [[0, 1]]}}),
     (pr.penalties.Ridge(1), {"strength": 2}, {"ridge": 2}),
     (pr.penalties.Ridge(1) + pr.penalties.Lasso(3), {"ridge": 2}, {"lasso": 3, "ridge": 2}),
     ([{"lasso": 3}], {"ridge": 2}, {"lasso": 3, "ridge": 2})],
)  # fmt: skip
def test_set_params_changes_one_penalty_and_keeps_the_others(given, change, expected):
    model = pr.ERM(penalty=given).set_params(**{f"penalty__{k}": v for k, v in change.items()})
    assert repr(model.settings().penalty) == repr(pr.ERM(penalty=expected).settings().penalty)


def test_set_params_constructs_a_users_module_again_or_says_why_not():
    model, state = pr.ERM(Tower(3)), torch.get_rng_state()
    assert model.set_params(hypothesis__width=16).hypothesis[0].weight.shape == (16, 3)
    assert torch.equal(state, torch.get_rng_state())
    with pytest.raises(pr.InputError, match="Did you mean 'width'"):
        model.set_params(hypothesis__widht=8)
    del model.hypothesis.inputs
    with pytest.raises(pr.InputError, match="keep its argument 'inputs'"):
        model.set_params(hypothesis__width=8)
    with pytest.raises(pr.InputError, match="Did you mean 'ridge'"):
        model.set_params(penalty__rigde=1)
    with pytest.raises(ValueError, match="Invalid parameter 'penalty'"):
        pr.OLS().set_params(penalty__ridge=1)


def test_a_grid_search_tunes_the_arguments_of_components():
    X = np.random.default_rng(0).normal(size=(60, 1))
    grid = {"erm__hypothesis__degree": [1, 3], "erm__penalty__ridge": [1e-6, 10]}
    search = GridSearchCV(make_pipeline(pr.ERM("polynomial")), grid, cv=2).fit(X, X[:, 0] ** 3)
    assert search.best_params_ == {"erm__hypothesis__degree": 3, "erm__penalty__ridge": 1e-6}


def test_help_describes_every_fitted_attribute():
    fitted = [name for name in vars(pr.ERM) if name.endswith("_") and name[0] != "_"]
    assert "coef_" in fitted
    assert [name for name in fitted if not getattr(pr.ERM, name).__doc__] == []
