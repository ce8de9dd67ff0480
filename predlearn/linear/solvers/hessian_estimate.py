"""The Hessian of a linear objective's risk: whole, from a sample of rows, or never formed."""

from collections.abc import Callable

import torch
from torch import Tensor

from predlearn.linalg.design import Design, Subsample
from predlearn.linalg.factors import Cholesky, Pencil
from predlearn.linear.problem import LinearProblem, Point
from predlearn.losses.curvature import Curvature

#: Parameters beyond which a Hessian is not formed.
MAX_ORDER = 3000
_ROWS_PER_COLUMN = 80

Inverse = Callable[[Tensor], Tensor]


class HessianEstimate:
    """Estimates the risk's Hessian along one descent, from more rows whenever it is told to."""

    def __init__(self, problem: LinearProblem) -> None:
        self.problem = problem
        design = problem.design
        self.order = design.width * problem.loss.outputs
        #: Whether a new Hessian costs no more than the bookkeeping of a step.
        self.cheap = design.rows * self.order**2 <= 4e6
        self.sample = design.rows if self.cheap else max(1000, _ROWS_PER_COLUMN * design.width)
        self.single = not self.cheap
        #: How much of a curvature that bounds the loss from above is added to the true one.
        self.damping = 0.0 if problem.loss.unbounded_margin or problem.loss.quadratic else 1.0
        #: Whether the classes are so many that each is taken to bend the risk by itself.
        self.by_class = problem.loss.outputs >= 20 and design.width <= 128 and self.order > 600
        self._matrix: Tensor | None = None
        self._pencil: tuple[Tensor, Pencil] | None = None

    @property
    def exact(self) -> bool:
        """Whether ``estimate`` uses every row and every digit."""
        return 2 * self.sample > self.problem.design.rows and not self.single

    def cost(self) -> float:
        """About how many passes over the rows a new estimate is worth."""
        rows = self.problem.design.rows
        if self.by_class:
            return 2 + self.problem.design.width / 8
        return 0.5 + (min(self.sample, rows) + self.order) / rows * (3 + self.order / 50)

    def sharpen(self) -> None:
        """Use more rows, and in the end more digits."""
        self.single = self.single and 2 * self.sample <= self.problem.design.rows
        self.sample *= 3
        self.by_class = self.by_class and self.order > MAX_ORDER

    def after_step(self, length: float) -> None:
        """Damp more after a step that had to be cut short, and less after a whole one."""
        if length < 0.3:
            self.damping = min(1.0, max(10 * self.damping, 0.01))
        elif length >= 1:
            self.damping = self.damping / 10 if self.damping > 1e-9 else 0.0

    def estimate(self, point: Point, design: Design | None = None) -> Tensor:
        """The Hessian at ``point``, in the columns of ``design``."""
        design, weight = design or self.problem.design, self.problem.weight
        curvature, rows = self._of_rows(point), None
        if 2 * self.sample <= design.rows:
            rows, chance = draw_rows(weight * curvature.trace() * design.row_squares, self.sample)
            curvature, weight = curvature.take(rows), weight[rows] / chance
        if self.single:
            return curvature.hessian_in_float32(Subsample(design, rows, torch.float32), weight)
        chosen = design if rows is None else Subsample(design, rows, weight.dtype)
        return curvature.hessian(chosen, weight)

    def inverse(self, point: Point, ridge: Tensor, renew: bool) -> Inverse:
        """Solves with the Hessian plus ``diag(ridge)``; unless ``renew``, the last one."""
        outputs = self.problem.loss.outputs
        if self.by_class and renew:
            return self._inverse_by_class(point, ridge)
        # For many classes, a descent that is short may never need the Hessian itself.
        if self.order > MAX_ORDER or (outputs > 1 and self._matrix is None and not renew):
            return self._factored_inverse(point, ridge)
        if renew or self._matrix is None:
            self._matrix = self.estimate(point)
        matrix = self._matrix.clone()
        matrix.diagonal().add_(ridge.repeat_interleave(outputs))
        if self.problem.loss.curvature_type.shift_invariant:
            # Moving all classes together changes nothing, so it is given a curvature.
            own = matrix.view(len(ridge), outputs, len(ridge), outputs).diagonal(dim1=0, dim2=2)
            own += own.diagonal().mean(1) / outputs
        factor = Cholesky.nearest(matrix, 1e-7 if self.single else 0.0)
        return lambda right: factor.solve(right.reshape(-1, self.order).T).T.reshape(right.shape)

    def _of_rows(self, point: Point, rows: slice = slice(None)) -> Curvature:
        assert point.score is not None
        problem = self.problem
        return problem.loss.damped_curvature(point.score[rows], problem.y[rows], self.damping)

    def _inverse_by_class(self, point: Point, ridge: Tensor) -> Inverse:
        """Without the terms between classes, except that moving all together changes no risk."""
        problem, by_class = self.problem, self._of_rows(point).diagonal().T
        sample = Subsample(problem.design, None, torch.float32).dense()
        blocks = Design(sample).grams((by_class * problem.weight).float()).double()
        factor = Cholesky.nearest(blocks + ridge.diag(), 1e-5)
        together = (1 / ridge).masked_fill(ridge == 0, 0.0).unsqueeze(1)

        def inverse(right: Tensor) -> Tensor:
            common = right.mean(-1, keepdim=True)
            stacked = (right - common).reshape(-1, *right.shape[-2:])
            step = factor.solve(stacked.transpose(0, 2)).transpose(0, 2).reshape(right.shape)
            return step - step.mean(-1, keepdim=True) + together * common

        return inverse

    def _factored_inverse(self, point: Point, ridge: Tensor) -> Inverse:
        """As if all rows had the mean curvature; with too many columns, its diagonal alone."""
        problem, rows = self.problem, slice(None, None, 1 + self.problem.design.rows // 3000)
        curvature, weight = self._of_rows(point, rows), problem.weight[rows] + 1e-300
        mean = curvature.mean(weight / weight.sum())
        if curvature.shift_invariant:
            mean += mean.trace() / len(mean) ** 2
        sizes, turn = torch.linalg.eigh(mean)
        sizes = sizes.clamp_min(1e-6 * float(sizes[-1]) + 1e-300)
        if problem.design.width > MAX_ORDER:
            squares = problem.design.column_squares(problem.weight).clamp_min(1e-12)
            diagonal = squares.unsqueeze(1) * sizes + ridge.unsqueeze(1)
            return lambda right: (right @ turn / diagonal) @ turn.T
        if self._pencil is None:
            self._pencil = ridge, Pencil.of(problem.gram(), ridge)
        first, pencil = self._pencil
        ratio = float(ridge.sum() / first.sum()) if first.any() else 1.0
        return lambda right: pencil.solve(right @ turn, sizes, ratio) @ turn.T


def draw_rows(importance: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """About ``count`` rows, evenly spaced in cumulative importance, and the chance of each."""
    chance = importance.clamp_min(0) + 1e-300
    for _ in range(2):
        chance = chance.mul_(count / chance.sum()).clamp_max_(1)
    # The irrational stride keeps the draw from locking onto a period in the rows.
    marks = torch.arange(count, device=chance.device, dtype=chance.dtype)
    marks += (marks.square() * 0.6180339887498949).frac()
    total = chance.cumsum(0)
    rows = torch.searchsorted(total, marks[marks < total[-1]]).clamp_max_(len(chance) - 1)
    rows, times = rows.unique_consecutive(return_counts=True)
    return rows, chance[rows] / times
