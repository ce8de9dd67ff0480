"""One piecewise linear problem, solved on the rows near its kink and certified on all."""

import math
from dataclasses import replace
from functools import cached_property

import torch
from torch import Tensor

from predlearn.linalg.moments import largest
from predlearn.linear.problem import LinearProblem
from predlearn.linear.solvers.exact import Solution, status_of
from predlearn.linear.solvers.hessian_estimate import sampled
from predlearn.linear.solvers.multipliers import BandSystem, multipliers
from predlearn.linear.solvers.newton import newton_path
from predlearn.linear.solvers.piecewise import Piecewise, Scales, dual_error_cost, interior_point
from predlearn.linear.solvers.proximal import proximal_path
from predlearn.losses import Loss


def working_set_size(problem: LinearProblem) -> int:
    """How many rows are first taken to lie near the kink."""
    return 600 + 30 * problem.design.width


def has_ridge_alone(problem: LinearProblem) -> bool:
    """Whether the method of multipliers applies, which also needs the rows on the CPU."""
    return problem.shrinkage.smooth and not (problem.shrinkage.absent or problem.weight.is_cuda)


class ScreenedProblem:
    """A piecewise linear problem, solved on a working set of rows.

    A smoothed fit tells which rows lie clearly on one side of the kink. Those are merged into one
    term. The duality gap is then taken over all rows, and any that changed side join the set.
    """

    def __init__(self, problem: LinearProblem, goal: float) -> None:
        self.problem, self.goal, self.shrinkage = problem, goal, problem.shrinkage
        slopes = problem.loss.slopes(problem.y)
        assert slopes is not None
        self.low, self.high = low, high = [slope * problem.weight for slope in slopes]
        ridge = self.shrinkage.quadratic.T
        self.whole = Piecewise(problem.design, problem.y, low[None], high[None], ridge)
        self.present = high > low
        self._some_rows = self.present.nonzero()[:: 1 + len(low) // 2000, 0]
        y, weight = problem.y[self._some_rows], problem.weight[self._some_rows]
        self.center, self.spread = problem.loss.score_units(y, weight / weight.sum())
        self.origin = problem.constant(self.center)
        self.size = self.spread * float((high - low).sum())
        # Where the risk can vanish, a weak penalty is all of the objective.
        self.floor = self.size * (1e-3 if self.shrinkage.absent else 1e-15 / goal)
        #: A gap that counts as 0, whatever the objective.
        self.negligible = self.size * (goal if self.shrinkage.absent else 1e-14)
        self.negligible += 1e-14 * abs(self.center)
        self.scales = Scales(self.origin, self.spread, self.floor)
        self.lasso = self.shrinkage.sparse.nonzero()[:, 0]

    def run(self, start: Tensor | None, max_iterations: int) -> Solution:
        """The best solution that these many steps find."""
        best = self._screened(start, max_iterations)
        # Under a weak penalty the duals are tiny beside their bounds, and lose their digits. Bounds
        # that they do not reach can be tightened without moving the solution.
        for factor in (1.0, 30.0, 1000.0):
            cap, budget = factor * best.objective / self.spread, max_iterations - best.iterations
            if self.is_done(best) or budget <= 0 or not cap < largest(self.high - self.low):
                break
            residual = self.residual(self.origin)
            *found, steps = self._solve(
                self.present, 0 * residual, self.origin, residual, min(budget, 200), cap
            )
            better = min(best, self.certified(*found)[0], key=lambda s: s.certificate)
            best = replace(better, iterations=best.iterations + steps)
        return best

    def _screened(self, start: Tensor | None, max_iterations: int) -> Solution:
        rows, count = int(self.present.sum()), working_set_size(self.problem)
        working, iterations, best = self.present, 0, None
        if 3 * count < rows:
            theta = self._smoothed(start, count)
            residual, working = self.residual(theta), torch.zeros_like(self.present)
        while True:
            if working.equal(self.present):
                # With all rows, start afresh: the earlier estimates may be what failed.
                theta, residual = self.origin, self.residual(self.origin)
            else:
                working = self.present & (working | self._nearest(residual, count))
            all_rows = working.equal(self.present)
            side = torch.where(residual > 0, self.high, self.low)
            budget = min(900 if all_rows else 50, max_iterations - iterations)
            found, dual, lasso_dual, steps = self._solve(working, side, theta, residual, budget)
            solution, new_residual = self.certified(found, dual, lasso_dual)
            iterations += steps
            crossed = self.present & ~working & (new_residual * residual < 0)
            finished = self.is_done(solution)
            if finished or best is None or solution.objective < best.objective:
                best = solution
            if finished or all_rows or iterations >= max_iterations:
                final = solution if solution.status == "optimal" else best
                return replace(final, iterations=iterations)
            if steps == budget:
                working = self.present
            elif 0 < int(crossed.sum()) <= count // 2:
                theta, residual, working = found, new_residual, working | crossed
            else:
                count *= 3
                working = working if 2 * count < rows else self.present

    def is_done(self, solution: Solution) -> bool:
        """Whether the gap meets the goal."""
        return solution.certificate <= 10 * self.goal * max(solution.objective, self.floor)

    def residual(self, theta: Tensor) -> Tensor:
        """Each row's distance above the kink (n,), for parameters (p, 1)."""
        return self.problem.y - self.problem.design.matvec(theta)[:, 0]

    def bounded(self, absolute: Tensor) -> Tensor:
        """The lasso's strengths (k, m) in ``absolute`` (k, p), cut where more changes nothing."""
        strength, most = absolute[:, self.lasso], 1e3 * float((self.high - self.low).sum())
        if not (strength > most).any():
            return strength
        sizes = self.problem.design.column_squares(self.problem.weight).sqrt()
        return strength.minimum(most * (1 + sizes[self.lasso]))

    def barrier(self, residual: Tensor, width: Tensor) -> float:
        """Where on the central path a search over these rows begins."""
        return max(float((residual.abs() * width).mean()), 1e-3 * self.floor / len(self.low))

    @cached_property
    def _some_design(self) -> Tensor:
        return self.problem.design.dense(self._some_rows)

    def _nearest(self, residual: Tensor, count: int) -> Tensor:
        """The rows that the smallest change in the parameters would put on the kink."""
        distance = residual.square() / self.problem.design.row_squares.clamp_min(1e-300)
        distance = distance.masked_fill_(~self.present, torch.inf)
        return distance <= _low_quantile(distance, count / len(distance))

    def _smoothed(self, start: Tensor | None, count: int) -> Tensor:
        """A warm start by continuation: the kink is smoothed less and less.

        The first stages run on a sample. The last is sharp enough to tell which ``count`` rows
        may end on the kink.
        """
        problem, rows = self.problem, int(self.present.sum())
        if start is None:
            sample = sampled(problem, 2 * count) if rows > 6 * count else problem
            start = self._stage(sample, self.origin, self.spread / 2, 1e-2)
            start = self._stage(sample, start, self._width(start, 0.25), 3e-3)
        share = min(0.25, 4 * count / rows)
        levels = [level for level in (0.1, 0.02, 0.004) if level > 3 * share]
        for level in [*levels, share]:
            start = self._stage(problem, start, self._width(start, level), 1e-3 * level**2)
        return start

    def _width(self, theta: Tensor, share: float) -> float:
        """The distance from the kink within which this share of the rows lies."""
        rows = self._some_rows
        residual = self.problem.y[rows] - (self._some_design @ theta)[:, 0]
        return max(_low_quantile(residual.abs(), share), 1e-6 * self.spread)

    def _stage(self, problem: LinearProblem, start: Tensor, width: float, goal: float) -> Tensor:
        # A rounded hinge never reaches 0, so without a trace of ridge a rare level would run away.
        extra_ridge = 1e-9 * self.size * width / self.spread**3
        stage = replace(problem, loss=_Smoothed(problem.loss, width), extra_ridge=extra_ridge)
        if self.shrinkage.smooth:
            [solution] = newton_path(stage, [problem.penalty], start, goal, max_iterations=30)
        else:
            [solution] = proximal_path(
                stage, [problem.penalty], start, (goal**0.5 / 5, math.inf), 30
            )
        return solution.theta if solution.theta.isfinite().all() else start

    def _solve(
        self, working: Tensor, side: Tensor, theta: Tensor, residual: Tensor, budget: int,
        cap: float = math.inf,
    ) -> tuple[Tensor, Tensor, Tensor, int]:  # fmt: skip
        """Parameters, the duals of all rows and of the lasso's terms, and the number of steps.

        No row's dual exceeds ``cap`` in size.
        """
        whole, rows = self.whole, working.nonzero()[:, 0]
        design = whole.design if len(rows) == len(working) else whole.design.take(rows)
        low, high = whole.low[:, rows].clamp_min(-cap), whole.high[:, rows].clamp_max(cap)
        part = Piecewise(design, whole.y[rows], low, high, whole.ridge)
        # The gap is certified under the true bounds, where residuals cost that much more.
        goal = self.goal * min(1.0, cap / largest(self.high - self.low))
        barrier = self.barrier(residual[rows], part.high - part.low)
        if len(rows) > 3 * working_set_size(self.problem) and theta is self.origin:
            # Screening fails on hard problems, which go better from higher up the central path.
            barrier *= 30
        part = part.with_lasso(self.lasso, self.bounded(self.shrinkage.absolute.T))
        settled = side.masked_fill(working, 0.0)
        merged = bool(settled.any())
        if merged:
            total, one = whole.rmatvec(settled[None]), side.new_ones(1, 1)
            part = part.with_rows(total, (settled @ whole.y).view(1), 0 * one, one)
        quick = None
        if merged and has_ridge_alone(self.problem) and not design.is_sparse:
            quick = self._by_multipliers(part, theta, largest(residual[rows]), budget)
        found, [dual], _, steps = quick or interior_point(
            part, theta.T, barrier, self.scales, goal, budget
        )
        own, lasso_dual = dual[: len(rows)], dual[len(rows) : len(rows) + len(self.lasso)]
        everywhere = (settled * dual[-1] if merged else settled).index_copy(0, rows, own)
        return found.T, everywhere, lasso_dual, steps

    def _by_multipliers(
        self, part: Piecewise, theta: Tensor, reach: float, budget: int
    ) -> tuple[Tensor, Tensor, None, int] | None:
        """As ``interior_point``, for rows within ``reach`` of the kink and the merged term."""
        system, dual = BandSystem(part.design, part.ridge[0].numpy()), (part.low + part.high)[0] / 2
        dual[-1] = 1.0
        found, duals, steps, reached = multipliers(
            part, system, theta[:, 0].numpy(), dual.numpy(), self.scales, self.goal, budget - 1,
            max(reach / self.spread, 1e-3),
        )  # fmt: skip
        result = torch.from_numpy(found)[None], torch.from_numpy(duals)[None], None, steps
        return result if reached else None

    def certified(self, theta: Tensor, dual: Tensor, lasso_dual: Tensor) -> tuple[Solution, Tensor]:
        """The solution with its gap on the whole problem, and its residuals."""
        whole, strength = self.whole, self.shrinkage.absolute[self.lasso, 0]
        products = whole.design.rmatvec(dual.unsqueeze(1))
        products = products.index_add_(0, self.lasso, lasso_dual.unsqueeze(1))
        # A weight whose dual is further from its bound than the weight is from 0 belongs at 0.
        slack = 1 - lasso_dual.abs() / strength
        inactive = self.lasso[slack > theta[self.lasso, 0].abs() / self.spread]
        for candidate in [theta.index_fill(0, inactive, 0.0), theta][: 1 + bool(len(inactive))]:
            residual, own = self.residual(candidate), candidate[self.lasso, 0]
            terms = whole.terms(residual)[0]
            value = float(terms.sum()) + self.shrinkage.value(candidate)
            gap = float((terms - dual * residual).sum() + strength @ own.abs() + lasso_dual @ own)
            dual_error = products.T - 2 * whole.ridge * candidate.T
            radius = (candidate - self.origin).abs().T + self.spread
            gap += float(dual_error_cost(dual_error, whole.ridge, radius))
            gap = max(0.0, min(gap, value))
            if converged := gap <= 1000 * self.goal * value + self.negligible:
                break
        status = status_of(converged, self.problem.loss, value)
        return Solution(candidate, value, gap, status, 0, dual=dual), residual


def _low_quantile(values: Tensor, share: float) -> float:
    some = values[:: 1 + len(values) // 20_000]
    return float(some.kthvalue(min(len(some), 1 + int(share * len(some)))).values)


class _Smoothed(Loss):
    """A two-sloped loss whose kink is replaced by a hyperbola of this ``width``."""

    convex = smooth = True

    def __init__(self, loss: Loss, width: float) -> None:
        super().__init__()
        self.loss, self.width = loss, width

    def _parts(self, score: Tensor, y: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        slopes = self.loss.slopes(y)
        assert slopes is not None
        residual, half = y - score, (slopes[1] - slopes[0]) / 2
        return residual, residual.square().add_(self.width**2).sqrt_(), slopes[0] + half, half

    def forward(self, score: Tensor, y: Tensor) -> Tensor:
        return self.value_and_slope(score, y)[0]

    def value_and_slope(self, score: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        residual, size, middle, half = self._parts(score, y)
        value = torch.addcmul(middle * residual, half, size)
        return value, torch.addcmul(middle, half, residual.div_(size)).neg_()

    def derivatives(self, score: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        residual, size, middle, half = self._parts(score, y)
        return -(middle + half * residual / size), half * (self.width / size).square() / size

    def score_units(self, y: Tensor, weight: Tensor) -> tuple[float, float]:
        return self.loss.score_units(y, weight)
