"""The lasso on a quadratic model, solved exactly by keeping a factor of its active set.

The model is small and the steps are many, so this runs in NumPy whatever holds the rows.
"""

import numpy as np
from scipy.linalg.lapack import dpotrf, dtpqrt, dtrtrs

_largest = np.maximum.reduce


class ActiveSet:
    """Minimizes ``gradient @ d + d @ hessian @ d / 2 + absolute @ abs(origin + d)``.

    The solution ``theta`` and its factor carry over from one ``absolute`` to the next, which is
    what makes a path cheap. ``hessian`` may give way to one that has it as its leading block.
    """

    def __init__(self, hessian: np.ndarray) -> None:
        self.hessian = hessian
        self._active = np.zeros(0, dtype=np.intp)
        self._upper = np.zeros((0, 0), order="F")
        # Diagonal jitter lets a dependent column enter: its long step drives another one to 0.
        self._jitter = 1e-12

    def expand_at(self, origin: np.ndarray, gradient: np.ndarray, free: np.ndarray) -> None:
        """Start from ``origin``. ``free`` marks the entries whose ``absolute`` is 0."""
        self._origin, self._first_gradient = origin, gradient
        self.theta, self.gradient = origin.copy(), gradient
        self._sign = np.where(free, 0.0, np.sign(origin))
        support = (origin != 0) | free
        self._remove(~support[self._active])
        support[self._active] = False
        self._append(np.flatnonzero(support))

    def minimize(self, absolute: np.ndarray, tolerance: float) -> float:
        """Move ``theta`` to the minimum; the result is its largest violation of optimality."""
        entering, stalls = self._active[:0], 0
        for _ in range(100 + 10 * len(self.theta)):
            self._minimize_on_active_set(absolute)
            self.gradient = self._first_gradient + self.hessian @ (self.theta - self._origin)
            excess = np.abs(self.gradient + absolute * self._sign)
            left = _largest(excess[self._active], initial=0.0)
            excess -= absolute
            excess[self._active] = 0.0
            # If all the entries that entered have left again, rounding error is at work.
            stalls = 0 if np.count_nonzero(self.theta[entering]) else stalls + 1
            entering = (excess > tolerance).nonzero()[0]
            if stalls > 5 or (len(entering) == 0 and left <= tolerance):
                break
            most = 1 if stalls > 2 else max(10, len(self._active) // 2)
            if len(entering) > 1:
                gains = excess[entering] ** 2 / (self.hessian.diagonal()[entering] + 1e-300)
                entering = entering[(-gains).argsort()[:most]]
            self._sign[entering] = -np.sign(self.gradient[entering])
            self._append(entering)
        return float(max(left, _largest(excess, initial=0.0)))

    def gain(self) -> float:
        """How far the smooth part at ``theta`` lies above its value at the origin."""
        return float((self._first_gradient + self.gradient) @ (self.theta - self._origin)) / 2

    def _minimize_on_active_set(self, absolute: np.ndarray) -> None:
        """Minimize over the active entries at their signs, dropping those that reach 0."""
        theta, sign = self.theta, self._sign
        right = (self.gradient + absolute * sign)[self._active]
        while len(active := self._active):
            upper = self._upper[:, : len(active)]
            step = dtrtrs(upper, dtrtrs(upper, right, trans=1)[0])[0]
            current = theta[active]
            target = current - step
            crossing = sign[active] * target < 0
            if not np.count_nonzero(crossing):
                theta[active] = target
                return
            reach = current[crossing] / step[crossing]
            length = reach.min()
            crossing[crossing] = reach <= length * (1 + 1e-12)
            theta[active] = current - length * step
            theta[active[crossing]] = sign[active[crossing]] = 0.0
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
        corner = rows.take(new, axis=1)
        corner.flat[:: len(new) + 1] += self._jitter * corner.diagonal() + 1e-290
        if size:
            edge = dtrtrs(self._upper[:, :size], rows.take(self._active, axis=1).T, trans=1)[0]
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
