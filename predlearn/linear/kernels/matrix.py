"""Products with a kernel matrix, of which no more than a fixed number of bytes is ever held."""

import math
import threading
from collections.abc import Callable, Generator, Sequence
from typing import Any

import numpy as np
import torch
from scipy.linalg import solve_triangular
from scipy.linalg.lapack import dpstrf
from scipy.spatial.distance import cdist

from predlearn.hypotheses.kernel import FAR, Kernel
from predlearn.linalg.threads import map_blocks, slices

#: Kernel rows are kept up to this size. Further ones are computed whenever they are needed.
CACHE_BYTES = 2**29
#: The rows and columns of a block that stays in the processor's cache.
_ROWS, _COLUMNS = 128, 1024
#: The rows of a band of the upper triangle, and the shares in which bands go to the cores.
_BAND, _SHARES = 256, 16
#: Entries from which work is shared among the cores.
_SHARED = 2**20
#: With fewer rows, float32 saves less than its refinement costs.
_SINGLE_ROWS = 1500
#: Refinement gains about three digits a round while curvature * sqrt(rows) is below this.
_SINGLE_CONDITION = 3e4
#: Squared norms past which distances by inner products lose too many digits.
_FAR = {np.float32: 1e2, np.float64: FAR}
_CPU = torch.zeros(0)

#: A computation that yields each ``coef`` for which it needs ``K @ coef``, and is sent that.
type Task[T] = Generator[np.ndarray, np.ndarray, T]


class KernelMatrix:
    """``k(z_i, z_j)`` for standardized ``points`` (n, d), in float32 where that is enough."""

    def __init__(self, kernel: Kernel, points: np.ndarray, dtype: type = np.float64) -> None:
        assert kernel.gamma is not None
        self.kernel, self.points, self.size = kernel, points, len(points)
        ones = np.ones((len(points), 1))
        if kernel.kernel == "rbf":
            # One product gives the whole exponent, in base 2, whose power is the fastest.
            self._scaled = z = points * math.sqrt(kernel.gamma / math.log(2))
            squares = np.square(z).sum(1, keepdims=True)
            self._squares = squares[:, 0]
            sides = np.hstack([2 * z, -squares, ones]), np.hstack([z, ones, -squares])
        elif kernel.kernel == "polynomial":
            sides = np.hstack([kernel.gamma * points, ones]), np.hstack([points, ones])
        else:
            sides = points, points
        self.diagonal = kernel.diagonal(torch.from_numpy(points)).numpy()
        self._sides = {np.float64: sides}
        self._nystrom: dict[int, tuple[np.ndarray, np.ndarray]] = {}
        self._lock = threading.Lock()
        self._use(dtype)

    def _use(self, dtype: type) -> None:
        self.dtype, size = dtype, self.size
        if dtype not in self._sides:
            self._sides[dtype] = tuple(side.astype(dtype) for side in self._sides[np.float64])  # type: ignore[index,assignment]
        capacity = min(size, CACHE_BYTES // (size * np.dtype(dtype).itemsize))
        # Pages take memory only once a row is written to them.
        self._cache: np.ndarray = np.empty((capacity, size), dtype)
        self._slot, self._filled = np.full(size, -1), 0

    def suit(self, curvature: float) -> None:
        """Take the precision for a problem in which a row's loss has at most this curvature."""
        bounded = self.kernel.kernel == "rbf" and self._squares.max() < 1e30
        easy = curvature * math.sqrt(self.size) < _SINGLE_CONDITION
        dtype = np.float32 if bounded and easy and self.size > _SINGLE_ROWS else np.float64
        if dtype is not self.dtype:
            self._use(dtype)

    def take(self, rows: np.ndarray) -> "KernelMatrix":
        """The matrix of these rows alone."""
        return KernelMatrix(self.kernel, self.points[rows], self.dtype)

    @property
    def entry_cost(self) -> float:
        """About the nanoseconds of a product for each entry, to weigh methods without a clock."""
        held = len(self._cache) / self.size
        return min(0.2 * held + 1.2 * (1 - held), 0.8) * np.dtype(self.dtype).itemsize / 4

    def block(
        self, rows: np.ndarray | slice, columns: np.ndarray | slice, dtype: type = np.float64,
        out: np.ndarray | None = None,
    ) -> np.ndarray:  # fmt: skip
        """These entries, computed anew."""
        left, right = self._sides[dtype]  # type: ignore[index]
        values = np.matmul(left[rows], right[columns].T, out=out)
        if self.kernel.kernel == "polynomial":
            torch.from_numpy(values).pow_(self.kernel.degree)
        elif self.kernel.kernel == "rbf":
            if len(down := np.flatnonzero(self._squares[rows] > _FAR[dtype])):  # type: ignore[index]
                across = np.flatnonzero(self._squares[columns] > _FAR[dtype])  # type: ignore[index]
                far = self._scaled[rows][down], self._scaled[columns][across]
                values[np.ix_(down, across)] = -cdist(*far, "sqeuclidean")
            torch.from_numpy(values).exp2_()
        return values

    def hold(self, rows: np.ndarray) -> None:
        """Keep these rows, as far as there is room. Threads may share a matrix that holds all."""
        new = rows[self._slot[rows] < 0][: len(self._cache) - self._filled]
        if len(new) == 0:
            return
        place = self._cache[self._filled : self._filled + len(new)]

        def fill(part: slice) -> None:
            self.block(new[part], slice(None), self.dtype, place[part])

        _each(fill, slices(len(new), max(32, 2**18 // self.size)), place.size)
        self._slot[new] = np.arange(self._filled, self._filled + len(new))
        self._filled += len(new)

    def times(self, coef: np.ndarray, exact: bool = False) -> np.ndarray:
        """``K @ coef`` (n, c), from the rows whose coefficients are not 0; ``exact`` in float64."""
        rows = np.flatnonzero(coef.any(1))
        return self.combine(rows, coef[rows], exact)

    def run[T](self, tasks: Sequence[Task[T]]) -> list[T]:
        """What the tasks return. They advance together, so one pass serves a product of each."""
        results: dict[int, T] = {}
        answers: dict[int, Any] = dict.fromkeys(range(len(tasks)))
        while True:
            asked = {}
            for place, answer in answers.items():
                try:
                    asked[place] = tasks[place].send(answer)
                except StopIteration as end:
                    results[place] = end.value
            if not asked:
                return [results[place] for place in range(len(tasks))]
            ends = np.cumsum([coef.shape[1] for coef in asked.values()])[:-1]
            products = np.hsplit(self.times(np.hstack(list(asked.values()))), ends)
            answers = dict(zip(asked, products, strict=True))

    def combine(self, rows: np.ndarray, coef: np.ndarray, exact: bool = False) -> np.ndarray:
        """``K[:, rows] @ coef`` (n, c)."""
        result = np.zeros((coef.shape[1], self.size))
        dtype = np.float64 if exact else self.dtype
        # Targets may have units that float32 cannot hold.
        unit = np.abs(coef).max(0, initial=1e-300)
        coef = (coef / unit).astype(dtype)
        if dtype is self.dtype:
            self.hold(rows)
        # Half of all entries may be fewer than those of the rows that are not held.
        if dtype is self.dtype and np.count_nonzero(self._slot[rows] < 0) <= 0.6 * self.size:
            held = self._slot[rows] >= 0
            self._add_held(self._slot[rows[held]], coef[held], result)
            rows, coef = rows[~held], coef[~held]

        def add(columns: slice) -> None:
            for part in slices(len(rows), _ROWS):
                result[:, columns] += coef[part].T @ self.block(rows[part], columns, dtype)

        if len(rows) > 0.6 * self.size:
            result += self._by_symmetry(rows, coef)
        elif len(rows):
            _each(add, slices(self.size, _COLUMNS), len(rows) * self.size)
        return result.T * unit

    def _by_symmetry(self, rows: np.ndarray, coef: np.ndarray) -> np.ndarray:
        """The product (c, n) from the upper triangle, each block of which serves twice."""
        dense, bands = np.zeros((coef.shape[1], self.size), coef.dtype), slices(self.size, _BAND)
        dense[:, rows] = coef.T

        def add(share: slice) -> np.ndarray:
            result = np.zeros(dense.shape)
            for band in bands[share]:
                result[:, band] += dense[:, band] @ self.block(band, band, coef.dtype.type)
                for first in range(band.stop, self.size, 2 * _BAND):
                    columns = slice(first, first + 2 * _BAND)
                    values = self.block(band, columns, coef.dtype.type)
                    result[:, columns] += dense[:, band] @ values
                    result[:, band] += (values @ dense[:, columns].T).T
            return result

        shares = [slice(first, None, _SHARES) for first in range(min(_SHARES, len(bands)))]
        return np.sum(_each(add, shares, self.size**2), axis=0)

    def _add_held(self, slots: np.ndarray, coef: np.ndarray, result: np.ndarray) -> None:
        cache, entries = self._cache[: self._filled], len(slots) * self.size
        halves = slices(self.size, -(-self.size // 2) if entries >= _SHARED else self.size)
        if coef.shape[1] == 1 and 0 < len(slots) < 0.6 * len(cache):
            from predlearn.linear.kernels.loops import add_rows

            def add(part: slice) -> None:
                add_rows(cache, slots, coef[:, 0].copy(), part.start, result[0, part])

            _each(add, halves, entries)
        elif len(slots):
            dense = np.zeros((coef.shape[1], len(cache)), cache.dtype)
            dense[:, slots] = coef.T
            parts = slices(len(cache), 1024)
            result += sum(_each(lambda part: np.dot(dense[:, part], cache[part]), parts, entries))

    def nystrom(self, rank: int) -> tuple[np.ndarray, np.ndarray]:
        """Ones beside ``L`` (n, at most ``rank``), and the small diagonal of ``K - L @ L.T``."""
        with self._lock:
            if rank not in self._nystrom:
                # A preconditioner changes no answer, so its rows need not follow the fit's seed.
                rows = np.random.default_rng(0).permutation(self.size)[:rank]
                inner = self.block(rows, rows)
                factor, order, found, _ = dpstrf(inner.T, 1e-11 * inner.diagonal().max(), lower=1)
                rows, lower = rows[order[:found] - 1], np.asfortranarray(factor[:found, :found])
                basis = np.ones((self.size, 1 + found))

                def fill(part: slice) -> None:
                    values = self.block(part, rows).T
                    basis[part, 1:] = solve_triangular(lower, values, 0, True, check_finite=False).T

                _each(fill, slices(self.size, _COLUMNS), basis.size)
                missed = self.diagonal - np.vecdot(basis[:, 1:], basis[:, 1:])
                self._nystrom[rank] = basis, missed.clip(0.0)
            return self._nystrom[rank]


def _each[T](visit: Callable[[slice], T], parts: list[slice], entries: int) -> list[T]:
    return map_blocks(visit, parts, _CPU) if entries >= _SHARED else list(map(visit, parts))
