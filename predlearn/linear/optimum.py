"""A linear problem at its minimizer: the Hessian's factor, leverages and degrees of freedom."""

from dataclasses import dataclass

import torch
from torch import Tensor

from predlearn.limits import check_entries
from predlearn.linalg.factors import Cholesky, gram_rank
from predlearn.linalg.moments import largest_tame
from predlearn.linalg.products import product, sums_of_squares
from predlearn.linear.problem import LinearProblem
from predlearn.losses import Loss
from predlearn.losses.curvature import Curvature
from predlearn.objective import Objective

#: The least eigenvalue, of a Hessian scaled to a unit diagonal, that leaves a few digits.
_SINGULAR = 1e-13
#: A row this near to a kink, as a share of the target's spread, lies on it.
_ON_KINK = 1e-6


@dataclass(frozen=True)
class Hessian:
    """A factor of the objective's Hessian in the parameters that are ``moving`` (p, c).

    A parameter that a lasso holds at 0 stays there under small changes, so it has no row. Softmax
    is unchanged if all classes move together, so its first class is held in the ``pinned`` (p,)
    terms, where no penalty decides that shift.
    """

    problem: LinearProblem
    curvature: Curvature
    moving: Tensor
    pinned: Tensor
    factor: Cholesky

    @classmethod
    def of(
        cls, problem: LinearProblem, curvature: Curvature, theta: Tensor | None = None,
        risk_hessian: Tensor | None = None, regularized: bool = False,
    ) -> "Hessian | None":  # fmt: skip
        """The Hessian, or None if it is singular; a ``regularized`` one gets the jitter it needs.

        ``theta`` (p, c) shows the zeros of a lasso. A known ``risk_hessian`` is used up.
        """
        shrinkage, outputs = problem.shrinkage, curvature.outputs
        moving = shrinkage.sparse.new_ones(problem.design.width, outputs)
        if theta is not None:
            moving = (theta != 0) | ~shrinkage.sparse.unsqueeze(1)
        pinned = (shrinkage.quadratic[:, 0] == 0) & moving.all(1) & curvature.shift_invariant
        moving[pinned, 0] = False
        used = moving.any(1).nonzero()[:, 0]
        if len(used) == 0:
            nothing = Cholesky(problem.weight.new_zeros(0, 0), problem.weight.new_ones(0, 1))
            return cls(problem, curvature, moving, pinned, nothing)
        if risk_hessian is None:
            check_entries("This needs the Hessian, a matrix", *[len(used) * outputs] * 2)
            risk_hessian = curvature.hessian(problem.design.keep(used), problem.weight)
        else:
            used = torch.arange(len(moving), device=moving.device)
        ridge, kept = 2 * shrinkage.quadratic[used, 0], moving[used].flatten()
        risk_hessian.diagonal().add_(ridge.repeat_interleave(outputs))
        matrix = risk_hessian if kept.all() else risk_hessian[kept][:, kept]
        factor = Cholesky.nearest(matrix) if regularized else Cholesky.attempt(matrix)
        if factor is None or (not regularized and factor.smallest_eigenvalue() < _SINGULAR):
            return None
        return cls(problem, curvature, moving, pinned, factor)

    @classmethod
    def of_one_output(
        cls, problem: LinearProblem, values: Tensor, theta: Tensor | None = None,
        risk_hessian: Tensor | None = None,
    ) -> "Hessian":  # fmt: skip
        """The regularized Hessian of one output, whose rows have these curvatures (n,)."""
        found = cls.of(problem, Curvature(values, nonnegative=True), theta, risk_hessian, True)
        assert found is not None
        return found

    @classmethod
    def by_qr(cls, problem: LinearProblem, curvature: Curvature) -> "Hessian":
        """For one output, by a QR factorization, which does not square the condition number."""
        ridge = 2 * problem.shrinkage.quadratic
        factor = Cholesky.by_qr(problem.design, problem.weight * curvature.values, ridge[:, 0])
        moving = torch.ones_like(ridge, dtype=torch.bool)
        return cls(problem, curvature, moving, ~moving[:, 0], factor)

    def solve(self, right: Tensor) -> Tensor:
        """The pseudo-inverse times each of ``right`` (..., p, c); held parameters get 0."""
        flat = self._centred(right).reshape(-1, self.moving.numel())
        places = self.moving.flatten().nonzero()[:, 0]
        solved = self.factor.solve(flat[:, places].T).T
        whole = torch.zeros_like(flat).index_copy_(1, places, solved)
        return self._centred(whole.view(right.shape))

    def inverse_root(self) -> Tensor:
        """A root (p, c, r) of the inverse, in which held parameters have rows of 0."""
        root = self.factor.lower.new_zeros(*self.moving.shape, len(self.factor.lower))
        root[self.moving] = self.factor.whitener().T
        return root

    def leverage(self) -> Tensor:
        """The diagonal (n,) of the hat matrix, for a single output."""
        design, root = self.problem.design, self.inverse_root()[:, 0]
        leverage = self.problem.weight * self.curvature.values

        def visit(block: Tensor, rows: slice) -> Tensor:
            # A new tensor kept for each block would fragment the heap, up to the design's size.
            leverage[rows] *= sums_of_squares(product(block, root), 1)
            return leverage

        return design.map_rows(visit)[0]

    def effective_df(self) -> float:
        """The trace of the hat matrix."""
        ridge = 2 * self.problem.shrinkage.quadratic.expand_as(self.moving)[self.moving]
        return len(ridge) - float(sums_of_squares(self.factor.whitener(), 0) @ ridge)

    def _centred(self, values: Tensor) -> Tensor:
        if not self.curvature.shift_invariant:
            return values
        return values - values.mean(-1, keepdim=True) * self.pinned.unsqueeze(1)


def design_rank(problem: LinearProblem) -> int:
    """The rank of the design, the intercept included."""
    if not problem.penalty.terms():
        return problem.design.width
    return gram_rank(problem.design, problem.weight, problem.gram_cache.value)


def effective_df(problem: LinearProblem, theta: Tensor) -> float:
    """The effective degrees of freedom, taken for one output at a time and summed.

    Weights that a lasso set to 0 do not count. For a piecewise linear loss it is the number of
    rows on the kink, which are the ones that the fit follows.
    """
    loss, score = problem.loss, problem.design.matvec(theta)
    if loss.summand.smooth is False:
        return float(rows_on_kink(problem, score).clamp_max(len(theta)).sum())
    curvatures = loss.curvature(score.squeeze(1), problem.y).diagonal().clamp_min(0)
    total = 0.0
    for values, own in zip(curvatures.T, theta.split(1, dim=1), strict=True):
        known = 2 * loss.output_share * problem.gram() if loss.quadratic else None
        total += Hessian.of_one_output(problem, values, own, known).effective_df()
    return total * loss.free_outputs / loss.outputs


def rows_on_kink(problem: LinearProblem | Objective, score: Tensor) -> Tensor:
    """For each output (c,), how many rows a piecewise linear loss fits exactly."""
    loss, score, y = problem.loss.apply_offset(score.squeeze(-1), problem.y)
    target, present = loss.output_targets(y)
    spread = loss.output_units(y, problem.weight)[1]
    return (((target - score.view_as(target)).abs() <= _ON_KINK * spread) & present).sum(0)


def typical_curvature(
    loss: Loss, score: Tensor, y: Tensor, weight: Tensor, gradient: float = 0.0
) -> float:
    """The factor of the squared loss that has the same risk and slopes at these scores.

    Slopes count as no less than the ``gradient``, which is larger in a wide design's row space.
    """
    values, slope = loss.value_and_slope(score, y)
    if loss.summand.smooth is False:
        values = values.clamp_max(largest_tame(values.cpu().numpy(), 0.95))
    size, squares = abs(float(values @ weight)), slope.reshape(len(y), -1).square().sum(1)
    return (size and max(float(squares @ weight), gradient**2) / (4 * size)) or 1.0
