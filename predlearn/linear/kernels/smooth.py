"""Squared and logistic losses: Newton-CG, with iterative refinement in float64."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from predlearn.linear.kernels.matrix import Task
from predlearn.linear.kernels.steps import Expansion, Found, NewtonSystem, Root, line_search
from predlearn.losses import Loss

#: Estimated gaps to aim at, relative to the objective. An inexact solution only ranks penalties.
_GAP, _INEXACT_GAP = 1e-15, 1e-5
#: The relative gap that still certifies, if rounding error stops the progress.
_CERTIFIED = 1e-7
#: What one round in float32 is asked to take off the gap.
_SINGLE_ROUND = 1e-9
#: Objectives this far below that of a constant are not resolved any further.
_NEGLIGIBLE = 1e-6
_ROUNDS, _STEPS = 8, 60
#: The least curvature, as a step divides by its root.
_FLAT = 1e-14
#: A step that changes no score by more than this is within the quadratic model's reach.
_SHORT = 0.1


@dataclass(frozen=True)
class Smooth:
    """The terms ``cost * loss(score, y)``, where ``cost`` (n,) is weight / (2 * ridge)."""

    loss: Loss
    y: Tensor
    cost: np.ndarray

    def value_and_slope(self, score: np.ndarray) -> tuple[float, np.ndarray]:
        """Their sum, and its gradient (n, c)."""
        value, slope = self.loss.value_and_slope(torch.from_numpy(score).squeeze(1), self.y)
        weighted = slope.numpy().reshape(score.shape) * self.cost[:, None]
        return float(value.numpy() @ self.cost), weighted

    def root(self, score: np.ndarray) -> Root:
        """The root of their curvature."""
        curvature = self.loss.curvature(torch.from_numpy(score).squeeze(1), self.y)
        return Root(replace(curvature, values=curvature.values.clamp_min(_FLAT)), self.cost)


def solve_smooth(
    system: NewtonSystem, terms: Smooth, point: Expansion, inexact: bool
) -> Task[Found]:
    """The minimizer from ``point`` on. Unless it is ``inexact``, its gap is taken in float64."""
    null = terms.value_and_slope(np.zeros_like(point.values))[0]
    single, matrix, steps, before = system.matrix.dtype is np.float32, system.matrix, 0, np.inf
    value, estimate = _measure(terms, point)[:2]
    for _ in range(_ROUNDS):
        reachable = _SINGLE_ROUND * min(1.0, estimate / (value or 1.0)) * single
        goal = _INEXACT_GAP if inexact else max(_GAP / 10, reachable)
        point, taken = yield from _newton(system, terms, point, goal, _NEGLIGIBLE * null)
        steps += taken
        if not inexact:
            point = replace(point, values=matrix.times(point.coef, exact=True))
        value, estimate = _measure(terms, point)[:2]
        if inexact:
            return Found(point, value, estimate, True, steps)
        if estimate <= _GAP * (value + _NEGLIGIBLE * null) or not estimate < before / 4:
            break
        before = estimate
    point, value, gap = _certified(system, terms, point)
    return Found(point, value, gap, gap <= _CERTIFIED * (value + _NEGLIGIBLE * null), steps)


def _measure(terms: Smooth, point: Expansion) -> tuple[float, float, np.ndarray, Root]:
    """The objective, the duality gap of its quadratic model, the slope and the curvature."""
    (value, slope), root = terms.value_and_slope(point.score), terms.root(point.score)
    estimate = float(np.square(root.solve(point.coef + slope)).sum()) / 2
    return value + point.half_norm, estimate, slope, root


def _newton(
    system: NewtonSystem, terms: Smooth, point: Expansion, goal: float, floor: float
) -> Task[tuple[Expansion, int]]:
    forcing, before = 1e-2, np.inf
    for taken in range(_STEPS):
        value, estimate, slope, root = _measure(terms, point)
        enough = goal * (value + floor)
        if estimate <= enough or estimate >= before:
            return point, taken
        if terms.loss.quadratic:
            # The objective may fall far below its start, so the goal is checked again.
            point = point.plus((yield from system.step(point, slope, root, (enough / 4) ** 0.5)))
            before = estimate / 4
            continue
        tolerance = max(enough / 4, forcing * min(estimate, value)) ** 0.5
        step = yield from system.step(point, slope, root, tolerance)
        if np.abs(step.score).max() <= _SHORT:
            point, forcing = point.plus(step), min(forcing, 1e-4)
            before = estimate if estimate < _CERTIFIED * value else np.inf
        elif size := line_search(point, step, lambda score: terms.value_and_slope(score)[1]):
            point = point.plus(step, size)
        else:
            forcing *= 1e-4
    return point, _STEPS


def _certified(
    system: NewtonSystem, terms: Smooth, point: Expansion
) -> tuple[Expansion, float, float]:
    """The point at its best intercept, its objective and its duality gap."""
    for _ in range(3 * system.intercept):
        total = terms.value_and_slope(point.score)[1].sum(0)
        shift = terms.root(point.score).intercept_step(total)
        point = replace(point, intercept=point.intercept - np.clip(shift, -_SHORT, _SHORT))
    value, estimate, slope, root = _measure(terms, point)
    # What the intercept could still gain, which is rounding error unless the fit fell short.
    total = (point.coef if terms.loss.quadratic else slope).sum(0)
    unsettled = abs(float(total @ root.intercept_step(total))) if system.intercept else 0.0
    if terms.loss.quadratic:
        return point, value, estimate + unsettled
    # At the dual point -slope, the gap is half the squared RKHS norm of the gradient.
    gradient = point.coef + slope
    gap = abs(float(np.vdot(gradient, system.matrix.times(gradient, exact=True)))) / 2
    return point, value, gap + unsettled
