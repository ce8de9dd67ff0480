"""The distributions behind generalized linear models, by the power of their variance function.

A response with the mean ``mu`` has the variance ``scale * mu ** power``, where ``scale`` is the
dispersion over the response's weight.
"""

import math

import numpy as np
import torch
from scipy import special
from torch import Tensor

from predlearn.errors import InputError
from predlearn.losses import Loss


def variance_power(loss: Loss) -> float | None:
    """The power that a generalized linear model with a log link declares; None for other losses."""
    return getattr(loss.summand, "variance_power", None)


def pearson_residuals(power: float, score: Tensor, y: Tensor) -> Tensor:
    """The residuals over the root of the variance function."""
    return (y - score.exp()) * (-power / 2 * score).exp()


def null_score(power: float, offset: Tensor, y: Tensor, weight: Tensor) -> Tensor:
    """The scores (n,) of the best fit that has only an intercept beside the offset."""
    observed = ((weight * y).log() + (1 - power) * offset).logsumexp(0)
    return offset + observed - (weight.log() + (2 - power) * offset).logsumexp(0)


def log_density(power: float, y: Tensor, risk: Tensor, scale: Tensor) -> Tensor:
    """Each response's log-density, given half its unit deviance; NaN where there is none.

    Poisson's is that of a count, and its weight repeats it.
    """
    if power == 1:
        saturated = torch.where(y == y.round(), y.xlogy(y) - y - (y + 1).lgamma(), torch.nan)
        saturated = saturated / scale
    elif power < 2:
        # Dunn and Smyth's series for the compound Poisson is Wright's Bessel function.
        shape, events = (2 - power) / (power - 1), y ** (2 - power) / (scale * (2 - power))
        argument = events * (shape * events) ** shape
        series = torch.from_numpy(special.log_wright_bessel(shape, 0, argument.numpy()))
        saturated = torch.where(y > 0, series - y.log() - events / (power - 1), 0.0)
    elif power == 2:
        saturated = -(scale.log() + 1) / scale - (1 / scale).lgamma() - y.log()
    else:
        saturated = -(2 * math.pi * scale * y**3).log() / 2 if power == 3 else y * torch.nan
    return saturated - risk / scale


def draw(
    power: float, mean: np.ndarray, scale: np.ndarray, count: int, random: np.random.Generator
) -> np.ndarray:
    """``count`` responses for each mean, along a new first axis. A power of 0 is the normal."""
    size = (count, *mean.shape)
    if power == 0:
        # These are the numbers of random.normal, which broadcasts one entry at a time.
        drawn = random.standard_normal(size)
        return np.add(np.multiply(drawn, np.sqrt(scale), out=drawn), mean, out=drawn)
    if power == 1:
        return scale * random.poisson(mean / scale, size)
    if power < 2:
        events = random.poisson(mean ** (2 - power) / (scale * (2 - power)), size)
        shape = (2 - power) / (power - 1)
        return random.gamma(events * shape, scale * (power - 1) * mean ** (power - 1))
    if power == 2:
        return random.gamma(1 / scale, scale * mean, size)
    if power == 3:
        return random.wald(mean, 1 / scale, size)
    raise InputError(f"Responses can be drawn for a power of 1 to 2, or 3, but not {power:g}.")
