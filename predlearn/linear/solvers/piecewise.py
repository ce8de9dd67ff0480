"""Sums of two-sloped terms plus a ridge, and a primal-dual interior point method for them."""

import itertools
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.linalg import vecdot

from predlearn.linalg.design import Design
from predlearn.linalg.factors import Cholesky

#: Parameters are held to about this many times the size of a typical residual.
_REACH = 100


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
        design = Design(torch.cat([self.design.dense(), matrix]))
        pairs = ((self.y, y), (self.low, low), (self.high, high))
        y, low, high = (torch.cat(pair, dim=-1) for pair in pairs)
        return Piecewise(design, y, low, high, self.ridge)

    def with_lasso(self, columns: Tensor, strength: Tensor) -> "Piecewise":
        """The sums plus ``strength * abs(theta)`` (k, m) for these ``columns`` (m,)."""
        picks = strength.new_zeros(len(columns), self.design.width)
        picks.scatter_(1, columns.unsqueeze(1), 1.0)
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


def imbalance_cost(imbalance: Tensor, ridge: Tensor, reach: Tensor) -> Tensor:
    """What each objective could still gain because the dual equations are off by ``imbalance``.

    A ridge bounds that gain. Elsewhere the imbalance is rounding error, and is charged for a
    move of ``reach``.
    """
    bounded = imbalance.square() / (4 * ridge).clamp_min(1e-300)
    return torch.minimum(bounded, imbalance.abs() * reach).sum(-1)


def interior_point(
    problem: Piecewise, theta: Tensor, barrier: float, scales: Scales, goal: float,
    max_iterations: int,
) -> tuple[Tensor, Tensor, Tensor, int]:  # fmt: skip
    """Parameters, duals, whether each sum reached the goal, and the number of steps.

    Mehrotra's predictor and corrector start on the central path at ``barrier``, and end when the
    duality gap is ``goal`` times the objective.

    Where the minimizers are unbounded, as for the hinge and a rare level, a barrier alone would
    push the parameters to infinity. A pull towards the origin, fading with it, holds them.
    """
    origin, spread, floor = scales.origin.T, scales.spread, scales.floor
    ridge, width = problem.ridge, problem.high - problem.low
    residual = problem.y - problem.scores(theta)
    # slack holds the distances to high and to low, and excess the parts of r above and below 0.
    tilt = residual * width / barrier
    near = 2 / (2 + tilt.abs() + torch.hypot(tilt, torch.full_like(tilt, 2.0)))
    slack = torch.stack([near.where(tilt > 0, 1 - near), near.where(tilt <= 0, 1 - near)]) * width
    excess = barrier / slack
    best_gap, best_theta, best_dual = torch.full_like(theta[:, 0], torch.inf), theta, width
    stalls, twice = torch.zeros_like(best_gap), 2 * ridge
    # A column that only rows of little weight use is large once it is standardized.
    sizes = problem.design.column_squares(torch.full_like(problem.y, 1 / len(problem.y)))
    typical = (problem.terms(residual).sum(1) / width.sum(1)).clamp_min(spread)
    tether = sizes.clamp_min(1) / (_REACH * typical).square().unsqueeze(1)
    for iteration in itertools.count():
        dual = torch.where(slack[0] < slack[1], problem.high - slack[0], problem.low + slack[1])
        imbalance = torch.addcmul(problem.rmatvec(dual), twice, theta, value=-1)
        risk = problem.terms(residual).sum(1)
        value = risk + vecdot(ridge, theta.square())
        reach = (theta - origin).abs() + spread
        gap = risk - vecdot(dual, residual) + imbalance_cost(imbalance, ridge, reach)
        gap, scale = gap.minimum(value), value.clamp_min(floor)
        stalls = (stalls + 1) * ~((gap < 0.9 * best_gap) | (gap > 1e-6 * scale) | (gap == value))
        better = (gap < best_gap).unsqueeze(1)
        best_theta, best_dual = theta.where(better, best_theta), dual.where(better, best_dual)
        best_gap = best_gap.fmin(gap)
        reached = best_gap <= goal * scale
        moving = ~reached & (stalls <= torch.where(best_gap <= 1000 * goal * scale, 3, 20))
        if iteration == max_iterations or not moving.any():
            break
        mean_gap = vecdot(slack, excess).sum(0).unsqueeze(1) / (2 * slack.shape[2])
        system = _NewtonSystem(problem, slack, excess, residual, twice + mean_gap * tether)
        guess = system.step(torch.zeros_like(slack), imbalance)
        ahead = slack.addcmul(guess.lengths[0], guess.slack)
        left = vecdot(ahead, excess.addcmul(guess.lengths[1], guess.excess)).sum(0).unsqueeze(1)
        target = (left / (2 * slack.shape[2]) / mean_gap).pow(3) * mean_gap
        aim = torch.addcmul(target, guess.slack, guess.excess, value=-1)
        imbalance = torch.addcmul(imbalance, target * tether, theta - origin, value=-1)
        step = system.step(aim, imbalance)
        first, second = (length * moving.unsqueeze(1) for length in step.lengths)
        slack, excess = slack.addcmul_(first, step.slack), excess.addcmul_(second, step.excess)
        theta, residual = (
            theta.addcmul(second, step.theta),
            residual.addcmul(second, step.shift, value=-1),
        )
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
        self.stiffness = 1 / (self.ratio[0] + self.ratio[1])
        self.factor = Cholesky.nearest(problem.design.grams(self.stiffness) + diagonal.diag_embed())
        self.side, self.linear = (
            slack.new_tensor([-1.0, 1.0]).view(2, 1, 1),
            not problem.ridge.any(),
        )

    def step(self, products: Tensor, imbalance: Tensor) -> _Step:
        """The step that aims at these ``slack * excess``, and removes this imbalance."""
        aim = products / self.slack
        pull = self.stiffness * (self.residual - aim[0] + aim[1])
        theta = self.factor.solve((imbalance + self.problem.rmatvec(pull)).unsqueeze(2))[..., 0]
        shift = self.problem.scores(theta)
        slack = self.side * torch.addcmul(pull, self.stiffness, shift, value=-1)
        excess = aim.sub_(self.excess).addcmul_(self.ratio, slack, value=-1)
        lengths = _room(self.slack, slack), _room(self.excess, excess)
        shorter = torch.minimum(*lengths)
        return _Step(theta, shift, slack, excess, lengths if self.linear else (shorter, shorter))


def _room(values: Tensor, step: Tensor) -> Tensor:
    """The step lengths (k, 1), up to 1, that stay just short of making any value 0."""
    return -0.995 / (step / values).amin(2, keepdim=True).amin(0).clamp_max_(-0.995)
