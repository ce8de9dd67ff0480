"""A linear objective around its minimizer, where it is a quadratic in the free parameters."""

from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from predlearn.errors import InputError
from predlearn.limits import check_entries
from predlearn.linalg.factors import Cholesky
from predlearn.losses import Loss
from predlearn.objective import LinearObjective
from predlearn.penalties import Sum
from predlearn.solvers import LeastSquares, Newton, Proximal
from predlearn.solvers.curvature import risk_hessian
from predlearn.solvers.exact import binary_part

#: The least eigenvalue, of the Hessian scaled to a unit diagonal, that leaves a few digits.
_SINGULAR = 1e-13
_NO_MINIMUM = {
    "separation": "the classes are separated, so the coefficients grow forever. Add a ridge",
    "not_converged": (
        "the solver stopped short of the minimum. The loss may have a kink; if not, add a ridge"
    ),
    "diverged": "the objective is not finite. Check that the loss is defined for these targets",
}


def check_smooth(loss: Loss) -> None:
    """Refuse a loss that has no curvature to differentiate with."""
    if binary_part(loss).smooth is False:
        raise InputError(
            f"Differentiating a fit needs a smooth loss, and {binary_part(loss)} has a kink. Try "
            "'huber' for numbers, or 'logistic' for classes."
        )


def check_status(status: str) -> None:
    """Refuse a fit that is not at a minimum, where implicit derivatives would be wrong."""
    if status not in ("optimal", "stationary"):
        reason = _NO_MINIMUM.get(status, "it was trained, not solved. Use solver='auto'")
        raise InputError(f"This fit has no derivative: {reason}.")


def minimize(problem: LinearObjective, start: Tensor | None = None) -> Tensor:
    """The certified minimizer (p, c), from the first exact solver that takes the problem."""
    loss, form, y = binary_part(problem.loss), problem.penalty.form(), problem.y[:1].double()
    assert form is not None
    solvers = (LeastSquares(), Newton(), Proximal())
    solver = next(s for s in solvers if s.mismatch(loss, form, y) is None)
    [solution] = solver.path(problem, [problem.penalty], start=start)
    check_status(solution.status)
    return solution.theta


def without_row(problem: LinearObjective, row: int) -> LinearObjective:
    """The problem less one row, whose penalty weighs as much against each other row as before."""
    rest = problem.weight.clone()
    rest[row] = 0.0
    terms = [term.at(term.strength / float(rest.sum())) for term in problem.penalty.terms()]
    return problem.reweighted(rest).at(Sum(terms))


@dataclass(frozen=True)
class Minimum:
    """The minimizer ``theta`` (p, c), with a factor of the objective's Hessian.

    A parameter that a lasso holds at 0 stays there under small changes, so only the ``moving``
    ones, which are positions in ``theta.flatten()``, have a row in the Hessian.
    """

    problem: LinearObjective
    theta: Tensor
    #: Each row's score and slope (n, c), and its curvature as ``Loss.derivatives`` gives it.
    score: Tensor
    slope: Tensor
    curvature: Tensor
    moving: Tensor
    factor: Cholesky

    @classmethod
    def at(cls, problem: LinearObjective, theta: Tensor) -> "Minimum":
        """The expansion at a minimizer; one that is not unique is refused."""
        loss, shrinkage, outputs = problem.loss, problem.shrinkage, theta.shape[1]
        score = problem.design.scores(theta)
        slope, curvature = (
            part.reshape(score.shape) for part in loss.derivatives(score.squeeze(1), problem.y)
        )
        is_moving = (theta != 0) | ~shrinkage.sparse.unsqueeze(1)
        used = is_moving.any(1).nonzero()[:, 0]
        order = len(used) * outputs
        check_entries("Differentiating this fit needs a Hessian", order, order)
        matrix = theta.new_zeros(0, 0)
        if order:
            matrix = risk_hessian(problem.design.keep(used), curvature, problem.weight, loss)
        matrix.diagonal().add_(2 * shrinkage.quadratic[used, 0].repeat_interleave(outputs))
        if loss.relative_scores and order:
            # Moving all classes together changes nothing, so it is given a curvature.
            own = matrix.view(len(used), outputs, len(used), outputs).diagonal(dim1=0, dim2=2)
            level = (shrinkage.quadratic[used, 0] == 0) & is_moving[used].all(1)
            own += own.diagonal().mean(1) / outputs * level
        kept = is_moving[used].flatten()
        factor = Cholesky(matrix, theta.new_ones(0, 1))
        if order:
            found = Cholesky.attempt(matrix[kept][:, kept])
            if found is None or found.smallest_eigenvalue() < _SINGULAR:
                raise InputError(
                    "This fit has no derivative: its minimizer is not unique, as when columns "
                    "are constant, depend on each other or outnumber the rows. Add a ridge, or "
                    "a stronger one."
                )
            factor = found
        moving = is_moving.flatten().nonzero()[:, 0]
        return cls(problem, theta, score, slope, curvature, moving, factor)

    def solve(self, right: Tensor) -> Tensor:
        """The inverse Hessian times each of ``right`` (..., p, c); held parameters get 0."""
        flat = right.reshape(-1, self.theta.numel())
        solved = self.factor.solve(flat[:, self.moving].T).T
        return torch.zeros_like(flat).index_copy_(1, self.moving, solved).view(right.shape)

    def polished(self) -> Tensor:
        """``theta`` after a Newton step, as a certificate leaves its last digits open."""
        shrinkage, theta = self.problem.shrinkage, self.theta
        gradient = self.problem.design.correlate(self.slope * self.problem.weight.unsqueeze(1))
        moved = theta - self.solve(shrinkage.residual(theta, gradient))
        crossed = (moved * theta < 0) & shrinkage.sparse.unsqueeze(1)
        return theta if crossed.any() else moved

    def bends(self, rows: slice) -> Tensor:
        """The Hessian of each row's loss in its scores (rows, c, c)."""
        own = self.curvature[rows]
        if self.problem.loss.relative_scores:
            return own.diag_embed() - own.unsqueeze(2) * own.unsqueeze(1)
        return own.diag_embed()

    def responses(self) -> Iterator[tuple[slice, Tensor, Tensor]]:
        """Blocks of rows, with how a pull on each score moves ``theta`` and the row's own scores.

        The shapes are (rows, c, p, c) and (rows, c, c). The pull is as strong as the row's weight.
        """
        design, outputs = self.problem.design, self.theta.shape[1]
        size = max(2**17 // (self.theta.numel() * outputs), 256 // outputs, 1)
        identity = torch.eye(outputs).to(self.theta)
        for start in range(0, design.rows, size):
            rows = slice(start, start + size)
            block = design.dense(rows)
            weighted = block * self.problem.weight[rows].unsqueeze(1)
            response = self.solve(weighted[:, None, :, None] * identity[:, None, :])
            yield rows, response, torch.einsum("np,napb->nab", block, response)
