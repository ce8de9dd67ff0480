"""Covariances of a fit's parameters, each as a root (p, c, r) whose r columns are directions.

A root can be carried to the user's units, or to predictions, without cancelling any digits.
"""

import torch
from torch import Tensor

from predlearn.errors import InputError
from predlearn.linalg.factors import Cholesky, triangular_factor
from predlearn.linalg.products import product, sums_of_squares
from predlearn.linalg.threads import map_blocks, row_blocks, sum_blocks
from predlearn.losses import MarginLoss
from predlearn.objective import LinearObjective
from predlearn.solvers.curvature import risk_hessian

#: Entries of a design up to which the more accurate QR factorization costs next to nothing.
_SMALL = 50_000


def inverse_root(problem: LinearObjective, score: Tensor, expected: bool = False) -> Tensor:
    """A root of the inverse of the objective's Hessian, as observed or as ``expected``."""
    design, weight, outputs = problem.design, problem.weight, problem.loss.outputs
    curvature = _curvature(problem, score, expected)
    ridge = 2 * problem.shrinkage.quadratic.expand(-1, outputs).flatten()
    moving = torch.ones(design.width, outputs, dtype=torch.bool)
    if problem.loss.relative_scores:
        # Moving all classes together changes nothing, so the first one stays put.
        moving[problem.shrinkage.free, 0] = False
    moving = moving.flatten()
    if curvature.ndim == 1 and curvature.min() == 0:
        # Where only rows without curvature decide a coefficient, its error is huge, not undefined.
        curvature = curvature + 1e-9 * (curvature @ weight)
    if problem.loss.quadratic and outputs == 1 and design.rows * design.width <= _SMALL:
        stacked = torch.cat([triangular_factor(design, weight * curvature), ridge.sqrt().diag()])
        upper = torch.linalg.qr(stacked, mode="r").R
        identity = torch.eye(len(upper), dtype=weight.dtype)
        return torch.linalg.solve_triangular(upper, identity, upper=True).unsqueeze(1)
    matrix = risk_hessian(design, curvature, weight, problem.loss)
    factor = Cholesky.attempt((matrix + ridge.diag())[moving][:, moving])
    if factor is None or factor.smallest_eigenvalue() < 1e-13:
        raise InputError(
            "The objective is flat or bends down along some direction at this fit, so its "
            "Hessian gives no errors. If the loss has a kink, declare its slopes."
        )
    root = weight.new_zeros(len(moving), len(factor.lower))
    root[moving] = factor.whitener().T
    return root.view(design.width, outputs, -1)


def sandwich_root(
    problem: LinearObjective, score: Tensor, groups: Tensor | None = None, jackknife: bool = False
) -> Tensor:
    """A root of the robust covariance: HC0, by ``groups`` (n,) CR1, or as a ``jackknife`` HC3."""
    design, bread = problem.design, inverse_root(problem, score)
    slope, curvature = problem.loss.derivatives(score, problem.y)
    pull = slope.reshape(design.rows, -1) * problem.weight.unsqueeze(1)
    if jackknife:
        leverage = problem.weight * curvature * _variances(problem, bread[:, 0])
        if leverage.max() > 1 - 1e-9:
            raise InputError(
                "HC3 is undefined here, as one row alone decides a coefficient (a level that "
                "occurs once, perhaps). Merge or drop that level, or use cov='classical'."
            )
        pull = pull / (1 - leverage).unsqueeze(1)
    flat = bread.flatten(0, 1)
    blocks = row_blocks(design.matrix, 2 * len(flat), copied=True)

    def gradients(rows: slice) -> Tensor:
        return (design.dense(rows).unsqueeze(2) * pull[rows].unsqueeze(1)).flatten(1)

    def squares(rows: slice) -> Tensor:
        block = gradients(rows)
        return product(block.T, block)

    if groups is None:
        meat = sum_blocks(squares, blocks, pull)
    else:
        count = int(groups.max()) + 1
        sums = pull.new_zeros(count, len(flat))
        for rows in blocks:
            sums.index_add_(0, groups[rows], gradients(rows))
        meat = product(sums.T, sums) * cluster_factor(design.rows, count, flat.shape[1])
    return bread @ square_root(flat.T @ meat @ flat)


def cluster_factor(rows: int, groups: int, parameters: int) -> float:
    """CR1's allowance for a small sample."""
    return groups / (groups - 1) * (rows - 1) / max(1, rows - parameters)


def square_root(matrix: Tensor) -> Tensor:
    """``root`` with ``root @ root.T == matrix``, for a matrix that may be singular."""
    sizes, vectors = torch.linalg.eigh(matrix)
    return vectors * sizes.clamp_min(0).sqrt()


def _variances(problem: LinearObjective, root: Tensor) -> Tensor:
    design = problem.design

    def visit(rows: slice) -> Tensor:
        return sums_of_squares(product(design.dense(rows), root), 1)

    return torch.cat(map_blocks(visit, row_blocks(design.matrix, copied=True), root))


def _curvature(problem: LinearObjective, score: Tensor, expected: bool) -> Tensor:
    loss = problem.loss
    # The curvature of the squared loss and of softmax does not depend on the targets.
    if not expected or loss.quadratic or loss.relative_scores:
        return loss.derivatives(score, problem.y)[1]
    chances = loss.log_probabilities(score) if isinstance(loss, MarginLoss) else None
    if chances is None:
        raise InputError(f"cov='expected' needs class probabilities, and {loss} defines none.")
    bends = [loss.derivatives(score, torch.full_like(score, label))[1] for label in (-1.0, 1.0)]
    return (chances.exp() * torch.stack(bends, dim=1)).sum(1)
