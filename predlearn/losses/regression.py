"""Losses for a numeric target, in ``residual = y - score``."""

import torch
from torch import Tensor

from predlearn.errors import check_number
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
    tau : float, default=0.5
        The quantile, strictly between 0 and 1.

    Examples
    --------
    >>> import torch
    >>> import predlearn as pr
    >>> pr.losses.Quantile(0.75)(torch.zeros(2), torch.tensor([-4.0, 4.0]))
    tensor([1., 3.])
    """

    convex = True
    smooth = False

    def __init__(self, tau: float = 0.5) -> None:
        super().__init__()
        self.tau = check_number("tau", tau, below=1.0)

    def of_residual(self, residual: Tensor) -> Tensor:
        return self.tau * residual.relu() + (1 - self.tau) * (-residual).relu()

    def slopes(self, y: Tensor) -> tuple[Tensor, Tensor]:
        return torch.full_like(y, self.tau - 1), torch.full_like(y, self.tau)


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
