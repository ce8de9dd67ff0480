"""Encoded training features, with what a hypothesis needs to know about their columns."""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from predlearn.linalg.moments import EPSILON, column_moments


@dataclass(frozen=True)
class Feature:
    """One encoded column.

    Attributes
    ----------
    name : str
        Its name, as in ``terms_``.
    source : str
        The input column that it comes from.
    indicator : bool
        Whether it is 0 or 1, as a level's dummy is.
    levels : int
        The number of levels if it holds their codes, and otherwise 0.
    reference : bool
        Whether it is the dummy of a level that the user made the reference.
    """

    name: str
    source: str
    indicator: bool = False
    levels: int = 0
    reference: bool = False


@dataclass(frozen=True)
class Features:
    """The encoded rows of one fit, on which a hypothesis is built.

    Attributes
    ----------
    x : Tensor of shape (n, d)
        The features, in the user's units.
    weight : Tensor of shape (n,)
        The rows' weights, which sum to 1.
    columns : list of Feature
        What each column is.
    mean, deviation : Tensor of shape (d,)
        Each column's weighted mean and standard deviation.
    standardize : bool
        Whether penalties act on standardized features.
    precision : float
        The relative rounding error of the values as they were given.
    imputed : tuple of str
        The input columns that had gaps.
    """

    x: Tensor
    weight: Tensor
    columns: list[Feature]
    mean: Tensor
    deviation: Tensor
    standardize: bool = True
    precision: float = EPSILON
    imputed: tuple[str, ...] = ()

    @classmethod
    def of(cls, x: Tensor, weight: Tensor | None = None) -> "Features":
        """Numeric features named ``x0``, ``x1``, ...

        Parameters
        ----------
        x : Tensor of shape (n, ...)
            The rows. Further axes count as columns.
        weight : Tensor of shape (n,), default=None
            The rows' relative weights.

        Returns
        -------
        Features
            The rows with their moments.

        Examples
        --------
        >>> import torch
        >>> Features.of(torch.tensor([[1.0], [3.0]])).mean.tolist()
        [2.0]
        """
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

    @property
    def input_scale(self) -> Tensor:
        """The unit in which a penalty on the function measures each feature, shaped like a row."""
        scale = self.scale if self.standardize else torch.ones_like(self.scale)
        return scale.view(self.x.shape[1:])
