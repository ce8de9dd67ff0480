"""Hinge, absolute and quantile losses: SMO on working sets, and multipliers where that is slow.

The dual maximizes ``u @ y - u @ K @ u / 2`` for ``low <= u <= high``; with an intercept, ``u`` sums
to 0. Its solution holds the function's coefficients.
"""

from dataclasses import dataclass, replace

import numpy as np
import torch

from predlearn.linalg.factors import cholesky_solver
from predlearn.linalg.moments import largest_tame
from predlearn.linear.kernels.matrix import CACHE_BYTES, KernelMatrix
from predlearn.linear.kernels.steps import (
    MAX_ORDER,
    Expansion,
    Found,
    NewtonSystem,
    Root,
    line_search,
)
from predlearn.losses.curvature import Curvature

#: Duality gaps to aim at, relative to the objective. An inexact solution only ranks penalties.
_GAP, _INEXACT_GAP = 1e-8, 1e-3
#: A gap within this factor of the goal still certifies, if rounding error stops the progress.
_ALLOWANCE = 100
#: The relative gap at which scores from float32 are first replaced.
_SINGLE_GAP = 1e-5
#: Objectives this far below that of a constant are not resolved any further.
_NEGLIGIBLE = 1e-6
#: The rows of a working set, and the share of the largest violation that is left in it.
_WORKING_SET, _INNER = 384, 0.15
#: A round of SMO leaves at least this share of the largest violation.
_ROUND = 0.05
#: Rounds in all, rounds without progress, and Newton steps for each update of the multipliers.
_ROUNDS, _STALLED, _STEPS = 100, 4, 50
#: Guesses at the active set, and the proximal term that lets equal rows be factorized.
_SETS, _PROXIMAL = 20, 1e-11
#: The products with the whole matrix after which SMO gives up.
_MAX_PASSES = 2000


@dataclass(frozen=True)
class Kinked:
    """The terms ``max(low * r, high * r)`` in ``r = y - score``, each already times its cost."""

    y: np.ndarray
    low: np.ndarray
    high: np.ndarray
    intercept: bool

    def take(self, rows: np.ndarray) -> "Kinked":
        """The terms of these rows."""
        return Kinked(self.y[rows], self.low[rows], self.high[rows], self.intercept)

    def total(self, residual: np.ndarray) -> float:
        """Their sum."""
        return float(np.maximum(self.low * residual, self.high * residual).sum())

    def best_intercept(self, residual: np.ndarray) -> float:
        """A weighted quantile; the middle of the best ones, if there are several."""
        if not self.intercept:
            return 0.0
        rows = np.flatnonzero(self.high > self.low)
        rows = rows[np.argsort(residual[rows])]
        passed = np.cumsum(self.high[rows] - self.low[rows])
        ends = np.searchsorted(passed, self.high.sum() + passed[-1] * np.array([-1e-12, 1e-12]))
        return float(residual[rows[ends.clip(max=len(rows) - 1)]].mean())

    def feasible(self, u: np.ndarray) -> np.ndarray:
        """A point near ``u`` that meets the constraints, by moving free coefficients if they do."""
        u = u.clip(self.low, self.high)
        if not self.intercept or not (excess := u.sum()):
            return u
        room = np.minimum(u - self.low, self.high - u)
        if room.sum() < abs(excess):
            room = np.maximum(u * np.sign(excess), 0.0)
        return (u - excess * room / room.sum()).clip(self.low, self.high)

    def violation(
        self, u: np.ndarray, residual: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, float]:
        """How much each coefficient wants to rise and to fall, and the largest violation."""
        rise = np.where(u < self.high, residual, -np.inf)
        fall = np.where(u > self.low, -residual, -np.inf)
        top, bottom = rise.max(), fall.max()
        return rise, fall, float(top + bottom if self.intercept else 2 * max(top, bottom))


def solve_kinked(matrix: KernelMatrix, terms: Kinked, start: Expansion, inexact: bool) -> Found:
    """The minimizer from ``start`` on. Unless it is ``inexact``, its gap is taken in float64."""
    goal, point = _INEXACT_GAP if inexact else _GAP, _warm(matrix, terms, start)
    null = (terms.y - terms.best_intercept(terms.y))[counted := terms.high > terms.low]
    reach = largest_tame(np.abs(null))
    floor = _NEGLIGIBLE * terms.take(counted).total(null.clip(-reach, reach))

    def measure(point: Expansion) -> tuple[Expansion, float, float]:
        point, gap = _measure(terms, point)
        residual = (terms.y - point.score[:, 0]).clip(-reach, reach)
        return point, terms.total(residual) + point.half_norm, gap

    trusted = goal if matrix.dtype is np.float64 else max(goal, _SINGLE_GAP)
    verified = Expansion(np.zeros_like(point.coef), np.zeros_like(point.coef), np.zeros(1))
    work, spent, steps, stiffness, stalled, caution = 0.0, 0.0, 0, 0.0, 0, 1.0
    best, least = point, np.inf
    for round_ in range(_ROUNDS):
        point, value, gap = measure(point)
        ending = stalled >= _STALLED or round_ == _ROUNDS - 1
        if ending and least < gap:
            point, value, gap = measure(best)
        if not inexact and (ending or gap <= trusted * (value + floor)):
            # After the first time, few coefficients have changed.
            verified = _moved(matrix, verified, point.coef[:, 0], exact=True)
            (point, value, gap), trusted = measure(verified), goal
        if ending or gap <= goal * (value + floor):
            break
        stalled = 0 if gap < 0.9 * least else stalled + (gap < _INEXACT_GAP * (value + floor))
        if gap < least:
            best, least = point, gap
        if stiffness:
            point, taken = _multipliers(matrix, terms, point, stiffness)
            # Newton's method crawls where the smoothing is too slight for its start.
            factor = 5.0 if taken < _STEPS / 2 else 1.0 if taken < _STEPS else 0.1
            stiffness, steps = min(factor * stiffness, _stiffest(matrix)), steps + taken
            continue
        u, residual = point.coef[:, 0], terms.y - point.score[:, 0]
        rise, fall, violation = terms.violation(u, residual)
        # Shrinking: rows that are clearly held at a bound sit this round out.
        active = np.flatnonzero(np.maximum(rise, fall) > -violation)
        by_smo = spent * np.log(goal * (value + floor) / gap) / np.log(_ROUND)
        if caution * _active_set_cost(terms.take(active), u[active]) < by_smo:
            if not inexact:
                point = verified = _moved(matrix, verified, u, exact=True)
            u, caution = _active_set(matrix, terms, point, active), 2 * caution
            point, steps = _moved(matrix, point, u, exact=not inexact), steps + 1
            verified, spent = point, 0.0
            continue
        share = np.clip(0.3 * trusted * (value + floor) / gap, _ROUND, 0.3)
        u, taken, spent, slow = _shrunk(matrix, terms, u, residual, active, share * violation, work)
        point, work, steps = _moved(matrix, point, u), work + spent, steps + taken
        if slow and np.count_nonzero((terms.low < u) & (u < terms.high)) > MAX_ORDER:
            stalled = _STALLED
        elif slow:
            left = max(terms.violation(u, terms.y - point.values[:, 0])[2], share * violation)
            stiffness = min(np.abs(u[u != 0]).mean() / left, _stiffest(matrix))
    value = terms.total(terms.y - point.score[:, 0]) + point.half_norm
    converged = gap <= _ALLOWANCE * goal * (value + floor)
    return Found(point, value, max(gap, 0.0), converged, steps)


def _warm(matrix: KernelMatrix, terms: Kinked, start: Expansion) -> Expansion:
    """Under a weaker ridge, the best multiple of the last solution is a better start than it."""
    u = start.coef[:, 0]
    room = np.where(u > 0, terms.high, terms.low)[u != 0] / u[u != 0]
    best = u @ terms.y / (2 * start.half_norm or np.inf)
    growth = np.clip(best, 0.0, max(1.0, room.min(initial=1e6)))
    grown = Expansion(growth * start.coef, growth * start.values, start.intercept)
    return _moved(matrix, grown, terms.feasible(growth * u))


def _stiffest(matrix: KernelMatrix) -> float:
    """The penalty parameter up to which Newton's systems keep a few digits."""
    return 1e12 / (matrix.size * np.median(matrix.diagonal[matrix.diagonal > 0]))


def _moved(matrix: KernelMatrix, point: Expansion, u: np.ndarray, exact: bool = False) -> Expansion:
    values = point.values + matrix.times(u[:, None] - point.coef, exact)
    return Expansion(u[:, None], values, point.intercept)


def _measure(terms: Kinked, point: Expansion) -> tuple[Expansion, float]:
    """The point at its best intercept, and its duality gap."""
    residual = terms.y - point.values[:, 0]
    intercept, u = terms.best_intercept(residual), point.coef[:, 0]
    # Row by row, so that a coefficient at its bound adds exactly 0.
    gap = replace(terms, low=terms.low - u, high=terms.high - u).total(residual - intercept)
    return replace(point, intercept=np.array([intercept])), gap


def _active_set_cost(terms: Kinked, u: np.ndarray) -> float:
    bound, size = np.count_nonzero((u == terms.low) | (u == terms.high)), len(u)
    if 8 * size**2 > CACHE_BYTES or bound > size / 4:
        return np.inf
    return size**3 / 90 + size**2 * (5 + bound / 5) + 1e6


def _active_set(
    matrix: KernelMatrix, terms: Kinked, point: Expansion, rows: np.ndarray
) -> np.ndarray:
    """The dual's maximum in these rows, by primal-dual active sets on one Cholesky factor.

    It ends SMO's slow linear convergence. If the sets do not settle, nothing moves.
    """
    u, own, block = point.coef[:, 0].copy(), terms.take(rows), matrix.block(rows, rows)
    below, above = own.low - u[rows], own.high - u[rows]
    solve = cholesky_solver(block, _PROXIMAL * block.diagonal())
    base, sums = solve(np.stack([own.y - point.score[rows, 0], np.ones(len(rows))], axis=1)).T
    side, inverse = (above == 0) * 1 - (below == 0), dict[int, np.ndarray]()
    for _ in range(_SETS):
        held = np.flatnonzero(side)
        if len(held) > len(rows) / 2:
            break
        if new := [row for row in held.tolist() if row not in inverse]:
            units = np.arange(len(rows))[:, None] == np.array(new)
            inverse.update(zip(new, solve(units.astype(float)).T, strict=True))
        # Each held coefficient is a constraint, as is the sum: their Schur complement is small.
        answers = np.array([inverse[row] for row in held.tolist()] + [sums] * terms.intercept)
        answers = answers.reshape(-1, len(rows))
        schur, missed = answers[:, held], base[held] - np.where(side > 0, above, below)[held]
        if terms.intercept:
            schur, missed = np.column_stack([schur, answers.sum(1)]), np.append(missed, base.sum())
        residual = cholesky_solver(schur.copy(), 0.0)(missed) if len(missed) else missed
        step = base - residual @ answers
        wanted = (step > above) * 1 - (step < below)
        wanted[held] = side[held] * (side[held] * residual[: len(held)] > 0)
        if np.array_equal(wanted, side):
            u[rows] = np.where(side > 0, own.high, np.where(side < 0, own.low, u[rows] + step))
            return terms.feasible(u)
        side = wanted
    return u


def _shrunk(
    matrix: KernelMatrix, terms: Kinked, u: np.ndarray, residual: np.ndarray, active: np.ndarray,
    tolerance: float, work: float,
) -> tuple[np.ndarray, int, float, bool]:  # fmt: skip
    """New coefficients by ``_smo``: on the ``active`` rows alone, if they are few."""
    u = u.copy()
    if not 0 < len(active) < 0.6 * matrix.size:
        return u, *_smo(matrix, terms, u, residual, tolerance, work)
    own = u[active]
    outcome = _smo(matrix.take(active), terms.take(active), own, residual[active], tolerance, work)
    u[active] = own
    return u, *outcome


def _smo(
    matrix: KernelMatrix, terms: Kinked, u: np.ndarray, residual: np.ndarray, tolerance: float,
    work: float,
) -> tuple[int, float, bool]:  # fmt: skip
    """Decomposition (Joachims, 1999), in place: steps, their cost, and whether it was too slow.

    Costs are modelled nanoseconds, so that a result never depends on a clock.
    """
    from predlearn.linear.kernels import loops

    ascend = loops.ascend_in_pairs if terms.intercept else loops.ascend_singly
    size, steps, spent, last = matrix.size, 0, 0.0, np.zeros(0, int)
    while True:
        rise, fall, violation = terms.violation(u, residual)
        if not violation > tolerance:
            return steps, spent, False
        free = np.count_nonzero(np.minimum(rise, fall) > -np.inf)
        by_multipliers = 40 * (free**3 / 80 + 5 * free**2 + (300 + free / 2) * size + 5e5)
        most = _MAX_PASSES * size**2 * matrix.entry_cost
        if work + spent > (by_multipliers if free <= MAX_ORDER else most):
            return steps, spent, True
        rows = np.arange(size)
        if size > 2 * _WORKING_SET:
            # Keeping the last violators stops the sets from undoing each other's work.
            count = _WORKING_SET // 4 if len(last) else _WORKING_SET // 2
            rise[last] = fall[last] = -np.inf
            chosen = np.zeros(size, bool)
            for side in (rise, fall):
                chosen[np.argpartition(side, -count)[-count:]] = True
            new, chosen[last] = np.flatnonzero(chosen), True
            rows, last = np.flatnonzero(chosen), new
        own, block = u[rows], matrix.block(rows, rows, matrix.dtype)
        inner = max(tolerance, violation * (_INNER if len(rows) < size else 0.0))
        bounds = terms.low[rows], terms.high[rows]
        taken = ascend(block, own, residual[rows], *bounds, inner, 10 * len(rows))
        moved = np.flatnonzero(own != u[rows])
        residual -= matrix.combine(rows[moved], (own - u[rows])[moved, None])[:, 0]
        u[rows], steps = own, steps + taken
        spent += 3 * len(rows) * (1.5 * taken + len(rows) / 2) + 2e5
        spent += size * (20 + len(moved) * matrix.entry_cost)


def _multipliers(
    matrix: KernelMatrix, terms: Kinked, point: Expansion, stiffness: float
) -> tuple[Expansion, int]:
    """One round of the method of multipliers: semismooth Newton steps on the smoothed terms."""
    anchor, system = point.coef, NewtonSystem(matrix, terms.intercept, 1024)
    y, low, high = terms.y[:, None], terms.low[:, None], terms.high[:, None]
    curvature = Curvature(torch.ones(len(y), dtype=torch.float64), nonnegative=True)

    def slope_at(score: np.ndarray) -> np.ndarray:
        return -(anchor + stiffness * (y - score)).clip(low, high)

    def sides(score: np.ndarray) -> np.ndarray:
        return (slope_at(score) == -high) * 1 - (slope_at(score) == -low)

    for taken in range(1, _STEPS + 1):  # noqa: B007
        wanted = anchor + stiffness * (y - point.score)
        outside = np.where(high > low, np.maximum(low - wanted, wanted - high), np.inf)[:, 0]
        # The intercept needs some curvature, so the nearest row counts even if it is outside.
        band = outside <= max(0.0, outside.min())
        root = Root(curvature, band * stiffness)
        tolerance = 1e-3 * float(np.linalg.norm(root.solve(point.coef + slope_at(point.score))))
        [step] = matrix.run([system.step(point, slope_at(point.score), root, tolerance)])
        # If no row changes sides, the quadratic model was exact.
        solved = np.array_equal(sides(point.score + step.score), sides(point.score))
        size = 1.0 if solved else line_search(point, step, slope_at)
        point = point.plus(step, size)
        if solved or not size:
            break
    # The step's own coefficients are free of the rounding error that the stiffness magnifies.
    side = sides(point.score)
    u = np.where(side > 0, high, np.where(side < 0, low, point.coef))[:, 0]
    return _moved(matrix, point, terms.feasible(u)), taken
