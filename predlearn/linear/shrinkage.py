"""A penalty in the coordinates of a design matrix."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor


@dataclass(frozen=True)
class Shrinkage:
    """For parameters ``theta`` (p, c), with ``quadratic``, ``absolute`` and ``unit`` all (p, 1):

    ``sum(quadratic * theta**2 + absolute * abs(theta)) + sum_g norms[g] * |(unit * theta)_g|``

    ``group`` (p,) is each row's place in ``norms``. Each output has its own group norms.
    After ``numpy()``, it holds and takes arrays, whose operations cost less on small models.
    """

    quadratic: Tensor
    absolute: Tensor
    unit: Tensor
    group: Tensor | None = None
    norms: Tensor | None = None

    @property
    def _library(self) -> Any:
        return torch if isinstance(self.unit, Tensor) else np

    @cached_property
    def _has_absolute(self) -> bool:
        return bool(self.absolute.any())

    @cached_property
    def _membership(self) -> np.ndarray:
        assert self.group is not None and self.norms is not None
        return (np.arange(len(self.norms))[:, None] == self.group).astype(float)

    @cached_property
    def smooth(self) -> bool:
        """Whether the quadratic part is all there is."""
        return self.group is None and not self._has_absolute

    @cached_property
    def absent(self) -> bool:
        """Whether it is 0 everywhere."""
        return self.smooth and not bool(self.quadratic.any())

    @cached_property
    def sparse(self) -> Tensor:
        """A mask (p,) of the rows that the penalty can set to exactly 0."""
        return (self.absolute if self.group is None else self.unit)[:, 0] > 0

    @cached_property
    def free(self) -> Tensor:
        """A mask (p,) of the rows that no penalty touches."""
        return (self.quadratic[:, 0] == 0) & ~self.sparse

    def value(self, theta: Any) -> float:
        """The penalty at ``theta``."""
        if self.absent:
            return 0.0
        size = abs(theta)
        total = float(((self.absolute + self.quadratic * size) * size).sum())
        if self.norms is not None:
            total += float((self.norms @ self.group_norms(self.unit * theta)).sum())
        return total

    def group_sums(self, values: Any) -> Any:
        """The sum of each group's ``values`` (groups, c)."""
        assert self.group is not None and self.norms is not None
        if self._library is np:
            return self._membership @ values
        return values.new_zeros(len(self.norms), values.shape[1]).index_add_(0, self.group, values)

    def group_norms(self, values: Any) -> Any:
        """The norm of each group's ``values`` (groups, c)."""
        return self._library.sqrt(self.group_sums(values * values))

    def subgradient(self, theta: Any, gradient: Any) -> Any:
        """The objective's smallest subgradient (p, c), given the risk's ``gradient``."""
        xp, total = self._library, gradient + self._ridge_slope * theta
        if self._has_absolute:
            held = total.clip(-self.absolute, self.absolute)
            total = xp.where(theta == 0, total - held, total + self.absolute * xp.sign(theta))
        if self.group is None:
            return total
        weights = self.unit * theta
        size = self.group_norms(weights)[self.group]
        dual_norm = self.group_norms(total / (self.unit + (self.unit == 0)))[self.group]
        pull = self._strength * self.unit * (weights / (size + 1e-300))
        return xp.where(size > 0, total + pull, total * _share_left(dual_norm, self._strength))

    def proximal(self, values: Any, step: Any) -> Any:
        """The proximal map of the kinks; ``step * unit ** 2`` must be even within each group."""
        if self._has_absolute:
            values = values - values.clip(-step * self.absolute, step * self.absolute)
        if self.group is None:
            return values
        size = self.group_norms(self.unit * values)[self.group]
        return values * _share_left(size, step * self.unit**2 * self._strength)

    @cached_property
    def _ridge_slope(self) -> Any:
        return 2 * self.quadratic

    @cached_property
    def _strength(self) -> Any:
        """That of each row's group (p, 1)."""
        assert self.norms is not None
        return self.norms[self.group][:, None]

    def numpy(self) -> Any:
        """The penalty in arrays."""
        parts = (self.quadratic, self.absolute, self.unit, self.group, self.norms)
        return Shrinkage(*(None if part is None else part.cpu().numpy() for part in parts))  # type: ignore[arg-type]

    def keep(self, rows: Tensor) -> "Shrinkage":
        """The penalty on these rows of ``theta`` alone."""
        parts = [part.index_select(0, rows) for part in (self.quadratic, self.absolute, self.unit)]
        group = None if self.group is None else self.group[rows]
        return Shrinkage(parts[0], parts[1], parts[2], group, self.norms)


def _share_left(size: Any, cut: Any) -> Any:
    """What is left of a norm after a ``cut``, as a share of it."""
    return (1 - cut / (size + (size == 0))).clip(0.0, None)
