"""The Hessian of a linear objective's risk: whole, from a sample of rows, or never formed."""

from collections.abc import Callable
from functools import reduce

import torch
from torch import Tensor

from predlearn.linalg.design import Design
from predlearn.linalg.factors import Cholesky, Pencil
from predlearn.linalg.threads import slices, sum_blocks
from predlearn.linear.problem import LinearProblem, Point
from predlearn.losses.curvature import Curvature

#: Parameters beyond which a Hessian is not formed.
MAX_ORDER = 3000
#: The rows of a first sample: for each column, and at the least.
_PER_COLUMN, _FEWEST = 80, 1000
#: Rows times squared columns, up to which the Gram matrices of all classes are one product.
_PAIR_ENTRIES = 2**22

Inverse = Callable[[Tensor], Tensor]


class HessianEstimate:
    """Estimates the risk's Hessian during one run of a solver; ``refine`` makes it more exact."""

    def __init__(self, problem: LinearProblem) -> None:
        self.problem = problem
        design = problem.design
        self.order = design.width * problem.loss.outputs
        #: Whether a new Hessian costs no more than the bookkeeping of a step.
        self.is_small = design.rows * self.order**2 <= 4e6
        self.sample = design.rows if self.is_small else max(_FEWEST, _PER_COLUMN * design.width)
        self.in_float32 = not self.is_small
        #: How much of a curvature that bounds the loss from above is added to the true one.
        self.damping = 0.0 if problem.loss.unbounded_margin or problem.loss.quadratic else 1.0
        #: Whether there are so many classes that a block diagonal Hessian is used.
        many = problem.loss.classifies and problem.loss.outputs >= 20
        self.by_class = many and design.width <= 128 and self.order > 600
        self._matrix: Tensor | None = None
        self._pencil: tuple[Tensor, Pencil] | None = None

    @property
    def exact(self) -> bool:
        """Whether ``estimate`` uses every row and every digit."""
        return 2 * self.sample > self.problem.design.rows and not self.in_float32

    def cost(self) -> float:
        """About how many passes over the rows a new estimate is worth."""
        rows = self.problem.design.rows
        if self.by_class:
            return 2 + self.problem.design.width / 8
        # A pass for a few outputs takes that many times as long as a pass for one.
        products = self.order / 50 / min(self.problem.loss.outputs, 4)
        return 0.5 + (min(self.sample, rows) + self.order) / rows * (3 + products)

    def refine(self) -> None:
        """Triple the sample; once it holds all rows, go from float32 to float64."""
        self.in_float32 = self.in_float32 and 2 * self.sample <= self.problem.design.rows
        self.sample *= 3
        self.by_class = self.by_class and self.order > MAX_ORDER

    def adapt_damping(self, length: float) -> None:
        """As in Levenberg-Marquardt: damp more after a short step, and less after a full one."""
        if length < 0.3:
            self.damping = min(1.0, max(10 * self.damping, 0.01))
        elif length >= 1:
            self.damping = self.damping / 10 if self.damping > 1e-9 else 0.0

    def estimate(self, point: Point, design: Design | None = None) -> Tensor:
        """The Hessian at ``point``, in the columns of ``design``."""
        design, weight = design or self.problem.design, self.problem.weight
        curvature, rows = self._of_rows(point), None
        if 2 * self.sample <= design.rows:
            rows, chance = _draw_rows(weight * curvature.trace() * design.row_squares, self.sample)
            curvature, weight = curvature.take(rows), weight[rows] / chance
        if self.in_float32:
            return curvature.hessian_in_float32(design.subsample(rows, torch.float32), weight)
        chosen = design if rows is None else design.subsample(rows, weight.dtype)
        return curvature.hessian(chosen, weight)

    def inverse(self, point: Point, ridge: Tensor, refresh: bool) -> Inverse:
        """Solves with the Hessian plus ``diag(ridge)``; unless ``refresh``, the last one."""
        outputs = self.problem.loss.outputs
        if self.by_class and refresh:
            return self._inverse_by_class(point, ridge)
        # With several classes, a short run may converge on the Kronecker approximation alone.
        softmax = self.problem.loss.curvature_type.shift_invariant
        if self.order > MAX_ORDER or (softmax and self._matrix is None and not refresh):
            return self._kronecker_inverse(point, ridge)
        if refresh or self._matrix is None:
            self._matrix = self.estimate(point)
        matrix = self._matrix.clone()
        matrix.diagonal().add_(ridge.repeat_interleave(outputs))
        if softmax:
            # Shifting all classes together is a null direction, so give it an average curvature.
            own = matrix.view(len(ridge), outputs, len(ridge), outputs).diagonal(dim1=0, dim2=2)
            own += own.diagonal().mean(1) / outputs
        factor = Cholesky.nearest(matrix, 1e-7 if self.in_float32 else 0.0)
        return lambda right: factor.solve(right.reshape(-1, self.order).T).T.reshape(right.shape)

    def _of_rows(self, point: Point, rows: slice = slice(None)) -> Curvature:
        problem = self.problem
        if point.score is not None:
            score = point.score[rows]
        else:
            design = problem.design if rows == slice(None) else problem.design.take(rows)
            score = design.matvec(point.theta)
        return problem.loss.damped_curvature(score, problem.y[rows], self.damping)

    def _inverse_by_class(self, point: Point, ridge: Tensor) -> Inverse:
        """Block diagonal approximation, one block a class, with the common shift solved apart."""
        design, weight = self.problem.design, self.problem.weight

        def grams(rows: slice) -> Tensor:
            by_class = self._of_rows(point, rows).diagonal().T * weight[rows]
            return Design(design.dense(rows).float()).grams(by_class.float()).double()

        size = _PAIR_ENTRIES // design.width**2 * (64 if weight.is_cuda else 1)
        parts = slices(design.rows, size)
        # Few parts at a time, as each gives a matrix for every class.
        batches = (parts[at : at + 8] for at in range(0, len(parts), 8))
        blocks = reduce(Tensor.add_, (sum_blocks(grams, own, weight) for own in batches))
        factor = Cholesky.nearest(blocks + ridge.diag(), 1e-5)
        together = (1 / ridge).masked_fill(ridge == 0, 0.0).unsqueeze(1)

        def inverse(right: Tensor) -> Tensor:
            common = right.mean(-1, keepdim=True)
            stacked = (right - common).reshape(-1, *right.shape[-2:])
            step = factor.solve(stacked.transpose(0, 2)).transpose(0, 2).reshape(right.shape)
            return step - step.mean(-1, keepdim=True) + together * common

        return inverse

    def _kronecker_inverse(self, point: Point, ridge: Tensor) -> Inverse:
        """The Gram matrix (its diagonal, if it is too large) times the rows' mean curvature."""
        problem, rows = self.problem, slice(None, None, 1 + self.problem.design.rows // 3000)
        curvature, weight = self._of_rows(point, rows), problem.weight[rows] + 1e-300
        mean = curvature.mean(weight / weight.sum())
        if curvature.shift_invariant:
            mean += mean.trace() / len(mean) ** 2
        values, vectors = torch.linalg.eigh(mean)
        values = values.clamp_min(1e-6 * float(values[-1]) + 1e-300)
        if problem.design.width > MAX_ORDER:
            squares = problem.design.column_squares(problem.weight).clamp_min(1e-12)
            diagonal = squares.unsqueeze(1) * values + ridge.unsqueeze(1)
            return lambda right: (right @ vectors / diagonal) @ vectors.T
        if self._pencil is None:
            self._pencil = ridge, Pencil.of(problem.gram(), ridge)
        first, pencil = self._pencil
        ratio = float(ridge.sum() / first.sum()) if first.any() else 1.0
        return lambda right: pencil.solve(right @ vectors, values, ratio) @ vectors.T


def sampled(problem: LinearProblem, count: int) -> LinearProblem:
    """The problem on about ``count`` rows, weighted so that its risk estimates the whole one."""
    importance = problem.weight
    if problem.loss.has_link:
        # Under a log link, one far row that the sample lacks can get an astronomical loss.
        squares = problem.design.row_squares
        importance = importance * (squares + squares.mean())
    rows, chance = _draw_rows(importance, count)
    return problem.take(rows).reweighted(problem.weight[rows] / chance)


def _draw_rows(importance: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """Systematic importance sampling: about ``count`` rows, and the chance of each."""
    chance = importance.clamp_min(0) + 1e-300
    for turn in range(10):
        total = chance.sum()
        # More turns are needed only where a few rows outweigh all others.
        if turn >= 2 and total > count / 2:
            break
        chance = chance.mul_(count / total).clamp_max_(1)
    # The irrational stride keeps the draw from locking onto a period in the rows.
    marks = torch.arange(count, device=chance.device, dtype=chance.dtype)
    marks += (marks.square() * 0.6180339887498949).frac()
    total = chance.cumsum(0)
    rows = torch.searchsorted(total, marks[marks < total[-1]]).clamp_max_(len(chance) - 1)
    rows, times = rows.unique_consecutive(return_counts=True)
    return rows, chance[rows] / times
