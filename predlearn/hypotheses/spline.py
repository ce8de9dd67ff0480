"""Additive smoothing splines."""

from collections.abc import Callable, Sequence
from numbers import Real
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from predlearn.data.features import Feature, Features
from predlearn.errors import InputError, check_flag, check_integer
from predlearn.hypotheses.base import Task
from predlearn.hypotheses.far_values import Bulk
from predlearn.hypotheses.linear import FeatureMap, blocks_by_source
from predlearn.limits import check_entries
from predlearn.linalg.banded import BAND, Banded
from predlearn.linalg.sparse import Column, Sparse, column_of
from predlearn.linalg.threads import map_blocks, slices
from predlearn.penalties import Layout

#: A lone feature has a knot at each of its values, if they are at most this many.
EVERY_VALUE = 500
#: The most knots at a feature's far values, on each side.
_FAR_KNOTS = 8
#: Beyond so many entries, a fit keeps its basis as bands.
_MOST_DENSE = 2**24


class Spline(FeatureMap):
    """``intercept + sum_j f_j(x_j)``, with a spline for each numeric feature.

    Its name is ``"spline"``, and its default penalty is a tuned ``roughness``. Dummies enter
    linearly. Unless the knots' positions are given, far values get levels of their own, outside the
    spline.

    Parameters
    ----------
    derivative : {1, 2}, default=2
        The derivative whose square ``roughness`` integrates. With 2, each ``f_j`` is a natural
        cubic spline, linear beyond its knots. With 1, it is piecewise linear, and constant beyond
        them.
    knots : int or sequence of float, optional
        A count for each feature, or the positions. By default a lone feature has a knot at every
        distinct value up to 500 of them (128 knots beyond that), and several features have 8 to 32
        each.
    shrink_levels : bool, default=False
        Whether ``roughness`` also adds the squared coefficients of the dummies, which keeps rare
        levels from overfitting or separating the classes. Otherwise they have no penalty.

    Examples
    --------
    >>> import predlearn as pr
    >>> model = pr.ERM(pr.hypotheses.Spline(derivative=1), penalty=None)
    >>> model.fit([[0], [1], [2]], [1, 5, 3]).predict([[0.5], [9.0]]).round(4)
    array([3., 3.])
    """

    default_penalty = "roughness"
    has_coefficients = False

    def __init__(
        self,
        derivative: int = 2,
        knots: int | Sequence[float] | None = None,
        shrink_levels: bool = False,
    ) -> None:
        super().__init__()
        if isinstance(derivative, bool) or derivative not in (1, 2):
            raise InputError(f"derivative must be 1 or 2, not {derivative!r}.")
        self.derivative = int(derivative)
        self.knots = None if knots is None else _checked_knots(knots)
        self.shrink_levels = check_flag("shrink_levels", shrink_levels)
        self.takes_sparse = type(self).expand is FeatureMap.expand

    def allocate(self, columns: list[Feature], outputs: int) -> None:
        super().allocate(columns, outputs)
        self._bases = {j: _Basis(self.derivative) for j, c in enumerate(columns) if not c.indicator}
        self.curves = nn.ModuleDict({str(j): basis for j, basis in self._bases.items()})

    def learn(self, features: Features, task: Task) -> None:
        x, bulk, chosen = features.x.flatten(1), Bulk.of(features), {}
        column, set_apart = column_of(x), not isinstance(self.knots, list)
        self.far_rows, self._notes = bulk.far_rows(x), bulk.notes(features, set_apart)
        for j in self._bases:
            values = (column(j)[bulk.holds(x, j)] if bulk.has_far[j] else column(j)).double()
            chosen[j] = self._knots_for(values) if features.deviation[j] else values[:1]
        counts = [len(knots) for knots in chosen.values()]
        check_entries("These knots expand the features to a matrix", len(features.x), sum(counts))
        most = max(counts, default=0)
        check_entries("These knots need a matrix", 16 * most, most)
        for j, knots in chosen.items():
            unit = float(bulk.scale[j]) if features.standardize else 1.0
            self._bases[j].place(knots, unit)
            if bulk.has_far[j] and set_apart:
                # Under squares, any shrinkage would pass a far target's error on to all rows.
                # Under other losses, a free level for one row could grow without end.
                roughness = (unit / float(knots[-1] - knots[0])) ** (2 * self.derivative - 1)
                far = column(j)[~bulk.holds(x, j)].double()
                self._bases[j].add_levels(far, 0.0 if task.loss.quadratic else roughness)

    def copied(self) -> list[int]:
        curves = {j: [-1] * len(basis.roughness) for j, basis in self._bases.items()}
        return [place for j in range(len(self.columns)) for place in curves.get(j, [j])]

    def computed(self, column: Column) -> list[Tensor]:
        return [basis(column(j)) for j, basis in self._bases.items()]

    def _expanded_with_moments(self, features: Features) -> tuple[Any, Tensor, Tensor]:
        x, width = features.x.flatten(1), sum(map(len, self._roughness()))
        # Dummies and few knots gain nothing from bands.
        few = len(x) * width <= _MOST_DENSE or width < 2 * BAND * x.shape[1]
        if few or isinstance(x, Sparse):
            return super()._expanded_with_moments(features)
        first = torch.zeros(x.shape, dtype=torch.int16 if width < 2**13 else torch.int32)
        shares = torch.zeros(BAND - 1, *x.shape, dtype=torch.float64)

        def fill(rows: slice) -> None:
            shares[1, rows] = x[rows]
            for j, basis in self._bases.items():
                first[rows, j], own = basis.locate(x[rows, j].double())
                shares[:, rows, j] = own[:, 1:].T

        map_blocks(fill, slices(len(x), 2**14), x)
        # A dummy is a line from 0 at one knot to 1 at the next.
        own, line = self._bases, shares.new_tensor([[0.0], [0.0], [1.0], [0.0]])
        tables = [own[j].table if j in own else line for j in range(x.shape[1])]
        banded = Banded(first, shares, tables)
        return banded, *banded.moments(features.weight)

    def _rows_at_a_time(self) -> int:
        return 8192

    def _scorer(self) -> Callable[[Tensor], Tensor]:
        # A feature's curves add up to one for each output, so its basis need not be formed.
        slopes = self.theta.detach()[1:] / self.scale.unsqueeze(1)
        offset = self.theta.detach()[0] - self.center @ slopes
        mixes = slopes.split([len(roughness) for roughness in self._roughness()])

        def score(x: Tensor) -> Tensor:
            x, total = x.to(slopes.dtype), offset.repeat(len(x), 1)
            for j, mix in enumerate(mixes):
                total += self._bases[j](x[:, j], mix) if j in self._bases else x[:, j : j + 1] * mix
            return total.squeeze(1)

        return score

    def terms(self) -> list[Feature]:
        return [
            column if column.indicator else Feature(f"s({column.name})[{k}]", column.source)
            for column, roughness in zip(self.columns, self._roughness(), strict=True)
            for k in range(len(roughness))
        ]

    def layout(self) -> Layout:
        return Layout(*blocks_by_source(self.terms()), torch.cat(self._roughness()))

    def _roughness(self) -> list[Tensor]:
        # A dummy is a line across a unit step, whose squared slope integrates to 1.
        level, bases = torch.tensor([self.shrink_levels], dtype=torch.float64), self._bases
        return [bases[j].roughness if j in bases else level for j in range(len(self.columns))]

    def _knots_for(self, values: Tensor) -> Tensor:
        if isinstance(self.knots, list):
            return values.new_tensor(self.knots)
        # NumPy sorts several times as fast, and makes fewer copies.
        distinct, count = torch.from_numpy(np.unique(values.numpy())), self.knots
        if count is None and len(self.curves) == 1:
            count = EVERY_VALUE if len(distinct) <= EVERY_VALUE else 128
        count = count or min(32, max(8, 512 // len(self.curves)))
        distinct = _thinned(distinct, count)
        # Values that differ by rounding alone are one knot.
        apart = distinct.diff() > 1e-12 * (distinct[-1] - distinct[0])
        return distinct[nn.functional.pad(apart, (1, 0), value=True)]


def _thinned(distinct: Tensor, count: int) -> Tensor:
    if len(distinct) <= count:
        return distinct
    return distinct[torch.linspace(0, len(distinct) - 1, count).round().long()]


def _checked_knots(knots: Any) -> int | list[float]:
    if not hasattr(knots, "__len__") or isinstance(knots, str):
        return check_integer("knots", knots, least=2)
    if all(isinstance(knot, Real) and abs(float(knot)) < torch.inf for knot in knots):
        positions = sorted({float(knot) for knot in knots})
        if len(positions) >= 2:
            return positions
    raise InputError(f"knots must be a count, or two or more finite positions, not {knots!r}.")


class _Basis(nn.Module):
    """One feature's Demmler-Reinsch basis: orthogonal at the knots, with a diagonal roughness.

    Each function is held as its ``values`` and second derivatives (``bends``) at the knots.
    """

    knots: Tensor
    values: Tensor
    bends: Tensor
    roughness: Tensor

    def __init__(self, derivative: int) -> None:
        super().__init__()
        self.derivative = derivative
        for name in ("knots", "values", "bends", "roughness"):
            self.register_buffer(name, torch.zeros(0, dtype=torch.float64))

    def place(self, knots: Tensor, unit: float) -> None:
        """Make the basis for sorted ``knots``; derivatives are taken per ``unit`` of x."""
        if len(knots) < 2:
            self.knots, self.roughness = knots.new_tensor([0.0, 1.0]), knots.new_zeros(1)
            self.values, self.bends = knots.new_zeros(2, 1), knots.new_zeros(2, 1)
            return
        span = float(knots[-1] - knots[0])
        position = ((knots - knots[0]) / span).unsqueeze(1)
        gap, level = position.diff(dim=0), torch.ones_like(position)
        # First, functions on [0, 1] whose roughness is the sum of their squared coefficients.
        if self.derivative == 1:
            rises = torch.diag(gap[:, 0].sqrt())
            bends, flat = torch.zeros_like(position) * gap.T, level
        else:
            inner = gap[1:-1, 0] / 6
            overlap = torch.diag((gap[:-1, 0] + gap[1:, 0]) / 3)
            if len(inner):
                overlap += inner.diag(1) + inner.diag(-1)
            identity = torch.eye(len(overlap), dtype=knots.dtype)
            upper = torch.linalg.cholesky(overlap).T
            bends = torch.linalg.solve_triangular(upper, identity, upper=True)
            bends = nn.functional.pad(bends, (0, 0, 1, 1))
            turns = gap * (bends[:-1] + bends[1:]) / 2
            slopes = turns.cumsum(0) - turns
            rises = gap * slopes + gap.square() * (2 * bends[:-1] + bends[1:]) / 6
            flat = torch.cat([level, position], dim=1)
        values = nn.functional.pad(rises.cumsum(0), (0, 0, 1, 0))
        flat = torch.linalg.qr(flat).Q
        values = values - flat @ (flat.T @ values)
        _, sizes, turn = torch.linalg.svd(values / len(knots) ** 0.5, full_matrices=False)
        visible = sizes > 1e-13 * sizes[:1].sum()
        mix = turn[visible].T / sizes[visible]
        self.knots, self.values, self.bends = knots, values @ mix, bends @ mix / span**2
        self.roughness = (unit / span) ** (2 * self.derivative - 1) / sizes[visible].square()
        if self.derivative == 2:
            line = (knots - knots.mean()).unsqueeze(1) / unit
            self.values = torch.cat([line, self.values], dim=1)
            self.bends = nn.functional.pad(self.bends, (1, 0))
            self.roughness = nn.functional.pad(self.roughness, (1, 0))

    def add_levels(self, far: Tensor, roughness: float) -> None:
        """Add a hat function for each of these values beyond the knots.

        The curves go on for one more span, and then fall to 0 at the first far value. Continued
        all the way, their slope at the end would have to serve that one row.
        """
        low, high = self.knots[0], self.knots[-1]
        sides = [(far[far < low], low, low - high), (far[far > high], high, high - low)]
        for values, end, span in (side for side in sides if len(side[0])):
            outward = _thinned(values.unique(), _FAR_KNOTS)
            outward = outward if span > 0 else outward.flip(0)
            count, shoulder = len(outward), (end + span).view(1)
            # The last hat does not fall again, so the sum is constant beyond it.
            added = torch.cat([shoulder, outward, 2 * outward[-1:] - end])
            hats = torch.eye(count, dtype=far.dtype)[[*range(count), -1]]
            table = torch.block_diag(torch.cat([self.values, self(shoulder)]), hats)
            self.knots, order = torch.cat([self.knots, added]).sort()
            self.values = table[order]
            self.bends = nn.functional.pad(self.bends, (0, count, 0, len(added)))[order]
            self.roughness = nn.functional.pad(self.roughness, (0, count), value=roughness)

    @property
    def table(self) -> Tensor:
        """The functions' values and bends (2 * knots, functions), knot after knot."""
        return torch.stack([self.values, self.bends], dim=1).flatten(0, 1)

    def locate(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """For each value, the first of four rows of ``table`` that it mixes, and their shares."""
        inside = x.clamp(self.knots[0], self.knots[-1]).contiguous()
        left = (torch.searchsorted(self.knots, inside) - 1).clamp_min(0)
        gap = self.knots[left + 1] - self.knots[left]
        after = (inside - self.knots[left]) / gap
        before = 1 - after
        beyond = (x - inside) / gap * (self.derivative - 1)
        shares = [
            before - beyond,
            (before**3 - before + beyond * (1 - 3 * before**2)) * gap**2 / 6,
            after + beyond,
            (after**3 - after + beyond * (3 * after**2 - 1)) * gap**2 / 6,
        ]
        return 2 * left, torch.stack(shares, dim=1)

    def forward(self, x: Tensor, mix: Tensor | None = None) -> Tensor:
        first, weights = self.locate(x)
        rows, table = first.unsqueeze(1) + torch.arange(BAND, device=x.device), self.table
        table = table if mix is None else table @ mix
        if weights.requires_grad:
            # embedding_bag cannot be differentiated twice, as a penalty on slopes needs.
            return (table[rows] * weights.unsqueeze(2)).sum(1)
        return nn.functional.embedding_bag(rows, table, per_sample_weights=weights, mode="sum")
