"""Means and spreads that stay right under large offsets."""

import numpy as np
import torch
from torch import Tensor

from predlearn.linalg.products import is_even, product, sums_of_squares
from predlearn.linalg.sparse import Matrix, Sparse
from predlearn.linalg.threads import map_blocks, row_blocks, sum_blocks

EPSILON = torch.finfo(torch.float64).eps
#: A size is wild beyond this multiple of an ordinary one.
_WILD = 100


def column_moments(matrix: Matrix, weight: Tensor) -> tuple[Tensor, Tensor]:
    """The mean and standard deviation of each column; ``weight`` (n,) sums to 1.

    A column that is constant up to rounding gets a deviation of exactly 0, and one that holds a
    NaN or an infinity gets a mean that is not finite.
    """
    if isinstance(matrix, Sparse):
        return _sparse_moments(matrix, weight)
    even = is_even(weight)

    def moments(shift: Tensor | None = None, unit: Tensor | None = None) -> tuple[Tensor, Tensor]:
        def visit(rows: slice) -> Tensor:
            block = matrix[rows] if shift is None or unit is None else (matrix[rows] - shift) / unit
            with np.errstate(all="ignore"):
                squares = sums_of_squares(block, 0, None if even else weight[rows])
                return torch.stack([product(block.T, weight[rows]), squares])

        blocks = row_blocks(matrix, copied=shift is not None)
        mean, square = sum_blocks(visit, blocks, matrix)
        square = square * weight[0] if even else square
        return mean, square - mean.square()

    mean, variance = moments()
    extreme = (variance > 1e200) | (variance < 1e-200) | variance.isnan()
    if not (mean.isfinite() & (extreme | (variance < 1e-2 * mean.square()))).any():
        return mean, variance.sqrt()
    unit = torch.ones_like(mean)
    if extreme.any():
        sizes = map_blocks(lambda rows: matrix[rows].abs().amax(0), row_blocks(matrix), matrix)
        unit = torch.stack(sizes).amax(0).clamp_min(1e-300)
    correction, variance = moments(mean, unit)
    deviation = variance.clamp_min(0).sqrt() * unit
    mean = mean + correction * unit
    return mean, deviation.masked_fill(deviation <= 2 * EPSILON * mean.abs(), 0.0)


def _sparse_moments(matrix: Sparse, weight: Tensor) -> tuple[Tensor, Tensor]:
    from predlearn.linalg import loops

    stored, shares = loops.arrays(matrix.csr), weight.contiguous().numpy()
    sums = np.zeros((matrix.shape[1], 2))
    loops.sums_and_squares(*stored, shares, sums)
    mean, square = torch.from_numpy(sums).T
    variance, empty = square - mean.square(), (mean == 0) & (square == 0)
    if (empty | (variance > 1e-2 * square) & (variance > 1e-200) & (variance < 1e200)).all():
        return mean.clone(), variance.sqrt()
    sums = np.zeros((matrix.shape[1], 4))
    loops.moments(*stored, shares, sums)
    mean, deviation = (torch.from_numpy(sums[:, place].copy()) for place in (0, 1))
    return mean, deviation.masked_fill(deviation <= 2 * EPSILON * mean.abs(), 0.0)


def present_means(numbers: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """The weighted mean (d,) of each column of ``numbers`` (n, d) without its NaNs; 0 of none."""
    seen = ~np.isnan(numbers)
    # Averaged about a value of the column, a constant stays exactly constant.
    origin = np.nan_to_num(numbers[seen.argmax(0), np.arange(numbers.shape[1])])
    total = weight @ seen
    return origin + weight @ np.where(seen, numbers - origin, 0.0) / np.where(total, total, 1.0)


def largest(values: Tensor) -> float:
    """The largest absolute value, or 0 of none."""
    if values.numel() > 100_000:
        values = torch.stack(values.aminmax())
    return float(values.abs().max()) if values.numel() else 0.0


def weighted_median(values: Tensor, weight: Tensor) -> Tensor:
    """The value with half of the weight on either side."""
    ordered, order = values.sort()
    mass = weight[order].cumsum(0)
    halves = mass[-1] * mass.new_tensor([0.5 - 1e-9, 0.5 + 1e-9])
    return ordered[torch.searchsorted(mass, halves)].mean()


def robust_deviation(residual: Tensor, weight: Tensor) -> float:
    """The SD of a normal sample with these absolute residuals; outliers barely move it."""
    size = residual.abs()
    return 1.4826 * float(weighted_median(size, weight)) or float(size @ weight / weight.sum())


def largest_tame(sizes: np.ndarray, share: float = 0.5) -> float:
    """A cap for ``sizes``, of which at least this ``share`` are taken to be ordinary.

    Under a loss with a kink, a wild target adds to the objective without moving the fit, so it must
    set no scale.
    """
    if len(positive := sizes[sizes > 0]) == 0:
        return np.inf
    place = int(share * (len(positive) - 1))
    return _WILD * float(np.partition(positive, place)[place])
