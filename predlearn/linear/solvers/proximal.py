"""Proximal Newton for smooth losses with lasso and group lasso penalties."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from predlearn.linalg.design import Design
from predlearn.linalg.moments import EPSILON, largest
from predlearn.linalg.products import product
from predlearn.linear.problem import LinearProblem, Point
from predlearn.linear.shrinkage import Shrinkage
from predlearn.linear.solvers.active_set import ActiveSet
from predlearn.linear.solvers.exact import ExactSolver, Solution, status_of
from predlearn.linear.solvers.group_model import GroupModel
from predlearn.linear.solvers.hessian_estimate import HessianEstimate
from predlearn.linear.solvers.line_search import backtrack
from predlearn.losses import Loss
from predlearn.penalties import Form, Sum


@dataclass(frozen=True)
class _Tolerance:
    """How far the optimality conditions may be violated.

    At a minimum the risk's gradient balances the penalty's. Under a weak penalty both are tiny,
    so the violation must be small against that ``gradient`` too, and not only against the slopes.
    """

    absolute: float
    relative: float
    #: The violation that rounding alone causes.
    rounding: float

    def allowed(self, gradient: float) -> float:
        """The violation to aim at."""
        return min(self.absolute, max(self.rounding, self.relative * (gradient or math.inf)))

    def certifies(self, violation: float, gradient: float, gain: float, value: float) -> bool:
        """Whether a fit that rounding may have stopped short is a minimum all the same.

        ``gain`` is what the objective's ``value`` could still fall by.
        """
        balanced = violation <= 1000 * self.relative * gradient or gain <= self.relative * value
        return violation <= 100 * self.absolute and (balanced or self.relative == math.inf)


class Proximal(ExactSolver):
    """Minimizes a quadratic model of the risk with the penalty's kinks, on a working set.

    Zeros are exact. The certificate is the largest violation of the optimality conditions, over
    all columns.
    """

    name = "proximal"
    certificate_kind = "kkt_residual"

    def mismatch(self, loss: Loss, form: Form, y: Tensor) -> str | None:
        return f"it needs curvature, and {loss} has a kink" if loss.smooth is False else None

    def descend(
        self, problem: LinearProblem, penalties: Sequence[Sum], start: Tensor | None, rough: bool
    ) -> Iterator[Solution]:
        return self.run(problem, penalties, start, *((1e-5, 3e-2) if rough else (1e-9, 1e-6)))

    def run(
        self,
        problem: LinearProblem,
        penalties: Sequence[Sum],
        start: Tensor | None,
        of_slope: float,
        of_gradient: float = math.inf,
    ) -> Iterator[Solution]:
        """``descend``, until the certificate is these shares of a slope and of the gradient."""
        design, alone = problem.design, len(penalties) == 1
        affordable = design.width <= min(design.rows, 500 if alone else 2000)
        by_gram = problem.loss.quadratic and (affordable or problem.gram_cache.value is not None)
        point = problem.origin() if by_gram else problem.evaluate(problem.constant())
        slope_size, origin = problem.slope_size(point), point
        # A residual has the rounding error of its score, which may be large beside it.
        offset = largest(origin.theta) * slope_size / (abs(origin.risk) or 1.0)
        tolerance = _Tolerance(
            of_slope * slope_size,
            math.inf if problem.at(penalties[0]).shrinkage.absent else of_gradient,
            0.0 if problem.loss.unbounded_margin else 2 * EPSILON * slope_size * (1 + offset),
        )
        if by_gram and not alone and problem.at(penalties[0]).shrinkage.group is None:
            yield from _on_gram_matrix(problem, penalties, point, tolerance)
            return
        if start is not None:
            point = problem.evaluate(start)
        model = _Model(problem, by_gram)
        for penalty in penalties:
            current, iteration, stalls = problem.at(penalty), 0, 0
            violation = largest(residual := current.residual(point))
            while iteration < self.max_iterations and stalls < 5:
                allowed = tolerance.allowed(largest(point.gradient))
                if not violation > allowed:
                    break
                scale = max(abs(current.value(point)), 1e-8 * abs(origin.risk))
                point, progressed = model.step(current, point, residual, allowed / 4, scale)
                before, violation = violation, largest(residual := current.residual(point))
                model.note(violation / before)
                iteration += 1
                stalls = 0 if progressed or violation < before / 2 else stalls + 1
            value = current.value(point)
            gain = violation * float((point.theta - origin.theta).abs().sum())
            certified = tolerance.certifies(violation, largest(point.gradient), gain, abs(value))
            status = status_of(certified, problem.loss, value)
            yield Solution(point.theta, value, violation, status, iteration)


def _on_gram_matrix(
    problem: LinearProblem, penalties: Sequence[Sum], origin: Point, tolerance: _Tolerance
) -> Iterator[Solution]:
    """A squared loss is its own model, so a lasso path never returns to the rows."""
    first = problem.at(penalties[0]).shrinkage
    hessian, unit = 2 * problem.gram().cpu().numpy(), first.unit[:, 0].cpu().numpy()
    start, slope = (part[:, 0].cpu().numpy() for part in (origin.theta, origin.gradient))
    lasso, ridge = None, None
    for penalty in penalties:
        form = penalty.form()
        assert form is not None
        if lasso is None or not _same(form.quadratic, ridge):
            ridge, theta = form.quadratic, start if lasso is None else lasso.theta
            quadratic = problem.at(penalty).shrinkage.quadratic[:, 0].cpu().numpy()
            lasso = ActiveSet(hessian + np.diag(2 * quadratic) if quadratic.any() else hessian)
            gradient = slope + lasso.hessian @ (theta - start)
            base = origin.risk + (slope + gradient) @ (theta - start) / 2
            lasso.expand_at(theta, gradient, form.absolute * unit == 0)
        absolute = form.absolute * unit
        strength = float(absolute.max()) or math.inf
        violation = lasso.minimize(absolute, tolerance.allowed(strength))
        value = float(base + lasso.gain() + absolute @ np.abs(lasso.theta))
        gain = violation * np.abs(lasso.theta - start).sum()
        certified = tolerance.certifies(violation, strength, gain, value)
        status = status_of(certified, problem.loss, value)
        solved = torch.from_numpy(lasso.theta[:, None].copy()).to(origin.theta.device)
        yield Solution(solved, value, violation, status, 1)


def _same(first: Tensor | float, second: Tensor | float | None) -> bool:
    if isinstance(first, Tensor) and isinstance(second, Tensor):
        return first.equal(second)
    return first == second


class _Model:
    """The quadratic model on the working set of columns, which only ever grows."""

    def __init__(self, problem: LinearProblem, by_gram: bool) -> None:
        self.problem, self.curvature = problem, HessianEstimate(problem)
        design = problem.design
        self.columns = torch.zeros(0, dtype=torch.long, device=problem.weight.device)
        self.block = problem.weight.new_zeros(0, design.rows)
        self.hessian = problem.weight.new_zeros(0, 0)
        self.stale, self.slow_steps = True, 0
        self.lasso: ActiveSet | None = None
        self.ridge = self.hessian.diagonal()
        if by_gram:
            self.columns = torch.arange(design.width, device=problem.weight.device)
            self.hessian = 2 * problem.gram()

    def note(self, ratio: float) -> None:
        """Learn how far a step cut the violation."""
        if not self.problem.loss.quadratic:
            self.slow_steps = self.slow_steps + 1 if self.stale and ratio > 0.5 else 0
            # A damped step is meant to be short, but not again and again.
            if self.slow_steps > (3 if self.curvature.damping else 0) and not self.curvature.exact:
                self.curvature.sharpen()
            self.stale = self.curvature.cheap or ratio > 0.2

    def step(
        self, problem: LinearProblem, point: Point, residual: Tensor, allowed: float, scale: float
    ) -> tuple[Point, bool]:
        """The next point, and whether it lowered the objective by more than rounding."""
        shrinkage = problem.shrinkage
        grown = self._admit(shrinkage, point, residual)
        if not problem.loss.quadratic and (self.stale or grown):
            whole = len(self.columns) == problem.design.width and len(self.block) == 0
            design = problem.design if whole else Design(self.block.T)
            self.hessian, self.lasso = self.curvature.estimate(point, design), None
            self.stale = True
        if not problem.loss.quadratic:
            allowed = max(allowed, 1e-3 * largest(residual))
        target = point.theta.index_copy(0, self.columns, self._minimize(shrinkage, point, allowed))
        step = target - point.theta
        if problem.loss.quadratic:
            moved = problem.evaluate(target)
        else:
            decrease = shrinkage.value(point.theta) - shrinkage.value(target)
            decrease -= float((point.gradient * step).sum())
            moved, length = backtrack(problem, point, step, max(decrease, 0.0), scale)
            self.curvature.after_step(length)
        return moved, grown or problem.value(point) - problem.value(moved) > 1e-14 * scale

    def _admit(self, shrinkage: Shrinkage, point: Point, residual: Tensor) -> bool:
        """Let in the columns that violate their conditions most, and those that soon may."""
        design, size = self.problem.design, len(self.columns)
        if size == design.width:
            return False
        outside = torch.ones_like(shrinkage.free).index_fill_(0, self.columns, False)
        needed = outside & (~shrinkage.sparse | (point.theta != 0).any(1))
        violated = outside & (residual != 0).any(1)
        if not (needed | violated).any():
            return False
        if self.curvature.order <= 100 and not self.problem.loss.quadratic:
            self.columns = outside.nonzero()[:, 0]
            return True
        if shrinkage.group is None:
            urgency = point.gradient.abs().amax(1) / shrinkage.absolute[:, 0]
            wanted = outside & (urgency > 0.9)
        else:
            urgency = shrinkage.group_norms(residual).amax(1)[shrinkage.group]
            wanted = outside & (urgency > 0)
        room = max(32, size // 2)
        if int(wanted.sum()) > room:
            wanted &= urgency >= urgency[wanted].topk(room).values[-1]
        chosen = wanted | needed
        if shrinkage.group is not None:
            chosen = outside & torch.isin(shrinkage.group, shrinkage.group[chosen])
        self._extend(chosen.nonzero()[:, 0])
        return True

    def _extend(self, new: Tensor) -> None:
        rows, size = self.problem.design.keep(new).dense().T, len(self.columns)
        self.columns, self.block = torch.cat([self.columns, new]), torch.cat([self.block, rows])
        if self.problem.loss.quadratic:
            edge = product(rows * (2 * self.problem.weight), self.block.T)
            self.hessian = torch.cat([torch.cat([self.hessian, edge[:, :size].T], dim=1), edge])

    def _minimize(self, shrinkage: Shrinkage, point: Point, allowed: float) -> Tensor:
        own, theta, gradient = shrinkage, point.theta, point.gradient
        if len(self.block):
            own, theta, gradient = (
                own.keep(self.columns),
                theta[self.columns],
                gradient[self.columns],
            )
        if theta.is_cuda:
            own, theta, gradient = own.cpu(), theta.cpu(), gradient.cpu()
        outputs, gradient = theta.shape[1], torch.addcmul(gradient, own.quadratic, theta, value=2)
        ridge = own.quadratic.expand(-1, outputs).flatten()

        def with_ridge() -> Tensor:
            return self.hessian.cpu() + 2 * ridge.diag() if ridge.any() else self.hessian.cpu()

        if own.group is not None:
            return GroupModel(with_ridge(), theta, gradient, own).minimize(allowed).to(point.theta)
        if self.lasso is None or not torch.equal(ridge[: len(self.ridge)], self.ridge):
            self.lasso = ActiveSet(with_ridge().contiguous().numpy())
        elif len(ridge) > len(self.ridge):
            self.lasso.hessian = with_ridge().numpy()
        self.ridge = ridge
        absolute = own.absolute.expand_as(theta).flatten().numpy()
        self.lasso.expand_at(theta.flatten().numpy(), gradient.flatten().numpy(), absolute == 0)
        self.lasso.minimize(absolute, allowed)
        return torch.from_numpy(self.lasso.theta).view_as(theta).to(point.theta)
