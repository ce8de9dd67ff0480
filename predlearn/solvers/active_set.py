"""The lasso on a quadratic model, solved exactly by keeping a factor of its active set.

The model is small and the steps are many, so this runs in NumPy whatever holds the rows.
"""

import numpy as np
from scipy.linalg.lapack import dpotrf, dtpqrt, dtrtrs


class ActiveSet:
    """Minimizes ``gradient @ d + d @ hessian @ d / 2 + absolute @ abs(theta + d)``.

    The factor carries over from one call to the next, which is what makes a path cheap.
    ``hessian`` may be replaced by one that has it as its leading block.
    """

    def __init__(self, hessian: np.ndarray) -> None:
        self.hessian = hessian
        self._active = np.zeros(0, dtype=np.intp)
        self._upper = np.zeros((0, 0), order="F")
        # With this on its diagonal, a dependent column makes a long step that swaps it in.
        self._jitter = 1e-12

    def minimize(
        self, theta: np.ndarray, gradient: np.ndarray, absolute: np.ndarray, tolerance: float
    ) -> np.ndarray:
        """The minimizer, whose optimality conditions hold to within ``tolerance``."""
        theta, sign = theta.copy(), np.sign(theta)
        support = (theta != 0) | (absolute == 0)
        self._remove(~support[self._active])
        support[self._active] = False
        self._append(np.flatnonzero(support))
        entering, stalls = np.zeros(0, dtype=np.intp), 0
        for _ in range(100 + 10 * len(theta)):
            before = theta.copy()
            self._settle(theta, sign, gradient, absolute)
            gradient = gradient + self.hessian @ (theta - before)
            excess = np.abs(gradient) - absolute
            excess[self._active] = 0.0
            # Entries that all fall out again mean that rounding has taken over.
            stalls = 0 if theta[entering].any() else stalls + 1
            entering = np.flatnonzero(excess > tolerance)
            left = np.abs(gradient + absolute * sign)[self._active].max(initial=0.0)
            if stalls > 5 or (len(entering) == 0 and left <= tolerance):
                break
            room = 1 if stalls > 2 else max(10, len(self._active) // 2)
            if len(entering) > 1:
                gains = excess[entering] ** 2 / (self.hessian.diagonal()[entering] + 1e-300)
                entering = entering[np.argsort(-gains)[:room]]
            sign[entering] = -np.sign(gradient[entering])
            self._append(entering)
        return theta

    def _settle(
        self, theta: np.ndarray, sign: np.ndarray, gradient: np.ndarray, absolute: np.ndarray
    ) -> None:
        """Minimize over the active entries at their signs, dropping those that reach 0."""
        right = -(gradient + absolute * sign)[self._active]
        while len(active := self._active):
            upper = self._upper[:, : len(active)]
            step = dtrtrs(upper, dtrtrs(upper, right, trans=1)[0])[0]
            current = theta[active]
            crossing = (sign[active] * (current + step) < 0) & (absolute[active] > 0)
            if not crossing.any():
                theta[active] += step
                return
            reach = -current[crossing] / step[crossing]
            length = reach.min()
            crossing[crossing] = reach <= length * (1 + 1e-12)
            theta[active] = np.where(crossing, 0.0, current + length * step)
            right = (1 - length) * right[~crossing]
            self._remove(crossing)

    def _append(self, new: np.ndarray) -> None:
        size, total = len(self._active), len(self._active) + len(new)
        if total == size:
            return
        if total > len(self._upper):
            larger = np.zeros((total + total // 4 + 16,) * 2, order="F")
            larger[:size, :size] = self._upper[:size, :size]
            self._upper = larger
        rows = self.hessian[new]
        corner = rows[:, new]
        corner.flat[:: len(new) + 1] += self._jitter * corner.diagonal() + 1e-290
        if size:
            edge = dtrtrs(self._upper[:, :size], rows[:, self._active].T, trans=1)[0]
            self._upper[:size, size:total] = edge
            corner -= edge.T @ edge
        self._upper[size:total, size:total], failed = dpotrf(corner)
        self._active = np.concatenate([self._active, new])
        if failed and self._jitter < 1:
            self._jitter *= 100
            everything, self._active = self._active, self._active[:0]
            self._append(everything)

    def _remove(self, gone: np.ndarray) -> None:
        if not gone.any():
            return
        first, size = int(gone.argmax()), len(self._active)
        tail = first + np.flatnonzero(~gone[first:])
        self._active = self._active[~gone]
        if len(tail) == 0:
            return
        columns = self._upper.T[tail, :size]
        triangle, spill = columns.take(tail, axis=1).T, columns[:, gone].T
        end = first + len(tail)
        self._upper[:first, first:end] = columns[:, :first].T
        block = min(len(tail), 8)
        self._upper[first:end, first:end] = dtpqrt(0, block, triangle, spill, overwrite_a=1)[0]
