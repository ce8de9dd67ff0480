"""Newton steps for ``a @ K @ a / 2 + sum_i term_i(K @ a + intercept)``, the scaled objective.

With the terms' curvature ``H = S @ S.T``, the step in ``a`` is ``S @ v``, where
``(I + S.T @ K @ S) @ v + S.T @ step in the intercept = z``. With an intercept, ``a`` sums to 0.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import torch

from predlearn.linalg.design import Design
from predlearn.linalg.factors import cholesky_solver
from predlearn.linear.kernels.matrix import KernelMatrix, Task
from predlearn.losses.curvature import Curvature

#: The order up to which a system may be factorized.
MAX_ORDER = 5000
#: The entries of the largest Nystrom factor.
_NYSTROM_ENTRIES = 40_000_000
#: Iterations that a preconditioner gets beyond the cost of a larger one, and the largest gets.
_PATIENCE, _MAX_ITERATIONS = 20, 1000
#: A line search ends where this share of the first slope is left.
_SLOPE_LEFT = 0.05


@dataclass(frozen=True)
class Expansion:
    """A function, or a step: ``coef`` (n, c), ``values = K @ coef`` and the ``intercept`` (c,)."""

    coef: np.ndarray
    values: np.ndarray
    intercept: np.ndarray

    @property
    def score(self) -> np.ndarray:
        """The function at the rows (n, c)."""
        return self.values + self.intercept

    @property
    def half_norm(self) -> float:
        """Half the squared RKHS norm."""
        return float(np.vdot(self.coef, self.values)) / 2

    def plus(self, step: "Expansion", size: float = 1.0) -> "Expansion":
        """The function after a step of this size."""
        coef, values = self.coef + size * step.coef, self.values + size * step.values
        return Expansion(coef, values, self.intercept + size * step.intercept)


@dataclass(frozen=True)
class Found:
    """A ``function``, with its scaled objective ``value`` and a bound on that value's excess."""

    function: Expansion
    value: float
    gap: float
    converged: bool
    iterations: int

    @property
    def status(self) -> str:
        """What the gap proves, as a ``Result`` says it."""
        if not np.isfinite(self.value):
            return "diverged"
        return "optimal" if self.converged else "not_converged"


class Root:
    """``S``, for rows that have this ``curvature`` times their ``weight`` (n,)."""

    def __init__(self, curvature: Curvature, weight: np.ndarray) -> None:
        self.curvature, self.weight = curvature, torch.from_numpy(weight)
        roots = np.sqrt(curvature.values.numpy().reshape(len(weight), -1))
        self.scale = roots * np.sqrt(weight)[:, None]
        # Softmax's block is diag(p) - outer(p, p): a scaling after a projection.
        self._axis = roots if curvature.shift_invariant else None

    def _projected(self, v: np.ndarray) -> np.ndarray:
        return v if self._axis is None else v - self._axis * np.vecdot(self._axis, v)[:, None]

    def times(self, v: np.ndarray) -> np.ndarray:
        """``S @ v``."""
        return self.scale * self._projected(v)

    def transposed(self, score: np.ndarray) -> np.ndarray:
        """``S.T @ score``."""
        return self._projected(self.scale * score)

    def solve(self, coef: np.ndarray) -> np.ndarray:
        """A ``v`` with ``S @ v = coef``, on the rows that have curvature."""
        zeros = np.zeros_like(coef)
        return self._projected(np.divide(coef, self.scale, out=zeros, where=self.scale > 0))

    def intercept_step(self, total: np.ndarray) -> np.ndarray:
        """The shift (c,) of all scores that changes the sum of the slopes by ``total``."""
        hessian = self.curvature.mean(self.weight).numpy()
        if self._axis is not None:
            hessian = hessian + hessian.diagonal().mean()
        return np.linalg.solve(hessian, total)


class NewtonSystem:
    """Solves by conjugate gradients under a Nystrom preconditioner, or by Cholesky if small.

    The preconditioner's ``rank`` doubles whenever that would have cost less than the iterations.
    """

    def __init__(self, matrix: KernelMatrix, intercept: bool, rank: int) -> None:
        self.matrix, self.intercept, self.rank = matrix, intercept, rank

    def step(
        self, point: Expansion, slope: np.ndarray, root: Root, tolerance: float
    ) -> Task[Expansion]:
        """The step from ``point``, where the terms have this ``slope``; ``tolerance`` bounds z."""
        wanted, curved = -(point.coef + slope), root.scale.any(1)
        flat = np.where(curved[:, None], 0.0, wanted)
        step = Expansion(flat, self.matrix.times(flat), np.zeros(slope.shape[1]))
        z, rows, outputs = root.solve(wanted), np.flatnonzero(curved), slope.shape[1]
        largest = min(_NYSTROM_ENTRIES // self.matrix.size, MAX_ORDER // outputs)
        while self.rank > max(largest, 1):
            self.rank //= 2
        while True:
            left = z - root.solve(step.coef) - root.transposed(step.score)
            total = -(point.coef + step.coef).sum(0)
            if outputs == 1 and len(rows) <= min(MAX_ORDER, 4 * self.rank):
                return step.plus(self._factorized(root, rows, left, total))
            last = 2 * self.rank > largest or self.rank >= self.matrix.size
            cost = (
                0.1 * (2 * self.rank * outputs) ** 2 / (self.matrix.size * self.matrix.entry_cost)
            )
            most = _MAX_ITERATIONS if last else _PATIENCE + int(cost)
            further, done = yield from self._iterated(root, left, total, tolerance, most)
            step = step.plus(further)
            if done or last:
                return step
            self.rank *= 2

    def _factorized(
        self, root: Root, rows: np.ndarray, z: np.ndarray, total: np.ndarray
    ) -> Expansion:
        scale, system = root.scale[rows], self.matrix.block(rows, rows)
        system *= scale
        system *= scale.T
        v, unit = cholesky_solver(system, 1.0)(np.hstack([z[rows], scale])).T
        shift = (scale[:, 0] @ v - total[0]) / (scale[:, 0] @ unit) if self.intercept else 0.0
        coef = np.zeros_like(z)
        coef[rows, 0] = scale[:, 0] * (v - shift * unit)
        return Expansion(coef, self.matrix.times(coef), np.array([shift]))

    def _iterated(
        self, root: Root, z: np.ndarray, total: np.ndarray, tolerance: float, most: int
    ) -> Task[tuple[Expansion, bool]]:
        """Projected conjugate gradients (Gould, Hribar and Nocedal, 2001), and whether they end."""
        (basis, missed), outputs = self.matrix.nystrom(self.rank), z.shape[1]
        # The preconditioner's diagonal has what the low rank misses, and Woodbury inverts the sum.
        diagonal = 1 + root.weight * root.curvature.trace() * torch.from_numpy(missed)
        basis, inverse = basis[:, 1 - self.intercept :], 1 / diagonal.numpy()[:, None]
        design = Design(torch.from_numpy(basis))
        gram = root.curvature.hessian(design, root.weight / diagonal).numpy()
        ridge = np.ones(len(gram))
        step = Expansion(np.zeros_like(z), np.zeros_like(z), np.zeros(outputs))
        if self.intercept:
            # Left without a ridge, the intercept's column keeps every direction's sum at 0.
            ridge[:outputs] = 0.0
            gram[:outputs, :outputs] += root.curvature.shift_invariant * gram[0, 0]
            v = root.transposed(root.intercept_step(total))
            step = replace(step, coef=root.times(v), values=(yield root.times(v)))
            z = z - v - root.transposed(step.values)
        solve, direction, previous = cholesky_solver(gram, ridge), np.zeros_like(z), np.inf
        for _ in range(most):
            weights = solve((basis.T @ root.times(inverse * z)).ravel()).reshape(-1, outputs)
            preconditioned = inverse * (z - root.transposed(basis @ weights))
            if self.intercept:
                z = z - root.transposed(weights[0])
                step = replace(step, intercept=step.intercept + weights[0])
            size = float(np.vdot(z, preconditioned))
            if np.linalg.norm(z) <= tolerance or not size > 0:
                return step, True
            direction, previous = preconditioned + size / previous * direction, size
            coef = root.times(direction)
            along = Expansion(coef, (yield coef), np.zeros(outputs))
            image = direction + root.transposed(along.values)
            length = size / float(np.vdot(direction, image))
            step, z = step.plus(along, length), z - length * image
        return step, False


def line_search(
    point: Expansion, step: Expansion, slope_at: Callable[[np.ndarray], np.ndarray]
) -> float:
    """A size up to 1 near the minimum along ``step``, or 0 if the step does not descend.

    It follows the derivative, which keeps its digits where differences of the objective do not.
    """
    score, change = point.score, step.score
    first, curvature = np.vdot(point.coef, step.values), 2 * step.half_norm

    def derivative(size: float) -> float:
        return float(first + size * curvature + np.vdot(slope_at(score + size * change), change))

    if not (start := derivative(0.0)) < 0:
        return 0.0
    low, high, size = 0.0, 1.0, 1.0
    for _ in range(60):
        own = derivative(size)
        if abs(own) <= -_SLOPE_LEFT * start or (size == 1 and own < 0):
            break
        low, high = (size, high) if own < 0 else (low, size)
        size = (low + high) / 2
    return size
