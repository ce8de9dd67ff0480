"""Choosing smooth terms to follow another model."""

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import optimize, special, stats
from sklearn.base import clone

import predlearn as pr
from predlearn.estimator import Fit
from predlearn.selection.terms import forward_terms, objection
from predlearn.selection.working_model import WorkingModel

PLANTED = {"s(x0)", "s(x1, x2)"}


def planted(rows=500, columns=5):
    random = np.random.default_rng(0)
    X = pd.DataFrame(random.normal(size=(rows, columns))).add_prefix("x")
    return X, (1.5 * np.sin(2 * X.x0) + X.x1 * X.x2 + X.x3).to_numpy(), random


def path_for(X, y, imitated, count=3, **arguments):
    return forward_terms(Fit(pr.ERM(**arguments), X, y), np.arange(len(X)), imitated, count)


def test_strengths_maximize_the_marginal_likelihood(monkeypatch):
    monkeypatch.setattr("predlearn.selection.working_model._SETTLED", 1e-6)
    monkeypatch.setattr("predlearn.selection.working_model._MOST_UPDATES", 500)
    random = np.random.default_rng(0)
    Z, block = random.normal(size=(80, 12)), np.repeat([0, 1], 6)
    y = 3 + Z @ (random.normal(size=12) * np.where(block, 0.3, 2.0)) + random.normal(size=80)
    contrasts = np.linalg.svd(np.ones((80, 1)))[0][:, 1:].T

    def restricted(logs):
        covariance = (Z * np.exp(logs[block])) @ Z.T + np.exp(logs[2]) * np.eye(80)
        return -stats.multivariate_normal.logpdf(
            contrasts @ y, cov=contrasts @ covariance @ contrasts.T
        )

    logs = optimize.minimize(restricted, np.zeros(3)).x
    design, ones = torch.tensor(np.c_[np.ones(80), Z]), torch.ones(80).double()
    start = torch.zeros(13, 1).double()
    working = WorkingModel.of(pr.losses.Squared(), design, start, 0 * ones, torch.tensor(y), ones)
    roughness = (torch.arange(13) > 0).double()
    strengths, found = working.tuned(roughness, torch.tensor([0, *block]), ones[:2])
    # The squared loss is twice the variance times the negative log-likelihood.
    assert found.dispersion / 2 == pytest.approx(np.exp(logs[2]), rel=1e-3)
    assert (found.dispersion / strengths).numpy() == pytest.approx(np.exp(logs[:2]), rel=1e-3)


@pytest.mark.parametrize("loss", ["squared", "absolute", "poisson", "logistic", "hinge"])
def test_planted_terms_are_found_and_no_others(loss):
    X, truth, random = planted(800 if loss in ("logistic", "hinge") else 400)
    y = truth + random.normal(size=len(X))
    if loss == "poisson":
        y = random.poisson(truth := np.exp(1 + truth))
    elif loss in ("logistic", "hinge"):
        y = random.random(len(X)) < (chance := special.expit(1.5 * truth))
        truth = np.c_[1 - chance, chance]
    path = path_for(X, y, truth, loss=loss)
    # The best score under the hinge is the sign of the truth, in which no effects add up.
    assert set(path.terms) == PLANTED if loss != "hinge" else "s(x1, x2)" in path.terms
    assert {model.result_.status for model in path.models} == {"optimal"}


def test_the_model_is_what_its_arguments_say():
    X, truth, random = planted()
    X["x4"] = random.choice(list("uvw"), len(X))
    chances = special.softmax(np.c_[truth, 0 * truth, -truth / 2], axis=1)
    classes = random.multinomial(1, chances).argmax(1)
    path = path_for(X, classes, chances, 2, loss="logistic")
    assert set(path.terms) == PLANTED
    again = clone(path.models[-1]).fit(X, classes)
    assert again.predict_proba(X) == pytest.approx(path.models[-1].predict_proba(X), abs=1e-6)


def test_a_term_needs_both_the_other_model_and_the_targets():
    X, truth, random = planted()
    noise = random.normal(size=len(X))
    additive = truth - X.x1.to_numpy() * X.x2.to_numpy()
    assert path_for(X, truth + noise, additive).terms == ["s(x0)"]
    assert path_for(X, X.x3 + noise, truth).terms == []


def test_of_two_columns_that_differ_by_their_unit_the_first_is_named():
    X, truth, random = planted()
    X = X.join((17 * X).round(2).add_prefix("scaled_"))
    assert set(path_for(X, truth + random.normal(size=len(X)), truth, 2).terms) == PLANTED


def test_a_curve_that_only_tells_groups_apart_is_shrunk():
    random = np.random.default_rng(0)
    groups = np.repeat(np.arange(30), 15)
    X, effect = random.uniform(size=(30, 1))[groups], random.normal(size=30)[groups]
    y, rows = effect + 0.3 * random.normal(size=len(X)), np.arange(len(X))
    plain, grouped = (
        forward_terms(Fit(pr.ERM(), X, y, groups=own), rows, effect, 1).models[-1]
        for own in (None, groups)
    )
    assert grouped.result_.objective > 2 * plain.result_.objective


def test_pairs_are_screened_among_many_columns():
    X, truth, random = planted(1500, 160)
    assert set(path_for(X, truth + random.normal(size=len(X)), truth, 2).terms) == PLANTED


def test_an_offset_in_the_first_column_is_kept():
    X, truth, random = planted(200)
    X.insert(0, "known", 10 * random.normal(size=len(X)))
    [model] = path_for(X, truth + X.known, truth + X.known.to_numpy(), 0, offset=0).models
    assert "known" not in model.terms_


def test_binary_problems_that_separate_are_not_overfitted():
    X, signal, random = planted(1200, 4)
    chances = special.softmax(np.outer(signal, [-3, 0, 3]), axis=1)
    y = (chances.cumsum(1) < random.random((len(X), 1))).sum(1)
    path = path_for(X[:300], y[:300], chances[:300], 3, loss="logistic", multiclass="ovo")
    first, last = (path.models[k].risk(X[300:], y[300:]) for k in (0, -1))
    assert set(path.terms) == PLANTED
    assert last < 0.6 * first


def test_units_do_not_matter_to_a_model_that_does_not_standardize():
    X, signal, random = planted(200, 4)
    y = signal + 0.3 * random.normal(size=len(X))
    usual, tiny = (
        path_for(own, y, signal, 1, standardize=False).models[-1].predict(own)
        for own in (X, 1e-9 * X)
    )
    assert tiny == pytest.approx(usual, abs=1e-5)


def test_constant_columns_give_no_term():
    _, signal, _ = planted(30)
    assert path_for(np.ones((30, 2)), signal, signal).terms == []


@pytest.mark.parametrize("name", [".", "", "s(x0)", "s(x2, x1)", "s(t)"])
def test_a_column_that_is_named_like_a_term_is_refused(name):
    X, signal, _ = planted(30)
    reason = objection(pr.ERM(), X.rename(columns={"x4": name}), signal)
    assert reason is None if name == "s(t)" else f"{name!r} needs another name" in reason


@pytest.mark.cuda
def test_a_search_on_cuda_matches_the_cpu():
    X, signal, random = planted(200, 4)
    y = signal + 0.3 * random.normal(size=len(X))
    on_cpu, on_gpu = (
        path_for(X, y, signal, 1, device=device).models[-1].predict(X) for device in ("cpu", "cuda")
    )
    assert on_gpu == pytest.approx(on_cpu, abs=1e-5)
