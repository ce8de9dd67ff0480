"""Encoded training features, with what a hypothesis needs to know about their columns."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from predlearn.linalg.moments import EPSILON, column_moments


# A frozen one takes four times as long to make, and a wide table needs one for each column.
@dataclass(unsafe_hash=True)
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


class Numbered(Sequence[str]):
    """The names ``x0``, ``x1``, ... of the columns at these places, spelled when first read."""

    def __init__(self, places: Sequence[int] | np.ndarray) -> None:
        self.places = places

    @cached_property
    def _spelled(self) -> list[str]:
        return [f"x{place}" for place in self.places]

    def __len__(self) -> int:
        return len(self.places)

    def __getitem__(self, index: Any) -> Any:
        return self._spelled[index]

    def __iter__(self) -> Iterator[str]:
        return iter(self._spelled)

    def __contains__(self, name: object) -> bool:
        return name in self._spelled

    def index(self, name: Any, *within: Any) -> int:
        return self._spelled.index(name, *within)


class SparseColumns(Sequence[Feature]):
    """The columns of a sparse matrix, which are too many to make a ``Feature`` of each at once."""

    def __init__(self, names: Sequence[str]) -> None:
        self.names = names

    def __len__(self) -> int:
        return len(self.names)

    def __getitem__(self, index: Any) -> Any:
        name = self.names[index]
        return Feature(name, name) if isinstance(name, str) else SparseColumns(name)


def indicators(columns: Sequence[Feature]) -> Tensor:
    """A mask of the 0/1 columns."""
    if isinstance(columns, SparseColumns):
        return torch.zeros(len(columns), dtype=torch.bool)
    return torch.from_numpy(np.array([column.indicator for column in columns], dtype=bool))


def blocks_by_source(columns: Sequence[Feature]) -> tuple[Sequence[str], Tensor]:
    """The distinct sources of these columns, and each column's place among them."""
    if isinstance(columns, SparseColumns):
        return columns.names, torch.arange(len(columns))
    sources = [column.source for column in columns]
    if len(set(sources)) == len(sources):
        return sources, torch.arange(len(sources))
    places = {source: place for place, source in enumerate(dict.fromkeys(sources))}
    return list(places), torch.from_numpy(np.array([places[name] for name in sources], np.int64))


@dataclass(frozen=True)
class Features:
    """The encoded rows of one fit, on which a hypothesis is built.

    Attributes
    ----------
    x : Tensor of shape (n, d)
        The features, in the user's units. For a hypothesis that ``takes_sparse`` they may be a
        ``Sparse``, whose ``csr`` is a SciPy array.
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
    fills : dict of str to float
        What stands in the gaps of those that are numeric.
    """

    x: Tensor
    weight: Tensor
    columns: list[Feature]
    mean: Tensor
    deviation: Tensor
    standardize: bool = True
    precision: float = EPSILON
    imputed: tuple[str, ...] = ()
    fills: dict[str, float] = field(default_factory=dict)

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
    def learned(self) -> dict[Any, Any]:
        """What hypotheses have learned from these rows alone, and may share."""
        return {}

    @cached_property
    def indicator(self) -> Tensor:
        """A mask (d,) of the 0/1 columns."""
        return indicators(self.columns)

    @cached_property
    def scale(self) -> Tensor:
        """What standardizing divides by (d,). Indicators and constants keep their size."""
        return self.deviation.masked_fill(self.indicator | (self.deviation == 0), 1.0)

    @property
    def input_scale(self) -> Tensor:
        """The unit in which a penalty on the function measures each feature, shaped like a row."""
        scale = self.scale if self.standardize else torch.ones_like(self.scale)
        return scale.view(self.x.shape[1:])
