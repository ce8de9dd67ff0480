"""Backtracking line search with the Armijo condition."""

import math
from collections.abc import Callable

from torch import Tensor

from predlearn.linear.problem import LinearProblem, Point

#: The Armijo condition asks for this share of the first-order decrease.
ARMIJO = 1e-4
#: Tolerances follow a convex objective down to this share of its first value, and no further.
RESOLUTION = 1e-8
#: Shares of the objective: changes that may be rounding error, and those that cannot show at all.
_ROUNDING, _INVISIBLE = 1e-13, 1e-17


def backtrack(
    problem: LinearProblem, point: Point, step: Tensor, decrease: float, scale: float,
    evaluate: Callable[[Tensor], Point] | None = None,
) -> tuple[Point, float]:  # fmt: skip
    """A better point along ``step`` and how far it lies; ``point`` and 0 if there is none.

    ``decrease`` is what the whole step gains to first order, and ``scale`` the size of the
    objective, whose rounding error hides the last gains. ``evaluate`` stands in for the problem's.
    """
    value, length = problem.value(point), 1.0
    for _ in range(40):
        trial = (evaluate or problem.evaluate)(point.theta + length * step)
        change = problem.value(trial) - value
        noise = max(decrease, change) <= _ROUNDING * scale
        if (change <= -ARMIJO * length * decrease or noise) and math.isfinite(trial.gradient.sum()):
            return trial, length
        # Quadratic interpolation, safeguarded to between a tenth and half of the last length.
        excess = change + length * decrease
        best = length * decrease / (2 * excess) if math.isfinite(excess) and excess > 0 else 0.1
        length *= min(0.5, max(0.1, best))
        if length * decrease <= _INVISIBLE * scale:
            break
    return point, 0.0
