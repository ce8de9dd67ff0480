"""The columns of ``s(a)`` and ``s(a, b)``: functions of one input column, and their products."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
import torch
from torch import Tensor, nn

from predlearn.data.features import Features
from predlearn.hypotheses.spline import _Basis, _thinned
from predlearn.linalg.sparse import Column, column_of

KNOTS = 64
#: A surface has so many products of two functions, or of a function and a level.
PRODUCTS = 80
#: The roughness of a straight line within a surface, where the gentlest bend has 1.
LINE = 0.2
#: A column is compressed until it has this correlation with its ranks.
EVEN = 0.95
#: How far a function, whose typical size is 1, may leave the straight line between two knots.
_SWING = 2.5
_SAMPLE = 4096


class NumberMargin(nn.Module):
    """Natural cubic splines in one numeric column: a line, then ever rougher functions.

    A skewed column is first compressed by ``asinh((x - origin) / width)``, so that one penalty
    suits both its crowded and its sparse end. Beyond the training values, they are constant.
    If the column had gaps, a function that marks them comes after the line.
    """

    #: The least and greatest value, the origin, and the width; that is 0 without compression.
    scale: Tensor
    #: The value that fills the gaps, and their share of the rows; or nothing.
    gaps: Tensor

    def __init__(self, place: int) -> None:
        super().__init__()
        self.place, self.splines = place, _Basis(derivative=2)
        self.register_buffer("scale", torch.zeros(4, dtype=torch.float64))
        self.register_buffer("gaps", torch.zeros(0, dtype=torch.float64))

    def learn(self, features: Features) -> None:
        """Choose the compression and the knots from the training rows."""
        values, weight = column_of(features.x)(self.place).numpy(), features.weight.numpy()
        if np.ptp(weight):
            order = values.argsort()
            values, weight = values[order], weight[order] / weight.mean()
        else:
            values, weight = np.sort(values), np.ones(len(values))
        fill = features.fills.get(features.columns[self.place].name)
        if fill is not None and values[0] < values[-1]:
            self.gaps = self.gaps.new_tensor([fill, (weight * (values == fill)).mean()])
            values, weight = values[values != fill], weight[values != fill]
        self.scale = torch.tensor([values[0], values[-1], *_compression(values, weight)])
        distinct = self._compressed(torch.from_numpy(values[np.diff(values, prepend=-np.inf) > 0]))
        knots = _thinned(distinct, KNOTS)
        span = float(knots[-1] - knots[0])
        knots = knots[nn.functional.pad(knots.diff() > 1e-4 * span, (1, 0), value=True)]
        self.splines.place(knots, float(knots.std(correction=0)))
        # A rough function would swing far out in a wide gap beside close knots, so it bends less.
        gaps = nn.functional.pad(self.splines.knots.diff(), (1, 1))
        most = _SWING * 8 / torch.maximum(gaps[1:], gaps[:-1]).square().unsqueeze(1)
        self.splines.bends = self.splines.bends.clamp(-most, most)

    @property
    def roughness(self) -> Tensor:
        """Each function's root mean square second derivative, as a multiple of the gentlest."""
        bends = self.splines.roughness[1:]
        return nn.functional.pad((bends / bends[:1]).sqrt(), (1 + self._marked, 0), value=LINE)

    @property
    def mean_squares(self) -> Tensor:
        """About each function's mean square."""
        ones = torch.ones_like(self.splines.roughness)
        return torch.cat([ones[:1], self.gaps[1:], ones[1:]])

    @property
    def _marked(self) -> int:
        return len(self.gaps[:1])

    @property
    def first_curve(self) -> int:
        """The first function that the column itself does not give."""
        return int(self.scale[3] == 0)

    def forward(self, column: Column) -> Tensor:
        functions = self.splines(self._compressed(x := column(self.place)))
        if not self._marked:
            return functions
        mark = (x == self.gaps[0]).to(x) - self.gaps[1]
        return torch.cat([functions[:, :1], mark.unsqueeze(1), functions[:, 1:]], dim=1)

    def line(self, column: Column) -> Tensor:
        """The compressed column (n,)."""
        return self._compressed(column(self.place))

    def _compressed(self, x: Tensor) -> Tensor:
        low, high, origin, width = self.scale.unbind()
        shifted = x.clamp(low, high) - origin
        return torch.where(width > 0, torch.asinh(shifted / width.where(width > 0, 1.0)), shifted)


def _compression(sample: np.ndarray, weight: np.ndarray) -> tuple[float, float]:
    """The mildest origin and width that spread these sorted values evenly; else the best."""
    if len(sample) > _SAMPLE:
        below = weight.cumsum() - weight
        sample = sample[below.searchsorted(np.linspace(0, below[-1], _SAMPLE), "right") - 1]
        weight = np.ones(_SAMPLE)
    distinct, first = np.unique(sample, return_index=True)
    counts = np.add.reduceat(weight, first)
    if len(distinct) < 3:
        return float(sample[0]), 0.0
    ranks, share = counts.cumsum() - counts / 2, counts / counts.sum()
    ranks = (ranks - ranks @ share) / np.sqrt(np.square(ranks - ranks @ share) @ share)

    def evenness(values: np.ndarray) -> np.ndarray:
        centred = values - (values @ share)[..., None]
        return centred @ (ranks * share) / np.sqrt(np.square(centred) @ share)

    span = distinct[-1] - distinct[0]
    if evenness((distinct - distinct[0]) / span) >= EVEN:
        return float(sample[0]), 0.0
    # Below the spacing of the middle values, a narrower width would only open a gap at the origin.
    quartiles = distinct[[len(distinct) // 4, 3 * len(distinct) // 4]]
    # Of so few values, a quartile may be the far one.
    middle = np.ptp(quartiles) if len(distinct) > 4 else np.diff(distinct).min()
    widths = np.geomspace(span / 2, middle / min(len(distinct), 32), 12)
    origins = distinct[[share.cumsum().searchsorted(0.5 + 1e-9), 0, -1]]
    found = evenness(np.arcsinh((distinct - origins[:, None]) / widths[:, None, None]))
    row = int(np.argmax(found.max(1) >= min(EVEN, found.max())))
    return float(origins[found[row].argmax()]), float(widths[row])


class LevelMargin(nn.Module):
    """The centred dummies of a categorical column's most frequent levels."""

    places: Tensor
    shares: Tensor

    def __init__(self, dummies: Sequence[int]) -> None:
        super().__init__()
        self.dummies = dummies
        self.register_buffer("places", torch.zeros(0, dtype=torch.int64))
        self.register_buffer("shares", torch.zeros(0, dtype=torch.float64))

    def learn(self, features: Features) -> None:
        """Choose the levels from the training rows. Of two, one says it all."""
        dummies = torch.tensor(self.dummies)
        order = features.mean[dummies].argsort(descending=True, stable=True)
        self.places = dummies[order[: 1 if len(dummies) == 2 else PRODUCTS]]
        self.shares = features.mean[self.places]

    @cached_property
    def _chosen(self) -> list[int]:
        return self.places.tolist()

    @property
    def roughness(self) -> Tensor:
        """All levels are shrunk alike."""
        return torch.full_like(self.shares, LINE)

    @property
    def mean_squares(self) -> Tensor:
        """Each dummy's variance."""
        return self.shares * (1 - self.shares)

    def forward(self, column: Column) -> Tensor:
        return torch.stack([column(place) for place in self._chosen], dim=1) - self.shares


type Margin = NumberMargin | LevelMargin


def margin_of(places: Sequence[int], features: Features | None = None) -> Margin:
    """The margin of the input column that is encoded at these places; with rows, a learned one."""
    if features is None:
        return NumberMargin(places[0]) if len(places) == 1 else LevelMargin(places)
    if (key := ("margin", *places)) not in features.learned:
        (margin := margin_of(places)).learn(features)
        features.learned[key] = margin
    return features.learned[key]


class Smooth:
    """What one margin adds to its line, or what two add to their own curves.

    A product's roughness is that of its factors multiplied, as in a smoothing spline ANOVA
    (Gu, 2013). Only the products that the penalty leaves the most room are kept.
    """

    def __init__(self, margins: Sequence[Margin]) -> None:
        first, last = margins[0], margins[-1]
        if isinstance(first, NumberMargin) and len(margins) == 1:
            self.roughness = first.roughness[first.first_curve :]
            return
        roughness = first.roughness.outer(last.roughness).flatten() / LINE
        room = first.mean_squares.outer(last.mean_squares).flatten() / roughness
        kept = room.argsort(descending=True, stable=True)[:PRODUCTS]
        self.factors = [kept // len(last.roughness), kept % len(last.roughness)]
        self.roughness = roughness[kept]

    def of(self, functions: Sequence[Tensor]) -> Tensor:
        """Its columns (n, k), from what each of its margins gives."""
        if len(functions) == 1:
            return functions[0][:, functions[0].shape[1] - len(self.roughness) :]
        # Whole rows are gathered many times as fast as columns.
        pairs = zip(functions, self.factors, strict=True)
        first, second = (own.T.contiguous().index_select(0, kept) for own, kept in pairs)
        return (first * second).T
