"""The group lasso on a quadratic model.

Accelerated proximal steps find which groups are 0, and Newton steps finish the others.
"""

from dataclasses import replace

import torch
from torch import Tensor

from predlearn.linalg.factors import Cholesky
from predlearn.linalg.moments import EPSILON, largest
from predlearn.linear.shrinkage import Shrinkage


class GroupModel:
    """``gradient @ d + d @ hessian @ d / 2 + penalty(origin + d)``, the ridge in the first two."""

    def __init__(
        self, hessian: Tensor, origin: Tensor, gradient: Tensor, penalty: Shrinkage
    ) -> None:
        self.hessian, self.origin, self.first_gradient = hessian, origin, gradient
        self.penalty = replace(penalty, quadratic=torch.zeros_like(penalty.quadratic))
        assert penalty.group is not None and penalty.norms is not None
        self.group, self.norms = penalty.group, penalty.norms
        # One step length for each group, in the units of its weights.
        squares = penalty.unit.square().masked_fill(penalty.unit == 0, 1.0)
        curvatures = (hessian.diagonal().view_as(origin) / squares).amax(1)
        steepest = torch.zeros_like(self.norms).scatter_reduce(0, self.group, curvatures, "amax")
        step = 1 / (squares * steepest[self.group].unsqueeze(1).clamp_min(1e-300))
        root = step.sqrt().expand_as(origin).reshape(-1, 1)
        self.step = step / torch.linalg.eigvalsh(hessian * root * root.T)[-1].clamp_min(1e-12)

    def minimize(self, tolerance: float) -> Tensor:
        """The minimizer, whose optimality conditions hold to within ``tolerance``."""
        theta = self.origin
        for round_ in range(60):
            theta = self._fista(theta, 10 + 10 * round_)
            # The last digit of theta moves the gradient by about this much.
            rounding = EPSILON * largest(self.hessian.abs() @ theta.abs().flatten())
            tolerance = max(tolerance, rounding)
            for _ in range(12 + theta.numel()):
                residual = self.penalty.subgradient(theta, self._gradient(theta))
                if largest(residual) <= tolerance:
                    return theta
                if largest(residual[theta != 0]) <= tolerance:
                    break
                if (better := self._newton(theta, residual)) is None:
                    break
                theta = better
        return theta

    def _gradient(self, theta: Tensor) -> Tensor:
        return self.first_gradient + (self.hessian @ (theta - self.origin).flatten()).view_as(theta)

    def _fista(self, theta: Tensor, steps: int) -> Tensor:
        """Accelerated proximal gradient steps, with adaptive restarts of the momentum."""
        ahead, run = theta, 0
        for _ in range(steps):
            new = self.penalty.proximal(ahead - self.step * self._gradient(ahead), self.step)
            run = 0 if ((ahead - new) * (new - theta) / self.step).sum() > 0 else run + 1
            ahead, theta = new + run / (run + 3) * (new - theta), new
        return theta

    def _newton(self, theta: Tensor, residual: Tensor) -> Tensor | None:
        """A projected Newton step in the entries that are not 0, or None if it gains nothing."""
        rows, outputs = ((theta != 0) | self.penalty.free.unsqueeze(1)).nonzero().unbind(1)
        flat, group = rows * theta.shape[1] + outputs, self.group[rows]
        size = self.penalty.group_norms(self.penalty.unit * theta)[group, outputs].clamp_min(1e-150)
        squares, ratio = self.penalty.unit[rows, 0].square(), self.norms[group] / size
        radial = squares * theta[rows, outputs] / size
        same_group = (group == group[:, None]) & (outputs == outputs[:, None])
        of_norms = (ratio * squares).diag() - same_group * torch.outer(ratio * radial, radial)
        factor = Cholesky.nearest(self.hessian[flat][:, flat] + of_norms, 1e-13)
        step = torch.zeros_like(theta)
        step[rows, outputs] = -factor.solve(residual[rows, outputs].unsqueeze(1))[:, 0]
        gradient, before = self._gradient(theta), self.penalty.value(theta)
        # Along a flat direction the step is huge, and only the first kink tells where to stop.
        first = min(1.0, (1 + 1e-9) * self._first_kink(theta, step))
        lengths = [length for length in (1.0, 0.5, 0.25) if length > first]
        for length in [*lengths, *(first / 2**halving for halving in range(12))]:
            trial = self._stopped_at_kinks(theta, theta + length * step)
            mean_gradient = (gradient + self._gradient(trial)) / 2
            change = float((mean_gradient * (trial - theta)).sum())
            if change + self.penalty.value(trial) - before <= 1e-14 * before:
                return trial
        return None

    def _first_kink(self, theta: Tensor, step: Tensor) -> float:
        """The least multiple of ``step`` that takes a group, or a lasso's weight, through 0."""
        inward = -self.penalty.unit.square() * theta * step
        squares = (self.penalty.unit * theta).square()
        own = (inward / squares).nan_to_num(0.0) * (self.penalty.absolute > 0)
        whole = (self.penalty.group_sums(inward) / self.penalty.group_sums(squares)).nan_to_num(0.0)
        return 1 / max(float(own.max()), float(whole.max()), 1e-300)

    def _stopped_at_kinks(self, theta: Tensor, trial: Tensor) -> Tensor:
        products = self.penalty.unit.square() * theta * trial
        crossed = self.penalty.group_sums(products)[self.group] < 0
        return trial.masked_fill(crossed | ((products < 0) & (self.penalty.absolute > 0)), 0.0)
