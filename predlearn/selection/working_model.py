"""A quadratic model of a loss around a fit, which tunes penalties by marginal likelihood."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from predlearn.linalg.design import Design
from predlearn.linalg.factors import Cholesky
from predlearn.linalg.products import product, sums_of_squares
from predlearn.losses import Loss

_MOST_UPDATES = 12
#: Updates stop when no block's effective degrees of freedom would move by more than about this.
_SETTLED = 0.3
#: Strengths stay between these multiples of the curvature of one row.
_WEAKEST, _STRONGEST = 1e-4, 1e9


def _flattens(loss: Loss) -> bool:
    """Whether slope and curvature fade together as classes separate, as the logistic's do."""
    falling = any(part.unbounded_margin for part in [loss, *loss.output_losses()])
    return bool(loss.convex and loss.smooth and falling)


def working_curvature(loss: Loss, score: Tensor, y: Tensor, weight: Tensor) -> Tensor:
    """Each row's expected curvature (n,), as a mean over its outputs.

    Where the loss has a kink or is not convex, all rows get the mean change of the slope over a
    typical error, as in a one-step M-estimate.
    """
    if loss.convex and loss.smooth and (loss.classifies or loss.has_link):
        expected = y if loss.classifies else loss.inverse_link(score)
        diagonal = loss.curvature(score, expected).diagonal()
        if _flattens(loss):
            # A row that is badly misclassified has a slope but no curvature, so a step would
            # overshoot. Its squared slope has the same expectation.
            diagonal = (diagonal + loss.value_and_slope(score, y)[1].view_as(diagonal).square()) / 2
        return diagonal.sum(1).clamp_min(1e-6 * float(diagonal.mean())) / loss.free_outputs
    step = 1.0
    if not (loss.classifies or loss.has_link):
        errors = (y - score).abs()
        step = float(errors.median()) / 2 or float(errors.mean()) or 1.0
    steps = torch.from_numpy(np.random.default_rng(0).choice([-step, step], score.shape))
    change = loss.value_and_slope(score + steps, y)[1] - loss.value_and_slope(score - steps, y)[1]
    mean = float(weight @ (change / (2 * steps)).reshape(len(y), -1).mean(1) / weight.sum())
    return torch.full_like(weight, abs(mean) or 1.0)


@dataclass(frozen=True)
class Smoothed:
    """The working model's minimum under one ridge."""

    coefficients: Tensor
    #: The effective degrees of freedom (p,) of each column.
    df: Tensor
    #: How much of the loss makes one unit of log-likelihood.
    dispersion: float
    #: Twice the change in the penalized loss, and the log of the determinants' ratio.
    misfit: float
    log_ratio: float

    def evidence_over(self, other: "Smoothed") -> float:
        """The log of the ratio of their marginal likelihoods."""
        fit = (other.misfit - self.misfit) / self.dispersion
        return (fit + other.log_ratio - self.log_ratio) / 2


@dataclass(frozen=True)
class WorkingModel:
    """``sum(weight * loss)`` to second order around the ``coefficients`` (p, c) of a design.

    All outputs share one Hessian (p, p), and ``outputs`` of them are free.
    """

    hessian: Tensor
    gradient: Tensor
    coefficients: Tensor
    outputs: int
    rows: int
    #: Pearson's dispersion at ``coefficients``, and its least value.
    dispersion: float
    floor: float

    @classmethod
    def of(
        cls, loss: Loss, design: Tensor, coefficients: Tensor, score: Tensor, y: Tensor,
        weight: Tensor,
    ) -> "WorkingModel":  # fmt: skip
        """For rows with these scores and targets, whose weights have the mean 1."""
        slope = loss.value_and_slope(score, y)[1].reshape(len(y), -1)
        curvature = working_curvature(loss, score, y, weight)
        hessian, outputs = Design(design).gram(curvature * weight), loss.free_outputs
        dispersion = float((weight * slope.square().sum(1) / curvature).mean()) / outputs
        gradient = product(design.T, slope * weight.unsqueeze(1))
        # Classes that a fit separates are no proof of little noise.
        floor = float(_flattens(loss))
        return cls(hessian, gradient, coefficients, outputs, len(y), dispersion, floor)

    def change(self, coefficients: Tensor) -> float:
        """How much the loss rises at these coefficients."""
        step = coefficients - self.coefficients
        return float((step * (self.gradient + self.hessian @ step / 2)).sum())

    def minimum(self, ridge: Tensor) -> Smoothed:
        """Add ``ridge @ coefficients ** 2 / 2``, and use only that many of the columns."""
        own, count = slice(len(ridge)), self.rows * self.outputs
        whitener = Cholesky.nearest(self.hessian[own, own] + ridge.diag()).whitener()
        old = self.coefficients[own]
        half = whitener @ (self.gradient[own] + ridge.unsqueeze(1) * old)
        new = old - whitener.T @ half
        df = self.outputs * (1 - ridge * sums_of_squares(whitener, 0)).clamp_min(0)
        misfit = float(ridge @ old.square().sum(1) - half.square().sum())
        residual = count * self.dispersion + misfit - float(ridge @ new.square().sum(1))
        dispersion = residual / max(count - float(df.sum()), 1.0)
        dispersion = max(dispersion, 1e-12 * self.dispersion, self.floor) or 1.0
        log_ratio = -2 * whitener.diagonal().log().sum() - ridge[ridge > 0].log().sum()
        return Smoothed(new, df, dispersion, misfit, self.outputs * float(log_ratio))

    def tuned(self, roughness: Tensor, block: Tensor, strengths: Tensor) -> tuple[Tensor, Smoothed]:
        """Each block's strength of highest marginal likelihood, from a start at ``strengths``.

        These are the updates of Wood and Fasiolo (2017). ``block`` (p,) is each column's block.
        The first column is the intercept.
        """
        unit, zeros = float(self.hessian[0, 0]) / self.rows, torch.zeros_like(strengths)
        found = self.minimum(roughness * strengths[block])
        for _ in range(_MOST_UPDATES):
            df = zeros.index_add(0, block, found.df * (roughness > 0))
            size = zeros.index_add(0, block, roughness * found.coefficients.square().sum(1))
            new = (found.dispersion * df / size).nan_to_num(torch.inf)
            new = new.clamp(strengths / 100, strengths * 100)
            new = new.clamp(_WEAKEST * unit, _STRONGEST * unit)
            if ((new / strengths).log().abs() * df.clamp_max(4)).max() < _SETTLED:
                break
            strengths, found = new, self.minimum(roughness * new[block])
        return strengths, found
