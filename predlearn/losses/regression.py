"""Losses for a numeric target, in ``residual = y - score``."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from predlearn.errors import InputError, check_number
from predlearn.losses.base import Loss, ResidualLoss

#: Huber's threshold in standard deviations: 95% efficient when the noise is normal.
HUBER_DEVIATIONS = 1.345


class Squared(ResidualLoss):
    """``residual ** 2``, with no factor 1/2. It estimates the mean.

    Its names are ``"squared"`` and ``"l2"``.

    Examples
    --------
    >>> import torch
    >>> import predlearn as pr
    >>> pr.losses.Squared()(torch.zeros(3), torch.tensor([-2.0, 0.0, 3.0]))
    tensor([4., 0., 9.])
    """

    convex = True
    smooth = True
    quadratic = True
    # The mean and the standard deviation, in place of the robust ones.
    score_units = Loss.score_units

    def of_residual(self, residual: Tensor) -> Tensor:
        return residual.square()

    def value_and_slope(self, score: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        error = score - y
        return error.square(), 2 * error

    def derivatives(self, score: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        return 2 * (score - y), torch.full_like(score, 2.0)


class Absolute(ResidualLoss):
    """``abs(residual)``. It estimates the median.

    Its names are ``"absolute"`` and ``"l1"``.

    Examples
    --------
    >>> import torch
    >>> import predlearn as pr
    >>> pr.losses.Absolute()(torch.zeros(3), torch.tensor([-2.0, 0.0, 3.0]))
    tensor([2., 0., 3.])
    """

    convex = True
    smooth = False

    def of_residual(self, residual: Tensor) -> Tensor:
        return residual.abs()

    def slopes(self, y: Tensor) -> tuple[Tensor, Tensor]:
        return -torch.ones_like(y), torch.ones_like(y)


class Quantile(ResidualLoss):
    """``max(tau * residual, (tau - 1) * residual)``, the pinball loss. It estimates a quantile.

    Its name is ``"quantile"``.

    Parameters
    ----------
    tau : float or list of float, default=0.5
        The quantile, strictly between 0 and 1. A list gives each a score of its own, and the loss
        is their mean. ``predict`` then has a column for each, sorted so that they never cross.

    Examples
    --------
    >>> import torch
    >>> import predlearn as pr
    >>> pr.losses.Quantile(0.75)(torch.zeros(2), torch.tensor([-4.0, 4.0]))
    tensor([1., 3.])
    """

    convex = True
    smooth = False

    def __init__(self, tau: float | Sequence[float] = 0.5) -> None:
        super().__init__()
        listed = np.ravel(np.array(tau, dtype=object)).tolist()
        taus = [check_number("tau", each, below=1.0) for each in listed]
        if len(set(taus)) < max(1, len(taus)):
            raise InputError(f"tau must be a number or a list of distinct ones, not {tau!r}.")
        self.tau: Any = taus if len(taus) > 1 else taus[0]
        if len(taus) > 1:
            self.outputs = len(taus)
            self.register_buffer("taus", torch.tensor(taus, dtype=torch.float64), persistent=False)
            ranks = [sorted(taus).index(each) for each in taus]
            vars(self).update(inverse_link=partial(_rearranged, ranks))

    def of_residual(self, residual: Tensor) -> Tensor:
        tau = self.get_buffer("taus").to(residual) if self.outputs > 1 else self.tau
        return tau * residual.relu() + (1 - tau) * (-residual).relu()

    def output_losses(self) -> list[Loss]:
        return list(map(Quantile, self.tau)) if self.outputs > 1 else []

    def slopes(self, y: Tensor) -> tuple[Tensor, Tensor]:
        return torch.full_like(y, self.tau - 1), torch.full_like(y, self.tau)


def _rearranged(ranks: list[int], score: Tensor) -> Tensor:
    """Sorting estimated quantiles never takes them further from the true ones."""
    ordered = score.sort(-1).values
    return torch.stack([ordered[..., rank] for rank in ranks], dim=-1)


class Huber(ResidualLoss):
    """``residual ** 2 / 2`` up to ``delta``, then ``delta * (abs(residual) - delta / 2)``.

    Its name is ``"huber"``.

    Parameters
    ----------
    delta : float, optional
        The threshold, in the target's units. By default a fit sets it to 1.345 robust standard
        deviations of the residuals of a robust pilot fit (for a network, a linear one), and
        ``loss_.delta`` holds it.

    Examples
    --------
    >>> import torch
    >>> import predlearn as pr
    >>> pr.losses.Huber(delta=2.0)(torch.zeros(2), torch.tensor([1.0, 5.0]))
    tensor([0.5000, 8.0000])
    """

    convex = True
    smooth = True

    def __init__(self, delta: float | None = None) -> None:
        super().__init__()
        self.delta = None if delta is None else check_number("delta", delta)
        self.needs_residual_scale = delta is None

    def set_residual_scale(self, deviation: float) -> None:
        self.delta, self.needs_residual_scale = HUBER_DEVIATIONS * deviation, False

    def of_residual(self, residual: Tensor) -> Tensor:
        clipped = self._clip(residual)
        # Written so that no two large terms cancel, in the value or in its gradient.
        return clipped.square() / 2 + clipped.detach() * (residual - clipped)

    def value_and_slope(self, score: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        return self.of_residual(y - score), self._clip(score - y)

    def derivatives(self, score: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        error = score - y
        slope = self._clip(error)
        return slope, (slope == error).to(score.dtype)

    def _clip(self, residual: Tensor) -> Tensor:
        delta = self.delta or HUBER_DEVIATIONS
        return torch.where(residual.abs() <= delta, residual, delta * residual.detach().sign())
