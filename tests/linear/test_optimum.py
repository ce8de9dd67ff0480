"""The Hessian at the optimum, against autograd and the explicit hat matrix."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.testing import assert_close

import predlearn as pr
from predlearn.linalg.design import Design
from predlearn.linear.optimum import Hessian, design_rank, effective_df
from predlearn.linear.problem import Coordinates, LinearProblem
from predlearn.linear.solvers import exact_solver_for
from predlearn.losses.margin import Softmax
from predlearn.penalties import Lasso, Ridge, Sum

LOSSES = {"squared": pr.losses.Squared(), "logistic": pr.losses.Logistic(), "softmax": Softmax(3)}


def problem_of(loss, terms, seed=0, repeated=False):
    random = np.random.default_rng(seed)
    matrix = torch.from_numpy(random.normal(size=(80, 5)))
    matrix[:, 0] = 1.0
    if repeated:
        matrix[:, 4] = matrix[:, 3]
    y = matrix[:, 1] + torch.from_numpy(2 * random.normal(size=80))
    y = {LOSSES["logistic"]: y.sign(), LOSSES["softmax"]: y.argsort().argsort() // 27}.get(loss, y)
    weight = torch.from_numpy(random.dirichlet(np.full(80, 5.0)))
    coordinates = Coordinates(5, torch.arange(5), torch.arange(5).sign().double(), True)
    return LinearProblem(Design(matrix), y, weight, loss, Sum(terms), coordinates)


def at_minimum(problem):
    solver = exact_solver_for(problem.loss, problem.penalty, problem.y)
    [solution] = solver.path(problem, [problem.penalty])
    assert solution.status == "optimal"
    return solution.theta


def curvature_at(problem, theta):
    return problem.loss.curvature(problem.design.matvec(theta).squeeze(1), problem.y)


def by_autograd(problem, theta, ridge):
    def objective(flat):
        own = flat.view_as(theta)
        losses = problem.loss((problem.design.dense() @ own).squeeze(1), problem.y)
        return losses @ problem.weight + ridge * own[1:].square().sum()

    return torch.autograd.functional.hessian(objective, theta.flatten())


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("ridge", [0.0, 0.05])
@settings(max_examples=3)
@given(seed=st.integers(0, 10**6))
def test_solving_applies_the_pseudo_inverse(loss, ridge, seed):
    problem = problem_of(LOSSES[loss], [Ridge(ridge)] if ridge else [], seed)
    theta = at_minimum(problem)
    hessian = Hessian.of(problem, curvature_at(problem, theta))
    identity = torch.eye(theta.numel()).double().view(-1, *theta.shape)
    expected = torch.linalg.pinv(by_autograd(problem, theta, ridge), rtol=1e-10, hermitian=True)
    assert_close(hessian.solve(identity).flatten(1), expected)


@pytest.mark.parametrize("loss", ["squared", "logistic"])
@pytest.mark.parametrize("ridge", [0.0, 0.05])
@pytest.mark.parametrize("factorize", [Hessian.of, Hessian.by_qr])
def test_leverage_and_df_come_from_the_hat_matrix(loss, ridge, factorize):
    problem = problem_of(LOSSES[loss], [Ridge(ridge)] if ridge else [])
    theta, matrix = at_minimum(problem), problem.design.dense()
    curvature, inverse = curvature_at(problem, theta), by_autograd(problem, theta, ridge).inverse()
    hat = matrix @ inverse @ matrix.T * (problem.weight * curvature.values)
    hessian = factorize(problem, curvature)
    root = hessian.inverse_root()[:, 0]
    assert_close(root @ root.T, inverse)
    assert_close(hessian.leverage(), hat.diagonal())
    assert hessian.effective_df() == pytest.approx(float(hat.trace()))
    assert effective_df(problem, theta) == pytest.approx(float(hat.trace()))


def test_a_lasso_holds_its_zeros_and_counts_the_rest():
    problem = problem_of(LOSSES["squared"], [Lasso(0.8)])
    theta = at_minimum(problem)
    active = theta[:, 0] != 0
    assert 1 < active.sum() < 5
    step = Hessian.of(problem, curvature_at(problem, theta), theta).solve(torch.ones_like(theta))
    expected = by_autograd(problem, theta, 0.0)[active][:, active].inverse().sum(1)
    assert_close(step[active, 0], expected)
    assert not step[~active].any()
    assert effective_df(problem, theta) == pytest.approx(int(active.sum()))


def test_median_regression_has_a_df_for_each_row_that_it_interpolates():
    problem = problem_of(pr.losses.Absolute(), [])
    assert effective_df(problem, at_minimum(problem)) == 5


def test_repeated_columns_make_the_hessian_singular_unless_penalized():
    problem = problem_of(LOSSES["squared"], [], repeated=True)
    curvature, penalized = curvature_at(problem, problem.zeros()), problem.at(Sum([Ridge(0.1)]))
    assert Hessian.of(problem, curvature) is None
    assert Hessian.of(problem, curvature, regularized=True) is not None
    assert Hessian.of(penalized, curvature) is not None
    assert design_rank(penalized) == 4
