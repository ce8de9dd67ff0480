"""Polynomials in the features."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator
from fractions import Fraction

import torch
from torch import Tensor

from predlearn.data.features import Feature, Features
from predlearn.errors import check_flag, check_integer
from predlearn.hypotheses.base import Task
from predlearn.hypotheses.linear import FeatureMap
from predlearn.limits import check_terms
from predlearn.linalg import extended
from predlearn.linalg.extended import Pair

Monomial = tuple[int, ...]


class Polynomial(FeatureMap):
    """All monomials up to ``degree``; without ``interactions``, powers of single features.

    Dummies get no powers, and no products with dummies of the same column. Penalties act on
    standardized monomials of centred features; ``coef_`` is for the raw ones.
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
        self.monomials: list[Monomial] = []
        # Each monomial is one of the degree below, times one more feature.
        self._steps: list[tuple[list[int], list[int]]] = []
        level: list[Monomial] = [()]
        for _ in range(self.degree):
            pairs = [(i, j) for i, parent in enumerate(level) for j in self._factors_after(parent)]
            if not pairs:
                break
            self._steps.append(([i for i, _ in pairs], [j for _, j in pairs]))
            level = [(*level[i], j) for i, j in pairs]
            self.monomials += level
        self.register_buffer("origin", torch.zeros(len(columns), dtype=torch.float64))
        self.register_buffer("spread", torch.ones(len(columns), dtype=torch.float64))

    def learn(self, features: Features, task: Task) -> None:
        if features.standardize or not task.penalized:
            self.origin, self.spread = features.mean.clone(), features.scale.clone()
            # A constant is rounding noise about its mean, which must not be magnified.
            self.spread[features.deviation == 0] = torch.inf
            if not task.penalized:
                self.origin[features.indicator] = 0.0

    def expand(self, x: Tensor) -> Tensor:
        levels = [(x - self.origin) / self.spread]
        for parents, factors in self._steps[1:]:
            levels.append(levels[-1][:, parents] * levels[0][:, factors])
        return torch.cat(levels, dim=1)

    def expand_exactly(self, x: Tensor) -> Pair:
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
        terms = []
        for monomial in self.monomials:
            factors = [(self.columns[j], power) for j, power in Counter(monomial).items()]
            name = "*".join(f.name if power == 1 else f"{f.name}^{power}" for f, power in factors)
            source = "*".join(f.source for f, _ in factors)
            terms.append(Feature(name, source, len(factors) == 1 and factors[0][0].indicator))
        return terms

    def coefficients(self, theta: Tensor | None = None) -> Tensor:
        high, low = self._unstandardized(theta)
        return torch.stack([self._uncentred(*pair) for pair in zip(high.T, low.T, strict=True)], 1)

    def _uncentred(self, high: Tensor, low: Tensor) -> Tensor:
        """Multiplying out cancels many digits, so it is done in rational numbers."""
        keys = [(), *self.monomials]
        pairs = zip(keys, high.tolist(), low.tolist(), strict=True)
        current = {key: Fraction(a) + Fraction(b) for key, a, b in pairs}
        holding: dict[int, list[Monomial]] = defaultdict(list)
        for monomial in self.monomials:
            for feature in set(monomial):
                holding[feature].append(monomial)
        for feature, monomials in holding.items():
            spread = float(self.spread[feature])
            slope = 1 / Fraction(spread) if math.isfinite(spread) else Fraction(0)
            offset = -Fraction(float(self.origin[feature])) * slope
            # Lower powers come first, so each is scaled before higher ones add to it.
            for monomial in monomials:
                power, start = monomial.count(feature), monomial.index(feature)
                value, current[monomial] = current[monomial], Fraction(0)
                for less in range(power + 1):
                    share = math.comb(power, less) * offset**less * slope ** (power - less)
                    current[monomial[:start] + monomial[start + less :]] += value * share
        return high.new_tensor([float(current[key]) for key in keys])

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
