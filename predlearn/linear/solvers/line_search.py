"""Backtracking along a direction of descent."""

import math

from torch import Tensor

from predlearn.linear.problem import LinearProblem, Point


def backtrack(
    problem: LinearProblem, point: Point, step: Tensor, decrease: float, scale: float
) -> tuple[Point, float]:
    """A better point along ``step`` and how far it lies; ``point`` and 0 if there is none.

    ``decrease`` is what the whole step gains to first order, and ``scale`` the size of the
    objective, whose rounding error hides the last gains.
    """
    value, length = problem.value(point), 1.0
    for _ in range(40):
        trial = problem.evaluate(point.theta + length * step)
        change = problem.value(trial) - value
        hidden = max(decrease, change) <= 1e-13 * scale
        if (change <= -1e-4 * length * decrease or hidden) and math.isfinite(trial.gradient.sum()):
            return trial, length
        # The minimum of the parabola through what is known.
        bend = change + length * decrease
        best = length * decrease / (2 * bend) if math.isfinite(bend) and bend > 0 else 0.1
        length *= min(0.5, max(0.1, best))
        if length * decrease <= 1e-17 * scale:
            break
    return point, 0.0
