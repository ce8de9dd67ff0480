"""Newton's method for smooth losses with quadratic penalties."""

import math
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import replace

import torch
from torch import Tensor

from predlearn.linalg.moments import largest
from predlearn.linear.problem import LinearProblem, Point
from predlearn.linear.solvers.exact import Estimates, ExactSolver, Solution, status_of
from predlearn.linear.solvers.hessian_estimate import MAX_ORDER, HessianEstimate, draw_rows
from predlearn.linear.solvers.line_search import backtrack
from predlearn.linear.solvers.newton_stack import descend_together, quasi_newton
from predlearn.losses import ClassLoss, Loss
from predlearn.penalties import Form, Sum

#: The predicted gain, relative to the objective, at which a rough solution stops.
_ROUGH = 1e-6
#: What a step with a new, sampled Hessian typically leaves of the decrement.
_FRESH_RATE = 0.02


class Newton(ExactSolver):
    """Damped Newton steps; the certificate is the gradient's largest entry.

    The gradient always comes from every row. On large problems the Hessian comes from a sample
    of them, or is never formed, and quasi-Newton updates make up the difference.
    """

    name = "newton"
    certificate_kind = "gradient_norm"

    def mismatch(self, loss: Loss, form: Form, y: Tensor) -> str | None:
        if loss.smooth is False:
            return f"it needs curvature, and {loss} has a kink"
        return "it needs a smooth penalty, and lasso has a kink" if form.kinked else None

    def descend(
        self, problem: LinearProblem, penalties: Sequence[Sum], start: Tensor | None, rough: bool
    ) -> Iterator[Solution]:
        large = problem.design.rows * problem.design.width * problem.loss.outputs > 1e6
        return self.run(problem, penalties, start, _ROUGH if rough else 1e-11 if large else 1e-13)

    def descend_stack(
        self, problem: LinearProblem, penalties: Sequence[Sum], weights: Tensor,
        start: Tensor | None,
    ) -> Iterator[Estimates] | None:  # fmt: skip
        if problem.design.width * problem.loss.outputs > MAX_ORDER or not problem.loss.smooth:
            return None
        if start is None:
            start = next(self.descend(problem, penalties[:1], None, rough=True)).theta
        # One more step follows, but the weightings themselves differ by only parameters / rows.
        tolerance = min(10 * _ROUGH, 0.003 * start.numel() / problem.design.rows)
        return descend_together(problem, penalties, weights, start, tolerance)

    def run(
        self,
        problem: LinearProblem,
        penalties: Sequence[Sum],
        start: Tensor | None,
        tolerance: float,
    ) -> Iterator[Solution]:
        """``descend``, until the predicted gain is ``tolerance`` times the objective."""
        curvature = HessianEstimate(problem)
        if start is None:
            start = self._start(problem.at(penalties[0]), curvature)
        point = problem.evaluate(start)
        for penalty in penalties:
            current, steps, earlier = problem.at(penalty), 0, None
            while True:
                first = abs(current.value(point))
                point, solution = self._minimize(current, point, curvature, tolerance)
                steps += solution.iterations
                if earlier is not None and solution.status == "not_converged":
                    # Short of the step limit, only the rounding of a perfect fit stops it here.
                    stalled = solution.iterations < self.max_iterations
                    solution = replace(solution, status=earlier) if stalled else solution
                    break
                # Tolerances come from the start, where a steep loss such as exp(residual) can be
                # so large that they mean nothing at the end.
                far = abs(solution.objective) < 1e-3 * first * _floor(problem.loss)
                settled = solution.status in ("optimal", "stationary")
                if isinstance(problem.loss, ClassLoss) or not (far and settled):
                    break
                earlier = solution.status
            yield replace(solution, iterations=steps)

    def _start(self, problem: LinearProblem, curvature: HessianEstimate) -> Tensor:
        """The early steps, which no row count makes exact, are taken on a sample."""
        if 8 * curvature.sample > problem.design.rows or curvature.order > MAX_ORDER:
            return problem.constant()
        rows, chance = draw_rows(problem.weight, curvature.sample)
        sample = problem.take(rows).reweighted(problem.weight[rows] / chance)
        [solution] = Newton(max_iterations=6).run(sample, [problem.penalty], None, 3e-3)
        curvature.damping /= 100
        return solution.theta if solution.theta.isfinite().all() else problem.constant()

    def _minimize(
        self, problem: LinearProblem, point: Point, curvature: HessianEstimate, tolerance: float
    ) -> tuple[Point, Solution]:
        loss, shrinkage = problem.loss, problem.shrinkage
        ridge = 2 * shrinkage.quadratic[:, 0]
        gradient, value = problem.residual(point), problem.value(point)
        first_value, slope_size = abs(value), problem.slope_size(point)
        saturates = loss.convex is False and isinstance(loss, ClassLoss)
        slope_size = max(slope_size, 1.0) if loss.unbounded_margin or saturates else slope_size
        flat = slope_size * (10 * tolerance**0.5 if loss.smooth else 0.1 * tolerance**0.5)
        # A fit under a weak ridge is still held to its own, tiny objective.
        may_vanish = loss.unbounded_margin and shrinkage.absent
        history: deque[tuple[Tensor, Tensor, Tensor]] = deque(maxlen=20)
        inverse = curvature.inverse(point, ridge, curvature.cheap)
        age, before, iteration, stalls, converged = 0, torch.inf, 0, 0, False
        while iteration < self.max_iterations and math.isfinite(gradient.sum()):
            step = -quasi_newton(inverse, history, gradient)
            decrement = -float((gradient * step).sum())
            scale = max(abs(value), first_value * _floor(loss))
            scale = max(scale, 0.1) if may_vanish else scale
            converged = decrement <= tolerance * scale and largest(gradient) <= flat
            # Where steps are cheap, one more brings the coefficients to full precision.
            if converged and not (curvature.cheap and tolerance < 1e-10):
                break
            moved, length = backtrack(problem, point, step, decrement, scale)
            new_gradient = problem.residual(moved)
            if converged and largest(new_gradient) > largest(gradient):
                break
            shift, change = moved.theta - point.theta, new_gradient - gradient
            point, gradient, gain = moved, new_gradient, value - problem.value(moved)
            value, iteration, age = value - gain, iteration + 1, age + 1
            stalls = stalls + 1 if gain <= 1e-15 * scale else 0
            if converged or stalls >= (4 if curvature.exact else 10):
                converged = converged or (decrement <= 1e-9 * scale and largest(gradient) <= flat)
                break
            curvature.after_step(length)
            saved = _steps_saved(decrement / (before or math.inf), tolerance * scale, decrement)
            slow = length < 1 or saved > curvature.cost() or decrement > 0.2 * scale
            due = slow and age >= curvature.cost() and decrement > 100 * tolerance * scale
            if length == 0 or curvature.cheap or due or stalls:
                stuck = decrement > 0.3 * before and decrement < 1e-3 * scale
                if length < 0.1 or stuck:
                    curvature.sharpen()
                inverse, age = curvature.inverse(point, ridge, True), 0
                if length == 0 or (loss.convex and curvature.order <= MAX_ORDER):
                    history.clear()
            keeps_history = age > 0 or not loss.convex or curvature.order > MAX_ORDER
            if keeps_history and (bend := (shift * change).sum()) > 1e-8 * length * decrement > 0:
                history.append((shift, change, 1 / bend))
            before = decrement
        # A bounded loss can be flat to the last digit, where the decrement says nothing.
        converged = converged or (saturates and largest(gradient) <= 1e-9 * slope_size)
        value = problem.value(point)
        status = status_of(converged, loss, value)
        return point, Solution(point.theta, value, largest(gradient), status, iteration)


def _floor(loss: Loss) -> float:
    """The share of its first value below which an objective is not resolved any further."""
    return 1e-8 if loss.convex else 1.0


def _steps_saved(rate: float, goal: float, decrement: float) -> float:
    """About how many steps a new Hessian saves, where each now cuts the decrement by ``rate``."""
    if not 0 < goal < decrement or not rate > _FRESH_RATE:
        return 0.0
    return math.log(goal / decrement) * (1 / math.log(min(rate, 0.99)) - 1 / math.log(_FRESH_RATE))
