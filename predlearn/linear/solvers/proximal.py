"""Proximal Newton for smooth losses with lasso and group lasso penalties."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING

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
from predlearn.linear.solvers.line_search import RESOLUTION, backtrack
from predlearn.losses import Loss
from predlearn.penalties import Form, Sum

if TYPE_CHECKING:
    from predlearn.linear.solvers.conjugate_gradients import RowHessian

#: KKT violations to aim at, as shares of a typical slope of the loss and of the risk's gradient.
_TOLERANCES, _INEXACT_TOLERANCES = (1e-9, 1e-6), (1e-5, 3e-2)
#: The inexact ones where each further digit takes many sweeps of coordinate descent.
_WIDE_TOLERANCES = (1e-3, 3e-2)
#: A gain below this share of the objective is rounding error, and so many in a row end the solve.
_STALLED, _MAX_STALLS = 1e-14, 5
#: The passes that a cheap Hessian costs, and the strengths of a long path.
_CHEAP_PASSES, _LONG_PATH = 1.5, 5
#: Entries of a design that are not worth leaving out of a pass.
_FEW_ENTRIES = 100_000
#: Less curvature along a step, as a share of what was predicted, is taken for rounding error.
_LEAST_CURVATURE = 0.1
#: On a wide sparse design, the parameters up to which a working set has a Hessian: under a squared
#: loss, which needs it once, and otherwise. And the least columns by which that set grows.
_ONE_HESSIAN, _MANY_HESSIANS, _SPARSE_GROWTH = 1024, 512, 128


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

    def is_met(self, violation: float, gradient: float, gain: float, value: float) -> bool:
        """Whether a fit is a minimum, with an allowance for one that rounding stopped short.

        ``gain`` is what the objective's ``value`` could still fall by.
        """
        balanced = violation <= 1000 * self.relative * gradient or gain <= self.relative * value
        return violation <= 100 * self.absolute and (balanced or self.relative == math.inf)


class Proximal(ExactSolver):
    """Proximal Newton, for a smooth loss with lasso or group lasso, and any ridge or roughness.

    Each step minimizes ``gradient @ d + d @ hessian @ d / 2 + penalty(theta + d)`` on a working set
    of columns, and a line search follows. Zeros are exact. The certificate, ``kkt_residual``, is
    the largest violation of the optimality conditions over all columns. The solver aims at 1e-9
    of the loss's typical slope and 1e-6 of the penalty's. Where a sparse design's working set
    grows large, coordinate descent or accelerated gradient steps minimize the model.

    Parameters
    ----------
    max_iterations : int, default=1000
        The most steps. A fit that needs more ends ``not_converged``.

    Examples
    --------
    >>> import predlearn as pr
    >>> X, y = pr.datasets.concrete()
    >>> model = pr.ERM("linear", "squared", {"lasso": 0.1}, solver=pr.solvers.Proximal())
    >>> result = model.fit(X, y).result_
    >>> result.status, result.certificate_kind
    ('optimal', 'kkt_residual')
    """

    name = "proximal"
    certificate_kind = "kkt_residual"

    def _mismatch(self, loss: Loss, form: Form, y: Tensor) -> str | None:
        return f"it needs curvature, and {loss} has a kink" if loss.smooth is False else None

    def _minimize_path(
        self, problem: LinearProblem, penalties: Sequence[Sum], start: Tensor | None, inexact: bool
    ) -> Iterator[Solution]:
        loose = _WIDE_TOLERANCES if problem.design.matrix_free else _INEXACT_TOLERANCES
        tolerances = loose if inexact else _TOLERANCES
        return proximal_path(problem, penalties, start, tolerances, self.max_iterations)


def proximal_path(
    problem: LinearProblem, penalties: Sequence[Sum], start: Tensor | None,
    tolerances: tuple[float, float], max_iterations: int,
) -> Iterator[Solution]:  # fmt: skip
    """The solution for each penalty in turn, each starting from the one before."""
    design, alone = problem.design, len(penalties) == 1
    # The Gram matrix of all columns pays if it is small, or if a whole path shares it.
    affordable = design.width <= min(design.rows, 500 if alone else 2000)
    affordable = affordable and not design.matrix_free
    by_gram = problem.loss.quadratic and (affordable or problem.gram_cache.value is not None)
    origin = problem.origin() if by_gram else problem.evaluate(problem.constant())
    shrinkage, slope_size = problem.at(penalties[0]).shrinkage, problem.slope_size(origin)
    # A residual has the rounding error of its score, which may be large beside it.
    offset = largest(origin.theta) * slope_size / (abs(origin.risk) or 1.0)
    rounding = 0.0 if problem.loss.unbounded_margin else 2 * EPSILON * slope_size * (1 + offset)
    relative = math.inf if shrinkage.absent else tolerances[1]
    tolerance = _Tolerance(tolerances[0] * slope_size, relative, rounding)
    if by_gram and not alone and shrinkage.group is None:
        yield from _on_gram_matrix(problem, penalties, origin, tolerance)
        return
    point, model = origin if start is None else problem.evaluate(start), _Model(problem, by_gram)
    model.without_rows = by_gram and not alone
    if model.tall and len(penalties) > _LONG_PATH:
        # A long path uses each Hessian many times, so one from all rows pays.
        model.estimator.sample = design.rows
    for penalty in penalties:
        current, iteration, stalls = problem.at(penalty), 0, 0
        violation = largest(residual := current.subgradient(point))
        while True:
            # Stopping test: the KKT conditions, in the end over all columns.
            allowed = tolerance.allowed(largest(point.gradient))
            if not violation > allowed or iteration >= max_iterations or stalls >= _MAX_STALLS:
                if not model.partial:
                    break
                point = model.completed(point)
                violation = largest(residual := current.subgradient(point))
                continue
            # Minimize the quadratic model, and search along the line to its minimizer.
            scale = max(abs(current.value(point)), RESOLUTION * abs(origin.risk))
            point, progressed = model.step(current, point, residual, allowed / 4, scale)
            # Update.
            before, violation = violation, largest(residual := current.subgradient(point))
            model.record_progress(violation / before)
            iteration += 1
            stalls = 0 if progressed or violation < before / 2 else stalls + 1
        value = current.value(point)
        gain = violation * float((point.theta - origin.theta).abs().sum())
        certified = tolerance.is_met(violation, largest(point.gradient), gain, abs(value))
        status = status_of(certified, problem.loss, value)
        yield Solution(point.theta, value, violation, status, iteration)


def _on_gram_matrix(
    problem: LinearProblem, penalties: Sequence[Sum], origin: Point, tolerance: _Tolerance
) -> Iterator[Solution]:
    """A lasso path of the squared loss, from the Gram matrix and without a pass over the rows."""
    hessian, unit = 2 * problem.gram().cpu().numpy(), problem.coordinates.unit.cpu().numpy()
    start, slope = (part[:, 0].cpu().numpy() for part in (origin.theta, origin.gradient))
    lasso, last = None, Form()
    for penalty in penalties:
        form = penalty.form()
        assert form is not None
        if isinstance(form.absolute, Tensor):
            absolute = problem.at(penalty).shrinkage.absolute[:, 0].cpu().numpy()
        else:
            absolute = form.absolute * unit
        if lasso is None or not np.array_equal(form.quadratic, last.quadratic):
            last, theta = form, start if lasso is None else lasso.theta
            quadratic = problem.at(penalty).shrinkage.quadratic[:, 0].cpu().numpy()
            lasso = ActiveSet(hessian + np.diag(2 * quadratic) if quadratic.any() else hessian)
            gradient = slope + lasso.hessian @ (theta - start)
            base = origin.risk + (slope + gradient) @ (theta - start) / 2
            lasso.expand_at(theta, gradient, absolute == 0)
        strength = float(absolute.max()) or math.inf
        violation = lasso.minimize(absolute, tolerance.allowed(strength))
        value = float(base + lasso.gain() + absolute @ np.abs(lasso.theta))
        gain = violation * np.abs(lasso.theta - start).sum()
        certified = tolerance.is_met(violation, strength, gain, value)
        status = status_of(certified, problem.loss, value)
        solved = torch.from_numpy(lasso.theta[:, None].copy()).to(origin.theta.device)
        yield Solution(solved, value, violation, status, 1)


class _Model:
    """The quadratic model on the working set of columns, which only ever grows."""

    def __init__(self, problem: LinearProblem, by_gram: bool) -> None:
        self.problem, self.estimator = problem, HessianEstimate(problem)
        design, weight = problem.design, problem.weight
        self.columns = torch.arange(design.width if by_gram else 0, device=weight.device)
        #: The working set's columns as rows, unless it has held all columns from the start.
        self.block = weight.new_zeros(0, design.rows)
        #: The design of those columns.
        self.part: Design | None = None
        #: Whether the working set has outgrown its Hessian, and what then stands in for that.
        self.outgrown = False
        self.operator: RowHessian | None = None
        #: Whether the Gram matrix also gives the gradients, as it does for a whole path.
        self.without_rows = False
        #: Whether the gradient may be out of date outside the working set.
        self.partial = False
        self.hessian = 2 * problem.gram() if by_gram else weight.new_zeros(0, 0)
        self.stale, self.slow_steps, self.age = True, 0, 0
        self.tall = not self.estimator.is_small and self.estimator.cost() <= _CHEAP_PASSES
        self.lasso: ActiveSet | None = None
        self.ridge = np.zeros(0)

    def record_progress(self, ratio: float) -> None:
        """Decide from the ``ratio`` of successive violations whether the Hessian is stale."""
        if not self.problem.loss.quadratic:
            self.slow_steps = self.slow_steps + 1 if self.stale and ratio > 0.5 else 0
            # Slow steps with a fresh Hessian call for a better estimate, unless they were damped.
            if self.slow_steps > (3 if self.estimator.damping else 0) and not self.estimator.exact:
                self.estimator.refine()
            self.age += 1
            paid_off = self.tall and self.age > 2 * self.estimator.cost()
            self.stale = self.estimator.is_small or ratio > (0.01 if paid_off else 0.2)

    def step(
        self, problem: LinearProblem, point: Point, residual: Tensor, allowed: float, scale: float
    ) -> tuple[Point, bool]:
        """The next point, and whether it lowered the objective by more than rounding."""
        shrinkage = problem.shrinkage
        grown = not self.outgrown and self._grow_working_set(shrinkage, point, residual)
        # Inexact Newton: far from the solution, the subproblem needs only three digits. Where each
        # takes many sweeps, a new working set pays sooner.
        loosely = max(allowed, (0.05 if self.outgrown else 1e-3) * largest(residual))
        if self.outgrown:
            target = self._minimize_by_products(shrinkage, point, residual, loosely)
        elif problem.loss.quadratic:
            target = self._minimize(shrinkage, point, allowed)
        else:
            if self.stale or grown:
                self.hessian = self.estimator.estimate(point, self.part)
                self.lasso, self.stale, self.age = None, True, 0
            target = self._minimize(shrinkage, point, loosely)
        if problem.loss.quadratic:
            # The model is the objective itself, so its minimizer needs no line search.
            moved = problem.by_gram(target) if self.without_rows else problem.evaluate(target)
        else:
            step = target - point.theta
            decrease = shrinkage.value(point.theta) - shrinkage.value(target)
            decrease -= float((point.gradient * step).sum())
            evaluate = partial(self._evaluate, point.gradient)
            moved, length = backtrack(problem, point, step, max(decrease, 0.0), scale, evaluate)
            self.estimator.adapt_damping(length)
            if self._update_pays():
                self._update(moved.theta - point.theta, moved.gradient - point.gradient)
        return moved, grown or problem.value(point) - problem.value(moved) > _STALLED * scale

    def _evaluate(self, last_gradient: Tensor, theta: Tensor) -> Point:
        """From the working set alone where that is quicker; other columns keep their gradient."""
        design = self.problem.design
        saved = design.entries - self.block.numel()
        if self.part is None or design.is_sparse or saved < max(design.entries / 4, _FEW_ENTRIES):
            return self.problem.evaluate(theta)
        own = replace(self.problem, design=self.part).evaluate(theta[self.columns])
        self.partial = True
        gradient = last_gradient.index_copy(0, self.columns, own.gradient)
        return Point(theta, own.risk, gradient, own.score)

    def completed(self, point: Point) -> Point:
        """The point with the gradient of every column."""
        self.partial, problem = False, self.problem
        if point.score is None:
            return problem.evaluate(point.theta)
        slope = problem.loss.value_and_slope(point.score, problem.y)[1].reshape(len(problem.y), -1)
        return replace(point, gradient=problem.design.rmatvec(slope * problem.weight.unsqueeze(1)))

    def _update_pays(self) -> bool:
        """Whether factorizing the Hessian anew costs less than a pass over the rows."""
        cheap = self.tall or len(self.hessian) ** 3 <= 10 * self.problem.design.entries
        return cheap and not (self.estimator.is_small or self.outgrown)

    def _update(self, step: Tensor, change: Tensor) -> None:
        """The BFGS update of the Hessian, which costs little beside a pass over many rows."""
        step, change = step[self.columns].flatten(), change[self.columns].flatten()
        predicted = self.hessian @ step
        found, expected = float(step @ change), float(step @ predicted)
        if found > _LEAST_CURVATURE * expected > 0:
            self.hessian = self.hessian.addr(change, change, alpha=1 / found)
            self.hessian.addr_(predicted, predicted, alpha=-1 / expected)
            self.lasso = None

    def _grow_working_set(self, shrinkage: Shrinkage, point: Point, residual: Tensor) -> bool:
        """Add the columns with the largest KKT violations, and those close to a violation."""
        design, size = self.problem.design, len(self.columns)
        if size == design.width:
            return False
        outside = torch.ones_like(shrinkage.free).index_fill_(0, self.columns, False)
        needed = outside & (~shrinkage.sparse | (point.theta != 0).any(1))
        violated = outside & (residual != 0).any(1)
        if not (needed | violated).any():
            return False
        # A Hessian that costs no more than a pass is not worth the copies that a working set takes.
        cheap = self.estimator.order <= 100 or self.tall
        if cheap and size == 0 and not (self.problem.loss.quadratic or design.matrix_free):
            self.columns = outside.nonzero()[:, 0]
            return True
        if shrinkage.group is None:
            priority = point.gradient.abs().amax(1) / shrinkage.absolute[:, 0]
            # Where the Hessian is made anew each time, the working set grows in leaps.
            near = 0.0 if design.is_sparse else 0.9 if self.problem.loss.quadratic else 0.75
            wanted = outside & (priority > near)
        else:
            priority = shrinkage.group_norms(residual).amax(1)[shrinkage.group]
            wanted = outside & (priority > 0)
        room = max(_SPARSE_GROWTH, size) if design.is_sparse else max(32, size // 2)
        if int(wanted.sum()) > room:
            wanted &= priority >= priority[wanted].topk(room).values[-1]
        chosen = wanted | needed
        if shrinkage.group is not None:
            chosen = outside & torch.isin(shrinkage.group, shrinkage.group[chosen])
        once, outputs = self.problem.loss.quadratic and shrinkage.group is None, residual.shape[1]
        most = 1.1 * (_ONE_HESSIAN if once else _MANY_HESSIANS)
        if design.matrix_free and (size + int(chosen.sum())) * outputs > most:
            self.outgrown, self.hessian, self.lasso = True, self.hessian.new_zeros(0, 0), None
        else:
            self._extend(chosen.nonzero()[:, 0])
        return True

    def _minimize_by_products(
        self, shrinkage: Shrinkage, point: Point, residual: Tensor, allowed: float
    ) -> Tensor:
        from predlearn.linear.solvers.conjugate_gradients import RowHessian
        from predlearn.linear.solvers.coordinate_descent import minimize_model

        if self.operator is None or not self.problem.loss.quadratic:
            self.operator = RowHessian.at(self.problem, point, self.estimator.damping)
        return minimize_model(self.operator, shrinkage, point, residual, allowed)

    def _extend(self, new: Tensor) -> None:
        design, size = self.problem.design, len(self.columns)
        self.columns = torch.cat([self.columns, new])
        if design.is_sparse:
            self.part = design.keep(self.columns)
            if self.problem.loss.quadratic:
                self.hessian = self.part.gram(2 * self.problem.weight)
            return
        rows = design.keep(new).dense().T
        self.block = torch.cat([self.block, rows])
        self.part = Design(self.block.T)
        if self.problem.loss.quadratic:
            edge = product(rows * (2 * self.problem.weight), self.block.T)
            self.hessian = torch.cat([torch.cat([self.hessian, edge[:, :size].T], dim=1), edge])

    def _minimize(self, shrinkage: Shrinkage, point: Point, allowed: float) -> Tensor:
        """The minimizer (p, c) of the model plus the penalty, over the working set."""
        kept, theta, gradient = shrinkage, point.theta, point.gradient
        if self.part is not None:
            kept = kept.keep(self.columns)
            theta, gradient = theta[self.columns], gradient[self.columns]
        own, first, outputs = kept.numpy(), theta.cpu().numpy(), theta.shape[1]
        slope = gradient.cpu().numpy() + 2 * own.quadratic * first
        ridge = own.quadratic.repeat(outputs)

        def with_ridge() -> np.ndarray:
            hessian = np.ascontiguousarray(self.hessian.cpu().numpy())
            return hessian + np.diag(2 * ridge) if ridge.any() else hessian

        if own.group is not None:
            solved = GroupModel(with_ridge(), first, slope, own).minimize(allowed)
        else:
            if self.lasso is None or not np.array_equal(ridge[: len(self.ridge)], self.ridge):
                self.lasso = ActiveSet(with_ridge())
            elif len(ridge) > len(self.ridge):
                self.lasso.hessian = with_ridge()
            self.ridge, absolute = ridge, own.absolute.repeat(outputs)
            self.lasso.expand_at(first.ravel(), slope.ravel(), absolute == 0)
            self.lasso.minimize(absolute, allowed)
            solved = self.lasso.theta.reshape(first.shape)
        return point.theta.index_copy(0, self.columns, torch.from_numpy(solved).to(point.theta))
