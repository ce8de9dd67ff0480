"""Newton's method for smooth losses with quadratic penalties."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from torch import Tensor

from predlearn.linalg.moments import largest
from predlearn.linear.problem import LinearProblem, Point
from predlearn.linear.solvers.exact import ExactSolver, Solution, status_of
from predlearn.linear.solvers.hessian_estimate import MAX_ORDER, HessianEstimate, sampled
from predlearn.linear.solvers.line_search import RESOLUTION, backtrack
from predlearn.linear.solvers.newton_stack import LEAST_SCALE, minimize_together
from predlearn.linear.solvers.quasi_newton import QuasiNewton
from predlearn.losses import Loss
from predlearn.penalties import Form, Sum

if TYPE_CHECKING:
    from predlearn.linear.solvers.conjugate_gradients import TruncatedNewton

#: Tolerances for the Newton decrement, relative to the objective. A design of more than ``LARGE``
#: entries stops a little earlier, because each step is a long pass over the rows. An inexact
#: solution only has to rank penalties.
_TOLERANCE, LARGE_TOLERANCE, INEXACT_TOLERANCE, LARGE = 1e-13, 1e-11, 1e-6, 1e6
#: A step that gains less than ``_STALLED`` of the objective is lost in rounding. After several in
#: a row the solver stops, and has converged if it meets the looser tolerance.
_STALLED, _STALLED_TOLERANCE = 1e-15, 1e-9
_UNBOUNDED_STEPS = 40


class Newton(ExactSolver):
    """Newton's method with a line search, for a smooth loss with ridge or roughness.

    Each step is ``theta -= length * solve(hessian, gradient)``, and the gradient always comes from
    every row. On large problems the Hessian comes from a sample of rows, with L-BFGS updates. With
    20 classes or more it is first taken class by class, and beyond 3,000 parameters it is never
    formed. Beyond 1,000 sparse columns, each step comes from preconditioned conjugate gradients.

    The solver stops when the gradient is small and the predicted gain is below 1e-13 of the
    objective, or 1e-11 once the design has more than a million entries. The certificate,
    ``gradient_norm``, is the gradient's largest entry in standardized coordinates.

    Parameters
    ----------
    max_iterations : int, default=1000
        The most Newton steps. A fit that needs more ends ``not_converged``.

    Examples
    --------
    >>> import predlearn as pr
    >>> X, y = [[0.0], [1.0], [2.0], [3.0]], [0, 1, 0, 1]
    >>> result = pr.ERM("linear", "logistic", solver=pr.solvers.Newton()).fit(X, y).result_
    >>> result.status, result.certificate_kind
    ('optimal', 'gradient_norm')
    """

    name = "newton"
    certificate_kind = "gradient_norm"

    def _mismatch(self, loss: Loss, form: Form, y: Tensor) -> str | None:
        if loss.smooth is False:
            return f"it needs curvature, and {loss} has a kink"
        return "it needs a smooth penalty, and lasso has a kink" if form.kinked else None

    def _minimize_path(
        self, problem: LinearProblem, penalties: Sequence[Sum], start: Tensor | None, inexact: bool
    ) -> Iterator[Solution]:
        large = problem.design.entries * problem.loss.outputs > LARGE
        tolerance = INEXACT_TOLERANCE if inexact else LARGE_TOLERANCE if large else _TOLERANCE
        # A likelihood with a free variance may fall forever under the weak penalties of a grid.
        unbounded = inexact and problem.loss.outputs > 1 and not problem.loss.convex
        limit = min(self.max_iterations, _UNBOUNDED_STEPS) if unbounded else self.max_iterations
        return newton_path(problem, penalties, _centred(problem, start), tolerance, limit)

    def _minimize_stack(
        self, problem: LinearProblem, penalties: Sequence[Sum], weights: Tensor,
        start: Tensor | None,
    ) -> Iterator[Tensor] | None:  # fmt: skip
        order = problem.design.width * problem.loss.outputs
        if order > MAX_ORDER or problem.design.matrix_free or not problem.loss.smooth:
            return None
        if start is None:
            start = next(self._minimize_path(problem, penalties[:1], None, inexact=True)).theta
        # The tolerance may be looser, as one more step follows. It must stay well below the
        # differences between the weightings, which are of the order of parameters / rows.
        tolerance = min(10 * INEXACT_TOLERANCE, 0.003 * start.numel() / problem.design.rows)
        return minimize_together(problem, penalties, weights, _centred(problem, start), tolerance)


def _centred[T: (Tensor, Tensor | None)](problem: LinearProblem, start: T) -> T:
    """A ridge is least where softmax's parameters sum to 0, and Newton's steps keep their sum."""
    if start is None or not problem.loss.curvature_type.shift_invariant:
        return start
    return start - start.mean(1, keepdim=True)


def newton_path(
    problem: LinearProblem, penalties: Sequence[Sum], start: Tensor | None, tolerance: float,
    max_iterations: int,
) -> Iterator[Solution]:  # fmt: skip
    """The solution for each penalty in turn, each starting from the one before."""
    hessian = HessianEstimate(problem)
    first = problem.at(penalties[0])
    point = _warm_start(first, hessian) if start is None else problem.evaluate(start)
    truncated = None
    if problem.design.matrix_free:
        from predlearn.linear.solvers.conjugate_gradients import TruncatedNewton

        truncated = TruncatedNewton(problem, point, hessian)
    for penalty in penalties:
        current = problem.at(penalty)
        stopping = _StoppingRule(current, point, tolerance)
        point, solution = _minimize(current, point, hessian, truncated, stopping, max_iterations)
        while stopping.needs_restart(solution):
            stopping = _StoppingRule(current, point, tolerance)
            point, again = _minimize(current, point, hessian, truncated, stopping, max_iterations)
            total = solution.iterations + again.iterations
            # Short of the step limit, only the rounding error of a perfect fit stops a restart.
            if again.status == "not_converged" and again.iterations < max_iterations:
                solution = replace(again, status=solution.status, iterations=total)
                break
            solution = replace(again, iterations=total)
        yield solution


def _minimize(
    problem: LinearProblem, point: Point, hessian: HessianEstimate,
    truncated: "TruncatedNewton | None", stopping: "_StoppingRule", max_iterations: int,
) -> tuple[Point, Solution]:  # fmt: skip
    """Newton's iteration from ``point``: direction, stopping test, line search, update."""
    quasi_newton = (
        QuasiNewton(problem, point, hessian, stopping.tolerance)
        if truncated is None
        else truncated.begin(problem, stopping.tolerance, stopping.scale(stopping.first_value))
    )
    value, gradient = stopping.first_value, problem.subgradient(point)
    iterations, stalls, converged = 0, 0, False
    polishes = hessian.is_small and stopping.tolerance <= max(_TOLERANCE, LARGE_TOLERANCE)
    while iterations < max_iterations and math.isfinite(gradient.sum()):
        # Direction. The Newton decrement is twice the gain that the quadratic model predicts.
        direction = quasi_newton.direction(gradient)
        decrement, scale = -float((gradient * direction).sum()), stopping.scale(value)

        # Stopping test. On a small problem, one more step gives the coefficients all their digits.
        converged = stopping.is_met(gradient, decrement, stopping.tolerance * scale)
        if converged and not polishes:
            break

        # Line search. That last step is kept only if it does not increase the gradient.
        new_point, length = backtrack(problem, point, direction, decrement, scale)
        new_value, new_gradient = problem.value(new_point), problem.subgradient(new_point)
        if converged and largest(new_gradient) > largest(gradient):
            break

        # Update the point, and then the model of the Hessian. An approximate Hessian is allowed
        # more stalled steps, because each of them refines it.
        step, change = new_point.theta - point.theta, new_gradient - gradient
        stalls = stalls + 1 if value - new_value <= _STALLED * scale else 0
        point, value, gradient, iterations = new_point, new_value, new_gradient, iterations + 1
        if converged or stalls >= (4 if hessian.exact else 10):
            converged |= stopping.is_met(gradient, decrement, _STALLED_TOLERANCE * scale)
            break
        quasi_newton.update(point, step, change, length, decrement, scale, stalled=stalls > 0)
    status = status_of(converged or stopping.is_flat(gradient), problem.loss, value)
    return point, Solution(point.theta, value, largest(gradient), status, iterations)


class _StoppingRule:
    """When the Newton decrement and the gradient are small, in units that are set at the start."""

    def __init__(self, problem: LinearProblem, start: Point, tolerance: float) -> None:
        loss, slope = problem.loss, problem.slope_size(start)
        self.tolerance, self.first_value = tolerance, problem.value(start)
        self.classifies = loss.classifies
        self.saturates = self.classifies and loss.convex is False
        # The slopes of a margin loss have the unit 1, however small they are at a warm start.
        self.slope = max(slope, 1.0) if loss.unbounded_margin or self.saturates else slope
        # The decrement is quadratic in the gradient, hence the root. A loss that may have a kink
        # has no reliable decrement, so its gradient must be smaller.
        self.gradient_bound = self.slope * (tolerance**0.5 * (10 if loss.smooth else 0.1))
        # The least scale: a share of the first value, or all of it unless the loss is convex.
        self.floor = abs(self.first_value) * (RESOLUTION if loss.convex else 1.0)
        # Only an unpenalized margin loss can fall to 0, so only it needs an absolute one too.
        vanishes = loss.unbounded_margin and problem.shrinkage.absent
        self.least_scale = LEAST_SCALE if vanishes else 0.0

    def scale(self, value: float) -> float:
        """The size of the objective, to which tolerances are relative."""
        return max(abs(value), self.floor, self.least_scale)

    def is_met(self, gradient: Tensor, decrement: float, allowed: float) -> bool:
        """Whether the decrement is at most ``allowed``, and the gradient is small too."""
        return decrement <= allowed and largest(gradient) <= self.gradient_bound

    def is_flat(self, gradient: Tensor) -> bool:
        """Whether a bounded loss is flat to the last digit, where the decrement means nothing."""
        return self.saturates and largest(gradient) <= _STALLED_TOLERANCE * self.slope

    def needs_restart(self, solution: Solution) -> bool:
        """Whether the objective fell so far that the units of the start certify nothing.

        That happens to a steep regression loss, such as ``exp(residual)``.
        """
        converged = solution.status in ("optimal", "stationary")
        return converged and not self.classifies and abs(solution.objective) < 1e-3 * self.floor


def _warm_start(problem: LinearProblem, hessian: HessianEstimate) -> Point:
    """A few Newton steps on a row sample, if that is at most an eighth of the rows."""
    if 8 * hessian.sample > problem.design.rows or hessian.order > MAX_ORDER:
        return problem.evaluate(problem.constant())
    sample = sampled(problem, hessian.sample)
    [solution] = newton_path(sample, [problem.penalty], None, tolerance=3e-3, max_iterations=6)
    # Near the solution, the steps need less damping.
    hessian.damping /= 100
    if not solution.theta.isfinite().all():
        return problem.evaluate(problem.constant())
    point = problem.evaluate(solution.theta)
    if not problem.loss.has_link or point.risk <= solution.objective + abs(solution.objective) / 4:
        return point
    # A row outside the sample has a huge loss, which Newton's steps would only divide by e.
    shares = point.theta.new_tensor([1.0, 0.85, 0.7, 0.5, 0.25, 0.0]).view(-1, 1, 1)
    thetas = problem.constant().lerp(point.theta, shares)
    return problem.evaluate(thetas[problem.risks(thetas).nan_to_num(math.inf).argmin()])
