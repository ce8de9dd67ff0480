"""A penalty in the coordinates of a design matrix."""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor


@dataclass(frozen=True)
class Shrinkage:
    """For parameters ``theta`` (p, c), with ``quadratic``, ``absolute`` and ``unit`` all (p, 1):

    ``sum(quadratic * theta**2 + absolute * abs(theta)) + sum_g norms[g] * |(unit * theta)_g|``

    ``group`` (p,) is each row's place in ``norms``. Each output has its own group norms.
    """

    quadratic: Tensor
    absolute: Tensor
    unit: Tensor
    group: Tensor | None = None
    norms: Tensor | None = None

    @cached_property
    def smooth(self) -> bool:
        """Whether the quadratic part is all there is."""
        return self.group is None and not bool(self.absolute.any())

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

    def value(self, theta: Tensor) -> float:
        """The penalty at ``theta``."""
        if self.absent:
            return 0.0
        size = theta.abs()
        total = float((torch.addcmul(self.absolute, self.quadratic, size) * size).sum())
        if self.norms is not None:
            total += float((self.norms @ self.group_norms(self.unit * theta)).sum())
        return total

    def group_sums(self, values: Tensor) -> Tensor:
        """The sum of each group's ``values`` (groups, c)."""
        assert self.group is not None and self.norms is not None
        return values.new_zeros(len(self.norms), values.shape[1]).index_add_(0, self.group, values)

    def group_norms(self, values: Tensor) -> Tensor:
        """The norm of each group's ``values`` (groups, c)."""
        return self.group_sums(values.square()).sqrt_()

    def subgradient(self, theta: Tensor, gradient: Tensor) -> Tensor:
        """The objective's smallest subgradient (p, c), given the risk's ``gradient``."""
        total = torch.addcmul(gradient, self.quadratic, theta, value=2)
        if self.smooth:
            return total
        held = total.clamp(-self.absolute, self.absolute)
        total = torch.where(theta == 0, total - held, total + self.absolute * theta.sign())
        if self.group is None or self.norms is None:
            return total
        strength = self.norms[self.group].unsqueeze(1)
        size = self.group_norms(self.unit * theta)[self.group]
        dual_norm = self.group_norms(total / self.unit.where(self.unit != 0, 1.0))[self.group]
        excess = total * (1 - strength / dual_norm.clamp_min(1e-300)).clamp_min(0)
        return torch.where(size > 0, total + strength * self.unit**2 * theta / size, excess)

    def proximal(self, values: Tensor, step: Tensor) -> Tensor:
        """The proximal map of the kinks; ``step * unit ** 2`` must be even within each group."""
        values = values - values.clamp(-step * self.absolute, step * self.absolute)
        if self.group is None or self.norms is None:
            return values
        size = self.group_norms(self.unit * values)[self.group].clamp_min(1e-300)
        strength = self.norms[self.group].unsqueeze(1)
        return values * (1 - step * self.unit.square() * strength / size).clamp_min(0)

    def cpu(self) -> "Shrinkage":
        """The penalty on the CPU."""
        parts = (self.quadratic, self.absolute, self.unit, self.group, self.norms)
        return Shrinkage(*(None if part is None else part.cpu() for part in parts))  # type: ignore[arg-type]

    def keep(self, rows: Tensor) -> "Shrinkage":
        """The penalty on these rows of ``theta`` alone."""
        parts = [part.index_select(0, rows) for part in (self.quadratic, self.absolute, self.unit)]
        group = None if self.group is None else self.group[rows]
        return Shrinkage(parts[0], parts[1], parts[2], group, self.norms)
