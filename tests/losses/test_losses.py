"""Losses and penalties against their formulas."""

import math

import numpy as np
import pytest
import torch
from scipy import special, stats
from torch.nn import functional as F

import predlearn as pr
from predlearn import losses, penalties

FORMULAS = {
    "squared": lambda s, y: (y - s) ** 2,
    "l2": lambda s, y: (y - s) ** 2,
    "absolute": lambda s, y: abs(y - s),
    "l1": lambda s, y: abs(y - s),
    "huber": lambda s, y: special.huber(1.345, y - s),
    "quantile": lambda s, y: abs(y - s) / 2,
    "logistic": lambda s, y: np.logaddexp(0, -y * s),
    "probit": lambda s, y: -stats.norm.logcdf(y * s),
    "hinge": lambda s, y: np.maximum(0, 1 - y * s),
    "squared_margin": lambda s, y: (1 - y * s) ** 2,
    "smooth_zero_one": lambda s, y: special.expit(-y * s / 0.25),
    "zero_one": lambda s, y: 1.0 * ((s > 0) != (y > 0)),
}
SMOOTH = [name for name in FORMULAS if losses.resolve(name).smooth]
EXTREME = torch.tensor([-1e8, -800, -30, -0.5, 0, 0.5, 30, 800, 1e8], dtype=torch.float64)


def test_every_loss_has_a_formula_here():
    # Those that take other targets than -1 and +1 have theirs in test_glm.py.
    assert set(losses.FAMILY.members) - set(FORMULAS) == {"poisson", "gamma", "tweedie", "gaussian"}


@pytest.mark.parametrize("name", FORMULAS)
@pytest.mark.parametrize("label", [-1.0, 1.0])
def test_values_match_the_formula_at_extreme_scores(name, label):
    loss, y = losses.resolve(name), torch.full_like(EXTREME, label)
    expected = FORMULAS[name](EXTREME.numpy(), label)
    np.testing.assert_allclose(loss(EXTREME, y), expected, rtol=1e-11, atol=1e-300)
    np.testing.assert_allclose(
        loss.value_and_slope(EXTREME, y)[0], expected, rtol=1e-11, atol=1e-300
    )


@pytest.mark.parametrize("name", SMOOTH)
def test_derivatives_match_finite_differences(name):
    loss, score = losses.resolve(name), EXTREME[1:-1]
    y, step = torch.ones_like(score), 1e-5
    slope, bend = loss.derivatives(score, y)
    rise = loss(score + step, y) - loss(score - step, y)
    turn = loss.derivatives(score + step, y)[0] - loss.derivatives(score - step, y)[0]
    torch.testing.assert_close(slope, rise / (2 * step), rtol=1e-6, atol=1e-8)
    torch.testing.assert_close(bend, turn / (2 * step), rtol=1e-6, atol=1e-8)
    torch.testing.assert_close(loss.value_and_slope(score, y)[1], slope)
    torch.testing.assert_close(losses.Loss.value_and_slope(loss, score, y)[1], slope)


@pytest.mark.parametrize("name", [name for name in FORMULAS if name != "zero_one"])
def test_float32_gradients_stay_right_at_extreme_scores(name):
    loss, slopes = losses.resolve(name), []
    for dtype in (torch.float32, torch.float64):
        score = EXTREME.to(dtype).clone().requires_grad_()
        loss(score, torch.ones_like(score)).sum().backward()
        slopes.append(score.grad.double())
    torch.testing.assert_close(*slopes, rtol=1e-4, atol=1e-30)


def test_probit_slope_follows_its_asymptote():
    slope, bend = losses.Probit().derivatives(EXTREME[:1], torch.ones(1, dtype=torch.float64))
    assert (slope.item(), bend.item()) == pytest.approx((-1e8, 1.0))


def test_arguments_change_the_formula():
    score, y = torch.tensor([3.0, -3.0]), torch.zeros(2)
    assert losses.Quantile(tau=0.9)(score, y).tolist() == pytest.approx([0.3, 2.7])
    assert losses.Huber(delta=2)(score, y).tolist() == pytest.approx([4, 4])
    warm = losses.SmoothZeroOne(temperature=3)(score, y + 1)
    assert warm.tolist() == pytest.approx([1 / (1 + math.e), math.e / (1 + math.e)])


def test_logistic_is_cross_entropy_for_several_classes():
    score = 100 * torch.randn(
        20, 4, dtype=torch.float64, generator=torch.Generator().manual_seed(0)
    )
    y = torch.arange(20) % 4
    torch.testing.assert_close(
        losses.Logistic()(score, y), F.cross_entropy(score, y, reduction="none")
    )


@pytest.mark.parametrize("name", FORMULAS)
def test_a_column_of_scores_does_not_broadcast(name):
    with pytest.raises(pr.InputError, match="shape"):
        losses.resolve(name)(torch.zeros(3, 1), torch.ones(3))


@pytest.mark.parametrize(
    "spec",
    [{"quantile": {"tau": 1}}, {"huber": {"delta": 0}}, {"smooth_zero_one": {"temperature": "1"}}],
)
def test_bad_arguments_are_refused(spec):
    with pytest.raises(pr.InputError, match="must be"):
        losses.resolve(spec)


def test_penalties_follow_their_formulas_and_add():
    w = torch.tensor([3.0, -4.0])
    assert penalties.Ridge(2)(w) == 50
    assert penalties.Lasso(2)(w) == 14
    assert (penalties.Ridge(2) + penalties.Lasso(2))(w) == 64
    assert penalties.resolve({"ridge": 2, "lasso": 2})(w) == 64
    assert penalties.GroupLasso(2, groups=[[0, 1]])(w).item() == pytest.approx(10 * 2**0.5)


def test_group_lasso_has_a_finite_gradient_at_zero():
    w = torch.zeros(3, requires_grad=True)
    penalties.GroupLasso(1, groups=[[0, 1]])(w).backward()
    assert w.grad.tolist() == [0, 0, 0]


class Exponential(pr.losses.MarginLoss):
    convex = smooth = True

    def of_margin(self, margin):
        return torch.exp(-margin)


class SquaredHinge(pr.losses.MarginLoss):
    convex = smooth = True
    unbounded_margin = False

    def of_margin(self, margin):
        return (1 - margin).relu().square()


def test_a_margin_loss_keeps_falling_unless_it_declares_otherwise():
    members = pr.losses.FAMILY.members
    assert {name for name in members if members[name]().unbounded_margin} == {"logistic", "probit"}
    X, y = [[0.0], [1.0], [2.0], [3.0]], [0, 0, 1, 1]
    with pytest.warns(pr.FitWarning):
        assert pr.ERM(loss=Exponential()).fit(X, y).result_.status == "separation"
    assert pr.ERM(loss=SquaredHinge()).fit(X, y).result_.status == "optimal"
