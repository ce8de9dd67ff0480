"""Hypotheses that are linear in their parameters, and the plainest of them."""

import copy
from collections.abc import Callable, Sequence
from typing import Self

import torch
from torch import Tensor, nn

from predlearn.data.encoding import Coding
from predlearn.data.features import Feature, Features
from predlearn.errors import InputError, check_flag
from predlearn.hypotheses.base import Hypothesis, Task
from predlearn.limits import check_entries
from predlearn.linalg import extended
from predlearn.linalg.design import standardized
from predlearn.linalg.extended import Pair
from predlearn.linalg.moments import column_moments
from predlearn.linalg.threads import map_blocks, row_blocks, slices
from predlearn.penalties import Layout

#: Expanded entries that are scored at a time.
_IN_CACHE = 2**17


class FeatureMap(Hypothesis):
    """``theta[0] + ((expand(x) - center) / scale) @ theta[1:]``, in float64.

    A subclass writes ``expand``, and so gets every exact solver.

    >>> class Waves(FeatureMap):
    ...     def expand(self, x):
    ...         return torch.cat([x.sin(), x.cos()], dim=1)
    """

    linear_in_parameters = True
    has_coefficients = True
    intercept = True
    #: A mask of the training rows that no other rows predict, and so cannot judge a strength.
    far_rows: Tensor | None = None

    center: Tensor
    scale: Tensor
    #: A penalized weight is ``theta[1:] * unit``; a standardized one is ``theta[1:] * standard``.
    unit: Tensor
    standard: Tensor
    #: The digits of ``theta`` beyond float64, where a solver found them.
    theta_low: Tensor
    #: Which expanded columns a fit left out, being constant or dependent on earlier ones.
    aliased: Tensor

    def expand(self, x: Tensor) -> Tensor:
        """The feature map: (n, d) to (n, m)."""
        raise NotImplementedError

    def expand_exactly(self, x: Tensor) -> Pair:
        """``expand``, with its rounding errors where they are known."""
        expanded = self.expand(x)
        return expanded, torch.zeros_like(expanded)

    def learn(self, features: Features, task: Task) -> None:
        """Learn whatever ``expand`` needs from the training rows."""

    def terms(self) -> list[Feature]:
        """The expanded columns."""
        return [Feature(f"z{index}", f"z{index}") for index in range(len(self.center))]

    def coding(self, penalized: bool) -> Coding:
        return "full" if penalized or not self.intercept else "reference"

    def allocate(self, columns: list[Feature], outputs: int) -> None:
        self.columns = columns
        self.theta = nn.Parameter(torch.zeros(1, outputs, dtype=torch.float64))
        for name in ("center", "scale", "unit", "standard", "theta_low", "aliased"):
            self.register_buffer(name, torch.zeros(0, dtype=torch.float64))

    def build(self, features: Features, task: Task) -> None:
        self.expand_training_rows(features, task)

    def expand_training_rows(self, features: Features, task: Task) -> Tensor:
        """Build the hypothesis, and give the expanded rows (n, m) that were needed for it."""
        self.allocate(features.columns, task.loss.outputs)
        self.learn(features, task)
        expanded, mean, deviation = self._expanded_with_moments(features)
        self.center = mean.clone() if self.intercept else torch.zeros_like(mean)
        self.aliased = (deviation == 0) & (mean == self.center)
        self.scale = deviation.masked_fill(deviation == 0, 1.0)
        indicator = torch.tensor([term.indicator for term in self.terms()], dtype=torch.bool)
        self.standard = self.scale.masked_fill(indicator, 1.0) / self.scale
        # A smoother's functions have a scale of their own, which penalties keep.
        raw = not self.has_coefficients or not features.standardize
        self.unit = 1 / self.scale if raw else self.standard.clone()
        self.theta = nn.Parameter(mean.new_zeros(len(mean) + 1, task.loss.outputs))
        self.theta_low = torch.zeros_like(self.theta)
        return expanded

    def with_parameters(self, theta: Tensor, low: Tensor, aliased: Tensor) -> Self:
        """A copy with a solver's solution, which shares all else with this hypothesis."""
        other = copy.copy(self)
        other._parameters = self._parameters | {"theta": nn.Parameter(theta)}
        other._buffers = self._buffers | {"theta_low": low, "aliased": aliased}
        return other

    def expand_rows(self, x: Tensor) -> Tensor:
        """``expand`` of many rows, block by block, in float64."""
        x = x.flatten(1)
        width = self.expand(x[:1].double()).shape[1]
        check_entries(f"{type(self).__name__} expands the features to a matrix", len(x), width)
        expanded = x.new_empty(len(x), width, dtype=torch.float64)

        def fill(rows: slice) -> None:
            with torch.no_grad():
                expanded[rows] = self.expand(x[rows].double())

        map_blocks(fill, row_blocks(expanded, 256), expanded)
        return expanded

    def rounding(self, features: Features) -> Tensor:
        """The rounding error in the entries of each standardized column (m,)."""
        return features.precision * (1 + self.center.abs() / self.scale)

    def exact_design(self, x: Tensor) -> Pair:
        """The standardized columns (n, 1 + m), the intercept's first, to about 32 digits."""
        shift = -self.center.to(x)
        centred = extended.add(self.expand_exactly(x), (shift, torch.zeros_like(shift)))
        high, low = extended.divide(centred, self.scale.to(x))
        return nn.functional.pad(high, (1, 0), value=1.0), nn.functional.pad(low, (1, 0))

    def forward(self, x: Tensor) -> Tensor:
        return self.scores_at(self.theta, x).squeeze(1)

    def scores(self, x: Tensor) -> Tensor:
        size = self._rows_at_a_time()
        if len(x) <= size:
            return super().scores(x)
        score = self._scorer()

        def visit(rows: slice) -> Tensor:
            with torch.no_grad():
                return score(x[rows])

        blocks = slices(len(x), size)
        return torch.cat(map_blocks(visit, blocks, x))

    def _rows_at_a_time(self) -> int:
        return max(64, _IN_CACHE // len(self.theta))

    def _scorer(self) -> Callable[[Tensor], Tensor]:
        """``forward``, with whatever all rows share worked out once."""
        return self

    def scores_at(self, theta: Tensor, x: Tensor) -> Tensor:
        """The scores (n, r) that these parameters (1 + m, r) would give."""
        z = (self.expand(x.flatten(1).to(theta.dtype)) - self.center) / self.scale
        return torch.addmm(theta[0], z, theta[1:])

    def penalized(self) -> Tensor:
        return self.weights_of(self.theta)

    def weights_of(self, theta: Tensor) -> Tensor:
        """What ``penalized`` would be at these parameters (1 + m, outputs)."""
        return (theta[1:] * self.unit.to(theta).unsqueeze(1)).squeeze(1)

    def layout(self) -> Layout:
        return blocks_by_source(self.terms())

    def coefficients(self, theta: Tensor | None = None) -> Tensor:
        """The intercept and the coefficients of ``terms()`` in the user's units (1 + m, c)."""
        return self._unstandardized(theta)[0]

    def _unstandardized(self, theta: Tensor | None) -> Pair:
        if theta is not None:
            slopes = theta[1:] / self.scale.unsqueeze(1)
            plain = torch.cat([theta[:1] - self.center @ slopes, slopes])
            return plain, plain.new_zeros(()).expand_as(plain)
        high, low = self.theta.detach(), self.theta_low
        exact = extended.divide((high[1:], low[1:]), self.scale.unsqueeze(1))
        shift = -self.center.unsqueeze(1)
        offset = extended.total(extended.multiply(exact, (shift, 0 * shift)), dim=0)
        intercept = extended.add((high[:1], low[:1]), offset)
        return torch.cat([intercept[0], exact[0]]), torch.cat([intercept[1], exact[1]])

    def _expand_training_rows(self, x: Tensor) -> Tensor:
        return self.expand_rows(x)

    def _expanded_with_moments(self, features: Features) -> tuple[Tensor, Tensor, Tensor]:
        expanded = self._expand_training_rows(features.x)
        mean, deviation = column_moments(expanded, features.weight)
        if not (mean.isfinite().all() and deviation.isfinite().all()):
            raise InputError(f"{self} gives features that are not finite on the training rows.")
        return expanded, mean, deviation


def blocks_by_source(terms: Sequence[Feature], roughness: Tensor | None = None) -> Layout:
    """The layout in which the terms of one source form a block."""
    places = {source: place for place, source in enumerate({t.source: 0 for t in terms})}
    block = torch.tensor([places[term.source] for term in terms], dtype=torch.long)
    return Layout(list(places), block, roughness)


class Linear(FeatureMap):
    """``intercept + x @ coef``."""

    def __init__(self, intercept: bool = True) -> None:
        super().__init__()
        self.intercept = check_flag("intercept", intercept)

    def expand(self, x: Tensor) -> Tensor:
        return x

    def expand_rows(self, x: Tensor) -> Tensor:
        return x.flatten(1).double()

    def terms(self) -> list[Feature]:
        return self.columns

    def scores(self, x: Tensor) -> Tensor:
        if x.numel() < 2**16 or x.dtype != torch.float64:
            return super().scores(x)
        everything = torch.arange(len(self.theta))
        design = standardized(x.flatten(1), self.center, self.scale, everything)
        return design.matvec(self.theta.detach()).squeeze(1)

    def _expanded_with_moments(self, features: Features) -> tuple[Tensor, Tensor, Tensor]:
        return self.expand_rows(features.x), features.mean, features.deviation
