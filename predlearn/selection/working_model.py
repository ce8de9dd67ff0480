"""A quadratic model of a loss around a fit, which tunes penalties by marginal likelihood."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from predlearn.linalg.factors import Cholesky
from predlearn.linalg.products import product, sums_of_squares
from predlearn.losses import Loss

_MOST_UPDATES = 12
#: Updates stop when no block's effective degrees of freedom could move by more than this.
_SETTLED = 0.2
#: Strengths stay between these multiples of the curvature of one row.
_WEAKEST, _STRONGEST = 1e-4, 1e9


def working_curvature(loss: Loss, score: Tensor, y: Tensor, weight: Tensor) -> Tensor:
    """The expected curvature of each row, for each output (n, c) or for all alike (n, 1).

    Where the loss has a kink or is not convex, it is the mean change of the slope over a
    typical error, as in a one-step M-estimate.
    """
    if loss.convex and loss.smooth and (loss.classifies or loss.has_link):
        expected = y if loss.classifies else loss.inverse_link(score)
        diagonal = loss.curvature(score, expected).diagonal()
        if loss.classifies and loss.likelihood:
            # A row that is badly misclassified has a slope but no curvature, so a step would
            # overshoot. Its squared slope has the same expectation.
            diagonal = (diagonal + loss.value_and_slope(score, y)[1].view_as(diagonal).square()) / 2
        return diagonal.clamp_min(1e-6 * float(diagonal.mean())) * loss.outputs / loss.free_outputs
    step = 1.0
    if not (loss.classifies or loss.has_link):
        errors = (y - score).abs()
        step = float(errors.median()) / 2 or float(errors.mean()) or 1.0
    signs = torch.from_numpy(np.random.default_rng(0).choice([-step, step], score.shape))
    change = loss.value_and_slope(score + signs, y)[1] - loss.value_and_slope(score - signs, y)[1]
    mean = float(weight @ (change / (2 * signs)).reshape(len(y), -1).mean(1) / weight.sum())
    return weight.new_full((len(y), 1), abs(mean) or 1.0)


def weighted_grams(left: Tensor, curvature: Tensor, right: Tensor | None = None) -> Tensor:
    """``left.T @ diag(w) @ right`` for each column ``w`` of ``curvature``, stacked."""
    if right is not None:
        return torch.stack([product(left.T, right * w[:, None]) for w in curvature.T])
    return torch.stack([product((own := left * w.sqrt()[:, None]).T, own) for w in curvature.T])


@dataclass(frozen=True)
class Smoothed:
    """The working model's minimum under one ``ridge`` (p,)."""

    coefficients: Tensor
    #: For each column, the share (p,) of its coefficients that the rows decide, over all outputs.
    df: Tensor
    #: The loss's unit of log-likelihood.
    dispersion: float
    #: The log marginal likelihood is ``-(misfit / dispersion + log_ratio) / 2``.
    misfit: float
    log_ratio: float


@dataclass(frozen=True)
class WorkingModel:
    """``sum(weight * loss)`` to second order in the ``coefficients`` (p, c) of a design.

    Outputs are taken as independent, and those of softmax count as one fewer.
    """

    hessians: Tensor
    gradient: Tensor
    coefficients: Tensor
    #: Twice the working sum of squares at ``coefficients``, and the number of its terms.
    pearson: float
    count: float
    free_share: float
    #: The least dispersion. Classes that a fit separates are no proof of little noise.
    floor: float

    @classmethod
    def of(
        cls, loss: Loss, design: Tensor, coefficients: Tensor, slope: Tensor, curvature: Tensor,
        weight: Tensor,
    ) -> "WorkingModel":  # fmt: skip
        """From each row's ``slope`` (n, c), ``curvature`` and ``weight``, whose mean is 1."""
        share, weighted = loss.free_outputs / loss.outputs, curvature * weight[:, None]
        count = len(slope) * loss.free_outputs
        dispersion = float((weight @ slope.square()).mean() / weighted.sum(0).mean()) / share
        floor = float(loss.likelihood and loss.classifies)
        gradient = product(design.T, slope * weight[:, None])
        return cls(
            weighted_grams(design, weighted), gradient, coefficients, dispersion * count, count,
            share, floor,
        )  # fmt: skip

    def minimum(self, ridge: Tensor) -> Smoothed:
        """Add ``ridge @ coefficients ** 2 / 2``, and use only that many of the columns."""
        width, outputs = len(ridge), self.gradient.shape[1]
        parts, variances, log_ratio, gain = [], torch.zeros_like(ridge), 0.0, 0.0
        each = outputs // len(self.hessians)
        old = self.coefficients[:width]
        gradients = (self.gradient[:width] + ridge[:, None] * old).split(each, dim=1)
        for hessian, gradient in zip(self.hessians, gradients, strict=True):
            factor = Cholesky.nearest(hessian[:width, :width] + ridge.diag())
            whitener = factor.whitener()
            half = whitener @ gradient
            parts.append(whitener.T @ half)
            gain += float(half.square().sum())
            variances += sums_of_squares(whitener, 0) * each
            log_ratio -= 2 * each * float(whitener.diagonal().log().sum())
        new = old - torch.cat(parts, dim=1)
        log_ratio -= outputs * float(ridge[ridge > 0].log().sum())
        df = (outputs - ridge * variances).clamp_min(0) * self.free_share
        misfit = float(ridge @ old.square().sum(1)) - gain
        residual = self.pearson + misfit - float(ridge @ new.square().sum(1))
        dispersion = max(residual, 1e-12 * self.pearson) / max(self.count - float(df.sum()), 1.0)
        dispersion = max(dispersion, self.floor) or 1.0
        return Smoothed(new, df, dispersion, misfit, log_ratio * self.free_share)

    def tuned(self, roughness: Tensor, block: Tensor, strengths: Tensor) -> tuple[Tensor, Smoothed]:
        """Each block's strength of highest marginal likelihood, from a start at ``strengths``.

        These are the updates of Wood and Fasiolo (2017). ``block`` (p,) is each column's block.
        """
        unit = float(self.hessians[:, 0, 0].mean()) / self.count
        for _ in range(_MOST_UPDATES):
            found = self.minimum(roughness * strengths[block])
            df = torch.zeros_like(strengths).index_add_(0, block, found.df * (roughness > 0))
            sizes = roughness * found.coefficients.square().sum(1)
            size = torch.zeros_like(strengths).index_add_(0, block, sizes)
            new = (found.dispersion * df / size).nan_to_num(torch.inf)
            new = new.clamp(strengths / 100, strengths * 100).clamp(
                _WEAKEST * unit, _STRONGEST * unit
            )
            moved, strengths = (new / strengths).log().abs() * df.clamp_max(4), new
            if moved.max() < _SETTLED:
                break
        return strengths, self.minimum(roughness * strengths[block])
