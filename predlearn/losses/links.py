"""What follows from a declared inverse link: the units of scores, and the ends of its range."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

InverseLink = Callable[[Tensor], Tensor]

#: A score at which an inverse link has reached its limit.
_FAR = 1e100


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


def unattainable(inverse_link: InverseLink, y: Tensor) -> Tensor:
    """-1 or +1 for a target that only an infinite score of that sign predicts, and otherwise 0."""
    first, last = inverse_link(y.new_tensor([-_FAR, _FAR]))
    rising = (last - first).sign()
    return ((y - last) * rising >= 0).to(y) - ((y - first) * rising <= 0).to(y)
