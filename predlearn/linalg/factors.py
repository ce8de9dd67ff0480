"""Factorizations that say when they cannot be trusted, and the rank of a design."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from scipy.linalg.lapack import dpotrf, dpotrs, dpstrf
from torch import Tensor

from predlearn.linalg.design import Design
from predlearn.linalg.products import cholesky, product, triangular_inverse
from predlearn.linalg.threads import slices, threads_for

#: The shares of its diagonal that are added to a matrix in turn, until it has a factor.
_JITTERS = (0.0, *np.geomspace(1e-14, 1.0, 8))


@dataclass(frozen=True)
class Cholesky:
    """A factor of a symmetric matrix (or of a stack) that was first scaled to a unit diagonal."""

    lower: Tensor
    unit: Tensor

    @classmethod
    def attempt(cls, matrix: Tensor, jitter: float = 0.0) -> "Cholesky | None":
        """The factor, or None if ``matrix`` is not numerically positive definite."""
        diagonal = matrix.diagonal(0, -2, -1)
        unit = torch.where(diagonal > 0, diagonal, 1.0).rsqrt().unsqueeze(-1)
        scaled = (matrix * unit).mul_(unit.mT)
        if jitter:
            scaled.diagonal(0, -2, -1).add_(jitter)
        lower = cholesky(scaled)
        return None if lower is None else cls(lower, unit)

    @classmethod
    def nearest(cls, matrix: Tensor, jitter: float = 0.0) -> "Cholesky":
        """The factor of ``matrix`` with as little added to its diagonal as it needs."""
        while jitter < 1e3:
            if (factor := cls.attempt(matrix, jitter)) is not None:
                return factor
            jitter = max(100 * jitter, 1e-15)
        identity = torch.eye(matrix.shape[-1], dtype=matrix.dtype, device=matrix.device)
        return cls(identity, torch.ones_like(matrix[..., :1]))

    @classmethod
    def by_qr(cls, design: Design, weight: Tensor, ridge: Tensor) -> "Cholesky":
        """The factor of ``design.gram(weight) + diag(ridge)``, with no squared condition number."""
        stacked = torch.cat([triangular_factor(design, weight), ridge.sqrt().diag()])
        return cls(torch.linalg.qr(stacked, mode="r").R.T, torch.ones_like(ridge).unsqueeze(1))

    def solve(self, right: Tensor) -> Tensor:
        """The solution for right-hand sides (p, c)."""
        return self._solve_scaled(right * self.unit) * self.unit

    def _solve_scaled(self, right: Tensor) -> Tensor:
        half = torch.linalg.solve_triangular(self.lower, right, upper=False)
        return torch.linalg.solve_triangular(self.lower.mT, half, upper=True)

    def whitener(self) -> Tensor:
        """The triangle ``W`` for which ``W @ matrix @ W.T`` is the identity."""
        return triangular_inverse(self.lower).mul_(self.unit.T)

    def smallest_eigenvalue(self) -> float:
        """An estimate for the scaled matrix, by inverse iteration: pivots alone can miss it."""
        if len(self.lower) == 0:
            return 1.0
        probe = torch.arange(1, len(self.lower) + 1).to(self.lower).square().sin().unsqueeze(1)
        for _ in range(3):
            probe = self._solve_scaled(probe / torch.linalg.vector_norm(probe))
        estimate = float(torch.linalg.vector_norm(probe).reciprocal())
        return min(estimate, float(self.lower.diagonal().min()) ** 2)


@dataclass(frozen=True)
class Pencil:
    """Solves ``a * gram + b * diag(ridge)`` for any ``a`` and ``b``, from one decomposition."""

    vectors: Tensor
    shares: Tensor

    @classmethod
    def of(cls, gram: Tensor, ridge: Tensor) -> "Pencil":
        """The decomposition, which is most accurate where ``a`` and ``b`` are alike."""
        whitener = Cholesky.nearest(gram + ridge.diag()).whitener()
        root = whitener * ridge.sqrt()
        inner = product(root, root.T)
        with threads_for(len(gram)):
            shares, eigenvectors = torch.linalg.eigh(inner)
        return cls(product(whitener.T, eigenvectors), shares.clamp(0, 1).unsqueeze(1))

    def solve(self, right: Tensor, a: Tensor | float, b: Tensor | float) -> Tensor:
        """The solutions (p, c); ``a`` and ``b`` may hold one number for each of the c columns."""
        return self.vectors @ (self.vectors.T @ right / (a * (1 - self.shares) + b * self.shares))


def cholesky_solver(
    matrix: np.ndarray, ridge: np.ndarray | float
) -> Callable[[np.ndarray], np.ndarray]:
    """What solves ``matrix + diag(ridge)``, with any jitter that rounding calls for, in place."""
    diagonal = matrix.diagonal() + ridge
    for jitter in _JITTERS:
        np.fill_diagonal(matrix, diagonal * (1 + jitter))
        factor, failed = dpotrf(matrix.T, lower=1, overwrite_a=1, clean=0)
        if not failed:
            break
        # LAPACK leaves the other triangle as it was.
        matrix = np.tril(matrix) + np.tril(matrix, -1).T
    return lambda right: dpotrs(factor, right, lower=1)[0]


def is_well_conditioned(design: Design, weight: Tensor) -> bool:
    """Whether the columns are independent by a wide margin."""

    def passes(gram: Tensor) -> bool:
        factor = Cholesky.attempt(gram)
        return factor is not None and factor.smallest_eigenvalue() > 1e-7

    if design.rows < design.width:
        return False
    if not design.matrix_free and passes(_sampled_gram(design, weight)):
        return True
    return passes(design.gram(weight))


def triangular_factor(design: Design, weight: Tensor) -> Tensor:
    """``R`` of the QR factorization of the weighted design, by row blocks."""
    root = weight.sqrt().unsqueeze(1)

    def visit(block: Tensor, rows: slice) -> Tensor:
        return torch.linalg.qr(block * root[rows], mode="r").R

    parts = design.map_rows(visit, 8 * design.width, copied=False)
    return torch.linalg.qr(torch.cat(parts), mode="r").R


def independent_columns(design: Design, weight: Tensor, noise: Tensor) -> Tensor:
    """A mask (p,) of the columns that do not depend on earlier ones.

    ``noise`` (p,) is the rounding error in each column's entries. What remains of a column
    after the earlier ones is nothing if their rounding can explain it.
    """
    if design.matrix_free and (mask := _independent_by_gram(design, weight)) is not None:
        return mask
    columns, noise = triangular_factor(design, weight).T.cpu(), noise.cpu()
    capacity = min(columns.shape)
    basis = columns.new_zeros(capacity, columns.shape[1])
    upper = columns.new_zeros(capacity, capacity)
    kept: list[int] = []
    for index, column in enumerate(columns):
        rank = len(kept)
        if rank == capacity:
            break
        span = basis[:rank]
        along = span @ column
        rest = column - along @ span
        rest -= (span @ rest) @ span
        size, length = float(rest.norm()), float(column.norm())
        if size <= 1e-4 * length:
            mix = torch.linalg.solve_triangular(upper[:rank, :rank], along[:, None], upper=True)
            explained = float(noise[index] + mix[:, 0].abs() @ noise[kept])
            if size <= max(1e-13 * length * (1 + float(mix.abs().sum())), 2 * explained):
                continue
        basis[rank], upper[:rank, rank], upper[rank, rank] = rest / size, along, size
        kept.append(index)
    mask = torch.zeros(design.width, dtype=torch.bool)
    mask[kept] = True
    return mask.to(weight.device)


def _independent_by_gram(design: Design, weight: Tensor) -> Tensor | None:
    """By a blocked Cholesky factorization that skips vanishing pivots, as QR would take minutes.

    It sees only half of the digits, so the rows must confirm it. Otherwise the result is None.
    """
    gram = design.gram(weight)
    unit = gram.diagonal().clamp_min(1e-300).rsqrt().unsqueeze(1)
    lower, kept = gram.mul_(unit).mul_(unit.T), torch.ones(design.width, dtype=torch.bool)
    for block in slices(design.width, 128):
        rest, before = slice(block.start, None), slice(block.start)
        panel = (lower[rest, block] - product(lower[rest, before], lower[block, before].T)).T
        lines = panel.contiguous().numpy()
        for at, line in enumerate(lines):
            line -= lines[:at, at] @ lines[:at]
            kept[block.start + at] = stays = bool(line[at] > 1e-9)
            line *= line[at] ** -0.5 if stays else 0.0
        lower[rest, block] = torch.from_numpy(lines).T
    factor = Cholesky(lower[kept][:, kept].tril_(), unit[kept])
    # Two mixes of the skipped columns must lie in the span of the others.
    mix = torch.arange(1, 2 * design.width + 1).to(unit).square().sin().view(-1, 2) * unit
    mix[kept] = 0.0
    for _ in range(3):
        mix[kept] -= factor.solve(design.rmatvec(design.matvec(mix) * weight[:, None])[kept])
    left = (weight @ design.matvec(mix).square()).sqrt()
    return kept if (left <= 1e-13 * (mix / unit).abs().sum(0)).all() else None


def gram_rank(design: Design, weight: Tensor, gram: Tensor | None = None) -> int:
    """The design's rank as its Gram matrix shows it, which is to about six digits."""
    if gram is None and design.rows < design.width:
        gram = design.row_gram(weight.new_ones(design.width))
    if gram is None and _pivoted_rank(_sampled_gram(design, weight)) == design.width:
        return design.width
    return _pivoted_rank(design.gram(weight) if gram is None else gram)


def _pivoted_rank(gram: Tensor) -> int:
    unit = gram.diagonal().clamp_min(1e-300).rsqrt()
    scaled = (gram * unit * unit[:, None]).cpu().numpy()
    return int(dpstrf(scaled, tol=1e-12)[2]) if len(gram) else 0


def _sampled_gram(design: Design, weight: Tensor) -> Tensor:
    """Columns that are independent on some rows are independent on all."""
    rows = slice(None, None, max(1, design.rows // (3 * design.width + 50)))
    return design.take(rows).gram(weight[rows])
