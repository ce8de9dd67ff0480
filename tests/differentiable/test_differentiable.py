"""The differentiable fit agrees with ERM, and its gradients with finite differences."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.autograd import gradcheck, gradgradcheck

import predlearn as pr
from predlearn.differentiable import fit


class Cauchy(torch.nn.Module):
    """Smooth but not convex, and declares neither."""

    def forward(self, score, y):
        return torch.log1p((y - score) ** 2)


HUBER = {"huber": {"delta": 0.8}}
#: Each loss with its number of classes; 0 is regression.
CASES = [
    ("squared", 0), (HUBER, 0), (Cauchy(), 0), ("logistic", 2), ("probit", 2),
    ("squared_margin", 2), ("logistic", 3), ("probit", 3),
]  # fmt: skip
PENALTIES = [{}, {"ridge": 0.05}, {"lasso": 0.06}, {"ridge": 0.05, "lasso": 0.06}]
TIGHT = {"atol": 1e-7, "rtol": 1e-5}
every_loss = pytest.mark.parametrize(("loss", "classes"), CASES, ids=str)
every_penalty = pytest.mark.parametrize("penalty", PENALTIES, ids=str)


def problem(classes=0, rows=40, seed=0):
    random = np.random.default_rng(seed)
    z = random.normal(size=(rows, 4))
    y = z[:, 0] - 0.7 * z[:, 1] + random.normal(size=rows) * (1.5 if classes else 0.7)
    if classes:
        y = y.argsort().argsort() * classes // rows
    X = z * [1, 3, 0.5, 1] + [0, 5, -1, 0]
    return tuple(torch.tensor(part) for part in (X, y, random.uniform(0.5, 2, rows)))


def as_function(loss, classes, penalty, rows=40, **options):
    X, y, weight = problem(classes, rows)
    strengths = [s * torch.linspace(0.8, 1.2, 4, dtype=torch.float64) for s in penalty.values()]

    def solution(X, y, weight, *strengths):
        own = dict(zip(penalty, strengths, strict=True))
        fitted = fit(X, y, loss, own, sample_weight=weight, **options)
        return torch.cat([fitted.coef.flatten(), fitted.intercept.flatten()])

    inputs = [X, y, weight, *strengths]
    return solution, [part.requires_grad_(part.is_floating_point()) for part in inputs]


@every_loss
@every_penalty
def test_it_is_the_fit_of_erm(loss, classes, penalty):
    X, y, weight = problem(classes)
    ours = fit(X, y, loss, penalty, sample_weight=weight)
    model = pr.ERM("linear", loss, penalty).fit(X, y, weight)
    np.testing.assert_allclose(ours.coef, model.coef_, atol=1e-6)
    np.testing.assert_allclose(ours.intercept, model.intercept_, atol=1e-6)
    assert np.array_equal(ours.coef == 0, model.coef_ == 0)
    assert ours.risk(X, y, weight).item() == pytest.approx(model.risk(X, y, None, weight))


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("standardize", [True, False])
def test_options_mean_what_they_do_in_erm(intercept, standardize):
    X, y, _ = problem()
    options = {"intercept": intercept, "standardize": standardize}
    model = pr.ERM(
        {"linear": {"intercept": intercept}}, penalty=PENALTIES[3], standardize=standardize
    )
    ours = fit(X, y, penalty=PENALTIES[3], **options)
    np.testing.assert_allclose(ours.scores(X), model.fit(X, y).predict(X), atol=1e-7)
    assert gradcheck(*as_function("squared", 0, PENALTIES[3], **options), **TIGHT, fast_mode=True)


@every_loss
@every_penalty
def test_gradcheck(loss, classes, penalty):
    assert gradcheck(*as_function(loss, classes, penalty), **TIGHT, fast_mode=True)


@pytest.mark.parametrize(("loss", "classes"), [("squared", 0), ("logistic", 2)])
def test_gradcheck_of_every_entry_where_a_lasso_holds_some_at_zero(loss, classes):
    solution, inputs = as_function(loss, classes, {"ridge": 0.02, "lasso": 0.12}, rows=16)
    assert 0 < (solution(*inputs)[:4] == 0).sum() < 4
    assert gradcheck(solution, inputs, **TIGHT)


@every_loss
def test_second_derivatives(loss, classes):
    solution, inputs = as_function(loss, classes, PENALTIES[3])
    assert gradgradcheck(solution, inputs, atol=1e-6, rtol=1e-4, fast_mode=True)


def test_derivatives_of_every_order_follow_the_closed_form():
    strength = torch.tensor(1.0, dtype=torch.float64, requires_grad=True)
    value = fit([[-1], [1]], [0, 4], penalty={"ridge": strength}).coef[0]
    # The slope is 2 / (1 + strength).
    for expected in (-2 / 4, 4 / 8, -12 / 16):
        [value] = torch.autograd.grad(value, strength, create_graph=True)
        assert value.item() == pytest.approx(expected)


@given(st.integers(0, 999), st.integers(2, 12), st.integers(1, 20))
def test_ridge_gradients_equal_autograd_through_the_normal_equations(seed, rows, columns):
    random = np.random.default_rng(seed)
    X, y, pull = (torch.tensor(random.normal(size=s)) for s in [(rows, columns), rows, columns])
    weight, ridge = (torch.tensor(random.uniform(0.05, 2, size)) for size in (rows, columns))
    inputs = [part.requires_grad_() for part in (X, y, weight, ridge)]
    weighted = X.T * weight / weight.sum()
    expected = torch.linalg.solve(weighted @ X + ridge.diag(), weighted @ y)
    options = {"sample_weight": weight, "intercept": False, "standardize": False}
    ours = fit(X, y, penalty={"ridge": ridge}, **options).coef
    torch.testing.assert_close(*(torch.autograd.grad(c @ pull, inputs) for c in (ours, expected)))


def test_a_lasso_that_removes_everything_has_zero_gradients():
    X, y, _ = problem()
    strength = torch.tensor(99.0, requires_grad=True)
    fitted = fit(X, y, penalty={"lasso": strength}, intercept=False)
    assert not fitted.coef.any()
    assert torch.autograd.grad(fitted.risk(X, y), strength)[0] == 0


def test_a_row_of_weight_zero_is_absent_but_has_a_gradient():
    X, y, weight = problem(2)
    weight[0] = 0.0

    def slope(X, y, weight):
        return fit(X, y, "logistic", {"ridge": 0.1}, sample_weight=weight).coef[0]

    nudged = slope(X, y, weight + 1e-7 * torch.eye(len(y))[0])
    value = slope(X, y, weight.requires_grad_())
    assert value.item() == pytest.approx(slope(X[1:], y[1:], weight[1:]).item(), abs=1e-12)
    gradient = torch.autograd.grad(value, weight)[0][0]
    assert gradient.item() == pytest.approx((nudged - value).item() / 1e-7, rel=1e-4)


def test_it_trains_a_float32_layer_below_it():
    X, y = (torch.tensor(part.to_numpy()).float() for part in pr.simulators.Sine().sample(200))
    frequency = torch.tensor(2.0, requires_grad=True)
    optimizer = torch.optim.Rprop([frequency], lr=0.2)
    for _ in range(25):
        optimizer.zero_grad()
        waves = (frequency * X).sin()
        risk = fit(waves[:100], y[:100]).risk(waves[100:], y[100:])
        risk.backward()
        optimizer.step()
    assert risk.dtype == torch.float32
    assert frequency.item() == pytest.approx(np.pi, abs=0.2)


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_it_runs_without_autograd(mode):
    X, y, _ = problem(2)
    with mode():
        quiet = fit(X.clone(), y.clone(), "probit").coef
    torch.testing.assert_close(quiet, fit(X, y, "probit").coef)


@pytest.mark.cuda
def test_gradients_on_a_gpu_equal_those_on_the_cpu():
    solution, inputs = as_function("logistic", 3, PENALTIES[3])
    moved = solution(*(part.cuda() for part in inputs))
    gradients = [
        torch.autograd.grad(s.square().sum(), inputs[0]) for s in (moved, solution(*inputs))
    ]
    torch.testing.assert_close(*gradients)


X, Y, _ = problem()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"loss": "absolute"}, "has a kink"),
        ({"loss": "huber"}, "delta"),
        ({"loss": torch.nn.L1Loss()}, "no derivative"),
        ({"loss": "logistic", "y": X[:, 0] > 0}, "separated"),
        ({"loss": "logistic", "y": Y.sign().requires_grad_()}, "labels have none"),
        ({"penalty": {"group_lasso": 1}}, "Known: ridge, lasso"),
        ({"penalty": {"ridge": "cv"}}, "real numbers"),
        ({"penalty": "ridge"}, "name: strength"),
        ({"penalty": {"ridge": -1}}, "at least 0"),
        ({"penalty": {"ridge": torch.ones(3, requires_grad=True)}}, r"shape \(4,\)"),
        ({"penalty": {"lasso": [1, 1, 0, 1]}}, "every feature"),
        ({"X": X[:, [0, 1, 1]]}, "not unique"),
        ({"X": X[:, [0, 1]] * torch.tensor([1, 0])}, "not unique"),
        ({"X": X[:3], "y": Y[:3]}, "not unique"),
        ({"X": X[:, 0]}, r"shape \(n, d\)"),
        ({"X": X[:0], "y": Y[:0]}, "needs rows"),
        ({"X": X.log()}, "finite"),
        ({"y": Y[:, None]}, r"shape \(40,\)"),
        ({"sample_weight": Y}, "at least 0"),
    ],
)
def test_refusals(change, message):
    with pytest.raises(pr.InputError, match=message):
        fit(**{"X": X, "y": Y} | change)


@pytest.mark.parametrize("offset", [3.0, 1e6])
def test_the_gradient_in_many_rows_is_that_through_the_normal_equations(offset):
    generator = torch.Generator().manual_seed(0)
    X = torch.randn(30_000, 10, generator=generator, dtype=torch.float64).add(offset)
    y = X[:, 0] - offset + torch.randn(30_000, generator=generator, dtype=torch.float64)
    Z = X.requires_grad_() - X.mean(0)
    coef = torch.linalg.solve(Z.T @ Z + 0.5 * Z.square().sum(0).diag(), (y - y.mean()) @ Z)
    found, wanted = (
        torch.autograd.grad(own.square().sum(), X)[0]
        for own in (fit(X, y, penalty={"ridge": 0.5}).coef, coef)
    )
    torch.testing.assert_close(found, wanted, rtol=0, atol=1e-12)
