"""The compiled loops of sequential minimal optimization. Importing this loads numba."""

import numpy as np

from predlearn.linalg.compiled import compiled

#: Stands in for the curvature along a pair of equal rows.
_FLAT = 1e-13


@compiled(error_model="numpy")
def add_rows(
    cache: np.ndarray, slots: np.ndarray, coef: np.ndarray, first: int, result: np.ndarray
) -> None:
    """Add ``coef @ cache[slots]``, from the column ``first`` on, to ``result``."""
    for place in range(len(slots)):
        row, factor = cache[slots[place], first:], np.float64(coef[place])
        for column in range(len(result)):
            result[column] += factor * row[column]


@compiled(error_model="numpy")
def ascend_in_pairs(
    kernel: np.ndarray, u: np.ndarray, residual: np.ndarray, low: np.ndarray, high: np.ndarray,
    tolerance: float, most: int,
) -> int:  # fmt: skip
    """SMO with the second-order choice of pairs of Fan, Chen and Lin (2005), in place."""
    size = len(u)
    diagonal, gains = np.empty(size), np.empty(size)
    # Infinite where a coefficient is at that bound, which spares the loops a branch.
    at_high, at_low = np.empty(size), np.empty(size)
    for k in range(size):
        diagonal[k] = kernel[k, k]
        at_high[k], at_low[k] = 0.0 if u[k] < high[k] else np.inf, 0.0 if u[k] > low[k] else np.inf
    for step in range(most):
        i, top, bottom = 0, -np.inf, np.inf
        for k in range(size):
            if residual[k] - at_high[k] > top:
                i, top = k, residual[k]
            bottom = min(bottom, residual[k] + at_low[k])
        if top - bottom <= tolerance:
            return step
        first, own = kernel[i], diagonal[i]
        for k in range(size):
            rise = top - residual[k]
            curvature = max(own + diagonal[k] - 2 * first[k], _FLAT * own + 1e-300)
            gains[k] = rise * abs(rise) / curvature - at_low[k]
        j, best = 0, -np.inf
        for k in range(size):
            if gains[k] > best:
                j, best = k, gains[k]
        curvature = max(own + diagonal[j] - 2 * first[j], _FLAT * own + 1e-300)
        up, down = high[i] - u[i], u[j] - low[j]
        move = min((top - residual[j]) / curvature, up, down)
        u[i] = high[i] if move == up else u[i] + move
        u[j] = low[j] if move == down else u[j] - move
        for k in (i, j):
            at_high[k] = 0.0 if u[k] < high[k] else np.inf
            at_low[k] = 0.0 if u[k] > low[k] else np.inf
        second = kernel[j]
        for k in range(size):
            residual[k] -= move * (first[k] - second[k])
    return most


@compiled(error_model="numpy")
def ascend_singly(
    kernel: np.ndarray, u: np.ndarray, residual: np.ndarray, low: np.ndarray, high: np.ndarray,
    tolerance: float, most: int,
) -> int:  # fmt: skip
    """Greedy coordinate ascent, in place: without an intercept, no constraint ties ``u``."""
    for step in range(most):
        i, worst = 0, 0.0
        for k in range(len(u)):
            own = residual[k]
            if abs(own) > worst and (u[k] < high[k] if own > 0 else u[k] > low[k]):
                i, worst = k, abs(own)
        if 2 * worst <= tolerance:
            return step
        row = kernel[i]
        new = min(max(u[i] + residual[i] / max(row[i], 1e-300), low[i]), high[i])
        move, u[i] = new - u[i], new
        for k in range(len(u)):
            residual[k] -= move * row[k]
    return most
