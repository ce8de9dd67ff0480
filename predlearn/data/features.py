"""Encoded training features, with what a hypothesis needs to know about their columns."""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from predlearn.linalg.moments import EPSILON, column_moments


@dataclass(frozen=True)
class Feature:
    """One encoded column.

    It comes from the input column ``source``, and is a number, a 0/1 ``indicator``, or the code
    of one of ``levels`` levels.
    """

    name: str
    source: str
    indicator: bool = False
    levels: int = 0
    #: Whether it is the dummy of a level that the user made the reference.
    reference: bool = False


@dataclass(frozen=True)
class Features:
    """The rows of one fit: ``x`` (n, d) in the user's units, and ``weight`` (n,) summing to 1."""

    x: Tensor
    weight: Tensor
    columns: list[Feature]
    mean: Tensor
    deviation: Tensor
    standardize: bool = True
    precision: float = EPSILON
    #: The input columns that had gaps.
    imputed: tuple[str, ...] = ()

    @classmethod
    def of(cls, x: Tensor, weight: Tensor | None = None) -> "Features":
        """Numeric features named ``x0``, ``x1``, ...; further axes of ``x`` count as columns."""
        flat = x.reshape(len(x), -1).double()
        weight = torch.ones_like(flat[:, 0]) if weight is None else weight.double()
        weight = weight / weight.sum()
        columns = [Feature(f"x{index}", f"x{index}") for index in range(flat.shape[1])]
        return cls(flat if x.ndim <= 2 else x, weight, columns, *column_moments(flat, weight))

    @cached_property
    def indicator(self) -> Tensor:
        """A mask (d,) of the 0/1 columns."""
        return torch.tensor([column.indicator for column in self.columns], dtype=torch.bool)

    @cached_property
    def scale(self) -> Tensor:
        """What standardizing divides by (d,). Indicators and constants keep their size."""
        return self.deviation.masked_fill(self.indicator | (self.deviation == 0), 1.0)
