"""Least squares, with any quadratic penalty, in closed form."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import torch
from torch import Tensor

from predlearn.linalg import extended
from predlearn.linalg.extended import Pair
from predlearn.linalg.factors import Cholesky, Pencil, triangular_factor
from predlearn.linalg.moments import largest
from predlearn.linalg.threads import map_blocks, slices
from predlearn.linear.problem import LinearProblem, Point
from predlearn.linear.solvers.exact import Estimates, ExactSolver, Solution, status_of
from predlearn.losses import Loss
from predlearn.penalties import Form, Sum

#: Entries of a design up to which extended precision costs next to nothing.
_SMALL = 20_000


class LeastSquares(ExactSolver):
    """Cholesky on the Gram matrix, refined against the rows.

    Where that matrix has lost digits, a QR factorization takes over, and the refinement runs in
    extended precision. The certificate is the gradient's largest entry.
    """

    name = "least_squares"
    certificate_kind = "gradient_norm"
    careful = True

    def mismatch(self, loss: Loss, form: Form, y: Tensor) -> str | None:
        if not loss.quadratic:
            return f"it needs a squared loss, not {loss}"
        return "lasso penalties have no closed form" if form.kinked else None

    def descend(
        self, problem: LinearProblem, penalties: Sequence[Sum], start: Tensor | None, rough: bool
    ) -> Iterator[Solution]:
        origin = problem.origin()
        if rough:
            yield from _without_refinement(problem, penalties, origin)
        else:
            yield from (self._refined(problem.at(penalty), origin) for penalty in penalties)

    def descend_stack(
        self, problem: LinearProblem, penalties: Sequence[Sum], weights: Tensor,
        start: Tensor | None,
    ) -> Iterator[Estimates]:  # fmt: skip
        theta = problem.constant() if start is None else start
        residual = problem.y - problem.design.matvec(theta)[:, 0]
        grams, pulls = (
            problem.design.grams(weights),
            problem.design.rmatvec((weights * residual).T),
        )
        for penalty in penalties:
            ridge = problem.at(penalty).shrinkage.quadratic
            factor = Cholesky.nearest(grams + ridge[:, 0].diag())
            thetas = theta + factor.solve((pulls - ridge * theta).T.unsqueeze(2))
            yield thetas, thetas.isfinite().all(1)[:, 0]

    def _refined(self, problem: LinearProblem, point: Point) -> Solution:
        ridge = problem.shrinkage.quadratic[:, 0]
        factor = Cholesky.attempt(problem.gram() + ridge.diag())
        smallest = 0.0 if factor is None else factor.smallest_eigenvalue()
        # A penalized problem is not sensitive to the last digits of its data.
        fragile = smallest < (1e-9 if problem.penalty.terms() else 1e-5)
        if factor is None or smallest < 1e-9:
            upper = torch.cat(
                [triangular_factor(problem.design, problem.weight), ridge.sqrt().diag()]
            )
            factor = Cholesky(torch.linalg.qr(upper, mode="r").R.T, torch.ones_like(ridge)[:, None])
        small = problem.design.rows * problem.design.width <= _SMALL and not ridge.any()
        precise = problem.exact_rows is not None and (fragile or small)
        spread, low = point.risk, torch.zeros_like(point.theta)
        gradient, before, iteration = problem.residual(point), torch.inf, 0
        while True:
            step = -factor.solve(gradient) / 2
            decrement = abs(float((step * gradient).sum()))
            settled = decrement <= 1e-26 * spread and not precise
            if settled or not 0 < decrement < before / 4 or iteration == self.max_iterations:
                break
            before, iteration = decrement, iteration + 1
            if precise:
                theta, low = extended.add((point.theta, low), (step, torch.zeros_like(step)))
                if iteration > 1 and largest(step) * 1e-13 <= smallest * 1e-22 * largest(theta):
                    point = replace(point, theta=theta)
                    break
                point, gradient = _in_extended_precision(problem, (theta, low))
            else:
                point = problem.evaluate(point.theta + step)
                gradient = problem.residual(point)
        value, offset = problem.value(point), largest(problem.y) ** 2
        status = status_of(decrement <= 1e-12 * spread + 1e-26 * offset, problem.loss, value)
        return Solution(point.theta, value, largest(gradient), status, iteration, low)


def _in_extended_precision(problem: LinearProblem, theta: Pair) -> tuple[Point, Tensor]:
    """The point, and the objective's gradient, without the cancellation in either."""
    exact_rows, design = problem.exact_rows, problem.design
    assert exact_rows is not None

    def visit(rows: slice) -> Tensor:
        block, y, weight = exact_rows(rows), problem.y[rows], problem.weight[rows]
        score = extended.total(extended.multiply(block, (theta[0].T, theta[1].T)), dim=1)
        zero = torch.zeros_like(y)
        error = extended.add(score, (-y, zero))
        high, low = extended.multiply(error, (weight, zero))
        sums = extended.total(extended.multiply(block, (high[:, None], low[:, None])), dim=0)
        return torch.stack([*sums, (high @ error[0]).expand_as(sums[0])])

    size = max(16, 2**16 // max(1, design.width)) * (256 if problem.y.is_cuda else 1)
    blocks = slices(design.rows, size)
    parts = torch.stack(map_blocks(visit, blocks, problem.y))
    high, low = extended.total((parts[:, 0, :, None], parts[:, 1, :, None]), dim=0)
    ridge = problem.shrinkage.quadratic
    total = extended.add((high, low), extended.multiply(theta, (ridge, torch.zeros_like(ridge))))
    return Point(theta[0], float(parts[:, 2, 0].sum()), 2 * high), 2 * total[0]


def _without_refinement(
    problem: LinearProblem, penalties: Sequence[Sum], origin: Point
) -> Iterator[Solution]:
    """Many strengths of one penalty share one eigendecomposition."""
    middle = penalties[len(penalties) // 2]
    pencil = None
    if len(penalties) > 12 and len(middle.terms()) == 1:
        pencil = Pencil.of(problem.gram(), problem.at(middle).shrinkage.quadratic[:, 0])
    for penalty in penalties:
        if pencil is None:
            ridge = problem.at(penalty).shrinkage.quadratic[:, 0]
            step = Cholesky.nearest(problem.gram() + ridge.diag()).solve(origin.gradient)
        else:
            ratio = penalty.terms()[0].strength / middle.terms()[0].strength
            step = pencil.solve(origin.gradient, 1.0, ratio)
        value = origin.risk - float((step * origin.gradient).sum()) / 4
        yield Solution(origin.theta - step / 2, value, torch.nan, "not_converged", 1)
