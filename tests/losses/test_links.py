"""Losses whose scores are not predictions, and those that only look so."""

import warnings

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import torch
from sklearn.metrics import r2_score
from torch import nn
from torch.nn import functional as F

import predlearn as pr


class Own(nn.Module):
    def __init__(self, formula, inverse_link=None):
        super().__init__()
        self.formula = formula
        if inverse_link is not None:
            self.inverse_link = inverse_link

    def forward(self, score, y):
        return self.formula(score, y)


class Poisson(pr.losses.Loss):
    convex = smooth = True

    def forward(self, score, y):
        return score.exp() - y * score

    def inverse_link(self, score):
        return score.exp()


def poisson(score, y):
    return score.exp() - y * score


def bernoulli(score, y):
    return F.softplus(score) - y * score


def counts(level=1.0, n=300):
    random = np.random.default_rng(0)
    X = random.normal(size=(n, 2))
    return X, random.poisson(level * np.exp(X[:, 0] - X[:, 1] / 2)).astype(float)


@pytest.mark.parametrize("level", [0.05, 3, 1e6])
@pytest.mark.parametrize("loss", [Poisson(), Own(poisson, torch.exp), nn.PoissonNLLLoss()], ids=str)
def test_a_log_link_predicts_the_mean(loss, level):
    X, y = counts(level)
    mean = sm.GLM(y, sm.add_constant(X), sm.families.Poisson()).fit().predict()
    model = pr.ERM(loss=loss).fit(X, y)
    np.testing.assert_allclose(model.predict(X), mean, rtol=1e-6)
    np.testing.assert_allclose(model.decision_function(X), np.log(mean), atol=1e-6)
    assert model.score(X, y) == pytest.approx(r2_score(y, mean))


def test_the_true_model_for_counts_beats_ols_and_survives_saving(tmp_path):
    X, y = counts(5)
    model = pr.ERM(loss=nn.PoissonNLLLoss())
    assert pr.compare({"ols": pr.OLS(), "counts": model}, X, y).table.index[0] == "counts"
    model.fit(X, y).save(tmp_path / "model")
    loaded = pr.load(tmp_path / "model", loss=nn.PoissonNLLLoss())
    assert loaded.predict(X).mean() == pytest.approx(y.mean())


def test_a_network_starts_in_the_units_of_its_link():
    X, y = counts(1e4)
    model = pr.ERM("mlp", Poisson(), solver={"lightning": {"epochs": 40}}).fit(X, y)
    assert model.score(X, y) > 0.9


LINKED = {
    "poisson": poisson,
    "gamma": lambda s, y: s + (y + 1) / s.exp(),
    "distribution": lambda s, y: -torch.distributions.Poisson(s.exp()).log_prob(y),
    "logarithm": lambda s, y: (s - y.log1p()).square(),
    "double": lambda s, y: (s - 2 * y).abs(),
    "bernoulli": lambda s, y: bernoulli(s, y.clamp_max(1)),
}


@pytest.mark.parametrize(
    ("name", "level"),
    [*((name, 2) for name in LINKED), ("poisson", 0.01), ("poisson", 1e7), ("distribution", 1e7)],
)
def test_an_undeclared_link_is_refused(name, level):
    X, y = counts(level)
    with pytest.raises(pr.InputError, match=r"not smallest at score = y.*inverse_link"):
        pr.ERM(loss=Own(LINKED[name])).fit(X, y)
    with pytest.raises(pr.InputError, match="inverse_link"):
        pr.ERMModule(loss=Own(LINKED[name])).build(torch.tensor(X), torch.tensor(y))
    with pytest.raises(pr.InputError, match="inverse_link"):
        pr.differentiable.fit(torch.tensor(X), torch.tensor(y), Own(LINKED[name]))


UNLINKED = {
    "flat": lambda s, y: ((y - s).abs() - 3).relu().square(),
    "expectile": lambda s, y: torch.where(y > s, 0.99, 0.01) * (y - s).square(),
    "linex": lambda s, y: (y - s).exp() - (y - s) - 1,
    "welsch": lambda s, y: -torch.exp(-(y - s).square()),
    "tukey": lambda s, y: 1 - (1 - ((y - s) / 4.685).square()).relu() ** 3,
    "periodic": lambda s, y: -torch.cos(y - s),
    "smooth_pinball": lambda s, y: 0.9 * (y - s) + F.softplus(s - y, beta=100),
    "positive": lambda s, y: -torch.distributions.Exponential(1 / s).log_prob(y),
}


@pytest.mark.parametrize("name", UNLINKED)
def test_a_loss_that_is_smallest_at_the_target_needs_no_link(name):
    X = np.random.default_rng(0).normal(size=(100, 2))
    model = pr.ERM(loss=Own(UNLINKED[name])).fit(X[:, :1] / 10, 5 + X[:, 0] / 4 + X[:, 1])
    assert model.predict(X[:, :1] / 10).mean() == pytest.approx(5, abs=3)
    assert not hasattr(model, "decision_function")


def status(loss, X, y, **arguments):
    with warnings.catch_warnings(record=True) as heard:
        warnings.simplefilter("always")
        found = pr.ERM(loss=loss, **arguments).fit(X, y).result_.status
    assert [w.category for w in heard] == [pr.FitWarning] * (found == "separation")
    return found


@pytest.mark.parametrize("level", [0.3, 1e6])
@pytest.mark.parametrize("empty", ["a", "c"])
def test_a_level_with_only_zeros_is_separation(level, empty):
    X, y = counts(level)
    frame = pd.DataFrame({"x": X[:, 0], "g": list("abc") * 100})
    assert status(Poisson(), frame, y) == "optimal"
    y[frame["g"] == empty] = 0
    assert status(Poisson(), frame, y) == "separation"
    assert status(Poisson(), frame, y, penalty={"ridge": 1e-6}) == "optimal"
    y[np.flatnonzero(frame["g"] == empty)[0]] = 1
    assert status(Poisson(), frame, y) == "optimal"


def test_other_coefficients_that_run_away_are_separation():
    X, y = counts()
    assert status(Poisson(), X, 0 * y, penalty={"ridge": 1}) == "separation"
    only_zeros = np.c_[X, (y == 0) * X[:, 0]]
    assert status(Poisson(), only_zeros, y) == "optimal"
    assert status(Poisson(), np.abs(only_zeros), y) == "separation"
    brief = {"lightning": {"epochs": 2}}
    assert status(Poisson(), np.abs(only_zeros), y, solver=brief) == "separation"
    shares = np.where(X[:, 0] > 1, 1.0, y / (1 + y))
    falling = Own(lambda s, y: bernoulli(-s, y), lambda s: torch.sigmoid(-s))
    for loss in (Own(bernoulli, torch.sigmoid), falling):
        assert status(loss, X, shares) == "stationary"
        assert status(loss, np.c_[X, X[:, 0] > 1], shares) == "separation"


@pytest.mark.parametrize("mean", [np.e, 1e6])
def test_the_ridges_that_are_tried_do_not_depend_on_the_value_of_the_loss(mean):
    X, y = counts(mean)[0], np.random.default_rng(1).poisson(mean, 300)
    y = y * mean / y.mean() + 1e-12
    free = np.linalg.norm(pr.ERM(loss=Poisson()).fit(X, y).coef_)
    sizes = np.linalg.norm(pr.ERM("linear", Poisson(), "ridge").path(X, y).coef, axis=1)
    assert sizes[0] < 0.01 * free and sizes[-1] > 0.99 * free
