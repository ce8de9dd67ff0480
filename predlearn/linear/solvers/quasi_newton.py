"""Newton directions from a Hessian that is refreshed only when it pays, and L-BFGS in between."""

import math
from collections import deque

import torch
from torch import Tensor

from predlearn.linear.problem import LinearProblem, Point
from predlearn.linear.solvers.hessian_estimate import MAX_ORDER, HessianEstimate, Inverse

#: The typical ratio of successive decrements after a step with a new, sampled Hessian.
_FRESH_RATE = 0.02
#: The number of L-BFGS pairs kept, and the least curvature ``s @ y`` of a pair, as a share of what
#: the model predicted. A pair with less would make the approximation nearly singular.
_MEMORY, _LEAST_CURVATURE = 20, 1e-8


class LbfgsMemory(deque[tuple[Tensor, Tensor, Tensor]]):
    """Recent steps ``s``, the changes ``y`` that they made in the gradient, and ``1 / (s @ y)``."""

    def solve(self, inverse: Inverse, gradient: Tensor) -> Tensor:
        """The two-loop recursion: ``inverse(gradient)`` (..., p, c) with the BFGS updates."""
        alphas = []
        for step, change, rho in reversed(self):
            alphas.append((step * gradient).sum((-2, -1), keepdim=True).mul_(rho))
            gradient = torch.addcmul(gradient, change, alphas[-1], value=-1)
        result = inverse(gradient)
        for step, change, rho in self:
            along = (change * result).sum((-2, -1), keepdim=True)
            result = torch.addcmul(result, step, alphas.pop().addcmul_(along, rho, value=-1))
        return result


class QuasiNewton:
    """The inverse Hessian during one minimization: the last factor, and the updates since."""

    def __init__(
        self, problem: LinearProblem, start: Point, hessian: HessianEstimate, tolerance: float
    ) -> None:
        self.hessian, self.tolerance = hessian, tolerance
        self.ridge = 2 * problem.shrinkage.quadratic[:, 0]
        self.inverse = hessian.inverse(start, self.ridge, refresh=hessian.is_small)
        self.memory, self.age, self.last_decrement = LbfgsMemory(maxlen=_MEMORY), 0, math.inf
        #: Whether a refresh gives the true curvature, which makes the memory obsolete.
        self.is_complete = problem.loss.convex and hessian.order <= MAX_ORDER

    def direction(self, gradient: Tensor) -> Tensor:
        """The quasi-Newton direction (p, c)."""
        return -self.memory.solve(self.inverse, gradient)

    def update(
        self, point: Point, step: Tensor, change: Tensor, length: float, decrement: float,
        scale: float, stalled: bool,
    ) -> None:  # fmt: skip
        """Learn from a ``step`` to ``point``, which made this ``change`` in the gradient."""
        self.hessian.adapt_damping(length)
        self.age += 1
        if self.hessian.is_small or stalled or self._refresh_pays(length, decrement, scale):
            self._refresh(point, length, decrement, scale)
        if self.age > 0 or not self.is_complete:
            curvature = (step * change).sum()
            if curvature > _LEAST_CURVATURE * length * decrement > 0:
                self.memory.append((step, change, 1 / curvature))
        self.last_decrement = decrement

    def _refresh_pays(self, length: float, decrement: float, scale: float) -> bool:
        """Whether progress is slow, the goal is still far, and the last Hessian has paid off."""
        goal, cost = self.tolerance * scale, self.hessian.cost()
        saved = _steps_saved(decrement / (self.last_decrement or math.inf), goal, decrement)
        # While the model still predicts a tenth of the objective, the curvature changes quickly.
        slow = length < 1 or saved > cost or decrement > 0.2 * scale
        return length == 0 or (slow and self.age >= cost and decrement > 100 * goal)

    def _refresh(self, point: Point, length: float, decrement: float, scale: float) -> None:
        """Factorize the Hessian at ``point``."""
        # A very short step, or only linear convergence near the minimum, shows a poor estimate.
        if length < 0.1 or 0.3 * self.last_decrement < decrement < 1e-3 * scale:
            self.hessian.refine()
        self.inverse, self.age = self.hessian.inverse(point, self.ridge, refresh=True), 0
        if length == 0 or self.is_complete:
            self.memory.clear()


def _steps_saved(rate: float, goal: float, decrement: float) -> float:
    """About how many steps a new Hessian saves, where each now cuts the decrement by ``rate``."""
    if not 0 < goal < decrement or not rate > _FRESH_RATE:
        return 0.0
    return math.log(goal / decrement) * (1 / math.log(min(rate, 0.99)) - 1 / math.log(_FRESH_RATE))
