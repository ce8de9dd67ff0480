"""Sums of two-sloped terms plus a ridge, and a primal-dual interior point method for them."""

import itertools
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.linalg import vecdot

from predlearn.linalg.design import Design
from predlearn.linalg.factors import Cholesky

#: The proximal term holds parameters to about this many times the size of a typical residual.
_RADIUS = 100
#: The fraction-to-boundary rule: a step goes this share of the way to the nearest bound.
_TO_BOUNDARY = 0.995
#: A gap within this factor of the goal still certifies, if rounding error stops the progress.
_ALLOWANCE = 1000


@dataclass(frozen=True)
class Piecewise:
    """``sum(max(low * r, high * r)) + ridge @ theta ** 2``, with ``r = y - design @ theta``.

    These are k such sums on one design: ``low`` and ``high`` are (k, n), and ``ridge`` and
    ``theta`` (k, p). The dual has one variable for each row, between its ``low`` and ``high``.
    """

    design: Design
    y: Tensor
    low: Tensor
    high: Tensor
    ridge: Tensor

    def scores(self, theta: Tensor) -> Tensor:
        """``design @ theta`` (k, n)."""
        return self.design.matvec(theta.T).T

    def rmatvec(self, values: Tensor) -> Tensor:
        """``design.T @ values`` (k, p)."""
        return self.design.rmatvec(values.T).T

    def terms(self, residual: Tensor) -> Tensor:
        """Each row's share of the objective."""
        return torch.maximum(self.low * residual, self.high * residual)

    def with_rows(self, matrix: Tensor, y: Tensor, low: Tensor, high: Tensor) -> "Piecewise":
        """The sums with further terms."""
        if len(y) == 0:
            return self
        design = self.design.extended(matrix)
        pairs = ((self.y, y), (self.low, low), (self.high, high))
        y, low, high = (torch.cat(pair, dim=-1) for pair in pairs)
        return Piecewise(design, y, low, high, self.ridge)

    def with_lasso(self, columns: Tensor, strength: Tensor) -> "Piecewise":
        """The sums plus ``strength * abs(theta)`` (k, m) for these ``columns`` (m,)."""
        picks = torch.nn.functional.one_hot(columns, self.design.width).to(strength)
        return self.with_rows(picks, torch.zeros_like(strength[0]), -strength, strength)


@dataclass(frozen=True)
class Scales:
    """What counts as large or small in a problem."""

    #: Parameters (p, 1) that give every row a typical score.
    origin: Tensor
    #: The typical distance of scores from that.
    spread: float
    #: Objectives far below that of a constant are not resolved any further than this.
    floor: float


def dual_error_cost(dual_error: Tensor, ridge: Tensor, radius: Tensor) -> Tensor:
    """What each objective could still gain because the dual equations are off by ``dual_error``.

    A ridge bounds that gain. Elsewhere the dual_error is rounding error, and is charged for a
    move of ``radius``.
    """
    bounded = dual_error.square() / (4 * ridge).clamp_min(1e-300)
    return torch.minimum(bounded, dual_error.abs() * radius).sum(-1)


def interior_point(
    problem: Piecewise, theta: Tensor, barrier: float, scales: Scales, goal: float,
    max_iterations: int,
) -> tuple[Tensor, Tensor, Tensor, int]:  # fmt: skip
    """Parameters, duals, whether each sum reached the goal, and the number of steps.

    Mehrotra's predictor and corrector start on the central path at ``barrier``, and end when the
    duality gap is ``goal`` times the objective.

    Where the minimizers are unbounded, as for the hinge and a rare level, a barrier alone would
    push the parameters to infinity. A proximal term that fades with the barrier prevents that.
    """
    origin, spread, floor = scales.origin.T, scales.spread, scales.floor
    ridge, width = problem.ridge, problem.high - problem.low
    residual = problem.y - problem.scores(theta)
    # Start on the central path.
    # slack holds the distances to high and to low, and excess the parts of r above and below 0.
    ratio = residual * width / barrier
    near = 2 / (2 + ratio.abs() + torch.hypot(ratio, torch.full_like(ratio, 2.0)))
    slack = torch.stack([near.where(ratio > 0, 1 - near), near.where(ratio <= 0, 1 - near)]) * width
    excess = barrier / slack
    best_gap, best_theta, best_dual = torch.full_like(theta[:, 0], torch.inf), theta, width
    stalls, ridge_hessian = torch.zeros_like(best_gap), 2 * ridge
    # A column that only rows of little weight use is large once it is standardized.
    sizes = problem.design.column_squares(torch.full_like(problem.y, 1 / len(problem.y)))
    typical = (problem.terms(residual).sum(1) / width.sum(1)).clamp_min(spread)
    proximal = sizes.clamp_min(1) / (_RADIUS * typical).square().unsqueeze(1)
    for iteration in itertools.count():
        # The duality gap.
        dual = torch.where(slack[0] < slack[1], problem.high - slack[0], problem.low + slack[1])
        dual_error = torch.addcmul(problem.rmatvec(dual), ridge_hessian, theta, value=-1)
        risk = problem.terms(residual).sum(1)
        value = risk + vecdot(ridge, theta.square())
        radius = (theta - origin).abs() + spread
        gap = risk - vecdot(dual, residual) + dual_error_cost(dual_error, ridge, radius)
        gap, scale = gap.minimum(value), value.clamp_min(floor)
        # Stopping test. Once the gap is small, a step that cuts it by less than 10% has stalled.
        stalls = (stalls + 1) * ~((gap < 0.9 * best_gap) | (gap > 1e-6 * scale) | (gap == value))
        better = (gap < best_gap).unsqueeze(1)
        best_theta, best_dual = theta.where(better, best_theta), dual.where(better, best_dual)
        best_gap = best_gap.fmin(gap)
        reached = best_gap <= goal * scale
        moving = ~reached & (stalls <= torch.where(best_gap <= _ALLOWANCE * goal * scale, 3, 20))
        if iteration == max_iterations or not moving.any():
            break
        # Predictor: the affine scaling step, which aims at complementarity 0.
        mu = vecdot(slack, excess).sum(0).unsqueeze(1) / (2 * slack.shape[2])
        system = _NewtonSystem(problem, slack, excess, residual, ridge_hessian + mu * proximal)
        affine = system.step(torch.zeros_like(slack), dual_error)
        ahead = slack.addcmul(affine.lengths[0], affine.slack)
        left = vecdot(ahead, excess.addcmul(affine.lengths[1], affine.excess)).sum(0).unsqueeze(1)
        # Corrector: Mehrotra's centring parameter, and the second-order term.
        target = (left / (2 * slack.shape[2]) / mu).pow(3) * mu
        aim = torch.addcmul(target, affine.slack, affine.excess, value=-1)
        dual_error = torch.addcmul(dual_error, target * proximal, theta - origin, value=-1)
        step = system.step(aim, dual_error)
        # Update the sums that are still moving.
        first, second = (length * moving.unsqueeze(1) for length in step.lengths)
        slack, excess = slack.addcmul_(first, step.slack), excess.addcmul_(second, step.excess)
        theta = theta.addcmul(second, step.theta)
        residual = residual.addcmul(second, step.shift, value=-1)
    return best_theta, best_dual, reached, iteration


@dataclass(frozen=True)
class _Step:
    """A direction, and how far (k, 1) the slacks and the other variables may follow it."""

    theta: Tensor
    shift: Tensor
    slack: Tensor
    excess: Tensor
    lengths: tuple[Tensor, Tensor]


class _NewtonSystem:
    """The optimality conditions, linearized at one point and factorized for several aims."""

    def __init__(
        self, problem: Piecewise, slack: Tensor, excess: Tensor, residual: Tensor, diagonal: Tensor
    ) -> None:
        self.problem, self.slack, self.excess, self.residual = problem, slack, excess, residual
        self.ratio = excess / slack
        self.weight = 1 / (self.ratio[0] + self.ratio[1])
        self.factor = Cholesky.nearest(problem.design.grams(self.weight) + diagonal.diag_embed())
        self.side = slack.new_tensor([-1.0, 1.0]).view(2, 1, 1)
        #: A linear program may take primal and dual steps of different lengths.
        self.linear = not problem.ridge.any()

    def step(self, products: Tensor, dual_error: Tensor) -> _Step:
        """The step that aims at these ``slack * excess``, and removes this dual error."""
        aim = products / self.slack
        weighted = self.weight * (self.residual - aim[0] + aim[1])
        theta = self.factor.solve((dual_error + self.problem.rmatvec(weighted)).unsqueeze(2))[
            ..., 0
        ]
        shift = self.problem.scores(theta)
        slack = self.side * torch.addcmul(weighted, self.weight, shift, value=-1)
        excess = aim.sub_(self.excess).addcmul_(self.ratio, slack, value=-1)
        lengths = _step_length(self.slack, slack), _step_length(self.excess, excess)
        shorter = torch.minimum(*lengths)
        return _Step(theta, shift, slack, excess, lengths if self.linear else (shorter, shorter))


def _step_length(values: Tensor, step: Tensor) -> Tensor:
    """The step lengths (k, 1), up to 1, that stay just short of making any value 0."""
    return -_TO_BOUNDARY / (step / values).amin(2, keepdim=True).amin(0).clamp_max_(-_TO_BOUNDARY)
