"""The group lasso on a quadratic model.

Accelerated proximal steps find which groups are 0, and Newton steps finish the others. The model
is small and the steps are many, so this runs in NumPy whatever holds the rows.
"""

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from predlearn.linalg.factors import cholesky_solver
from predlearn.linalg.moments import EPSILON


class GroupModel:
    """``gradient @ d + d @ hessian @ d / 2 + penalty(origin + d)``, the ridge in the first two.

    ``penalty`` is a ``Shrinkage`` in arrays.
    """

    def __init__(
        self, hessian: np.ndarray, origin: np.ndarray, gradient: np.ndarray, penalty: Any
    ) -> None:
        self.hessian, self.origin, self.first_gradient = hessian, origin, gradient
        self.penalty = replace(penalty, quadratic=0 * penalty.quadratic)
        self.group, self.norms, self.squares = penalty.group, penalty.norms, penalty.unit**2

    @np.errstate(all="ignore")
    def minimize(self, tolerance: float) -> np.ndarray:
        """The minimizer, whose optimality conditions hold to within ``tolerance``."""
        theta = self.origin
        for round_ in range(60):
            for count in range(12 + theta.size):
                gradient = self._gradient(theta)
                residual = self.penalty.subgradient(theta, gradient)
                sizes = np.abs(residual)
                if not sizes.max() > tolerance:
                    return theta
                # Newton's steps move no group off 0, so they wait for any that wants to enter.
                entering = round_ == count == 0 and sizes[theta == 0].max(initial=0) > tolerance
                if entering or sizes[theta != 0].max(initial=0) <= tolerance:
                    break
                if (better := self._newton(theta, gradient, residual)) is None:
                    break
                theta = better
            theta = self._fista(theta, 5 + 10 * round_)
            # The last digit of theta moves the gradient by about this much.
            rounding = EPSILON * (np.abs(self.hessian) @ np.abs(theta).ravel()).max()
            tolerance = max(tolerance, rounding)
        return theta

    def _gradient(self, theta: np.ndarray) -> np.ndarray:
        change = self.hessian @ (theta - self.origin).ravel()
        return self.first_gradient + change.reshape(theta.shape)

    @cached_property
    def _metric(self) -> np.ndarray:
        """One curvature for each group, in the units of its weights."""
        squares = self.squares + (self.squares == 0)
        curvatures = (self.hessian.diagonal().reshape(self.origin.shape) / squares).max(1)
        steepest = np.full_like(self.norms, 1e-300)
        np.maximum.at(steepest, self.group, curvatures)
        return squares * steepest[self.group, None]

    def _fista(self, theta: np.ndarray, steps: int) -> np.ndarray:
        """Accelerated proximal gradient steps, with backtracking and restarts of the momentum."""
        ahead, run, lipschitz = theta, 0, 1.0
        gradient = slope = self._gradient(theta)
        while steps:
            step = 1 / (lipschitz * self._metric)
            new = self.penalty.proximal(ahead - step * slope, step)
            move = new - ahead
            change, scaled = (self.hessian @ move.ravel()).reshape(move.shape), move / step
            if 1 < (ratio := np.vdot(move, change) / np.vdot(move, scaled)) < np.inf:
                lipschitz *= max(1.5, ratio)
                continue
            run = 0 if np.vdot(scaled, new - theta) < 0 else run + 1
            momentum, fresh = run / (run + 3), slope + change
            ahead, slope = new + momentum * (new - theta), fresh + momentum * (fresh - gradient)
            theta, gradient, steps = new, fresh, steps - 1
        return theta

    def _newton(
        self, theta: np.ndarray, gradient: np.ndarray, residual: np.ndarray
    ) -> np.ndarray | None:
        """A projected Newton step in the entries that are not 0, or None if it gains nothing."""
        rows, outputs = ((theta != 0) | self.penalty.free[:, None]).nonzero()
        flat, group = rows * theta.shape[1] + outputs, self.group[rows]
        size = np.maximum(self.penalty.group_norms(self.penalty.unit * theta), 1e-150)
        size, squares = size[group, outputs], self.squares[rows, 0]
        ratio, radial = self.norms[group] / size, squares * theta[rows, outputs] / size
        label = group * theta.shape[1] + outputs
        matrix = self.hessian.take(flat, 0).take(flat, 1)
        first, second = (label == label[:, None]).nonzero()
        matrix[first, second] -= (ratio * radial)[first] * radial[second]
        solve = cholesky_solver(matrix, ratio * squares + 1e-13 * self.hessian.diagonal()[flat])
        step = np.zeros_like(theta)
        step[rows, outputs] = -solve(residual[rows, outputs])
        before = self.penalty.value(theta)
        # Along a flat direction the step is huge, and only the first kink tells where to stop.
        kink = min(1.0, (1 + 1e-9) * self._first_kink(theta, step))
        lengths = [length for length in (1.0, 0.5, 0.25) if length > kink]
        for length in [*lengths, *(kink / 2**halving for halving in range(12))]:
            trial = theta + length * step
            trial = trial if kink == 1 else self._stopped_at_kinks(theta, trial)
            change = np.vdot(gradient + self._gradient(trial), trial - theta) / 2
            if change + self.penalty.value(trial) - before <= 1e-14 * before:
                return trial
        return None

    def _first_kink(self, theta: np.ndarray, step: np.ndarray) -> float:
        """The least multiple of ``step`` that takes a group, or a lasso's weight, through 0."""
        scaled, sums = self.squares * theta, self.penalty.group_sums
        inward, squares = -scaled * step, scaled * theta
        own = inward / (squares + 1e-300) * (self.penalty.absolute > 0)
        return 1 / max(own.max(), (sums(inward) / (sums(squares) + 1e-300)).max(), 1e-300)

    def _stopped_at_kinks(self, theta: np.ndarray, trial: np.ndarray) -> np.ndarray:
        products = self.squares * theta * trial
        crossed = self.penalty.group_sums(products)[self.group] < 0
        return np.where(crossed | ((products < 0) & (self.penalty.absolute > 0)), 0.0, trial)
