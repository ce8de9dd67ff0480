"""Likelihoods for a numeric target: generalized linear models, and a normal of varying spread."""

import math

import torch
from torch import Tensor

from predlearn.errors import InputError, check_number
from predlearn.losses.base import Loss, check_shapes
from predlearn.losses.curvature import BlockCurvature, Curvature

#: A deviance below this share of its terms has lost the digits that a line search needs.
_CANCELLED = 1e-2


class Tweedie(Loss):
    """Half the unit deviance of a Tweedie distribution, whose mean is ``mu = exp(score)``.

    Its name is ``"tweedie"``. With ``p = power``, the loss is::

        y ** (2 - p) / ((1 - p) * (2 - p)) - y * mu ** (1 - p) / (1 - p) + mu ** (2 - p) / (2 - p)

    scikit-learn's ``alpha`` is a ``ridge`` of ``alpha / 2``, with ``standardize=False``.

    Parameters
    ----------
    power : float, default=1.5
        The variance is proportional to ``mu ** power``: 1 is Poisson, 2 is gamma and 3 is inverse
        Gaussian. Below 2 a target may be 0. Above 2 the loss is not convex.

    Examples
    --------
    >>> import predlearn as pr
    >>> model = pr.ERM(loss={"tweedie": {"power": 1.2}}).fit([[0], [0], [1], [1]], [0, 4, 3, 9])
    >>> model.predict([[0], [1]]).round(4)
    array([2., 6.])
    """

    smooth = True

    def __init__(self, power: float = 1.5) -> None:
        super().__init__()
        self.power = check_number("power", power, zero=True)
        if self.power < 1:
            raise InputError(f"power must be at least 1, not {power}. For 0, use loss='squared'.")
        self.support = "non-negative" if self.power < 2 else "positive"

    @property
    def convex(self) -> bool:  # type: ignore[override]
        return self.power <= 2

    @property
    def variance_power(self) -> float | None:
        """``power``, for inference; None in a subclass with a formula of its own."""
        return self.power if type(self).forward is Tweedie.forward else None

    def inverse_link(self, score: Tensor) -> Tensor:
        return score.exp()

    def expected_curvature(self, score: Tensor) -> Curvature:
        """For inference: each row's Fisher information, at a dispersion of 1.

        Parameters
        ----------
        score : Tensor
            Scores (n,).

        Returns
        -------
        Curvature
            The mean of ``curvature`` over the targets.
        """
        return Curvature(((2 - self.power) * score).exp(), nonnegative=True)

    def forward(self, score: Tensor, y: Tensor) -> Tensor:
        check_shapes(score, y)
        return self._value_and_slope(score, y)[0]

    def value_and_slope(self, score: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        a, b = 2 - self.power, 1 - self.power
        rising = (a * score).exp_() if a else 1.0
        falling = (b * score).exp_().mul_(y) if b else y
        slope = rising - falling
        if a and b:
            value = y.pow(a).div_(a * b).add_(rising, alpha=1 / a).sub_(falling, alpha=1 / b)
        else:
            log_ratio = y.clamp_min(1e-300).log_().sub_(score)
            value = torch.addcmul(slope, y, log_ratio) if a else -(slope + log_ratio)
        # The plain formula takes a third of the time, and serves unless its terms cancel.
        if value.sum() * (abs(a * b) or 1) > _CANCELLED * falling.sum():
            return value, slope
        return self._value_and_slope(score, y)

    def _value_and_slope(self, score: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        # In log(mu / y), the terms of a large target do not cancel each other's digits. For a
        # target of 0, the mean itself stands in. Products serve as masks, as where is much slower.
        a, b, zero = 2 - self.power, 1 - self.power, (y == 0).to(score.dtype)
        log_y = torch.addcmul((y * (1 - zero) + zero).log(), zero, score.detach())
        log_ratio = score - log_y
        own_ratio = torch.addcmul(log_ratio, zero, log_ratio, value=-1)
        rising = (a * log_ratio).expm1() + zero if a else 0.0
        falling, size = (b * own_ratio).expm1() if b else 0.0, (a * log_y).exp() if a else 1.0
        value = (rising / a if a else log_ratio) - (falling / b if b else own_ratio)
        if y.requires_grad:
            # This term is 0, but gives the one-sided slope in a target of 0.
            value = value - zero * y * ((b * zero * score).exp() / b if b else score) / size
        return size * value, size * (rising - falling)  # type: ignore[return-value]

    def derivatives(self, score: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        a, b = 2 - self.power, 1 - self.power
        rising, falling = (a * score).exp(), torch.where(y > 0, y * (b * score).exp(), 0.0)
        return rising - falling, a * rising - b * falling

    def score_units(self, y: Tensor, weight: Tensor) -> tuple[float, float]:
        if not (mean := float(y @ weight)) > 0:
            return 0.0, 1.0
        return math.log(mean), math.log1p(float((y / mean - 1).square() @ weight) ** 0.5) or 1.0


class Poisson(Tweedie):
    """Half the Poisson deviance, ``y * log(y / mu) - y + mu`` with ``mu = exp(score)``.

    Its name is ``"poisson"``. Targets are counts, or any numbers of at least 0. For exposures, give
    ``ERM`` an ``offset``.

    Examples
    --------
    >>> import pandas as pd
    >>> import predlearn as pr
    >>> X = pd.DataFrame({"urban": [0, 0, 1, 1], "years": [1, 3, 2, 2]})
    >>> model = pr.ERM(loss="poisson", offset="log(years)").fit(X, [1, 3, 5, 7])
    >>> model.predict(X).round(4)
    array([1., 3., 6., 6.])
    """

    def __init__(self) -> None:
        super().__init__(power=1.0)


class Gamma(Tweedie):
    """Half the gamma deviance, ``log(mu / y) + y / mu - 1`` with ``mu = exp(score)``.

    Its name is ``"gamma"``. Targets are above 0, with noise in proportion to their mean.

    Examples
    --------
    >>> import predlearn as pr
    >>> pr.ERM(loss="gamma").fit([[0], [0], [1], [1]], [1, 3, 2, 10]).predict([[1]]).round(4)
    array([6.])
    """

    def __init__(self) -> None:
        super().__init__(power=2.0)


class Gaussian(Loss):
    """The negative log-density of a normal whose mean and log SD are a row's two scores.

    Its name is ``"gaussian"``. The loss is ``log(2 * pi * sd ** 2) / 2 + ((y - mean) / sd) ** 2 /
    2``, which is not convex. ``predict`` gives the mean, ``decision_function`` both scores, and
    ``predict_interval`` follows the SD.

    Examples
    --------
    >>> import numpy as np
    >>> import predlearn as pr
    >>> model = pr.ERM(loss="gaussian").fit([[0], [0], [1], [1]], [1, 3, 2, 10])
    >>> model.predict([[0], [1]]).round(4)
    array([2., 6.])
    >>> np.exp(model.decision_function([[0], [1]])[:, 1]).round(4)
    array([1., 4.])
    """

    convex = False
    smooth = True
    likelihood = True
    outputs = 2
    shift_equivariant = True

    def inverse_link(self, score: Tensor) -> Tensor:
        return score[..., 0]

    def mean_and_sd(self, score: Tensor) -> tuple[Tensor, Tensor]:
        """The normal distributions that scores stand for.

        Parameters
        ----------
        score : Tensor
            Scores (n, 2).

        Returns
        -------
        mean, sd : Tensor
            Both (n,).
        """
        return score[..., 0], score[..., 1].exp()

    def expected_curvature(self, score: Tensor) -> Curvature:
        """For inference: each row's Fisher information.

        Parameters
        ----------
        score : Tensor
            Scores (n, 2).

        Returns
        -------
        Curvature
            The mean of ``curvature`` over the targets, which is diagonal.
        """
        precision = (-2 * score[:, 1]).exp()
        return Curvature(torch.stack([precision, torch.full_like(precision, 2.0)], dim=1), True)

    def shifted(self, score: Tensor, offset: Tensor) -> Tensor:
        return torch.stack([score[..., 0] + offset, score[..., 1]], dim=-1)

    def forward(self, score: Tensor, y: Tensor) -> Tensor:
        check_shapes(score, y.unsqueeze(-1).expand(*y.shape, 2))
        mean, log_sd = score.unbind(-1)
        return log_sd + ((y - mean) * (-log_sd).exp()).square() / 2 + math.log(2 * math.pi) / 2

    def curvature(self, score: Tensor, y: Tensor) -> Curvature:
        error, precision = y - score[:, 0], (-2 * score[:, 1]).exp()
        mixed = 2 * error * precision
        entries = torch.stack([precision, mixed, mixed, mixed * error], dim=1)
        return BlockCurvature(entries.view(-1, 2, 2))

    def output_units(self, y: Tensor, weight: Tensor) -> Tensor:
        mean = float(y @ weight)
        deviation = float((y - mean).square() @ weight) ** 0.5 or abs(mean) or 1.0
        return weight.new_tensor([[mean, math.log(deviation)], [deviation, 1.0]])
