"""Newton directions on a wide sparse design, whose Hessian is only ever multiplied by."""

import math
from collections.abc import Callable
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from predlearn.linalg.design import MAX_GRAM, NARROW
from predlearn.linalg.factors import Cholesky
from predlearn.linalg.sparse_design import SparseDesign
from predlearn.linear.problem import LinearProblem, Point
from predlearn.linear.solvers.hessian_estimate import HessianEstimate
from predlearn.losses.curvature import Curvature

#: The least steps after which the preconditioner takes more columns whole, and the most of a solve.
_SLOW, _MAX_STEPS = 100, 3000
#: The most nearly full columns that a first preconditioner takes whole.
_FULL_COLUMNS = 256
#: The ridge bounds what a solve leaves undone. That bound is loose, and may exceed the goal so far.
_LOOSENESS = 1000
#: The products with one Hessian after which as many more are to be expected.
_PATIENCE = 20

type Operator = Callable[[Tensor], Tensor]


class RowHessian:
    """The Hessian ``Z.T @ (weight * curvature) @ Z`` of a risk, as an operator."""

    def __init__(
        self, design: SparseDesign, weight: Tensor, curvature: Curvature, intercept: bool
    ) -> None:
        self.design, self.weight, self.curvature = design, weight, curvature
        self.intercept = intercept
        #: Each row's weight (c, n) in each output's own block.
        self.shares = (curvature.diagonal().T.abs() * weight).contiguous()
        self._grams: dict[tuple[int, int], Tensor] = {}
        #: The products that are still to be taken by the rows, before a Gram matrix is tried.
        self.patience = _PATIENCE
        self._by_gram: Operator | None = None

    @classmethod
    def at(cls, problem: LinearProblem, point: Point, damping: float) -> "RowHessian":
        """The Hessian of the problem's risk at ``point``."""
        design, score = problem.design, point.score
        assert isinstance(design, SparseDesign)
        score = design.matvec(point.theta) if score is None else score
        curvature = problem.loss.damped_curvature(score, problem.y, damping)
        hessian = cls(design, problem.weight, curvature, problem.coordinates.intercept)
        # A squared loss keeps its Hessian to the end.
        hessian.patience *= not problem.loss.quadratic
        return hessian

    def times(self, theta: Tensor) -> Tensor:
        """The product (p, c)."""
        if len(self.shares) == 1:
            if self.patience == 0:
                self._by_gram = self.design.gram_operator(self.shares[0])
            self.patience -= 1
            if self._by_gram is not None:
                return self._by_gram(theta)
            return self.design.gram_times(self.shares[0], theta)

        def visit(score: Tensor, rows: slice) -> tuple[Tensor, Tensor]:
            values = self.curvature.values[rows]
            if self.curvature.shift_invariant:
                change = values * (score - (values * score).sum(1, keepdim=True))
            else:
                change = values * score if values.ndim == 2 else (values * score[:, None]).sum(2)
            return score.new_zeros(()), change * self.weight[rows, None]

        return self.design.value_and_grad(theta, visit, 0)[1]

    @cached_property
    def moments(self) -> list[tuple[Tensor, Tensor, float]]:
        """For each output, the columns' means, their sums of squares about those, and the mass."""
        return [(*self.design.column_moments(own), float(own.sum())) for own in self.shares]

    def preconditioner(self, ridge: Tensor, head: Tensor) -> Operator:
        """Solves with ``ridge`` (p,) plus the Hessian's diagonal, and its block at ``head``."""
        parts = [self._of_output(output, ridge, head) for output in range(len(self.shares))]
        if len(parts) == 1:
            return lambda right: parts[0](right[:, 0]).unsqueeze(1)

        def by_outputs(right: Tensor) -> Tensor:
            return torch.stack([part(own) for part, own in zip(parts, right.T, strict=True)], 1)

        if not self.curvature.shift_invariant:
            return by_outputs
        together = (1 / ridge).masked_fill(ridge == 0, 0.0).unsqueeze(1)

        def with_common_shift(right: Tensor) -> Tensor:
            common = right.mean(1, keepdim=True)
            step = by_outputs(right - common)
            return step.sub_(step.mean(1, keepdim=True)).addcmul_(together, common)

        return with_common_shift

    def _of_output(self, output: int, ridge: Tensor, head: Tensor) -> Operator:
        """The intercept is eliminated exactly, which centres the other columns."""
        mean, squares, mass = self.moments[output]
        corner = mass + float(ridge[0]) + 1e-300 if self.intercept else math.inf
        share, factor = mass / corner, None
        diagonal = torch.addcmul(squares + ridge, mean, mean, value=mass * (1 - share))
        inverse = diagonal.clamp_min_(1e-14 * mass + 1e-300).reciprocal_()
        if len(head) > 1:
            if (output, len(head)) not in self._grams:
                self._grams[output, len(head)] = self.design.keep(head).gram(self.shares[output])
            block = self._grams[output, len(head)].addr(mean[head], mean[head], alpha=-mass * share)
            block.diagonal().copy_(1 / inverse[head])
            factor = Cholesky.nearest(block, 1e-13)
        inverse[: int(self.intercept)] = 0.0

        def solve(right: Tensor) -> Tensor:
            first = float(right[0])
            step = torch.add(right, mean, alpha=-share * first)
            own = None if factor is None else factor.solve(step[head].unsqueeze(1))[:, 0]
            step.mul_(inverse)
            if own is not None:
                step[head] = own
            if self.intercept:
                step[0] = first / corner - share * float(mean @ step)
            return step

        return solve


class ConjugateGradients:
    """Solves with one design's Hessians. The preconditioner grows once it has proved too weak."""

    def __init__(self, design: SparseDesign, outputs: int) -> None:
        self.counts = design.column_entries
        #: The columns of a stronger preconditioner, and the steps that cost as much as its factor.
        self.most = design.width if design.width * outputs <= MAX_GRAM else NARROW // outputs
        cost = self.most**2 * (self.most / 200 + 10) / (design.entries + 100_000)
        self.slow = int(min(_SLOW + cost, _MAX_STEPS / 2))
        full = min(int((4 * self.counts > design.rows).sum()), _FULL_COLUMNS)
        self.head = self._fullest(design.width if design.width <= NARROW else full)

    def solve(
        self, hessian: RowHessian, ridge: Tensor, right: Tensor, allowed: float,
        forcing: Callable[[float], float],
    ) -> Tensor:  # fmt: skip
        """``(hessian + diag(ridge)) @ step = right``, to within a decrement of ``allowed``.

        While the decrement is larger, the squared residual only has to fall by ``forcing`` of it.
        """
        step, residual, diagonal = torch.zeros_like(right), right.clone(), ridge.unsqueeze(1)
        inverse = hessian.preconditioner(ridge, self.head)
        direction = inverse(residual)
        size = first = _dot(residual, direction)
        target, decrement = forcing(first) * first, 0.0
        for count in range(_MAX_STEPS):
            if not size > 1e-28 * first or (decrement > allowed and size <= target):
                break
            if size <= allowed / 10 and _left(residual, diagonal) <= _LOOSENESS * allowed:
                break
            if count == self.slow and len(self.head) < self.most - 1:
                self.head = self._fullest(self.most)
                inverse = hessian.preconditioner(ridge, self.head)
                direction = inverse(residual)
                size = _dot(residual, direction)
            change = hessian.times(direction).addcmul_(diagonal, direction)
            if not (curvature := _dot(direction, change)) > 0:
                break
            length = size / curvature
            step.add_(direction, alpha=length)
            residual.add_(change, alpha=-length)
            decrement, before = decrement + length * size, size
            size = _dot(residual, ahead := inverse(residual))
            direction = ahead.add_(direction, alpha=size / before)
        return step if decrement else direction

    def _fullest(self, count: int) -> Tensor:
        """The intercept stores no entries, and so is never among them."""
        return self.counts.topk(min(count, int(self.counts.count_nonzero()))).indices


class TruncatedNewton:
    """Newton-CG: it stands in for ``QuasiNewton`` along a whole path of penalties."""

    def __init__(self, problem: LinearProblem, point: Point, estimate: HessianEstimate) -> None:
        self.problem, self.estimate = problem, estimate
        self.hessian = RowHessian.at(problem, point, estimate.damping)
        self.solver = ConjugateGradients(self.hessian.design, problem.loss.outputs)
        self.point = self._hessian_point = point

    def begin(self, problem: LinearProblem, tolerance: float, scale: float) -> "TruncatedNewton":
        """Go on to another penalty, at which the objective has this ``scale``."""
        self.ridge = 2 * problem.shrinkage.quadratic[:, 0]
        self.tolerance, self.scale = tolerance, scale or 1e-300
        return self

    def direction(self, gradient: Tensor) -> Tensor:
        """The Newton direction (p, c), more exact as the minimum comes near."""
        quadratic = self.problem.loss.quadratic
        if not quadratic and self.point is not self._hessian_point:
            self.hessian = RowHessian.at(self.problem, self.point, self.estimate.damping)
            self._hessian_point = self.point

        def forcing(decrement: float) -> float:
            return 0.0 if quadratic else min(0.05, abs(decrement / self.scale) ** 0.6)

        allowed = self.tolerance * self.scale
        return self.solver.solve(self.hessian, self.ridge, -gradient, allowed, forcing)

    def update(
        self, point: Point, step: Tensor, change: Tensor, length: float, decrement: float,
        scale: float, stalled: bool,
    ) -> None:  # fmt: skip
        """Move to ``point``."""
        self.estimate.adapt_damping(length)
        self.point = point
        self.scale = max(scale - length * decrement / 2, 1e-8 * scale)


class SparseBandSystem:
    """``BandSystem`` for a sparse design."""

    def __init__(self, design: SparseDesign, intercept: bool) -> None:
        self.design, self.intercept = design, intercept
        self.solver = ConjugateGradients(design, 1)

    def solve(
        self, diagonal: np.ndarray, band: np.ndarray, rho: np.ndarray, right: np.ndarray,
        damping: float,
    ) -> np.ndarray:  # fmt: skip
        """The solution (p,). ``damping`` stands in for the ``diagonal`` of unpenalized columns."""
        weight = np.zeros(self.design.rows)
        weight[band] = rho
        shares = torch.from_numpy(weight)
        hessian = RowHessian(
            self.design, shares, Curvature(torch.ones_like(shares)), self.intercept
        )
        ridge = torch.from_numpy(np.where(diagonal > 0, diagonal, damping))
        side = torch.from_numpy(right).unsqueeze(1)
        return self.solver.solve(hessian, ridge, side, 0.0, lambda _: 1e-4).numpy()[:, 0]


def _dot(left: Tensor, right: Tensor) -> float:
    return float(np.vdot(left.numpy(), right.numpy()))


def _left(residual: Tensor, ridge: Tensor) -> float:
    """A bound on the decrement that remains in the penalized parameters."""
    return float((residual.square() / ridge).nan_to_num_(0.0, 0.0).sum())
