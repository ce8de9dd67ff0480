"""Where a loss's scores lie, as found from its inverse link or else from its values."""

import math
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor

from predlearn.errors import InputError

InverseLink = Callable[[Tensor], Tensor]

#: A score at which an inverse link has reached its limit.
_FAR = 1e100
_SAMPLE = 500


def link(inverse_link: InverseLink, prediction: float, like: Tensor) -> float:
    """The score of ``prediction``, or NaN if that is not strictly inside the range."""
    reach = math.asinh(_FAR)
    scores = torch.linspace(-reach, reach, 1000).to(like).sinh()
    values = inverse_link(scores)
    if not ((values < prediction).any() and (values > prediction).any()):
        return math.nan
    for _ in range(8):
        best = int((values - prediction).abs().nan_to_num(math.inf).argmin())
        low, high = scores[max(best - 1, 0)], scores[min(best + 1, len(scores) - 1)]
        scores = low + (high - low) * torch.linspace(0, 1, 101).to(like)
        values = inverse_link(scores)
    return float(scores[50])


def linked_units(
    inverse_link: InverseLink, mean: float, deviation: float, like: Tensor
) -> tuple[float, float]:
    """The score of the targets' mean, and how far it moves for one standard deviation."""
    center, *sides = (link(inverse_link, mean + k * deviation, like) for k in (0, -1, 1))
    if math.isnan(center):
        return 0.0, 1.0
    steps = [abs(side - center) for side in sides if not math.isnan(side)]
    return center, min(steps, default=1.0) or 1.0


def constant_units(loss: Any, y: Tensor, weight: Tensor) -> Tensor:
    """For a loss whose outputs interact: the best constant scores, and their spreads (2, outputs).

    The scores come from coordinate descent on a sample of rows, each step a search on a grid. A
    spread is the size of a row's slope over the mean curvature: the SD, for a mean.
    """
    y, weight = (part[:: 1 + len(part) // _SAMPLE] for part in (y, weight))
    weight, center = weight / weight.sum(), weight.new_zeros(loss.outputs)
    reach = math.asinh(1e3 * (1 + float(y.abs().max())))

    def risks(output: int, values: Tensor) -> Tensor:
        trials = center.repeat(len(values), 1)
        trials[:, output] = values
        value = loss(trials.repeat_interleave(len(y), 0), torch.cat([y] * len(values)))
        return (value.view(len(values), -1) @ weight).nan_to_num(math.inf, math.inf, math.inf)

    try:
        with suppress(ValueError):
            risks(0, weight.new_zeros(1))
    except (RuntimeError, IndexError) as error:
        raise InputError(
            f"{loss} failed on scores of shape {(len(y), loss.outputs)} and targets of shape "
            f"{tuple(y.shape)}: {error}"
        ) from error
    for output in [*range(loss.outputs)] * 2:
        values = torch.linspace(-reach, reach, 41).to(weight).sinh()
        # torch's distributions raise for a score outside their domain, such as an SD of 0.
        with suppress(ValueError):
            for _ in range(6):
                found = risks(output, values)
                best = int(found.argmin())
                if best in (0, len(values) - 1) or not found[best] < found.max():
                    break
                center[output] = values[best]
                shares = torch.linspace(0, 1, 11).to(weight)
                values = values[best - 1].lerp(values[best + 1], shares)
    score = center.expand(len(y), -1)
    slope = (weight @ loss.value_and_slope(score, y)[1].square()).sqrt()
    spread = slope / (weight @ loss.curvature(score, y).diagonal())
    fallback = float(y.double().std(correction=0)) or 1.0
    return torch.stack([center, torch.where(spread.isfinite() & (spread > 0), spread, fallback)])


def unattainable(inverse_link: InverseLink, y: Tensor) -> Tensor:
    """-1 or +1 for a target that only an infinite score of that sign predicts, and otherwise 0."""
    first, last = inverse_link(y.new_tensor([-_FAR, _FAR]))
    rising = (last - first).sign()
    return ((y - last) * rising >= 0).to(y) - ((y - first) * rising <= 0).to(y)
