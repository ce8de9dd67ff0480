"""The augmented Lagrangian method (of multipliers) for a two-sloped loss with a ridge.

Its semismooth Newton steps involve only the rows near the kink, and it gains from a warm start.
An interior point method does neither. The steps are many and short, so this runs in NumPy.
"""

from collections.abc import Callable
from functools import cached_property
from typing import Protocol

import numpy as np
import torch
from scipy.linalg.lapack import dpotrf, dpotrs

from predlearn.linalg.design import Design
from predlearn.linear.solvers.piecewise import Piecewise, Scales, dual_error_cost

#: Steps after which a dense problem is handed to the interior point method.
MULTIPLIER_STEPS = 150
#: The width of the rounded kink, in typical residuals: from cold, from warm, and at the least.
_COLD, _WARM, _NARROWEST = 1.0, 0.3, 1e-6
#: How far it narrows after a round of one step. A round of more steps narrows it less.
_NARROWING = 0.1
#: Entries up to which a design is copied, so that its products need no corrections.
_COPIED = 2**23
#: The lengths between which a line search looks.
_ENDS = np.array([0.0, 2.0])

type Product = Callable[[np.ndarray], np.ndarray]


class System(Protocol):
    """What gives the Newton steps: a ``BandSystem``, or its like for another kind of design."""

    @property
    def design(self) -> Design:
        """The design whose products are used."""

    def solve(
        self, diagonal: np.ndarray, band: np.ndarray, rho: np.ndarray, right: np.ndarray,
        damping: float,
    ) -> np.ndarray:  # fmt: skip
        """As ``BandSystem.solve``."""


class BandSystem:
    """Solves ``diag(diagonal) + Z.T @ diag(rho) @ Z`` for a band of the rows of ``Z``.

    ``rho`` is each row's penalty parameter in the augmented Lagrangian. The system serves every
    ``diagonal`` that is a multiple of ``ridge`` (p,).
    """

    def __init__(self, design: Design, ridge: np.ndarray) -> None:
        self.design = Design(design.dense()) if design.rows * design.width <= _COPIED else design
        self.ridge, self.free = ridge, np.flatnonzero(ridge == 0)
        self._variance = np.divide(1, ridge, out=np.zeros_like(ridge), where=ridge > 0)

    def serves(self, diagonal: np.ndarray) -> bool:
        """Whether ``diagonal`` is a multiple of ``ridge``."""
        return np.allclose(diagonal / diagonal.max(), self.ridge / self.ridge.max(), 1e-12, 0)

    def solve(
        self, diagonal: np.ndarray, band: np.ndarray, rho: np.ndarray, right: np.ndarray,
        damping: float,
    ) -> np.ndarray:  # fmt: skip
        """The solution (p,). ``damping`` stands in for the ``diagonal`` of unpenalized columns."""
        rows, free = self._rows(band), self.free
        if not 0 < len(band) < 0.9 * self.design.width:
            rows *= np.sqrt(rho)[:, None]
            return _solved(rows.T @ rows, np.where(diagonal > 0, diagonal, damping), right)
        # Woodbury's identity leaves a system with one equation for each row of the band.
        ratio = diagonal.max() / self.ridge.max()
        alone, border = right * self._variance, rows[:, free]
        sides = np.concatenate([(rows @ alone)[:, None], ratio * border], 1)
        duals = _solved(self._inner_products(band, rows), ratio / rho, sides)
        dual, own = duals[:, 0], right[free]
        if len(free):
            own = _solved(border.T @ duals[:, 1:], damping, own - dual @ border)
            dual = dual + duals[:, 1:] @ own
        step = (alone - dual @ rows * self._variance) / ratio
        step[free] = own
        return step

    def _rows(self, band: np.ndarray) -> np.ndarray:
        if self.design.is_held:
            return self.design.matrix.numpy().take(band, 0)
        return self.design.dense(torch.from_numpy(band)).numpy()

    def _inner_products(self, band: np.ndarray, rows: np.ndarray) -> np.ndarray:
        if self.design.rows <= 3 * self.design.width:
            return self._kernel.take(band, 0).take(band, 1)
        scaled = rows * np.sqrt(self._variance)
        return scaled @ scaled.T

    @cached_property
    def _kernel(self) -> np.ndarray:
        return self.design.row_gram(torch.from_numpy(np.sqrt(self._variance))).numpy()


def _solved(matrix: np.ndarray, diagonal: np.ndarray | float, right: np.ndarray) -> np.ndarray:
    """``matrix`` is symmetric, and is used up. Without a factor, the solution is NaN."""
    matrix.flat[:: len(matrix) + 1] = matrix.diagonal() + diagonal
    factor, failed = dpotrf(matrix.T, lower=1, overwrite_a=1, clean=0)
    return right * np.nan if failed else dpotrs(factor, right, lower=1)[0]


@np.errstate(all="ignore")
def multipliers(
    problem: Piecewise, system: System, theta: np.ndarray, dual: np.ndarray | None,
    scales: Scales, goal: float, max_iterations: int, reach: float = 1.0,
) -> tuple[np.ndarray, np.ndarray, int, bool]:  # fmt: skip
    """Parameters (p,), duals (n,), the number of steps and whether they reached the ``goal``.

    It takes one sum, whose rows lie within about ``reach`` typical residuals of the kink.

    The kink is rounded, and shifted by the duals. Once Newton steps have nearly minimized that
    smooth problem, its slopes become the duals, and the rounding narrows.
    """
    design, y, diagonal = system.design, problem.y.numpy(), 2 * problem.ridge[0].numpy()
    low, high = problem.low[0].numpy(), problem.high[0].numpy()

    times, transposed_times = _products(design)
    width = reach * (_COLD if dual is None else _WARM)
    dual = np.zeros_like(y) if dual is None else dual
    residual, rho = y - times(theta), (high - low) / (width * scales.spread)
    steps, round_start, decrement = 0, 0, np.inf
    while True:
        trial = dual + rho * residual
        slope = np.minimum(np.maximum(trial, low), high)
        risk = np.maximum(low * residual, high * residual).sum()
        allowed = goal * max(risk + diagonal @ theta**2 / 2, scales.floor)
        gap, change = risk - slope @ residual, slope - dual
        # Multiplier update, once the inner problem is solved well enough.
        if gap > allowed / 2 and decrement <= 0.3 * change @ (change / (rho + 1e-300)):
            width = max(_NARROWEST, width * _NARROWING ** (1 / (steps - round_start)))
            dual, rho = slope, (high - low) / (width * scales.spread)
            round_start, decrement = steps, np.inf
            continue
        descent = transposed_times(slope) - diagonal * theta
        if gap <= allowed:
            radius = torch.from_numpy(np.abs(theta - scales.origin.numpy()[:, 0]) + scales.spread)
            gap += float(dual_error_cost(torch.from_numpy(descent), problem.ridge[0], radius))
        if gap <= allowed or steps >= max_iterations:
            return theta, slope, steps, gap <= allowed
        # Semismooth Newton step: only rows whose trial dual is inside its bounds have curvature.
        [band] = ((low < trial) & (trial < high)).nonzero()
        step = system.solve(diagonal, band, rho[band], descent, 1e-9 * rho.max())
        shift, decrement = times(step), descent @ step
        if not 0 <= decrement < np.inf:
            return theta, slope, steps, False
        rate, curvature = rho * shift, diagonal @ step**2
        [rows] = (slope != np.minimum(np.maximum(trial - 2 * rate, low), high)).nonzero()
        bounds = (trial - high)[rows], (trial - low)[rows]
        length = _line_minimum(*bounds, rate[rows], shift[rows], decrement, curvature)
        theta, residual, steps = theta + length * step, residual - length * shift, steps + 1
        # A whole step that meets no kink ends at the minimum.
        decrement *= abs(1 - length) > 1e-9


def _products(design: Design) -> tuple[Product, Product]:
    """``Z @ vector`` and ``Z.T @ vector``; of a matrix held whole, without torch's calls."""
    if design.is_held:
        matrix = design.matrix.numpy()
        return matrix.dot, matrix.T.dot

    def on_vectors(method: Callable[[torch.Tensor], torch.Tensor]) -> Product:
        return lambda vector: method(torch.from_numpy(vector[:, None])).numpy()[:, 0]

    return on_vectors(design.matvec), on_vectors(design.rmatvec)


def _line_minimum(
    above_high: np.ndarray, above_low: np.ndarray, rate: np.ndarray, shift: np.ndarray,
    decrement: float, curvature: float,
) -> float:  # fmt: skip
    """The exact minimum along a step, up to twice its length.

    The derivative starts at ``-decrement``. It rises by ``curvature``, and by ``rate * shift`` for
    each row while ``length * rate`` lies between its ``above_high`` and ``above_low``.
    """
    first, second, rises = above_high / rate, above_low / rate, rate * shift
    times = np.concatenate([_ENDS, np.minimum(first, second), np.maximum(first, second)])
    order = np.minimum(np.maximum(times, 0.0, out=times), 2.0, out=times).argsort()
    times, changes = times[order], np.concatenate([(curvature, 0.0), rises, -rises])[order]
    gains = np.zeros(len(times))
    (changes.cumsum()[:-1] * (times[1:] - times[:-1])).cumsum(out=gains[1:])
    return float(np.interp(decrement, gains, times))
