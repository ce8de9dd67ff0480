"""Least squares, with any quadratic penalty, in closed form."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import torch
from torch import Tensor

from predlearn.linalg import extended
from predlearn.linalg.extended import Pair
from predlearn.linalg.factors import Cholesky, Pencil
from predlearn.linalg.moments import column_moments, largest
from predlearn.linalg.threads import map_blocks, slices
from predlearn.linear.problem import LinearProblem, Point
from predlearn.linear.solvers.exact import ExactSolver, Solution, status_of
from predlearn.linear.solvers.newton import INEXACT_TOLERANCE, LARGE, LARGE_TOLERANCE, newton_path
from predlearn.losses import Loss
from predlearn.penalties import Form, Sum

#: Entries of a design up to which extended precision costs next to nothing.
_SMALL = 20_000
#: Least eigenvalues of the scaled Gram matrix, below which QR replaces Cholesky, and an unpenalized
#: fit is refined in extended precision.
_NEEDS_QR, _NEEDS_DIGITS = 1e-9, 1e-5
#: The decrement, as a share of a constant's risk, that is rounding error, and that still certifies.
_ROUNDING, _TOLERANCE = 1e-26, 1e-12
#: The decrement, as a share of the objective, at which conjugate gradients stop.
_BY_PRODUCTS = 1e-15


class LeastSquares(ExactSolver):
    """Least squares in closed form, for ``squared`` or ``squared_margin`` with ridge or roughness.

    It solves the normal equations ``(Z.T @ W @ Z + ridge) @ theta = Z.T @ W @ y`` by Cholesky, with
    iterative refinement against the rows. Where the Gram matrix has lost digits, a QR factorization
    takes over, and the refinement runs in extended precision. Several targets share one factor.
    Beyond 1,000 sparse columns, a penalized fit goes by preconditioned conjugate gradients. The
    certificate, ``gradient_norm``, is the gradient's largest entry in standardized coordinates.

    Parameters
    ----------
    max_iterations : int, default=1000
        The most steps. A fit that needs more ends ``not_converged``.

    Examples
    --------
    >>> import predlearn as pr
    >>> X, y = pr.datasets.concrete()
    >>> model = pr.ERM("linear", "squared", None, solver=pr.solvers.LeastSquares())
    >>> result = model.fit(X, y).result_
    >>> result.status, result.certificate_kind
    ('optimal', 'gradient_norm')
    """

    name = "least_squares"
    certificate_kind = "gradient_norm"
    handles_collinearity = shares_factor = True

    def _mismatch(self, loss: Loss, form: Form, y: Tensor) -> str | None:
        if not loss.quadratic:
            return f"it needs a squared loss, not {loss}"
        return "lasso penalties have no closed form" if form.kinked else None

    def _minimize_path(
        self, problem: LinearProblem, penalties: Sequence[Sum], start: Tensor | None, inexact: bool
    ) -> Iterator[Solution]:
        if problem.design.matrix_free and (inexact or penalties[0].terms()):
            large = problem.design.entries > LARGE
            tolerance = INEXACT_TOLERANCE if inexact else LARGE_TOLERANCE if large else _BY_PRODUCTS
            return newton_path(problem, penalties, start, tolerance, self.max_iterations)
        if inexact:
            return _without_refinement(problem, penalties)
        return (self._refined(problem.at(penalty)) for penalty in penalties)

    def _minimize_stack(
        self, problem: LinearProblem, penalties: Sequence[Sum], weights: Tensor,
        start: Tensor | None,
    ) -> Iterator[Tensor] | None:  # fmt: skip
        return None if problem.design.matrix_free else _stacked(problem, penalties, weights, start)

    def _refined(self, problem: LinearProblem) -> Solution:
        """Iterative refinement: Newton steps with one factor, until they stop shrinking."""
        point, share = problem.origin(), problem.loss.output_share
        ridge = problem.shrinkage.quadratic[:, 0] / share
        factor = Cholesky.attempt(problem.gram() + ridge.diag())
        smallest = 0.0 if factor is None else factor.smallest_eigenvalue()
        # A penalized problem is not sensitive to the last digits of its data.
        ill_conditioned = smallest < (_NEEDS_QR if problem.penalty.terms() else _NEEDS_DIGITS)
        if factor is None or smallest < _NEEDS_QR:
            factor = Cholesky.by_qr(problem.design, problem.weight, ridge)
        small = problem.design.rows * problem.design.width <= _SMALL and not ridge.any()
        precise = problem.exact_rows is not None and (ill_conditioned or (small and share == 1))
        # Each target counts in its own units, so that a small one is solved as well as a large.
        null_risk, size = _null_risks_and_sizes(problem, point)
        gradient, low = problem.subgradient(point), torch.zeros_like(point.theta)
        last_decrement, iteration = torch.inf, 0
        while True:
            step = -factor.solve(gradient) / (2 * share)
            decrements = (step * gradient).sum(0).abs()
            decrement = largest(decrements / null_risk.clamp_min(1e-300))
            converged = decrement <= _ROUNDING and not precise
            improving = 0 < decrement < last_decrement / 4
            if converged or not improving or iteration == self.max_iterations:
                break
            last_decrement, iteration = decrement, iteration + 1
            if precise:
                theta, low = extended.add((point.theta, low), (step, torch.zeros_like(step)))
                # A step leaves about 1e-13 / smallest of the error; 22 digits are enough.
                left, wanted = step.abs().amax(0) * 1e-13, smallest * 1e-22 * theta.abs().amax(0)
                if iteration > 1 and (left <= wanted).all():
                    point = replace(point, theta=theta)
                    break
                point, gradient = _in_extended_precision(problem, (theta, low))
            else:
                point = problem.evaluate(point.theta + step)
                gradient = problem.subgradient(point)
        converged = bool((decrements <= _TOLERANCE * null_risk + _ROUNDING * size.square()).all())
        value = problem.value(point)
        status = status_of(converged, problem.loss, value)
        return Solution(point.theta, value, largest(gradient), status, iteration, low)


def _stacked(
    problem: LinearProblem, penalties: Sequence[Sum], weights: Tensor, start: Tensor | None
) -> Iterator[Tensor]:
    theta = problem.constant() if start is None else start
    residual = problem.y - problem.design.matvec(theta)[:, 0]
    grams = problem.design.grams(weights)
    moments = problem.design.rmatvec((weights * residual).T)
    for penalty in penalties:
        ridge = problem.at(penalty).shrinkage.quadratic
        factor = Cholesky.nearest(grams + ridge[:, 0].diag())
        yield theta + factor.solve((moments - ridge * theta).T.unsqueeze(2))


def _null_risks_and_sizes(problem: LinearProblem, origin: Point) -> tuple[Tensor, Tensor]:
    """Each target's part (c,) of the risk at ``origin``, and its largest value."""
    y = problem.y.reshape(len(problem.y), -1)
    if y.shape[1] == 1:
        return y.new_tensor([origin.risk]), y.abs().amax(0)
    mean, deviation = column_moments(y, problem.weight)
    null_risk = deviation.square() + (mean - origin.theta[0] * problem.coordinates.intercept) ** 2
    return null_risk * problem.loss.output_share, mean.abs() + deviation


def _in_extended_precision(problem: LinearProblem, theta: Pair) -> tuple[Point, Tensor]:
    """The point, and the objective's gradient, without the cancellation in either."""
    exact_rows, design, share = problem.exact_rows, problem.design, problem.loss.output_share
    assert exact_rows is not None

    def of_target(block: Pair, y: Tensor, weight: Tensor, own: Pair) -> Tensor:
        score = extended.total(extended.multiply(block, own), dim=1)
        zero = torch.zeros_like(y)
        error = extended.add(score, (-y, zero))
        high, low = extended.multiply(error, (weight, zero))
        sums = extended.total(extended.multiply(block, (high[:, None], low[:, None])), dim=0)
        return torch.stack([*sums, (high @ error[0]).expand_as(sums[0])])

    def visit(rows: slice) -> Tensor:
        block, weight = exact_rows(rows), problem.weight[rows]
        y = problem.y[rows].reshape(len(weight), -1)
        targets = zip(y.T, theta[0].T, theta[1].T, strict=True)
        return torch.stack([of_target(block, y, weight, (h, lo)) for y, h, lo in targets], dim=2)

    size = max(16, 2**16 // max(1, design.width)) * (256 if problem.y.is_cuda else 1)
    parts = torch.stack(map_blocks(visit, slices(design.rows, size), problem.y))
    high, low = extended.total((parts[:, 0], parts[:, 1]), dim=0)
    ridge = problem.shrinkage.quadratic / share
    total = extended.add((high, low), extended.multiply(theta, (ridge, torch.zeros_like(ridge))))
    point = Point(theta[0], share * float(parts[:, 2, 0].sum()), 2 * share * high)
    return point, 2 * share * total[0]


def _without_refinement(problem: LinearProblem, penalties: Sequence[Sum]) -> Iterator[Solution]:
    """Many strengths of one penalty share one eigendecomposition."""
    origin, middle = problem.origin(), penalties[len(penalties) // 2]
    pencil, share = None, problem.loss.output_share
    if len(penalties) > 12 and len(middle.terms()) == 1:
        pencil = Pencil.of(problem.gram(), problem.at(middle).shrinkage.quadratic[:, 0])
    for penalty in penalties:
        if pencil is None:
            ridge = problem.at(penalty).shrinkage.quadratic[:, 0]
            step = Cholesky.nearest(share * problem.gram() + ridge.diag()).solve(origin.gradient)
        else:
            ratio = penalty.terms()[0].strength / middle.terms()[0].strength
            step = pencil.solve(origin.gradient, share, ratio)
        value = origin.risk - float((step * origin.gradient).sum()) / 4
        yield Solution(origin.theta - step / 2, value, torch.nan, "not_converged", 1)
