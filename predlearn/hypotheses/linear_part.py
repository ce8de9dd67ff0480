"""The linear model inside a network."""

from dataclasses import replace

import torch
from torch import Tensor, nn

from predlearn.data.features import Features
from predlearn.hypotheses.far_values import Bulk

#: A trend levels off so many times further from the median than the furthest training value: the
#: least for a column with short tails, and the most for a very heavy one.
_LEAST_REACH, _MOST_REACH = 4.0, 100.0
_SAMPLE_ROWS = 2_000
#: Columns of levels are left out, the largest first, where there would be more dummies than this.
_MOST_DUMMIES = 256


class LinearPart(nn.Module):
    """Blends a network's scores with a linear model's, and carries its trends on.

    Within the training range the score is ``share * linear + (1 - share) * network``. Beyond it,
    the network stays as it is at the edge, and the linear model's whole change is added. Until it
    has a ``weight``, it changes nothing.
    """

    #: The training range (d,) of each column; infinite for one that is no number.
    low: Tensor
    high: Tensor
    #: Where trends level off (2, d), so that one wild value among new rows does little harm.
    limits: Tensor
    number: Tensor
    #: The range of each number's ordinary values. What lies beyond has a slope of its own, so
    #: that one wild value cannot flatten the trend of the others.
    bulk_low: Tensor
    bulk_high: Tensor
    with_far: Tensor
    coded: Tensor
    level: Tensor
    #: The mean of each dummy, which an unseen level takes.
    level_share: Tensor
    #: The intercepts and the coefficients (1 + p, c) of ``expand``.
    weight: Tensor
    share: Tensor

    def __init__(self) -> None:
        super().__init__()
        for name in LinearPart.__annotations__:
            self.register_buffer(name, torch.zeros(0))

    @classmethod
    def of(cls, features: Features, bulk: Bulk) -> "LinearPart":
        """The part for these training rows, without a ``weight`` yet."""
        part, levels = cls(), torch.tensor([column.levels for column in features.columns])
        low, high = features.x.flatten(1).double().aminmax(dim=0)
        part.low = low.masked_fill(levels > 0, -torch.inf)
        part.high = high.masked_fill(levels > 0, torch.inf)
        part.limits = _limits(features.x.flatten(1), part.low, part.high)
        part.number = (levels == 0).nonzero()[:, 0]
        part.bulk_low, part.bulk_high = bulk.low[part.number], bulk.high[part.number]
        part.with_far = bulk.has_far[part.number].nonzero()[:, 0]
        counts, order = levels.sort(stable=True)
        few = order[(counts > 0) & (counts.cumsum(0) <= _MOST_DUMMIES)]
        part.coded = few.repeat_interleave(levels[few])
        part.level = torch.cat([few[:0], *map(torch.arange, levels[few].tolist())])
        codes, weight = features.x.flatten(1), features.weight
        shares = [codes[:, j].long().bincount(weight, int(levels[j])) for j in few]
        part.level_share = torch.cat([weight[:0], *shares])
        return part

    def expand(self, x: Tensor) -> Tensor:
        """The columns (n, p): ordinary values, the excess of far ones, and dummies."""
        x = x.flatten(1).double()
        numbers = x.index_select(1, self.number)
        ordinary = numbers.clamp(self.bulk_low, self.bulk_high)
        excess = (numbers - ordinary).index_select(1, self.with_far)
        code = x.index_select(1, self.coded)
        dummies = torch.where(code < 0, self.level_share, code == self.level)
        return torch.cat([ordinary, excess, dummies], dim=1)

    def features(self, x: Tensor, weight: Tensor) -> Features:
        """The columns of ``expand``, of which a ridge leaves the dummies unscaled."""
        features = Features.of(self.expand(x), weight)
        first = len(features.columns) - len(self.coded)
        columns = [replace(c, indicator=at >= first) for at, c in enumerate(features.columns)]
        return replace(features, columns=columns)

    def has_far_value(self, x: Tensor) -> Tensor:
        """A mask (n,) of the rows that have one."""
        numbers = x.flatten(1).index_select(1, self.number)
        return ((numbers < self.bulk_low) | (numbers > self.bulk_high)).any(1)

    def within_range(self, x: Tensor) -> Tensor:
        """The rows as the network is to see them."""
        return _clamped(x, self.low, self.high) if len(self.weight) else x

    def forward(self, x: Tensor, scores: Tensor) -> Tensor:
        """The final scores (..., n, c), from the network's for ``within_range(x)``."""
        if not len(self.weight):
            return scores
        at_edge, beyond = (
            torch.addmm(self.weight[0], self.expand(rows), self.weight[1:])
            for rows in (self.within_range(x), _clamped(x, *self.limits))
        )
        return beyond + (1 - self.share) * (scores - at_edge)


def _limits(x: Tensor, low: Tensor, high: Tensor) -> Tensor:
    """The heavier a column's tail, the further out a value is still plausible."""
    sample = x[:: 1 + len(x) // _SAMPLE_ROWS].double()
    median = sample.median(0).values
    furthest, distance = torch.maximum(high - median, median - low), (sample - median).abs()
    # Or else a column of mostly zeros would seem to have an endless tail.
    usual = distance.masked_fill(distance == 0, torch.nan).nanquantile(0.9, 0)
    reach = ((furthest / usual).nan_to_num(1.0) ** 1.5).clamp(_LEAST_REACH, _MOST_REACH)
    return torch.stack([median - reach * furthest, median + reach * furthest])


def _clamped(x: Tensor, low: Tensor, high: Tensor) -> Tensor:
    """``clamp``, whose slope is 1 at the bounds too."""
    x = x.flatten(1).double()
    return torch.where((x >= low) & (x <= high), x, x.detach().clamp(low, high))
