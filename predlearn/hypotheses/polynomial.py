"""Polynomials in the features."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from predlearn.data.features import Feature, Features
from predlearn.errors import check_flag, check_integer
from predlearn.hypotheses.base import Task
from predlearn.hypotheses.far_values import Bulk
from predlearn.hypotheses.linear import FeatureMap
from predlearn.limits import check_entries, check_terms
from predlearn.linalg import extended
from predlearn.linalg.extended import Pair

Monomial = tuple[int, ...]


class Polynomial(FeatureMap):
    """``intercept + sum_k coef_k * monomial_k(x)``, over all monomials up to a degree.

    Its name is ``"polynomial"``. Dummies get no powers, and no products with dummies of the same
    column. Penalties act on standardized monomials of centred features; ``coef_`` is for the raw
    ones.

    Parameters
    ----------
    degree : int, default=2
        The highest degree.
    interactions : bool, default=True
        Whether to multiply different features. If false, there are only powers of single ones.

    Examples
    --------
    >>> import predlearn as pr
    >>> model = pr.ERM(pr.hypotheses.Polynomial(2)).fit([[0], [1], [2], [3]], [0, 3, 8, 15])
    >>> model.terms_, model.coef_.round(4)
    (['x0', 'x0^2'], array([2., 1.]))
    """

    origin: Tensor
    spread: Tensor

    def __init__(self, degree: int = 2, interactions: bool = True) -> None:
        super().__init__()
        self.degree = check_integer("degree", degree)
        self.interactions = check_flag("interactions", interactions)

    def allocate(self, columns: list[Feature], outputs: int) -> None:
        super().allocate(columns, outputs)
        check_terms(f"A polynomial of degree {self.degree} in these features", self._count())
        # A monomial lists its factors, so a high degree costs memory of its own.
        check_entries("These monomials need a table", self._count(), 32 * self.degree)
        self.monomials: list[Monomial] = []
        vars(self).pop("_terms", None)
        # Each monomial is one of the degree below, times one more feature.
        self._steps: list[Tensor] = []
        level: list[Monomial] = [()]
        for _ in range(self.degree):
            pairs = [(i, j) for i, parent in enumerate(level) for j in self._factors_after(parent)]
            if not pairs:
                break
            self._steps.append(torch.from_numpy(np.array(pairs, dtype=np.int64).T.copy()))
            level = [(*level[i], j) for i, j in pairs]
            self.monomials += level
        self.register_buffer("origin", torch.zeros(len(columns), dtype=torch.float64))
        self.register_buffer("spread", torch.ones(len(columns), dtype=torch.float64))

    def learn(self, features: Features, task: Task) -> None:
        self._notes = Bulk.of(features).notes(features, set_apart=False)
        if features.standardize or not (task.penalized or task.as_named):
            self.origin, self.spread = features.mean.clone(), features.scale.clone()
            # A constant is rounding noise about its mean, which must not be magnified.
            self.spread.masked_fill_(features.deviation == 0, torch.inf)
            if not task.penalized:
                self.origin[features.indicator] = 0.0

    def expand(self, x: Tensor) -> Tensor:
        # With a row for each monomial, picking factors copies whole runs of memory.
        levels = [((x - self.origin) / self.spread).T.contiguous()]
        for step in self._steps[1:]:
            parents, factors = (index.to(x.device) for index in step)
            levels.append(levels[-1].index_select(0, parents) * levels[0].index_select(0, factors))
        return torch.cat(levels).T

    def _expand_exactly(self, x: Tensor) -> Pair:
        high, low = extended.divide(extended.exact_sum(x, -self.origin), self.spread)
        levels = [(high.nan_to_num(0.0), low.nan_to_num(0.0))]
        for parents, factors in self._steps[1:]:
            left = levels[-1][0][:, parents], levels[-1][1][:, parents]
            right = levels[0][0][:, factors], levels[0][1][:, factors]
            levels.append(extended.multiply(left, right))
        return torch.cat([h for h, _ in levels], dim=1), torch.cat([lo for _, lo in levels], dim=1)

    def rounding(self, features: Features) -> Tensor:
        relative = features.precision * (1 + features.mean.abs() / features.scale)
        levels = [relative]
        for parents, factors in self._steps[1:]:
            levels.append(levels[-1][parents] + relative[factors])
        return torch.cat(levels) * (1 + self.center.abs() / self.scale)

    def terms(self) -> list[Feature]:
        return self._terms

    @cached_property
    def _terms(self) -> list[Feature]:
        terms = []
        for monomial in self.monomials:
            factors = [(self.columns[j], monomial.count(j)) for j in dict.fromkeys(monomial)]
            name = "*".join([f.name if power == 1 else f"{f.name}^{power}" for f, power in factors])
            source = "*".join([f.source for f, _ in factors])
            terms.append(Feature(name, source, len(factors) == 1 and factors[0][0].indicator))
        return terms

    def coefficients(self, theta: Tensor | None = None) -> Tensor:
        # Multiplying out cancels many digits, so it is done in extended precision.
        high, low = (part.clone() for part in self._unstandardized(theta))
        for feature, steps in self._lowerings().items():
            spread, shift = self.spread[feature], -self.origin[feature]
            for first in range(len(steps)):
                rows = torch.cat([rows for rows, _ in steps[first:]])
                high[rows], low[rows] = extended.divide((high[rows], low[rows]), spread)
            # Horner's scheme for a polynomial in x + shift, one feature at a time.
            for first in range(len(steps) if shift else 0):
                for rows, below in reversed(steps[first:]):
                    carried = extended.multiply((high[rows], low[rows]), (shift, 0 * shift))
                    high[below], low[below] = extended.add((high[below], low[below]), carried)
        return high

    def _lowerings(self) -> dict[int, list[tuple[Tensor, ...]]]:
        """For each feature and power from 1, its monomials and those with one factor less."""
        place = {monomial: row for row, monomial in enumerate([(), *self.monomials])}
        pairs: dict[int, dict[int, list[tuple[int, int]]]] = defaultdict(lambda: defaultdict(list))
        for monomial in self.monomials:
            for feature, power in Counter(monomial).items():
                at = monomial.index(feature)
                lower = monomial[:at] + monomial[at + 1 :]
                pairs[feature][power].append((place[monomial], place[lower]))
        return {
            feature: [torch.tensor(powers[power]).unbind(1) for power in sorted(powers)]
            for feature, powers in pairs.items()
        }

    def _factors_after(self, parent: Monomial) -> Iterator[int]:
        if not parent:
            yield from range(len(self.columns))
            return
        last = self.columns[parent[-1]]
        for index in range(parent[-1], len(self.columns) if self.interactions else parent[-1] + 1):
            if not (last.indicator and self.columns[index].source == last.source):
                yield index

    def _count(self) -> int:
        numeric = sum(not column.indicator for column in self.columns)
        if not self.interactions:
            return len(self.columns) + numeric * (self.degree - 1)
        # ways[k] counts the products of k dummies from different columns.
        ways = [1]
        for size in Counter(c.source for c in self.columns if c.indicator).values():
            ways = [a + size * b for a, b in zip([*ways, 0], [0, *ways], strict=True)]
            del ways[self.degree + 1 :]
        rest = [math.comb(numeric + self.degree - k, numeric) for k in range(len(ways))]
        return sum(a * b for a, b in zip(ways, rest, strict=True)) - 1
