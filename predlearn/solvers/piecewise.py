"""Sums of two-sloped terms plus a ridge, and a primal-dual interior point method for them."""

from dataclasses import dataclass

import torch
from torch import Tensor

from predlearn.linalg.design import Design
from predlearn.linalg.factors import Cholesky


@dataclass(frozen=True)
class Piecewise:
    """``sum(max(low * r, high * r)) + ridge @ theta ** 2``, with ``r = y - design @ theta``.

    Its dual has one variable for each row, between that row's ``low`` and ``high``.
    """

    design: Design
    y: Tensor
    low: Tensor
    high: Tensor
    ridge: Tensor

    def residual(self, theta: Tensor) -> Tensor:
        """``r`` (n,), for parameters (p, 1)."""
        return self.y - self.design.scores(theta)[:, 0]

    def terms(self, residual: Tensor) -> Tensor:
        """Each row's share of the objective."""
        return torch.maximum(self.low * residual, self.high * residual)

    def with_rows(self, matrix: Tensor, y: Tensor, low: Tensor, high: Tensor) -> "Piecewise":
        """The sum with further terms."""
        if len(y) == 0:
            return self
        design = Design(torch.cat([self.design.dense(), matrix]))
        pairs = ((self.y, y), (self.low, low), (self.high, high))
        y, low, high = (torch.cat(pair) for pair in pairs)
        return Piecewise(design, y, low, high, self.ridge)


def imbalance_cost(imbalance: Tensor, ridge: Tensor, reach: Tensor) -> float:
    """What the objective could still gain because the dual equations are off by ``imbalance``.

    A ridge bounds that gain. Elsewhere the imbalance is rounding error, and is charged for a
    move of ``reach``.
    """
    bounded = imbalance.square() / (4 * ridge).clamp_min(1e-300)
    return float(torch.minimum(bounded, imbalance.abs() * reach).sum())


def interior_point(
    problem: Piecewise, theta: Tensor, barrier: float, spread: float, goal: float, floor: float,
    max_iterations: int,
) -> tuple[Tensor, Tensor, int]:  # fmt: skip
    """Parameters, dual variables and the number of steps, by Mehrotra's predictor and corrector.

    It starts on the central path at ``barrier``, and ends when the duality gap is ``goal`` times
    the objective or ``floor``, whichever is larger. ``spread`` is the size of typical scores.
    """
    design, ridge, width = problem.design, problem.ridge, problem.high - problem.low
    residual = problem.residual(theta)
    # slack holds the distances to high and to low, and excess the parts of r above and below 0.
    tilt = residual * width / barrier
    near = 2 / (2 + tilt.abs() + torch.hypot(tilt, torch.full_like(tilt, 2.0)))
    slack = torch.stack([near.where(tilt > 0, 1 - near), near.where(tilt <= 0, 1 - near)]) * width
    excess, side = barrier / slack, slack.new_tensor([[-1.0], [1.0]])
    best, linear, iteration, stalls = (torch.inf, theta, width), not ridge.any(), 0, 0
    while True:
        dual = torch.where(slack[0] < slack[1], problem.high - slack[0], problem.low + slack[1])
        imbalance = design.correlate(dual.unsqueeze(1)) - 2 * ridge * theta
        risk = float(problem.terms(residual).sum())
        value = risk + float((ridge * theta.square()).sum())
        gap = risk - float(dual @ residual) + imbalance_cost(imbalance, ridge, theta.abs() + spread)
        gap = min(gap, value)
        stalls = 0 if gap < 0.9 * best[0] or gap > 1e-6 * max(value, floor) else stalls + 1
        if gap < best[0]:
            best = gap, theta, dual
        if not gap > goal * max(value, floor) or stalls > 3 or iteration == max_iterations:
            return best[1], best[2], iteration
        ratio = excess / slack
        stiffness = 1 / ratio.sum(0)
        factor = Cholesky.nearest(design.gram(stiffness) + 2 * ridge[:, 0].diag())
        gap = float((slack * excess).sum())
        aim = torch.zeros_like(slack)
        for predicting in (True, False):
            pull = stiffness * (residual - aim[0] + aim[1])
            step = factor.solve(imbalance + design.correlate(pull.unsqueeze(1)))
            shift = design.scores(step)[:, 0]
            slack_step = side * torch.addcmul(pull, stiffness, shift, value=-1)
            excess_step = torch.addcmul(aim - excess, ratio, slack_step, value=-1)
            lengths = [_room(slack, slack_step), _room(excess, excess_step)]
            lengths = lengths if linear else [min(lengths)] * 2
            if predicting:
                ahead = slack.add(slack_step, alpha=lengths[0])
                left = float((ahead * excess.add(excess_step, alpha=lengths[1])).sum())
                target = (left / gap) ** 3 * gap / slack.numel()
                aim = (target - slack_step * excess_step) / slack
        slack = slack.add_(slack_step, alpha=lengths[0])
        excess = excess.add_(excess_step, alpha=lengths[1])
        theta, residual = theta + lengths[1] * step, residual.sub(shift, alpha=lengths[1])
        iteration += 1


def _room(values: Tensor, step: Tensor) -> float:
    """The step length, up to 1, that stays just short of making any value 0."""
    return 0.995 / max(0.995, -float((step / values).min()))
