"""A linear objective around its minimizer, where it is a quadratic in the free parameters."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

from torch import Tensor

from predlearn.errors import InputError
from predlearn.linalg.products import product
from predlearn.linalg.threads import map_blocks, slices
from predlearn.linear.optimum import Hessian
from predlearn.linear.problem import LinearProblem
from predlearn.linear.solvers import exact_solver_for
from predlearn.losses import Loss
from predlearn.penalties import Sum

_NO_MINIMUM = {
    "separation": "the rows are separated, so the coefficients grow forever. Add a ridge",
    "not_converged": (
        "the solver stopped short of the minimum. The loss may have a kink; if not, add a ridge"
    ),
    "diverged": "the objective is not finite. Check that the loss is defined for these targets",
}


def check_smooth(loss: Loss) -> None:
    """Refuse a loss that has no curvature to differentiate with."""
    if loss.summand.smooth is False:
        raise InputError(
            f"Differentiating a fit needs a smooth loss, and {loss.summand} has a kink. Try "
            "'huber' for numbers, or 'logistic' for classes."
        )


def check_status(status: str) -> None:
    """Refuse a fit that is not at a minimum, where implicit derivatives would be wrong."""
    if status not in ("optimal", "stationary"):
        reason = _NO_MINIMUM.get(status, "it was trained, not solved. Use solver='auto'")
        raise InputError(f"This fit has no derivative: {reason}.")


def minimize(problem: LinearProblem, start: Tensor | None = None) -> Tensor:
    """The certified minimizer (p, c), from the first exact solver that takes the problem."""
    solver = exact_solver_for(problem.loss, problem.penalty, problem.y)
    assert solver is not None
    [solution] = solver.path(problem, [problem.penalty], start=start)
    check_status(solution.status)
    return solution.theta


def without_row(problem: LinearProblem, row: int) -> LinearProblem:
    """The problem less one row, whose penalty weighs as much against each other row as before."""
    rest = problem.weight.clone()
    rest[row] = 0.0
    terms = [term.at(term.strength / float(rest.sum())) for term in problem.penalty.terms()]
    return problem.reweighted(rest).at(Sum(terms))


@dataclass(frozen=True)
class Minimum:
    """The minimizer ``theta`` (p, c), with each row's score and slope (n, c) and the Hessian."""

    problem: LinearProblem
    theta: Tensor
    score: Tensor
    slope: Tensor
    hessian: Hessian

    @classmethod
    def at(cls, problem: LinearProblem, theta: Tensor) -> "Minimum":
        """The expansion at a minimizer; one that is not unique is refused."""
        loss, score = problem.loss, problem.design.matvec(theta)
        slope = loss.value_and_slope(score.squeeze(1), problem.y)[1].reshape(score.shape)
        gram = problem.gram_cache.value if loss.quadratic and loss.outputs == 1 else None
        curvature = loss.curvature(score.squeeze(1), problem.y)
        hessian = Hessian.of(problem, curvature, theta, None if gram is None else 2 * gram)
        if hessian is None:
            raise InputError(
                "This fit has no derivative: its minimizer is not unique, as when columns are "
                "constant, depend on each other or outnumber the rows. Add a ridge, or a stronger "
                "one."
            )
        return cls(problem, theta, score, slope, hessian)

    def polished(self) -> Tensor:
        """``theta`` after a Newton step, as a certificate leaves its last digits open."""
        shrinkage, theta = self.problem.shrinkage, self.theta
        gradient = self.problem.design.rmatvec(self.slope * self.problem.weight.unsqueeze(1))
        moved = theta - self.hessian.solve(shrinkage.subgradient(theta, gradient))
        crossed = (moved * theta < 0) & shrinkage.sparse.unsqueeze(1)
        return theta if crossed.any() else moved

    @cached_property
    def root(self) -> Tensor:
        """A root (p, c, r) of the Hessian's pseudo-inverse."""
        root = self.hessian.inverse_root()
        return root - root.mean(1, keepdim=True) * self.hessian.pinned[:, None, None]

    def map_whitened[T](self, visit: Callable[[Tensor, slice], T]) -> list[T]:
        """``visit`` of blocks of rows of the design times ``root`` (rows, c, r)."""
        design, root = self.problem.design, self.root
        size = max(2**17 // self.theta.numel() // root.shape[1], 256 // root.shape[1], 1)

        def whiten(rows: slice) -> T:
            whitened = product(design.dense(rows), root.flatten(1))
            return visit(whitened.unflatten(1, root.shape[1:]), rows)

        return map_blocks(whiten, slices(design.rows, size), self.theta)
