"""Covariances of a fit's parameters, each as a root (p, c, r) whose r columns are directions.

A root can be carried to the user's units, or to predictions, without cancelling any digits.
"""

import torch
from torch import Tensor

from predlearn.errors import InputError
from predlearn.inference.clustering import Clustering, cosine_covariance, gradient_sums
from predlearn.linalg.products import product
from predlearn.linalg.threads import sum_blocks
from predlearn.linear.optimum import Hessian
from predlearn.linear.problem import LinearProblem
from predlearn.losses import MarginLoss
from predlearn.losses.curvature import Curvature

#: Entries of a design up to which the more accurate QR factorization costs next to nothing.
_SMALL = 50_000
#: A row whose leverage is this near to 1 is fitted exactly, whatever its noise.
LEVERAGE_TOL = 1e-9


def hessian_at(problem: LinearProblem, score: Tensor, expected: bool = False) -> Hessian:
    """The objective's Hessian at these scores, as observed or as ``expected``."""
    design, curvature = problem.design, _curvature(problem, score, expected)
    if curvature.outputs == 1 and curvature.values.min() == 0:
        # Where only rows without curvature decide a coefficient, its error is huge, not undefined.
        curvature = Curvature(curvature.values + 1e-9 * (curvature.values @ problem.weight))
    if problem.loss.quadratic and design.rows * design.width <= _SMALL:
        return Hessian.by_qr(problem, curvature)
    if (hessian := Hessian.of(problem, curvature)) is None:
        raise InputError(
            "The objective is flat or curves down along some direction at this fit, so its "
            "Hessian gives no errors. If the loss has a kink, declare its slopes."
        )
    return hessian


def sandwich_root(
    problem: LinearProblem, score: Tensor, clustering: Clustering, kind: str, prior: float = 0.0
) -> Tensor:
    """A root of a robust covariance: ``HC3``, ``HAC``, or the ``sandwich`` (HC0, by group CR1).

    A quadratic penalty adds its Hessian to the meat, times ``prior``.
    """
    design, hessian, counts = problem.design, hessian_at(problem, score), clustering.counts
    bread, slope = hessian.inverse_root(), problem.loss.value_and_slope(score, problem.y)[1]
    slope, flat = slope.reshape(design.rows, -1), bread.flatten(0, 1)
    if kind == "HC3":
        leverage = hessian.leverage()
        left = (1 - (leverage if counts is None else leverage / counts)).unsqueeze(1)
        slope = torch.where(left > LEVERAGE_TOL, slope / left, 0.0)
    weight = problem.weight if counts is None else problem.weight / counts.sqrt()

    def squares(rows: slice) -> Tensor:
        weighted = slope[rows] * weight[rows].unsqueeze(1)
        block = (design.dense(rows).unsqueeze(2) * weighted.unsqueeze(1)).flatten(1)
        return product(block.T, block)

    def by_unit(codes: Tensor | None) -> Tensor:
        if codes is None:
            blocks = design.row_blocks(2 * len(flat))
            return flat.T @ sum_blocks(squares, blocks, slope) @ flat
        sums = product(gradient_sums(problem, slope, codes), flat)
        return product(sums.T, sums)

    def over_time() -> Tensor:
        assert clustering.times is not None
        sums, count = gradient_sums(problem, slope, clustering.times), clustering.cosines
        # On the scale of sums by period, which lose one degree of freedom to the fit.
        return flat.T @ cosine_covariance(sums, count) @ flat * (count / (count + 1))

    meat = clustering.combined(by_unit, over_time)
    if kind == "sandwich" and clustering.groups is not None:
        rows = design.rows if counts is None else round(float(counts.sum()))
        meat = meat * cluster_factor(rows, int(clustering.groups.max()) + 1, flat.shape[1])
    ridge = 2 * problem.shrinkage.quadratic.expand(-1, slope.shape[1]).flatten()
    return bread @ square_root(meat + prior * (flat.T * ridge) @ flat)


def cluster_factor(rows: int, groups: int, parameters: int) -> float:
    """CR1's allowance for a small sample."""
    return groups / max(1, groups - 1) * (rows - 1) / max(1, rows - parameters)


def square_root(matrix: Tensor) -> Tensor:
    """``root`` with ``root @ root.T == matrix``, for a matrix that may be singular."""
    sizes, vectors = torch.linalg.eigh(matrix)
    return vectors * sizes.clamp_min(0).sqrt()


def _curvature(problem: LinearProblem, score: Tensor, expected: bool) -> Curvature:
    loss, score, y = problem.loss.apply_offset(score, problem.y)
    # The curvature of the squared loss and of softmax does not depend on the targets.
    if not expected or loss.quadratic or loss.curvature_type.shift_invariant:
        return loss.curvature(score, y)
    if information := loss.expected_curvature:
        return information(score)
    log_p = loss.log_probabilities(score) if isinstance(loss, MarginLoss) else None
    if log_p is None:
        raise InputError(
            f"{loss} states no Fisher information for cov='expected'; use 'classical'."
        )
    curvatures = [loss.derivatives(score, torch.full_like(score, s))[1] for s in (-1.0, 1.0)]
    return Curvature((log_p.exp() * torch.stack(curvatures, dim=1)).sum(1))
