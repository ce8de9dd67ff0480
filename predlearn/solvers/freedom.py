"""How many parameters a fit has: its design's rank, and a smoother's effective number."""

from torch import Tensor

from predlearn.linalg.factors import Cholesky, gram_rank
from predlearn.linalg.products import sums_of_squares
from predlearn.losses.margin import Reduction
from predlearn.objective import LinearObjective
from predlearn.solvers.curvature import hessian
from predlearn.solvers.exact import binary_part


def design_rank(problem: LinearObjective) -> int:
    """The rank of the design, the intercept included."""
    if not problem.penalty.terms():
        return problem.design.width
    return gram_rank(problem.design, problem.weight, problem.sums.get("gram"))


def effective_freedom(problem: LinearObjective, theta: Tensor) -> float:
    """The trace of the smoother matrix of the loss's quadratic model, summed over outputs.

    Weights that a lasso set to 0 do not count. For a piecewise linear loss it is the number of
    rows on the kink, which are the ones that the fit follows.
    """
    loss, weight = binary_part(problem.loss), problem.weight
    score = problem.design.scores(theta)
    if loss.relative_scores:
        # Classes are taken one at a time, and one of them is implied by the others.
        shares = loss.derivatives(score, problem.y)[1]
        traces = [_trace(problem, t, p * (1 - p)) for t, p in zip(theta.T, shares.T, strict=True)]
        return sum(traces) * (1 - 1 / len(traces))
    reduced = isinstance(problem.loss, Reduction)
    targets = (
        problem.loss.get_buffer("code").to(weight)[problem.y] if reduced else problem.y[:, None]
    )
    total = 0.0
    for own, output, y in zip(theta.T, score.T, targets.T, strict=True):
        present = (y != 0) | (not reduced)
        if loss.slopes(y) is not None:
            on_kink = (y - output).abs() <= 1e-6 * loss.score_units(y, weight)[1]
            total += min(int((on_kink & present).sum()), len(own))
        else:
            total += _trace(problem, own, loss.derivatives(output, y)[1].clamp_min(0) * present)
    return total


def _trace(problem: LinearObjective, theta: Tensor, curvature: Tensor) -> float:
    shrinkage = problem.shrinkage
    active = ((theta != 0) | ~shrinkage.sparse).nonzero()[:, 0]
    if problem.loss.quadratic:
        matrix = 2 * problem.gram()
    else:
        matrix = hessian(problem.design, curvature, problem.weight)
    ridge = 2 * shrinkage.quadratic[active, 0]
    matrix = matrix if len(active) == len(matrix) else matrix[active][:, active]
    matrix.diagonal().add_(ridge)
    inverse_diagonal = sums_of_squares(Cholesky.nearest(matrix).whitener(), 0)
    return len(active) - float(inverse_diagonal @ ridge)
